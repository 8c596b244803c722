"""Tracks against particles: which match, and how far the fitted parameters are from the true ones."""

from typing import NamedTuple

import numpy as np

from gyrotrack.core.events import NOISE, rows_of
from gyrotrack.hypertrack.score import overlaps
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.fit.fitter import PARAMETERS, true_perigee

CORE = (15.866, 84.134)  # the percentiles at ±1σ of a Gaussian
# Charged jets: the usual cone and threshold. Within these distances, b hadrons' daughters still count.
JET_RADIUS, JET_PT_GEV, SEED_PT_GEV, JET_Z_MM, JET_ORIGIN_MM = 0.4, 20.0, 3.0, 0.5, 10.0


class Matches(NamedTuple):
    """For each track, in rising `track_id`: the `majority` particle that has over half of its hits (0 for a
    fake), and whether it is `matched`, holding over half of that particle's hits too.

    For each particle, in rising `particle_id`: its `hits`, and whether a matched track has `found` it.
    """

    track_id: np.ndarray
    majority: np.ndarray
    matched: np.ndarray
    particle_id: np.ndarray
    hits: np.ndarray
    found: np.ndarray

    def of_tracks(self, track_id: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`majority` and `matched` for these tracks; 0 and False for one that has no labelled hit."""
        rows = rows_of(track_id, self.track_id)
        return np.append(self.majority, 0)[rows], np.append(self.matched, False)[rows]


def match_tracks(labels: np.ndarray, particle_id: np.ndarray) -> Matches:
    """From each hit's track (`NOISE` for none) and particle (0 or less for noise). Pass labelled hits only."""
    ids, _, hits, names, t, p, _, pure, both = overlaps(particle_id, labels)
    genuine = (ids[p] > 0) & (names[t] != NOISE)
    pure, both = pure & genuine, both & genuine
    majority = np.zeros(len(names), np.int64)
    majority[t[pure]] = ids[p[pure]]
    matched, found = np.bincount(t[both], minlength=len(names)), np.bincount(p[both], minlength=len(ids))
    real, known = names != NOISE, ids > 0
    return Matches(names[real], majority[real], matched[real] > 0, ids[known], hits[known], found[known] > 0)


def kinematics(particles: Columns) -> Columns:
    """pt and p (GeV), eta, phi, and the `radius` and `z` (mm) at which each particle starts."""
    pt = np.hypot(particles["px"], particles["py"])
    return {
        "pt": pt,
        "p": np.hypot(pt, particles["pz"]),
        "eta": np.arcsinh(particles["pz"] / pt.clip(min=1e-12)),
        "phi": np.arctan2(particles["py"], particles["px"]),
        "radius": np.hypot(particles["vx"], particles["vy"]),
        "z": particles["vz"],
    }


def residuals(fits: Columns, matches: Matches, particles: Columns, tesla: float) -> Columns:
    """A row for each fitted track that matches a charged particle.

    Columns: the particle's `kinematics` and labelled `hits`; `error_<name>` (fitted minus true) and `pull_<name>`
    for each of `PARAMETERS`; `error_pt`, relative to the true pT; and `right_charge`.
    """
    majority, matched = matches.of_tracks(fits["track_id"])
    row = rows_of(majority, particles["particle_id"])
    kept = matched & (np.append(particles["q"], 0)[row] != 0) & np.isfinite(fits["qop"])
    own = {name: column[row[kept]] for name, column in particles.items()}
    table, true = kinematics(own), true_perigee(own, tesla)
    fits = fits | {"theta": 2 * np.arctan(np.exp(-fits["eta"]))}
    for name in PARAMETERS:
        error = fits[name][kept] - true[name]
        error = _turn(error) if name == "phi" else error
        table |= {f"error_{name}": error, f"pull_{name}": error / np.sqrt(fits[f"cov_{name}_{name}"][kept])}
    return table | {
        "error_pt": fits["pt"][kept] / table["pt"] - 1,
        "right_charge": fits["charge"][kept] * own["q"] > 0,
        "hits": matches.hits[rows_of(majority[kept], matches.particle_id)],
    }


def core_width(values: np.ndarray) -> float:
    """Half of the central interval that holds 68.3% of the values: σ for a Gaussian, whatever the far tails."""
    return float(np.diff(np.percentile(values, CORE))[0] / 2) if len(values) else float("nan")


def distance_to_jet(particles: Columns) -> np.ndarray:
    """Each particle's ΔR from the axis of its jet, or NaN, from their `kinematics`.

    From the hardest particle down, a seed takes the free particles in a cone that point to the same z on the beam.
    The axis is their pT-weighted mean direction.
    """
    pt, eta, phi = (particles[name] for name in ("pt", "eta", "phi"))
    z = particles["z"] - particles["radius"] * np.sinh(eta)
    distance, free = np.full(len(pt), np.nan), particles["radius"] < JET_ORIGIN_MM
    for seed in np.argsort(-pt)[: np.sum(pt > SEED_PT_GEV)]:
        if not free[seed]:
            continue
        near = np.flatnonzero(free & (np.abs(z - z[seed]) < JET_Z_MM))
        offset = eta[near] - eta[seed] + 1j * _turn(phi[near] - phi[seed])
        cone, offset = (part[np.abs(offset) < JET_RADIUS] for part in (near, offset))
        if pt[cone].sum() > JET_PT_GEV:
            distance[cone], free[cone] = np.abs(offset - np.average(offset, weights=pt[cone])), False
    return distance


def _turn(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi
