"""All seeds of one geometry, trained as one stacked network on shared batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.geometry import RiemannianAdam
from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.fused.model import fuse
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.settings import TaggerSchedule
from gyrotrack.jets.training.objective import TaggerObjective
from gyrotrack.jets.training.sample import JetSample
from gyrotrack.jets.training.shuffle_buffer import ShuffleBuffer
from gyrotrack.kernels.threads import use_threads
from gyrotrack.training.hooks import Hook, KeepBest
from gyrotrack.training.loop import fit

COMPILED_STEPS = 50_000  # from about here, compiling the optimiser for a GPU saves more time than it takes
# A validation jet costs a third of a training jet, so this ratio of the two keeps validation at 2% of the time.
TRAINED_PER_VALIDATED = 16
MIN_VALIDATION_INTERVAL = 20  # steps; on a thousand jets the loss is near its lowest for about a hundred


@dataclass(frozen=True)
class BestSteps:
    """For each copy (copies,), the step whose weights it was left with, and its validation loss there."""

    step: np.ndarray
    loss: np.ndarray


def train_stack(
    network: TaggerNetwork,
    sample: JetSample,
    classes: Sequence[str],
    schedule: TaggerSchedule,
    *,
    background: int = 0,
    seed: int = 0,
    checkpoint: Path | None = None,
    progress: Progress = SILENT,
    hooks: Sequence[Hook] = (),
) -> BestSteps:
    """Train `network` in place, on its device. Each copy ends with the weights of its best validation."""
    device = next(network.parameters()).device
    optimizer = RiemannianAdam(network, betas=schedule.betas, weight_decay=schedule.weight_decay)
    if device.type == "cuda" and schedule.steps >= COMPILED_STEPS:
        optimizer.compile()
    buffer = ShuffleBuffer(sample, classes, schedule.batch, seed, device)
    objective = TaggerObjective(network, sample, classes, background, schedule)
    interval = max(
        MIN_VALIDATION_INTERVAL, TRAINED_PER_VALIDATED * len(objective.monitored) // schedule.batch
    )
    best = KeepBest(network, lambda step: -objective.on_validation(), interval, copies=network.copies)

    # Torch's own threads would only spin beside ours: what is left to it on the CPU is tiny.
    with use_threads(None, torch_count=1):
        fit(
            network,
            lambda step, generator: objective.on_batch(buffer),
            schedule,
            seed=seed,
            label=f"training {network.settings.name}",
            hooks=[best, *hooks],
            checkpoint=checkpoint,
            progress=progress,
            optimizer=optimizer,
            max_norm=1.0 if schedule.clip else None,
            draw=buffer.draw,
        )
    return BestSteps(best.best_step.numpy(), -best.best_score.numpy())


def stack_scores(network: TaggerNetwork, batches: Iterable[PaddedJets]) -> Iterator[np.ndarray]:
    """Each copy's scores (copies, jets, classes), for each of `batches`."""
    device = next(network.parameters()).device
    forward = fuse(network).on_chosen
    for jets in batches:
        on_device = PaddedJets(jets.features.to(device), jets.counts.to(device))
        with torch.no_grad(), use_threads(None, torch_count=1):
            logits, order = forward(on_device, torch.arange(len(jets), device=device))
            scores = logits.mT.softmax(1).mT[:, order.argsort()]
        yield scores.cpu().numpy()
