"""The trackers beside ACTS's CKF, and under HEPTv2's and acorn's conditions. `docs/benchmarks.md` has the method."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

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
# One change at a time from `Tuning`'s defaults.
TRIALS = {
    "defaults": Tuning(),
    "χ² 30": Tuning(chi2=30),
    "errors × 2": Tuning(error_factor=2),
    "3 seeds a hit": Tuning(seeds_per_hit=3),
    "a last pass from 4 hits": Tuning((*Tuning().passes, Pass(0.15, 10, 4))),
}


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
    (file,) = simulated_files(bench.options.cache / "ckf-tuning", range(1), Conditions(seed=TUNING_SEED))
    table = acts_ckf.measurements(fatras, pd.read_csv(file), None)
    truth = pd.read_csv(str(file).replace("-hits", "-truth"))
    for name, trial in TRIALS.items():
        labels, cpu = timed(acts_ckf.find, fatras, table, trial)
        score = tally(truth["particle_id"].to_numpy(), truth["weight"].to_numpy(), labels).score
        yield [name, f"{score:.4f}", f"{cpu:.1f} s"]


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
    labels, cpu = timed(acts_ckf.find, fatras, table, Tuning())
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
            print_table(["CKF", "Score", "CPU time"], tuning(bench, fatras))
        if options.data:
            print_table(
                ["Finder", "Pixel score", "Efficiency", "Fake rate", "CPU time"], public(bench, fatras)
            )
