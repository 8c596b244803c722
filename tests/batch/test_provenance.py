"""What reads a result checks it against the inputs, and uses the model and field that it records."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toy_jets import demo_jets, written

import gyrotrack
from gyrotrack import GyrotrackError, find_tracks, fit_tracks, read_provenance
from gyrotrack.clustering.jobs import score_clusters
from gyrotrack.core.settings import PRESETS
from gyrotrack.io.hits import read_labelled
from gyrotrack.io.names import Names
from gyrotrack.io.results import TrackResult, read_result
from gyrotrack.io.table.writers import write_table
from gyrotrack.jets import score_files, tag_files
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.evaluation.scoring import score_tracks

HITS = 600


def event(which):
    """Whole particles of the demo's event. All have as many hits, so that their rows alone fit each other."""
    ((hits, truth),) = read_labelled(EVENT)
    rows = np.flatnonzero((truth.particle_id % 97 % 6 == which) & (truth.particle_id > 0))
    rows = rows[np.argsort(truth.particle_id[rows], kind="stable")][:HITS]
    columns = dict(zip("xyz", hits.xyz[rows].T, strict=True))
    return pa.table(columns | {"hit_id": np.arange(HITS) + 1, "particle_id": truth.particle_id[rows]})


def saved(table, file):
    write_table(file, dict(zip(table.column_names, table.columns, strict=True)))
    return file


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """Two events with no numbers in `in`, and their tracks and fits in a reversed field."""
    folder = tmp_path_factory.mktemp("found")
    for which, name in enumerate("ab"):
        saved(event(which), folder / f"in/{name}.parquet")
    find_tracks("fast", folder / "in", folder / "tracks.csv", fit=True, field_tesla=-2.0)
    return folder


def test_fit_uses_the_model_and_the_field_that_found_the_tracks(found, tmp_path):
    fit_tracks(found / "in", found / "tracks.csv", tmp_path / "same.csv")
    assert (tmp_path / "same.csv").read_text() == (found / "tracks-fits.csv").read_text()
    provenance = read_provenance(tmp_path / "same.csv")
    assert (provenance.model.name, provenance.field_tesla) == ("fast", -2)
    fit_tracks(found / "in", found / "tracks.csv", tmp_path / "other.csv", field_tesla=2.0)
    same, other = (read_result(tmp_path / name)["charge"].to_numpy() for name in ("same.csv", "other.csv"))
    assert len(same) > 50 and np.array_equal(same, -other)


def test_fit_asks_for_a_model_that_has_changed_since(found, tmp_path):
    model = shutil.copytree(PRESETS / "tracks/fast", tmp_path / "mine")
    find_tracks(model, found / "in/a.parquet", tmp_path / "tracks.parquet")
    shutil.copytree(PRESETS / "tracks/accurate", model, dirs_exist_ok=True)
    given = found / "in/a.parquet", tmp_path / "tracks.parquet", tmp_path / "fits.csv"
    with pytest.raises(GyrotrackError, match="moved or changed"):
        fit_tracks(*given)
    assert fit_tracks(*given, "fast")["tracks"] > 20


def test_a_loaded_tracker_is_named_as_it_was_loaded(found, tmp_path):
    find_tracks(gyrotrack.Tracker.load("fast"), found / "in", tmp_path / "tracks.csv", field_tesla=-2.0)
    assert (tmp_path / "tracks.csv").read_text() == (found / "tracks.csv").read_text()
    assert read_provenance(tmp_path / "tracks.csv").model == read_provenance(found / "tracks.csv").model


@pytest.mark.parametrize("inputs", [["b", "a"], ["b"]], ids=["in another order", "another event"])
def test_other_hits_with_the_same_rows_are_refused(found, tmp_path, inputs):
    files = [found / f"in/{name}.parquet" for name in inputs]
    with pytest.raises(GyrotrackError, match="made from other points"):
        fit_tracks(files, found / "tracks.csv", tmp_path / "fits.csv")
    with pytest.raises(GyrotrackError, match="made from other points"):
        score_tracks(files, found / "tracks.csv")
    assert score_tracks(files, found / "tracks.csv", force=True)["score"] < 0.7


@pytest.mark.parametrize("form", ["rounded and shuffled", "some hits", "labels alone", "in cm"])
def test_the_same_hits_in_another_file_are_accepted(found, tmp_path, form):
    table, names = event(0).append_column("event_id", [np.zeros(HITS, int)]), Names()
    if form == "rounded and shuffled":
        table = table.set_column(0, "x", [table["x"].to_numpy().round(3)])
        table = table.take(np.random.default_rng(0).permutation(HITS))
    elif form == "in cm":
        names = Names.parse(units=["cm"])
        for place, name in enumerate("xyz"):
            table = table.set_column(place, name, [table[name].to_numpy() / 10])
    else:
        table = table[: HITS // 2] if form == "some hits" else table.drop_columns(list("xyz"))
    file = saved(table, tmp_path / "other.csv")
    assert score_tracks(file, found / "tracks.csv", names=names)["score"] > 0.85


def test_another_tools_result_is_taken_if_its_rows_match(found, tmp_path):
    result = shutil.copy(found / "tracks.csv", tmp_path / "theirs.csv")
    assert fit_tracks(found / "in", result, tmp_path / "fits.csv")["events"] == 2
    assert read_provenance(tmp_path / "fits.csv").model.name == "accurate"
    (tmp_path / "small").mkdir()
    small = [saved(event(0)[:300], tmp_path / "small/event0.csv")]
    with pytest.raises(GyrotrackError, match="lists 600 points"):
        fit_tracks(small, result, tmp_path / "small.csv")


def test_a_refused_event_is_left_out_of_the_tracks_and_of_their_fits(tmp_path):
    good, bad = event(0), event(1)
    for place, name in enumerate("xyz"):
        bad = bad.set_column(place, name, [bad[name].to_numpy() / 1000])
    both = pa.concat_tables([bad, good]).append_column("event_id", [np.repeat([4, 5], HITS)])
    hits = saved(both, tmp_path / "hits.parquet")
    with pytest.raises(GyrotrackError, match=r"1 of 2 events were refused.*event 4: "):
        find_tracks("fast", hits, tmp_path / "t.csv")
    with pytest.raises(GyrotrackError, match=r"event 4: is not in t\.incomplete\.csv"):
        fit_tracks(hits, tmp_path / "t.incomplete.csv", tmp_path / "f.csv")
    assert set(read_result(tmp_path / "f.incomplete.csv")["event_id"].to_pylist()) == {5}
    with pytest.raises(GyrotrackError, match="that result is incomplete"):
        score_tracks(hits, tmp_path / "t.incomplete.csv")


def test_a_result_of_another_kind_is_named(found, tmp_path):
    with pytest.raises(GyrotrackError, match="written by tracks find; this needs a result of clusters find"):
        score_clusters(found / "in", found / "tracks.csv")


def test_results_in_the_input_folder_are_passed_over(found, tmp_path):
    folder = shutil.copytree(found / "in", tmp_path / "run")
    find_tracks("fast", folder, folder / "tracks.csv")
    fit_tracks(folder, folder / "tracks.csv", folder / "fits.parquet")
    assert score_tracks(folder, folder / "tracks.csv")["events"] == 2


def test_fit_and_vertices_in_shards_give_the_same_rows(found, tmp_path, monkeypatch):
    monkeypatch.setattr("gyrotrack.tracking.vertices.jobs.EVENTS_PER_TASK", 1)
    for shard in ("1/2", "0/2"):
        fit_tracks(found / "in", found / "tracks.csv", tmp_path / "fits.csv", shard=shard)
    for name, shard in (("whole", None), ("shared", "1/2"), ("shared", "0/2")):
        gyrotrack.find_vertices("collisions", tmp_path / "fits.csv", tmp_path / f"{name}.csv", shard=shard)
    for name, whole in (("fits.csv", found / "tracks-fits.csv"), ("shared.csv", tmp_path / "whole.csv")):
        gyrotrack.merge_shards(tmp_path / name)
        assert (tmp_path / name).read_text() == whole.read_text()
    assert read_provenance(tmp_path / "whole.csv").field_tesla == -2


@pytest.mark.parametrize("order", [range(6), [5, 1, 3, 2, 0, 4], [3, 5, 5], range(19, -1, -1)])
def test_a_results_events_can_be_asked_for_in_any_order(tmp_path, order):
    numbers = np.arange(20)
    write_table(
        tmp_path / "t.csv", {"event_id": numbers, "hit_id": numbers * 0 + 1, "track_id": numbers + 10}
    )
    result, one = TrackResult(tmp_path / "t.csv"), np.ones(1, int)
    truths = [gyrotrack.core.events.Truth("truth", number, one, one, one) for number in order]
    assert [int(result.labels(truth)[0]) for truth in truths] == [number + 10 for number in order]


def test_clusters_are_not_scored_on_other_points(tmp_path):
    gyrotrack.simulate_clouds("calorimeter", tmp_path / "a.parquet", 1)
    gyrotrack.find_clusters("calorimeter", tmp_path / "a.parquet", result := tmp_path / "found.root")
    table = pq.read_table(tmp_path / "a.parquet")
    assert score_clusters(saved(table, tmp_path / "copy.csv"), result)["score"] > 0.5
    with pytest.raises(GyrotrackError, match="made from other points"):
        score_clusters(saved(table[::-1], tmp_path / "reversed.csv"), result)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_jets_are_scored_on_their_own_labels_in_any_order(command, tmp_path, suffix):
    jets, scores = demo_jets(), tmp_path / f"scores{suffix}"
    qcd, top, higgs = (jets[jets[f"label_{name}"]] for name in ("QCD", "Tbqq", "H4q"))
    files = [written(qcd, tmp_path / "z.parquet"), written(top, tmp_path / "t.parquet")]
    tag_files("top", files, scores)
    right = score_files(files, scores)["auc"]
    assert right > 0.95
    assert json.loads(command("jets", "score", *files[::-1], scores, "--json").out)["auc"] == right
    pq.write_table(pq.read_table(files[1]), tmp_path / "rewritten.parquet", row_group_size=7)
    assert score_files([tmp_path / "rewritten.parquet", files[0]], scores)["auc"] == right
    for other in (higgs, top[::-1]):
        with pytest.raises(GyrotrackError, match="holds no scores for the jets of"):
            score_files([files[0], written(other, tmp_path / "other.parquet")], scores)


def test_jets_in_memory_are_tagged_to_a_file(tmp_path):
    tagger = gyrotrack.Tagger.load("top")
    assert tag_files(tagger, demo_jets(), tmp_path / "scores.parquet")["jets"] == 300
    scores = read_result(tmp_path / "scores.parquet")["score_Tbqq"]
    np.testing.assert_array_equal(scores, tagger.predict(demo_jets())[:, 1])
    assert [file.name for file in tmp_path.iterdir()] == ["scores.parquet"]


def test_the_baseline_does_not_replace_what_it_is_tuned_on(command, tmp_path):
    gyrotrack.simulate_clouds("calorimeter", inputs := tmp_path / "a.csv", 1)
    tune = shutil.copy(inputs, tmp_path / "tune.csv")
    done = command("clusters", "baseline", "calorimeter", inputs, "--tune", tune, "-o", tune, "--overwrite")
    assert "is also an input" in done.err
    assert tune.read_text() == inputs.read_text()


def test_the_simulator_replaces_only_its_own_events(tmp_path, monkeypatch):
    pytest.importorskip("acts")
    from gyrotrack.tracking.simulation import jobs, samples

    def stand_in(conditions, number):
        return {part: {"hit_id": np.arange(conditions.seed + 1)} for part in samples.PARTS}

    def simulate(seed, **options):
        return jobs.simulate_events(tmp_path, 2, samples.Conditions(seed=seed), workers=1, **options)["hits"]

    monkeypatch.setattr(samples, "simulate_event", stand_in)
    assert simulate(0) == 2
    with pytest.raises(GyrotrackError, match="already exists"):
        simulate(1)
    assert simulate(1, overwrite=True) == 4
    (mine := tmp_path / "event000000001-truth.csv").write_text("mine")
    with pytest.raises(GyrotrackError, match=r"truth\.csv: is not as this simulator wrote it"):
        simulate(2, overwrite=True)
    assert mine.read_text() == "mine"
