import json

import numpy as np
import pytest
from toy_clouds import TINY, rays

from gyrotrack.cli.main import main
from gyrotrack.io.table.reading import read_table
from gyrotrack.io.table.writers import write_table

NAMES = ("--label", "ray", "--noise", "none")


def table(file, seeds):
    points, labels = zip(*(rays(np.random.default_rng(seed)) for seed in seeds), strict=True)
    (x, y), label = np.concatenate(points).T, np.concatenate(labels)
    names = np.where(label < 0, "none", label.astype(str))
    write_table(
        file, {"event_id": np.repeat(seeds, len(labels[0])), "y": y, "x": x, "<b>$": x * 0, "ray": names}
    )


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clusters")
    table(folder / "train.parquet", range(40))
    table(folder / "test.csv", range(100, 110))
    (folder / "tiny.toml").write_text(TINY)
    arguments = ["clusters", "train", folder / "train.parquet", "-o", folder / "model", *NAMES]
    arguments += [
        "--preset",
        folder / "tiny.toml",
        "--coordinates",
        "x,y",
        "--rotation",
        "x,y",
        "--features",
        "<b>$",
    ]
    with pytest.raises(SystemExit) as stop:
        main([*map(str, arguments), "--device", "cpu"])
    assert not stop.value.code
    return folder


def test_a_trained_model_finds_unseen_clusters(command, work, tmp_path):
    result, model = tmp_path / "found.csv", ("--model", work / "model")
    assert command("clusters", "find", work / "test.csv", "-o", result, *model).status == 0
    figures = json.loads(command("clusters", "score", work / "test.csv", result, *NAMES, "--json").out)
    assert (figures["events"], figures["true_clusters"]) == (10, 50)
    assert figures["score"] > 0.9
    edges = json.loads(command("clusters", "edges", work / "test.csv", *model, *NAMES, "--json").out)
    assert edges["true_positives"] + edges["false_negatives"] == 50 * 15
    assert edges["efficiency"] > 0.9 > 0.1 > edges["false_positive_rate"]
    assert "already exists" in command("clusters", "find", work / "test.csv", "-o", result, *model).err
    assert not (work / "model.unfinished").exists()


def test_the_report_has_every_plot_and_keeps_names_as_text(command, work, tmp_path):
    done = command(
        "clusters", "report", work / "test.csv", "-o", tmp_path / "r", "--model", work / "model", *NAMES
    )
    assert done.status == 0
    assert len(list((tmp_path / "r").glob("*.png"))) == 5
    assert "x, y, &lt;b&gt;$" in (tmp_path / "r/index.html").read_text()


def test_a_missing_column_is_one_line_and_leaves_no_output(command, work, tmp_path):
    (file := tmp_path / "bad.csv").write_text("x,z\n1,2\n")
    done = command("clusters", "find", file, "-o", tmp_path / "out.csv", "--model", work / "model")
    assert (done.status, done.err) == (1, f"error: {file}: has no column y, <b>$; found x, z\n")
    assert list(tmp_path.iterdir()) == [file]


def test_points_left_as_noise_earn_nothing(command, tmp_path):
    (tmp_path / "truth.csv").write_text("label,weight\na,1\na,1\na,1\nb,2\nb,5\n")
    (tmp_path / "found.csv").write_text("cluster_id\n-1\n-1\n-1\n0\n0\n")
    done = command("clusters", "score", tmp_path / "truth.csv", tmp_path / "found.csv", "--json")
    assert json.loads(done.out)["score"] == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("name", "events", "floor"),
    [("calorimeter", 8, 0.6), ("particle-flow", 8, 0.45), ("vertices", 1, 0.7), ("decays", 20, 0.5)],
)
def test_each_applications_baseline_and_shipped_model_cluster_its_events(
    command, tmp_path, name, events, floor
):
    data, result = tmp_path / "events.parquet", tmp_path / "found.parquet"
    assert command("clusters", "simulate", name, "-o", data, "--events", events).status == 0
    assert read_table(data, {"label": int})["label"].max() >= 1
    methods = [("baseline", name, data, "--tune", data), ("find", data, "--model", name)]
    if name != "particle-flow":
        methods.append(("find", data, "--model", f"shared:{name}"))
    for method in methods:
        assert command("clusters", *method, "-o", result, "--overwrite").status == 0
        figures = json.loads(command("clusters", "score", data, result, "--json").out)
        assert figures["events"] == events
        assert floor < figures["score"] < 1


def test_the_shipped_tracks_model_clusters_a_public_event(command, public_data, tmp_path):
    event, result = public_data / "trackml/thinned", tmp_path / "found.csv"
    assert command("clusters", "find", event, "-o", result, "--model", "tracks").status == 0
    assert json.loads(command("clusters", "score", event, result, "--json").out)["score"] > 0.8


def test_fine_tuning_reads_the_models_own_columns_and_never_replaces_it(command, work, tmp_path):
    tune = ("clusters", "train", work / "train.parquet", *NAMES, "--from", work / "model", "--steps", 2)
    tune += ("--preset", work / "tiny.toml", "--device", "cpu")
    assert "is also an input" in command(*tune, "-o", work / "model", "--overwrite").err
    assert command(*tune, "-o", tmp_path / "tuned").status == 0
    card = json.loads((tmp_path / "tuned/model.json").read_text())["model"]
    assert card["settings"]["inputs"]["features"] == ["<b>$"]
    assert card["training"]["validation"]["score"] > 0.9
