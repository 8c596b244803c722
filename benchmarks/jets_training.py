"""How well taggers train on few jets, from another tagger, and on samples whose spectra differ."""

import awkward as ak
import numpy as np

from gyrotrack.jets import Tagger, TaggerSettings, score_jets, train_tagger
from gyrotrack.jets.features import MOMENTA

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


TABLES = {
    "few-jets": (["Steps", "Step kept", "AUC"], few_jets),
    "fine-tuning": (["Jets", "Untouched", "Fine-tuned", "From scratch"], fine_tuning),
    "closure": (["Weights", "AUC", "Test jets"], closure),
}
