"""Training the roads, by the likelihood of true hits' residuals from the crossings that predict them."""

from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.kernels.launch import for_torch
from gyrotrack.kernels.segments import spans, where
from gyrotrack.tracking.detector.hit_table import LAYER_BIN
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER
from gyrotrack.tracking.finding.extrapolation import ANCHOR, LAYER, THIRD, Crossings
from gyrotrack.tracking.finding.roads import (
    U_GAIN,
    U_SHIFT,
    V_GAIN,
    V_SHIFT,
    pull,
    residual_table,
    road_features,
)
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.helix import rough_exp
from gyrotrack.tracking.training.context import NothingToLearn, StageContext, thin_to
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.training.loop import draw_rows

DEGREES_OF_FREEDOM = 4.0  # of a Student distribution: scattering and bremsstrahlung have long tails
BLUR_MM = 0.005  # added to residuals, so that a simulation with no smearing cannot make roads of no width


class RoadSamples(NamedTuple):
    """The `features` of a crossing, and the `residual` (m, 2) in u and v of a true hit there."""

    features: Tensor
    residual: Tensor
    weight: Tensor


def train_road(round_: Round, context: StageContext) -> None:
    def sample(event: LabelledHits, generator: torch.Generator) -> RoadSamples:
        hit_table, pivots = round_.seed(event.hit_table)
        event = event.on(hit_table)
        crossings = round_.crossings(hit_table, pivots)
        pairs = _predicted_hits(event, crossings, len(layers.place))
        rows, _ = thin_to(pairs.shape[1], context.samples_per_event, generator)
        pairs = pairs[:, rows].contiguous()
        features = road_features(hit_table.hits, crossings, layers).table()[pairs[0]]
        residual = residual_table(hit_table.hits, pairs, crossings, layers)[:, :2]
        blur = BLUR_MM * torch.randn(residual.shape, generator=generator, device=residual.device)
        return RoadSamples(features, residual + blur, event.weight[pairs[1]])

    def loss(samples: RoadSamples, step: int, generator: torch.Generator) -> Tensor:
        rows = draw_rows(len(samples.weight), schedule.batch, generator)
        roads = round_.road(samples.features.index_select(0, rows))
        shift = roads[:, [U_SHIFT, V_SHIFT]]
        gain = roads[:, [U_GAIN, V_GAIN]]
        chi2 = for_torch(pull)(samples.residual[rows], shift, gain).square().sum(1)
        log_area = -torch.log(for_torch(rough_exp)(gain) + 1e-9).sum(1)
        negative_log_likelihood = log_area + (DEGREES_OF_FREEDOM / 2 + 1) * torch.log1p(
            chi2 / DEGREES_OF_FREEDOM
        )
        return (negative_log_likelihood * samples.weight[rows]).mean()

    layers = round_.layers
    schedule = context.settings.filters
    training, held_out = context.collect(sample)
    if not len(training.weight):
        raise NothingToLearn(context.name)
    round_.road.standardise(training.features)
    context.fit_best(round_.road, loss, training, held_out, schedule)


def _predicted_hits(event: LabelledHits, crossings: Crossings, layers: int) -> Tensor:
    """(2, m): each crossing whose helix is through one particle's hits, with that particle's other hits there."""
    on_helix = crossings.ids[ANCHOR : THIRD + 1]
    anchor = on_helix[0]
    true = where(event.is_one_particle(torch.where(on_helix < 0, anchor, on_helix)))

    # Sort the hits by particle and layer, and look up each crossing's.
    particle = event.particle.long()
    keys, hits = (particle * layers + event.hit_table.tags[LAYER_BIN] // BINS_PER_LAYER).sort(stable=True)
    sought = particle[anchor[true]] * layers + crossings.ids[LAYER, true]
    first = torch.searchsorted(keys, sought)
    counts = torch.searchsorted(keys, sought, right=True) - first
    pairs = torch.stack([true.repeat_interleave(counts), hits[spans(first, counts)[0]].int()])
    return pairs[:, (on_helix[:, pairs[0]] != pairs[1]).all(0)]
