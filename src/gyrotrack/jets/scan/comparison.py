"""Whether one geometry beats another by more than the luck of the seeds and of the test jets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

FALSE_ALARM = 0.05  # the probability that a group of equal geometries gets any verdict but a tie
SMALLEST_VARIANCE = 1e-30  # keeps the degrees of freedom defined when all seeds agree exactly
# A seed is dead if it gained less than this share of what the best one gained over chance. Dead seeds stay near 0
# and live ones above 0.8, so the value matters little.
LIVE_GAIN = 0.5

# The verdicts.
BEST = "best"
TIE = "tie"
BEHIND = "behind"
ALONE = "alone"
CHANCE = "chance"
AHEAD = "ahead"
FLAT = "flat"


@dataclass(frozen=True)
class SeedResults:
    """One geometry's accuracies (seeds,), and each test jet's `influence` (jets,) on their mean.

    The mean's error from the choice of test jets is that of the mean of `influence`. For a plain accuracy, a
    jet's influence is the share of the seeds that get it right.
    """

    validation: np.ndarray
    test: np.ndarray
    influence: np.ndarray


class Comparison(NamedTuple):
    """A verdict, with the gap in accuracy behind it and the half-width of that gap's confidence interval."""

    gap: float
    margin: float
    verdict: str


def live_seeds(validation: np.ndarray) -> np.ndarray:
    """(seeds,): which have learned, by their accuracies on validation jets of two classes that weigh the same.

    A dead seed says that a start was unlucky, and nothing of what the geometry can do. One among ten would widen a
    margin from 0.004 to 0.12, and hide every difference.
    """
    gain = validation - 0.5
    return gain >= min(LIVE_GAIN * gain.max(), gain.max())


def gap_and_margin(
    first: SeedResults, second: SeedResults, false_alarm: float = FALSE_ALARM
) -> tuple[float, float]:
    """The difference in mean test accuracy, and the half-width of its confidence interval.

    This is Welch's interval over the seeds, widened by the error of comparing on these very jets. One seed
    shows no variance, so the margin is then infinite.
    """
    gap = float(first.test.mean() - second.test.mean())
    samples = (first.test, second.test, first.influence - second.influence)
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() < 2:
        return gap, np.inf
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes + SMALLEST_VARIANCE
    degrees_of_freedom = variances.sum() ** 2 / np.sum(variances**2 / (sizes - 1))  # Satterthwaite's
    return gap, float(stats.t.ppf(1 - false_alarm / 2, degrees_of_freedom) * np.sqrt(variances.sum()))


def compare_with_reference(group: Sequence[SeedResults]) -> list[Comparison]:
    """Each geometry against the reference, the one with the best mean on validation jets.

    The reference is `best` only if all others are `behind`. Margins allow for all pairs (Bonferroni).
    """
    if len(group) == 1:
        return [Comparison(0.0, 0.0, ALONE)]
    reference = max(group, key=lambda results: results.validation.mean())
    pairs = len(group) * (len(group) - 1) / 2
    gaps = [
        (0.0, 0.0) if results is reference else gap_and_margin(results, reference, FALSE_ALARM / pairs)
        for results in group
    ]
    behind = sum(gap < -margin for gap, margin in gaps)
    otherwise = BEST if behind == len(group) - 1 else TIE
    return [Comparison(gap, margin, BEHIND if gap < -margin else otherwise) for gap, margin in gaps]


def compare_with_twin(curved: SeedResults, flat: SeedResults) -> Comparison:
    gap, margin = gap_and_margin(curved, flat)
    if abs(gap) <= margin:
        return Comparison(gap, margin, TIE)
    return Comparison(gap, margin, AHEAD if gap > 0 else BEHIND)
