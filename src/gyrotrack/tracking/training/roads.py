"""Teaching the roads, by the likelihood of true hits' residuals."""

import torch
from torch import Tensor

from gyrotrack.kernels.launch import for_torch
from gyrotrack.kernels.segments import spans, where
from gyrotrack.tracking.detector.hit_table import LAYER_BIN
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER
from gyrotrack.tracking.finding.extrapolation import ANCHOR, LAYER, THIRD, extrapolate
from gyrotrack.tracking.finding.roads import pull, residual_table, road_features
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.helix import rough_exp
from gyrotrack.tracking.training.context import NothingToLearn, StageContext, draw, thin
from gyrotrack.tracking.training.labelled import LabelledHits

FREEDOM = 4.0  # of a Student distribution: scattering and bremsstrahlung have long tails
BLUR_MM = 0.005  # added to residuals, so that a simulation with no smearing cannot make roads of no width


def train_road(stage: Round, context: StageContext) -> None:
    def sample(event: LabelledHits, generator: torch.Generator) -> tuple[Tensor, ...]:
        hit_table, pivots = stage.seed(event.hit_table)
        event, layers = event.on(hit_table), stage.layers
        crossings = extrapolate(hit_table, pivots.paths, layers, stage.settings.reach)
        references = crossings.ids[ANCHOR : THIRD + 1]
        true = where(event.is_one_particle(torch.where(references < 0, references[0], references)))
        keys, hits = (
            event.particle.long() * len(layers.place) + hit_table.tags[LAYER_BIN] // BINS_PER_LAYER
        ).sort(stable=True)
        sought = event.particle[references[0, true]].long() * len(layers.place) + crossings.ids[LAYER, true]
        first, stop = (torch.searchsorted(keys, sought, right=right) for right in (False, True))
        pairs = torch.stack([true.repeat_interleave(stop - first), hits[spans(first, stop - first)[0]].int()])
        foreseen = (references[:, pairs[0]] != pairs[1]).all(0)
        pairs = pairs[:, thin(foreseen * context.quota / (1 + foreseen.sum()), generator)[0]].contiguous()
        x = road_features(hit_table.hits, crossings, layers).table()[pairs[0]]
        residual = residual_table(hit_table.hits, pairs, crossings, layers)[:, :2]
        blur = BLUR_MM * torch.randn(residual.shape, generator=generator, device=residual.device)
        return x, residual + blur, event.worth[pairs[1]]

    x, residual, worth = context.collect(sample)
    if not len(x):
        raise NothingToLearn(context.name)
    stage.road.standardise(x)

    def loss(step: int, generator: torch.Generator) -> Tensor:
        rows = draw(len(x), context.settings.filters.batch, generator)
        shift, gain = stage.road(x.index_select(0, rows)).view(-1, 2, 2).unbind(2)
        distance = for_torch(pull)(residual[rows], shift, gain).square().sum(1)
        log_width = -torch.log(for_torch(rough_exp)(gain) + 1e-9).sum(1)
        return ((log_width + (FREEDOM / 2 + 1) * torch.log1p(distance / FREEDOM)) * worth[rows]).mean()

    context.fit(stage.road, loss, context.settings.filters)
