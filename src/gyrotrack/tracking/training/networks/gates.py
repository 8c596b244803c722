"""Training the gates on the trade itself: the weight of the true triplets passed, less a price for every one passed.

A gate's edge is a step, which has no gradient. In training it is a sigmoid in the logarithm of the mismatch, and
grows sharper as the steps go by.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from gyrotrack.kernels.launch import for_torch
from gyrotrack.kernels.segments import spans, take_columns, where
from gyrotrack.tracking.finding.gates import (
    GATE_OUTPUTS,
    doublets_leaving,
    gate_end,
    gate_features,
    gate_geometry,
    mismatch,
)
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.training.context import NothingToLearn, StageContext, thin, thin_to
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.training.loop import draw_rows

# These were chosen on the validation score of simulated TrackML events.
FIRST_SOFTNESS = 0.4  # of the gate's edge, in the logarithm of the distance
LAST_SOFTNESS = 0.1
FAR_ATTRACTION = 0.03  # keeps a gradient for true triplets that are far outside their gate
FAR_PROBABILITY = 0.03  # most pairs of doublets are far outside any gate, so few of those are sampled
TRUE_SHARE = 1 / 6  # of an event's samples
DRAWS_PER_SAMPLE = 3  # pairs of doublets that are drawn, before the far ones are thinned


class GateSamples(NamedTuple):
    """Pairs of doublets that share a hit: `features` (m, 2, k), `geometry` (m, 2, 4), and the gain (m,) of passing."""

    features: Tensor
    geometry: Tensor
    gain: Tensor


def train_gate(round_: Round, context: StageContext) -> None:
    def sample(event: LabelledHits, generator: torch.Generator) -> GateSamples:
        hit_table, pairs = round_.pairs(event.hit_table)
        event = event.on(hit_table)
        doublets = round_.doublets(hit_table, pairs)
        geometry = gate_geometry(hit_table.hits, doublets.pairs)

        true = _true_joins(event, doublets.pairs)
        rows, gain = thin_to(len(true), TRUE_SHARE * context.samples_per_event, generator)
        true = true[rows]
        gain *= event.weight[doublets.pairs[1, true[:, 0]]]

        draws = int(DRAWS_PER_SAMPLE * context.samples_per_event)
        drawn, total = _random_joins(doublets.pairs, hit_table.size, draws, generator)
        untrained_mismatch = _mismatch(geometry[drawn], geometry.new_zeros(1, 2, GATE_OUTPUTS))
        rows, cost = thin((1 / (1 + untrained_mismatch)).clamp(min=FAR_PROBABILITY), generator)
        cost *= round_.settings.gate_price * total / max(len(drawn), 1)

        both = torch.cat([true, drawn[rows]])
        features = gate_features(hit_table.hits, doublets, round_.links.log_odds).table()
        return GateSamples(features[both], geometry[both], torch.cat([gain, -cost]))

    def loss(samples: GateSamples, step: int, generator: torch.Generator) -> Tensor:
        rows = draw_rows(len(samples.gain), schedule.batch, generator)
        gates = round_.gate(samples.features.index_select(0, rows).flatten(0, 1)).unflatten(0, (-1, 2))
        softness = FIRST_SOFTNESS + (LAST_SOFTNESS - FIRST_SOFTNESS) * step / schedule.steps
        log_inside = logsigmoid(-0.5 / softness * torch.log(_mismatch(samples.geometry[rows], gates) + 1e-6))
        gain = samples.gain[rows]
        return (FAR_ATTRACTION * gain.relu() * torch.log1p(-log_inside) - gain * log_inside.exp()).mean()

    schedule = context.settings.filters
    training, held_out = context.collect(sample)
    if not (training.gain > 0).any():
        raise NothingToLearn(context.name)
    training.gain.div_(training.gain.relu().mean())
    round_.gate.standardise(training.features[:, 0])
    context.fit_best(round_.gate, loss, training, held_out, schedule)


def _true_joins(event: LabelledHits, pairs: Tensor) -> Tensor:
    """(m, 2): every true doublet among `pairs`, with every true one that starts where it ends."""
    true = where(event.is_true(pairs[:2]))
    true_pairs = take_columns(pairs, true)
    leaving = doublets_leaving(true_pairs, event.hit_table.size)
    middle_hit = true_pairs[1]
    counts = leaving.diff()[middle_hit]
    second, _ = spans(leaving[middle_hit], counts)
    return torch.stack([true.repeat_interleave(counts), true[second]], 1)


def _random_joins(pairs: Tensor, hits: int, most: int, generator: torch.Generator) -> tuple[Tensor, int]:
    """(m, 2) drawn evenly from all the pairs of doublets that share a hit, and how many of those there are.

    They are too many to list, so they are numbered by first doublet, and numbers are drawn.
    """
    leaving = doublets_leaving(pairs, hits)
    ends = leaving.diff()[pairs[1]].cumsum(0)
    total = int(ends[-1]) if len(ends) else 0
    number = draw_rows(max(total, 1), min(total, most), generator)
    first = torch.searchsorted(ends, number, right=True)
    second = leaving[pairs[1, first] + 1] + number - ends[first]
    return torch.stack([first, second], 1), total


def _mismatch(geometry: Tensor, gates: Tensor) -> Tensor:
    """(m,) from the (m, 2, 4) geometry and (m, 2, GATE_OUTPUTS) outputs of each first and second doublet."""
    (dip, _, outer_bend, turn), (next_dip, next_inner_bend, _, next_turn) = geometry.permute(1, 2, 0)
    per_end = GATE_OUTPUTS // 2
    outer_end = for_torch(gate_end)(dip, outer_bend, turn, *gates[:, 0, per_end:].T)
    inner_end = for_torch(gate_end)(next_dip, next_inner_bend, next_turn, *gates[:, 1, :per_end].T)
    return for_torch(mismatch)(outer_end, inner_end)
