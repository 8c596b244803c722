"""ColliderML's Parquet files, whose layout ACTS's Parquet writer shares: a row for each event, with lists.

A hit's id is its place in the event, from 0. Particles count from 0 too, and none is 2⁶⁴ − 1. A simulated hit that
was not digitised has a place, but its position is NaN. A calorimeter cell lists the particles that gave it energy.
"""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE
from gyrotrack.io.formats.archives import File
from gyrotrack.io.table.columns import flat, floats, list_sizes, shaped_like, whole_numbers
from gyrotrack.io.table.source import DerivedColumn, Table, with_derived, with_lacking

# What particle 0 is called, since to us 0 is noise. No file counts so far, and it lies below a collision's bits.
PARTICLE_ZERO = 2**51
_SURFACE = ("volume_id", "layer_id", "surface_id")
_PUBLISHED_NAME = re.compile(r"pu\d+.*tracker_hits")  # as in ttbar_pu200_tracker_hits


def _holds_tracker_hits(file: File, table: Table) -> bool:
    """Whether the file holds tracker hits. A selection of its columns is known by its published name."""
    return _holds_lists(table, "x") and (table.has(*_SURFACE) or bool(_PUBLISHED_NAME.search(str(file))))


def from_colliderml(file: File, table: Table, hits: Table | None = None) -> Table:
    """Tracker or calorimeter hits, or the particles or cells of the table `hits`. Any other table is left as it is."""
    if _holds_tracker_hits(file, table):
        return replace(_with_particle_zero(table), first_id=0, lists_unmeasured=True)
    if _holds_lists(table, "x") and table.has("total_energy", "detector"):
        contributions = ["contrib_particle_ids", "contrib_energies"]
        derived = {
            "energy": DerivedColumn(["total_energy"]),
            "label": DerivedColumn(contributions, _main_contributors),
        }
        if hits:
            derived["particle_id"] = DerivedColumn(
                contributions, lambda *both: _zero_renamed(_main_contributors(*both))
            )
        return replace(with_lacking(table, derived), first_id=0)
    return _with_particle_zero(table) if hits and hits.lists_unmeasured else table


def _with_particle_zero(table: Table) -> Table:
    """For hits or particles. Only unsigned ids need 0 for a particle: signed ones are read as in any table."""
    if not _holds_lists(table, "particle_id") or table.stored_types["particle_id"].value_type != pa.uint64():
        return table
    return with_derived(table, {"particle_id": DerivedColumn(["particle_id"], _zero_renamed)})


def _holds_lists(table: Table, column: str) -> bool:
    return hasattr(table.stored_types.get(column), "value_type")


def _main_contributors(particles: pa.Array, energies: pa.Array) -> pa.Array:
    """For each cell, the particle that gave it most energy over all its contributions, or noise if none did."""
    sizes = list_sizes(flat(particles))
    if not np.array_equal(sizes, list_sizes(flat(energies))):
        raise GyrotrackError("contrib_particle_ids and contrib_energies differ in length")
    particle = whole_numbers(flat(flat(particles)).fill_null(0))
    energy = floats(flat(flat(energies)))
    if flat(flat(particles)).null_count or np.isnan(energy).any():
        raise GyrotrackError("has a contribution to a cell that lacks its particle or its energy")
    labels = np.full(len(sizes), NOISE)
    if len(particle):
        cell = np.repeat(np.arange(len(sizes)), sizes)  # is sorted, and so stays as it is
        order = np.lexsort((particle, cell))
        particle = particle[order]
        starts = np.flatnonzero(np.r_[True, (np.diff(cell) != 0) | (particle[1:] != particle[:-1])])
        sums = np.add.reduceat(energy[order], starts)
        by_energy = starts[np.lexsort((-sums, cell[starts]))]
        cells, first = np.unique(cell[by_energy], return_index=True)
        labels[cells] = particle[by_energy[first]]
    return shaped_like(particles, labels)


def _zero_renamed(column: pa.Array) -> pa.Array:
    if flat(column).null_count:
        return column  # which is refused, with its row
    ids = whole_numbers(flat(column))
    return shaped_like(column, np.where(ids == 0, PARTICLE_ZERO, ids))
