"""A trained model's parts, and its `model.json`."""

from typing import Any, NamedTuple

import msgspec

from gyrotrack.clustering.graph.graphs import GraphMaker
from gyrotrack.clustering.graph.inputs import Scaling
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.settings import ClustererSettings


class Card(msgspec.Struct, frozen=True):
    """`settings` name the input columns, and hold what training chose. `history` is its learning curve."""

    settings: ClustererSettings
    scaling: Scaling
    training: dict[str, Any]
    history: dict[str, list[float]]


class Model(NamedTuple):
    card: Card
    maker: GraphMaker
    network: HyperTrack
