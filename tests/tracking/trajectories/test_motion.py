"""A helix step and its Jacobian, against a numerical solution of the Lorentz force."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

from gyrotrack.kernels.launch import kernel, run
from gyrotrack.tracking.trajectories.motion import CURVATURE_PER_TESLA, FreeState, helix_step, row_of

PATH_MM = 300.0


@kernel
def _step(table):
    state = FreeState(row_of(table, 0), row_of(table, 1), row_of(table, 2), row_of(table, 3), table[5, 0])
    return helix_step(state, table[5, 1], row_of(table, 4))


def flown(point, direction, qop, field, plane=None):
    """After `PATH_MM`, or where it meets a `plane` (point, normal)."""

    def force(_, y):
        return np.r_[y[3:], CURVATURE_PER_TESLA * qop * np.cross(y[3:], field)]

    events = None if plane is None else lambda _, y: (y[:3] - plane[0]) @ plane[1]
    start, end = np.r_[point, direction / np.linalg.norm(direction)], PATH_MM * (1.1 if plane else 1)
    solved = solve_ivp(force, (0, end), start, "DOP853", events=events, rtol=1e-13, atol=1e-13)
    return (solved.y_events[0][0] if plane else solved.y[:, -1]).reshape(2, 3)


@pytest.mark.parametrize("seed", range(3))
def test_a_step_and_its_derivatives_follow_the_lorentz_force(seed):
    rng = np.random.default_rng(seed)
    u, v, t = Rotation.from_rotvec(rng.normal(size=3)).as_matrix()
    point, field, qop = (
        rng.normal(0, 100, 3),
        Rotation.from_rotvec(rng.normal(size=3)).apply([0, 0, 2.0]),
        -2.3,
    )
    state, jacobian = run(_step, np.array([point, t, u, v, field, [qop, PATH_MM, 0]]))
    np.testing.assert_allclose([state.point, state.t], flown(point, t, qop, field), atol=1e-5)

    def moved(error):
        start = point + error[0] * u + error[1] * v, t + error[2] * u + error[3] * v
        return (
            flown(*start, qop + error[4], field, (state.point, state.t)) @ np.c_[state.u, state.v]
        ).ravel()

    numerical = np.column_stack([(moved(step) - moved(-step)) / 2e-4 for step in 1e-4 * np.eye(5)])
    np.testing.assert_allclose(jacobian, numerical, rtol=0.002, atol=1e-5)
