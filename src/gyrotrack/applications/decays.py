"""Boosted H → WW* → 4q jets, whose constituents are to be sorted by their W, and exclusive kT to do it.

A W is a colour singlet, so each hadron has one true parent. What comes from the rest of the event is noise.
"""

from itertools import product

import awkward as ak
import numpy as np

from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.core.angles import wrap_angle
from gyrotrack.core.events import NOISE
from gyrotrack.jets.simulation.collisions import MAX_ETA, PROCESSES, Collider, W
from gyrotrack.jets.simulation.particles import NEUTRINOS, pt_eta_phi
from gyrotrack.jets.simulation.reconstruction import MIN_PT_GEV, RADIUS

W_MASS_GEV = 80.4
SOFTEST_GEV, CONTAINED = 0.5, 0.9  # a jet must hold this share of each W's pT
EVENTS_AT_ONCE = 200
GRID = {
    "subjets": (2, 3, 4, 5),
    "power": (0.25, 0.5, 0.75, 1.0, 1.5),
    "min_pt_gev": (0.0, 1.0, 2.0, 3.0, 5.0),
    "max_angle": (0.2, 0.3, 0.4, 0.6, 2.0),
}


def _subjets(momenta: np.ndarray, algorithm: str, *parameters: float, exclusive: int = 0) -> list[list[int]]:
    """The rows of (n, 4) `momenta` in each jet: `exclusive` of them, or all above the pT cut."""
    import fastjet

    fastjet._swig.ClusterSequence.set_fastjet_banner_stream(None)
    particles = [fastjet.PseudoJet(*row) for row in momenta.tolist()]
    for row, particle in enumerate(particles):
        particle.set_user_index(row)
    definition = fastjet._swig.JetDefinition(getattr(fastjet, f"{algorithm}_algorithm"), *parameters)
    sequence = fastjet._swig.ClusterSequence(particles, definition)
    jets = sequence.exclusive_jets_up_to(exclusive) if exclusive else sequence.inclusive_jets(MIN_PT_GEV)
    return [[particle.user_index() for particle in jet.constituents()] for jet in jets]


def _final_states(collider: Collider) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each event's visible momenta (n, 4), and their parents: 0 for the W⁻, 1 for the W⁺, or noise."""
    record = collider.pythia.nextBatch(EVENTS_AT_ONCE).prt
    sizes, flat = ak.to_numpy(ak.num(record)), ak.flatten(record)
    code, status, mother = (ak.to_numpy(flat[name]) for name in ("id", "status", "mother1"))
    momenta = np.stack([ak.to_numpy(flat.p[axis]) for axis in ("px", "py", "pz", "e")], 1)
    parent = np.where(
        np.abs(code) == W, np.arange(len(code)), mother + np.repeat(sizes.cumsum() - sizes, sizes)
    )
    while (parent != parent[parent]).any():  # ends at a W, or at the event's first entry
        parent = parent[parent]
    label = np.where(np.abs(code[parent]) == W, code[parent] > 0, NOISE)
    pt, eta, _ = pt_eta_phi(*momenta.T[:3])
    seen = np.flatnonzero(
        (status > 0) & ~np.isin(np.abs(code), NEUTRINOS) & (pt > SOFTEST_GEV) & (np.abs(eta) < MAX_ETA)
    )
    return [
        (momenta[rows], label[rows]) for rows in np.split(seen, np.searchsorted(seen, sizes.cumsum()[:-1]))
    ]


def simulate(events: int, rng: np.random.Generator) -> list[LabelledCloud]:
    """Constituents as Δη and Δφ from the jet's axis, pT and four-momentum. Each weighs its pT."""
    collider, clouds = Collider(PROCESSES["H4q"], rng), list[LabelledCloud]()
    while len(clouds) < events:
        for momenta, label in _final_states(collider):
            pt, eta, phi = pt_eta_phi(*momenta.T[:3])
            for rows in map(np.array, _subjets(momenta, "antikt", RADIUS)):
                inside, everywhere = (
                    np.bincount(label[at] - NOISE, pt[at], 3)[1:] for at in (rows, slice(None))
                )
                if np.all(inside > CONTAINED * everywhere):
                    _, axis_eta, axis_phi = pt_eta_phi(*momenta[rows, :3].sum(0))
                    values = np.c_[eta - axis_eta, wrap_angle(phi - axis_phi), pt, momenta]
                    clouds.append(LabelledCloud.of(values, label, pt).take(rows[np.argsort(-pt[rows])]))
    return clouds[:events]


def exclusive_kt(
    jet: np.ndarray, subjets: int, power: float, min_pt_gev: float, max_angle: float
) -> np.ndarray:
    """Exclusive generalised-kT `subjets`, of which those that come nearest to the W's mass make one cluster.

    Two subjets at `power` 1 are plain exclusive kT. Soft constituents, and those far from the axis, are noise.
    """
    rows = np.flatnonzero((jet[:, 2] > min_pt_gev) & (np.hypot(jet[:, 0], jet[:, 1]) < max_angle))
    found, labels = (
        _subjets(jet[rows, 3:], "genkt", 4 * RADIUS, power, exclusive=subjets),
        np.full(len(jet), NOISE),
    )
    if len(found) > 1:
        sides = np.array(list(product((0, 1), repeat=len(found))))[1:-1]
        squares = (sides @ [jet[rows[members], 3:].sum(0) for members in found]) ** 2
        mass = np.sqrt(np.abs(squares[:, 3] - squares[:, :3].sum(1)))
        for members, side in zip(found, sides[np.abs(mass - W_MASS_GEV).argmin()], strict=True):
            labels[rows[members]] = side
    return labels
