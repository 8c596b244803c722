"""The user's own columns as a tagger's inputs, and particles' weights.

Nothing is known of such a column beforehand, so its scaling is learned from the training files. A value x enters
the network as 0.4 asinh((x − centre) × factor): linear in the bulk, and logarithmic in a long tail. A missing value
enters as a number below all others. A jet's column is the same feature for each of its particles.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from msgspec.structs import replace
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.jets import Jets, JetSource, particles_of
from gyrotrack.io.table.columns import floats, is_list
from gyrotrack.jets.features import IMPACT, MAX_VALUE, MIN_MOMENTUM, MOMENTA, FeatureScaling, TaggerInputs

SIZE = 0.4  # of a value one standard deviation from the centre, as for the built-in features
MISSING_GAP = 0.5  # from the lowest known value's feature down to a missing one's
MARGIN = 0.15  # of the features' span in training, on each side: for a Gaussian, out to about 10 σ
SIGMA_QUANTILES = (0.16, 0.5, 0.84)
SAMPLED_VALUES = 100_000  # of a column, or up to twice as many; they fix those quantiles to a percent of σ


def read_jets(source: JetSource, inputs: TaggerInputs) -> Iterator[Jets]:
    """Batches whose rows are the `branches` of `inputs`, then its `jet_columns`, repeated for each particle."""
    return _read(source, inputs.branches, inputs.jet_columns)


def _read(source: JetSource, branches: Sequence[str], jet_columns: Sequence[str]) -> Iterator[Jets]:
    return source.batches([*branches, *jet_columns], partial(_parse, branches, jet_columns))


def _parse(branches: Sequence[str], jet_columns: Sequence[str], batch: pa.RecordBatch) -> Jets:
    jets = particles_of(batch, branches)
    if not jet_columns:
        return jets
    for name in jet_columns:
        if is_list(batch[name]):
            raise GyrotrackError(f"{name} has a list for each jet, and so is no jet feature but a particle's")
    by_jet = np.array([floats(batch[name]) for name in jet_columns], np.float32)
    return Jets(np.concatenate([jets.values, by_jet.repeat(np.diff(jets.offsets), 1)]), jets.offsets)


def encode_columns(values: Tensor, inputs: TaggerInputs) -> tuple[Tensor, Tensor]:
    """From the rows of `read_jets`, (rows, ...), to those that features are made from. The export runs this too.

    Those are the weighted four-momentum, particle id, the own features, and any impact parameters. The second
    result, (own features, ...), marks the values that are unlike any in training.
    """
    rows = dict(zip([*inputs.branches, *inputs.jet_columns], values.unbind(), strict=True))
    px, py, pz, energy = (rows[name] for name in MOMENTA)
    if inputs.particle_weight:
        weight = rows[inputs.particle_weight]
        is_given = (weight >= 0) & (weight < MAX_VALUE)
        # A particle without a weight loses only its energy, so that the pT that goes with it is counted.
        px, py, pz = (momentum * weight.where(is_given, 1) for momentum in (px, py, pz))
        energy = energy * weight.where(is_given, 0)
    is_particle = px * px + py * py > MIN_MOMENTUM**2

    features = []
    unknown = []
    for name, scaling in inputs.own_features.items():
        assert scaling.known is not None
        low, high = scaling.known
        value = rows[name]
        is_present = value.abs() < MAX_VALUE
        feature = SIZE * ((value - scaling.centre) * scaling.factor).asinh()
        features.append(feature.where(is_present, _feature(low, scaling) - MISSING_GAP))
        is_known = (value >= low) & (value <= high)
        if scaling.may_be_missing:
            is_known = is_known | ~is_present
        unknown.append(is_particle & ~is_known)

    identity = list(values[len(MOMENTA) : len(MOMENTA) + len(inputs.identity)].unbind())
    impact = [rows[name] for name in IMPACT] if inputs.displaced else []
    encoded = torch.stack([px, py, pz, energy, *identity, *features, *impact])
    return encoded, torch.stack(unknown) if unknown else is_particle[None][:0]


def encode_jets(jets: Jets, inputs: TaggerInputs) -> tuple[Jets, np.ndarray]:
    """`encode_columns` for a batch, with (own features, jets) for whether any value of a jet is unknown."""
    outside = np.zeros((len(inputs.own_features), len(jets)), bool)
    if not inputs.own_columns:
        return jets, outside
    encoded, unknown = encode_columns(torch.from_numpy(jets.values), inputs)
    features, particles = unknown.numpy().nonzero()
    outside[features, jets.offsets.searchsorted(particles, "right") - 1] = True
    return Jets(encoded.numpy(), jets.offsets), outside


def _feature(value: float, scaling: FeatureScaling) -> float:
    return SIZE * math.asinh((value - scaling.centre) * scaling.factor)


def _value(feature: float, scaling: FeatureScaling) -> float:
    return scaling.centre + math.sinh(feature / SIZE) / scaling.factor


class _ColumnSurvey:
    """A column's extremes, and an even sample of its values, in bounded memory."""

    def __init__(self) -> None:
        self.lowest = math.inf
        self.highest = -math.inf
        self.has_missing = False
        self.sample = np.empty(0, np.float32)
        self.step = 1

    def add(self, values: np.ndarray) -> None:
        present = values[np.abs(values) < MAX_VALUE]
        self.has_missing |= len(present) < len(values)
        self.lowest = min(self.lowest, float(present.min(initial=math.inf)))
        self.highest = max(self.highest, float(present.max(initial=-math.inf)))
        self.sample = np.concatenate([self.sample, present[:: self.step]])
        while len(self.sample) > 2 * SAMPLED_VALUES:
            self.sample = self.sample[::2]
            self.step *= 2

    def scaling(self, before: FeatureScaling) -> FeatureScaling:
        """A feature of a tagger that is being fine-tuned keeps its centre and factor."""
        scaling = replace(before, may_be_missing=self.has_missing)
        if before.known is None:
            low, centre, high = np.quantile(self.sample.astype(float), SIGMA_QUANTILES).tolist()
            # The quantiles of a rare flag, or of a column that is mostly one value, coincide.
            sigma = (
                (high - low) / 2 or float(self.sample.std(dtype=float)) or self.highest - self.lowest or 1.0
            )
            scaling = replace(scaling, centre=centre, factor=1 / sigma)
        lowest, highest = _feature(self.lowest, scaling), _feature(self.highest, scaling)
        margin = MARGIN * (highest - lowest)
        return replace(scaling, known=(_value(lowest - margin, scaling), _value(highest + margin, scaling)))


def learn_columns(inputs: TaggerInputs, sources: Sequence[JetSource]) -> TaggerInputs:
    """`inputs` with a scaling and a range for each own feature. Reads those columns once, and no label."""
    surveys = {name: _ColumnSurvey() for name in inputs.own_features}
    if not surveys:
        return inputs
    jet_columns = [name for name in surveys if name in inputs.jet_columns]
    branches = [*MOMENTA[:2], *(name for name in surveys if name not in jet_columns)]
    for source in sources:
        for jets in _read(source, branches, jet_columns):
            px, py, *rows = jets.values
            is_particle = np.hypot(px, py) > MIN_MOMENTUM
            for name, values in zip([*branches[2:], *jet_columns], rows, strict=True):
                surveys[name].add(values[is_particle])
    if empty := [name for name, survey in surveys.items() if not len(survey.sample)]:
        raise GyrotrackError(f"{sources[0].name}: every value of {', '.join(empty)} is missing")
    learned = {name: survey.scaling(inputs.features[name]) for name, survey in surveys.items()}
    return replace(inputs, features=inputs.features | learned)
