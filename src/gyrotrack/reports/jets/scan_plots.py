"""The plots of a scan, each from one of its tables."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gyrotrack.jets.scan.comparison import FLAT
from gyrotrack.jets.scan.folders import Row
from gyrotrack.reports.style import COLOURS, literal

MARKERS = "os^"  # each serves one turn of the colours
FAMILIES_WIDTH = 0.7  # the share of the distance between two dimensions over which the families are set apart


def _distinct(rows: Sequence[Row], column: str) -> list:
    return list(dict.fromkeys(row[column] for row in rows))


def accuracy_by_dimension(summary: Sequence[Row]) -> Figure:
    """The paper's figure 3 for each signal, and below it the distribution over seeds."""
    signals = _distinct(summary, "signal")
    families = _distinct(summary, "family")
    dimensions = sorted(_distinct(summary, "dimension"))
    figure = Figure((5.2 * len(signals) + 1.2, 7.5))
    grid = figure.subplots(2, len(signals), sharex=True, squeeze=False)
    legend = {}
    for signal, (best, seeds) in zip(signals, grid.T, strict=True):
        own = [row for row in summary if row["signal"] == signal]
        for family in _distinct(own, "family"):
            index = families.index(family)
            rows = [row for row in own if row["family"] == family]
            column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
            shift = FAMILIES_WIDTH * ((index + 0.5) / len(families) - 0.5)
            x = np.searchsorted(dimensions, column["dimension"]) + shift
            turn, colour = divmod(index, len(COLOURS))
            style = {"color": COLOURS[colour], "marker": MARKERS[turn % len(MARKERS)], "markersize": 4}
            bars = best.errorbar(x, column["accuracy"], column["accuracy_error"], linestyle="none", **style)
            legend[family.replace("x", "×")] = bars
            seeds.vlines(x, column["lowest"], column["highest"], COLOURS[colour], linewidth=0.8)
            seeds.vlines(x, column["lower_quartile"], column["upper_quartile"], COLOURS[colour], linewidth=4)
            seeds.plot(x, column["median"], markerfacecolor="white", linestyle="none", **style)
        best.set_title(f"{literal(signal)}: best seed, with its standard error", fontsize=12)
        seeds.set_title("all seeds: median, quartiles and range", fontsize=12)
        seeds.set_xticks(range(len(dimensions)), [f"{dimension:g}" for dimension in dimensions])
        seeds.set_xlabel("total dimension")
        if any(row["seeds_at_chance"] for row in own):
            seeds.axhline(0.5, color="grey", linestyle=":")
        for axes in (best, seeds):
            axes.set_ylabel("test accuracy")
            axes.tick_params(axis="x", which="minor", length=0)
            axes.grid(axis="y")
    figure.legend(legend.values(), legend.keys(), loc="outside right center")
    return figure


def pareto_front(finalists: Sequence[Row]) -> Figure:
    """Accuracy against parameters and against latency, with a line from each curved model to its flat twin."""
    signals = _distinct(finalists, "signal")
    costs = {"parameters": "parameters", "latency_us": "latency (µs a jet)"}
    if "bit_operations" in finalists[0]:
        costs = {"bit_operations": "bit operations", "parameters": "parameters before pruning"}
    figure = Figure((11.5, 4.4 * len(signals)))
    grid = figure.subplots(len(signals), len(costs), sharey="row", squeeze=False)
    for signal, line in zip(signals, grid, strict=True):
        for axes, (cost, label) in zip(line, costs.items(), strict=True):
            for row in finalists:
                if row["signal"] == signal:
                    _finalist(axes, row, cost)
            axes.set(xlabel=label, ylabel="test accuracy")
            axes.set_title(f"{literal(signal)}: curved (circles) and flat (squares)", fontsize=12)
            axes.margins(0.12)
    return figure


def _finalist(axes: Axes, row: Row, cost: str) -> None:
    x, y = row[cost], row["accuracy"]
    marker, colour = ("s", COLOURS[0]) if row["verdict"] == FLAT else ("o", COLOURS[1])
    axes.plot([x, row[f"flat_{cost}"]], [y, row["flat_accuracy"]], color="lightgrey")
    axes.plot(x, y, marker, color=colour, markerfacecolor=colour if row["on_front"] else "white", zorder=3)
    axes.annotate(literal(row["geometry"]), (x, y), (5, 3), textcoords="offset points", fontsize=8)
