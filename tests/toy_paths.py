"""Exact helices through eight cylinders, as the tables that the stages after the pivots take."""

import numpy as np
import torch
from toy_detector import helix_points

from gyrotrack.kernels.launch import HOST
from gyrotrack.tracking.detector.hit_table import place_points
from gyrotrack.tracking.detector.layers import Layers
from gyrotrack.tracking.detector.points import BatchPoints
from gyrotrack.tracking.finding.pivots import MAX_PIVOTS, NO_HIT

RADII_MM = np.array([30.0, 60, 100, 150, 200, 260, 330, 400])
HALF_LENGTH_MM = 1000.0
HALF_DEPTH_MM = 2.0
LAYERS = Layers(
    barrel=torch.ones(len(RADII_MM), dtype=torch.int32),
    place=torch.tensor(RADII_MM, dtype=torch.float32),
    half_depth=torch.full((len(RADII_MM),), HALF_DEPTH_MM),
    low=torch.full((len(RADII_MM),), -HALF_LENGTH_MM),
    high=torch.full((len(RADII_MM),), HALF_LENGTH_MM),
)


def random_helix(rng):
    """k, φ₀, z₀ and the slope."""
    return (
        rng.choice([-1, 1]) * rng.uniform(1e-4, 2e-3),
        rng.uniform(-np.pi, np.pi),
        rng.normal(0, 30),
        rng.uniform(-2, 2),
    )


def table_of(*events):
    """A hit table whose hits are the rows of these (n, 3) arrays, in order."""
    hit_table, _ = place_points(BatchPoints.of(events, HOST), LAYERS)
    assert hit_table.size == sum(map(len, events))
    return hit_table


def on_every_layer(helix):
    return helix_points(RADII_MM, *helix)


def paths_of(*rows):
    return torch.tensor([[*row, *[NO_HIT] * (MAX_PIVOTS - len(row))] for row in rows], dtype=torch.int32)
