"""Anomaly scores on exotic events in a toy barrel, from a clusterer that has seen only ordinary ones."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

from gyrotrack import Clusterer, train_clusterer
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.toys.detectors import ToyDetector, collision, unit
from gyrotrack.tracking.toys.events import events_in

RADII_MM = np.linspace(30, 480, 10)
BARREL = ToyDetector(
    is_barrel=True,
    places=RADII_MM,
    half_sizes=np.c_[np.pi * RADII_MM, 2.2 * RADII_MM + 60],
    errors=(0.02, 0.05),
    radiation_lengths=0.005,
    efficiency=0.98,
    noise=np.full(10, 2),
    beam=partial(collision, size=[0.01, 0.01, 10], lowest_pt=0.15, mean_pt=0.7, eta=1.5),
    particles=40,
    field=(0, 0, 2),
)
TRAINING_EVENTS = 600
TRAINING_STEPS = 600
REFERENCE_EVENTS = 300
TEST_EVENTS = 150
BOMB_SHARE = 0.5  # of an event's particles
BOMB_TEMPERATURE_GEV = 0.15  # the mean momentum is three times this
MONOPOLE_PULL = 1e-3  # d²z/dr², in 1/mm
QUIRK_SWING_MM = 10.0
QUIRK_PERIOD_MM = 200.0

Event = tuple[np.ndarray, np.ndarray]  # hits (n, 3), and whether each is an exotic particle's


def hits_of(detector: ToyDetector, events: int, seed: int) -> list[np.ndarray]:
    table = events_in(detector, events, seed)
    xyz = np.stack([table[axis] for axis in "xyz"], 1)
    return np.split(xyz, np.searchsorted(table["event_id"], np.arange(1, events)))


def bomb_beam(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Some particles come from a soft bomb (Knapen et al. 2017): they are isotropic, with a thermal spectrum."""
    vertex, momentum = BARREL.beam(rng, count)
    soft = int(BOMB_SHARE * count)
    momentum[:soft] = unit(rng.normal(size=(soft, 3))) * rng.gamma(3, BOMB_TEMPERATURE_GEV, (soft, 1))
    return vertex, momentum


def monopole(rng: np.random.Generator, sign: int) -> tuple[np.ndarray, np.ndarray]:
    """φ and z at each layer. A magnetic charge flies straight in x, y, and the field pulls it along z."""
    return np.zeros(len(RADII_MM)), rng.uniform(-1, 1) * RADII_MM + sign * MONOPOLE_PULL * RADII_MM**2 / 2


def quirk(rng: np.random.Generator, sign: int) -> tuple[np.ndarray, np.ndarray]:
    """A quirk swings about a straight line, on the string that ties it to its partner."""
    swing = sign * QUIRK_SWING_MM * np.sin(2 * np.pi * RADII_MM / (QUIRK_PERIOD_MM * rng.uniform(0.7, 1.4)))
    return swing / RADII_MM, rng.uniform(-1, 1) * RADII_MM


def with_pairs(path: Callable[..., tuple[np.ndarray, np.ndarray]], events: int, seed: int) -> Iterator[Event]:
    """Two such particles, from the ordinary ones' vertex."""
    table = events_in(BARREL, events, seed)
    rng = np.random.default_rng(seed)
    for number in range(events):
        rows = table["event_id"] == number
        z0 = table["vz"][rows & (table["particle_id"] > 0)][0]
        parts = [np.stack([table[axis][rows] for axis in "xyz"], 1)]
        for sign in (1, -1):
            phi, z = path(rng, sign)
            local = np.c_[(phi + rng.uniform(-np.pi, np.pi)) * RADII_MM, z + z0]
            parts.append(BARREL.positions(np.arange(len(RADII_MM)), rng.normal(local, BARREL.errors)))
        xyz = np.concatenate(parts)
        yield xyz, np.arange(len(xyz)) >= rows.sum()


def samples(events: int, seed: int) -> dict[str, list[Event]]:
    bombs = hits_of(replace(BARREL, beam=bomb_beam), events, seed + 1)
    return {
        "A soft bomb": [(xyz, np.zeros(len(xyz), bool)) for xyz in bombs],
        "Two monopoles": list(with_pairs(monopole, events, seed + 2)),
        "Two quirks": list(with_pairs(quirk, events, seed + 3)),
    }


def trained(folder: Path) -> Clusterer:
    folder.mkdir(parents=True, exist_ok=True)
    if not (model := folder / "barrel").exists():
        write_table(folder / "barrel.parquet", events_in(BARREL, TRAINING_EVENTS, 1))
        roles = {"coordinates": "x,y,z", "rotation": "x,y", "mirrors": "y,z"}
        train_clusterer(folder / "barrel.parquet", model, steps=TRAINING_STEPS, threads=1, **roles)
    return Clusterer.load(model, "cpu", threads=1)


def auc(exotic: np.ndarray, ordinary: np.ndarray) -> float:
    return mannwhitneyu(exotic, ordinary).statistic / len(exotic) / len(ordinary)


def rows(folder: Path, seed: int) -> Iterator[list[str]]:
    """Each exotic event is compared with the ordinary one that has the nearest number of hits."""
    model = trained(folder)
    model = model.with_reference(hits_of(BARREL, REFERENCE_EVENTS, 1))
    pool = [
        xyz
        for particles in (32, 40, 48)
        for xyz in hits_of(replace(BARREL, particles=particles), TEST_EVENTS, seed + particles)
    ]
    ordinary = [model.describe(xyz, force=True) for xyz in pool]
    usual_clusters = np.concatenate([each.clusters["anomaly"] for each in ordinary])
    for name, events in samples(TEST_EVENTS, seed).items():
        described = [model.describe(xyz, force=True) for xyz, _ in events]
        unused = list(ordinary)
        matched = [
            unused.pop(np.argmin([abs(len(each.labels) - len(xyz)) for each in unused])) for xyz, _ in events
        ]
        exotic_clusters = []
        for each, (_, is_exotic) in zip(described, events, strict=True):
            exotic_hits = np.bincount(each.labels + 1, is_exotic)[1:]
            exotic_clusters += list(each.clusters["anomaly"][2 * exotic_hits > each.clusters["points"]])
        yield [
            name,
            f"{auc([each.anomaly for each in described], [each.anomaly for each in matched]):.3f}",
            f"{auc([len(each.labels) for each in described], [len(each.labels) for each in matched]):.2f}",
            f"{auc(exotic_clusters, usual_clusters):.3f}" if exotic_clusters else "",
        ]
