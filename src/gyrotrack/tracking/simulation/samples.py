"""Whole events, written as TrackML files."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import rows_of
from gyrotrack.io.table.reading import Columns
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.simulation import nuclear, sensors
from gyrotrack.tracking.simulation.collisions import MAX_PILEUP, collide
from gyrotrack.tracking.simulation.hard_particles import check_kinds, hard_particles
from gyrotrack.tracking.simulation.particles import append, select, trackml_id, vectors
from gyrotrack.tracking.simulation.weights import hit_weights

if TYPE_CHECKING:
    from gyrotrack.tracking.simulation.fatras import Fatras
    from gyrotrack.tracking.simulation.geometry.apparatus import Apparatus

PARTS = ("particles", "truth", "hits")  # in writing order: readers look for hits, and then find the rest
_POSITION = ("tx", "ty", "tz")
_MOMENTUM = ("tpx", "tpy", "tpz")
# What each of the `Conditions` may be. Beyond these, ids overflow or Fatras loses the particles.
LIMITS = {
    "pileup": (0, MAX_PILEUP),
    "beam_length_mm": (0, 300),
    "inefficiency": (0, 1),
    "dead_modules": (0, 1),
    "field_tesla": (-6, 6),
    "material": (0.1, 10),
    "misalignment_mm": (0, 10),
}


@dataclass(frozen=True)
class Conditions:
    """What `simulate_events` simulates.

    Parameters
    ----------
    pileup
        The mean number of collisions beside one top-quark pair.
    beam_length_mm
        The beam's σz.
    inefficiency, dead_modules
        The shares of hits and of modules that are lost, drawn anew for each event.
    seed
        With an event's number, it sets all that is random in the event.
    field_tesla
        The central field, with its sign.
    material
        A factor on every thickness.
    misalignment_mm
        The σ of each layer's shift.
    hard_particles
        Any of `jets`, `electrons`, `decays` and `cosmics`, to add to each event.
    geometry
        A table of modules, or ACTS's JSON. By default the detector is TrackML's.
    setup
        That geometry's beam, field and sensors: `odd`, or a TOML file.

    Example
    -------
    >>> conditions = Conditions(pileup=60, field_tesla=3, geometry="detectors.csv", setup="odd")
    """

    pileup: float = 200.0
    beam_length_mm: float = 55.0
    inefficiency: float = 0.0
    dead_modules: float = 0.0
    seed: int = 0
    field_tesla: float = 2.0
    material: float = 1.0
    misalignment_mm: float = 0.0
    hard_particles: tuple[str, ...] = ()
    geometry: str | Path | None = None
    setup: str | Path | None = None

    def __post_init__(self) -> None:
        check_kinds(self.hard_particles)
        if self.setup and not self.geometry:
            raise GyrotrackError(f"the setup {self.setup} needs a geometry, with the detector's modules")
        for name, (low, high) in LIMITS.items():
            if not low <= getattr(self, name) <= high:
                raise GyrotrackError(f"{name} must be from {low} to {high}, not {getattr(self, name):g}")


def event_file(folder: Path, number: int, part: str) -> Path:
    return folder / f"event{number:09d}-{part}.csv"


def write_event(folder: Path, conditions: Conditions, number: int) -> int:
    """Returns its number of hits."""
    tables = simulate_event(conditions, number)
    for part in PARTS:
        table = {n: c.astype(np.float32) if c.dtype.kind == "f" else c for n, c in tables[part].items()}
        write_table(event_file(folder, number, part), table)
    return len(tables["hits"]["hit_id"])


@cache
def _fatras(field_tesla: float, material: float) -> "Fatras":
    from gyrotrack.tracking.simulation.fatras import Fatras

    return Fatras(field_tesla, material)


def apparatus_of(conditions: Conditions) -> "Apparatus | None":
    """None for TrackML's detector. The files are read again only if they have changed."""
    if not conditions.geometry:
        return None
    from gyrotrack.tracking.simulation.geometry.apparatus import cached_apparatus

    settings = conditions.field_tesla, conditions.material, conditions.beam_length_mm
    return cached_apparatus(Path(conditions.geometry), conditions.setup, *settings)


def simulate_event(conditions: Conditions, number: int) -> dict[str, Columns]:
    """The hits, truth and particles tables. The losses are drawn last, so they leave the collisions unchanged."""
    rng = np.random.default_rng([conditions.seed, number])
    if apparatus := apparatus_of(conditions):
        modules = apparatus.modules
        primaries = _with_hard_particles(apparatus.primaries(conditions.pileup, rng), conditions, rng)
        crossings, particles = apparatus.propagate(primaries, rng)
        hits = _with_noise(crossings, *apparatus.noise(len(crossings["module"]), rng))
        measured = apparatus.measure(
            hits["module"], vectors(hits, *_POSITION), conditions.misalignment_mm, rng
        )
    else:
        fatras = _fatras(conditions.field_tesla, conditions.material)
        modules = fatras.modules
        crossings, particles = _fly(fatras, conditions, rng)
        hits = _with_noise(crossings, *sensors.noise(modules, len(crossings["module"]), rng))
        struck = select(modules, hits["module"])
        measured = sensors.measure(struck, vectors(hits, *_POSITION), rng)
        measured += sensors.misplacement(struck, conditions.misalignment_mm)
    hits |= dict(zip("xyz", measured.T, strict=True))
    # By module, and at random inside one, so that the row order says nothing of the truth.
    hits = select(hits, np.lexsort((rng.random(len(measured)), hits["module"])))
    alive = rng.random(len(modules["module_id"])) >= conditions.dead_modules
    efficient = rng.random(len(hits["module"])) >= conditions.inefficiency
    hits = select(hits, alive[hits["module"]] & efficient)
    return _tables(hits, particles, select(modules, hits["module"]))


def _with_hard_particles(primaries: Columns, conditions: Conditions, rng: np.random.Generator) -> Columns:
    for kind in dict.fromkeys(conditions.hard_particles):
        primaries = append(primaries, hard_particles(kind, conditions.beam_length_mm, rng))
    return primaries


def _fly(fatras: "Fatras", conditions: Conditions, rng: np.random.Generator) -> tuple[Columns, Columns]:
    """Where particles cross sensors, each with its row of the modules, and the particles."""
    primaries = _with_hard_particles(
        collide(conditions.pileup, conditions.beam_length_mm, rng), conditions, rng
    )
    crossings, particles = fatras.propagate(primaries, int(rng.integers(2**31)))
    crossings, pions = nuclear.interact(crossings, particles, rng, conditions.material)
    if len(pions["q"]):
        more_crossings, pions = fatras.propagate(pions, int(rng.integers(2**31)))
        crossings = append(crossings, more_crossings)
        particles = append(particles, pions)
    crossings["module"] = rows_of(crossings.pop("geometry_id"), fatras.modules["geometry_id"])
    return crossings, particles


def _with_noise(crossings: Columns, rows: np.ndarray, xyz: np.ndarray) -> Columns:
    """The crossings, and noise at `xyz` (k, 3) on these (k,) rows of the modules."""
    noise = {name: np.zeros(len(rows), column.dtype) for name, column in crossings.items()}
    return append(crossings, noise | {"module": rows} | dict(zip(_POSITION, xyz.T, strict=True)))


def _tables(hits: Columns, particles: Columns, modules: Columns) -> dict[str, Columns]:
    """In TrackML's layout. `modules` has a row for each hit."""
    hits = hits | {"hit_id": np.arange(1, len(hits["x"]) + 1), "particle_id": trackml_id(hits["particle_id"])}
    particles = particles | {"particle_id": trackml_id(particles["particle_id"])}
    owner = rows_of(hits["particle_id"], particles["particle_id"])
    pt_gev = np.hypot(particles["px"], particles["py"])
    hits["weight"] = hit_weights(hits["particle_id"], hits["index"], pt_gev[owner])
    particles["q"] = particles["q"].astype(np.int64)
    particles["nhits"] = np.bincount(owner[owner >= 0], minlength=len(pt_gev))
    layout = {
        "hits": (modules | hits, ("hit_id", "x", "y", "z", "volume_id", "layer_id", "module_id")),
        "truth": (hits, ("hit_id", "particle_id", *_POSITION, *_MOMENTUM, "weight")),
        "particles": (
            particles,
            ("particle_id", "particle_type", "vx", "vy", "vz", "px", "py", "pz", "q", "nhits"),
        ),
    }
    return {part: {name: table[name] for name in names} for part, (table, names) in layout.items()}
