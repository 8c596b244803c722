"""Both networks learn end to end, in the one training loop."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gyrotrack.clustering.graph.graphs import GraphMaker
from gyrotrack.clustering.networks.gnn import EncodedGraph
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.roc import auc, logit_histograms, true_edges
from gyrotrack.clustering.search.trials import cut_edges, propose
from gyrotrack.clustering.settings import ENDLESS, ClustererSettings
from gyrotrack.clustering.training.batches import CloudBatch, CloudSplit, batch_of, gather
from gyrotrack.clustering.training.history import LearningCurve, TrainingClock
from gyrotrack.clustering.training.losses import LOSSES, edge_losses, set_losses
from gyrotrack.clustering.training.sieve.patches import GraphPatches
from gyrotrack.clustering.training.validation import validate
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.processes import world_size
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import Schedule
from gyrotrack.training.hooks import KeepBest
from gyrotrack.training.loop import fit
from gyrotrack.training.muon import Muon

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
        network: nn.Module,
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
    """One task's batches, losses and validation, for `run_trainers`.

    The keys of `validation` end the names of their batches' figures.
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
        self.is_trained = is_trained
        self.settings = training.settings
        self.plan = training.settings.training

        self._figures = [f"{figure}{suffix}" for suffix in validation for figure in ("edge AUC", "score")]
        self.clock = TrainingClock(self.plan)
        self.clock.gate_open.fill_(is_trained)
        self._rows_at_start = 1 if is_trained else 0
        self.curve = LearningCurve(network, self._rows_at_start + self.plan.records, self._figures)
        loss_weights = [getattr(self.settings.loss, name) for name in LOSSES]
        self._loss_weights = torch.tensor(loss_weights, device=network.device)
        self._patches = GraphPatches(training.sample(), maker) if maker.sieve else None
        self.builders = ThreadPoolExecutor(BATCHES_AHEAD)
        self._coming_batches: dict[int, Future[CloudBatch]] = {}

    def loss(self, step: int) -> Tensor:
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
            coming[later] = self.builders.submit(self._build_batch, later, self.clock.share_done(later))
        return coming.pop(step).result().to(self.network.device)

    def _build_batch(self, step: int, done: float) -> CloudBatch:
        rng = np.random.default_rng([self.seed, step])
        if self._patches:
            return batch_of(self._patches.stream(rng), self.plan.batch_edges)
        return gather(self.training.stream(done, rng), self.maker, self.plan.batch_edges)

    def is_validation_due(self, step: int) -> bool:
        recorded = int(self.curve.recorded) - self._rows_at_start
        return self.clock.share_done(step) * self.plan.records >= recorded + 1

    def record(self, step: int) -> float:
        """Add a row to the learning curve, and return the mean score.

        After a sieve it returns the edges' AUC. One wrong join can then halve a cloud's score, and the cuts that
        prevent that are chosen later.
        """
        if not all(parameter.isfinite().all() for parameter in self.network.parameters()):
            raise GyrotrackError("the networks' weights are no longer finite; lower the learning rate")
        results = [validate(self.network, batch, self.settings.search) for batch in self.validation.values()]
        figures = [figure for result in results for figure in result]
        row = self.curve.record(step, float(self.clock.minutes), figures)
        shown = ", ".join(f"{name} {row[name]:.4f}" for name in ("loss edge", *self._figures))
        self.progress.say(f"step {step}, {row['minutes']:.1f} min: {shown}")
        return float(np.mean([result.edge_auc if self.maker.sieve else result.score for result in results]))


def run_trainers(
    trainers: Sequence[ClustererTrainer], checkpoint: Path | None = None, progress: Progress = SILENT
) -> int:
    """Leave the networks, which may share layers, as they did best in validation, and return that step.

    A step has a batch of each task. The first trainer's schedule is that of all.
    """
    first = trainers[0]
    plan = first.plan
    networks = nn.ModuleList(trainer.network for trainer in trainers)
    schedule = _ScheduleByClock(
        steps=plan.steps,
        weight_decay=plan.weight_decay,
        rate_at=lambda step: plan.rate(first.clock.share_done(step + 1)),
    )

    def loss(step: int, generator: torch.Generator) -> Tensor:
        return torch.stack([trainer.loss(step) for trainer in trainers]).mean()

    def mean_score(step: int) -> float:
        return float(np.mean([trainer.record(step) for trainer in trainers]))

    best = _KeepBestWhenDue(networks, mean_score, first.is_validation_due, plan.patience, first.is_trained)
    with ExitStack() as builders:
        for trainer in trainers:
            builders.enter_context(trainer.builders)
        fit(
            networks,
            loss,
            schedule,
            seed=first.seed,
            label="networks",
            hooks=[*(hook for trainer in trainers for hook in (trainer.clock, trainer.curve)), best],
            checkpoint=checkpoint,
            progress=progress,
            open_ended=plan.steps == ENDLESS,
            optimizer=Muon(networks.parameters(), plan.weight_decay) if plan.optimiser == "muon" else None,
        )
    return int(best.best_step)
