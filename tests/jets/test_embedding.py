import json

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from toy_jets import demo_jets, quick_tagger, with_particles, written

from gyrotrack import geometry
from gyrotrack.jets import embed_jets


def columns(table, level):
    return [table[name] for name in table.fields if name.startswith(f"{level}_x")]


@pytest.mark.parametrize(("preset", "jet_geometry"), [("default", ""), ("transformer", "H2")])
def test_coordinates_lead_to_the_taggers_scores(preset, jet_geometry):
    tagger, jets = quick_tagger(preset=preset, jet_geometry=jet_geometry), ak.concatenate([demo_jets()] * 2)
    found, network = embed_jets(tagger, jets, tangent=True), tagger.network
    counts = ak.to_numpy(ak.num(found.part_index))
    np.testing.assert_array_equal(counts, np.minimum(ak.num(jets.part_px), tagger.card.inputs.particles))
    padded = [ak.to_numpy(ak.fill_none(ak.pad_none(x, counts.max()), 0)) for x in columns(found, "part")]
    vectors = torch.tensor(np.stack(padded).T[None], dtype=torch.float32)
    pooled = network.pool(network.product.split(vectors), torch.tensor(counts))
    np.testing.assert_allclose(np.stack(columns(found, "jet"), 1), network.place(pooled)[0], atol=1e-4)
    np.testing.assert_allclose(network.classify(pooled)[0].softmax(1), tagger.predict(jets), atol=1e-4)


def test_the_command_keeps_rows_and_names_each_particle(command, tmp_path):
    tagger, jets = quick_tagger("H3", jet_geometry="H2"), demo_jets()[:9]
    jets = with_particles(
        jets, lambda branch: branch[ak.broadcast_arrays(np.arange(9) != 3, branch)[0]][:, ::-1]
    )
    tagger.save(tmp_path / "model")
    file, output = written(jets, tmp_path / "jets.parquet"), tmp_path / "points.parquet"
    arguments = (
        "jets",
        "embed",
        file,
        written(jets[:0], tmp_path / "none.parquet"),
        "--model",
        tmp_path / "model",
    )
    assert command(*arguments, "-o", output).status == 0
    assert "already exists" in command(*arguments, "-o", output).err
    assert "end the name with .parquet" in command(*arguments, "-o", tmp_path / "points.csv").err

    found, about = ak.from_parquet(output), pq.read_schema(output).metadata
    hardest = ak.argsort(np.hypot(jets.part_px, jets.part_py), ascending=False)[:, :20]
    assert found.part_index.to_list() == hardest.to_list() and found.entry.to_list() == list(range(9))
    assert np.isnan(found.jet_x0.to_list()).tolist() == [i == 3 for i in range(9)]
    with pytest.warns(UserWarning, match="1 of 9 jets are empty"):
        vectors = embed_jets(tagger, jets, tangent=True)
    for level in ("jet", "part"):
        points, tangent = (
            np.stack([ak.ravel(x).to_list() for x in columns(t, level)], 1) for t in (found, vectors)
        )
        (k,) = json.loads(about[f"{level}_curvatures".encode()])
        np.testing.assert_allclose(points, geometry.exp0(torch.tensor(tangent).float(), k), atol=1e-5)
