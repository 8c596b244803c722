"""Toy events, and fits that are learned from them once."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

from gyrotrack.core.events import Hits, Truth
from gyrotrack.tracking.toys.events import toy_events
from gyrotrack.tracking.training.samples import PARTICLE_COLUMNS, TrainingEvent
from gyrotrack.tracking.trajectories.learning import learn_trajectories

EVENTS = {"tpc": 3}  # and 15 of the others


class ToyTracks(NamedTuple):
    """The particles' hits of many events, as one."""

    xyz: np.ndarray
    track: np.ndarray
    particles: dict

    def moved(self, rotation, scale=1.0):
        """In the same field, turned with it: momenta go as lengths."""
        particles = dict(self.particles)
        for kind in "vp":
            names = [kind + axis for axis in "xyz"]
            vectors = scale * np.column_stack([particles[name] for name in names]) @ rotation.T
            particles |= dict(zip(names, vectors.T, strict=True))
        return ToyTracks(scale * self.xyz @ rotation.T, self.track, particles)

    def learn(self, truth=True, **options):
        ids = np.arange(len(self.xyz))
        particles = self.particles | {"particle_id": np.arange(1, self.track.max() + 2)}
        labels = Truth("toy", 0, ids, self.track + 1, np.ones(len(ids)))
        return learn_trajectories(
            [TrainingEvent(Hits("toy", 0, ids, self.xyz), labels, particles if truth else {})], **options
        )

    def fit(self, fitter, **options):
        return fitter(self.xyz, np.arange(len(self.xyz)), self.track, self.track.max() + 1, **options)


@cache
def _tracks(name, seed=0, times=1):
    table = toy_events(name, times * EVENTS.get(name, 15), seed)
    rows = np.flatnonzero(table["particle_id"])
    _, first, track = np.unique(table["particle_id"][rows], return_index=True, return_inverse=True)
    xyz = np.column_stack([table[axis][rows] for axis in "xyz"])
    return ToyTracks(xyz, track, {column: table[column][rows[first]] for column in PARTICLE_COLUMNS})


@pytest.fixture(scope="session")
def toy():
    return _tracks


@pytest.fixture(scope="session")
def learned():
    return cache(lambda name, truth=True: _tracks(name).learn(truth))
