"""Whether one geometry beats another by more than the luck of the seeds and of the test jets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

FALSE_ALARM = 0.05  # the chance that a group of equal geometries gets any verdict but a tie
BEST, TIE, BEHIND, ALONE = "best", "tie", "behind", "alone"


@dataclass(frozen=True)
class Entrant:
    """One geometry's accuracies (seeds,), and the share of seeds that get each test jet right (jets,)."""

    validation: np.ndarray
    test: np.ndarray
    right: np.ndarray


def gap_and_margin(first: Entrant, second: Entrant, false_alarm: float = FALSE_ALARM) -> tuple[float, float]:
    """The difference in mean test accuracy, and the half-width of its confidence interval.

    This is Welch's interval over the seeds, widened by the error of comparing on these very jets. One seed
    shows no spread, so the margin is then infinite.
    """
    gap, seeds = float(first.test.mean() - second.test.mean()), np.array([len(first.test), len(second.test)])
    if seeds.min() < 2:
        return gap, np.inf
    spreads = np.array([first.test.var(ddof=1), second.test.var(ddof=1)]) / seeds
    variances = np.r_[spreads, np.var(first.right - second.right) / len(first.right)] + 1e-30
    freedom = variances.sum() ** 2 / np.sum(variances**2 / (np.r_[seeds, len(first.right)] - 1))
    return gap, float(stats.t.ppf(1 - false_alarm / 2, freedom) * np.sqrt(variances.sum()))


def judge(entrants: Sequence[Entrant]) -> list[tuple[str, float, float]]:
    """Each entrant's verdict, and its gap and margin to the leader, who has the best mean on validation jets.

    The leader is `best` only if all others are `behind`. Margins allow for all pairs of entrants.
    """
    if len(entrants) == 1:
        return [(ALONE, 0.0, 0.0)]
    leader = max(entrants, key=lambda entrant: entrant.validation.mean())
    false_alarm = FALSE_ALARM / (len(entrants) * (len(entrants) - 1) / 2)
    gaps = [(0.0, 0.0) if each is leader else gap_and_margin(each, leader, false_alarm) for each in entrants]
    behind = [gap < -margin for gap, margin in gaps]
    rest = BEST if sum(behind) == len(entrants) - 1 else TIE
    return [(BEHIND if lost else rest, *gap) for lost, gap in zip(behind, gaps, strict=True)]
