import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gyrotrack.core import locks
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.locks import lock_output
from gyrotrack.core.outputs import FolderKind, check_folder, output_file, output_folder
from gyrotrack.core.unfinished import unfinished_work

ALBUM = FolderKind("album", ["index"], lambda folder: folder.glob("*.old"))


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(locks, "PAUSE_SECONDS", 0)


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write(folder, files):
    with output_folder(folder, ALBUM, overwrite=True) as draft:
        fill(draft, files)


def contents(folder):
    return {str(f.relative_to(folder)): f.read_text() for f in folder.rglob("[!.]*") if f.is_file()}


def test_only_the_files_of_the_last_run_are_replaced(tmp_path):
    album = tmp_path / "album"
    write(album, {"index": "1", "a/ours": "1", "b/ours": "1", "edited": "1"})
    fill(album, {"a/mine": "mine", "edited": "mine"})
    write(album, {"index": "2"})
    assert contents(album) == {"index": "2", "a/mine": "mine", "edited": "mine"}
    assert not (album / "b").exists()
    assert list(tmp_path.iterdir()) == [album]


def test_a_folder_without_a_record_loses_only_its_known_files(tmp_path):
    fill(tmp_path / "album", {"plot.old": "1", "notes": "mine"})
    write(tmp_path / "album", {"index": "2"})
    assert contents(tmp_path / "album") == {"index": "2", "notes": "mine"}


def test_a_clash_with_a_users_file_changes_nothing(tmp_path):
    write(tmp_path / "album", {"index": "1"})
    fill(tmp_path / "album", {"plot": "mine"})
    with pytest.raises(GyrotrackError, match="plot: is not as gyrotrack wrote it"):
        write(tmp_path / "album", {"index": "2", "plot": "2"})
    assert contents(tmp_path / "album") == {"index": "1", "plot": "mine"}


def test_the_old_files_return_if_the_new_cannot_all_be_moved_in(tmp_path):
    write(tmp_path / "album", {"index": "1"})
    fill(tmp_path / "album", {"plots": "a file where a folder is needed"})
    with pytest.raises(GyrotrackError, match="cannot write"):
        write(tmp_path / "album", {"index": "2", "plots/a": "2"})
    assert (tmp_path / "album" / "index").read_text() == "1"


def test_a_record_cannot_name_files_outside_its_folder(tmp_path):
    album = tmp_path / "album"
    write(album, {"index": "same"})
    fill(tmp_path, {"thesis": "same"})
    digests = json.loads(ALBUM.record(album).read_text())["index"]
    names = ["index", "../thesis", str(tmp_path / "thesis")]
    ALBUM.record(album).write_text(json.dumps(dict.fromkeys(names, digests)))
    write(album, {"index": "2"})
    assert (tmp_path / "thesis").exists()


@pytest.mark.parametrize("given", ["album", "album/a", "album/a/ours", "link"])
def test_no_input_is_replaced(tmp_path, given):
    write(tmp_path / "album", {"a/ours": "1"})
    (tmp_path / "link").symlink_to(tmp_path / "album/a/ours")
    with pytest.raises(GyrotrackError, match="is also an input"):
        check_folder(tmp_path / "album", ALBUM, True, [None, "a preset's name", tmp_path / given])


def test_a_file_is_not_written_over_an_input(tmp_path):
    fill(tmp_path, {"a": "mine"})
    with (
        pytest.raises(GyrotrackError, match="is also an input"),
        output_file(tmp_path / "a", True, [tmp_path / "a"]),
    ):
        pass


def other_run_gets(output, shared_by=""):
    def run():
        with lock_output(output, shared_by):
            pass

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).exception() is None


def test_only_the_shards_of_one_job_share_an_output(tmp_path):
    output = tmp_path / "out"
    with lock_output(output), lock_output(output):
        assert [other_run_gets(output, job) for job in ("", "a")] == [False, False]
    with lock_output(output, "a"):
        assert [other_run_gets(output, job) for job in ("a", "", "b", "a")] == [True, False, False, True]
    assert not list(tmp_path.iterdir())


def test_a_lock_dies_with_its_process(tmp_path):
    script = f"""
from pathlib import Path
from gyrotrack.core.locks import lock_output
with lock_output(Path({str(tmp_path / "out")!r})):
    input("held\\n")
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        assert run.stdout.readline() == b"held\n"
        assert not other_run_gets(tmp_path / "out")
        run.kill()
    assert other_run_gets(tmp_path / "out")


def test_unfinished_work_is_found_again_only_by_the_same_job(tmp_path):
    def folder(*job):
        with unfinished_work(tmp_path / "out", job) as work:
            return work.folder

    assert folder(np.arange(3), Path("a")) == folder(np.arange(3), Path("a"))
    assert folder(np.arange(3), Path("a")) != folder(np.arange(1, 4), Path("a"))


@pytest.mark.parametrize("job", [None, "training"])
def test_discarding_unfinished_work_spares_the_users_files(tmp_path, job):
    fill(tmp_path, {"out.unfinished/notes": "mine", "out.unfinished/notes.partial": "mine"})
    with unfinished_work(tmp_path / "out", job) as work:
        fill(work.place_for("a piece"), {"file": "ours"})
        work.sweep()
        work.discard()
    assert contents(tmp_path / "out.unfinished") == {"notes": "mine", "notes.partial": "mine"}
