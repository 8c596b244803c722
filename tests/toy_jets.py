"""Small sets of jets for tests, and their features worked out independently."""

from functools import cache

import awkward as ak
import numpy as np
import pytest
import torch

from gyrotrack.core import processes
from gyrotrack.core.progress import Progress
from gyrotrack.jets import TaggerSettings, train_tagger
from gyrotrack.jets.demo import DEMO_JETS
from gyrotrack.jets.features import IMPACT, PARTICLE_ID
from gyrotrack.jets.training import stack

QUICK = ("--steps", 30, "--seeds", 2)


class Log(Progress):
    def __init__(self):
        self.lines = []

    def say(self, text):
        self.lines.append(text)


@cache
def demo_jets():
    """100 simulated jets each of QCD, H4q and Tbqq, shuffled."""
    return ak.from_parquet(DEMO_JETS)


@cache
def quick_tagger(geometry="H3xS2", preset="default", **changes):
    settings = TaggerSettings.choose(preset, geometry=geometry, seeds=1, steps=30, **changes)
    return train_tagger(demo_jets(), ["QCD", "Tbqq"], settings, device="cpu", force=True)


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
        "log_jet_mass": np.full(
            len(px), np.log(energy.sum() ** 2 - abs(axis) ** 2 - pz.sum() ** 2 + 100) / 2
        ),
        "log_particles": np.full(len(px), np.log(len(px))),
    } | {name: np.array(jet[PARTICLE_ID[name]], float) for name in inputs.identity}
    place = delta_eta + 1j * delta_phi
    raw["log_lead_angle"] = np.log(np.hypot(abs(place - place[abs(transverse).argmax()]), 0.005))
    if inputs.displaced:
        d0, d0_error, dz, dz_error = (np.array(jet[name], float) for name in IMPACT)
        raw |= {"d0": np.sin(np.arctan(d0)) * np.sign(delta_phi), "dz": np.sin(np.arctan(abs(dz)))}
        for name, value, error in (("d0", d0, d0_error), ("dz", dz, dz_error)):
            raw[f"{name}_significance"] = np.log(np.hypot(1, (value / np.hypot(error, 1e-3)).clip(-100, 100)))
    columns = [(raw[name] - scaling.centre) * scaling.factor for name, scaling in inputs.features.items()]
    return np.stack(columns, 1)[np.argsort(-abs(transverse))[: inputs.particles]]


def train_and_keep(folder, file, **options):
    """In each process of a team: its own weights, curvatures among them, and its optimiser's moments."""
    optimizers, real = [], stack.RiemannianAdam
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            stack, "RiemannianAdam", lambda *a, **k: optimizers.append(real(*a, **k)) or optimizers[0]
        )
        settings = TaggerSettings.choose("transformer", geometry="H2xS2", seeds=2, steps=12)
        tagger = train_tagger(file, ["QCD", "Tbqq"], settings, force=True, **options)
    state = [tensor for p, moments in optimizers[0].state.items() for tensor in (p, *moments.values())]
    np.save(
        folder / f"{processes.is_rank_zero()}.npy", torch.cat([tensor.detach().flatten() for tensor in state])
    )
    torch.distributed.barrier()
    return tagger


def _changed(jets, **branches):
    for name, values in branches.items():
        jets = ak.with_field(jets, values, f"part_{name}")
    return jets


def _momenta_times(factor, jets):
    return _changed(jets, **{name: factor * jets[f"part_{name}"] for name in ("px", "py", "pz", "energy")})


def _impact_times(factor, jets):
    return _changed(jets, **{name.removeprefix("part_"): factor * jets[name] for name in IMPACT})


def _within(radius, jets):
    px, py, pz = jets.part_px, jets.part_py, jets.part_pz
    axis_px, axis_py, axis_pz = (ak.sum(each, axis=1) for each in (px, py, pz))
    delta_eta = np.arcsinh(pz / np.hypot(px, py)) - np.arcsinh(axis_pz / np.hypot(axis_px, axis_py))
    delta_phi = np.arctan2(py * axis_px - px * axis_py, px * axis_px + py * axis_py)
    return with_particles(jets, lambda branch: branch[np.hypot(delta_eta, delta_phi) < radius])


def _as_pt_eta_phi(jets):
    pt = np.hypot(jets.part_px, jets.part_py)
    return _changed(jets, px=pt, py=np.arcsinh(jets.part_pz / pt), pz=np.arctan2(jets.part_py, jets.part_px))


def _with_dz_from_the_origin(jets):
    """A jet cannot show that if it has few tracks, or one that happens to pass the origin. Others replace those."""
    tracks = ak.sum(abs(jets.part_charge), axis=1)
    shows_it = (tracks > 4) & ak.all(abs(jets.part_dzval + 30) > 0.3, axis=1)
    jets = jets[np.resize(np.flatnonzero(shows_it), len(jets))]
    return _changed(jets, dzval=jets.part_dzval + 30)


def _with_pile_up(jets):
    """Each particle is split into 30, which keeps all else about the jet."""
    return with_particles(_momenta_times(1 / 30, jets), lambda branch: ak.concatenate([branch] * 30, axis=1))


def hardest(number, jets):
    order = ak.argsort(np.hypot(jets.part_px, jets.part_py), ascending=False)
    return with_particles(jets, lambda branch: branch[order][:, :number])


def as_significances(names, jets):
    errors = {name: jets[f"part_{name}err"] for name in names}
    ratios = {
        f"{name}val": jets[f"part_{name}val"] / (error + (error == 0)) for name, error in errors.items()
    }
    return _changed(jets, **ratios)


def with_other_d0_sign(jets):
    return _changed(jets, d0val=-jets.part_d0val)


def listed_twice(jets):
    return with_particles(jets, lambda branch: ak.concatenate([branch, branch], axis=1))


# Jets that the shipped taggers do not suit: the range that they are outside of, and how they are made.
UNSUITED = {
    "60 GeV": ("pt", lambda jets: _momenta_times(0.1, jets)),
    "6 TeV": ("pt", lambda jets: _momenta_times(10, jets)),
    "R = 0.4": ("radius", lambda jets: _within(0.4, jets)),
    "energy first": (
        "mass_shell",
        lambda jets: _changed(
            jets, px=jets.part_energy, py=jets.part_px, pz=jets.part_py, energy=jets.part_pz
        ),
    ),
    "pT, η, φ, E": ("mass_shell", _as_pt_eta_phi),
    "energy in MeV": ("mass_shell", lambda jets: _changed(jets, energy=1000 * jets.part_energy)),
    "pile-up": ("particles", _with_pile_up),
    "PDG ids as charges": ("particle_id", lambda jets: _changed(jets, charge=211.0 * jets.part_charge)),
    "impact parameters in cm": ("track_error", lambda jets: _impact_times(0.1, jets)),
    "impact parameters in µm": ("track_error", lambda jets: _impact_times(1000, jets)),
    "dz from the origin": (
        "track_dz",
        _with_dz_from_the_origin,
    ),
    "each particle twice": ("copies", listed_twice),
    "the 20 hardest particles": ("softest", lambda jets: hardest(20, jets)),
    "d0 and dz as significances": ("prompt_tracks", lambda jets: as_significances(["d0", "dz"], jets)),
    "no impact parameters": ("track_error", lambda jets: _impact_times(np.nan, jets)),
}
