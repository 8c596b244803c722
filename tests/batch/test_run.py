import os
import re
import signal
import socket
import time
from pathlib import Path

import pytest
from toy_jobs import Listener, Sum, events, expected, run, sums

from gyrotrack import GyrotrackError
from gyrotrack.batch import runner
from gyrotrack.batch.execution import Execution
from gyrotrack.io.table.shards import Shard

FIRST, SECOND = "event000000000-hits.csv", "event000000001-hits.csv"


def names(folder):
    """Of the tables and unfinished folders."""
    return {file.name for file in folder.iterdir() if file.suffix not in (".json", ".lock")} - {"in", "log"}


@pytest.mark.parametrize("count", [20, pytest.param(1000, marks=pytest.mark.slow)])
def test_one_corrupt_file_among_many_is_named_and_only_it_is_done_again(tmp_path, count):
    folder, output, heard = events(tmp_path / "in", count), tmp_path / "out.csv", Listener()
    good = (bad := folder / "event000000005-hits.csv").read_text()
    bad.write_bytes(b"\x00\xff")
    with pytest.raises(GyrotrackError, match=rf"1 of {count} files failed.*out\.incomplete\.csv"):
        run(folder, output, progress=heard)
    assert [line.split(": ")[1] for line in heard.lines] == [str(bad)]
    assert sums(tmp_path / "out.incomplete.csv") == [row for row in expected(count) if row[0] != 5]
    with pytest.raises(GyrotrackError, match=r"no such file.*out\.incomplete\.csv"):
        sums(output)
    bad.write_text(good)
    assert run(folder, output) == [bad.name]
    assert (sums(output), names(tmp_path)) == (expected(count), {"out.csv"})


def test_work_is_reused_only_while_inputs_and_settings_are_unchanged(tmp_path):
    folder, output = events(tmp_path / "in", 3), tmp_path / "out.csv"
    (broken := folder / "more.zip").write_text("cut short")

    def worked_on(**options):
        with pytest.raises(GyrotrackError, match="1 of 4"):
            run(folder, output, **options)
        return (tmp_path / "log").read_text().split()

    assert [len(worked_on()), len(worked_on()), len(worked_on(factor=2))] == [3, 0, 3]
    before = (folder / SECOND).stat()
    (folder / SECOND).write_text("x,y,z\n7,0,0\n1,0,0\n")
    os.utime(folder / SECOND, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and date
    broken.unlink()
    assert run(folder, output) == [SECOND]
    assert sums(output) == [(0, 1), (1, 8), (2, 3)]


def test_leaving_a_bad_file_out_renumbers_unnumbered_events_without_redoing_them(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name, text in {"a": "?", "b": "x,y,z\n1,0,0", "c": "x,y,z\n2,0,0"}.items():
        (folder / f"{name}.csv").write_text(text)
    with pytest.raises(GyrotrackError, match="1 of 3"):
        run(folder, tmp_path / "out.csv")
    (folder / "a.csv").unlink()
    assert run(folder, tmp_path / "out.csv") == []
    assert sums(tmp_path / "out.csv") == expected(2)


@pytest.mark.parametrize("suffix", [".csv.gz", ".parquet", ".root"])
@pytest.mark.parametrize(
    "numbers", [range(3), range(1, 4), range(1, 8)], ids=["from 0", "from 1", "too many"]
)
def test_shards_together_are_the_whole_even_beside_their_inputs(command, tmp_path, suffix, numbers):
    folder = events(tmp_path / "in", 5)
    for i, file in enumerate(sorted(folder.iterdir())):
        file.rename(folder / f"{'abcde'[i]}.csv")
    output, worked = folder / f"out{suffix}", []
    for number in numbers:
        with pytest.raises(GyrotrackError, match=r"no such file|shards are not finished"):
            sums(output)
        worked += run(folder, output, execution=Execution(shard=Shard.parse(f"{number}/{len(numbers)}")))
    assert (len(worked), sums(output)) == (5, expected(5))
    assert command("merge", output).status == 0
    assert sums(output) == expected(5)
    assert {file.name for file in folder.glob("*out*")} - {f"{output.name}.provenance.json"} == {output.name}


def test_shards_of_different_jobs_are_not_read_together(tmp_path):
    folder, output = events(tmp_path / "in", 4), tmp_path / "out.csv"
    run(folder, output, execution=Execution(shard=Shard(0, 2)))
    (folder / FIRST).unlink()  # the second shard now begins elsewhere, and an event would be lost
    run(folder, output, execution=Execution(shard=Shard(1, 2)))
    with pytest.raises(GyrotrackError, match="different inputs, models or settings"):
        sums(output)


@pytest.mark.parametrize("text", ["3/2", "1/0", "-1/2", "1", "a/b"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(GyrotrackError, match="expected I/N"):
        Shard.parse(text)


def test_no_output_is_replaced_unasked_even_if_it_appears_meanwhile(tmp_path):
    folder, outputs = events(tmp_path / "in", 2), (tmp_path / "a.csv", tmp_path / "b.csv")

    class Intruder(Listener):
        def track(self, items, label, total=None):
            outputs[1].write_text("mine")
            return items

    for progress in (Intruder(), None):
        with pytest.raises(GyrotrackError, match=r"b\.csv: already exists"):
            run(folder, *outputs, progress=progress)
        assert (outputs[0].exists(), outputs[1].read_text()) == (False, "mine")
    assert run(folder, *outputs, overwrite=True) == []


KILLED = """
import itertools, os, pathlib, runpy, signal, sys
fatal, calls, replace = int(sys.argv.pop(1)), itertools.count(), os.replace

def replace_or_die(*paths):
    for act in (lambda: None, lambda: replace(*paths)):
        act()
        if next(calls) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

os.replace = replace_or_die
runpy.run_module("toy_jobs", run_name="__main__")
"""
RENAMES = 12  # three for each of two files, and two for each of two outputs and for the CSV's provenance


@pytest.mark.parametrize(
    "moment",
    [m if m in (4, 21) else pytest.param(m, marks=pytest.mark.slow) for m in range(2 * RENAMES)],
)
def test_a_kill_before_or_after_any_rename_leaves_nothing_false_and_the_same_command_resumes(
    python, tmp_path, moment
):
    folder, outputs = events(tmp_path / "in", 2), (tmp_path / "a.csv", tmp_path / "b.parquet")
    assert python(KILLED, moment, folder, *outputs).returncode == -signal.SIGKILL
    assert names(tmp_path) <= {"a.csv", "b.parquet", "a.csv.unfinished"}
    assert all(sums(output) == expected(2) for output in outputs if output.exists())
    assert run(folder, *outputs) == [FIRST, SECOND][(moment + 1) // 6 :]
    assert [sums(output) for output in outputs] == [expected(2)] * 2
    assert names(tmp_path) == {"a.csv", "b.parquet"}


FULL = """
import resource, runpy, sys
room = int(sys.argv.pop(1))
resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
runpy.run_module("toy_jobs", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("room", "suffix"),
    [
        pytest.param(100, ".csv", marks=pytest.mark.slow),
        (750, ".parquet"),
        *(pytest.param(750, s, marks=pytest.mark.slow) for s in (".csv", ".root")),
    ],
)
def test_a_full_disk_stops_the_run_and_leaves_no_output(python, tmp_path, room, suffix):
    (folder := tmp_path / "in").mkdir()
    for i in range(60):
        (folder / f"{i:03d}.csv").write_text(f"x,y,z\n{i / 7},0,0")
    done = python(FULL, room, folder, output := tmp_path / f"out{suffix}")
    assert f"cannot write {output}: " in done.stderr.splitlines()[-1]
    assert names(tmp_path) <= {f"out{suffix}.unfinished"}
    assert len(run(folder, output)) == (60 if room == 100 else 0)
    assert sums(output) == [(i, i / 7) for i in range(60)]


@pytest.fixture(params=["processes", pytest.param("dask", marks=pytest.mark.slow)])
def execution(request):
    return (
        Execution(2)
        if request.param == "processes"
        else Execution(scheduler=request.getfixturevalue("cluster"))
    )


def test_a_killed_workers_file_is_done_again_and_a_bad_one_is_named(tmp_path, monkeypatch, execution):
    monkeypatch.chdir(tmp_path)
    folder, heard = events(tmp_path / "in", 6), Listener()
    (folder / SECOND).with_suffix(".deadly").write_text("1")
    (folder / "event000000009-hits.csv").write_text("x,y\n")
    with pytest.raises(GyrotrackError, match="1 of 7 files failed"):
        run(folder, Path("out.csv"), execution=execution, progress=heard)
    assert (tmp_path / "log").read_text().count(SECOND) == 2
    assert re.fullmatch(r"error: .*9-hits.csv: has no column z.*", *heard.errors)
    assert sums(tmp_path / "out.incomplete.csv") == expected(6)


@pytest.mark.slow
def test_a_file_that_kills_every_worker_is_given_up_alone(tmp_path, execution):
    folder, heard = events(tmp_path / "in", 4), Listener()
    (folder / FIRST).with_suffix(".deadly").write_text("99")
    with pytest.raises(GyrotrackError, match="1 of 4"):
        run(folder, tmp_path / "out.csv", execution=execution, progress=heard)
    assert f"{FIRST}: its worker died" in heard.errors[0]
    assert sums(tmp_path / "out.incomplete.csv") == expected(4)[1:]


def test_workers_end_when_their_parent_is_killed(python):
    psutil = pytest.importorskip("psutil")
    code = """
import os
from gyrotrack.core.processes import process_pool
pool = process_pool(1)
print(pool.submit(os.getpid).result(), flush=True)
os.kill(os.getpid(), 9)
"""
    worker = int(python(code, timeout=60).stdout)  # this returns only once the worker has let go of the pipe
    time.sleep(0.1)
    assert not psutil.pid_exists(worker) or psutil.Process(worker).status() == psutil.STATUS_ZOMBIE


def test_a_scheduler_that_is_gone_is_named(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(runner, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(GyrotrackError, match=f"no Dask scheduler answers at {address}"):
            run(events(tmp_path / "in", 2), tmp_path / "out.csv", execution=Execution(scheduler=address))


def test_a_cluster_without_workers_says_so(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.05)
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(host="127.0.0.1", n_workers=0, scheduler_kwargs=options) as empty:

        class Impatient(Listener):
            def say(self, text):
                raise GyrotrackError(text)

        with pytest.raises(GyrotrackError, match="waiting for workers"):
            execution = Execution(scheduler=empty.scheduler_address)
            run(events(tmp_path / "in", 1), tmp_path / "out.csv", execution=execution, progress=Impatient())


@pytest.mark.slow
def test_a_task_that_only_queued_behind_a_deadly_one_is_not_blamed(tmp_path):
    distributed = pytest.importorskip("distributed")
    folder, heard = events(tmp_path / "in", 3), Listener()
    (folder / FIRST).with_suffix(".deadly").write_text("99")
    with (
        distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=1,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0", "allowed_failures": 0},
            worker_dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path / "dask"),
        ) as lone,
        pytest.raises(GyrotrackError, match="1 of 3"),
    ):
        run(
            folder,
            tmp_path / "out.csv",
            execution=Execution(scheduler=lone.scheduler_address),
            progress=heard,
        )
    assert sums(tmp_path / "out.incomplete.csv") == expected(3)[1:]


def test_a_refused_event_costs_no_other(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.csv").write_text("event_id,x,y,z\n0,1,0,0\n1,-2,0,0\n2,3,0,0\n")
    heard = Listener()
    with pytest.raises(GyrotrackError, match=r"1 of 3 events were refused.*out\.incomplete\.parquet"):
        run(folder, tmp_path / "out.parquet", progress=heard)
    assert heard.lines == [f"error: {folder / 'a.csv'}, event 1: is negative"]
    assert sums(tmp_path / "out.incomplete.parquet") == [(0, 1), (2, 3)]
    assert names(tmp_path) == {"out.incomplete.parquet"}


@pytest.mark.parametrize("share", [1, 0.3, 0.001])
def test_events_that_are_answered_together_keep_their_own_files_fates(tmp_path, monkeypatch, share):
    monkeypatch.setattr(Sum, "share_of_batch", lambda job, event: share)
    folder, heard = events(tmp_path / "in", 6), Listener()
    (folder / SECOND).write_text("no,hits\n")
    (folder / "event000000002-hits.csv").write_text("event_id,x,y,z\n2,3,0,0\n20,-1,0,0\n21,4,0,0\n")
    (folder / "event000000003-hits.csv").write_text("event_id,x,y,z\n")
    with pytest.raises(GyrotrackError, match="1 of 6 files failed and 1 of 6 events were refused"):
        run(folder, tmp_path / "out.csv", progress=heard)
    assert [SECOND in heard.lines[0], "event 20: is negative" in heard.lines[1]] == [True, True]
    assert sums(tmp_path / "out.incomplete.csv") == [(0, 1), (2, 3), (21, 4), (4, 5), (5, 6)]
