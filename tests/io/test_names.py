"""Every name and unit that the user gives is used, or refused."""

import numpy as np
import pytest
from toy_files import save

from gyrotrack import GyrotrackError
from gyrotrack.io.clouds import Layout, read_clouds
from gyrotrack.io.hits import read_described, read_hits, read_labelled, read_particles, read_truth
from gyrotrack.io.jet_labels import classes_present
from gyrotrack.io.jet_layouts import MOMENTA
from gyrotrack.io.jets import jet_sources
from gyrotrack.io.names import Names

ONE = np.ones(2)
POINTS = dict.fromkeys(("x", "y", "z", "w", "particle_id", "label", "jet_id", *MOMENTA), ONE)
READERS = {
    "hits": lambda file, names: list(read_hits(file, names=names)),
    "truth": lambda file, names: list(read_truth(file, names)),
    "labelled": lambda file, names: list(read_labelled(file, names=names)),
    "described": lambda file, names: list(read_described([file], names=names)),
    "clouds": lambda file, names: list(read_clouds([file], ["x"], Layout(names=names))),
    "labelled clouds": lambda file, names: list(read_clouds([file], ["x"], Layout(names=names), True)),
    "jets": jet_sources,
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (Names.parse("evnt_id=w"), "evnt_id, which is not read"),
        (Names.parse("event_id=absent"), "no column absent"),
        (Names.parse("weight=absent"), "no column absent|weight, which is not read"),
        (Names.parse(units="depth=cm"), "depth, which is not read"),
        (Names.parse(tree="hits"), "only ROOT and HDF5 files have trees"),
    ],
)
def test_every_reader_refuses_a_name_that_it_would_not_use(tmp_path, read, names, cause):
    file = save(tmp_path, "a.parquet", POINTS)
    assert read(file, Names())
    with pytest.raises(GyrotrackError, match=rf"a\.parquet: .*({cause})"):
        read(file, names)


@pytest.mark.parametrize(
    ("columns", "units", "cause"),
    [
        ("x=a,X=b", "", "contradicts"),
        ("", "cm,m", "contradicts"),
        ("", "x=MeV", "mixes a length and an energy"),
        ("", "hit_id=2", "an id has no unit"),
        ("x=y", "", "three columns, not y, y, z"),
    ],
)
def test_names_that_cannot_all_hold_are_refused(tmp_path, columns, units, cause):
    with pytest.raises(GyrotrackError, match=cause):
        list(read_hits(save(tmp_path, "a.npz", POINTS), names=Names.parse(columns, units)))


def test_a_name_may_be_for_any_of_the_files_that_are_read_together(tmp_path):
    (hits := tmp_path / "event1-hits.csv").write_text("hit_id,east,y,z\n1,2,3,4\n")
    (tmp_path / "event1-truth.csv").write_text("hit_id,mc\n1,7\n")
    (tmp_path / "event1-particles.csv").write_text("particle_id,vx,vy,vz,px,py,pz,q\n7,1,0,0,500,0,0,1\n")
    (labels := tmp_path / "labels.csv").write_text("hit_id,other\n1,8\n")
    names = Names.parse("x=east,particle_id=mc", "cm,MeV")
    ((found, truth, particles),) = read_described([hits], names=names)
    assert (found.xyz.tolist(), truth.particle_id.tolist()) == ([[20, 30, 40]], [7])
    assert (particles.columns["vx"].tolist(), particles.columns["px"].tolist()) == ([10], [0.5])
    ((_, truth, _),) = read_described([hits], [labels], Names.parse("x=east,particle_id=other"))
    assert truth.particle_id.tolist() == [8]
    (cloud,) = read_clouds([hits], ["y"], Layout(names=Names.parse("particle_id=mc")), True)
    assert cloud.label.tolist() == [7]
    (cloud,) = read_clouds([hits], ["y"], Layout(label="z"), True)
    assert cloud.label.tolist() == [0]


def test_a_particles_column_is_refused_where_the_others_are_lacking(tmp_path):
    with pytest.raises(GyrotrackError, match="has vx, but particles also need vy"):
        list(read_particles(save(tmp_path, "a.npz", POINTS), Names.parse("vx=w")))


@pytest.mark.parametrize(
    ("coordinates", "features", "units", "expected"),
    [
        ("x,y,depth", "charge", "cm", [10, 10, 10, 1]),
        ("u,v", "energy", "m,MeV", [1000, 1000, 0.001]),
        ("x,depth", "energy", "MeV", [1, 1, 0.001]),
        ("x,depth", "", "cm,depth=um", [10, 0.001]),
        ("eta,phi,depth,time", "", "cm", [1, 1, 10, 1]),
        ("px,py,e", "", "MeV", [0.001, 0.001, 0.001]),
        ("x_cm,depth_cm", "energy_gev", "mm,MeV", [0.1, 0.1, 0.001]),
        ("x_cm,depth_cm", "", "x_cm=m", [100, 1]),
    ],
)
def test_a_unit_reaches_every_coordinate_that_it_is_for(tmp_path, coordinates, features, units, expected):
    columns = f"{coordinates},{features}".strip(",").split(",")
    file = save(tmp_path, "a.npz", dict.fromkeys(columns, ONE))
    layout = Layout(names=Names.parse(units=units))
    (cloud,) = read_clouds([file], columns, layout, coordinates=coordinates.split(","))
    np.testing.assert_allclose(cloud.values[0], expected)


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        (Layout(names=Names.parse(units="cm")), "lengths, which are not read"),
        (Layout(noise="nois"), "no point has the label nois"),
        (Layout(event="a", names=Names.parse("event_id=b")), "both a and b"),
    ],
)
def test_a_clouds_options_are_used_or_refused(tmp_path, layout, cause):
    (file := tmp_path / "a.csv").write_text("eta,phi,label\n1,2,noise\n")
    with pytest.raises(GyrotrackError, match=cause):
        list(read_clouds([file], ["eta", "phi"], layout, True, coordinates=["eta", "phi"]))


def test_a_jets_named_column_never_loses_to_another():
    jets = {name: [[1.0]] for name in (*MOMENTA, "pt")} | {"w": [2.0], "label_QCD": [1], "kind": [0]}
    with pytest.raises(GyrotrackError, match="part_pt is not read here"):
        jet_sources(jets, Names.parse("part_pt=pt"))
    with pytest.raises(GyrotrackError, match="no column part_d0val, for which a unit"):
        jet_sources(jets, Names.parse(units="part_d0val=-1"))
    assert classes_present(jet_sources(jets, Names.parse("jet_label=kind"))) == ["Res2P"]
    (source,) = jet_sources(jets, Names.parse("weight=w"), extra=["weight"])
    assert next(source.read(["weight"])).to_pydict() == {"weight": [2.0]}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("names", [{"x": "w"}, "x=w", None])
def test_every_reader_says_how_to_give_names(tmp_path, read, names):
    with pytest.raises(GyrotrackError, match=r"Names\.parse"):
        read(save(tmp_path, "a.parquet", POINTS), names)
