"""The tracker as an algorithm of an ACTS Python sequence: space points in, proto tracks out."""

import threading
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context, require_extra
from gyrotrack.core.events import NOISE
from gyrotrack.tracking.tracker import Tracker

require_extra("simulate", "acts")

import acts  # noqa: E402
import acts.examples  # noqa: E402


class TrackFinder(acts.examples.IAlgorithm):
    """Each proto track lists the measurements of one track's space points, by distance from its innermost.

    >>> sequence.addAlgorithm(TrackFinder(Tracker.load("fast"), "spacepoints", "prototracks"))
    """

    def __init__(
        self,
        tracker: Tracker,
        space_points: str = "spacepoints",
        proto_tracks: str = "prototracks",
        level: Any = acts.logging.INFO,
    ) -> None:
        if tracker.extra_inputs:
            raise GyrotrackError(
                f"this model needs {', '.join(tracker.extra_inputs)}, which space points lack"
            )
        super().__init__("gyrotrack", level)
        self.tracker = tracker
        self._alone = (
            threading.Lock()
        )  # ACTS runs events side by side, and the tracker has threads of its own
        self._points = acts.examples.ReadDataHandle(self, acts.SpacePointContainer, "InputSpacePoints")
        self._tracks = acts.examples.WriteDataHandle(
            self, acts.examples.ProtoTrackContainer, "OutputProtoTracks"
        )
        self._points.initialize(space_points)
        self._tracks.initialize(proto_tracks)

    def execute(self, context: Any) -> Any:
        points, tracks = self._points(context.eventStore), acts.examples.ProtoTrackContainer()
        xyz = np.stack([points.x, points.y, points.z], 1) if points.size else np.empty((0, 3))
        with self._alone, error_context(f"event {context.eventNumber}"):
            labels = self.tracker.find(xyz)
        index = acts.examples.IndexSourceLink.fromSourceLink
        for rows in _outwards(xyz, labels):
            measurements = (index(link).index() for row in rows for link in points[row].sourceLinks)
            tracks.append(acts.examples.ProtoTrack(list(dict.fromkeys(measurements))))
        self._tracks(context, tracks)
        return acts.examples.ProcessCode.SUCCESS


def _outwards(xyz: np.ndarray, labels: np.ndarray) -> list[list[int]]:
    """The rows of each track. Unlike the radius, the distance from its first hit keeps rising where it curls."""
    rows = np.flatnonzero(labels != NOISE)
    rows = rows[np.lexsort((np.hypot(*xyz[rows, :2].T), labels[rows]))]
    _, starts, track = np.unique(labels[rows], return_index=True, return_inverse=True)
    rows = rows[np.lexsort((np.linalg.norm(xyz[rows] - xyz[rows[starts]][track], axis=1), track))]
    return [part.tolist() for part in np.split(rows, starts)[1:]]
