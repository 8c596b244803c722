"""Networks from their settings."""

from collections.abc import Sequence

import torch

from gyrotrack.jets.features import TaggerInputs
from gyrotrack.jets.networks.mlp import PMMLP
from gyrotrack.jets.networks.network import Architecture, TaggerNetwork
from gyrotrack.jets.networks.transformer import PMTransformer


def build_network(
    settings: Architecture, inputs: TaggerInputs, classes: int, seeds: Sequence[int] = (0,)
) -> TaggerNetwork:
    """A copy for each seed, whose weights depend on it alone. Torch's generator is left as it was."""
    kind = PMTransformer if settings.network == "transformer" else PMMLP
    with torch.random.fork_rng(devices=[]):
        stacked = kind(settings, inputs, classes, len(seeds))
        for copy, seed in enumerate(seeds):
            torch.default_generator.manual_seed(seed)
            stacked.assign(kind(settings, inputs, classes).weights(0), copy)
    return stacked
