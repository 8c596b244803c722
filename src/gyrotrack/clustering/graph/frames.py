"""The networks' input features: of single points, and of pairs as the first point sees the second.

Nothing is known of a cloud's physics, so nothing says which distances matter. Each quantity is therefore given
at several scales, as a signed logarithm: sign(x) log(1 + |x| / scale) is linear below its scale, and above it
turns ratios into differences. Azimuths enter only as differences, so a declared rotation changes no feature.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.core.angles import wrap_angle

# Scales are in a column's unit (`ColumnScaling`). Trained weights depend on them, and on the features' order.
POINT_SCALES = (0.02, 2.0)  # one that is logarithmic over a column's range, and one that is nearly linear
STEP_SCALES = (0.002, 0.03, 0.5)  # from a tracker's resolution to the size of a cloud
DIRECTION_SCALES = (0.03, 1.0)  # small angles, and all angles
INVARIANT_SCALES = (1e-4, 1.0)  # of the squared typical momentum: collinear pairs, and all pairs
SHORTEST = 1e-4  # keeps the direction between coincident points finite


def signed_logs(x: Tensor, scales: tuple[float, ...]) -> list[Tensor]:
    """sign(x) log(1 + |x| / scale) for each scale."""
    size = x.abs()
    return [(size / scale).add_(1).log_().copysign_(x) for scale in scales]


def cylindrical(roles: ColumnRoles, scaled: Tensor) -> tuple[Tensor, Tensor]:
    """(k, n) coordinates and (n,) azimuths. A declared rotation's radius comes first; without one φ is 0."""
    unrotated = scaled.T[roles.indices(roles.unrotated)]
    if not roles.rotation:
        return unrotated, scaled.new_zeros(len(scaled))
    x, y = scaled.T[roles.indices(roles.rotation)]
    radius = x.hypot(y)
    return torch.cat([radius[None], unrotated]), y.atan2(x)


class _EdgeEnds(NamedTuple):
    """One end of each of m edges. Every field is (its width, m)."""

    features: Tensor
    position: Tensor  # as from `cylindrical`
    phi: Tensor
    momentum: Tensor


class Frames:
    """The features of the `scaled` (n, columns) points: `points` (n, features), and `pairs` on demand."""

    def __init__(self, roles: ColumnRoles, scaled: Tensor) -> None:
        self.roles = roles
        position, phi = cylindrical(roles, scaled)
        other_columns = scaled.T[len(roles.coordinates) :]
        user_features, momentum = other_columns.tensor_split([len(roles.features)])
        is_present = (scaled.T[roles.indices(roles.optional)] != 0).float()
        features = torch.cat(signed_logs(torch.cat([position, user_features, is_present]), POINT_SCALES))
        self.points = features.T.contiguous()

        # One row for each point, so that an edge's end is one gather.
        fields = _EdgeEnds(features, position, phi[None], momentum)
        self._table = torch.cat(fields).T.contiguous()
        self._widths = [len(field) for field in fields]

    def _ends(self, points: Tensor) -> _EdgeEnds:
        return _EdgeEnds(*self._table.index_select(0, points).T.contiguous().split(self._widths))

    def pairs(self, first: Tensor, second: Tensor) -> Tensor:
        """(m, features) for the points `second` (m,), each as seen from `first` (m,)."""
        a, b = self._ends(first), self._ends(second)
        finest = len(a.features) // len(POINT_SCALES)
        log_ratios = (b.features - a.features)[:finest]
        features = [a.features, b.features, log_ratios]

        step = b.position - a.position
        cartesian_step = step
        if self.roles.rotation:
            delta_phi = wrap_angle(b.phi - a.phi)
            radial = b.position[:1] * delta_phi.cos() - a.position[:1]
            tangential = b.position[:1] * delta_phi.sin()
            in_plane = torch.cat([radial, tangential])
            in_plane_length = _length(in_plane)
            features += [in_plane / in_plane_length, in_plane_length.log()]
            cartesian_step = torch.cat([in_plane, step[1:]])
            step = torch.cat([in_plane, step, delta_phi])

        length = _length(cartesian_step)
        features.append(length.log())
        features += signed_logs(step, STEP_SCALES)
        features += signed_logs(step / length, DIRECTION_SCALES)
        if self.roles.momentum:
            features += signed_logs(mandelstam(a.momentum, b.momentum), INVARIANT_SCALES)
        return torch.cat(features).T


def _length(vectors: Tensor) -> Tensor:
    """(1, m) from (k, m)."""
    return (vectors.square().sum(0, keepdim=True) + SHORTEST**2).sqrt()


def mandelstam(p: Tensor, q: Tensor) -> Tensor:
    """(2, m): s = (p + q)² and t = (p - q)² of (4, m) momenta with the energy last."""
    squares = torch.stack([p + q, p - q]).double().square()
    return (squares[:, 3] - squares[:, :3].sum(1)).float()


class FeatureCounts(NamedTuple):
    """How many numbers describe a point, and a pair."""

    point: int
    pair: int


def feature_counts(roles: ColumnRoles) -> FeatureCounts:
    """Counted on a cloud of one point, so that they cannot disagree with `Frames`."""
    frames = Frames(roles, torch.zeros(1, len(roles.columns)))
    only_point = torch.zeros(1, dtype=torch.int64)
    return FeatureCounts(frames.points.shape[1], frames.pairs(only_point, only_point).shape[1])
