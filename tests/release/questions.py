"""What `record.py` asked release 0.1.0, and the tests ask today's code. Only the public interface is used."""

import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest

import gyrotrack
from gyrotrack.jets import embed_jets

STORED = Path(__file__).parent / "stored"
RELEASE = "da4d58b"
TRACKERS = ("fast", "accurate", "thorough", "own-tracker")
TAGGERS = ("top", "top-kin", "h4q", "h4q-kin", "jetclass", "jetclass-kin", "own-mlp", "own-transformer")
CLUSTERERS = ("tracks", "calorimeter", "vertices", "decays", "collisions", "own-clusterer")
RETRAINED_CLUSTERERS = ("tracks", "calorimeter", "decays")
FITTED_TRACKS = 100  # whose columns are kept
EMBEDDED_JETS = 8
_SCRATCH = TemporaryDirectory()


def model(name):
    """A folder that the release trained or shipped, or else the name of a model that is still shipped as it was."""
    if (STORED / "models" / name).is_dir():
        return STORED / "models" / name
    if name in RETRAINED_CLUSTERERS:
        return released(name, "clusters")
    return released(name) if name in TRACKERS else name


@cache
def released(name, job="tracks"):
    """Most of the release's models are not stored here, since the repository's history has them."""
    folder = Path(_SCRATCH.name, job, name)
    folder.mkdir(parents=True, exist_ok=True)
    for file in ("model.json", "weights.safetensors"):
        path = f"{RELEASE}:src/gyrotrack/presets/{job}/{name}/{file}"
        shown = subprocess.run(["git", "show", path], cwd=STORED, capture_output=True, check=False)
        if shown.returncode:
            pytest.skip("needs the repository's history")
        (folder / file).write_bytes(shown.stdout)
    return folder


def first_event(file, names):
    """(n, len(names)): those columns of a stored input's first event."""
    table = pq.read_table(STORED / "inputs" / file, filters=[("event_id", "=", 0)])
    return np.column_stack([table[name].to_numpy() for name in names])


def hits_for(tracker_name):
    """Positions (n, 3), and the extra inputs (n, 1) or None."""
    if tracker_name == "own-tracker":
        hits = first_event("toy.parquet", ["x", "y", "z", "time"])
        return hits[:, :3], hits[:, 3:]
    return first_event("hits.parquet", "xyz"), None


def find_tracks(name):
    labels, probability = gyrotrack.Tracker.load(model(name), "cpu").find_with_probability(*hits_for(name))
    return {"labels": labels, "probability": probability}


def fit_tracks(name, labels):
    return gyrotrack.Tracker.load(model(name), "cpu").fit(hits_for(name)[0], labels)


def find_vertices(fits):
    found = gyrotrack.Vertexer.load(device="cpu").find(fits)
    return {name: getattr(found, name) for name in ("position", "covariance", "sum_pt2", "vertex", "in_fit")}


def tag_jets(name):
    tagger = gyrotrack.Tagger.load(model(name))
    jets = ak.from_parquet(STORED / "inputs/jets.parquet")
    embedded = embed_jets(tagger, jets[:EMBEDDED_JETS])
    columns = {field: ak.ravel(embedded[field]).to_numpy() for field in ("jet_x0", "part_x0", "part_index")}
    return {"scores": tagger.predict(jets), "classes": np.array(tagger.classes), **columns}


def find_clusters(name):
    clusterer = gyrotrack.Clusterer.load(model(name), "cpu")
    points = np.load(STORED / "inputs/clouds.npz")[name]
    labels, probability = clusterer.find_with_probability(points)
    return {"labels": labels, "probability": probability}
