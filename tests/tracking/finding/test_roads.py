import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_detector import helix_points
from toy_paths import HALF_DEPTH_MM, LAYERS, RADII_MM, on_every_layer, paths_of, random_helix, table_of

from gyrotrack.core.angles import wrap_angle
from gyrotrack.tracking.finding.extrapolation import extrapolate
from gyrotrack.tracking.finding.pivots import NO_HIT
from gyrotrack.tracking.finding.roads import HITS_PER_CROSSING, gather, residual_table, sort_into_rings

PIVOTS = [0, 1, 2, 4, 5, 7]
WIDTH = 3.0


def scattered_around(helix, rng, each):
    """Hits near the helix at every depth of each layer, and their u and v (2, n) from it, mirrored as the roads do."""
    k, _, _, slope = helix
    middle = np.repeat(RADII_MM, each)
    r = middle + rng.uniform(-HALF_DEPTH_MM, HALF_DEPTH_MM, len(middle))
    u, v = rng.normal(0, 3, (2, len(r)))
    x, y, z = helix_points(r, *helix).T
    phi = np.arctan2(y, x) + np.sign(k) * u / middle
    return np.stack([r * np.cos(phi), r * np.sin(phi), z + np.sign(slope) * v], 1), np.stack([u, v])


def helix_near_the_seam(rng):
    k, _, z0, slope = random_helix(rng)
    return k, wrap_angle(np.pi - k * rng.choice(RADII_MM) / 2), z0, slope


@given(st.integers(0, 999))
def test_residuals_are_the_distances_from_the_helix_at_the_hits_own_depth(seed):
    rng = np.random.default_rng(seed)
    helix = helix_near_the_seam(rng)
    near, expected = scattered_around(helix, rng, 3)
    hit_table = table_of(np.vstack([on_every_layer(helix), near]))
    crossings = extrapolate(hit_table, paths_of(PIVOTS), LAYERS, 2)
    rows = torch.arange(len(near), dtype=torch.int32)
    found = residual_table(hit_table.hits, torch.stack([rows // 3, rows + len(RADII_MM)]), crossings, LAYERS)
    assert found[:, 0].numpy() == pytest.approx(expected[0], abs=0.02)
    assert found[:, 1].numpy() == pytest.approx(expected[1], abs=0.1)


@given(st.integers(0, 999), st.integers(0, 12))
def test_a_road_gathers_its_pivot_and_then_the_nearest_hits_of_its_own_event(seed, each):
    rng = np.random.default_rng(seed)
    helix = helix_near_the_seam(rng)
    near, _ = scattered_around(helix, rng, each)
    own = np.vstack([on_every_layer(helix)[PIVOTS], near])
    hit_table = table_of(own, own)
    crossings = extrapolate(hit_table, paths_of(range(len(PIVOTS))), LAYERS, 2)
    roads = torch.tensor(rng.normal(0, 0.4, (len(RADII_MM), 4)), dtype=torch.float32)
    gathered = gather(roads, crossings, sort_into_rings(hit_table, LAYERS), LAYERS, WIDTH)

    for layer in range(len(RADII_MM)):
        hits = len(PIVOTS) + layer * each + torch.arange(each, dtype=torch.int32)
        pairs = torch.stack([torch.full_like(hits, layer), hits])
        residuals = residual_table(hit_table.hits, pairs, crossings, LAYERS)[:, :2]
        shift, gain = roads[layer].view(2, 2).T
        chi2 = (residuals * (1 + gain / 16) ** 16 - shift).square().sum(1)
        inside = hits[chi2.argsort()][: int((chi2 < WIDTH**2).sum())].tolist()
        pivot = [PIVOTS.index(layer)] if layer in PIVOTS else []
        expected = (pivot + inside)[:HITS_PER_CROSSING] or [NO_HIT]
        assert gathered.hits[layer, : gathered.starts.diff()[layer]].tolist() == expected
