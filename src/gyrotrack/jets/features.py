"""What a tagger knows of each particle, and how it is scaled."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from torch import Tensor

from gyrotrack.core.settings import Settings

MOMENTA = ("part_px", "part_py", "part_pz", "part_energy")
KINEMATICS = ("log_pt", "log_energy", "delta_eta", "delta_phi", "delta_r", "log_pt_fraction")
WHOLE_JET = ("log_jet_mass", "log_particles")  # the same for all particles of a jet
DISPLACEMENT = ("d0", "dz", "d0_significance", "dz_significance")
FROM_MOMENTA = (*KINEMATICS, *WHOLE_JET, "log_lead_angle")  # the last is to the jet's hardest particle
DERIVED = (*FROM_MOMENTA, *DISPLACEMENT)
IMPACT = ("part_d0val", "part_d0err", "part_dzval", "part_dzerr")  # in mm
PAIR_INPUTS = ("log_pt", "delta_eta", "delta_phi")  # what the pairs' features are made from
PAIR_FEATURES = 4
PARTICLE_ID = {
    "charge": "part_charge",
    "charged_hadron": "part_isChargedHadron",
    "neutral_hadron": "part_isNeutralHadron",
    "photon": "part_isPhoton",
    "electron": "part_isElectron",
    "muon": "part_isMuon",
}
# A usable particle has all values below the first, and pT and energy above the second. Both lie far outside
# physics in any unit, and keep every square within float32.
MAX_VALUE, MIN_MOMENTUM = 1e9, 1e-6
SOFT_MASS_GEV = 10.0  # added in quadrature, since rounding decides the mass of much lighter jets
SOFT_ANGLE = 0.005  # likewise to the angle of a pair, which is 0 for a particle and itself
SOFT_ERROR_MM = 1e-3  # and to an impact parameter's error, which is 0 for neutral particles
MAX_SIGNIFICANCE = 100.0  # heavy flavours lie below it, and strange decays reach far beyond


class FeatureScaling(Settings, frozen=True):
    """A feature enters the network as (value − centre) × factor."""

    centre: float = 0.0
    factor: Annotated[float, msgspec.Meta(gt=0)] = 1.0


def _default_features() -> dict[str, FeatureScaling]:
    """The paper's ten, with a scaling chosen on simulated validation jets."""
    momentum, angle = FeatureScaling(centre=3.0, factor=0.4), FeatureScaling(factor=4.0)
    kinematics = {"log_pt": momentum, "log_energy": momentum, "delta_eta": angle, "delta_phi": angle}
    return kinematics | dict.fromkeys(PARTICLE_ID, FeatureScaling(factor=0.3))


class TaggerInputs(Settings, frozen=True):
    """The `particles` of highest pT in each jet, and their `features` in order."""

    particles: Annotated[int, msgspec.Meta(ge=1)] = 20
    features: dict[str, FeatureScaling] = msgspec.field(default_factory=_default_features)

    def __post_init__(self) -> None:
        known = [*DERIVED, *PARTICLE_ID]
        if not self.features or set(self.features) - set(known):
            raise ValueError(f"features must be among {', '.join(known)}; found {', '.join(self.features)}")

    @property
    def identity(self) -> list[str]:
        """The features that need particle id."""
        return [name for name in self.features if name in PARTICLE_ID]

    @property
    def displaced(self) -> bool:
        """Whether any feature needs impact parameters."""
        return any(name in DISPLACEMENT for name in self.features)

    @property
    def branches(self) -> list[str]:
        return [*MOMENTA, *(PARTICLE_ID[name] for name in self.identity), *IMPACT * self.displaced]

    @property
    def picks(self) -> list[int]:
        """Where each feature stands among the DERIVED, followed by the `identity` branches."""
        available = [*DERIVED, *self.identity]
        return [available.index(name) for name in self.features]

    @property
    def scaling(self) -> np.ndarray:
        """(features, 2): centre and factor."""
        return np.array([(each.centre, each.factor) for each in self.features.values()], np.float32)

    def without_particle_id(self) -> "TaggerInputs":
        """With the features that four-momenta alone give."""
        kept = {name: scaling for name, scaling in self.features.items() if name in FROM_MOMENTA}
        return TaggerInputs(particles=self.particles, features=kept)


@dataclass(frozen=True)
class PaddedJets:
    """Scaled `features` (jets, slots, f). A jet fills its first `counts` (jets,) slots; the rest are 0."""

    features: Tensor
    counts: Tensor

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: Tensor | slice) -> "PaddedJets":
        return PaddedJets(self.features[rows], self.counts[rows])


def kinematics(
    px: Tensor, py: Tensor, pz: Tensor, energy: Tensor, jet_px: Tensor, jet_py: Tensor, jet_pz: Tensor
) -> tuple[Tensor, ...]:
    """The KINEMATICS of particles in jets. As in JetClass, Δη is positive away from η = 0."""
    pt, jet_pt = (px * px + py * py).sqrt(), (jet_px * jet_px + jet_py * jet_py).sqrt()
    cos, sin = jet_px / jet_pt, jet_py / jet_pt
    delta_phi = (py * cos - px * sin).atan2(px * cos + py * sin)
    delta_eta = (pz / pt).asinh() - (jet_pz / jet_pt).asinh()
    delta_r = (delta_eta * delta_eta + delta_phi * delta_phi).sqrt()
    return (
        pt.log(),
        energy.log(),
        delta_eta.where(jet_pz > 0, -delta_eta),
        delta_phi,
        delta_r,
        (pt / jet_pt).log(),
    )


def whole_jet(mass: Tensor, particles: Tensor) -> tuple[Tensor, ...]:
    """The WHOLE_JET features, from the mass and number of all usable particles."""
    return 0.5 * (mass * mass + SOFT_MASS_GEV**2).log(), particles.clamp_min(1.0).log()


def displacement(
    d0: Tensor, d0_error: Tensor, dz: Tensor, dz_error: Tensor, delta_phi: Tensor
) -> tuple[Tensor, ...]:
    """The DISPLACEMENT features. Both distances level off at 1 mm, and significances enter as logarithms.

    d0 is signed by the side of the jet's axis, so that a decay in flight along the axis makes it positive.
    """

    def significance(value: Tensor, error: Tensor) -> Tensor:
        squared = value * value / (error * error + SOFT_ERROR_MM**2)
        return 0.5 * (1 + squared.clamp_max(MAX_SIGNIFICANCE**2)).log()

    return (
        d0.where(delta_phi > 0, -d0) / (1 + d0 * d0).sqrt(),
        dz.abs() / (1 + dz * dz).sqrt(),
        significance(d0, d0_error),
        significance(dz, dz_error),
    )


def log_angle(eta: Tensor, phi: Tensor, other_eta: Tensor, other_phi: Tensor) -> Tensor:
    """ln ΔR between two particles of one jet, from their Δη and Δφ."""
    across, around = eta - other_eta, phi - other_phi
    return 0.5 * (across * across + around * around + SOFT_ANGLE**2).log()


def pair_features(
    log_pt: Tensor, eta: Tensor, phi: Tensor, other_log_pt: Tensor, other_eta: Tensor, other_phi: Tensor
) -> tuple[Tensor, ...]:
    """Particle Transformer's ln Δ, ln kT, z and ln m² (Qu, Li and Qian 2022), each scaled to about ±1.

    The mass is that of massless particles at a small angle. z is the first particle's share of the pair's pT,
    and enters as ln z / (1 − z), which also tells which of the two is the harder.
    """
    angle = log_angle(eta, phi, other_eta, other_phi)
    softer = -(-log_pt).clamp_min(-other_log_pt)
    return (
        angle + 2,
        0.7 * (angle + softer),
        0.5 * (log_pt - other_log_pt),
        0.4 * (log_pt + other_log_pt + 2 * angle),
    )
