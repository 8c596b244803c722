"""Otsu's rule for many sets at once."""

import torch
from torch import Tensor

from gyrotrack.kernels.segments import owners

# Unbounded, the rule would also split a set whose members all belong.
OTSU_RANGE, OTSU_STEPS = (0.2, 0.8), 25


def otsu_thresholds(chance: Tensor, starts: Tensor) -> Tensor:
    """(sets,): the threshold on each set's (n,) `chance` that leaves least variance within its two classes."""
    tried, owner = torch.linspace(*OTSU_RANGE, OTSU_STEPS), owners(starts).long()
    at, shape = (owner, torch.bucketize(chance, tried)), (len(starts) - 1, OTSU_STEPS + 1)
    count, total = (
        torch.zeros(shape, dtype=torch.float64).index_put(at, values.double(), accumulate=True).cumsum(1)
        for values in (torch.ones_like(chance), chance)
    )
    below, above = count[:, :-1], count[:, -1:] - count[:, :-1]
    between = (total[:, :-1] * count[:, -1:] - total[:, -1:] * below).square() / (below * above).clamp(min=1)
    return torch.where(between.amax(1) > 0, tried[between.argmax(1)], 0.5)
