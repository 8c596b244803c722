"""All that a preset of `gyrotrack clusters` sets."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec

from gyrotrack.clustering.graph.graphs import GraphSettings
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.networks.gnn import EdgeGNNSettings
from gyrotrack.clustering.networks.pivoted import PivotedSettings
from gyrotrack.clustering.search.trials import SearchSettings
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.settings import WARM_UP, Count, NotNegative, Positive, Settings, Share, load_preset

JOB = "clusters"
ENDLESS = 1_000_000_000  # steps, where the clock ends training

# Columns' names, as a sequence or with commas between them.
ColumnList = Sequence[str] | str
TargetKind = Literal["auto", "number", "class", "sum"]


class LossSettings(Settings, frozen=True):
    """The weights of the four losses, the focal exponent, and the contrastive loss's temperature."""

    edge: NotNegative = 1.0
    contrastive: NotNegative = 0.02
    mask: NotNegative = 0.3
    set_score: NotNegative = 0.1
    gamma: NotNegative = 0.0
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

    def draw_pileup(self, done: float, uniform: float) -> float:
        """A μ for when the share `done` of training is over, from a `uniform` random number between 0 and 1."""
        reached = min(done / self.slide, 1) if self.slide else 1
        return self.low + (self.high - self.low) * reached * uniform


class TrainingSettings(Settings, frozen=True):
    """Training ends after `steps` or, if set, `minutes`. A step takes events until it has `batch_edges`.

    An event with more than `patch_clusters` gives only a patch of that many, and likewise for `patch_points`.
    It ends early after `patience` of its `records` validations in a row have brought no gain.
    The Transformer joins in once the edge AUC passes `auc_gate`, or after the share `gate_latest` at most.
    """

    steps: Count = 4000
    minutes: Positive | None = None
    steps_after_sieve: Count | None = None
    batch_edges: Count = 20_000
    patch_clusters: Count | None = None
    patch_points: Count | None = None
    optimiser: Literal["adamw", "muon"] = "adamw"
    learning_rate: Positive = 3e-3
    final_learning_rate: NotNegative = 0.0
    cycles: Count = 1
    weight_decay: NotNegative = 1e-2
    mixed_precision: bool = False
    auc_gate: Share = 0.95
    gate_latest: Annotated[float, msgspec.Meta(ge=0, le=0.9)] = 0.2
    graph_share: Share = 0.25
    validation_share: Share = 0.1
    validation_edges: Count = 500_000
    records: Count = 20
    patience: Count | None = None
    tune_cuts: bool = True
    guard: bool = True
    find_symmetries: bool = False
    shrink_gnn: bool = False
    target_steps: Count = 3000
    reduction: Reduction | None = None

    @property
    def thinning(self) -> Reduction | None:
        """The `reduction`, unless it keeps events at their own pile-up and so only serves `--pileup`."""
        return self.reduction if self.reduction and self.reduction.low < self.reduction.source else None

    def rate(self, done: float) -> float:
        """The learning rate once the share `done` of training is over.

        It warms up under a cosine, which falls to the final rate `cycles` times and rises again in between.
        """
        wave = 0.5 + 0.5 * math.cos(math.pi * done * (2 * self.cycles - 1))
        rate = self.final_learning_rate + (self.learning_rate - self.final_learning_rate) * wave
        return rate * min(done * self.cycles / WARM_UP, 1)


class ClustererSettings(Settings, frozen=True):
    """Each field is one table of a preset."""

    inputs: ColumnRoles = ColumnRoles()
    graph: GraphSettings = GraphSettings()
    gnn: EdgeGNNSettings = EdgeGNNSettings()
    transformer: PivotedSettings = PivotedSettings()
    search: SearchSettings = SearchSettings()
    loss: LossSettings = LossSettings()
    training: TrainingSettings = TrainingSettings()
    targets: dict[str, TargetKind] = msgspec.field(default_factory=dict)

    @classmethod
    def choose(
        cls,
        preset: "str | Path | ClustererSettings" = "default",
        roles: Mapping[str, ColumnList | None] | None = None,
        steps: int | None = None,
        minutes: float | None = None,
        targets: ColumnList | None = None,
    ) -> "ClustererSettings":
        """A preset with a caller's choices over its own. Training for some `minutes` alone uses all of them."""
        if not isinstance(preset, ClustererSettings):
            preset = load_preset(JOB, preset, cls)
        tables = msgspec.to_builtins(preset)
        for role, names in (roles or {}).items():
            if names is not None:
                tables["inputs"][role] = _listed(names)
        inputs = tables["inputs"]
        inputs["features"] = [
            *inputs["features"],
            *(name for name in inputs["optional"] if name not in inputs["features"]),
        ]
        if targets:
            parts = (text.partition("=") for text in _listed(targets))
            tables["targets"] = {name.strip(): kind.strip() or "auto" for name, _, kind in parts}
            if wrong := set(tables["targets"].values()) - set(get_args(TargetKind)):
                raise GyrotrackError(f"a target is a number, a class or a sum, and no {wrong.pop()}")
        if steps is not None or minutes is not None:
            tables["training"] |= {"steps": ENDLESS if steps is None else steps, "minutes": minutes}
            tables["training"]["steps_after_sieve"] = None
        with error_context("settings", msgspec.ValidationError):
            return msgspec.convert(tables, cls)


def _listed(names: ColumnList) -> list[str]:
    return (
        [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else list(names)
    )
