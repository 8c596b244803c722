"""Everything that decides how a tagger is trained. `presets/jets/default.toml` explains each setting."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from gyrotrack.core.errors import error_context
from gyrotrack.core.model_folders import load_model, model_origin
from gyrotrack.core.settings import Count, NotNegative, Positive, Schedule, Settings, load_preset
from gyrotrack.geometry import Signature
from gyrotrack.jets.analysis.arguments import as_list
from gyrotrack.jets.features import TaggerInputs
from gyrotrack.jets.networks.network import Architecture
from gyrotrack.jets.tagger import TaggerCard

# The schedule of Woodward et al. 2024, section 5.
PLATEAU = 0.3  # the share of the steps at the full rate
FINAL_RATE = 0.01  # the share of that rate at the end
FINE_TUNING_RATE = 0.1  # times the preset's rate; on simulated jets, 0.03 to 0.3 give AUCs within 0.002

Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]


class TaggerSchedule(Schedule, frozen=True):
    """How long and how fast a tagger learns, and what its loss holds beside the cross-entropy."""

    steps: Count = 5000
    batch: Count = 1024
    learning_rate: Positive = 4e-2
    weight_decay: NotNegative = 0.0
    betas: tuple[Fraction, Fraction] = (0.9, 0.98)
    decay: Literal["cosine", "plateau"] = "cosine"
    clip: bool = True
    patience: Annotated[int, msgspec.Meta(ge=0)] = 0
    decorrelate: Literal["", "mass"] = ""
    decorrelation: NotNegative = 0.3
    regression: Positive = 0.3

    def rate(self, step: int) -> float:
        if self.decay == "cosine":
            return super().rate(step)
        decayed = max(0, (step / self.steps - PLATEAU) / (1 - PLATEAU))
        return self.learning_rate * FINAL_RATE**decayed


class Split(Settings, frozen=True):
    """Each class's share for validation, and again for the test; and the most jets used per class."""

    held_out: Annotated[float, msgspec.Meta(gt=0, lt=0.5)] = 0.15
    max_held_out: Count = 100_000
    max_training: Count = 2_500_000


class TaggerSettings(Settings, frozen=True):
    """How a tagger is built and trained. `TaggerSettings.choose` makes these from a preset.

    Parameters
    ----------
    seeds
        How many networks train at once. The best on validation jets is kept.
    inputs
        How many particles of each jet the network sees, and their features.
    architecture
        The kind of network, its geometries and its sizes.
    schedule
        The steps, the batch and the optimiser.
    split
        The shares of the jets for validation and for the test.
    start_from
        A tagger, by name or folder, whose weights the training starts from. Its architecture must be this one.

    Example
    -------
    >>> TaggerSettings(seeds=3).schedule.steps
    5000
    """

    seeds: Count = 10
    inputs: TaggerInputs = msgspec.field(default_factory=TaggerInputs)
    architecture: Architecture = Architecture()
    schedule: TaggerSchedule = TaggerSchedule()
    split: Split = Split()
    start_from: str = ""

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
        patience: int | None = None,
        particles: int | None = None,
        particle_id: bool = True,
        prongs: bool = False,
        features: Sequence[str] | str | None = None,
        jet_features: Sequence[str] | str | None = None,
        particle_weight: str | None = None,
        fixed_curvature: bool = False,
        budget: int | None = None,
        start_from: str | Path | None = None,
    ) -> "TaggerSettings":
        """A preset, with whichever of its settings are given here replaced.

        Parameters
        ----------
        preset
            default, paper, quick, large, transformer, jetclass, trigger, or a TOML file.
        geometry
            The particles' space, such as `H4` or `H4xS2xR2`.
        jet_geometry
            A space for the whole jet, or "none".
        decorrelate
            "mass" keeps the background's score independent of its mass.
        seeds
            How many networks train at once.
        steps
            How many batches they train on.
        patience
            Stop once no seed's validation loss has fallen for this many steps.
        particles
            The most that are used of each jet.
        particle_id
            False leaves out every feature that four-momenta alone do not give.
        prongs
            Add six features on the jet's first four prongs.
        features, jet_features
            Columns of your own as further inputs, with a value for each particle and for each jet. Training
            learns their scaling, and values may be missing.
        particle_weight
            A column, such as PUPPI's weight, that each particle's four-momentum is multiplied by.
        fixed_curvature
            Keep every curvature at its start, and do not learn it.
        budget
            For the `trigger` preset: the bit operations that a jet may cost. 0 leaves the network in floats.
        start_from
            A tagger to fine-tune, by name or folder. Its network and inputs take the place of the preset's, with
            one seed and a tenth of the learning rate.

        Returns
        -------
        The settings, for `train_tagger` or `scan_geometries`.

        Example
        -------
        >>> TaggerSettings.choose("quick", geometry="H8", seeds=4).architecture.name
        'H8'
        """
        base = load_preset("jets", preset, cls)
        if start_from := start_from or base.start_from:
            base = _fine_tuning(base, start_from)
        inputs = base.inputs if particle_id else base.inputs.without_particle_id()
        inputs = inputs.with_prongs() if prongs else inputs
        inputs = inputs.with_columns(as_list(features), as_list(jet_features), particle_weight)
        if fixed_curvature:
            base = replace(base, architecture=replace(base.architecture, learn_curvature=False))
        base = replace(base, architecture=_replace_given(base.architecture, bit_operations=budget))
        chosen = _replace_given(
            base.on(geometry or base.architecture.geometry, jet_geometry),
            seeds=seeds,
            inputs=_replace_given(inputs, particles=particles),
            schedule=_replace_given(base.schedule, steps=steps, patience=patience, decorrelate=decorrelate),
        )
        return checked_settings(chosen)

    def on(self, geometry: str, jet_geometry: str | None = None) -> "TaggerSettings":
        """The same settings on another geometry.

        Parameters
        ----------
        geometry
            The particles' space, such as `H4xR4`.
        jet_geometry
            The jet's space, or "" or "none" for none. By default it stays.

        Returns
        -------
        New settings, with both geometries in their usual spelling.

        Example
        -------
        >>> TaggerSettings().on("h4 x r4", "H2").architecture.name
        'H4xR4-H2'
        """
        jet = self.architecture.jet_geometry if jet_geometry is None else jet_geometry
        architecture = replace(
            self.architecture,
            geometry=str(Signature.parse(geometry)),
            jet_geometry="" if jet.lower() in ("", "none") else str(Signature.parse(jet)),
        )
        return replace(self, architecture=architecture)


def checked_settings(settings: TaggerSettings | str | Path | None) -> TaggerSettings:
    """What a caller gave for settings, a preset's name included. Structs check their bounds only when decoded."""
    if settings is None or isinstance(settings, str | Path):
        return TaggerSettings.choose(settings or "default")
    with error_context("settings", msgspec.ValidationError, TypeError):
        return msgspec.convert(msgspec.to_builtins(settings), TaggerSettings)


def _fine_tuning(base: TaggerSettings, model: str | Path) -> TaggerSettings:
    """Copies that start from the same weights and see the same batches would all end the same, so one is enough."""
    card, _ = load_model(model, "jets", TaggerCard)
    avoid_rim = card.architecture.avoid_rim or base.architecture.avoid_rim  # it has no weights of its own
    return replace(
        base,
        seeds=1,
        inputs=card.inputs,
        architecture=replace(card.architecture, avoid_rim=avoid_rim),
        schedule=replace(base.schedule, learning_rate=FINE_TUNING_RATE * base.schedule.learning_rate),
        start_from=model_origin(model, "jets"),
    )


def _replace_given(settings: Any, **changes: object) -> Any:
    return replace(settings, **{name: value for name, value in changes.items() if value is not None})
