"""A page on one clustering model."""

from collections.abc import Iterable
from pathlib import Path

from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.clustering.evaluation import evaluate, voxel_map
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.reports import cluster_plots as plots
from gyrotrack.reports.page import report_folder
from gyrotrack.reports.style import plot_style


def write_report(
    model: Clusterer, clouds: Iterable[LabelledCloud], folder: Path, overwrite: bool = False
) -> None:
    """How `model` learnt, and how it does on `clouds`."""
    with report_folder(folder, "Clusters", overwrite) as page, plot_style():
        result = evaluate(model, clouds)
        columns = ", ".join(model.columns)
        page.section("Clusters", f"The model reads {columns}. The score is the double majority score.")
        page.table([result.figures])
        page.plot("scores, counts and sizes", plots.scores_counts_and_sizes(result))

        page.section("Edges", "The starting graph against all pairs of points, then the GNN on its edges.")
        page.table([result.edges])
        page.plot("edge ROC", plots.edge_roc(result))

        page.section("Training", "Losses are means over training steps; AUC and score are of validation.")
        page.plot("learning curves", plots.learning_curves(model.card.history))
        page.plot("gradient flow", plots.gradient_flow(model.card.history))

        for level in model.maker.levels:
            voxels = voxel_map(model, level)
            page.section(f"{len(voxels.centres):,} voxels", f"Their C-matrix has {voxels.links:,} links.")
            page.plot(f"voxels {len(voxels.centres)}", plots.voxels(voxels))
