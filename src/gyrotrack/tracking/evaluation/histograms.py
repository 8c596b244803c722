"""Binned figures with their errors: what the report draws, and what is written as a table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gyrotrack.io.table.reading import Columns


class Bins(NamedTuple):
    """How one `column` is binned. With `log`, the bins are about equal in its logarithm."""

    column: str
    edges: np.ndarray
    log: bool = False


ETA = Bins("eta", np.linspace(-6.25, 6.25, 51))
PHI = Bins("phi", np.linspace(-np.pi, np.pi, 25))
PT = Bins("pt", np.geomspace(10**-1.5, 100, 29), log=True)
HITS = Bins("hits", np.arange(0.5, 31))


class BinValues(NamedTuple):
    """For each bin: its `entries`, and a `value` with its errors `down` and `up`. NaN where there is none."""

    entries: np.ndarray
    value: np.ndarray
    down: np.ndarray
    up: np.ndarray

    @classmethod
    def counted(cls, entries: np.ndarray) -> "BinValues":
        return cls(entries, entries, np.sqrt(entries), np.sqrt(entries))


class Histogram(NamedTuple):
    """One plot's worth: `series` by name, in the same `bins`."""

    bins: Bins
    series: Mapping[str, BinValues]


class BinnedSum:
    """In each bin: how many entries there were, and the sum of a quantity over them."""

    def __init__(self, bins: Bins) -> None:
        self.bins = bins
        self.entries = np.zeros(len(bins.edges) - 1)
        self.sum = np.zeros(len(bins.edges) - 1)

    def add(self, table: Columns, quantity: np.ndarray, rows: np.ndarray | bool = True) -> None:
        """A table that lacks the column adds nothing."""
        values = table.get(self.bins.column)
        if values is None:
            return
        rows = rows & np.isfinite(values)
        self.entries += np.histogram(values[rows], self.bins.edges)[0]
        self.sum += np.histogram(values[rows], self.bins.edges, weights=quantity[rows].astype(float))[0]

    def mean(self) -> BinValues:
        """With no errors."""
        none = np.full(len(self.sum), np.nan)
        return BinValues(
            self.entries, self.sum / np.where(self.entries > 0, self.entries, np.nan), none, none
        )

    def share(self) -> BinValues:
        """The mean of a quantity that is 0 or 1."""
        down, up = wilson_errors(self.sum, np.where(self.entries > 0, self.entries, np.nan))
        return self.mean()._replace(down=down, up=up)


def wilson_errors(passed: np.ndarray, total: np.ndarray) -> np.ndarray:
    """(2, n): from each share down and up to the ends of its 68% Wilson interval."""
    share = passed / total
    centre = (passed + 0.5) / (total + 1)
    half_width = np.sqrt(passed * (1 - share) + 0.25) / (total + 1)
    return np.stack([share - centre + half_width, centre + half_width - share]).clip(min=0)


def over_events(column: str, values: Sequence[float], least_range: float) -> Histogram:
    """Of a figure that each event has one of, in bins that suit their number."""
    margin = max(0.1 * np.ptp(values), least_range / 2)
    count = int(np.clip(3 * len(values) ** 0.5, 11, 41))
    entries, edges = np.histogram(values, count, (min(values) - margin, max(values) + margin))
    return Histogram(Bins(column, edges), {"events": BinValues.counted(entries)})


def as_table(histograms: Mapping[str, Histogram]) -> Columns:
    """A row for each bin of each series."""
    parts = [
        {
            "histogram": np.full(len(values.entries), name),
            "series": np.full(len(values.entries), series),
            "variable": np.full(len(values.entries), bins.column),
            "low": bins.edges[:-1],
            "high": bins.edges[1:],
            "entries": values.entries.astype(np.int64),
            "value": values.value.astype(float),
            "error_down": values.down,
            "error_up": values.up,
        }
        for name, (bins, all_series) in histograms.items()
        for series, values in all_series.items()
    ]
    return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
