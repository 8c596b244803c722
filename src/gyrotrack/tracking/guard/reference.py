"""Measuring a tracker's reference: the figures of events that it suits."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import structs

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import Hits
from gyrotrack.tracking.guard.figures import EventFigures
from gyrotrack.tracking.guard.general import yield_scatter
from gyrotrack.tracking.guard.rules import fit_quality

if TYPE_CHECKING:
    from gyrotrack.tracking.tracker import Tracker


def measure_reference(tracker: "Tracker", events: Iterable[Any]) -> EventFigures:
    """Each event is a `Hits`, or whatever `Tracker.find` takes."""
    sums = []
    chi2_per_ndf: list[float] = []
    for event in events:
        xyz, extra = (event.xyz, event.extra) if isinstance(event, Hits) else (event, None)
        (found,) = tracker.search_each([xyz], [extra], force=True)
        if isinstance(found, GyrotrackError):
            raise found
        sums.append(found.sums)
        if tracker.trajectories or (tracker.fitter is not None and tracker.fitter.measures_momenta):
            chi2_per_ndf.extend(fit_quality(tracker.fit(xyz, found.tracks.labels, force=True)))
    if not any(event.tracks for event in sums):
        raise GyrotrackError("the model finds no track in these events, so they cannot be its reference")
    usual = EventFigures.pooled(sums)
    return structs.replace(
        usual,
        yield_scatter=0.0 if tracker.rounds else yield_scatter(sums, usual),
        from_beam=0.0 if tracker.follower else usual.from_beam,
        chi2_per_ndf=float(np.median(chi2_per_ndf)) if chi2_per_ndf else None,
        beam_range_mm=tracker.card.training.get("beam_mm", 0.0),
    )
