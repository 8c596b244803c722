"""Clouds that a tiny model learns in seconds: rays from the origin, with a little noise."""

import msgspec
import numpy as np

from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import ClustererSettings

TINY = """
[graph]
estimator = "voxels"
cells = [4]
[gnn]
layers = 2
width = 16
latent = 8
[transformer]
width = 16
hidden = 16
[training]
steps = 150
batch_edges = 400
learning_rate = 1e-2
records = 3
validation_edges = 2000
"""


def rays(rng, count=5, size=6):
    """(n, 2) points and (n,) labels, shuffled."""
    angle = rng.uniform(0, 2 * np.pi) + 2 * np.pi * (np.arange(count) + 0.5 * rng.random(count)) / count
    label = np.r_[np.repeat(np.arange(count), size), -1]
    turn = np.r_[np.repeat(angle, size) + rng.normal(0, 0.02, count * size), rng.uniform(0, 2 * np.pi)]
    place = rng.uniform(1, 10, len(label)) * np.exp(1j * turn)
    order = rng.permutation(len(label))
    return np.c_[place.real, place.imag][order], label[order]


def strings(rng, count, size):
    """Straight lines of evenly spaced points, anywhere in a cube."""
    direction = rng.normal(size=(count, 1, 3))
    direction /= np.linalg.norm(direction, axis=2, keepdims=True)
    points = rng.uniform(-1, 1, (count, 1, 3)) + direction * np.linspace(-1, 1, size)[:, None]
    return LabelledCloud.of(points.reshape(-1, 3).astype(np.float32), np.repeat(np.arange(count), size))


def same_partition(a, b):
    return np.array_equal(a < 0, b < 0) and np.array_equal(a[:, None] == a, b[:, None] == b)


ROUND = {"coordinates": ("x", "y"), "rotation": ("x", "y"), "mirrors": ("y",)}
SETTINGS = msgspec.toml.decode(TINY, type=ClustererSettings)
CLOUDS, LABELS = zip(*(rays(np.random.default_rng(seed)) for seed in range(40)), strict=True)
UNSEEN = [rays(np.random.default_rng(seed)) for seed in range(100, 110)]
