"""Each command gives one result, wherever and in whatever shares it runs."""

import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toy_jets import demo_jets, written

from gyrotrack import find_tracks
from gyrotrack.applications.jobs import simulate_piece
from gyrotrack.core.settings import PRESETS
from gyrotrack.io.hits import read_labelled
from gyrotrack.io.results import read_provenance, read_result
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.demo import EVENT

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, ((hits, truth),) = tmp_path_factory.mktemp("data"), read_labelled(EVENT)
    for name in ("hits", "jets", "clouds"):
        (folder / name).mkdir()
    for i in range(3):
        rows, rng = truth.particle_id % 97 % 6 == i, np.random.default_rng(i)
        columns = dict(zip("xyz", hits.xyz[rows].T, strict=True)) | {"particle_id": truth.particle_id[rows]}
        write_table(folder / f"hits/run-{i + 10}.parquet", columns)
        written(demo_jets()[100 * i : 100 * i + 100], folder / f"jets/{i}.parquet")
        cloud = simulate_piece("calorimeter", int(rng.integers(99)), range(2 * i, 2 * i + 2))
        write_table(folder / f"clouds/{i}.parquet", cloud)
    return folder


def arguments(name, data):
    return {
        "tracks find": (data / "hits", "--model", "fast"),
        "clusters find": (data / "clouds", "--model", "calorimeter"),
        "jets tag": (data / "jets",),
        "jets embed": (data / "jets",),
        "clusters simulate": ("calorimeter", "--events", 501),
        "jets simulate": ("--classes", "QCD,H4q", "--jets", 5),
    }[name]


def rows(file, in_order):
    found = read_result(file).to_pylist()
    return list(map(repr, found)) if in_order else sorted(map(repr, found))


@pytest.mark.parametrize(
    "how", ["shards", pytest.param("workers", marks=slow), pytest.param("dask", marks=slow)]
)
@pytest.mark.parametrize(
    "name",
    [
        "tracks find",
        "clusters find",
        "jets tag",
        "jets embed",
        pytest.param("jets simulate", marks=slow),
        pytest.param("clusters simulate", marks=slow),
    ],
)
def test_spreading_a_command_changes_nothing(command, data, tmp_path, request, name, how):
    if name == "jets simulate":
        pytest.importorskip("pythia8mc")
    given = (*name.split(), *arguments(name, data), "-o")
    assert command(*given, tmp_path / "whole.parquet", "--workers", 1).status == 0
    if how == "dask":
        ways = [("--scheduler", request.getfixturevalue("cluster"))]
    else:
        ways = [("--workers", 2)] if how == "workers" else [("--shard", "1/2"), ("--shard", "2/2")]
    for options in ways:
        done = command(*given, tmp_path / "spread.parquet", *options)
        assert done.status == 0, done.err
    in_order = (name, how) != ("jets simulate", "shards")  # each shard shuffles its own jets
    assert rows(tmp_path / "spread.parquet", in_order) == rows(tmp_path / "whole.parquet", in_order) != []
    assert read_provenance(tmp_path / "spread.parquet") == read_provenance(tmp_path / "whole.parquet")
    if how == "shards":
        assert command("merge", tmp_path / "spread.parquet").status == 0
        merged, whole = (pq.read_schema(tmp_path / f"{each}.parquet") for each in ("spread", "whole"))
        assert merged.equals(whole)
        assert (merged.metadata or {}).get(b"part_curvatures") == (whole.metadata or {}).get(
            b"part_curvatures"
        )


@slow
def test_jets_are_tagged_on_a_cluster_from_relative_paths(command, data, tmp_path, cluster, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PRESETS / "jets/top-kin", "mine")
    shutil.copytree(data / "jets", "jets")
    for name, options in (("here.csv", ()), ("there.csv", ("--scheduler", cluster))):
        assert command("jets", "tag", "jets", "-o", name, "--model", "mine", *options).status == 0
    assert (tmp_path / "there.csv").read_text() == (tmp_path / "here.csv").read_text()
    assert read_result(tmp_path / "there.csv")["file_index"].to_pylist() == [0] * 100 + [1] * 100 + [2] * 100


def test_shards_of_tracks_are_scored_and_fitted_together(command, data, tmp_path):
    hits, result, model = data / "hits", tmp_path / "tracks.root", ("--model", "fast")
    for shard in ("0/2", "1/2"):
        assert command("tracks", "score", hits, result).status == 1
        assert command("tracks", "find", hits, "-o", result, *model, "--fit", "--shard", shard).status == 0
    figures = json.loads(command("tracks", "score", hits, result, "--json").out)
    assert (figures["events"], figures["score"] > 0.9) == (3, True)
    assert command("tracks", "fit", hits, result, "-o", tmp_path / "fits.csv", *model).status == 0
    found, fits, later = (
        read_result(tmp_path / name) for name in ("tracks.root", "tracks-fits.root", "fits.csv")
    )
    for name in fits.column_names:
        np.testing.assert_array_equal(fits[name], later[name])
    sizes = (
        found.filter(found["track_id"].to_numpy() > 0)
        .group_by(["event_id", "track_id"])
        .aggregate([([], "count_all")])
    )
    assert sorted(zip(*sizes.to_pydict().values(), strict=True)) == list(
        zip(*fits.select(["event_id", "track_id", "hits"]).to_pydict().values(), strict=True)
    )


def test_a_changed_model_is_never_served_from_earlier_work(command, data, tmp_path):
    model, bad = shutil.copytree(PRESETS / "jets/top", tmp_path / "model"), tmp_path / "bad.root"
    bad.write_text("root")
    given = ("jets", "tag", data / "jets", "-o", tmp_path / "out.csv", "--model", model)
    first, again = (command(*given, bad) for _ in range(2))
    assert (first.status, "bad.root" in first.err, "resuming: 3 of 4" in again.err) == (1, True, True)
    shutil.copytree(PRESETS / "jets/top-kin", model, dirs_exist_ok=True)
    done = command(*given)
    assert (done.status, "resuming" in done.err) == (0, False)
    assert command("jets", "tag", data / "jets", "-o", tmp_path / "kin.csv", "--model", "top-kin").status == 0
    assert (tmp_path / "out.csv").read_text() == (tmp_path / "kin.csv").read_text()


def test_files_whose_event_numbers_repeat_can_be_numbered_by_file(command, data, tmp_path):
    (folder := tmp_path / "runs").mkdir()
    for name in ("a.parquet", "b.csv"):
        write_table(folder / name, pq.read_table(data / "clouds/0.parquet"))
    given = ("clusters", "find", folder, "-o", tmp_path / "out.csv", "--model", "calorimeter")
    assert "--number-by-file" in command(*given).err
    assert command(*given, "--number-by-file").status == 0
    assert set(read_result(tmp_path / "out.csv")["event_id"].to_pylist()) == {0, 1, 10**9, 10**9 + 1}
    done = command("clusters", "score", folder, tmp_path / "out.csv", "--number-by-file", "--json")
    assert json.loads(done.out)["events"] == 4


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def killed(arguments, ready):
    with subprocess.Popen([sys.executable, "-m", "gyrotrack", *map(str, arguments)]) as process:
        while not ready() and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -9


@slow
def test_simulated_events_resume_after_a_kill_and_shard_alike(command, tmp_path, cluster):
    pytest.importorskip("acts")
    given = ("tracks", "simulate", "--events", 4, "--pileup", 1, "-o")
    assert command(*given, tmp_path / "whole", "--workers", 1).status == 0
    killed(
        [*given, tmp_path / "killed", "--workers", 1], (tmp_path / "killed/event000000001-hits.csv").exists
    )
    assert "already exists" in command(*given, tmp_path / "killed", "--seed", 1).err
    assert "resuming: 2 of 4" in command(*given, tmp_path / "killed", "--workers", 2).err
    assert command(*given, tmp_path / "shards", "--shard", "0/2", "--workers", 1).status == 0
    assert command(*given, tmp_path / "shards", "--shard", "1/2", "--scheduler", cluster).status == 0
    assert contents(tmp_path / "killed") == contents(tmp_path / "shards") == contents(tmp_path / "whole")


@slow
def test_finding_tracks_resumes_after_a_kill(command, tmp_path):
    for i in range(12):
        shutil.copy(EVENT, tmp_path / f"event-{i}.parquet")
    given = ("tracks", "find", *tmp_path.iterdir(), "--model", "fast", "-o")
    killed([*given, tmp_path / "a.csv"], lambda: any(tmp_path.glob("a.csv.unfinished/*.json")))
    assert not (tmp_path / "a.csv").exists()
    assert "resuming" in command(*given, tmp_path / "a.csv").err
    assert command(*given, tmp_path / "b.csv").status == 0
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()


def test_the_number_of_threads_changes_no_bit_of_a_result(data, tmp_path):
    events = [pq.read_table(file) for file in sorted((data / "hits").iterdir())] * 2
    numbered = [event.append_column("event_id", [np.full(len(event), i)]) for i, event in enumerate(events)]
    pq.write_table(pa.concat_tables(numbered), tmp_path / "many.parquet")
    for threads in (1, 2):
        inputs = [tmp_path / "many.parquet", data / "hits"]
        find_tracks("fast", inputs, tmp_path / f"{threads}.parquet", threads=threads)
    assert (tmp_path / "1.parquet").read_bytes() == (tmp_path / "2.parquet").read_bytes()
