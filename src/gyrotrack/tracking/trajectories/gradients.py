"""What the tracks on a `StepTape` say about the detector. The filter is linear in small changes, so this is exact.

For the variances, a backward pass (the disturbance smoother of Durbin and Koopman) gives each step a vector r and a
matrix N, such that a noise Q added there has ∂ log L / ∂Q = (r rᵀ - N) / 2. Summed over all steps that share a
parameter, rᵀ Q r is the χ² that this noise explains, and tr N Q is what it should. Their ratio is the factor by
which the parameter is too small (the update of Fellner and Schall).

The field and the energy loss move the track itself. A forward pass carries their effect through the filter, which
gives the normal equations of a least-squares fit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gyrotrack.tracking.trajectories.apparatus import LearnedApparatus
from gyrotrack.tracking.trajectories.kalman import StepTape


class TapedTracks(NamedTuple):
    """Tracks' steps, and at each one's end its true state as a last measurement."""

    tape: StepTape
    first: np.ndarray  # (t,) rows
    steps: np.ndarray  # (t,) falling
    qop: np.ndarray  # (t,) the true one, or that from all its hits
    miss: np.ndarray  # (t, 5) the true state less the fitted one
    precision: np.ndarray  # (t, 5, 5) the inverse of the fitted one's covariance, or 0 without truth

    def by_step(self) -> Iterator[np.ndarray]:
        """The rows of the first step of all tracks, then of the second of those that have one, and so on."""
        for step in range(self.steps.max(initial=0)):
            yield self.first[: np.count_nonzero(self.steps > step)] + step


def _whole(jacobian: np.ndarray) -> np.ndarray:
    whole = np.zeros((len(jacobian), 5, 5))
    whole[:, :4] = jacobian
    whole[:, 4, 4] = 1
    return whole


def explained_noise(apparatus: LearnedApparatus, taped: TapedTracks) -> dict[str, np.ndarray]:
    """For each of the apparatus's variances, (2, its shape): what its noise explains, and what it should."""
    tape = taped.tape
    r, n = taped.precision @ taped.miss[:, :, None], taped.precision.copy()
    of_hit, of_state = np.zeros((2, len(tape.path), 2, 2)), np.zeros((2, len(tape.path), 4))
    for rows in reversed(list(taped.by_step())):
        live = slice(len(rows))
        gain, precision = tape.gain[rows], tape.precision[rows]
        pull = precision @ tape.residual[rows, :, None] - gain.mT @ r[live]
        n_gain = n[live] @ gain
        expected = precision + gain.mT @ n_gain
        of_hit[:, rows] = pull * pull.mT, expected
        r[live, :2] += pull
        n[live, :, :2] -= n_gain
        n[live, :2] -= n_gain.mT
        n[live, :2, :2] += expected
        for k, m in enumerate((r[live] * r[live].mT, n[live])):
            sums = m[:, 0, 0] + m[:, 1, 1], m[:, 0, 2] + m[:, 1, 3], m[:, 2, 2] + m[:, 3, 3], m[:, 4, 4]
            of_state[k, rows] = np.stack(sums, 1)
        jacobian = _whole(tape.jacobian[rows])
        r[live], n[live] = jacobian.mT @ r[live], jacobian.mT @ n[live] @ jacobian
        n[live] = (n[live] + n[live].mT) / 2  # or rounding would grow from step to step

    offset, mixed, angle, qop = np.moveaxis(of_state, 2, 0)
    thin, thick, of_qop = tape.noise.T
    in_gaps = thick * (offset * tape.path**2 / 3 + mixed * tape.path + angle)
    layers, at_hit = len(apparatus.places), tape.layer >= 0
    projection = tape.projection[at_hit]
    return {
        "errors": _sums(projection.mT @ of_hit[:, at_hit] @ projection, tape.layer[at_hit], layers),
        "thickness": _sums((thin * angle)[:, at_hit], tape.layer[at_hit], layers),
        "density": _sums(in_gaps, tape.gap, layers + 1),
        "unseen": (thin * angle)[:, tape.layer == -2].sum(1),
        "straggling": (of_qop * qop).sum(1),
    }


def _sums(values: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """(2, count, ...) from (2, n, ...)"""
    columns = np.moveaxis(values, 1, -1)
    sums = [np.bincount(keys, column, count) for column in columns.reshape(-1, max(len(keys), 1))]
    return np.moveaxis(np.reshape(sums, (*columns.shape[:-1], count)), -1, 1)


def normal_equations(
    apparatus: LearnedApparatus, taped: TapedTracks, terms: int
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the right side for a change of `field[:, :terms]`, flattened, and last of the energy loss."""
    tape, per_slab = taped.tape, 3 * terms
    unknowns = len(apparatus.field) * per_slab + 1
    effect = np.zeros((len(taped.first), 5, unknowns))
    matrix, right = np.zeros((unknowns, unknowns)), np.zeros(unknowns)

    def measure(seen: np.ndarray, precision: np.ndarray, residual: np.ndarray) -> None:
        weighted = (precision @ seen).reshape(-1, unknowns)
        matrix[:] += weighted.T @ seen.reshape(-1, unknowns)
        right[:] += residual.ravel() @ weighted

    for rows in taped.by_step():
        live = effect[: len(rows)]
        live[:, :4] = tape.jacobian[rows] @ live
        angles = (tape.terms[rows, None, :terms, None] * tape.per_field[rows, :, None]).reshape(
            -1, 2, per_slab
        )
        # Not the filter's own q/p, whose changes from step to step would pass for changes of the field.
        qop = taped.qop[: len(rows)]
        angles *= qop[:, None, None]
        moved = np.concatenate([angles * tape.path[rows, None, None] / 2, angles], 1)
        for slab in np.unique(tape.slab[rows]):
            inside = np.flatnonzero(tape.slab[rows] == slab)
            live[inside, :4, slab * per_slab : (slab + 1) * per_slab] += moved[inside]
        live[:, 4, -1] += qop * tape.per_loss[rows]
        hit = np.flatnonzero(tape.layer[rows] >= 0)
        seen = live[hit, :2]
        measure(seen, tape.precision[rows[hit]], tape.residual[rows[hit]])
        live[hit] -= tape.gain[rows[hit]] @ seen
    measure(effect, taped.precision, taped.miss)
    return matrix, right
