"""Proton collisions at 13 TeV from Pythia 8, for each JetClass class."""

from dataclasses import dataclass

import awkward as ak
import numpy as np

from gyrotrack.jets.simulation.particles import NEUTRINOS, Particles, cylindrical

MAX_ETA = 2.9  # a jet at |η| < 2 with radius 0.8 reaches no further
DECAY_PRODUCT = 23  # Pythia's status of what leaves the hard process or a resonance decay
TOP, Z, W, HIGGS = 6, 23, 24, 25  # PDG codes
QUARKS, LEPTONS, INVISIBLE = "1 2 3 4 5", "11 13", "12 14 16"

_COMMON = (
    "Print:quiet = on",
    "Beams:eCM = 13000",
    "PhaseSpace:pTHatMin = 500",
    "PhaseSpace:pTHatMax = 1100",
    "PartonLevel:MPI = off",  # several times faster, and no further from JetClass
    "Random:setSeed = on",
)


def _only(particle: int, products: str, rule: str = "onIfAny") -> tuple[str, ...]:
    return f"{particle}:onMode = off", f"{particle}:{rule} = {products}"


_Z_JET = ("WeakBosonAndParton:qg2gmZq = on", "WeakBosonAndParton:qqbar2gmZg = on", "WeakZ0:gmZmode = 2")
_W_JET = ("WeakBosonAndParton:qg2Wq = on", "WeakBosonAndParton:qqbar2Wg = on")
_Z_HIGGS = ("HiggsSM:ffbar2HZ = on", "25:m0 = 125", *_only(Z, INVISIBLE))
_HIGGS_WW = (*_Z_HIGGS, *_only(HIGGS, "24 -24", "onIfMatch"))
_TOP_PAIR = ("Top:gg2ttbar = on", "Top:qqbar2ttbar = on")


@dataclass(frozen=True)
class Process:
    """Pythia's settings, and the resonance whose visible decay products a jet must hold."""

    settings: tuple[str, ...]
    resonance: int | None = None


PROCESSES = {
    "QCD": Process((*_Z_JET, *_only(Z, INVISIBLE))),  # as in JetClass: the recoil of an invisible Z
    "Hbb": Process((*_Z_HIGGS, *_only(HIGGS, "5 -5", "onIfMatch")), HIGGS),
    "Hcc": Process((*_Z_HIGGS, *_only(HIGGS, "4 -4", "onIfMatch")), HIGGS),
    "Hgg": Process((*_Z_HIGGS, *_only(HIGGS, "21 21", "onIfMatch")), HIGGS),
    "H4q": Process((*_HIGGS_WW, *_only(W, QUARKS)), HIGGS),
    "Hqql": Process((*_HIGGS_WW, *_only(W, QUARKS, "onPosIfAny"), f"24:onNegIfAny = {LEPTONS}"), HIGGS),
    "Zqq": Process((*_Z_JET, *_only(Z, QUARKS)), Z),
    "Wqq": Process((*_W_JET, *_only(W, QUARKS)), W),
    "Tbqq": Process((*_TOP_PAIR, *_only(W, QUARKS)), TOP),
    "Tbl": Process((*_TOP_PAIR, *_only(W, LEPTONS)), TOP),
}


@dataclass(frozen=True)
class Collisions:
    """What reaches the detector, and each resonance's visible decay products with `parent` (products,)."""

    events: int
    stable: Particles
    products: Particles
    parent: np.ndarray


class Collider:
    """An endless, seeded supply of one process."""

    def __init__(self, process: Process, rng: np.random.Generator) -> None:
        import pythia8mc

        self.resonance, self.rng = process.resonance, rng
        self.pythia = pythia8mc.Pythia("", False)
        settings = (*_COMMON, *process.settings, f"Random:seed = {rng.integers(1, 900_000_000)}")
        if not (all(map(self.pythia.readString, settings)) and self.pythia.init()):
            raise RuntimeError(f"Pythia refused the settings {settings}")

    def collide(self, events: int) -> Collisions:
        record = self.pythia.nextBatch(events).prt
        sizes, flat = ak.to_numpy(ak.num(record)), ak.flatten(record)
        code, status, mother, mass = (ak.to_numpy(flat[name]) for name in ("id", "status", "mother1", "m"))
        event = np.repeat(np.arange(len(sizes)), sizes)
        codes, which = np.unique(code, return_inverse=True)
        charge = np.array([self.pythia.particleData.charge(int(c)) for c in codes])[which]
        # Half of the events are charge-conjugated, since the settings for Hqql fix the lepton's charge.
        charge *= self.rng.choice([-1, 1], len(sizes))[event]
        pt, eta, phi = cylindrical(*(ak.to_numpy(flat.p[axis]) for axis in ("px", "py", "pz")))
        vertex = np.stack([ak.to_numpy(ak.fill_none(flat.vProd[axis], 0)) for axis in ("px", "py", "pz")], 1)
        everything = Particles(
            event, pt, eta, phi, mass, charge, np.abs(code), vertex, np.zeros((len(pt), 4))
        )
        visible = ~np.isin(everything.species, NEUTRINOS)

        products = np.flatnonzero(visible & (np.abs(status) == DECAY_PRODUCT))
        is_resonance = everything.species == self.resonance
        step_back = np.where(is_resonance, np.arange(len(code)), mother + (np.cumsum(sizes) - sizes)[event])
        parent = products
        while (step_back[parent] != parent).any():  # ends at the resonance, or at the event's first entry
            parent = step_back[parent]
        found = is_resonance[parent]
        stable = everything[visible & (status > 0) & (np.abs(eta) < MAX_ETA)]
        return Collisions(len(sizes), stable, everything[products[found]], parent[found])
