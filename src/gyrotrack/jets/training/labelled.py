"""Labelled jets as clouds, class by class, for as long as the caller wants more."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from gyrotrack.io.jet_labels import Labeller, read_labels
from gyrotrack.io.jets import Jets, JetSource, particles_of
from gyrotrack.jets.features import PaddedJets, TaggerInputs
from gyrotrack.jets.networks.fused.featurise import featurise


def labelled_clouds(
    sources: Iterable[JetSource], classes: Sequence[str], inputs: TaggerInputs, wanted: Callable[[], Any]
) -> Iterator[tuple[int, PaddedJets, np.ndarray, np.ndarray, int]]:
    """For each batch and class: its index, its usable jets with their pT and mass, and how many were unusable.

    `wanted()` says (classes,) which classes still need jets. A file with none of them costs only its labels.
    """
    for source in sources:
        if not wanted().any():
            return
        if not np.isin(read_labels(source, classes), np.flatnonzero(wanted())).any():
            continue
        labeller = Labeller(source, classes)
        columns = [*inputs.branches, *labeller.columns]
        for jets, labels in source.batches(columns, partial(_parse, inputs, labeller)):
            blocks, pt, mass, *_ = featurise(jets, inputs)
            clouds = blocks.clouds()
            usable = clouds.counts.numpy() > 0
            for label in np.flatnonzero(wanted()).tolist():
                rows = np.flatnonzero((labels == label) & usable)
                yield (
                    label,
                    clouds[torch.from_numpy(rows)],
                    pt[rows],
                    mass[rows],
                    int(np.sum(labels == label)) - len(rows),
                )
            if not wanted().any():
                return


def _parse(inputs: TaggerInputs, labeller: Labeller, batch: pa.RecordBatch) -> tuple[Jets, np.ndarray]:
    return particles_of(batch, inputs.branches), labeller(batch)


def first_jets(
    sources: Iterable[JetSource], classes: Sequence[str], inputs: TaggerInputs, limit: int
) -> Iterator[tuple[int, PaddedJets]]:
    """Batches of one class each, with its index, until each class has given `limit` usable jets."""
    room = np.full(len(classes), limit)
    for label, clouds, *_ in labelled_clouds(sources, classes, inputs, lambda: room > 0):
        if len(clouds):
            yield label, clouds[: room[label]]
            room[label] -= min(len(clouds), room[label])
