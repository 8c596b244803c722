"""Proton collisions at 13 TeV from Pythia 8, for each class of jets."""

from dataclasses import dataclass

import awkward as ak
import numpy as np

from gyrotrack.jets.simulation.conditions import JetConditions
from gyrotrack.jets.simulation.particles import IMPACT_COLUMNS, NEUTRINOS, ParticleArrays, pt_eta_phi

MAX_ETA = 2.9  # a jet at |η| < 2 with radius 0.8 reaches no further
DECAY_PRODUCT = 23  # Pythia's status of what leaves the hard process or a resonance decay
MAX_PYTHIA_SEED = 900_000_000
HARD_PT_MARGIN = (
    1.1  # the hard process may exceed the jets' range by this factor, since radiation takes some away
)
NATURAL_PT_RATIO = 2  # up to so wide a range, as in JetClass, the spectrum is left to fall
FLATTENING_POWER = 5.5  # cross sections per ln pT fall as about this power of pT, at 800 GeV

# PDG codes, and lists of them as Pythia's settings spell them.
TOP = 6
Z = 23
W = 24
HIGGS = 25
QUARKS = "1 2 3 4 5"
LEPTONS = "11 13"
INVISIBLE = "12 14 16"

_COMMON = (
    "Print:quiet = on",
    "Beams:eCM = 13000",
    "PartonLevel:MPI = off",  # several times faster, and no further from JetClass
    "Random:setSeed = on",
)


def _only(particle: int, products: str, rule: str = "onIfAny") -> tuple[str, ...]:
    """The settings that leave a particle only its decays to `products`."""
    return f"{particle}:onMode = off", f"{particle}:{rule} = {products}"


def _phase_space(conditions: JetConditions) -> tuple[str, ...]:
    """Over a wide range, hard collisions are favoured, or nearly all jets would lie at its lower end."""
    limits = (
        f"PhaseSpace:pTHatMin = {conditions.min_pt_gev:g}",
        f"PhaseSpace:pTHatMax = {HARD_PT_MARGIN * conditions.max_pt_gev:g}",
    )
    if conditions.max_pt_gev <= NATURAL_PT_RATIO * conditions.min_pt_gev:
        return limits
    return *limits, "PhaseSpace:bias2Selection = on", f"PhaseSpace:bias2SelectionPow = {FLATTENING_POWER}"


_Z_QUARK = ("WeakBosonAndParton:qg2gmZq = on", "WeakZ0:gmZmode = 2")
_Z_GLUON = ("WeakBosonAndParton:qqbar2gmZg = on", "WeakZ0:gmZmode = 2")
_Z_JET = (*_Z_QUARK, *_Z_GLUON)
_W_JET = ("WeakBosonAndParton:qg2Wq = on", "WeakBosonAndParton:qqbar2Wg = on")
_Z_HIGGS = ("HiggsSM:ffbar2HZ = on", "25:m0 = 125", *_only(Z, INVISIBLE))
_HIGGS_WW = (*_Z_HIGGS, *_only(HIGGS, "24 -24", "onIfMatch"))
_TOP_PAIR = ("Top:gg2ttbar = on", "Top:qqbar2ttbar = on")


@dataclass(frozen=True)
class Process:
    """Pythia's settings, and what a jet must hold: a `resonance`'s visible decay products, or the hard `parton`."""

    settings: tuple[str, ...]
    resonance: int | None = None
    parton: bool = False

    @property
    def is_matched(self) -> bool:
        return self.parton or self.resonance is not None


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
    "quark": Process((*_Z_QUARK, *_only(Z, INVISIBLE)), parton=True),
    "gluon": Process((*_Z_GLUON, *_only(Z, INVISIBLE)), parton=True),
}


@dataclass(frozen=True)
class Collisions:
    """The `stable` particles that reach the detector, and the resonances' visible decay `products` or hard partons.

    `parent` (products,) has the same number for the products of one resonance.
    """

    events: int
    stable: ParticleArrays
    products: ParticleArrays
    parent: np.ndarray


class Collider:
    """An endless, seeded supply of one process."""

    def __init__(
        self, process: Process, rng: np.random.Generator, conditions: JetConditions | None = None
    ) -> None:
        import pythia8mc

        self.process = process
        self.rng = rng
        self.pythia = pythia8mc.Pythia("", False)
        phase_space = _phase_space(conditions) if conditions else ()
        settings = (
            *_COMMON,
            *phase_space,
            *process.settings,
            f"Random:seed = {rng.integers(1, MAX_PYTHIA_SEED)}",
        )
        if not (all(map(self.pythia.readString, settings)) and self.pythia.init()):
            raise RuntimeError(f"Pythia refused the settings {settings}")

    def collide(self, events: int) -> Collisions:
        record = self.pythia.nextBatch(events).prt
        sizes = ak.to_numpy(ak.num(record))
        entries = ak.flatten(record)
        particles = self._particles(entries, sizes)
        status = ak.to_numpy(entries["status"])
        visible = ~np.isin(particles.species, NEUTRINOS)
        stable = particles[visible & (status > 0) & (np.abs(particles.eta) < MAX_ETA)]

        event_start = np.cumsum(sizes) - sizes
        mother = ak.to_numpy(entries["mother1"]) + event_start[particles.event]
        is_resonance = particles.species == self.process.resonance
        products = np.flatnonzero(visible & (np.abs(status) == DECAY_PRODUCT))
        parent = _ancestors(products, mother, is_resonance)
        wanted = is_resonance[parent] | self.process.parton
        return Collisions(len(sizes), stable, particles[products[wanted]], parent[wanted])

    def _particles(self, entries: ak.Array, sizes: np.ndarray) -> ParticleArrays:
        """All entries of Pythia's records of events with these `sizes` (events,)."""
        event = np.repeat(np.arange(len(sizes)), sizes)
        code = ak.to_numpy(entries["id"])
        distinct_codes, code_index = np.unique(code, return_inverse=True)
        charge = np.array([self.pythia.particleData.charge(int(each)) for each in distinct_codes])[code_index]
        # Half of the events are charge-conjugated, since the settings for Hqql fix the lepton's charge.
        charge *= self.rng.choice([-1, 1], len(sizes))[event]
        axes = ("px", "py", "pz")  # Pythia's names for the components of a position too
        pt, eta, phi = pt_eta_phi(*(ak.to_numpy(entries.p[axis]) for axis in axes))
        return ParticleArrays(
            event=event,
            pt_gev=pt,
            eta=eta,
            phi=phi,
            mass_gev=ak.to_numpy(entries["m"]),
            charge=charge,
            species=np.abs(code),
            vertex_mm=np.stack([ak.to_numpy(ak.fill_none(entries.vProd[axis], 0)) for axis in axes], 1),
            impact_mm=np.zeros((len(event), len(IMPACT_COLUMNS))),
        )


def _ancestors(rows: np.ndarray, mother: np.ndarray, is_resonance: np.ndarray) -> np.ndarray:
    """Follow each of `rows` through its mothers to a resonance, or else to its event's first entry."""
    step_back = np.where(is_resonance, np.arange(len(mother)), mother)
    while (step_back[rows] != rows).any():
        rows = step_back[rows]
    return rows
