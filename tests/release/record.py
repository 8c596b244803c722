"""Writes `stored/`: inputs, tiny models and results, and what release 0.1.0 answers for them.

Run it on commit da4d58b, with the `simulate` extra, and never on later code:

    git worktree add ../release da4d58b
    PYTHONPATH=../release/src:../release/tests:tests python tests/release/record.py

Each of the four parts of `stored/` is made only if it is missing.
"""

import contextlib
import io
import json
import os
import runpy
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from release import questions
from release.questions import STORED
from toy_clouds import TINY, rays
from toy_detector import toy_event, toy_particles

import gyrotrack
from gyrotrack.cli.main import main
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.core.settings import PRESETS, load_preset
from gyrotrack.jets import TaggerSettings
from gyrotrack.tracking.settings import TrackerSettings
from gyrotrack.tracking.vertices.vertexer import as_cloud, checked_tracks, select

TOY_FIELD_TESLA = -3.0
TOY_TRACKER = """
[training]
samples = 60000
filters = {steps = 120, batch = 256}
gnn = {steps = 80, batch = 1000}
transformer = {steps = 120, batch = 32}
detector = {steps = 50, batch = 64, learning_rate = 0.3}
errors = {steps = 200, batch = 256}
[[rounds]]
cells = 80
transformer = {width = 16, hidden = 16, blocks = 1}
"""


def run(line):
    """What `gyrotrack <line>` prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            main(line.split())
        except SystemExit as stop:
            assert not stop.code, line
    return printed.getvalue()


def write(file, events):
    """One table of `events`, each a dict of columns."""
    tables = [pa.table(event) for event in events]
    numbers = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    table = pa.concat_tables(tables).append_column("event_id", [numbers])
    narrow = [
        field.with_type(pa.float32()) if field.type == pa.float64() else field for field in table.schema
    ]
    pq.write_table(table.cast(pa.schema(narrow)), file, compression="zstd")


def toy_hits(seed):
    """An event of the toy detector with its truth. Each particle has a time in ns, which its hits share."""
    xyz, particle = toy_event(seed)
    rng = np.random.default_rng(seed)
    time = np.where(particle > 0, rng.normal(25, 1, 121)[particle], rng.normal(25, 1, len(xyz)))
    truth = {name: column[particle] for name, column in toy_particles(seed, TOY_FIELD_TESLA).items()}
    measured = dict(zip("xyz", xyz.T, strict=True)) | {"time": rng.normal(time, 0.03)}
    return measured | truth | {"particle_id": particle}


def toy_cloud(seed):
    points, label = rays(np.random.default_rng(seed))
    return {"x": points[:, 0], "y": points[:, 1], "label": label}


def inputs(folder):
    event = pq.read_table(PRESETS / "tracks/demo.parquet")
    write(folder / "hits.parquet", [{name: event[name] for name in "xyz"}])
    write(folder / "toy.parquet", map(toy_hits, (1000, 1001)))
    write(folder / "rays.parquet", map(toy_cloud, (1000, 1001)))
    jets = pq.read_table(PRESETS / "jets/demo.parquet")
    pq.write_table(jets.take(np.arange(0, len(jets), 5)), folder / "jets.parquet", compression="zstd")

    clouds = {"own-clusterer": questions.first_event("rays.parquet", "xy")}
    xyz = questions.first_event("hits.parquet", "xyz")
    particle = event["particle_id"].to_numpy()
    clouds["tracks"] = xyz[np.isin(particle, np.unique(particle)[1::4])]
    for name in ("calorimeter", "vertices", "decays"):
        run(f"clusters simulate {name} -o {name}.parquet --events 1 --seed 11")
        table = pq.read_table(f"{name}.parquet")
        clouds[name] = np.column_stack([table[column] for column in gyrotrack.Clusterer.load(name).columns])
    tracks = checked_tracks(questions.fit_tracks("fast", questions.find_tracks("fast")["labels"]))
    clouds["collisions"] = as_cloud(tracks)[select(tracks)[1]].astype(np.float32)
    np.savez_compressed(folder / "clouds.npz", **clouds)


def models(folder):
    write("toy.parquet", map(toy_hits, range(24)))
    write("rays.parquet", map(toy_cloud, range(40)))
    shutil.copy(PRESETS / "jets/demo.parquet", "jets.parquet")
    Path("tracker.toml").write_text(TOY_TRACKER)
    Path("clusterer.toml").write_text(TINY)
    run(f"tracks train toy.parquet -o {folder}/own-tracker --preset tracker.toml --inputs time")
    clusterer = "--preset clusterer.toml --coordinates x,y --rotation x,y"
    run(f"clusters train rays.parquet -o {folder}/own-clusterer {clusterer}")
    for card in (PRESETS / "jets").glob("*/model.json"):  # later versions ship other taggers
        shutil.copytree(card.parent, f"{folder}/{card.parent.name}")
    tagger = "jets train jets.parquet --seeds 2 --steps 40"
    run(f"{tagger} -o {folder}/own-mlp --geometry H4xS2xR2 --jet-geometry H2")
    run(f"{tagger} -o {folder}/own-transformer --signal Tbqq --preset transformer --particles 16")


def results(folder):
    for part in ("inputs", "models"):
        shutil.copytree(STORED / part, part)
    for suffix in ("csv", "parquet", "root"):
        run(f"tracks find inputs/toy.parquet -o {folder}/tracks.{suffix} --model models/own-tracker")
        run(f"jets tag inputs/jets.parquet -o {folder}/scores.{suffix} --model top")
        run(f"clusters find inputs/rays.parquet -o {folder}/clusters.{suffix} --model models/own-clusterer")
    run(
        f"tracks fit inputs/toy.parquet {folder}/tracks.csv -o {folder}/fits.parquet --model models/own-tracker"
    )
    run(f"tracks vertices {folder}/fits.parquet -o {folder}/vertices.csv")
    shutil.copy(PRESETS / "jets/demo.parquet", "jets.parquet")
    run(f"jets scan jets.parquet -o {folder}/scan --signal Tbqq --geometries R2,H2 --seeds 2 --steps 40")
    figures = {
        "tracks": run(f"tracks score inputs/toy.parquet {folder}/tracks.csv --json"),
        "scores": run(f"jets score inputs/jets.parquet {folder}/scores.csv --json"),
        "clusters": run(f"clusters score inputs/rays.parquet {folder}/clusters.csv --json"),
    }
    (folder / "figures.json").write_text(json.dumps({k: json.loads(v) for k, v in figures.items()}, indent=1))


def answers(folder):
    def keep(name, arrays):
        narrow = {k: v.astype(np.float32) if v.dtype == np.float64 else v for k, v in arrays.items()}
        np.savez_compressed(folder / f"{name}.npz", **narrow)

    for name in questions.TRACKERS:
        found = questions.find_tracks(name)
        keep(f"find-{name}", found)
        fits = questions.fit_tracks(name, found["labels"])
        chosen = np.linspace(0, len(fits["track_id"]) - 1, questions.FITTED_TRACKS).astype(int)
        keep(f"fit-{name}", {column: values[chosen] for column, values in fits.items()})
        if name != "own-tracker":
            keep(f"vertices-{name}", questions.find_vertices(fits))
    for name in questions.TAGGERS:
        keep(f"tag-{name}", questions.tag_jets(name))
    for name in questions.CLUSTERERS:
        keep(f"cluster-{name}", questions.find_clusters(name))
    (folder / "interface.json").write_text(json.dumps({"commands": commands(), "presets": presets()}))


def commands():
    """Each command's options, and the number of its arguments."""
    listed = runpy.run_path(Path(gyrotrack.__file__).parents[2] / "docs/write_commands.py")["commands"]()
    found = {}
    for name, command in listed:
        options = [p for p in command.params if p.param_type_name == "option"]
        found[name.removeprefix("gyrotrack ")] = {
            "options": [word for option in options for word in option.opts + option.secondary_opts],
            "required": [option.opts[0] for option in options if option.required],
            "arguments": len(command.params) - len(options),
        }
    return found


def presets():
    """Every shipped preset, with each key that it could have."""
    kinds = {"tracks": TrackerSettings, "jets": TaggerSettings, "clusters": ClustererSettings}
    return {
        f"{job}/{file.stem}": msgspec.to_builtins(load_preset(job, file.stem, kind))
        for job, kind in kinds.items()
        for file in sorted((PRESETS / job).glob("*.toml"))
    }


if __name__ == "__main__":
    if not Path(gyrotrack.__file__).with_name("training").joinpath("team.py").exists():
        sys.exit(f"{gyrotrack.__file__} is not commit da4d58b; see the top of this script")
    os.environ["OMP_NUM_THREADS"] = "1"  # so that the scan stays in this process
    for part in (inputs, models, results, answers):
        folder = STORED / part.__name__
        if not folder.exists():
            folder.mkdir(parents=True)
            with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                Path("out").symlink_to(folder)  # so that no file names this machine's folders
                part(Path("out"))
