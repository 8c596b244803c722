"""Events as a less ideal detector would have seen them, so that a model of a simulation works on the real thing.

Each event gets an alignment, a beam position and a field of its own, and nothing is simulated again. A helix is laid
through each particle's hits, and a second one leaves the moved beam in the same direction, with the other curvature.
Every hit moves by as much as the two differ on its layer, and so keeps its own scattering and smearing.

The search sees scattering only beside curvature, so to it a field that is 10% weaker is also 23% more material.

Points and directions in the transverse plane are complex numbers, x + iy.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gyrotrack.core.events import NOISE, Truth
from gyrotrack.kernels.segments import where
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, POINT
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers
from gyrotrack.tracking.detector.points import BatchPoints
from gyrotrack.tracking.fit.ordering import flight_order
from gyrotrack.tracking.helix import R
from gyrotrack.tracking.settings import VariationSettings
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.tracking.training.samples import TrainingEvent

INNER_CYLINDERS = 4  # the fewest that can confirm a triplet, and as many as most pixel detectors have
NEWTON_STEPS = 5
ON_CYLINDER_MM = 1e-3  # a particle whose new helix misses one of its cylinders by more is left as it was


class Helices(NamedTuple):
    """Each passes `perigee` along the unit `direction`, with the curvature `k` and dz/ds `slope`."""

    perigee: np.ndarray
    direction: np.ndarray
    k: np.ndarray
    slope: np.ndarray

    @classmethod
    def through(cls, first: np.ndarray, middle: np.ndarray, last: np.ndarray) -> "Helices":
        """From three (n, 3) points of each, in the order of its flight."""
        a, b, c = (_transverse(point) for point in (first, middle, last))
        k = 2 * ((b - a).conj() * (c - a)).imag / (abs(b - a) * abs(c - b) * abs(c - a))
        k = np.where(k == 0, 1e-15, k)
        half_turn = np.arcsin(k * abs(b - a) / 2)
        at_first = cls(a, (b - a) / abs(b - a) * np.exp(-1j * half_turn), k, np.zeros(len(k)))
        back = at_first.arc_to(np.zeros(len(k), complex))
        slope = (last[:, 2] - first[:, 2]) / at_first.arc_to(c)
        return cls(at_first.position(back), at_first.tangent(back), k, slope)

    def position(self, arc: np.ndarray) -> np.ndarray:
        return self.perigee + self.direction * np.expm1(1j * self.k * arc) / (1j * self.k)

    def tangent(self, arc: np.ndarray) -> np.ndarray:
        return self.direction * np.exp(1j * self.k * arc)

    def arc_to(self, point: np.ndarray) -> np.ndarray:
        """To where each comes closest to its point, within half a turn either way."""
        return np.angle(1 + 1j * self.k * (point - self.perigee) / self.direction) / self.k


def varied(
    event: TrainingEvent, detector: Detector, settings: VariationSettings, rng: np.random.Generator
) -> TrainingEvent:
    """The event under conditions that are drawn from those that the `settings` allow."""
    if not (settings.misalignment_mm or settings.beam_mm or settings.field_share):
        return event
    beam_mm = settings.beam_mm * rng.uniform() * np.exp(2j * np.pi * rng.uniform())
    field_factor = 1 + settings.field_share * rng.uniform(-1, 1)
    xyz = event.hits.xyz
    particle = np.where(event.truth.particle_id > 0, event.truth.particle_id, NOISE)
    xyz = with_beam_and_field(xyz, particle, _is_on_cylinder(xyz, detector), beam_mm, field_factor)
    # A track meets each module once, and no network compares two tracks. So to them, shifts of the modules are
    # the same as shifts of the hits, and need no module ids, and each particle can have an alignment of its own.
    # Small ones are the likeliest, so that the networks stay sharp in a detector that is well aligned.
    ids, own = np.unique(particle, return_inverse=True)
    sigma_mm = settings.misalignment_mm * rng.uniform(size=len(ids)) ** 2
    xyz = xyz + sigma_mm[own, None] * rng.normal(size=xyz.shape)
    return TrainingEvent(replace(event.hits, xyz=xyz), event.truth, {})


def with_more_noise(event: TrainingEvent, share: float, rng: np.random.Generator) -> TrainingEvent:
    """With this share of the hits once more, as noise, each turned about the beam by an angle of its own.

    Such noise follows the occupancy, as a machine's background does, and is densest where fakes are made most easily.
    """
    hits, truth, _ = event
    copied = rng.choice(len(hits.xyz), round(share * len(hits.xyz)))
    turned = _transverse(hits.xyz[copied]) * np.exp(2j * np.pi * rng.uniform(size=len(copied)))
    xyz = np.concatenate([hits.xyz, np.stack([turned.real, turned.imag, hits.xyz[copied, 2]], 1)])
    hit_id = np.arange(len(xyz))
    extra = None if hits.extra is None else np.concatenate([hits.extra, hits.extra[copied]])
    particle_id, weight = (np.pad(column, (0, len(copied))) for column in (truth.particle_id, truth.weight))
    return TrainingEvent(
        replace(hits, hit_id=hit_id, xyz=xyz, extra=extra),
        Truth(truth.source, truth.event_id, hit_id, particle_id, weight),
        {},
    )


def with_cropped(
    events: Iterable[LabelledHits], layers: Layers, settings: VariationSettings
) -> Iterator[LabelledHits]:
    """The events, and evenly among them a share once more, as the inner detector alone saw them."""
    radii = layers.place[layers.barrel != 0].sort().values
    share = settings.cropped_share if len(radii) > INNER_CYLINDERS else 0
    for number, event in enumerate(events):
        yield event
        if int(share * (number + 1)) > int(share * number):
            edge_mm = radii[INNER_CYLINDERS - 1 : INNER_CYLINDERS + 1].mean()
            yield event.on(event.hit_table.take(where(event.hit_table.hits[R] < edge_mm)))


@np.errstate(all="ignore")  # hits that lie on no helix give NaN, and their particle stays where it was
def with_beam_and_field(
    xyz: np.ndarray, particle: np.ndarray, is_on_cylinder: np.ndarray, beam_mm: complex, field_factor: float
) -> np.ndarray:
    """The (n, 3) hits of these (n,) particles, had the beam been moved and the field been scaled."""
    rows = flight_order(xyz, particle)
    _, first, own, sizes = np.unique(
        particle[rows], return_index=True, return_inverse=True, return_counts=True
    )
    ends = first, first + sizes // 2, first + sizes - 1
    old = Helices(*(field[own] for field in Helices.through(*(xyz[rows[end]] for end in ends))))
    new = old._replace(perigee=old.perigee + beam_mm, k=old.k * field_factor)

    # A disc is reached after the same arc as before. For a cylinder, Newton's method finds the arc.
    old_arc = old.arc_to(_transverse(xyz[rows]))
    old_position = old.position(old_arc)
    arc = old_arc
    for _ in range(NEWTON_STEPS):
        position = new.position(arc)
        radial_rate = (position.conj() * new.tangent(arc)).real / abs(position)
        miss_mm = np.where(is_on_cylinder[rows], abs(position) - abs(old_position), 0)
        arc = arc - miss_mm / radial_rate

    # The hit's offset from the helix turns with it about z, so that the hit keeps its depth in the layer.
    turn = np.exp(1j * np.angle(position / old_position))
    transverse = position + (_transverse(xyz[rows]) - old_position) * turn
    moved = np.stack([transverse.real, transverse.imag, xyz[rows, 2] + old.slope * (arc - old_arc)], 1)
    failed = ~(np.isfinite(moved).all(1) & (abs(miss_mm) < ON_CYLINDER_MM))
    is_moved = np.bincount(own, failed)[own] == 0
    result = xyz.astype(float)
    result[rows[is_moved]] = moved[is_moved]
    return result


def _is_on_cylinder(xyz: np.ndarray, detector: Detector) -> np.ndarray:
    tags = detector.place(BatchPoints.of([xyz], detector.device))[0].tags.numpy(force=True)
    is_on_cylinder = np.zeros(len(xyz), bool)
    is_on_cylinder[tags[POINT]] = detector.layers.barrel.numpy(force=True)[tags[LAYER_BIN] // BINS_PER_LAYER]
    return is_on_cylinder


def _transverse(xyz: np.ndarray) -> np.ndarray:
    return xyz[:, 0] + 1j * xyz[:, 1].astype(float)
