"""Numbers that a tagger estimates beside its classes, such as a jet's true mass.

After the classes' logits, the network has two outputs for each target: the value, and the logarithm of its error,
both in units of the target's standard deviation in training. They are the mean and width of a Gaussian, whose
likelihood is trained. So the errors are right on average over jets like the training jets.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from gyrotrack.core.settings import Positive, Settings

MIN_LOG_ERROR = (
    -7.0
)  # a thousandth of the target's standard deviation; below it the loss could fall without bound
MAX_LOG_ERROR = 7.0  # keeps the exponential finite


class TargetScaling(Settings, frozen=True):
    """A target's mean and standard deviation over the training jets."""

    mean: float
    deviation: Positive


def split_outputs(outputs: Tensor, targets: int) -> tuple[Tensor, Tensor, Tensor]:
    """(..., classes + 2 targets) → the logits (..., classes), and scaled values and log errors (..., targets)."""
    classes = outputs.shape[-1] - 2 * targets
    log_errors = outputs[..., classes + 1 :: 2].clamp(MIN_LOG_ERROR, MAX_LOG_ERROR)
    return outputs[..., :classes], outputs[..., classes::2], log_errors


def answers_of(outputs: Tensor, targets: Mapping[str, TargetScaling]) -> Tensor:
    """The classes' scores, then each target's value and error in its own unit. The export runs this too."""
    if not targets:
        return outputs.softmax(-1)
    logits, values, log_errors = split_outputs(outputs, len(targets))
    columns = [logits.softmax(-1)] if logits.shape[-1] else []
    for place, scaling in enumerate(targets.values()):
        columns.append(scaling.mean + scaling.deviation * values[..., place, None])
        columns.append(scaling.deviation * log_errors[..., place, None].exp())
    return torch.cat(columns, -1)
