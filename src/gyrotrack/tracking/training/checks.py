"""Training hands over no bad model: what it checks of the detector before, and of the model after."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE
from gyrotrack.kernels.launch import on_host
from gyrotrack.tracking.detector.hit_table import LAYER_BIN
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, GAP_SHARE
from gyrotrack.tracking.finding.pivots import MAX_PIVOTS
from gyrotrack.tracking.helix import X, Y
from gyrotrack.tracking.search import MIN_TRACK_HITS
from gyrotrack.tracking.training.labelled import LabelledHits

CHECKED_PARTICLES = 300  # enough for a median
MAX_HITS_PER_LAYER = 3  # TrackML's overlapping modules give 1.2, stereo strips 2, and a TPC's merged rows 6
MAX_IMPACT_SHARE = 0.25  # of the first hit's radius: a beam 8 mm off in TrackML's detector
MIN_SCORE = 0.6  # the detectors within reach give 0.9 or more, and a TPC 0.3 to 0.4
MAX_FAKE_RATE = 0.5

REMEDIES = {  # for a loss at each stage
    "hits": "check that the hits are in mm, and lie on cylinders and discs around z",
    "voxel pairs": "give more events, or lower the preset's cells or voxel_price",
    "doublets": "give more events, or raise training.filters.steps, or lower doublet_price",
    "gated triplets": "raise training.filters.steps, or lower gate_price",
    "triplets": "raise training.filters.steps, or lower triplet_price",
    "micro-graphs": "raise training.gnn.steps, or road_width",
    "final tracks": "give more events, or raise training.transformer.steps",
}
FORCE = "(--force, or force=True, {})"


def check_reach(events: Iterable[LabelledHits]) -> None:
    """Refuse a detector whose typical particle is none that the stages could follow."""
    if cause := _beyond_reach(_some_particles(events)):
        raise GyrotrackError(f"{cause} {FORCE.format('trains anyway')}")


def check_validation(figures: Mapping[str, float], ceilings: Mapping[str, float]) -> None:
    """Refuse a useless model, given its figures and its first round's ceilings on the held-out events."""
    if figures["score"] < MIN_SCORE:
        steps = [("", 1.0), *ceilings.items(), ("final tracks", figures["score"])]
        loss, stage = max((before - after, name) for (_, before), (name, after) in pairwise(steps))
        cause = (
            f"its validation score is {figures['score']:.2f}, and the largest loss, {loss:.2f}, is at the "
            f"{stage}; check the particle ids, then {REMEDIES[stage]}"
        )
    elif figures["fake_rate"] > MAX_FAKE_RATE:
        cause = f"{figures['fake_rate']:.0%} of its tracks are fake in validation; {REMEDIES['final tracks']}"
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
        return f"no particle with any weight has {MIN_TRACK_HITS} hits; check the particle ids"
    hits = np.median([len(layer) for _, layer in particles])
    layers = np.median([len(set(layer)) for _, layer in particles])
    if hits > MAX_HITS_PER_LAYER * layers or hits > MAX_PIVOTS:
        return (
            f"a typical particle has {hits:.0f} hits on {layers:.0f} layers, and the tracker follows up to "
            f"{MAX_PIVOTS} hits, {MAX_HITS_PER_LAYER} on a layer. Sensors that are within {GAP_SHARE:.0%} of their "
            "distance from the origin count as one layer, so a TPC or a drift chamber is beyond its reach. "
            "If this is none, check the particle ids and the event numbers"
        )
    if layers < MIN_TRACK_HITS:
        return f"a typical particle crosses {layers:.0f} layers, and the tracker needs {MIN_TRACK_HITS}"
    impact_mm, radius_mm = np.transpose([_impact_and_radius(xy, layer) for xy, layer in particles])
    if np.median(impact_mm / (radius_mm + 1e-9)) > MAX_IMPACT_SHARE:
        return (
            f"a typical particle misses the z axis by {np.median(impact_mm):.3g} mm and has its first hit at r = "
            f"{np.median(radius_mm):.3g} mm, but the tracker needs a narrow beam along z at x = y = 0. Check the "
            "coordinates' order and origin, and the particle ids"
        )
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
