"""Refusals that need no search: hits that are nowhere near the model's layers, and inputs in another unit."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.names import MM
from gyrotrack.kernels.segments import sums_by_key
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.points import BatchPoints
from gyrotrack.tracking.guard.rules import refused
from gyrotrack.tracking.guard.sums import OFF_LAYER_MM

FAR_MM = 10.0  # an event is refused if most of its hits are further than this from every layer
UNFAMILIAR_STDS = 5.0  # an input whose typical size is this far from training's is in another unit
# So is one that varies this little against training, over this many hits: a factor of 1000 gives 0.001, while the
# times of a single collision still give 0.03. One that is constant, such as a flag, may well be right.
SHRUNK_STD = 0.003
SHRUNK_HITS = 100
ROUNDING = 1e-13
TRIED_HITS = 2000  # enough to tell whether another reading of the coordinates puts them on the layers
ON_LAYERS = 0.9  # the share of them that it must put there


def check_positions(detector: Detector, points: BatchPoints, distance_mm: Tensor, fewest: int = 0) -> None:
    """Refuse an event from another detector or in another unit, given all points' (n,) distances to the layers.

    Events with fewer than `fewest` points pass.
    """
    if not len(distance_mm) or distance_mm.max() <= FAR_MM:  # as in nearly every event, and sooner said
        return
    counted = torch.stack([torch.ones_like(distance_mm), distance_mm > FAR_MM])
    for event, (size, far) in enumerate(sums_by_key(counted, points.event, points.events).tolist()):
        if 2 * far > size >= fewest:
            raise _far_from_layers(detector, points.of_event(event), far)


def _far_from_layers(detector: Detector, points: np.ndarray, far: float) -> GyrotrackError:
    layers = detector.layers
    reach_mm = float(torch.where(layers.barrel > 0, layers.place, layers.high).max())
    remedy = (
        misreading(detector, points)
        or "give x, y and z in mm from the detector's centre, or train a model for this detector"
    )
    return refused(
        f"{far / len(points):.0%} of the hits lie over {FAR_MM:g} mm from anything that the model has seen (they "
        f"reach r = {np.hypot(points[:, 0], points[:, 1]).max():.4g}, its detector {reach_mm:.4g} mm): {remedy}"
    )


def misreading(detector: Detector, points: np.ndarray) -> str | None:
    """What to do about (n, 3) points that were refused, if they lie on the layers in another unit or order."""
    points = points[np.lexsort(points.T)]  # so that the rows' order plays no part
    some = points[:: 1 + len(points) // TRIED_HITS].astype(float)

    def lie_on_layers(xyz: np.ndarray) -> bool:
        distance_mm = detector.place(BatchPoints.of([xyz], detector.device))[1]
        return int((distance_mm <= OFF_LAYER_MM).sum()) >= ON_LAYERS * len(xyz)

    return next((remedy for xyz, remedy in _other_readings(some) if lie_on_layers(xyz)), None)


def in_other_units(points: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """The (n, 3) points as they would be in mm had they been given in each other unit, and what to do then."""
    for unit, mm in MM.items():
        if unit != "mm":
            yield points * mm, f"the positions seem to be in {unit}; give them in mm, or say --unit {unit}"


def _other_readings(points: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    yield from in_other_units(points)
    for axis, order in (("x", [1, 2, 0]), ("y", [2, 0, 1])):
        yield points[:, order], f"the beam seems to run along {axis}; give that coordinate as z"
    for r, phi, z in permutations(points.T):
        if np.abs(phi).max() <= 2 * np.pi:
            xyz = np.stack([r * np.cos(phi), r * np.sin(phi), z], 1)
            yield xyz, "the positions seem to be r, φ and z; give x, y and z"


def check_extra_inputs(detector: Detector, extra: np.ndarray | None, names: Sequence[str]) -> None:
    """Refuse (n, k) extra inputs that are in another unit."""
    if extra is None:
        return
    scaled = detector.scaled(extra)
    typical = scaled.abs().median(0).values.tolist()
    std = scaled.std(0).tolist()
    for k, name in enumerate(names):
        is_shrunk = len(extra) >= SHRUNK_HITS and ROUNDING < std[k] < SHRUNK_STD
        if typical[k] > UNFAMILIAR_STDS or is_shrunk:
            raise refused(
                f"{name} has the median {np.median(extra[:, k]):.4g} and the standard deviation "
                f"{extra[:, k].std():.4g}, where training had "
                f"{detector.centre[k]:.4g} ± {detector.std[k]:.4g}; give it in the same unit"
            )
