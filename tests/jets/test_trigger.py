"""The fixed-point network, its budget, and the firmware that it becomes."""

import json
import shutil

import numpy as np
import pytest
import torch
from scipy.special import softmax
from toy_jets import demo_jets, plain_features

from gyrotrack import GyrotrackError, Tagger
from gyrotrack.geometry import Space
from gyrotrack.jets import TaggerSettings, embed_jets, export_hls, export_onnx, scan_geometries, train_tagger
from gyrotrack.jets.demo import DEMO_JETS
from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.trigger.fixed_point import (
    FixedArithmetic,
    FixedLinear,
    FloatArithmetic,
    NumberFormat,
    Wires,
)
from gyrotrack.jets.trigger.network import GyroMidpoint

BUDGET = 9000


def small(**changes):
    return TaggerSettings.choose(
        "trigger", **{"geometry": "R2xH2", "particles": 4, "seeds": 1, "steps": 120} | changes
    )


@pytest.fixture(scope="module")
def tagger():
    return train_tagger(demo_jets(), ["QCD", "Tbqq"], small(budget=BUDGET), threads=1)


def test_a_number_is_rounded_to_its_nearest_step_and_saturates():
    number_format = NumberFormat(1, 1, signed=True)
    number_format.fraction.data.fill_(1.2)
    values, bits = number_format(torch.tensor([-9, -0.76, -0.25, 0.24, 0.25, 3.9]).view(1, 1, 1, -1))
    assert values.flatten().tolist() == [-4, -1, 0, 0, 0.5, 3.5] and bits.item() == 4


def test_a_layer_costs_the_products_of_its_bits_for_each_particle():
    layer = FixedLinear(1, 2, 2)
    layer.weight.data[:] = torch.tensor([[0.25, -0.75], [0.1, 1.0]])  # 1, -3, 0 and 4 quarters
    layer.fraction.data.fill_(2)
    arithmetic = FixedArithmetic(particles=8)
    arithmetic.linear(layer, Wires(torch.zeros(1, 2, 1, 1), torch.tensor([5.0, 7.0]).view(1, 2, 1, 1)))
    assert arithmetic.bit_operations.item() == 8 * (1 * 5 + 2 * 7 + 0 * 5 + 3 * 7)


@pytest.mark.parametrize("curvature", [-1.2, 1.0])
def test_the_pooling_of_a_curved_factor_is_the_weighted_gyro_midpoint(curvature):
    generator = torch.Generator().manual_seed(0)
    space = Space(curvature, stack=(1, 1))
    vectors = 0.3 * torch.rand(1, 3, 8, 20, generator=generator)
    weights = 0.5 + torch.rand(1, 1, 8, 20, generator=generator)
    found = GyroMidpoint(space, 1, 3)(FloatArithmetic(8), Wires(vectors), Wires(weights)).values
    shares = (weights / weights.sum(2, keepdim=True)).permute(0, 2, 3, 1)
    means = [(shares * each).sum(1, keepdim=True) for each in space.moments(vectors.permute(0, 2, 3, 1))]
    torch.testing.assert_close(found.permute(0, 2, 3, 1), space.midpoint(*means), atol=1e-5, rtol=1e-4)


@torch.no_grad()
def test_no_bit_depends_on_the_order_of_the_particles_or_on_empty_slots(tagger):
    features = torch.randn(50, 4, 4, generator=torch.Generator().manual_seed(0))
    counts = torch.full((50,), 3)
    expected = tagger.network.exact_logits(PaddedJets(features, counts))
    assert expected.std(1).min() > 0.1
    assert torch.equal(tagger.network.exact_logits(PaddedJets(features[:, [2, 0, 1]], counts)), expected)


def test_training_meets_the_budget_and_the_stored_tagger_answers_the_same(tagger, tmp_path):
    settings = small(budget=BUDGET)
    assert build_network(settings.architecture, settings.inputs, 2).bit_operations() > 1.5 * BUDGET
    assert tagger.card.training["bit_operations"] == tagger.network.bit_operations() <= BUDGET
    assert tagger.card.training["test"]["auc"] > 0.75
    tagger.save(tmp_path / "tagger")
    jets = demo_jets()[demo_jets().label_Tbqq]
    np.testing.assert_array_equal(
        Tagger.load(tmp_path / "tagger").predict(jets, force=True), tagger.predict(jets, force=True)
    )
    assert np.isfinite(embed_jets(tagger, jets, force=True).jet_x3.to_numpy()).all()


def test_a_budget_that_is_not_met_or_cannot_apply_is_refused():
    with pytest.raises(GyrotrackError, match="its budget is 10; train for more steps"):
        train_tagger(demo_jets(), ["QCD", "Tbqq"], small(budget=10, steps=2))
    with pytest.raises(GyrotrackError, match="use the trigger preset"):
        train_tagger(demo_jets(), ["QCD", "Tbqq"], TaggerSettings.choose(budget=BUDGET))


def test_a_scans_budget_counts_bit_operations(tmp_path):
    rows = scan_geometries(
        DEMO_JETS, tmp_path / "scan", ["Tbqq"], ["R2"], None, small(steps=80), budget=BUDGET, workers=1
    )
    assert [row["bit_operations"] <= BUDGET for row in rows] == [True]


@pytest.mark.slow
def test_it_is_exported_as_onnx_too(tagger, tmp_path):
    pytest.importorskip("onnxruntime")
    assert export_onnx(tagger, tmp_path / "tagger.onnx") < 1e-3


def test_a_tagger_in_floats_is_not_exported(command, tmp_path):
    done = command("jets", "export", "top", "-o", tmp_path / "project", "--format", "hls")
    assert done.status == 1 and "not in fixed point" in done.err and not list(tmp_path.iterdir())


def test_the_exported_logic_gives_the_taggers_logits_from_the_inputs_that_it_describes(
    tagger, command, tmp_path
):
    types = pytest.importorskip("da4ml.types")
    tagger.save(tmp_path / "tagger")
    project = tmp_path / "project"
    done = command("jets", "export", tmp_path / "tagger", "-o", project, "--format", "hls")
    assert done.status == 0 and "not been synthesised" in done.err
    assert "table_" in (project / "src/tagger.hh").read_text()
    interface = json.loads((project / "interface.json").read_text())
    assert interface["outputs"] == ["logit_QCD", "logit_Tbqq"]

    jets = demo_jets()[:40]
    features = np.stack([plain_features(jet, tagger.card.inputs) for jet in jets.to_list()])
    ports = np.floor(features / interface["input_step"]) * interface["input_step"]
    ports = np.concatenate([ports, np.ones((40, interface["particles"], 1))], -1)
    logits = types.CombLogic.load(project / "model/comb.json").predict(ports.reshape(40, -1), n_threads=1)
    np.testing.assert_allclose(softmax(logits, 1), tagger.predict(jets, force=True), atol=1e-6)


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("make") and shutil.which("g++")), reason="there is no C++ compiler")
def test_the_c_simulation_gives_the_same_bits(tagger, tmp_path):
    pytest.importorskip("da4ml")
    assert export_hls(tagger, tmp_path / "project", simulate=demo_jets())["simulated_jets"] == 300
