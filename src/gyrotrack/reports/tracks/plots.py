"""The plots of `gyrotrack tracks report`. Each is one panel, sized for half a slide."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import XAxis, YAxis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from gyrotrack.io.table.reading import Columns
from gyrotrack.reports.tracks.counts import Axis, Share
from gyrotrack.tracking.matching import core_width

BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#DDE2E8"
MARKS = ((BLUE, "o"), (ORANGE, "s"), (GREEN, "^"))
MIN_ENTRIES, MIN_FOR_WIDTH, MIN_FOR_FAKES = 5, 30, 30  # in a bin; with fewer, a point is mostly noise
PULL_EDGES = np.linspace(-5, 5, 51)


def _panel(xlabel: str, ylabel: str, note: str) -> tuple[Figure, Axes]:
    figure = Figure((5.6, 4.3))
    figure.set_layout_engine("none")  # fixed margins line the panels up, and halve the time
    axes = figure.add_axes((0.155, 0.135, 0.815, 0.785))
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.set_title("gyrotrack", loc="left", fontsize=12, fontweight="bold", y=1)
    axes.set_title(note, loc="right", fontsize=10, y=1)
    return figure, axes


def _plain_logarithms(axis: XAxis | YAxis) -> None:
    """0.1, 1, 10; and 0.2, 0.5 too where there is room."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 400 else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _span(axes: Axes, axis: Axis, filled: np.ndarray) -> None:
    """Show the bins from the first that is `filled` to the last."""
    if axis.log:
        axes.set_xscale("log")
    if axis.column == "hits":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.tick_params(axis="x", which="minor", size=0)
    if len(bins := np.flatnonzero(filled)):
        axes.set_xlim(axis.edges[bins[0]], axis.edges[bins[-1] + 1])
    if axis.log:
        _plain_logarithms(axes.xaxis)


def _points(
    axes: Axes, axis: Axis, bins: np.ndarray, y: np.ndarray, errors: np.ndarray, series: int, label: str
) -> None:
    low, high = axis.edges[:-1][bins], axis.edges[1:][bins]
    x, (colour, marker) = np.sqrt(low * high) if axis.log else (low + high) / 2, MARKS[series]
    axes.errorbar(
        x, y, errors, (x - low, high - x), fmt=marker, color=colour, markersize=4, linewidth=1, label=label
    )


def _legend(axes: Axes, columns: int = 1, where: Any = "upper center") -> None:
    axes.legend(loc=where, ncols=columns, fontsize=10, columnspacing=1, handletextpad=0.4, borderpad=0.3)


def wilson_errors(passed: np.ndarray, total: np.ndarray) -> np.ndarray:
    """(2, n): from each share down and up to the ends of its 68% Wilson interval."""
    share = passed / total
    centre, half = (passed + 0.5) / (total + 1), np.sqrt(passed * (1 - share) + 0.25) / (total + 1)
    return np.stack([share - centre + half, centre + half - share]).clip(min=0)


def rate(
    shares: Mapping[str, Share],
    ylabel: str,
    counted: str,
    note: str,
    top: float | None = None,
    least: int = MIN_ENTRIES,
) -> Figure:
    """Rates in percent, up to `top`, in bins with at `least` that many entries, over the first one's denominator."""
    first = next(iter(shares.values()))
    figure, axes = _panel(first.axis.label, f"{ylabel} [%]", note)
    for series, (label, share) in enumerate(shares.items()):
        if (bins := share.total >= least).any():
            passed, total = share.sum[bins], share.total[bins]
            _points(
                axes,
                share.axis,
                bins,
                100 * passed / total,
                100 * wilson_errors(passed, total),
                series,
                label,
            )
    rates = np.concatenate(
        [100 * s.sum[s.total >= least] / s.total[s.total >= least] for s in shares.values()]
    )
    if top is None:
        bottom, top = 0.0, 1.25 * max(rates.max(), 100 / first.total.max())
    else:  # as close up as leaves the lowest fifth free
        bottom = top * max(f for f in (0, 0.5, 0.8) if not f or rates.min() > top * (0.2 + 0.8 * f))
        axes.axhline(top, color="grey", linewidth=0.6, zorder=0)
        axes.set_yticks(np.linspace(bottom, top, 5 if bottom > top / 2 else 6))
    density = first.total / np.diff(np.log(first.axis.edges) if first.axis.log else first.axis.edges)
    shape = bottom + 0.35 * (top - bottom) * density / density.max()
    axes.stairs(shape, first.axis.edges, fill=True, color=GREY, zorder=0, label=f"{counted} (shape)")
    axes.set_ylim(bottom, top + 0.17 * (top - bottom))
    _span(axes, first.axis, first.total >= least)
    _legend(axes, 3)
    return figure


def spectrum(
    axis: Axis, counts: Mapping[str, np.ndarray], ylabel: str, note: str, log: bool = False
) -> Figure:
    """One histogram, or a second drawn over a first."""
    figure, axes = _panel(axis.label, ylabel, note)
    *behind, (name, front) = counts.items()
    for label, values in behind:
        axes.stairs(values, axis.edges, fill=True, color=GREY, label=label)
    if not behind:
        axes.stairs(front, axis.edges, fill=True, color=BLUE, alpha=0.15)
    axes.stairs(front, axis.edges, color=BLUE, linewidth=1.5, label=name)
    highest = np.max(list(counts.values()), 0)
    _span(axes, axis, highest > 0)
    if log:
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, 1.2 * highest.max() or 1)
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=(1, 2, 5), integer=True))
        if highest.max() > 10_000:
            axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    if behind:
        _legend(axes, 2)
    return figure


def multiplicity(particles: Sequence[int], tracks: Sequence[int], xlabel: str, note: str) -> Figure:
    """A point for each event."""
    figure, axes = _panel(xlabel, "tracks", note)
    span = (0.9 * min(*particles, *tracks), 1.1 * max(*particles, *tracks) + 1)
    axes.plot(span, span, color="grey", linewidth=0.8, label="as many")
    axes.plot(particles, tracks, "o", color=BLUE, markersize=4, alpha=0.7, label="events")
    axes.set(xlim=span, ylim=span)
    axes.locator_params(nbins=5, integer=True)
    _legend(axes, where="upper left")
    return figure


def per_event(label: str, values: Sequence[float], note: str, least_range: float) -> Figure:
    """The histogram of a figure that each event has one of."""
    margin, bins = max(0.1 * np.ptp(values), least_range / 2), int(np.clip(3 * len(values) ** 0.5, 11, 41))
    counts, edges = np.histogram(values, bins, (min(values) - margin, max(values) + margin))
    figure = spectrum(Axis("", label, edges), {"": counts}, "events", note)
    figure.axes[0].set_xlim(edges[0], edges[-1])
    figure.axes[0].locator_params(axis="x", nbins=5)
    return figure


def calibration(fakes: Share, predicted: Share, note: str) -> Figure:
    """The share of fakes among tracks that were given the same chance of being one."""
    figure, axes = _panel(f"{fakes.axis.label} [%]", "observed fake rate [%]", note)
    bins, floor = fakes.total >= MIN_ENTRIES, 50 * fakes.axis.edges[1]
    passed, total = fakes.sum[bins], fakes.total[bins]
    x, errors = (100 * predicted.sum[bins] / total).clip(min=floor), 100 * wilson_errors(passed, total)
    axes.plot([floor / 2, 150], [floor / 2, 150], color="grey", linewidth=0.8, label="perfect calibration")
    rates, seen = 100 * passed / total, passed > 0
    axes.errorbar(
        x[seen], rates[seen], errors[:, seen], fmt="o", color=BLUE, markersize=4, linewidth=1, label="tracks"
    )
    if not seen.all():
        axes.plot(
            x[~seen], errors[1, ~seen], "v", color=BLUE, fillstyle="none", label="upper limit: no fake seen"
        )
    axes.set(xscale="log", yscale="log", xlim=(floor / 2, 150), ylim=(floor / 2, 150))
    for each in (axes.xaxis, axes.yaxis):
        _plain_logarithms(each)
    _legend(axes, where="upper left")
    return figure


def resolution(
    table: Columns, errors: np.ndarray, axis: Axis, groups: Mapping[str, np.ndarray], ylabel: str, note: str
) -> Figure | None:
    """The core width of `errors` along an axis, for each group of rows. None if no bin has enough of them."""
    figure, axes = _panel(axis.label, ylabel, note)
    which, filled = np.digitize(table[axis.column], axis.edges) - 1, np.zeros(len(axis.edges) - 1, bool)
    for series, (label, rows) in enumerate(groups.items()):
        parts = [errors[rows & (which == i)] for i in range(len(filled))]
        sizes = np.array([len(part) for part in parts])
        if (bins := sizes >= MIN_FOR_WIDTH).any():
            widths = np.array([core_width(part) for part in parts])[bins]
            _points(
                axes, axis, bins, widths, widths / np.sqrt(sizes[bins]), series, label
            )  # true to 4% for a Gaussian
            filled |= bins
    if not filled.any():
        return None
    low, high = axes.dataLim.intervaly
    axes.set(yscale="log", ylim=(low / 1.5, high * 1.5 * (high / low) ** 0.15))
    _plain_logarithms(axes.yaxis)
    _span(axes, axis, filled)
    _legend(axes, 3)
    return figure


def pull(values: np.ndarray, symbol: str, note: str) -> Figure:
    """Pulls against a unit Gaussian of the same area."""
    axis, x = Axis("", f"pull of {symbol}", PULL_EDGES), np.linspace(PULL_EDGES[0], PULL_EDGES[-1], 201)
    figure = spectrum(axis, {"tracks": np.histogram(values, PULL_EDGES)[0]}, "tracks", note)
    axes, area = figure.axes[0], len(values) * np.diff(PULL_EDGES)[0]
    gaussian = area * np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
    axes.plot(x, gaussian, color=ORANGE, linewidth=1.2, label="unit Gaussian")
    axes.set(xlim=(x[0], x[-1]), ylim=(0, max(axes.get_ylim()[1], 1.2 * gaussian.max())))
    figures = f"median {np.median(values):+.2f}\ncore width {core_width(values):.2f}"
    axes.text(0.04, 0.95, figures, transform=axes.transAxes, verticalalignment="top", fontsize=10)
    _legend(axes, where="upper right")
    return figure
