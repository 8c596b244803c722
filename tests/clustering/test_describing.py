"""Targets, kinds of point, anomalies and symmetries, on rays whose properties are known."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from msgspec.structs import replace
from toy_clouds import CLOUDS, ROUND, SETTINGS, UNSEEN, rays

from gyrotrack import Clusterer, GyrotrackError, find_clusters, train_clusterer
from gyrotrack.applications import particle_flow
from gyrotrack.clustering.describing.found import FoundCloud
from gyrotrack.clustering.describing.groups import GroupedPoints
from gyrotrack.clustering.graph.frames import Frames
from gyrotrack.clustering.graph.inputs import ColumnRoles, ColumnScaling
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.training.symmetries import with_symmetries
from gyrotrack.tracking.toys.events import toy_events

QUICK = replace(SETTINGS, training=replace(SETTINGS.training, target_steps=300))
TARGETS = "energy,colour,deposit=sum"


def table(number):
    """Only outer points measure the `signal`, which is their ray's energy to 20%, and negative in a blue ray."""
    rng = np.random.default_rng(number)
    xy, label = rays(rng)
    energy = np.append(np.exp(rng.uniform(0, 3, 5)), np.nan)[label]
    colour = np.append(rng.choice(["red", "blue"], 5), None)[label]
    signal = np.where(colour == "blue", -1, 1) * energy * rng.normal(1, 0.2, len(label))
    signal[np.hypot(*xy.T) < 3] = np.nan
    columns = {"signal": signal, "energy": energy, "colour": colour, "deposit": 3 * np.nan_to_num(signal)}
    return pd.DataFrame({"event_id": number, "x": xy[:, 0], "y": xy[:, 1], "label": label, **columns})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("targets")
    pd.concat(map(table, range(120))).to_csv(folder / "train.csv", index=False)
    pd.concat(map(table, range(200, 240))).to_parquet(folder / "test.parquet")
    train_clusterer(
        folder / "train.csv", folder / "model", QUICK, targets=TARGETS, optional="signal", **ROUND
    )
    return folder


def test_properties_are_estimated_with_honest_errors(folder, command):
    given = (folder / "test.parquet", "-o", folder / "found.root", "--model", folder / "model")
    assert command("clusters", "find", *given, "--details", "--force").status == 0
    assert command("clusters", "score", folder / "test.parquet", folder / "found.root").status == 0
    find_clusters(folder / "model", folder / "test.parquet", folder / "f.parquet", details=True, force=True)
    points = pd.read_parquet(folder / "test.parquet").assign(
        cluster_id=pd.read_parquet(folder / "f.parquet").cluster_id.to_numpy()
    )
    truth = points.groupby(["event_id", "cluster_id"]).agg(
        true=("energy", "median"), colour=("colour", "first"), total=("deposit", "sum"), size=("x", "size")
    )
    found = pd.read_parquet(folder / "f-clusters.parquet").join(truth, on=["event_id", "cluster_id"])
    assert found.points.sum() == len(points) and found.points.equals(found["size"])
    assert (found.deposit - found.total).abs().median() < 0.1 * found.total.abs().median()
    assert found.query("cluster_id == -1").energy.isna().all()

    found = found.query("cluster_id >= 0")
    assert (found.energy / found.true - 1).abs().median() < 0.15
    assert 0.5 < ((found.energy - found.true).abs() < found.energy_error).mean() < 0.85
    assert ((found.colour_blue > 0.5) == (found.colour == "blue")).mean() > 0.9
    assert pd.read_parquet(folder / "f-events.parquet").clusters.sum() == len(found)


def test_groups_are_linked_by_the_mean_probability_between_their_points():
    edges = torch.tensor([[0, 0, 1, 1, 2], [1, 2, 2, 3, 4]])
    probability = torch.tensor([0.9, 0.2, 0.4, 0.6, 0.1])
    labels = torch.tensor([0, 0, 1, 1, -1])
    found = FoundCloud(torch.rand(5, 2), torch.rand(5, 3), labels, torch.ones(5), edges, probability.logit())
    one = GroupedPoints.of(found, ColumnRoles(("x", "y")))
    two = GroupedPoints.join([one, one])
    strength = torch.zeros(6, 6).index_put(tuple(two.links), two.strength[:, 0])
    expected = torch.tensor([[0, 1.2 / 4, 0], [1.2 / 4, 0, 0.1 / 2], [0, 0.1 / 2, 0]])
    torch.testing.assert_close(strength, torch.block_diag(expected, expected))


def test_the_shipped_particle_flow_adds_up_to_the_jets_momentum():
    model = Clusterer.load("particle-flow", "cpu")
    jets = particle_flow.simulate(12, np.random.default_rng(5))
    ratios = [
        model.describe(jet.values).clusters["pz_gev"].sum() / jet.targets["pz_gev"].sum() for jet in jets
    ]
    assert np.median(np.abs(np.array(ratios) - 1)) < 0.06


def test_a_description_ignores_the_order_of_rows_and_needs_no_truth(folder):
    model = Clusterer.load(folder / "model")
    points = table(300)[["signal", "y", "x"]]
    first, second = (pd.DataFrame(model.describe(each).clusters) for each in (points, points[::-1]))
    assert first.equals(second)
    assert first.equals(
        pd.DataFrame(model.describe(pa.Table.from_pandas(points)).clusters)
    )  # which has nulls
    for few in (points[:0], points[:1]):
        assert model.describe(few, force=True).clusters["points"].sum() == len(few)


@pytest.mark.parametrize(
    ("targets", "cause"),
    [
        ("deposit", "differs between the points of one true cluster"),
        ("colour=number", "holds text"),
        ("energy=class", "classes; the limit"),
        ("energy=mean", "and no mean"),
        ("x", "a target and no input"),
        ("mass", "with a column mass"),
        ("anomaly", "a second column anomaly"),
    ],
)
def test_a_bad_target_is_refused_before_training(targets, cause):
    tables = [table(number).assign(anomaly=number + 0.5) for number in range(20)]
    with pytest.raises(GyrotrackError, match=cause):
        Clusterer.fit(tables, [each.label for each in tables], targets=targets, preset=QUICK, **ROUND)


def test_a_missing_feature_differs_from_zero_and_is_refused_unless_optional():
    roles = ColumnRoles(("x",), ("a", "b"), optional=("b",))
    values = np.array([[1, 1, np.nan], [1, 1, 0], [2, 2, 2]])
    missing, zero, _ = Frames(
        roles, torch.from_numpy(ColumnScaling.learn(roles, values).apply(values))
    ).points
    assert (missing - zero).abs().max() > 1
    with pytest.raises(GyrotrackError, match="a is not finite"):
        roles.table(values[:, [0, 2, 1]])


def test_a_cloud_with_overlong_rays_is_anomalous(model, tmp_path):
    model.save(tmp_path / "model")
    model = Clusterer.load(tmp_path / "model")
    usual = [model.describe(points) for points, _ in UNSEEN]
    assert abs(np.concatenate([each.clusters["anomaly"] for each in usual]).mean()) < 0.7
    odd = []
    for points, label in UNSEEN:
        place = points @ [1, 1j]
        place = np.where(label < 2, 2.5 * place, place)
        odd.append(model.describe(np.c_[place.real, place.imag], force=True).anomaly)
    assert np.median(odd) > max(each.anomaly for each in usual)


def test_a_new_reference_makes_its_own_clouds_ordinary(model, command, tmp_path):
    tables = (
        pd.DataFrame(2 * points, columns=["x", "y"]).assign(event_id=n) for n, points in enumerate(CLOUDS)
    )
    pd.concat(tables).to_csv(tmp_path / "wide.csv", index=False)
    model.save(tmp_path / "old")
    command(
        "clusters", "reference", tmp_path / "wide.csv", "-o", tmp_path / "new", "--model", tmp_path / "old"
    )
    old, new = (
        Clusterer.load(tmp_path / name).describe(2 * UNSEEN[0][0], force=True) for name in ("old", "new")
    )
    assert np.array_equal(old.labels, new.labels)
    assert new.clusters["anomaly"].mean() < 1 < old.clusters["anomaly"].mean()
    with pytest.raises(GyrotrackError, match="50 clusters or more"):
        model.with_reference(CLOUDS[:2])


@pytest.mark.parametrize(
    ("name", "cut", "rotation", "mirrors"),
    [
        ("five-layers", "q != 0", "xy", "yz"),
        ("five-layers", "q > 0", "xy", "z"),
        ("five-layers", "q != 0 and x > 0", "", "yz"),
        ("dipole", "q != 0", "", "xy"),
    ],
)
def test_the_symmetries_that_hold_are_found(name, cut, rotation, mirrors):
    events = pd.DataFrame(toy_events(name, 40)).query(cut).groupby("event_id")
    clouds = [LabelledCloud.of(each[["x", "y", "z"]].to_numpy(), each.particle_id) for _, each in events]
    found = with_symmetries(ColumnRoles(("x", "y", "z")), clouds)
    assert (found.rotation, found.mirrors) == (tuple(rotation), tuple(mirrors))
    assert with_symmetries(ColumnRoles(("x", "y", "z")), clouds[:3]) == ColumnRoles(("x", "y", "z"))
