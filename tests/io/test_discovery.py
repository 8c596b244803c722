"""Which files are taken from what the user gives, and what identifies them."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from release.questions import STORED

from gyrotrack import GyrotrackError
from gyrotrack.io.discovery import find_files
from gyrotrack.io.identity import content_id
from gyrotrack.io.jets import jet_files, jet_sources
from gyrotrack.io.table.writers import table_writer

HITS = "x,y,z\n1,2,3\n"


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "run").mkdir()
    (folder / "a.csv").write_text(HITS)
    (folder / "b.csv").write_text(HITS + "4,5,6\n")
    return folder


def names(files):
    return [file.name for file in files]


@pytest.mark.parametrize("find", [lambda inputs: find_files(inputs, "hits"), jet_files], ids=["hits", "jets"])
def test_a_file_that_is_reached_twice_is_listed_once(folder, find):
    (folder / "link.csv").symlink_to(folder / "a.csv")
    (folder / "twin.csv").hardlink_to(folder / "a.csv")
    (folder / "loop").symlink_to(folder)
    assert names(find([folder / "b.csv", folder, folder / "../run/b.csv", str(folder)])) == ["b.csv", "a.csv"]


def test_so_is_an_archives(folder):
    archive = shutil.make_archive(folder.parent / "all", "zip", folder)
    assert names(find_files([archive, archive], "hits")) == ["a.csv", "b.csv"]


def test_a_text_is_one_path_and_what_is_no_path_is_refused(folder):
    assert names(find_files(str(folder), "hits")) == ["a.csv", "b.csv"]
    assert names(find_files(folder.glob("a*"), "hits")) == ["a.csv"]
    for inputs in ([], "", None, [np.ones(3)]):
        with pytest.raises(GyrotrackError, match=r"no input|expected the path"):
            find_files(inputs, "hits")
    assert len(jet_sources((STORED / "inputs").glob("jets.*"))) == 1


def test_results_among_the_inputs_are_passed_over(folder):
    for result in (STORED / "results").glob("*.*"):
        shutil.copy(result, folder)
    (folder / "other-tool.csv").write_text("hit_id,track_id\n1,1\n")
    (folder / "joined.csv").write_text("event_id,hit_id,track_id,x,y,z\n")
    assert names(find_files(folder, "hits")) == ["a.csv", "b.csv", "joined.csv"]
    assert names(jet_files(folder)) == ["a.csv", "b.csv", "joined.csv"]
    assert names(find_files(folder / "tracks.csv", "hits")) == ["tracks.csv"]


def test_so_is_a_tree_of_many_baskets_and_what_a_report_wrote(folder):
    ids = np.zeros(1 << 16, int)
    rows = dict.fromkeys(("event_id", "hit_id", "track_id"), ids)
    with table_writer(folder / "t.root", pa.table(rows).schema) as append:
        for _ in range(12):
            append(rows)
    (report := folder / "report").mkdir()
    (report / ".gyrotrack-report.json").write_text(json.dumps({"table.csv": []}))
    (report / "table.csv").write_text("pt,efficiency\n")
    (report / "mine.csv").write_text(HITS + "7,8,9\n")
    assert names(find_files(folder, "hits")) == ["a.csv", "b.csv", "mine.csv"]


@pytest.mark.parametrize("size", [100, 1_000_000])
def test_a_files_identity_follows_its_bytes_and_not_its_name(tmp_path, size):
    data = np.random.default_rng(0).bytes(size)
    contents = {
        "a": data,
        "copy": data,
        "first": b"?" + data[1:],
        "last": data[:-1] + b"?",
        "longer": data + b"?",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    ids = {name: content_id(tmp_path / name) for name in contents}
    assert (ids["a"], len(set(ids.values()))) == (ids["copy"], 4)


def test_a_folder_that_cannot_be_listed_is_named_unless_it_is_the_disks_own(tmp_path, monkeypatch):
    listing = type(tmp_path).iterdir

    def only_the_top(folder):
        if folder != tmp_path:
            raise PermissionError(13, "Permission denied")
        return listing(folder)

    monkeypatch.setattr(type(tmp_path), "iterdir", only_the_top)
    (tmp_path / "a.csv").write_text("x,y,z\n")
    (tmp_path / "lost+found").mkdir()
    assert find_files(tmp_path, "hits") == [tmp_path / "a.csv"]
    (tmp_path / "private").mkdir()
    with pytest.raises(GyrotrackError, match="private: Permission denied"):
        find_files(tmp_path, "hits")


def test_a_copy_is_answered_but_never_counted(tmp_path):
    for name, text in {"a": "x,y,z\n1,2,3\n", "b": "x,y,z\n1,2,4\n", "c": "x,y,z\n", "d": "x,y,z\n"}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    assert len(find_files(tmp_path, "hits")) == 4
    (tmp_path / "e.csv").write_bytes((tmp_path / "a.csv").read_bytes())
    assert len(find_files(tmp_path, "hits", [tmp_path / "result.csv"])) == 5
    with pytest.raises(GyrotrackError, match=r"e\.csv: is a copy of .*a\.csv"):
        find_files(tmp_path, "hits")


def test_other_hits_beside_named_events_are_not_passed_over(tmp_path):
    (tmp_path / "event1-hits.csv").write_text("x,y,z\n1,2,3\n")
    (tmp_path / "detectors.csv").write_text("cx,cy,cz\n1,2,3\n")
    assert [file.name for file in find_files(tmp_path, "hits")] == ["event1-hits.csv"]
    (tmp_path / "event2_hits.csv").write_text("X,Y,Z\n1,2,4\n")
    with pytest.raises(GyrotrackError, match=r"event2_hits\.csv: has hits, but lies beside"):
        find_files(tmp_path, "hits")
