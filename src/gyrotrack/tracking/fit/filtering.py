"""The Kalman filter over all tracks of an event, compiled, and what the fit's networks see of each."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, kernel, launch
from gyrotrack.kernels.rough import rough_log, squash
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, HitTable, layer_of
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER
from gyrotrack.tracking.fit import kalman
from gyrotrack.tracking.fit.kalman import BEND, OFFSET, Surface
from gyrotrack.tracking.fit.leftovers import Occupancy, leftovers, occupancy_of
from gyrotrack.tracking.fit.ordering import TRACKS_PER_THREAD, OrderedHits
from gyrotrack.tracking.helix import position, sign

DIVERGED = 1e5  # a filter that ends with a larger parameter was thrown off by hits that are no track


class FitFeatures(NamedTuple):
    """The networks' inputs, in the order that trained weights expect. Each z is mirrored to the track's side."""

    log_inverse_p: float
    log_seed_inverse_p: float
    log_slope: float
    log_hits: float
    log_layers: float
    log_chi2_per_ndf: float
    log_worst_hit_chi2: float
    log_innermost_hit_chi2: float
    log_chi2_without_worst: float
    log_innermost_r: float
    innermost_z: np.float32
    outermost_r: float
    outermost_z: float
    log_longest_step: float
    log_d0_variance: float
    log_z0_variance: float
    log_relative_p_variance: float
    log_d0: float
    log_d0_significance: float
    z0: np.float32
    log_left_over: float
    left_over_ratio: float


FEATURES = len(FitFeatures._fields)
# The errors must not see d0 and z0: most tracks start on the beam line, so those would betray the residual.
ERROR_FEATURES = FitFeatures._fields.index("log_d0")


class FilteredTracks(NamedTuple):
    """`kalman.perigee`'s `parameters` (t, 5) and `covariance` (t, 5, 5), `chi2` (t,), and `features` (t, FEATURES).

    A track that cannot be fitted has NaN, and features of 0.
    """

    parameters: Array
    covariance: Array
    chi2: Array
    features: Array


def filter_tracks(
    hit_table: HitTable,
    ordered: OrderedHits,
    surfaces: Tensor,
    bend_at_1_gev: float,
    mass2: float,
    losses: Tensor,
) -> FilteredTracks:
    """`surfaces` has a `Surface` for each layer bin. `mass2` is in GeV², and `losses` are `radiation`'s."""
    tracks = len(ordered.sizes)
    features = surfaces.new_empty(tracks, FEATURES)
    out = FilteredTracks(
        parameters=features.new_full((tracks, 5), math.nan, dtype=torch.float64),
        covariance=features.new_full((tracks, 5, 5), math.nan, dtype=torch.float64),
        chi2=features.new_full((tracks,), math.nan, dtype=torch.float64),
        features=features,
    )
    launch(
        _filter_track,
        tracks,
        out,
        ordered,
        hit_table,
        surfaces,
        bend_at_1_gev,
        mass2,
        losses,
        occupancy_of(hit_table, ordered, len(surfaces) // BINS_PER_LAYER),
        grain=TRACKS_PER_THREAD,
    )
    bounded = out.parameters.abs().amax(1) < DIVERGED
    positive = out.covariance.diagonal(dim1=1, dim2=2).amin(1) > 0
    failed = ~(bounded & positive)
    out.parameters.masked_fill_(failed[:, None], math.nan)
    out.covariance.masked_fill_(failed[:, None, None], math.nan)
    out.chi2.masked_fill_(failed, math.nan)
    out.features.masked_fill_(failed[:, None], 0)
    return out


@kernel
def surface_at(surfaces: Array, hit_table: HitTable, hit: int) -> Surface:
    row = np.uint32(hit_table.tags[LAYER_BIN, hit])
    return Surface(
        barrel=surfaces[row, 0],
        field_z=surfaces[row, 1],
        field_r=surfaces[row, 2],
        field_x=surfaces[row, 3],
        field_y=surfaces[row, 4],
        field_z_per_x=surfaces[row, 5],
        field_z_per_y=surfaces[row, 6],
        sigma_u=surfaces[row, 7],
        sigma_v=surfaces[row, 8],
        scattering=surfaces[row, 9],
        energy_loss=surfaces[row, 10],
        flat_share=surfaces[row, 11],
        easing=surfaces[row, 12],
        seed_error=surfaces[row, 13],
    )


@kernel
def point_of(hit_table: HitTable, hit: int) -> tuple:
    x, y, z, _ = position(hit_table.hits, hit)
    return np.float64(x), np.float64(y), np.float64(z)


@kernel
def seed_of(helix: Array, track: int) -> tuple:
    return (
        np.float64(helix[track, 0]),
        np.float64(helix[track, 1]),
        np.float64(helix[track, 2]),
        np.float64(helix[track, 3]),
    )


@kernel
def _filter_track(
    track: int,
    out: FilteredTracks,
    ordered: OrderedHits,
    hit_table: HitTable,
    surfaces: Array,
    bend_at_1_gev: float,
    mass2: float,
    losses: Array,
    occupancy: Occupancy,
) -> None:
    size = ordered.sizes[track]
    if size == 0:
        return
    first = ordered.starts[track]
    innermost, outermost = ordered.rows[first], ordered.rows[first + size - 1]
    middle = surface_at(surfaces, hit_table, ordered.middle[track])
    state, covariance = kalman.start(point_of(hit_table, outermost), seed_of(ordered.helix, track), middle)
    seed_bend = abs(state.bend)

    here = surface_at(surfaces, hit_table, outermost)
    chi2 = hit_chi2 = worst_chi2 = longest_step = np.float64(0)
    last_layer = -1
    layers = 0
    for i in range(first + size - 1, first - 1, -1):
        row = ordered.rows[i]
        hit = point_of(hit_table, row)
        there = surface_at(surfaces, hit_table, row)
        step = abs(hit[0] - state.x) + abs(hit[1] - state.y) + abs(hit[2] - state.z)
        state, covariance = kalman.propagate(state, covariance, hit[0], hit[1], here, there)
        state, covariance, hit_chi2, _ = kalman.update(state, covariance, hit, there, 1.0)
        if row != outermost:  # what the track does after its last hit is not seen
            state, covariance = kalman.cross_material(
                state, covariance, there, seed_bend, bend_at_1_gev, mass2, 1.0
            )
            covariance = kalman.radiate(covariance, losses[i] * seed_bend)
        here = there
        chi2 += hit_chi2
        worst_chi2 = max(worst_chi2, hit_chi2)
        longest_step = max(longest_step, step)
        if layer_of(hit_table.tags, row) != last_layer:
            last_layer = layer_of(hit_table.tags, row)
            layers += 1

    parameters, covariance = kalman.perigee(state, covariance, here)
    for a in range(5):
        out.parameters[track, a] = parameters[a]
        for b in range(5):
            out.covariance[track, a, b] = covariance[a][b]
    out.chi2[track] = chi2

    d0, z0, _, slope, bend = parameters
    side = sign(slope)
    _, _, inner_z, inner_r = position(hit_table.hits, innermost)
    _, _, outer_z, outer_r = position(hit_table.hits, outermost)
    log_left_over, left_over_ratio = leftovers(track, ordered, occupancy)
    features = FitFeatures(
        log_inverse_p=rough_log(abs(bend) / bend_at_1_gev + 0.01),
        log_seed_inverse_p=rough_log(seed_bend / bend_at_1_gev + 0.01),
        log_slope=rough_log(1.0 + abs(slope)),
        log_hits=rough_log(size - 2.5),
        log_layers=rough_log(layers),
        log_chi2_per_ndf=rough_log(chi2 / (2 * size - 5) + 0.3),
        log_worst_hit_chi2=rough_log(worst_chi2 + 1.0),
        log_innermost_hit_chi2=rough_log(hit_chi2 + 1.0),
        log_chi2_without_worst=rough_log(chi2 - worst_chi2 + 1.0),
        log_innermost_r=rough_log(inner_r + 1.0),
        innermost_z=np.float32(squash(inner_z * side, 100.0)),
        outermost_r=outer_r * 1e-3,
        outermost_z=outer_z * side * 1e-3,
        log_longest_step=rough_log(longest_step + 1.0),
        log_d0_variance=rough_log(abs(covariance[OFFSET][OFFSET])),
        log_z0_variance=rough_log(abs(covariance[kalman.Z][kalman.Z])),
        log_relative_p_variance=rough_log(abs(covariance[BEND][BEND]) / (bend * bend + 1e-12) + 1e-6),
        log_d0=rough_log(abs(d0) + 0.1),
        log_d0_significance=rough_log(d0 * d0 / abs(covariance[OFFSET][OFFSET]) + 1.0),
        z0=np.float32(squash(z0 * side, 20.0)),
        log_left_over=log_left_over,
        left_over_ratio=left_over_ratio,
    )
    for column in range(FEATURES):
        out.features[track, column] = features[column]
