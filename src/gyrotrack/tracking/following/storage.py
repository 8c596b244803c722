"""The general pass as named tensors, and back. Kernels check no bounds, so whatever they index by is checked here."""

from collections.abc import Mapping

import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.tracking.following.follower import Follower, LearnedCuts
from gyrotrack.tracking.following.forwarding.forwarder import Forwarder, ForwardingCuts
from gyrotrack.tracking.following.forwarding.sweeps import SWEEP_COLUMNS
from gyrotrack.tracking.following.forwarding.windows import HEADINGS, RUN_BITS, Neighbourhoods
from gyrotrack.tracking.following.frame import Frame, Traits
from gyrotrack.tracking.following.general import GeneralPass
from gyrotrack.tracking.following.seeding.cells import VoxelRuns, VoxelTree
from gyrotrack.tracking.following.settings import MAX_REMERGES, FollowerSettings

NETWORKS = "networks."
MAX_REACH = 1000


def follower_tensors(follower: GeneralPass) -> dict[str, Tensor]:
    frame = follower.frame
    if isinstance(follower, Forwarder):
        axes, order, starts, runs = follower.neighbourhoods
        own = {"voxel_axes": axes, "voxel_order": order, "link_starts": starts, "link_runs": runs}
        own["sweeps"] = follower.sweeps
    else:
        assert isinstance(follower, Follower)
        own = {"link_starts": follower.links.starts, "link_runs": follower.links.runs.to(torch.uint16)}
    return {
        "axes": frame.axes,
        "origin_mm": frame.origin_mm,
        "inputs": torch.stack([frame.centre, frame.scale, frame.leading]),
        "traits": torch.tensor(frame.traits, dtype=torch.float64),
        "cuts": torch.tensor(follower.cuts, dtype=torch.float64),
        "tree_axis": follower.tree.axis.to(torch.uint8),
        "tree_cut": follower.tree.cut,
        **own,
        **{NETWORKS + name: weight for name, weight in follower.state_dict().items()},
    }


def follower_from(
    tensors: Mapping[str, Tensor], settings: FollowerSettings, extra_inputs: int
) -> GeneralPass:
    """Raises `TypeError`, `KeyError` or `RuntimeError` if they do not fit the settings."""
    tree = VoxelTree(tensors["tree_axis"].int(), tensors["tree_cut"].float())
    voxels = tree.cut.numel()
    _require(
        all(tensor.float().isfinite().all() for tensor in tensors.values())
        and tensors["axes"].shape == (6, 3)
        and tensors["origin_mm"].shape == (3,)
        and tensors["inputs"].shape == (3, extra_inputs)
        and (tensors["inputs"][1] > 0).all()
        and voxels.bit_count() == 1
        and tree.axis.shape == tree.cut.shape == (voxels,)
        and ((tree.axis >= 0) & (tree.axis < 3)).all()
    )
    centre, scale, leading = tensors["inputs"].float()
    traits = Traits(*tensors["traits"].double().tolist())
    frame = Frame(tensors["axes"].float(), tensors["origin_mm"].float(), centre, scale, leading, traits)
    # New networks draw their first weights, which must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        is_quick = "sweeps" in tensors
        follower = _forwarder(tensors, frame, tree) if is_quick else _follower(tensors, frame, tree, settings)
    follower.load_state_dict(
        {name.removeprefix(NETWORKS): weight for name, weight in tensors.items() if name.startswith(NETWORKS)}
    )
    return follower


def _follower(
    tensors: Mapping[str, Tensor], frame: Frame, tree: VoxelTree, settings: FollowerSettings
) -> Follower:
    links = VoxelRuns(tensors["link_starts"].int(), tensors["link_runs"].int())
    cuts = LearnedCuts(*tensors["cuts"].double().tolist())
    _require(0 <= cuts.remerges <= MAX_REMERGES and _are_sound(links, len(tree.cut), len(tree.cut)))
    return Follower(settings, frame, tree, links, cuts)


def _forwarder(tensors: Mapping[str, Tensor], frame: Frame, tree: VoxelTree) -> Forwarder:
    voxels = len(tree.cut)
    axes = tensors["voxel_axes"].float()
    order, starts, runs = (tensors[name].int() for name in ("voxel_order", "link_starts", "link_runs"))
    sweeps = tensors["sweeps"].float()
    cuts = ForwardingCuts(*tensors["cuts"].double().tolist())
    first, end = runs >> RUN_BITS, runs & ((1 << RUN_BITS) - 1)
    _require(
        axes.shape == (voxels, 3, 3)
        and torch.equal(order.sort().values, torch.arange(voxels))
        and sweeps.shape[1:] == (SWEEP_COLUMNS,)
        and 2 <= cuts.reach <= MAX_REACH
        and _are_sound(
            VoxelRuns(starts, torch.stack([first, end], 1)), (HEADINGS + len(sweeps)) * voxels, voxels
        )
        # No list may have a voxel twice, or a window could hold more hits than the event.
        and (first < end).all()
        and torch.isin((first[1:] < end[:-1]).nonzero() + 1, starts).all()
    )
    return Forwarder(frame, tree, Neighbourhoods(axes, order, starts, runs), sweeps, cuts)


def _are_sound(links: VoxelRuns, lists: int, voxels: int) -> bool:
    return bool(
        links.starts.shape == (lists + 1,)
        and links.starts[0] == 0
        and (links.starts.diff() >= 0).all()
        and links.runs.shape == (int(links.starts[-1]), 2)
        and ((links.runs >= 0) & (links.runs <= voxels)).all()
    )


def _require(is_sound: object) -> None:
    if not is_sound:
        raise GyrotrackError("its general pass is damaged")
