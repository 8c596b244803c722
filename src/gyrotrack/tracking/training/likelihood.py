"""The Kalman filter with gradients: how likely the hits of tracks are, given what is assumed of the detector."""

from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.kernels.launch import for_torch
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, HitTable
from gyrotrack.tracking.fit import kalman
from gyrotrack.tracking.fit.fitter import Fitter
from gyrotrack.tracking.fit.ordering import OrderedHits

FREEDOM = 10.0  # of the Student distributions that hits and perigees are held to
MOST_HITS = 20  # longer tracks would make every batch as long


class Padded(NamedTuple):
    """Tracks from the outside in, repeating the outermost hit at the front: (c, MOST_HITS, 3) and so on."""

    xyz: Tensor
    site: Tensor
    present: Tensor
    helix: Tensor
    middle_site: Tensor

    @classmethod
    def of(cls, hit_table: HitTable, ordered_hits: OrderedHits, tracks: Tensor) -> "Padded":
        """Those `tracks` of `courses`, which have from 1 to `MOST_HITS` hits each."""
        slot, sizes = torch.arange(MOST_HITS - 1, -1, -1), ordered_hits.sizes[tracks, None]
        rows = ordered_hits.rows[ordered_hits.starts[tracks, None] + slot.minimum(sizes - 1)]
        site = hit_table.tags[LAYER_BIN]
        return cls(
            hit_table.hits[:3].T[rows],
            site[rows],
            slot < sizes,
            ordered_hits.helix[tracks],
            site[ordered_hits.middle[tracks]],
        )

    def take(self, rows: Tensor) -> "Padded":
        return Padded(*(field[rows] for field in self))


def sound_tracks(fitter: Fitter, hit_table: HitTable, ordered_hits: OrderedHits, wanted: Tensor) -> Tensor:
    """The rows of the `wanted` (c,) tracks that the filter can learn from."""
    return (
        wanted & (ordered_hits.sizes <= MOST_HITS) & fitter.filter(hit_table, ordered_hits).chi2.isfinite()
    ).nonzero()[:, 0]


def surprise(fitter: Fitter, places: Tensor, tracks: Padded) -> tuple[Tensor, Tensor, Tensor]:
    """Minus the log-likelihood (c,) of the hits, the perigees and their covariance."""
    start, propagate, measure, scatter, perigee = (
        for_torch(getattr(kalman, name)) for name in ("start", "propagate", "measure", "scatter", "perigee")
    )
    steps = slice(MOST_HITS - int(tracks.present.sum(1).max()), None)
    points = tracks.xyz[:, steps].permute(1, 2, 0).double().contiguous()
    known = places.double()[tracks.site[:, steps]].permute(1, 2, 0).contiguous()
    for given in (points, known):
        if given.requires_grad:  # a track that throws the filter off must not outweigh its batch
            given.register_hook(_without_outliers)
    state, spread = start(points[0], tracks.helix.T.double(), places.detach().double()[tracks.middle_site].T)
    softness, here, total = state[6].detach().abs() / fitter.per_gev, known[0].unbind(), 0
    passed = tracks.present[:, steps].T.double().cumsum(0)
    for point, place, count in zip(points, known, passed, strict=True):
        hit, there = point.unbind(), place.unbind()
        state, spread = propagate(state, spread, hit[0], hit[1], here, there)
        state, spread, chi2, variance = measure(state, spread, hit, there, 1.0 * (count > 0))
        state, spread = scatter(state, spread, there, softness, 1.0 * (count > 1))
        # The first two hits are predicted by the starting helix, which has seen them.
        total, here = total + (count > 2) * student(chi2, variance, 2), there
    values, spread = perigee(state, spread, here)
    rows = torch.stack([torch.stack(row, 1) for row in spread], 1)
    return total, *fitter.in_perigee_terms(torch.stack(values, 1), rows)  # type: ignore[return-value]


def _without_outliers(gradient: Tensor) -> Tensor:
    """Limit each track's part of (steps, fields, c) to the 99th percentile of each field."""
    gradient = gradient.nan_to_num(0, 0, 0)
    size = gradient.norm(dim=0, keepdim=True) + 1e-30
    return gradient * (size.quantile(0.99, 2, keepdim=True) / size).clamp(max=1)


def student(chi2: Tensor, variance: Tensor, dimensions: int) -> Tensor:
    return 0.5 * (variance.log() + (FREEDOM + dimensions) * torch.log1p(chi2 / FREEDOM))
