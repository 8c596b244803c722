"""Tracks as linear measurements of the errors in their hits' positions.

A reference track leaves the fitted perigee and never scatters. A hit's *residual* from it is two numbers, the
offset to its left and z. Together, a track's residuals r have the covariance

    V = measurement errors + Σ J Q Jᵀ,

summed over the kinks, with the variance Q, that it may get on each layer. J carries a kink on to the later hits.
The track's own five parameters count as a first kink of any size. So rᵀ V⁻¹ r is the χ² of the best track through
the hits, wherever they are moved, and no track has to be fitted again.

The beam line counts as a first hit, which measures only the offset.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gyrotrack.kernels.launch import for_torch
from gyrotrack.tracking.adaptation.alignment import BEAM_MM
from gyrotrack.tracking.details.smoother import TrackStates, surface_columns
from gyrotrack.tracking.fit import kalman
from gyrotrack.tracking.fit.kalman import AZIMUTH, SLOPE

# Far beyond what a track's parameters can be off by: in offset, azimuth, bend, z and slope.
FREE = (30.0, 0.3, 1e-3, 100.0, 1.0)
OUTLIER_PULL = 3.0  # a residual that is further off pulls no harder than one that is this far


class TracksOfOneLength(NamedTuple):
    """`xyz` (t, n, 3) from the inside out, their `surfaces` (t, n), and `kalman.perigee`'s parameters (t, 5)."""

    xyz: Tensor
    surfaces: Tensor
    perigee: Tensor


class LinearTracks(NamedTuple):
    """The `residuals` (t, 2 + 2n) and their `covariance`. `projection` (t, n, 2, 3) is what a hit's move adds."""

    residuals: Tensor
    covariance: Tensor
    projection: Tensor

    @classmethod
    def of(cls, tracks: TracksOfOneLength, bend_at_1_gev: float) -> "LinearTracks":
        states, kinks = _reference(tracks, bend_at_1_gev)
        _, _, _, tx, ty, slope, _ = states[:, 1:].unbind(2)
        zero = torch.zeros_like(tx)
        projection = torch.stack([-ty, tx, zero, -slope * tx, -slope * ty, zero + 1], 2).unflatten(2, (2, 3))
        of_hits = (projection @ (tracks.xyz - states[:, 1:, :3])[..., None]).flatten(1)
        residuals = torch.cat([-tracks.perigee[:, :1], zero[:, :1], of_hits], 1)

        effects = _effects_of_kinks(states, kinks, tracks.surfaces)
        covariance = effects @ effects.mT
        covariance[:, 0, 0] += BEAM_MM**2
        covariance[:, 1, 1] += FREE[kalman.Z] ** 2
        errors = projection @ _sensor_errors(tracks)
        hit_blocks(covariance).add_(errors @ errors.mT)
        return cls(residuals, covariance, projection)

    def weights(self, blur_mm: float) -> tuple[Tensor, Tensor]:
        """V⁻¹ if every hit were also off by `blur_mm`, and each residual's pull from what the others predict."""
        covariance = self.covariance.clone()
        hit_blocks(covariance).add_(blur_mm**2 * self.projection @ self.projection.mT)
        return _inverse_and_pulls(covariance, self.residuals)

    def robust_weights(self, blur_mm: float) -> Tensor:
        """The same, with larger errors for wrong hits, and for the beam line if the track is not from there."""
        weights, pulls = self.weights(blur_mm)
        extra = ((pulls / OUTLIER_PULL) ** 2 - 1).relu() / weights.diagonal(dim1=1, dim2=2)
        covariance = self.covariance + extra.diag_embed()
        return self._replace(covariance=covariance).weights(blur_mm)[0]


def hit_blocks(matrix: Tensor) -> Tensor:
    """A view (t, n, 2, 2) of each hit's own block of (t, 2 + 2n, 2 + 2n) matrices."""
    return (
        matrix[:, 2:, 2:].unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).diagonal(dim1=1, dim2=3).movedim(3, 1)
    )


def _inverse_and_pulls(covariance: Tensor, residuals: Tensor) -> tuple[Tensor, Tensor]:
    weights = torch.linalg.inv_ex(covariance).inverse
    return weights, (weights @ residuals[..., None])[..., 0] / weights.diagonal(dim1=1, dim2=2).sqrt()


def _reference(tracks: TracksOfOneLength, bend_at_1_gev: float) -> tuple[Tensor, Tensor]:
    """The states (t, 1 + n, 7) at the perigee and at each hit, and the kinks' σ (t, n, 2) in azimuth and slope."""
    d0, z0, phi, slope, bend = tracks.perigee.T
    start = torch.stack([-d0 * phi.sin(), d0 * phi.cos(), z0, phi.cos(), phi.sin(), slope, bend], 1)
    certain = start.new_zeros(len(start), 5, 5)
    here = torch.zeros_like(tracks.surfaces[:, 0])
    surface_columns(here).field_z.fill_(1)
    states = [start]
    kinks = []
    for xyz, there in zip(tracks.xyz.unbind(1), tracks.surfaces.unbind(1), strict=True):
        arrived = TrackStates(states[-1], certain).propagated(xyz, here, there)
        left = arrived.across_material(there, bend.abs(), bend_at_1_gev, kalman.PION_MASS_SQUARED, True)
        states.append(left.values)
        kinks.append(left.covariance[:, [AZIMUTH, SLOPE], [AZIMUTH, SLOPE]].sqrt())
        here = there
    return torch.stack(states, 1), torch.stack(kinks, 1)


def _effects_of_kinks(states: Tensor, kinks: Tensor, surfaces: Tensor) -> Tensor:
    """(t, 2 + 2n, 5 + 2n): what one σ of each parameter and each kink adds to the residuals, in a uniform field."""
    x, y, _, _, _, slope, bend = states.unbind(2)
    slope = slope[:, :1, None]
    k_per_bend = (1 + slope**2).sqrt() * surface_columns(surfaces.mean(1)).field_z[:, None, None]
    k = bend[:, :1, None] * k_per_bend + 1e-12
    chord = torch.hypot(x.diff(), y.diff())[..., None]
    path = torch.cat([0 * k, (2 * (k * chord / 2).clamp(-1, 1).asin() / k).cumsum(1)], 1)
    s = (path - path.mT).relu()  # (t, hit, kink)
    sine, cosine = (k * s).sin(), (k * s).cos()
    aside = 2 * ((k * s / 2).sin() / k) ** 2
    step: Any = (  # the fields of a `HelixStep`
        s,
        k,
        slope,
        sine,
        cosine,
        sine / k,
        aside,
        (s - sine / k) / k,
        k_per_bend,
        k * slope / (1 + slope**2),
    )

    def effect(parameter: int, sigma: Tensor | float, at: slice) -> Tensor:
        error = [sigma if other == parameter else 0.0 for other in range(5)]
        part = kalman.HelixStep(*(field if field.shape[2] == 1 else field[:, :, at] for field in step))
        moved = for_torch(kalman.transport)(error, part)
        return torch.stack([moved[kalman.OFFSET], moved[kalman.Z]], 2).flatten(1, 2)

    of_parameters = [effect(parameter, sigma, slice(0, 1)) for parameter, sigma in enumerate(FREE)]
    of_kinks = [
        effect(angle, kinks[:, None, :, i], slice(1, None)) for i, angle in enumerate((AZIMUTH, SLOPE))
    ]
    return torch.cat(of_parameters + of_kinks, 2)


def _sensor_errors(tracks: TracksOfOneLength) -> Tensor:
    """(t, n, 3, 2): each sensor's two axes, times its resolutions."""
    surface: Any = kalman.Surface._make(tracks.surfaces[..., None].unbind(2))
    radial = torch.nn.functional.normalize(tracks.xyz * tracks.xyz.new_tensor([1, 1, 0]), dim=2)
    axial = radial.new_tensor([0, 0, 1]).expand_as(radial)
    along = axial.where(surface.barrel > 0, radial)
    return torch.stack([surface.sigma_u * torch.linalg.cross(axial, radial), surface.sigma_v * along], 3)
