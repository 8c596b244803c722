"""The ROC curve of edge logits, from histograms that add up over clouds of any size."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.events import NOISE

BINS, WIDEST_LOGIT = 2000, 20.0


def true_edges(edges: Tensor, label: Tensor) -> Tensor:
    """(m,): whether each of the (2, m) edges joins two points of one cluster."""
    first, second = (label.index_select(0, end) for end in edges)
    return (first == second) & (first != NOISE)


def logit_histograms(logits: Tensor, true: Tensor) -> np.ndarray:
    """(2, bins): the counts of false and of true edges, from high logits to low."""
    place = (0.5 - logits.detach().nan_to_num() / (2 * WIDEST_LOGIT)).mul(BINS).clamp(0, BINS - 1).long()
    return torch.bincount(place + BINS * true, minlength=2 * BINS).view(2, BINS).cpu().numpy()


def roc(histograms: np.ndarray) -> np.ndarray:
    """(2, bins + 1): the false-positive and true-positive rates."""
    passed = np.pad(histograms, ((0, 0), (1, 0))).cumsum(1)
    return passed / passed[:, -1:].clip(min=1)


def auc(histograms: np.ndarray) -> float:
    false, true = roc(histograms)
    return float(np.trapezoid(true, false))
