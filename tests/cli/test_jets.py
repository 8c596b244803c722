"""Each command through the real entry point."""

import json

import awkward as ak
import numpy as np
import pyarrow.csv
import pytest
import torch
from toy_jets import QUICK, demo_jets, plain_features, with_particles, without_particle_id, written

from gyrotrack import Tagger
from gyrotrack.geometry import gromov_delta
from gyrotrack.jets.demo import DEMO_JETS
from gyrotrack.jets.features import TaggerInputs


@pytest.mark.parametrize("name", ["scores.csv", "scores.csv.gz", "scores.parquet"])
def test_train_tag_and_score(command, tmp_path, name):
    model, scores = tmp_path / "model", tmp_path / name
    trained = command(
        "jets", "train", DEMO_JETS, "-o", model, "--signal", "Tbqq", "--geometry", "H4", *QUICK, "--json"
    )
    assert json.loads(trained.out)["accuracy"] > 0.7
    assert command("jets", "tag", DEMO_JETS, "-o", scores, "--model", model).status == 0
    scoring = "jets", "score", DEMO_JETS, scores, "--all-jets", "--efficiency", 0.9, "--json"
    figures = json.loads(command(*scoring).out)
    assert figures["auc"] > 0.85 and figures["rejection_90"] > 2
    assert (figures["jets"] + figures["jets_without_scores"], figures["jets_of_other_classes"]) == (200, 100)


def test_tag_keeps_every_row_in_input_order_and_counts_empty_jets(command, tmp_path):
    jets = demo_jets()[:50]
    jets = with_particles(jets, lambda branch: branch[ak.broadcast_arrays(np.arange(50) != 3, branch)[0]])
    files = [
        written(part, tmp_path / name)
        for part, name in ((jets[:20], "z.parquet"), (jets[:0], "e.parquet"), (jets[20:], "a.parquet"))
    ]
    outcome = command("jets", "tag", *files, "-o", tmp_path / "scores.csv", "--json")
    assert json.loads(outcome.out)["jets_without_scores"] == 1
    assert "1 of 50 jets have no usable particles" in outcome.err
    table = pyarrow.csv.read_csv(tmp_path / "scores.csv")
    assert table.column_names == ["file_index", "entry", "score_QCD", "score_Tbqq"]
    assert table["entry"].to_pylist() == [*range(20), *range(30)]
    np.testing.assert_allclose(
        table["score_Tbqq"].to_numpy(), Tagger.load("top").predict(jets)[:, 1], atol=1e-6
    )
    assert "has 50 rows for 20 jets" in command("jets", "score", files[0], tmp_path / "scores.csv").err


def test_tag_warns_of_jets_unlike_those_it_was_trained_on(command, tmp_path):
    soft = written(with_particles(demo_jets(), lambda branch: branch / 10), tmp_path / "soft.parquet")
    outcome = command("jets", "tag", soft, "-o", tmp_path / "scores.csv", "--model", "top-kin")
    assert outcome.status == 0 and "300 of 300 jets have a pT in GeV outside" in outcome.err


def test_finished_output_and_inputs_are_kept(command, tmp_path):
    file, scores = written(demo_jets(), tmp_path / "jets.parquet"), tmp_path / "scores.csv"
    scores.write_text("mine")
    assert command("jets", "tag", file, "-o", scores).status == 1 and scores.read_text() == "mine"
    assert "also an input" in command("jets", "tag", file, "-o", file, "--overwrite").err
    assert command("jets", "tag", file, "-o", scores, "--overwrite").status == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tag {jets} -o {out}.csv --model h4q", "h4q-kin"),
        (
            "tag {jets} -o {out}.csv --model bottom",
            "no such model; use h4q, h4q-kin, jetclass, jetclass-kin, qg, qg-kin, top, top-kin",
        ),
        ("tag {jets} -o {out}.txt --model top-kin", "unknown output format"),
        ("tag {out}.root -o {out}.csv", "no such file"),
        ("train {jets} -o {out} --signal Hbb --no-particle-id", "its classes are QCD, H4q, Tbqq"),
        ("train {jets} -o {out} --geometry E8", "not a geometry"),
        ("train {jets} -o {out} --jet-geometry E8", "not a geometry"),
        ("train {jets} -o {out} --decorrelate pt", "decorrelate"),
        ("tag {jets} -o {out}.csv --model jetclass", "jetclass-kin"),
        ("scan {jets} -o {out} --signal H4q --dimensions two", "whole numbers"),
        ("delta {jets} --classes Hbb", "too few jets of Hbb"),
        ("score {jets} {jets}", "no score_<class> columns"),
        ("report {jets} -o {out} --model top", "top-kin"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(command, tmp_path, arguments, message):
    file = written(without_particle_id(demo_jets()), tmp_path / "jets.parquet")
    outcome = command("jets", *(word.format(jets=file, out=tmp_path / "out") for word in arguments.split()))
    assert outcome.status == 1 and message in outcome.err and outcome.err.count("\n") == 1
    assert list(tmp_path.iterdir()) == [file]


def test_delta_is_the_mean_over_each_classs_first_jets(command):
    outcome = command("jets", "delta", DEMO_JETS, "--jets", 30, "--json")
    found, inputs = json.loads(outcome.out), TaggerInputs().without_particle_id()
    clouds = [plain_features(jet, inputs) for jet in demo_jets()[demo_jets().label_H4q][:30].to_list()]
    relative = [
        2 * delta / diameter for delta, diameter in (gromov_delta(torch.tensor(c)[None]) for c in clouds)
    ]
    assert list(found) == ["QCD", "H4q", "Tbqq"] and "4 × delta_eta" in outcome.err
    assert found["H4q"]["relative_delta"] == pytest.approx(np.mean(relative), rel=1e-4)
    assert found["H4q"]["relative_delta_error"] == pytest.approx(np.std(relative, ddof=1) / 30**0.5, rel=1e-3)
    assert found["H4q"]["curvature"] == pytest.approx(-((0.144 / np.mean(relative)) ** 2), rel=1e-3)
