"""Which jets a tagger has seen, so that it is never measured on them.

A model folder holds a fingerprint of each jet that was used in training or validation. A fingerprint depends
on the particles' momenta alone, so a jet is recognised in a file that was renamed, merged, skimmed or converted.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gyrotrack.core.errors import error_context
from gyrotrack.io.jet_labels import read_labels
from gyrotrack.io.jets import Jets, JetSource, particles_of

TRAINING_JETS_FILE = "training_jets.npy"
EMPTY_JET = 0  # the fingerprint of a jet without particles
GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples fall more evenly in [0, 1) than random numbers do
FORMAT_1_HELD_OUT = 0.15  # the share of each class for the test, in the presets that wrote format 1
FORMAT_1_MAX_HELD_OUT = 100_000  # and the most test jets of a class
_TRANSVERSE_MOMENTA = ("part_px", "part_py")


def split_positions(first: int, jets: int) -> np.ndarray:
    """(jets,) in [0, 1), for a class's jets from number `first` on. A jet's position decides its part.

    Validation takes the lowest positions and the test the next, so each gets its share of any stretch of jets.
    """
    return np.arange(first, first + jets) * GOLDEN_RATIO % 1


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


def trained_on(model_folder: Path, sources: Sequence[JetSource]) -> np.ndarray:
    """(jets,): whether the tagger in `model_folder` was trained or validated on each jet of `sources`."""
    file = model_folder / TRAINING_JETS_FILE
    if not file.exists():
        return _trained_on_by_record(model_folder, sources)
    with error_context(file, OSError, ValueError, EOFError):
        seen = np.load(file)
    return np.isin(_read_fingerprints(sources), seen)


def _read_fingerprints(sources: Sequence[JetSource]) -> np.ndarray:
    def parse(batch: Any) -> np.ndarray:
        return jet_fingerprints(particles_of(batch, _TRANSVERSE_MOMENTA))

    found = [np.empty(0, np.uint64)]
    for source in sources:
        source.require(_TRANSVERSE_MOMENTA, "they show which jets the model was trained on")
        found.extend(source.batches(_TRANSVERSE_MOMENTA, parse))
    return np.concatenate(found)


def _trained_on_by_record(model_folder: Path, sources: Sequence[JetSource]) -> np.ndarray:
    """For a folder without fingerprints, whose record has the files' names and each class's numbers of jets.

    If both are those of `sources`, the split is made again, and all but its test jets count as seen.
    """
    nothing = np.zeros(sum(source.jets for source in sources), bool)
    with error_context(model_folder, OSError, ValueError, KeyError):
        record = json.loads((model_folder / "model.json").read_bytes())["model"]["training"]
    named = record.get("sources", [])
    if not named or named != [Path(source.name).name for source in sources][: len(named)]:
        return nothing

    labels = np.concatenate([read_labels(source, list(record["jets"])) for source in sources])
    usable = _read_fingerprints(sources) != EMPTY_JET
    seen = nothing.copy()
    for label, sizes in enumerate(record["jets"].values()):
        rows = np.flatnonzero((labels == label) & usable)
        if len(rows) != sum(sizes.values()):
            return nothing
        positions = split_positions(0, len(rows))
        if sizes["test"] == FORMAT_1_MAX_HELD_OUT:
            from_test_on = np.flatnonzero(positions // FORMAT_1_HELD_OUT == 1)
        else:
            from_test_on = np.argsort(positions)[sizes["validation"] :]
        seen[np.delete(rows, from_test_on[: sizes["test"]])] = True
    return seen
