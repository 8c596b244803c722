"""The parts of the jet report: its words, and which plots and tables go with them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from gyrotrack.core.progress import Progress
from gyrotrack.jets.analysis.delta import ClassDelta
from gyrotrack.jets.analysis.embedding import ParticleEmbedding
from gyrotrack.jets.analysis.evaluation import TaggerEvaluation
from gyrotrack.jets.analysis.truth import JetTruth
from gyrotrack.jets.scan.folders import Row, StoredScan
from gyrotrack.reports.jets import plots, scan_plots
from gyrotrack.reports.page import Page

_SUMMARY_COLUMNS = (
    "signal",
    "geometry",
    "parameters",
    "accuracy",
    "accuracy_error",
    "auc",
    "lowest",
    "median",
    "highest",
    "seeds_at_chance",
    "gap",
    "margin",
    "verdict",
)


def add_scan(page: Page, scan: StoredScan) -> None:
    page.section(
        f"Scan {scan.folder.resolve().name}",
        "The best seed is chosen on validation jets and measured on test jets. Within a dimension, the "
        "geometry with the best mean validation accuracy leads. Another is behind only if its mean test "
        "accuracy trails by a gap beyond the margin, which allows for the seeds' variance and the test's size "
        "at 95% confidence. Seeds that learned nothing are counted, and left out of the means.",
    )
    page.plot("accuracy by dimension", scan_plots.accuracy_by_dimension(scan.summary))
    panels = {
        f"{signal}: each dimension's best, on test jets": curves
        for signal, curves in scan.reference_curves().items()
    }
    page.plot("ROC of the scan", plots.roc_curves(panels))
    page.table([{name: row[name] for name in _SUMMARY_COLUMNS} for row in scan.summary])
    if scan.front:
        page.section(
            "Accuracy for its cost",
            "The finalists of the search, each beside the flat model with the same layers. A filled mark is on "
            "the Pareto front: no other is as small, as quick and as accurate on validation jets. Accuracies are "
            "the seeds' means on test jets, and latency is the network's time for each jet of a batch on one thread.",
        )
        page.plot("front", scan_plots.pareto_front(scan.front))
        page.table(scan.front)


def add_delta(page: Page, deltas: Sequence[ClassDelta], scaling: str) -> None:
    page.section("Gromov δ", f"Of {scaling}. The order of the classes depends on this scaling.")
    page.plot("delta by class", plots.delta_by_class(deltas))
    page.table([asdict(each) for each in deltas])


def add_taggers(
    page: Page,
    evaluations: Mapping[str, TaggerEvaluation],
    files: Sequence[str],
    truth: JetTruth,
    all_jets: bool,
) -> None:
    if all_jets:
        which = "Any that a tagger was trained on are included, and flatter it."
    else:
        which = "Those that a tagger was trained or validated on are left out for it, and counted."
    if truth.select:
        which += f" Only jets with {truth.select} count."
    if truth.weight:
        which += f" They are weighted by {truth.weight}."
    if truth.reweight:
        which += f" The classes are reweighted to one spectrum in {', '.join(truth.reweight)}."
    remarks = "".join(
        f" For {name}, {line}." for name, found in evaluations.items() for line in found.remarks
    )
    page.section(
        "Taggers",
        f"On the jets in {', '.join(files)}. {which} Jets that are empty or outside a tagger's range have no "
        f"scores, and enter no figure or plot. Errors are one standard error.{remarks}",
    )
    panels: dict[str, dict[str, plots.Efficiencies]] = {}
    for name, found in evaluations.items():
        for signal, curve in found.curves.items():
            panels.setdefault(f"{signal} against {found.background}", {})[name] = curve
    if panels:
        page.plot("ROC of the taggers", plots.roc_curves(panels))
    page.table([{"model": name, **found.figures} for name, found in evaluations.items()])


def add_learning_curves(page: Page, evaluations: Mapping[str, TaggerEvaluation]) -> None:
    records = {name: found.training for name, found in evaluations.items() if "curves" in found.training}
    if records:
        page.section(
            "Learning curves", "Of the seed that was kept. The dotted line is the step that was kept."
        )
        page.plot("learning curves", plots.learning_curves(records))


def add_sculpting(page: Page, evaluations: Mapping[str, TaggerEvaluation]) -> None:
    sculpted = {name: found for name, found in evaluations.items() if found.sculpting}
    if not sculpted:
        return
    page.section(
        "Mass sculpting",
        "The background's jet mass before and after cuts that keep these shares of the signal. A cut that makes a "
        "peak spoils a fit for one; jets train --decorrelate mass limits that. The divergence is Jensen and "
        "Shannon's, between the jets that pass and those that fail: 0 for equal shapes, and 1 for disjoint ones. "
        "Chance alone gives about 3 divided by the number that pass.",
    )
    rows = []
    for name, found in sculpted.items():
        panels = {f"{signal} against {found.background}": own for signal, own in found.sculpting.items()}
        page.plot(f"sculpting {name}", plots.mass_sculpting(panels, name))
        for title, sculpting in panels.items():
            row: Row = {"model": name, "classes": title}
            for efficiency, after in sculpting.after.items():
                row[f"passing at {efficiency:.0%}"] = round(after.sum())
                row[f"divergence at {efficiency:.0%}"] = sculpting.divergence(efficiency)
            rows.append(row)
    page.table(rows)


def add_embeddings(page: Page, embeddings: Mapping[str, ParticleEmbedding], progress: Progress) -> None:
    page.section(
        "Particles in the tangent space",
        "Where each tagger puts particles before it pools them. Weights play no part.",
    )
    for name, embedding in progress.track(embeddings.items(), "drawing", len(embeddings)):
        title = f"{name} ({embedding.geometry})"
        if embedding.types:
            page.plot(f"corner {name} by type", plots.corner(embedding, title, by_type=True))
        page.plot(f"corner {name} by pT", plots.corner(embedding, title, by_type=False))
