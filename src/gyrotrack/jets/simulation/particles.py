"""The particles of many events, as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

# PDG codes.
ELECTRON = 11
MUON = 13
PHOTON = 22
NEUTRAL_HADRON = 130
NEUTRINOS = (12, 14, 16)

IMPACT_COLUMNS = ("d0val", "d0err", "dzval", "dzerr")  # of `impact_mm`, under JetClass's names
SMALLEST_PT_GEV = 1e-12  # gives particles along the beam a large η, not an infinite one


@dataclass(frozen=True)
class ParticleArrays:
    """Every field has a row per particle. `species` is the PDG code without its sign.

    `vertex_mm` (particles, 3) is where each was made. `impact_mm` (particles, 4) is what the detector measures of a
    track: d0, its error, dz and its error; zero for the rest.
    """

    event: np.ndarray
    pt_gev: np.ndarray
    eta: np.ndarray
    phi: np.ndarray
    mass_gev: np.ndarray
    charge: np.ndarray
    species: np.ndarray
    vertex_mm: np.ndarray
    impact_mm: np.ndarray

    def __len__(self) -> int:
        return len(self.event)

    def __getitem__(self, rows: np.ndarray) -> "ParticleArrays":
        return ParticleArrays(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence["ParticleArrays"]) -> "ParticleArrays":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def energy_gev(self) -> np.ndarray:
        return np.hypot(self.pt_gev * np.cosh(self.eta), self.mass_gev)

    @property
    def four_momenta(self) -> np.ndarray:
        """(4, particles): px, py, pz and energy."""
        momentum = self.pt_gev * np.stack([np.cos(self.phi), np.sin(self.phi), np.sinh(self.eta)])
        return np.vstack([momentum, self.energy_gev])


def pt_eta_phi(px: np.ndarray, py: np.ndarray, pz: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    pt = np.hypot(px, py).clip(min=SMALLEST_PT_GEV)
    return pt, np.arcsinh(pz / pt), np.arctan2(py, px)
