import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_paths import LAYERS, RADII_MM, on_every_layer, paths_of, random_helix, table_of

from gyrotrack.tracking.finding.extrapolation import extrapolate
from gyrotrack.tracking.finding.micrographs import CROSSING, HIT, TokenFeatures, assemble, token_features
from gyrotrack.tracking.finding.pivots import NO_HIT, Pivots
from gyrotrack.tracking.finding.roads import gather, sort_into_rings
from gyrotrack.tracking.finding.sensors import keep_one_hit_per_sensor

STRENGTH = 4.0


def micrograph(helix, change=lambda xyz: xyz):
    """A path with pivots on layers 0, 1, 2, 5 and 6. Layer 3 is a hole, and layer 1 has a second hit."""
    exact = on_every_layer(helix)
    xyz = np.vstack([exact[[0, 1, 2, 5, 6, 4, 7]], exact[1] + [0, 0, 1.5]])
    hit_table = table_of(change(xyz))
    claim = torch.arange(len(xyz), dtype=torch.float32)
    pivots = Pivots(paths_of(range(5)), torch.tensor([STRENGTH]), claim, -claim)
    crossings = extrapolate(hit_table, pivots.paths, LAYERS, 2)
    roads = torch.zeros(len(RADII_MM), 4)
    graphs = assemble(
        pivots, crossings, roads, gather(roads, crossings, sort_into_rings(hit_table, LAYERS), LAYERS, 3.0)
    )
    table = token_features(hit_table.hits, graphs, LAYERS, range(graphs.tokens.shape[1])).table()
    return graphs, TokenFeatures(*table.T.numpy())


@given(st.integers(0, 999))
def test_there_is_a_token_for_each_hit_and_hole_and_its_features_say_which(seed):
    graphs, features = micrograph(random_helix(np.random.default_rng(seed)))
    assert graphs.starts.tolist() == [0, 9]
    assert graphs.tokens[CROSSING].tolist() == [0, 1, 1, 2, 3, 4, 5, 6, 7]
    assert graphs.tokens[HIT].tolist() == [0, 1, 7, 2, NO_HIT, 5, 3, 4, 6]
    assert features.is_hit.tolist() == [1, 1, 1, 1, 0, 1, 1, 1, 1]
    assert features.is_pivot.tolist() == [1, 1, 0, 1, 0, 0, 1, 1, 0]
    assert features.has_pivot.tolist() == [1, 1, 1, 1, 0, 0, 1, 1, 0]
    assert features.competitors.tolist() == [0, 1, 1, 0, 0, 0, 0, 0, 0]
    assert features.claim.tolist() == [0, 1, 7, 2, 0, 5, 3, 4, 6]
    assert features.hit_logit.tolist() == (-features.claim).tolist()
    whole = features.pivots, features.holes, features.layers_without_pivot, features.strength
    assert [set(column) for column in whole] == [{5}, {1}, {3}, {STRENGTH}]
    # Only the second hit is off the helix. Its pull of 1.5 is squashed to about log2(1 + 1.5).
    assert abs(features.v_pull) == pytest.approx([0, 0, 1.25, 0, 0, 0, 0, 0, 0], abs=0.1)
    assert features.u_pull == pytest.approx(0, abs=0.02)


@given(st.integers(0, 999), st.floats(-np.pi, np.pi), st.sampled_from([1, -1]), st.sampled_from([1, -1]))
def test_no_feature_changes_with_a_rotation_or_a_mirror(seed, angle, y_sign, z_sign):
    helix = random_helix(np.random.default_rng(seed))
    c, s = np.cos(angle), np.sin(angle)
    moved = micrograph(helix, lambda xyz: xyz * [1, y_sign, z_sign] @ [[c, s, 0], [-s, c, 0], [0, 0, 1]])[1]
    for name, before, after in zip(moved._fields, micrograph(helix)[1], moved, strict=True):
        assert after == pytest.approx(before, abs=0.02), name


@pytest.mark.parametrize(
    ("deeper_mm", "given", "kept"),
    [(0.1, (0.9, 0.6), (0.9, 0)), (-0.1, (0.6, 0.9), (0, 0.9)), (0.4, (0.6, 0.9), (0.6, 0.9))],
)
def test_of_two_hits_on_one_sensor_only_the_likelier_stays_but_overlapping_modules_keep_both(
    deeper_mm, given, kept
):
    graphs, _ = micrograph(random_helix(np.random.default_rng(0)))
    xyz = np.array(
        [[50.0, 0, 0]] * 7 + [[50 + deeper_mm, 0, 1]]
    )  # only depths count, and only within a crossing
    member = torch.tensor([0.5, *given, *[0.5] * 6])
    keep_one_hit_per_sensor(member, table_of(xyz).hits, graphs, LAYERS, 0.25)
    assert member.tolist() == pytest.approx([0.5, *kept, *[0.5] * 6])
