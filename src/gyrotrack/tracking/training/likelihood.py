"""The Kalman filter with gradients: how likely the hits of tracks are, given what is assumed of the detector."""

from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.kernels.launch import for_torch
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, HitTable
from gyrotrack.tracking.fit import kalman
from gyrotrack.tracking.fit.fitter import Fitter
from gyrotrack.tracking.fit.ordering import OrderedHits

STUDENT_NDF = 10.0  # residuals are held to a Student's t, whose tails forgive a wrong hit
MAX_PADDED_HITS = 20  # longer tracks would make every batch as long
GRADIENT_QUANTILE = 0.99  # no track's gradient counts for more than this quantile of its batch's


class PaddedTracks(NamedTuple):
    """Tracks from the outside in, each padded at the front by repeating its outermost hit.

    `xyz` is (t, MAX_PADDED_HITS, 3), and `layer_bin` and `present` are (t, MAX_PADDED_HITS). `helix` (t, 4) is the
    seed, and `middle_bin` (t,) the layer bin of the middle hit.
    """

    xyz: Tensor
    layer_bin: Tensor
    present: Tensor
    helix: Tensor
    middle_bin: Tensor

    @classmethod
    def of(cls, hit_table: HitTable, ordered: OrderedHits, tracks: Tensor) -> "PaddedTracks":
        """The given `tracks`, which have from 1 to `MAX_PADDED_HITS` hits each."""
        slot = torch.arange(MAX_PADDED_HITS - 1, -1, -1)
        sizes = ordered.sizes[tracks, None]
        rows = ordered.rows[ordered.starts[tracks, None] + slot.minimum(sizes - 1)]
        layer_bin = hit_table.tags[LAYER_BIN]
        return cls(
            xyz=hit_table.hits[:3].T[rows],
            layer_bin=layer_bin[rows],
            present=slot < sizes,
            helix=ordered.helix[tracks],
            middle_bin=layer_bin[ordered.middle[tracks]],
        )

    @classmethod
    def joined(cls, parts: list["PaddedTracks"]) -> "PaddedTracks":
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def take(self, rows: Tensor) -> "PaddedTracks":
        return PaddedTracks(*(field[rows] for field in self))


def usable_tracks(fitter: Fitter, hit_table: HitTable, ordered: OrderedHits, wanted: Tensor) -> Tensor:
    """The rows of the `wanted` (t,) tracks that the filter can learn from."""
    fitted = fitter.filter(hit_table, ordered).chi2.isfinite()
    return (wanted & fitted & (ordered.sizes <= MAX_PADDED_HITS)).nonzero()[:, 0]


def negative_log_likelihood(
    fitter: Fitter, surfaces: Tensor, tracks: PaddedTracks
) -> tuple[Tensor, Tensor, Tensor]:
    """That (t,) of each track's hits, with its perigee parameters (t, 5) and their covariance (t, 5, 5).

    The likelihood is the product, over the hits, of each one's density given the hits before it.
    """
    propagate = for_torch(kalman.propagate)
    update = for_torch(kalman.update)
    cross_material = for_torch(kalman.cross_material)

    used = slice(MAX_PADDED_HITS - int(tracks.present.sum(1).max()), None)
    points = tracks.xyz[:, used].permute(1, 2, 0).double().contiguous()  # (steps, 3, t)
    crossed = surfaces.double()[tracks.layer_bin[:, used]].permute(1, 2, 0).contiguous()  # (steps, fields, t)
    hits_so_far = tracks.present[:, used].T.double().cumsum(0)  # (steps, t)
    for inputs in (points, crossed):
        if inputs.requires_grad:
            inputs.register_hook(_clip_outliers)

    middle = kalman.Surface(*surfaces.detach().double()[tracks.middle_bin].T)
    state, covariance = for_torch(kalman.start)(points[0], tracks.helix.T.double(), middle)
    seed_bend = state.bend.detach().abs()
    bend_at_1_gev = abs(fitter.curvature_at_1_gev())
    here = kalman.Surface(*crossed[0])
    total = torch.zeros_like(seed_bend)
    for point, surface, count in zip(points, crossed, hits_so_far, strict=True):
        hit = point.unbind()
        there = kalman.Surface(*surface)
        state, covariance = propagate(state, covariance, hit[0], hit[1], here, there)
        state, covariance, chi2, variance = update(state, covariance, hit, there, (count > 0).double())
        state, covariance = cross_material(
            state, covariance, there, seed_bend, bend_at_1_gev, kalman.PION_MASS_SQUARED, (count > 1).double()
        )
        # The first two hits are predicted by the seed, which has seen them.
        total = total + student(chi2, variance, 2).where(count > 2, 0)
        here = there

    parameters, covariance = for_torch(kalman.perigee)(state, covariance, here)
    matrix = torch.stack([torch.stack(row, 1) for row in covariance], 1)
    parameters, matrix = fitter.in_perigee_terms(torch.stack(parameters, 1), matrix)
    return total, parameters, matrix


def student(chi2: Tensor, variance: Tensor, dimensions: int) -> Tensor:
    """Minus the logarithm of a Student's density, up to a constant. `variance` is the covariance's determinant."""
    return 0.5 * (variance.log() + (STUDENT_NDF + dimensions) * torch.log1p(chi2 / STUDENT_NDF))


def _clip_outliers(gradient: Tensor) -> Tensor:
    """For a gradient (steps, fields, t). A track that throws the filter off must not outweigh its batch."""
    gradient = gradient.nan_to_num(0, 0, 0)
    size = gradient.norm(dim=0, keepdim=True) + 1e-30
    return gradient * (size.quantile(GRADIENT_QUANTILE, 2, keepdim=True) / size).clamp(max=1)
