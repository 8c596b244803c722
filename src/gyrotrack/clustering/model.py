"""A trained clusterer's parts, and its `model.json`."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch

from gyrotrack.clustering.describing.anomalies import UsualClouds
from gyrotrack.clustering.describing.targets import ClusterTarget, TargetNetwork
from gyrotrack.clustering.graph.graphs import GraphMaker, under
from gyrotrack.clustering.graph.inputs import ColumnScaling
from gyrotrack.clustering.guard import CloudGuard
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.settings import JOB, ClustererSettings
from gyrotrack.core.errors import error_context
from gyrotrack.core.model_folders import load_model
from gyrotrack.core.torch_modes import plain_torch


class ClustererCard(msgspec.Struct, frozen=True):
    """`settings` name the input columns, and hold what training chose.

    `training` has the sizes of the splits and the validation figures, and `history` the learning curve.
    Folders of format 1 have no `guard`.
    """

    settings: ClustererSettings
    scaling: ColumnScaling
    training: dict[str, Any]
    history: dict[str, list[float]]
    guard: CloudGuard | None = None
    targets: tuple[ClusterTarget, ...] = ()

    def check_input(self, scaled: np.ndarray) -> None:
        """Refuse a cloud's distinct `scaled` (n, columns) points if the model does not suit them."""
        if self.guard:
            self.guard.check_input(self.settings.inputs, self.scaling, scaled)
        else:
            self.scaling.refuse_far_outside(self.settings.inputs, scaled)

    def check_answer(self, labels: np.ndarray, probability: np.ndarray) -> None:
        """Refuse the (n,) answer for those points if the model is unusually doubtful of it."""
        if self.guard:
            self.guard.check_answer(labels, probability)


class ClustererParts(NamedTuple):
    """What training makes, and a `Clusterer` applies."""

    card: ClustererCard
    maker: GraphMaker
    network: HyperTrack
    targets: TargetNetwork | None = None
    usual: UsualClouds | None = None

    def tensors(self) -> dict[str, torch.Tensor]:
        """As the model's folder holds them."""
        tensors = self.maker.tensors() | self.network.state_dict(prefix="network.")
        tensors |= self.targets.state_dict(prefix="targets.") if self.targets else {}
        return tensors | {
            f"usual.{name}": each for name, each in (self.usual._asdict() if self.usual else {}).items()
        }


@plain_torch()
def load_parts(model: str | Path) -> ClustererParts:
    """A folder or a shipped model, on the CPU."""
    card, tensors = load_model(model, JOB, ClustererCard)
    mismatch = f"{model}: its weights do not fit its settings"
    with (
        error_context(mismatch, TypeError, KeyError, RuntimeError, ValueError),
        torch.random.fork_rng(devices=[]),  # making a network draws its first weights
    ):
        card.settings.inputs.check()
        maker = GraphMaker.restore(card.settings.inputs, card.settings.graph, tensors)
        network = HyperTrack(card.settings)
        network.load_state_dict(under("network.", tensors))
        targets = None
        if card.targets:
            targets = TargetNetwork(card.settings, card.targets)
            targets.load_state_dict(under("targets.", tensors))
        usual = UsualClouds.restore(card.settings.inputs, under("usual.", tensors))
    return ClustererParts(card, maker, network, targets, usual)
