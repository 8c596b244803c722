import numpy as np
import pyarrow as pa
import pytest
from toy_clouds import same_partition

from gyrotrack import GyrotrackError, Tracker
from gyrotrack.core.settings import PRESETS
from gyrotrack.io.table.reading import read_table
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.fit.perigee import perigee_of
from gyrotrack.tracking.simulation.samples import Conditions, write_event
from gyrotrack.tracking.training import vertices as learning
from gyrotrack.tracking.vertices.beam import find_beam, seen_from
from gyrotrack.tracking.vertices.positions import fit_positions
from gyrotrack.tracking.vertices.score import KINDS, classify
from gyrotrack.tracking.vertices.vertexer import Vertexer

PLACES = np.array([[0, 0, -40.0], [0, 0, 3.0], [0, 0, 4.5]])
D0_ERROR, Z0_ERROR = 0.04, 0.06


def tracks_from(places, each, seed=0):
    """Smeared perigees of true helices, and each one's collision. Later collisions are softer."""
    rng, collision = np.random.default_rng(seed), np.repeat(np.arange(len(places)), each)
    n = len(collision)
    phi, eta, pt = rng.uniform(-np.pi, np.pi, n), rng.uniform(-1, 1, n), 1 + 1 / (1 + collision)
    momenta = {"px": pt * np.cos(phi), "py": pt * np.sin(phi), "pz": pt * np.sinh(eta), "q": np.ones(n)}
    true = perigee_of(dict(zip(("vx", "vy", "vz"), places[collision].T, strict=True)) | momenta, 2.0)
    constants = {"cov_d0_d0": D0_ERROR**2, "cov_d0_z0": 0.0, "cov_z0_z0": Z0_ERROR**2, "probability": 0.9999}
    measured = {"d0": rng.normal(true["d0"], D0_ERROR), "z0": rng.normal(true["z0"], Z0_ERROR)}
    return measured | {"phi": phi, "eta": eta, "pt": pt} | {
        k: np.full(n, v) for k, v in constants.items()
    }, collision


@pytest.fixture(scope="module")
def vertexer():
    return Vertexer.load(device="cpu")


def fitted(tracks, collision, beam_mm=None, width_mm=None):
    beam = find_beam(tracks, beam_mm, width_mm)
    return fit_positions(seen_from(beam, tracks), collision, beam)


def assert_honest(fits, places):
    position = np.concatenate([fit.position for fit in fits])
    variance = np.concatenate([fit.covariance for fit in fits]).diagonal(0, 1, 2)
    pulls = (position - np.concatenate(places)) / np.sqrt(variance)
    assert pulls.mean(0) == pytest.approx(0, abs=0.15)
    assert pulls.std(0) == pytest.approx(
        0.95, abs=0.1
    )  # Student's weights err on the safe side for a Gaussian


@pytest.mark.parametrize("given", [(None, None), ((1, -2), 0.3)])
def test_positions_in_a_wide_beam_off_the_axis_are_unbiased_with_honest_errors(given):
    places = np.random.default_rng(1).normal((1, -2, 0), (0.3, 0.3, 50), (1500, 3))
    fit = fitted(*tracks_from(places, 8), *given)
    assert_honest([fit], [places])
    assert fit.beam_position == pytest.approx([1, -2], abs=0.03)


def test_a_lone_vertex_does_not_count_its_tracks_again_as_the_beam():
    places = np.random.default_rng(2).normal((0.5, 0, 0), (0.015, 0.015, 50), (400, 1, 3))
    assert_honest([fitted(*tracks_from(place, 8, seed)) for seed, place in enumerate(places)], places)


def test_an_outlier_hardly_moves_its_vertex():
    tracks, collision = tracks_from(PLACES[:1], 10)
    tracks["z0"][0] += 2
    assert fitted(tracks, collision).position[0, 2] == pytest.approx(-40, abs=0.05)


@pytest.fixture(scope="module")
def simulated():
    """The tracks of a simulated event, with their collisions."""
    return next(learning.labelled_tracks(Tracker.load("fast", "cpu"), [EVENT]))


def displaced(tracks, x, y):
    cos, sin = np.cos(tracks["phi"]), np.sin(tracks["phi"])
    along_z = (x * cos + y * sin) * np.sinh(tracks["eta"])
    return tracks | {"d0": tracks["d0"] + y * cos - x * sin, "z0": tracks["z0"] - along_z}


@pytest.mark.parametrize("beam", [(0.5, 0), (-3, 4)])
def test_a_beam_off_the_axis_is_found_and_has_the_same_vertices(vertexer, simulated, beam):
    usual = vertexer.find(simulated)
    moved = vertexer.find(displaced(simulated, *beam))
    assert usual.beam == pytest.approx([0, 0], abs=0.03) and usual.beam_width == 0.015
    assert moved.beam - usual.beam == pytest.approx(beam, abs=1e-3)
    assert moved.position - usual.position == pytest.approx(
        np.tile([*beam, 0], (len(usual.position), 1)), abs=5e-3
    )


def said_and_right(vertexer, tracks):
    """For the tracks that get a vertex: its probability, and whether it is their own collision's."""
    found = vertexer.find(tracks)
    _, leading = classify(np.where(found.in_fit, found.vertex, -1), tracks["collision"], tracks["pt"])
    given = found.vertex >= 0
    assert found.probability[given].min() > 0.5 and not found.probability[~given].any()
    return found.probability[given], leading[found.vertex[given]] == tracks["collision"][given]


def test_on_a_quiet_beam_nearly_every_track_gets_the_right_vertex(vertexer, simulated):
    said, right = said_and_right(vertexer, simulated)
    assert len(said) > 0.7 * len(simulated["pt"]) and right.mean() > 0.9
    assert said.mean() == pytest.approx(right.mean(), abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("beam_length_mm", [55, 5.5])
def test_on_a_crowded_beam_a_vertex_is_as_often_right_as_its_probability_says(
    vertexer, tmp_path, beam_length_mm
):
    pytest.importorskip("acts")
    for number in range(2):
        write_event(tmp_path, Conditions(200, beam_length_mm, seed=13), number)
    events = learning.labelled_tracks(Tracker.load("fast", "cpu"), sorted(tmp_path.glob("*-hits.csv")))
    said, right = np.concatenate([said_and_right(vertexer, tracks) for tracks in events], axis=1)
    assert said.mean() == pytest.approx(right.mean(), abs=0.05)
    assert said[said < 0.7].mean() == pytest.approx(right[said < 0.7].mean(), abs=0.06)


def test_a_track_between_two_like_vertices_gets_neither(vertexer):
    places = np.c_[np.zeros((5, 2)), [-2, -1, 0, 1, 2]]
    tracks, _ = tracks_from(places, 20)
    tracks["z0"][0] = 0.5
    tracks["cov_z0_z0"][0] = 4
    found = vertexer.find(tracks)
    assert len(found.position) == 5 and found.vertex[0] == -1


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ({"pt": 1000}, "give it in GeV"),
        ({"cov_z0_z0": 1e6, "cov_d0_d0": 1e6}, "give lengths in mm"),
        ({"phi": 180 / np.pi}, "radians"),
        ({"probability": 100}, "from 0 to 1"),
    ],
)
def test_tracks_in_other_units_are_refused(vertexer, factors, message):
    tracks, _ = tracks_from(PLACES, 20)
    with pytest.raises(GyrotrackError, match=message):
        vertexer.find(tracks | {name: factor * tracks[name] for name, factor in factors.items()})


def test_a_beam_that_is_far_away_or_no_point_is_refused(vertexer, simulated):
    with pytest.raises(GyrotrackError, match="must be within 10 mm"):
        vertexer.find(displaced(simulated, 15, 0))
    with pytest.raises(GyrotrackError, match="two numbers"):
        vertexer.find(simulated, beam_mm=1.0)
    with pytest.raises(GyrotrackError, match="width"):
        vertexer.find(simulated, 0)


def test_vertices_are_classed_by_their_leading_collision():
    members = [[1] * 7 + [2] * 3, [3, 3, 4], [1, 1], [-1, -1, 5], [6], [7, -1]]
    vertex = np.repeat(np.arange(6), list(map(len, members)))
    kinds, leading = classify(np.r_[vertex, -1], np.r_[*members, 1], np.ones(len(vertex) + 1))
    assert [KINDS[kind] for kind in kinds] == ["clean", "merged", "split", "fake", "merged"]
    assert leading.tolist() == [1, 3, 1, -1, 7]


def test_the_shipped_model_finds_collisions_in_any_row_order_and_attaches_poor_tracks(vertexer):
    tracks, collision = tracks_from(PLACES, 20)
    tracks["cov_z0_z0"][0], tracks["d0"][1], tracks["z0"][2], tracks["probability"][3] = 4, 5, np.nan, 0.1
    found = vertexer.find(tracks)
    assert found.vertex.tolist() == [0, -1, -1, -1, *collision[4:]]
    assert not found.in_fit[:4].any() and found.probability[0] > 0.9 and found.probability[1] == 0
    assert found.position == pytest.approx(PLACES, abs=0.05)
    order = np.random.default_rng(0).permutation(60)
    assert same_partition(vertexer.find(pa.table(tracks).take(order)).vertex, found.vertex[order])


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_tracks_make_no_vertex(vertexer, count):
    found = vertexer.find(tracks_from(PLACES[:1], count)[0])
    assert (found.position.shape, found.vertex.tolist()) == ((0, 3), [-1] * count)


def test_wrong_tables_and_models_are_refused(vertexer):
    with pytest.raises(GyrotrackError, match="has no column d0"):
        vertexer.find({"z0": [1.0]})
    with pytest.raises(GyrotrackError, match="must be a table"):
        vertexer.find(np.ones((3, 9)))
    with pytest.raises(GyrotrackError, match="no model for fitted tracks"):
        Vertexer.load("vertices")


def test_the_command_gives_each_track_its_vertex(command, tmp_path):
    tracks, collision = tracks_from(PLACES, 20)
    tracks["pt"][0] = np.nan
    both = {
        name: np.tile(column, 2) for name, column in (tracks | {"track_id": np.arange(60, 0, -1)}).items()
    }
    write_table(fits := tmp_path / "fits.csv", both | {"event_id": np.repeat([4, 9], 60)})
    done = command(
        "tracks", "vertices", fits, "-o", tmp_path / "a.csv", "--per-vertex", tmp_path / "b.parquet"
    )
    assert "2 events, 120 tracks, 6 vertices" in done.err
    each = read_table(tmp_path / "a.csv", {"track_id": int, "vertex_id": int, "vertex_z": float})
    assert each["track_id"].tolist() == both["track_id"].tolist()
    assert each["vertex_id"].tolist() == [0, *collision[1:] + 1] * 2
    assert each["vertex_z"][:60] == pytest.approx([np.nan, *PLACES[collision[1:], 2]], abs=0.05, nan_ok=True)
    vertices = read_table(tmp_path / "b.parquet", {"event_id": int, "tracks": int, "z_error": float})
    assert (vertices["event_id"].tolist(), vertices["tracks"].tolist()) == (
        [4] * 3 + [9] * 3,
        [19, 20, 20] * 2,
    )
    assert vertices["z_error"] == pytest.approx(Z0_ERROR / 20**0.5, rel=0.3)
    assert "also an input" in command("tracks", "vertices", fits, "-o", fits, "--overwrite").err


def test_moving_collisions_keeps_the_distances_within_each():
    tracks, collision = tracks_from(PLACES, 5)
    z0 = learning.with_collisions_moved(tracks | {"collision": collision - 1}, np.random.default_rng(0))["z0"]
    assert np.abs(np.diff(z0.reshape(3, 5))) == pytest.approx(np.abs(np.diff(tracks["z0"].reshape(3, 5))))
    assert (z0 == tracks["z0"]).tolist() == [True] * 5 + [False] * 10  # fakes stay


def test_training_goes_from_labelled_hits_to_a_model(command, tmp_path, monkeypatch):
    monkeypatch.setattr(learning, "CLOUDS", 6)
    inputs = (PRESETS / "clusters/collisions.toml").read_text().partition("[graph]")[0]
    (preset := tmp_path / "tiny.toml").write_text(
        inputs + "[training]\nsteps = 2\ntune_cuts = false\nrecords = 1"
    )
    done = command("tracks", "train-vertices", EVENT, "-o", tmp_path / "model", "--preset", preset, "--force")
    assert done.status == 0, done.err
    assert Vertexer.load(tmp_path / "model").clusterer.card.training["edges"]["true_positives"] > 1000
    write_table(tmp_path / "plain.csv", {"x": [30.0], "y": [0.0], "z": [0.0], "particle_id": [7]})
    refused = command("tracks", "train-vertices", tmp_path / "plain.csv", "-o", tmp_path / "other")
    assert "no collision's number" in refused.err
