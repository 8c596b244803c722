"""All that a model says of one cloud, as tables."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gyrotrack.clustering.describing.found import FoundCloud
from gyrotrack.clustering.describing.groups import GroupedPoints
from gyrotrack.clustering.model import ClustererParts
from gyrotrack.core.events import NOISE
from gyrotrack.io.table.reading import Columns


class CloudDescription(NamedTuple):
    """Each point's (n,) label and probability; a row for each of the `clusters`; and the cloud's `anomaly`, or NaN.

    The rows have `cluster_id`, `points` and their mean `probability`, the model's targets, and `anomaly` if it has a
    reference. A model that learnt a sum has a last row, with the id -1, for the points that are left as noise.
    """

    labels: np.ndarray
    probability: np.ndarray
    clusters: Columns
    anomaly: float

    def row(self) -> Columns:
        """Of the table of events."""
        figures = {
            "points": len(self.labels),
            "clusters": np.sum(self.clusters["cluster_id"] != NOISE),
            "noise_points": np.sum(self.labels == NOISE),
            "anomaly": np.float32(self.anomaly),
        }
        return {name: np.array([figure]) for name, figure in figures.items()}


def describe(model: ClustererParts, found: FoundCloud, node: np.ndarray) -> CloudDescription:
    """`node` (n,) is the distinct point of each row."""
    roles = model.card.settings.inputs
    clusters = {
        "cluster_id": np.r_[np.arange(found.clusters), NOISE],
        "points": np.bincount(found.group.numpy()[node], minlength=found.clusters + 1),
        "probability": found.means(found.probability[:, None])[:, 0].numpy(),
    }
    if model.targets:
        clusters |= model.targets.columns(GroupedPoints.of(found, roles))
    anomaly = np.nan
    if model.usual:
        of_clusters, anomaly = model.usual.anomalies(roles, found)
        clusters["anomaly"] = np.r_[of_clusters, np.nan].astype(np.float32)
    has_noise_row = clusters["points"][-1] > 0 and any(target.kind == "sum" for target in model.card.targets)
    clusters = {name: column if has_noise_row else column[:-1] for name, column in clusters.items()}
    return CloudDescription(found.labels.numpy()[node], found.probability.numpy()[node], clusters, anomaly)


def detail_schemas(model: ClustererParts) -> tuple[pa.Schema, pa.Schema]:
    """Of the tables of clusters and of events."""

    def schema(integers: list[str], floats: list[str]) -> pa.Schema:
        return pa.schema(
            dict.fromkeys(["event_id", *integers], pa.int64()) | dict.fromkeys(floats, pa.float32())
        )

    targets = [column for target in model.card.targets for column in target.columns]
    return (
        schema(["cluster_id", "points"], ["probability", *targets, *(["anomaly"] if model.usual else [])]),
        schema(
            ["points", "clusters", "noise_points"],
            ["anomaly"] if model.usual and model.usual.knows_clouds else [],
        ),
    )
