"""What a tagger knows of each particle, and how it is scaled.

Each formula here is the only one: the export runs it on tensors, and training and tagging compile it into their
loops (`kernels.lanes.lift`). It may therefore use only the methods of `kernels.tracing.Traced`.
To add a feature, give `KinematicFeatures` a field and `kinematic_features` a line.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.settings import Settings

MOMENTA = ("part_px", "part_py", "part_pz", "part_energy")
IMPACT = ("part_d0val", "part_d0err", "part_dzval", "part_dzerr")
PARTICLE_ID = {
    "charge": "part_charge",
    "charged_hadron": "part_isChargedHadron",
    "neutral_hadron": "part_isNeutralHadron",
    "photon": "part_isPhoton",
    "electron": "part_isElectron",
    "muon": "part_isMuon",
}

# The next two lie far outside physics in any unit, and keep every square within float32.
MAX_VALUE = 1e9  # anything larger counts as missing, as NaN does
MIN_MOMENTUM = 1e-6  # a particle or jet with less pT or energy is padding
# Particles with a missing value are left out, while that changes the jet this little.
MAX_LOST_PT_SHARE = 0.01

# Each of these is added in quadrature, so that a logarithm stays finite and smooth.
SOFT_MASS_GEV = 10.0  # rounding decides the mass of much lighter jets
SOFT_ANGLE = 0.005  # below a calorimeter's resolution; the angle of a particle to itself is 0
SOFT_ERROR_MM = 1e-3  # a tenth of the best track's; neutral particles have an error of 0
SOFT_KT_GEV = 0.1  # this one is simply added
MAX_SIGNIFICANCE = 100.0  # heavy flavours lie below it, and strange decays reach far beyond


class FourMomentum(NamedTuple):
    px: Tensor
    py: Tensor
    pz: Tensor
    energy: Tensor


class ImpactParameters(NamedTuple):
    """In mm. A value and its error are both 0 where nothing was measured."""

    d0: Tensor
    d0_error: Tensor
    dz: Tensor
    dz_error: Tensor


class WholeJet(NamedTuple):
    """From all of a jet's usable particles, also those too soft to enter the network."""

    px: Tensor
    py: Tensor
    pz: Tensor
    mass: Tensor
    particles: Tensor


class AxisOffset(NamedTuple):
    """From the jet's axis. As in JetClass, Δη is positive away from η = 0."""

    delta_eta: Tensor
    delta_phi: Tensor


class KinematicFeatures(NamedTuple):
    """The features that four-momenta alone give."""

    log_pt: Tensor
    log_energy: Tensor
    delta_eta: Tensor
    delta_phi: Tensor
    delta_r: Tensor
    log_pt_fraction: Tensor
    log_lead_angle: Tensor  # ln ΔR to the jet's hardest particle
    log_jet_mass: Tensor
    log_particles: Tensor


class DisplacementFeatures(NamedTuple):
    """The features that impact parameters give."""

    d0: Tensor
    dz: Tensor
    d0_significance: Tensor
    dz_significance: Tensor


class ProngFeatures(NamedTuple):
    """The first prong is the hardest particle. Each next one is that of the highest kT = pT ΔR to its nearest prong.

    All are centred and scaled to about ±0.5 already.
    """

    log_prong_angle_2: Tensor  # ln ΔR to the nearest of the first two prongs, as N-subjettiness sums it
    log_prong_angle_3: Tensor
    log_prong_angle_4: Tensor
    log_prong_kt_2: Tensor  # ln kT of the second prong, which is the same for the whole jet
    log_prong_kt_3: Tensor
    log_prong_kt_4: Tensor


FURTHER_PRONGS = 3
PRONGS = ProngFeatures._fields
FROM_MOMENTA = KinematicFeatures._fields
DISPLACEMENT = DisplacementFeatures._fields
DERIVED = (*FROM_MOMENTA, *DISPLACEMENT, *PRONGS)


def transverse_momentum(momentum: FourMomentum | WholeJet) -> Tensor:
    return (momentum.px * momentum.px + momentum.py * momentum.py).sqrt()


def direction(particle: FourMomentum, jet: WholeJet) -> AxisOffset:
    jet_pt = transverse_momentum(jet)
    cos, sin = jet.px / jet_pt, jet.py / jet_pt
    along = particle.px * cos + particle.py * sin
    across = particle.py * cos - particle.px * sin
    delta_eta = (particle.pz / transverse_momentum(particle)).asinh() - (jet.pz / jet_pt).asinh()
    return AxisOffset(delta_eta.where(jet.pz > 0, -delta_eta), across.atan2(along))


def log_angle(eta: Tensor, phi: Tensor, other_eta: Tensor, other_phi: Tensor) -> Tensor:
    """ln ΔR between two particles of one jet, from their Δη and Δφ."""
    return 0.5 * (squared_angle(eta, phi, other_eta, other_phi) + SOFT_ANGLE**2).log()


def kinematic_features(particle: FourMomentum, jet: WholeJet, hardest: AxisOffset) -> KinematicFeatures:
    pt = transverse_momentum(particle)
    delta_eta, delta_phi = direction(particle, jet)
    return KinematicFeatures(
        log_pt=pt.log(),
        log_energy=particle.energy.log(),
        delta_eta=delta_eta,
        delta_phi=delta_phi,
        delta_r=(delta_eta * delta_eta + delta_phi * delta_phi).sqrt(),
        log_pt_fraction=(pt / transverse_momentum(jet)).log(),
        log_lead_angle=log_angle(delta_eta, delta_phi, hardest.delta_eta, hardest.delta_phi),
        log_jet_mass=0.5 * (jet.mass * jet.mass + SOFT_MASS_GEV**2).log(),
        log_particles=jet.particles.clamp_min(1.0).log(),
    )


def squared_angle(eta: Tensor, phi: Tensor, other_eta: Tensor, other_phi: Tensor) -> Tensor:
    eta_gap, phi_gap = eta - other_eta, phi - other_phi
    return eta_gap * eta_gap + phi_gap * phi_gap


def prong_angle_feature(squared_angle: Tensor) -> Tensor:
    return 0.2 * (squared_angle + SOFT_ANGLE**2).log() + 1.1


def prong_kt_feature(squared_kt: Tensor) -> Tensor:
    return 0.4 * (squared_kt.sqrt() + SOFT_KT_GEV).log() - 0.4


def displacement_features(track: ImpactParameters, delta_phi: Tensor) -> DisplacementFeatures:
    """Both distances level off at 1 mm, and significances enter as logarithms.

    d0 is signed by the side of the jet's axis, so that a decay in flight along the axis makes it positive.
    """

    def log_significance(value: Tensor, error: Tensor) -> Tensor:
        squared = value * value / (error * error + SOFT_ERROR_MM**2)
        return 0.5 * (1 + squared.clamp_max(MAX_SIGNIFICANCE**2)).log()

    return DisplacementFeatures(
        d0=track.d0.where(delta_phi > 0, -track.d0) / (1 + track.d0 * track.d0).sqrt(),
        dz=track.dz.abs() / (1 + track.dz * track.dz).sqrt(),
        d0_significance=log_significance(track.d0, track.d0_error),
        dz_significance=log_significance(track.dz, track.dz_error),
    )


class FeatureScaling(Settings, frozen=True):
    """A built-in feature enters the network as (value − centre) × factor.

    With `column`, the feature is the user's own column of that name. Training then fills in all else: see
    `columns`. A jet is refused if it has a value outside `known`, or one that is missing where none was before.
    """

    centre: float = 0.0
    factor: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    column: Literal["", "particle", "jet"] = ""
    known: tuple[float, float] | None = None
    may_be_missing: bool = False


def _default_features() -> dict[str, FeatureScaling]:
    """The paper's ten, with a scaling chosen on simulated validation jets."""
    momentum = FeatureScaling(centre=3.0, factor=0.4)
    angle = FeatureScaling(factor=4.0)
    kinematic = {"log_pt": momentum, "log_energy": momentum, "delta_eta": angle, "delta_phi": angle}
    return kinematic | dict.fromkeys(PARTICLE_ID, FeatureScaling(factor=0.3))


class TaggerInputs(Settings, frozen=True, dict=True):
    """The `particles` of highest pT in each jet, and their `features` in order.

    `particle_weight` names a column, such as PUPPI's, that each four-momentum is first multiplied by. Particles
    below `min_pt_gev` then count as padding. The properties are cached, since a call for a single jet asks for most
    of them.
    """

    particles: Annotated[int, msgspec.Meta(ge=1)] = 20
    features: dict[str, FeatureScaling] = msgspec.field(default_factory=_default_features)
    particle_weight: str = ""
    min_pt_gev: Annotated[float, msgspec.Meta(ge=0)] = 0.1

    def __post_init__(self) -> None:
        known = [*DERIVED, *PARTICLE_ID]
        if not self.features or set(self._built_in) - set(known):
            raise GyrotrackError(
                f"features must be among {', '.join(known)}, or be marked as a column; "
                f"found {', '.join(self.features)}"
            )
        for name in self.own_columns:
            if name.lower().startswith("label_") or name.lower() == "jet_label":
                raise GyrotrackError(f"{name} is a label, and so cannot be an input")

    @cached_property
    def _built_in(self) -> list[str]:
        return [name for name, scaling in self.features.items() if not scaling.column]

    @cached_property
    def own_features(self) -> dict[str, FeatureScaling]:
        """Those that are columns of the user's."""
        return {name: scaling for name, scaling in self.features.items() if scaling.column}

    @cached_property
    def own_columns(self) -> list[str]:
        """What is read of the user's own: the features, and any weight."""
        return [*self.own_features, self.particle_weight] if self.particle_weight else list(self.own_features)

    @cached_property
    def identity(self) -> list[str]:
        """The features that need particle id."""
        return [name for name in self._built_in if name in PARTICLE_ID]

    @cached_property
    def displaced(self) -> bool:
        """Whether any feature needs impact parameters."""
        return any(name in DISPLACEMENT for name in self._built_in)

    @cached_property
    def has_prongs(self) -> bool:
        return any(name in PRONGS for name in self._built_in)

    @cached_property
    def standard_branches(self) -> list[str]:
        """What is read of JetClass's: the four-momentum, then any particle id, then any impact parameters."""
        impact = IMPACT if self.displaced else ()
        return [*MOMENTA, *(PARTICLE_ID[name] for name in self.identity), *impact]

    @cached_property
    def branches(self) -> list[str]:
        """All that is read for each particle: the `standard_branches`, then the user's own."""
        own = [name for name in self.own_columns if name not in self.jet_columns]
        return list(dict.fromkeys([*self.standard_branches, *own]))

    @cached_property
    def jet_columns(self) -> list[str]:
        """What is read for each jet."""
        return [name for name, scaling in self.features.items() if scaling.column == "jet"]

    @cached_property
    def positions(self) -> list[int]:
        """Where each feature stands among the DERIVED, followed by the `identity` and the `own_features`."""
        available = [*DERIVED, *self.identity, *self.own_features]
        position = {
            name: index for index, name in enumerate(available)
        }  # a column may have a built-in's name
        return [position[name] for name in self.features]

    @cached_property
    def scaling(self) -> np.ndarray:
        """(features, 2): centre and factor. Own features have been scaled by `columns` before this applies."""
        pairs = [(0, 1) if each.column else (each.centre, each.factor) for each in self.features.values()]
        return np.array(pairs, np.float32)

    def without_particle_id(self) -> "TaggerInputs":
        """Without the built-in features that four-momenta alone do not give."""
        kept = {
            name: each for name, each in self.features.items() if each.column or name in FROM_MOMENTA + PRONGS
        }
        return msgspec.structs.replace(self, features=kept)

    def with_prongs(self) -> "TaggerInputs":
        added = {name: FeatureScaling() for name in PRONGS if name not in self.features}
        return msgspec.structs.replace(self, features=self.features | added)

    def with_columns(
        self, particle: Sequence[str] = (), jet: Sequence[str] = (), weight: str | None = None
    ) -> "TaggerInputs":
        """With these columns as further features, for each particle and for each jet, and with a particle weight."""
        features = dict(self.features)
        for kind, names in (("particle", particle), ("jet", jet)):
            for name in names:
                if name not in features:
                    features[name] = FeatureScaling(column=kind)  # type: ignore[arg-type]
                elif features[name].column != kind:
                    raise GyrotrackError(f"{name} is a feature already; read the column under another name")
        return TaggerInputs(
            particles=self.particles,
            features=features,
            particle_weight=weight or self.particle_weight,
            min_pt_gev=self.min_pt_gev,
        )


@dataclass(frozen=True)
class PaddedJets:
    """Scaled `features` (jets, slots, f). A jet fills its first `counts` (jets,) slots; the rest are 0."""

    features: Tensor
    counts: Tensor

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: Tensor | slice) -> "PaddedJets":
        return PaddedJets(self.features[rows], self.counts[rows])
