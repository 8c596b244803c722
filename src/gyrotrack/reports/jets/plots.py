"""The plots of taggers and of jets, each from plain arrays."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gyrotrack.jets.analysis.delta import ClassDelta
from gyrotrack.jets.analysis.embedding import ParticleEmbedding
from gyrotrack.jets.analysis.sculpting import Sculpting
from gyrotrack.reports.style import COLOURS, literal

PANEL_COLUMNS = 3  # as many as fit the page's width
CORNER_AXES = 4  # the paper's corner plots are of four dimensions
CORNER_POINTS = 20_000  # more would only paint over each other
CORNER_BINS = 40

Efficiencies = tuple[np.ndarray, np.ndarray]  # of signal and of background, along a ROC curve


def _panels(titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), PANEL_COLUMNS)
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
        axes.stairs(_shape(found.before), found.edges_gev, fill=True, color="lightgrey", label="no cut")
        for efficiency, after in found.after.items():
            axes.stairs(_shape(after), found.edges_gev, label=f"{efficiency:.0%} of the signal")
        axes.set(xlabel="background's jet mass (GeV)", ylabel="share of the jets")
        axes.legend()
    return figure


def _shape(histogram: np.ndarray) -> np.ndarray:
    return histogram / (histogram.sum() or 1)


def roc_curves(panels: Mapping[str, Mapping[str, Efficiencies]]) -> Figure:
    """Background rejection against signal efficiency: a panel for each title, with a curve for each label."""
    figure, grid = _panels(list(panels))
    for axes, curves in zip(grid, panels.values(), strict=True):
        axes.update_datalim([(1, 1), (1, 10)])  # the scale of a panel whose taggers let no background pass
        for label, (signal, background) in curves.items():
            passes = background > 0
            note = "" if passes.any() else " (no background passes)"
            axes.plot(signal[passes], 1 / background[passes], label=literal(label) + note)
        axes.set(xlim=(0, 1), yscale="log", xlabel="signal efficiency", ylabel="background rejection")
        axes.legend()
        axes.grid()
    return figure


def learning_curves(records: Mapping[str, Mapping[str, Any]]) -> Figure:
    """The losses in each tagger's training record."""
    figure, grid = _panels(list(records))
    for axes, record in zip(grid, records.values(), strict=True):
        curves = record["curves"]
        for part in ("training", "validation"):
            axes.plot(curves["step"], np.array(curves[f"{part}_loss"], float), ".-", markersize=3, label=part)
        axes.axvline(record["chosen_step"], color="grey", linestyle=":")
        axes.set(xlabel="step", ylabel="loss")
        axes.legend()
    return figure


def delta_by_class(deltas: Sequence[ClassDelta]) -> Figure:
    """Each class's relative δ, the most tree-like on top."""
    ordered = sorted(deltas, key=lambda each: -each.relative_delta)
    values = [each.relative_delta for each in ordered]
    errors = [each.relative_delta_error for each in ordered]
    places = range(len(ordered))
    figure = Figure((6.5, 1.4 + 0.35 * len(ordered)))
    axes = figure.add_subplot()
    axes.barh(places, values, xerr=errors, height=0.6, color=COLOURS[6])
    axes.set_yticks(places, [literal(each.name) for each in ordered])
    axes.tick_params(axis="y", which="both", length=0)
    axes.set_xlabel("2δ / diameter (0 for a tree)")
    return figure


def corner(embedding: ParticleEmbedding, title: str, by_type: bool) -> Figure:
    """Pairs of the four coordinates that vary most, coloured by particle type or by log pT."""
    shown = np.sort(np.argsort(-embedding.coordinates.var(0))[:CORNER_AXES])
    labels = [f"$v_{{{coordinate + 1}}}$" for coordinate in shown]
    points = embedding.coordinates[:, shown]
    drawn = np.random.default_rng(0).permutation(len(points))[:CORNER_POINTS]
    size = len(shown)
    figure = Figure((2.5 + 1.5 * size, 1.7 + 1.5 * size))
    figure.suptitle(literal(title))
    grid = figure.subplots(size, size, sharex="col", squeeze=False)

    if by_type:
        masks = list(embedding.types.values())
        colours = COLOURS[1 : 1 + len(masks)]
        paint = {"c": np.array(colours)[np.argmax(masks, axis=0)[drawn]]}
        keys = [Line2D([], [], color=colour, marker="o", linestyle="none") for colour in colours]
        names = [name.replace("_", " ") for name in embedding.types]
        figure.legend(keys, names, loc="upper right", borderaxespad=2.5)
    else:
        masks = [np.ones(len(points), bool)]
        colours = COLOURS[:1]
        paint = {"c": embedding.log_pt[drawn], "cmap": "viridis"}

    for column in range(size):
        _histograms(grid[column, column], points[:, column], masks, colours)
        grid[-1, column].set_xlabel(labels[column], loc="center")
    for column, line in combinations(range(size), 2):
        dots = grid[line, column].scatter(
            points[drawn, column], points[drawn, line], 1.5, linewidths=0, **paint
        )
        grid[line, column].tick_params(labelleft=column == 0)
        grid[line, 0].set_ylabel(labels[line], loc="center")
        grid[column, line].set_axis_off()
    if size > 1 and not by_type:
        figure.colorbar(dots, cax=grid[0, -1].inset_axes((0.3, 0, 0.1, 1)), label="log(pT / GeV)")
    return figure


def _histograms(axes: Axes, values: np.ndarray, masks: Sequence[np.ndarray], colours: Sequence[str]) -> None:
    edges = np.histogram_bin_edges(values.astype(float), CORNER_BINS)
    for mask, colour in zip(masks, colours, strict=True):
        axes.stairs(np.histogram(values[mask], edges)[0], edges, color=colour)
    axes.set_yticks([])
