"""Particles through the TrackML detector, with ACTS Fatras. ACTS takes and gives its data as CSV files."""

from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import acts
import acts.examples
import numpy as np

from gyrotrack.io.table.reading import Columns, read_table
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.simulation.field import (
    CENTRAL_FIELD_T,
    COIL_CENTRE_MM,
    COIL_LENGTH_MM,
    COIL_RADIUS_MM,
    solenoid_grid,
)
from gyrotrack.tracking.simulation.material import QUIET, Material
from gyrotrack.tracking.simulation.particles import ID_FIELDS, KINEMATICS, append, pack_id, select, unpack_id

MIN_MOMENTUM_GEV = 0.1  # left at its default, Fatras drops everything under 0.5 GeV
# The field map covers the detector in steps of 100 mm.
FIELD_AXES_MM = (np.linspace(-1200, 1200, 25), np.linspace(-1200, 1200, 25), np.linspace(-3400, 3400, 69))
CROSSING = ("tx", "ty", "tz", "tpx", "tpy", "tpz")
_MODULE_IDS = ("geometry_id", "volume_id", "layer_id", "module_id", "bounds_type")
_MODULE_SHAPE = (
    *(f"c{axis}" for axis in "xyz"),
    *(f"rot_{axis}{local}" for axis in "xyz" for local in "uv"),
    *(f"bound_param{i}" for i in range(4)),
)


class Fatras:
    """ACTS's GenericDetector, which is TrackML's, in our solenoid. `modules` has a row per sensor.

    `material` multiplies the thickness of everything in it.
    """

    def __init__(self, field_tesla: float = CENTRAL_FIELD_T, material: float = 1.0) -> None:
        with TemporaryDirectory() as folder:
            levels = dict.fromkeys(("logLevel", "surfaceLogLevel", "layerLogLevel", "volumeLogLevel"), QUIET)
            self._detector = acts.examples.GenericDetector(**levels)
            self._geometry = self._detector.trackingGeometry()
            self._material = Material(self._geometry, material, Path(folder))
            self.field = _field_map(Path(folder) / "field.txt", field_tesla)
            sequence = _sequence(folder)
            sequence.addWriter(
                acts.examples.CsvTrackingGeometryWriter(
                    level=QUIET,
                    trackingGeometry=self._geometry,
                    outputDir=folder,
                    writePerEvent=False,
                    writeSensitive=True,
                    outputPrecision=12,
                )
            )
            sequence.run()
            types = dict.fromkeys(_MODULE_IDS, int) | dict.fromkeys(_MODULE_SHAPE, float)
            surfaces = read_table(Path(folder) / "detectors.csv", types)
        sensors = select(surfaces, surfaces["module_id"] > 0)
        self.modules = select(sensors, np.unique(sensors["geometry_id"], return_index=True)[1])

    def propagate(self, particles: Columns, seed: int) -> tuple[Columns, Columns]:
        """Where the particles cross sensors (`index` counts along each), and the particles with their products."""
        rng = np.random.default_rng(seed)
        parts = [self._propagate(part, int(rng.integers(2**31))) for part in self._material.slices(particles)]
        crossings, made = zip(*parts, strict=True)
        return reduce(append, crossings), reduce(append, made)

    def _propagate(self, particles: Columns, seed: int) -> tuple[Columns, Columns]:
        fields = {f"particle_id_{name}": value for name, value in unpack_id(particles["particle_id"]).items()}
        zeros = np.zeros_like(particles["particle_id"])
        given = fields | {name: particles[name] for name in ("particle_type", *KINEMATICS)}
        with TemporaryDirectory() as folder:
            stem = f"{folder}/event000000000"
            write_table(Path(f"{stem}-given.csv"), given | {"process": zeros, "vt": zeros})
            self._run(folder, seed)
            hits = {"geometry_id": int, "index": int} | dict.fromkeys(CROSSING, float)
            made = {"particle_type": int} | dict.fromkeys(KINEMATICS, float)
            return _read(f"{stem}-hits.csv", hits), _read(f"{stem}-made.csv", made)

    def _run(self, folder: str, seed: int) -> None:
        examples = acts.examples
        sequence = _sequence(folder)
        sequence.addReader(
            examples.CsvParticleReader(
                level=QUIET, inputDir=folder, inputStem="given", outputParticles="given"
            )
        )
        sequence.addAlgorithm(
            examples.FatrasSimulation(
                level=QUIET,
                inputParticles="given",
                outputParticles="made",
                outputSimHits="hits",
                randomNumbers=examples.RandomNumbers(seed=seed),
                trackingGeometry=self._geometry,
                magneticField=self.field,
                generateHitsOnSensitive=True,
                emScattering=True,
                emEnergyLossIonisation=True,
                emEnergyLossRadiation=True,
                emPhotonConversion=True,
                pMin=MIN_MOMENTUM_GEV * acts.UnitConstants.GeV,
            )
        )
        output = {"level": QUIET, "outputDir": folder, "outputPrecision": 9}
        sequence.addWriter(examples.CsvSimHitWriter(inputSimHits="hits", outputStem="hits", **output))
        sequence.addWriter(examples.CsvParticleWriter(inputParticles="made", outputStem="made", **output))
        sequence.run()


def _sequence(folder: str) -> Any:
    return acts.examples.Sequencer(
        events=1, numThreads=1, trackFpes=False, logLevel=QUIET, outputDir=folder, outputTimingFile=""
    )


def _field_map(file: Path, tesla: float) -> Any:
    from_centre = [axis - centre for axis, centre in zip(FIELD_AXES_MM, COIL_CENTRE_MM, strict=True)]
    values = solenoid_grid(from_centre, tesla, COIL_RADIUS_MM, COIL_LENGTH_MM)
    # z must vary fastest, and x slowest: ACTS misreads another order without a word.
    points = np.stack(np.meshgrid(*FIELD_AXES_MM, indexing="ij"), 3)
    np.savetxt(file, np.concatenate([points, values], 3).reshape(-1, 6), fmt="%.6f")
    units = acts.UnitConstants
    return acts.MagneticFieldMapXyz(str(file), lengthUnit=units.mm, bFieldUnit=units.T)


def _read(file: str, types: Mapping[str, type]) -> Columns:
    table = read_table(Path(file), {**types} | {f"particle_id_{name}": int for name in ID_FIELDS})
    particle_id = pack_id(**{name: table.pop(f"particle_id_{name}") for name in ID_FIELDS})
    return table | {"particle_id": particle_id}
