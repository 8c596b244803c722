"""What training checks of the detector before, to choose its search, and of the model after."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE
from gyrotrack.core.progress import Progress
from gyrotrack.hypertrack.score import summarise, tally
from gyrotrack.kernels.launch import on_host
from gyrotrack.tracking.detector.hit_table import LAYER_BIN
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER
from gyrotrack.tracking.finding.pivots import MAX_PIVOTS
from gyrotrack.tracking.following.settings import DetectorSettings
from gyrotrack.tracking.helix import X, Y
from gyrotrack.tracking.search import MIN_TRACK_HITS
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.following.survey import DetectorSurvey
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.tracking.training.samples import TrainingEvent

CHECKED_PARTICLES = 300  # enough for a median
MAX_HITS_PER_LAYER = 3  # TrackML's overlapping modules give 1.2, stereo strips 2, and a TPC's merged rows 6
MAX_IMPACT_SHARE = 0.25  # of the first hit's radius: a beam 8 mm off in TrackML's detector
Z_AXIS = (0.0, 0.0, 1.0)
# Pixels repeat their places too, but do not zigzag. Slow pions in five layers turn by 0.15 rad, but never repeat.
MAX_REPEATED_SHARE = 0.5
MAX_KINK_RAD = 0.15
MAX_SMALL_KINK_RAD = 0.5  # hits with shuffled ids give about 1
MIN_SCORE = 0.6  # the detectors that we have tried give 0.8 or more
MAX_FAKE_RATE = 0.5

REMEDIES = {  # for a loss at each stage
    "hits": "check that the hits are in mm, or set detector.layered = false",
    "voxel pairs": "give more events, or lower the preset's cells or voxel_price",
    "doublets": "give more events, or raise training.filters.steps, or lower doublet_price",
    "gated triplets": "raise training.filters.steps, or lower gate_price",
    "triplets": "raise training.filters.steps, or lower triplet_price",
    "micro-graphs": "raise training.gnn.steps, or road_width",
    "final tracks": "give more events, or raise training.transformer.steps",
}
GENERAL_REMEDY = "give more events, or raise the budgets and steps of the preset's `general`"
FORCE = "(--force, or force=True, {})"


def check_points(surveyed: DetectorSurvey) -> None:
    """Refuse hits that are no points on their particles' paths."""
    if surveyed.repeated_share > MAX_REPEATED_SHARE and surveyed.usual_kink_rad > MAX_KINK_RAD:
        raise GyrotrackError(
            f"the hits seem to be wires or coarse cells: {surveyed.repeated_share:.0%} of them repeat another's "
            f"place, and a particle zigzags between them by {surveyed.usual_kink_rad:.2f} rad. The tracker needs "
            "points on the path, which a drift circle is not; give reconstructed points, or try `clusters train` "
            f"with the drift distance as an input {FORCE.format('trains anyway')}"
        )
    if surveyed.small_kink_rad > MAX_SMALL_KINK_RAD:
        raise GyrotrackError(
            f"the hits of a particle lie on no smooth path: three in four turn by over {surveyed.small_kink_rad:.1f} "
            f"rad from one step to the next. Check the particle ids and event numbers {FORCE.format('trains anyway')}"
        )


def why_not_layered(found: DetectorSettings, events: Iterable[LabelledHits]) -> str | None:
    """None if the layered rounds could follow a typical particle, and may rotate and mirror the detector."""
    if found.has_field and found.field_axis != Z_AXIS:
        return "the field is not along z"
    if not found.has_field and not (found.rotation_symmetry and found.mirror_symmetry):
        return "it has no field, and is no barrel"
    return _beyond_reach(_some_particles(events))


def validate(tracker: Tracker, events: Sequence[TrainingEvent], progress: Progress) -> dict[str, Any]:
    extras = [hits.extra for hits, _, _ in events]
    found = tracker.find_many([hits.xyz for hits, _, _ in events], extras, force=True)
    figures = summarise(
        [
            tally(truth.particle_id, truth.weight, labels)
            for (_, truth, _), labels in zip(events, found, strict=True)
        ]
    )
    progress.say(f"  validation score {figures['score']:.4f}, fake rate {figures['fake_rate']:.4f}")
    return figures


def check_validation(
    figures: Mapping[str, float], ceilings: Mapping[str, float], is_layered: bool = True
) -> None:
    """Refuse a useless model, given its figures and its first round's ceilings on the held-out events."""
    remedies = REMEDIES if is_layered else dict.fromkeys(REMEDIES, GENERAL_REMEDY)
    if figures["score"] < MIN_SCORE:
        steps = [("", 1.0), *ceilings.items(), ("final tracks", figures["score"])]
        loss, stage = max((before - after, name) for (_, before), (name, after) in pairwise(steps))
        cause = (
            f"its validation score is {figures['score']:.2f}, and the largest loss, {loss:.2f}, is at the "
            f"{stage}; check the particle ids, then {remedies[stage]}"
        )
    elif figures["fake_rate"] > MAX_FAKE_RATE:
        cause = f"{figures['fake_rate']:.0%} of its tracks are fake in validation; {remedies['final tracks']}"
    else:
        return
    raise GyrotrackError(f"the model is useless: {cause} {FORCE.format('keeps it anyway')}")


def _some_particles(events: Iterable[LabelledHits]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Of particles that count in the score: x + iy and the layer of each hit, along the flight."""
    particles: list[tuple[np.ndarray, np.ndarray]] = []
    for event in events:
        hits, tags = on_host((event.hit_table.hits, event.hit_table.tags))
        particle, rank, share = on_host((event.particle, event.flight_rank, event.score_share))
        rows = np.flatnonzero((particle != NOISE) & (share > 0))
        rows = rows[np.argsort(rank[rows])]
        each = np.split(rows, np.flatnonzero(np.diff(particle[rows])) + 1)
        for own in each[:: 1 + len(each) // CHECKED_PARTICLES]:
            particles.append(
                (hits[X, own] + 1j * hits[Y, own].astype(float), tags[LAYER_BIN, own] // BINS_PER_LAYER)
            )
        if len(particles) >= CHECKED_PARTICLES:
            break
    return [(xy, layer) for xy, layer in particles if len(xy) >= MIN_TRACK_HITS]


def _beyond_reach(particles: Sequence[tuple[np.ndarray, np.ndarray]]) -> str | None:
    if not particles:
        return f"no particle with any weight has {MIN_TRACK_HITS} hits"
    hits = np.median([len(layer) for _, layer in particles])
    layers = np.median([len(set(layer)) for _, layer in particles])
    if hits > MAX_HITS_PER_LAYER * layers or hits > MAX_PIVOTS:
        return f"a typical particle has {hits:.0f} hits, on {layers:.0f} surfaces that lie well apart"
    if layers < MIN_TRACK_HITS:
        return f"a typical particle crosses only {layers:.0f} cylinders or discs"
    impact_mm, radius_mm = np.transpose([_impact_and_radius(xy, layer) for xy, layer in particles])
    if np.median(impact_mm / (radius_mm + 1e-9)) > MAX_IMPACT_SHARE:
        return f"a typical particle misses the z axis by {np.median(impact_mm):.3g} mm"
    return None


def _impact_and_radius(xy: np.ndarray, layer: np.ndarray) -> tuple[float, float]:
    """By how much a particle misses the z axis, and the radius of its first hit.

    Its first three layers say that best where the field changes further out, and its whole length where it flies
    almost along z. It has the benefit of the doubt.
    """
    arrivals = xy[np.diff(layer, prepend=-1) != 0]
    if len(arrivals) < MIN_TRACK_HITS:
        return 0.0, abs(xy[0])
    whole_length = arrivals[[0, len(arrivals) // 2, -1]]
    return min(circle_to_origin(*arrivals[:3]), circle_to_origin(*whole_length)), abs(xy[0])


def circle_to_origin(a: complex, b: complex, c: complex) -> float:
    """The distance from 0 to the circle, or the line, through three points of the complex plane.

    By the inscribed angle theorem, its points p have Im[(p - a) (p - c)* w] = 0 with w = (b - c) (b - a)*. That is
    k |p|² + g · p + f = 0, whose nearest point is 2 |f| / (|g| + √(g² - 4 k f)) away, also where k is 0.
    """
    w = (b - c) * (b - a).conjugate()
    k = w.imag
    f = (a * c.conjugate() * w).imag
    g = abs(c.conjugate() * w - (a * w).conjugate())
    return 2 * abs(f) / (g + math.sqrt(max(g * g - 4 * k * f, 0)) + 1e-12)
