"""The features of labelled jets, class by class, for as long as the caller wants more."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from gyrotrack.io.jet_labels import Labeller, read_labels
from gyrotrack.io.jets import Jets, JetSource, particles_of
from gyrotrack.jets.analysis.training_jets import jet_fingerprints
from gyrotrack.jets.features import PaddedJets, TaggerInputs
from gyrotrack.jets.networks.fused.featurise import featurise


@dataclass(frozen=True)
class JetFacts:
    """What is known of jets beside their particles' features. Every array has a row for each jet."""

    fingerprint: np.ndarray
    pt_gev: np.ndarray
    mass_gev: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "JetFacts":
        return JetFacts(*(getattr(self, field.name)[rows] for field in fields(self)))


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
    wanted: Callable[[], np.ndarray],
) -> Iterator[ClassBatch]:
    """`wanted()` says (classes,) which classes still need jets. A file with none of them costs only its labels."""
    for source in sources:
        if not wanted().any():
            return
        if not np.isin(read_labels(source, classes), np.flatnonzero(wanted())).any():
            continue
        labeller = Labeller(source, classes)
        columns = [*inputs.branches, *labeller.columns]
        for particles, labels in source.batches(columns, partial(_parse, inputs, labeller)):
            found = featurise(particles, inputs)
            jets = found.blocks.clouds()
            facts = JetFacts(jet_fingerprints(particles), found.pt_gev, found.mass_gev)
            usable = jets.counts.numpy() > 0
            for label in np.flatnonzero(wanted()).tolist():
                rows = np.flatnonzero((labels == label) & usable)
                empty = int(np.sum(labels == label)) - len(rows)
                yield ClassBatch(source.name, label, jets[torch.from_numpy(rows)], facts[rows], empty)
            if not wanted().any():
                return


def _parse(inputs: TaggerInputs, labeller: Labeller, batch: pa.RecordBatch) -> tuple[Jets, np.ndarray]:
    return particles_of(batch, inputs.branches), labeller(batch)


def first_jets(
    sources: Iterable[JetSource], classes: Sequence[str], inputs: TaggerInputs, limit: int
) -> Iterator[ClassBatch]:
    """Batches that are not empty, until each class has given `limit` usable jets."""
    room = np.full(len(classes), limit)
    for batch in class_batches(sources, classes, inputs, lambda: room > 0):
        taken = min(len(batch.jets), int(room[batch.label]))
        room[batch.label] -= taken
        if taken:
            yield replace(batch, jets=batch.jets[:taken], facts=batch.facts[:taken])
