"""ACTS's CSV and ROOT files under TrackML's names: its simulated hits, measurements, space points and particles.

Only simulated hits name their particle. A measurement leads to them through the map between the two, and a space
point through its measurement. None of them has an id: ACTS refers to each by its row in the event, from 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import ABSENT, rows_of
from gyrotrack.io.experiments.siblings import HIT_PARTS, MAP_PART, needed_beside, part_of
from gyrotrack.io.formats.archives import DAMAGE, File
from gyrotrack.io.names import AS_GIVEN, plain_name
from gyrotrack.io.table.columns import flat, list_sizes, shaped_like, whole_numbers
from gyrotrack.io.table.reading import open_table, read_table, read_whole
from gyrotrack.io.table.source import DerivedColumn, Table, under_our_names, with_lacking


class IdField(NamedTuple):
    lowest_bit: int
    width: int


# A particle's id packs these: its primary and secondary vertex, its number, its generation, and its number in that.
ID_FIELDS = {
    "pv": IdField(52, 12),
    "sv": IdField(40, 12),
    "part": IdField(24, 16),
    "gen": IdField(16, 8),
    "subpart": IdField(0, 16),
}
# Recent versions write the fields as five columns, under other names in each kind of file.
_ID_IN_CSV = [f"particle_id_{field}" for field in ID_FIELDS]
_ID_IN_ROOT_PARTICLES = ["vertex_primary", "vertex_secondary", "particle", "generation", "sub_particle"]
_ID_IN_ROOT_HITS = [f"barcode_{field}" for field in _ID_IN_ROOT_PARTICLES]

_TRUE_POSITION = ("tx", "ty", "tz")
MEASURED_POSITION = ("global_x", "global_y", "global_z")
# A space point of two strips has two measurements, and the first counts.
_MEASUREMENT = ("measurement_id", "measurement_id_1")
_GEOMETRY = ("geometry_id", "geometry_id_1")
COLUMNS = (*_ID_IN_CSV, *_TRUE_POSITION, *MEASURED_POSITION, *_MEASUREMENT, *_GEOMETRY)


def is_acts(file: File, table: Table) -> bool:
    """Whether the file is one of ACTS's with a row for each hit."""
    if part := part_of(file):
        return part in HIT_PARTS and any(plain_name(name) in _GEOMETRY for name in table.columns)
    return table.has("geometry_id", *_TRUE_POSITION) and not table.has("x")


def from_acts(file: File, table: Table) -> Table:
    """With x, y, z and particle_id where ACTS has them otherwise. Any other table is left as it is."""
    if part_of(file):
        table = under_our_names(table, COLUMNS, AS_GIVEN)
    derived = {}
    for fields in (_ID_IN_CSV, _ID_IN_ROOT_HITS, _ID_IN_ROOT_PARTICLES):
        if table.has(*fields):
            derived["particle_id"] = DerivedColumn(fields, partial(_packed, fields), pa.int64())
    if is_acts(file, table):
        table = replace(table, first_id=0)
        position = MEASURED_POSITION if part_of(file) == "measurements" else _TRUE_POSITION
        derived |= {axis: DerivedColumn([name]) for axis, name in zip("xyz", position, strict=True)}
        if table.has("barcode"):
            derived["particle_id"] = DerivedColumn(["barcode"], _packed_from_lists)
        if measurement := _measurement_column(table):
            owners = partial(_owners, cache(partial(_measured_particles, file)))
            derived["particle_id"] = DerivedColumn([measurement], owners, pa.int64())
    return with_lacking(table, derived)


def measurement_ids(file: File, hit_id: np.ndarray) -> np.ndarray:
    """The measurement of each of these rows of an ACTS file, or `ABSENT` for a simulated hit that left none."""
    if part_of(file) == "hits":
        links = _links(file)
        hits, first = np.unique(links["hit_id"], return_index=True)
        return np.append(links["measurement_id"][first], ABSENT)[rows_of(hit_id, hits)]
    columns = read_table(file, dict.fromkeys(_MEASUREMENT, int), _MEASUREMENT)
    if not columns:
        raise GyrotrackError(f"{file}: has no column measurement_id, by which to find its cells")
    return next(iter(columns.values()))[hit_id]


def _measurement_column(table: Table) -> str | None:
    return next(filter(table.has, _MEASUREMENT), None)


def _packed(names: Sequence[str], *columns: pa.Array) -> pa.Array:
    packed = np.zeros(len(flat(columns[0])), np.int64)
    for name, column, field in zip(names, map(flat, columns), ID_FIELDS.values(), strict=True):
        bits = min(field.width, 63 - field.lowest_bit)  # an id with its sign bit set would be noise
        values = whole_numbers(column.fill_null(0))
        if column.null_count or np.any(values >> bits):
            raise GyrotrackError(f"{name} must be given in every row, and be from 0 to {2**bits - 1}")
        packed |= values << field.lowest_bit
    return shaped_like(columns[0], packed)


def _packed_from_lists(barcode: pa.Array) -> pa.Array:
    """Some versions write the five fields as one list."""
    if np.any(list_sizes(barcode) != len(ID_FIELDS)):
        raise GyrotrackError(f"barcode must hold {len(ID_FIELDS)} numbers for each hit")
    fields = whole_numbers(flat(barcode)).reshape(-1, len(ID_FIELDS))
    return _packed(_ID_IN_ROOT_HITS, *map(pa.array, fields.T))


def _links(file: File) -> dict[str, np.ndarray]:
    return read_table(needed_beside(file, MAP_PART), {"measurement_id": int, "hit_id": int})


def _measured_particles(file: File) -> tuple[np.ndarray, np.ndarray]:
    """Measurements, and the particle of each one's first simulated hit."""
    hits = needed_beside(file, "hits")
    links = _links(file)
    with error_context(hits.name, *DAMAGE):
        table = from_acts(hits, open_table(hits, COLUMNS))
        particle_id = read_whole(table, {"particle_id": int})["particle_id"]
        if np.any((links["hit_id"] < 0) | (links["hit_id"] >= len(particle_id))):
            raise GyrotrackError("lacks hits that the map of measurements lists")
    measurements, first = np.unique(links["measurement_id"], return_index=True)
    return measurements, particle_id[links["hit_id"][first]]


def _owners(measured: Callable[[], tuple[np.ndarray, np.ndarray]], measurement: pa.Array) -> pa.Array:
    """A measurement that no particle made is noise."""
    if measurement.null_count:
        raise GyrotrackError("measurement_id must be given in every row")
    measurements, particle_id = measured()
    return pa.array(np.append(particle_id, 0)[rows_of(whole_numbers(measurement), measurements)])
