"""The public sets of jets that are not in JetClass's layout: top tagging and quark/gluon, also as converted."""

from functools import partial
from itertools import count, takewhile

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.names import plain_name
from gyrotrack.io.table.columns import as_lists
from gyrotrack.io.table.source import DerivedColumn, Table, computed, with_lacking

HEADER = ("e_0", "px_0", "is_signal_new")  # by which the top-tagging set is known as text
TOP_CLASSES = ("QCD", "Tbqq")
QUARK_GLUON_CLASSES = ("gluon", "quark")
_TOP_PREFIXES = {"part_px": "px", "part_py": "py", "part_pz": "pz", "part_energy": "e"}
_QUARK_GLUON_AXIS = ("part_pt", "part_rapidity", "part_phi", "part_pid")
_CONVERTED_COLUMNS = ("label", "jet_nparticles", "part_deta", "part_dphi")


def from_jet_sets(table: Table) -> Table:
    """With JetClass's branches and flags, if the table is of one of these sets."""
    return with_lacking(table, _top_tagging(table) | _quark_gluon(table) | _converted(table))


def _top_tagging(table: Table) -> dict[str, DerivedColumn]:
    """Columns E_0, PX_0 and so on, padded with zeros, and `is_signal_new`."""
    spelt = {plain_name(name): name for name in table.columns}

    def is_there(slot: int) -> bool:
        return all(f"{prefix}_{slot}" in spelt for prefix in _TOP_PREFIXES.values())

    slots = list(takewhile(is_there, count()))
    if not slots:
        return {}
    derived = {}
    for branch, own in _TOP_PREFIXES.items():
        inputs = [spelt[f"{prefix}_{slot}"] for prefix in dict.fromkeys(("e", own)) for slot in slots]
        derived[branch] = DerivedColumn(inputs, partial(_unpadded, len(slots)), pa.float32())
    return derived | _two_classes(spelt.get("is_signal_new", ""), TOP_CLASSES)


def _unpadded(slots: int, *columns: pa.Array) -> pa.Array:
    """The first `slots` columns are the energies, and the last `slots` the values that are wanted."""
    by_slot = [column.to_numpy(zero_copy_only=False) for column in columns]
    used = max((slot + 1 for slot in range(slots) if by_slot[slot].any()), default=0)
    shape = (used, len(by_slot[0]))
    energy = np.array(by_slot[:used], np.float32).reshape(shape).T
    values = np.array(by_slot[-slots:][:used], np.float32).reshape(shape).T
    filled = np.abs(energy) > 0
    if np.any(missing := np.isnan(energy)) and np.any(np.abs(values[missing]) > 0):
        raise GyrotrackError("has a particle with a momentum and no energy")
    return as_lists(filled.sum(1), values[filled])


def _quark_gluon(table: Table) -> dict[str, DerivedColumn]:
    """EnergyFlow's `X`, as (jet, particle, [pT, y, φ, PDG id]), and `y`, which is 1 for a quark."""
    if not table.has("X.2") or table.has("X.4"):
        return {}
    derived = {branch: DerivedColumn([f"X.{place}"]) for place, branch in enumerate(_QUARK_GLUON_AXIS)}
    return derived | _two_classes("y", QUARK_GLUON_CLASSES)


def _converted(table: Table) -> dict[str, DerivedColumn]:
    """Either set as Particle Transformer's scripts write it, with a plain `label`. Only quark/gluon has PDG ids."""
    has_classes = any(name.startswith("label_") for name in table.columns) or table.has("jet_label")
    if has_classes or not table.has(*_CONVERTED_COLUMNS):
        return {}
    return _two_classes("label", QUARK_GLUON_CLASSES if table.has("part_pid") else TOP_CLASSES)


def _two_classes(column: str, classes: tuple[str, str]) -> dict[str, DerivedColumn]:
    def is_class(number: int, labels: np.ndarray) -> np.ndarray:
        if np.any(other := (labels != 0) & (labels != 1) & ~np.isnan(labels)):
            raise GyrotrackError(
                f"{column} holds {labels[other.argmax()]:g}, where 0 is {classes[0]} and 1 is {classes[1]}; "
                f"for numbered classes, name it (--column jet_label={column})"
            )
        return labels == number

    return {f"label_{name}": computed([column], partial(is_class, i)) for i, name in enumerate(classes)}
