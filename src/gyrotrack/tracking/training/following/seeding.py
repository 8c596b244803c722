"""Training the stages that find triplets: the two filters, the gates between them, and the GNN."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from gyrotrack.nn.mlp import MLP, Features
from gyrotrack.tracking.finding.gnn import renumber
from gyrotrack.tracking.following.follower import Follower
from gyrotrack.tracking.following.frame import T, U
from gyrotrack.tracking.following.seeding.features import pair_features, seed_features, seed_nodes
from gyrotrack.tracking.following.seeding.gnn import SeedGraph
from gyrotrack.tracking.following.seeding.seeds import (
    DOUBLET_OUTPUTS,
    FIRST_END,
    GATE,
    LOGIT,
    MIDDLE,
    Doublets,
    gated_triplets,
)
from gyrotrack.tracking.helix import X, Y
from gyrotrack.tracking.training.context import NothingToLearn, draw
from gyrotrack.tracking.training.following.samples import (
    Clouds,
    LabelledCloud,
    classification_loss,
    train_classifier,
)

FILTER_SAMPLES = 600_000  # true ones, and as many false
GATE_QUANTILE = 0.998  # of the true triplets, that each of the two gates passes
GATE_WEIGHT = 5.0  # in the loss, where it is otherwise dwarfed by the filter's
OPEN_GATE = 1.0  # lets through any kink
SMALLEST_KINK = 1e-5


class _Thinning:
    """Keeps about `FILTER_SAMPLES` of a filter's true candidates and of its false ones, going by the first cloud."""

    def __init__(self, clouds: Clouds) -> None:
        self.wanted = FILTER_SAMPLES * clouds.training[0].cloud.size / clouds.hits
        self.generator = torch.Generator().manual_seed(clouds.context.seed)
        self.shares: Tensor | None = None

    def rows(self, is_true: Tensor) -> Tensor:
        if self.shares is None:
            counts = torch.stack([(~is_true).sum(), is_true.sum()]) + 1
            true_share = min(self.wanted / float(counts[1]), 1.0)
            self.shares = torch.tensor([min(2 * true_share * float(counts[1] / counts[0]), 1.0), true_share])
        chance = torch.rand(len(is_true), generator=self.generator)
        return (chance < torch.where(is_true, self.shares[1], self.shares[0])).nonzero()[:, 0]

    @property
    def offset(self) -> float:
        assert self.shares is not None
        return math.log(self.shares[1] / self.shares[0])


def train_doublets(follower: Follower, clouds: Clouds) -> None:
    """One network gives a doublet's logit and its gates. A gate is a high quantile of the kinks of true triplets."""
    traits = follower.frame.traits
    network = follower.doublet_filter
    schedule = follower.settings.filters
    thinning = _Thinning(clouds)

    def sample(labelled: LabelledCloud) -> list[Tensor]:
        cloud, paths = labelled
        pairs = follower.pairs(cloud)
        is_true = paths.is_path(pairs)
        rows = thinning.rows(is_true)
        steps = pairs[is_true]
        wide_open = torch.full((len(steps), DOUBLET_OUTPUTS), OPEN_GATE)
        triplets = gated_triplets(cloud.hits, Doublets.of(steps, wide_open, cloud.size), traits)
        triplets = triplets[thinning.rows(torch.ones(len(triplets), dtype=torch.bool))]
        triplets = triplets[paths.is_path(triplets[:, :FIRST_END])]
        of_steps = pair_features(cloud.hits, steps, traits).table()
        kinks = _log_kinks(cloud.hits[U:T].T[triplets[:, :FIRST_END]])
        features = pair_features(cloud.hits, pairs[rows], traits).table()
        return [features, is_true[rows], of_steps[triplets[:, FIRST_END:] >> 1], kinks]

    def loss(samples: Sequence[Tensor], step: int, generator: torch.Generator) -> Tensor:
        of_doublets, kinks = samples[2:]
        rows = draw(len(kinks), schedule.batch // 2, generator)
        gates = network(of_doublets[rows].flatten(0, 1))[:, GATE:].view(len(rows), 2, 2)
        allowed = 16 * (gates.clamp(min=-15) / 16).log1p().sum(1)  # the logarithm of `rough_exp`
        excess = kinks[rows] - allowed
        pinball = torch.maximum(GATE_QUANTILE * excess, (GATE_QUANTILE - 1) * excess).mean()
        return GATE_WEIGHT * pinball + classification_loss(
            network, samples, schedule.batch, generator, thinning.offset
        )

    training, held_out = clouds.sample(sample)
    if not len(training[-1]):
        raise NothingToLearn(clouds.context.name)
    network.standardise(training[0])
    clouds.context.fit_best(network, loss, training, held_out if len(held_out[-1]) else None, schedule)

    def candidates(labelled: LabelledCloud) -> Features:
        return pair_features(labelled.cloud.hits, follower.pairs(labelled.cloud), traits)

    settings = follower.settings
    cut = _cut(network, candidates, clouds, settings.doublet_price, settings.doublet_budget)
    follower.cuts = follower.cuts._replace(doublet=cut)


def _log_kinks(uvw: Tensor) -> Tensor:
    """(m, 2) the whole kink and its part along w, of triplets at these (m, 3, 3) positions."""
    kink = normalize(uvw.diff(dim=1), dim=2).diff(dim=1)[:, 0]
    return (torch.stack([kink.norm(dim=1), kink[:, 2].abs()], 1) + SMALLEST_KINK).log()


def _cut(
    network: MLP, candidates: Callable[[LabelledCloud], Features], clouds: Clouds, price: float, budget: float
) -> float:
    """The logit of the price, or a higher one if that would keep more than the budget for each hit."""
    some = clouds.training[:4]
    logit = torch.cat([network(candidates(each))[:, LOGIT] for each in some])
    allowed = int(budget * sum(each.cloud.size for each in some))
    least = float(logit.kthvalue(len(logit) - allowed).values) if len(logit) > allowed else -math.inf
    return max(math.log(price), least)


def train_triplets(follower: Follower, clouds: Clouds) -> None:
    traits = follower.frame.traits
    settings = follower.settings
    thinning = _Thinning(clouds)

    def gated(labelled: LabelledCloud) -> tuple[Doublets, Tensor]:
        doublets = follower.doublets(labelled.cloud, follower.pairs(labelled.cloud))
        return doublets, gated_triplets(labelled.cloud.hits, doublets, traits)

    def sample(labelled: LabelledCloud) -> list[Tensor]:
        doublets, triplets = gated(labelled)
        is_true = labelled.paths.is_path(triplets[:, :FIRST_END])
        rows = thinning.rows(is_true)
        return [seed_features(labelled.cloud.hits, triplets[rows], doublets, traits).table(), is_true[rows]]

    def candidates(labelled: LabelledCloud) -> Features:
        doublets, triplets = gated(labelled)
        return seed_features(labelled.cloud.hits, triplets, doublets, traits)

    samples = clouds.sample(sample)
    if not samples[0][1].any():
        raise NothingToLearn(clouds.context.name)
    train_classifier(follower.triplet_filter, samples, settings.filters, clouds.context, thinning.offset)
    cut = _cut(follower.triplet_filter, candidates, clouds, settings.triplet_price, settings.triplet_budget)
    follower.cuts = follower.cuts._replace(triplet=cut)


def train_gnn(follower: Follower, clouds: Clouds) -> None:
    """Triplets are lined up by event and azimuth, so that any stretch of them is a wedge with few broken links."""
    traits = follower.frame.traits
    schedule = follower.settings.gnn
    hits_before = 0
    doublets_before = 0

    def sample(labelled: LabelledCloud) -> list[Tensor]:
        nonlocal hits_before, doublets_before
        cloud, paths = labelled
        doublets = follower.doublets(cloud, follower.pairs(cloud))
        triplets = follower.triplets(cloud, doublets)
        middle = triplets[:, MIDDLE]
        azimuth = torch.atan2(cloud.hits[Y, middle], cloud.hits[X, middle])
        triplets = triplets[(8 * cloud.event[middle] + azimuth.double()).argsort(stable=True)]
        features = seed_nodes(cloud.hits, triplets, doublets, traits).table()
        # Hits and doublets are numbered as they come, so that those of a stretch are close together.
        hits, hit_count = renumber(triplets[:, :FIRST_END].T.contiguous(), cloud.size)
        ends = triplets[:, FIRST_END:].T.contiguous()
        used, doublet_count = renumber(ends >> 1, len(doublets.answers))
        ids = torch.cat([hits + hits_before, 2 * (used + doublets_before) + (ends & 1)]).T
        hits_before += hit_count
        doublets_before += doublet_count
        return [features, paths.is_path(triplets[:, :FIRST_END]), ids]

    def loss(samples: Sequence[Tensor], step: int, generator: torch.Generator) -> Tensor:
        features, is_true, ids = samples
        first = int(draw(max(len(ids) - schedule.batch, 0) + 1, 1, generator))
        rows = slice(first, first + schedule.batch)
        hits = _compact(ids[rows, :FIRST_END].T)
        doublets = _compact(ids[rows, FIRST_END:].T >> 1)
        ends = 2 * doublets + (ids[rows, FIRST_END:].T & 1)
        graph = SeedGraph(hits, ends, int(hits.max()) + 1, 2 * int(doublets.max()) + 2)
        return binary_cross_entropy_with_logits(follower.gnn(features[rows], graph), is_true[rows].float())

    training, held_out = clouds.sample(sample)
    if not training[1].any():
        raise NothingToLearn(clouds.context.name)
    follower.gnn.encode.standardise(training[0])
    clouds.context.fit_best(follower.gnn, loss, training, held_out if len(held_out[0]) else None, schedule)


def _compact(ids: Tensor) -> Tensor:
    """The (k, m) ids numbered from 0 without gaps."""
    from_zero = (ids - ids.min()).contiguous()
    return renumber(from_zero, int(from_zero.max()) + 1)[0]
