"""The first half of a fit: sweeps along the flight, which settle all that the sweep back must know.

That is the order of a looper's hits, which hits not to start from, and the momentum by which the track scatters. A
line shows no momentum. It is swept with each of some *softnesses*, and takes their mean by its likelihoods.
"""

import numpy as np
from scipy.special import softmax

from gyrotrack.tracking.trajectories.apparatus import LearnedApparatus
from gyrotrack.tracking.trajectories.sweeps import OrderedTracks, sweep

# 1 / p for a line, in a unit that the material absorbs. They span the momenta of a collision, 200 to 1.
SOFTNESSES = 2.4 ** np.arange(-2.0, 5.0)
SOFT_QOP = 3.0  # times the usual: a track is taken to be so soft until its bend shows, lest good hits be lost


def follow_curves(
    apparatus: LearnedApparatus, tracks: OrderedTracks, loopers: np.ndarray, mass2: float
) -> tuple[OrderedTracks, np.ndarray]:
    """The tracks, each in its better order, and 1 / p (t,) at their ends."""
    guess = np.abs(np.append(tracks.guesses[:, 3], 0)[tracks.starts[:-1]])
    floor = apparatus.usual_qop * (0.1 if apparatus.barrel else SOFT_QOP)
    swept = sweep(apparatus, tracks, np.maximum(guess, floor), mass2)
    inverse_p = np.sqrt(swept.qop**2 + swept.covariance[:, 4, 4].clip(0, apparatus.usual_qop**2))
    if not len(loopers):
        return tracks, inverse_p
    chosen = np.arange(len(guess) - len(loopers))
    second = len(chosen) + np.arange(len(loopers))
    # In a spiral that is too tight to follow, the likelihoods say nothing, but the path is far shorter.
    track = np.repeat(np.arange(len(guess)), tracks.sizes)
    moves = tracks.points[1:] - tracks.points[:-1]
    path = np.bincount(track[1:], np.linalg.norm(moves, axis=1) * (track[1:] == track[:-1]), len(guess))
    is_better = (swept.cost[second] < swept.cost[loopers]) | (path[second] < path[loopers] / 2)
    chosen[loopers] = np.where(is_better, second, loopers)
    return tracks.take(chosen), inverse_p[chosen]


def follow_lines(
    apparatus: LearnedApparatus, tracks: OrderedTracks, shares: np.ndarray
) -> tuple[OrderedTracks, np.ndarray]:
    """The tracks, and the probability (t, SOFTNESSES) of each softness, given its `shares` among all tracks."""
    sizes = tracks.sizes
    log_odds = np.full((len(sizes), len(shares)), -np.inf)
    outliers = np.zeros((len(shares), len(tracks.outlier)), bool)
    for k in np.flatnonzero(shares):
        trial = tracks._replace(guesses=tracks.guesses.copy(), outlier=outliers[k])
        cost = sweep(apparatus, trial, np.full(len(sizes), SOFTNESSES[k]), 0.0).cost
        log_odds[:, k] = np.log(shares[k]) - np.nan_to_num(cost, posinf=0, neginf=0) / 2
    outlier = outliers[np.repeat(log_odds.argmax(1), sizes), np.arange(outliers.shape[1])]
    return tracks._replace(outlier=outlier), softmax(log_odds, 1) if len(sizes) else log_odds
