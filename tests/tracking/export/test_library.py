"""The exported library against the tracker that it is made from."""

import ctypes
import dataclasses
import io
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from release import questions

from gyrotrack import ExportedTracker, GyrotrackError, Tracker, export_tracker
from gyrotrack.hypertrack.rings import index_rings
from gyrotrack.io.hits import read_labelled
from gyrotrack.tracking import search
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.detector.modules import CELLS_PER_LAYER, Modules
from gyrotrack.tracking.detector.strips import Strips
from gyrotrack.tracking.export import build
from gyrotrack.tracking.export.exported import LibraryFailure

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

EXAMPLE = Path(__file__).parents[3] / "examples/cpp"
((HITS, TRUTH),) = read_labelled(EVENT)
XYZ = HITS.xyz.astype(np.float32)


def some_particles(seed, count):
    ids = np.random.default_rng(seed).permutation(np.unique(TRUTH.particle_id[TRUTH.weight > 0]))
    return XYZ[np.isin(TRUTH.particle_id, ids[:count])]


SMALL = some_particles(0, 100)
EVENTS = [XYZ, SMALL, some_particles(1, 1), XYZ[:2], XYZ[:0], np.vstack([SMALL, SMALL[::-1], [[9e3, 0, 0]]])]


@pytest.fixture(scope="module")
def tracker():
    return Tracker.load("accurate", "cpu", threads=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "accurate"
    export_tracker("accurate", folder)
    return folder


@pytest.fixture(scope="module")
def library(folder):
    return ExportedTracker(folder)


def assert_finds_alike(tracker, library, *event, **options):
    expected = tracker.find_with_probability(*event, **options)
    np.testing.assert_array_equal(library.find_with_probability(*event, **options), expected)
    return expected[0]


def assert_fits_alike(tracker, library, *event, **options):
    expected, found = tracker.fit(*event, **options), library.fit(*event, **options)
    assert list(found) == list(expected)
    for name, column in expected.items():
        np.testing.assert_allclose(found[name], column, rtol=1e-9, err_msg=name, strict=True)


def failure_of(call, *arguments, **options):
    with pytest.raises(LibraryFailure) as caught:
        call(*arguments, **options)
    return caught.value.code, str(caught.value)


@pytest.mark.parametrize("xyz", EVENTS, ids=len)
def test_it_finds_and_fits_as_the_tracker_does(tracker, library, xyz):
    assert_fits_alike(tracker, library, xyz, assert_finds_alike(tracker, library, xyz))


def test_options_reach_the_search_and_the_fit(tracker, library):
    noise = XYZ[:, :2] @ [1, 1j] * np.exp(2j * np.pi * np.random.default_rng(0).random(len(XYZ)))
    noisy = np.vstack([XYZ, np.c_[noise.real, noise.imag, XYZ[:, 2]]], dtype=np.float32)
    labels = assert_finds_alike(tracker, library, noisy, field_tesla=8.0, force=True)
    assert labels.max() < library.find(noisy, force=True).max()  # more of the fakes now scatter too much
    labels = library.find(XYZ)
    assert_fits_alike(tracker, library, XYZ, labels, field_tesla=-2.1, mass_gev=0.938, force=True)
    assert_fits_alike(tracker, library, XYZ, labels, mass_gev=0.0)
    assert_fits_alike(tracker, library, XYZ, np.where(labels % 3, labels * 100_003, -labels - 1))


@pytest.mark.parametrize("xyz", [XYZ + np.float32([3, 0, 0]), XYZ[::2], XYZ.round()], ids=range(3))
def test_it_refuses_what_the_tracker_does_and_in_its_words(tracker, library, xyz):
    with pytest.raises(GyrotrackError) as refusal:
        tracker.find(xyz)
    code, message = failure_of(library.find, xyz)
    assert (code, message.rpartition(" (")[0]) == ("UNSUITED", str(refusal.value).rpartition(" (")[0])
    assert_finds_alike(tracker, library, xyz, force=True)


def test_other_units_and_wrong_labels_are_refused(library):
    assert failure_of(library.find, XYZ / 1000)[0] == "UNSUITED"
    shuffled = np.random.default_rng(0).permutation(library.find(SMALL))
    code, message = failure_of(library.fit, SMALL, shuffled)
    assert code == "UNSUITED" and "median χ² / ndf" in message


def test_bad_input_gets_a_code_and_leaves_the_arrays_alone(library):
    labels = np.full(len(SMALL), 7, np.int32)
    broken = SMALL.copy()
    broken[5, 1] = np.inf
    for arguments, cause in [
        ((broken, len(SMALL), labels), "index 5 is not finite"),
        ((SMALL, -1, labels), "negative"),
        ((SMALL, 1 << 62, labels), "over GYROTRACK_MAX_HITS"),
        ((None, 3, labels), "null"),
        ((SMALL, 3, None), "null"),
    ]:
        code, message = failure_of(library._library._call, "find", *arguments)
        assert code == "BAD_INPUT" and cause in message
    for field_tesla in (np.nan, 0):
        assert failure_of(library.find, SMALL, field_tesla=field_tesla)[0] == "BAD_INPUT"
    assert failure_of(library.find, SMALL, SMALL)[0] == "BAD_INPUT"
    assert failure_of(library.fit, SMALL, labels, mass_gev=938)[0] == "BAD_INPUT"
    found = library.find(SMALL).astype(np.int32)
    assert (
        failure_of(library._library._call, "fit", SMALL, len(SMALL), None, found, labels, 1)[0] == "NO_ROOM"
    )
    assert set(labels) == {7}
    assert library._library._call("find", None, 0, None) == 0


def test_the_python_caller_checks_shapes(library, tmp_path):
    for call in (
        lambda: library.find(SMALL.T),
        lambda: library.fit(SMALL, [0]),
        lambda: library.find("hits"),
    ):
        with pytest.raises(GyrotrackError, match="must"):
            call()
    with pytest.raises(GyrotrackError, match="no exported tracker"):
        ExportedTracker(tmp_path)


def test_a_heap_of_hits_is_too_dense(library):
    heap = np.repeat(some_particles(1, 1), 20_000, 0)
    heap += np.random.default_rng(0).normal(0, 0.01, heap.shape)
    assert failure_of(library.find, heap, force=True)[0] == "TOO_DENSE"


def wild_events(count):
    random = np.random.default_rng(1)
    for _ in range(count):
        xyz = some_particles(random.integers(99), random.integers(1, 30))
        odd = random.random(xyz.shape) < random.choice([0.02, 0.5])
        values = [0, 1e-40, 1e-20, 32, -32, 3e38, -3e38, *xyz[0]]
        xyz[odd] = random.choice(values, odd.sum())
        yield xyz, random.integers(-2, random.choice([1, 30, 2**31]), len(xyz))


def test_wild_events_get_the_trackers_answers(tracker, library):
    for xyz, labels in wild_events(20):
        assert_finds_alike(tracker, library, xyz, force=True)
        assert_fits_alike(tracker, library, xyz, labels, force=True)


def test_threads_get_their_own_answers_and_errors(library):
    def answer(xyz):
        try:
            return library.find(xyz).tolist()
        except GyrotrackError as error:
            return str(error)

    events = [some_particles(seed, 60) for seed in range(8)]
    for index in (1, 4, 6):
        events[index][index] = np.nan
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, 4 * events)) == 4 * list(map(answer, events))


HOST = """
import ctypes, os, resource, sys
import numpy as np
from gyrotrack import ExportedTracker, GyrotrackError

library, xyz = ExportedTracker(sys.argv[1]), np.load(sys.argv[2])
threads = os.listdir("/proc/self/task")
tracks = library.find(xyz).max()
assert os.listdir("/proc/self/task") == threads and not {"torch", "numba"} & set(sys.modules)

size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
large = np.concatenate([xyz * np.float32(1 + turn / 1e4) for turn in range(12)])
resource.setrlimit(resource.RLIMIT_AS, (size + 60_000_000, -1))
for _ in range(3):  # a leak would leave the ordinary event no room
    try:
        library.find(large, force=True)
    except GyrotrackError as error:
        print(error.code)
assert library.find(xyz).max() == tracks
"""


def test_it_needs_no_torch_starts_no_thread_and_outlives_a_lack_of_memory(folder, python, tmp_path):
    np.save(tmp_path / "xyz.npy", XYZ)
    done = python(HOST, folder, tmp_path / "xyz.npy")
    assert (done.stdout.split(), done.returncode) == (3 * ["NO_MEMORY"], 0), done.stderr
    assert b"libpython" not in (folder / "libgyrotrack.so").read_bytes()


def test_the_hosts_rounding_is_neither_used_nor_changed(library):
    expected = library.find_with_probability(SMALL)
    libm = ctypes.CDLL("libm.so.6")
    towards_zero = 0xC00  # on x86-64
    if libm.fesetround(towards_zero):
        pytest.skip("this CPU numbers its rounding modes otherwise")
    found = library.find_with_probability(SMALL)
    mode = libm.fegetround()
    libm.fesetround(0)
    assert mode == towards_zero
    np.testing.assert_array_equal(found, expected)


@pytest.mark.skipif(not shutil.which("cmake"), reason="there is no CMake")
def test_the_cpp_example_builds_and_runs_on_several_threads(tracker, folder, tmp_path):
    events = [*(some_particles(seed, 80) for seed in range(5)), SMALL / 1000]
    files = [tmp_path / f"{number}.csv" for number in range(len(events))]
    for xyz, file in zip(events, files, strict=True):
        pd.DataFrame(xyz, columns=list("xyz")).to_csv(file, index_label="hit_id")
    for step in (["-S", EXAMPLE, "-B", tmp_path, f"-DGYROTRACK_DIR={folder}"], ["--build", tmp_path]):
        subprocess.run(["cmake", *step], check=True, capture_output=True)
    done = subprocess.run([tmp_path / "find_tracks", "3", *files], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith(f"{files[-1]}: 100% of the hits")
    table = pd.read_csv(io.StringIO(done.stdout))
    for number, xyz in enumerate(events[:-1]):
        expected = tracker.fit(xyz, tracker.find(xyz))
        for name in ("hits", "qop", "chi2"):
            np.testing.assert_allclose(table[name][table.event == number], expected[name], rtol=1e-5)


@pytest.mark.slow
def test_extra_inputs_and_alignment_are_exported_and_a_missing_fit_is_named(tmp_path):
    own = Tracker.load(questions.model("own-tracker"), "cpu")
    shifts = 0.05 * torch.randn(own.detector.shifts.shape, generator=torch.Generator().manual_seed(0))
    own = dataclasses.replace(own, detector=own.detector._replace(shifts=shifts), fitter=None)
    export_tracker(own, tmp_path / "own")
    library = ExportedTracker(tmp_path / "own")
    xyz, time = questions.hits_for("own-tracker")
    labels = assert_finds_alike(own, library, xyz, time)
    assert labels.max() > 10
    assert failure_of(library.find, xyz)[0] == "BAD_INPUT"
    code, message = failure_of(library.find, xyz, 1000 * time)
    assert code == "UNSUITED" and message.startswith("time has the median")
    assert failure_of(library.fit, xyz, labels)[1].startswith("this model cannot fit")


def test_python_that_cannot_be_exported_is_named(tmp_path, monkeypatch):
    def unsettled(hit_table, scored, cuts):
        return hit_table.take(np.unique(scored.candidates.point))

    monkeypatch.setattr(search, "unsettled", unsettled)
    with pytest.raises(GyrotrackError, match=r"cannot be exported: numpy's unique .*test_library, line"):
        export_tracker("fast", tmp_path / "library")
    assert not list(tmp_path.iterdir())


def test_the_command_refuses_before_it_works(command, folder, tmp_path, monkeypatch):
    def refusal(*arguments):
        done = command("tracks", "export", *arguments)
        assert done.status == 1
        return done.err

    assert "--overwrite" in refusal("fast", "-o", folder)
    assert "no such model" in refusal("quick", "-o", tmp_path / "new")
    assert "name one of native" in refusal("fast", "-o", tmp_path / "new", "--cpu", "pentium")
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "needs a C compiler" in refusal("fast", "-o", tmp_path / "new")


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3"])
def test_a_library_for_an_older_cpu_keeps_to_its_registers(command, tmp_path, cpu):
    assert command("tracks", "export", "fast", "-o", tmp_path / cpu, "--cpu", cpu).status == 0
    code = subprocess.run(["objdump", "-d", tmp_path / cpu / "libgyrotrack.so"], capture_output=True).stdout
    assert (b"%zmm" in code, b"%ymm" in code) == (False, cpu == "x86-64-v3")
    expected, found = Tracker.load("fast", "cpu").find(XYZ), ExportedTracker(tmp_path / cpu).find(XYZ)
    assert len(set(zip(expected, found, strict=True))) < 1.005 * len(set(expected))


@pytest.mark.slow
def test_a_cpu_that_lacks_an_instruction_gets_a_code(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "cpu_check", lambda _: '__builtin_cpu_supports("xop")')  # AMD's, until 2017
    export_tracker("fast", tmp_path / "library")
    assert failure_of(ExportedTracker(tmp_path / "library").find, SMALL)[0] == "WRONG_CPU"


@pytest.mark.slow
def test_aligned_modules_and_long_strips_are_exported(tracker, tmp_path):
    """The whole detector is one module, and the outer layers each have one strip along z."""
    layers = len(tracker.detector.layers.place)
    cells = layers * CELLS_PER_LAYER
    box = torch.zeros(1, 3), torch.eye(3)[None], torch.full((1, 3), 1e4)
    errors = torch.full((1, 3), 0.02), torch.full((1, 3), 1e-5)
    modules = Modules(*box, *errors, torch.arange(cells + 1).int(), torch.zeros(cells).int())
    index = index_rings(torch.arange(layers).int(), torch.zeros(layers), layers)[1]
    reach_rad = 3.0 * (tracker.detector.layers.place > 600)
    strips = Strips(torch.tensor([0.0, 0, 5]).repeat(layers, 3, 1), index, reach_rad)
    changed = dataclasses.replace(tracker, detector=tracker.detector._replace(modules=modules, strips=strips))
    export_tracker(changed, tmp_path / "library")
    library = ExportedTracker(tmp_path / "library")
    labels = assert_finds_alike(changed, library, XYZ, force=True)
    assert_fits_alike(changed, library, XYZ, labels, force=True)
    assert (library.fit(XYZ, labels, force=True)["chi2"] != tracker.fit(XYZ, labels)["chi2"]).all()
