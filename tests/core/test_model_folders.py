import msgspec
import pytest
import torch

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.model_folders import load_model, save_model


class Card(msgspec.Struct):
    size: int


@pytest.fixture
def folder(tmp_path):
    save_model(tmp_path / "model", "tracks", Card(3), {"w": torch.arange(3.0)})
    return tmp_path / "model"


def test_a_model_reads_back(folder):
    card, tensors = load_model(str(folder), "tracks", Card)
    assert (card, tensors["w"].tolist()) == (Card(3), [0, 1, 2])


def test_a_model_is_replaced_only_when_asked_and_nothing_else_ever_is(folder):
    with pytest.raises(GyrotrackError, match="already exists"):
        save_model(folder, "tracks", Card(4), {})
    save_model(folder, "tracks", Card(5), {}, overwrite=True)
    (folder / "thesis.tex").write_text("mine")
    save_model(folder, "tracks", Card(6), {}, overwrite=True)
    assert load_model(folder, "tracks", Card)[0] == Card(6)
    assert (folder / "thesis.tex").read_text() == "mine"


@pytest.mark.parametrize("card", ['{"learner": {}}', '{"format_version": 1, "job": "jets"}'])
def test_the_model_of_another_tool_or_job_is_not_replaced(tmp_path, card):
    (tmp_path / "model.json").write_text(card)
    with pytest.raises(GyrotrackError, match=r"model\.json: is not as gyrotrack wrote it"):
        save_model(tmp_path, "tracks", Card(4), {}, overwrite=True)
    assert (tmp_path / "model.json").read_text() == card


def test_a_model_without_a_record_of_its_files_is_replaced(folder):
    (folder / ".gyrotrack-tracks-model.json").unlink()
    save_model(folder, "tracks", Card(4), {}, overwrite=True)
    assert load_model(folder, "tracks", Card)[0] == Card(4)


def test_a_folder_named_like_a_shipped_model_is_not_passed_over(folder, monkeypatch):
    monkeypatch.chdir(folder.rename(folder.with_name("fast")).parent)
    with pytest.raises(GyrotrackError, match=r"write \./fast"):
        load_model("fast", "tracks", Card)
    assert load_model("./fast", "tracks", Card)[0] == Card(3)


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("model.json", lambda data: data.replace(b": 2,", b": 99,"), "has format 99"),
        ("model.json", lambda data: b'{"format_version": 99, "other": 1}', "model.json: has format 99"),
        ("model.json", lambda data: data.replace(b"tracks", b"jets"), "is a model for jets"),
        ("weights.safetensors", lambda data: data[:-4], "weights.safetensors: "),
    ],
)
def test_an_unusable_model_is_refused_by_name(folder, file, damage, cause):
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with pytest.raises(GyrotrackError, match=cause):
        load_model(folder, "tracks", Card)
