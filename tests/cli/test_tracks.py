import gzip
import json
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pyarrow.parquet
import pytest

from gyrotrack import Tracker
from gyrotrack.io.hits import read_hits
from gyrotrack.io.table.reading import read_table
from gyrotrack.tracking.demo import EVENT, run_demo

(HITS,) = read_hits(EVENT)


def test_find_writes_what_python_gives_and_score_reads_it(command, tmp_path):
    labels, probability = Tracker.load("fast").find_with_probability(HITS.xyz)
    for name in ("out.csv", "out.parquet"):
        assert command("tracks", "find", EVENT, "-o", tmp_path / name, "--model", "fast").status == 0
        table = read_table(tmp_path / name, {"hit_id": int, "track_id": int})
        assert np.array_equal(table["hit_id"], HITS.hit_id)
        assert np.array_equal(table["track_id"], labels + 1)
        assert json.loads(command("tracks", "score", EVENT, tmp_path / name, "--json").out)["score"] > 0.96
    assert (tmp_path / "out.csv").read_text().startswith("event_id,hit_id,track_id\n0,1,")
    assert np.array_equal(pyarrow.parquet.read_table(tmp_path / "out.parquet")["probability"], probability)


def test_events_of_no_one_and_two_hits_keep_their_rows(command, tmp_path):
    for event in range(3):
        rows = "".join(f"{hit + 5},{hit},2,3\n" for hit in range(event))
        (tmp_path / f"event00000000{event}-hits.csv").write_text("hit_id,x,y,z\n" + rows)
    assert command("tracks", "find", tmp_path, "-o", tmp_path / "out.csv").status == 0
    assert (tmp_path / "out.csv").read_text() == "event_id,hit_id,track_id\n1,5,0\n2,5,0\n2,6,0\n"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("b.csv", b"x,y\n1,2\n", "has no column z"),
        ("b.csv", b"x,y,z\n1,nan,3\n", "y is nan in data row 1"),
        ("b.csv", b"x,y,z\n0.1,0,0\n0.2,0,0\n0.3,0,0\n", "in mm from the detector"),
        ("b.csv", b"event_id,x,y,z\n0,1,2,3\n", "is event 0, as is"),
        ("b.csv.gz", gzip.compress(b"x,y,z\n1,2,3\n", mtime=0)[:-10], "ended before"),
        ("b.zip", b"PK\x03\x04 cut short", "truncated or damaged"),
    ],
)
def test_a_bad_second_file_is_named_and_the_first_is_kept_under_another_name(
    command, tmp_path, name, data, cause
):
    (tmp_path / name).write_bytes(data)
    done = command("tracks", "find", EVENT, tmp_path / name, "-o", tmp_path / "out.csv", "--model", "fast")
    line, verdict = (line for line in done.err.splitlines() if not line.startswith("compiling"))
    assert done.status == 1
    assert name in line
    assert cause in line
    assert "1 of 2 files failed" in verdict or "1 of 2 events were refused" in verdict
    assert {file.name for file in tmp_path.iterdir()} == {
        name,
        "out.incomplete.csv",
        "out.incomplete.csv.provenance.json",
        "out.csv.unfinished",
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model", "best"], "best: no such model; use accurate, fast"),
        (["--device", "tpu"], "device tpu is not available"),
        (["-o", "out.xlsx"], "out.xlsx: unknown output format"),
        (["-o", EVENT.parent], "is a folder"),
        (["-o", EVENT, "--overwrite"], "is also an input"),
    ],
)
def test_bad_options_are_named(command, tmp_path, options, cause):
    done = command("tracks", "find", EVENT, "-o", tmp_path / "out.csv", *options)
    assert done.status == 1
    assert cause in done.err


def test_a_result_is_replaced_only_when_asked(command, tmp_path):
    (tmp_path / "out.csv").write_text("mine")
    assert "--overwrite" in command("tracks", "find", EVENT, "-o", tmp_path / "out.csv").err
    assert (tmp_path / "out.csv").read_text() == "mine"
    assert command("tracks", "find", EVENT, "-o", tmp_path / "out.csv", "--overwrite").status == 0


@pytest.mark.parametrize(
    ("name", "hits", "expected"),
    [
        (
            "labels-8.csv",
            (1, 2, 3),
            '"score": 1.0',
        ),  # the track's other four hits are unlabelled, and do not count
        ("labels-9.csv", (1, 2, 3), '"score": 0.0'),
        ("labels-5.csv", (1, 2, 3), "it is event 5"),
        ("labels.csv", (1, 2, 3), "add an event_id column"),
        ("labels-8.csv", (1, 2, 99), "lacks 1 of the 3 points"),
    ],
)
def test_partial_labels_are_scored_on_their_own_event(command, tmp_path, name, hits, expected):
    rows = "".join(f"8,{hit},1\n9,{hit},{hit}\n" for hit in range(1, 8))
    (tmp_path / "result.csv").write_text("event_id,hit_id,track_id\n" + rows)
    (tmp_path / name).write_text("hit_id,particle_id,weight\n" + "".join(f"{hit},4,1\n" for hit in hits))
    done = command("tracks", "score", tmp_path / name, tmp_path / "result.csv", "--json")
    assert expected in done.out + done.err


@pytest.mark.parametrize(("model", "pixels", "thinned"), [("fast", 0.970, 0.95), ("accurate", 0.982, 0.955)])
def test_shipped_models_on_public_events(public_data, command, tmp_path, model, pixels, thinned):
    folder, result = public_data / "trackml", tmp_path / "out.csv"
    assert (
        command("tracks", "find", folder / "full", folder / "thinned", "-o", result, "--model", model).status
        == 0
    )
    for truth, least in (("full/pixel-labels-21000.csv.gz", pixels), ("thinned", thinned)):
        assert json.loads(command("tracks", "score", folder / truth, result, "--json").out)["score"] >= least


def test_the_demo_scores_its_event(tmp_path):
    assert run_demo(tmp_path)["score"] > 0.97
    assert (tmp_path / "tracks.csv").exists()


def test_help_imports_nothing_heavy():
    code = "import sys; from gyrotrack.cli import main, tracks, clusters, jets; "
    code += "print({'numpy', 'torch', 'pyarrow'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_version_is_printed(command):
    assert command("--version").out == f"gyrotrack {version('gyrotrack')}\n"
