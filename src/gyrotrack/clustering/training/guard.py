"""Choosing the bounds by which a trained model refuses clouds that it does not suit.

No ordinary cloud may be refused, however small. So the figures are taken from whole training clouds, and from
parts of them of every size. Each figure's range is then widened about its median: a long tail gets much room that
way, and a hard limit little.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from gyrotrack.clustering.graph.cells import POINTS_PER_CELL, k_means
from gyrotrack.clustering.graph.inputs import ColumnRoles, distinct_rows
from gyrotrack.clustering.guard import (
    FEW_POINTS,
    SPARE_NOISE,
    CloudGuard,
    Confidence,
    Interval,
    Landmarks,
    cloud_figures,
    compressed_quantities,
    folded_coordinates,
    quantities,
)
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.model import ClustererParts
from gyrotrack.clustering.training.batches import gather
from gyrotrack.core.events import NOISE

# These bound the time.
MAX_CLOUDS = 1000
MAX_POINTS = 5_000_000  # in all the clouds and parts
KNEE_CLOUDS = 100
MAX_LANDMARKS = 1024  # enough to tell the layers of a silicon tracker apart

PARTS_OF_EACH = 3  # for the figures of small clouds, which have the longest tails
MIN_PARTS = 300
KNEE_QUANTILE = 0.02  # of a quantity that is never negative, so that nearly all of it is above
LANDMARK_DECIMALS = 4  # of scaled coordinates, which keeps model.json short

# Chosen on simulated clouds of the shipped models' four tasks, as docs/clusters-benchmarks.md describes.
WIDENING = 1.5  # of each figure's range
FIGURE_MARGIN = 0.15  # beyond that: 15% in a unit, which costs little score
RANGE_MARGIN = 0.05  # the same for single points, of which some may stray in any case
CONFIDENCE_MARGIN = 0.04  # below the lowest that was seen
CLUSTERED_MARGIN = 0.06  # the same, for the share of the points that are clustered
CROWDING = 1.2  # times the largest cloud, or as far again beyond it as it is beyond the median
FEW_CLOUDS = 10  # so few say little about the next, so the allowances are doubled
HARDER_CLASSES = 2  # a cloud with a dense core can be as hard as one of four times its size
FIGURE_NEIGHBOURS = 30  # the fewest clouds or parts that a size class's bounds rest on
CONFIDENCE_NEIGHBOURS = 10  # fewer, because each costs a run of the networks


def fit_guard(
    model: ClustererParts, clouds: Sequence[LabelledCloud], held_out: Sequence[LabelledCloud], edges: int
) -> CloudGuard:
    """From scaled `clouds` in canonical order. The confidence is measured on up to that many `edges` of `held_out`."""
    roles = model.card.settings.inputs
    rng = np.random.default_rng(0)
    largest = max(clouds, key=lambda cloud: len(cloud.label))
    clouds = clouds[:MAX_CLOUDS]
    knees = _knees(roles, clouds[:KNEE_CLOUDS])
    landmarks = _landmarks(roles, clouds[::2], rng)  # so that the other half shows how far new clouds lie
    figures = _figure_bounds(roles, largest, clouds, knees, landmarks, rng)
    answers = _confidences(model, chain([largest], _with_parts(held_out, PARTS_OF_EACH, rng)), edges)
    mean, clustered, _, points = np.transpose(answers)
    caution = _caution(len(held_out))
    return CloudGuard(
        knees=knees,
        landmarks=landmarks,
        ranges=_point_ranges(roles, clouds, knees),
        figures=figures,
        least_confidence=_lower_bounds(mean, clustered, largest, CONFIDENCE_MARGIN * caution),
        crowded_points=_crowded_points(largest, clouds),
        usual_confidence=round(float(np.median(mean[clustered >= clustered.max() / 2])), 3),
        least_clustered=_lower_bounds(
            (clustered + SPARE_NOISE) / points, points, largest, CLUSTERED_MARGIN * caution
        ),
    )


def _landmarks(roles: ColumnRoles, clouds: Sequence[LabelledCloud], rng: np.random.Generator) -> Landmarks:
    folded = np.concatenate([folded_coordinates(roles, cloud.values) for cloud in clouds])
    centres = k_means(folded, min(math.ceil(len(folded) / POINTS_PER_CELL), MAX_LANDMARKS), rng)
    distinct = np.unique(centres.astype(float).round(LANDMARK_DECIMALS), axis=0)
    return Landmarks(tuple(map(tuple, distinct.T.tolist())))


def _point_ranges(roles: ColumnRoles, clouds: Sequence[LabelledCloud], knees: tuple[float, ...]) -> Interval:
    """From each cloud's extremes, which show whether a quantity ends at a hard limit."""
    compressed = (compressed_quantities(roles, cloud.values, knees) for cloud in clouds)
    minima, maxima = np.stack([(each.min(1), each.max(1)) for each in compressed], 1)
    widening = WIDENING * _caution(len(clouds))
    return Interval(
        _widened(minima, widening, RANGE_MARGIN).low, _widened(maxima, widening, RANGE_MARGIN).high
    )


def _figure_bounds(
    roles: ColumnRoles,
    largest: LabelledCloud,
    clouds: Sequence[LabelledCloud],
    knees: tuple[float, ...],
    landmarks: Landmarks,
    rng: np.random.Generator,
) -> tuple[Interval, ...]:
    """For each size class."""
    parts = max(PARTS_OF_EACH, math.ceil(MIN_PARTS / len(clouds)))
    sizes, figures = _figures(roles, chain([largest], _with_parts(clouds, parts, rng)), knees, landmarks)
    if not len(sizes):
        return ()
    widening = WIDENING * _caution(len(clouds))
    return tuple(
        _widened(figures[_near(size_class, sizes, FIGURE_NEIGHBOURS)], widening, FIGURE_MARGIN)
        for size_class in _size_classes(largest)
    )


def _lower_bounds(
    seen: np.ndarray, sizes: np.ndarray, largest: LabelledCloud, margin: float
) -> tuple[float, ...]:
    """For each size class, from the shares `seen` in clouds of these `sizes`."""
    least = [
        seen[_near(size_class, sizes.clip(min=1), CONFIDENCE_NEIGHBOURS)].min(initial=1)
        for size_class in _size_classes(largest)
    ]
    least = [min(least[size_class : size_class + 1 + HARDER_CLASSES]) for size_class in range(len(least))]
    return _rounded(np.array(least) - margin)


def _crowded_points(largest: LabelledCloud, clouds: Sequence[LabelledCloud]) -> int:
    most = len(largest.label)
    usual = np.median([len(cloud.label) for cloud in clouds])
    return int(max(CROWDING * most, 2 * most - usual) * _caution(len(clouds)))


def _size_classes(largest: LabelledCloud) -> range:
    return range(len(largest.label).bit_length())


def _caution(clouds: int) -> float:
    return 1 + FEW_CLOUDS / clouds


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(values.round(2).tolist())


def _widened(seen: np.ndarray, widening: float, margin: float) -> Interval:
    """Bounds for each column of `seen`."""
    median = np.median(seen, axis=0)
    return Interval(
        low=_rounded(median - widening * (median - seen.min(0)) - margin),
        high=_rounded(median + widening * (seen.max(0) - median) + margin),
    )


def _near(size_class: int, sizes: np.ndarray, fewest: int) -> np.ndarray:
    """The indices of the `sizes` within a factor 2 of the class's middle, or else of the `fewest` nearest."""
    distance = np.abs(np.log2(sizes) - size_class - 0.5)
    return distance.argsort(kind="stable")[: max(np.sum(distance <= 1), fewest)]


def _knees(roles: ColumnRoles, clouds: Sequence[LabelledCloud]) -> tuple[float, ...]:
    """A quantity that takes both signs stays linear up to its root mean square."""
    knees = []
    for values in np.hstack([quantities(roles, cloud.values) for cloud in clouds]):
        if not values.any():
            knees.append(1.0)
        elif values.min() < 0:
            knees.append(float(np.sqrt(np.square(values).mean())))
        else:
            knees.append(float(np.quantile(values[values > 0], KNEE_QUANTILE)))
    return tuple(knees)


def _with_parts(
    clouds: Sequence[LabelledCloud], parts: int, rng: np.random.Generator
) -> Iterator[LabelledCloud]:
    """Each cloud, and after it that many `parts` of it."""
    for cloud in clouds:
        yield cloud
        for _ in range(parts):
            yield some_clusters(cloud, rng)


def some_clusters(cloud: LabelledCloud, rng: np.random.Generator) -> LabelledCloud:
    """A log-uniform number of the cloud's clusters, with no noise, or their share of it, or more."""
    present = np.unique(cloud.label[cloud.label != NOISE])
    chosen = rng.choice(present, int((len(present) + 1) ** rng.random()), replace=False)
    noise = rng.permutation(cloud.noise_rows)
    share = len(noise) * len(chosen) // len(present)
    return cloud.subset(chosen, noise[: rng.choice([0, share, 2 * share + SPARE_NOISE])])


def _figures(
    roles: ColumnRoles, clouds: Iterable[LabelledCloud], knees: tuple[float, ...], landmarks: Landmarks
) -> tuple[np.ndarray, np.ndarray]:
    """The (clouds,) sizes and the (clouds, figures) of those that are large enough to be judged by them."""
    sizes = []
    figures = []
    points = 0
    for cloud in clouds:
        scaled, _ = distinct_rows(roles, cloud.values)
        if len(scaled) > FEW_POINTS / 2:  # the smallest class that is judged reaches down to about here
            sizes.append(len(scaled))
            compressed = compressed_quantities(roles, scaled, knees)
            figures.append(cloud_figures(roles, scaled, compressed, landmarks))
        points += len(scaled)
        if points > MAX_POINTS:
            break
    return np.array(sizes), np.array(figures)


def _confidences(model: ClustererParts, clouds: Iterable[LabelledCloud], edges: int) -> list[Confidence]:
    batch = gather(clouds, model.maker, edges)
    encoded = model.network.encode(batch.graph)
    labels, probability = model.network.cluster(batch.graph, encoded, model.card.settings.search)
    return list(map(Confidence.of, batch.by_cloud(labels.numpy()), batch.by_cloud(probability.numpy())))
