"""Pile-up: soft collisions in the same bunch crossing, drawn from one library and turned about the beam."""

from dataclasses import replace
from functools import cache

import numpy as np

from gyrotrack.core.angles import wrap_angle
from gyrotrack.jets.simulation.collisions import Collider, Process
from gyrotrack.jets.simulation.detector import reaches_calorimeter
from gyrotrack.jets.simulation.particles import ParticleArrays

LIBRARY_COLLISIONS = (
    1000  # a jet sees a tenth of each, at a random angle, so no two jets get the same pile-up
)
_MINIMUM_BIAS = Process(("SoftQCD:inelastic = on", "PartonLevel:MPI = on"))


@cache
def _library() -> tuple[ParticleArrays, np.ndarray]:
    """The particles that can leave anything once pile-up's tracks are removed, and each collision's number."""
    stable = Collider(_MINIMUM_BIAS, np.random.default_rng(0)).collide(LIBRARY_COLLISIONS).stable
    particles = stable[reaches_calorimeter(stable)]
    return particles, np.bincount(particles.event, minlength=LIBRARY_COLLISIONS)


def pileup_particles(events: int, mean: float, rng: np.random.Generator) -> ParticleArrays:
    """Those of a Poisson number of collisions for each of `events`."""
    library, sizes = _library()
    event = np.repeat(np.arange(events), rng.poisson(mean, events))
    drawn = rng.integers(LIBRARY_COLLISIONS, size=len(event))
    collision = np.repeat(np.arange(len(drawn)), sizes[drawn])
    shift = np.cumsum(sizes)[drawn] - np.cumsum(sizes[drawn])  # from a row of the result to the library's
    particles = library[np.arange(len(collision)) + shift[collision]]
    turn = rng.uniform(-np.pi, np.pi, len(drawn))
    return replace(particles, event=event[collision], phi=wrap_angle(particles.phi + turn[collision]))
