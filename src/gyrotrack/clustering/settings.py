"""All that a preset of `gyrotrack clusters` sets."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec

from gyrotrack.clustering.graph.graphs import Count, GraphSettings, Share
from gyrotrack.clustering.graph.inputs import Inputs
from gyrotrack.clustering.networks.gnn import EdgeGNNSettings
from gyrotrack.clustering.networks.pivoted import PivotedSettings
from gyrotrack.clustering.search.trials import SearchSettings
from gyrotrack.core.errors import error_context
from gyrotrack.core.schedule import WARM_UP
from gyrotrack.core.settings import Settings

JOB = "clusters"
ENDLESS = 1_000_000_000  # steps, where the clock ends training
Positive = Annotated[float, msgspec.Meta(gt=0)]
Amount = Annotated[float, msgspec.Meta(ge=0)]


class LossSettings(Settings, frozen=True):
    """The weights of the four losses, the focal exponent, and the contrastive loss's temperature."""

    edge: Amount = 1.0
    contrastive: Amount = 0.02
    mask: Amount = 0.3
    set_score: Amount = 0.1
    gamma: Amount = 0.0
    temperature: Annotated[float, msgspec.Meta(ge=0.02)] = 0.3


class Reduction(Settings, frozen=True):
    """Thins events of pile-up `source` to a μ between `low` and `high`, afresh each time that they are drawn.

    The upper bound slides from `low` to `high` over the first `slide` of training.
    """

    source: Positive = 200.0
    low: Positive = 2.0
    high: Positive = 20.0
    slide: Share = 0.0
    noise_share: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.05

    def __post_init__(self) -> None:
        if not self.low <= self.high <= self.source:
            raise ValueError("pile-ups must be in the order low, high, source")


class TrainingSettings(Settings, frozen=True):
    """Training ends after `steps` or, if set, `minutes`. A step takes events until it has `batch_edges`.

    An event with more than `patch_clusters` gives only a patch of that many.
    The Transformer joins in once the edge AUC passes `auc_gate`, or after the share `gate_latest` at most.
    """

    steps: Count = 4000
    minutes: Positive | None = None
    batch_edges: Count = 20_000
    patch_clusters: Count | None = None
    learning_rate: Positive = 3e-3
    final_learning_rate: Amount = 0.0
    cycles: Count = 1
    weight_decay: Amount = 1e-2
    mixed_precision: bool = False
    auc_gate: Share = 0.95
    gate_latest: Annotated[float, msgspec.Meta(ge=0, le=0.9)] = 0.2
    graph_share: Share = 0.25
    validation_share: Share = 0.1
    validation_edges: Count = 500_000
    records: Count = 20
    tune_cuts: bool = True
    reduction: Reduction | None = None

    def rate(self, done: float) -> float:
        """A warm-up, under a cosine that falls to the final rate `cycles` times and rises again in between."""
        wave = 0.5 + 0.5 * math.cos(math.pi * done * (2 * self.cycles - 1))
        rate = self.final_learning_rate + (self.learning_rate - self.final_learning_rate) * wave
        return rate * min(done * self.cycles / WARM_UP, 1)


class ClustererSettings(Settings, frozen=True):
    inputs: Inputs = Inputs()
    graph: GraphSettings = GraphSettings()
    gnn: EdgeGNNSettings = EdgeGNNSettings()
    transformer: PivotedSettings = PivotedSettings()
    search: SearchSettings = SearchSettings()
    loss: LossSettings = LossSettings()
    training: TrainingSettings = TrainingSettings()

    def adjusted(
        self, inputs: Mapping[str, Sequence[str]], steps: int | None = None, minutes: float | None = None
    ) -> "ClustererSettings":
        """With a caller's `inputs` over the preset's. Training for some `minutes` alone uses all of them."""
        plain = msgspec.to_builtins(self)
        plain["inputs"] |= {
            role: [name.strip() for name in names.split(",") if name]
            if isinstance(names, str)
            else list(names)
            for role, names in inputs.items()
        }
        if steps is not None or minutes is not None:
            plain["training"] |= {"steps": ENDLESS if steps is None else steps, "minutes": minutes}
        with error_context("settings", msgspec.ValidationError):
            return msgspec.convert(plain, ClustererSettings)
