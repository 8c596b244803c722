"""A first look at labelled tracks: the detector's axis and layers, whether there is a field, and the source.

It needs no order of the hits, and no fit. A track is taken along its chord, and its *kinks* are the changes of
direction between a few of its hits. A field turns successive kinks the same way; scattering turns them at random,
and hit errors turn them opposite ways.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from gyrotrack.core.angles import axes_about, nearest_coordinate_axis, unit
from gyrotrack.tracking.following.settings import DetectorSettings
from gyrotrack.tracking.trajectories.apparatus import FIELD_TERMS, LearnedApparatus, Placement
from gyrotrack.tracking.trajectories.motion import CURVATURE_PER_TESLA

TRUTH = ("vx", "vy", "vz", "px", "py", "pz", "q")
NOTHING_GIVEN = DetectorSettings()
KINK_HITS = 5  # of a long track, so that its bend stands out from the errors of close hits
MIN_COHERENCE = 0.55  # the median cosine between successive kinks; scattering in a gas gives about 0.3
MIN_CHARGE_AGREEMENT = 0.8  # the share of tracks that bend the way of their charge
FORWARD_SHARE = 0.85  # of the tracks lie within 60° of the axis, unless it is a barrel
ONE_WAY_SHARE = 0.95
SNAP_RAD = 0.05  # a barrel that is so near to a coordinate axis is taken to be along it
LAYER_GAP = 0.003  # of the detector's size: hits with no such gap between their depths are one layer
LAYERS_OF_A_GAS = 12
MIN_LAYER_SHARE = 0.001  # of the hits
MAX_SLABS = 12
# Where no truth gives the momenta, the median q/p is taken to be this, along an axis and in a barrel. It only sets
# which tracks are so slow that β matters.
ASSUMED_QOP = (0.2, 2.0)
# Where learning starts: far coarser than any detector, so that no good hit is an outlier.
START_ERROR = 0.003  # of its size
START_SCATTERING_RAD = 0.005


class TrackSample(NamedTuple):
    """Hits `xyz` (n, 3) by rising `track` (n,), and for each track its particle's vertex, momentum and q, or NaN."""

    xyz: np.ndarray
    track: np.ndarray
    vertex: np.ndarray
    momentum: np.ndarray
    charge: np.ndarray


class _Shapes(NamedTuple):
    centre: np.ndarray  # (t, 3)
    chord: np.ndarray  # (t, 3) unit vectors, of either sign
    bend: np.ndarray  # (t, 3) the sum of the kinks, over the length
    coherence: float  # NaN if no track has two kinks


def survey(
    sample: TrackSample, given: DetectorSettings = NOTHING_GIVEN
) -> tuple[LearnedApparatus, Placement]:
    """A coarse apparatus in a uniform field, in which the median q/p is the `ASSUMED_QOP`."""
    shapes = _shapes(sample)
    field = _field_direction(shapes, sample, given)
    axis = np.linalg.eigh(shapes.chord.T @ shapes.chord)[1][:, -1]
    is_forward = np.mean(np.abs(shapes.chord @ axis) > 0.5) > FORWARD_SHARE
    if is_forward:
        placement = _along(sample, shapes, _normal_of_planes(sample.xyz, axis), field is not None)
    barrel = bool(not is_forward or (placement.two_way and field is not None and abs(field @ axis) > 0.9))
    if barrel:
        placement = _about(sample, shapes, _symmetry_axis(sample.xyz) if field is None else field)

    points = placement.local(sample.xyz)
    radii = np.hypot(points[:, 0], points[:, 1])
    depths = radii if barrel else points[:, 2]
    size = float(depths.max() if barrel else np.ptp(depths))
    places = _layers(depths, size)
    edges = np.array([-1, 1]) * max(np.abs(points[:, 2]).max(), 1e-3 * size)
    if not barrel and field is not None:
        edges = _slabs(places, placement.source_mm, size)
    coefficients = np.zeros((len(edges) - 1, len(FIELD_TERMS), 3))
    qop = ASSUMED_QOP[barrel]
    if field is not None:
        across = np.linalg.norm(np.cross(shapes.chord, field), axis=1) + 1e-9
        bends = np.linalg.norm(shapes.bend, axis=1) / across
        tesla = np.median(bends[bends > 0]) / (CURVATURE_PER_TESLA * qop) if bends.any() else 1.0
        coefficients[:, 0] = tesla * (np.array([0, 0, 1]) if barrel else placement.axes @ field)
    material = (START_SCATTERING_RAD / (1 if field is None else qop)) ** 2
    apparatus = LearnedApparatus(
        barrel=barrel,
        size_mm=size,
        width_mm=max(float(np.quantile(radii, 0.99)), 1e-6 * size),
        places=places,
        errors=np.tile(
            (START_ERROR * size) ** 2 * np.diag([1, 0.01, 1] if barrel else [1, 1, 0.01]), (len(places), 1, 1)
        ),
        thickness=np.full(len(places), material),
        density=np.full(len(places) + 1, material / size),
        unseen=0.5,
        energy_loss=0.0,
        straggling=0.0 if field is None else 1e-2,
        edges=edges,
        field=coefficients,
        usual_qop=0.0 if field is None else qop,
    )
    return apparatus, placement


def _shapes(sample: TrackSample) -> _Shapes:
    sizes = np.bincount(sample.track)
    starts = sizes.cumsum() - sizes
    centre = np.add.reduceat(sample.xyz, starts) / sizes[:, None]
    offsets = sample.xyz - centre[sample.track]
    chord = np.linalg.eigh(np.add.reduceat(offsets[:, :, None] * offsets[:, None], starts))[1][:, :, -1]
    ordered = sample.xyz[np.lexsort((np.vecdot(offsets, chord[sample.track]), sample.track))]
    # A short track repeats its last hit, which gives steps and kinks of 0.
    stride = np.maximum((sizes - 1) / (KINK_HITS - 1), 1)
    picks = np.minimum(np.rint(stride[:, None] * np.arange(KINK_HITS)).astype(int), sizes[:, None] - 1)
    steps = np.diff(ordered[starts[:, None] + picks], axis=1)
    lengths = np.linalg.norm(steps, axis=2)
    kinks = np.diff(unit(steps), axis=1) * (lengths[:, 1:] * lengths[:, :-1] > 0)[:, :, None]
    norms = np.linalg.norm(kinks, axis=2)
    most = (norms[:, 1:] * norms[:, :-1]).sum(1)
    cosines = np.vecdot(kinks[:, 1:], kinks[:, :-1]).sum(1)[most > 1e-20] / most[most > 1e-20]
    bend = kinks.sum(1) / (lengths.sum(1, keepdims=True) + 1e-300)
    return _Shapes(centre, chord, bend, float(np.median(cosines)) if len(cosines) else np.nan)


def _field_direction(shapes: _Shapes, sample: TrackSample, given: DetectorSettings) -> np.ndarray | None:
    """The direction, of either sign, that is across the bends though not along the tracks. None without a field."""
    bend, across = (
        unit(shapes.bend),
        1.000001 * len(shapes.chord) * np.eye(3) - shapes.chord.T @ shapes.chord,
    )
    weight = np.ones(len(bend))
    for _ in range(4):  # so that loopers, whose chord means nothing, do not tilt it
        direction = unit(eigh((weight * bend.T) @ bend + 1e-3 * np.eye(3), across)[1][:, 0])
        miss2 = (bend @ direction) ** 2
        weight = 1 / (1 + miss2 / (4 * np.median(miss2) + 1e-12))
    if given.has_field is False:
        return None
    if given.field_axis:
        return unit(np.array(given.field_axis))
    if given.has_field or shapes.coherence > MIN_COHERENCE:
        return direction
    sides = sample.charge * np.vecdot(np.cross(sample.momentum, direction), bend)
    sides = sides[np.isfinite(sides) & (sides != 0)]
    agrees = len(sides) > 0 and max(np.mean(sides > 0), np.mean(sides < 0)) > MIN_CHARGE_AGREEMENT
    return direction if agrees and not shapes.coherence < 0 else None


def _filled_depths(depths: np.ndarray) -> int:
    return int(np.count_nonzero(np.histogram(depths, int(2 / LAYER_GAP))[0]))


def _normal_of_planes(xyz: np.ndarray, mean_direction: np.ndarray) -> np.ndarray:
    """The nearest coordinate axis, unless hits gather at fewer depths along the tracks' mean direction."""
    nearest = nearest_coordinate_axis(mean_direction)
    own = mean_direction * np.sign(mean_direction @ nearest)
    return own if _filled_depths(xyz @ own) < 0.7 * _filled_depths(xyz @ nearest) else nearest


def _symmetry_axis(xyz: np.ndarray) -> np.ndarray:
    """The coordinate axis about which hits gather at few radii, or else the principal axis least like another."""
    filled = [_filled_depths(np.hypot(*(xyz @ axes_about(axis)[:2].T).T)) for axis in np.eye(3)]
    if min(filled) < 0.7 * np.median(filled):
        return np.eye(3)[np.argmin(filled)]
    variances, axes = np.linalg.eigh(np.cov(xyz.T))
    axis = axes[:, 0 if variances[1] ** 2 > variances[0] * variances[2] else 2]
    return nearest_coordinate_axis(axis) if np.abs(axis).max() > 0.95 else axis


def _nearest_to_axis(shapes: _Shapes, placement: Placement) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each chord: the z at which it is nearest to the axis, the z of its centre, and its slopes (t, 2)."""
    centre, chord = placement.local(shapes.centre), shapes.chord @ placement.axes.T
    flat2 = np.vecdot(chord[:, :2], chord[:, :2]) + 1e-18
    nearest = centre[:, 2] - chord[:, 2] * np.vecdot(centre[:, :2], chord[:, :2]) / flat2
    return nearest, centre[:, 2], np.sqrt(flat2)


def _along(sample: TrackSample, shapes: _Shapes, axis: np.ndarray, bends: bool) -> Placement:
    """The source is where the true vertices are, or else where lines meet the axis, or else the first layer."""
    centre = np.median(shapes.centre, axis=0)
    placement = Placement(axes_about(axis), centre - (centre @ axis) * axis, 0.0, False)
    nearest, middle, _ = _nearest_to_axis(shapes, placement)
    depths = sample.xyz @ axis
    known = np.isfinite(sample.charge)
    low, source, high = np.quantile(nearest, [0.25, 0.5, 0.75])
    has_source = high - low < 0.25 * np.ptp(depths)
    if known.any():
        onward, source = np.mean(sample.momentum[known] @ axis > 0), np.median(sample.vertex[known] @ axis)
    else:
        onward = np.mean(middle > nearest) if has_source and not bends else 1.0
        if has_source and bends:
            onward = float(np.median(middle) > source)
        if bends or not has_source:
            source = depths.min() if onward > 0.5 else depths.max()
    if abs(source) < 0.02 * np.ptp(depths):
        source = 0.0
    sign = -1 if onward < 1 - ONE_WAY_SHARE else 1
    two_way = 1 - ONE_WAY_SHARE <= onward <= ONE_WAY_SHARE
    return Placement(axes_about(sign * axis), placement.origin, float(sign * source), bool(two_way))


def _about(sample: TrackSample, shapes: _Shapes, axis: np.ndarray) -> Placement:
    nearest = nearest_coordinate_axis(axis)
    axes = axes_about(nearest if abs(axis @ nearest) > np.cos(SNAP_RAD) else axis * np.sign(axis @ nearest))
    # The axis goes through the origin, unless the hits lie around another point.
    low, high = np.quantile(sample.xyz @ axes[:2].T, [0.002, 0.998], axis=0)
    is_around_origin = (
        (low < 0).all() and (high > 0).all() and np.hypot(*(low + high)) < 0.1 * np.max(high - low)
    )
    known = np.isfinite(sample.charge)
    centre = np.median(sample.vertex[known], axis=0) @ axes[:2].T if known.any() else (low + high) / 2
    if is_around_origin or np.hypot(*centre) < 0.01 * np.max(high - low):
        centre = np.zeros(2)
    placement = Placement(axes, centre @ axes[:2], 0.0, True)
    return placement._replace(source_mm=float(np.median(_nearest_to_axis(shapes, placement)[0])))


def _layers(depths: np.ndarray, size: float) -> np.ndarray:
    depths = np.sort(depths)
    places = []
    for group in np.split(depths, np.flatnonzero(np.diff(depths) > LAYER_GAP * size) + 1):
        if len(group) >= MIN_LAYER_SHARE * len(depths):
            parts = max(1, int(np.ceil(LAYERS_OF_A_GAS * np.ptp(group) / size)))
            places += list(np.quantile(group, (np.arange(parts) + 0.5) / parts))
    return np.unique(places)


def _slabs(places: np.ndarray, source: float, size: float) -> np.ndarray:
    """From layer to layer, and from the source to the first, with the thinnest merged."""
    edges = list(places) if source > places[0] - LAYER_GAP * size else [source, *places]
    while len(edges) > MAX_SLABS + 1:
        del edges[1 + int(np.argmin(np.subtract(edges[2:], edges[:-2])))]
    return np.array(edges if len(edges) > 1 else [edges[0], edges[0] + size])
