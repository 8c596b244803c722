import json

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import torch
from toy_files import FLAT, NESTED, padded, pandas_hdf, save
from toy_jets import demo_jets

from gyrotrack import GyrotrackError, Tagger
from gyrotrack.io import jets as jetclass
from gyrotrack.io.jet_labels import classes_present, read_labels
from gyrotrack.io.jet_layouts import KINDS, MOMENTA
from gyrotrack.io.jets import jet_sources, particles_of
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.table import particle_rows

JETS = demo_jets()[:40]
COLUMNS = {name: JETS[name] for name in MOMENTA}
SIZES, IS_TOP = ak.to_numpy(ak.num(JETS.part_px)), ak.to_numpy(JETS.label_Tbqq).astype(int)
EXPECTED = np.array([ak.flatten(column) for column in COLUMNS.values()])


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(jetclass, "BATCH_JETS", 16)
    monkeypatch.setattr(particle_rows, "BATCH_ROWS", 700)


def read(data, branches=MOMENTA, names=AS_GIVEN):
    (source,) = jet_sources(data, names)
    parts = list(source.batches(branches, lambda batch: particles_of(batch, branches)))
    sizes = np.concatenate([np.diff(part.offsets) for part in parts])
    assert source.jets == len(sizes)
    return np.hstack([part.values for part in parts]), sizes, source


@pytest.mark.parametrize("name", [*NESTED, "a.csv", "a.parquet", "ttree.root", "fixed.h5", "a.npy"])
def test_any_table_gives_the_same_jets_in_our_names_and_units(tmp_path, name):
    columns = {own: 1000 * COLUMNS[ours] for own, ours in zip(("px", "py", "pz", "e"), MOMENTA, strict=True)}
    columns |= {"top": ak.Array(IS_TOP)}
    if name in FLAT:
        columns = {
            n: ak.to_numpy(ak.flatten(c)) if c.ndim == 2 else np.repeat(IS_TOP, SIZES)
            for n, c in columns.items()
        }
        columns |= {
            "event_id": np.repeat(np.arange(40) // 2, SIZES),
            "jet_id": np.repeat(np.arange(40) % 2, SIZES),
        }
    names = Names.parse(["part_px=px,part_py=py,part_pz=pz,part_energy=E,label_Tbqq=top"], ["MeV"])
    values, sizes, source = read(save(tmp_path, name, columns), names=names)
    np.testing.assert_allclose(values, EXPECTED, rtol=1e-6)
    assert (sizes.tolist(), read_labels(source, ["Tbqq"]).tolist()) == (SIZES.tolist(), (IS_TOP - 1).tolist())


def test_classes_are_read_from_text_as_pandas_and_people_write_them(tmp_path):
    rows = "JET ID;Part PX;LABEL_QCD;Label_Zprime;mine\n"
    rows += "1;1,5;True;False;0\n\n;;;;\n2;1;False;True;0\n3;1;False;False;1\n"
    (file := tmp_path / "a.csv").write_text(rows)
    values, _, source = read(file, ["part_px"], Names.parse(["label_LLP=mine"]))
    assert (values.tolist(), classes_present([source])) == ([[1.5, 1, 1]], ["QCD", "Zprime", "LLP"])


def test_a_jet_whose_rows_are_scattered_is_refused(tmp_path):
    file = save(tmp_path, "a.csv", dict.fromkeys(MOMENTA, np.ones(3)) | {"jet_id": [4, 5, 4]})
    with pytest.raises(GyrotrackError, match="jet_id 4 are not together"):
        read(file)


def top_tagging():
    """As the public files are: a block of 804 floats, then the integers ttv and is_signal_new."""
    arrays = [ak.fill_none(ak.pad_none(JETS[f"part_{n}"], 200), 0) for n in ("energy", "px", "py", "pz")]
    names = [f"{name}_{i}" for i in range(200) for name in ("E", "PX", "PY", "PZ")]
    values = np.pad(np.stack(list(map(ak.to_numpy, arrays)), -1).reshape(len(JETS), -1), [(0, 0), (0, 4)])
    frame = pd.DataFrame(
        values.astype(np.float32), columns=[*names, "truthE", "truthPX", "truthPY", "truthPZ"]
    )
    return frame.assign(ttv=0, is_signal_new=IS_TOP)


@pytest.mark.parametrize(
    "write",
    [
        lambda file, frame: pandas_hdf(file, frame, format="table", complib="blosc", complevel=5) or file,
        lambda file, frame: (
            pandas_hdf(file, frame.astype({"is_signal_new": bool}).copy().assign(note="text")) or file
        ),
        lambda file, frame: pandas_hdf(file, frame.astype({"is_signal_new": bool}), format="table") or file,
        lambda file, frame: frame.to_csv(file.with_suffix(".csv")) or file.with_suffix(".csv"),
        lambda file, frame: frame,
    ],
    ids=["as published", "fixed", "booleans", "csv", "in memory"],
)
def test_top_tagging_files_lose_their_padding_and_keep_their_labels(tmp_path, write):
    values, sizes, source = read(write(tmp_path / "test.h5", top_tagging()))
    np.testing.assert_array_equal(values, EXPECTED)
    assert (sizes.tolist(), read_labels(source, ["QCD", "Tbqq"]).tolist()) == (
        SIZES.tolist(),
        IS_TOP.tolist(),
    )


def test_top_tagging_files_are_tagged_and_scored(command, tmp_path):
    pandas_hdf(file := tmp_path / "test.h5", top_tagging(), format="table", complib="blosc", complevel=5)
    assert "top-kin" in command("jets", "tag", file, "-o", tmp_path / "out.root").err
    assert command("jets", "tag", file, "-o", tmp_path / "out.root", "--model", "top-kin").status == 0
    assert json.loads(command("jets", "score", file, tmp_path / "out.root", "--json").out)["auc"] > 0.7


def test_quark_and_gluon_files_give_momenta_and_particle_id(tmp_path):
    jets = np.zeros((3, 5, 4))
    jets[0, :4] = [[5, 0, 0, 211], [2, np.log(2), np.pi / 2, 22], [1, 0, np.pi, -11], [1, 0, 0, -2112]]
    jets[2, :2] = [[3, 0, 0, 13], [1, 0, 0, -321]]
    np.savez_compressed(tmp_path / "QG_jets_1.npz", X=jets, y=[1.0, 0.0, 0.0])
    values, sizes, source = read(tmp_path / "QG_jets_1.npz", (*MOMENTA, "part_charge", *KINDS))
    expected = [
        [5, 0, 0, 5, +1, 1, 0, 0, 0, 0],
        [0, 2, 1.5, 2.5, 0, 0, 0, 1, 0, 0],
        [-1, 0, 0, 1, +1, 0, 0, 0, 1, 0],
        [1, 0, 0, 1, 0, 0, 1, 0, 0, 0],
        [3, 0, 0, 3, -1, 0, 0, 0, 0, 1],
        [1, 0, 0, 1, -1, 1, 0, 0, 0, 0],
    ]
    np.testing.assert_allclose(values.T, expected, atol=1e-6)
    assert (sizes.tolist(), classes_present([source])) == ([4, 0, 2], ["gluon", "quark"])
    assert read_labels(source, ["gluon", "quark"]).tolist() == [1, 0, 0]


@pytest.mark.parametrize("angle", ["eta", "rapidity"])
def test_momenta_follow_from_collider_coordinates(angle):
    px, py, pz, energy = 3.0, -4.0, 12.0, 85.0  # a mass of 84
    along = np.arcsinh(pz / 5) if angle == "eta" else np.arctanh(pz / energy)
    given = {"pt": 5.0, "phi": np.arctan2(py, px), angle: along, "mass": 84.0}
    values, _, _ = read({f"part_{name}": [[value]] for name, value in given.items()})
    np.testing.assert_allclose(values[:, 0], [px, py, pz, energy], rtol=1e-6)


@pytest.mark.parametrize(
    "given",
    [
        lambda: ak.to_arrow_table(ak.Array(COLUMNS)),
        lambda: ak.to_arrow_table(ak.Array(COLUMNS), extensionarray=False).to_pandas(),
        lambda: padded(COLUMNS),
        lambda: ak.Array(
            {n: ak.unflatten(c, SIZES) for n, c in zip(MOMENTA, np.asfortranarray(EXPECTED), strict=True)}
        ),
        lambda: {name: [torch.tensor(jet) for jet in column.tolist()] for name, column in COLUMNS.items()},
        lambda: torch.tensor(np.stack(list(padded(COLUMNS).values()), -1), requires_grad=True),
    ],
    ids=["arrow", "pandas", "padded numpy", "strided awkward", "lists of tensors", "one tensor"],
)
def test_a_tagger_takes_any_array_library(given):
    tagger = Tagger.load("top-kin")
    np.testing.assert_allclose(tagger.predict(given()), tagger.predict(JETS), atol=1e-6)
