"""A particle-flow detector: tracks, and the calorimeter energy that tracks do not explain.

Efficiencies, resolutions and cell sizes are those of JetClass's public Delphes card, with uniform cells. Impact
parameters follow the CMS tracker's resolutions (JINST 9 P10009, figure 14), as a constant and a scattering term.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gyrotrack.core.angles import wrap_angle
from gyrotrack.jets.simulation.particles import (
    ELECTRON,
    IMPACT_COLUMNS,
    MUON,
    NEUTRAL_HADRON,
    PHOTON,
    ParticleArrays,
)

CENTRAL_ETA = 0.5
BARREL_ETA = 1.5
TRACKER_ETA = 2.5
MIN_TRACK_PT_GEV = 0.1
GEV_PER_MM = 0.3e-3 * 3.8  # a track's pT over its radius, in 3.8 T
CURLING_PT_GEV = GEV_PER_MM * 1290 / 2  # softer tracks never reach the calorimeter at 1290 mm
D0_ERROR_MM = 0.010
DZ_ERROR_MM = 0.030
SCATTERING_MM_GEV = 0.085
SOFT_TRACK_PT_GEV = 1.7  # JetClass has half of its tracks at this pT; read off 100 of its top jets
CELL_INDICES = 1024  # a cell's indices in η and φ both lie within ± half of this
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

    def is_significant(self, energy_gev: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return energy_gev > np.maximum(self.threshold_gev, self.significance * np.sqrt(variance))


def _electromagnetic_resolution(energy: np.ndarray, eta: np.ndarray) -> np.ndarray:
    material = np.where(eta <= BARREL_ETA, 1 + 0.64 * eta**2, 2.16 + 5.6 * (eta - 2) ** 2)
    return material * np.sqrt(0.008**2 * energy**2 + 0.11**2 * energy + 0.4**2)


def _hadronic_resolution(energy: np.ndarray, eta: np.ndarray) -> np.ndarray:
    return np.sqrt(0.05**2 * energy**2 + 1.5**2 * energy)


_ELECTROMAGNETIC = _Calorimeter(
    cell=np.pi / 180,
    threshold_gev=0.5,
    significance=2.0,
    resolution_gev=_electromagnetic_resolution,
    species=PHOTON,
)
_HADRONIC = _Calorimeter(
    cell=np.pi / 36,
    threshold_gev=1.0,
    significance=1.0,
    resolution_gev=_hadronic_resolution,
    species=NEUTRAL_HADRON,
)


def reaches_calorimeter(particles: ParticleArrays) -> np.ndarray:
    return (particles.species != MUON) & ((particles.charge == 0) | (particles.pt_gev > CURLING_PT_GEV))


def detect(
    particles: ParticleArrays, rng: np.random.Generator, pileup: ParticleArrays | None = None
) -> ParticleArrays:
    """The particle-flow candidates that stable `particles` leave.

    `pileup` shares their calorimeter cells. Its tracks are removed afterwards, as in charged-hadron subtraction.
    """
    primary = len(particles)
    if pileup is not None:
        particles = ParticleArrays.concatenate([particles, pileup])
    tracked = rng.random(len(particles)) < _tracking_efficiency(particles)
    resolution = _tracking_resolution(particles)
    measured = replace(particles, pt_gev=_smeared(particles.pt_gev, resolution * particles.pt_gev, rng))
    track_energy = measured.energy_gev * tracked

    arrives = reaches_calorimeter(particles)
    showers_early = np.isin(particles.species, (ELECTRON, PHOTON))
    neutrals = []
    for calorimeter, stops in ((_ELECTROMAGNETIC, showers_early), (_HADRONIC, ~showers_early)):
        rows = arrives & stops
        found, pt_factor = _particle_flow(
            calorimeter, particles[rows], track_energy[rows], resolution[rows], rng
        )
        measured.pt_gev[rows] *= pt_factor
        neutrals.append(found)

    turn_on = 1 / (1 + (SOFT_TRACK_PT_GEV / measured.pt_gev) ** 3)
    kept = tracked & ((particles.species == MUON) | (rng.random(len(turn_on)) < turn_on))
    kept[primary:] = False
    tracks = replace(measured[kept], impact_mm=_measured_impact(particles[kept], rng.spawn(1)[0]))
    return ParticleArrays.concatenate([tracks, *neutrals])


def impact_parameters(tracks: ParticleArrays) -> np.ndarray:
    """(tracks, 2): d0 and dz of each helix where it is closest to the beam. d0 has the sign of x py − y px."""
    x, y, z = tracks.vertex_mm.T
    cos, sin = np.cos(tracks.phi), np.sin(tracks.phi)
    curvature = tracks.charge * GEV_PER_MM / tracks.pt_gev
    # The circle's centre as seen from the beam, in radii: along the first direction of flight, and across it.
    along = curvature * (x * cos + y * sin)
    across = 1 + curvature * (x * sin - y * cos)
    d0 = (np.hypot(along, across) - 1) / curvature
    flight = np.arctan2(along, across) / curvature  # the transverse path from the perigee to the vertex
    return np.stack([d0, z - flight * np.sinh(tracks.eta)], 1)


def _measured_impact(tracks: ParticleArrays, rng: np.random.Generator) -> np.ndarray:
    """(tracks, 4): the IMPACT_COLUMNS. Scattering grows with the material crossed, and faster in dz."""
    scattering = SCATTERING_MM_GEV / tracks.pt_gev[:, None] * np.cosh(tracks.eta)[:, None] ** [0.5, 1.5]
    error = np.hypot([D0_ERROR_MM, DZ_ERROR_MM], scattering)
    return np.stack([rng.normal(impact_parameters(tracks), error), error], 2).reshape(-1, len(IMPACT_COLUMNS))


def _tracking_efficiency(particles: ParticleArrays) -> np.ndarray:
    barrel = np.abs(particles.eta) <= BARREL_ETA
    stiff = np.where(particles.species == MUON, 0.99, np.where(barrel, 0.95, 0.85))
    efficiency = np.where(particles.pt_gev > 1, stiff, np.where(barrel, 0.7, 0.6))
    inside = (np.abs(particles.eta) <= TRACKER_ETA) & (particles.pt_gev > MIN_TRACK_PT_GEV)
    return np.where(inside & (particles.charge != 0), efficiency, 0)


def _tracking_resolution(particles: ParticleArrays) -> np.ndarray:
    """(particles,): σ(pT) / pT."""
    row = np.select([particles.species == ELECTRON, particles.species == MUON], [1, 2])
    column = np.searchsorted([CENTRAL_ETA, BARREL_ETA], np.abs(particles.eta))
    return np.hypot(_CONSTANT[row, column], _SLOPE_PER_GEV[row, column] * particles.pt_gev).clip(max=1)


def _smeared(mean: np.ndarray, deviation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Log-normal draws, which stay positive."""
    variance = np.log1p((deviation / mean) ** 2)
    return mean * rng.lognormal(-variance / 2, np.sqrt(variance))


def _particle_flow(
    calorimeter: _Calorimeter,
    particles: ParticleArrays,
    track_energy: np.ndarray,
    track_resolution: np.ndarray,
    rng: np.random.Generator,
) -> tuple[ParticleArrays, np.ndarray]:
    """Neutral candidates where a cell holds more than its tracks, and a factor on the other tracks' pT."""
    cell, event, eta, phi = _cells_hit(calorimeter, particles, rng)
    deposit = np.bincount(cell, particles.energy_gev)
    energy = _smeared(deposit, calorimeter.resolution_gev(deposit, np.abs(eta)), rng)
    cell_variance = calorimeter.resolution_gev(energy, np.abs(eta)) ** 2
    energy = np.where(calorimeter.is_significant(energy, cell_variance), energy, 0)

    explained = np.bincount(cell, track_energy)
    track_variance = np.bincount(cell, (track_resolution * track_energy) ** 2)
    excess = energy - explained
    excess_variance = cell_variance + track_variance
    is_neutral = calorimeter.is_significant(excess, excess_variance)
    # Without an excess, tracks and cell measure the same energy; the tracks move to the weighted mean.
    pull = np.where(is_neutral, 0, excess * track_variance / excess_variance / explained.clip(min=1e-9))

    candidates = ParticleArrays(
        event=event,
        pt_gev=excess / np.cosh(eta),
        eta=eta,
        phi=phi,
        mass_gev=np.zeros(len(event)),
        charge=np.zeros(len(event)),
        species=np.full(len(event), calorimeter.species),
        vertex_mm=np.zeros((len(event), 3)),
        impact_mm=np.zeros((len(event), len(IMPACT_COLUMNS))),
    )
    return candidates[is_neutral], 1 + pull[cell]


def _cells_hit(
    calorimeter: _Calorimeter, particles: ParticleArrays, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each particle's cell (particles,), and each cell's event, η and φ (cells,), at a random point in it."""
    bend = particles.charge * np.arcsin((CURLING_PT_GEV / particles.pt_gev).clip(max=1))
    indices = np.floor(np.stack([particles.eta, wrap_angle(particles.phi - bend)]) / calorimeter.cell)
    address = (particles.event * CELL_INDICES + indices[0]) * CELL_INDICES + indices[1]
    _, first, cell = np.unique(address, return_index=True, return_inverse=True)
    eta, phi = (indices[:, first] + rng.random((2, len(first)))) * calorimeter.cell
    return cell, particles.event[first], eta, phi
