"""A cloud with its truth, and pile-up reduction."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE
from gyrotrack.hypertrack.score import Tally, tally
from gyrotrack.io.table.memory import as_array


class LabelledCloud(NamedTuple):
    """`values` (n, columns), each point's cluster from 0 or `NOISE` (n,), and its `weight` (n,) in the score."""

    values: np.ndarray
    label: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, labels: ArrayLike, weights: ArrayLike | None = None, noise: int | str = NOISE
    ) -> "LabelledCloud":
        """From any integers or strings. Noise has no weight, and other points 1 unless `weights` are given."""
        with error_context("labels must be integers or strings, and weights numbers", TypeError, ValueError):
            labels = as_array(labels)
            names, which = np.unique(
                labels.astype(str) if labels.dtype == object else labels, return_inverse=True
            )
            weight = np.ones(labels.shape) if weights is None else as_array(weights).astype(np.float64)
        if not labels.shape == weight.shape == (len(values),):
            raise GyrotrackError(
                f"has {len(values)} points, but labels of shape {labels.shape} and weights of shape {weight.shape}"
            )
        if names.dtype.kind == "f":
            if not (np.all(names == names.round()) and np.all(np.spacing(np.abs(names)) <= 1)):
                raise GyrotrackError("has labels that are not exact integers; use integers or strings")
            names = names.astype(np.int64)
        if not np.all(np.isfinite(weight) & (weight >= 0)):
            raise GyrotrackError("has a weight that is negative or not finite")
        real = names.astype(str) != str(noise)
        label = np.where(real, real.cumsum() - 1, NOISE).astype(np.int32)[which]
        return cls(values, label, (weight * (label != NOISE)).astype(np.float32))

    @property
    def clusters(self) -> int:
        return int(self.label.max(initial=NOISE)) + 1

    def take(self, rows: np.ndarray) -> "LabelledCloud":
        return LabelledCloud(*(field[rows] for field in self))

    def tally(self, found: np.ndarray) -> Tally:
        """The double majority score of `found` (n,). Points left as noise earn nothing."""
        return tally(self.label - NOISE, self.weight.astype(np.float64), found, strict=True)

    def reduced(self, share: float, noise_share: float, rng: np.random.Generator) -> "LabelledCloud":
        """A Poisson-sized random `share` of the clusters, with noise that makes up `noise_share` of the result."""
        count = self.clusters
        chosen = rng.choice(count, min(max(rng.poisson(share * count), 1), count), replace=False)
        noise = np.flatnonzero(self.label == NOISE)
        wanted = rng.poisson(np.isin(self.label, chosen).sum() * noise_share / (1 - noise_share))
        return self._only(chosen, rng.choice(noise, min(wanted, len(noise)), replace=False))

    def patch(self, clusters: int, dimensions: int, rng: np.random.Generator) -> "LabelledCloud":
        """That many whole `clusters` around a random one, with their share of the noise: as dense, but smaller.

        Nearness is judged in the first `dimensions` columns.
        """
        if self.clusters <= clusters:
            return self
        place, own, noise = (
            self.values[:, :dimensions],
            self.label - NOISE,
            np.flatnonzero(self.label == NOISE),
        )
        centres = np.stack([np.bincount(own, axis)[1:] for axis in place.T], 1) / np.bincount(own)[1:, None]
        chosen = np.linalg.norm(centres - rng.choice(centres), axis=1).argsort()[:clusters]
        gap = KDTree(place[np.isin(self.label, chosen)]).query(place[noise])[0]
        return self._only(chosen, noise[gap.argsort()[: len(noise) * clusters // self.clusters]])

    def _only(self, clusters: np.ndarray, noise_rows: np.ndarray) -> "LabelledCloud":
        renamed = np.full(self.clusters + 1, NOISE, np.int32)  # noise reads the last
        renamed[clusters] = np.arange(len(clusters))
        label = renamed[self.label]
        return self._replace(label=label).take(np.sort(np.r_[np.flatnonzero(label != NOISE), noise_rows]))


Labelled = LabelledCloud
