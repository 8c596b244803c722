"""A network of one hidden layer that answers for one candidate at a time, inside a kernel.

Each of the search's choices depends on the one before, so there is no table of rows to hand to `nn.mlp`. Here the
lanes hold the hidden units. The inputs that all candidates have in common, the *context*, are summed only once.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.kernels.launch import Array, float32, kernel
from gyrotrack.kernels.simd import LANES, load, maximum, splat, store
from gyrotrack.nn.mlp import MLP
from gyrotrack.tracking.following.forwarding.lanes import sum_of_lanes

HIDDEN = 32

# The rows of a network's table of weights. A row for each input follows, the context's first.
OUTPUT_BIAS = 0
OUTPUT = 1
BIAS = 2
INPUTS = 3

LOGGED_HITS = 4


class CandidateLog(NamedTuple):
    """For training: each row of the `table` has `LOGGED_HITS` hits and then the inputs. `count` (1,) are filled."""

    table: Array
    count: Array

    @classmethod
    def of(cls, rows: int, inputs: int) -> "CandidateLog":
        return cls(torch.empty(rows, LOGGED_HITS + inputs), torch.zeros(1, dtype=torch.int64))


def weights_of(network: MLP) -> Tensor:
    """(INPUTS + inputs, HIDDEN)."""
    (matrix, bias), (output, output_bias) = network._weights()
    return torch.cat([output_bias.expand(1, HIDDEN), output, bias[None], matrix.T]).detach()


@kernel
def set_context(sums: Array, weights: Array, context: tuple) -> None:
    for unit in range(0, HIDDEN, LANES):
        bias = load(weights, BIAS * HIDDEN + unit, LANES)
        store(sums, unit, LANES, _with_inputs(bias, weights, INPUTS * HIDDEN + unit, context))


@kernel
def answer(sums: Array, weights: Array, context: tuple, own: tuple) -> float:
    """The logit of a candidate with these inputs of its `own`, given the `sums` of the context."""
    total = splat(0.0)
    for unit in range(0, HIDDEN, LANES):
        at = (INPUTS + len(context)) * HIDDEN + unit
        hidden = maximum(_with_inputs(load(sums, unit, LANES), weights, at, own), splat(0.0))
        total = total + hidden * load(weights, OUTPUT * HIDDEN + unit, LANES)
    return sum_of_lanes(total) + weights[OUTPUT_BIAS, 0]


@kernel
def _with_inputs(even: Array, weights: Array, at: int, inputs: tuple) -> Array:
    """There is an even number of inputs. They go to two sums, of which neither waits for the other."""
    odd = splat(0.0)
    for k in range(0, len(inputs), 2):
        even = even + splat(inputs[k]) * load(weights, at + k * HIDDEN, LANES)
        odd = odd + splat(inputs[k + 1]) * load(weights, at + (k + 1) * HIDDEN, LANES)
    return even + odd


@kernel
def record(log: CandidateLog, hits: tuple, context: tuple, own: tuple) -> None:
    """If there is room, as there is only in training."""
    if log.count[0] < len(log.table):
        row = log.count[0]
        for k in range(LOGGED_HITS):
            log.table[row, k] = float32(hits[k])
        for k in range(len(context)):
            log.table[row, LOGGED_HITS + k] = context[k]
        for k in range(len(own)):
            log.table[row, LOGGED_HITS + len(context) + k] = own[k]
        log.count[0] = row + 1
