"""The search itself: each free hit in turn tries its likeliest partners, and each such seed is followed both ways.

A track that is sure takes its hits at once, so most hits never begin a seed. The first sweep tries only seeds that
point well at the beam. Later ones can afford wider windows, since few hits are left. A track may
pass through taken hits, as the second of a conversion does.
"""

from typing import NamedTuple

import numpy as np

from gyrotrack.kernels.launch import Array, float32, kernel
from gyrotrack.tracking.following.building.pieces import Pieces
from gyrotrack.tracking.following.building.tracks import MIN_HITS
from gyrotrack.tracking.following.forwarding.choices import (
    NO_HIT,
    FollowedHits,
    best_next_hit,
    score_partners,
    way_on,
)
from gyrotrack.tracking.following.forwarding.perceptron import CandidateLog
from gyrotrack.tracking.following.forwarding.windows import (
    HEADINGS,
    FreeHits,
    Neighbourhoods,
    expect,
    heading,
    list_free,
    on_the_way,
    partners,
)
from gyrotrack.tracking.following.frame import Traits, step_xyz

# The columns of the table of sweeps.
IMPACT = 0  # the window for partners
DELAY = 1
PARTNERS = 2  # the most that a hit tries
LEAST_PARTNER = 3  # logits
SURE = 4
SWEEP_COLUMNS = 5

# The counters.
TRAILS = 0
WORK = 1

LEAST_THIRD = float32(-2.0)  # a doubtful third hit is worth following, since a fourth would settle it
MOST_SHARED = 8  # hits that a track may have of earlier ones
SCATTER_HITS = 6  # that a track's scatter is averaged over
ROOM_PER_HIT = 8  # in the list of all candidates' hits, which usually needs 1
LOOK_AHEAD = 3  # seeds
NO_LOGIT = float32(-1e9)
SCORING_WORK = 50  # a network's answer takes as long as testing so many hits against a window
MAX_WORK = 4_000_000_000  # in one event: a few seconds
TOO_DENSE = -1


class SweepRules(NamedTuple):
    """All that was learned. `windows` (2, 2) has the angles across and along w, for a third hit and for later ones."""

    neighbourhoods: Neighbourhoods
    sweeps: Array
    windows: Array
    partner_weights: Array
    next_hit_weights: Array
    reach: int
    least_step: float
    traits: Traits


class SweepState(NamedTuple):
    """Of each hit: whether a sure track has it, and the last trail that had it.

    After the `counters` comes scratch space, for a sweep's seeds, a window's hits and a seed's partners.
    """

    free: FreeHits
    trail: FollowedHits
    is_taken: Array
    last_trail: Array
    counters: Array
    seeds: Array
    in_window: Array
    partner: Array
    partner_logit: Array
    partner_log: CandidateLog
    next_hit_log: CandidateLog


class SweptEvent(NamedTuple):
    """The batch's table of `hits` and each one's `voxel`, with the `starts` of one event's voxels among them."""

    hits: Array
    voxel: Array
    starts: Array


@kernel
def sweep_events(
    found: Pieces, state: SweepState, hits: Array, voxel: Array, key_starts: Array, rules: SweepRules
) -> int:
    """Returns the number of pieces, or `TOO_DENSE`."""
    voxels = len(rules.neighbourhoods.order)
    found.starts[0] = 0
    count = 0
    for first_key in range(0, len(key_starts) - 1, voxels):
        event = SweptEvent(hits, voxel, key_starts[first_key : first_key + voxels + 1])
        room = found.starts[count] + ROOM_PER_HIT * (event.starts[-1] - event.starts[0])
        state.counters[WORK] = 0
        for number in range(len(rules.sweeps)):
            list_free(state.free, hits, event.starts, state.is_taken, state.in_window)
            seeds = _list_seeds(state, rules.neighbourhoods.order)
            for i in range(seeds):
                seed = np.uint32(state.seeds[i])
                upcoming = np.uint32(state.seeds[min(i + LOOK_AHEAD, seeds - 1)])
                expect(rules.neighbourhoods, HEADINGS + number, voxel[upcoming])
                if not state.is_taken[seed]:
                    count = _seed(found, count, room, state, event, seed, number, rules)
                if state.counters[WORK] > MAX_WORK:
                    return TOO_DENSE
    return count


@kernel
def _list_seeds(state: SweepState, order: Array) -> int:
    starts = state.free.starts
    count = 0
    for voxel in order:
        for slot in range(np.uint32(starts[np.uint32(voxel)]), np.uint32(starts[np.uint32(voxel + 1)])):
            state.seeds[np.uint32(count)] = state.free.hit[slot]
            count += 1
    return count


@kernel
def _seed(
    found: Pieces,
    count: int,
    room: int,
    state: SweepState,
    event: SweptEvent,
    seed: int,
    number: int,
    rules: SweepRules,
) -> int:
    """Adds the tracks that begin with this hit, up to the first that is sure. Only the last sweep adds others."""
    hits = event.hits
    sweep = rules.sweeps[number]
    links = rules.neighbourhoods
    row = (HEADINGS + number) * len(links.order) + event.voxel[seed]
    near, tried = partners(state.in_window, state.free, links, row, hits, seed, sweep[IMPACT], sweep[DELAY])
    state.counters[WORK] += tried + SCORING_WORK * near
    choices = 0
    for i in range(near):
        hit = np.uint32(state.free.hit[np.uint32(state.in_window[i])])
        state.partner[np.uint32(choices)] = hit
        choices += (hit != seed) & (not state.is_taken[hit])
    if not choices:
        return count
    logits = state.partner_logit[:choices]
    weights = rules.partner_weights
    score_partners(
        logits, state.partner, tried, sweep[IMPACT], hits, seed, weights, rules.traits, state.partner_log
    )

    for _ in range(min(int(sweep[PARTNERS]), choices)):
        best, logit = _take_highest(logits)
        if logit < sweep[LEAST_PARTNER]:
            break
        size, surest = _follow(state, event, seed, state.partner[best], logit, rules)
        is_sure = surest > sweep[SURE]
        first = found.starts[count]
        if size < MIN_HITS or not (is_sure or number == len(rules.sweeps) - 1) or first + size > room:
            continue
        for i in range(size):
            found.hit[first + i] = state.trail.hit[i]
            found.logit[first + i] = state.trail.logit[i]
            state.is_taken[np.uint32(state.trail.hit[i])] |= is_sure
        count += 1
        found.starts[count] = first + size
        if is_sure:
            break
    return count


@kernel
def _take_highest(logits: Array) -> tuple[int, float]:
    best = 0
    highest = NO_LOGIT
    for i in range(len(logits)):
        best = i if logits[i] > highest else best
        highest = max(highest, logits[i])
    logits[best] = NO_LOGIT
    return best, highest


@kernel
def _follow(
    state: SweepState, event: SweptEvent, seed: int, partner: int, logit: float, rules: SweepRules
) -> tuple[int, float]:
    """Fills the trail. Returns its size, and the logit that it is a new track."""
    trail = state.trail
    state.counters[TRAILS] += 1
    _put(state, 0, seed, logit, 0.0)
    _put(state, 1, partner, logit, 0.0)
    size = 2
    shared = 0
    surest = NO_LOGIT
    scatter = 0.0
    for way in range(2):
        while shared < MOST_SHARED:
            hit, logit, missed = _next_hit(state, event, size, scatter, rules)
            if hit == NO_HIT:
                break
            if size == 2:
                _put(state, 0, seed, logit, missed)
                _put(state, 1, partner, logit, missed)
            _put(state, size, hit, logit, missed)
            size += 1
            scatter += (missed - scatter) / float32(min(size - 2, SCATTER_HITS))
            shared += state.is_taken[np.uint32(hit)]
            if size == MIN_HITS or not state.is_taken[np.uint32(hit)]:
                surest = max(surest, logit)
        if size < MIN_HITS or way:
            break
        _turn(trail, size)
        # Only one triplet vouched for the seed's first hit, so it must be found again from the other side.
        if size > MIN_HITS and shared < MOST_SHARED:
            size -= 1
            state.last_trail[seed] = 0
            for i in range(size - 2, size):
                trail.logit[i] = max(trail.logit[i], trail.logit[size - 3])
    return size, surest


@kernel
def _next_hit(
    state: SweepState, event: SweptEvent, size: int, scatter: float, rules: SweepRules
) -> tuple[int, float, float]:
    hits, voxel, starts = event
    trail = state.trail
    neighbourhoods = rules.neighbourhoods
    tip = np.uint32(trail.hit[size - 1])
    at = np.uint32(voxel[tip])
    number = heading(neighbourhoods.axes, at, step_xyz(hits, trail.hit[size - 2], tip))
    row = number * len(neighbourhoods.order) + at
    curve, behind = way_on(hits, trail, size, rules.reach, rules.traits)
    window = rules.windows[min(size - 2, 1)]
    near, tried = on_the_way(state.in_window, hits, starts, neighbourhoods, row, curve, window[0], window[1])
    state.counters[WORK] += tried + SCORING_WORK * near
    choices = 0
    for i in range(near):
        hit = np.uint32(state.in_window[i])
        if state.last_trail[hit] != state.counters[TRAILS]:
            state.in_window[np.uint32(choices)] = hit
            expect(neighbourhoods, number, voxel[hit])
            choices += 1
    if not choices:
        return NO_HIT, 0.0, 0.0
    return best_next_hit(
        state.in_window[:choices],
        tried,
        hits,
        state.is_taken,
        trail,
        size,
        scatter,
        curve,
        behind,
        min(rules.least_step, LEAST_THIRD) if size == 2 else rules.least_step,
        rules.next_hit_weights,
        rules.traits,
        state.next_hit_log,
    )


@kernel
def _put(state: SweepState, place: int, hit: int, logit: float, missed: float) -> None:
    state.trail.hit[np.uint32(place)] = hit
    state.trail.logit[np.uint32(place)] = logit
    state.trail.missed[np.uint32(place)] = missed
    state.last_trail[np.uint32(hit)] = state.counters[TRAILS]


@kernel
def _turn(trail: FollowedHits, size: int) -> None:
    for i in range(size // 2):
        j = size - 1 - i
        trail.hit[i], trail.hit[j] = trail.hit[j], trail.hit[i]
        trail.logit[i], trail.logit[j] = trail.logit[j], trail.logit[i]
        trail.missed[i], trail.missed[j] = trail.missed[j], trail.missed[i]
