"""The material of ACTS's GenericDetector, made to act as it does in the public TrackML events.

There, a particle scatters and loses energy by a layer's thickness, however obliquely it crosses. Fatras takes the
whole path, and has no setting against that. So particles fly in slices of their polar angle, and for each slice the
layers are thinned by the cosine of its incidence. A sensor is thinned once, for a ray from the origin.

The detector has no setting for its material either, so that is written out as JSON, changed, and read back.
"""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import acts
import acts.examples.json
import acts.json
import numpy as np

from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.simulation.particles import select

QUIET = acts.logging.FATAL  # Fatras logs an error for each of the few particles that it gives up on
SLICE = 0.25  # in the logarithm of p / pT, so that a scattering angle is within 6% of TrackML's
SLICES = 14  # up to |η| = 4.2
SILICON = 14
SILICON_MOL_PER_MM3 = 8.29e-5  # pyacts 48.1 has a thousandth of this, in which nothing loses energy


class Material:
    """Gives `geometry` its material, with every thickness multiplied by `factor`. `folder` is for scratch files."""

    def __init__(self, geometry: Any, factor: float, folder: Path) -> None:
        self._file = folder / "material.json"
        self._factor = factor
        acts.examples.json.JsonMaterialWriter(
            level=QUIET,
            converterCfg=acts.json.MaterialMapJsonConverter.Config(),
            fileName=str(self._file.with_suffix("")),
            writeFormat=acts.examples.json.JsonFormat.Json,
        ).write(geometry)
        self._map = json.loads(self._file.read_text())
        entries = self._map["Surfaces"].pop("entries")
        surfaces = geometry.extractMaterialSurfaces()

        sensors = [entry for entry in entries if "sensitive" in entry]
        decorator = self._decorator(sensors, [_cosine_from_origin(entry["value"]) for entry in sensors])
        _decorate([surface for surface in surfaces if surface.geometryId.sensitive], decorator)

        layers = [entry for entry in entries if "sensitive" not in entry]
        is_cylinder = np.array([entry["value"]["type"] == "CylinderSurface" for entry in layers])
        sines = np.exp(-SLICE * (np.arange(SLICES) + 0.5))
        self._layers = [surface for surface in surfaces if not surface.geometryId.sensitive]
        self._thinned = [self._decorator(layers, np.where(is_cylinder, s, np.sqrt(1 - s**2))) for s in sines]
        self._whole = self._decorator(layers, np.ones(len(layers)))
        _decorate(self._layers, self._whole)

    def slices(self, particles: Columns) -> Iterator[Columns]:
        """The particles, a slice at a time. Until the next is asked for, the layers are as thick as it needs."""
        pt = np.hypot(particles["px"], particles["py"])
        number = np.minimum(np.log(np.hypot(pt, particles["pz"]) / pt) // SLICE, SLICES - 1).astype(int)
        for each in np.unique(number):
            _decorate(self._layers, self._thinned[each])
            yield select(particles, number == each)
        _decorate(self._layers, self._whole)

    def _decorator(self, entries: list[dict], shares: Any) -> Any:
        """It gives each of these surfaces its share of its thickness."""
        changed = [_scaled(entry, self._factor * share) for entry, share in zip(entries, shares, strict=True)]
        self._file.write_text(
            json.dumps(self._map | {"Surfaces": self._map["Surfaces"] | {"entries": changed}})
        )
        return acts.json.JsonMaterialDecorator(
            acts.json.MaterialMapJsonConverter.Config(), str(self._file), QUIET
        )


def _decorate(surfaces: list, decorator: Any) -> None:
    for surface in surfaces:
        decorator.decorate(surface)


def _cosine_from_origin(sensor: dict) -> float:
    """Of the polar incidence alone: the tilt of a barrel's modules is too small to matter."""
    x, y, z = sensor["transform"]["translation"]
    is_on_disc = abs(sensor["transform"]["rotation"][8]) > 0.5
    return (abs(z) if is_on_disc else math.hypot(x, y)) / math.hypot(x, y, z)


def _scaled(entry: dict, factor: float) -> dict:
    material = entry["value"]["material"]
    ((slab,),) = material["data"]
    *lengths_and_mass, charge, density = slab["material"]
    density = SILICON_MOL_PER_MM3 if charge == SILICON else density
    slab = {"material": [*lengths_and_mass, charge, density], "thickness": factor * slab["thickness"]}
    return entry | {"value": {"material": material | {"data": [[slab]]}}}
