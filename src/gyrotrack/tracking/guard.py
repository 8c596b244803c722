"""Refuses events that a tracker does not suit."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.tracking.detector.description import Detector

FAMILIAR_MM = 10.0  # an event is refused if most of its hits are further than this from every layer
UNFAMILIAR_STDS = 5.0  # an input whose typical size is this far from training's is in another unit


def check_positions(detector: Detector, points: np.ndarray, distance_mm: Tensor) -> None:
    """Refuse an event from another detector, or in another unit."""
    far = int((distance_mm > FAMILIAR_MM).sum())
    if 2 * far > len(points):
        layers = detector.layers
        reach = float(torch.where(layers.barrel > 0, layers.place, layers.high).max())
        raise GyrotrackError(
            f"{far / len(points):.0%} of the hits lie over {FAMILIAR_MM:.0f} mm from anything that the model has "
            f"seen (they reach r = {np.hypot(*points.T[:2]).max():.4g}, its detector {reach:.4g} mm); "
            "give coordinates in mm, or train a model for this detector"
        )


def check_extra_inputs(detector: Detector, extra: np.ndarray | None) -> None:
    """Refuse (n, k) extra inputs that are in another unit."""
    if extra is None or not len(detector.centre):
        return
    is_odd = detector.scaled(extra).abs().median(0).values > UNFAMILIAR_STDS
    if is_odd.any():
        k = int(is_odd.int().argmax())
        raise GyrotrackError(
            f"extra input {k + 1} has the median {np.median(extra[:, k]):.4g}, where training had "
            f"{detector.centre[k]:.4g} ± {detector.std[k]:.4g}; give it in the same unit"
        )
