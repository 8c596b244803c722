"""One top-quark pair and its pile-up at 14 TeV, as in TrackML."""

from functools import cache
from typing import Any

import numpy as np

from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.simulation.particles import KINEMATICS, pack_id, select, vectors

BEAM_WIDTH_MM = 0.015
MIN_PT_GEV, MAX_ETA = 0.15, 4.0  # TrackML's generator cuts
MAX_RADIUS_MM, MAX_Z_MM = 1000.0, 2900.0  # later decays leave no hits


@cache
def _generator(*processes: str) -> Any:
    import pythia8mc

    pythia = pythia8mc.Pythia("", False)
    for line in ("Beams:eCM = 14000", "Print:quiet = on", *(f"{process} = on" for process in processes)):
        pythia.readString(line)
    if not pythia.init():
        raise RuntimeError("Pythia did not initialise")
    return pythia


def collide(pileup: float, beam_length_mm: float, rng: np.random.Generator) -> Columns:
    """The charged final-state particles of one bunch crossing."""
    hard, soft = _generator("Top:gg2ttbar", "Top:qqbar2ttbar"), _generator("SoftQCD:all")
    for pythia in (hard, soft):
        pythia.rndm.init(int(rng.integers(1, 900_000_000)))
    rows = []
    collisions = [hard] + [soft] * rng.poisson(pileup)
    for vertex, pythia in enumerate(collisions, 1):
        while not pythia.next():
            pass
        x, y, z = rng.normal(0, (BEAM_WIDTH_MM, BEAM_WIDTH_MM, beam_length_mm))
        record = pythia.event
        for index in range(record.size()):
            p = record[index]
            if p.isFinal() and p.isCharged() and p.pT() > MIN_PT_GEV and abs(p.eta()) < MAX_ETA:
                origin = (x + p.xProd(), y + p.yProd(), z + p.zProd())
                rows.append((vertex, index, p.id(), *origin, p.px(), p.py(), p.pz(), p.m(), p.charge()))
    vertices, indices, kinds, *kinematics = np.array(rows).T
    table = {"particle_id": pack_id(pv=vertices, part=indices), "particle_type": kinds.astype(np.int64)}
    table |= dict(zip(KINEMATICS, kinematics, strict=True))
    radius = np.linalg.norm(vectors(table, "vx", "vy"), axis=1)
    return select(table, (radius < MAX_RADIUS_MM) & (np.abs(table["vz"]) < MAX_Z_MM))
