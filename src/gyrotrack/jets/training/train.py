"""Training a tagger: from files or arrays to a model folder, in a job that resumes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gyrotrack.core.devices import pick_device
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.locks import lock_output
from gyrotrack.core.model_folders import check_model_output
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.core.unfinished import Unfinished, unfinished_work
from gyrotrack.io.jet_labels import classes_present
from gyrotrack.io.jets import jet_sources
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.jets.analysis.arguments import as_list, check_seed
from gyrotrack.jets.analysis.metrics import background_of
from gyrotrack.jets.settings import TaggerSettings, checked_settings
from gyrotrack.jets.tagger import Tagger
from gyrotrack.jets.training.gathering import gather_sample
from gyrotrack.jets.training.sample import TRAINING
from gyrotrack.jets.training.seeds import TrainedSeeds, train_seeds
from gyrotrack.kernels.threads import use_threads
from gyrotrack.training.collectives import rank_zero_first

FEW_STEPS = 100  # with the default preset, a signal as clear as H→4q has not been learned much before this
FEW_JETS = 200  # of a class: below this, the test cannot tell a weak tagger from chance


@plain_torch()
def train_tagger(
    data: Any,
    classes: Sequence[str] | None = None,
    settings: TaggerSettings | str | Path | None = None,
    *,
    output: str | Path | None = None,
    background: str | None = None,
    names: Names = AS_GIVEN,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Tagger:
    """Train a tagger on labelled jets.

    Each class is split into training, validation and test jets. Several seeds train at once, and the seed and
    step with the lowest validation loss are kept. A tagger that is no better than chance raises an error.

    Parameters
    ----------
    data
        Files, folders or archives of jets, or an array or table of them, with JetClass's branches in GeV.
    classes
        The classes to tell apart. By default all that have jets.
    settings
        From `TaggerSettings.choose`, or a preset's name or file.
    output
        A folder to save the tagger in. With one, an interrupted training on files resumes.
    background
        The class that rejections are given for and that `decorrelate` acts on. By default QCD if it is a
        class, and otherwise the first.
    names
        The data's own names and units for branches.
    seed
        Of the first network's weights, and of the batches.
    device
        "cpu", "cuda", "cuda:N" or "auto".
    threads
        By default one for each core.
    force
        Train on jets that seem not to be in GeV, and keep a tagger that is no better than chance.
    overwrite
        Replace a tagger in `output`.
    progress
        Hears of the reading and of the steps.

    Returns
    -------
    The tagger. Its figures on the test jets are in `tagger.card.training["test"]`.

    Example
    -------
    >>> settings = TaggerSettings.choose(geometry="H4", seeds=2, steps=100)
    >>> tagger = train_tagger("jets.parquet", ["QCD", "Tbqq"], settings, output="my-tagger")
    >>> tagger.card.training["test"]["auc"] > 0.9
    True
    """
    settings = checked_settings(settings)
    check_seed(seed)
    where = pick_device(device)
    sources = jet_sources(data, names)
    classes = as_list(classes) or classes_present(sources)
    rejected = background_of(classes, background)
    stamps = [source.stamp for source in sources]
    job = (stamps, classes, rejected, settings, seed, force)
    folder = None if output is None else Path(output)

    with _work_for(folder, job, resumable=all(stamps)) as work, use_threads(threads):
        if folder is not None:
            check_model_output(folder, "jets", overwrite, [source.name for source in sources])
        with discarding_on_refusal(work):
            with rank_zero_first():
                sample = gather_sample(
                    sources, classes, settings.inputs, settings.split, work.folder / "jets", progress, force
                )
            trained = train_seeds(
                sample,
                classes,
                settings,
                background=rejected,
                seed=seed,
                device=where,
                checkpoint=work.checkpoint("stack"),
                progress=progress,
            )
            if not trained.is_useful and not force:
                raise GyrotrackError(f"{sources[0].name}: {_why_useless(trained, settings)}")
        if folder is not None:
            trained.tagger.save(folder, overwrite)
        work.discard()
    return trained.tagger


@contextmanager
def _work_for(output: Path | None, job: object, resumable: bool) -> Iterator[Unfinished]:
    """Jets in memory have no identity by which a later run could know them, so their work is temporary."""
    if output is not None and resumable:
        with unfinished_work(output, job) as work:
            yield work
        return
    with TemporaryDirectory() as scratch, lock_output(output or Path(scratch, "tagger")):
        yield Unfinished(Path(scratch, "work"), "job")


@contextmanager
def discarding_on_refusal(work: Unfinished) -> Iterator[None]:
    """The same job would be refused again, so its work is of no use. After a kill or a full disk it stays."""
    try:
        yield
    except GyrotrackError:
        work.discard()
        raise


def _why_useless(trained: TrainedSeeds, settings: TaggerSettings) -> str:
    record = trained.tagger.card.training
    fewest = min(sizes[TRAINING] for sizes in record["jets"].values())
    causes = ["check that the labels belong to these jets, and that the classes differ in their particles"]
    if settings.schedule.steps < FEW_STEPS:
        causes.insert(0, f"{settings.schedule.steps} steps are too few")
    if fewest < FEW_JETS:
        causes.append(f"a class has only {fewest} training jets")
    if settings.schedule.learning_rate > TaggerSettings().schedule.learning_rate:
        causes.append(f"the learning rate of {settings.schedule.learning_rate:g} may be too high")
    if settings.schedule.decorrelate:
        causes.append("the classes may differ in nothing but their mass")
    return (
        f"the tagger is no better than chance: its AUC on {record['test']['jets']:,} test jets is "
        f"{record['test']['auc']:.3f}, below {trained.least_useful_auc:.3f}; {'; '.join(causes)}. "
        "--force (force=True) keeps it anyway"
    )
