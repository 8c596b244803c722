"""CMS's candidates, regrouped into their jets, against a loop over events."""

import awkward as ak
import numpy as np
import pytest
import uproot

from gyrotrack import GyrotrackError
from gyrotrack.io import jets as jet_reading
from gyrotrack.io.jets import jet_sources, particles_of
from gyrotrack.io.names import Names

BRANCHES = ["part_px", "part_charge", "part_isPhoton", "part_d0val", "part_d0err"]
PFNANO = ("PFCands", "FatJetPFCands", "pFCandsIdx")
V15 = ("PFCand", "FatJetPFCand", "pfCandIdx")


def events():
    """Some have no jet, some jets have no candidate, and the pairs come in any order."""
    rng = np.random.default_rng(0)
    for jets in (2, 0, 3, 1, 0, 2):
        pid = rng.choice([211, -211, 22, 130, 2], 6)
        error = np.where(np.abs(pid) == 211, 0.25, -1)
        candidates = dict(zip(("pt", "eta", "phi", "mass", "puppiWeight"), rng.random((5, 6)), strict=True))
        candidates |= {"pdgId": pid, "d0": np.where(error > 0, rng.random(6), -1), "d0Err": error}
        pairs = 4 if jets else 0
        yield jets, candidates, rng.integers(0, max(jets, 1), pairs), rng.permutation(6)[:pairs]


def written(file, version, shift=0):
    candidates, pairs, place = version
    jets, values, jet_places, places = zip(*events(), strict=True)
    branches = {f"{candidates}_{name}": ak.Array([each[name] for each in values]) for name in values[0]}
    branches |= {f"{pairs}_jetIdx": ak.Array(jet_places), f"{pairs}_{place}": ak.Array(places) + shift}
    branches |= {
        "FatJet_pt": ak.unflatten(np.arange(sum(jets), dtype=float), jets),
        "event": np.arange(6) + 50,
    }
    with uproot.recreate(file) as root:
        root.mktree("Events", branches)
        root.mktree("LuminosityBlocks", {"run": np.ones(1)})
    return file


@pytest.mark.parametrize("version", [PFNANO, V15], ids=["PFNano", "v15"])
def test_each_large_jet_gets_its_own_weighted_candidates(tmp_path, monkeypatch, version):
    expected = []
    for jets, own, jet_places, places in events():
        weight = own["puppiWeight"] if version == PFNANO else 1
        charged = np.abs(own["pdgId"]) == 211
        values = [
            own["pt"] * weight * np.cos(own["phi"]),
            np.where(charged, np.sign(own["pdgId"]), 0),
            np.isin(own["pdgId"], [22, 2]),
            np.where(charged, -10 * own["d0"], np.nan),
            np.where(charged, 2.5, np.nan),
        ]
        expected += [np.array(values)[:, places[jet_places == jet]] for jet in range(jets)]

    monkeypatch.setattr(jet_reading, "BATCH_JETS", 2)
    (source,) = jet_sources(written(tmp_path / "nano.root", version))
    batches = list(source.batches(BRANCHES, lambda batch: particles_of(batch, BRANCHES)))
    assert (source.jets, max(map(len, batches))) == (8, 2)
    assert [size for jets in batches for size in np.diff(jets.offsets)] == [jet.shape[1] for jet in expected]
    np.testing.assert_allclose(np.hstack([jets.values for jets in batches]), np.hstack(expected), rtol=1e-6)
    rows = [row for batch in source.read(["event", "FatJet_pt"]) for row in batch.to_pylist()]
    assert [row["event"] for row in rows] == [50, 50, 52, 52, 52, 53, 55, 55]
    assert [row["FatJet_pt"] for row in rows] == list(range(8))


def test_a_place_past_the_event_and_a_unit_are_refused(tmp_path):
    (source,) = jet_sources(written(tmp_path / "nano.root", PFNANO, shift=5))
    with pytest.raises(GyrotrackError, match=r"nano\.root: has an index that points past"):
        list(source.batches(["part_px"], len))
    with pytest.raises(GyrotrackError, match="units are known"):
        jet_sources(tmp_path / "nano.root", Names.parse(units="cm"))
