"""Choosing the two last cuts, on a hit's probability and on a track's, by the figures that experiments quote.

Where they are best depends on the detector. If tracks have three hits, one wrong hit makes a ghost, and it pays to be
strict. If only longer ones count, a doubtful hit may be what makes a track.
"""

import torch

from gyrotrack.core.events import NOISE
from gyrotrack.kernels.segments import group
from gyrotrack.tracking.following.building.pieces import Pieces
from gyrotrack.tracking.following.building.tracks import Memberships, resolve
from gyrotrack.tracking.following.follower import Follower, logit_of
from gyrotrack.tracking.training.following.paths import TruePaths
from gyrotrack.tracking.training.following.samples import LabelledCloud

MIN_PURITY = 0.7  # of a real track, as LHCb has it
TRIED = (0.5, 0.65, 0.35, 0.8, 0.2, 0.9)  # of equally good cuts, the first is taken
SHORTEST_QUANTILE = 0.01  # tracks that are shorter than nearly all labelled particles do not count
# What each costs, in particles found.
GHOST_COST = 2.0
CLONE_COST = 0.3
MISSING_HITS_COST = 0.3  # for all of a particle's


def choose_cuts(follower: Follower, some: list[tuple[LabelledCloud, Pieces]]) -> None:
    """Those that the settings give are kept."""
    settings = follower.settings
    sizes = torch.cat([_sizes(paths)[_sizes(paths) > 0] for (_, paths), _ in some])
    shortest = int(sizes.float().quantile(SHORTEST_QUANTILE))
    doublets = [follower.doublets(cloud, follower.pairs(cloud)) for (cloud, _), _ in some]
    merits: dict[tuple[float, float], float] = {}
    for member in TRIED if settings.member is None else [settings.member]:
        follower.cuts = follower.cuts._replace(member=logit_of(member))
        for ((cloud, paths), pieces), links in zip(some, doublets, strict=True):
            found = follower.scored(cloud, pieces, links, follower.with_members(cloud, pieces, links))
            for real in TRIED if settings.real is None else [settings.real]:
                tracks = resolve(cloud.size, found._replace(real=found.real * (found.real > real)))
                merits[member, real] = merits.get((member, real), 0.0) + _merit(tracks, paths, shortest)
    member, real = max(merits, key=merits.__getitem__)
    follower.cuts = follower.cuts._replace(member=logit_of(member), real=real)


def _sizes(paths: TruePaths) -> torch.Tensor:
    return torch.bincount(paths.owners[paths.owners != NOISE], minlength=1)


def _merit(tracks: Memberships, paths: TruePaths, shortest: int) -> float:
    """The particles found, less the costs."""
    on_track = (tracks.labels != NOISE).nonzero()[:, 0]
    hit = torch.cat([on_track, tracks.shared_hit]).int()
    label = torch.cat([tracks.labels[on_track], tracks.shared_label]).int()
    order, starts = group(label, int(label.max()) + 1 if len(label) else 0)
    particle, purity = paths.majority(starts, hit[order], torch.ones(len(hit), dtype=torch.bool))
    counts = starts.diff() >= shortest
    is_real = counts & (purity > MIN_PURITY)
    sizes = _sizes(paths)
    right_hits = (purity * starts.diff())[is_real]
    best = torch.zeros(len(sizes)).scatter_reduce(0, particle[is_real].long(), right_hits, "amax")
    found = int((best > 0).sum())
    missing = float((1 - best / sizes)[best > 0].sum())
    ghosts = int((counts & ~is_real).sum())
    clones = int(is_real.sum()) - found
    return found - GHOST_COST * ghosts - CLONE_COST * clones - MISSING_HITS_COST * missing
