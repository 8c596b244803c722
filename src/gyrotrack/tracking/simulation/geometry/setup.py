"""What a table of modules does not say: the beam, the field's shape, the sensors and passive material.

`docs/tracks-simulate.md` explains each key.
"""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, structs

from gyrotrack.core.settings import Settings, load_preset
from gyrotrack.tracking.simulation.geometry.matter import MASS_GEV

FAR_MM = 1e6
Coordinate = Annotated[float, Meta(ge=-FAR_MM, le=FAR_MM)]
Vector = tuple[Coordinate, Coordinate, Coordinate]
Length = Annotated[float, Meta(gt=0, le=FAR_MM)]
Width = Annotated[float, Meta(ge=0, le=FAR_MM)]
RadiationLengths = Annotated[float, Meta(ge=0, le=100)]
Rate = Annotated[float, Meta(ge=0, le=0.9)]
Momentum = Annotated[float, Meta(ge=1e-3, le=1e5)]


class BeamSetup(Settings, frozen=True):
    """Where particles start, and which of the collisions' are followed."""

    position_mm: Vector = (0.0, 0.0, 0.0)
    width_mm: Width = 0.015
    min_pt_gev: Annotated[float, Meta(ge=0, le=10)] = 0.03
    max_eta: Annotated[float, Meta(gt=0, le=10)] = 5.0


class GunSetup(Settings, frozen=True):
    """In place of collisions: particles along +z, whose momenta are spread evenly in their logarithm."""

    particles: Annotated[float, Meta(gt=0, le=50_000)] = 20.0
    momentum_gev: tuple[Momentum, Momentum] = (1.0, 10.0)
    divergence_rad: Annotated[float, Meta(ge=0, le=10)] = 0.001
    types: Annotated[tuple[int, ...], Meta(min_length=1)] = (211, -211)

    def __post_init__(self) -> None:
        if unknown := {abs(pdg) for pdg in self.types} - MASS_GEV.keys():
            raise ValueError(
                f"there is no type {min(unknown)}; use {', '.join(map(str, MASS_GEV))}, with either sign"
            )


class FieldSetup(Settings, frozen=True, tag_field="kind"):
    """The shape of the field. Its strength is one of the `Conditions`."""


class UniformField(FieldSetup, frozen=True, tag="uniform"):
    """Along z."""


class SolenoidField(FieldSetup, frozen=True, tag="solenoid"):
    radius_mm: Length
    length_mm: Length


class DipoleField(FieldSetup, frozen=True, tag="dipole"):
    """Along y. At each end it falls to nothing over a tenth of its length, and is halved at `z_mm`."""

    z_mm: tuple[Coordinate, Coordinate]

    def __post_init__(self) -> None:
        if self.z_mm[0] >= self.z_mm[1]:
            raise ValueError("z_mm must rise")


class MappedField(FieldSetup, frozen=True, tag="map"):
    """A table of x, y, z in mm and bx, by, bz in tesla, on a regular grid. It has its own strength."""

    file: str


class SensorSetup(Settings, frozen=True):
    """Changes to the modules of these `volumes` and `layers`, or of all. What is left out stays as it was."""

    volumes: tuple[int, ...] = ()
    layers: tuple[int, ...] = ()
    sigma_u_mm: Width | None = None
    sigma_v_mm: Width | None = None
    strip_mm: Annotated[float, Meta(ge=0)] | None = None
    separation_mm: Width | None = None
    radiation_lengths: RadiationLengths | None = None
    shift_mm: Vector = (0.0, 0.0, 0.0)


class TubeSetup(Settings, frozen=True):
    """A passive cylinder about the z axis."""

    radius_mm: Length
    radiation_lengths: RadiationLengths
    half_length_mm: Length = FAR_MM


class Setup(Settings, frozen=True):
    noise_share: Rate = 0.05
    outlier_share: Rate = 0.02
    beam: BeamSetup = BeamSetup()
    gun: GunSetup | None = None
    field: UniformField | SolenoidField | DipoleField | MappedField = msgspec.field(
        default_factory=UniformField
    )
    sensors: tuple[SensorSetup, ...] = ()
    tubes: tuple[TubeSetup, ...] = ()


def load_setup(setup: str | Path | None) -> Setup:
    """A shipped one by its name, a TOML file, or the defaults. A field map is sought beside the file."""
    if setup is None:
        return Setup()
    loaded = load_preset("setups", setup, Setup)
    if isinstance(loaded.field, MappedField):
        return structs.replace(loaded, field=MappedField(str(Path(setup).parent / loaded.field.file)))
    return loaded
