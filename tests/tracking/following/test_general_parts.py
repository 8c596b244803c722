"""The general pass's kernels, each against a plain reference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from gyrotrack.core.events import FurtherOwners, Hits, Truth
from gyrotrack.hypertrack.assignment import Candidates
from gyrotrack.kernels.blocks import tabulate
from gyrotrack.kernels.launch import kernel
from gyrotrack.kernels.segments import group
from gyrotrack.tracking.following.building.curves import curve_through, miss
from gyrotrack.tracking.following.building.pieces import Pieces, doublets_as_pieces, join
from gyrotrack.tracking.following.building.tracks import resolve
from gyrotrack.tracking.following.frame import ROWS, Traits, U
from gyrotrack.tracking.following.seeding.cells import linked_pairs, voxels_of
from gyrotrack.tracking.following.seeding.seeds import DoubletEnds, gated_triplets
from gyrotrack.tracking.training.following.paths import TruePaths
from gyrotrack.tracking.training.following.voxels import _as_runs, grow_tree

TRAITS = Traits(1.0, 1.0, 0.0, 0.0, resolution=0.1, longest_step=90.0, drift=0.0)
seeds = st.integers(0, 10_000)


def table(points):
    hits = np.zeros((ROWS, len(points)), np.float32)
    hits[:3] = hits[U : U + 3] = np.transpose(points)
    hits[3] = np.hypot(hits[0], hits[1])
    return torch.from_numpy(hits)


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


@kernel
def _misses(i, hits, traits):
    return miss(curve_through(hits, 2, 1, 0, traits), hits, i)


@pytest.mark.parametrize("radius", [200.0, -700.0, 50_000.0])
@pytest.mark.parametrize("slope", [0.4, -1.5])
def test_a_curve_follows_its_helix_round_whole_turns_and_measures_a_miss(radius, slope):
    far = min(2.3 * 2 * np.pi * abs(radius), 3000)
    arc = np.array([-120, -50, 0, 70, -30, 400, far, 70, 70])
    angle = arc / radius
    points = np.c_[radius * np.sin(angle), radius * (1 - np.cos(angle)), slope * arc]
    points[-2, :2] += 3 * np.array([-np.sin(angle[-2]), np.cos(angle[-2])])
    points[-1, 2] += 2
    path, across, axial = tabulate(_misses, len(arc), 3, table(points), TRAITS).numpy()
    secant = np.hypot(1, slope)
    np.testing.assert_allclose(path[:-2], arc[:-2] * secant, rtol=2e-3, atol=0.1)
    np.testing.assert_allclose(across, [0, 0, 0, 0, 0, 0, 0, 3, 0], atol=0.1)
    np.testing.assert_allclose(axial, [0, 0, 0, 0, 0, 0, 0, 0, 2 / secant], atol=0.15)


@given(seeds)
def test_the_pairs_are_those_of_linked_voxels_within_reach_and_one_event(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-100, 100, (150, 3)).astype(np.float32)
    tree = grow_tree(points, 16)
    is_linked = np.triu(rng.random((16, 16)) < 0.5)
    key = ints(rng.integers(2, size=150) * 16) + voxels_of(table(points), tree)
    order, starts = group(key, 32)
    points, key = points[order], key[order]
    pairs = linked_pairs(table(points), key, starts, _as_runs(np.flatnonzero(is_linked), 16), TRAITS).numpy()

    event, voxel = np.divmod(key.numpy(), 16)
    wanted = is_linked[voxel][:, voxel] & (event[:, None] == event) & (cdist(points, points) < 90)
    assert sorted(np.sort(pairs).tolist()) == np.argwhere(np.triu(wanted, 1)).tolist()
    radius = np.hypot(*points[:, :2].T)
    assert (radius[pairs[:, 0]] <= radius[pairs[:, 1]]).all()


def test_the_voxels_part_surfaces_and_hold_equal_shares():
    rng = np.random.default_rng(0)
    points = np.c_[rng.uniform(-10, 10, (4000, 2)), rng.choice([0, 50, 100, 200], 4000)]
    voxel = voxels_of(table(points), grow_tree(points, 64)).numpy()
    assert all(len(set(points[voxel == each, 2])) == 1 for each in range(64))
    assert np.bincount(voxel).max() < 3 * np.bincount(voxel).min()


@given(seeds)
def test_the_triplets_are_the_doublets_that_meet_within_their_gates(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-100, 100, (25, 3))
    pairs = np.argwhere(np.triu(rng.random((25, 25)) < 0.8, 1))
    gates = rng.uniform(-0.8, 0.1, (len(pairs), 2))
    doublets = DoubletEnds.of(ints(pairs.copy()).contiguous(), torch.zeros(len(pairs)), 25)
    found = gated_triplets(table(points), doublets, torch.tensor(gates).float(), TRAITS).numpy()

    hit = pairs.ravel()
    ray = points[hit[np.arange(len(hit)) ^ 1]] - points[hit]
    ray /= np.linalg.norm(ray, axis=1, keepdims=True)
    kink = ray[:, None] + ray
    width = np.repeat((1 + gates / 16) ** 16, 2, axis=0)
    allowed = width[:, None] * width
    margin = np.minimum(allowed[..., 0] - np.linalg.norm(kink, axis=2), allowed[..., 1] - abs(kink[..., 2]))
    is_found = np.zeros(margin.shape, bool)
    is_found[tuple(np.sort(found[:, 3:]).T)] = True
    is_clear = abs(margin) > 1e-4
    assert (is_found == np.triu((hit[:, None] == hit) & (margin > 0), 1))[is_clear].all()
    assert (found[:, :3] == np.c_[hit[found[:, 3] ^ 1], hit[found[:, 3]], hit[found[:, 4] ^ 1]]).all()


def lists(pieces):
    parts = [part.tolist() for part in np.split(pieces.hit.numpy(), pieces.starts[1:-1].numpy())]
    return sorted(min(part, part[::-1]) for part in parts)


@given(seeds)
def test_shuffled_and_flipped_doublets_chain_into_their_paths(seed):
    rng = np.random.default_rng(seed)
    paths = np.split(rng.permutation(30), [3, 10, 12])
    steps = [rng.permutation(path[i : i + 2]) for path in paths for i in range(len(path) - 1)]
    hit = np.ravel(rng.permutation(steps))
    ends = ints([np.flatnonzero(hit == middle).tolist() for path in paths for middle in path[1:-1]])
    order = torch.tensor(rng.permutation(len(ends)))
    chains = join(doublets_as_pieces(ints(hit)), ends, torch.zeros(len(ends)), order, 30)
    assert lists(chains) == sorted(min(path.tolist(), path[::-1].tolist()) for path in paths if len(path) > 2)


def test_an_end_is_joined_once_and_no_ring_is_closed():
    pieces = Pieces(ints([0, 10, 20, 30]), torch.arange(30).int(), torch.zeros(30))
    joined = join(pieces, ints([[1, 2], [1, 4], [3, 0]]), torch.zeros(3), torch.arange(3), 30)
    assert lists(joined) == [list(range(20)), list(range(20, 30))]


def test_tracks_share_hits_but_each_labels_three():
    members = [[0, 1, 2, 3, 4, 5], [0, 1, 6], [2, 3, 4], [7, 8, 9]]
    found = Candidates(
        ints([0, 6, 9, 12, 15]),
        ints(np.concatenate(members)),
        torch.full((15,), 0.9),
        torch.tensor([1, 0.8, 0.9, 0]),
    )
    tracks = resolve(10, found)
    assert tracks.labels.tolist() == [1, 1, 0, 0, 0, 0, 1, -1, -1, -1]
    assert (tracks.shared_hit.tolist(), tracks.shared_label.tolist()) == ([0, 1], [0, 0])
    np.testing.assert_allclose(tracks.probability[[0, 2, 7]], [0.72, 0.9, 0], rtol=1e-6)
    assert resolve(10, found, exclusive=True).labels.tolist() == [0] * 6 + [-1] * 4


def test_the_true_steps_are_each_particles_shortest_tree_with_its_shared_hits():
    rng = np.random.default_rng(0)
    xyz = rng.normal(10, 10, (40, 3)).cumsum(0).astype(np.float32)
    particle_id = np.repeat([0, 5, 9, 11], [6, 20, 12, 2])
    hit_id = 100 + np.arange(40)
    truth = Truth(
        "", 0, hit_id, particle_id, np.ones(40), shared=FurtherOwners(np.array([110]), np.array([9]))
    )
    paths = TruePaths.of(Hits("", 0, hit_id, xyz), truth)
    row = cdist(paths.xyz, xyz).argmin(1)
    wanted = []
    for rows in (np.arange(6, 26), np.r_[10, 26:38]):
        wanted += rows[np.transpose(minimum_spanning_tree(cdist(xyz[rows], xyz[rows])).nonzero())].tolist()
    assert sorted(np.sort(row[paths.steps()]).tolist()) == sorted(np.sort(wanted).tolist())
