import subprocess
import sys
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gyrotrack.core.devices import allowed_cores
from gyrotrack.kernels.threads import parallel, use_threads


@given(st.integers(0, 500), st.integers(1, 64), st.integers(1, 5), st.booleans())
def test_chunks_cover_each_item_once_and_start_on_a_grain(items, grain, threads, even):
    chunks = []
    with use_threads(threads):
        parallel(lambda start, stop: chunks.append(range(start, stop)), items, grain, even)
    assert sorted(i for chunk in chunks for i in chunk) == list(range(items))
    assert all(chunk.start % grain == 0 for chunk in chunks)


def test_one_thread_means_the_callers_and_torch_is_left_as_it_was():
    seen, before = set(), torch.get_num_threads()
    with use_threads(1, torch_count=3):
        parallel(lambda start, stop: seen.add(threading.get_ident()), 1000, 1)
        assert torch.get_num_threads() == 3
    assert seen == {threading.get_ident()}
    assert torch.get_num_threads() == before


def test_an_error_in_any_chunk_reaches_the_caller():
    with use_threads(3), pytest.raises(ZeroDivisionError):
        parallel(lambda start, stop: 1 / (stop - 100), 100, 1)


def test_a_batch_systems_thread_limit_is_kept(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert allowed_cores() == 1


def test_threads_that_compile_at_once_do_not_meet_half_loaded_extensions(tmp_path):
    """Numba's extensions load on first use. A thread that compiles meanwhile would find its operators replaced."""
    (tmp_path / "slow-1.dist-info").mkdir()
    (tmp_path / "slow-1.dist-info/METADATA").write_text("Name: slow\nVersion: 1\n")
    (tmp_path / "slow-1.dist-info/entry_points.txt").write_text("[numba_extensions]\ninit = slow:init\n")
    (tmp_path / "slow.py").write_text(
        "import time\ndone = []\ndef init():\n time.sleep(1)\n done.append(1)\n"
    )
    code = """
import slow
from gyrotrack.kernels.launch import kernel, run
from gyrotrack.kernels.threads import parallel, use_threads
kernels = kernel(lambda x: x + 1), kernel(lambda x: x * 2)
with use_threads(2):
    parallel(lambda start, stop: print(run(kernels[start], 1) * len(slow.done), end=""), 2, 1)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "22", done.stderr
