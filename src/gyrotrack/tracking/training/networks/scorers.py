"""Training the Set Transformers. A micro-graph's target is the particle that most of its pivots belong to.

Most micro-graphs are plain, and a trained network learns nothing more from them. So each is drawn as often as the
network errs on it at the start, and weighs that much less: the loss is the same, and its gradient less noisy.
"""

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
from gyrotrack.tracking.finding.rounds import SET_SCORES, Round
from gyrotrack.tracking.search import MIN_TRACK_HITS
from gyrotrack.tracking.training.context import StageContext, thin_to
from gyrotrack.tracking.training.fine_tuning import shorter
from gyrotrack.tracking.training.labelled import LabelledHits

# These two were chosen on the validation score of simulated TrackML events.
SET_WEIGHT = 0.25  # of a set's two scores in the loss, beside its mean token
FAKE_WEIGHT = 0.05  # membership means little where the set is not real
LEAST_ERROR = 0.05  # is added to every set's, since it may grow as the network learns
TOKENS_PER_SAMPLE = 2
VOTES_PER_PIVOT = 64  # more than a particle has other hits in a set, so that those only break ties

# The columns of `ScorerTargets.of_sets`.
REAL = 0
WHOLE = 1


class ScorerTargets(NamedTuple):
    """Whether each token (n,) is the majority particle's, and whether each set (c, 2) is real and whole."""

    member: Tensor
    of_sets: Tensor


class ScorerSamples(NamedTuple):
    """Sets of these `sizes` (c,), with their tokens end to end. A set's `error` (c,) is how often it is drawn."""

    features: Tensor
    member: Tensor
    weight: Tensor
    sizes: Tensor
    of_sets: Tensor
    error: Tensor


class ScorerBatches:
    def __init__(self, samples: ScorerSamples) -> None:
        self.samples = samples
        self.starts = starts_of(samples.sizes)
        self.ends = samples.error.double().cumsum(0)

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """(size,) sets, and the weights that undo the preference."""
        place = torch.rand(size, generator=generator, device=generator.device, dtype=torch.float64)
        sets = torch.searchsorted(self.ends, place * self.ends[-1])
        return sets, (self.ends[-1] / len(self.ends)).float() / self.samples.error[sets]


def train_scorer(round_: Round, trial: int, context: StageContext) -> None:
    def sample(event: LabelledHits, generator: torch.Generator) -> ScorerSamples:
        event, graphs = micrographs_at(round_, event, trial)
        member, of_sets = targets(event, graphs)
        features = token_features(event.hit_table.hits, graphs, round_.layers, range(len(member))).table()
        of_hit = torch.where(member > 0, 0.5 + 0.5 * event.weight[graphs.tokens[HIT]], 1.0)
        weight = (FAKE_WEIGHT + of_sets[owners(graphs.starts), REAL]) * of_hit
        sets_per_token = (len(of_sets) + 1) / (len(member) + 1)
        sets, _ = thin_to(
            len(of_sets), TOKENS_PER_SAMPLE * context.samples_per_event * sets_per_token, generator
        )
        sizes = graphs.starts.diff()[sets]
        rows, _ = spans(graphs.starts[sets], sizes)
        error = torch.ones(len(of_sets), device=member.device)
        if scorer.embed.is_standardised:
            found, whole = round_.score(event.hit_table, graphs, trial)
            error = (torch.stack([found.real, whole], 1) - of_sets).abs().sum(1)
            error.index_add_(0, owners(graphs.starts), (found.member - member).abs() * weight)
            error = LEAST_ERROR + error.clamp(max=1)
        return ScorerSamples(features[rows], member[rows], weight[rows], sizes, of_sets[sets], error[sets])

    def loss(batches: ScorerBatches, step: int, generator: torch.Generator) -> Tensor:
        samples = batches.samples
        sets, set_weight = batches.draw(schedule.batch, generator)
        rows, batch_starts = spans(batches.starts[sets], samples.sizes[sets])
        of_tokens, of_sets = scorer(samples.features.index_select(0, rows), batch_starts)
        token_weight = samples.weight[rows] * set_weight[owners(batch_starts)]
        token_loss = binary_cross_entropy_with_logits(of_tokens, samples.member[rows], token_weight)
        set_loss = binary_cross_entropy_with_logits(of_sets, samples.of_sets[sets], set_weight[:, None])
        return token_loss + SET_WEIGHT * set_loss

    scorer = round_.scorers[trial]
    schedule = context.settings.transformer
    if scorer.embed.is_standardised:  # it is trained already
        schedule = shorter(schedule)
    if trial and not scorer.embed.is_standardised:
        scorer.load_state_dict(round_.scorers[trial - 1].state_dict())  # a later trial has far fewer sets
    training, held_out = context.collect(sample)
    if len(training.sizes):
        scorer.embed.standardise(training.features)
        validation = ScorerBatches(held_out) if held_out else None
        context.fit_best(scorer, loss, ScorerBatches(training), validation, schedule)


def micrographs_at(round_: Round, event: LabelledHits, trial: int) -> tuple[LabelledHits, Micrographs]:
    """The event in the round's order, and what the Set Transformer of this trial is given."""
    hit_table, pivots = round_.seed(event.hit_table)
    return event.on(hit_table), next(islice(round_.trials(hit_table, pivots, []), trial, None))


def targets(event: LabelledHits, graphs: Micrographs) -> ScorerTargets:
    hit = graphs.tokens[HIT]
    particle = torch.where(hit >= 0, event.particle[hit], NOISE)
    is_pivot = (hit >= 0) & (hit == graphs.crossings.ids[PIVOT, graphs.tokens[CROSSING]])
    particle_sizes = torch.bincount(event.particle + 1)  # noise comes first
    out = ScorerTargets(
        member=empty(len(hit), torch.float32, hit.device),
        of_sets=empty((len(graphs.summary), SET_SCORES), torch.float32, hit.device),
    )
    launch(_vote, len(out.of_sets), out, graphs.starts, particle, is_pivot.int(), particle_sizes)
    return out


@kernel
def _vote(c: int, out: ScorerTargets, starts: Array, particle: Array, is_pivot: Array, sizes: Array) -> None:
    winner = NOISE
    most_votes = 0
    pivots = 0
    for i in range(starts[c], starts[c + 1]):
        votes = 0
        for j in range(starts[c], starts[c + 1]):
            if particle[j] == particle[i]:
                votes += 1 + VOTES_PER_PIVOT * is_pivot[j]
        if votes > most_votes and particle[i] != NOISE:
            winner = particle[i]
            most_votes = votes
        pivots += is_pivot[i]
    members = 0
    own_pivots = 0
    for i in range(starts[c], starts[c + 1]):
        belongs = particle[i] == winner and winner != NOISE
        out.member[i] = belongs
        if belongs:
            members += 1
            own_pivots += is_pivot[i]
    is_real = 2 * own_pivots > pivots and members >= MIN_TRACK_HITS
    out.of_sets[c, REAL] = is_real
    out.of_sets[c, WHOLE] = is_real and members >= sizes[winner + 1]
