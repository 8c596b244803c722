"""Teaching the Set Transformers. A micro-graph's target is the particle that most of its pivots belong to."""

from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gyrotrack.core.events import NOISE
from gyrotrack.kernels.launch import Array, empty, kernel, launch
from gyrotrack.kernels.segments import owners, spans, starts_of
from gyrotrack.tracking.finding.extrapolation import PIVOT
from gyrotrack.tracking.finding.micrographs import CROSSING, HIT, Micrographs, token_features
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.training.context import StageContext, draw, thin
from gyrotrack.tracking.training.labelled import LabelledHits

VERDICT_WEIGHT = 0.25  # of a set's two verdicts, against its mean token
FAKE_WEIGHT = 0.05  # membership means little where the set is not real
TOKENS_PER_SAMPLE = 2


class Targets(NamedTuple):
    """Whether each token (n,) is the majority particle's, and each set (c, 2) real and whole."""

    member: Tensor
    verdicts: Tensor


@kernel
def _vote(c: int, out: Targets, starts: Array, particle: Array, is_pivot: Array, sizes: Array) -> None:
    winner, most, pivots = NOISE, 0, 0
    for i in range(starts[c], starts[c + 1]):
        votes = 0
        for j in range(starts[c], starts[c + 1]):
            votes += (particle[j] == particle[i]) * (1 + 64 * is_pivot[j])  # other hits only break ties
        if votes > most and particle[i] != NOISE:
            winner, most = particle[i], votes
        pivots += is_pivot[i]
    members = own_pivots = 0
    for i in range(starts[c], starts[c + 1]):
        belongs = particle[i] == winner and winner != NOISE
        out.member[i], members, own_pivots = belongs, members + belongs, own_pivots + belongs * is_pivot[i]
    real = 2 * own_pivots > pivots and members >= 3
    out.verdicts[c, 0], out.verdicts[c, 1] = real, real and members >= sizes[winner + 1]


def targets(event: LabelledHits, graphs: Micrographs) -> Targets:
    hit, device = graphs.tokens[HIT], graphs.tokens.device
    particle = torch.where(hit >= 0, event.particle[hit], NOISE)
    is_pivot = ((hit >= 0) & (hit == graphs.crossings.ids[PIVOT, graphs.tokens[CROSSING]])).int()
    out = Targets(
        empty(len(hit), torch.float32, device), empty((len(graphs.summary), 2), torch.float32, device)
    )
    launch(
        _vote, len(out.verdicts), out, graphs.starts, particle, is_pivot, torch.bincount(event.particle + 1)
    )
    return out


def micrographs_at(stage: Round, event: LabelledHits, trial: int) -> tuple[LabelledHits, Micrographs]:
    hit_table, pivots = stage.seed(event.hit_table)
    return event.on(hit_table), next(islice(stage.trials(hit_table, pivots, []), trial, None))


def train_scorer(stage: Round, trial: int, context: StageContext) -> None:
    def sample(event: LabelledHits, generator: torch.Generator) -> tuple[Tensor, ...]:
        event, graphs = micrographs_at(stage, event, trial)
        member, verdicts = targets(event, graphs)
        x = token_features(event.hit_table.hits, graphs, stage.layers, range(len(member))).table()
        real = verdicts[owners(graphs.starts), 0]
        weight = (FAKE_WEIGHT + real) * torch.where(
            member > 0, 0.5 + 0.5 * event.worth[graphs.tokens[HIT]], 1.0
        )
        kept, _ = thin(
            torch.full_like(verdicts[:, 0], TOKENS_PER_SAMPLE * context.quota / (len(x) + 1)), generator
        )
        sizes = graphs.starts.diff()[kept]
        rows = spans(graphs.starts[kept], sizes)[0]
        return x[rows], member[rows], weight[rows], sizes, verdicts[kept]

    x, member, weight, sizes, verdicts = context.collect(sample)
    judge, starts, schedule = stage.scorers[trial], starts_of(sizes), context.settings.transformer
    if trial and not judge.embed.is_standardised:
        judge.load_state_dict(stage.scorers[trial - 1].state_dict())
    else:
        judge.embed.standardise(x)

    def loss(step: int, generator: torch.Generator) -> Tensor:
        sets = draw(len(sizes), schedule.batch, generator)
        rows, begins = spans(starts[sets], sizes[sets])
        members, said = judge(x.index_select(0, rows), begins)
        of_tokens = binary_cross_entropy_with_logits(members, member[rows], weight[rows])
        return of_tokens + VERDICT_WEIGHT * binary_cross_entropy_with_logits(said, verdicts[sets])

    if len(sizes):
        context.fit(judge, loss, schedule)
