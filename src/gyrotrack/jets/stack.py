"""All seeds of one geometry, trained as one stacked model on shared batches."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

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

MAX_COMPILATIONS = 4096  # torch gives up after 8 versions of a function, and a scan has one for each geometry


def train_stack(
    sample: Sample,
    classes: Sequence[str],
    settings: TaggerSettings,
    seed: int,
    device: torch.device,
    checkpoint: Path | None = None,
    progress: Progress = SILENT,
) -> PMMLP:
    """Copy i starts from `seed` + i. The CPU runs the fused loops, and a GPU the compiled torch model."""
    schedule, seeds = settings.schedule, range(seed, seed + settings.seeds)
    model = PMMLP.seeded(settings.architecture, len(sample.inputs.features), len(classes), seeds).to(device)
    optimizer = RiemannianAdam(model, betas=schedule.betas, weight_decay=schedule.weight_decay)
    window = Window(sample, classes, schedule.batch, seed, device)
    if device.type == "cpu":
        loss = partial(_fused_loss, FusedPMMLP(model), window)
    else:
        optimizer.compile()
        loss = partial(_compiled_loss, model, window)
    # Torch's own threads would only spin beside ours: what is left to it on the CPU is tiny.
    with use_threads(None, torch_count=1), torch._dynamo.config.patch(recompile_limit=MAX_COMPILATIONS):
        fit(
            model,
            lambda step, generator: loss(),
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


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """(copies, jets, classes) and (jets,) → (copies,)."""
    return torch.nn.functional.cross_entropy(
        logits.mT, labels.expand(len(logits), -1), reduction="none"
    ).mean(1)


def _fused_loss(model: FusedPMMLP, window: Window) -> Tensor:
    blocks = pack(window.clouds, window.rows)
    return _cross_entropy(model(blocks), window.labels[blocks.order])


def _torch_loss(model: PMMLP, clouds: Clouds, labels: Tensor) -> Tensor:
    return _cross_entropy(model(clouds), labels)


def _compiled_loss(model: PMMLP, window: Window) -> Tensor:
    compiled = torch.compile(_torch_loss, dynamic=False, options={"triton.autotune_pointwise": False})
    return compiled(model, window.clouds[window.rows], window.labels)


@torch.no_grad()
def score_stack(
    model: PMMLP, sample: Sample, classes: Sequence[str], part: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each copy's scores (copies, jets, classes) on the validation or test jets, and their labels (jets,)."""
    device, scores, labels = next(model.parameters()).device, [], []
    with use_threads(None, torch_count=1):
        for clouds, truth in sample.held_out(classes, part):
            features, counts = clouds.features.contiguous().to(device), clouds.counts.contiguous().to(device)
            if device.type == "cpu":
                blocks = pack(Clouds(features, counts), torch.arange(len(counts)))
                logits = blocks.unsort(FusedPMMLP(model)(blocks), dim=1)
            else:
                logits = model(Clouds(features, counts))
            scores.append(logits.mT.softmax(1).mT.cpu())
            labels.append(truth)
    return torch.cat(scores, 1).numpy(), torch.cat(labels).numpy()
