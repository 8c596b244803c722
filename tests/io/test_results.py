"""Another tool's result has no provenance, and is taken only where its rows match the input's."""

import numpy as np
import pytest

from gyrotrack import GyrotrackError, score_tracks
from gyrotrack.clustering.jobs import score_clusters
from gyrotrack.io.jets import jet_sources
from gyrotrack.io.results import read_result
from gyrotrack.io.table.writers import write_table
from gyrotrack.jets.results import read_scores

IDS = np.arange(1, 9)
GROUPS = np.repeat([1, 2], 4)


def save(folder, name, columns):
    write_table(folder / name, columns)
    return folder / name


def hits(count):
    return {"hit_id": IDS[:count], **dict.fromkeys("xyz", np.ones(count))}


def test_a_larger_events_tracks_are_refused_but_partial_labels_are_not(tmp_path):
    result = save(tmp_path, "theirs.csv", {"hit_id": IDS, "track_id": GROUPS})
    truth = save(tmp_path, "event1-truth.csv", {"hit_id": IDS[:4], "particle_id": GROUPS[:4]})
    assert score_tracks(truth, result)["score"] == 1
    save(tmp_path, "event1-hits.csv", hits(8))
    assert score_tracks(truth, result)["score"] == 1
    save(tmp_path, "event1-hits.csv", hits(4))
    with pytest.raises(GyrotrackError, match="lists 8 points"):
        score_tracks(truth, result)
    assert score_tracks(truth, result, force=True)["score"] == 1


@pytest.mark.parametrize(
    ("score", "found", "label"),
    [(score_tracks, "track_id", "particle_id"), (score_clusters, "cluster_id", "label")],
)
def test_labels_without_ids_need_as_many_rows_as_the_result(tmp_path, score, found, label):
    result = save(tmp_path, "theirs.csv", {"hit_id": IDS, found: GROUPS})
    assert score(save(tmp_path, "all.csv", {label: GROUPS}), result)["score"] == 1
    assert score(save(tmp_path, "some.csv", {"hit_id": IDS[4:], label: GROUPS[4:]}), result)["score"] == 1
    with pytest.raises(GyrotrackError, match="lists 8 points"):
        score(save(tmp_path, "cut.csv", {label: GROUPS[4:]}), result)


def test_headers_may_be_in_capitals(tmp_path):
    tracks = read_result(save(tmp_path, "tracks.csv", {"HIT_ID": IDS, "Track ID": GROUPS}))
    assert tracks.to_pydict() == {"hit_id": IDS.tolist(), "track_id": GROUPS.tolist()}
    scores = save(tmp_path, "scores.csv", {"SCORE_QCD": IDS / 8, "Score_Tbqq": 1 - IDS / 8})
    jets = jet_sources({"part_px": np.ones((8, 1))})
    assert read_scores(scores, jets).column_names == ["score_QCD", "score_Tbqq"]
