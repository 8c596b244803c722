"""Search by triplet, the finder of LHCb's trigger for the VELO (Cámpora Pérez, Neufeld and Riscos Núñez,
arXiv:2207.03936), with LHCb's cuts. This is our own serial rendering of the paper, and not LHCb's code.

The two modules at about one z form a *station*, whose hits are sorted in φ. The search walks the stations from the far
end to the near one. At each it first extends the tracks that it is following, and then seeds new ones, from hits in
this station and the two before it that no track of four hits has claimed.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

PHI_WINDOW = 0.045  # in radians, around where a line meets the next station
MAX_MISS_MM2 = 0.08  # a hit's squared distance from that line
PARTNERS = 4  # how many hits, the nearest in φ, each middle hit of a seed tries
FIRST_PARTNERS = 8  # at the far end, where no hit is claimed yet
MAX_SKIPPED = 1  # stations in a row without a hit
PIXEL_ERROR_MM = 0.055 / 12**0.5
MAX_CHI2 = 20.0  # of a track that stays at three hits
NONE = -1


class Stations(NamedTuple):
    """Station s begins at the hit `starts[s]`. A `side` is 0 or 1, with z in `planes` (stations, 2)."""

    xyz: np.ndarray
    phi: np.ndarray
    side: np.ndarray
    starts: np.ndarray
    planes: np.ndarray


def module_planes(z: np.ndarray, module: np.ndarray) -> np.ndarray:
    """(stations, 2): each module's mean z. Modules 2s and 2s + 1 form station s."""
    return (np.bincount(module, z) / np.bincount(module)).reshape(-1, 2)


def search_by_triplet(
    xyz: np.ndarray, module: np.ndarray, planes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A track from 0 and a row of `xyz` for each hit of each track. Tracks may share hits."""
    phi = np.arctan2(xyz[:, 1], xyz[:, 0])
    station, side = np.divmod(module, 2)
    order = np.argsort(station * 4 * np.pi + phi)
    starts = np.searchsorted(station[order], np.arange(len(planes) + 1))
    track, hit = _search(Stations(xyz[order], phi[order], side[order], starts, planes))
    return track, order[hit]


@njit(cache=True, fastmath=True)
def _search(event):
    stations = len(event.planes)
    hits = np.empty((len(event.phi), stations), np.int32)  # a hit is the middle of one seed at most
    sizes = np.zeros(len(hits), np.int32)
    last_seen = np.empty(len(hits), np.int32)
    claimed = np.zeros(len(hits), np.bool_)
    nothing_claimed = claimed.copy()
    tracks = 0
    for station in range(stations - 3, -1, -1):
        for track in range(tracks):
            if last_seen[track] > station + 1 + MAX_SKIPPED:
                continue
            first, second = hits[track, sizes[track] - 2], hits[track, sizes[track] - 1]
            plane = event.planes[station, event.side[first]]
            hit, _ = _on_line(event, first, second, station, plane, nothing_claimed)
            if hit != NONE:
                hits[track, sizes[track]] = hit
                sizes[track] += 1
                last_seen[track] = station
                for place in range(sizes[track]):
                    claimed[hits[track, place]] = True

        partners = FIRST_PARTNERS if station == stations - 3 else PARTNERS
        for middle in range(event.starts[station + 1], event.starts[station + 2]):
            if claimed[middle]:
                continue
            first, third = _best_seed(event, middle, station, partners, claimed)
            if third != NONE:
                hits[tracks, 0], hits[tracks, 1], hits[tracks, 2] = first, middle, third
                sizes[tracks] = 3
                last_seen[tracks] = station
                tracks += 1

    for track in range(tracks):
        if sizes[track] == 3 and not _is_good_triplet(event.xyz, hits[track], claimed):
            sizes[track] = 0
    track_of = np.repeat(np.arange(tracks), sizes[:tracks])
    hit_of = np.array([hits[track, place] for track in range(tracks) for place in range(sizes[track])])
    return track_of, hit_of


@njit(inline="always")
def _best_seed(event, middle, station, partners, claimed):
    """The first and third hits of the straightest triplet. Partners are tried to and fro around the middle's φ."""
    start, end = event.starts[station + 2], event.starts[station + 3]
    centre = np.searchsorted(event.phi[start:end], event.phi[middle])
    spacing = event.planes[station, 0] - event.planes[station + 2, 0]
    best = (NONE, NONE)
    least_miss = MAX_MISS_MM2
    swing = 0
    for _ in range(end - start):
        first = start + (centre + swing) % (end - start)
        swing = -swing if swing > 0 else 1 - swing
        if claimed[first]:
            continue
        third, miss = _on_line(event, first, middle, station, event.xyz[first, 2] + spacing, claimed)
        if miss < least_miss:
            best = (first, third)
            least_miss = miss
        partners -= 1
        if not partners:
            break
    return best


@njit(inline="always")
def _on_line(event, first, second, station, plane, barred):
    """The station's hit that is nearest to the line through two others, and its squared distance."""
    xyz = event.xyz
    x, y, z = xyz[first, 0], xyz[first, 1], xyz[first, 2]
    slope_x = (xyz[second, 0] - x) / (xyz[second, 2] - z)
    slope_y = (xyz[second, 1] - y) / (xyz[second, 2] - z)
    lowest_phi = np.arctan2(y + slope_y * (plane - z), x + slope_x * (plane - z)) - PHI_WINDOW
    if lowest_phi < -np.pi:
        lowest_phi += 2 * np.pi

    start, end = event.starts[station], event.starts[station + 1]
    hit = start + np.searchsorted(event.phi[start:end], lowest_phi)
    best = NONE
    least_miss = MAX_MISS_MM2
    for _ in range(end - start):
        if hit == end:  # past φ = π
            hit = start
            lowest_phi -= 2 * np.pi
        if event.phi[hit] > lowest_phi + 2 * PHI_WINDOW:
            break
        flight = xyz[hit, 2] - z
        miss = (x + slope_x * flight - xyz[hit, 0]) ** 2 + (y + slope_y * flight - xyz[hit, 1]) ** 2
        if miss < least_miss and not barred[hit]:
            best = hit
            least_miss = miss
        hit += 1
    return best, least_miss


@njit(inline="always")
def _is_good_triplet(xyz, hits, claimed):
    """It shares no hit with a longer track, and is straight."""
    first, middle, last = hits[0], hits[1], hits[2]
    if claimed[first] or claimed[middle] or claimed[last]:
        return False
    share = (xyz[middle, 2] - xyz[first, 2]) / (xyz[last, 2] - xyz[first, 2])
    variance = PIXEL_ERROR_MM**2 * (1 + share**2 + (1 - share) ** 2)
    chi2 = 0.0
    for axis in range(2):
        chi2 += ((1 - share) * xyz[first, axis] + share * xyz[last, axis] - xyz[middle, axis]) ** 2 / variance
    return chi2 <= MAX_CHI2
