"""The jet report: what a scan found, and what taggers and Gromov's δ make of labelled jets."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.jet_labels import read_labels
from gyrotrack.io.jets import JetSource, jet_sources
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.jets.analysis.delta import describe_scaling, measure_delta
from gyrotrack.jets.analysis.embedding import embed_particles
from gyrotrack.jets.analysis.metrics import background_of, roc_curve, score_jets
from gyrotrack.jets.analysis.sculpting import Sculpting, measure_sculpting
from gyrotrack.jets.features import TaggerInputs
from gyrotrack.jets.scan.tables import FRONT, ROC, SUMMARY, read_rows
from gyrotrack.jets.scan.trials import ROC_EFFICIENCIES, Row
from gyrotrack.jets.tagger import Tagger
from gyrotrack.reports import jet_plots
from gyrotrack.reports.page import PAGE, Page, report_folder
from gyrotrack.reports.style import plot_style

EMBEDDED_JETS = 1000  # of each class; about as many particles as a corner plot can show
_SHOWN = (
    "signal",
    "geometry",
    "parameters",
    "accuracy",
    "accuracy_error",
    "auc",
    "lowest",
    "median",
    "highest",
)
_JUDGED = ("seeds_at_chance", "gap", "margin", "verdict")


def report_jets(
    inputs: Sequence[str | Path],
    output: str | Path,
    models: Sequence[str | Path] = (),
    *,
    names: Names = AS_GIVEN,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Path:
    """Write a page and its plots to the folder `output`, from scans and labelled jets. Returns the page.

    Without `models`, the jets go through a scan's R4 and H4, which the paper draws, or else its leaders.
    """
    scans = [Path(path) for path in inputs if Path(path, SUMMARY).is_file()]
    files = [Path(path) for path in inputs if Path(path) not in scans]
    if not files and (models or not scans):
        raise GyrotrackError("a report needs a scan's folder, or labelled jets; and --model needs jets")
    alike = len({Path(model).name for model in models}) < len(models)
    taggers = {str(model) if alike else Path(model).name: Tagger.load(model) for model in models}
    sources = jet_sources(files, names) if files else []
    with report_folder(Path(output), "Jet tagging on product manifolds", overwrite) as page, plot_style():
        for scan in scans:
            with error_context(scan, KeyError, IndexError):
                summary = read_rows(scan / SUMMARY)
                _add_scan(page, scan, summary)
            if files and not models:
                taggers |= {
                    Path(row["model"]).name: Tagger.load(scan / row["model"]) for row in _drawn(summary)
                }
        if files:
            _add_delta(page, sources, progress)
        if taggers:
            _add_taggers(page, sources, taggers, progress)
    return Path(output) / PAGE


def _drawn(summary: Sequence[Row]) -> list[Row]:
    papers = [row for row in summary if row["geometry"] in ("R4", "H4")]
    return papers or list({row["signal"]: row for row in summary if row["gap"] == 0}.values())


def _add_scan(page: Page, scan: Path, summary: list[Row]) -> None:
    page.section(
        f"Scan {scan.resolve().name}",
        "The best seed is chosen on validation jets and measured on test jets. Within a dimension, the "
        "geometry with the best mean validation accuracy leads. Another is behind only if its mean test "
        "accuracy trails by a gap beyond the margin, which allows for the seeds' spread and the test's size "
        "at 95% confidence.",
    )
    page.plot("accuracy by dimension", jet_plots.accuracy_by_dimension(summary))
    leaders = {(row["signal"], row["geometry"]) for row in summary if row["gap"] == 0}
    points: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for row in read_rows(scan / ROC):
        if (row["signal"], row["geometry"]) in leaders:
            curves = points.setdefault(f"{row['signal']}: each dimension's leader, on test jets", {})
            curves.setdefault(row["geometry"], []).append(
                (row["signal_efficiency"], row["background_efficiency"])
            )
    panels = {
        title: {name: tuple(np.transpose(xy)) for name, xy in curves.items()}
        for title, curves in points.items()
    }
    page.plot("ROC of the scan", jet_plots.roc_curves(panels))
    page.table([{name: row[name] for name in (*_SHOWN, *_JUDGED)} for row in summary])
    if (scan / FRONT).exists():
        page.section(
            "Accuracy for its cost",
            "The finalists of the search, each beside the flat model with the same layers. A filled mark is on the "
            "front: no other is as small, as quick and as accurate on validation jets. Accuracies are the seeds' "
            "means on test jets, and latency is the network's time for each jet of a batch on one thread.",
        )
        page.plot("front", jet_plots.front(finalists := read_rows(scan / FRONT)))
        page.table(finalists)


def _add_delta(page: Page, sources: list[JetSource], progress: Progress) -> None:
    inputs = TaggerInputs().without_particle_id()
    deltas = measure_delta(sources, inputs=inputs, progress=progress)
    page.section(
        "Gromov δ", f"Of {describe_scaling(inputs)}. The order of the classes depends on this scaling."
    )
    page.plot("delta by class", jet_plots.delta_by_class(deltas))
    page.table([asdict(each) for each in deltas])


def _add_taggers(
    page: Page, sources: list[JetSource], taggers: Mapping[str, Tagger], progress: Progress
) -> None:
    panels: dict[str, dict[str, jet_plots.Curve]] = {}
    rows, sculpted = [], dict[str, dict[str, Sculpting]]()
    for name, tagger in progress.track(taggers.items(), "tagging", len(taggers)):
        classes, background = tagger.classes, background_of(tagger.classes)
        scores, mass = _scores_and_masses(tagger, sources)
        labels = np.concatenate([read_labels(source, classes) for source in sources])
        with error_context(name):
            rows.append({"model": name, **score_jets(scores, labels, classes)})
        labels[np.isnan(scores[:, 0])] = -1
        signals = set(labels[labels >= 0].tolist()) - {background} if background in labels else set()
        for signal in sorted(signals):
            title = f"{classes[signal]} against {classes[background]}"
            passing = roc_curve(scores, labels, signal, background).background_at(ROC_EFFICIENCIES)
            panels.setdefault(title, {})[name] = ROC_EFFICIENCIES, passing
            sculpted.setdefault(name, {})[title] = measure_sculpting(scores, labels, mass, signal, background)
    names = ", ".join(Path(source.name).name for source in sources)
    page.section("Taggers", f"On all jets in {names}. Any that a tagger was trained on flatter it.")
    if panels:
        page.plot("ROC of the taggers", jet_plots.roc_curves(panels))
    page.table(rows)
    if sculpted:
        _add_sculpting(page, sculpted)

    page.section(
        "Particles in the tangent space", "Where each tagger puts particles before it pools them over a jet."
    )
    for name, tagger in progress.track(taggers.items(), "drawing", len(taggers)):
        embedding = embed_particles(tagger, tagger.open(sources), EMBEDDED_JETS)
        title = f"{name} ({tagger.card.architecture.name})"
        if embedding.types:
            page.plot(f"corner {name} by type", jet_plots.corner(embedding, title, by_type=True))
        page.plot(f"corner {name} by pT", jet_plots.corner(embedding, title, by_type=False))


def _scores_and_masses(tagger: Tagger, sources: list[JetSource]) -> tuple[np.ndarray, np.ndarray]:
    scores, masses = [np.empty((0, len(tagger.classes)), np.float32)], [np.empty(0, np.float32)]
    for source in tagger.open(sources):
        for found in tagger.describe(source):
            scores.append(tagger.score(found.blocks))
            masses.append(found.mass_gev)
    return np.concatenate(scores), np.concatenate(masses)


def _add_sculpting(page: Page, sculpted: Mapping[str, Mapping[str, Sculpting]]) -> None:
    page.section(
        "Mass sculpting",
        "The background's jet mass before and after cuts that keep these shares of the signal. A cut that makes a "
        "peak spoils a fit for one; jets train --decorrelate mass limits that. The divergence is Jensen and "
        "Shannon's, between the jets that pass and those that fail: 0 for equal shapes, and 1 for disjoint ones. "
        "Chance alone gives about 3 divided by the number that pass.",
    )
    rows = []
    for name, panels in sculpted.items():
        page.plot(f"sculpting {name}", jet_plots.mass_sculpting(panels, name))
        for title, found in panels.items():
            row: Row = {"model": name, "classes": title}
            for efficiency, after in found.after.items():
                row[f"passing at {efficiency:.0%}"] = int(after.sum())
                row[f"divergence at {efficiency:.0%}"] = found.divergence(efficiency)
            rows.append(row)
    page.table(rows)
