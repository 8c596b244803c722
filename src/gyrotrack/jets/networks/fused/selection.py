"""From a batch of raw particles to each jet's hardest usable ones, and to its sums over all of them.

A particle is usable if it has the least pT and an energy, and no value of it is missing. Impact parameters may be
missing, or have an error that is not positive, as CMS writes for neutral particles: they then become 0, as in
JetClass. `export/standalone.py` does the same with tensors.

Two things here are for speed. Indices are unsigned, since the compiler must otherwise allow for negative ones and
cannot vectorise. And a value is tested for NaN by its bits, since kernels are compiled to assume that there is none.
"""

from typing import NamedTuple

import numpy as np

from gyrotrack.io.jets import Jets
from gyrotrack.jets.batch_figures import (
    BATCH_RULES,
    LEADING_PARTICLES,
    PROMPT_SIGMAS,
    PROMPT_TRACKS,
    RADIUS,
    SAMPLED_JETS,
    SOFTEST,
)
from gyrotrack.jets.features import (
    IMPACT,
    MAX_LOST_PT_SHARE,
    MAX_VALUE,
    MIN_MOMENTUM,
    MOMENTA,
    TaggerInputs,
    WholeJet,
)
from gyrotrack.kernels.launch import Array, kernel, run
from gyrotrack.kernels.threads import parallel

# The first branches.
PX = MOMENTA.index("part_px")
PY = MOMENTA.index("part_py")
PZ = MOMENTA.index("part_pz")
ENERGY = MOMENTA.index("part_energy")
# The columns of `whole_jets`.
JET_PX = WholeJet._fields.index("px")
JET_PY = WholeJet._fields.index("py")
JET_PZ = WholeJet._fields.index("pz")
JET_MASS = WholeJet._fields.index("mass")
JET_PARTICLES = WholeJet._fields.index("particles")

JETS_AT_ONCE = 24  # their thousand particles are checked branch by branch, and stay in the fastest cache
JETS_PER_CHUNK = 1024  # the least work that pays for waking a thread
_SIZE_BITS = 0x7FFFFFFF  # all but a float32's sign. As integers they keep the floats' order, with NaN last
_MAX_VALUE_BITS = int(np.float32(MAX_VALUE).view(np.int32))


class ParticleSelection(NamedTuple):
    """Slot s of jet j, for s below `counts[j]`, is the particle `chosen[offsets[j] + s]`: hardest first."""

    counts: Array
    chosen: Array
    moved: Array  # (jets,): False where the slots are the jet's first particles as they stand, which is usual
    whole_jets: Array  # (jets, WholeJet)
    batch_figures: Array  # (BATCH_RULES, jets), NaN where it was not measured


class _SelectionRules(NamedTuple):
    required_branches: int  # the others are impact parameters
    most_particles: int
    min_pt_squared: float
    sample_step: int  # from one jet whose batch figures are measured to the next


def select_particles(jets: Jets, inputs: TaggerInputs) -> ParticleSelection:
    """Also sets the impact parameters in `jets` that were not measured to 0."""
    branches, particles = jets.values.shape
    rules = _SelectionRules(
        required_branches=branches - len(IMPACT) if inputs.displaced else branches,
        most_particles=inputs.particles,
        min_pt_squared=inputs.min_pt_gev**2,
        sample_step=max(1, len(jets) // SAMPLED_JETS),
    )
    selection = ParticleSelection(
        counts=np.empty(len(jets), np.int32),
        chosen=np.empty(particles, np.uint32),
        moved=np.empty(len(jets), bool),
        whole_jets=np.empty((len(jets), len(WholeJet._fields)), np.float32),
        batch_figures=np.full((len(BATCH_RULES), len(jets)), np.nan, np.float32),
    )
    bits = jets.values.view(np.int32)
    arguments = jets.values, bits, jets.offsets, rules, np.empty(particles, np.float32), selection
    parallel(lambda start, stop: run(_select, start, stop, *arguments), len(jets), JETS_PER_CHUNK)
    return selection


@kernel
def _select(
    start: int,
    stop: int,
    values: Array,
    bits: Array,
    offsets: Array,
    rules: _SelectionRules,
    pt_squared: Array,
    out: ParticleSelection,
) -> None:
    for first in range(start, stop, JETS_AT_ONCE):
        end = min(first + JETS_AT_ONCE, stop)
        particles = np.uint64(offsets[first]), np.uint64(offsets[end])
        _check_particles(*particles, values, bits, rules, pt_squared, out.chosen)
        for jet in range(first, end):
            _select_in_jet(jet, values, offsets, rules, pt_squared, out)


@kernel
def _check_particles(
    start: int,
    stop: int,
    values: Array,
    bits: Array,
    rules: _SelectionRules,
    pt_squared: Array,
    largest: Array,
) -> None:
    """Set `pt_squared`. It is negated for a particle that is not usable, and 0 if its pT is missing or too low.

    `bits` are `values` as integers, and `largest` is scratch.
    """
    required = rules.required_branches
    min_pt_squared = np.float32(rules.min_pt_squared)
    for i in range(start, stop):
        largest[i] = 0
    for branch in range(required):
        for i in range(start, stop):
            size = np.uint32(bits[branch, i] & _SIZE_BITS)
            before = largest[i]
            largest[i] = size if size > before else before
        if branch == PY:
            for i in range(start, stop):
                px, py = values[PX, i], values[PY, i]
                pt_squared[i] = px * px + py * py if largest[i] < _MAX_VALUE_BITS else 0.0
    for i in range(start, stop):
        own = pt_squared[i] if pt_squared[i] >= min_pt_squared else 0.0
        energy = values[ENERGY, i] if largest[i] < _MAX_VALUE_BITS else 0.0
        pt_squared[i] = own if (own > MIN_MOMENTUM**2) & (energy > MIN_MOMENTUM) else -own

    for branch in range(required, len(bits), 2):  # d0 and its error, then dz and its error
        for i in range(start, stop):
            value, error = bits[branch, i], bits[branch + 1, i]
            measured = (value & _SIZE_BITS < _MAX_VALUE_BITS) & (error > 0) & (error < _MAX_VALUE_BITS)
            bits[branch, i] = value if measured else 0
            bits[branch + 1, i] = error if measured else 0


@kernel
def _select_in_jet(
    jet: int, values: Array, offsets: Array, rules: _SelectionRules, pt_squared: Array, out: ParticleSelection
) -> None:
    """Move the jet's usable particles to the front of its part of `chosen` and `pt_squared`, and sort those."""
    px = py = pz = energy = np.float64(0)  # a mass is a small difference of these
    lost_pt = 0.0
    first = end = np.uint64(offsets[jet])
    previous = np.float32(2 * MAX_VALUE**2)
    unsorted = False
    for i in range(first, np.uint64(offsets[jet + 1])):
        own = pt_squared[i]
        if own > 0:
            px += values[PX, i]
            py += values[PY, i]
            pz += values[PZ, i]
            energy += values[ENERGY, i]
            unsorted |= own > previous
            previous = own
            pt_squared[end] = own
            out.chosen[end] = i
            end += np.uint64(1)
        else:
            lost_pt += np.sqrt(-own)

    usable = np.int64(end - first)
    jet_pt = np.sqrt(px * px + py * py)
    has_score = jet_pt > MIN_MOMENTUM and lost_pt <= MAX_LOST_PT_SHARE * jet_pt
    out.counts[jet] = min(usable, rules.most_particles) if has_score else 0
    whole = out.whole_jets[jet]
    whole[JET_PX] = px
    whole[JET_PY] = py
    whole[JET_PZ] = pz
    whole[JET_MASS] = np.sqrt(max(energy * energy - px * px - py * py - pz * pz, 0))
    whole[JET_PARTICLES] = usable
    is_sampled = has_score and jet % rules.sample_step == 0
    if is_sampled:
        out.batch_figures[RADIUS, jet] = _radius(values, out.chosen[first:end], whole)
        softest = pt_squared[first]
        for i in range(first, end):
            softest = min(softest, pt_squared[i])
        out.batch_figures[SOFTEST, jet] = np.sqrt(softest)

    last = end - np.uint64(1)
    out.moved[jet] = unsorted or (usable > 0 and out.chosen[last] != last)
    if unsorted:
        _keep_hardest(pt_squared[first:end], out.chosen[first:end], rules.most_particles)
    if is_sampled and rules.required_branches < len(values):
        leading = out.chosen[first:end][: min(rules.most_particles, LEADING_PARTICLES)]
        tracks, prompt = _count_tracks(values, leading)
        if tracks:
            out.batch_figures[PROMPT_TRACKS, jet] = prompt / tracks


@kernel
def _count_tracks(values: Array, particles: Array) -> tuple[int, int]:
    """How many of `particles` are tracks, and how many of those are prompt."""
    d0, d0_error, dz, dz_error = values[-4], values[-3], values[-2], values[-1]
    tracks = prompt = 0
    for i in particles:
        if d0_error[i] > 0:
            tracks += 1
            if abs(d0[i]) <= PROMPT_SIGMAS * d0_error[i] and abs(dz[i]) <= PROMPT_SIGMAS * dz_error[i]:
                prompt += 1
    return tracks, prompt


@kernel
def _radius(values: Array, particles: Array, whole: Array) -> float:
    """The largest ΔR to the axis, taken as √(2 (cosh Δη − cos Δφ)) = √(2 (|p| |P| − p · P) / (pT PT))."""
    jet_px, jet_py, jet_pz = whole[JET_PX], whole[JET_PY], whole[JET_PZ]
    jet_pt_squared = jet_px * jet_px + jet_py * jet_py
    jet_size = np.sqrt(jet_pt_squared + jet_pz * jet_pz)
    widest = 0.0
    for i in particles:
        px, py, pz = values[PX, i], values[PY, i], values[PZ, i]
        pt_squared = px * px + py * py
        apart = np.sqrt(pt_squared + pz * pz) * jet_size - (px * jet_px + py * jet_py + pz * jet_pz)
        widest = max(widest, apart / np.sqrt(pt_squared))
    return np.sqrt(2.0 * widest / np.sqrt(jet_pt_squared))


@kernel
def _keep_hardest(pt_squared: Array, chosen: Array, limit: int) -> None:
    """An insertion sort that keeps only the first `limit` places."""
    for i in range(1, len(chosen)):
        value = pt_squared[i]
        particle = chosen[i]
        place = min(i, limit)
        while place > 0 and pt_squared[place - 1] < value:
            pt_squared[place] = pt_squared[place - 1]
            chosen[place] = chosen[place - 1]
            place -= 1
        pt_squared[place] = value
        chosen[place] = particle
