"""From files of labelled jets to a sample, split into validation, test and training jets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from gyrotrack.core.atomic import atomic
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.jets import JetSource, jet_sources
from gyrotrack.io.names import Names
from gyrotrack.io.table.source import listing
from gyrotrack.jets.analysis.labelled import ClassBatch, class_batches
from gyrotrack.jets.analysis.training_jets import is_among, split_positions
from gyrotrack.jets.analysis.truth import USUAL_TRUTH, JetTruth
from gyrotrack.jets.columns import learn_columns
from gyrotrack.jets.features import MOMENTA, TaggerInputs
from gyrotrack.jets.ranges import check_training_jets
from gyrotrack.jets.settings import Split
from gyrotrack.jets.training.sample import PARTS, TEST, TRAINING, VALIDATION, JetSample

# A file's jets are checked this many at a time, so that a wrong unit is refused early and one corrupt jet is not.
CHECKED_JETS = 100_000
_INDEX = "sample.json"
_WITHOUT_PARTICLE_ID = "train on four-momenta alone with --no-particle-id (particle_id=False)"
_NO_JETS = np.empty(0, np.uint64)


@dataclass(frozen=True)
class LabelledFiles:
    """The jets of a training. `data` fills each part that has no files of its own."""

    data: Sequence[JetSource]
    truth: JetTruth = USUAL_TRUTH
    validation: Sequence[JetSource] = ()
    test: Sequence[JetSource] = ()

    @classmethod
    def open(
        cls, data: Any, truth: JetTruth, validation: Any, test: Any, names: Names, inputs: TaggerInputs
    ) -> "LabelledFiles":
        extra = inputs.own_columns
        for name in (truth.label, *truth.targets):
            if name in extra:
                raise GyrotrackError(f"{name} is the label or a target, and so cannot be an input")
        held_out = [() if given is None else jet_sources(given, names, extra) for given in (validation, test)]
        return cls(jet_sources(data, names, extra), truth, *held_out)

    @property
    def sources(self) -> list[JetSource]:
        return [*self.data, *self.validation, *self.test]

    @property
    def identity(self) -> object:
        """Changes when any file does. It is None for jets in memory, which a later run could not recognise."""
        if not all(source.fingerprint for source in self.sources):
            return None
        return [
            [source.fingerprint for source in own] for own in (self.data, self.validation, self.test)
        ], self.truth


def gather_sample(
    files: LabelledFiles,
    classes: Sequence[str],
    inputs: TaggerInputs,
    split: Split,
    folder: Path,
    progress: Progress = SILENT,
    force: bool = False,
    parents_jets: np.ndarray | None = None,
) -> JetSample:
    """Store the jets of `classes` in `folder`, or reuse what an earlier call stored there.

    Jets whose four-momenta cannot be right are refused, unless `force` is given. `parents_jets` are the sorted
    fingerprints that a model to be fine-tuned has seen; they are kept out of the test.
    """
    if not (folder / _INDEX).exists():
        _check_request(files, classes, inputs)
        inputs = learn_columns(inputs, files.data)
        try:
            with atomic(folder) as draft:
                draft.mkdir()
                sizes = {name: dict.fromkeys(PARTS, 0) for name in classes}
                names = [Path(source.name).name for source in files.data]
                sample = JetSample(str(draft), inputs, files.truth, sizes, names)
                _Gatherer(
                    sample, split, _NO_JETS if parents_jets is None else parents_jets, force, progress
                ).fill(files)
                (draft / _INDEX).write_bytes(msgspec.json.encode(sample))
        except OSError:
            if not (folder / _INDEX).exists():  # or else another shard of a scan has stored the same
                raise
    sample = msgspec.json.decode((folder / _INDEX).read_bytes(), type=JetSample)
    return msgspec.structs.replace(sample, folder=str(folder))


def _check_request(files: LabelledFiles, classes: Sequence[str], inputs: TaggerInputs) -> None:
    sources = files.sources
    if not files.truth.ignores_labels and (len(classes) < 2 or len(set(classes)) < len(classes)):
        found = ", ".join(classes) or "none"
        raise GyrotrackError(
            f"{sources[0].name}: training needs two or more different classes; found {found}"
        )
    for source in sources:
        source.require(MOMENTA, "taggers need each particle's four-momentum")
        source.require(inputs.standard_branches, _WITHOUT_PARTICLE_ID)
        source.require(inputs.own_columns, f"it has {listing(source.columns)}")


class _Gatherer:
    """Fills a sample so that no jet is in two parts. The user's test files come first, then the validation files."""

    def __init__(
        self, sample: JetSample, split: Split, parents_jets: np.ndarray, force: bool, progress: Progress
    ) -> None:
        self.sample = sample
        self.classes = list(sample.sizes)
        self.split = split
        self.parents_jets = parents_jets
        self.force = force
        self.progress = progress
        self.limits = {VALIDATION: split.max_held_out, TEST: split.max_held_out, TRAINING: split.max_training}
        self.in_given_parts = (
            _NO_JETS  # the sorted fingerprints of the jets in the user's test and validation files
        )
        self.in_split_parts: set[int] = set()  # those of the jets that the split has held out
        self.empty = 0
        self.repeated = 0

    def fill(self, files: LabelledFiles) -> None:
        for part, sources in ((TEST, files.test), (VALIDATION, files.validation)):
            if sources:
                self._take_whole(part, sources)
                self._require_jets([part], sources)
        for batch in self._batches(files.data):
            self._split(batch)
        self._require_jets(PARTS, files.data)
        for line in self._left_out():
            self.progress.say(line)
        for name, sizes in self.sample.sizes.items():
            if sizes[TRAINING] == self.split.max_training:
                self.progress.say(
                    f"{name} trains on its first {sizes[TRAINING]:,} jets (max_training in a preset)"
                )

    def _take_whole(self, part: str, sources: Sequence[JetSource]) -> None:
        self.limits[part] = np.iinfo(np.int64).max
        fingerprints = [self.in_given_parts]
        excluded = self.parents_jets if part == TEST else self.in_given_parts
        for batch in self._batches(sources):
            is_new = ~is_among(batch.facts.fingerprint, excluded)
            self.repeated += int(np.sum(~is_new))
            fingerprints.append(self._add(part, batch, is_new))
        self.in_given_parts = np.sort(np.concatenate(fingerprints))
        del self.limits[part]

    def _split(self, batch: ClassBatch) -> None:
        """By the jets' positions. Training takes what the others leave, except copies of the jets that they hold."""
        fingerprints = batch.facts.fingerprint
        is_new = ~is_among(fingerprints, self.in_given_parts)
        self.repeated += int(np.sum(~is_new))
        # The first stretch of positions is for validation, the second for the test, and all others for training.
        stretch = split_positions(fingerprints) // self.split.held_out
        shares = {VALIDATION: stretch == 0, TEST: (stretch == 1) & ~is_among(fingerprints, self.parents_jets)}
        for part, share in shares.items():
            if part in self.limits:
                self.in_split_parts.update(self._add(part, batch, share & is_new).tolist())
        is_free = stretch >= len(shares)
        is_free[~is_free] = [each not in self.in_split_parts for each in fingerprints[~is_free].tolist()]
        self._add(TRAINING, batch, is_free & is_new)

    def _add(self, part: str, batch: ClassBatch, chosen: np.ndarray) -> np.ndarray:
        """Store as many of the `chosen` (jets,) as there is room for, and return their fingerprints."""
        name = self.classes[batch.label]
        rows = np.flatnonzero(chosen)[: self.limits[part] - self.sample.sizes[name][part]]
        self.sample.append(name, part, batch.jets[torch.from_numpy(rows)], batch.facts[rows])
        return batch.facts.fingerprint[rows]

    def _has_room(self) -> np.ndarray:
        """(classes,)."""
        by_class = self.sample.sizes.values()
        return np.array(
            [any(sizes[part] < limit for part, limit in self.limits.items()) for sizes in by_class]
        )

    def _batches(self, sources: Sequence[JetSource]) -> Iterator[ClassBatch]:
        files = self.progress.track(sources, "reading jets")
        batches = class_batches(files, self.classes, self.sample.inputs, self.sample.truth, self._has_room)
        for batch in batches if self.force else _checked(batches):
            self.empty += batch.empty
            yield batch

    def _left_out(self) -> list[str]:
        lines = []
        if self.empty:
            advice = (
                f"; if they lack particle id, {_WITHOUT_PARTICLE_ID}" if self.sample.inputs.identity else ""
            )
            lines.append(f"{self.empty} jets have no usable particles{advice}")
        if self.repeated:
            lines.append(f"{self.repeated} jets are left out, since they would be both learned and held out")
        return lines

    def _require_jets(self, parts: Sequence[str], sources: Sequence[JetSource]) -> None:
        truth = self.sample.truth
        for name, sizes in self.sample.sizes.items():
            if all(sizes[part] for part in parts):
                continue
            where = sources[0].name if len(sources) == 1 else f"{sources[0].name} and the other inputs"
            causes = self._left_out()
            if truth.select:
                causes.append(f"the cut is {truth.select}")
            if not causes:
                present = msgspec.structs.replace(truth, values={}).classes_in(sources)
                kind = f"the values of {truth.label}" if truth.label else "its classes"
                causes.append(f"{kind} are {', '.join(present) or 'none'}")
            jets = sum(sizes[part] for part in parts if part in self.limits)
            raise GyrotrackError(f"{where}: {jets} jets of class {name} are too few; {'; '.join(causes)}")


def _checked(batches: Iterable[ClassBatch]) -> Iterator[ClassBatch]:
    """The same batches, refused with their file's name if their four-momenta cannot be right."""

    def check(source: str, figures: list[np.ndarray]) -> None:
        if any(map(len, figures)):
            with error_context(source):
                check_training_jets(np.concatenate(figures))
        figures.clear()

    for source, own in groupby(batches, lambda batch: batch.source):
        unchecked: list[np.ndarray] = []
        for batch in own:
            unchecked.append(batch.facts.figures)
            if sum(map(len, unchecked)) >= CHECKED_JETS:
                check(source, unchecked)
            yield batch
        check(source, unchecked)
