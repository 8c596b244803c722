"""Everything that decides how a tagger is trained. `presets/jets/default.toml` explains each setting."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from gyrotrack.core.errors import error_context
from gyrotrack.core.settings import Schedule, Settings, load_preset
from gyrotrack.geometry import Signature
from gyrotrack.jets.features import TaggerInputs
from gyrotrack.jets.networks.network import Architecture

Count = Annotated[int, msgspec.Meta(ge=1)]
Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]
PLATEAU, FINAL_RATE = 0.3, 0.01  # the paper's share of steps at the full rate, and where the rate ends


class TaggerSchedule(Schedule, frozen=True):
    steps: Count = 5000
    batch: Count = 1024
    learning_rate: Annotated[float, msgspec.Meta(gt=0)] = 4e-2
    weight_decay: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    betas: tuple[Fraction, Fraction] = (0.9, 0.98)
    decay: Literal["cosine", "plateau"] = "cosine"
    clip: bool = True
    decorrelate: Literal["", "mass"] = ""
    decorrelation: Annotated[float, msgspec.Meta(ge=0)] = 0.3

    def rate(self, step: int) -> float:
        if self.decay == "cosine":
            return super().rate(step)
        return self.learning_rate * FINAL_RATE ** max(0, (step / self.steps - PLATEAU) / (1 - PLATEAU))


class Split(Settings, frozen=True):
    """Each class's share for validation, and again for the test; and the most jets used per class."""

    held_out: Annotated[float, msgspec.Meta(gt=0, lt=0.5)] = 0.15
    max_held_out: Count = 100_000
    max_training: Count = 2_500_000


class TaggerSettings(Settings, frozen=True):
    seeds: Count = 10
    inputs: TaggerInputs = msgspec.field(default_factory=TaggerInputs)
    architecture: Architecture = Architecture()
    schedule: TaggerSchedule = TaggerSchedule()
    split: Split = Split()

    @classmethod
    def choose(
        cls,
        preset: str | Path = "default",
        *,
        geometry: str | None = None,
        jet_geometry: str | None = None,
        decorrelate: str | None = None,
        seeds: int | None = None,
        steps: int | None = None,
        particles: int | None = None,
        particle_id: bool = True,
    ) -> "TaggerSettings":
        """A preset by name or file, with whichever of its settings are given here replaced."""
        base = load_preset("jets", preset, cls)
        inputs = base.inputs if particle_id else base.inputs.without_particle_id()
        changes: dict[str, Any] = {"steps": steps, "decorrelate": decorrelate}
        chosen = replace(
            base.on(geometry or base.architecture.geometry, jet_geometry),
            seeds=base.seeds if seeds is None else seeds,
            inputs=inputs if particles is None else replace(inputs, particles=particles),
            schedule=replace(base.schedule, **{k: v for k, v in changes.items() if v is not None}),
        )
        with error_context("settings", msgspec.ValidationError):
            return msgspec.convert(msgspec.to_builtins(chosen), cls)

    def shortened(self, factor: int) -> "TaggerSettings":
        """The same schedule in fewer steps."""
        return replace(self, schedule=replace(self.schedule, steps=max(1, self.schedule.steps // factor)))

    def on(self, geometry: str, jet_geometry: str | None = None) -> "TaggerSettings":
        """The same settings on another geometry. A `jet_geometry` of "" or "none" means no jet-level space."""
        jet = self.architecture.jet_geometry if jet_geometry is None else jet_geometry
        jet = "" if jet.lower() in ("", "none") else str(Signature.parse(jet))
        return replace(
            self,
            architecture=replace(
                self.architecture, geometry=str(Signature.parse(geometry)), jet_geometry=jet
            ),
        )
