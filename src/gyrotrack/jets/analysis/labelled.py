"""The features of labelled jets, class by class, for as long as the caller wants more."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch

from gyrotrack.io.jets import JetSource
from gyrotrack.jets.analysis.training_jets import jet_fingerprints
from gyrotrack.jets.analysis.truth import JetTruth
from gyrotrack.jets.columns import read_jets
from gyrotrack.jets.features import PaddedJets, TaggerInputs
from gyrotrack.jets.networks.fused.featurise import featurise


@dataclass(frozen=True)
class JetFacts:
    """What is known of jets beside their particles' features. Every array has a row for each jet."""

    fingerprint: np.ndarray
    pt_gev: np.ndarray
    mass_gev: np.ndarray
    figures: np.ndarray  # those of `jets.ranges`
    weight: np.ndarray
    spectra: np.ndarray  # the columns to reweight in
    targets: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "JetFacts":
        return JetFacts(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence["JetFacts"]) -> "JetFacts":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class ClassBatch:
    """Jets of the class number `label` from the file `source`. `empty` more had no usable particle."""

    source: str
    label: int
    jets: PaddedJets
    facts: JetFacts
    empty: int


def class_batches(
    sources: Iterable[JetSource],
    classes: Sequence[str],
    inputs: TaggerInputs,
    truth: JetTruth,
    wanted: Callable[[], np.ndarray],
) -> Iterator[ClassBatch]:
    """`wanted()` says (classes,) which classes still need jets. A file with none of them costs only its labels."""
    for source in sources:
        if not wanted().any():
            return
        known = truth.read([source], classes)
        if not np.isin(known.labels, np.flatnonzero(wanted())).any():
            continue
        start = 0
        for particles in read_jets(source, inputs):
            own = slice(start, start + len(particles))
            start = own.stop
            found = featurise(particles, inputs)
            jets = found.blocks.clouds()
            facts = JetFacts(
                fingerprint=jet_fingerprints(particles),
                pt_gev=found.pt_gev,
                mass_gev=found.mass_gev,
                figures=found.figures,
                weight=known.weights[own],
                spectra=known.spectra[own],
                targets=known.targets[own],
            )
            for label in np.flatnonzero(wanted()).tolist():
                is_member = known.labels[own] == label
                rows = np.flatnonzero(is_member & ~found.refused)
                empty = int(is_member.sum()) - len(rows)
                yield ClassBatch(source.name, label, jets[torch.from_numpy(rows)], facts[rows], empty)
            if not wanted().any():
                return


def first_jets(
    sources: Iterable[JetSource], classes: Sequence[str], inputs: TaggerInputs, truth: JetTruth, limit: int
) -> Iterator[ClassBatch]:
    """Batches that are not empty, until each class has given `limit` usable jets."""
    room = np.full(len(classes), limit)
    for batch in class_batches(sources, classes, inputs, truth, lambda: room > 0):
        taken = min(len(batch.jets), int(room[batch.label]))
        room[batch.label] -= taken
        if taken:
            yield replace(batch, jets=batch.jets[:taken], facts=batch.facts[:taken])
