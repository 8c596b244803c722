"""Exact helices in a small barrel detector that is nothing like TrackML's, and has no layer ids."""

import numpy as np

RADII_MM = (15.0, 28.0, 45.0, 65.0, 90.0, 120.0)
HALF_LENGTH_MM = 220.0


def helix_points(radii, k, phi0, z0, slope):
    """Where helices from the beam line meet cylinders. All arguments broadcast."""
    half_turn = np.arcsin(k * radii / 2)
    phi, z = phi0 + half_turn, z0 + slope * 2 * half_turn / k
    return np.stack([radii * np.cos(phi), radii * np.sin(phi), z], axis=-1)


def _helices(rng, particles):
    k = rng.choice([-1, 1], (particles, 1)) * rng.uniform(2e-4, 4e-3, (particles, 1))
    phi0, slope = rng.uniform(-np.pi, np.pi, k.shape), rng.uniform(-1.5, 1.5, k.shape)
    return k, phi0, rng.normal(0, 5, k.shape), slope


def toy_particles(seed, tesla, particles=120):
    """The columns of `toy_event`'s particles in such a field, with noise in row 0. A positive one turns right."""
    k, phi0, z0, slope = (
        np.r_[1, column[:, 0]] for column in _helices(np.random.default_rng(seed), particles)
    )
    pt = 0.299792458e-3 * abs(tesla / k)
    momentum = {"px": pt * np.cos(phi0), "py": pt * np.sin(phi0), "pz": pt * slope}
    return {"vx": 0 * k, "vy": 0 * k, "vz": z0, **momentum, "q": -np.sign(k * tesla)}


def toy_event(seed, particles=120):
    """xyz (n, 3) and particle ids (n,), with 0 for noise, in random order."""
    rng = np.random.default_rng(seed)
    xyz = helix_points(np.array(RADII_MM), *_helices(rng, particles)).reshape(-1, 3)
    r, phi = rng.choice(RADII_MM, particles // 2), rng.uniform(-np.pi, np.pi, particles // 2)
    noise = np.stack([r * np.cos(phi), r * np.sin(phi), r * rng.uniform(-1.5, 1.5, len(r))], axis=1)
    xyz = np.concatenate([xyz + rng.normal(0, 0.02, xyz.shape), noise])
    particle = np.concatenate([np.repeat(np.arange(1, particles + 1), len(RADII_MM)), np.zeros(len(r), int)])
    order = rng.permutation(len(xyz))
    return xyz[order], particle[order]
