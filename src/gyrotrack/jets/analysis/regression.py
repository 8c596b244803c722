"""How good a tagger's estimates of a number are, and their errors."""

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.jets.analysis.metrics import Figures, mean_and_error


def score_estimates(
    name: str, estimates: np.ndarray, errors: np.ndarray, truth: np.ndarray, weights: np.ndarray
) -> Figures:
    """All arguments but the target's `name` are (jets,). Jets whose truth is missing are left out.

    The `bias` and `resolution` are the mean and root mean square of estimate − truth. The `pull` is the root mean
    square of that over the error, and should be 1. `explained` is the share of the truth's variance that is gone.
    """
    known = np.isfinite(truth)
    weights = weights[known]
    if not weights.sum() > 0:
        raise GyrotrackError(f"no jet that counts has a value of {name}")
    residuals = estimates[known] - truth[known]

    def mean_square(values: np.ndarray) -> float:
        return max(
            0.0, float(np.average(values**2, weights=weights))
        )  # negative weights could take it below 0

    bias, bias_error = mean_and_error(residuals, weights)
    variance = mean_square(truth[known] - np.average(truth[known], weights=weights))
    return {
        f"{name}_bias": bias,
        f"{name}_bias_error": bias_error,
        f"{name}_resolution": mean_square(residuals) ** 0.5,
        f"{name}_pull": mean_square(residuals / errors[known]) ** 0.5,
        f"{name}_explained": 1 - mean_square(residuals) / variance if variance else None,
        f"{name}_jets": int(known.sum()),
    }


def score_targets(names: list[str], answers: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Figures:
    """For `answers` (jets, 2 targets) with each target's value and error, and `truth` (jets, targets)."""
    figures: Figures = {}
    for place, name in enumerate(names):
        figures |= score_estimates(
            name, answers[:, 2 * place], answers[:, 2 * place + 1], truth[:, place], weights
        )
    return figures
