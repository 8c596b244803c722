"""What material does to particles, and their decays in flight.

All material is taken to be like silicon, and is measured in radiation lengths. The electromagnetic processes follow
the Particle Data Group's review of the passage of particles through matter. Nuclear interactions are a toy, which
conserves energy and gives about the right numbers of products.

A table of particles here has `pdg`, `q`, `m` and `p` in GeV, and `direction` (n, 3). Each process changes its rows
in place, with p = 0 for a particle that ends, and returns the products with the row of each one's `parent`.
"""

import numpy as np

from gyrotrack.core.angles import unit
from gyrotrack.io.table.reading import Columns

ELECTRON = 11
MUON = 13
PHOTON = 22
PION = 211
KAON = 321
PROTON = 2212
FIRST_HADRON = 100
MASS_GEV = {ELECTRON: 0.000511, MUON: 0.10566, PHOTON: 0.0, PION: 0.13957, KAON: 0.49368, PROTON: 0.93827}
DECAY_LENGTH_MM = {PION: 7804.0, KAON: 3711.0}  # c τ

# Silicon's.
LANDAU_GEV = 1.67e-3  # ξ β² = (K / 2) (Z / A) X₀: the scale of the ionisation loss in one radiation length
EXCITATION_GEV = 173e-9
MIN_KNOCK_ON_GEV = 0.5e-3  # slower electrons stay in the material
MIN_PHOTON_GEV = 5e-3

# Per radiation length. A tracker's mix of silicon, carbon and metal has about 0.4 of a proton's interaction length
# in one, and pions go a little further.
INELASTIC = 0.35
ELASTIC = 0.12
ELASTIC_KICK_GEV = 0.09  # in each direction across the flight: ħ over the radius of a light nucleus
PRODUCT_KICK_GEV = 0.25
NEUTRAL_SHARE = 1 / 3  # of the pions
SLOW_PROTONS = 0.8  # the mean number that a nucleus loses
SLOW_PROTON_GEV = 0.35  # their mean momentum


def particles_of(pdg: np.ndarray, p: np.ndarray, direction: np.ndarray, parent: np.ndarray) -> Columns:
    """Of the kinds in `MASS_GEV`, and their antiparticles."""
    kinds = np.array(list(MASS_GEV))
    m = np.array(list(MASS_GEV.values()))[np.searchsorted(kinds, np.abs(pdg))]
    q = np.sign(pdg) * np.sign(
        np.abs(pdg) - PHOTON
    )  # the leptons' codes, below the photon's, are for negative ones
    return {"pdg": pdg, "q": q.astype(float), "m": m, "p": p, "direction": direction, "parent": parent}


def cross(particles: Columns, thickness: np.ndarray, rng: np.random.Generator) -> list[Columns]:
    """Take each particle through its `thickness` (n,), and return what they make."""
    kind = np.abs(particles["pdg"])
    chance = rng.exponential(size=len(kind))  # a process with the mean number μ happens if this is below μ
    is_hadron = kind > FIRST_HADRON
    breaks = is_hadron & (chance < INELASTIC * thickness)
    bounces = is_hadron & ~breaks & (chance < (INELASTIC + ELASTIC) * thickness)
    made = []
    for process, chosen in (
        (_break_nucleus, breaks),
        (_bounce, bounces),
        (_convert, (kind == PHOTON) & (chance < 7 / 9 * thickness)),
        (_radiate, kind == ELECTRON),
        (_scatter_and_ionise, (particles["q"] != 0) & ~breaks),
    ):
        rows = np.flatnonzero(chosen & (thickness > 0))
        if len(rows):
            made += process(particles, rows, thickness[rows], rng)
    return made


def decay_path(particles: Columns, rng: np.random.Generator) -> np.ndarray:
    """(n,) how far each flies before it decays, in mm."""
    path = np.full(len(particles["p"]), np.inf)
    for kind, length_mm in DECAY_LENGTH_MM.items():
        rows = np.abs(particles["pdg"]) == kind
        path[rows] = rng.exponential(length_mm * particles["p"][rows] / MASS_GEV[kind])
    return path


def decay(particles: Columns, rows: np.ndarray, rng: np.random.Generator) -> Columns:
    """Pions and kaons, all to a muon and a neutrino."""
    m, p, ahead = (particles[name][rows] for name in ("m", "p", "direction"))
    at_rest = (m**2 - MASS_GEV[MUON] ** 2) / (2 * m)
    momentum = at_rest[:, None] * unit(rng.normal(size=ahead.shape))
    forward = (momentum * ahead).sum(1)
    boosted = (np.hypot(m, p) * forward + p * (m - at_rest)) / m
    momentum += (boosted - forward)[:, None] * ahead
    pdg = -MUON * np.sign(particles["pdg"][rows])
    return particles_of(pdg, np.linalg.norm(momentum, axis=1), unit(momentum), rows)


def _across(direction: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(n, 3) vectors at right angles to the directions, with a unit Gaussian in both such dimensions."""
    kick = rng.normal(size=direction.shape)
    return kick - np.einsum("ij,ij->i", kick, direction)[:, None] * direction


def _deflected(direction: np.ndarray, angle: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return unit(direction + angle[:, None] * _across(direction, rng))


def _scatter_and_ionise(
    particles: Columns, rows: np.ndarray, thickness: np.ndarray, rng: np.random.Generator
) -> list[Columns]:
    """Highland's angle, and Bethe's loss to electrons below `MIN_KNOCK_ON_GEV`. Faster ones are made."""
    m, p, direction = (particles[name][rows] for name in ("m", "p", "direction"))
    energy = np.hypot(m, p)
    beta2 = (p / energy) ** 2
    angle = 0.0136 * energy / p**2 * np.sqrt(thickness) * (1 + 0.038 * np.log(thickness / beta2)).clip(0.3)
    particles["direction"][rows] = _deflected(direction, angle, rng)

    electron = MASS_GEV[ELECTRON]
    xi = LANDAU_GEV * thickness / beta2
    recoil = 2 * electron * (p / m) ** 2
    most = np.minimum(recoil / (1 + 2 * energy * electron / m**2 + (electron / m) ** 2), (energy - m) / 2)
    cut = np.minimum(most, MIN_KNOCK_ON_GEV)
    density = _density_effect(np.log10(p / m))
    loss = xi * (np.log(recoil * cut / EXCITATION_GEV**2) - beta2 * (1 + cut / most) - density).clip(1)
    knocks = np.flatnonzero(rng.random(len(rows)) < xi * (1 / cut - 1 / most))
    kinetic = 1 / rng.uniform(1 / most[knocks], 1 / cut[knocks])
    is_kept = rng.random(len(knocks)) > beta2[knocks] * kinetic / most[knocks]
    knocks, kinetic = knocks[is_kept], kinetic[is_kept]
    loss[knocks] += kinetic
    particles["p"][rows] = np.sqrt(np.maximum(energy - loss, m) ** 2 - m**2)

    ahead = direction[knocks]
    emitted = unit(ahead + np.sqrt(2 * electron / kinetic)[:, None] * unit(_across(ahead, rng)))
    momentum = np.sqrt(kinetic * (kinetic + 2 * electron))
    return [particles_of(np.full(len(knocks), ELECTRON), momentum, emitted, rows[knocks])]


def _density_effect(log_beta_gamma: np.ndarray) -> np.ndarray:
    """Sternheimer's δ for silicon."""
    x = np.maximum(log_beta_gamma, 0.2015)
    return 2 * np.log(10) * x - 4.4355 + 0.14921 * np.maximum(2.8716 - x, 0) ** 3.2546


def _radiate(
    particles: Columns, rows: np.ndarray, thickness: np.ndarray, rng: np.random.Generator
) -> list[Columns]:
    """Bethe and Heitler: minus the logarithm of the share that an electron keeps has a gamma distribution."""
    kept = np.exp(-rng.gamma(thickness / np.log(2))).clip(1e-6)
    photon = particles["p"][rows] * (1 - kept)
    particles["p"][rows] *= kept
    parent = rows[photon > MIN_PHOTON_GEV]
    energy = photon[photon > MIN_PHOTON_GEV]
    return [particles_of(np.full(len(parent), PHOTON), energy, particles["direction"][parent], parent)]


def _convert(particles: Columns, rows: np.ndarray, _: np.ndarray, rng: np.random.Generator) -> list[Columns]:
    """The pair shares the energy evenly at random. Its opening is far below what it then scatters."""
    share = rng.uniform(0.001, 0.999, len(rows))
    parent = np.tile(rows, 2)
    p = particles["p"][parent] * np.append(share, 1 - share)
    direction = _deflected(particles["direction"][parent], np.sqrt(2) * MASS_GEV[ELECTRON] / p, rng)
    particles["p"][rows] = 0
    return [particles_of(np.repeat([ELECTRON, -ELECTRON], len(rows)), p, direction, parent)]


def _bounce(particles: Columns, rows: np.ndarray, _: np.ndarray, rng: np.random.Generator) -> list[Columns]:
    angle = ELASTIC_KICK_GEV / particles["p"][rows]
    particles["direction"][rows] = _deflected(particles["direction"][rows], angle, rng)
    return []


def _break_nucleus(
    particles: Columns, rows: np.ndarray, _: np.ndarray, rng: np.random.Generator
) -> list[Columns]:
    """Pions share the kinetic energy at random, and a neutral one is two photons. Slow protons fly anywhere."""
    kinetic = np.hypot(particles["p"][rows], particles["m"][rows]) - particles["m"][rows]
    own = np.repeat(np.arange(len(rows)), 1 + rng.poisson(2 * np.log1p(kinetic)))
    share = rng.exponential(size=len(own))
    energy = kinetic[own] * share / (np.bincount(own, share) + rng.exponential(size=len(rows)))[own]
    direction = _deflected(particles["direction"][rows[own]], PRODUCT_KICK_GEV / energy, rng)
    is_free = energy > MASS_GEV[PION]
    is_neutral = rng.random(len(own)) < NEUTRAL_SHARE

    charged = np.flatnonzero(is_free & ~is_neutral)
    p = np.sqrt(energy[charged] ** 2 - MASS_GEV[PION] ** 2)
    pions = particles_of(rng.choice((PION, -PION), len(p)), p, direction[charged], rows[own[charged]])

    neutral = np.tile(np.flatnonzero(is_free & is_neutral), 2)
    split = rng.uniform(0.01, 0.99, len(neutral) // 2)
    p = energy[neutral] * np.append(split, 1 - split)
    emitted = _deflected(direction[neutral], 0.3 * MASS_GEV[PION] / p, rng)
    photons = particles_of(np.full(len(p), PHOTON), p, emitted, rows[own[neutral]])

    parent = np.repeat(rows, rng.poisson(SLOW_PROTONS * np.minimum(kinetic / 0.2, 1)))
    p = rng.gamma(4, SLOW_PROTON_GEV / 4, len(parent))
    protons = particles_of(np.full(len(p), PROTON), p, unit(rng.normal(size=(len(p), 3))), parent)
    particles["p"][rows] = 0
    return [pions, photons, protons]
