"""From particle-flow candidates to JetClass's jets and branches."""

import awkward as ak
import numpy as np

from gyrotrack.jets.simulation.collisions import Collisions
from gyrotrack.jets.simulation.particles import ELECTRON, MUON, PHOTON, Particles, cylindrical, wrapped

# JetClass's selection (Qu, Li and Qian 2022, section 2).
RADIUS, MIN_PT_GEV, MAX_PT_GEV, MAX_ETA = 0.8, 500.0, 1000.0, 2.0


def find_jets(candidates: Particles, collisions: Collisions, match: bool) -> ak.Array:
    """Selected anti-kT jets. With `match`, only those that hold all visible products of one resonance."""
    constituents, sizes = _cluster(candidates, collisions.events)
    first = np.cumsum(sizes) - sizes
    px, py, pz, energy = momenta = constituents.four_momenta
    *jet_momentum, jet_energy = np.add.reduceat(momenta, first, axis=1)
    pt, eta, phi = cylindrical(*jet_momentum)
    selected = (pt < MAX_PT_GEV) & (np.abs(eta) < MAX_ETA)
    if match:
        selected &= _holds_a_decay(constituents.event[first], eta, phi, collisions)

    axis_eta, axis_phi = np.repeat(eta, sizes), np.repeat(phi, sizes)
    charged, species = constituents.charge != 0, constituents.species
    measured = {
        "px": px,
        "py": py,
        "pz": pz,
        "energy": energy,
        "deta": (constituents.eta - axis_eta) * np.where(axis_eta > 0, 1, -1),
        "dphi": wrapped(constituents.phi - axis_phi),
        **dict(zip(("d0val", "d0err", "dzval", "dzerr"), constituents.impact_mm.T, strict=True)),
        "charge": constituents.charge,
    }
    flags = {
        "isChargedHadron": charged & ~np.isin(species, (ELECTRON, MUON)),
        "isNeutralHadron": ~charged & (species != PHOTON),
        "isPhoton": species == PHOTON,
        "isElectron": species == ELECTRON,
        "isMuon": species == MUON,
    }
    whole = {"pt": pt, "eta": eta, "phi": phi, "energy": jet_energy, "nparticles": sizes}
    return ak.Array(
        {f"part_{name}": ak.unflatten(value.astype(np.float32), sizes) for name, value in measured.items()}
        | {f"part_{name}": ak.unflatten(value.astype(np.int32), sizes) for name, value in flags.items()}
        | {f"jet_{name}": value.astype(np.float32) for name, value in whole.items()}
    )[selected]


def _cluster(candidates: Particles, events: int) -> tuple[Particles, np.ndarray]:
    """The constituents of all jets above the pT cut, jet by jet and hardest first, and each jet's size."""
    import fastjet

    fastjet._swig.ClusterSequence.set_fastjet_banner_stream(None)
    candidates = candidates[np.lexsort((-candidates.pt_gev, candidates.event))]
    per_event = np.bincount(candidates.event, minlength=events)
    momenta = ak.zip(dict(zip(("px", "py", "pz", "E"), candidates.four_momenta, strict=True)))
    sequence = fastjet.ClusterSequence(
        ak.unflatten(momenta, per_event), fastjet.JetDefinition(fastjet.antikt_algorithm, RADIUS)
    )
    members = sequence.constituent_index(min_pt=MIN_PT_GEV) + (np.cumsum(per_event) - per_event)
    members = ak.sort(ak.flatten(members))
    return candidates[ak.to_numpy(ak.flatten(members))], ak.to_numpy(ak.num(members))


def _holds_a_decay(event: np.ndarray, eta: np.ndarray, phi: np.ndarray, collisions: Collisions) -> np.ndarray:
    """(jets,): whether some resonance has all of its visible products within the jet's radius."""
    products = collisions.products
    distance = np.hypot(eta[:, None] - products.eta, wrapped(phi[:, None] - products.phi))
    outside = (event[:, None] != products.event) | (distance >= RADIUS)  # (jets, products)
    belongs = collisions.parent[:, None] == np.unique(collisions.parent)  # (products, resonances)
    return (outside.astype(np.float32) @ belongs == 0).any(axis=1)
