"""Boosted H → WW* → 4q jets, whose constituents are to be sorted by their W, and exclusive kT to do it.

A W is a colour singlet, so each hadron has one true parent. What comes from the rest of the event is noise.
"""

from itertools import product

import awkward as ak
import numpy as np

from gyrotrack.applications.peaks import roots
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.core.angles import wrap_angle
from gyrotrack.core.events import NOISE
from gyrotrack.jets.simulation.collisions import MAX_ETA, PROCESSES, Collider, W
from gyrotrack.jets.simulation.conditions import JetConditions
from gyrotrack.jets.simulation.particles import NEUTRINOS, pt_eta_phi

JETS = JetConditions()  # JetClass's
W_MASS_GEV = 80.4
SOFTEST_GEV = 0.5  # about what a detector sees
CONTAINED = 0.9  # a jet must hold this share of each W's pT
EVENTS_AT_ONCE = 200  # from Pythia, whose batches convert to arrays faster than single events
SUBJET_RADIUS = 4 * JETS.radius  # so wide that exclusive clustering loses nothing to the beam

# The values among which `exclusive_kt`'s parameters are tuned.
GRID = {
    "subjets": (2, 3, 4, 5),
    "power": (0.25, 0.5, 0.75, 1.0, 1.5),
    "min_pt_gev": (0.0, 1.0, 2.0, 3.0, 5.0),
    "max_angle": (0.2, 0.3, 0.4, 0.6, 2.0),
}


def _jets(momenta: np.ndarray, algorithm: str, *parameters: float, exclusive: int = 0) -> list[list[int]]:
    """The rows of (n, 4) `momenta` in each jet: `exclusive` of them, or all above the pT cut."""
    import fastjet

    fastjet._swig.ClusterSequence.set_fastjet_banner_stream(None)
    particles = [fastjet.PseudoJet(*row) for row in momenta.tolist()]
    for row, particle in enumerate(particles):
        particle.set_user_index(row)
    definition = fastjet._swig.JetDefinition(getattr(fastjet, f"{algorithm}_algorithm"), *parameters)
    sequence = fastjet._swig.ClusterSequence(particles, definition)
    jets = sequence.exclusive_jets_up_to(exclusive) if exclusive else sequence.inclusive_jets(JETS.min_pt_gev)
    return [[particle.user_index() for particle in jet.constituents()] for jet in jets]


def _final_states(collider: Collider) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each event's visible momenta (n, 4), and their labels (n,): 0 for the W⁻, 1 for the W⁺, or noise."""
    records = collider.pythia.nextBatch(EVENTS_AT_ONCE).prt
    sizes = ak.to_numpy(ak.num(records))
    particles = ak.flatten(records)
    pdg_id, status, mother = (ak.to_numpy(particles[name]) for name in ("id", "status", "mother1"))
    momenta = np.stack([ak.to_numpy(particles.p[axis]) for axis in ("px", "py", "pz", "e")], 1)

    # A chain of mothers ends at a W, or else at its event's first entry.
    is_w = np.abs(pdg_id) == W
    first_of_event = np.repeat(sizes.cumsum() - sizes, sizes)
    ancestor = roots(np.where(is_w, np.arange(len(pdg_id)), first_of_event + mother))
    label = np.where(is_w[ancestor], pdg_id[ancestor] > 0, NOISE)

    pt, eta, _ = pt_eta_phi(*momenta.T[:3])
    is_visible = (status > 0) & ~np.isin(np.abs(pdg_id), NEUTRINOS)
    seen = np.flatnonzero(is_visible & (pt > SOFTEST_GEV) & (np.abs(eta) < MAX_ETA))
    events = np.split(seen, np.searchsorted(seen, sizes.cumsum()[:-1]))
    return [(momenta[rows], label[rows]) for rows in events]


def _jets_with_both_ws(momenta: np.ndarray, label: np.ndarray) -> list[LabelledCloud]:
    """Of one event."""
    pt, eta, phi = pt_eta_phi(*momenta.T[:3])

    def pt_of_each_w(rows: np.ndarray | slice) -> np.ndarray:
        return np.bincount(label[rows] - NOISE, pt[rows], 3)[1:]

    clouds = []
    for rows in map(np.array, _jets(momenta, "antikt", JETS.radius)):
        if np.all(pt_of_each_w(rows) > CONTAINED * pt_of_each_w(slice(None))):
            _, axis_eta, axis_phi = pt_eta_phi(*momenta[rows, :3].sum(0))
            values = np.c_[eta - axis_eta, wrap_angle(phi - axis_phi), pt, momenta]
            hardest_first = rows[np.argsort(-pt[rows])]
            clouds.append(LabelledCloud.of(values, label, pt).take(hardest_first))
    return clouds


def simulate(events: int, rng: np.random.Generator) -> list[LabelledCloud]:
    """Constituents as Δη and Δφ from the jet's axis, pT and four-momentum. Each weighs its pT."""
    collider = Collider(PROCESSES["H4q"], rng, JETS)
    clouds: list[LabelledCloud] = []
    while len(clouds) < events:
        for momenta, label in _final_states(collider):
            clouds += _jets_with_both_ws(momenta, label)
    return clouds[:events]


def exclusive_kt(
    jet: np.ndarray, subjets: int, power: float, min_pt_gev: float, max_angle: float
) -> np.ndarray:
    """Exclusive generalised-kT `subjets`, of which those that come nearest to the W's mass make one cluster.

    Two subjets at `power` 1 are plain exclusive kT. Soft constituents, and those far from the axis, are noise.
    """
    delta_eta, delta_phi, pt = jet.T[:3]
    rows = np.flatnonzero((pt > min_pt_gev) & (np.hypot(delta_eta, delta_phi) < max_angle))
    momenta = jet[rows, 3:]
    found = _jets(momenta, "genkt", SUBJET_RADIUS, power, exclusive=subjets)
    labels = np.full(len(jet), NOISE)
    if len(found) < 2:
        return labels

    choices = np.array(list(product((0, 1), repeat=len(found))))[1:-1]  # every subset but none and all
    squares = (choices @ [momenta[members].sum(0) for members in found]) ** 2
    mass = np.sqrt(np.abs(squares[:, 3] - squares[:, :3].sum(1)))
    best = choices[np.abs(mass - W_MASS_GEV).argmin()]
    for members, side in zip(found, best, strict=True):
        labels[rows[members]] = side
    return labels
