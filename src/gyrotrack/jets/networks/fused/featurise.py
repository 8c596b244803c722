"""From raw particles to blocks of scaled features, and to the figures that a tagger's ranges are about.

For each block, the chosen particles' branches are first transposed into lanes. The formulas of `jets.features`
then run slot by slot.
"""

from typing import NamedTuple

import numpy as np

from gyrotrack.io.jets import Jets
from gyrotrack.jets import features as formulas
from gyrotrack.jets.columns import encode_jets
from gyrotrack.jets.features import (
    MAX_VALUE,
    AxisOffset,
    DisplacementFeatures,
    FourMomentum,
    ImpactParameters,
    KinematicFeatures,
    TaggerInputs,
    WholeJet,
)
from gyrotrack.jets.networks.fused.blocks import JetBlocks, blank_blocks
from gyrotrack.jets.networks.fused.prongs import ETA, FEATURES, PHI, PRONG_ROWS, PT_SQUARED, fill_prongs
from gyrotrack.jets.networks.fused.selection import JET_MASS, JET_PX, JET_PY, select_particles
from gyrotrack.jets.ranges import (
    FIGURES,
    JET_FIGURES,
    JetFigures,
    KeptParticles,
    is_copy,
    jet_figures,
    momentum_size,
)
from gyrotrack.kernels.lanes import Lanes, Rows, broadcast, if_positive, lift, rows
from gyrotrack.kernels.launch import Array, kernel, run
from gyrotrack.kernels.threads import parallel
from gyrotrack.kernels.tracing import BLOCK_LANES
from gyrotrack.kernels.transposing import TILE, transpose_tile

BLOCKS_PER_CHUNK = 16  # the least work that pays for waking a thread
# Lengths, as constants for the compiler.
_MOMENTA = len(formulas.MOMENTA)
_IMPACT = len(formulas.IMPACT)
_KINEMATIC = len(formulas.FROM_MOMENTA)
_DISPLACEMENT = len(formulas.DISPLACEMENT)
_PRONGS = len(formulas.PRONGS)
_DERIVED = len(formulas.DERIVED)
_WHOLE_JET = len(WholeJet._fields)

_direction = lift(formulas.direction, AxisOffset)
_kinematic_features = lift(formulas.kinematic_features, KinematicFeatures)
_displacement_features = lift(formulas.displacement_features, DisplacementFeatures)
_jet_figures = lift(jet_figures, JetFigures)
_momentum_size = lift(momentum_size)
_is_copy = lift(is_copy)
_size = lift(lambda value: value.abs())
_least_measured = lift(lambda least, value, error: value.abs().clamp_max(least).where(error > 0, least))


class FeaturisedJets(NamedTuple):
    """A batch of jets. All but `blocks` are in the order in which the jets came.

    Slot s of jet j holds the particle `chosen[starts[j] + s]` of the batch. A jet without usable particles has
    `counts` 0 and `figures` NaN, and is `refused`. `Tagger.describe` also refuses those outside its ranges.
    """

    blocks: JetBlocks
    pt_gev: np.ndarray
    mass_gev: np.ndarray
    chosen: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    figures: np.ndarray  # (jets, ranges.FIGURES)
    unknown_columns: np.ndarray  # (own features, jets): whether a value is unlike any in training
    refused: np.ndarray


class _LaneParticles(NamedTuple):
    """Lane l of block b takes `counts[b, l]` columns of `values` (branches, particles), from `starts[b, l]` on."""

    values: Array
    starts: Array
    counts: Array
    whole_jets: Array  # (jets, WholeJet)
    order: Array  # each lane's jet


class _FeatureChoice(NamedTuple):
    """What the loops need of `TaggerInputs`."""

    positions: Array
    scaling: Array
    identity: int  # how many
    displaced: bool
    has_prongs: bool
    charge: int  # its branch, or -1


class _BlockScratch(NamedTuple):
    branches: Array  # (branches, slots × 64)
    derived: Array  # (DERIVED, 64), for one slot
    prongs: Array  # (slots, PRONG_ROWS, 64)
    jets: Array  # (WholeJet, 64)
    figures: Array  # (JetFigures, 64)


def featurise(jets: Jets, inputs: TaggerInputs) -> FeaturisedJets:
    """The scaled features of each jet's hardest usable particles, hardest first. `jets` are from `read_jets`."""
    jets, unknown_columns = encode_jets(jets, inputs)
    selection = select_particles(jets, inputs)
    blocks = blank_blocks(selection.counts, len(inputs.features))
    order = blocks.order.numpy()
    counts = blocks.counts.numpy()
    starts = np.zeros(counts.shape, np.int64)
    starts.ravel()[: len(order)] = jets.offsets[order]
    values = jets.values.take(selection.chosen, 1, mode="clip") if selection.moved.any() else jets.values
    particles = _LaneParticles(values, starts, counts.astype(np.int32), selection.whole_jets, order)
    choice = _FeatureChoice(
        positions=np.array(inputs.positions),
        scaling=inputs.scaling,
        identity=len(inputs.identity),
        displaced=inputs.displaced,
        has_prongs=inputs.has_prongs,
        charge=_MOMENTA + inputs.identity.index("charge") if "charge" in inputs.identity else -1,
    )
    figures = np.full((len(FIGURES), len(jets)), np.nan, np.float32)
    figures[JET_FIGURES:] = selection.batch_figures
    arguments = particles, choice, counts, blocks.features.numpy(), figures
    slots = -(-blocks.features.shape[1] // TILE) * TILE

    def work(start: int, stop: int) -> None:
        scratch = _BlockScratch(
            branches=np.empty((len(values), slots * BLOCK_LANES), np.float32),
            derived=np.zeros((_DERIVED, BLOCK_LANES), np.float32),
            prongs=np.empty((slots, PRONG_ROWS, BLOCK_LANES), np.float32),
            jets=np.zeros((_WHOLE_JET, BLOCK_LANES), np.float32),
            figures=np.empty((JET_FIGURES, BLOCK_LANES), np.float32),
        )
        run(_featurise_blocks, start, stop, scratch, *arguments)

    parallel(work, len(starts), BLOCKS_PER_CHUNK)
    whole = selection.whole_jets
    return FeaturisedJets(
        blocks=blocks,
        pt_gev=np.hypot(whole[:, JET_PX], whole[:, JET_PY]),
        mass_gev=whole[:, JET_MASS],
        chosen=selection.chosen,
        starts=jets.offsets[:-1],
        counts=selection.counts,
        figures=figures.T,
        unknown_columns=unknown_columns,
        refused=selection.counts == 0,
    )


@kernel
def _featurise_blocks(
    start: int,
    stop: int,
    scratch: _BlockScratch,
    particles: _LaneParticles,
    choice: _FeatureChoice,
    counts: Array,
    out: Array,
    figures: Array,
) -> None:
    for block in range(start, stop):
        jets = particles.order[block * BLOCK_LANES : (block + 1) * BLOCK_LANES]
        _gather(particles, block, jets, scratch)
        _fill_slots(scratch, choice, rows(counts)[block], out[block, : particles.counts[block, 0]])
        for lane in range(len(jets)):
            if particles.counts[block, lane]:
                for i in range(JET_FIGURES):
                    figures[i, jets[lane]] = scratch.figures[i, lane]


@kernel
def _gather(particles: _LaneParticles, block: int, jets: Array, scratch: _BlockScratch) -> None:
    """Put a block's jets and their particles' branches into lanes."""
    for lane in range(len(jets)):
        for i in range(_WHOLE_JET):
            scratch.jets[i, lane] = particles.whole_jets[jets[lane], i]
    for branch in range(len(particles.values)):
        for lane in range(0, len(jets), TILE):
            starts = particles.starts[block, lane:]
            counts = particles.counts[block, lane:]
            for slot in range(0, particles.counts[block, 0], TILE):
                transpose_tile(
                    particles.values[branch], starts, counts, slot, scratch.branches[branch, lane:]
                )


@kernel
def _four_momentum(branches: Rows, stride: int) -> FourMomentum:
    return FourMomentum(branches[0], branches[stride], branches[2 * stride], branches[3 * stride])


@kernel
def _fill_slots(scratch: _BlockScratch, choice: _FeatureChoice, count: Lanes, out: Array) -> None:
    """Write a block's features to `out` (slots, f, 64), and its figures to `scratch`. Empty slots hold zeros."""
    stride = scratch.branches.shape[1] // BLOCK_LANES  # in rows, from one branch to the next
    sums = rows(scratch.jets)
    jet = WholeJet(sums[0], sums[1], sums[2], sums[3], sums[4])
    hardest = _direction(_four_momentum(rows(scratch.branches), stride), jet)
    derived = rows(scratch.derived)
    energy = momentum = identity = copies = broadcast(0)
    charged = count if choice.charge < 0 else broadcast(0)
    least_d0_error = least_dz = broadcast(MAX_VALUE)
    if choice.has_prongs:
        for slot in range(len(out)):
            particle = _four_momentum(rows(scratch.branches) + slot, stride)
            own = rows(scratch.prongs[slot])
            own[ETA], own[PHI] = _direction(particle, jet)
            own[PT_SQUARED] = particle.px * particle.px + particle.py * particle.py
        fill_prongs(scratch.prongs[: len(out)], count)

    for slot in range(len(out)):
        branches = rows(scratch.branches) + slot
        particle = _four_momentum(branches, stride)
        kinematic = _kinematic_features(particle, jet, hardest)
        for i in range(_KINEMATIC):
            derived[i] = kinematic[i]
        if choice.has_prongs:
            for i in range(_PRONGS):
                derived[_DERIVED - _PRONGS + i] = rows(scratch.prongs[slot])[FEATURES + i]
        if choice.displaced:
            impact = branches + (len(scratch.branches) - _IMPACT) * stride
            track = ImpactParameters(impact[0], impact[stride], impact[2 * stride], impact[3 * stride])
            displacement = _displacement_features(track, kinematic.delta_phi)
            for i in range(_DISPLACEMENT):
                derived[_KINEMATIC + i] = displacement[i]
            least_d0_error = _least_measured(least_d0_error, track.d0_error, track.d0_error)
            least_dz = _least_measured(least_dz, track.dz, track.dz_error)

        features = rows(out[slot])
        for feature, position in enumerate(choice.positions):
            branch = _MOMENTA + position - _DERIVED  # for a feature that is not derived
            value = derived[position] if position < _DERIVED else branches[branch * stride]
            centre, factor = choice.scaling[feature, 0], choice.scaling[feature, 1]
            features[feature] = if_positive(count - slot, (value - centre) * factor)

        if slot:
            before = _four_momentum(rows(scratch.branches) + (slot - 1), stride)
            copies += if_positive(count - slot, _is_copy(particle, before))
        energy += particle.energy
        momentum += _momentum_size(particle)
        for branch in range(_MOMENTA, _MOMENTA + choice.identity):
            identity += _size(branches[branch * stride])
        if choice.charge >= 0:
            charged += _size(branches[choice.charge * stride])

    figures = _jet_figures(
        jet, KeptParticles(count, copies, energy, momentum, identity, charged, least_d0_error, least_dz)
    )
    for i in range(JET_FIGURES):
        rows(scratch.figures)[i] = figures[i]
