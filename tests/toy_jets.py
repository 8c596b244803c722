"""Small sets of jets for tests, and their features worked out independently."""

from functools import cache

import awkward as ak
import numpy as np

from gyrotrack.jets import TaggerSettings, train_tagger
from gyrotrack.jets.demo import DEMO_JETS
from gyrotrack.jets.features import PARTICLE_ID

QUICK = ("--steps", 30, "--seeds", 2)


@cache
def demo_jets():
    """100 simulated jets each of QCD, H4q and Tbqq, shuffled."""
    return ak.from_parquet(DEMO_JETS)


@cache
def quick_tagger(geometry="H3xS2", particle_id=True):
    settings = TaggerSettings.choose(geometry=geometry, seeds=1, steps=30, particle_id=particle_id)
    return train_tagger(demo_jets(), ["QCD", "Tbqq"], settings, device="cpu")


def with_particles(jets, change):
    """`change` applied to every particle branch."""
    return ak.Array(
        {name: change(jets[name]) if name.startswith("part_") else jets[name] for name in jets.fields}
    )


def without_particle_id(jets):
    return jets[[name for name in jets.fields if name not in PARTICLE_ID.values()]]


def written(jets, file):
    ak.to_parquet(jets, file)
    return file


def plain_features(jet, inputs):
    """(particles, features) of one jet in float64, hardest first."""
    px, py, pz, energy = (np.array(jet[f"part_{name}"], float) for name in ("px", "py", "pz", "energy"))
    transverse, axis = px + 1j * py, px.sum() + 1j * py.sum()
    eta, axis_eta = np.arcsinh(pz / abs(transverse)), np.arcsinh(pz.sum() / abs(axis))
    delta_eta, delta_phi = (eta - axis_eta) * np.sign(axis_eta), np.angle(transverse / axis)
    raw = {
        "log_pt": np.log(abs(transverse)),
        "log_energy": np.log(energy),
        "delta_eta": delta_eta,
        "delta_phi": delta_phi,
        "delta_r": np.hypot(delta_eta, delta_phi),
        "log_pt_fraction": np.log(abs(transverse / axis)),
    } | {name: np.array(jet[PARTICLE_ID[name]], float) for name in inputs.identity}
    columns = [(raw[name] - scaling.centre) * scaling.factor for name, scaling in inputs.features.items()]
    return np.stack(columns, 1)[np.argsort(-abs(transverse))[: inputs.particles]]
