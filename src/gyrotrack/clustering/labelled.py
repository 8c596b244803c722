"""A cloud with its truth, and smaller clouds made from its whole clusters."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from gyrotrack.clustering.graph.cells import centroids
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE
from gyrotrack.hypertrack.score import Tally, tally
from gyrotrack.io.table.memory import as_array


class LabelledCloud(NamedTuple):
    """`values` (n, columns), each point's cluster from 0 or `NOISE` (n,), and its `weight` (n,) in the score.

    `targets` are further (n,) columns of truth: floats or texts, with NaN or an empty text where there is none.
    """

    values: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    targets: Mapping[str, np.ndarray] = {}

    @classmethod
    def of(
        cls, values: np.ndarray, labels: ArrayLike, weights: ArrayLike | None = None, noise: int | str = NOISE
    ) -> "LabelledCloud":
        """From any integers or strings. Noise has no weight, and other points 1 unless `weights` are given."""
        with error_context("labels must be integers or strings, and weights numbers", TypeError, ValueError):
            given = as_array(labels)
            if given.dtype == object:
                given = given.astype(str)
            names, name_of_point = np.unique(given, return_inverse=True)
            weight = np.ones(given.shape) if weights is None else as_array(weights).astype(np.float64)
        if not given.shape == weight.shape == (len(values),):
            raise GyrotrackError(
                f"has {len(values)} points, but labels of shape {given.shape} and weights of shape {weight.shape}"
            )
        if names.dtype.kind == "f":
            if not (np.all(names == names.round()) and np.all(np.spacing(np.abs(names)) <= 1)):
                raise GyrotrackError("has labels that are not exact integers; use integers or strings")
            names = names.astype(np.int64)
        if not np.all(np.isfinite(weight) & (weight >= 0)):
            raise GyrotrackError("has a weight that is negative or not finite")

        is_cluster = names.astype(str) != str(noise)
        if names.dtype.kind == "u" and names.itemsize >= 4 and str(noise) == str(NOISE):
            is_cluster &= names != np.iinfo(names.dtype).max  # what -1 becomes without a sign
        label = np.where(is_cluster, is_cluster.cumsum() - 1, NOISE).astype(np.int32)[name_of_point]
        return cls(values, label, np.where(label == NOISE, 0, weight).astype(np.float32))

    @property
    def clusters(self) -> int:
        return int(self.label.max(initial=NOISE)) + 1

    @property
    def noise_rows(self) -> np.ndarray:
        return np.flatnonzero(self.label == NOISE)

    def take(self, rows: np.ndarray) -> "LabelledCloud":
        targets = {name: column[rows] for name, column in self.targets.items()}
        return LabelledCloud(self.values[rows], self.label[rows], self.weight[rows], targets)

    def tally(self, found: np.ndarray, purity: float = 0.5) -> Tally:
        """The double majority score of `found` (n,). Points left as noise earn nothing."""
        particle_id = self.label - NOISE  # the score counts particles from 1, and noise as 0
        return tally(particle_id, self.weight.astype(np.float64), found, strict=True, purity=purity)

    def subset(self, clusters: np.ndarray, noise_rows: np.ndarray) -> "LabelledCloud":
        """These `clusters`, numbered afresh, and these rows of noise."""
        new_number = np.full(self.clusters + 1, NOISE, np.int32)  # noise, as -1, reads the last
        new_number[clusters] = np.arange(len(clusters))
        label = new_number[self.label]
        rows = np.sort(np.r_[np.flatnonzero(label != NOISE), noise_rows])
        return self._replace(label=label).take(rows)

    def reduced(self, share: float, noise_share: float, rng: np.random.Generator) -> "LabelledCloud":
        """The slides' pile-up reduction: a Poisson-sized random `share` of the clusters, with some of the noise.

        Noise makes up `noise_share` of the result, if there is enough.
        """
        count = min(max(rng.poisson(share * self.clusters), 1), self.clusters)
        chosen = rng.choice(self.clusters, count, replace=False)
        noise = self.noise_rows
        wanted = rng.poisson(np.isin(self.label, chosen).sum() * noise_share / (1 - noise_share))
        return self.subset(chosen, rng.choice(noise, min(wanted, len(noise)), replace=False))

    def patch(self, clusters: int, dimensions: int, rng: np.random.Generator) -> "LabelledCloud":
        """That many whole `clusters` around a random one, with their share of the noise: as dense, but smaller.

        Distances are taken in the first `dimensions` columns.
        """
        if self.clusters <= clusters:
            return self
        position = self.values[:, :dimensions]
        clustered = self.label != NOISE
        centres = centroids(position[clustered], self.label[clustered])
        chosen = np.linalg.norm(centres - rng.choice(centres), axis=1).argsort()[:clusters]
        noise = self.noise_rows
        distance_to_patch = KDTree(position[np.isin(self.label, chosen)]).query(position[noise])[0]
        nearest = distance_to_patch.argsort()[: len(noise) * clusters // self.clusters]
        return self.subset(chosen, noise[nearest])

    def ball(self, points: int, dimensions: int, rng: np.random.Generator) -> "LabelledCloud":
        """That many `points` around a random one, in the first `dimensions` columns. It may cut through clusters."""
        if len(self.label) <= points:
            return self
        position = self.values[:, :dimensions]
        distance = np.linalg.norm(position - rng.choice(position), axis=1)
        near = self.take(np.sort(distance.argpartition(points)[:points]))
        return near.subset(np.unique(near.label[near.label != NOISE]), near.noise_rows)


def cluster_sizes(label: np.ndarray) -> np.ndarray:
    """(clusters,) how many points have each label from 0."""
    return np.bincount(label[label != NOISE])


def first_clouds(clouds: Iterable[LabelledCloud], points: int) -> list[LabelledCloud]:
    """As many of `clouds` as it takes to have that many `points`."""
    taken = []
    for cloud in clouds:
        taken.append(cloud)
        points -= len(cloud.label)
        if points <= 0:
            break
    return taken
