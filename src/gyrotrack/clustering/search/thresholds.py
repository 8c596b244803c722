"""Otsu's rule for many sets at once: the threshold that splits a set's probabilities most cleanly in two."""

import torch
from torch import Tensor

from gyrotrack.kernels.segments import owners

OTSU_RANGE = (0.2, 0.8)  # unbounded, the rule would also split a set whose members all belong
OTSU_STEPS = 25  # thresholds 0.025 apart
NO_SPLIT = 0.5  # the threshold of a set that none of them splits


def otsu_thresholds(probability: Tensor, starts: Tensor) -> Tensor:
    """(sets,): the threshold on each set's `probability` (members,) that leaves least variance within its classes.

    That one has the most variance between them. With n members that sum to s, of which n₀ below the threshold sum
    to s₀, this is in proportion to (s₀ n - s n₀)² / (n₀ (n - n₀)).
    """
    thresholds = torch.linspace(*OTSU_RANGE, OTSU_STEPS)
    set_and_bin = (owners(starts).long(), torch.bucketize(probability, thresholds))

    def sum_below_and_in_all(values: Tensor) -> tuple[Tensor, Tensor]:
        bins = torch.zeros(len(starts) - 1, OTSU_STEPS + 1, dtype=torch.float64)
        running = bins.index_put(set_and_bin, values.double(), accumulate=True).cumsum(1)
        return running[:, :-1], running[:, -1:]

    n0, n = sum_below_and_in_all(torch.ones_like(probability))
    s0, s = sum_below_and_in_all(probability)
    between = (s0 * n - s * n0).square() / (n0 * (n - n0)).clamp(min=1)
    return torch.where(between.amax(1) > 0, thresholds[between.argmax(1)], NO_SPLIT)
