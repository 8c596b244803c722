"""The PM-Transformer against the paper's PM-MLP and against published taggers, on the same jets and epochs."""

import json
import time
from functools import partial
from itertools import product

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.stats import rankdata

from benchmarks.jets_peer_models import PEERS
from benchmarks.jets_runs import CLASSES, our_scores, peer_scores, train_ours, train_peer
from benchmarks.measure import print_table
from gyrotrack.io.jets import jet_sources
from gyrotrack.jets import TaggerSettings, score_jets
from gyrotrack.jets.analysis.metrics import signal_ratio
from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.fused.model import fuse
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.scan.comparison import SeedResults, gap_and_margin
from gyrotrack.jets.settings import Split
from gyrotrack.jets.training.gathering import LabelledFiles, gather_sample
from gyrotrack.jets.training.sample import TEST, TRAINING, VALIDATION
from gyrotrack.kernels.threads import use_threads
from gyrotrack.reports.style import plot_style

TRAINING_JETS, EPOCHS, SEEDS = (
    20_000,
    12,
    3,
)  # of each class: what one core can bring a peer to convergence on
PAPER_EPOCHS = (EPOCHS, 240)  # the paper's rate and batch are made for far more steps, so it also gets those
PAPER_GEOMETRIES = ("R32", "H32")  # its largest, and in our study its best
TRANSFORMERS = (
    ("H5xH5", "H4"),
    ("H5xH5", "R4"),
    ("R5xR5", "H4"),
    ("R5xR5", "R4"),
)  # the preset first, flat last
SIGNALS = CLASSES[1:]
TIMED_JETS = 1024  # of each class


def compare(file, folder, peer_seeds):
    """Train what `folder` does not hold yet, print the tables, and draw the learning curves there."""
    preset, paper = (TaggerSettings.choose(name, seeds=SEEDS) for name in ("transformer", "paper"))
    split, sources = Split(max_training=TRAINING_JETS), LabelledFiles(jet_sources(file))
    sample = gather_sample(sources, CLASSES, preset.inputs, split, folder / "jets")
    ours = {(each := preset.on(*names)).architecture.name: each for names in TRANSFORMERS}

    def missing(name, seed=SEEDS - 1):
        return not (folder / f"{name}-{seed}.json").exists()

    for name in filter(missing, ours):
        train_ours(folder, name, ours[name], sample, CLASSES, EPOCHS)
    papers, short = [], gather_sample(sources, CLASSES, paper.inputs, split, folder / "paper-jets")
    for signal, geometry, epochs in product(SIGNALS, PAPER_GEOMETRIES, PAPER_EPOCHS):
        papers.append(f"paper {geometry}, {epochs} epochs, {signal}")
        if missing(papers[-1]):
            train_ours(folder, papers[-1], paper.on(geometry), short, [CLASSES[0], signal], epochs)
    for seed, name in product(range(peer_seeds), PEERS):
        if missing(name, seed):
            train_peer(folder, name, seed, sample, EPOCHS)

    runs = {name: _load(folder, name) for name in (*ours, *PEERS, *papers)}
    times, first, flat = _microseconds(sample, ours), *(list(ours)[i] for i in (0, -1))
    figures = [f"{figure}, {signal}" for figure in ("AUC", "Rejection") for signal in SIGNALS]
    rows = ([name, *_cost(runs[name], times[name]), *_quality(runs[name])] for name in (*ours, *PEERS))
    print_table(["Model", "Seeds", "Parameters", "µs a jet", *figures], rows)
    pairs = [(first, name) for name in PEERS] + [(name, flat) for name in ours if name != flat]
    rows = ([f"{a} less {b}", *(_gap(runs[a], runs[b], s) for s in SIGNALS)] for a, b in pairs)
    print_table(["Difference in AUC, with its 95% margin", *SIGNALS], rows)
    best = ([name, *_quality([min(runs[name], key=lambda run: run[VALIDATION][-1])])] for name in papers)
    print_table(["The best seed on validation jets", "AUC", "Rejection"], best)
    with plot_style():
        _curves({name: runs[name] for name in (first, flat, *PEERS)}).savefig(
            folder / "learning-curves.png", dpi=80
        )


def _load(folder, name):
    files = sorted(folder.glob(f"{name}-[0-9].json"))
    runs = [json.loads(file.read_text()) | {"scores": np.load(file.with_suffix(".npy"))} for file in files]
    for run in runs:
        run["labels"] = np.arange(len(run["classes"])).repeat(len(run["scores"]) // len(run["classes"]))
    return runs


def _cost(runs, microseconds):
    return str(len(runs)), f"{runs[0]['parameters']:,}", f"{microseconds:.0f}"


def _quality(runs):
    """The mean over the seeds, and their standard deviation."""
    found = [score_jets(run["scores"], run["labels"], run["classes"]) for run in runs]
    for kind, digits in (
        (("auc_", 4), ("rejection", 0)) if len(runs[0]["classes"]) > 2 else (("auc", 4), ("rej", 0))
    ):
        for values in (
            [each[name] for each in found]
            for name in found[0]
            if name.startswith(kind) and "error" not in name
        ):
            spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
            yield f"{np.mean(values):.{digits}f}{spread}"


def _placements(run, signal):
    """For each signal and background jet, the share of the other class that it is rightly ordered against."""
    label = CLASSES.index(signal)
    ratio = signal_ratio(run["scores"], label, 0)
    own, other = ratio[run["labels"] == label], ratio[run["labels"] == 0]
    below = (rankdata(np.r_[own, other]) - np.r_[rankdata(own), rankdata(other)]) / len(own)
    return np.r_[below[: len(own)], 1 - below[len(own) :]]


def _gap(first, second, signal):
    """With the seeds' spread, and DeLong's error for the same test jets, which is twice that of a mean."""

    def entrant(runs):
        placements = np.array([_placements(run, signal) for run in runs])
        return SeedResults(placements.mean(1), placements.mean(1), 2 * placements.mean(0))

    return "{:+.4f} ± {:.4f}".format(*gap_and_margin(entrant(first), entrant(second)))


def _microseconds(sample, ours):
    """Processor time from features to scores on one thread. A peer's is the better of float32 and bfloat16."""
    parts = [sample.read(name, TEST, 0, TIMED_JETS) for name in CLASSES]
    clouds = PaddedJets(
        torch.cat([part.features for part in parts]), torch.cat([part.counts for part in parts])
    )

    def timed(predict, halved=False):
        times = []
        for _ in range(3):
            with use_threads(1), torch.no_grad(), torch.autocast("cpu", enabled=halved):
                start = time.process_time()
                predict(clouds)
                times.append(time.process_time() - start)
        return 1e6 * min(times) / len(clouds)

    networks = {name: build_network(s.architecture, sample.inputs, len(CLASSES)) for name, s in ours.items()}
    peers = {name: partial(peer_scores, kind(sample.inputs, len(CLASSES))) for name, kind in PEERS.items()}
    found = {name: timed(partial(our_scores, fuse(network))) for name, network in networks.items()}
    return found | {name: min(timed(predict), timed(predict, True)) for name, predict in peers.items()}


def _curves(models):
    figure = Figure((13, 3.4))
    for axes, (name, runs) in zip(figure.subplots(1, len(models), sharey=True), models.items(), strict=True):
        for run, (part, style) in product(runs, ((TRAINING, "C0--"), (VALIDATION, "C1-"))):
            epochs = np.linspace(0, EPOCHS, len(run[part]) + 1)[1:]
            axes.plot(epochs, run[part], style, linewidth=1, label=part if run is runs[0] else None)
        axes.set(xlabel="epoch", ylim=(0.12, 0.3))
        axes.set_title(name, fontsize=12)
        axes.grid()
    figure.axes[0].set_ylabel("cross-entropy")
    figure.axes[0].legend(loc="lower left")
    return figure
