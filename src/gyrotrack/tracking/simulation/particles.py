"""Tables of particles, keyed by the 64-bit barcode of ACTS."""

import numpy as np

from gyrotrack.io.experiments.acts import ID_FIELDS
from gyrotrack.io.table.reading import Columns

KINEMATICS = ("vx", "vy", "vz", "px", "py", "pz", "m", "q")
# The lowest bit of each field of TrackML's particle id. Its process field, at 0, holds our secondary vertex.
TRACKML_VERTEX = 52
TRACKML_PRIMARY = 36
TRACKML_GENERATION = 24
TRACKML_SECONDARY = 12


def pack_id(**fields: np.ndarray | int) -> np.ndarray:
    """The barcode with these `ID_FIELDS`, and 0 in the others."""
    shifted = (np.asarray(value, np.int64) << ID_FIELDS[name][0] for name, value in fields.items())
    return np.asarray(sum(shifted))


def unpack_id(particle_id: np.ndarray) -> Columns:
    return {name: (particle_id >> low) % 2**width for name, (low, width) in ID_FIELDS.items()}


def trackml_id(barcode: np.ndarray) -> np.ndarray:
    """The same particles in TrackML's layout. 0 stays 0."""
    fields = unpack_id(barcode)
    generation = np.where(fields["sv"] > 0, fields["gen"] + 1, fields["gen"])
    return (
        fields["pv"] << TRACKML_VERTEX
        | fields["part"] << TRACKML_PRIMARY
        | generation << TRACKML_GENERATION
        | fields["subpart"] << TRACKML_SECONDARY
        | fields["sv"]
    )


def is_secondary(trackml_id: np.ndarray) -> np.ndarray:
    """Whether each particle was made in the detector's material."""
    return (trackml_id % 2**TRACKML_PRIMARY) >> TRACKML_GENERATION > 0


def select(table: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in table.items()}


def append(first: Columns, second: Columns) -> Columns:
    return {name: np.concatenate([column, second[name]]) for name, column in first.items()}


def vectors(table: Columns, *names: str) -> np.ndarray:
    """Columns side by side, (n, len(names))."""
    return np.stack([table[name] for name in names], axis=1)
