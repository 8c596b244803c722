"""From particle-flow candidates to JetClass's jets and branches."""

import awkward as ak
import numpy as np

from gyrotrack.core.angles import wrap_angle
from gyrotrack.jets.simulation.collisions import Collisions
from gyrotrack.jets.simulation.conditions import JetConditions
from gyrotrack.jets.simulation.particles import (
    ELECTRON,
    IMPACT_COLUMNS,
    MUON,
    PHOTON,
    ParticleArrays,
    pt_eta_phi,
)

MAX_JET_ETA = 2.0  # as in JetClass


def find_jets(
    candidates: ParticleArrays, collisions: Collisions, match: bool, conditions: JetConditions
) -> ak.Array:
    """Selected anti-kT jets. With `match`, only those that hold all visible products of one resonance."""
    constituents, sizes = _cluster(candidates, collisions.events, conditions)
    first = np.cumsum(sizes) - sizes
    *jet_momentum, jet_energy = np.add.reduceat(constituents.four_momenta, first, axis=1)
    pt, eta, phi = pt_eta_phi(*jet_momentum)
    selected = (pt < conditions.max_pt_gev) & (np.abs(eta) < MAX_JET_ETA)
    if match:
        selected &= _holds_a_decay(constituents.event[first], eta, phi, collisions, conditions.radius)

    branches = _particle_branches(constituents, np.repeat(eta, sizes), np.repeat(phi, sizes))
    jets = {f"part_{name}": ak.unflatten(values, sizes) for name, values in branches.items()}
    whole = {"pt": pt, "eta": eta, "phi": phi, "energy": jet_energy, "nparticles": sizes}
    jets |= {f"jet_{name}": values.astype(np.float32) for name, values in whole.items()}
    return ak.Array(jets)[selected]


def _particle_branches(
    constituents: ParticleArrays, axis_eta: np.ndarray, axis_phi: np.ndarray
) -> dict[str, np.ndarray]:
    """JetClass's branches (particles,), without `part_`, given the axis (particles,) of each one's jet."""
    px, py, pz, energy = constituents.four_momenta
    charged = constituents.charge != 0
    species = constituents.species
    measured = {
        "px": px,
        "py": py,
        "pz": pz,
        "energy": energy,
        "deta": (constituents.eta - axis_eta) * np.where(axis_eta > 0, 1, -1),
        "dphi": wrap_angle(constituents.phi - axis_phi),
        **dict(zip(IMPACT_COLUMNS, constituents.impact_mm.T, strict=True)),
        "charge": constituents.charge,
    }
    flags = {
        "isChargedHadron": charged & ~np.isin(species, (ELECTRON, MUON)),
        "isNeutralHadron": ~charged & (species != PHOTON),
        "isPhoton": species == PHOTON,
        "isElectron": species == ELECTRON,
        "isMuon": species == MUON,
    }
    branches = {name: values.astype(np.float32) for name, values in measured.items()}
    return branches | {name: values.astype(np.int32) for name, values in flags.items()}


def _cluster(
    candidates: ParticleArrays, events: int, conditions: JetConditions
) -> tuple[ParticleArrays, np.ndarray]:
    """The constituents of all jets above the pT cut, jet by jet and hardest first, and each jet's size."""
    import fastjet

    fastjet._swig.ClusterSequence.set_fastjet_banner_stream(None)
    candidates = candidates[np.lexsort((-candidates.pt_gev, candidates.event))]
    per_event = np.bincount(candidates.event, minlength=events)
    momenta = ak.zip(dict(zip(("px", "py", "pz", "E"), candidates.four_momenta, strict=True)))
    anti_kt = fastjet.JetDefinition(fastjet.antikt_algorithm, conditions.radius)
    sequence = fastjet.ClusterSequence(ak.unflatten(momenta, per_event), anti_kt)
    members = sequence.constituent_index(min_pt=conditions.min_pt_gev) + (np.cumsum(per_event) - per_event)
    members = ak.sort(ak.flatten(members))
    return candidates[ak.to_numpy(ak.flatten(members))], ak.to_numpy(ak.num(members))


def _holds_a_decay(
    event: np.ndarray, eta: np.ndarray, phi: np.ndarray, collisions: Collisions, radius: float
) -> np.ndarray:
    """(jets,): whether some resonance has all of its visible products within the jet's radius."""
    products = collisions.products
    distance = np.hypot(eta[:, None] - products.eta, wrap_angle(phi[:, None] - products.phi))
    outside = (event[:, None] != products.event) | (distance >= radius)  # (jets, products)
    belongs = collisions.parent[:, None] == np.unique(collisions.parent)  # (products, resonances)
    products_outside = outside.astype(np.float32) @ belongs  # (jets, resonances)
    return (products_outside == 0).any(axis=1)
