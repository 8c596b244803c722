"""The plots of `gyrotrack clusters report`."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from gyrotrack.clustering.evaluation import Evaluation
from gyrotrack.clustering.graph.cells import Cells
from gyrotrack.clustering.model import Card
from gyrotrack.clustering.roc import auc, roc
from gyrotrack.hypertrack.voxels import Links
from gyrotrack.reports.style import literal

History = Mapping[str, list[float]]
PIXELS = 400  # across the voxel map and the C-matrix


def _named(history: History, prefix: str) -> dict[str, np.ndarray]:
    return {name: np.array(values) for name, values in history.items() if name.startswith(prefix)}


def learning_curves(history: History) -> Figure:
    figure = Figure((13, 4))
    for axes, prefix in zip(figure.subplots(1, 3), ("loss", "edge AUC", "score"), strict=True):
        for name, values in _named(history, prefix).items():
            # A set loss is 0 until the gate opens.
            axes.plot(history["step"], np.where(values > 0, values, np.nan), marker=".", label=literal(name))
        axes.set(xlabel="step", ylabel=prefix, yscale="log" if prefix == "loss" else "linear")
        axes.legend(fontsize=10)
    return figure


def gradient_flow(history: History) -> Figure:
    """Each linear layer's mean gradient, at the first, the middle and the last record."""
    figure, layers = Figure((13, 5.5)), _named(history, "gradient ")
    axes, sizes = figure.subplots(), np.array(list(layers.values()))
    for record in sorted({0, len(history["step"]) // 2, len(history["step"]) - 1}):
        shown = np.where(sizes[:, record] > 0, sizes[:, record], np.nan)
        axes.plot(shown, marker=".", label=f"step {history['step'][record]:.0f}")
    names = [name.removeprefix("gradient ").replace("layers.", "").replace("blocks.", "") for name in layers]
    axes.set_xticks(range(len(names)), [literal(name) for name in names], rotation=90, fontsize=7)
    axes.set(ylabel="mean |gradient|", yscale="log" if sizes.any() else "linear")
    axes.tick_params(axis="x", which="minor", size=0)
    axes.legend()
    return figure


def edge_roc(result: Evaluation) -> Figure:
    figure = Figure((6.5, 4.5))
    axes, (false, true) = figure.subplots(), roc(result.logits)
    axes.plot(false.clip(min=1e-6), true, label=f"AUC {auc(result.logits):.4f}")
    axes.set(xlabel="false-positive rate", ylabel="true-positive rate", xscale="log", xlim=(1e-5, 1))
    axes.legend()
    return figure


def events(result: Evaluation) -> Figure:
    """Scores, cluster counts and cluster sizes."""
    figure = Figure((13, 4))
    scores, counts, sizes = figure.subplots(1, 3)
    scores.hist([event.score for event in result.tallies if event.particles], 25, histtype="step")
    scores.set(xlabel="score", ylabel="events")
    counts.plot(
        *([len(each) for each in side] for side in (result.true_sizes, result.found_sizes)), ".", alpha=0.5
    )
    counts.axline((counts.get_xlim()[0],) * 2, slope=1, color="grey", linewidth=0.8)
    counts.set(xlabel="true clusters", ylabel="found clusters")
    both = {"true": np.concatenate(result.true_sizes), "found": np.concatenate(result.found_sizes)}
    largest = max(side.max(initial=1) for side in both.values())
    for name, side in both.items():
        sizes.hist(
            side, np.arange(0.5, largest + 2 + largest // 50, 1 + largest // 50), histtype="step", label=name
        )
    sizes.set(xlabel="points in a cluster", ylabel="clusters")
    sizes.legend()
    return figure


def voxels(card: Card, cells: Cells, links: Links) -> Figure:
    """The cells in their first two folded coordinates, and the C-matrix."""
    inputs, scaling, figure = card.settings.inputs, card.scaling, Figure((13, 5))
    names = [*inputs.rotation[:1], *(name for name in inputs.coordinates if name not in inputs.rotation)][:2]
    labels = [
        "radius" if name in inputs.rotation else f"|{name}|" if name in inputs.mirrors else name
        for name in names
    ]
    unit, centre = (np.array(row)[inputs.places(names)] for row in (scaling.unit, scaling.centre))
    (where, matrix), flat = figure.subplots(1, 2), cells.centres[:, :2]
    if len(names) == 1:
        where.plot(np.sort(flat[:, 0]) * unit + centre, np.arange(len(flat)), ".")
        where.set(xlabel=literal(labels[0]), ylabel="cell")
    else:
        grid = np.meshgrid(*np.linspace(flat.min(0) - 0.05, flat.max(0) + 0.05, PIXELS).T)
        shade = np.random.default_rng(0).random(len(flat))[KDTree(flat).query(np.stack(grid, 2))[1]]
        where.pcolormesh(
            grid[1] * unit[1] + centre[1], grid[0] * unit[0] + centre[0], shade, cmap="Blues", vmax=1.6
        )
        where.plot(*(flat * unit + centre).T[::-1], ".", markersize=1.5)
        where.set(xlabel=literal(labels[1]), ylabel=literal(labels[0]))
    source, target = np.repeat(np.arange(cells.count), links.starts.diff()), links.target.numpy()
    bins = min(cells.count, PIXELS)
    linked = np.histogram2d(source, target, bins, [(0, cells.count)] * 2)[0] * (bins / cells.count) ** 2
    share = np.ma.masked_equal(np.maximum(linked, linked.T), 0)
    image = matrix.imshow(share, norm=LogNorm(1e-3, 1), origin="lower", extent=(0, cells.count) * 2)
    matrix.set(xlabel="cell", ylabel="cell")
    figure.colorbar(image, label="share of cell pairs linked")
    return figure
