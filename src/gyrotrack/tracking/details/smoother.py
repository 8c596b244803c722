"""Each track's state at each of its hits, from all its other hits.

One Kalman filter runs inwards and one outwards. At a hit, the first has seen only the hits beyond it and the second
only those before, so their predictions a and b are independent, and combine as

    x = a + K (b - a),        C = A - K A,        K = A (A + B)⁻¹.

A hit's residual from x is unbiased. The filters are `fit/kalman.py`'s, run by torch on all tracks at once.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gyrotrack.kernels.launch import for_torch
from gyrotrack.tracking.fit import kalman
from gyrotrack.tracking.fit.kalman import Surface, TrackState


class HitsByTrack(NamedTuple):
    """Track t has `sizes[t]` hits from `starts[t]` on, innermost first, in `xyz` (n, 3) and `surfaces` (n,).

    Its `seed` (t, 4) is a helix at the outermost, and `middle` (t,) the surface halfway along. `losses` (n,) are
    those of an electron's `radiation`.
    """

    starts: Tensor
    sizes: Tensor
    xyz: Tensor
    surfaces: Tensor
    seed: Tensor
    middle: Tensor
    losses: Tensor


class TrackStates(NamedTuple):
    """A `TrackState` in each row of `values` (n, 7), and the `covariance` (n, 5, 5) of each."""

    values: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, state: Any, covariance: tuple) -> "TrackStates":
        return cls(torch.stack(state, 1), torch.stack([torch.stack(row, 1) for row in covariance], 1))

    @property
    def state(self) -> Any:
        """One `TrackState` whose fields are (n,) tensors."""
        return TrackState(*self.values.T)

    def take(self, rows: Tensor) -> "TrackStates":
        return TrackStates(self.values[rows], self.covariance[rows])

    def put(self, rows: Tensor, new: "TrackStates") -> None:
        self.values[rows] = new.values
        self.covariance[rows] = new.covariance

    def propagated(self, xyz: Tensor, here: Tensor, there: Tensor) -> "TrackStates":
        step = (xyz[:, 0], xyz[:, 1], Surface(*here.T), Surface(*there.T))
        return TrackStates.of(*for_torch(kalman.propagate)(*self._as_tuples(), *step))

    def updated(self, xyz: Tensor, surfaces: Tensor) -> tuple["TrackStates", Tensor]:
        """With these hits filtered, and their χ²."""
        state, covariance, chi2, _ = for_torch(kalman.update)(
            *self._as_tuples(), xyz.T, surface_columns(surfaces), 1.0
        )
        return TrackStates.of(state, covariance), chi2

    def across_material(
        self, surfaces: Tensor, seed_bend: Tensor, bend_at_1_gev: float, mass2: float, outwards: bool
    ) -> "TrackStates":
        surface = surface_columns(surfaces)
        if outwards:
            surface = surface._replace(energy_loss=-surface.energy_loss)
        return TrackStates.of(
            *for_torch(kalman.cross_material)(
                *self._as_tuples(), surface, seed_bend, bend_at_1_gev, mass2, 1.0
            )
        )

    def radiating(self, bend_sigma: Tensor) -> "TrackStates":
        state, covariance = self._as_tuples()
        return TrackStates.of(state, for_torch(kalman.radiate)(covariance, bend_sigma))

    def _as_tuples(self) -> tuple[TrackState, tuple]:
        return self.state, tuple(tuple(row) for row in self.covariance.permute(1, 2, 0))


def surface_columns(surfaces: Tensor) -> Any:
    """One `Surface` whose fields are the (n,) columns."""
    return Surface(*surfaces.T)


def unbiased_states(hits: HitsByTrack, bend_at_1_gev: float, mass2: float) -> tuple[TrackStates, Tensor]:
    """At each hit, as the track leaves its layer; and the size of each seed's bend."""
    outermost = hits.starts + hits.sizes - 1
    start = TrackStates.of(
        *for_torch(kalman.start)(hits.xyz[outermost].T, hits.seed.T, Surface(*hits.middle.T))
    )
    seed_bend = start.state.bend.abs()

    from_beyond = _empty(len(hits.xyz))
    current = TrackStates(start.values.clone(), start.covariance.clone())
    for tracks, previous, rows in _steps(hits.sizes, outermost, -1):
        states = current.take(tracks).propagated(hits.xyz[rows], hits.surfaces[previous], hits.surfaces[rows])
        from_beyond.put(rows, states)
        states, _ = states.updated(hits.xyz[rows], hits.surfaces[rows])
        states = states.radiating(hits.losses[rows] * seed_bend[tracks])
        current.put(
            tracks,
            states.across_material(
                hits.surfaces[rows], seed_bend[tracks], bend_at_1_gev, mass2, outwards=False
            ),
        )

    # The way back starts where the way in ended, but knows as little as that did at its start.
    from_before = _empty(len(hits.xyz))
    current = current._replace(covariance=start.covariance)
    for tracks, previous, rows in _steps(hits.sizes, hits.starts, 1):
        states = current.take(tracks).propagated(hits.xyz[rows], hits.surfaces[previous], hits.surfaces[rows])
        states = states.across_material(
            hits.surfaces[rows], seed_bend[tracks], bend_at_1_gev, mass2, outwards=True
        )
        states = states.radiating(hits.losses[rows] * seed_bend[tracks])
        from_before.put(rows, states)
        current.put(tracks, states.updated(hits.xyz[rows], hits.surfaces[rows])[0])
    return _combined(from_beyond, from_before), seed_bend


def _empty(count: int) -> TrackStates:
    return TrackStates(
        torch.empty(count, 7, dtype=torch.float64), torch.empty(count, 5, 5, dtype=torch.float64)
    )


def _steps(sizes: Tensor, first: Tensor, direction: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The tracks that have a further hit, and the rows of their previous hits and of those."""
    for step in range(int(sizes.max()) if len(sizes) else 0):
        tracks = (sizes > step).nonzero()[:, 0]
        yield tracks, first[tracks] + direction * max(step - 1, 0), first[tracks] + direction * step


def _combined(first: TrackStates, second: TrackStates) -> TrackStates:
    a = first.state
    b = second.state
    ahead = (b.x - a.x) * a.tx + (b.y - a.y) * a.ty
    difference = [
        (b.y - a.y) * a.tx - (b.x - a.x) * a.ty,
        torch.atan2(a.tx * b.ty - a.ty * b.tx, a.tx * b.tx + a.ty * b.ty),
        b.bend - a.bend,
        b.z - a.z - ahead * b.slope,
        b.slope - a.slope,
    ]
    gain = torch.linalg.solve_ex(first.covariance + second.covariance, first.covariance).result.mT
    offset, turn, bend, z, slope = (gain @ torch.stack(difference, 1)[:, :, None])[:, :, 0].T
    state: Any = TrackState(
        x=a.x - offset * a.ty,
        y=a.y + offset * a.tx,
        z=a.z + z,
        tx=a.tx * turn.cos() - a.ty * turn.sin(),
        ty=a.ty * turn.cos() + a.tx * turn.sin(),
        slope=a.slope + slope,
        bend=a.bend + bend,
    )
    covariance = gain @ second.covariance  # equal to A - K A, without its cancellation
    return TrackStates(torch.stack(state, 1), (covariance + covariance.mT) / 2)
