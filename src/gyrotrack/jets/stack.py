"""All seeds of one geometry, trained as one stacked model on shared batches."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.kernels import has_cuda_kernels
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.threads import use_threads
from gyrotrack.geometry import RiemannianAdam
from gyrotrack.jets.features import Clouds
from gyrotrack.jets.fused.blocks import pack
from gyrotrack.jets.fused.model import FusedPMMLP
from gyrotrack.jets.network import PMMLP
from gyrotrack.jets.sample import Sample
from gyrotrack.jets.settings import TaggerSettings
from gyrotrack.jets.window import Window
from gyrotrack.training.loop import fit

COMPILED_STEPS = 50_000  # from about here, compiling the optimiser for a GPU saves more time than it takes


def train_stack(
    sample: Sample,
    classes: Sequence[str],
    settings: TaggerSettings,
    seed: int,
    device: torch.device,
    checkpoint: Path | None = None,
    progress: Progress = SILENT,
) -> PMMLP:
    """Copy i starts from `seed` + i."""
    schedule, seeds = settings.schedule, range(seed, seed + settings.seeds)
    model = PMMLP.seeded(settings.architecture, len(sample.inputs.features), len(classes), seeds).to(device)
    optimizer = RiemannianAdam(model, betas=schedule.betas, weight_decay=schedule.weight_decay)
    if device.type == "cuda" and schedule.steps >= COMPILED_STEPS:
        optimizer.compile()
    window, forward = Window(sample, classes, schedule.batch, seed, device), _fastest(model)

    def loss(step: int, generator: torch.Generator) -> Tensor:
        logits, order = forward(window.clouds, window.rows)
        labels = window.labels[order].expand(len(logits), -1)
        return torch.nn.functional.cross_entropy(logits.mT, labels, reduction="none").mean(1)

    # Torch's own threads would only spin beside ours: what is left to it on the CPU is tiny.
    with use_threads(None, torch_count=1):
        fit(
            model,
            loss,
            schedule,
            seed=seed,
            label=f"training {settings.architecture.geometry}",
            checkpoint=checkpoint,
            progress=progress,
            optimizer=optimizer,
            max_norm=1.0 if schedule.clip else None,
            draw=window.draw,
        )
    return model


def _fastest(model: PMMLP) -> Callable[[Clouds, Tensor], tuple[Tensor, Tensor]]:
    """From clouds and a choice of them, to logits (copies, jets, classes) and which of the chosen each is for."""
    fused = FusedPMMLP(model)

    def forward(clouds: Clouds, chosen: Tensor) -> tuple[Tensor, Tensor]:
        if chosen.is_cuda and not has_cuda_kernels():
            return model(clouds[chosen]), torch.arange(len(chosen), device=chosen.device)
        blocks = pack(clouds, chosen)
        return fused(blocks), blocks.order

    return forward


@torch.no_grad()
def score_stack(
    model: PMMLP, sample: Sample, classes: Sequence[str], part: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each copy's scores (copies, jets, classes) on the validation or test jets, and their labels (jets,)."""
    device, forward, scores, labels = next(model.parameters()).device, _fastest(model), [], []
    with use_threads(None, torch_count=1):
        for clouds, truth in sample.held_out(classes, part):
            features, counts = clouds.features.contiguous().to(device), clouds.counts.contiguous().to(device)
            logits, order = forward(Clouds(features, counts), torch.arange(len(counts), device=device))
            scores.append(logits.mT.softmax(1).mT[:, order.argsort()].cpu())
            labels.append(truth)
    return torch.cat(scores, 1).numpy(), torch.cat(labels).numpy()
