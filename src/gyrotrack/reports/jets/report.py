"""The jet report: what a scan found, and what taggers and Gromov's δ make of labelled jets."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.model_folders import model_folder
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.io.jets import JetSource, jet_sources
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.jets.analysis.arguments import as_paths
from gyrotrack.jets.analysis.delta import class_deltas, describe_scaling
from gyrotrack.jets.analysis.embedding import embed_particles
from gyrotrack.jets.analysis.evaluation import evaluate_tagger
from gyrotrack.jets.analysis.truth import USUAL_TRUTH, ClassValues, JetTruth
from gyrotrack.jets.features import TaggerInputs
from gyrotrack.jets.scan.folders import StoredScan, is_scan
from gyrotrack.jets.tagger import Tagger
from gyrotrack.reports.jets import sections
from gyrotrack.reports.page import PAGE, Page, report_folder
from gyrotrack.reports.style import plot_style

TITLE = "Jet tagging on product manifolds"
EMBEDDED_JETS = 1000  # of each class; about as many particles as a corner plot can show


@plain_torch()
def report_jets(
    inputs: str | Path | Sequence[str | Path],
    output: str | Path,
    models: str | Path | Sequence[str | Path] = (),
    *,
    background: str | None = None,
    label: str | None = None,
    classes: ClassValues = None,
    weight: str | None = None,
    select: str | None = None,
    reweight: Sequence[str] | None = None,
    all_jets: bool = False,
    names: Names = AS_GIVEN,
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Path:
    """Write an HTML page on scans, labelled jets and taggers, with its plots also as files.

    Parameters
    ----------
    inputs
        Scans' folders, files of labelled jets, or both.
    output
        The folder to write.
    models
        Taggers to apply to the jets, by name or folder. By default a scan's R4 and H4, or else its best.
    background
        The class that is rejected. By default the one that each tagger was trained against.
    label, classes, weight, select, reweight
        As for `score_files`.
    all_jets
        Measure each tagger on its own training jets too.
    names
        The files' own names and units for branches.
    force
        Score the jets outside a tagger's range too.
    overwrite
        Replace an earlier report in `output`.
    progress
        Is told of each stage.

    Returns
    -------
    The page.

    Example
    -------
    >>> report_jets("jets.parquet", "jet-report", ["top"]).name
    'index.html'
    """
    paths = [Path(path) for path in as_paths(inputs)]
    models = as_paths(models)
    scans = [StoredScan.read(path) for path in paths if is_scan(path)]
    files = [path for path in paths if not is_scan(path)]
    truth, named = JetTruth.parse(classes, label, weight, select, reweight)
    if named and not truth.values:
        raise GyrotrackError(
            "a report shows all classes; give them only with their values, as in QCD=0,top=1"
        )
    if not files and (not scans or models or background or names != AS_GIVEN or truth != USUAL_TRUTH):
        raise GyrotrackError(
            "a report needs a scan's folder or labelled jets, and models, a background and columns need the jets"
        )
    if files and not models:
        models = [folder for scan in scans for folder in scan.typical_models()]
    folders = _by_short_name(models)
    taggers = {name: Tagger.load(folder) for name, folder in folders.items()}
    own_columns = [name for tagger in taggers.values() for name in tagger.card.inputs.own_columns]
    sources = jet_sources(files, names, own_columns) if files else []
    for tagger in taggers.values():
        tagger.open(sources)

    with report_folder(Path(output), TITLE, overwrite, [*paths, *folders.values()]) as page, plot_style():
        for scan in scans:
            with error_context(scan.folder, KeyError, IndexError, TypeError):
                sections.add_scan(page, scan)
        if sources:
            features = TaggerInputs().without_particle_id()
            record = next(iter(taggers.values())).card.training if taggers else {}
            deltas = class_deltas(
                sources,
                truth.with_labels_of(record, sources),
                [],
                features,
                progress=progress,
                required=not taggers,
            )
            if deltas:
                sections.add_delta(page, deltas, describe_scaling(features))
        if taggers:
            _add_taggers(page, taggers, sources, truth, background, all_jets, force, progress)
    return Path(output) / PAGE


def _by_short_name(models: Sequence[str | Path]) -> dict[str, Path]:
    """Each model's folder, under its last name unless two have the same."""
    names = [Path(model).resolve().name for model in models]
    if len(set(names)) < len(names):
        names = [str(model) for model in models]
    return {name: model_folder(model, "jets") for name, model in zip(names, models, strict=True)}


def _add_taggers(
    page: Page,
    taggers: Mapping[str, Tagger],
    sources: Sequence[JetSource],
    truth: JetTruth,
    background: str | None,
    all_jets: bool,
    force: bool,
    progress: Progress,
) -> None:
    evaluations = {}
    embeddings = {}
    for name, tagger in progress.track(taggers.items(), "tagging", len(taggers)):
        with error_context(name):
            evaluations[name] = evaluate_tagger(tagger, sources, truth, background, all_jets, force)
        embeddings[name] = embed_particles(tagger, sources, truth, EMBEDDED_JETS, force)
    sections.add_taggers(page, evaluations, [Path(source.name).name for source in sources], truth, all_jets)
    sections.add_learning_curves(page, evaluations)
    sections.add_sculpting(page, evaluations)
    sections.add_embeddings(page, embeddings, progress)
