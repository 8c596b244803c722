"""Networks from their settings. To add one, subclass `TaggerNetwork` and name it in NETWORKS."""

from collections.abc import Callable, Sequence

import torch

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.jets.features import TaggerInputs
from gyrotrack.jets.networks.mlp import PMMLP
from gyrotrack.jets.networks.network import Architecture, TaggerNetwork
from gyrotrack.jets.networks.transformer import PMTransformer
from gyrotrack.jets.trigger.network import FixedPointNetwork, TriggerNetwork

# By the setting `architecture.network`. Each is called with the settings, inputs, classes and copies.
NETWORKS: dict[str, Callable[[Architecture, TaggerInputs, int, int], TaggerNetwork]] = {
    "mlp": PMMLP,
    "transformer": PMTransformer,
    "trigger": TriggerNetwork,
}


def build_network(
    settings: Architecture, inputs: TaggerInputs, classes: int, seeds: Sequence[int] = (0,)
) -> TaggerNetwork:
    """A copy for each seed, whose weights depend on it alone. Torch's generator is left as it was."""
    if settings.network not in NETWORKS:
        raise GyrotrackError(f"there is no network {settings.network!r}; use {' or '.join(NETWORKS)}")
    build = NETWORKS[settings.network]
    with torch.random.fork_rng(devices=[]):
        stacked = build(settings, inputs, classes, len(seeds))
        if settings.bit_operations and not isinstance(stacked, FixedPointNetwork):
            raise GyrotrackError(
                f"a {settings.network} is not in fixed point, so it takes no budget; use the trigger preset"
            )
        for copy, seed in enumerate(seeds):
            torch.default_generator.manual_seed(seed)
            stacked.assign(build(settings, inputs, classes, 1).weights(0), copy)
    return stacked
