"""Machine learning on collider point clouds.

The names below are the public interface. Each is imported on first use, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gyrotrack import geometry
    from gyrotrack.applications.jobs import simulate_clouds
    from gyrotrack.batch.merge import merge_shards
    from gyrotrack.clustering.clusterer import Clusterer
    from gyrotrack.clustering.jobs import find_clusters
    from gyrotrack.clustering.train_files import train_clusterer
    from gyrotrack.clustering.train_tasks import train_cluster_tasks
    from gyrotrack.core.errors import GyrotrackError
    from gyrotrack.io.results import read_provenance
    from gyrotrack.jets.tagger import Tagger
    from gyrotrack.reports.tracks.report import report_tracks
    from gyrotrack.tracking.adaptation.adapt import adapt_tracker
    from gyrotrack.tracking.details.track_details import TrackDetails
    from gyrotrack.tracking.evaluation.rules import ScoringRules
    from gyrotrack.tracking.evaluation.scoring import score_tracks
    from gyrotrack.tracking.export.exported import ExportedTracker
    from gyrotrack.tracking.export.jobs import export_tracker
    from gyrotrack.tracking.jobs import find_tracks, fit_tracks
    from gyrotrack.tracking.simulation.jobs import simulate_events
    from gyrotrack.tracking.simulation.samples import Conditions
    from gyrotrack.tracking.toys.events import simulate_toy
    from gyrotrack.tracking.tracker import Tracker
    from gyrotrack.tracking.training.refit import train_fit
    from gyrotrack.tracking.training.train import train_tracker
    from gyrotrack.tracking.training.vertices import train_vertexer
    from gyrotrack.tracking.vertices.jobs import find_vertices
    from gyrotrack.tracking.vertices.secondary import find_secondary_vertices
    from gyrotrack.tracking.vertices.vertexer import Vertexer

_HOMES = {
    "Clusterer": "gyrotrack.clustering.clusterer",
    "Conditions": "gyrotrack.tracking.simulation.samples",
    "ExportedTracker": "gyrotrack.tracking.export.exported",
    "GyrotrackError": "gyrotrack.core.errors",
    "ScoringRules": "gyrotrack.tracking.evaluation.rules",
    "Tagger": "gyrotrack.jets.tagger",
    "TrackDetails": "gyrotrack.tracking.details.track_details",
    "Tracker": "gyrotrack.tracking.tracker",
    "Vertexer": "gyrotrack.tracking.vertices.vertexer",
    "adapt_tracker": "gyrotrack.tracking.adaptation.adapt",
    "export_tracker": "gyrotrack.tracking.export.jobs",
    "find_clusters": "gyrotrack.clustering.jobs",
    "find_secondary_vertices": "gyrotrack.tracking.vertices.secondary",
    "find_tracks": "gyrotrack.tracking.jobs",
    "find_vertices": "gyrotrack.tracking.vertices.jobs",
    "fit_tracks": "gyrotrack.tracking.jobs",
    "merge_shards": "gyrotrack.batch.merge",
    "read_provenance": "gyrotrack.io.results",
    "report_tracks": "gyrotrack.reports.tracks.report",
    "score_tracks": "gyrotrack.tracking.evaluation.scoring",
    "simulate_clouds": "gyrotrack.applications.jobs",
    "simulate_events": "gyrotrack.tracking.simulation.jobs",
    "simulate_toy": "gyrotrack.tracking.toys.events",
    "train_cluster_tasks": "gyrotrack.clustering.train_tasks",
    "train_clusterer": "gyrotrack.clustering.train_files",
    "train_fit": "gyrotrack.tracking.training.refit",
    "train_tracker": "gyrotrack.tracking.training.train",
    "train_vertexer": "gyrotrack.tracking.training.vertices",
}
__all__ = [
    "Clusterer",
    "Conditions",
    "ExportedTracker",
    "GyrotrackError",
    "ScoringRules",
    "Tagger",
    "TrackDetails",
    "Tracker",
    "Vertexer",
    "adapt_tracker",
    "export_tracker",
    "find_clusters",
    "find_secondary_vertices",
    "find_tracks",
    "find_vertices",
    "fit_tracks",
    "geometry",
    "merge_shards",
    "read_provenance",
    "report_tracks",
    "score_tracks",
    "simulate_clouds",
    "simulate_events",
    "simulate_toy",
    "train_cluster_tasks",
    "train_clusterer",
    "train_fit",
    "train_tracker",
    "train_vertexer",
]


def __getattr__(name: str) -> Any:
    if name == "geometry":
        return import_module("gyrotrack.geometry")
    if name not in _HOMES:
        raise AttributeError(f"module 'gyrotrack' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
