"""How unlike ordinary ones a cluster or a cloud is, with no labels and no example of an anomaly.

A cluster's *descriptor* has the mean and the standard deviation of each feature of its points, as its centre sees them,
with its size and its probability. A model keeps the descriptors of ordinary clusters, whitened. Whatever law they obey,
such as that of a helix, leaves directions in which they hardly vary, and whitening makes those count for most. A
cluster's anomaly is the logarithm of its distance to the nearest few.

A cloud is anomalous if it has anomalous clusters, or if the model leaves unusually much of it as noise. Every anomaly
is given in standard deviations above the mean of ordinary ones.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.describing.found import FoundCloud
from gyrotrack.clustering.graph.frames import feature_counts
from gyrotrack.clustering.graph.inputs import ColumnRoles

MOST_EXAMPLES = 1000  # four times as many were no better
MOST_CLOUDS = 400
FEWEST_CLUSTERS = 50
FEWEST_CLOUDS = 10  # beside those that give the examples
NEAREST = 5
ODDEST = 2  # of a cloud's clusters, whose mean anomaly counts; one alone is often a mistake of the model's
SHRINKAGE = (
    3e-4  # added to the variance of each standardised direction, so that none is magnified without bound
)
LEAST_DEVIATION = 0.01


class UsualClouds(NamedTuple):
    """Ordinary clusters' `examples` (m, k), after `centre` (k,) was subtracted and `whitening` (k, k) applied.
    They are most of a small model's size, so they have half precision.

    `of_clusters` (2,) and `of_clouds` (2, 2) hold the means and then the standard deviations of ordinary figures.
    The second is NaN if there were too few clouds.
    """

    centre: Tensor
    whitening: Tensor
    examples: Tensor
    of_clusters: Tensor
    of_clouds: Tensor

    @classmethod
    def learn(
        cls, roles: ColumnRoles, clouds: Iterable[FoundCloud], most_points: int
    ) -> "UsualClouds | None":
        """The first half of the clusters are examples, and the rest set the scales. None if there are too few."""
        described = []
        for found in clouds:
            described.append((_descriptors(roles, found), _noise_figure(found)))
            most_points -= len(found.labels)
            if most_points <= 0 or len(described) == MOST_CLOUDS:
                break
        counts = np.array([len(descriptors) for descriptors, _ in described])
        if counts.sum() < FEWEST_CLUSTERS:
            return None
        first, second = torch.cat([descriptors for descriptors, _ in described]).double().chunk(2)
        centre = first.mean(0)
        scale = 1 / (first.std(0) + LEAST_DEVIATION)
        variance, axes = torch.linalg.eigh(((first - centre) * scale).T.cov())
        whitening = scale[:, None] * axes / (variance + SHRINKAGE).sqrt()
        examples = (first[:: 1 + len(first) // MOST_EXAMPLES] - centre) @ whitening
        usual = cls(
            centre.float(), whitening.float(), examples.half(), torch.empty(0), torch.full((2, 2), torch.nan)
        )
        usual = usual._replace(of_clusters=_mean_and_deviation(usual._log_distances(second.float())))

        others = described[np.searchsorted(counts.cumsum(), len(first)) + 1 :]
        if len(others) < FEWEST_CLOUDS:
            return usual
        figures = [_cloud_figures(usual._of_clusters(descriptors), noise) for descriptors, noise in others]
        return usual._replace(of_clouds=_mean_and_deviation(torch.stack(figures)))

    @classmethod
    def restore(cls, roles: ColumnRoles, tensors: dict[str, Tensor]) -> "UsualClouds | None":
        """From `_asdict`'s, if there are any. Raises `TypeError` or `ValueError` if they are damaged."""
        if not tensors:
            return None
        usual = cls(**tensors)
        width = 2 * feature_counts(roles).pair + 2
        shapes = [(width,), (width, width), (max(len(usual.examples), NEAREST), width), (2,), (2, 2)]
        if [tensor.shape for tensor in usual] != shapes:
            raise ValueError("its examples of ordinary clusters have the wrong shapes")
        return usual

    @property
    def knows_clouds(self) -> bool:
        return bool(self.of_clouds.isfinite().all())

    def anomalies(self, roles: ColumnRoles, found: FoundCloud) -> tuple[np.ndarray, float]:
        """Of each cluster, and of the cloud."""
        of_clusters = self._of_clusters(_descriptors(roles, found))
        mean, deviation = self.of_clouds
        excess = (_cloud_figures(of_clusters, _noise_figure(found)) - mean) / deviation
        return of_clusters.numpy(), float(excess.max())

    def _of_clusters(self, descriptors: Tensor) -> Tensor:
        mean, deviation = self.of_clusters
        return (self._log_distances(descriptors) - mean) / deviation

    def _log_distances(self, descriptors: Tensor) -> Tensor:
        distances = torch.cdist((descriptors - self.centre) @ self.whitening, self.examples.float())
        return (distances.topk(NEAREST, largest=False).values.mean(1) + LEAST_DEVIATION).log()


def _descriptors(roles: ColumnRoles, found: FoundCloud) -> Tensor:
    """(clusters, k)."""
    seen = found.seen_from_centres(roles)
    mean = found.means(seen)
    deviation = found.means((seen - mean[found.group]).square()).sqrt()
    whole = [found.sizes().float().log()[:, None], found.means(found.probability[:, None])]
    return torch.cat([mean, deviation, *whole], 1)[:-1]


def _noise_figure(found: FoundCloud) -> float:
    """The root of the share of noise, since a count's root scatters alike whatever its size."""
    return (int(found.sizes()[-1]) / max(len(found.labels), 1)) ** 0.5


def _cloud_figures(anomalies: Tensor, noise: float) -> Tensor:
    oddest = anomalies.topk(min(ODDEST, len(anomalies))).values
    return torch.tensor([float(oddest.mean()) if len(oddest) else 0.0, noise])


def _mean_and_deviation(figures: Tensor) -> Tensor:
    return torch.stack([figures.mean(0), figures.std(0).clamp(min=LEAST_DEVIATION)])
