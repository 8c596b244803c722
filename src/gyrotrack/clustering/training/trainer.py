"""Both networks learn end to end, in the one training loop."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.graph.graphs import GraphMaker
from gyrotrack.clustering.networks.gnn import EncodedGraph
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.roc import auc, logit_histograms, true_edges
from gyrotrack.clustering.search.trials import cut_edges, propose
from gyrotrack.clustering.settings import ENDLESS, ClustererSettings
from gyrotrack.clustering.training.batches import CloudBatch, CloudSplit, gather
from gyrotrack.clustering.training.history import LearningCurve, TrainingClock
from gyrotrack.clustering.training.losses import LOSSES, edge_losses, set_losses
from gyrotrack.clustering.training.validation import validate
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.processes import world_size
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import Schedule
from gyrotrack.training.hooks import KeepBest
from gyrotrack.training.loop import fit

GATE_STEPS = 25  # between looks at the AUC, each of which makes the CPU wait for a GPU
BATCHES_AHEAD = 6  # built on threads, so that a GPU does not wait for graphs


def batch_losses(
    network: HyperTrack, batch: CloudBatch, settings: ClustererSettings, rng: np.random.Generator | None
) -> tuple[Tensor, EncodedGraph]:
    """The two edge losses, then the two set losses if there is an `rng` to seed walks and they find any set."""
    with torch.autocast(network.device.type, torch.bfloat16, settings.training.mixed_precision):
        encoded = network.gnn(batch.graph)
        losses = [*edge_losses(encoded, batch, settings.loss)]
        if rng and settings.search.trials:
            edges, probability = cut_edges(batch.graph.edges, encoded.logits, settings.search.edge_cut)
            no_failures = torch.zeros(len(batch.label))
            sets = propose(edges, probability, no_failures, settings.search, rng, randomised=True)
            if len(sets.pivots):
                sets = sets.to(network.device)
                losses += set_losses(*network.score_micrographs(encoded, sets), sets, batch, settings.loss)
    return torch.stack(losses), encoded


class _ScheduleByClock(Schedule, frozen=True, kw_only=True):
    """The learning rate follows the share of training that is over, which minutes may decide and not steps."""

    rate_at: Callable[[int], float]

    def rate(self, step: int) -> float:
        return self.rate_at(step)


class _KeepBestWhenDue(KeepBest):
    """Validates whenever `is_due(step)`, since a run that the clock ends has no known number of steps."""

    def __init__(
        self,
        network: HyperTrack,
        validate: Callable[[int], float],
        is_due: Callable[[int], bool],
        patience: int | None,
        include_start: bool,
    ) -> None:
        super().__init__(network, validate, every=1, patience=patience, include_start=include_start)
        self.is_due = is_due

    def after_step(self, step: int, loss: Tensor) -> bool:
        return self.is_due(step) and super().after_step(step, loss)


class ClustererTrainer:
    """Trains `network` in place. The keys of `validation` end the names of their batches' figures.

    A network that `is_trained` already is validated before the first step too, so that it cannot end up worse.
    """

    def __init__(
        self,
        network: HyperTrack,
        maker: GraphMaker,
        training: CloudSplit,
        validation: dict[str, CloudBatch],
        seed: int,
        progress: Progress = SILENT,
        is_trained: bool = False,
    ) -> None:
        self.network = network
        self.maker = maker
        self.training = training
        self.validation = validation
        self.seed = seed
        self.progress = progress
        self.settings = training.settings
        self.plan = training.settings.training

        self._figures = [f"{figure}{suffix}" for suffix in validation for figure in ("edge AUC", "score")]
        self.clock = TrainingClock(self.plan)
        self.clock.gate_open.fill_(is_trained)
        self._rows_at_start = 1 if is_trained else 0
        self.curve = LearningCurve(network, self._rows_at_start + self.plan.records, self._figures)
        self.best = _KeepBestWhenDue(
            network, self._validate, self._is_validation_due, self.plan.patience, is_trained
        )
        loss_weights = [getattr(self.settings.loss, name) for name in LOSSES]
        self._loss_weights = torch.tensor(loss_weights, device=network.device)
        self._builders = ThreadPoolExecutor(BATCHES_AHEAD)
        self._coming_batches: dict[int, Future[CloudBatch]] = {}

    def run(self, checkpoint: Path | None = None) -> None:
        """Leave the network with the weights that did best in validation."""
        schedule = _ScheduleByClock(
            steps=self.plan.steps,
            weight_decay=self.plan.weight_decay,
            rate_at=lambda step: self.plan.rate(self.clock.share_done(step + 1)),
        )
        with self._builders:
            fit(
                self.network,
                self._loss,
                schedule,
                seed=self.seed,
                label="networks",
                hooks=[self.clock, self.curve, self.best],
                checkpoint=checkpoint,
                progress=self.progress,
                open_ended=self.plan.steps == ENDLESS,
            )

    def _loss(self, step: int, generator: torch.Generator) -> Tensor:
        batch = self._batch(step)
        rng = np.random.default_rng([self.seed, step, 1]) if self.clock.gate_open else None
        losses, encoded = batch_losses(self.network, batch, self.settings, rng)
        self.curve.add_losses(losses)
        if not self.clock.gate_open:
            self.clock.gate_open.fill_(self._passes_gate(step, batch, encoded))
        return (losses * self._loss_weights[: len(losses)]).sum()

    def _passes_gate(self, step: int, batch: CloudBatch, encoded: EncodedGraph) -> bool:
        """Whether the GNN is good enough that walks on its edges give the Transformer something to learn from."""
        if self.clock.share_done(step) >= self.plan.gate_latest:
            return True
        if step % GATE_STEPS:
            return False
        is_true = true_edges(batch.graph.edges, batch.label)
        return auc(logit_histograms(encoded.logits, is_true)) > self.plan.auc_gate

    def _batch(self, step: int) -> CloudBatch:
        if self.network.device.type == "cpu":
            return self._build_batch(step, self.clock.share_done(step))
        stride = world_size()  # the steps between are other ranks'
        coming = self._coming_batches
        for later in range(step + len(coming) * stride, step + BATCHES_AHEAD * stride, stride):
            coming[later] = self._builders.submit(self._build_batch, later, self.clock.share_done(later))
        return coming.pop(step).result().to(self.network.device)

    def _build_batch(self, step: int, done: float) -> CloudBatch:
        clouds = self.training.stream(done, np.random.default_rng([self.seed, step]))
        return gather(clouds, self.maker, self.plan.batch_edges)

    def _is_validation_due(self, step: int) -> bool:
        recorded = int(self.curve.recorded) - self._rows_at_start
        return self.clock.share_done(step) * self.plan.records >= recorded + 1

    def _validate(self, step: int) -> float:
        """Add a row to the learning curve, and return the mean score."""
        if not all(parameter.isfinite().all() for parameter in self.network.parameters()):
            raise GyrotrackError("the networks' weights are no longer finite; lower the learning rate")
        results = [validate(self.network, batch, self.settings.search) for batch in self.validation.values()]
        figures = [figure for result in results for figure in result]
        row = self.curve.record(step, float(self.clock.minutes), figures)
        shown = ", ".join(f"{name} {row[name]:.4f}" for name in ("loss edge", *self._figures))
        self.progress.say(f"step {step}, {row['minutes']:.1f} min: {shown}")
        return float(np.mean([result.score for result in results]))
