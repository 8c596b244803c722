"""One run of the Kalman filter over each track's hits, along the flight or against it.

A hit that is far off is left out. Where several in a row are, the filter has lost the track, at a kink or through a
wrong hit among its first, and it starts afresh. So a sweep against the flight ends with the track's first consistent
piece, whatever became of the particle later.
"""

import math
from typing import NamedTuple

import numpy as np

from gyrotrack.kernels.launch import Array, kernel, run
from gyrotrack.kernels.threads import parallel
from gyrotrack.tracking.trajectories.apparatus import LearnedApparatus
from gyrotrack.tracking.trajectories.kalman import HIT, REFERENCE, Estimate, StepTape, carry, update
from gyrotrack.tracking.trajectories.motion import FreeState, count_below, facing, row_of

OUTLIER_CHI2 = 25.0  # of a hit's two coordinates; 4 in a million good hits are above it
LOST_AFTER = 3  # outliers in a row, and one more for every `LONG_PIECE` hits before them, up to twice as many
LONG_PIECE = 8  # hits: so many are worth starting afresh for, however many came before
# The errors at the start, far wider than a fit's, so that the hits behind the guess are not counted twice.
START_OFFSET = 0.02  # of the detector's size
START_ANGLE_RAD = 0.3
START_QOP = 3.0  # times the usual q/p, beside the guess's own size
TRACKS_PER_THREAD = 64
NO_TAPE = StepTape.blank(0)


class OrderedTracks(NamedTuple):
    """Hits in the order of flight. Track i has the rows `starts[i]:starts[i + 1]`."""

    starts: Array
    rows: Array  # (n,) among the hits as they were given
    points: Array  # (n, 3)
    layers: Array  # (n,)
    guesses: Array  # (n, 4) the direction and q/p at each; a sweep leaves its own there
    outlier: Array  # (n,) a sweep does not start from these, and leaves its own verdict

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def take(self, tracks: np.ndarray, most: int | None = None) -> "OrderedTracks":
        """Copies of some tracks, each with up to its first `most` hits."""
        sizes = self.sizes[tracks].clip(max=most)
        starts = np.append(0, sizes.cumsum())
        rows = np.repeat(self.starts[tracks] - starts[:-1], sizes) + np.arange(starts[-1])
        return OrderedTracks(starts, *(column.take(rows, 0) for column in self[1:]))


class Swept(NamedTuple):
    """Each track at the end of its sweep."""

    frame: Array  # (t, 4, 3) the point, and t, u and v
    qop: Array
    inverse_p: Array  # by which it scattered last
    covariance: Array  # (t, 5, 5)
    chi2: Array  # of the hits that are used
    used: Array  # how many those are; 0 if the fit failed
    cost: Array  # -2 log likelihood of all its hits
    steps: Array  # its rows on a tape


def sweep(
    apparatus: LearnedApparatus,
    tracks: OrderedTracks,
    inverse_p: np.ndarray,
    mass2: float,
    targets: np.ndarray | None = None,
    kind: int = HIT,
    is_true: np.ndarray | None = None,
    tape: StepTape = NO_TAPE,
    tape_starts: np.ndarray | None = None,
) -> Swept:
    """Along the flight, or if there are `targets` (t, 3) of some `kind`, against it and on to those.

    `inverse_p` (t,) is 1 / p at the start. The filter's own takes its place, except where it `is_true` (t,).
    """
    count = len(inverse_p)
    out = Swept(
        *(np.zeros((count, *shape)) for shape in ((4, 3), (), (), (5, 5), ())),
        *(np.zeros(count, dtype) for dtype in (np.int64, np.float64, np.int64)),
    )
    arguments = (
        apparatus.typed(),
        tracks,
        np.ascontiguousarray(inverse_p, np.float64),
        np.zeros(count, bool) if is_true is None else is_true,
        np.array([mass2], np.float64),
        np.zeros((count, 3)) if targets is None else np.ascontiguousarray(targets, np.float64),
        kind,
        tape,
        np.zeros(count + 1, np.int64) if tape_starts is None else tape_starts,
        out,
    )
    parallel(lambda first, stop: run(_sweep_range, first, stop, *arguments), count, TRACKS_PER_THREAD)
    return out


@kernel
def _start(
    apparatus: LearnedApparatus, tracks: OrderedTracks, hit: int, inverse_p: float, row: int
) -> Estimate:
    zero, one = np.float64(0), np.float64(1)
    direction, qop = row_of(tracks.guesses, hit), tracks.guesses[hit, 3]
    near_u = (one, zero, zero) if abs(direction[0]) < 0.7 else (zero, one, zero)
    offset = (START_OFFSET * apparatus.size_mm) ** 2
    covariance = (
        (offset, zero, zero, zero, zero),
        (zero, offset, zero, zero, zero),
        (zero, zero, START_ANGLE_RAD**2, zero, zero),
        (zero, zero, zero, START_ANGLE_RAD**2, zero),
        (zero, zero, zero, zero, qop * qop + (START_QOP * apparatus.usual_qop) ** 2),
    )
    state = facing(row_of(tracks.points, hit), direction, near_u, qop)
    return Estimate(state, covariance, inverse_p, tracks.layers[hit], row)


@kernel
def _with_own_momentum(estimate: Estimate) -> Estimate:
    """The filter's q/p sets the scattering once it is good to 3%, or is clearly another."""
    size, variance = abs(estimate.state.qop), estimate.covariance[4][4]
    inverse_p = estimate.inverse_p
    if variance > 0.0 and max(0.03 * size, abs(size - inverse_p) / 4.0) ** 2 > variance:
        inverse_p = math.sqrt(size * size + variance)
    return Estimate(estimate.state, estimate.covariance, inverse_p, estimate.layer, estimate.row)


@kernel
def _layer_beyond(apparatus: LearnedApparatus, target: tuple, layer: int) -> int:
    """The first layer that is not crossed on the way from `layer` to a point."""
    depth = math.sqrt(target[0] * target[0] + target[1] * target[1]) if apparatus.barrel else target[2]
    below = count_below(apparatus.places, depth)
    return below - 1 if below <= layer else below


@kernel
def _sweep_range(
    first: int,
    stop: int,
    apparatus: LearnedApparatus,
    tracks: OrderedTracks,
    inverse_p: Array,
    is_true: Array,
    mass2: Array,
    targets: Array,
    last_kind: int,
    tape: StepTape,
    tape_starts: Array,
    out: Swept,
) -> None:
    sense = 1 if last_kind == HIT else -1
    for i in range(first, stop):
        size = tracks.starts[i + 1] - tracks.starts[i]
        if size == 0:
            continue
        begin = tracks.starts[i] if sense > 0 else tracks.starts[i + 1] - 1
        tape_start, tape_end = tape_starts[i], tape_starts[i + 1]
        can_spare = size > (4 if apparatus.usual_qop > 0.0 else 3)  # or no χ² would be left to show a fault
        estimate = _start(apparatus, tracks, begin, inverse_p[i], tape_start)
        chi2 = cost = np.float64(0)
        used = misses = n = last_used = 0
        while n < size + (sense < 0):  # each hit is tried twice at most
            hit = begin + sense * min(n, size - 1)
            n += 1
            kind, target, layer = HIT, row_of(tracks.points, hit), tracks.layers[hit]
            if n > size:
                kind, target = last_kind, row_of(targets, i)
                layer = _layer_beyond(apparatus, target, estimate.layer)
            elif used < 3 and tracks.outlier[hit]:
                continue
            elif used == 0:
                estimate = _start(apparatus, tracks, hit, estimate.inverse_p, tape_start)
            there, arrived = carry(
                apparatus,
                estimate,
                target,
                kind,
                layer,
                sense,
                mass2[0],
                last_kind == REFERENCE,
                tape,
                tape_end,
            )
            if n > size:
                estimate, used = there, used * arrived
                break
            there, excess, determinant = update(apparatus, there, target, tape, tape_end * arrived)
            cost += math.log(determinant) + (min(excess, OUTLIER_CHI2) if can_spare else excess)
            tracks.outlier[hit] = not arrived or (can_spare and excess > OUTLIER_CHI2)
            if not tracks.outlier[hit]:
                estimate = there if is_true[i] else _with_own_momentum(there)
                chi2, used, misses, last_used = chi2 + excess, used + 1, 0, n
                for k in range(3):
                    tracks.guesses[hit, k] = there.state.t[k]
                tracks.guesses[hit, 3] = there.state.qop
                continue
            misses += 1
            patience = LOST_AFTER + min(used // LONG_PIECE, LOST_AFTER)
            is_lost = misses == patience or (n == size and misses < patience)
            if is_lost and used > 0 and size - last_used >= min(used, LONG_PIECE):
                for again in range(last_used, n):
                    tracks.outlier[begin + sense * again] = False
                chi2, used, misses, n = np.float64(0), 0, 0, last_used
        _store(out, i, estimate.state, estimate.covariance)
        out.inverse_p[i] = estimate.inverse_p
        out.chi2[i], out.used[i], out.cost[i], out.steps[i] = chi2, used, cost, estimate.row - tape_start


@kernel
def _store(out: Swept, i: int, state: FreeState, covariance: tuple) -> None:
    out.qop[i] = state.qop
    for k in range(3):
        out.frame[i, 0, k], out.frame[i, 1, k] = state.point[k], state.t[k]
        out.frame[i, 2, k], out.frame[i, 3, k] = state.u[k], state.v[k]
    for a in range(5):
        for b in range(5):
            out.covariance[i, a, b] = covariance[a][b]
