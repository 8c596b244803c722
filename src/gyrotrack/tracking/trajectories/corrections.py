"""One round's corrections to an apparatus, from the `gradients` of its tracks."""

from typing import Any

import numpy as np

from gyrotrack.tracking.trajectories.apparatus import FIELD_TERMS, LearnedApparatus
from gyrotrack.tracking.trajectories.gradients import TapedTracks, explained_noise, normal_equations

MAX_FACTOR = 20.0  # on a variance, in one round
# A variance on which the tracks have fewer degrees of freedom than this mostly follows the others of its kind.
POOLED = 10.0
LIKE_THE_OTHERS = 2.0  # the weight of a prior that materials are within a factor e of their median
MAX_PACE = 4.0
MIN_ERROR = 1e-7  # of the detector's size: single precision, which keeps exact hits from breaking the filter
MIN_SIGNIFICANCE = 3.0  # a term of the field that is below about so many of its errors becomes 0
SHAPE_WIDTH = 0.1  # of the field: where the priors of its other terms start, so that a constant is preferred
USUAL_ENERGY_LOSS = 200.0  # silicon's: 36 MeV in a radiation length

# For each variance, its last change and its pace. One that the tracks can hardly tell from another moves slowly,
# so it gains pace while it keeps its direction.
Momentum = dict[str, tuple[np.ndarray, np.ndarray]]


def corrected_noise(apparatus: LearnedApparatus, taped: TapedTracks, momentum: Momentum) -> LearnedApparatus:
    """With better hit errors and material. `momentum` is brought up to date."""
    sums = explained_noise(apparatus, taped)
    changed: dict[str, Any] = {"errors": _corrected_errors(apparatus, *sums.pop("errors"))}
    for name, (found, expected) in sums.items():
        found, expected = np.maximum(found, 0), np.maximum(expected, 0)
        overall = (found.sum() + 1e-9) / (expected.sum() + 1e-9)
        change = np.log((found + POOLED * overall) / (expected + POOLED))
        logs = np.log(getattr(apparatus, name) + 1e-300)
        change -= LIKE_THE_OTHERS * (logs - np.median(logs)).clip(-2, 2) / (expected + POOLED)
        last, pace = momentum.get(name, (0, 1))
        pace = np.where(change * last > 0, np.minimum(1.4 * pace, MAX_PACE), 1)
        momentum[name] = change, pace
        changed[name] = getattr(apparatus, name) * np.exp(pace * change).clip(1 / MAX_FACTOR, MAX_FACTOR)
    changed["unseen"] = np.minimum(changed["unseen"], 1)
    return apparatus._replace(**changed)


def _power(matrices: np.ndarray, exponent: float, low: float, high: float = np.inf) -> np.ndarray:
    """Of symmetric matrices, with their eigenvalues clipped first."""
    values, vectors = np.linalg.eigh(matrices)
    return vectors * values.clip(low, high)[:, None] ** exponent @ vectors.mT


def _corrected_errors(apparatus: LearnedApparatus, found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The ratio's form for matrices: V ← M V Mᵀ, with M = √(expected⁻¹ found), in axes in which V is 1."""
    floor = (MIN_ERROR * apparatus.size_mm) ** 2
    root = _power(apparatus.errors, 0.5, floor)
    found, expected = root @ found @ root, root @ expected @ root
    overall = np.trace(found.sum(0)) / np.trace(expected.sum(0))
    found, expected = found + POOLED * overall * np.eye(3), expected + POOLED * np.eye(3)
    whiten = _power(expected, -0.5, POOLED)
    ratio = _power(whiten @ found @ whiten, 0.5, 1 / MAX_FACTOR, MAX_FACTOR)
    factor = root @ whiten @ ratio @ _power(expected, 0.5, POOLED)
    return _power(factor @ factor.mT, 1, floor)


def corrected_field(
    apparatus: LearnedApparatus, taped: TapedTracks, terms: int, has_scale: bool
) -> LearnedApparatus:
    """With a better energy loss, and a better field in its first `terms`. Without `has_scale`, its strength stays.

    The hits leave much of a field open, such as where between two planes it lies. Each unknown therefore has a prior
    about 0 whose width follows its own size (MacKay's relevance determination), which leaves few that are not 0.
    """
    matrix, right = normal_equations(apparatus, taped, terms)
    unit = np.append(np.full(len(right) - 1, np.abs(apparatus.field[:, 0]).max()), USUAL_ENERGY_LOSS)
    now = np.append(apparatus.field[:, :terms], apparatus.energy_loss) / unit
    matrix, right = matrix * unit * unit[:, None], right * unit
    if not has_scale:
        held = np.zeros(len(now))
        held[:-1].reshape(-1, terms, 3)[:, 0] = _bending(apparatus)
        matrix += 100 * (np.diag(matrix) @ now**2) * np.outer(held, held) / (held @ now) ** 2
    right += matrix @ now
    shapes, first_width = _shapes(apparatus, terms)
    matrix, right = shapes @ matrix @ shapes.T, shapes @ right
    kept, width = np.arange(len(shapes)), first_width
    for significance in np.repeat([1, MIN_SIGNIFICANCE], 15):
        covariance = np.linalg.inv(matrix[np.ix_(kept, kept)] * width * width[:, None] + np.eye(len(kept)))
        best = width * (covariance @ (width * right[kept]))
        measured = np.maximum(1 - np.diag(covariance), 1e-12)
        values = best @ shapes[kept]
        width = np.minimum(np.abs(best) / np.sqrt(measured) / significance, 3 * first_width[kept])
        kept, width = kept[width > 1e-7], width[width > 1e-7]
    if not values[:-1].any():  # the errors are still too coarse to show it
        return apparatus
    field = np.zeros_like(apparatus.field)
    field[:, :terms] = (values * unit)[:-1].reshape(-1, terms, 3)
    return apparatus._replace(field=field, energy_loss=max(values[-1] * unit[-1], 0.0))


def _shapes(apparatus: LearnedApparatus, terms: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows (shapes, unknowns) of which a field is a sum, and the first width (shapes,) of each one's prior.

    They are a constant over any run of slabs, each other term of each slab, and the energy loss. So a long magnet is
    one shape, and a field that alternates from gap to gap, which bends tracks alike, is several.
    """
    slabs = len(apparatus.field)
    singles = np.eye(slabs * terms * 3 + 1)
    each = singles[:-1].reshape(slabs, terms, 3, -1)
    runs = np.concatenate([each[first:, 0].cumsum(0) for first in range(slabs)]).reshape(-1, len(singles))
    # Between two planes, no track can tell z² from a constant.
    wanted = [k for k in range(1, terms) if apparatus.barrel or FIELD_TERMS[k] != "zz"]
    others = each[:, wanted].reshape(-1, len(singles))
    widths = np.repeat([1, SHAPE_WIDTH, 1], [len(runs), len(others), 1])
    return np.concatenate([runs, others, singles[-1:]]), widths


def _bending(apparatus: LearnedApparatus) -> np.ndarray:
    """(slabs, 3) how the sum of the squared kinks at the layers grows with the field in each slab.

    The field's own size would not do as its scale: one that alternates from gap to gap bends no track.
    """
    field, places = apparatus.field[:, 0], apparatus.places
    if len(field) == 1 or len(places) < 3:
        return field
    z = np.linspace(places[0], places[-1], 2000)
    in_slab = np.searchsorted(apparatus.edges[1:-1], z)[:, None] == np.arange(len(field))
    kinks = np.array([np.interp(z, places, hat) for hat in np.eye(len(places))[1:-1]]) @ in_slab
    return kinks.T @ kinks @ field
