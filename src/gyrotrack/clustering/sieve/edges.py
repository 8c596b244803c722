"""From scored triplets to the edges that the GNN is asked about.

Beside the triplets' own edges, there is one between any two likely neighbours of a point. Where two clusters both
claim a point, those edges run between the clusters, and it is their evidence that keeps the two apart.
"""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.special import expit
from torch import Tensor

from gyrotrack.clustering.sieve.triplets import ABSENT, SievedTriplets

EDGE_EVIDENCE = 8
LIKELY_LOGIT = -1.5  # of a triplet whose edges make their points likely neighbours
DOUBTFUL_LOGIT = -2.0


def edges_of(triplets: SievedTriplets, points: int) -> tuple[Tensor, Tensor]:
    """The (2, m) edges, lower point first, and their (m, `EDGE_EVIDENCE`) evidence.

    That is the best logit and the summed probability of the triplets in which an edge has its lower point in the
    middle, its higher one, or neither; and the best logit at each of its points.
    """
    first, middle, last = three = triplets.points.numpy().astype(np.int64)
    logit = triplets.logit.numpy()
    centre, tip = np.r_[middle, middle], np.r_[first, last]
    is_likely = np.tile(logit > LIKELY_LOGIT, 2)
    likely = csr_array(
        (np.ones(is_likely.sum(), bool), (centre[is_likely], tip[is_likely])), (points, points)
    )
    likely = likely + likely.T
    lower, higher = (likely @ likely).nonzero()

    own_keys = np.minimum(centre, tip) * points + np.maximum(centre, tip)
    closing_keys = (lower.astype(np.int64) * points + higher)[lower < higher]
    keys = np.sort(np.r_[own_keys, closing_keys])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    edges = np.stack(np.divmod(keys, max(points, 1)))

    asked = np.r_[own_keys, first * points + last]
    edge = np.searchsorted(keys, asked).clip(max=len(keys) - 1)
    is_edge = keys[edge] == asked
    slot = (3 * edge + np.r_[centre > tip, np.full(len(logit), 2)])[is_edge]
    logits = np.tile(logit, 3)
    best = _maxima(slot, logits[is_edge], 3 * len(keys))
    support = np.log1p(np.bincount(slot, expit(logits[is_edge]), 3 * len(keys)))
    at_points = _maxima(three.ravel(), logits, points)[edges.T]
    evidence = np.concatenate([best.reshape(-1, 3), support.reshape(-1, 3), at_points], 1, dtype=np.float32)
    return torch.from_numpy(edges), torch.from_numpy(evidence)


def own_logit(evidence: Tensor) -> Tensor:
    """(m,): that of the best triplet that has both of an edge's points. Without one, an edge is merely doubtful."""
    return evidence[:, :3].amax(1).clamp(min=DOUBTFUL_LOGIT)


def _maxima(slot: np.ndarray, logits: np.ndarray, slots: int) -> np.ndarray:
    best = np.full(slots, ABSENT)
    np.maximum.at(best, slot, logits)
    return best
