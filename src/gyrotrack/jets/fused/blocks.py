"""Jets in blocks of 64, with one jet in each lane: made from raw particles, or from clouds."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.kernels import Array, empty, formula, launch
from gyrotrack.io.jetclass import Jets
from gyrotrack.jets.features import KINEMATICS, MAX_VALUE, MIN_MOMENTUM, MOMENTA, Clouds, Inputs, kinematics
from gyrotrack.jets.fused.lanes import if_positive, lift, rows
from gyrotrack.jets.fused.tracing import LANES

_DERIVED, _MOMENTA = len(KINEMATICS), len(MOMENTA)
_MAX_BITS = int(np.float32(MAX_VALUE).view(np.int32))  # compared as integers, since fast math cannot see NaN
_kinematics = lift(kinematics, _DERIVED)


@dataclass(frozen=True)
class Blocks:
    """`features` (blocks, slots, f, 64) and `counts` (blocks, 64) of the jets `order`, largest first.

    A block's slots are defined up to its first jet's count, so little work goes on padding.
    """

    features: Tensor
    counts: Tensor
    order: Tensor

    def unsort(self, values: Tensor) -> Tensor:
        """`values`, with a row for each lane, back in the order in which the jets came."""
        lanes = torch.empty_like(self.order)
        lanes[self.order] = torch.arange(len(lanes))
        return values.index_select(0, lanes)

    def clouds(self) -> Clouds:
        counts = self.unsort(self.counts.flatten()).int()
        features = self.unsort(self.features.permute(0, 3, 1, 2).flatten(0, 1))
        return Clouds(
            features.where((torch.arange(features.shape[1]) < counts[:, None])[..., None], 0), counts
        )


def _blank(counts: np.ndarray, features: int) -> Blocks:
    slots, blocks = int(counts.max(initial=1)), -(-len(counts) // LANES)
    order = np.argsort((slots - counts).astype(np.min_scalar_type(slots)), kind="stable")  # a radix sort
    padded = np.zeros(blocks * LANES, np.float32)
    padded[: len(counts)] = counts[order]
    values = empty((blocks, slots, features, LANES), torch.float32)
    return Blocks(values, torch.from_numpy(padded).view(blocks, LANES), torch.from_numpy(order))


def pack(clouds: Clouds, chosen: Tensor) -> Blocks:
    """The jets `chosen` (jets,) of `clouds`. A GPU takes every slot, and so the jets in the order given."""
    if chosen.is_cuda:
        padded = clouds[torch.nn.functional.pad(chosen, (0, -len(chosen) % LANES))]
        features = padded.features.unflatten(0, (-1, LANES)).permute(0, 2, 3, 1).contiguous()
        return Blocks(
            features, padded.counts.float().view(-1, LANES), torch.arange(len(chosen), device=chosen.device)
        )
    blocks = _blank(clouds.counts[chosen].numpy(), clouds.features.shape[2])
    launch(
        _pack,
        len(blocks.counts),
        clouds.features,
        chosen[blocks.order],
        blocks.counts,
        blocks.features,
        grain=32,
    )
    return blocks


@formula
def _pack(block: int, features: Array, chosen: Array, counts: Array, out: Array) -> None:
    for lane in range(LANES):
        jet = features[chosen[min(block * LANES + lane, len(chosen) - 1)]]
        for slot in range(int(counts[block, 0])):
            for f in range(features.shape[2]):
                out[block, slot, f, lane] = jet[slot, f]


def featurise(jets: Jets, inputs: Inputs) -> tuple[Blocks, np.ndarray]:
    """The scaled features of each jet's hardest usable particles, and each jet's pT (jets,)."""
    values, offsets = torch.from_numpy(jets.values), jets.offsets
    hardness, chosen = np.empty(values.shape[1], np.float32), np.empty(values.shape[1], np.int32)
    counts, axes = np.empty(len(jets), np.int32), np.empty((len(jets), 3), np.float32)
    choice = values, values.view(torch.int32), offsets, inputs.particles, hardness, chosen, counts, axes
    launch(_choose, len(jets), *choice, grain=1024)
    blocks = _blank(counts, len(inputs.features))
    scratch = torch.empty(len(blocks.counts), _DERIVED + len(values) + 3, LANES)
    recipe = np.array(inputs.picks), inputs.scaling
    place = blocks.order, blocks.counts, scratch, blocks.features
    launch(_describe, len(blocks.counts), values, offsets, chosen, axes, *recipe, *place, grain=4)
    return blocks, np.hypot(axes[:, 0], axes[:, 1])


@formula
def _choose(
    jet: int,
    values: Array,
    bits: Array,
    offsets: Array,
    limit: int,
    hardness: Array,
    chosen: Array,
    counts: Array,
    axes: Array,
) -> None:
    """List a jet's usable particles at its own offset, hardest first if they are too many, and sum them."""
    start, stop = np.uint64(offsets[jet]), np.uint64(offsets[jet + 1])
    px = py = pz = 0.0
    end, descending = np.int64(start), True
    for i in range(start, stop):
        largest = 0
        for branch in range(len(values)):
            largest = max(largest, bits[branch, i] & 0x7FFFFFFF)
        if largest < _MAX_BITS:
            pt2 = values[0, i] * values[0, i] + values[1, i] * values[1, i]
            if pt2 > MIN_MOMENTUM**2 and values[3, i] > MIN_MOMENTUM:
                px, py, pz = px + values[0, i], py + values[1, i], pz + values[2, i]
                descending &= end == start or pt2 <= hardness[end - 1]
                hardness[end], chosen[end] = pt2, i
                end += 1
    first = np.int64(start)
    if end - first > limit and not descending:
        _keep_hardest(hardness[first:end], chosen[first:end], limit)
    counts[jet] = min(end - first, limit) if px * px + py * py > MIN_MOMENTUM**2 else 0
    axes[jet, 0], axes[jet, 1], axes[jet, 2] = px, py, pz


@formula
def _keep_hardest(hardness: Array, chosen: Array, limit: int) -> None:
    """An insertion sort that keeps only the first `limit` places."""
    for i in range(1, len(chosen)):
        value, particle, place = hardness[i], chosen[i], min(i, limit)
        while place > 0 and hardness[place - 1] < value:
            hardness[place], chosen[place] = hardness[place - 1], chosen[place - 1]
            place -= 1
        hardness[place], chosen[place] = value, particle


@formula
def _describe(
    block: int,
    values: Array,
    offsets: Array,
    chosen: Array,
    axes: Array,
    picks: Array,
    scaling: Array,
    order: Array,
    counts: Array,
    scratch: Array,
    out: Array,
) -> None:
    """`scratch` has rows for the kinematics, the branches and the jet's momentum, in this order."""
    own, branches, count = scratch[block], len(values), rows(counts)[block]
    derived = rows(own)
    raw, axis = derived + _DERIVED, derived + (_DERIVED + branches)
    for lane in range(min(LANES, len(order) - block * LANES)):
        for i in range(3):
            own[_DERIVED + branches + i, lane] = axes[order[block * LANES + lane], i]
    for slot in range(int(counts[block, 0])):
        for lane in range(LANES):
            if counts[block, lane] <= slot:
                break
            particle = np.uint32(chosen[offsets[order[block * LANES + lane]] + slot])
            for branch in range(branches):
                own[_DERIVED + branch, lane] = values[branch, particle]
        found = _kinematics(raw[0], raw[1], raw[2], raw[3], axis[0], axis[1], axis[2])
        derived[0], derived[1], derived[2], derived[3], derived[4], derived[5] = found
        features = rows(out[block, slot])
        for f in range(len(picks)):
            value = derived[picks[f] if picks[f] < _DERIVED else picks[f] + _MOMENTA]
            features[f] = if_positive(count - slot, (value - scaling[f, 0]) * scaling[f, 1])
