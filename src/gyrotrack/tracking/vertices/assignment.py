"""Each track's likeliest vertex, and the probability that it is the right one.

Comparing the vertices that were found is not enough. Many collisions leave no vertex, or hide in a neighbour's, and
their tracks also have a likeliest vertex. How often that happens depends on how crowded the beam is there. So the
probability is a logistic regression on the comparison, the crowding, and how well the track fits.
"""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gyrotrack.core.events import NOISE
from gyrotrack.tracking.vertices.positions import STUDENT_NDF, fit_positions
from gyrotrack.tracking.vertices.selection import PromptTracks

NEIGHBOURS = 32  # a track chooses among this many vertices around its z0, which span 4 errors of a poor one
MAX_Z_PULL = 4.0
CROWD_MM = 5.0  # to either side of a vertex: many collisions wide, and no longer than a short beam's σz
DENSE_PER_MM = 30.0  # the crowd in the middle of a long beam at pile-up 300
LEAST_SHARE = 1e-3  # keeps the logarithms finite

T = TypeVar("T")


class AssignmentFeatures(NamedTuple, Generic[T]):
    """Of a track and its vertex. The crowd is the other precise tracks near that vertex."""

    bias: T
    log_share: T  # of the track's likelihood, among the vertices
    log_other_shares: T
    log_z_chi2: T
    log_d0_chi2: T
    log_crowd_per_mm: T
    log_crowd_within_error: T
    log_other_shares_in_crowd: T  # in a dense crowd, a vertex without competitors has swallowed them
    grouped: T  # 1 if the clusterer put it there


# From `python -m benchmarks vertices --calibrate`: pile-up 0 to 300, on beams with σz from 5.5 to 55 mm.
WEIGHTS = AssignmentFeatures(
    bias=1.64,
    log_share=0.88,
    log_other_shares=-0.4,
    log_z_chi2=-0.93,
    log_d0_chi2=-0.59,
    log_crowd_per_mm=-0.07,
    log_crowd_within_error=-0.42,
    log_other_shares_in_crowd=0.22,
    grouped=1.03,
)


def assign(prompt: PromptTracks, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each track's vertex and its probability, or `NOISE` and 0 unless it is more likely right than wrong.

    `group` is the clusterer's, from 0 without gaps. A track that has one is offered no other.
    """
    if np.all(group == NOISE):
        return group, np.zeros(len(group))
    vertex, features = likeliest_vertices(prompt, group)
    logit = np.dot(WEIGHTS, features)
    likely = (vertex != NOISE) & (logit > 0)
    return np.where(likely, vertex, NOISE), np.where(likely, 1 / (1 + np.exp(-logit)), 0)


def likeliest_vertices(
    prompt: PromptTracks, group: np.ndarray
) -> tuple[np.ndarray, AssignmentFeatures[np.ndarray]]:
    """For each track, with `NOISE` if none is within `MAX_Z_PULL`. Larger vertices are likelier."""
    fit = fit_positions(prompt.columns, group, prompt.beam)
    z = fit.position[:, 2]
    z0 = prompt.columns["z0"]
    grouped = group != NOISE
    size = np.bincount(group[grouped])

    offered = _neighbours(z, np.where(grouped, z[group], z0))
    variance = prompt.columns["cov_z0_z0"][:, None] + fit.covariance[offered, 2, 2]
    chi2 = (z0[:, None] - z[offered]) ** 2 / variance
    likelihood = size[offered] * (1 + chi2 / STUDENT_NDF) ** (-(STUDENT_NDF + 1) / 2) / np.sqrt(variance)
    choice = np.where(grouped, (offered == group[:, None]).argmax(1), likelihood.argmax(1))
    chosen = np.arange(len(z0)), choice
    vertex = offered[chosen]
    share = likelihood[chosen] / likelihood.sum(1)

    precise_z0 = np.sort(z0[prompt.precise])
    around = np.searchsorted(precise_z0, z + CROWD_MM) - np.searchsorted(precise_z0, z - CROWD_MM)
    crowd_per_mm = (1 + (around - size).clip(min=0))[vertex] / (2 * CROWD_MM)
    log_other_shares = np.log(1 - share + LEAST_SHARE)
    features = AssignmentFeatures(
        bias=np.ones(len(z0)),
        log_share=np.log(share + LEAST_SHARE),
        log_other_shares=log_other_shares,
        log_z_chi2=np.log1p(chi2[chosen] / STUDENT_NDF),
        log_d0_chi2=np.log1p(prompt.columns["d0_pull"] ** 2 / STUDENT_NDF),
        log_crowd_per_mm=np.log(crowd_per_mm),
        log_crowd_within_error=np.log1p(crowd_per_mm * np.sqrt(variance[chosen])),
        log_other_shares_in_crowd=log_other_shares * np.log1p(crowd_per_mm / DENSE_PER_MM),
        grouped=grouped.astype(float),
    )
    return np.where(grouped | (chi2[chosen] < MAX_Z_PULL**2), vertex, NOISE), features


def _neighbours(z: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """(t, up to `NEIGHBOURS`): the vertices that lie around each `centre`."""
    order = z.argsort()
    count = min(NEIGHBOURS, len(z))
    first = (np.searchsorted(z[order], centre) - count // 2).clip(0, len(z) - count)
    return order[first[:, None] + np.arange(count)]
