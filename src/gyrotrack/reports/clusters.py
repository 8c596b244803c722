"""A page on one clustering model."""

from collections.abc import Iterable
from pathlib import Path

from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.clustering.evaluation import evaluate
from gyrotrack.clustering.graph.connectivity import edge_table
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.hypertrack.score import for_clusters, summarise
from gyrotrack.reports import cluster_plots as plots
from gyrotrack.reports.page import report_folder
from gyrotrack.reports.style import plot_style


def write_report(
    model: Clusterer, clouds: Iterable[LabelledCloud], folder: Path, overwrite: bool = False
) -> None:
    """How `model` learnt, and how it does on `clouds`."""
    with report_folder(folder, "Clusters", overwrite) as page, plot_style():
        result, card = evaluate(model, clouds), model.card
        page.section(
            "Clusters", f"The model reads {', '.join(model.columns)}. The score is the double majority score."
        )
        page.table([for_clusters(summarise(result.tallies))])
        page.plot("scores, counts and sizes", plots.events(result))
        page.section(
            "Edges", "The starting graph against all pairs of points, then the GNN on that graph's edges."
        )
        page.table([edge_table(result.edges)])
        page.plot("edge ROC", plots.edge_roc(result))
        page.section(
            "Training", "Losses are means over training steps; AUC and score are of the validation split."
        )
        page.plot("learning curves", plots.learning_curves(card.history))
        page.plot("gradient flow", plots.gradient_flow(card.history))
        for cells, links in model.maker.levels:
            page.section(f"{len(cells.centres):,} voxels", f"Their C-matrix has {len(links.target):,} links.")
            page.plot(f"voxels {len(cells.centres)}", plots.voxels(card, cells, links))
