"""What the labelled hits say of the detector: its length scale, its field, its beam and its symmetries.

Each conclusion comes from the *stubs*, the last few hits at either end of each particle, and a setting can overrule
it. A wrong "no" costs little, since the networks then see more and learn the rest.
"""

from typing import NamedTuple

import numpy as np
import torch

from gyrotrack.core.angles import axes_about, unit
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.tracking.following.frame import STEP, Frame, Traits
from gyrotrack.tracking.following.seeding.cells import voxels_of
from gyrotrack.tracking.following.settings import DetectorSettings, Direction
from gyrotrack.tracking.training.following.inputs import input_scaling
from gyrotrack.tracking.training.following.paths import NO_HIT, TruePaths
from gyrotrack.tracking.training.following.voxels import grow_tree

STUB_STEPS = 40  # enough for the bend of a stiff track to show above a gas's errors
MAX_STUB_TURN_RAD = 0.7  # of the chord from the tip, which is half the turn of the track
MAX_STUBS = 20_000
MIN_STUBS = 20
ROUNDING_RAD = 1e-6  # a smaller kink is single precision's
SNAP_RAD = 0.06  # a direction this near a coordinate axis is taken to be that axis

# The share of the kinks that lies along the quietest direction is 0.5 with no field, and under 0.1 with one.
MAX_AXIAL_SHARE = 0.22
# How the best quarter of the stubs miss the beam, over their distance from it. Random directions give 0.38.
MAX_BEAM_MISS = 0.1
MAX_ALIGNMENT = 0.8  # of the stubs seen along an axis: parallel ones all seem to come from one far point
BEAM_ITERATIONS = 30

MAX_SYMMETRY_VOXELS = 1024
HITS_PER_SYMMETRY_VOXEL = 400
MAX_ASYMMETRY = 0.04  # share of the hits that would have to move, beyond what chance explains

PLACE_DECIMALS = 3
STEP_QUANTILE = 0.999  # longer steps are left to the joins
RESOLUTION_QUANTILE = 0.3
MIN_RESOLUTION = 1e-3  # in the frame's lengths: what single precision can tell


class Stubs(NamedTuple):
    """(m, 3) positions: a particle's end, the two hits next to it, and two more that are further in."""

    tip: np.ndarray
    second: np.ndarray
    third: np.ndarray
    middle: np.ndarray
    far: np.ndarray


class DetectorSurvey(NamedTuple):
    """The `frame`, and the conclusions that it was made from, as settings and as sentences.

    The last three tell points on paths from other hits: the share that are at another's place as seen along the
    axis, and the median and lower quartile of the angle between two steps.
    """

    frame: Frame
    found: DetectorSettings
    lines: list[str]
    repeated_share: float
    usual_kink_rad: float
    small_kink_rad: float


def survey(paths: TruePaths, given: DetectorSettings, inputs: tuple[str, ...]) -> DetectorSurvey:
    xyz = paths.xyz.double().numpy()
    stubs = _stubs(paths, xyz)
    steps = paths.steps().numpy()
    lengths_mm = np.linalg.norm(xyz[steps[:, 0]] - xyz[steps[:, 1]], axis=1)
    step_mm = given.step_mm or float(np.median(lengths_mm))
    scale = float(STEP) / step_mm

    flight = _principal_direction(stubs)
    field_axis, axial_share = _quietest_direction(stubs)
    has_field = _either(given.has_field, given.field_axis is not None or axial_share < MAX_AXIAL_SHARE)
    if given.field_axis is not None:
        field_axis = unit(np.array(given.field_axis))
    if not has_field:
        field_axis = axes_about(flight)[1]

    axes = [*([field_axis] if has_field else []), flight, *np.eye(3)]
    if given.axis is not None:
        axes = [unit(np.array(given.axis))]
    beams = [_beam(stubs, axis, has_field and abs(axis @ field_axis) > np.cos(SNAP_RAD)) for axis in axes]
    # A line through a point target may have any direction, so the likeliest axis that serves is taken.
    best = next((i for i, (_, missed) in enumerate(beams) if missed < MAX_BEAM_MISS), 0)
    has_beam = _either(given.has_beam, beams[best][1] < MAX_BEAM_MISS)
    axis = axes[best] if has_beam or given.axis is not None else flight
    origin = beams[best][0] if has_beam else np.median(xyz, 0)
    if given.origin_mm is not None:
        origin = np.array(given.origin_mm)

    local = (xyz - origin) @ axes_about(axis).T
    is_odd = paths.event.numpy() % 2 == 1
    angle = np.random.default_rng(0).uniform(0, 2 * np.pi, len(local))
    rotated = (local[:, 0] + 1j * local[:, 1]) * np.exp(1j * angle)
    rotates = _is_symmetric(local, np.c_[rotated.real, rotated.imag, local[:, 2]], is_odd)
    is_solenoid = not has_field or abs(axis @ field_axis) > np.cos(SNAP_RAD)
    found = DetectorSettings(
        has_field=has_field,
        field_axis=_direction(field_axis) if has_field else None,
        has_beam=has_beam,
        axis=_direction(axis),
        origin_mm=_direction(origin),
        rotation_symmetry=_either(given.rotation_symmetry, rotates and is_solenoid),
        mirror_symmetry=_either(given.mirror_symmetry, _is_symmetric(local, local * [1, 1, -1], is_odd)),
        step_mm=step_mm,
    )

    resolution_mm = _resolution(stubs, field_axis)
    centre, spread, leading, drift = input_scaling(paths.extra.double().numpy(), steps, lengths_mm * scale)
    traits = Traits(
        has_field=float(has_field),
        has_beam=float(has_beam),
        rotation_symmetry=float(bool(found.rotation_symmetry)),
        mirror_symmetry=float(bool(found.mirror_symmetry)),
        resolution=max(resolution_mm * scale, MIN_RESOLUTION),
        longest_step=1.05 * float(np.quantile(lengths_mm, STEP_QUANTILE)) * scale,
        drift=drift,
    )
    both_axes = scale * np.r_[axes_about(axis), axes_about(field_axis)]
    tensors = (
        torch.tensor(part, dtype=torch.float32) for part in (both_axes, origin, centre, spread, leading)
    )
    lines = _sentences(found, resolution_mm)
    if inputs:
        lines.append(f"of the inputs, {inputs[int(leading.argmax())]} best tells which hits go together")
    places = np.round((local[:, 0] + 1j * local[:, 1]) * scale, PLACE_DECIMALS)
    kinks = np.linalg.norm(unit(stubs.third - stubs.second) - unit(stubs.second - stubs.tip), axis=1)
    return DetectorSurvey(
        Frame._make([*tensors, traits]),
        found,
        lines,
        repeated_share=1 - len(np.unique(places)) / len(places),
        usual_kink_rad=float(np.median(kinks)),
        small_kink_rad=float(np.quantile(kinks, 0.25)),
    )


def _either(given: bool | None, learned: object) -> bool:
    return bool(learned) if given is None else given


def _direction(vector: np.ndarray) -> Direction:
    x, y, z = vector.tolist()
    return x + 0.0, y + 0.0, z + 0.0  # which makes -0 into 0


def _snapped(direction: np.ndarray) -> np.ndarray:
    nearest = np.abs(direction).argmax()
    direction = unit(direction) * np.sign(direction[nearest])
    return np.eye(3)[nearest] if direction[nearest] > np.cos(SNAP_RAD) else direction


def _stubs(paths: TruePaths, xyz: np.ndarray) -> Stubs:
    neighbours = paths.neighbours.numpy()
    tips = np.flatnonzero((neighbours != NO_HIT).sum(1) == 1)
    tips = tips[:: 1 + len(tips) // MAX_STUBS]
    walk = [tips, neighbours[tips, 0]]
    for _ in range(STUB_STEPS - 1):
        one, other = neighbours[walk[-1], :2].T
        onwards = np.where(one == walk[-2], other, one)
        is_over = (onwards == NO_HIT) | (walk[-1] == walk[-2])
        if len(walk) > 2:
            start = unit(xyz[walk[2]] - xyz[tips])
            is_over |= (start * unit(xyz[onwards] - xyz[tips])).sum(1) < np.cos(MAX_STUB_TURN_RAD)
        walk.append(np.where(is_over, walk[-1], onwards))
    hits = np.stack(walk, 1)
    steps = np.count_nonzero(np.diff(hits), axis=1)
    hits, steps = hits[steps >= 2], steps[steps >= 2]
    # The shorter half holds the delta rays and other debris, which show neither the field nor the beam.
    span = np.linalg.norm(xyz[hits[:, -1]] - xyz[hits[:, 0]], axis=1)
    is_long = span >= (np.median(span) if len(span) > 2 * MIN_STUBS else 0)
    hits, steps = hits[is_long], steps[is_long]
    if len(hits) < MIN_STUBS:
        raise GyrotrackError(
            "too few particles have three hits or more; check the particle ids, or give more events"
        )
    middle = hits[np.arange(len(hits)), steps // 2]
    return Stubs(xyz[hits[:, 0]], xyz[hits[:, 1]], xyz[hits[:, 2]], xyz[middle], xyz[hits[:, -1]])


def _principal_direction(stubs: Stubs) -> np.ndarray:
    flight = unit(stubs.far - stubs.tip)
    return _snapped(np.linalg.eigh(flight.T @ flight)[1][:, -1])


def _quietest_direction(stubs: Stubs) -> tuple[np.ndarray, float]:
    """A field never bends a track along itself. So it lies where the kinks are least, of what they could be.

    A kink is across the flight. Forward tracks therefore have none along the beam either, which tells nothing.
    """
    before = unit(stubs.middle - stubs.tip)
    after = unit(stubs.far - stubs.middle)
    kink = unit(after - before) * (np.linalg.norm(after - before, axis=1, keepdims=True) > ROUNDING_RAD)
    flight = unit(after + before)
    possible = len(flight) * np.eye(3) * (1 + 1e-9) - flight.T @ flight
    whitening = np.linalg.inv(np.linalg.cholesky(possible))
    shares, directions = np.linalg.eigh(whitening @ kink.T @ kink @ whitening.T)
    if shares[-1] < MAX_AXIAL_SHARE:  # perfect lines have no kinks at all
        return np.eye(3)[2], 0.5
    return _snapped(whitening.T @ directions[:, 0]), float(shares[0])


def _beam(stubs: Stubs, axis: np.ndarray, circles: bool) -> tuple[np.ndarray, float]:
    """The point of the line along `axis` that most stubs come from, and how they miss it (see MAX_BEAM_MISS).

    Seen along the axis, a stub is the circle k |d|² / 2 = d · left, with d counted from its tip. The line is fitted
    to those by least squares, with less and less weight for stubs that miss it.
    """
    axes = axes_about(axis)
    across = axes[0] + 1j * axes[1]
    behind = stubs.middle if circles else stubs.second
    tip = stubs.tip @ across
    step = tip - behind @ across + 1e-9
    k = np.zeros(len(tip))
    if circles:
        other = stubs.far @ across - behind @ across
        k = 2 * (step.conj() * other).imag / (abs(step) * abs(other) * abs(other - step) + 1e-30)
    half_turn = np.arcsin(np.clip(k * abs(step) / 2, -1, 1))
    heading = step / abs(step) * np.exp(1j * half_turn)

    if abs(np.mean(heading**2)) > MAX_ALIGNMENT:
        return np.median(stubs.tip, 0), 1.0

    beam = complex(np.median(tip.real), np.median(tip.imag))
    for _ in range(BEAM_ITERATIONS):
        d = beam - tip
        gradient = k * d - 1j * heading
        missed = (k * abs(d) ** 2 / 2 - (d * heading.conj()).imag) * 2 / (1 + abs(gradient))
        root_weight = 1 / (1 + (missed / (2 * np.quantile(abs(missed), 0.25) + 1e-9)) ** 2)
        normal = gradient / (abs(gradient) + 1e-30) * root_weight
        move = np.linalg.lstsq(np.c_[normal.real, normal.imag], -missed * root_weight, rcond=1e-3)[0]
        beam += complex(*move)

    # Along the line, the origin is the middle of where the stubs come from.
    arc = abs(step) / np.sinc(half_turn / np.pi)
    ahead = (beam - tip) * heading.conj()
    to_beam = np.where(k == 0, ahead.real, np.arctan2(k * ahead.real, 1 - k * ahead.imag) / (k + 1e-30))
    starts = stubs.tip @ axis + to_beam * ((stubs.tip - behind) @ axis) / arc
    relative_miss = abs(missed) / (abs(d) + 1e-9)
    low, along, high = np.quantile(starts[relative_miss <= np.median(relative_miss)], [0.25, 0.5, 0.75])
    if abs(along) < (high - low) / 2:
        along = 0.0
    return np.array([beam.real, beam.imag, along]) @ axes, float(np.quantile(relative_miss, 0.25))


def _is_symmetric(points: np.ndarray, images: np.ndarray, is_odd: np.ndarray) -> bool:
    """Whether the images of the odd events' hits lie as the even events' hits do, as well as the hits themselves."""
    if is_odd.all() or not is_odd.any():
        return False
    tree = grow_tree(points[~is_odd], min(2 + len(points) // HITS_PER_SYMMETRY_VOXEL, MAX_SYMMETRY_VOXELS))

    def shares(chosen: np.ndarray) -> np.ndarray:
        voxel = voxels_of(torch.tensor(chosen.T.copy(), dtype=torch.float32), tree)
        return np.bincount(voxel, minlength=len(tree.cut)) / len(voxel)

    even = shares(points[~is_odd])
    by_chance = abs(shares(points[is_odd]) - even).sum() / 2
    return bool(abs(shares(images[is_odd]) - even).sum() / 2 < np.hypot(1.1 * by_chance, MAX_ASYMMETRY))


def _resolution(stubs: Stubs, field_axis: np.ndarray) -> float:
    """In mm: the second hit's offset from the chord, in the direction in which the field does not move it."""
    before = stubs.second - stubs.tip
    chord = stubs.third - stubs.tip
    bending = unit(np.cross(chord, field_axis))
    offset = abs((before * unit(np.cross(bending, chord))).sum(1))
    return float(np.quantile(offset, RESOLUTION_QUANTILE))


def _sentences(found: DetectorSettings, resolution_mm: float) -> list[str]:
    def named(direction: Direction | None) -> str:
        assert direction is not None
        return (
            "xyz"[direction.index(1.0)] if 1.0 in direction else "({:.3f}, {:.3f}, {:.3f})".format(*direction)
        )

    assert found.origin_mm is not None
    motion = (
        f"a field along {named(found.field_axis)} bends the tracks"
        if found.has_field
        else "tracks are straight"
    )
    source = f"they come from no narrow beam or target, and fly mostly along {named(found.axis)}"
    if found.has_beam:
        place = "({:.2f}, {:.2f}, {:.0f}) mm".format(*found.origin_mm)
        source = f"many come from a beam or target at {place}, on a line along {named(found.axis)}"
    symmetries = [
        name
        for name, holds in (
            ("rotation about", found.rotation_symmetry),
            ("a mirror across", found.mirror_symmetry),
        )
        if holds
    ]
    return [
        f"{motion}; {source}",
        f"symmetries: {' and '.join(symmetries)} that axis" if symmetries else "symmetries: none",
        f"a particle's hits are usually {found.step_mm:.3g} mm apart, and on its path to {resolution_mm:.2g} mm",
    ]
