"""What events look like to a tracker, in figures that need no labels."""

import math
from collections.abc import Sequence

import msgspec

from gyrotrack.tracking.guard.sums import EventSums


class EventFigures(msgspec.Struct, frozen=True):
    """Of one event, or as a tracker's *reference* of all those that it is known to suit.

    Residuals, lengths, holes and curvatures are those of the tracks of the first round's first trial.
    """

    hits: float  # in an event
    off_layers: float  # share of the hits
    on_tracks: float  # share of the hits
    probability: float  # mean, of a hit on a track
    track_length: float  # mean number of hits
    pull_u: float  # mean square, along the azimuth
    pull_v: float  # mean square, along the layer
    holes: float  # share of the layers between a track's first hit and its last
    curvature_per_mm: float  # geometric mean
    beam_x_mm: float
    beam_y_mm: float
    first_radius_mm: float  # harmonic mean over the tracks
    chi2_per_ndf: float | None = None  # median, in a reference of a tracker that can fit
    beam_range_mm: float = 0.0  # how far training moved the beam about
    yield_scatter: float = 0.0  # of a tracker without layers: see `guard/general.py`
    from_beam: float = 0.0  # over the hits on tracks; 0 in a reference with a general pass
    along_beam_mm: float = 0.0  # mean distance from the centre at which tracks leave the beam line

    @classmethod
    def of(cls, sums: EventSums, events: int = 1) -> "EventFigures":
        return cls(
            hits=sums.hits / events,
            off_layers=_ratio(sums.off_layers, sums.hits),
            on_tracks=_ratio(sums.on_tracks, sums.hits),
            probability=_ratio(sums.probability, sums.on_tracks),
            track_length=_ratio(sums.members, sums.tracks),
            pull_u=_ratio(sums.pull_u, sums.predicted),
            pull_v=_ratio(sums.pull_v, sums.predicted),
            holes=_ratio(sums.holes, sums.inner_crossings),
            curvature_per_mm=math.exp(_ratio(sums.log_curvature, sums.tracks)),
            beam_x_mm=_ratio(sums.beam_x, sums.inverse_radius),
            beam_y_mm=_ratio(sums.beam_y, sums.inverse_radius),
            first_radius_mm=_ratio(sums.tracks, sums.inverse_radius),
            from_beam=_ratio(sums.from_beam, sums.on_tracks),
            along_beam_mm=_ratio(sums.along_beam, sums.from_beam),
        )

    @classmethod
    def pooled(cls, events: Sequence[EventSums]) -> "EventFigures":
        """Every hit and every track counts alike, whichever event it is in."""
        return cls.of(EventSums(*map(math.fsum, zip(*events, strict=True))), len(events))


def _ratio(total: float, count: float) -> float:
    return total / count if count else 0.0
