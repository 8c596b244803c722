"""Fitting the sieve, one network after the other. Each learns from rows of what the stages before it let through."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gyrotrack.clustering.graph.connectivity import successive_edges, true_pairs
from gyrotrack.clustering.graph.graphs import GraphMaker
from gyrotrack.clustering.labelled import LabelledCloud, first_clouds
from gyrotrack.clustering.sieve.arms import chords, mismatch_with_gradients, tangents
from gyrotrack.clustering.sieve.stages import Sieve, next_round
from gyrotrack.clustering.sieve.steps import SievedPoints, step_features
from gyrotrack.clustering.sieve.surroundings import surroundings
from gyrotrack.clustering.sieve.triplets import SievedTriplets, points_of, triplet_features
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE
from gyrotrack.core.progress import Progress
from gyrotrack.core.settings import Schedule
from gyrotrack.kernels.segments import take_columns, where
from gyrotrack.nn.mlp import MLP
from gyrotrack.training.loop import draw_rows, fit

# These bound time and memory.
FILTER_POINTS = 500_000  # from which the two filters and the tangents learn
MOST_TRIPLETS = 5_000_000  # from which the rounds do: 1 GB
ROWS = 1_500_000  # for each network
STANDARD_ROWS = 100_000  # which give each feature's mean and standard deviation

BATCH_ROWS = 1024
FALSE_PER_TRUE = 3  # pairs; most false ones are easy, and would only crowd out the true ones
EASY_SHARE = 0.05  # how often a triplet whose answer is known is drawn, against one that was got wrong
# The shares of the true examples that lie below the floors.
LOST_PAIRS = (0.002, 0.015)  # the least and the most; between those, the price decides
LOST_CONTINUATIONS = 0.002
PAIR_PRICE = 1e-3  # a pair that is less likely to be true is not worth its time


class _LabelledRows(NamedTuple):
    """A network learns the logit of `is_true` (m,), less the `offset` (m,), from `features` (m, k)."""

    features: Tensor
    is_true: Tensor
    offset: Tensor


class _CloudWithTree(NamedTuple):
    """A cloud, and the (2, m) int32 edges of its clusters' minimum spanning trees."""

    cloud: LabelledCloud
    points: SievedPoints
    tree: Tensor


def fit_sieve(
    maker: GraphMaker, clouds: Sequence[LabelledCloud], seed: int, progress: Progress
) -> GraphMaker:
    """`maker` with a sieve for its candidates, from scaled `clouds` in canonical order."""
    trainer = _SieveTrainer(maker, seed, progress)
    with torch.no_grad():
        examples = [trainer.example(cloud) for cloud in first_clouds(clouds, FILTER_POINTS)]
        trainer.fit_pair_filter(examples)
        trainer.fit_tangents(examples)
        trainer.fit_triplet_filter(examples)
        trainer.fit_rounds(clouds)
    return replace(maker, sieve=trainer.sieve)


def _in_one_cluster(label: np.ndarray, points: Tensor) -> Tensor:
    """(m,) for (k, m) points."""
    labels = label[points.numpy()]
    return torch.from_numpy((labels == labels[0]).all(0) & (labels[0] != NOISE))


class _SieveTrainer:
    def __init__(self, maker: GraphMaker, seed: int, progress: Progress) -> None:
        self.maker = maker
        self.seed = seed
        self.progress = progress
        self.sieve = Sieve()
        self.generator = torch.Generator().manual_seed(seed)
        self.drawn_shares: list[float] = []  # of each cloud's candidates, for the pair filter

    def example(self, cloud: LabelledCloud) -> _CloudWithTree:
        tree = true_pairs(self.maker.roles.coordinates_of(cloud.values), cloud.label, "eom")
        return _CloudWithTree(
            cloud, SievedPoints.of(self.maker.roles, cloud.values), torch.from_numpy(tree).int()
        )

    def fit_pair_filter(self, examples: Sequence[_CloudWithTree]) -> None:
        """The trees' edges against false candidates. Other pairs of one cluster may pass or not."""
        rows = self._learn(self.sieve.pair_filter, map(self._pair_rows, examples), "pair filter")
        logits = self.sieve.pair_filter(rows.features[rows.is_true])
        # The filter has seen only a share of a usual cloud's false pairs, so its odds are too high by as much.
        worthwhile = math.log(PAIR_PRICE / np.clip(np.median(self.drawn_shares), PAIR_PRICE, 1))
        self.sieve.pair_floor.fill_(float(np.clip(worthwhile, *np.quantile(logits, LOST_PAIRS))))

    def _pair_rows(self, example: _CloudWithTree) -> _LabelledRows:
        cloud, points, tree = example
        candidates = sum(block.shape[1] for block in self.maker.candidate_blocks(cloud.values))
        share = FALSE_PER_TRUE * tree.shape[1] / max(candidates, 1)
        self.drawn_shares.append(share)
        drawn = torch.cat(
            [
                block[:, draw_rows(block.shape[1] or 1, math.ceil(share * block.shape[1]), self.generator)]
                for block in self.maker.candidate_blocks(cloud.values)
            ],
            1,
        )
        pairs = torch.cat([tree, drawn[:, ~_in_one_cluster(cloud.label, drawn)]], 1)
        is_true = torch.arange(pairs.shape[1]) < tree.shape[1]
        return _LabelledRows(step_features(points, *pairs).table(), is_true, torch.zeros(len(is_true)))

    def fit_tangents(self, examples: Sequence[_CloudWithTree]) -> None:
        """By the likelihood of the kinks between the trees' successive edges."""
        features, chord, pair_logits = (
            torch.cat(parts, -1) for parts in zip(*map(self._arm_rows, examples), strict=True)
        )
        if not pair_logits.numel():
            raise GyrotrackError("a sieve needs clusters of three points or more")
        features = features.permute(2, 0, 1).contiguous()
        network = self.sieve.tangents
        network.standardise(features[:STANDARD_ROWS, 0])

        def log_mismatch(rows: Tensor) -> Tensor:
            answers = network(features[rows].flatten(0, 1)).unflatten(0, (-1, 2))
            return mismatch_with_gradients(
                *(tangents(chord[arm][:, rows], answers[:, arm]) for arm in (0, 1))
            ).log()

        self._minimise(network, lambda rows: log_mismatch(rows).mean(), len(features), "tangents")
        scores = (pair_logits - log_mismatch(torch.arange(len(features)))) / math.log(2)
        self.sieve.continuation_floor.fill_(float(np.quantile(scores, LOST_CONTINUATIONS)))

    def _arm_rows(self, example: _CloudWithTree) -> tuple[Tensor, Tensor, Tensor]:
        """For t true triplets: both arms' features (2, k, t) and chords (2, 4, t), and their summed logits (t,)."""
        points = example.points
        middle, *tips = torch.from_numpy(successive_edges(example.tree.numpy()))
        pairs = (step_features(points, middle.minimum(tip), middle.maximum(tip)) for tip in tips)
        return (
            torch.stack([step_features(points, middle, tip).table().T for tip in tips]),
            torch.stack([chords(points, middle, tip) for tip in tips]),
            torch.cat([self.sieve.pair_filter(pair) for pair in pairs], 1).sum(1),
        )

    def fit_triplet_filter(self, examples: Sequence[_CloudWithTree]) -> None:
        rows_of_point = ROWS / sum(len(example.cloud.label) for example in examples)

        def rows() -> Iterator[_LabelledRows]:
            for cloud, points, _ in self.progress.track(examples, "continuations"):
                arms = self.sieve.arms(points, self.maker.candidate_blocks(cloud.values))
                both = self.sieve.continued(arms)
                is_true = _in_one_cluster(cloud.label, points_of(arms, both))
                guess = is_true.float().mean().expand(len(is_true))
                drawn, offset = self._draw(is_true, guess, rows_of_point * len(cloud.label))
                yield _LabelledRows(
                    triplet_features(points, arms, take_columns(both, drawn)).table(), is_true[drawn], offset
                )

        self._learn(self.sieve.triplet_filter, rows(), "triplet filter")

    def fit_rounds(self, clouds: Sequence[LabelledCloud]) -> None:
        held = []
        room = MOST_TRIPLETS
        for cloud in self.progress.track(clouds, "triplets"):
            points = SievedPoints.of(self.maker.roles, cloud.values)
            held.append(self.sieve.triplets(points, self.maker.candidate_blocks(cloud.values)))
            room -= len(held[-1].logit)
            if room <= 0:
                break
        clouds = clouds[: len(held)]
        rows_of_point = ROWS / sum(len(cloud.label) for cloud in clouds)

        def rows(cloud: LabelledCloud, triplets: SievedTriplets) -> _LabelledRows:
            is_true = _in_one_cluster(cloud.label, triplets.points)
            drawn, offset = self._draw(is_true, triplets.logit.sigmoid(), rows_of_point * len(cloud.label))
            features = torch.cat([triplets.features.index_select(0, drawn), surroundings(triplets, drawn)], 1)
            return _LabelledRows(features, is_true[drawn], offset + triplets.logit[drawn])

        for number, network in enumerate(self.sieve.rounds, 1):
            assert isinstance(network, MLP)
            self._learn(network, map(rows, clouds, held), f"round {number}")
            for index, triplets in enumerate(held):  # in place, so that they are never held twice
                held[index] = next_round(network, triplets)

    def _draw(self, is_true: Tensor, guess: Tensor, count: float) -> tuple[Tensor, Tensor]:
        """Up to about `count` rows, most of them where the probability `guess` (m,) is wrong, and their offsets.

        The draw changes each row's odds by a known factor, whose logarithm is the offset. So the network still
        learns the true odds (Fithian and Hastie, arXiv:1306.3706).
        """
        interest = EASY_SHARE + torch.stack([guess, 1 - guess])
        scale = min(
            count / float(interest[1].where(is_true, interest[0]).sum().clamp(min=1)), 1 / (4 * EASY_SHARE)
        )
        if_false, if_true = (scale * interest).clamp(max=1)
        drawn = where(torch.rand(len(guess), generator=self.generator) < if_true.where(is_true, if_false))
        return drawn, (if_true[drawn] / if_false[drawn]).log()

    def _learn(self, network: MLP, parts: Iterable[_LabelledRows], label: str) -> _LabelledRows:
        """Returns all the rows."""
        features, is_true, offset = all_rows = _LabelledRows(*map(torch.cat, zip(*parts, strict=True)))
        if not is_true.any():
            raise GyrotrackError(f"the sieve's {label} has no true example; training needs more clouds")
        network.standardise(features[:: 1 + len(features) // STANDARD_ROWS])
        truth = is_true.float()

        def loss(rows: Tensor) -> Tensor:
            logits = network(features.index_select(0, rows))[:, 0] + offset[rows]
            return binary_cross_entropy_with_logits(logits, truth[rows])

        self._minimise(network, loss, len(truth), label)
        return all_rows

    def _minimise(self, network: MLP, loss: Callable[[Tensor], Tensor], rows: int, label: str) -> None:
        fit(
            network,
            lambda _, generator: loss(draw_rows(rows, BATCH_ROWS, generator)),
            Schedule(steps=self.maker.settings.sieve_steps),
            seed=self.seed,
            label=label,
            progress=self.progress,
        )
