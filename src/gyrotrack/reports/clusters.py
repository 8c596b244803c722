"""A page on one clustering model."""

from pathlib import Path

from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.clustering.evaluation import ClusterEvaluation, evaluate, read_thinned, voxel_map
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.clouds import Layout
from gyrotrack.io.discovery import Paths, as_paths
from gyrotrack.reports import cluster_plots as plots
from gyrotrack.reports.page import Page, report_folder
from gyrotrack.reports.style import plot_style


def write_report(
    model: Clusterer,
    data: Paths,
    layout: Layout,
    folder: Path,
    pileup: float | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> None:
    """How `model` learnt, and how it does on the labelled clouds in `data`, thinned to `pileup` if that is given."""
    with report_folder(folder, "Clusters", overwrite, [*as_paths(data), model.origin]) as page, plot_style():
        clouds = read_thinned(model, data, layout, pileup, progress)
        _draw_evaluation(page, model.columns, evaluate(model, progress.track(clouds, "events")))

        page.section("Training", "Losses are means over training steps; AUC and score are of validation.")
        page.plot("learning curves", plots.learning_curves(model.card.history))
        page.plot("gradient flow", plots.gradient_flow(model.card.history))

        for level in model.maker.levels:
            voxels = voxel_map(model, level)
            page.section(f"{len(voxels.centres):,} voxels", f"Their C-matrix has {voxels.links:,} links.")
            page.plot(f"voxels {len(voxels.centres)}", plots.voxels(voxels))


def _draw_evaluation(page: Page, columns: tuple[str, ...], result: ClusterEvaluation) -> None:
    page.section("Clusters", f"The model reads {', '.join(columns)}. The score is the double majority score.")
    page.table([result.figures])
    page.plot("scores, counts and sizes", plots.scores_counts_and_sizes(result))
    if result.refusals:
        page.section(
            "Clouds that the model does not suit",
            f"find would refuse {len(result.refusals)} of these {result.figures['events']} clouds, which count "
            f"here all the same. The first {result.refusals[0]}.",
        )

    page.section("Edges", "The starting graph against all pairs of points, then the GNN on its edges.")
    page.table([result.edges])
    page.plot("edge ROC", plots.edge_roc(result))
