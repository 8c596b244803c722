"""The plots of `gyrotrack tracks report`. Each is one panel, sized for half a slide."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import XAxis, YAxis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from gyrotrack.reports.style import literal
from gyrotrack.tracking.evaluation.histograms import Bins, Histogram

BLUE = "#0072B2"
ORANGE = "#D55E00"
GREY = "#DDE2E8"
MARKS = ((BLUE, "o"), (ORANGE, "s"), ("#009E73", "^"), ("#CC79A7", "v"), ("#E69F00", "D"), ("#000000", "x"))
# Entries in a bin; with fewer, a point is mostly noise.
MIN_ENTRIES = 5
MIN_FOR_FAKES = 30
X_LABELS = {
    "abs_eta": "|η|",
    "chi2_per_ndf": "χ² / ndf",
    "curvature": "charge / radius [1 / mm]",
    "d0": "$d_0$ [mm]",
    "eta": "η",
    "fake_probability": "predicted probability of a fake [%]",
    "hits": "hits",
    "jet": "Δ$R$ from the jet's axis",
    "mass_k0s": "$m$(π⁺π⁻) [GeV]",
    "mass_lambda": "$m$(pπ), both charges [GeV]",
    "p": "$p$ [GeV]",
    "phi": "φ [rad]",
    "probability": "probability that the track is real",
    "pt": "$p_T$ [GeV]",
    "pull": "pull",
    "radius": "vertex radius [mm]",
    "score": "TrackML score",
    "slope": "slope to the axis",
    "tracks": "tracks in the event",
    "z": "vertex $z$ [mm]",
    "z0": "$z_0$ [mm]",
    **{f"{name}_at_plane": f"${name}$ at the reference plane [mm]" for name in "xyz"},
    **{f"v{name}": f"vertex ${name}$ [mm]" for name in "xyz"},
    **{f"t{name}": f"slope $t_{name}$" for name in "xyz"},
    **{f"slope_{name}": f"true slope $t_{name}$" for name in "xyz"},
}


def efficiency(histogram: Histogram, note: str) -> Figure | None:
    """In percent, as close up as leaves the lowest fifth free for the particles' spectrum."""
    figure, axes = _panel(histogram.bins, "efficiency [%]", note)
    values = _points(axes, histogram, 100, MIN_ENTRIES)
    if not len(values):
        return None
    bottom = max((low for low in (50, 80) if values.min() > low + (100 - low) / 5), default=0)
    axes.axhline(100, color="grey", linewidth=0.6, zorder=0)
    axes.set_yticks(np.linspace(bottom, 100, 5 if bottom > 50 else 6))
    _denominator(axes, histogram, "particles", bottom, 100)
    return figure


def fake_rate(histogram: Histogram, note: str) -> Figure | None:
    figure, axes = _panel(histogram.bins, "fake rate [%]", note)
    values = _points(axes, histogram, 100, MIN_FOR_FAKES)
    if not len(values):
        return None
    one_track = 100 / max(series.entries.max() for series in histogram.series.values())
    _denominator(axes, histogram, "tracks", 0, 1.25 * max(values.max(), one_track))
    return figure


def resolution(histogram: Histogram, ylabel: str, factor: float, note: str) -> Figure | None:
    """`factor` takes the values to the label's unit."""
    figure, axes = _panel(histogram.bins, ylabel, note)
    if not len(_points(axes, histogram, factor, 1)):
        return None
    low, high = axes.dataLim.intervaly
    if high < 4 * low:  # too narrow a range for a logarithm's ticks
        axes.set_ylim(0, 1.4 * high)
    elif low > 0:
        axes.set(yscale="log", ylim=(low / 1.5, high * 1.5 * (high / low) ** 0.15))
        _plain_logarithms(axes.yaxis)
    _legend(axes, 3)
    return figure


def bias(histogram: Histogram, ylabel: str, factor: float, note: str) -> Figure | None:
    figure, axes = _panel(histogram.bins, ylabel, note)
    if not len(_points(axes, histogram, factor, 1)):
        return None
    reach = 1.4 * np.abs(axes.dataLim.intervaly).max() or 1
    axes.axhline(0, color="grey", linewidth=0.6, zorder=0)
    axes.set_ylim(-reach, reach)
    _legend(axes, 3)
    return figure


def pull_widths(histogram: Histogram, symbols: Mapping[str, str], note: str) -> Figure | None:
    figure, axes = _panel(histogram.bins, "core width of the pull", note)
    values = _points(axes, histogram, 1, 1)
    if not len(values):
        return None
    axes.axhspan(0.9, 1.1, color=GREY, zorder=0)
    axes.set_ylim(0, max(2, 1.4 * values.max()))
    for points in axes.containers:
        points.set_label(symbols[str(points.get_label())])
    _legend(axes, 5)
    return figure


def spectrum(histogram: Histogram, ylabel: str, note: str, log: bool = False) -> Figure:
    """One series of counts, or a second drawn over a first."""
    bins, series = histogram
    figure, axes = _panel(bins, ylabel, note)
    *behind, (name, front) = series.items()
    for label, values in behind:
        axes.stairs(values.entries, bins.edges, fill=True, color=GREY, label=label)
    if not behind:
        axes.stairs(front.entries, bins.edges, fill=True, color=BLUE, alpha=0.15)
    axes.stairs(front.entries, bins.edges, color=BLUE, linewidth=1.5, label=name)
    highest = np.max([values.entries for values in series.values()], 0)
    _span(axes, bins, highest > 0)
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


def per_event(histogram: Histogram, note: str) -> Figure:
    figure = spectrum(histogram, "events", note)
    figure.axes[0].set_xlim(*histogram.bins.edges[[0, -1]])
    figure.axes[0].locator_params(axis="x", nbins=5)
    return figure


def peak(histogram: Histogram, known_mass_gev: float, note: str) -> Figure:
    figure = spectrum(histogram, "vertices", note)
    axes = figure.axes[0]
    axes.axvline(known_mass_gev, color=ORANGE, linewidth=1, linestyle="--", label="known mass")
    axes.set_xlim(*histogram.bins.edges[[0, -1]])
    _legend(axes, where="upper right")
    return figure


def multiplicity(particles: Sequence[int], tracks: Sequence[int], note: str) -> Figure:
    """A point for each event."""
    figure, axes = _panel(None, "tracks", note)
    span = (0.9 * min(*particles, *tracks), 1.1 * max(*particles, *tracks) + 1)
    axes.plot(span, span, color="grey", linewidth=0.8, label="as many")
    axes.plot(particles, tracks, "o", color=BLUE, markersize=4, alpha=0.7, label="events")
    axes.set(xlabel="particles", xlim=span, ylim=span)
    axes.locator_params(nbins=5, integer=True)
    _legend(axes, where="upper left")
    return figure


def calibration(histogram: Histogram, note: str) -> Figure | None:
    """The share of fakes among tracks that were given the same probability of being one."""
    observed = histogram.series["observed"]
    shown = observed.entries >= MIN_ENTRIES
    if not shown.any():
        return None
    figure, axes = _panel(histogram.bins, "observed fake rate [%]", note)
    floor = 100 * histogram.bins.edges[1] / 2  # the middle of the first bin, which starts at 0
    span = (floor / 2, 150)
    x = (100 * histogram.series["predicted"].value).clip(min=floor)
    seen = shown & (observed.value > 0)
    errors = 100 * np.stack([observed.down, observed.up])
    axes.plot(span, span, color="grey", linewidth=0.8, label="perfect calibration")
    look: dict[str, Any] = {"fmt": "o", "color": BLUE, "markersize": 4, "linewidth": 1, "label": "tracks"}
    axes.errorbar(x[seen], 100 * observed.value[seen], errors[:, seen], **look)
    if (unseen := shown & ~seen).any():
        axes.plot(
            x[unseen], errors[1, unseen], "v", color=BLUE, fillstyle="none", label="upper limit: no fake seen"
        )
    axes.set(xscale="log", yscale="log", xlim=span, ylim=span)
    for each in (axes.xaxis, axes.yaxis):
        _plain_logarithms(each)
    _legend(axes, where="upper left")
    return figure


def pull(histogram: Histogram, symbol: str, tracks: int, median: float, width: float, note: str) -> Figure:
    """Pulls against a unit Gaussian of as many `tracks`."""
    figure = spectrum(histogram, "tracks", note)
    axes = figure.axes[0]
    edges = histogram.bins.edges
    x = np.linspace(edges[0], edges[-1], 201)
    gaussian = tracks * (edges[1] - edges[0]) * np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
    axes.plot(x, gaussian, color=ORANGE, linewidth=1.2, label="unit Gaussian")
    axes.set(
        xlabel=f"pull of {symbol}",
        xlim=(x[0], x[-1]),
        ylim=(0, max(axes.get_ylim()[1], 1.2 * gaussian.max())),
    )
    figures = f"median {median:+.2f}\ncore width {width:.2f}"
    axes.text(0.04, 0.95, figures, transform=axes.transAxes, verticalalignment="top", fontsize=10)
    _legend(axes, where="upper right")
    return figure


def _panel(bins: Bins | None, ylabel: str, note: str) -> tuple[Figure, Axes]:
    figure = Figure((5.6, 4.3))
    figure.set_layout_engine("none")  # fixed margins line the panels up, and halve the time
    axes = figure.add_axes((0.155, 0.135, 0.815, 0.785))
    axes.set(xlabel=X_LABELS[bins.column] if bins else "", ylabel=ylabel)
    axes.set_title("gyrotrack", loc="left", fontsize=12, fontweight="bold", y=1)
    axes.set_title(note, loc="right", fontsize=10, y=1)
    return figure, axes


def _points(axes: Axes, histogram: Histogram, factor: float, least: int) -> np.ndarray:
    """Draw each series in the bins that have a value and at `least` that many entries. Returns all values drawn."""
    bins = histogram.bins
    low, high = bins.edges[:-1], bins.edges[1:]
    centre = np.sqrt(low * high) if bins.log else (low + high) / 2
    widths = np.stack([centre - low, high - centre])
    filled = np.zeros(len(centre), bool)
    drawn = []
    for (name, series), (colour, marker) in zip(histogram.series.items(), cycle(MARKS)):
        shown = (series.entries >= least) & np.isfinite(series.value)
        filled |= shown
        drawn.append(factor * series.value[shown])
        if shown.any():
            errors = factor * np.stack([series.down, series.up])[:, shown]
            look: dict[str, Any] = {"fmt": marker, "color": colour, "markersize": 4, "linewidth": 1}
            axes.errorbar(centre[shown], drawn[-1], errors, widths[:, shown], label=literal(name), **look)
    if filled.any():
        _span(axes, bins, filled)
    return np.concatenate(drawn)


def _denominator(axes: Axes, histogram: Histogram, counted: str, bottom: float, top: float) -> None:
    """Draw the shape of the first series' entries behind a rate, and leave room above for the legend."""
    edges = histogram.bins.edges
    density = next(iter(histogram.series.values())).entries / np.diff(
        np.log(edges) if histogram.bins.log else edges
    )
    shape = bottom + 0.35 * (top - bottom) * density / density.max()
    axes.stairs(shape, edges, fill=True, color=GREY, zorder=0, label=f"{counted} (shape)")
    legend_rows = 1 + len(histogram.series) // 3
    axes.set_ylim(bottom, top + (0.07 + 0.1 * legend_rows) * (top - bottom))
    _legend(axes, 3)


def _span(axes: Axes, bins: Bins, filled: np.ndarray) -> None:
    """Show the bins from the first that is `filled` to the last."""
    if bins.log:
        axes.set_xscale("log")
    if bins.column == "hits" and not bins.log:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.tick_params(axis="x", which="minor", size=0)
    if filled.any():
        axes.set_xlim(bins.edges[:-1][filled][0], bins.edges[1:][filled][-1])
    if bins.log:
        _plain_logarithms(axes.xaxis)
    elif bins.edges[-1] - bins.edges[0] < 0.1:  # the labels are long
        axes.locator_params(axis="x", nbins=4)


def _plain_logarithms(axis: XAxis | YAxis) -> None:
    """0.1, 1, 10; and 0.2, 0.5 too where there is room."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 400 else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _legend(axes: Axes, columns: int = 1, where: Any = "upper center") -> None:
    axes.legend(loc=where, ncols=columns, fontsize=10, columnspacing=1, handletextpad=0.4, borderpad=0.3)
