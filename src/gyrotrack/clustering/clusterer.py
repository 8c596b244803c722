"""HyperTrack for any labelled point clouds."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import ArrayLike

from gyrotrack.clustering.graph.graphs import Graph, GraphMaker, under
from gyrotrack.clustering.graph.inputs import Inputs, canonical_order
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.model import Card, Model
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.settings import JOB, ClustererSettings
from gyrotrack.core.devices import pick_device
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE
from gyrotrack.core.model_folders import load_model, save_model
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import load_preset
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.io.table.memory import as_array, column_names
from gyrotrack.kernels.threads import use_threads


class Clusterer:
    """Learns from examples what belongs together.

    >>> model = Clusterer.fit(clouds, labels)
    >>> labels = model.find(points)
    """

    def __init__(self, model: Model, threads: int | None = None) -> None:
        (self.card, self.maker, self.network), self.threads = model, threads

    @property
    def columns(self) -> tuple[str, ...]:
        """What `find` reads, in order."""
        return self.card.settings.inputs.columns

    @classmethod
    @plain_torch()
    def fit(
        cls,
        clouds: Sequence[Any],
        labels: Sequence[ArrayLike],
        weights: Sequence[ArrayLike] | None = None,
        *,
        noise: int | str = NOISE,
        preset: str | Path | ClustererSettings = "default",
        steps: int | None = None,
        minutes: float | None = None,
        seed: int = 0,
        device: str = "auto",
        threads: int | None = None,
        progress: Progress = SILENT,
        **inputs: Sequence[str],
    ) -> "Clusterer":
        """Train on lists of (n, d) clouds and their (n,) labels: any integers or strings, `noise` for none.

        `inputs` name the columns and symmetries: `coordinates`, `features`, `momentum`, `rotation`, `mirrors`.
        Unless they or the preset do, all columns are coordinates, and a bare array's are x0, x1 and so on.
        """
        from gyrotrack.clustering.training.train import train

        counts = [len(given) for given in (clouds, labels, weights) if given is not None]
        if len(set(counts)) > 1 or not counts[0]:
            raise GyrotrackError(f"needs lists of clouds and labels of one length, not of {counts}")
        settings = (
            preset if isinstance(preset, ClustererSettings) else load_preset(JOB, preset, ClustererSettings)
        )
        settings = settings.adjusted(inputs, steps, minutes)
        if not settings.inputs.coordinates:
            settings = replace(settings, inputs=_with_coordinates(settings.inputs, clouds))
        settings.inputs.check()
        examples = []
        for i, (cloud, label) in enumerate(zip(clouds, labels, strict=True)):
            with error_context(f"cloud {i}"):
                weight = None if weights is None else weights[i]
                examples.append(LabelledCloud.of(settings.inputs.table(cloud), label, weight, noise))
        with use_threads(threads):
            return cls(train(examples, settings, seed, pick_device(device), progress=progress), threads)

    @classmethod
    @plain_torch()
    def load(cls, model: str | Path, device: str = "auto", threads: int | None = None) -> "Clusterer":
        """A model folder, or a shipped example: `tracks`, `calorimeter`, `vertices` or `decays`."""
        (card, tensors), place = load_model(model, JOB, Card), pick_device(device)
        with (
            error_context(
                f"{model}: its weights do not fit its settings", TypeError, KeyError, RuntimeError, ValueError
            ),
            torch.random.fork_rng(devices=[]),
        ):
            card.settings.inputs.check()
            maker = GraphMaker.restore(card.settings.inputs, card.settings.graph, tensors)
            network = HyperTrack(card.settings)
            network.load_state_dict(under("network.", tensors))
        return cls(Model(card, maker, network.to(place)), threads)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the model as a folder that `load` reads."""
        tensors = self.maker.tensors() | self.network.state_dict(prefix="network.")
        save_model(Path(folder), JOB, self.card, tensors, overwrite)

    def graph(self, points: Any, *, force: bool = False) -> tuple[Graph, np.ndarray]:
        """The starting graph of the distinct points, and the (n,) node of each row."""
        inputs, scaling = self.card.settings.inputs, self.card.scaling
        values = inputs.table(points)
        if not force:
            scaling.refuse_foreign(inputs, values)
        scaled = scaling.apply(values)
        order = canonical_order(inputs, scaled)
        new = np.diff(scaled[order], axis=0, prepend=np.nan).any(1)
        node = np.empty_like(order)
        node[order] = new.cumsum() - 1
        return self.maker(scaled[order[new]]), node

    def find(self, points: Any, *, force: bool = False) -> np.ndarray:
        """(n,) labels from 0, with -1 for noise, for an (n, d) array or a table of `columns`."""
        return self.find_with_probability(points, force=force)[0]

    @plain_torch()
    def find_with_probability(self, points: Any, *, force: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """`find`'s labels, and the chance that each point's cluster is real and the point is its own."""
        with use_threads(self.threads, torch_count=1):  # its idle threads would spin on the cores
            graph, node = self.graph(points, force=force)
            if not graph.edges.numel():
                return np.full(len(node), NOISE), np.zeros(len(node), np.float32)
            labels, chances = self.network.cluster(
                graph, self.network.encode(graph), self.card.settings.search
            )
        return labels.numpy()[node], chances.numpy()[node]


def _with_coordinates(inputs: Inputs, clouds: Sequence[Any]) -> Inputs:
    """Every column that has no other role is a coordinate."""
    if (names := column_names(clouds[0])) is not None:
        return replace(inputs, coordinates=tuple(name for name in names if name not in inputs.columns))
    with error_context("each cloud must be an (n, d) array", ValueError):
        width = max(array.shape[1] if array.ndim == 2 else 1 for array in map(as_array, islice(clouds, 10)))
    return replace(inputs, coordinates=tuple(f"x{i}" for i in range(width - len(inputs.columns))))
