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
from gyrotrack.jets.fused.model import fuse
from gyrotrack.jets.metrics import background_of
from gyrotrack.jets.mlp import PMMLP
from gyrotrack.jets.models import build_network
from gyrotrack.jets.network import Network
from gyrotrack.jets.sample import Sample
from gyrotrack.jets.sculpting import distance_correlation
from gyrotrack.jets.settings import TaggerSettings
from gyrotrack.jets.window import Window
from gyrotrack.training.loop import fit

COMPILED_STEPS = 50_000  # from about here, compiling the optimiser for a GPU saves more time than it takes
CORRELATED_JETS = 256  # of a batch's background; the penalty costs their number squared


def train_stack(
    sample: Sample,
    classes: Sequence[str],
    settings: TaggerSettings,
    seed: int,
    device: torch.device,
    checkpoint: Path | None = None,
    progress: Progress = SILENT,
    model: Network | None = None,
) -> Network:
    """Copy i starts from `seed` + i, unless a `model` is given to go on from."""
    schedule, seeds = settings.schedule, range(seed, seed + settings.seeds)
    model = (model or build_network(settings.architecture, sample.inputs, len(classes), seeds)).to(device)
    optimizer = RiemannianAdam(model, betas=schedule.betas, weight_decay=schedule.weight_decay)
    if device.type == "cuda" and schedule.steps >= COMPILED_STEPS:
        optimizer.compile()
    window, forward = Window(sample, classes, schedule.batch, seed, device), _fastest(model)

    def loss(step: int, generator: torch.Generator) -> Tensor:
        logits, order = forward(window.clouds, window.rows)
        labels = window.labels[order].expand(len(logits), -1)
        value = torch.nn.functional.cross_entropy(logits.mT, labels, reduction="none").mean(1)
        if schedule.decorrelate:
            value = value + schedule.decorrelation * _mass_correlation(logits[:, order.argsort()], window)
        return value

    # Torch's own threads would only spin beside ours: what is left to it on the CPU is tiny.
    with use_threads(None, torch_count=1):
        fit(
            model,
            loss,
            schedule,
            seed=seed,
            label=f"training {settings.architecture.name}",
            checkpoint=checkpoint,
            progress=progress,
            optimizer=optimizer,
            max_norm=1.0 if schedule.clip else None,
            draw=window.draw,
        )
    return model


def _mass_correlation(logits: Tensor, window: Window) -> Tensor:
    """(copies,): between the background's mass and each signal's score against it, averaged over the signals."""
    classes, background = len(window.classes), background_of(window.classes)
    jets = max(1, min(CORRELATED_JETS, len(window.labels) // classes))
    chosen = (window.labels != background).byte().argsort(stable=True)[:jets]
    odds = (logits - logits[..., background, None])[:, chosen].mT
    signals = torch.cat([odds[:, :background], odds[:, background + 1 :]], 1)
    return distance_correlation(signals.sigmoid(), window.mass_gev[window.rows[chosen]]).mean(1)


def _fastest(model: Network) -> Callable[[Clouds, Tensor], tuple[Tensor, Tensor]]:
    """From clouds and a choice of them, to logits (copies, jets, classes) and which of the chosen each is for."""
    fused = fuse(model)

    def forward(clouds: Clouds, chosen: Tensor) -> tuple[Tensor, Tensor]:
        if chosen.is_cuda and not (isinstance(model, PMMLP) and has_cuda_kernels()):
            return model(clouds[chosen]), torch.arange(len(chosen), device=chosen.device)
        blocks = pack(clouds, chosen)
        return fused(blocks), blocks.order

    return forward


@torch.no_grad()
def stack_scores(model: Network, clouds: Clouds) -> Tensor:
    """Each copy's scores (copies, jets, classes), on the CPU."""
    device = next(model.parameters()).device
    clouds = Clouds(clouds.features.to(device), clouds.counts.to(device))
    with use_threads(None, torch_count=1):
        logits, order = _fastest(model)(clouds, torch.arange(len(clouds), device=device))
        return logits.mT.softmax(1).mT[:, order.argsort()].cpu()


def score_stack(
    model: Network, sample: Sample, classes: Sequence[str], part: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each copy's scores (copies, jets, classes) on the validation or test jets, and their labels (jets,)."""
    parts = [(stack_scores(model, clouds), truth) for clouds, truth in sample.held_out(classes, part)]
    scores, labels = zip(*parts, strict=True)
    return torch.cat(scores, 1).numpy(), torch.cat(labels).numpy()
