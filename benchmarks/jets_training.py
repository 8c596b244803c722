"""How well taggers train on few jets, from another tagger, and on samples whose spectra differ; and at what cost."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
from msgspec.structs import replace

from benchmarks.jets_speed import tiled
from benchmarks.measure import command_cost
from gyrotrack.jets import Tagger, TaggerSettings, score_jets, train_tagger
from gyrotrack.jets.features import MOMENTA, FeatureScaling

FEW_JETS = 1430  # of which 1,000 are for training
JUDGED_FROM = 8000  # the jets from here on measure the taggers; earlier ones were used to choose settings
PATIENCE = 1000  # steps; it saves time, and on so few jets no later step has been seen to be best


def _pair(file, signal):
    jets = ak.from_parquet(file)
    return jets[jets.label_QCD | jets[f"label_{signal}"]]


def _auc(tagger, jets):
    labels = np.asarray(~jets.label_QCD)
    return f"{score_jets(tagger.predict(jets, force=True), labels, tagger.classes)['auc']:.4f}"


def _with_momenta(jets, change):
    labels = {name: jets[name] for name in jets.fields if name.startswith("label_")}
    return ak.Array({name: change(jets[name]) for name in MOMENTA} | labels)


def few_jets(file):
    """The default steps against fewer, for H→4q."""
    jets = _pair(file, "H4q")
    for steps in (100, 300, 1000, None):
        tagger = train_tagger(jets[:FEW_JETS], ["QCD", "H4q"], TaggerSettings.choose(steps=steps))
        record = tagger.card.training
        yield f"{record['steps_taken']:,}", str(record["chosen_step"]), _auc(tagger, jets[JUDGED_FROM:])


def fine_tuning(file):
    """`top-kin` untouched, fine-tuned, and its preset trained from scratch."""
    top = _pair(file, "Tbqq")
    is_hard = np.hypot(top.part_px, top.part_py) > 3
    cases = {
        "t→bqq′, as it knows them": ("Tbqq", top),
        "t→bqq′ without particles below 3 GeV, and momenta × 0.6": (
            "Tbqq",
            _with_momenta(top, lambda branch: 0.6 * branch[is_hard]),
        ),
        "H→4q": ("H4q", _pair(file, "H4q")),
    }
    both = (
        TaggerSettings.choose(start_from="top-kin", patience=PATIENCE),
        TaggerSettings.choose("quick", particle_id=False, patience=PATIENCE),
    )
    for name, (signal, jets) in cases.items():
        taggers = [train_tagger(jets[:FEW_JETS], ["QCD", signal], settings) for settings in both]
        yield name, *(_auc(tagger, jets[JUDGED_FROM:]) for tagger in (Tagger.load("top-kin"), *taggers))


def closure(file, copies=4):
    """QCD jets, scaled to a falling or a rising spectrum in ln pT from 400 to 1,200 GeV, which `weight` flattens."""
    rng = np.random.default_rng(0)
    jets = ak.from_parquet(file)
    jets = ak.concatenate([jets[jets.label_QCD]] * copies)
    label = rng.integers(2, size=len(jets))
    position = -np.log1p(rng.random(len(jets)) * np.expm1(-3)) / 3
    pt_gev = np.hypot(ak.sum(jets.part_px, 1), ak.sum(jets.part_py, 1))
    factor = 400 * 3 ** np.where(label, 1 - position, position) / pt_gev
    jets = ak.Array(
        {name: factor * jets[name] for name in MOMENTA} | {"y": label, "weight": np.exp(3 * position)}
    )
    settings = TaggerSettings.choose(particle_id=False, seeds=2, steps=1000)
    for name, options in (
        ("None", {}),
        ("`--reweight pt`", {"reweight": "pt"}),
        ("`--weight`", {"weight": "weight"}),
    ):
        figures = train_tagger(jets, settings=settings, label="y", **options).card.training["test"]
        yield name, f"{figures['auc']:.3f}", f"{figures['jets']:,}"


def own_inputs(file, steps=500):
    """Processor time with the default's ten features, and with ten of the file's columns in their place."""
    built_in = TaggerSettings.choose(steps=steps, seeds=3)
    names = ["deta", "dphi", "d0val", "d0err", "dzval", "dzerr", "charge", "isPhoton", "isElectron", "isMuon"]
    columns = {f"part_{name}": FeatureScaling(column="particle") for name in names}
    own = replace(built_in, inputs=replace(built_in.inputs, features=columns))
    train_tagger(
        file, ["QCD", "Tbqq"], replace(own, schedule=replace(own.schedule, steps=1)), force=True
    )  # compiles
    for name, settings in (("Built in", built_in), ("The user's own", own)):
        start = time.process_time()
        train_tagger(file, ["QCD", "Tbqq"], settings, threads=1)
        yield name, f"{time.process_time() - start:.1f} s"


def memory(file, files=40, jets=250_000):
    """The peak of `jets train` on copies of the sample's three classes, with no limit on the training jets."""
    with TemporaryDirectory() as name:
        scratch = Path(name)
        columns = [*TaggerSettings().inputs.branches, "label_QCD", "label_H4q", "label_Tbqq"]
        table = pq.read_table(file, columns=columns).replace_schema_metadata({"mark": "copy ####"})
        pq.write_table(table, scratch / "read.parquet")
        content = tiled(scratch / "read.parquet", jets, scratch).read_bytes()
        (scratch / "jets").mkdir()
        for copy in range(files):  # training refuses files with the same bytes
            (scratch / f"jets/{copy}.parquet").write_bytes(content.replace(b"copy ####", b"copy %04d" % copy))
        preset = scratch / "all.toml"
        preset.write_text(f"seeds = 1\n[schedule]\nsteps = 1000\n[split]\nmax_training = {files * jets}\n")
        options = "--preset", preset, "--threads", 1
        cost = command_cost("jets", "train", scratch / "jets", "-o", scratch / "tagger", *options)
        sizes = Tagger.load(scratch / "tagger").card.training["jets"].values()
        yield f"{files * jets:,}", f"{sum(each['training'] for each in sizes):,}", f"{cost.gigabytes:.2f} GB"


TABLES = {
    "own-inputs": (["Ten inputs", "Processor time"], own_inputs),
    "memory": (["Jets", "For training", "Peak memory"], memory),
    "few-jets": (["Steps", "Step kept", "AUC"], few_jets),
    "fine-tuning": (["Jets", "Untouched", "Fine-tuned", "From scratch"], fine_tuning),
    "closure": (["Weights", "AUC", "Test jets"], closure),
}
