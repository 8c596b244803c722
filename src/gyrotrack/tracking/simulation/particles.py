"""Tables of particles, keyed by the 64-bit barcode of ACTS."""

import numpy as np

from gyrotrack.io.formats.acts import ID_FIELDS
from gyrotrack.io.table.reading import Columns

KINEMATICS = ("vx", "vy", "vz", "px", "py", "pz", "m", "q")


def pack_id(**fields: np.ndarray | int) -> np.ndarray:
    return np.asarray(
        sum(np.asarray(value, np.int64) << ID_FIELDS[name][0] for name, value in fields.items())
    )


def unpack_id(particle_id: np.ndarray) -> Columns:
    return {name: particle_id >> low & (1 << width) - 1 for name, (low, width) in ID_FIELDS.items()}


def trackml_id(barcode: np.ndarray) -> np.ndarray:
    """The same particles in TrackML's layout: vertex, primary, generation, secondary, process. 0 stays 0."""
    fields = unpack_id(barcode)
    generation = fields["gen"] + (fields["sv"] > 0)
    return (
        fields["pv"] << 52 | fields["part"] << 36 | generation << 24 | fields["subpart"] << 12 | fields["sv"]
    )


def is_secondary(trackml_id: np.ndarray) -> np.ndarray:
    """Whether each particle was made in the detector's material."""
    return trackml_id >> 24 & 0xFFF > 0


def select(table: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in table.items()}


def append(first: Columns, second: Columns) -> Columns:
    return {name: np.concatenate([column, second[name]]) for name, column in first.items()}


def vectors(table: Columns, *names: str) -> np.ndarray:
    """Columns side by side, (n, len(names))."""
    return np.stack([table[name] for name in names], axis=1)
