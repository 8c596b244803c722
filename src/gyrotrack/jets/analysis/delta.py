"""How tree-like each class of jets is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.geometry.hyperbolicity import EXACT_POINTS, gromov_delta, suggested_curvature
from gyrotrack.io.jet_labels import classes_present
from gyrotrack.io.jets import jet_sources
from gyrotrack.jets.features import MOMENTA, TaggerInputs
from gyrotrack.jets.training.labelled import first_jets

JETS_PER_CLASS = 10_000  # the mean is then known to about 0.3%
QUADRUPLE = 4


@dataclass(frozen=True)
class ClassDelta:
    """Means over `jets` jets, with standard errors. `sampled` of them were too large for the exact δ."""

    name: str
    jets: int
    sampled: int
    delta: float
    delta_error: float
    relative_delta: float  # 2δ / diameter: 0 for a tree, and at most 1
    relative_delta_error: float
    curvature: float
    curvature_error: float


def measure_delta(
    data: Any,
    classes: Sequence[str] | None = None,
    inputs: TaggerInputs | None = None,
    *,
    jets: int = JETS_PER_CLASS,
    seed: int = 0,
    progress: Progress = SILENT,
) -> list[ClassDelta]:
    """δ of the particles' scaled features (by default the kinematic ones), for each class's first `jets`.

    Jets with fewer than four distinct particles have no δ, and are left out.
    """
    sources, inputs = jet_sources(data), inputs or TaggerInputs().without_particle_id()
    for source in sources:
        source.require(MOMENTA, "δ needs each particle's four-momentum")
        source.require(inputs.branches, "leave out --particle-id")
    names = list(classes or classes_present(sources))
    found: list[list[np.ndarray]] = [[np.empty((3, 0))] for _ in names]
    for label, clouds in progress.track(first_jets(sources, names, inputs, jets), "measuring δ"):
        delta, diameter = gromov_delta(clouds.features, clouds.counts, seed)
        kept = ((clouds.counts >= QUADRUPLE) & (diameter > 0)).numpy()
        found[label].append(np.stack([delta, diameter, clouds.counts])[:, kept])
    columns = {name: np.concatenate(parts, 1) for name, parts in zip(names, found, strict=True)}
    measured = {name: values for name, values in columns.items() if values.shape[1] > 1}
    if not measured or (classes and len(measured) < len(columns)):
        lacking = ", ".join(name for name in names if name not in measured) or "any class"
        raise GyrotrackError(f"{sources[0].name}: too few jets of {lacking} have four usable particles")
    return [_summary(name, *values) for name, values in measured.items()]


def _summary(name: str, delta: np.ndarray, diameter: np.ndarray, counts: np.ndarray) -> ClassDelta:
    def estimate(values: np.ndarray) -> tuple[float, float]:
        return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))

    relative, error = estimate(2 * delta / diameter)
    curvature = suggested_curvature(relative)
    spread = -2 * curvature * error / relative if relative else 0.0
    sampled = int(np.sum(counts > EXACT_POINTS))
    return ClassDelta(name, len(delta), sampled, *estimate(delta), relative, error, curvature, spread)


def describe_scaling(inputs: TaggerInputs) -> str:
    """δ depends on this, so it goes wherever δ is shown."""
    terms = [
        f"{s.factor:g} × " + (f"({name} − {s.centre:g})" if s.centre else name)
        for name, s in inputs.features.items()
    ]
    return f"the {inputs.particles} hardest particles, as points ({', '.join(terms)})"
