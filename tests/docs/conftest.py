"""Small stand-ins for the files and variables that the examples in the manual and in the docstrings name."""

import inspect
import pkgutil
import shutil

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import uproot
from toy_clouds import rays

import gyrotrack
from gyrotrack import jets
from gyrotrack.cli.main import main
from gyrotrack.io.hits import read_hits, read_labelled
from gyrotrack.tracking.demo import EVENT
from gyrotrack.training import loop

STEPS = 25  # of each training, spread over its whole schedule
TRAINERS = (
    "Clusterer.fit",
    "Tracker.train",
    "adapt_tracker",
    "jets.train_tagger",
    "train_clusterer",
    "train_cluster_tasks",
    "train_tracker",
    "train_vertexer",
)
CLOUDS = [rays(np.random.default_rng(seed)) for seed in range(12)]


def run(line):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    assert not stop.value.code, line


def few_steps(first, stop, processes):
    """Stands for `range` in the loop. Other processes would not skip steps, so then this one must not either."""
    return range(first, stop, processes if processes > 1 else max(1, stop // STEPS))


@pytest.fixture(scope="session")
def example_files(tmp_path_factory):
    """A folder of inputs, and of the results for its `events`."""
    pytest.importorskip("acts")
    pytest.importorskip("pythia8mc")
    folder = tmp_path_factory.mktemp("examples")
    jets.simulate_jets(folder / "jets.parquet", ["QCD", "H4q", "Tbqq"], 200, workers=1)
    run(f"tracks simulate -o {folder}/events --events 6 --pileup 5 --seed 1")
    run(f"tracks find {folder}/events -o {folder}/tracks.csv --model fast --fit")

    (folder / "week").mkdir()
    shutil.copy(EVENT, folder / "week/event1.parquet")
    (hits,) = read_hits(EVENT)
    x_cm, y_cm, z_cm = hits.xyz.T / 10
    with uproot.recreate(folder / "run7.root") as file:
        file["hits"] = {"hit_x": x_cm, "hit_y": y_cm, "hit_z": z_cm, "evt": np.zeros(len(x_cm), int)}

    tables = [
        pa.table({"event_id": np.full(len(label), number), "x": xy[:, 0], "y": xy[:, 1], "label": label})
        for number, (xy, label) in enumerate(CLOUDS)
    ]
    pq.write_table(pa.concat_tables(tables), folder / "clouds.parquet")
    return folder


@pytest.fixture
def stand_ins(example_files, tmp_path, monkeypatch):
    """A function that copies the named files to the working folder, and returns the examples' variables.

    Each training is cut to a few steps, and forced to hand over what little it has learned.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that scans stay in this process
    monkeypatch.setattr(loop, "range", few_steps, raising=False)
    monkeypatch.setattr("gyrotrack.tracking.training.fit.MAX_BIAS", 0.2)
    for name in TRAINERS:
        trainer = inspect.unwrap(pkgutil.resolve_name(f"gyrotrack.{name}"))
        monkeypatch.setitem(trainer.__kwdefaults__, "force", True)

    def provide(names):
        for source in (file for name in names for file in example_files.glob(f"{name}*")):  # with provenance
            copy = shutil.copytree if source.is_dir() else shutil.copy2
            copy(source, source.name)
        clouds, labels = map(list, zip(*CLOUDS, strict=True))
        files = sorted(example_files.glob("events/*-hits.csv"))
        labelled = [event for file in files for event in read_labelled(file)]
        return {
            "events": [hits.xyz for hits, _ in labelled],
            "particle_ids": [truth.particle_id for _, truth in labelled],
            "gyrotrack": gyrotrack,
            "np": np,
            "torch": torch,
            "xyz": next(iter(read_hits(EVENT))).xyz,
            "tracker": gyrotrack.Tracker.load("fast"),
            "tagger": gyrotrack.Tagger.load("top"),
            "jets": ak.from_parquet(example_files / "jets.parquet"),
            "clouds": clouds,
            "labels": labels,
            "truths": labels,
            "points": clouds[0],
        }

    return provide
