import msgspec
import numpy as np
import pytest
import torch
from msgspec.structs import replace
from toy_clouds import TINY, rays, same_partition

from gyrotrack import Clusterer
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import ClustererSettings

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.mark.parametrize(
    ("gnn", "training"),
    [
        ({}, {}),
        ({}, {"mixed_precision": True}),
        ({"aggregation": "max"}, {}),
        ({"geometry": "H4xS4"}, {}),
    ],
)
def test_a_model_trained_on_a_gpu_finds_the_same_clusters_there_and_on_the_cpu(tmp_path, gnn, training):
    tiny = msgspec.toml.decode(TINY, type=ClustererSettings)
    settings = replace(tiny, gnn=replace(tiny.gnn, **gnn), training=replace(tiny.training, **training))
    clouds, labels = zip(*(rays(np.random.default_rng(seed)) for seed in range(40)), strict=True)
    on_gpu = Clusterer.fit(
        clouds, labels, preset=settings, device="cuda", coordinates=("x", "y"), rotation=("x", "y")
    )
    assert on_gpu.card.training["device"] == "cuda"
    on_gpu.save(tmp_path / "model")
    reloaded = Clusterer.load(tmp_path / "model", "cuda")
    on_cpu = Clusterer.load(tmp_path / "model", "cpu")
    assert reloaded.network.device.type == "cuda"

    scores = []
    for seed in range(100, 110):
        points, label = rays(np.random.default_rng(seed))
        found = reloaded.find(points)
        assert same_partition(found, on_gpu.find(points))
        assert same_partition(found, on_cpu.find(points))
        scores.append(LabelledCloud.of(points, label).tally(found).score)
    assert np.mean(scores) > 0.9
