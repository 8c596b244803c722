"""Training a fixed-point network down to its budget of bit operations."""

import math

import torch
from torch import Tensor

from gyrotrack.jets.trigger.network import FixedPointNetwork
from gyrotrack.training.hooks import Hook

SHRINKING_STEPS = 0.6  # the share of the steps in which the allowance falls; the rest recover from that
AIM = 0.97  # of the budget; the cost settles about a percent above what it is pulled towards
STIFFNESS = 8.0  # of the penalty on (ln cost − ln allowance)²


class BitBudget(Hook):
    """An allowance that falls geometrically, from the network's first cost to its budget.

    A network that had to meet the budget from its first step would prune weights before it knew which matter.
    """

    def __init__(self, network: FixedPointNetwork, steps: int) -> None:
        self._network = network
        self._steps = steps
        self._budget = network.settings.bit_operations
        self._last = math.log(AIM * self._budget)
        self._first = self._cost().detach().log().clamp_min(self._last)
        self._log_allowance = self._first.clone()

    def _cost(self) -> Tensor:
        cost = self._network.bit_operations()
        assert cost is not None
        return cost.clamp_min(1)

    def state(self) -> dict[str, Tensor]:
        return {"log_allowance": self._log_allowance}

    def shared_state(self) -> dict[str, Tensor]:
        return self.state()

    def after_step(self, step: int, loss: Tensor) -> bool:
        done = min(1, step / (SHRINKING_STEPS * self._steps))
        self._log_allowance.copy_(self._first + done * (self._last - self._first))
        return False

    def penalty(self) -> Tensor:
        """(copies,), for the loss of the batch that the network was last given."""
        return (
            STIFFNESS
            * (self._network.last_bit_operations.clamp_min(1).log() - self._log_allowance).relu().square()
        )

    def excess(self) -> Tensor:
        """(copies,), for the validation loss: over 1 above the budget, so that any step within it is preferred."""
        ratio = self._cost() / self._budget
        return torch.where(ratio > 1, 1 + ratio.log(), 0)
