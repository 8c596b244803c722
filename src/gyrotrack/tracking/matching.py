"""Tracks against particles, for your own plots. The work is done in `evaluation`."""

from gyrotrack.tracking.evaluation.kinematics import distance_to_jet, kinematics
from gyrotrack.tracking.evaluation.matches import Matches, match_tracks
from gyrotrack.tracking.evaluation.resolutions import core_width, residuals

__all__ = ["Matches", "core_width", "distance_to_jet", "kinematics", "match_tracks", "residuals"]
