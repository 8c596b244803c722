"""All seeds of one geometry, trained as one stacked network on shared batches."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.geometry import RiemannianAdam
from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.fused.runner import NetworkRunner
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.settings import TaggerSchedule
from gyrotrack.jets.targets import TargetScaling, answers_of
from gyrotrack.jets.training.curves import LearningCurves
from gyrotrack.jets.training.objective import TaggerObjective
from gyrotrack.jets.training.shuffle_buffer import ShuffleBuffer
from gyrotrack.jets.training.training_set import TrainingSet
from gyrotrack.jets.trigger.budget import BitBudget
from gyrotrack.jets.trigger.network import FixedPointNetwork
from gyrotrack.kernels.threads import use_threads
from gyrotrack.training.hooks import Hook, KeepBest
from gyrotrack.training.loop import fit

COMPILED_STEPS = 50_000  # from about here, compiling the optimiser for a GPU saves more time than it takes
# A validation jet costs a third of a training jet, so this ratio of the two keeps validation at 2% of the time.
TRAINED_PER_VALIDATED = 16
MIN_VALIDATION_INTERVAL = 20  # steps; on a thousand jets the loss is near its lowest for about a hundred


@dataclass(frozen=True)
class TrainingRun:
    """What belongs to one run of a training, and not to its settings."""

    seed: int = 0
    checkpoint: Path | None = None
    progress: Progress = SILENT
    logs_losses: bool = False  # a scan's dozens of trainings would flood the log
    tensorboard: Path | None = None


@dataclass(frozen=True)
class StackHistory:
    """The `steps` taken, and for each copy (copies,) the step that it was left at and its validation loss there."""

    steps: int
    best_step: np.ndarray
    best_loss: np.ndarray
    curves: LearningCurves


def train_stack(
    runner: NetworkRunner,
    jets: TrainingSet,
    schedule: TaggerSchedule,
    run: TrainingRun,
    hooks: Sequence[Hook] = (),
    is_pretrained: bool = False,
) -> StackHistory:
    """Train the runner's network in place. Each copy ends with the weights of its best validation.

    Those that it came with compete too, if it `is_pretrained`.
    """
    network = runner.network
    optimizer = RiemannianAdam(
        _parameter_groups(network, schedule), betas=schedule.betas, weight_decay=schedule.weight_decay
    )
    if network.device.type == "cuda" and schedule.steps >= COMPILED_STEPS:
        optimizer.compile()
    buffer = ShuffleBuffer(jets, schedule.batch, run.seed, network.device)
    budget = None
    if isinstance(network, FixedPointNetwork) and network.settings.bit_operations:
        budget = BitBudget(network, schedule.steps)
    objective = TaggerObjective(runner, jets, schedule, budget)
    interval = max(
        MIN_VALIDATION_INTERVAL, TRAINED_PER_VALIDATED * len(objective.monitored) // schedule.batch
    )
    curves = LearningCurves(
        objective.on_validation,
        schedule.steps,
        interval,
        network.copies,
        network.device,
        run.progress if run.logs_losses else SILENT,
        run.tensorboard,
    )
    patience = -(-schedule.patience // interval) if schedule.patience else None
    best = KeepBest(
        network, curves.score, interval, copies=network.copies, patience=patience, include_start=is_pretrained
    )
    with closing(curves), use_threads(None, runner.torch_threads):
        steps = fit(
            network,
            lambda step, generator: objective.on_batch(buffer),
            schedule,
            seed=run.seed,
            label=f"training {network.settings.name}",
            hooks=[curves, best, *filter(None, [budget]), *hooks],
            checkpoint=run.checkpoint,
            progress=run.progress,
            optimizer=optimizer,
            max_norm=1.0 if schedule.clip else None,
            draw=buffer.draw,
        )
    return StackHistory(steps, best.best_step.numpy(), -best.best_score.numpy(), curves)


@torch.no_grad()
def stack_scores(
    runner: NetworkRunner, jets: PaddedJets, targets: Mapping[str, TargetScaling] | None = None
) -> np.ndarray:
    """Each copy's scores (copies, jets, classes), followed by each target's value and error."""
    device = runner.network.device
    on_device = PaddedJets(jets.features.to(device), jets.counts.to(device))
    with use_threads(None, runner.torch_threads):
        logits, order = runner.on_chosen(on_device, torch.arange(len(jets), device=device))
        # A softmax is far quicker across jets that are adjacent in memory.
        answers = answers_of(logits, targets) if targets else logits.mT.softmax(1).mT
        return answers[:, order.argsort()].cpu().numpy()


def _parameter_groups(network: TaggerNetwork, schedule: TaggerSchedule) -> list[dict[str, Any]]:
    """Weight decay spares the curvatures, since it would make every space flat whatever the jets prefer."""
    curvatures = [space.curvature for space in network.spaces if space.curvature.requires_grad]
    if not curvatures or not schedule.weight_decay:
        return [{"params": list(network.parameters())}]
    others = [weight for weight in network.parameters() if not any(weight is each for each in curvatures)]
    return [{"params": others}, {"params": curvatures, "weight_decay": 0.0}]
