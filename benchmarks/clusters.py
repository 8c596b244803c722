"""HyperTrack on tracks and on four other applications. `docs/clusters-benchmarks.md` has the method."""

import argparse
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from benchmarks import (
    clusters_anomalies,
    clusters_clue,
    clusters_detectors,
    clusters_properties,
    clusters_speed,
    clusters_tasks,
)
from benchmarks.clusters_tasks import mean_and_error
from benchmarks.measure import print_table
from gyrotrack import Clusterer, train_clusterer
from gyrotrack.applications.catalogue import APPLICATIONS, application, tune_baseline
from gyrotrack.applications.jobs import simulate_clouds
from gyrotrack.clustering.evaluation import thinned
from gyrotrack.clustering.graph.inputs import ColumnScaling, canonical_order
from gyrotrack.clustering.jobs import read_examples
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import JOB, ClustererSettings
from gyrotrack.clustering.training.batches import CloudSplit
from gyrotrack.clustering.training.train import CloudSplits, fit_graph, new_trainer, tuned_model
from gyrotrack.clustering.training.trainer import run_trainers
from gyrotrack.clustering.training.voxels import measure
from gyrotrack.core.progress import SILENT
from gyrotrack.core.settings import load_preset
from gyrotrack.hypertrack.score import summarise
from gyrotrack.io.clouds import Layout
from gyrotrack.tracking.simulation.jobs import simulate_events
from gyrotrack.tracking.simulation.samples import Conditions

SEED = 2027  # kept for this report: no model was trained or tuned on its events
SLIDES = Path(__file__).with_name("clusters_slides.toml")
SAMPLES = {
    "training-slides": (80, Conditions(dead_modules=0.01, seed=102)),
    "training-55": (40, Conditions(dead_modules=0.01, seed=102)),
    "training-5.5": (40, Conditions(beam_length_mm=5.5, seed=108)),
    "test-55": (10, Conditions(seed=SEED)),
    "test-5.5": (10, Conditions(beam_length_mm=5.5, seed=SEED)),
    "pileup-2": (40, Conditions(pileup=2, seed=SEED)),
    "pileup-200": (4, Conditions(seed=SEED)),
    "pileup-20": (10, Conditions(pileup=20, seed=SEED)),
}
TEST_EVENTS = {"calorimeter": 400, "particle-flow": 600, "vertices": 400, "decays": 1000}
TUNING_EVENTS = 200
FLOW_TUNING_EVENTS = 300
TASK_EVENTS = {"calorimeter": 400, "vertices": 100}  # `decays` is made from `shared`
SHOWER_TRAINING_EVENTS = 600
SHOWER_STEPS = 1000
TRANSFER_EVENTS = 100
DRAWS = {2: 100, 20: 10, 100: 1}  # thinned events at each pile-up
ESTIMATORS = {"voxels": {}, "voxels, then neural": {"cells": (512,), "neural": True, "neural_steps": 3000}}
GEOMETRIES, GEOMETRY_STEPS, GEOMETRY_SEEDS = ("", "R16", "H16", "H8xS8"), 400, 2
Rows = Iterator[list[str]]


def preset(name: str | Path) -> ClustererSettings:
    return load_preset(JOB, name, ClustererSettings)


class Bench:
    """Events are made on first use, and kept in the cache folder."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.hits = options, cache(self._hits)
        self.scores = cache(self._scores)
        self.tuned = cache(self._tuned)
        self.baselines = {each.name: each for each in APPLICATIONS} | clusters_clue.peers()

    def folder(self, name: str) -> Path:
        (events, conditions), folder = SAMPLES[name], self.options.cache / name
        if len(list(folder.glob("*-hits.csv"))) < events:
            simulate_events(folder, range(events), conditions, overwrite=True)
        return folder

    def _hits(self, name: str) -> list[LabelledCloud]:
        return read_examples([self.folder(name)], "xyz", Layout())

    def table(self, name: str, events: int, seed: int) -> Path:
        if not (file := self.options.cache / f"{name}-{events}-{seed}.parquet").exists():
            simulate_clouds(name, file, events, seed, workers=1)
        return file

    def thinned(self, sample: str, pileup: int) -> list[LabelledCloud]:
        model = Clusterer.load("tracks", "cpu")
        return thinned(model, (self.hits(sample) * 10)[: DRAWS[pileup]], pileup)

    def edges(self) -> Rows:
        for beam in ("5.5", "55"):
            settings, events = preset(SLIDES), self.hits(f"training-{beam}")
            scaling = ColumnScaling.learn(settings.inputs, events[0].values.astype(float))
            tests = [scaled(self.thinned(f"test-{beam}", pileup), scaling) for pileup in DRAWS]
            tests = [[c.take(canonical_order(settings.inputs, c.values)) for c in each] for each in tests]
            for name, changes in ESTIMATORS.items():
                graph = replace(settings.graph, max_edges=100_000_000, **changes)
                torch.manual_seed(0)
                maker = fit_graph(CloudSplit(scaled(events, scaling), replace(settings, graph=graph)), 0)
                cells = "{efficiency:.3f}, {false_positive_rate:.4f}, {purity:.3f}".format_map
                yield [f"{beam} mm", name, *(cells(measure(maker, clouds)) for clouds in tests)]

    def tracks(self) -> Rows:
        model = Clusterer.load("tracks", "cpu")
        for pileup, sample in ((2, "pileup-2"), (20, "pileup-20"), (200, "pileup-200")):
            clouds = self.hits(sample)
            tallies = [cloud.tally(model.find(cloud.values)) for cloud in clouds]
            figures = summarise(tallies)
            yield [
                f"{pileup}",
                f"{len(clouds)}",
                f"{np.mean([len(cloud.label) for cloud in clouds]):,.0f}",
                mean_and_error([tally.score for tally in tallies]),
                *(f"{figures[name]:.3f}" for name in ("efficiency", "fake_rate")),
            ]

    def detectors(self) -> Rows:
        return clusters_detectors.rows(self.options.data, self.options.cache)

    def slides_model(self) -> Path:
        if not (folder := self.options.cache / "slides").exists():
            train_clusterer(self.folder("training-slides"), folder, preset=SLIDES)
        return folder

    def speed(self) -> Rows:
        usual, dense = (self.thinned("test-55", pileup)[0] for pileup in (20, 100))
        return clusters_speed.rows(str(self.slides_model()), usual, dense, self.options.peer)

    def test_events(self, name: str) -> list[LabelledCloud]:
        return self.with_targets(name, TEST_EVENTS[name], SEED)

    def _scores(self, model: str, name: str, events: int) -> np.ndarray:
        return clusters_tasks.scores(Clusterer.load(model, "cpu"), self.with_targets(name, events, SEED))

    def _tuned(self, baseline: str) -> dict[str, float]:
        chosen = self.baselines[baseline]
        return tune_baseline(chosen, self.with_targets(chosen.name, TUNING_EVENTS, 2))

    def applications(self) -> Rows:
        for baseline, chosen in self.baselines.items():
            ours, best = self.scores(chosen.name, chosen.name, TEST_EVENTS[chosen.name]), self.tuned(baseline)
            test = self.test_events(chosen.name)
            theirs = np.array([c.tally(chosen.baseline(c.values.astype(float), **best)).score for c in test])
            tuned = ", ".join(f"{name} {value}" for name, value in best.items())
            yield [
                baseline,
                f"{ours.mean():.3f}",
                f"{theirs.mean():.3f}",
                mean_and_error(ours - theirs),
                tuned,
            ]

    def tasks(self) -> Rows:
        for name, events in TASK_EVENTS.items():
            own, shared = self.scores(name, name, events), self.scores(f"shared:{name}", name, events)
            yield [name, f"{own.mean():.3f}", f"{shared.mean():.3f}", mean_and_error(shared - own)]

    def transfer(self) -> Rows:
        training = self.with_targets(clusters_tasks.NEW_TASK, clusters_tasks.CLOUDS, 1)
        return clusters_tasks.new_task_rows(
            training, self.test_events(clusters_tasks.NEW_TASK)[:TRANSFER_EVENTS]
        )

    def with_targets(self, name: str, events: int, seed: int) -> list[LabelledCloud]:
        chosen = application(name)
        layout = Layout(optional=chosen.roles.optional, targets=chosen.targets)
        return read_examples([self.table(name, events, seed)], chosen.columns, layout)

    def showers(self) -> Rows:
        if not (folder := self.options.cache / "shower-energies").exists():
            data = self.table("calorimeter", SHOWER_TRAINING_EVENTS, 1)
            settings = preset("default")
            plan = replace(
                settings.training, steps=1, target_steps=SHOWER_STEPS, guard=False, tune_cuts=False
            )
            settings = replace(settings, training=plan)
            train_clusterer(data, folder, settings, start_from="calorimeter", targets="shower_gev,is_hadron")
        baselines = {
            name: partial(chosen.baseline, **self.tuned(name))
            for name, chosen in self.baselines.items()
            if chosen.name == "calorimeter"
        }
        test = self.test_events("calorimeter")
        return clusters_properties.shower_rows(Clusterer.load(folder, "cpu"), baselines, test)

    def flow(self) -> Rows:
        tuning = self.with_targets("particle-flow", FLOW_TUNING_EVENTS, 2)
        test = self.test_events("particle-flow")
        return clusters_properties.flow_rows(Clusterer.load("particle-flow", "cpu"), tuning, test)

    def anomalies(self) -> Rows:
        return clusters_anomalies.rows(self.options.cache, SEED)

    def geometry(self) -> Rows:
        tracker, small = Clusterer.load(self.slides_model(), "cpu"), preset("default")
        settings, scaling = tracker.card.settings, tracker.card.scaling
        events, test = scaled(self.hits("training-55"), scaling), self.thinned("test-55", 2)[:40]
        plan = replace(
            settings.training, steps=GEOMETRY_STEPS, batch_edges=1, records=1, validation_edges=50_000
        )
        plan = replace(
            plan, mixed_precision=False, tune_cuts=False, reduction=replace(plan.reduction, high=2)
        )
        for geometry in GEOMETRIES:
            gnn, scores = replace(small.gnn, latent=16, geometry=geometry), []
            tried = replace(settings, gnn=gnn, transformer=small.transformer, training=plan)
            for seed in range(GEOMETRY_SEEDS):
                torch.manual_seed(seed)
                splits = CloudSplits(*(CloudSplit(some, tried) for some in ([], events[1:], events[:1])))
                trainer, edges = new_trainer(tracker.maker, splits, seed, torch.device("cpu"), SILENT)
                model = Clusterer(
                    tuned_model(trainer, splits, scaling, edges, run_trainers([trainer]), False)
                )
                scores.append(np.mean([c.tally(model.find(c.values, force=True)).score for c in test]))
            yield [geometry or "Two-point MLP", ", ".join(f"{score:.3f}" for score in scores)]


def scaled(clouds: list[LabelledCloud], scaling: ColumnScaling) -> list[LabelledCloud]:
    return [cloud._replace(values=scaling.apply(cloud.values)) for cloud in clouds]


TABLES = {
    "edges": ("σz", "Estimator", *(f"Pile-up {pileup}" for pileup in DRAWS)),
    "tracks": ("Pile-up", "Events", "Hits", "Score", "Efficiency", "Fake rate"),
    "detectors": clusters_detectors.COLUMNS,
    "speed": ("Figure", "Value"),
    "applications": ("Application", "gyrotrack", "Baseline", "Difference", "Baseline's parameters"),
    "tasks": ("Task", "Its own model", "`shared`", "Difference"),
    "transfer": ("Clouds", "Steps", "New weights", "From `shared`", "From `vertices`"),
    "showers": ("Energy", "Showers found", "Photons", "Hadrons"),
    "flow": ("Jet energy", "Median over the truth", "Core width", "Standard deviation"),
    "anomalies": ("Exotic events", "Events' AUC", "AUC of the number of hits", "Clusters' AUC"),
    "geometry": ("Edge score", "Score for each seed"),
}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks clusters", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument(
        "--cache", type=Path, default=Path(".benchmarks/clusters"), help="for simulated events"
    )
    parser.add_argument(
        "--peer",
        help="a command that clusters {event}, an .npz of points, edges and label, and prints 'seconds: S'",
    )
    parser.add_argument("--data", type=Path, help="as for the benchmark `detectors`")
    bench = Bench(parser.parse_args(arguments))
    for name in bench.options.only:
        print_table(TABLES[name], getattr(bench, name)())
