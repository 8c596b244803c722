"""From raw particles to blocks of features."""

from typing import NamedTuple

import numpy as np
import torch

from gyrotrack.io.jets import Jets
from gyrotrack.jets.features import (
    DERIVED,
    DISPLACEMENT,
    IMPACT,
    KINEMATICS,
    MAX_VALUE,
    MIN_MOMENTUM,
    MOMENTA,
    WHOLE_JET,
    TaggerInputs,
    displacement,
    kinematics,
    log_angle,
    whole_jet,
)
from gyrotrack.jets.networks.fused.blocks import JetBlocks, blank_blocks
from gyrotrack.kernels.lanes import if_positive, lift, rows, spread
from gyrotrack.kernels.launch import Array, kernel, launch, on_host, run
from gyrotrack.kernels.threads import parallel
from gyrotrack.kernels.tracing import LANES
from gyrotrack.kernels.transposing import TILE, transpose_tile

STRETCH = 1024  # particles that are checked at a time, branch by branch
_DERIVED, _MOMENTA, _IMPACT = len(DERIVED), len(MOMENTA), len(IMPACT)
_SUMS = 5  # of a jet: px, py, pz, mass and the number of particles
_MAX_BITS = int(np.float32(MAX_VALUE).view(np.int32))  # compared as integers, since fast math cannot see NaN
_kinematics, _whole_jet = lift(kinematics, len(KINEMATICS)), lift(whole_jet, len(WHOLE_JET))
_log_angle, _displacement = lift(log_angle), lift(displacement, len(DISPLACEMENT))


class FeaturisedJets(NamedTuple):
    """The features, and each jet's pT and mass (jets,). Slot s of jet j is the particle `chosen[starts[j] + s]`."""

    blocks: JetBlocks
    pt_gev: np.ndarray
    mass_gev: np.ndarray
    chosen: np.ndarray
    starts: np.ndarray


def featurise(jets: Jets, inputs: TaggerInputs) -> FeaturisedJets:
    """The scaled features of each jet's hardest usable particles, hardest first."""
    values, particles = torch.from_numpy(jets.values), jets.values.shape[1]
    hardness, chosen = np.empty(particles, np.float32), np.empty(particles, np.uint32)
    launch(_check, -(-particles // STRETCH), values, values.view(torch.int32), hardness, chosen, grain=64)
    counts, sums = torch.empty(len(jets), dtype=torch.int32), np.empty((len(jets), _SUMS), np.float32)
    moved = np.empty(len(jets), bool)
    choice = counts, jets.values, jets.offsets, inputs.particles, hardness, chosen, moved, sums
    launch(_choose, len(jets), *choice, grain=1024)

    blocks = blank_blocks(counts.numpy(), len(inputs.features))
    order, slots = blocks.order.numpy(), -(-blocks.features.shape[1] // TILE) * TILE
    starts = np.zeros(blocks.counts.shape, np.int64)
    starts.ravel()[: len(order)] = jets.offsets[order]
    tidy = jets.values.take(chosen, 1, mode="clip") if moved.any() else jets.values
    recipe = np.array(inputs.picks), inputs.scaling, inputs.displaced
    arguments = on_host(
        (tidy, starts, blocks.counts.int(), sums, *recipe, order, blocks.counts, blocks.features)
    )

    def work(start: int, stop: int) -> None:
        scratch = torch.empty(len(values), slots * LANES), torch.zeros(_DERIVED + _SUMS, LANES)
        run(_describe, start, stop, *scratch, *arguments)

    parallel(work, len(blocks.counts), grain=16)
    return FeaturisedJets(blocks, np.hypot(sums[:, 0], sums[:, 1]), sums[:, 3], chosen, jets.offsets[:-1])


@kernel
def _check(stretch: int, values: Array, bits: Array, hardness: Array, largest: Array) -> None:
    """Each particle's `hardness` is its pT², or −1 if it is unusable."""
    start, stop = np.uint64(stretch * STRETCH), np.uint64(min(stretch * STRETCH + STRETCH, len(hardness)))
    for i in range(start, stop):
        largest[i] = 0
    for branch in range(len(bits)):
        for i in range(start, stop):
            size, before = np.uint32(bits[branch, i] & 0x7FFFFFFF), largest[i]
            largest[i] = size if size > before else before
    px, py, energy = values[0], values[1], values[3]
    for i in range(start, stop):
        pt2 = px[i] * px[i] + py[i] * py[i] if largest[i] < _MAX_BITS else 0.0
        hardness[i] = pt2 if (pt2 > MIN_MOMENTUM**2) & (energy[i] > MIN_MOMENTUM) else -1.0


@kernel
def _choose(
    jet: int,
    counts: Array,
    values: Array,
    offsets: Array,
    limit: int,
    hardness: Array,
    chosen: Array,
    moved: Array,
    sums: Array,
) -> None:
    """List a jet's usable particles at its own offset, and sum them in float64, which a mass needs.

    It has `moved` unless they are its first particles as they stand, which is usual.
    """
    px = py = pz = energy = np.float64(0)
    first, end = np.uint64(offsets[jet]), np.uint64(offsets[jet])
    last, rises = np.float32(2 * MAX_VALUE**2), False
    for i in range(first, np.uint64(offsets[jet + 1])):
        own = hardness[i]
        if own > 0:
            px, py, pz, energy = (
                px + values[0, i],
                py + values[1, i],
                pz + values[2, i],
                energy + values[3, i],
            )
            rises, last = rises | (own > last), own
            hardness[end], chosen[end] = own, i
            end += np.uint64(1)
    usable, pt2 = np.int64(end - first), px * px + py * py
    if rises:
        _keep_hardest(hardness[first:end], chosen[first:end], limit)
    moved[jet] = rises or (usable > 0 and chosen[end - np.uint64(1)] != end - np.uint64(1))
    counts[jet] = min(usable, limit) if pt2 > MIN_MOMENTUM**2 else 0
    sums[jet, 0], sums[jet, 1], sums[jet, 2], sums[jet, 4] = px, py, pz, usable
    sums[jet, 3] = np.sqrt(max(energy * energy - pt2 - pz * pz, 0))


@kernel
def _keep_hardest(hardness: Array, chosen: Array, limit: int) -> None:
    """An insertion sort that keeps only the first `limit` places."""
    for i in range(1, len(chosen)):
        value, particle, place = hardness[i], chosen[i], min(i, limit)
        while place > 0 and hardness[place - 1] < value:
            hardness[place], chosen[place] = hardness[place - 1], chosen[place - 1]
            place -= 1
        hardness[place], chosen[place] = value, particle


@kernel
def _describe(
    start: int,
    stop: int,
    gathered: Array,
    scratch: Array,
    values: Array,
    starts: Array,
    sizes: Array,
    sums: Array,
    picks: Array,
    scaling: Array,
    displaced: bool,
    order: Array,
    counts: Array,
    out: Array,
) -> None:
    """Gather a block's branches into lanes, then make its features. `scratch` holds DERIVED and the sums."""
    derived, jet, step = rows(scratch), rows(scratch) + _DERIVED, gathered.shape[1] // LANES
    for block in range(start, stop):
        slots, count = int(counts[block, 0]), rows(counts)[block]
        for lane in range(min(LANES, len(order) - block * LANES)):
            for i in range(_SUMS):
                scratch[_DERIVED + i, lane] = sums[order[block * LANES + lane], i]
        for branch in range(len(values)):
            for lane in range(0, LANES, TILE):
                for slot in range(0, slots, TILE):
                    transpose_tile(
                        values[branch],
                        starts[block, lane:],
                        sizes[block, lane:],
                        slot,
                        gathered[branch, lane:],
                    )
        derived[6], derived[7] = _whole_jet(jet[3], jet[4])
        px, py, pz, lead_eta, lead_phi = jet[0], jet[1], jet[2], spread(0), spread(0)
        for slot in range(slots):
            raw, features = rows(gathered) + slot, rows(out[block, slot])
            found = _kinematics(raw[0], raw[step], raw[2 * step], raw[3 * step], px, py, pz)
            derived[0], derived[1], derived[2], derived[3], derived[4], derived[5] = found
            if not slot:
                lead_eta, lead_phi = found[2], found[3]
            derived[8] = _log_angle(found[2], found[3], lead_eta, lead_phi)
            if displaced:
                track = raw + (len(values) - _IMPACT) * step
                found_too = _displacement(track[0], track[step], track[2 * step], track[3 * step], found[3])
                derived[9], derived[10], derived[11], derived[12] = found_too
            for f in range(len(picks)):
                pick = picks[f]
                value = derived[pick] if pick < _DERIVED else raw[(pick - _DERIVED + _MOMENTA) * step]
                features[f] = if_positive(count - slot, (value - scaling[f, 0]) * scaling[f, 1])
