"""Training the stages that find triplets: the two filters, the gates between them, and the GNN."""

import math
from collections.abc import Callable, Sequence

import torch
from msgspec import structs
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from gyrotrack.core.settings import Schedule
from gyrotrack.nn.mlp import MLP, Features
from gyrotrack.tracking.finding.gnn import renumber
from gyrotrack.tracking.following.follower import Follower
from gyrotrack.tracking.following.frame import T, U
from gyrotrack.tracking.following.seeding.features import pair_features, seed_features, seed_nodes
from gyrotrack.tracking.following.seeding.gnn import SeedGraph
from gyrotrack.tracking.following.seeding.seeds import (
    FIRST_END,
    MIDDLE,
    DoubletEnds,
    count_gated,
    gated_triplets,
)
from gyrotrack.tracking.helix import X, Y
from gyrotrack.tracking.training.context import NothingToLearn
from gyrotrack.tracking.training.following.samples import (
    LabelledBatch,
    StageBatches,
    train_classifier,
)
from gyrotrack.training.loop import draw_rows

FILTER_SAMPLES = 600_000  # true ones, and as many false
FIRST_MISSES = 4  # times as many true triplets as the final gates may miss
OPEN_GATE = 0.17  # lets through a right angle; beyond that, the shortest tree has zigzagged and is no path
GATE_STEP = 0.08  # narrows the gates by about a sixth
MAX_NARROWINGS = 8
SOME_BATCHES = 4  # that a budget is checked on
SMALLEST_KINK = 1e-5


class _Thinning:
    """Keeps about `FILTER_SAMPLES` of a filter's true candidates and of its false ones, going by the first batch."""

    def __init__(self, batches: StageBatches) -> None:
        self.wanted = FILTER_SAMPLES * batches.training[0].batch.size / batches.hits
        self.generator = torch.Generator().manual_seed(batches.context.seed)
        self.shares: Tensor | None = None

    def rows(self, is_true: Tensor, weight: Tensor) -> Tensor:
        """True candidates are thinned further by their (m,) weight."""
        if self.shares is None:
            counts = torch.stack([(~is_true).sum(), is_true.sum()]) + 1
            true_share = min(self.wanted / float(counts[1]), 1.0)
            self.shares = torch.tensor([min(2 * true_share * float(counts[1] / counts[0]), 1.0), true_share])
        chance = torch.rand(len(is_true), generator=self.generator)
        return (chance < torch.where(is_true, self.shares[1] * weight, self.shares[0])).nonzero()[:, 0]

    @property
    def offset(self) -> float:
        assert self.shares is not None
        return math.log(self.shares[1] / self.shares[0])


def train_doublets(follower: Follower, batches: StageBatches) -> None:
    traits = follower.frame.traits
    settings = follower.settings
    thinning = _Thinning(batches)

    def sample(labelled: LabelledBatch) -> list[Tensor]:
        batch, paths = labelled
        pairs = follower.pairs(batch)
        is_true = paths.is_path(pairs)
        rows = thinning.rows(is_true, paths.weights()[pairs[:, 0]])
        return [pair_features(batch.hits, pairs[rows], traits).table(), is_true[rows]]

    def candidates(labelled: LabelledBatch) -> Features:
        return pair_features(labelled.batch.hits, follower.pairs(labelled.batch), traits)

    _train_filter(follower.doublet_filter, batches.sample(sample), settings.filters, thinning, batches)
    cut = _cut(follower.doublet_filter, candidates, batches, settings.doublet_price, settings.doublet_budget)
    follower.cuts = follower.cuts._replace(doublet=cut)


def _train_filter(
    network: MLP,
    samples: tuple[list[Tensor], list[Tensor]],
    schedule: Schedule,
    thinning: _Thinning,
    batches: StageBatches,
) -> None:
    if not samples[0][1].any():
        raise NothingToLearn(batches.context.name)
    train_classifier(network, samples, schedule, batches.context, thinning.offset)


def train_gates(follower: Follower, batches: StageBatches, is_first: bool) -> None:
    """A gate is a high quantile of the kinks of true triplets.

    Some true triplets have such kinks that no filter could afford them. So once the triplet filter is trained, the
    gates are trained again, for only those that it would keep. That makes them many times as tight.
    """
    traits = follower.frame.traits
    schedule = structs.replace(follower.settings.filters, steps=follower.settings.filters.steps // 3 + 1)
    missed = max(1 - follower.settings.gate_efficiency, 1e-4) * (FIRST_MISSES if is_first else 1)
    thinning = _Thinning(batches)

    def sample(labelled: LabelledBatch) -> list[Tensor]:
        batch, paths = labelled
        kept = follower.doublets(batch, follower.pairs(batch))
        pairs = kept.hit.view(-1, 2)
        is_step = paths.is_path(pairs)
        doublets = DoubletEnds.of(pairs[is_step], kept.logit[is_step], batch.size)
        triplets = gated_triplets(
            batch.hits, doublets, torch.full((len(doublets.logit), 2), OPEN_GATE), traits
        )
        is_wanted = paths.is_path(triplets[:, :FIRST_END])
        if not is_first:
            logit = follower.triplet_filter(seed_features(batch.hits, triplets, doublets, traits))[:, 0]
            is_wanted &= logit > follower.cuts.triplet
        triplets = triplets[is_wanted]
        triplets = triplets[thinning.rows(is_wanted[is_wanted], paths.weights()[triplets[:, MIDDLE]])]
        of_doublets = pair_features(batch.hits, doublets.hit.view(-1, 2), traits).table()
        kinks = _log_kinks(batch.hits[U:T].T[triplets[:, :FIRST_END]])
        usual = pair_features(batch.hits, pairs[:: 1 + len(pairs) // (len(kinks) + 1)].contiguous(), traits)
        return [of_doublets[triplets[:, FIRST_END:] >> 1], kinks, usual.table()]

    def log_gates(features: Tensor) -> Tensor:
        return 16 * (follower.gates(features).clamp(min=-8) / 16).log1p()  # the logarithm of `rough_exp`

    def loss(samples: Sequence[Tensor], step: int, generator: torch.Generator) -> Tensor:
        """The pinball loss, in which the width is paid for by all doublets and not by the true ones alone."""
        of_doublets, kinks, usual = samples
        rows = draw_rows(len(kinks), schedule.batch, generator)
        allowed = log_gates(of_doublets[rows].flatten(0, 1)).view(len(rows), 2, 2).sum(1)
        width = (
            allowed.mean() / 2
            + log_gates(usual[draw_rows(len(usual), schedule.batch // 2 + 1, generator)]).mean()
        )
        return (kinks[rows] - allowed).relu().mean() / missed + width

    training, held_out = batches.sample(sample)
    if not len(training[0]):
        raise NothingToLearn(batches.context.name)
    follower.gates.standardise(training[0].flatten(0, 1))
    batches.context.fit_best(follower.gates, loss, training, held_out if len(held_out[0]) else None, schedule)
    _narrow_gates(follower, batches)


def _narrow_gates(follower: Follower, batches: StageBatches) -> None:
    """All alike, until they let through no more than the budget."""
    follower.cuts = follower.cuts._replace(gate=0.0)
    some = [
        (batch, follower.doublets(batch, follower.pairs(batch)))
        for batch, _ in batches.training[:SOME_BATCHES]
    ]
    allowed = follower.settings.gated_budget * sum(batch.size for batch, _ in some)
    for _ in range(MAX_NARROWINGS):
        counts = (
            count_gated(batch.hits, doublets, follower.gates_of(batch, doublets), follower.frame.traits)
            for batch, doublets in some
        )
        if sum(counts) <= allowed:
            break
        follower.cuts = follower.cuts._replace(gate=follower.cuts.gate - GATE_STEP)


def _log_kinks(uvw: Tensor) -> Tensor:
    """(m, 2) the whole kink and its part along w, of triplets at these (m, 3, 3) positions."""
    kink = normalize(uvw.diff(dim=1), dim=2).diff(dim=1)[:, 0]
    return (torch.stack([kink.norm(dim=1), kink[:, 2].abs()], 1) + SMALLEST_KINK).log()


def _cut(
    network: MLP,
    candidates: Callable[[LabelledBatch], Features],
    batches: StageBatches,
    price: float,
    budget: float,
) -> float:
    """The logit of the price, or a higher one if that would keep more than the budget for each hit."""
    some = batches.training[:SOME_BATCHES]
    logit = torch.cat([network(candidates(each))[:, 0] for each in some])
    allowed = int(budget * sum(each.batch.size for each in some))
    least = float(logit.kthvalue(len(logit) - allowed).values) if len(logit) > allowed else -math.inf
    return max(math.log(price), least)


def train_triplets(follower: Follower, batches: StageBatches, is_first: bool) -> None:
    traits = follower.frame.traits
    settings = follower.settings
    thinning = _Thinning(batches)

    def gated(labelled: LabelledBatch) -> tuple[DoubletEnds, Tensor]:
        doublets = follower.doublets(labelled.batch, follower.pairs(labelled.batch))
        return doublets, follower.gated(labelled.batch, doublets)

    def sample(labelled: LabelledBatch) -> list[Tensor]:
        doublets, triplets = gated(labelled)
        is_true = labelled.paths.is_path(triplets[:, :FIRST_END])
        rows = thinning.rows(is_true, labelled.paths.weights()[triplets[:, MIDDLE]])
        return [seed_features(labelled.batch.hits, triplets[rows], doublets, traits).table(), is_true[rows]]

    def candidates(labelled: LabelledBatch) -> Features:
        doublets, triplets = gated(labelled)
        return seed_features(labelled.batch.hits, triplets, doublets, traits)

    schedule = structs.replace(settings.filters, steps=settings.filters.steps // (3 if is_first else 1) + 1)
    _train_filter(follower.triplet_filter, batches.sample(sample), schedule, thinning, batches)
    cut = _cut(follower.triplet_filter, candidates, batches, settings.triplet_price, settings.triplet_budget)
    follower.cuts = follower.cuts._replace(triplet=cut)


def train_gnn(follower: Follower, batches: StageBatches) -> None:
    """Triplets are lined up by event and azimuth, so that any stretch of them is a wedge with few broken links."""
    traits = follower.frame.traits
    schedule = follower.settings.gnn
    hits_before = 0
    doublets_before = 0

    def sample(labelled: LabelledBatch) -> list[Tensor]:
        nonlocal hits_before, doublets_before
        batch, paths = labelled
        doublets = follower.doublets(batch, follower.pairs(batch))
        triplets = follower.triplets(batch, doublets)
        middle = triplets[:, MIDDLE]
        azimuth = torch.atan2(batch.hits[Y, middle], batch.hits[X, middle])
        triplets = triplets[(8 * batch.event[middle] + azimuth.double()).argsort(stable=True)]
        features = seed_nodes(batch.hits, triplets, doublets, traits).table()
        # Hits and doublets are numbered as they come, so that those of a stretch are close together.
        hits, hit_count = renumber(triplets[:, :FIRST_END].T.contiguous(), batch.size)
        ends = triplets[:, FIRST_END:].T.contiguous()
        used, doublet_count = renumber(ends >> 1, len(doublets.logit))
        ids = torch.cat([hits + hits_before, 2 * (used + doublets_before) + (ends & 1)]).T
        hits_before += hit_count
        doublets_before += doublet_count
        labels = paths.is_one_particle(triplets[:, :FIRST_END]), paths.is_path(triplets[:, :FIRST_END])
        return [features, torch.stack(labels, 1), ids]

    def loss(samples: Sequence[Tensor], step: int, generator: torch.Generator) -> Tensor:
        features, is_true, ids = samples
        first = int(draw_rows(max(len(ids) - schedule.batch, 0) + 1, 1, generator))
        rows = slice(first, first + schedule.batch)
        hits = _compact(ids[rows, :FIRST_END].T)
        doublets = _compact(ids[rows, FIRST_END:].T >> 1)
        ends = 2 * doublets + (ids[rows, FIRST_END:].T & 1)
        graph = SeedGraph(hits, ends, int(hits.max()) + 1, 2 * int(doublets.max()) + 2)
        return binary_cross_entropy_with_logits(follower.gnn(features[rows], graph), is_true[rows].float())

    training, held_out = batches.sample(sample)
    if not training[1].any():
        raise NothingToLearn(batches.context.name)
    follower.gnn.encode.standardise(training[0])
    batches.context.fit_best(follower.gnn, loss, training, held_out if len(held_out[0]) else None, schedule)


def _compact(ids: Tensor) -> Tensor:
    """The (k, m) ids numbered from 0 without gaps."""
    from_zero = (ids - ids.min()).contiguous()
    return renumber(from_zero, int(from_zero.max()) + 1)[0]
