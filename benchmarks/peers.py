"""The trackers beside ACTS's CKF, and under HEPTv2's and acorn's conditions. `docs/benchmarks.md` has the method."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import acts_ckf
from benchmarks.acts_ckf import Pass, Tuning
from benchmarks.measure import print_table
from benchmarks.tracks_bench import FULL, PIXEL_LABELS, Bench, Rows, parser_for, simulated_files
from gyrotrack import Tracker
from gyrotrack.hypertrack.score import tally
from gyrotrack.tracking.simulation.fatras import Fatras
from gyrotrack.tracking.simulation.samples import Conditions

MODELS = ("fast", "accurate", "thorough")
PIXEL_VOLUMES = (7, 8, 9)
MIN_PT_GEV = 0.9
MIN_HITS = 3  # of a track, and the layers of a particle
MAX_ETA = 4.0
TUNING_SEED = 3027
TUNING_WEDGE_RAD = 1.6  # a quarter of the event, as dense as the whole
LEAST_GAIN = 0.001  # in score, for which a change is kept
PASSES = Tuning().passes
# Tried in this order, each on top of the changes that were kept.
TRIALS: list[dict[str, Any]] = [
    {"chi2": 30},
    {"chi2": 8},
    {"error_factor": 2},
    {"seeds_per_hit": 3},
    {"seed_sigmas": 6},
    {"seed_steps_mm": (4, 160)},
    {"seed_steps_mm": (1.5, 160)},
    {"middle_radii_mm": (25, 180)},
    {"holes": 1},
    {"holes": 4},
    {"shared_hits": 1},
    {"branches": 2},
    {"passes": (*PASSES, Pass(0.15, 5, 4))},
    {"passes": (Pass(0.6, 1, 9), Pass(0.25, 1, 9), Pass(0.12, 3, 7), Pass(0.12, 3, 4))},
    {"passes": (Pass(0.9, 1, 10), Pass(0.4, 1, 9), Pass(0.2, 2, 8), Pass(0.1, 4, 6), Pass(0.1, 4, 4))},
    {"passes": (Pass(0.6, 1, 6), Pass(0.25, 2, 6), Pass(0.12, 5, 5), Pass(0.1, 5, 4))},
    {
        "passes": (
            Pass(0.9, 0.5, 7),
            Pass(0.4, 1, 7),
            Pass(0.2, 2, 6),
            Pass(0.1, 4, 5),
            Pass(0.1, 10, 4),
            Pass(0.2, 1, 3),
        )
    },
    {"seed_volumes": (7, 8, 9, 12, 13, 14), "middle_radii_mm": (36, 270)},
    {"seeds_per_hit": 8},
    {"seed_sigmas": 2},
    {"error_factor": 4},
    {"chi2": 22},
    {"shared_hits": 2},
]
# What `--tune` ends with.
TUNED = Tuning((*PASSES, Pass(0.15, 5, 4)), error_factor=2, seeds_per_hit=3, shared_hits=2)


def stiff_particle_figures(hits: pd.DataFrame, particles: pd.DataFrame, labels: np.ndarray) -> list[float]:
    """HEPTv2's efficiency, particle count and fake rate, for pixel `hits` with their `particle_id`.

    A track belongs to the particle, or the noise, that has most of its hits. It counts only if that particle does.
    """
    particles = particles.set_index("particle_id")
    pt = np.hypot(particles["px"], particles["py"])
    layers = hits.drop_duplicates(["particle_id", "volume_id", "layer_id"])["particle_id"].value_counts()
    stiff = particles.index[(pt >= MIN_PT_GEV) & (np.abs(particles["pz"]) < np.sinh(MAX_ETA) * pt)]
    counted = stiff.intersection(layers.index[layers >= MIN_HITS])

    shared = hits.assign(track=labels)[labels >= 0].value_counts(["track", "particle_id"]).reset_index()
    shared["size"] = shared.groupby("track")["count"].transform("sum")
    tracks = shared.drop_duplicates("track").query(f"size >= {MIN_HITS}")
    tracks = tracks[tracks["particle_id"].isin(counted)]
    is_pure = 2 * tracks["count"] > tracks["size"]
    is_whole = 2 * tracks["count"] > tracks["particle_id"].map(hits["particle_id"].value_counts())
    return [(is_pure & is_whole).sum() / len(counted), len(counted), 1 - is_pure.mean()]


def timed(function, *arguments) -> tuple[np.ndarray, float]:
    start = process_time()
    return function(*arguments), process_time() - start


def tuning(bench: Bench, fatras: Fatras) -> Rows:
    """On the particles that set out into a wedge of a simulated event, and the noise there."""
    (file,) = simulated_files(bench.options.cache / "ckf-tuning", range(1), Conditions(seed=TUNING_SEED))
    hits, truth, particles = (
        pd.read_csv(str(file).replace("-hits", part)) for part in ("-hits", "-truth", "-particles")
    )
    event = hits.merge(truth, on="hit_id").merge(particles, on="particle_id", how="left")
    azimuth = np.arctan2(event["py"].fillna(event["y"]), event["px"].fillna(event["x"]))
    event = event[azimuth.abs() < TUNING_WEDGE_RAD / 2].reset_index(drop=True)
    table = acts_ckf.measurements(fatras, event, None)
    best, best_score = Tuning(), 0.0
    for change in ({}, *TRIALS):
        trial = best._replace(**change)
        labels, cpu = timed(acts_ckf.find, fatras, table, trial)
        score = tally(event["particle_id"].to_numpy(), event["weight"].to_numpy(), labels).score
        if is_kept := score > best_score + LEAST_GAIN:
            best, best_score = trial, score
        yield [str(change), f"{score:.4f}", f"{cpu:.1f} s", "kept" * is_kept]
    yield [str(best), f"{best_score:.4f}", "", ""]


def public(bench: Bench, fatras: Fatras) -> Rows:
    data = bench.options.data
    hits = pd.read_csv(data / FULL)
    particles = pd.read_csv(data / FULL.replace("-hits", "-particles"))
    pixels = hits["volume_id"].isin(PIXEL_VOLUMES).to_numpy()
    labelled = hits[pixels].reset_index(drop=True).reset_index().merge(pd.read_csv(data / PIXEL_LABELS))
    xyz = hits[["x", "y", "z"]].to_numpy()

    def row(name: str, labels: np.ndarray, cpu: float) -> list[str]:
        labels = labels[labelled["index"]]
        score = tally(labelled["particle_id"].to_numpy(), labelled["weight"].to_numpy(), labels).score
        efficiency, counted, fakes = stiff_particle_figures(labelled, particles, labels)
        return [name, f"{score:.4f}", f"{efficiency:.4f} of {counted:,}", f"{fakes:.4f}", f"{cpu:.2f} s"]

    for model in bench.options.models:
        tracker = Tracker.load(model, "cpu", threads=1)
        tracker.find(xyz)
        yield row(f"`{model}`, pixel hits only", *timed(tracker.find, xyz[pixels]))
        labels, cpu = timed(tracker.find, xyz)
        yield row(f"`{model}`, all hits", labels[pixels], cpu)
    table = acts_ckf.measurements(fatras, hits, data / "detectors.csv.gz")
    labels, cpu = timed(acts_ckf.find, fatras, table, TUNED)
    yield row("ACTS's CKF, all hits", labels[pixels], cpu)


def main(argv: list[str]) -> None:
    parser = parser_for("peers", __doc__)
    parser.add_argument("--models", nargs="*", default=MODELS)
    parser.add_argument("--tune", action="store_true", help="try the CKF's settings on a simulated event")
    options = parser.parse_args(argv)
    with TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        fatras = Fatras()
        if options.tune:
            print_table(["CKF", "Score", "CPU time", ""], tuning(bench, fatras))
        if options.data:
            print_table(
                ["Finder", "Pixel score", "Efficiency", "Fake rate", "CPU time"], public(bench, fatras)
            )
