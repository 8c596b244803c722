"""Training a tagger: from files or arrays to a model folder, in a job that resumes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gyrotrack.batch.models import model_record
from gyrotrack.core.devices import check_threads, pick_device
from gyrotrack.core.errors import GyrotrackError, error_context, require_extra
from gyrotrack.core.locks import lock_output
from gyrotrack.core.model_folders import check_model_output, model_origin
from gyrotrack.core.processes import is_rank_zero
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.core.unfinished import Unfinished, unfinished_work
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.jets.analysis.arguments import check_seed
from gyrotrack.jets.analysis.metrics import background_of
from gyrotrack.jets.analysis.truth import ClassValues, JetTruth
from gyrotrack.jets.settings import TaggerSettings, checked_settings
from gyrotrack.jets.tagger import JOB, Tagger
from gyrotrack.jets.training.diagnosis import (
    refuse_over_budget,
    refuse_useless,
    refuse_useless_targets,
    warn_of_spectra,
)
from gyrotrack.jets.training.gathering import LabelledFiles, gather_sample
from gyrotrack.jets.training.seeds import train_seeds
from gyrotrack.jets.training.stack import TrainingRun
from gyrotrack.jets.training.training_set import TrainingSet
from gyrotrack.kernels.threads import use_threads
from gyrotrack.training.collectives import rank_zero_first


@plain_torch()
def train_tagger(
    data: Any,
    classes: ClassValues = None,
    settings: TaggerSettings | str | Path | None = None,
    *,
    output: str | Path | None = None,
    background: str | None = None,
    label: str | None = None,
    weight: str | None = None,
    select: str | None = None,
    reweight: Sequence[str] | None = None,
    target: Sequence[str] | None = None,
    validation: Any = None,
    test: Any = None,
    tensorboard: str | Path | None = None,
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
        The classes to tell apart. By default all that have jets. With a `label`, they may be given their values,
        as in `{"QCD": 0, "top": [1, 2]}` or `"QCD=0,top=1"`.
    settings
        From `TaggerSettings.choose`, or a preset's name or file. Fine-tuning and early stopping are settings.
    output
        A folder to save the tagger in. With one, an interrupted training on files resumes.
    background
        The class that rejections are given for and that `decorrelate` acts on. By default QCD if it is a
        class, and otherwise the first.
    label
        The column that holds each jet's class. By default the classes come from the flags `label_<class>`.
    weight
        The column of event weights, which may be negative. They hold in the loss and in every figure.
    select
        A cut, such as "pt > 500 and abs(eta) < 2".
    reweight
        Columns, such as `["pt", "mass"]`, in which weights are to give all classes one spectrum.
    target
        Columns to estimate, each with an error: beside `classes` or a `label`, or with neither, alone.
    validation, test
        Jets for these parts, given like `data`. By default each part is a share of `data`.
    tensorboard
        A folder to write the learning curves to, as training goes. It needs the `tensorboard` extra.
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
        Is told of the reading, the steps and the losses, and gets the warnings.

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
    torch_device = pick_device(device)
    check_threads(threads)
    folder = None if output is None else Path(output)
    board = None if tensorboard is None else _checked_board(Path(tensorboard), folder)
    truth, class_names = JetTruth.parse(classes, label, weight, select, reweight, target)
    files = LabelledFiles.open(data, truth, validation, test, names, settings.inputs)
    class_names = class_names or truth.classes_in(files.data)
    background_label = background_of(class_names, background)
    parent = Tagger.load(settings.start_from) if settings.start_from else None
    parent_weights = parent and model_record(settings.start_from, JOB).weights
    job = None
    if files.identity is not None:
        job = (files.identity, class_names, background_label, settings, parent_weights, seed, force)

    with _work_for(folder, job) as work, use_threads(threads):
        if folder is not None:
            read = [source.name for source in files.sources] + ([parent.origin] if parent else [])
            check_model_output(folder, JOB, overwrite, read)
        with discarding_on_refusal(work):
            with rank_zero_first():
                parents_jets = parent.training_jets if parent else None
                sample = gather_sample(
                    files,
                    class_names,
                    settings.inputs,
                    settings.split,
                    work.folder / "jets",
                    progress,
                    force,
                    parents_jets,
                )
            jets = TrainingSet(sample, class_names, background_label)
            warn_of_spectra(jets, progress)
            run = TrainingRun(seed, work.checkpoint("stack"), progress, logs_losses=True, tensorboard=board)
            trained = train_seeds(jets, settings, torch_device, run, parent)
            tagger = trained.tagger
            if not force:
                figures = tagger.card.training["test"]
                with error_context(files.data[0].name):
                    refuse_over_budget(tagger.card)
                    refuse_useless_targets(figures, jets)
                    if not trained.is_useful:
                        refuse_useless(figures["auc"], jets, settings.schedule, progress)
        if folder is not None and is_rank_zero():
            tagger.save(folder, overwrite)
            tagger.origin = model_origin(folder, JOB)
        work.discard()
    return tagger


def _checked_board(board: Path, output: Path | None) -> Path:
    require_extra("tensorboard", "tensorboard")
    if board.is_file() or (output is not None and board.resolve().is_relative_to(output.resolve())):
        raise GyrotrackError(
            f"{board}: give TensorBoard a folder outside the model's, which appears only at the end"
        )
    return board


@contextmanager
def _work_for(output: Path | None, job: object) -> Iterator[Unfinished]:
    """Without an output or a `job` no later run could find the work, so it is temporary."""
    if output is not None and job is not None:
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
