"""When an event is refused, and why.

The aim is to refuse every event that would lose a tenth of its score, and no ordinary one. No single figure does
that. Tracks are short if only the pixel hits are given, and few hits are on tracks if there is much noise, and
yet both are tracked well. Residuals are wide, or hits off the layers, long before any track is lost. So most
rules ask for a *cause*, which ordinary events never show, together with its *effect* on the tracks.

A small event's figures scatter, so the limits widen for it. All were chosen on simulated events of pile-up 0 to 800,
at a loss of 5 to 7%. `benchmarks/guard.py` checks them on others.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.tracking.guard.figures import EventFigures
from gyrotrack.tracking.guard.sums import OFF_LAYER_MM, EventSums

ADAPT = "adapt the model to these events, or train one on such events"
FEWEST = 8  # tracks, or hits: fewer can look like anything by chance


class Limit(NamedTuple):
    """How far a figure may stray: `large` in a large event, and `scatter / √n` in one of few tracks or hits."""

    large: float
    scatter: float

    def at(self, n: float) -> float:
        return max(self.large, self.scatter / math.sqrt(n)) if n >= FEWEST else math.inf


# Effects, as ratios to the reference. Each goes with a loss of about 6% of the score.
FEW_ON_TRACKS = 0.94  # in the share of the hits that are on tracks, and in their probability
SHORT_TRACKS = 0.92  # in the hits on a track
FAR_FEWER_ON_TRACKS = 0.9  # goes with a loss of 8%, for a cause that a few ordinary events show

# Causes, as shares by which a figure differs from the reference's ...
WIDER_PULLS = Limit(0.35, 3.0)  # modules that are off by 50 µm give 0.25, and by 100 µm 0.55
# Roads are trained to give about this sum of the two. They have learned from misaligned events too, so an ideal
# detector gives less, and a hit is not far from its track before it is far by their standard.
TRAINED_PULLS = 2.3
WIDER_AZIMUTHAL_PULLS = Limit(0.15, 3.0)  # a beam that is off by 1 mm gives 0.27
NARROWER_PULLS = Limit(0.42, 3.0)  # twice the field gives 0.37, and so do hits without smearing
# ... as plain differences from it ...
OFF_LAYERS = Limit(0.1, 2.0)  # in the share of such hits: moving the detector by 3 mm gives 0.1 to 0.2
OTHER_LAYERS = Limit(0.35, 3.0)  # needs no effect: TrackML's hits give 0.5 in the ODD, and still make tracks
HOLES = Limit(0.06, 0.6)  # losing a tenth of the hits gives 0.05, and a fifth 0.09
BEAM_OFFSET = Limit(0.033, 0.4)  # over the radius of the tracks' first hits: 2.5 mm in TrackML's detector
LOWER_PROBABILITY = Limit(0.15, 1.0)  # the pixel barrel alone gives 0.03
LOWER_PROBABILITY_IF_CROWDED = Limit(0.08, 0.5)  # pile-up 800 gives 0.035, and loses as much of its score
# ... and as ratios to it.
STRONG_BENDING = 1.3  # in curvature: three times the field gives 2, since the slowest tracks are lost
WEAK_BENDING = 0.4  # a quarter of the field gives 0.3
CROWDED = 1.5  # in hits: pile-up 300 against 200
FAR_ALONG_BEAM = 3.0  # in the mean |z| of the tracks' origins: 2.4 σ of a Gaussian beam spot
FEW_FROM_BEAM = 0.4  # cosmic rays and far decays give about 0.15, and a single collision 0.65 or more
INNER_DETECTOR = 0.5  # in the hits on a track: the first round then finds few, wherever they come from
LEFT_OVER = 0.1  # share of the hits that must be on no track, for the event to have lost any
LEG_HITS = 4  # of those, on each side of y = 0: a cosmic ray has two legs, and a lone lost particle one

# A track fits badly if its χ² / ndf is this many times the reference's median. With modules off by 70 µm, three
# quarters do.
CHI2_FACTOR = 2.5
BAD_FITS_OVER_HALF = Limit(0.25, 2.5)


def refused(cause: str) -> GyrotrackError:
    return GyrotrackError(f"{cause} (--force, or force=True, answers anyway)")


def refusal(sums: EventSums, usual: EventFigures) -> str | None:
    """Why a tracker with the reference `usual` does not suit an event, and what would; None if it does."""
    event = EventFigures.of(sums)
    for rule in (
        _beam_offset,
        _off_layers,
        _wide_residuals,
        _strong_field,
        _holes,
        _improbable_tracks,
        _far_along_beam,
        _no_collision,
    ):
        if cause := rule(sums, event, usual):
            return cause
    return None


def fit_quality(tracks: Mapping[str, np.ndarray]) -> np.ndarray:
    """χ² / ndf of those of the fit's tracks that could be fitted. An outlier that was left out counts as 5σ off."""
    fitted = np.isfinite(tracks["chi2"])
    if "outliers" in tracks:
        ndf = tracks["ndf"] + 2 * tracks["outliers"]
        quality = (tracks["chi2"] + 25 * tracks["outliers"]) / np.maximum(ndf, 1)
        return np.where(fitted, quality, 12.5)[(ndf > 0) | (tracks["hits"] > 3)]  # if it failed, all were
    return tracks["chi2"][fitted] / tracks["ndf"][fitted]


def fit_refusal(quality: np.ndarray, usual: EventFigures) -> str | None:
    """`refusal` for an event's `fit_quality`. Fakes do no harm, as long as some tracks fit well."""
    if usual.chi2_per_ndf is None:
        return None
    bad_share = np.count_nonzero(quality > CHI2_FACTOR * usual.chi2_per_ndf) / max(len(quality), 1)
    if bad_share - 0.5 <= BAD_FITS_OVER_HALF.at(len(quality)):
        return None
    return (
        f"the tracks' median χ² / ndf is {np.median(quality):.3g}, where the model expects "
        f"{usual.chi2_per_ndf:.2g}, so their errors would be wrong. Check that the tracks belong to these hits, and "
        f"the field; if the detector is misaligned, {ADAPT}"
    )


def _loses_tracks(event: EventFigures, usual: EventFigures) -> bool:
    return (
        event.on_tracks < FEW_ON_TRACKS * usual.on_tracks
        or event.probability < FEW_ON_TRACKS * usual.probability
        or event.track_length < SHORT_TRACKS * usual.track_length
    )


def _beam_offset(sums: EventSums, event: EventFigures, usual: EventFigures) -> str | None:
    x = event.beam_x_mm - usual.beam_x_mm
    y = event.beam_y_mm - usual.beam_y_mm
    is_offset = math.hypot(x, y) - usual.beam_range_mm > BEAM_OFFSET.at(sums.tracks) * event.first_radius_mm
    if not (is_offset and event.pull_u > (1 + WIDER_AZIMUTHAL_PULLS.at(sums.tracks)) * usual.pull_u):
        return None
    return (
        f"the tracks come from a beam that is about ({x:.1f}, {y:.1f}) mm from the model's in x and y. If the "
        "whole detector is moved, subtract that from the hits; if only the beam is, train a model on such events"
    )


def _off_layers(sums: EventSums, event: EventFigures, usual: EventFigures) -> str | None:
    if event.off_layers > usual.off_layers + OTHER_LAYERS.at(sums.hits):
        return (
            f"{event.off_layers:.0%} of the hits lie over {OFF_LAYER_MM:g} mm from the model's layers. Check the "
            "coordinates' origin, order and unit, or train a model for this detector"
        )
    if not (event.off_layers > usual.off_layers + OFF_LAYERS.at(sums.hits) and _loses_tracks(event, usual)):
        return None
    return (
        f"{event.off_layers:.0%} of the hits lie over {OFF_LAYER_MM:g} mm from the model's layers, and tracks are "
        "being lost. Check the coordinates' origin, order and unit, or train a model for this detector"
    )


def _wide_residuals(sums: EventSums, event: EventFigures, usual: EventFigures) -> str | None:
    hardly_bend = event.curvature_per_mm < WEAK_BENDING * usual.curvature_per_mm
    expected = max(usual.pull_u + usual.pull_v, 0 if hardly_bend else TRAINED_PULLS)
    limit = (1 + WIDER_PULLS.at(sums.tracks)) * expected
    if not (event.pull_u + event.pull_v > limit > 0 and _loses_tracks(event, usual)):
        return None
    if hardly_bend:
        likely = "They hardly bend, so the field seems much weaker"
    else:
        likely = "The detector seems misaligned, coarser or thicker, or the positions rounded"
    return f"the hits lie much further from their tracks than in training, and tracks are being lost. {likely}; {ADAPT}"


def _strong_field(sums: EventSums, event: EventFigures, usual: EventFigures) -> str | None:
    """Tracks bend as slow ones did in training, but scatter far less. The slow ones then curl up, and are lost."""
    if not sums.predicted:
        return None
    scatters_less = event.pull_u + event.pull_v < (1 - NARROWER_PULLS.at(sums.tracks)) * (
        usual.pull_u + usual.pull_v
    )
    if not (scatters_less and event.curvature_per_mm > STRONG_BENDING * usual.curvature_per_mm):
        return None
    return (
        f"the tracks bend {event.curvature_per_mm / usual.curvature_per_mm:.1f} times as much as in training and "
        "scatter less, so the field seems much stronger; train a model in that field"
    )


def _holes(sums: EventSums, event: EventFigures, usual: EventFigures) -> str | None:
    if not (event.holes > usual.holes + HOLES.at(sums.tracks) and _loses_tracks(event, usual)):
        return None
    return (
        f"tracks have no hit on {event.holes:.0%} of the layers that they pass, against {usual.holes:.0%} in "
        f"training. Check that the event has all its hits; if modules or layers are dead, {ADAPT}"
    )


def _improbable_tracks(sums: EventSums, event: EventFigures, usual: EventFigures) -> str | None:
    is_crowded = event.hits > CROWDED * usual.hits
    limit = LOWER_PROBABILITY_IF_CROWDED if is_crowded else LOWER_PROBABILITY
    if not usual.probability - event.probability > limit.at(sums.tracks):
        return None
    finding = (
        f"a hit on a track is right with a probability of only {event.probability:.2f}, against "
        f"{usual.probability:.2f} in training"
    )
    if is_crowded:
        return (
            f"has {event.hits:,.0f} hits where training had {usual.hits:,.0f}, and {finding}. Check that it is one "
            "event, or train a model at this pile-up"
        )
    return f"{finding}. Check that these are one event's hits, or train a model on such events"


def _far_along_beam(sums: EventSums, event: EventFigures, usual: EventFigures) -> str | None:
    """Training keeps only the pairs of hits that are worth their price, and few collisions lie so far out."""
    is_far = sums.from_beam >= FEWEST and event.along_beam_mm > FAR_ALONG_BEAM * usual.along_beam_mm > 0
    if not (is_far and event.on_tracks < FAR_FEWER_ON_TRACKS * usual.on_tracks):
        return None
    return (
        f"the tracks start about {event.along_beam_mm:.0f} mm along the beam from the detector's centre, against "
        f"{usual.along_beam_mm:.0f} in training, and many are being lost. A slower model reaches further, or train "
        "one on such events"
    )


def _no_collision(sums: EventSums, event: EventFigures, usual: EventFigures) -> str | None:
    """The rounds find only some of the tracks that do not come from the beam."""
    left_over = sums.hits - sums.on_tracks
    if left_over < LEFT_OVER * sums.hits or event.from_beam >= FEW_FROM_BEAM * usual.from_beam:
        return None
    if min(sums.left_above, left_over - sums.left_above) < LEG_HITS:
        return None
    if 0 < event.track_length < INNER_DETECTOR * usual.track_length:
        return None
    return (
        f"few tracks or none come from the beam, and {left_over:,.0f} hits are on no track. This model cannot tell "
        "cosmic rays or far decays from noise; use one with a general pass, such as thorough"
    )
