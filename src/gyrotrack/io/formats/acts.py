"""ACTS's CSV files under TrackML's names: its simulated hits, measurements, space points and particles."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import rows_of
from gyrotrack.io.discovery import needed_beside, part_of
from gyrotrack.io.formats.archives import DAMAGE, File
from gyrotrack.io.names import AS_GIVEN
from gyrotrack.io.table.reading import joined, open_table, present, read_rows, read_table, whole_numbers
from gyrotrack.io.table.source import Recipe, Table, derived, named

# A particle's id packs these fields, as (lowest bit, width). Recent versions write them as five columns.
ID_FIELDS = {"pv": (52, 12), "sv": (40, 12), "part": (24, 16), "gen": (16, 8), "subpart": (0, 16)}
_SPLIT_ID = [f"particle_id_{field}" for field in ID_FIELDS]
_POSITIONS = {"hits": ["tx", "ty", "tz"], "measurements": ["global_x", "global_y", "global_z"]}
_MEASUREMENT, _GEOMETRY = ("measurement_id", "measurement_id_1"), ("geometry_id", "geometry_id_1")
COLUMNS = (*_SPLIT_ID, *_POSITIONS["hits"], *_POSITIONS["measurements"], *_MEASUREMENT, *_GEOMETRY)


def is_acts(file: File, table: Table) -> bool:
    """Whether the file is one of ACTS's with a row for each hit."""
    return part_of(file) in (*_POSITIONS, "spacepoint") and not set(_GEOMETRY).isdisjoint(table.columns)


def from_acts(file: File, table: Table) -> Table:
    """With x, y, z and particle_id where ACTS has them otherwise. Any other table is left as it is."""
    table = named(table, COLUMNS, AS_GIVEN) if part_of(file) else table
    recipes = {}
    if set(_SPLIT_ID) <= set(table.columns):
        recipes["particle_id"] = Recipe(_SPLIT_ID, _packed, pa.int64())
    if is_acts(file, table):
        positions = [name for name in _POSITIONS.get(part_of(file) or "", ()) if name in table.columns]
        recipes |= {name[-1]: Recipe([name]) for name in positions}
        if measurement := [name for name in _MEASUREMENT if name in table.columns]:
            recipes["particle_id"] = Recipe(
                measurement[:1], partial(_owners, cache(partial(_links, file))), pa.int64()
            )
    return derived(table, {name: recipe for name, recipe in recipes.items() if name not in table.columns})


def _packed(*fields: pa.Array) -> pa.Array:
    packed, given = np.zeros(len(fields[0]), np.int64), fields[0].is_valid().to_numpy(False)
    for name, column, (low, width) in zip(_SPLIT_ID, fields, ID_FIELDS.values(), strict=True):
        values, bits = whole_numbers(column.fill_null(0)), min(width, 63 - low)
        if np.any(values >> bits) or np.any(column.is_valid().to_numpy(False) != given):
            raise GyrotrackError(f"{name} must be given in every row, and be from 0 to {2**bits - 1}")
        packed |= values << low
    return pa.array(packed, mask=~given)


def _links(file: File) -> tuple[np.ndarray, np.ndarray]:
    """Measurements, and the particle of each one's first simulated hit."""
    types, hits = {"particle_id": int}, needed_beside(file, "hits")
    links = read_table(needed_beside(file, "measurement-simhit-map"), {"measurement_id": int, "hit_id": int})
    with error_context(hits.name, *DAMAGE):
        table = from_acts(hits, open_table(hits, COLUMNS))
        particle = joined([rows.points() for rows in read_rows(table, present(table, types, ()))], types)[
            "particle_id"
        ]
        if np.any((links["hit_id"] < 0) | (links["hit_id"] >= len(particle))):
            raise GyrotrackError("lacks hits that the map of measurements lists")
    ids, first = np.unique(links["measurement_id"], return_index=True)
    return ids, particle[links["hit_id"][first]]


def _owners(links: Callable[[], tuple[np.ndarray, np.ndarray]], measurement: pa.Array) -> pa.Array:
    """A measurement that no particle made is noise."""
    ids, particle = links()
    owners = np.r_[particle, 0][rows_of(whole_numbers(measurement.fill_null(-1)), ids)]
    return pa.array(owners, mask=measurement.is_null().to_numpy(False))
