"""A table of modules with its setup, and particles' way through it.

All particles advance together, each to its next surface. The material there changes or ends them and makes new
ones, which join the next turn.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from gyrotrack.core.digests import digest, file_digest
from gyrotrack.core.errors import error_context
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.simulation.collisions import collide
from gyrotrack.tracking.simulation.geometry import matter, readout
from gyrotrack.tracking.simulation.geometry.field_maps import field_map
from gyrotrack.tracking.simulation.geometry.setup import GunSetup, MappedField, Setup, load_setup
from gyrotrack.tracking.simulation.geometry.stepper import AT_LIMIT, NORMAL, Flights, advance
from gyrotrack.tracking.simulation.geometry.surfaces import surfaces_of
from gyrotrack.tracking.simulation.geometry.tables import read_modules
from gyrotrack.tracking.simulation.particles import pack_id, select, vectors

MAX_TURNS = 2000  # and so the most hits that a particle leaves
MAX_PATH = 3.0  # of the world's diagonal: a slow particle that circles in empty space ends there
MIN_MOMENTUM_GEV = 3e-4
MIN_COSINE = 0.05  # of the incidence: a module is too narrow for a longer path through it
OPAQUE = 2.0  # radiation lengths that end a particle without products
BEAM_SIGMAS = 5.0  # the world holds so much of the beam
SUBPARTICLES = 2**12  # TrackML's ids have room for so many in a generation


class Apparatus:
    """`material` multiplies the thickness of everything. `modules` has a row for each sensor.

    `contents` is a digest of the files that it was made from, if any.
    """

    def __init__(
        self,
        modules: Columns,
        setup: Setup,
        field_tesla: float,
        material: float = 1.0,
        beam_length_mm: float = 0.0,
        contents: str = "",
    ) -> None:
        self.setup = setup
        self.contents = contents
        self.modules = readout.with_sensors(modules, setup.sensors)
        self.layer = np.unique(vectors(modules, "volume_id", "layer_id"), axis=0, return_inverse=True)[
            1
        ].ravel()
        beam = self.setup.beam
        self.beam_sigmas = np.array([beam.width_mm, beam.width_mm, beam_length_mm])
        sources = beam.position_mm + BEAM_SIGMAS * np.outer([-1, 1], self.beam_sigmas)
        self.surfaces = surfaces_of(self.modules, self.setup.tubes, sources)
        self.field = field_map(self.setup.field, field_tesla, self.surfaces.low, self.surfaces.high)
        of_tubes = [tube.radiation_lengths for tube in self.setup.tubes]
        self.thickness = material * np.append(self.modules["radiation_lengths"], of_tubes)

    def primaries(self, pileup: float, rng: np.random.Generator) -> Columns:
        """One event's particles from the beam, neutral ones too."""
        beam = self.setup.beam
        if self.setup.gun:
            table = _fire(self.setup.gun, self.beam_sigmas, rng)
        else:
            length_mm = self.beam_sigmas[2]
            table = collide(
                pileup, length_mm, rng, beam.width_mm, beam.min_pt_gev, beam.max_eta, neutral=True
            )
        return table | {
            f"v{axis}": table[f"v{axis}"] + mm for axis, mm in zip("xyz", beam.position_mm, strict=True)
        }

    def propagate(self, primaries: Columns, rng: np.random.Generator) -> tuple[Columns, Columns]:
        """Where particles cross modules (`index` rises along each), and the charged primaries with the products
        that leave hits."""
        momentum = vectors(primaries, "px", "py", "pz")
        p = np.linalg.norm(momentum, axis=1)
        first = {
            "pdg": primaries["particle_type"],
            "q": primaries["q"],
            "m": primaries["m"],
            "p": p,
            "direction": momentum / p[:, None],
            "position": vectors(primaries, "vx", "vy", "vz"),
            "ancestor": primaries["particle_id"],
        }
        born = [first]
        count = len(p)
        flying = self._launched(first, 0, rng)
        crossings = []
        for _ in range(MAX_TURNS):
            crossed, made = self._turn(flying, rng)
            crossings.append(crossed)
            going = select(flying, np.flatnonzero(flying["p"] > MIN_MOMENTUM_GEV))
            if made:
                new = _joined(made)
                born.append(new | {name: flying[name][new["parent"]] for name in ("position", "ancestor")})
                going = _joined([going, self._launched(born[-1], count, rng)])
                count += len(new["p"])
            flying = going
            if not len(flying["p"]):
                break
        return _labelled(_joined(crossings), _joined(born), len(p))

    def noise(self, crossings: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The module rows (k,) and positions (k, 3) of the noise that goes with so many real crossings."""
        share = self.setup.noise_share
        return readout.noise(self.modules, rng.poisson(crossings * share / (1 - share)), rng)

    def measure(
        self, module: np.ndarray, true_xyz: np.ndarray, misalignment_mm: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Reported positions (n, 3) of crossings. Each layer is misplaced whole, alike in every event."""
        measured = readout.measure(
            select(self.modules, module), module, true_xyz, self.setup.outlier_share, rng
        )
        shifts = np.random.default_rng(0).normal(0, misalignment_mm, (self.layer[-1] + 1, 3))
        return measured + shifts[self.layer[module]]

    def _launched(self, particles: Columns, first_number: int, rng: np.random.Generator) -> Columns:
        """A copy, with what they need for their flight."""
        limit_mm = MAX_PATH * np.linalg.norm(self.surfaces.high - self.surfaces.low)
        to_decay = matter.decay_path(particles, rng)
        return {name: column.copy() for name, column in particles.items() if name != "parent"} | {
            "number": first_number + np.arange(len(to_decay)),
            "left": np.minimum(to_decay, limit_mm),
            "decays": to_decay < limit_mm,
        }

    def _turn(self, flying: Columns, rng: np.random.Generator) -> tuple[Columns, list[Columns]]:
        """Take each particle to its next surface and through it. Returns the crossings, and the products."""
        position, direction, p = flying["position"], flying["direction"], flying["p"]
        surface = advance(
            Flights(position, direction, flying["q"] / p, flying["left"]), self.surfaces, self.field
        )
        modules = len(self.surfaces.modules)
        rows = np.flatnonzero((surface >= 0) & (surface < modules) & (flying["q"] != 0))
        crossed = {
            "number": flying["number"][rows],
            "module": surface[rows],
            "position": position[rows],
            "momentum": direction[rows] * p[rows, None],
        }

        normal = self.surfaces.modules[surface.clip(0, modules - 1), NORMAL]
        on_tube = surface >= modules
        normal[on_tube] = position[on_tube] * [1, 1, 0] / self.surfaces.tubes[surface[on_tube] - modules, :1]
        cosine = np.abs(np.einsum("ij,ij->i", normal, direction))
        thickness = self.thickness[surface.clip(0)] / np.maximum(cosine, MIN_COSINE)
        ends = (surface < 0) | (thickness > OPAQUE)
        made = matter.cross(flying, np.where(ends, 0, thickness), rng)
        if len(decaying := np.flatnonzero((surface == AT_LIMIT) & flying["decays"])):
            made.append(matter.decay(flying, decaying, rng))
        p[ends] = 0
        return crossed, [products for products in made if len(products["p"])]


def cached_apparatus(geometry: Path, setup: str | Path | None, *settings: float) -> Apparatus:
    """From files, and the further arguments of `Apparatus`."""
    loaded = load_setup(setup)
    files = [geometry, *([Path(loaded.field.file)] if isinstance(loaded.field, MappedField) else [])]
    contents: list[object] = [loaded]
    for file in files:
        with error_context(file, OSError):
            contents.append(file_digest(file))
    return _from_file(geometry, loaded, digest(contents), *settings)


@lru_cache(maxsize=1)
def _from_file(geometry: Path, setup: Setup, contents: str, *settings: float) -> Apparatus:
    tesla, material, beam_length_mm = settings
    return Apparatus(read_modules(geometry), setup, tesla, material, beam_length_mm, contents)


def _joined(tables: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _fire(gun: GunSetup, sigmas_mm: np.ndarray, rng: np.random.Generator) -> Columns:
    count = max(rng.poisson(gun.particles), 1)
    direction = np.column_stack([rng.normal(0, gun.divergence_rad, (count, 2)), np.ones(count)])
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    low, high = np.log(sorted(gun.momentum_gev))
    p = np.exp(rng.uniform(low, high, count))
    fired = matter.particles_of(rng.choice(gun.types, count), p, direction, np.arange(count))
    fired["position"] = rng.normal(0, sigmas_mm, (count, 3))
    return _particle_table(fired, pack_id(pv=1, part=1 + np.arange(count)))


def _particle_table(particles: Columns, particle_id: np.ndarray) -> Columns:
    motion = np.column_stack([particles["position"], particles["direction"] * particles["p"][:, None]])
    table = {
        "particle_id": particle_id,
        "particle_type": particles["pdg"],
        "m": particles["m"],
        "q": particles["q"],
    }
    return table | dict(zip(("vx", "vy", "vz", "px", "py", "pz"), motion.T, strict=True))


def _labelled(crossings: Columns, born: Columns, primaries: int) -> tuple[Columns, Columns]:
    """The tables of `propagate`. A product's id is its primary's, with a generation and a number of its own."""
    has_hits = np.bincount(crossings["number"], minlength=len(born["p"])) > 0
    products = primaries + np.flatnonzero(has_hits[primaries:])
    products = products[np.argsort(born["ancestor"][products], kind="stable")]
    ancestor = born["ancestor"][products]
    rank = np.arange(len(products)) - np.searchsorted(ancestor, ancestor)
    particle_id = born["ancestor"].copy()
    particle_id[products] += pack_id(gen=1 + rank // SUBPARTICLES, subpart=rank % SUBPARTICLES)
    listed = np.append(np.flatnonzero(born["q"][:primaries]), products)
    motion = np.column_stack([crossings["position"], crossings["momentum"]])
    hits = dict(zip(("tx", "ty", "tz", "tpx", "tpy", "tpz"), motion.T, strict=True))
    hits |= {
        "particle_id": particle_id[crossings["number"]],
        "module": crossings["module"],
        "index": np.arange(len(motion)),
    }
    return hits, select(_particle_table(born, particle_id), listed)
