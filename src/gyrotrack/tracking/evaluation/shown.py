"""The event that a report displays, with its hits in the order of flight and the shape of its detector."""

from typing import NamedTuple

import numpy as np

from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.fit.ordering import flight_order
from gyrotrack.tracking.trajectories.fitter import TrajectoryFitter
from gyrotrack.tracking.trajectories.passes import SOFTNESSES
from gyrotrack.tracking.trajectories.survey import TrackSample, survey

MAX_LAYERED_HITS = 40  # a longer track is a gas's, and may loop


class ShownEvent(NamedTuple):
    """`labels` (n,) are the tracks of `xyz` (n, 3), one below their ids in the result. `fits` has a row for each.

    `flight` lists the hits on tracks, by track and along it. `fakes` are those tracks' labels, if they are known.
    The detector lies along the coordinate `axis`, and is a `barrel` around it or else planes across it. Its
    tracks come `from_beam` if it is a barrel about the z axis itself.
    """

    source: str
    xyz: np.ndarray
    labels: np.ndarray
    flight: np.ndarray
    fits: Columns | None
    fakes: np.ndarray | None
    axis: int = 2
    barrel: bool = True
    from_beam: bool = True


def as_shown(
    source: str,
    xyz: np.ndarray,
    labels: np.ndarray,
    fits: Columns | None,
    fakes: np.ndarray | None,
    fitter: TrajectoryFitter | None,
) -> ShownEvent:
    """`fitter` is what made the `fits`, unless the layered fit did."""
    rows = np.flatnonzero(labels >= 0)
    _, track, sizes = np.unique(labels[rows], return_inverse=True, return_counts=True)
    if fits is None:
        fitter = _sketch(xyz[rows], track, sizes)
    if fitter is None:
        return ShownEvent(source, xyz, labels, flight_order(xyz, labels), fits, fakes)
    flight = fitter.flight_order(xyz, labels)
    shape = fitter.placement.axis, fitter.apparatus.barrel, fitter.is_about_z
    return ShownEvent(source, xyz, labels, flight, fits, fakes, *shape)


def _sketch(xyz: np.ndarray, track: np.ndarray, sizes: np.ndarray) -> TrajectoryFitter | None:
    """What the tracks alone show of the detector, which is enough to order hits. None for layers around z."""
    rows = np.flatnonzero(sizes[track] >= 3)
    if not len(rows) or not np.ptp(xyz[rows], axis=0).any():
        return None
    rows = rows[np.argsort(track[rows], kind="stable")]
    names, long = np.unique(track[rows], return_inverse=True)
    unknown = np.full((len(names), 3), np.nan)
    with np.errstate(all="ignore"):
        apparatus, placement = survey(
            TrackSample(xyz[rows].astype(float), long, unknown, unknown, unknown[:, 0])
        )
    fitter = TrajectoryFitter(apparatus, placement, np.ones(len(SOFTNESSES)), False)
    return None if fitter.is_about_z and sizes.max() <= MAX_LAYERED_HITS else fitter
