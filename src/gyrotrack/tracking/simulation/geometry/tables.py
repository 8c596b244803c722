"""A detector's modules, from a table in ACTS's or TrackML's layout or from ACTS's JSON.

All three become TrackML's layout. A module is a trapezoid about its centre: it reaches `module_hv` along v, and
along u `module_minhu` at its low end and `module_maxhu` at its high one.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.archives import DAMAGE, open_file
from gyrotrack.io.table.reading import Columns, read_table
from gyrotrack.tracking.simulation.particles import select, vectors

IDS = ("volume_id", "layer_id", "module_id")
CENTRE = ("cx", "cy", "cz")
U_AXIS = ("rot_xu", "rot_yu", "rot_zu")
V_AXIS = ("rot_xv", "rot_yv", "rot_zv")
HALF_SIZES = ("module_minhu", "module_maxhu", "module_hv")
PITCHES = ("pitch_u", "pitch_v")
BOUNDS = tuple(f"bound_param{i}" for i in range(4))

# ACTS's numbers for the shapes, and its names for them in JSON.
RECTANGLE = 6
TRAPEZOID = 7
SHAPES = {"RectangleBounds": RECTANGLE, "TrapezoidBounds": TRAPEZOID}
UNSET = -1  # in ACTS's tables
AXIS_TOLERANCE = 1e-3  # tables round their rotations
MAX_MODULES = 500_000
MAX_SIZE_MM = 1e6
# Where the volume, layer and module lie in a geometry id of ACTS: the lowest bit, and the width.
ID_BITS = {"volume": (56, 8), "layer": (36, 12), "sensitive": (8, 20)}


def read_modules(file: Path) -> Columns:
    """A row for each sensitive module, in the order of their ids. Pitches are `UNSET` where the file has none."""
    table = _from_json(file) if _is_json(file) else _from_table(file)
    with error_context(file):
        if not 0 < len(table["cx"]) <= MAX_MODULES:
            raise GyrotrackError(f"has {len(table['cx'])} sensitive modules, and needs 1 to {MAX_MODULES:,}")
        table = {name: np.full(len(table["cx"]), float(UNSET)) for name in PITCHES} | table
        if not table.keys() >= set(HALF_SIZES):
            table = _with_half_sizes(table)
        ids = vectors(table, *IDS)
        _, first, counts = np.unique(ids, axis=0, return_index=True, return_counts=True)
        table = select(table, first)
        _require(table, counts == 1, "is listed more than once")
        return _checked(table)


def _is_json(file: Path) -> bool:
    """By its content, since ACTS's surface writer calls its JSON `detector.csv`."""
    with error_context(file, *DAMAGE), open_file(file) as stream:
        return stream.read(64).lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"[")


def _from_table(file: Path) -> Columns:
    types: dict[str, type] = dict.fromkeys((*IDS, "bounds_type"), int)
    types |= dict.fromkeys((*CENTRE, *U_AXIS, *V_AXIS, *HALF_SIZES, *BOUNDS, *PITCHES), float)
    table = read_table(file, types, optional=("bounds_type", *HALF_SIZES, *BOUNDS, *PITCHES))
    if table.keys() >= set(HALF_SIZES):
        return table
    if table.keys() >= {"bounds_type", *BOUNDS}:
        return select(table, table["module_id"] > 0)  # the others are passive
    raise GyrotrackError(
        f"{file}: lacks the modules' sizes: TrackML's {', '.join(HALF_SIZES)}, or ACTS's bounds_type and "
        f"{BOUNDS[0]} to {BOUNDS[-1]}"
    )


def _from_json(file: Path) -> Columns:
    names = (*IDS, "bounds_type", *BOUNDS, *CENTRE, *U_AXIS, *V_AXIS)
    faults = (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError)
    with (
        error_context(f"{file}: is not ACTS's JSON of surfaces", *DAMAGE, *faults),
        open_file(file) as stream,
    ):
        rows = [row for surface in _surfaces(json.load(stream)) if (row := _json_row(surface))]
        columns = np.array(rows, float).reshape(len(rows), len(names)).T
    table = dict(zip(names, columns, strict=True))
    return table | {name: table[name].astype(np.int64) for name in (*IDS, "bounds_type")}


def _surfaces(node: Any) -> Iterator[dict[str, Any]]:
    """Every surface at any depth: ACTS's writers of surfaces and of whole geometries nest them differently."""
    if isinstance(node, dict) and {"bounds", "transform", "geo_id"} <= node.keys():
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _surfaces(child)


def _json_row(surface: dict[str, Any]) -> tuple[float, ...] | None:
    """None for a passive surface."""
    geo_id = surface["geo_id"]
    ids = [
        geo_id.get(name, 0) if isinstance(geo_id, dict) else (geo_id >> low) % 2**width
        for name, (low, width) in ID_BITS.items()
    ]
    if not ids[-1]:
        return None
    transform = surface["transform"] or {}  # ACTS writes null for what does not move or turn
    rotation = transform.get("rotation") or (1, 0, 0, 0, 1, 0, 0, 0, 1)  # row by row
    bounds = [*surface["bounds"]["values"], 0, 0, 0, 0][: len(BOUNDS)]
    shape = SHAPES.get(surface["bounds"]["type"], UNSET)
    return (
        *ids,
        shape,
        *bounds,
        *(transform.get("translation") or (0, 0, 0)),
        *rotation[0::3],
        *rotation[1::3],
    )


def _with_half_sizes(table: Columns) -> Columns:
    """A rectangle's bounds are its least and greatest u and v. A trapezoid's are its half sizes and an angle."""
    is_rectangle = table["bounds_type"] == RECTANGLE
    is_trapezoid = (table["bounds_type"] == TRAPEZOID) & np.isin(table[BOUNDS[3]], (0, UNSET))
    _require(table, is_rectangle | is_trapezoid, "is neither a rectangle nor an upright trapezoid")
    bounds = vectors(table, *BOUNDS)
    low, high = bounds[:, :2], bounds[:, 2:]
    sizes = np.where(is_rectangle[:, None], (high - low)[:, [0, 0, 1]] / 2, bounds[:, :3])
    u, v = np.where(is_rectangle[:, None], (high + low) / 2, 0).T[:, :, None]
    centre = vectors(table, *CENTRE) + u * vectors(table, *U_AXIS) + v * vectors(table, *V_AXIS)
    return table | dict(zip((*HALF_SIZES, *CENTRE), (*sizes.T, *centre.T), strict=True))


def _checked(table: Columns) -> Columns:
    """With axes that are exactly at right angles."""
    sizes = vectors(table, *HALF_SIZES)
    _require(
        table, (np.abs(vectors(table, *CENTRE, *HALF_SIZES)) <= MAX_SIZE_MM).all(1), "reaches beyond 1 km"
    )
    _require(table, (sizes >= 0).all(1) & (sizes[:, :2].sum(1) * sizes[:, 2] > 0), "has no area")
    axes = np.stack([vectors(table, *U_AXIS), vectors(table, *V_AXIS)], 1)
    is_square = (np.abs(axes @ axes.swapaxes(1, 2) - np.eye(2)) < AXIS_TOLERANCE).all((1, 2))
    _require(table, is_square, "has u and v axes that are not unit vectors at right angles")
    left, _, right = np.linalg.svd(axes, full_matrices=False)
    table = table | dict(zip((*U_AXIS, *V_AXIS), (left @ right).reshape(-1, 6).T, strict=True))
    return {name: table[name] for name in (*IDS, *CENTRE, *U_AXIS, *V_AXIS, *HALF_SIZES, *PITCHES)}


def _require(table: Columns, is_good: np.ndarray, fault: str) -> None:
    if not is_good.all():
        volume, layer, module = (table[name][np.argmin(is_good)] for name in IDS)
        raise GyrotrackError(f"module {module} of layer {layer} in volume {volume} {fault}")
