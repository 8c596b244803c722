"""Where an electron has radiated.

It mostly loses next to nothing on a layer, and now and then much of its energy, which no one Gaussian describes. So
the filter is run with a hard loss at each hit in turn: there it all but forgets the curvature that it has measured
further out. The likeliest loss is kept if it is worth its rarity, and then another is sought.
"""

import math

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, kernel, launch
from gyrotrack.tracking.detector.hit_table import HitTable
from gyrotrack.tracking.fit import kalman
from gyrotrack.tracking.fit.filtering import point_of, seed_of, surface_at
from gyrotrack.tracking.fit.ordering import OrderedHits

MAX_MASS_SQUARED = 1e-4  # GeV²: only a particle under 10 MeV radiates
MAX_LOSSES = 3
MAX_HITS = 40  # the time grows as their square, and a longer track is a looper or no electron
TRACKS_PER_THREAD = 32
# Chosen on simulated electrons of 2 to 50 GeV.
SOFT_LOSS = np.float32(0.01)  # σ of the share that any hit takes, beside the curvature of the whole track
HARD_LOSS = np.float32(0.5)
LOSS_COST = np.float32(2.0)  # -2 ln of the odds of a hard loss at one hit


def radiation(
    hit_table: HitTable, ordered: OrderedHits, surfaces: Tensor, bend_at_1_gev: float, mass2: float
) -> Tensor:
    """For each of `ordered.rows`, the σ of the share of its track's momentum that is lost there."""
    losses = torch.zeros(len(ordered.rows), dtype=torch.float32, device=surfaces.device)
    if mass2 < MAX_MASS_SQUARED:
        arguments = losses, ordered, hit_table, surfaces, bend_at_1_gev
        launch(_find_losses, len(ordered.sizes), *arguments, grain=TRACKS_PER_THREAD)
    return losses


@kernel
def _find_losses(
    track: int,
    losses: Array,
    ordered: OrderedHits,
    hit_table: HitTable,
    surfaces: Array,
    bend_at_1_gev: float,
) -> None:
    first = ordered.starts[track]
    stop = first + ordered.sizes[track]
    if not 0 < stop - first <= MAX_HITS:
        return
    for i in range(first, stop):
        losses[i] = SOFT_LOSS
    for _ in range(MAX_LOSSES):
        best = -1
        least_cost = bend_without = np.float64(0)
        # The innermost hit stands for no further loss, since no hit could show one there.
        for i in range(first, stop - 2):
            before = losses[i]
            if i > first:
                losses[i] = HARD_LOSS
            cost, bend = _cost(track, losses, ordered, hit_table, surfaces, bend_at_1_gev)
            losses[i] = before
            if i == first:
                least_cost, bend_without = cost - LOSS_COST, bend
            elif cost < least_cost and bend < bend_without:  # no layer gives energy
                least_cost, best = cost, i
        if best < 0:
            return
        losses[best] = HARD_LOSS


@kernel
def _cost(
    track: int,
    losses: Array,
    ordered: OrderedHits,
    hit_table: HitTable,
    surfaces: Array,
    bend_at_1_gev: float,
) -> tuple:
    """-2 ln of the hits' likelihood, and the size of the bend at the innermost."""
    first = ordered.starts[track]
    last = first + ordered.sizes[track] - 1
    middle = surface_at(surfaces, hit_table, ordered.middle[track])
    state, covariance = kalman.start(
        point_of(hit_table, ordered.rows[last]), seed_of(ordered.helix, track), middle
    )
    seed_bend = abs(state.bend)
    here = surface_at(surfaces, hit_table, ordered.rows[last])
    cost = np.float64(0)
    for i in range(last, first - 1, -1):
        hit = point_of(hit_table, ordered.rows[i])
        there = surface_at(surfaces, hit_table, ordered.rows[i])
        state, covariance = kalman.propagate(state, covariance, hit[0], hit[1], here, there)
        state, covariance, chi2, variance = kalman.update(state, covariance, hit, there, 1.0)
        if i < last:
            state, covariance = kalman.cross_material(
                state, covariance, there, seed_bend, bend_at_1_gev, 0.0, 1.0
            )
            covariance = kalman.radiate(covariance, losses[i] * seed_bend)
        here = there
        cost += kalman.OUTLIER_CHI2 * math.log(1.0 + chi2 / kalman.OUTLIER_CHI2) + math.log(abs(variance))
    return cost, abs(state.bend)
