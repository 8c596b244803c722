import awkward as ak
import numpy as np
import pytest
import torch
from toy_jets import demo_jets

from gyrotrack.jets import TaggerSettings, train_tagger
from gyrotrack.jets.analysis.sculpting import measure_sculpting
from gyrotrack.jets.training.decorrelation import distance_correlation


def test_distance_correlation_is_szekelys():
    rng = np.random.default_rng(0)
    y = rng.normal(size=200)
    x = np.stack([3 * y + 1, y**2, rng.normal(size=200), np.zeros(200)])

    def centred(v):
        projector = np.eye(200) - 1 / 200
        return projector @ np.abs(v[:, None] - v) @ projector

    b = centred(y)
    expected = [(a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b) for a in map(centred, x[:3])]
    found = distance_correlation(torch.tensor(x), torch.tensor(y))
    np.testing.assert_allclose(found, [*expected, 0], atol=1e-9)
    assert found[0] == pytest.approx(1) and found[1] > 0.2 and found[2] < 0.05


def test_a_cut_on_mass_sculpts_and_a_cut_on_noise_does_not():
    rng, labels = np.random.default_rng(0), np.arange(40_000) % 2
    mass = rng.uniform(0, 200, len(labels))
    for score, divergence in ((mass / 200, 1), (rng.random(len(mass)), 0)):
        found = measure_sculpting(np.c_[1 - score, score], labels, np.ones(len(mass)), mass, 1, 0)
        assert found.divergence(0.5) == pytest.approx(divergence, abs=0.05)
        assert found.after[0.7].sum() / found.before.sum() == pytest.approx(0.7, abs=0.02)


def test_decorrelation_loosens_the_tie_between_the_backgrounds_score_and_mass():
    jets = demo_jets()[demo_jets().label_QCD]
    total = [
        ak.to_numpy(ak.sum(jets[f"part_{name}"], axis=1)).astype(float)
        for name in ("energy", "px", "py", "pz")
    ]
    mass, found = torch.tensor(total[0] ** 2 - np.square(total[1:]).sum(0)).abs().sqrt().float(), []
    for decorrelate in (None, "mass"):
        settings = TaggerSettings.choose("quick", seeds=1, steps=80, decorrelate=decorrelate)
        scores = train_tagger(demo_jets(), ["Tbqq", "QCD"], settings, force=True).predict(jets)
        found.append(distance_correlation(torch.tensor(scores[:, 0]), mass))
    assert found[0] > 0.3 and found[1] < found[0] / 3
