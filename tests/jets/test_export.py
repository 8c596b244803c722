import json
import os
import shutil
import subprocess
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from toy_jets import UNSUITED, demo_jets, quick_tagger, with_particles

from gyrotrack import Tagger
from gyrotrack.jets import export_onnx
from gyrotrack.jets.features import IMPACT

onnxruntime = pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxscript")

SHIPPED = ["top", "top-kin", "h4q", "h4q-kin", "jetclass", "jetclass-kin"]
OLD_RUNTIME = """
import sys, numpy, onnxruntime
assert onnxruntime.__version__.startswith("1.14.")
session = onnxruntime.InferenceSession(sys.argv[1])
inputs = numpy.load(sys.argv[2])
numpy.savez(sys.argv[3], **{case: session.run(None, {"particles": inputs[case]})[0] for case in inputs})
"""


def padded(jets, branches, slots=None):
    slots = int(ak.max(ak.num(jets.part_px))) if slots is None else slots
    columns = [ak.to_numpy(ak.fill_none(ak.pad_none(jets[name], slots, clip=True), 0)) for name in branches]
    return np.stack(columns, -1).astype(np.float32)


def cases():
    """Ordinary jets, unsuited ones, and ones with missing values, by name."""
    jets = demo_jets()
    found = {"ordinary": jets, "one": jets[:1]}
    found |= {case: change(jets[:60]) for case, (_, change) in UNSUITED.items() if case != "pile-up"}
    found["some soft"] = ak.concatenate([found["60 GeV"][:5], jets[:40]])
    found["CMS's marks"] = jets
    for name in IMPACT:
        marked = ak.where(jets.part_charge == 0, -1.0, jets[name])
        found["CMS's marks"] = ak.with_field(found["CMS's marks"], marked, name)
    without_neutrals = ak.where(jets.part_charge == 0, np.nan, jets.part_energy)
    found["missing energies"] = ak.with_field(jets, without_neutrals, "part_energy")
    return found


def test_the_exported_graph_scores_and_refuses_as_the_tagger_does(command, tmp_path):
    file = tmp_path / "top.onnx"
    assert command("jets", "export", "top", "-o", file).status == 0
    assert "already exists" in command("jets", "export", "top", "-o", file).err
    assert b"site-packages" not in file.read_bytes()
    assert onnx.load(file).ir_version == 8
    session = onnxruntime.InferenceSession(file)
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    tagger = Tagger.load("top")
    assert about["classes"] == tagger.classes
    assert about["ranges"]["pt"] == list(tagger.card.ranges["pt"])
    for case, jets in cases().items():
        (found,) = session.run(None, {"particles": padded(jets, about["branches"])})
        np.testing.assert_allclose(found, tagger.predict_with_counts(jets).scores, atol=1e-4, err_msg=case)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["quick", "jetclass"])
def test_a_forced_graph_gives_the_taggers_scores_at_any_shape(tmp_path, preset):
    tagger = quick_tagger("H3xR2", preset)
    export_onnx(tagger, tmp_path / "tagger.onnx", force=True)
    session = onnxruntime.InferenceSession(tmp_path / "tagger.onnx")
    for size, slots in ((300, 150), (1, 30), (7, 2), (2, 0), (40, 0), (0, 4)):
        jets = with_particles(demo_jets()[:size], lambda branch, slots=slots: branch[:, :slots])
        expected = tagger.predict_with_counts(jets, force=True).scores
        particles = padded(jets, tagger.card.inputs.branches, slots)
        spoilt = np.full((size, 2, particles.shape[2]), 1e-3, np.float32)
        spoilt[:, 0, 3] = np.nan
        spoilt[:, 1, 2] = np.inf
        for given in (particles, particles[:, ::-1], np.concatenate([spoilt, particles], 1)):
            np.testing.assert_allclose(session.run(None, {"particles": given})[0], expected, atol=1e-4)


@pytest.fixture(scope="module")
def old_python(tmp_path_factory):
    """A Python with onnxruntime 1.14, which has no wheel for a Python after 3.10."""
    folder = tmp_path_factory.mktemp("onnxruntime-1.14")
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in filter(None, [*pyenv.glob("versions/3.10*/bin/python"), shutil.which("python3.10")]):
        if subprocess.run([python, "-m", "venv", folder], capture_output=True).returncode == 0:
            subprocess.run(
                [folder / "bin/pip", "install", "-q", "onnxruntime==1.14.1", "numpy<2"], check=True
            )
            return folder / "bin/python"
    pytest.skip("there is no Python 3.10")


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_tagger_runs_in_onnxruntime_1_14(name, old_python, tmp_path):
    tagger = Tagger.load(name)
    graph, inputs, outputs = (tmp_path / file for file in ("tagger.onnx", "inputs.npz", "outputs.npz"))
    export_onnx(tagger, graph)
    jets = cases()
    np.savez(inputs, **{case: padded(jets[case], tagger.card.inputs.branches) for case in jets})
    subprocess.run([old_python, "-I", "-c", OLD_RUNTIME, graph, inputs, outputs], check=True)
    found = np.load(outputs)
    assert np.isfinite(found["ordinary"]).all()
    for case in jets:
        expected = tagger.predict_with_counts(jets[case]).scores
        np.testing.assert_allclose(found[case], expected, atol=2e-3, err_msg=case)
