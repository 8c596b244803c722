"""One top-quark pair and its pile-up at 14 TeV, as in TrackML."""

from functools import cache
from typing import Any

import numpy as np

from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.simulation.particles import KINEMATICS, pack_id, select

# TrackML's beam and generator cuts.
BEAM_WIDTH_MM = 0.015
MIN_PT_GEV = 0.15
MAX_ETA = 4.0
# Particles that start further out leave no hits.
MAX_RADIUS_MM = 1000.0
MAX_Z_MM = 2900.0
MAX_COLLISIONS = 2047  # one more would reach the sign bit of a particle's id
MAX_PILEUP = 1800  # a Poisson's number with this mean exceeds `MAX_COLLISIONS` in under 1 of 10⁸ events
MAX_PYTHIA_SEED = 900_000_000


@cache
def _generator(*processes: str) -> Any:
    import pythia8mc

    pythia = pythia8mc.Pythia("", False)
    for line in ("Beams:eCM = 14000", "Print:quiet = on", *(f"{process} = on" for process in processes)):
        pythia.readString(line)
    if not pythia.init():
        raise RuntimeError("Pythia did not initialise")
    return pythia


def collide(
    pileup: float,
    beam_length_mm: float,
    rng: np.random.Generator,
    beam_width_mm: float = BEAM_WIDTH_MM,
    min_pt_gev: float = MIN_PT_GEV,
    max_eta: float = MAX_ETA,
    neutral: bool = False,
) -> Columns:
    """The charged final-state particles of one bunch crossing, and with `neutral` the others too."""
    hard = _generator("Top:gg2ttbar", "Top:qqbar2ttbar")
    soft = _generator("SoftQCD:all")
    for pythia in (hard, soft):
        pythia.rndm.init(int(rng.integers(1, MAX_PYTHIA_SEED)))
    collisions = [hard] + [soft] * rng.poisson(pileup)
    rows = []
    for vertex, pythia in enumerate(collisions[:MAX_COLLISIONS], 1):
        while not pythia.next():  # Pythia gives up on an event now and then
            pass
        x, y, z = rng.normal(0, (beam_width_mm, beam_width_mm, beam_length_mm))
        record = pythia.event
        for index in range(record.size()):
            p = record[index]
            if p.isFinal() and (neutral or p.isCharged()) and p.pT() > min_pt_gev and abs(p.eta()) < max_eta:
                origin = (x + p.xProd(), y + p.yProd(), z + p.zProd())
                rows.append((vertex, index, p.id(), *origin, p.px(), p.py(), p.pz(), p.m(), p.charge()))
    vertices, indices, kinds, *kinematics = np.array(rows).reshape(-1, 3 + len(KINEMATICS)).T
    table = {"particle_id": pack_id(pv=vertices, part=indices), "particle_type": kinds.astype(np.int64)}
    table |= dict(zip(KINEMATICS, kinematics, strict=True))
    radius = np.hypot(table["vx"], table["vy"])
    return select(table, (radius < MAX_RADIUS_MM) & (np.abs(table["vz"]) < MAX_Z_MM))
