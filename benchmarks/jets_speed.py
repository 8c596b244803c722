"""Jet tagging's speed, each figure beside its peer's in the same run."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import geoopt
import numpy as np
import pyarrow.parquet as pq
import torch

from benchmarks.jets_geoopt import GeooptPMMLP
from gyrotrack.geometry import gromov_delta
from gyrotrack.io.jets import jet_sources
from gyrotrack.jets import Tagger, TaggerSettings, measure_delta, simulate_jets, tag_files
from gyrotrack.jets.networks.fused.blocks import pack
from gyrotrack.jets.networks.fused.mlp import FusedPMMLP
from gyrotrack.jets.networks.fused.model import fuse
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.simulation.samples import ROW_GROUP_JETS, parquet_encoding
from gyrotrack.jets.training.gathering import LabelledFiles, gather_sample
from gyrotrack.jets.training.sample import TRAINING
from gyrotrack.jets.training.stack import TrainingRun, train_stack
from gyrotrack.jets.training.training_set import TrainingSet
from gyrotrack.kernels.threads import use_threads
from gyrotrack.training.hooks import Hook

CLASSES = ["QCD", "H4q"]
SEEDS, BATCH = 10, 1024
WARM_UP, LAP, LAPS = 10, 10, 9  # steps before the clock starts, steps between readings, and readings


def now(device):
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def median_seconds(work, device, repeats=15, warm_up=3):
    times = []
    for _ in range(warm_up + repeats):
        start = now(device)
        work()
        times.append(now(device) - start)
    return statistics.median(times[warm_up:])


class StepClock(Hook):
    """Times the steps of the real training loop, and ends it early."""

    def __init__(self, device):
        self.device = device
        self.readings = []

    def after_step(self, step, loss):
        if step >= WARM_UP and step % LAP == 0:
            self.readings.append(now(self.device))
        return len(self.readings) > LAPS

    @property
    def seconds(self):
        return float(np.median(np.diff(self.readings))) / LAP


def sample_file(scratch):
    """Simulated jets for the timings, made on first use. Needs the `simulate` extra."""
    if not (file := scratch / "sample.parquet").exists():
        simulate_jets(file, ["QCD", "H4q", "Tbqq"], 4000, seed=3)
    return file


def against_geoopt(file, geometry, device):
    """Our seconds and geoopt's, per model and in float32: for a "training step", and on a CPU for "inference"."""
    paper, clock = TaggerSettings.choose("paper", geometry=geometry, seeds=SEEDS), StepClock(device)
    with TemporaryDirectory() as scratch:
        sample = gather_sample(
            LabelledFiles(jet_sources(file)), CLASSES, paper.inputs, paper.split, Path(scratch, "sample")
        )
        clouds = sample.read(CLASSES[1], TRAINING, 0, BATCH)
        model = build_network(paper.architecture, paper.inputs, len(CLASSES), range(SEEDS)).to(device)
        train_stack(fuse(model), TrainingSet(sample, CLASSES), paper.schedule, TrainingRun(), [clock])
    features, labels = clouds.features.to(device), torch.arange(BATCH, device=device) % 2
    peer = GeooptPMMLP(model).to(device)
    optimizer = geoopt.optim.RiemannianAdam(peer.parameters(), 1e-3, (0.9, 0.98), weight_decay=5e-4)

    def peer_step():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(peer(features), labels).backward()
        optimizer.step()

    found = {"training step": (clock.seconds / SEEDS, median_seconds(peer_step, device, warm_up=6))}
    if device.type == "cpu":
        with torch.no_grad():
            theirs, fused, rows = (
                median_seconds(lambda: peer(features), device),
                FusedPMMLP(model),
                torch.arange(BATCH),
            )
            with use_threads(None, torch_count=1):
                found["inference"] = (
                    median_seconds(lambda: fused(pack(clouds, rows)), device, 50, 20) / SEEDS,
                    theirs,
                )
    return found


def tiled(file, jets, scratch):
    """A file of `jets` jets, made by repeating `file`, and written as `jets simulate` writes."""
    table, large = pq.read_table(file), scratch / f"{jets}.parquet"
    if not large.exists():
        with pq.ParquetWriter(large, table.schema, **parquet_encoding(table)) as writer:
            for start in range(0, jets, len(table)):
                writer.write_table(table.slice(0, jets - start), ROW_GROUP_JETS)
    return large


def tagging(sample, scratch, jets=1_000_000, model="top"):
    """Our seconds and those of pyarrow reading the same columns: "in a warm process", and "in a new process"."""
    file = tiled(sample, jets, scratch)
    tagger, output, cpu = Tagger.load(model), scratch / "scores.parquet", torch.device("cpu")
    branches = tagger.card.inputs.branches
    read = median_seconds(lambda: pq.read_table(file, columns=branches), cpu, 3, 1)
    ours = median_seconds(lambda: tag_files(tagger, file, output, overwrite=True), cpu, 3, 1)
    warm = ours, read

    def whole(*arguments):
        command = [sys.executable, *arguments]
        return median_seconds(lambda: subprocess.run(command, check=True, capture_output=True), cpu, 3, 0)

    reader = "import sys, pyarrow.parquet as pq; pq.read_table(sys.argv[1], columns=sys.argv[2:])"
    ours = whole("-m", "gyrotrack", "jets", "tag", file, "-o", output, "--model", model, "--overwrite")
    return {"in a warm process": warm, "in a new process": (ours, whole("-c", reader, file, *branches))}


def delta_rates(file):
    """Jets a second for the exact δ of 20 particles: alone, and from the file to each class's mean."""
    points, cpu = torch.randn(50_000, 20, 4, generator=torch.Generator().manual_seed(0)), torch.device("cpu")
    jets = pq.read_metadata(file).num_rows
    return {
        "gromov_delta": len(points) / median_seconds(lambda: gromov_delta(points), cpu, 3, 1),
        "measure_delta, from Parquet": jets
        / median_seconds(lambda: measure_delta(file, jets=jets), cpu, 3, 1),
    }
