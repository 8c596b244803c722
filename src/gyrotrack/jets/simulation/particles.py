"""The particles of many events, as flat arrays."""

from dataclasses import dataclass, fields

import numpy as np

ELECTRON, MUON, PHOTON, NEUTRAL_HADRON = 11, 13, 22, 130  # PDG codes
NEUTRINOS = (12, 14, 16)


@dataclass(frozen=True)
class Particles:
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

    def __getitem__(self, rows: np.ndarray) -> "Particles":
        return Particles(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: "Particles") -> "Particles":
        return Particles(*(np.r_[getattr(self, f.name), getattr(other, f.name)] for f in fields(self)))

    @property
    def energy_gev(self) -> np.ndarray:
        return np.hypot(self.pt_gev * np.cosh(self.eta), self.mass_gev)

    @property
    def four_momenta(self) -> np.ndarray:
        """(4, particles): px, py, pz and energy."""
        transverse = self.pt_gev * np.stack([np.cos(self.phi), np.sin(self.phi), np.sinh(self.eta)])
        return np.vstack([transverse, self.energy_gev])


def cylindrical(px: np.ndarray, py: np.ndarray, pz: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """pT, η and φ. Particles along the beam get a large η, not an infinite one."""
    pt = np.hypot(px, py).clip(min=1e-12)
    return pt, np.arcsinh(pz / pt), np.arctan2(py, px)


def wrapped(angle: np.ndarray) -> np.ndarray:
    """The same angle in [−π, π)."""
    return np.remainder(angle + np.pi, 2 * np.pi) - np.pi
