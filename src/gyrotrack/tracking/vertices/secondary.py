"""Decays of neutral particles from the beam into two tracks, and photons' conversions.

No cut looks at the mass within the range that is written, so a peak in it is the data's own.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.memory import as_points
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.fit.fitter import check_field
from gyrotrack.tracking.fit.kalman import CURVATURE_PER_TESLA
from gyrotrack.tracking.fit.perigee import COVARIANCES, covariance_matrices, polar_angle
from gyrotrack.tracking.vertices.beam import Beam, seen_from
from gyrotrack.tracking.vertices.crossings import PerigeeHelices, find_crossings
from gyrotrack.tracking.vertices.pair_fit import PairFit, momenta, refit_pairs
from gyrotrack.tracking.vertices.selection import (
    MIN_PROBABILITY,
    NEEDED,
    checked_tracks,
    prompt_tracks,
    take,
)

FURTHER = ("qop", *(name for name in COVARIANCES if name not in NEEDED))  # than primary vertices need
ELECTRON_GEV = 0.000511
PION_GEV = 0.13957
PROTON_GEV = 0.93827
# The masses of the positive and the negative track, under each hypothesis.
HYPOTHESES = {
    "k0s": (PION_GEV, PION_GEV),
    "lambda": (PROTON_GEV, PION_GEV),
    "antilambda": (PION_GEV, PROTON_GEV),
    "photon": (ELECTRON_GEV, ELECTRON_GEV),
}
WHOLE_COLUMNS = ("positive_track", "negative_track", "is_best")
VALUE_COLUMNS = (
    *(name + error for error in ("", "_error") for name in "xyz"),
    *(f"{track}_p{axis}" for track in ("positive", "negative") for axis in "xyz"),
    *(f"mass_{name}{error}" for name in HYPOTHESES for error in ("", "_error")),
    "chi2",
    "pointing_chi2",
    "flight_significance",
)

# Chosen on simulated events at pile-up 200.
MIN_D0_PULL = 2.0
CHI2_LIMITS = (50.0, 25.0, 16.0)  # after each step of the fit
MAX_POINTING_CHI2 = 20.0
MIN_FLIGHT_SIGNIFICANCE = 3.0
SURELY_DISPLACED_CHI2 = 16.0
MAX_PION_PAIR_GEV = 0.8  # a K⁰s has 0.498, and a Λ taken for two pions under 0.6
MAX_DISPLACED_TRACKS = 30_000  # the pairs grow as the square


def find_secondary_vertices(
    fits: Any, field_tesla: float, *, beam_mm: ArrayLike | None = None, beam_width_mm: float | None = None
) -> Columns:
    """Find and fit one event's two-track decays, such as of K⁰s and Λ, and its photons' conversions.

    Parameters
    ----------
    fits
        A table with a row for each track, as from `Tracker.fit`.
    field_tesla
        The field along z in which they were fitted.
    beam_mm, beam_width_mm
        The beam's (x, y) and width. By default they are measured, which needs the prompt tracks too.

    Returns
    -------
    Columns with a row for each vertex: the rows in `fits` of its `positive_track` and `negative_track`; `x`, `y`, `z`
    in mm; the tracks' momenta there in GeV, `positive_px` to `negative_pz`; `mass_k0s`, `mass_lambda`,
    `mass_antilambda` and `mass_photon`; an `_error` for each position and mass; and `chi2`, `pointing_chi2` and
    `flight_significance`. A track may be in several vertices, but in only one that has 1 for `is_best`.

    Example
    -------
    >>> fits = tracker.fit(xyz, tracker.find(xyz))
    >>> masses = gyrotrack.find_secondary_vertices(fits, tracker.field_tesla)["mass_k0s"]
    """
    check_field(field_tesla)
    tracks = checked_tracks(fits)
    tracks |= dict(zip(FURTHER, as_points(fits, FURTHER).T, strict=True))
    beam = prompt_tracks(tracks, beam_mm, beam_width_mm).beam
    tracks["d0_chi2"] = seen_from(beam, tracks)["d0"] ** 2 / (np.abs(tracks["cov_d0_d0"]) + beam.width_mm**2)
    rows = _displaced(tracks)
    pairs, fit = _fitted_pairs(take(tracks, rows), beam, field_tesla)

    columns = _described(fit, beam)
    good = columns["pointing_chi2"] < MAX_POINTING_CHI2
    good &= columns["flight_significance"] > MIN_FLIGHT_SIGNIFICANCE
    good &= columns["mass_k0s"] < MAX_PION_PAIR_GEV
    # Where pairs compete for a track, the wrong partner is mostly a prompt one that barely misses the beam.
    displacement = tracks["d0_chi2"][rows[pairs]].clip(max=SURELY_DISPLACED_CHI2).sum(1)
    cost = columns["chi2"] + columns["pointing_chi2"] - displacement
    best_first = np.flatnonzero(good)[np.argsort(cost[good], kind="stable")]
    _, first = np.unique(pairs[best_first], axis=0, return_index=True)  # a pair's circles can cross twice
    kept = best_first[np.sort(first)]
    whole = [*rows[pairs[kept]].T, _without_shared_tracks(pairs[kept]).astype(np.int64)]
    return dict(zip(WHOLE_COLUMNS, whole, strict=True)) | take(columns, kept)


def _displaced(tracks: Columns) -> np.ndarray:
    """The rows of the real tracks that miss the beam, and have a positive covariance."""
    usable = (tracks["probability"] > MIN_PROBABILITY) & (np.abs(tracks["qop"]) > 0)
    rows = np.flatnonzero(usable & (tracks["d0_chi2"] > MIN_D0_PULL**2))
    if len(rows) > MAX_DISPLACED_TRACKS:
        raise GyrotrackError(f"has {len(rows):,} displaced tracks, and the limit is {MAX_DISPLACED_TRACKS:,}")
    covariance = np.nan_to_num(covariance_matrices(take(tracks, rows)), posinf=0, neginf=0)
    return rows[np.linalg.eigvalsh(covariance)[:, 0] > 0]


def _fitted_pairs(tracks: Columns, beam: Beam, tesla: float) -> tuple[np.ndarray, PairFit]:
    """The rows (n, 2) of the pairs that meet, the positive track first, and their fits."""
    qop = tracks["qop"]
    theta = polar_angle(tracks["eta"])
    k = -CURVATURE_PER_TESLA * tesla * qop / np.sin(theta)
    centre = 1j * np.exp(1j * tracks["phi"]) * (tracks["d0"] + 1 / k)
    helices = PerigeeHelices(
        centre, k, tracks["phi"], tracks["z0"], np.sinh(tracks["eta"]), tracks["pt"], tracks["d0_chi2"]
    )
    pairs, xyz, phi = find_crossings(
        helices, np.flatnonzero(qop > 0), np.flatnonzero(qop < 0), complex(*beam.position)
    )

    seed = np.column_stack([xyz, np.stack([phi, theta[pairs], qop[pairs]], 2).reshape(-1, 6)])
    measured = np.column_stack([tracks["d0"], tracks["z0"], tracks["phi"], theta, qop])
    precision = np.linalg.inv(covariance_matrices(tracks))
    for limit in CHI2_LIMITS:
        fit = refit_pairs(seed, measured[pairs], precision[pairs], tesla)
        met = fit.chi2 < limit
        pairs, fit = pairs[met], fit.take(met)
        seed = fit.unknowns
    return pairs, fit


def _described(fit: PairFit, beam: Beam) -> Columns:
    """The `VALUE_COLUMNS`."""

    def flight(unknowns: np.ndarray) -> np.ndarray:
        """From the beam to the vertex: along the pair's transverse momentum, and across it."""
        px, py, _ = momenta(unknowns).sum(1).T
        x, y = (unknowns[:, :2] - beam.position).T
        return np.column_stack([x * px + y * py, y * px - x * py]) / np.hypot(px, py)[:, None]

    distance, error = fit.derived(flight)
    along, across = (distance / np.hypot(error, beam.width_mm)).T
    # That the pair comes from the beam fixes the ratio of its momenta, where their curvatures are poorly known.
    fit = fit.constrained(lambda unknowns: flight(unknowns)[:, 1:], beam.width_mm)
    mass, mass_error = fit.derived(_masses)
    values = [
        fit.unknowns[:, :3],
        np.sqrt(np.abs(fit.covariance.diagonal(0, 1, 2)[:, :3])),
        momenta(fit.unknowns).reshape(-1, 6),
        np.stack([mass, mass_error], 2).reshape(-1, 2 * len(HYPOTHESES)),
        fit.chi2,
        across**2,
        along,
    ]
    return dict(zip(VALUE_COLUMNS, np.column_stack(values).T, strict=True))


def _masses(unknowns: np.ndarray) -> np.ndarray:
    """(n, hypotheses)"""
    each = momenta(unknowns)
    own_masses = np.array(list(HYPOTHESES.values()))
    energy = np.sqrt((each**2).sum(2)[:, None] + own_masses**2).sum(2)
    return np.sqrt(np.abs(energy**2 - (each.sum(1) ** 2).sum(1)[:, None]))


def _without_shared_tracks(pairs: np.ndarray) -> np.ndarray:
    """Which of the (n, 2) pairs get their tracks, if each in turn takes them unless they are gone."""
    taken: set[int] = set()
    kept = np.zeros(len(pairs), bool)
    for row, pair in enumerate(pairs.tolist()):
        if taken.isdisjoint(pair):
            taken.update(pair)
            kept[row] = True
    return kept
