"""Scaling the extra inputs, and choosing the one that the filters see."""

import numpy as np


def input_scaling(
    extra: np.ndarray, steps: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The `Frame`'s centre, scale and leading input, and its drift. Medians are used, since times have long tails.

    The leading input is the one whose change along a step is best foreseen, compared with its spread over all hits.
    It is scaled by what is left of that change, and the others by their spread.
    """
    if not extra.shape[1]:
        return np.zeros(0), np.zeros(0), np.zeros(0), 0.0
    centre = np.median(extra, 0)
    spread = np.median(abs(extra - centre), 0)
    spread = np.where(spread > 0, spread, np.where(extra.std(0) > 0, extra.std(0), np.inf))
    change = abs(extra[steps[:, 0]] - extra[steps[:, 1]])
    is_long = lengths >= np.quantile(lengths, 0.8)
    rates = np.median(change[is_long] / lengths[is_long, None], 0)
    drifts = np.stack([np.zeros_like(rates), rates])
    residuals = np.quantile(abs(change - drifts[:, None] * lengths[:, None]), 0.7, axis=1)
    merit = np.where(np.isfinite(spread), residuals / spread, np.inf)
    choice, best = np.unravel_index(merit.argmin(), merit.shape)
    scale = np.where(np.isfinite(spread), spread, 1.0)
    scale[best] = max(residuals[choice, best], 1e-3 * scale[best])
    return centre, scale, np.eye(len(scale))[best], float(drifts[choice, best] / scale[best])
