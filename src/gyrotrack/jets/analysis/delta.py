"""How tree-like each class of jets is, by Gromov's δ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.geometry.hyperbolicity import EXACT_POINTS, gromov_delta, suggested_curvature
from gyrotrack.io.jets import JetSource, jet_sources
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.jets.analysis.arguments import check_seed
from gyrotrack.jets.analysis.labelled import first_jets
from gyrotrack.jets.analysis.metrics import mean_and_error
from gyrotrack.jets.analysis.truth import ClassValues, JetTruth
from gyrotrack.jets.features import MOMENTA, TaggerInputs

JETS_PER_CLASS = 10_000  # the mean is then known to about 0.3%
MIN_PARTICLES = 4  # δ compares the distances among four points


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


@plain_torch()
def measure_delta(
    data: Any,
    classes: ClassValues = None,
    inputs: TaggerInputs | None = None,
    *,
    jets: int = JETS_PER_CLASS,
    label: str | None = None,
    weight: str | None = None,
    select: str | None = None,
    names: Names = AS_GIVEN,
    seed: int = 0,
    progress: Progress = SILENT,
) -> list[ClassDelta]:
    """Gromov's δ of each class: how far a jet's particles, as points in feature space, are from a tree.

    Jets with fewer than four distinct particles have no δ, and are left out.

    Parameters
    ----------
    data
        Files, folders or archives of labelled jets, or an array or table of them.
    classes
        By default all that have jets.
    inputs
        The particles and their scaled features. By default the kinematic ones of the default preset.
    jets
        How many of each class are measured, from its first on.
    label, weight, select
        As for `train_tagger`.
    names
        The data's own names and units for branches.
    seed
        Of the subsets of jets that are too large for the exact δ.
    progress
        Counts the batches.

    Returns
    -------
    For each class δ, 2δ / diameter and the curvature that this suggests, each with its standard error.

    Example
    -------
    >>> [each.name for each in measure_delta("jets.parquet", ["QCD", "Tbqq"], jets=100)]
    ['QCD', 'Tbqq']
    """
    check_seed(seed)
    truth, asked = JetTruth.parse(classes, label, weight, select)
    inputs = inputs or TaggerInputs().without_particle_id()
    return class_deltas(jet_sources(data, names), truth, asked, inputs, jets, seed, progress)


def class_deltas(
    sources: Sequence[JetSource],
    truth: JetTruth,
    asked: Sequence[str],
    inputs: TaggerInputs,
    jets: int = JETS_PER_CLASS,
    seed: int = 0,
    progress: Progress = SILENT,
    required: bool = True,
) -> list[ClassDelta]:
    """For the classes `asked`, or else for all that have enough jets, of which there must be one if `required`."""
    for source in sources:
        source.require(MOMENTA, "δ needs each particle's four-momentum")
        source.require(inputs.branches, "measure δ without particle id")
    classes = list(dict.fromkeys(asked)) or truth.classes_in(sources)

    found = {name: [np.empty((4, 0))] for name in classes}  # rows: δ, diameter, particles and weight
    for batch in progress.track(first_jets(sources, classes, inputs, truth, jets), "measuring δ"):
        counts = batch.jets.counts
        delta, diameter = gromov_delta(batch.jets.features, counts, seed)
        has_delta = ((counts >= MIN_PARTICLES) & (diameter > 0)).numpy()
        found[classes[batch.label]].append(
            np.stack([delta, diameter, counts, batch.facts.weight])[:, has_delta]
        )
    joined = {name: np.concatenate(parts, 1) for name, parts in found.items()}
    lacking = [name for name in classes if joined[name].shape[1] < 2 or joined[name][-1].sum() <= 0]
    if (required and len(lacking) == len(classes)) or (asked and lacking):
        which = ", ".join(lacking) or "any class"
        raise GyrotrackError(f"{sources[0].name}: too few jets of {which} have four usable particles")
    return [_summarise(name, *joined[name]) for name in classes if name not in lacking]


def _summarise(
    name: str, delta: np.ndarray, diameter: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> ClassDelta:
    mean, error = mean_and_error(delta, weights)
    relative, relative_error = mean_and_error(2 * delta / diameter, weights)
    curvature = suggested_curvature(relative)
    return ClassDelta(
        name=name,
        jets=len(delta),
        sampled=int(np.sum(counts > EXACT_POINTS)),
        delta=mean,
        delta_error=error,
        relative_delta=relative,
        relative_delta_error=relative_error,
        curvature=curvature,
        curvature_error=2 * abs(curvature) * relative_error / relative if relative else 0.0,  # it is ∝ δ⁻²
    )


def describe_scaling(inputs: TaggerInputs) -> str:
    """δ depends on this, so it goes wherever δ is shown."""
    terms = []
    for name, scaling in inputs.features.items():
        centred = f"({name} − {scaling.centre:g})" if scaling.centre else name
        terms.append(f"{scaling.factor:g} × {centred}")
    return f"the {inputs.particles} hardest particles, as points ({', '.join(terms)})"
