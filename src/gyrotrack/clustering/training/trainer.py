"""Both networks learn end to end, in the one training loop."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.graph.graphs import GraphMaker
from gyrotrack.clustering.networks.gnn import Encoded
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.roc import auc, logit_histograms, true_edges
from gyrotrack.clustering.search.trials import cut_edges, propose
from gyrotrack.clustering.search.walks import Micrographs
from gyrotrack.clustering.settings import ENDLESS, ClustererSettings
from gyrotrack.clustering.training.batches import Batch, Split, gather
from gyrotrack.clustering.training.history import History
from gyrotrack.clustering.training.losses import LOSSES, edge_losses, set_losses
from gyrotrack.clustering.training.validation import validate
from gyrotrack.core import ranks
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.schedule import Schedule
from gyrotrack.training.loop import fit

GATE_STEPS = 25  # between looks at the AUC
BATCHES_AHEAD = 6  # built on threads, so that a GPU does not wait for graphs


def batch_losses(
    network: HyperTrack, batch: Batch, settings: ClustererSettings, rng: np.random.Generator | None
) -> tuple[Tensor, Encoded]:
    """The two edge losses, then the two set losses if there is an `rng` to seed walks and they find any set."""
    with torch.autocast(network.device.type, torch.bfloat16, settings.training.mixed_precision):
        encoded = network.gnn(batch.graph)
        losses: tuple[Tensor, ...] = edge_losses(encoded, batch, settings.loss)
        if rng:
            cut = cut_edges(batch.graph.edges, encoded.logits, settings.search.edge_cut)
            sets: Micrographs = propose(
                *cut, torch.zeros(len(batch.label)), settings.search, rng, varied=True
            )
            if len(sets.pivots):
                sets = sets.to(network.device)
                losses += set_losses(*network.judge(encoded, sets), sets, batch, settings.loss)
    return torch.stack(losses), encoded


class _Paced(Schedule, frozen=True, kw_only=True):
    pace: Callable[[int], float]

    def rate(self, step: int) -> float:
        return self.pace(step)


class Lesson(Progress):
    """Counts the loop's steps as its `Progress`, so that it can validate between them and stop on time."""

    def __init__(
        self,
        network: HyperTrack,
        maker: GraphMaker,
        training: Split,
        validation: dict[str, Batch],
        seed: int,
        progress: Progress = SILENT,
    ) -> None:
        self.network, self.maker, self.training, self.validation = network, maker, training, validation
        self.settings, self.seed, self.progress = training.settings, seed, progress
        self.figures = [f"{figure}{where}" for where in validation for figure in ("edge AUC", "score")]
        self.history = History(network, self.settings.training, self.figures)
        self._weights = torch.tensor(
            [getattr(self.settings.loss, name) for name in LOSSES], device=network.device
        )
        self._coming: dict[int, Future[Batch]] = {}

    def run(self, checkpoint: Path | None = None) -> None:
        plan = self.settings.training
        schedule = _Paced(
            steps=plan.steps,
            weight_decay=plan.weight_decay,
            pace=lambda s: plan.rate(self.history.done(s + 1)),
        )
        with ThreadPoolExecutor(BATCHES_AHEAD) as self._builders:
            fit(
                self.history,
                self._loss,
                schedule,
                seed=self.seed,
                label="networks",
                checkpoint=checkpoint,
                progress=self,
            )

    def track(self, items: Iterable[Any], label: str, total: int | None = None) -> Iterator[Any]:
        reached = self.settings.training.steps
        # A generator has no length, so a run that the clock ends shows no total.
        for step in self.progress.track((i for i in items) if reached == ENDLESS else items, label, total):
            self.history.tick()
            if step and self.history.done(step) >= 1:
                reached = step
                break
            if step and self.history.is_due(step):
                self._record(step)
            yield step
        self._record(reached)

    def _record(self, step: int) -> None:
        if not all(parameter.isfinite().all() for parameter in self.network.parameters()):
            raise GyrotrackError("the networks' weights are no longer finite; lower the learning rate")
        found = (validate(self.network, batch, self.settings.search) for batch in self.validation.values())
        row = self.history.record(step, [figure for both in found for figure in both])
        shown = ", ".join(f"{name} {row[name]:.4f}" for name in ("loss edge", *self.figures))
        self.progress.say(f"step {step}, {row['minutes']:.1f} min: {shown}")

    def _build(self, step: int, done: float) -> Batch:
        clouds = self.training.stream(done, np.random.default_rng([self.seed, step]))
        return gather(clouds, self.maker, self.settings.training.batch_edges)

    def _batch(self, step: int) -> Batch:
        if self.network.device.type == "cpu":
            return self._build(step, self.history.done(step))
        stride = ranks.world_size()  # the steps between are other processes'
        for later in range(step + len(self._coming) * stride, step + BATCHES_AHEAD * stride, stride):
            self._coming[later] = self._builders.submit(self._build, later, self.history.done(later))
        return self._coming.pop(step).result().to(self.network.device)

    def _loss(self, step: int, generator: torch.Generator) -> Tensor:
        batch, plan, gate_open = self._batch(step), self.settings.training, self.history.gate_open
        rng = np.random.default_rng([self.seed, step, 1]) if gate_open else None
        losses, encoded = batch_losses(self.network, batch, self.settings, rng)
        self.history.add(losses)
        if not gate_open and self.history.done(step) >= plan.gate_latest:
            gate_open.fill_(True)
        elif not gate_open and step % GATE_STEPS == 0:
            true = true_edges(batch.graph.edges, batch.label)
            gate_open.fill_(auc(logit_histograms(encoded.logits, true)) > plan.auc_gate)
        return (losses * self._weights[: len(losses)]).sum()
