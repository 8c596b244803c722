import pytest
import torch

from gyrotrack.hypertrack.assignment import Candidates, assign
from gyrotrack.kernels.segments import starts_of


def labels_of(points, *candidates):
    found = Candidates(
        starts_of(torch.tensor([len(members) for _, members in candidates])),
        torch.tensor([point for _, members in candidates for point in members], dtype=torch.int32),
        torch.tensor([chance for _, members in candidates for chance in members.values()]),
        torch.tensor([real for real, _ in candidates]),
    )
    labels, chances = assign(points, found, member_cut=0.3, real_cut=0.3, smallest=3)
    return labels.tolist(), chances.tolist()


def sure(*points):
    return dict.fromkeys(points, 1.0)


def test_a_contested_point_goes_to_the_likelier_cluster():
    labels, chances = labels_of(9, (1.0, sure(0, 1, 2, 3) | {4: 0.5}), (0.9, sure(4, 5, 6, 7)))
    assert labels == [0, 0, 0, 0, 1, 1, 1, 1, -1]
    assert chances == pytest.approx([1, 1, 1, 1, 0.9, 0.9, 0.9, 0.9, 0])


def test_a_duplicate_a_fake_and_a_hole_take_nothing():
    labels, _ = labels_of(9, (0.9, sure(0, 1, 2, 3, -1)), (0.8, sure(1, 2, 3, 4)), (0.1, sure(5, 6, 7, 8)))
    assert labels == [0, 0, 0, 0, -1, -1, -1, -1, -1]


def test_a_cluster_that_is_robbed_below_the_smallest_size_is_dissolved():
    labels, _ = labels_of(6, (1.0, sure(0, 1) | {2: 0.45}), (0.5, sure(2, 3, 4, 5)))
    assert labels == [-1, -1, 0, 0, 0, 0]
