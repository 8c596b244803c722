"""The ROC curve of edge logits, from histograms that add up over clouds of any size."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.events import NOISE

BINS = 2000  # 0.02 wide, which gives the AUC to four digits
WIDEST_LOGIT = 20.0  # float32 probabilities have saturated by here


def true_edges(edges: Tensor, label: Tensor) -> Tensor:
    """(m,): whether each of the (2, m) edges joins two points of one cluster."""
    first, second = (label.index_select(0, end) for end in edges)
    return (first == second) & (first != NOISE)


def logit_histograms(logits: Tensor, is_true: Tensor) -> np.ndarray:
    """(2, bins): the counts of false and of true edges, from high logits to low."""
    from_top = 0.5 - logits.detach().nan_to_num() / (2 * WIDEST_LOGIT)
    bins = from_top.mul(BINS).clamp(0, BINS - 1).long()
    counts = torch.bincount(torch.where(is_true, bins + BINS, bins), minlength=2 * BINS)
    return counts.view(2, BINS).cpu().numpy()


def roc(histograms: np.ndarray) -> np.ndarray:
    """(2, bins + 1): the false-positive and true-positive rates."""
    passed = np.pad(histograms, ((0, 0), (1, 0))).cumsum(1)
    return passed / passed[:, -1:].clip(min=1)


def auc(histograms: np.ndarray) -> float:
    """The area under the ROC curve."""
    false_positive_rate, true_positive_rate = roc(histograms)
    return float(np.trapezoid(true_positive_rate, false_positive_rate))
