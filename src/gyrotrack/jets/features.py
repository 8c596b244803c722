"""What a tagger knows of each particle, and how it is scaled."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from torch import Tensor

from gyrotrack.core.settings import Settings

MOMENTA = ("part_px", "part_py", "part_pz", "part_energy")
KINEMATICS = ("log_pt", "log_energy", "delta_eta", "delta_phi", "delta_r", "log_pt_fraction")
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


class Scaling(Settings, frozen=True):
    """A feature enters the network as (value − centre) × factor."""

    centre: float = 0.0
    factor: Annotated[float, msgspec.Meta(gt=0)] = 1.0


def _default_features() -> dict[str, Scaling]:
    """The paper's ten, with a scaling chosen on simulated validation jets."""
    momentum, angle = Scaling(centre=3.0, factor=0.4), Scaling(factor=4.0)
    kinematics = {"log_pt": momentum, "log_energy": momentum, "delta_eta": angle, "delta_phi": angle}
    return kinematics | dict.fromkeys(PARTICLE_ID, Scaling(factor=0.3))


class Inputs(Settings, frozen=True):
    """The `particles` of highest pT in each jet, and their `features` in order."""

    particles: Annotated[int, msgspec.Meta(ge=1)] = 20
    features: dict[str, Scaling] = msgspec.field(default_factory=_default_features)

    def __post_init__(self) -> None:
        known = [*KINEMATICS, *PARTICLE_ID]
        if not self.features or set(self.features) - set(known):
            raise ValueError(f"features must be among {', '.join(known)}; found {', '.join(self.features)}")

    @property
    def identity(self) -> list[str]:
        """The features that need particle id."""
        return [name for name in self.features if name in PARTICLE_ID]

    @property
    def branches(self) -> list[str]:
        return [*MOMENTA, *(PARTICLE_ID[name] for name in self.identity)]

    @property
    def picks(self) -> list[int]:
        """Where each feature stands among the KINEMATICS, followed by the `identity` branches."""
        available = [*KINEMATICS, *self.identity]
        return [available.index(name) for name in self.features]

    @property
    def scaling(self) -> np.ndarray:
        """(features, 2): centre and factor."""
        return np.array([(each.centre, each.factor) for each in self.features.values()], np.float32)

    def without_particle_id(self) -> "Inputs":
        kept = {name: scaling for name, scaling in self.features.items() if name not in PARTICLE_ID}
        return Inputs(particles=self.particles, features=kept)


@dataclass(frozen=True)
class Clouds:
    """Scaled `features` (jets, slots, f). A jet fills its first `counts` (jets,) slots; the rest are 0."""

    features: Tensor
    counts: Tensor

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: Tensor | slice) -> "Clouds":
        return Clouds(self.features[rows], self.counts[rows])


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
