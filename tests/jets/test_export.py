import json

import awkward as ak
import numpy as np
import pytest
from toy_jets import demo_jets, quick_tagger, with_particles

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


@pytest.mark.parametrize("preset", ["quick", pytest.param("jetclass", marks=pytest.mark.slow)])
def test_the_exported_graph_gives_the_taggers_scores_at_any_shape(command, tmp_path, preset):
    tagger, file = quick_tagger("H3xR2", preset), tmp_path / "tagger.onnx"
    tagger.save(tmp_path / "model")
    assert command("jets", "export", tmp_path / "model", "-o", file).status == 0
    session = onnxruntime.InferenceSession(file)
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert about["classes"] == tagger.classes
    assert b"site-packages" not in file.read_bytes()

    for size, slots in ((300, 150), (1, 30), (7, 1), (2, 0), (0, 4)):
        jets = with_particles(demo_jets()[:size], lambda branch, slots=slots: branch[:, :slots])
        padded = [
            ak.to_numpy(ak.fill_none(ak.pad_none(jets[n], slots, clip=True), 0)) for n in about["branches"]
        ]
        particles = np.stack(padded, -1)[:, ::-1].astype(np.float32)
        spoilt = np.ones((size, 2, particles.shape[2]), np.float32)
        spoilt[:, 0, -1], spoilt[:, 1, 2] = np.nan, np.inf
        for given in (particles, particles[:, ::-1], np.concatenate([spoilt, particles], 1)):
            found = session.run(None, {"particles": given})[0]
            np.testing.assert_allclose(found, tagger.predict(jets), atol=1e-4)

    assert "already exists" in command("jets", "export", tmp_path / "model", "-o", file).err
