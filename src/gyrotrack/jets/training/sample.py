"""Labelled jets, read once and kept on disk as features, class by class and part by part.

Training then draws balanced windows of bounded size from there, however the classes were spread over files.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.atomic import atomic
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.jet_labels import classes_present
from gyrotrack.io.jets import BATCH_JETS, JetSource
from gyrotrack.jets.features import MOMENTA, PaddedJets, TaggerInputs
from gyrotrack.jets.settings import Split
from gyrotrack.jets.training.labelled import labelled_clouds

PARTS = VALIDATION, TEST, TRAINING = "validation", "test", "training"
GOLDEN = (
    5**0.5 - 1
) / 2  # its multiples fall evenly in [0, 1), so each part gets its share of any stretch of jets
PT_QUANTILES = (0.001, 0.999)  # the range of jet pT that a tagger is said to know


class Sample(msgspec.Struct, frozen=True):
    """`sizes[class][part]` jets lie in `folder`. Each class's `jet_pt_gev` is the range of its jets' pT."""

    folder: str
    inputs: TaggerInputs
    stored: list[str]
    sizes: dict[str, dict[str, int]]
    jet_pt_gev: dict[str, tuple[float, float]]
    sources: list[str]

    def records(self, name: str, part: str, start: int, stop: int) -> np.ndarray:
        """Jets with the fields `features`, `count` and `mass_gev`."""
        kind, file = _record(self.inputs), _file(Path(self.folder), self.stored.index(name), part)
        return np.fromfile(file, kind, stop - start, offset=start * kind.itemsize)

    def read(self, name: str, part: str, start: int, stop: int) -> PaddedJets:
        records = self.records(name, part, start, stop)
        return PaddedJets(*(torch.from_numpy(records[field]).contiguous() for field in ("features", "count")))

    def held_out(self, classes: Sequence[str], part: str) -> Iterator[tuple[PaddedJets, Tensor]]:
        """Batches of jets and their labels, with as many of each class."""
        size = min(self.sizes[name][part] for name in classes)
        for label, name in enumerate(classes):
            for start in range(0, size, BATCH_JETS):
                clouds = self.read(name, part, start, min(start + BATCH_JETS, size))
                yield clouds, torch.full((len(clouds),), label)


def _record(inputs: TaggerInputs) -> np.dtype:
    return np.dtype(
        [
            ("features", np.float32, (inputs.particles, len(inputs.features))),
            ("count", np.int32),
            ("mass_gev", np.float32),
        ]
    )


def _file(folder: Path, label: int, part: str) -> Path:
    return folder / f"{part}-{label}.bin"


def gather_sample(
    sources: Sequence[JetSource],
    classes: Sequence[str],
    inputs: TaggerInputs,
    split: Split,
    folder: Path,
    progress: Progress = SILENT,
) -> Sample:
    """Store the jets of `classes` in `folder`, or reuse what an earlier call stored there."""
    if not (folder / "sample.json").exists():
        if len(set(classes)) < max(len(classes), 2):
            found = ", ".join(classes) or "none"
            raise GyrotrackError(
                f"{sources[0].name}: training needs two or more different classes; found {found}"
            )
        if len({source.stamp for source in sources}) < len(sources):
            raise GyrotrackError("a file is given twice, which would put training jets in the test")
        for source in sources:
            source.require(MOMENTA, "taggers need each particle's four-momentum")
            source.require(inputs.branches, "pass --no-particle-id to train on four-momenta alone")
        try:
            with atomic(folder) as draft:
                draft.mkdir()
                sample = _store(sources, list(classes), inputs, split, draft, progress)
                (draft / "sample.json").write_bytes(msgspec.json.encode(sample))
        except OSError:
            if not (folder / "sample.json").exists():  # or else another shard of a scan has stored the same
                raise
    sample = msgspec.json.decode((folder / "sample.json").read_bytes(), type=Sample)
    return msgspec.structs.replace(sample, folder=str(folder))


def _store(
    sources: Sequence[JetSource],
    classes: list[str],
    inputs: TaggerInputs,
    split: Split,
    folder: Path,
    progress: Progress,
) -> Sample:
    limits = np.array([split.max_held_out, split.max_held_out, split.max_training])
    sizes, seen, unusable = np.zeros((len(classes), len(PARTS)), int), np.zeros(len(classes), int), 0
    momenta: list[list[np.ndarray]] = [[] for _ in classes]  # of the validation jets
    files = progress.track(sources, "reading jets")
    for label, clouds, pt, mass, skipped in labelled_clouds(
        files, classes, inputs, lambda: (sizes < limits).any(1)
    ):
        records = np.zeros(len(clouds), _record(inputs))
        records["features"][:, : clouds.features.shape[1]] = clouds.features.numpy()
        records["count"], records["mass_gev"] = clouds.counts.numpy(), mass
        parts = _deal(seen[label], len(clouds), limits - sizes[label], split.held_out)
        for part, rows in zip(PARTS, parts, strict=True):
            with _file(folder, label, part).open("ab") as stream:
                stream.write(records[rows].tobytes())
        momenta[label].append(pt[parts[0]])
        sizes[label] += list(map(len, parts))
        seen[label] += len(clouds)
        unusable += skipped
    lost = f"{unusable} jets have no usable particles" + "; try --no-particle-id" * bool(inputs.identity)
    if not sizes.all():
        label = int(sizes.all(1).argmin())
        hint = lost if unusable else f"its classes are {', '.join(classes_present(sources)) or 'none'}"
        where = sources[0].name + " and the other inputs" * (len(sources) > 1)
        raise GyrotrackError(
            f"{where}: {seen[label]} jets of class {classes[label]} are too few to train on; {hint}"
        )
    if unusable:
        progress.say(lost)
    counts = {
        name: dict(zip(PARTS, row, strict=True)) for name, row in zip(classes, sizes.tolist(), strict=True)
    }
    ranges = [np.quantile(np.concatenate(pt).astype(float), PT_QUANTILES).tolist() for pt in momenta]
    names = [Path(source.name).name for source in sources]
    return Sample("", inputs, classes, counts, dict(zip(classes, map(tuple, ranges), strict=True)), names)


def _deal(seen: int, jets: int, room: np.ndarray, held_out: float) -> list[np.ndarray]:
    """Each part's rows among the next `jets` of a class. Training takes what the others leave."""
    part = np.minimum((np.arange(seen, seen + jets) * GOLDEN % 1) // held_out, 2)
    validation, test = (np.flatnonzero(part == i)[: room[i]] for i in range(2))
    return [
        validation,
        test,
        np.setdiff1d(np.arange(jets), np.r_[validation, test], assume_unique=True)[: room[2]],
    ]
