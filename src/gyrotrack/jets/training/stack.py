"""All seeds of one geometry, trained as one stacked model on shared batches."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.geometry import RiemannianAdam
from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.fused.blocks import pack
from gyrotrack.jets.networks.fused.model import fuse
from gyrotrack.jets.networks.mlp import PMMLP
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.settings import TaggerSettings
from gyrotrack.jets.training.decorrelation import MassDecorrelation
from gyrotrack.jets.training.sample import Sample
from gyrotrack.jets.training.shuffle_buffer import Window
from gyrotrack.kernels.launch import has_cuda_kernels
from gyrotrack.kernels.threads import use_threads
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
    model: TaggerNetwork | None = None,
) -> TaggerNetwork:
    """Copy i starts from `seed` + i, unless a `model` is given to go on from."""
    schedule, seeds = settings.schedule, range(seed, seed + settings.seeds)
    model = (model or build_network(settings.architecture, sample.inputs, len(classes), seeds)).to(device)
    optimizer = RiemannianAdam(model, betas=schedule.betas, weight_decay=schedule.weight_decay)
    if device.type == "cuda" and schedule.steps >= COMPILED_STEPS:
        optimizer.compile()
    window, forward = Window(sample, classes, schedule.batch, seed, device), _fastest(model)
    masses = MassDecorrelation(sample, classes, device) if schedule.decorrelate else None

    def loss(step: int, generator: torch.Generator) -> Tensor:
        logits, order = forward(window.clouds, window.rows)
        if masses is None:
            return _cross_entropy(logits, window.labels[order])
        logits, mass_gev = logits[:, order.argsort()], window.mass_gev[window.rows]
        penalty = schedule.decorrelation * masses.penalty(logits, window.labels, mass_gev)
        return _cross_entropy(logits + masses.hint(mass_gev), window.labels) + penalty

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


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """(copies, jets, classes) and (jets,) → (copies,)."""
    return torch.nn.functional.cross_entropy(
        logits.mT, labels.expand(len(logits), -1), reduction="none"
    ).mean(1)


def _fastest(model: TaggerNetwork) -> Callable[[PaddedJets, Tensor], tuple[Tensor, Tensor]]:
    """From clouds and a choice of them, to logits (copies, jets, classes) and which of the chosen each is for."""
    fused = fuse(model)

    def forward(clouds: PaddedJets, chosen: Tensor) -> tuple[Tensor, Tensor]:
        if chosen.is_cuda and not (isinstance(model, PMMLP) and has_cuda_kernels()):
            return model(clouds[chosen]), torch.arange(len(chosen), device=chosen.device)
        blocks = pack(clouds, chosen)
        return fused(blocks), blocks.order

    return forward


@torch.no_grad()
def stack_scores(model: TaggerNetwork, clouds: PaddedJets) -> Tensor:
    """Each copy's scores (copies, jets, classes), on the CPU."""
    device = next(model.parameters()).device
    clouds = PaddedJets(clouds.features.to(device), clouds.counts.to(device))
    with use_threads(None, torch_count=1):
        logits, order = _fastest(model)(clouds, torch.arange(len(clouds), device=device))
        return logits.mT.softmax(1).mT[:, order.argsort()].cpu()


def score_stack(
    model: TaggerNetwork, sample: Sample, classes: Sequence[str], part: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each copy's scores (copies, jets, classes) on the validation or test jets, and their labels (jets,)."""
    parts = [(stack_scores(model, clouds), truth) for clouds, truth in sample.held_out(classes, part)]
    scores, labels = zip(*parts, strict=True)
    return torch.cat(scores, 1).numpy(), torch.cat(labels).numpy()
