"""Which code runs a network: its fused twin, if it has one that still agrees with it, or else torch."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import torch

from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.fused.attention import FusedTransformer
from gyrotrack.jets.networks.fused.blocks import unsorted_blocks
from gyrotrack.jets.networks.fused.mlp import FusedPMMLP
from gyrotrack.jets.networks.fused.runner import NetworkRunner
from gyrotrack.jets.networks.mlp import PMMLP
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.networks.transformer import PMTransformer
from gyrotrack.kernels.launch import has_cuda_kernels
from gyrotrack.kernels.tracing import BLOCK_LANES

Twin = Callable[[Any], NetworkRunner]

# By exact class, since a subclass computes something else.
CPU_TWINS: dict[type, Twin] = {PMMLP: FusedPMMLP, PMTransformer: FusedTransformer}
GPU_TWINS: dict[type, Twin] = {PMMLP: FusedPMMLP}

TRIAL_SLOTS = 3
TRIAL_FEATURE_SIZE = 0.3  # about that of scaled features
TRIAL_WEIGHT_NOISE = 0.02  # wakes layers that start at zero, and leaves a trained network much as it is
# On the median jet's logits; rounding gives about 1e-6, and more only near a rim or pole.
TRIAL_TOLERANCE = 1e-3


def fuse(network: TaggerNetwork) -> NetworkRunner:
    """The fastest way to run `network` on its device. The choice takes some milliseconds, so keep the result."""
    twins = CPU_TWINS
    if network.device.type == "cuda":
        twins = GPU_TWINS if has_cuda_kernels() else {}
    twin = twins.get(type(network))
    if twin is None:
        return NetworkRunner(network)
    if not _agrees(twin, network):
        warnings.warn(
            f"{type(network).__name__} no longer computes what its fused twin does, and so runs through torch, "
            "which is slower. To regain the speed, make the same change in gyrotrack/jets/networks/fused",
            stacklevel=2,
        )
        return NetworkRunner(network)
    return twin(network)


@torch.no_grad()
def _agrees(twin: Twin, network: TaggerNetwork) -> bool:
    """Whether both give the same logits for a block of random jets. So no edit to a network goes unheeded."""
    generator = torch.Generator().manual_seed(0)

    def noise(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator).to(network.device)

    trial = copy.deepcopy(network)
    for parameter in trial.parameters():
        parameter.add_(TRIAL_WEIGHT_NOISE * noise(*parameter.shape))
    lanes = torch.arange(BLOCK_LANES, device=network.device)
    counts = TRIAL_SLOTS - lanes % 2
    jets = PaddedJets(TRIAL_FEATURE_SIZE * noise(BLOCK_LANES, TRIAL_SLOTS, network.features), counts)

    expected = trial(jets)
    blocks = unsorted_blocks(jets, lanes)
    try:
        runner = twin(trial)
        found = runner(blocks)
    except (AttributeError, ValueError):  # the network has other parts than the twin knows
        return False
    without_torch = runner.few_jets(blocks)
    return _is_close(found, expected) and (
        without_torch is None or _is_close(torch.from_numpy(without_torch), expected[0])
    )


def _is_close(found: torch.Tensor, expected: torch.Tensor) -> bool:
    difference = (found - expected).abs().amax(-1) / (1 + expected.abs().amax(-1))
    return not difference.nanmedian() > TRIAL_TOLERANCE
