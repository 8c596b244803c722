"""Teaching the gates on the trade itself: the worth of true triplets lost, against a price for each one passed."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from gyrotrack.kernels.launch import for_torch
from gyrotrack.kernels.segments import spans, take_columns, where
from gyrotrack.tracking.finding.doublets import gate_features
from gyrotrack.tracking.finding.gates import GATE_OUTPUTS, doublets_leaving, gate_end, gate_geometry, mismatch
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.training.context import NothingToLearn, StageContext, draw, thin
from gyrotrack.tracking.training.labelled import LabelledHits

SOFTNESS = (0.4, 0.1)  # of the gate's edge in log distance, at the first and the last step
LURE = 0.03  # keeps a gradient for true triplets that are far outside
FAR_CHANCE = 0.03  # most pairs of doublets are far outside any gate, so few of those are sampled


def _mismatch(geometry: Tensor, gates: Tensor) -> Tensor:
    """(m,) from the (m, 2, 4) geometry and (m, 2, GATE_OUTPUTS) outputs of each first and second doublet."""
    (slant, _, bend, turn), (next_slant, next_bend, _, next_turn) = geometry.permute(1, 2, 0)
    first = for_torch(gate_end)(slant, bend, turn, *gates[:, 0, 3:].T)
    return for_torch(mismatch)(
        first, for_torch(gate_end)(next_slant, next_bend, next_turn, *gates[:, 1, :3].T)
    )


def train_gate(stage: Round, context: StageContext) -> None:
    def sample(event: LabelledHits, generator: torch.Generator) -> tuple[Tensor, ...]:
        hit_table, pairs = stage.pairs(event.hit_table)
        event, doublets = event.on(hit_table), stage.doublets(hit_table, pairs)
        pairs, geometry = doublets.pairs, gate_geometry(hit_table.hits, doublets.pairs)

        true = where(event.is_true(pairs[:2]))
        true_pairs = take_columns(pairs, true)
        leaving = doublets_leaving(true_pairs, hit_table.size)
        counts = leaving.diff()[true_pairs[1]]
        wanted = torch.stack(
            [true.repeat_interleave(counts), true[spans(leaving[true_pairs[1]], counts)[0]]], 1
        )
        rows, worth = thin(
            torch.full_like(wanted[:, 0], context.quota / 6 / (len(wanted) + 1), dtype=torch.float32),
            generator,
        )
        wanted = wanted[rows]
        worth *= event.worth[pairs[1, wanted[:, 0]]]

        leaving = doublets_leaving(pairs, hit_table.size)
        ends = leaving.diff()[pairs[1]].cumsum(0)
        total = int(ends[-1]) if len(ends) else 0
        number = draw(max(total, 1), min(total, int(3 * context.quota)), generator)
        first = torch.searchsorted(ends, number, right=True)
        possible = torch.stack([first, leaving[pairs[1, first] + 1] + number - ends[first]], 1)
        distance = _mismatch(geometry[possible], geometry.new_zeros(1, 2, GATE_OUTPUTS))
        rows, cost = thin((1 / (1 + distance)).clamp(min=FAR_CHANCE), generator)
        cost *= stage.settings.gate_price * total / max(len(number), 1)

        both = torch.cat([wanted, possible[rows]])
        x = gate_features(hit_table.hits, doublets, stage.links.log_odds).table()
        return x[both], geometry[both], torch.cat([worth, -cost])

    x, geometry, value = context.collect(sample)
    if not (value > 0).any():
        raise NothingToLearn(context.name)
    value /= value.relu().mean()
    stage.gate.standardise(x[:, 0])
    schedule = context.settings.filters

    def loss(step: int, generator: torch.Generator) -> Tensor:
        rows = draw(len(x), schedule.batch, generator)
        gates = stage.gate(x.index_select(0, rows).flatten(0, 1)).unflatten(0, (-1, 2))
        softness = SOFTNESS[0] + (SOFTNESS[1] - SOFTNESS[0]) * step / schedule.steps
        log_inside = logsigmoid(-0.5 / softness * torch.log(_mismatch(geometry[rows], gates) + 1e-6))
        gain = value[rows]
        return (LURE * gain.relu() * torch.log1p(-log_inside) - gain * log_inside.exp()).mean()

    context.fit(stage.gate, loss, schedule)
