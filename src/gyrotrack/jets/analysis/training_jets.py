"""Which jets a tagger has seen, so that it is never measured on them.

A model folder holds a fingerprint of each jet that was used in training or validation. A fingerprint depends
on the particles' momenta alone, so a jet is recognised in a file that was renamed, merged, skimmed or reformatted.
This module needs no torch, so that `jets score` starts quickly.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import error_context
from gyrotrack.core.model_folders import CARD
from gyrotrack.io.jet_labels import read_labels
from gyrotrack.io.jets import Jets, JetSource, particles_of

if TYPE_CHECKING:
    from gyrotrack.jets.tagger import Tagger

TRAINING_JETS_FILE = "training_jets.npy"
MAX_NAMED_SOURCES = 20  # in a model's record; keeps that of a thousand-file training readable
EMPTY_JET = 0  # the fingerprint of a jet without particles
_TRANSVERSE_MOMENTA = ("part_px", "part_py")

# Folders of format 1 have no fingerprints. Their n-th jet of a class had the position n × this, modulo 1.
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_FORMAT_1_HELD_OUT = 0.15  # the share of each class for the test, in every preset that wrote format 1
_FORMAT_1_MAX_HELD_OUT = 100_000  # and the most test jets of a class


def jet_fingerprints(jets: Jets) -> np.ndarray:
    """(jets,) uint64, for jets whose first two branches are px and py.

    Each half is the sum of one branch's bit patterns, which neither the particles' order nor padding changes.
    """
    momenta = jets.values[:2]
    bits = np.where(np.abs(momenta) > 0, momenta, np.float32(0)).view(np.uint32)  # NaN and −0 count as 0
    filled = np.diff(jets.offsets) > 0
    sums = np.zeros((2, len(jets)), np.uint64)
    sums[:, filled] = np.add.reduceat(bits, jets.offsets[:-1][filled], axis=1, dtype=np.uint32)
    return sums[0] << np.uint64(32) | sums[1]


def split_positions(fingerprints: np.ndarray) -> np.ndarray:
    """(jets,), uniform in [0, 1]. A jet's position decides whether it is for validation, the test or training.

    Since it depends on the jet alone, the order of the files does not matter, a jet that occurs twice is in
    one part both times, and a test jet of one model is a test jet of every other.
    """
    mixed = fingerprints * np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio (Knuth's hashing)
    return mixed / 2.0**64


def is_among(fingerprints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(jets,), for `known` fingerprints that are sorted."""
    if not len(known):
        return np.zeros(len(fingerprints), bool)
    return known.take(known.searchsorted(fingerprints), mode="clip") == fingerprints


@dataclass(frozen=True)
class TaggerPast:
    """What a tagger knows of its training: the `training` of its card, and in format 2 its jets' fingerprints."""

    record: dict[str, Any]
    fingerprints: np.ndarray | None

    @classmethod
    def read(cls, folder: Path) -> "TaggerPast":
        with error_context(folder / CARD, OSError, ValueError, KeyError):
            record = json.loads((folder / CARD).read_bytes())["model"]["training"]
        file = folder / TRAINING_JETS_FILE
        with error_context(file, OSError, ValueError, EOFError):
            return cls(record, np.load(file) if file.exists() else None)

    @classmethod
    def of(cls, tagger: "Tagger") -> "TaggerPast":
        return cls(tagger.card.training, tagger.training_jets)

    def has_seen(self, sources: Sequence[JetSource]) -> np.ndarray:
        """(jets,): whether the tagger was trained or validated on each jet of `sources`."""
        if self.fingerprints is None:
            return _trained_on_by_record(self.record, sources)
        return is_among(_read_fingerprints(sources), self.fingerprints)


def _read_fingerprints(sources: Sequence[JetSource]) -> np.ndarray:
    def parse(batch: pa.RecordBatch) -> np.ndarray:
        return jet_fingerprints(particles_of(batch, _TRANSVERSE_MOMENTA))

    found = [np.empty(0, np.uint64)]
    for source in sources:
        source.require(_TRANSVERSE_MOMENTA, "they show which jets the model was trained on")
        found.extend(source.batches(_TRANSVERSE_MOMENTA, parse))
    return np.concatenate(found)


def _trained_on_by_record(record: dict[str, Any], sources: Sequence[JetSource]) -> np.ndarray:
    """For a folder of format 1, whose record has the files' names and each class's numbers of jets.

    If `sources` include those files with those numbers, the split is made again.
    """
    seen = np.zeros(sum(source.jets for source in sources), bool)
    names = [Path(source.name).name for source in sources]
    recorded = record.get("sources", [])
    if not recorded or not set(recorded) <= set(names):
        return seen
    is_same_list = names[: len(recorded)] == recorded
    if is_same_list and len(recorded) in (len(names), MAX_NAMED_SOURCES):
        places = list(range(len(names)))
    else:
        places = [names.index(name) for name in recorded]
    starts = np.cumsum([0, *(source.jets for source in sources)])
    rows = np.concatenate([np.arange(starts[place], starts[place + 1]) for place in places])
    seen[rows] = _format_1_split(record["jets"], [sources[place] for place in places])
    return seen


def _format_1_split(sizes: dict[str, dict[str, int]], sources: Sequence[JetSource]) -> np.ndarray:
    """(jets,): true for all jets of the classes but the test's, or for none if their numbers are not `sizes`."""
    labels = np.concatenate([read_labels(source, list(sizes)) for source in sources])
    seen = np.zeros(len(labels), bool)
    usable = _read_fingerprints(sources) != EMPTY_JET
    for label, parts in enumerate(sizes.values()):
        rows = np.flatnonzero((labels == label) & usable)
        if len(rows) != sum(parts.values()):
            return np.zeros_like(seen)
        positions = np.arange(len(rows)) * _GOLDEN_RATIO % 1
        if parts["test"] == _FORMAT_1_MAX_HELD_OUT:
            from_test_on = np.flatnonzero(positions // _FORMAT_1_HELD_OUT == 1)
        else:
            from_test_on = np.argsort(positions)[parts["validation"] :]
        seen[np.delete(rows, from_test_on[: parts["test"]])] = True
    return seen
