import numpy as np
import pandas as pd
import pytest

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import (
    read_described,
    read_hits,
    read_labelled,
    read_labelled_with_particles,
    read_truth,
)
from gyrotrack.io.names import AS_GIVEN
from gyrotrack.tracking.training.samples import given_training_events, read_training_events

LISTS = {1: [10, 11, 12, 13], 2: [10, 14, 15], 3: [16, 17, 18, 10]}  # hit 19 is noise
PAIRS = pd.DataFrame(
    [(hit, owner) for owner, hits in LISTS.items() for hit in hits] + [(19, 0)],
    columns=["hit_id", "particle_id"],
)
HITS = pd.DataFrame({"hit_id": np.arange(10, 20), "x": np.arange(10.0), "y": 1.0, "z": 2.0})
LABELLED = HITS.merge(PAIRS.drop_duplicates("hit_id"))
PARTICLES = pd.DataFrame({"particle_id": list(LISTS), "hit_ids": list(LISTS.values())})
LAYOUTS = {
    "a row for each owner": {"hits": HITS.merge(PAIRS)},
    "truth beside": {"hits": HITS, "truth": PAIRS},
    "lists beside": {"hits": LABELLED, "particles": PARTICLES},
    "only lists": {"hits": HITS, "particles": PARTICLES},
}


def written(folder, tables, events=(4, 7)):
    for part, table in tables.items():
        pd.concat(table.assign(event_id=number) for number in events).to_parquet(
            folder / f"run-{part}.parquet"
        )
    return folder / "run-hits.parquet"


def owners(truth):
    pairs = [*zip(truth.hit_id, truth.particle_id, strict=True), *zip(*truth.shared, strict=True)]
    return sorted(pairs)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_every_reader_the_same_owners(tmp_path, layout):
    file = written(tmp_path, LAYOUTS[layout])
    assert find_files(tmp_path, "hits") == find_files(sorted(tmp_path.iterdir()), "hits") == [file]
    assert [hits.hit_id.tolist() for hits in read_hits(file)] == [HITS.hit_id.tolist()] * 2
    truths = [
        *read_truth(file),
        *read_truth(*find_files(tmp_path, "truth")),
        *(truth for _, truth in read_labelled(file)),
        *(truth for _, truth, _ in read_described([file])),
    ]
    assert [owners(truth) for truth in truths] == [sorted(PAIRS.itertuples(index=False))] * 8


def test_training_gets_the_first_owners_true_crossings(tmp_path):
    truth = PAIRS.assign(tx=PAIRS.hit_id, ty=PAIRS.particle_id, tz=0.5)
    (hits, found, _), _ = read_labelled_with_particles(
        written(tmp_path, {"hits": HITS[::-1], "truth": truth})
    )
    assert np.array_equal(found.xyz[:, :2], np.c_[hits.hit_id, found.particle_id])


def test_arrays_give_the_owners_that_files_do():
    for event, lists in (
        (HITS, LISTS.values()),
        (HITS[["x", "y", "z"]], [np.subtract(h, 10) for h in LISTS.values()]),
    ):
        particles = PARTICLES.assign(hit_ids=list(lists))
        (made,) = given_training_events([event], [LABELLED.particle_id], None, [particles], ())
        assert owners(made.truth) == sorted((hit - 10, owner) for hit, owner in PAIRS.itertuples(index=False))


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        (
            {"hits": pd.concat([LABELLED, LABELLED.assign(x=5.5, particle_id=9)[:1]])},
            "hit_id 10 is used twice",
        ),
        ({"hits": HITS, "truth": pd.concat([PAIRS, PAIRS[:1]])}, "hit_id 10 is used twice"),
        ({"hits": HITS, "truth": pd.concat([PAIRS[:4], PAIRS[:4].assign(particle_id=8)])}, "is used twice"),
        (
            {"hits": LABELLED.assign(hit_id=LABELLED.hit_id + 1), "particles": PARTICLES},
            "does not list hit 14 under particle 1",
        ),
    ],
    ids=["another position", "one owner twice", "two events as one", "ids off by one"],
)
def test_what_only_looks_like_sharing_is_refused(tmp_path, tables, cause):
    with pytest.raises(GyrotrackError, match=cause):
        list(read_labelled(written(tmp_path, tables)))


@pytest.mark.parametrize(
    ("long", "hits", "weighted"), [(0, 6, True), (5, 6, True), (30, 6, False), (5, 12, False)]
)
def test_three_hits_have_weight_in_training_where_they_are_common(tmp_path, long, hits, weighted):
    particle_id = np.repeat(np.arange(1, long + 3), [2, 3, *[hits] * long])
    table = pd.DataFrame({"x": np.arange(len(particle_id)), "y": 0, "z": 0, "particle_id": particle_id})
    first, _ = read_training_events([written(tmp_path, {"hits": table})], (), AS_GIVEN, 9, 0, SILENT)
    assert first.truth.weight.tolist() == [0, 0, *[weighted] * 3, *[1] * hits * long]

    own = written(tmp_path, {"hits": table.assign(weight=particle_id / 2)})
    first, _ = read_training_events([own], (), AS_GIVEN, 9, 0, SILENT)
    assert np.array_equal(first.truth.weight, particle_id / 2)
