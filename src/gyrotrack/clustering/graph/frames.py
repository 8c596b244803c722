"""What the networks see: points without their azimuth, and pairs in the first point's frame at several scales."""

import math

import torch
from torch import Tensor

from gyrotrack.clustering.graph.inputs import Inputs

# In units of a column's spread. A signed logarithm is linear below its scale, and turns ratios into sums above.
POINT_SCALES, STEP_SCALES, SLOPE_SCALES = (0.02, 2.0), (0.002, 0.03, 0.5), (0.03, 1.0)
MASS_SCALE = 1e-4  # of the squared typical momentum
SHORTEST = 1e-4  # keeps the direction between coincident points finite


def signed_logs(x: Tensor, scales: tuple[float, ...]) -> list[Tensor]:
    size = x.abs()
    return [(size / scale).add_(1).log_().copysign_(x) for scale in scales]


def cylindrical(inputs: Inputs, scaled: Tensor) -> tuple[Tensor, Tensor]:
    """(k, n) coordinates and (n,) azimuths. A declared rotation's radius comes first; without one φ is 0."""
    rest = scaled.T[inputs.places([name for name in inputs.coordinates if name not in inputs.rotation])]
    if not inputs.rotation:
        return rest, scaled.new_zeros(len(scaled))
    x, y = scaled.T[inputs.places(inputs.rotation)]
    return torch.cat([x.hypot(y)[None], rest]), y.atan2(x)


class Frames:
    """Describes the `scaled` (n, columns) points. Nothing here changes under a declared rotation."""

    def __init__(self, inputs: Inputs, scaled: Tensor) -> None:
        self.inputs = inputs
        local, phi = cylindrical(inputs, scaled)
        features, momentum = scaled.T[len(inputs.coordinates) :].tensor_split([len(inputs.features)])
        described = torch.cat(signed_logs(torch.cat([local, features]), POINT_SCALES))
        parts = [described, local, phi[None], momentum]
        self.points = described.T.contiguous()
        self._table, self._heights = torch.cat(parts).T.contiguous(), [len(part) for part in parts]

    def pairs(self, first: Tensor, second: Tensor) -> Tensor:
        """(m, features) for the points `second` (m,), each as seen from `first` (m,)."""
        (seen_a, a, phi_a, p_a), (seen_b, b, phi_b, p_b) = (
            self._table.index_select(0, end).T.contiguous().split(self._heights) for end in (first, second)
        )
        step = straight = b - a
        parts = [seen_a, seen_b, (seen_b - seen_a)[: len(seen_a) // len(POINT_SCALES)]]
        if self.inputs.rotation:
            turn = (phi_b - phi_a + math.pi).remainder(2 * math.pi) - math.pi
            in_plane = torch.cat([b[:1] * turn.cos() - a[:1], b[:1] * turn.sin()])
            straight, step = torch.cat([in_plane, step[1:]]), torch.cat([in_plane, step, turn])
            across = _length(in_plane)
            parts += [in_plane / across, across.log()]
        length = _length(straight)
        parts += [length.log(), *signed_logs(step, STEP_SCALES), *signed_logs(step / length, SLOPE_SCALES)]
        if self.inputs.momentum:
            parts += signed_logs(mandelstam(p_a, p_b), (MASS_SCALE, 1.0))
        return torch.cat(parts).T


def _length(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(0, keepdim=True) + SHORTEST**2).sqrt()


def mandelstam(p: Tensor, q: Tensor) -> Tensor:
    """(2, m): s = (p + q)² and t = (p - q)² of (4, m) momenta with the energy last."""
    squares = torch.stack([p + q, p - q]).double().square()
    return (squares[:, 3] - squares[:, :3].sum(1)).float()


def feature_counts(inputs: Inputs) -> tuple[int, int]:
    """How many numbers describe a point, and a pair."""
    frames, only = Frames(inputs, torch.zeros(1, len(inputs.columns))), torch.zeros(1, dtype=torch.int64)
    return frames.points.shape[1], frames.pairs(only, only).shape[1]
