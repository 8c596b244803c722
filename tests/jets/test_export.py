import json

import awkward as ak
import numpy as np
import pytest
from toy_jets import demo_jets, quick_tagger, with_particles

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


def test_the_exported_graph_gives_the_taggers_scores_at_any_shape(command, tmp_path):
    tagger, file = quick_tagger("H3xR2"), tmp_path / "tagger.onnx"
    tagger.save(tmp_path / "model")
    assert command("jets", "export", tmp_path / "model", "-o", file).status == 0
    session = onnxruntime.InferenceSession(file)
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert about["classes"] == tagger.classes
    assert b"site-packages" not in file.read_bytes()

    for size, slots in ((300, 150), (1, 30), (7, 1), (2, 0)):
        jets = with_particles(demo_jets()[:size], lambda branch, slots=slots: branch[:, :slots])
        padded = [
            ak.to_numpy(ak.fill_none(ak.pad_none(jets[n], slots, clip=True), 0)) for n in about["branches"]
        ]
        particles = np.stack(padded, -1)[:, ::-1].astype(np.float32)
        expected = tagger.predict(jets)
        np.testing.assert_allclose(session.run(None, {"particles": particles})[0], expected, atol=1e-4)

    assert "already exists" in command("jets", "export", tmp_path / "model", "-o", file).err
