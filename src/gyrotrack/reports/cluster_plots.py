"""The plots of `gyrotrack clusters report`."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from gyrotrack.clustering.evaluation import ClusterEvaluation, VoxelMap
from gyrotrack.reports.style import literal

CurveColumns = Mapping[str, list[float]]

MAP_PIXELS = 400
MAP_MARGIN = 0.05  # around the outermost cells' centres, in the columns' units
SIZE_BINS = 50


def _starting_with(prefix: str, curve: CurveColumns) -> dict[str, np.ndarray]:
    return {name: np.array(values) for name, values in curve.items() if name.startswith(prefix)}


def _gaps_for_zeros(values: np.ndarray) -> np.ndarray:
    """The Transformer's losses and gradients are 0 until its gate opens."""
    return np.where(values > 0, values, np.nan)


def learning_curves(curve: CurveColumns) -> Figure:
    figure = Figure((13, 4))
    for axes, prefix in zip(figure.subplots(1, 3), ("loss", "edge AUC", "score"), strict=True):
        for name, values in _starting_with(prefix, curve).items():
            axes.plot(curve["step"], _gaps_for_zeros(values), marker=".", label=literal(name))
        axes.set(xlabel="step", ylabel=prefix, yscale="log" if prefix == "loss" else "linear")
        axes.legend(fontsize=10)
    return figure


def gradient_flow(curve: CurveColumns) -> Figure:
    """Each linear layer's mean gradient, at the first, the middle and the last record."""
    figure = Figure((13, 5.5))
    axes = figure.subplots()
    layers = _starting_with("gradient ", curve)
    sizes = np.array(list(layers.values()))
    steps = curve["step"]
    for record in sorted({0, len(steps) // 2, len(steps) - 1}):
        axes.plot(_gaps_for_zeros(sizes[:, record]), marker=".", label=f"step {steps[record]:.0f}")
    names = [name.removeprefix("gradient ").replace("layers.", "").replace("blocks.", "") for name in layers]
    axes.set_xticks(range(len(names)), [literal(name) for name in names], rotation=90, fontsize=7)
    axes.set(ylabel="mean |gradient|", yscale="log" if sizes.any() else "linear")
    axes.tick_params(axis="x", which="minor", size=0)
    axes.legend()
    return figure


def edge_roc(result: ClusterEvaluation) -> Figure:
    figure = Figure((6.5, 4.5))
    axes = figure.subplots()
    false_positive_rate, true_positive_rate = result.edge_roc
    axes.plot(false_positive_rate.clip(min=1e-6), true_positive_rate, label=f"AUC {result.edge_auc:.4f}")
    axes.set(xlabel="false-positive rate", ylabel="true-positive rate", xscale="log", xlim=(1e-5, 1))
    axes.legend()
    return figure


def scores_counts_and_sizes(result: ClusterEvaluation) -> Figure:
    figure = Figure((13, 4))
    scores, counts, sizes = figure.subplots(1, 3)
    scores.hist(result.scores, 25, histtype="step")
    scores.set(xlabel="score", ylabel="events")

    counts.plot(list(map(len, result.true_sizes)), list(map(len, result.found_sizes)), ".", alpha=0.5)
    counts.axline((counts.get_xlim()[0],) * 2, slope=1, color="grey", linewidth=0.8)
    counts.set(xlabel="true clusters", ylabel="found clusters")

    both = {"true": np.concatenate(result.true_sizes), "found": np.concatenate(result.found_sizes)}
    largest = max(side.max(initial=1) for side in both.values())
    bin_width = 1 + largest // SIZE_BINS
    for name, side in both.items():
        sizes.hist(side, np.arange(0.5, largest + 1 + bin_width, bin_width), histtype="step", label=name)
    sizes.set(xlabel="points in a cluster", ylabel="clusters")
    sizes.legend()
    return figure


def voxels(level: VoxelMap) -> Figure:
    """The cells, and the C-matrix."""
    figure = Figure((13, 5))
    cells, matrix = figure.subplots(1, 2)
    if len(level.axes) == 1:
        cells.plot(np.sort(level.centres[:, 0]), np.arange(len(level.centres)), ".")
        cells.set(xlabel=literal(level.axes[0]), ylabel="cell")
    else:
        _draw_voronoi(cells, level)
    share = np.ma.masked_equal(level.linked_share, 0)
    image = matrix.imshow(share, norm=LogNorm(1e-3, 1), origin="lower", extent=(0, level.cells) * 2)
    matrix.set(xlabel="cell", ylabel="cell")
    figure.colorbar(image, label="share of cell pairs linked")
    return figure


def _draw_voronoi(axes: Axes, level: VoxelMap) -> None:
    """Each pixel has the random shade of its nearest centre. The first coordinate, often a radius, points up."""
    centres = level.centres / level.unit
    ticks = np.linspace(centres.min(0) - MAP_MARGIN, centres.max(0) + MAP_MARGIN, MAP_PIXELS)
    up, across = np.meshgrid(*ticks.T)
    nearest = KDTree(centres).query(np.stack([up, across], 2))[1]
    shades = np.random.default_rng(0).random(len(centres))
    axes.pcolormesh(across * level.unit[1], up * level.unit[0], shades[nearest], cmap="Blues", vmax=1.6)
    axes.plot(level.centres[:, 1], level.centres[:, 0], ".", markersize=1.5)
    axes.set(xlabel=literal(level.axes[1]), ylabel=literal(level.axes[0]))
