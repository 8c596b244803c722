"""Each module's three shifts and three rotations, from the tracks that are found.

As in Millepede, all constants a are solved for at once, with the tracks' own parameters eliminated:

    minimise  Σ (r - A a)ᵀ V⁻¹ (r - A a)  +  |a / σ|²,

where A says how the constants move a track's residuals r. The normal equations are never stored: conjugate
gradients need only their product with a vector.

*Weak modes* are deformations that turn tracks into other tracks, such as a twist, or a curl that adds to every
curvature. No χ² can tell them, so the second term holds them at 0: of all alignments that fit the tracks equally
well, it takes the one nearest to the reported positions. σ is how far the modules are seen to be off.

Better constants let more tracks and more of their hits be found, so all this is done several times.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import Hits
from gyrotrack.kernels.launch import HOST
from gyrotrack.tracking.adaptation.alignment import MIN_HITS, first_events, first_round
from gyrotrack.tracking.adaptation.residuals import LinearTracks, TracksOfOneLength, hit_blocks
from gyrotrack.tracking.adaptation.self_training import with_cuts
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, POINT, place_points
from gyrotrack.tracking.detector.layers import Layers
from gyrotrack.tracking.detector.modules import NO_MODULE, REACH_MM, Modules
from gyrotrack.tracking.detector.points import BatchPoints
from gyrotrack.tracking.fit.fitter import Fitter
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.context import StageContext
from gyrotrack.tracking.training.likelihood import usable_tracks

# How many hits each pass looks at, for each module. The early ones need only bring the modules within reach.
HITS_PER_MODULE = (40, 40, 40, 80, 80, 400)
STIFF_SHARE = 0.5  # of the tracks are used; the slower ones scatter too much to be worth their time
DOUBTFUL_MEMBER = 0.05  # hits that are this likely stay on their tracks, or a far module would get none
BLURS_MM = 0.004 * 2 ** np.arange(0, 9, 0.5)
BLUR_COVERAGE = 0.8  # of a Gaussian's values lie within:
BLUR_PULL = 1.28
TRACKS_PER_BLOCK = 2048
TOLERANCE = 1e-3
MAX_ITERATIONS = 60


class ModuleTracks(NamedTuple):
    """`tracks` of one length, and each of their hits' `module` (t, n)."""

    tracks: TracksOfOneLength
    module: Tensor


class NormalBlock(NamedTuple):
    """Tracks' part in the normal equations: the `module` (t, n), A (t, n, 2, 6) and V⁻¹ (t, 2n, 2n) of their hits."""

    module: Tensor
    design: Tensor
    weights: Tensor

    def add_gradient(self, total: Tensor, weighted: Tensor) -> None:
        """Add Aᵀ × `weighted` (t, 2n) to `total` (m, 6)."""
        offset, z = weighted.reshape(-1, 2, 1).unbind(1)
        design = self.design.flatten(0, 1)
        total.index_add_(0, self.module.flatten(), torch.addcmul(design[:, 0] * offset, design[:, 1], z))

    def add_product(self, total: Tensor, constants: Tensor) -> None:
        moved = (self.design * constants[self.module][:, :, None]).sum(3).flatten(1)
        self.add_gradient(total, moved[:, None] @ self.weights)


def with_modules_aligned(
    tracker: Tracker, modules: Modules, events: Sequence[Hits], context: StageContext
) -> Tracker:
    """A copy that corrects the `modules`, whose constants start from where they are."""
    fitter = tracker.fitter
    assert fitter is not None
    bend_at_1_gev = abs(fitter.curvature_at_1_gev())
    finder = with_cuts(first_round(tracker), member=DOUBTFUL_MEMBER, fitted_real=0)
    sigma_mm = 0.0
    for number, hits_per_module in enumerate(HITS_PER_MODULE, 1):
        chosen = first_events(events, hits_per_module * len(modules.centre))
        events = [*events[len(chosen) :], *chosen]  # so that the next pass sees others
        found = context.progress.track(chosen, f"{context.name} {number}: finding tracks")
        blocks = list(_tracks(_correcting(finder, modules), fitter, modules, found))
        if not blocks:
            raise GyrotrackError("the model finds no tracks in these events to align the modules by")
        largest = max(blocks, key=lambda block: block.module.numel())
        blur_mm = _blur_mm(LinearTracks.of(largest.tracks, bend_at_1_gev))
        context.progress.say(
            f"{context.name} {number}: hits are about {1e3 * blur_mm:.0f} µm off their tracks"
        )
        sigma_mm = max(sigma_mm, math.hypot(blur_mm, modules.shift.std()))
        modules = _solved(modules, blocks, bend_at_1_gev, blur_mm, sigma_mm)
    return _correcting(tracker, modules)


def _correcting(tracker: Tracker, modules: Modules) -> Tracker:
    on_device = Modules(*(field.to(tracker.device) for field in modules))
    return replace(tracker, detector=tracker.detector._replace(modules=on_device))


def _tracks(
    finder: Tracker, fitter: Fitter, modules: Modules, events: Iterable[Hits]
) -> Iterator[ModuleTracks]:
    """The stiffer of the events' tracks, in blocks."""
    layers = Layers(*(field.cpu() for field in finder.detector.layers))
    by_length = defaultdict(list)
    for hits in events:
        _, hit_table, ordered = finder.ordered_hits(hits.xyz, finder.find(hits.xyz, hits.extra, force=True))
        reported, _ = place_points(BatchPoints.of([hits.xyz], HOST), layers)
        module = torch.full((len(hits.xyz),), NO_MODULE, dtype=torch.int32)
        module[reported.tags[POINT]] = modules.locate(reported)[0]
        tracks = usable_tracks(fitter, hit_table, ordered, ordered.sizes >= MIN_HITS)
        tracks = tracks[ordered.helix[tracks, 0].abs().argsort()[: round(STIFF_SHARE * len(tracks))]]
        perigee = fitter.filter(hit_table, ordered).parameters
        for length in ordered.sizes[tracks].unique().tolist():
            alike = tracks[ordered.sizes[tracks] == length]
            rows = ordered.rows[ordered.starts[alike, None] + torch.arange(length)]
            layer_bin, point = hit_table.tags[LAYER_BIN, rows], hit_table.tags[POINT, rows]
            by_length[length].append((hit_table.hits[:3].T[rows], layer_bin, perigee[alike], module[point]))
    surfaces = fitter.surfaces().double()
    for parts in by_length.values():
        columns = (torch.cat(column).split(TRACKS_PER_BLOCK) for column in zip(*parts, strict=True))
        for xyz, layer_bin, perigee, module in zip(*columns, strict=True):
            yield ModuleTracks(TracksOfOneLength(xyz.double(), surfaces[layer_bin], perigee), module.long())


def _blur_mm(tracks: LinearTracks) -> float:
    """The least error on every hit's position with which their offsets are as small as they should be."""
    for blur_mm in BLURS_MM:
        if tracks.weights(blur_mm)[1][:, 2::2].abs().nanquantile(BLUR_COVERAGE) < BLUR_PULL:
            break
    return float(blur_mm)


def _solved(
    modules: Modules, blocks: Sequence[ModuleTracks], bend_at_1_gev: float, blur_mm: float, sigma_mm: float
) -> Modules:
    """The unknowns are in units of their σ. That of a rotation moves a module's corner by `sigma_mm`."""
    corner_mm = (modules.half_sizes * torch.tensor(REACH_MM)).norm(dim=1, keepdim=True).clamp(min=1)
    sigma = sigma_mm / torch.cat([torch.ones_like(modules.shift), corner_mm.expand(-1, 3)], 1)
    old = torch.cat([modules.shift, modules.rotation], 1) / sigma
    gradient = -old
    diagonal = torch.eye(6).repeat(len(old), 1, 1)
    normal = []
    for tracks, module in blocks:
        linear = LinearTracks.of(tracks, bend_at_1_gev)
        weights = linear.robust_weights(blur_mm)
        weighted = (weights @ linear.residuals[..., None])[:, 2:, 0]
        lever = (tracks.xyz - modules.centre[module])[:, :, None]
        design = torch.cat([linear.projection, torch.linalg.cross(lever, linear.projection)], 3)
        design *= (sigma[module] * (module != NO_MODULE)[..., None])[:, :, None]
        sound = weighted.isfinite().all(1)
        module, design, weights = module[sound].clamp(min=0), design[sound], weights[sound]
        normal.append(NormalBlock(module, design.float(), weights[:, 2:, 2:].float()))
        normal[-1].add_gradient(gradient, weighted[sound].float())
        diagonal.index_add_(
            0, module.flatten(), (design.mT @ hit_blocks(weights) @ design).flatten(0, 1).float()
        )
    inverse = torch.linalg.inv(diagonal.double()).numpy()

    def product(vector: np.ndarray) -> np.ndarray:
        constants = torch.from_numpy(vector).float().view(-1, 6)
        total = constants.clone()
        for block in normal:
            block.add_product(total, constants)
        return total.double().flatten().numpy()

    shape = (old.numel(), old.numel())
    step, _ = cg(
        LinearOperator(shape, product, dtype=float),
        gradient.double().flatten().numpy(),
        M=LinearOperator(shape, lambda vector: (inverse @ vector.reshape(-1, 6, 1)).ravel(), dtype=float),
        rtol=TOLERANCE,
        maxiter=MAX_ITERATIONS,
    )
    new = sigma * (old + torch.from_numpy(step).float().view(-1, 6))
    return modules._replace(shift=new[:, :3].contiguous(), rotation=new[:, 3:].contiguous())
