"""A particle-flow detector: tracks, and the calorimeter energy that tracks do not explain.

Efficiencies, resolutions and cell sizes are those of JetClass's public Delphes card, with uniform cells. Impact
parameters follow the CMS tracker's resolutions (JINST 9 P10009, figure 14), as a constant and a scattering term.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gyrotrack.jets.simulation.particles import ELECTRON, MUON, NEUTRAL_HADRON, PHOTON, Particles, wrapped

BARREL_ETA, TRACKER_ETA, MIN_TRACK_PT_GEV = 1.5, 2.5, 0.1
GEV_PER_MM = 0.3e-3 * 3.8  # a track's pT over its radius, in 3.8 T
CURLING_PT_GEV = GEV_PER_MM * 1290 / 2  # softer tracks never reach the calorimeter at 1290 mm
D0_ERROR_MM, DZ_ERROR_MM, SCATTERING_MM_GEV = 0.010, 0.030, 0.085
SOFT_TRACK_PT_GEV = 1.7  # JetClass has half of its tracks at this pT; read off 100 of its top jets
# σ(pT)/pT = constant ⊕ slope · pT. Rows: hadron, electron, muon. Columns: |η| up to 0.5, 1.5 and 2.5.
_CONSTANT = np.array([[0.06, 0.10, 0.25], [0.03, 0.05, 0.15], [0.01, 0.015, 0.025]])
_SLOPE_PER_GEV = 1e-3 * np.array([[1.3, 1.7, 3.1], [1.3, 1.7, 3.1], [0.1, 0.15, 0.35]])


@dataclass(frozen=True)
class _Calorimeter:
    cell: float  # in η and in φ
    threshold_gev: float
    significance: float  # standard deviations that a deposit must reach
    resolution_gev: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of energy and |η|
    species: int  # what an unexplained deposit is taken for


def _electromagnetic_resolution(energy: np.ndarray, eta: np.ndarray) -> np.ndarray:
    material = np.where(eta <= BARREL_ETA, 1 + 0.64 * eta**2, 2.16 + 5.6 * (eta - 2) ** 2)
    return material * np.sqrt(0.008**2 * energy**2 + 0.11**2 * energy + 0.4**2)


def _hadronic_resolution(energy: np.ndarray, eta: np.ndarray) -> np.ndarray:
    return np.sqrt(0.05**2 * energy**2 + 1.5**2 * energy)


_ELECTROMAGNETIC = _Calorimeter(np.pi / 180, 0.5, 2.0, _electromagnetic_resolution, PHOTON)
_HADRONIC = _Calorimeter(np.pi / 36, 1.0, 1.0, _hadronic_resolution, NEUTRAL_HADRON)


def detect(particles: Particles, rng: np.random.Generator) -> Particles:
    """The particle-flow candidates that stable `particles` leave."""
    tracked = rng.random(len(particles.eta)) < _tracking_efficiency(particles)
    resolution = _tracking_resolution(particles)
    measured = replace(particles, pt_gev=_smeared(particles.pt_gev, resolution * particles.pt_gev, rng))
    track_energy = measured.energy_gev * tracked

    arrives = (particles.species != MUON) & ((particles.charge == 0) | (particles.pt_gev > CURLING_PT_GEV))
    showers_early = np.isin(particles.species, (ELECTRON, PHOTON))
    neutrals = []
    for calorimeter, stops in ((_ELECTROMAGNETIC, showers_early), (_HADRONIC, ~showers_early)):
        rows = arrives & stops
        excess, correction = _flow(calorimeter, particles[rows], track_energy[rows], resolution[rows], rng)
        measured.pt_gev[rows] *= correction
        neutrals.append(excess)

    turn_on = 1 / (1 + (SOFT_TRACK_PT_GEV / measured.pt_gev) ** 3)
    kept = tracked & ((particles.species == MUON) | (rng.random(len(turn_on)) < turn_on))
    return sum(
        neutrals, replace(measured[kept], impact_mm=_measured_impact(particles[kept], rng.spawn(1)[0]))
    )


def impact_parameters(tracks: Particles) -> np.ndarray:
    """(tracks, 2): d0 and dz of each helix where it is closest to the beam. d0 has the sign of x py − y px."""
    (x, y, z), cos, sin = tracks.vertex_mm.T, np.cos(tracks.phi), np.sin(tracks.phi)
    curvature = tracks.charge * GEV_PER_MM / tracks.pt_gev
    along, across = curvature * (x * cos + y * sin), 1 + curvature * (x * sin - y * cos)
    d0, flight = (np.hypot(along, across) - 1) / curvature, np.arctan2(along, across) / curvature
    return np.stack([d0, z - flight * np.sinh(tracks.eta)], 1)


def _measured_impact(tracks: Particles, rng: np.random.Generator) -> np.ndarray:
    scattering = SCATTERING_MM_GEV / tracks.pt_gev[:, None] * np.cosh(tracks.eta)[:, None] ** [0.5, 1.5]
    error = np.hypot([D0_ERROR_MM, DZ_ERROR_MM], scattering)
    return np.stack([rng.normal(impact_parameters(tracks), error), error], 2).reshape(-1, 4)


def _tracking_efficiency(particles: Particles) -> np.ndarray:
    barrel = np.abs(particles.eta) <= BARREL_ETA
    stiff = np.where(particles.species == MUON, 0.99, np.where(barrel, 0.95, 0.85))
    efficiency = np.where(particles.pt_gev > 1, stiff, np.where(barrel, 0.7, 0.6))
    inside = (np.abs(particles.eta) <= TRACKER_ETA) & (particles.pt_gev > MIN_TRACK_PT_GEV)
    return efficiency * (inside & (particles.charge != 0))


def _tracking_resolution(particles: Particles) -> np.ndarray:
    row = np.select([particles.species == ELECTRON, particles.species == MUON], [1, 2])
    column = np.searchsorted([0.5, BARREL_ETA], np.abs(particles.eta))
    return np.hypot(_CONSTANT[row, column], _SLOPE_PER_GEV[row, column] * particles.pt_gev).clip(max=1)


def _smeared(mean: np.ndarray, deviation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Log-normal draws, which stay positive."""
    variance = np.log1p((deviation / mean) ** 2)
    return mean * rng.lognormal(-variance / 2, np.sqrt(variance))


def _flow(
    calorimeter: _Calorimeter,
    particles: Particles,
    track_energy: np.ndarray,
    track_resolution: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Particles, np.ndarray]:
    """Neutral candidates where a cell holds more than its tracks, and a factor on the other tracks' pT."""
    bend = particles.charge * np.arcsin((CURLING_PT_GEV / particles.pt_gev).clip(max=1))
    position = np.floor(np.stack([particles.eta, wrapped(particles.phi - bend)]) / calorimeter.cell)
    address = (particles.event * 1024 + position[0]) * 1024 + position[1]  # both indices lie within ±512
    _, first, cell = np.unique(address, return_index=True, return_inverse=True)
    eta, phi = (position[:, first] + rng.random((2, len(first)))) * calorimeter.cell

    deposit = np.bincount(cell, particles.energy_gev)
    energy = _smeared(deposit, calorimeter.resolution_gev(deposit, np.abs(eta)), rng)
    variance = calorimeter.resolution_gev(energy, np.abs(eta)) ** 2
    energy *= energy > np.maximum(calorimeter.threshold_gev, calorimeter.significance * np.sqrt(variance))

    explained = np.bincount(cell, track_energy)
    track_variance = np.bincount(cell, (track_resolution * track_energy) ** 2)
    excess, both = energy - explained, variance + track_variance
    neutral = excess > np.maximum(calorimeter.threshold_gev, calorimeter.significance * np.sqrt(both))
    # Without an excess, tracks and cell measure the same energy; the tracks move to the weighted mean.
    pull = np.where(neutral, 0, excess * track_variance / both / explained.clip(min=1e-9))

    zero, species = np.zeros(len(first)), np.full(len(first), calorimeter.species)
    untracked = np.zeros((len(first), 3)), np.zeros((len(first), 4))
    cells = Particles(
        particles.event[first], excess / np.cosh(eta), eta, phi, zero, zero, species, *untracked
    )
    return cells[neutral], 1 + pull[cell]
