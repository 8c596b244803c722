"""ColliderML's Parquet files, whose layout ACTS's Parquet writer shares: a row for each event, with lists.

A hit's id is its place in the event, from 0. Particles count from 0 too, and none is 2⁶⁴ − 1. A simulated hit that
was not digitised has a place, but its position is NaN.
"""

import re

import numpy as np
import pyarrow as pa

from gyrotrack.io.formats.archives import File
from gyrotrack.io.table.columns import flat, shaped_like, whole_numbers
from gyrotrack.io.table.source import DerivedColumn, Table, with_derived

# What particle 0 is called, since to us 0 is noise. No file counts so far, and it lies below a collision's bits.
PARTICLE_ZERO = 2**51
_SURFACE = ("volume_id", "layer_id", "surface_id")
_PUBLISHED_NAME = re.compile(r"pu\d+.*tracker_hits")  # as in ttbar_pu200_tracker_hits


def is_colliderml(file: File, table: Table) -> bool:
    """Whether the file holds tracker hits. A selection of its columns is known by its published name."""
    return _holds_lists(table, "x") and (table.has(*_SURFACE) or bool(_PUBLISHED_NAME.search(str(file))))


def with_particle_zero(table: Table) -> Table:
    """For hits or particles. Only unsigned ids need 0 for a particle: signed ones are read as in any table."""
    if not _holds_lists(table, "particle_id") or table.stored_types["particle_id"].value_type != pa.uint64():
        return table
    return with_derived(table, {"particle_id": DerivedColumn(["particle_id"], _zero_renamed)})


def _holds_lists(table: Table, column: str) -> bool:
    return hasattr(table.stored_types.get(column), "value_type")


def _zero_renamed(column: pa.Array) -> pa.Array:
    if flat(column).null_count:
        return column  # which is refused, with its row
    ids = whole_numbers(flat(column))
    return shaped_like(column, np.where(ids == 0, PARTICLE_ZERO, ids))
