"""Tables of particles, keyed by TrackML's 64-bit particle id."""

import numpy as np

from gyrotrack.io.tables import Columns

# The id packs these fields, as (lowest bit, width). ACTS writes them as five columns.
ID_FIELDS = {"pv": (52, 12), "sv": (40, 12), "part": (24, 16), "gen": (16, 8), "subpart": (0, 16)}
KINEMATICS = ("vx", "vy", "vz", "px", "py", "pz", "m", "q")


def pack_id(**fields: np.ndarray | int) -> np.ndarray:
    return np.asarray(
        sum(np.asarray(value, np.int64) << ID_FIELDS[name][0] for name, value in fields.items())
    )


def unpack_id(particle_id: np.ndarray) -> Columns:
    return {name: particle_id >> low & (1 << width) - 1 for name, (low, width) in ID_FIELDS.items()}


def is_secondary(particle_id: np.ndarray) -> np.ndarray:
    """Whether each particle was made in the detector's material."""
    fields = unpack_id(particle_id)
    return (fields["sv"] > 0) | (fields["gen"] > 0)


def select(table: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in table.items()}


def append(first: Columns, second: Columns) -> Columns:
    return {name: np.concatenate([column, second[name]]) for name, column in first.items()}


def vectors(table: Columns, *names: str) -> np.ndarray:
    """Columns side by side, (n, len(names))."""
    return np.stack([table[name] for name in names], axis=1)
