"""From labelled jets to a tagger: the best seed on validation jets, measured on test jets."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
import torch

from gyrotrack.core.devices import pick_device
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.model_folders import check_destination
from gyrotrack.core.processes import is_rank_zero
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.jet_labels import classes_present
from gyrotrack.io.jets import JetSource, jet_sources
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.jets.analysis.metrics import score_jets
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.settings import TaggerSettings
from gyrotrack.jets.tagger import Tagger, TaggerCard
from gyrotrack.jets.training.sample import TEST, VALIDATION, Sample, gather_sample
from gyrotrack.jets.training.stack import score_stack, train_stack
from gyrotrack.training.checkpoints import Workspace
from gyrotrack.training.distributed import rank_zero_first

MAX_NAMED_SOURCES = 20  # keeps the card of a thousand-file training readable


@dataclass(frozen=True)
class Outcome:
    """A trained stack: the `tagger` of its `best` copy, and for every copy its accuracy on validation jets
    (copies,) and its scores on the test jets (copies, jets, classes), whose labels are (jets,)."""

    model: TaggerNetwork
    tagger: Tagger
    best: int
    validation: np.ndarray
    test_scores: np.ndarray
    test_labels: np.ndarray


def train_seeds(
    sample: Sample,
    classes: Sequence[str],
    settings: TaggerSettings,
    seed: int,
    device: torch.device,
    checkpoint: Path | None = None,
    progress: Progress = SILENT,
) -> Outcome:
    model = train_stack(sample, classes, settings, seed, device, checkpoint, progress)
    scores, labels = score_stack(model, sample, classes, VALIDATION)
    validation = correct(scores, labels).mean(1)
    best = int(validation.argmax())
    scores, labels = score_stack(model, sample, classes, TEST)
    record = {
        "gyrotrack": version("gyrotrack"),
        "sources": sample.sources[:MAX_NAMED_SOURCES],
        "jets": {name: sample.sizes[name] for name in classes},
        "schedule": msgspec.to_builtins(settings.schedule),
        "first_seed": seed,
        "chosen_seed": seed + best,
        "validation_accuracy_by_seed": validation.round(5).tolist(),
        "test": score_jets(scores[best], labels, classes),
    }
    lows, highs = zip(*(sample.jet_pt_gev[name] for name in classes), strict=True)
    span = round(min(lows), 3), round(max(highs), 3)
    card = TaggerCard(
        classes=tuple(classes),
        inputs=sample.inputs,
        architecture=settings.architecture,
        jet_pt_gev=span,
        training=record,
    )
    return Outcome(model, Tagger(card, model.weights(best)), best, validation, scores, labels)


def correct(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(copies, jets): whether the highest score is the label's. NaN scores never are."""
    return (scores.argmax(-1) == labels) & ~np.isnan(scores[..., 0])


def train_tagger(
    data: Any,
    classes: Sequence[str] | None = None,
    settings: TaggerSettings | None = None,
    *,
    output: str | Path | None = None,
    names: Names = AS_GIVEN,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Tagger:
    """Train on files or an Awkward array, for `classes` or else all that have jets.

    With `output` the tagger is saved there, and an interrupted training on files can resume.
    """
    settings, where, sources = settings or TaggerSettings(), pick_device(device), jet_sources(data, names)
    if output is not None:
        check_destination(Path(output), overwrite)
    classes = list(classes or classes_present(sources))
    stamps = [source.stamp for source in sources]
    with TemporaryDirectory() as scratch:
        home = Path(output) if output is not None and all(stamps) else Path(scratch, "tagger")
        workspace = Workspace(home, (stamps, classes, settings, seed))
        with rank_zero_first():
            sample = open_sample(workspace, sources, classes, settings, progress)
        tagger = train_seeds(
            sample, classes, settings, seed, where, workspace.checkpoint("stack"), progress
        ).tagger
        if output is not None and is_rank_zero():
            tagger.save(output, overwrite)
        workspace.discard()
    return tagger


def open_sample(
    workspace: Workspace,
    sources: Sequence[JetSource],
    classes: Sequence[str],
    settings: TaggerSettings,
    progress: Progress,
) -> Sample:
    """The sample in `workspace`. Jets that are refused leave nothing behind."""
    try:
        return gather_sample(
            sources, classes, settings.inputs, settings.split, workspace.folder / "jets", progress
        )
    except GyrotrackError:
        workspace.discard()
        raise
