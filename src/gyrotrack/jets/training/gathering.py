"""From files of labelled jets to a sample, split into validation, test and training jets."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch

from gyrotrack.core.atomic import atomic
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.jet_labels import classes_present
from gyrotrack.io.jets import JetSource
from gyrotrack.jets.analysis.labelled import ClassBatch, class_batches
from gyrotrack.jets.analysis.training_jets import split_positions
from gyrotrack.jets.features import MOMENTA, TaggerInputs
from gyrotrack.jets.settings import Split
from gyrotrack.jets.training.sample import PARTS, TEST, TRAINING, VALIDATION, JetSample

_INDEX = "sample.json"
_WITHOUT_PARTICLE_ID = "train on four-momenta alone with --no-particle-id (particle_id=False)"


def gather_sample(
    sources: Sequence[JetSource],
    classes: Sequence[str],
    inputs: TaggerInputs,
    split: Split,
    folder: Path,
    progress: Progress = SILENT,
    force: bool = False,
) -> JetSample:
    """Store the jets of `classes` in `folder`, or reuse what an earlier call stored there.

    Jets that cannot be in GeV, or whose four-momenta cannot be right, are refused unless `force` is given.
    """
    if not (folder / _INDEX).exists():
        _check_request(sources, classes, inputs)
        try:
            with atomic(folder) as draft:
                draft.mkdir()
                sizes = {name: dict.fromkeys(PARTS, 0) for name in classes}
                sample = JetSample(str(draft), inputs, sizes, [Path(source.name).name for source in sources])
                _fill(sample, sources, split, progress, force)
                (draft / _INDEX).write_bytes(msgspec.json.encode(sample))
        except OSError:
            if not (folder / _INDEX).exists():  # or else another shard of a scan has stored the same
                raise
    sample = msgspec.json.decode((folder / _INDEX).read_bytes(), type=JetSample)
    return msgspec.structs.replace(sample, folder=str(folder))


def _check_request(sources: Sequence[JetSource], classes: Sequence[str], inputs: TaggerInputs) -> None:
    if len(classes) < 2 or len(set(classes)) < len(classes):
        found = ", ".join(classes) or "none"
        raise GyrotrackError(
            f"{sources[0].name}: training needs two or more different classes; found {found}"
        )
    for source in sources:
        source.require(MOMENTA, "taggers need each particle's four-momentum")
        source.require(inputs.branches, _WITHOUT_PARTICLE_ID)


class _Dealer:
    """Deals jets into the parts of a sample by their positions, until the parts are full."""

    def __init__(self, sample: JetSample, split: Split) -> None:
        self.sample = sample
        self.split = split
        self.limits = {VALIDATION: split.max_held_out, TEST: split.max_held_out, TRAINING: split.max_training}
        self.held_out: set[int] = set()  # fingerprints

    def wanted(self) -> np.ndarray:
        """(classes,): whether any part of each has room."""
        return np.array([sizes != self.limits for sizes in self.sample.sizes.values()])

    def deal(self, batch: ClassBatch) -> None:
        """Training takes what the others have no room for, except copies of the jets that they hold."""
        name = list(self.sample.sizes)[batch.label]
        fingerprints = batch.facts.fingerprint
        place = split_positions(fingerprints) // self.split.held_out
        for index, part in enumerate((VALIDATION, TEST)):
            taken = self._add(name, part, batch, np.flatnonzero(place == index))
            self.held_out.update(fingerprints[taken].tolist())
        is_free = place >= 2
        is_free[~is_free] = [each not in self.held_out for each in fingerprints[~is_free].tolist()]
        self._add(name, TRAINING, batch, np.flatnonzero(is_free))

    def _add(self, name: str, part: str, batch: ClassBatch, rows: np.ndarray) -> np.ndarray:
        rows = rows[: self.limits[part] - self.sample.sizes[name][part]]
        self.sample.append(name, part, batch.jets[torch.from_numpy(rows)], batch.facts[rows])
        return rows


def _fill(
    sample: JetSample, sources: Sequence[JetSource], split: Split, progress: Progress, force: bool
) -> None:
    classes = list(sample.sizes)
    dealer = _Dealer(sample, split)
    empty = 0
    files = progress.track(sources, "reading jets")
    for batch in class_batches(files, classes, sample.inputs, dealer.wanted):
        dealer.deal(batch)
        empty += batch.empty

    lost = f"{empty} jets have no usable particles"
    if sample.inputs.identity:
        lost += f"; if they lack particle id, {_WITHOUT_PARTICLE_ID}"
    for name, sizes in sample.sizes.items():
        if not all(sizes.values()):
            where = sources[0].name if len(sources) == 1 else f"{sources[0].name} and the other inputs"
            cause = lost if empty else f"its classes are {', '.join(classes_present(sources)) or 'none'}"
            raise GyrotrackError(
                f"{where}: {sum(sizes.values())} jets of class {name} are too few to train on; {cause}"
            )
        if sizes[TRAINING] == split.max_training:
            progress.say(f"{name} trains on its first {split.max_training:,} jets (max_training in a preset)")
    if empty:
        progress.say(lost)
