"""Starting a training from a tagger's weights, although its classes or inputs may be others.

What the two networks share is copied. A new input, and any hidden unit that comes with it, starts with weights of
zero into the old units, so the network begins by answering as the tagger did. A new class keeps its random start.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.jets.features import TaggerInputs
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.tagger import Tagger

# The first layers of a PM-MLP and of a PM-Transformer, which have a column for each feature.
_INPUT_WEIGHTS = ("first.weight", "embed.weight")
# These have a column for each class. The last layer's other parameters have a row for each.
_CLASS_BIASES = ("output.bias", "output.bias.coordinates")

_Pairs = tuple[list[int], list[int]]  # places along an axis in the new network, and the same in the old


def start_from(
    network: TaggerNetwork,
    tagger: Tagger,
    classes: Sequence[str],
    inputs: TaggerInputs,
    targets: Sequence[str] = (),
) -> None:
    """Give every copy of `network`, which is for these `classes`, `inputs` and `targets`, the weights of `tagger`."""
    parent = tagger.card.architecture
    if replace(network.settings, avoid_rim=parent.avoid_rim, bit_operations=parent.bit_operations) != parent:
        raise GyrotrackError(
            f"fine-tuning keeps the model's network, which is a {parent.network} on "
            f"{parent.name}; give no geometry or architecture of your own"
        )
    features = _shared(list(inputs.features), list(tagger.card.inputs.features))
    outputs = _shared_classes(classes, tagger.classes)
    for new_place, old_place in zip(*_shared(targets, list(tagger.card.targets)), strict=True):
        for output in range(2):  # the value and its error
            outputs[0].append(len(classes) + 2 * new_place + output)
            outputs[1].append(len(tagger.classes) + 2 * old_place + output)
    old_weights = tagger.network.weights(0)
    for copy in range(network.copies):
        for name, new in network.weights(copy).items():
            old = old_weights[name].to(new.device)
            rows, columns = (_leading(*sizes) for sizes in zip(new.shape, old.shape, strict=True))
            if name.endswith(_INPUT_WEIGHTS):
                columns = features
            elif name in _CLASS_BIASES:
                columns = outputs
            elif name.startswith("output."):
                rows = outputs
            if name == "output.weight":
                new[len(classes) :] = 0  # a new target starts at its mean
            if name.endswith("weight"):
                new[rows[0]] = 0
            _copy(old, new, rows, columns)


def _leading(new: int, old: int) -> _Pairs:
    places = list(range(min(new, old)))
    return places, places


def _shared(new: Sequence[str], old: Sequence[str]) -> _Pairs:
    names = [name for name in new if name in old]
    return [new.index(name) for name in names], [old.index(name) for name in names]


def _shared_classes(new: Sequence[str], old: Sequence[str]) -> _Pairs:
    """By name. If as many are left on both sides, they are taken for the same classes under other names."""
    new_places, old_places = _shared(new, old)
    if len(new) == len(old):
        new_places += [place for place in range(len(new)) if place not in new_places]
        old_places += [place for place in range(len(old)) if place not in old_places]
    return new_places, old_places


def _copy(old: Tensor, new: Tensor, rows: _Pairs, columns: _Pairs) -> None:
    new[np.ix_(rows[0], columns[0])] = old[np.ix_(rows[1], columns[1])]
