"""The plots of the jet report, each from a table or from plain arrays."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gyrotrack.jets.analysis.delta import ClassDelta
from gyrotrack.jets.analysis.embedding import Embedding
from gyrotrack.jets.analysis.sculpting import Sculpting
from gyrotrack.jets.scan.pareto import FLAT
from gyrotrack.jets.scan.tables import CHANCE
from gyrotrack.jets.scan.trials import Row
from gyrotrack.reports.style import COLOURS, literal

CORNER_AXES = 4  # the paper's corner plots are of four dimensions
CORNER_POINTS = 20_000  # more would only paint over each other
Curve = tuple[np.ndarray, np.ndarray]  # signal and background efficiency


def _distinct(rows: Sequence[Row], column: str) -> list:
    return list(dict.fromkeys(row[column] for row in rows))


def accuracy_by_dimension(summary: Sequence[Row]) -> Figure:
    """The paper's figure 3 for each signal, and below it the spread over seeds."""
    signals, families = _distinct(summary, "signal"), _distinct(summary, "family")
    dimensions = sorted(_distinct(summary, "dimension"))
    figure = Figure((5.2 * len(signals) + 1.2, 7.5))
    grid = figure.subplots(2, len(signals), sharex=True, squeeze=False)
    for signal, (chosen, spread) in zip(signals, grid.T, strict=True):
        for index, family in enumerate(families):
            rows = [row for row in summary if (row["signal"], row["family"]) == (signal, family)]
            column = {name: np.array([row[name] for row in rows]) for name in summary[0]}
            x = np.searchsorted(dimensions, column["dimension"]) + 0.7 * ((index + 0.5) / len(families) - 0.5)
            colour, marker = COLOURS[index % len(COLOURS)], "os^"[index // len(COLOURS) % 3]
            style = {"color": colour, "marker": marker, "markersize": 4, "linestyle": "none"}
            chosen.errorbar(
                x, column["accuracy"], column["accuracy_error"], label=family.replace("x", "×"), **style
            )
            spread.vlines(x, column["lowest"], column["highest"], color=colour, linewidth=0.8)
            spread.vlines(x, column["lower_quartile"], column["upper_quartile"], color=colour, linewidth=4)
            spread.plot(x, column["median"], markerfacecolor="white", **style)
        chosen.set_title(f"{literal(signal)}: best seed, with the paper's bootstrap", fontsize=12)
        spread.set_title("all seeds: median, quartiles and range", fontsize=12)
        spread.set_xticks(range(len(dimensions)), [f"{d:g}" for d in dimensions])
        spread.set_xlabel("total dimension")
        if any(row["lowest"] <= CHANCE for row in summary if row["signal"] == signal):
            spread.axhline(0.5, color="grey", linestyle=":")
        for axes in (chosen, spread):
            axes.set_ylabel("test accuracy")
            axes.tick_params(axis="x", which="minor", length=0)
            axes.grid(axis="y")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure


def front(finalists: Sequence[Row]) -> Figure:
    """Accuracy against parameters and against latency, with a line from each curved model to its flat twin."""
    signals = _distinct(finalists, "signal")
    figure = Figure((11.5, 4.4 * len(signals)))
    for signal, line in zip(
        signals, figure.subplots(len(signals), 2, sharey="row", squeeze=False), strict=True
    ):
        for axes, cost in zip(line, ("parameters", "latency_us"), strict=True):
            for row in (row for row in finalists if row["signal"] == signal):
                point, colour = (row[cost], row["accuracy"]), COLOURS[row["verdict"] != FLAT]
                axes.plot(
                    [point[0], row[f"flat_{cost}"]], [point[1], row["flat_accuracy"]], color="lightgrey"
                )
                fill = colour if row["on_front"] else "white"
                axes.plot(
                    *point,
                    "s" if row["verdict"] == FLAT else "o",
                    color=colour,
                    markerfacecolor=fill,
                    zorder=3,
                )
                axes.annotate(literal(row["geometry"]), point, (5, 3), textcoords="offset points", fontsize=8)
            axes.set(xlabel=cost.replace("_us", " (µs a jet)"), ylabel="test accuracy")
            axes.set_title(f"{literal(signal)}: curved (circles) and flat (squares)", fontsize=12)
            axes.margins(0.12)
    return figure


def _panels(titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), 3)
    lines = -(-len(titles) // columns)
    figure = Figure((5.2 * columns, 4.2 * lines))
    grid = [figure.add_subplot(lines, columns, place + 1) for place in range(len(titles))]
    for axes, title in zip(grid, titles, strict=True):
        axes.set_title(literal(title), fontsize=12)
    return figure, grid


def mass_sculpting(panels: Mapping[str, Sculpting], model: str) -> Figure:
    """The shape of the background's mass, before and after each cut."""
    figure, grid = _panels([f"{model}: {title}" for title in panels])
    for axes, found in zip(grid, panels.values(), strict=True):
        axes.stairs(
            found.before / found.before.sum(), found.edges_gev, fill=True, color="lightgrey", label="no cut"
        )
        for efficiency, after in found.after.items():
            axes.stairs(after / max(1, after.sum()), found.edges_gev, label=f"{efficiency:.0%} of the signal")
        axes.set(xlabel="background's jet mass (GeV)", ylabel="share of the jets")
        axes.legend()
    return figure


def roc_curves(panels: Mapping[str, Mapping[str, Curve]]) -> Figure:
    """Background rejection against signal efficiency: a panel for each title, with a curve for each label."""
    figure, grid = _panels(list(panels))
    for axes, curves in zip(grid, panels.values(), strict=True):
        for label, (signal, background) in curves.items():
            axes.plot(signal[background > 0], 1 / background[background > 0], label=literal(label))
        axes.set(xlim=(0, 1), yscale="log", xlabel="signal efficiency", ylabel="background rejection")
        axes.legend()
        axes.grid()
    return figure


def delta_by_class(deltas: Sequence[ClassDelta]) -> Figure:
    """Each class's relative δ, the most tree-like on top."""
    ordered = sorted(deltas, key=lambda each: -each.relative_delta)
    figure = Figure((6.5, 1.4 + 0.35 * len(ordered)))
    axes, places = figure.add_subplot(), range(len(ordered))
    values, errors = (
        [each.relative_delta for each in ordered],
        [each.relative_delta_error for each in ordered],
    )
    axes.barh(places, values, xerr=errors, height=0.6, color=COLOURS[6])
    axes.set_yticks(places, [literal(each.name) for each in ordered])
    axes.tick_params(axis="y", which="both", length=0)
    axes.set_xlabel("2δ / diameter (0 for a tree)")
    return figure


def corner(embedding: Embedding, title: str, by_type: bool) -> Figure:
    """Pairs of the four coordinates that vary most, coloured by particle type or by log pT."""
    shown = np.sort(np.argsort(-embedding.coordinates.var(0))[:CORNER_AXES])
    points, size = embedding.coordinates[:, shown], len(shown)
    drawn = np.random.default_rng(0).permutation(len(points))[:CORNER_POINTS]
    figure = Figure((2.5 + 1.5 * size, 1.7 + 1.5 * size))
    grid = figure.subplots(size, size, sharex="col", squeeze=False)
    groups = embedding.types if by_type else {"all": np.ones(len(points), bool)}
    colours = COLOURS[1:] if by_type else COLOURS
    for i in range(size):
        _histograms(grid[i, i], points[:, i], list(groups.values()), colours)
        grid[-1, i].set_xlabel(f"$v_{{{shown[i] + 1}}}$", loc="center")
    if by_type:
        kinds = np.argmax(list(groups.values()), axis=0)[drawn]
        paint = {"c": np.array(colours)[kinds]}
        keys = [Line2D([], [], color=c, marker="o", linestyle="none") for c in colours[: len(groups)]]
        figure.legend(keys, [name.replace("_", " ") for name in groups], loc="upper right", borderaxespad=2.5)
    else:
        paint = {"c": embedding.log_pt[drawn], "cmap": "viridis"}
    for column, line in combinations(range(size), 2):
        dots = grid[line, column].scatter(*points[drawn][:, [column, line]].T, s=1.5, linewidths=0, **paint)
        grid[line, column].tick_params(labelleft=column == 0)
        grid[line, 0].set_ylabel(f"$v_{{{shown[line] + 1}}}$", loc="center")
        grid[column, line].set_axis_off()
    if size > 1 and not by_type:
        figure.colorbar(dots, cax=grid[0, -1].inset_axes((0.3, 0, 0.1, 1)), label="log(pT / GeV)")
    figure.suptitle(literal(title))
    return figure


def _histograms(axes: Axes, values: np.ndarray, masks: Sequence[np.ndarray], colours: Sequence[str]) -> None:
    edges = np.histogram_bin_edges(values.astype(float), 40)
    for mask, colour in zip(masks, colours, strict=False):
        axes.stairs(np.histogram(values[mask], edges)[0], edges, color=colour)
    axes.set_yticks([])
