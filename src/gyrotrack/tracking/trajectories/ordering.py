"""Each track's hits in the order of flight, with a first guess of its direction and q/p at each.

Along an axis, the order is that of z. In a barrel it is that of the angle about the track's own circle. A looper
passes each angle several times, so a track whose z jumps about in that order gets a second one, in which z counts
the turns. The filter then says which is right. A track starts at the end that is nearer to the source.
"""

import numpy as np

from gyrotrack.core.angles import wrap_angle
from gyrotrack.tracking.trajectories.apparatus import LearnedApparatus, Placement
from gyrotrack.tracking.trajectories.motion import CURVATURE_PER_TESLA
from gyrotrack.tracking.trajectories.sweeps import OrderedTracks

SAME_ARC_RAD = 1.0  # hits that are further apart on their circle may be on different turns
CLEAR_RISE = 6.0  # errors of z: a step that is no accident of the measurement


def order_tracks(
    apparatus: LearnedApparatus, placement: Placement, points: np.ndarray, track: np.ndarray, tracks: int
) -> tuple[OrderedTracks, np.ndarray]:
    """The hits at `points` (n, 3) by `track` (n,). After those come second orders, whose tracks are returned too."""
    order = np.lexsort((*points.T, track))  # by z, and never by row
    points, track = points.take(order, 0), track[order]
    loopers = np.zeros(0, np.int64)
    if apparatus.barrel:
        rows, track, guesses, loopers = _around(apparatus, points, track, tracks)
        order, points = order[rows], points.take(rows, 0)
    starts = np.append(0, np.bincount(track, minlength=tracks + len(loopers)).cumsum())
    rows, first, last = np.arange(len(track)), starts[track], starts[track + 1] - 1
    if not apparatus.barrel:
        chords = points[np.minimum(rows + 1, last)] - points[np.maximum(rows - 1, first)]
        chords[chords[:, 2] <= 0] = 0, 0, 1
        guesses = np.column_stack(
            [chords / np.linalg.norm(chords, axis=1, keepdims=True), np.zeros(len(rows))]
        )

    remoteness = np.zeros(len(rows))
    if apparatus.barrel or placement.two_way:
        remoteness += points[:, 0] ** 2 + points[:, 1] ** 2
    if apparatus.barrel:
        remoteness += (points[:, 2] - placement.source_mm) ** 2
    backwards = remoteness[last] < remoteness[first]
    guesses[backwards] *= -1
    rows = np.where(backwards, first + last - rows, rows)
    points, guesses = points.take(rows, 0), guesses.take(rows, 0)
    return OrderedTracks(
        starts, order[rows], points, apparatus.layers_of(points), guesses, np.zeros(len(rows), bool)
    ), loopers


def circles(xy: np.ndarray, track: np.ndarray, tracks: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each track's curvature (t,), and each hit's angle (n,) and outward normal (n,), as a complex number.

    This is Taubin's algebraic fit, a (x² + y²) + b x + c y + d = 0, which holds for a line too. It is done twice, the
    second time with less weight on hits that were far off. The angle is 0 in the middle of the arc.
    """
    weight = np.ones(len(xy))
    for _ in range(2):
        weight /= np.bincount(track, weight, tracks)[track]
        x, y = (each - np.bincount(track, weight * each, tracks)[track] for each in xy.T)
        square = x * x + y * y
        spread = np.sqrt(np.bincount(track, weight * square, tracks)) + 1e-12
        terms = (square / spread[track] - spread[track]) / 2, x, y
        moments = np.zeros((tracks, 3, 3))
        for i, k in zip(*np.tril_indices(3), strict=True):
            moments[:, i, k] = np.bincount(track, weight * terms[i] * terms[k], tracks)
        best = np.linalg.eigh(moments)[1][:, :, 0]
        a, b, c = (best * np.where(best[:, :1] < 0, -1, 1)).T
        miss2 = (a[track] * terms[0] + b[track] * x + c[track] * y) ** 2
        weight = 1 / (1 + miss2 / (np.bincount(track, weight * miss2, tracks)[track] + 1e-18)) ** 2
    curvature = np.maximum(a, 1e-9) / spread
    middle = (b + 1j * c)[track]
    normal = middle + curvature[track] * (x + 1j * y)
    return curvature, np.angle(normal * middle.conj()), np.exp(1j * np.angle(normal))


def _around(
    apparatus: LearnedApparatus, points: np.ndarray, track: np.ndarray, tracks: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """From hits by z: the rows, tracks and guesses of both orders, anticlockwise, and the tracks with a second."""
    curvature, angle, normal = circles(points[:, :2], track, tracks)
    z = points[:, 2]
    clear_mm = CLEAR_RISE * np.sqrt(np.median(apparatus.errors[:, 2, 2]))
    by_angle = np.lexsort((angle, track))
    jumps = np.maximum(np.abs(_steps(z[by_angle], track)) - clear_mm, 0)
    is_looper = (
        np.bincount(track, jumps, tracks) > 1.2 * np.bincount(track, _steps(z, track), tracks) + clear_mm
    )
    loopers = np.flatnonzero(is_looper & apparatus.bends)

    rows = np.flatnonzero(is_looper[track] & apparatus.bends)
    second = np.searchsorted(loopers, track[rows])
    step = _steps(angle[rows], second)
    step = wrap_angle(step)
    sense = np.where(np.bincount(second, np.sign(step), len(loopers)) < 0, -1, 1)[second]
    is_new_turn = sense * step < np.where(_steps(z[rows], second) > clear_mm, 0, -SAME_ARC_RAD)
    unwound = np.cumsum(step + 2 * np.pi * sense * is_new_turn)
    by_turn = np.lexsort((unwound, second))

    rows, angle = np.append(by_angle, rows[by_turn]), np.append(angle[by_angle], unwound[by_turn])
    track, curvature = np.append(track, tracks + second), np.append(curvature, curvature[loopers])
    step = _steps(angle, track)
    weight = np.where(step < SAME_ARC_RAD, 1, 1e-3)
    rise = np.bincount(track, weight * _steps(z[rows], track), len(curvature))
    dip = np.arctan2(rise * curvature, np.bincount(track, weight * step, len(curvature)))
    tesla = apparatus.field[0, 0, 2]
    qop = -curvature * np.cos(dip) / (CURVATURE_PER_TESLA * tesla) if tesla else np.zeros(len(dip))
    tangent = 1j * normal[rows] * np.cos(dip)[track]
    guesses = np.column_stack([tangent.real, tangent.imag, np.sin(dip)[track], qop[track]])
    return rows, track, guesses, loopers


def _steps(values: np.ndarray, track: np.ndarray) -> np.ndarray:
    """From the hit before, and 0 for a track's first."""
    steps = np.zeros(len(values))
    steps[1:] = np.where(track[1:] == track[:-1], values[1:] - values[:-1], 0)
    return steps
