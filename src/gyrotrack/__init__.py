"""Machine learning on collider point clouds.

The names below are the public interface. Each is imported on first use, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gyrotrack import geometry
    from gyrotrack.clustering.clusterer import Clusterer
    from gyrotrack.core.errors import GyrotrackError
    from gyrotrack.jets.tagger import Tagger
    from gyrotrack.tracking.learning.train import train_tracker
    from gyrotrack.tracking.tracker import Tracker

_HOMES = {
    "Clusterer": "gyrotrack.clustering.clusterer",
    "GyrotrackError": "gyrotrack.core.errors",
    "Tagger": "gyrotrack.jets.tagger",
    "Tracker": "gyrotrack.tracking.tracker",
    "train_tracker": "gyrotrack.tracking.learning.train",
}
__all__ = ["Clusterer", "GyrotrackError", "Tagger", "Tracker", "geometry", "train_tracker"]


def __getattr__(name: str) -> Any:
    if name == "geometry":
        return import_module("gyrotrack.geometry")
    if name not in _HOMES:
        raise AttributeError(f"module 'gyrotrack' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
