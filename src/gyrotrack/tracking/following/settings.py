"""What a preset may set of the general pass. `docs/tracks-settings.md` explains each key."""

from typing import Annotated

import msgspec

from gyrotrack.core.settings import Count, Positive, Schedule, Settings, Share

MAX_REMERGES = 10
Direction = tuple[float, float, float]


class DetectorSettings(Settings, frozen=True):
    """Each of these is learned from the training events, unless it is set."""

    layered: bool | None = None
    has_field: bool | None = None
    field_axis: Direction | None = None
    has_beam: bool | None = None
    axis: Direction | None = None
    origin_mm: Direction | None = None
    rotation_symmetry: bool | None = None
    mirror_symmetry: bool | None = None
    step_mm: Positive | None = None
    voxels: Annotated[int, msgspec.Meta(ge=2, le=1 << 15)] | None = None


class SweepSettings(Settings, frozen=True):
    """`pointing` and `timing` are the shares of the true steps that the window for a seed's partners lets through."""

    pointing: Share = 1.0
    timing: Share = 0.999
    link_price: Positive = 3e-4
    link_budget: Positive = 300.0
    partners: Count = 5
    partner_price: Share = 0.002
    sure: Share = 0.88


class ForwardingSettings(Settings, frozen=True):
    """The quick search. A graph search is trained too, unless this one's merit for each particle is `enough`."""

    tried: bool = True
    enough: Share = 0.995
    link_price: Positive = 3e-4
    link_budget: Positive = 300.0
    window_efficiency: Share = 0.997
    step: Share | None = None
    real: Share | None = None
    sweeps: Annotated[tuple[SweepSettings, ...], msgspec.Meta(min_length=1)] = (
        SweepSettings(pointing=0.9, timing=0.95, link_price=5e-3, partners=2, partner_price=0.05, sure=0.97),
        SweepSettings(),
    )


class FollowerSettings(Settings, frozen=True):
    """A price is the least probability for which a stage keeps a candidate. A budget counts them for each hit."""

    after_rounds: bool = True  # if not, it serves only a detector that has no layers
    forwarding: ForwardingSettings = ForwardingSettings()
    voxel_price: Positive = 1e-4
    doublet_price: Positive = 3e-4
    triplet_price: Positive = 3e-3
    pair_budget: Positive = 150.0
    doublet_budget: Positive = 20.0
    gated_budget: Positive = 60.0
    triplet_budget: Positive = 6.0
    gate_efficiency: Share = 0.9994
    doublet_hidden: tuple[Count, ...] = (32, 16)
    triplet_hidden: tuple[Count, ...] = (32, 32)
    gnn_width: Annotated[int, msgspec.Meta(ge=8, multiple_of=8)] = 32
    gnn_hidden: Count = 48
    gnn_layers: Count = 3
    scorer_hidden: tuple[Count, ...] = (64, 48)
    merge_rounds: Count = 3
    chain: Share = 0.93
    seed: Share = 0.35
    split: Share = 0.85
    remerges: Annotated[int, msgspec.Meta(ge=0, le=MAX_REMERGES)] | None = None
    join: Share | None = None
    member: Share | None = None
    real: Share | None = None
    max_hits: Count = 1_500_000
    filters: Schedule = Schedule(steps=3000, batch=2048, learning_rate=1e-2)
    gnn: Schedule = Schedule(steps=4000, batch=3072, learning_rate=6e-3)
    scorers: Schedule = Schedule(steps=6000, batch=1024, learning_rate=6e-3, weight_decay=0.03)
