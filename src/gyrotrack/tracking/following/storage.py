"""The general pass as named tensors, and back. Kernels check no bounds, so whatever they index by is checked here."""

from collections.abc import Mapping

import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.tracking.following.follower import Follower, LearnedCuts
from gyrotrack.tracking.following.frame import Frame, Traits
from gyrotrack.tracking.following.seeding.cells import VoxelRuns, VoxelTree
from gyrotrack.tracking.following.settings import MAX_REMERGES, FollowerSettings

NETWORKS = "networks."


def follower_tensors(follower: Follower) -> dict[str, Tensor]:
    frame = follower.frame
    return {
        "axes": frame.axes,
        "origin_mm": frame.origin_mm,
        "inputs": torch.stack([frame.centre, frame.scale, frame.leading]),
        "traits": torch.tensor(frame.traits, dtype=torch.float64),
        "cuts": torch.tensor(follower.cuts, dtype=torch.float64),
        "tree_axis": follower.tree.axis.to(torch.uint8),
        "tree_cut": follower.tree.cut,
        "link_starts": follower.links.starts,
        "link_runs": follower.links.runs.to(torch.uint16),
        **{NETWORKS + name: weight for name, weight in follower.state_dict().items()},
    }


def follower_from(tensors: Mapping[str, Tensor], settings: FollowerSettings, extra_inputs: int) -> Follower:
    """Raises `TypeError`, `KeyError` or `RuntimeError` if they do not fit the settings."""
    tree = VoxelTree(tensors["tree_axis"].int(), tensors["tree_cut"].float())
    links = VoxelRuns(tensors["link_starts"].int(), tensors["link_runs"].int())
    cuts = LearnedCuts(*tensors["cuts"].double().tolist())
    voxels = tree.cut.numel()
    is_sound = (
        all(tensor.float().isfinite().all() for tensor in tensors.values())
        and tensors["axes"].shape == (6, 3)
        and tensors["origin_mm"].shape == (3,)
        and tensors["inputs"].shape == (3, extra_inputs)
        and (tensors["inputs"][1] > 0).all()
        and 0 <= cuts.remerges <= MAX_REMERGES
        and voxels.bit_count() == 1
        and tree.axis.shape == tree.cut.shape == (voxels,)
        and ((tree.axis >= 0) & (tree.axis < 3)).all()
        and links.starts.shape == (voxels + 1,)
        and links.starts[0] == 0
        and (links.starts.diff() >= 0).all()
        and links.runs.shape == (int(links.starts[-1]), 2)
        and ((links.runs >= 0) & (links.runs <= voxels)).all()
    )
    if not is_sound:
        raise GyrotrackError("its general pass is damaged")
    centre, scale, leading = tensors["inputs"].float()
    traits = Traits(*tensors["traits"].double().tolist())
    frame = Frame(tensors["axes"].float(), tensors["origin_mm"].float(), centre, scale, leading, traits)
    # New networks draw their first weights, which must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        follower = Follower(settings, frame, tree, links, cuts)
    follower.load_state_dict(
        {name.removeprefix(NETWORKS): weight for name, weight in tensors.items() if name.startswith(NETWORKS)}
    )
    return follower
