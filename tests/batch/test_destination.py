"""Nothing of the user's is lost, and shards that do not belong together are not joined."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from toy_jobs import Listener, events, expected, run, sums

from gyrotrack import GyrotrackError, merge_shards, read_provenance
from gyrotrack.batch.execution import Execution
from gyrotrack.core import locks

FORMATS = [".csv", ".csv.gz", ".parquet", ".root"]
FIRST, SECOND = "event000000000-hits.csv", "event000000001-hits.csv"


def shard(number, total=2):
    return Execution.of(None, f"{number}/{total}", None)


@pytest.fixture
def folder(tmp_path):
    return events(tmp_path / "in", 2)


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_old_result_stands_until_its_last_new_shard_does(folder, tmp_path, suffix):
    output = tmp_path / f"out{suffix}"
    run(folder, output)
    with pytest.raises(GyrotrackError, match="already exists"):
        run(folder, output, execution=shard(0))
    run(folder, output, execution=shard(0), factor=2, overwrite=True)
    assert sums(output) == expected(2)
    run(folder, output, execution=shard(1), factor=2, overwrite=True)
    assert sums(output) == [(0, 2), (1, 4)]
    assert merge_shards(output) == 2
    assert (sums(output), read_provenance(output).settings["factor"]) == ([(0, 2), (1, 4)], 2)


@pytest.mark.parametrize(
    "name", ["out.incomplete.csv", "out.csv.provenance.json", "out.csv.unfinished/notes"]
)
def test_a_users_file_under_a_name_that_a_job_uses_stays(folder, tmp_path, name):
    (mine := tmp_path / name).parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    (folder / SECOND).write_text("no,hits\n")
    with pytest.raises(GyrotrackError):
        run(folder, tmp_path / "out.csv", overwrite=True)
    (folder / SECOND).unlink()
    if "provenance" not in name:
        run(folder, tmp_path / "out.csv", overwrite=True)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("part", ["hits", "truth", "particles", "cells"])
def test_no_file_of_an_input_event_is_replaced(folder, part):
    file = folder / FIRST.replace("hits", part)
    file.write_text("x,y,z\n1,2,3\n")
    with pytest.raises(GyrotrackError, match="is also an input"):
        run(folder, file, overwrite=True)
    assert file.read_text() == "x,y,z\n1,2,3\n"


@pytest.mark.parametrize(
    ("first", "second", "allowed"),
    [
        (Execution(), Execution(), False),
        (shard(0), Execution(), False),
        (shard(0), shard(0), False),
        (shard(0), shard(1), True),
    ],
)
def test_only_different_shards_may_share_an_output(folder, tmp_path, monkeypatch, first, second, allowed):
    monkeypatch.setattr(locks, "ATTEMPTS", 1)
    output, errors = tmp_path / "out.csv", []

    class Meanwhile(Listener):
        def track(self, items, label, total=None):
            if label == "writing":
                with ThreadPoolExecutor(1) as other:
                    errors.append(
                        other.submit(run, folder, output, execution=second, overwrite=True).exception()
                    )
            return items

    run(folder, output, execution=first, progress=Meanwhile())
    assert errors == [None] if allowed else "another run is writing it" in str(errors[0])
    assert sums(first.file(output))[0] == (0, 1)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("change", ["first input", "second input", "settings", "nothing"])
def test_shards_are_checked_wherever_they_and_their_inputs_are_moved(folder, tmp_path, suffix, change):
    run(folder, tmp_path / f"out/t{suffix}", execution=shard(0))
    moved = shutil.copytree(folder, tmp_path / "moved")
    if "input" in change:
        (moved / (FIRST if "first" in change else SECOND)).write_text("x,y,z\n5,0,0\n1,0,0\n")
    run(moved, tmp_path / f"out/t{suffix}", execution=shard(1), factor=2 if change == "settings" else 1)
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    if change == "nothing":
        assert (merge_shards(copy / f"t{suffix}"), sums(copy / f"t{suffix}")) == (2, expected(2))
    else:
        with pytest.raises(GyrotrackError, match="different inputs, models or settings"):
            merge_shards(copy / f"t{suffix}")


def test_mending_a_shards_bad_file_needs_only_that_shard_again(folder, tmp_path):
    output, good = tmp_path / "out.parquet", (folder / SECOND).read_text()
    (folder / SECOND).write_text("no,hits\n")
    run(folder, output, execution=shard(0))
    with pytest.raises(GyrotrackError, match="no column"):
        run(folder, output, execution=shard(1))
    (folder / SECOND).write_text(good)
    run(folder, output, execution=shard(1))
    assert sums(output) == expected(2)


def test_shards_with_a_refused_event_merge_to_an_incomplete_result(tmp_path):
    folder, output = events(tmp_path / "in", 4), tmp_path / "out.csv"
    (folder / SECOND).write_text("x,y,z\n-1,0,0\n")
    with pytest.raises(GyrotrackError, match="refused"):
        run(folder, output, execution=shard(0))
    run(folder, output, execution=shard(1))
    with pytest.raises(GyrotrackError, match=r"the rest are in .*out\.incomplete\.csv"):
        merge_shards(output)
    assert (output.exists(), sums(tmp_path / "out.incomplete.csv")) == (False, [(0, 1), (2, 3), (3, 4)])

    assert run(folder, output, execution=shard(0), force=True) == [SECOND]
    merge_shards(output)
    assert (sums(output), read_provenance(output).settings["force"]) == (
        [(0, 1), (1, -1), (2, 3), (3, 4)],
        True,
    )
    assert not list(tmp_path.glob("*incomplete*"))


def test_forced_answers_are_not_served_to_a_run_without_force(tmp_path):
    folder = events(tmp_path / "in", 3)
    (folder / FIRST).write_text("x,y,z\n-1,0,0\n")
    (folder / SECOND).write_text("no,hits\n")
    with pytest.raises(GyrotrackError, match="1 of 3 files failed, so"):
        run(folder, tmp_path / "out.csv", force=True)
    with pytest.raises(GyrotrackError, match="1 of 2 events were refused"):
        run(folder, tmp_path / "out.csv")


def test_one_event_number_in_two_shards_is_refused(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for number, name in enumerate("ab"):
        (folder / f"{name}.csv").write_text(f"event_id,x,y,z\n7,{number},0,0\n")
    for number in range(2):
        run(folder, tmp_path / "out.csv", execution=shard(number))
    with pytest.raises(GyrotrackError, match="is event 7, as is"):
        merge_shards(tmp_path / "out.csv")
    assert len(list(tmp_path.glob("out*.csv"))) == 2


@pytest.mark.parametrize(
    ("receipts", "force", "refusal"),
    [
        ("aa", False, None),
        ("ab", False, "different inputs"),
        ("", False, "cannot be checked"),
        ("", True, None),
    ],
)
def test_shards_of_the_last_release_go_by_their_job_files(tmp_path, receipts, force, refusal):
    for number in range(2):
        (tmp_path / f"t.shard-{number}-of-2.csv").write_text(f"event_id,total\n{number},{number + 1}\n")
    for number, job in enumerate(receipts):
        (tmp_path / f".t.shard-{number}-of-2.csv.job").write_text(job)
    if refusal:
        with pytest.raises(GyrotrackError, match=refusal):
            merge_shards(tmp_path / "t.csv", force=force)
    else:
        merge_shards(tmp_path / "t.csv", force=force)
        assert (sums(tmp_path / "t.csv"), len(list(tmp_path.iterdir()))) == (expected(2), 1)


def test_a_sidecar_does_not_speak_for_another_table(folder, tmp_path):
    run(folder, output := tmp_path / "out.csv")
    assert [each.name for each in read_provenance(output).inputs] == [FIRST, SECOND]
    output.write_text("event_id,total\n0,5\n")
    assert read_provenance(output) is None


def test_a_second_table_whose_name_the_job_chose_replaces_only_a_result(folder, tmp_path):
    outputs = tmp_path / "out.csv", tmp_path / "out-fits.csv"
    run(folder, *outputs)
    run(folder, *outputs, overwrite=True)
    outputs[1].write_text("mine")
    with pytest.raises(GyrotrackError, match=r"out-fits\.csv: was not written by gyrotrack"):
        run(folder, *outputs, overwrite=True)
    assert outputs[1].read_text() == "mine"


def test_a_second_table_may_lie_on_another_file_system(folder, tmp_path, monkeypatch):
    mounted, replace = tmp_path / "mounted", os.replace

    def within_one(source, target):
        if (mounted in Path(source).parents) != (mounted in Path(target).parents):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        replace(source, target)

    monkeypatch.setattr(os, "replace", within_one)
    run(folder, tmp_path / "a.csv", mounted / "b.csv")
    assert (sums(mounted / "b.csv"), read_provenance(mounted / "b.csv").command) == (expected(2), "sum")


@pytest.mark.parametrize("output", ["s3://bucket/t.csv", "~/t.csv"])
def test_a_url_or_a_tilde_does_not_become_a_folder(folder, tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GyrotrackError, match="must be local paths"):
        run(folder, Path(output))
    assert {file.name for file in tmp_path.iterdir()} == {"in", "log"}


def test_a_folders_name_need_not_be_utf_8(folder, tmp_path):
    output = tmp_path / os.fsdecode(b"caf\xe9") / "t.parquet"
    for number in range(2):
        run(folder, output, execution=shard(number))
    assert (merge_shards(output), len(read_provenance(output).inputs)) == (2, 2)


def test_a_damaged_sidecar_is_not_taken_for_none(folder, tmp_path):
    run(folder, tmp_path / "out.csv")
    (tmp_path / "out.csv.provenance.json").write_text('{"table": "')
    with pytest.raises(GyrotrackError, match="damaged or unreadable"):
        read_provenance(tmp_path / "out.csv")


def test_an_output_may_not_hide_the_shards_of_an_input(tmp_path):
    for number in range(2):
        (tmp_path / f"hits.shard-{number}-of-2.csv").write_text(f"event_id,x,y,z\n{number},1,0,0\n")
    with pytest.raises(GyrotrackError, match="is also an input"):
        run(tmp_path / "hits.csv", tmp_path / "hits.csv")
