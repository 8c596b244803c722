import io
import zipfile

import pytest

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import read_hits, read_labelled, read_truth

HITS = "hit_id,x,y,z\n7,1,2,3\n5,4,5,6\n"
TRUTH = f"hit_id,particle_id,weight\n5,{2**62 + 1},0.75\n7,{2**62},0.25\n"
EVENT = {"event000000012-hits.csv": HITS, "event000000012-truth.csv": TRUTH, "detectors.csv": "a\n1\n"}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def written(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder


@pytest.mark.parametrize(
    "files",
    [
        {f"event99-hits/my_events/{name}": text for name, text in EVENT.items()},
        {
            "a.zip": zipped(
                {f"in/{name}": text for name, text in EVENT.items()} | {"in/._event1-hits.csv": "?"}
            )
        },
        {"all.zip": zipped({"part.zip": zipped(EVENT)})},
    ],
    ids=["folder", "zip", "zip in a zip"],
)
def test_events_are_found_and_joined_to_their_truth_by_hit_id(tmp_path, files):
    (file,) = find_files([written(tmp_path, files)], "hits")
    ((hits, truth),) = read_labelled(file)
    assert (hits.event_id, hits.hit_id.tolist(), hits.xyz.tolist()) == (12, [7, 5], [[1, 2, 3], [4, 5, 6]])
    assert (truth.particle_id.tolist(), truth.weight.tolist()) == ([2**62, 2**62 + 1], [0.25, 0.75])


def test_a_table_splits_by_event_and_numbers_its_hits(tmp_path):
    written(tmp_path, {"a.csv": "event_id,x,y,z\n4,1,0,0\n3,2,0,0\n4,3,0,0\n"})
    events = [(e.event_id, e.hit_id.tolist(), e.xyz[:, 0].tolist()) for e in read_hits(tmp_path / "a.csv")]
    assert events == [(3, [1], [2]), (4, [1, 2], [1, 3])]


def test_without_weights_noise_and_short_particles_count_for_nothing(tmp_path):
    written(tmp_path, {"a.csv": "particle_id\n" + "0\n" * 4 + "-1\n" * 4 + "5\n" * 3 + "6\n" * 4})
    assert next(read_truth(tmp_path / "a.csv")).weight.tolist() == [0] * 11 + [1] * 4


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.zip": zipped(EVENT)[:-30]}, "a.zip: is a truncated or damaged zip"),
        ({"notes.txt": "?"}, "holds no event"),
        ({"event1-hits.csv": HITS}, "has no event1-truth.csv"),
        ({"event1-hits.csv": HITS + "8,0,0,0\n", "event1-truth.csv": TRUTH}, "1 hits have no truth"),
        ({"event1-hits.csv": HITS + "7,0,0,0\n", "event1-truth.csv": TRUTH}, "hit_id 7 is used twice"),
        ({"event1-hits.csv": HITS + "8,0,inf,0\n", "event1-truth.csv": TRUTH}, "y is inf in data row 3"),
    ],
)
def test_bad_events_are_named(tmp_path, files, cause):
    with pytest.raises(GyrotrackError, match=cause):
        list(read_labelled(*find_files([written(tmp_path, files)], "hits")))
