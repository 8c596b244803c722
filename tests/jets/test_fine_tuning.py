import numpy as np
import pytest
from msgspec.structs import replace
from toy_jets import demo_jets, quick_tagger, written

from gyrotrack import GyrotrackError, Tagger
from gyrotrack.jets import TaggerSettings, train_tagger
from gyrotrack.jets.features import FeatureScaling
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.training.fine_tuning import start_from


@pytest.mark.parametrize("model", ["top-kin", "jetclass-kin"])
def test_with_new_classes_and_inputs_the_start_answers_as_the_model_does(model):
    parent = Tagger.load(model)
    old = parent.card.inputs
    inputs = replace(old, features={"charge": FeatureScaling(), "photon": FeatureScaling()} | old.features)
    classes = ["Tbqq", "new", "QCD"]
    network = build_network(parent.card.architecture, inputs, len(classes))
    start_from(network, parent, classes, inputs)
    started = Tagger(replace(parent.card, classes=tuple(classes), inputs=inputs), network.weights(0))

    def log_odds(tagger):
        scores = tagger.predict(demo_jets()[:20], force=True)
        return np.log(scores[:, tagger.classes.index("Tbqq")] / scores[:, tagger.classes.index("QCD")])

    np.testing.assert_allclose(log_odds(started), log_odds(parent), atol=1e-3)


def test_fine_tuning_keeps_the_untouched_model_if_no_step_is_better():
    settings = TaggerSettings.choose(start_from="top", steps=20)
    ruinous = replace(settings, schedule=replace(settings.schedule, learning_rate=10.0, batch=64))
    tagger = train_tagger(demo_jets(), ["Tbqq", "QCD"], ruinous)
    assert (tagger.card.training["chosen_step"], tagger.card.training["started_from"]) == (0, "top")
    expected = Tagger.load("top").predict(demo_jets(), force=True)[:, ::-1]
    np.testing.assert_allclose(tagger.predict(demo_jets(), force=True), expected, atol=1e-6)


def test_a_fine_tuned_model_learns_a_new_class_and_remembers_its_parents_jets(command, tmp_path):
    parent = tmp_path / "parent"
    quick_tagger().save(parent)
    file = written(demo_jets(), tmp_path / "jets.parquet")
    arguments = "jets", "train", file, "--from", parent, "--classes", "Tbqq,H4q", "--steps", 40, "--force"
    assert command(*arguments, "-o", tmp_path / "child").status == 0
    child = Tagger.load(tmp_path / "child")
    losses = child.card.training["curves"]["validation_loss"]
    assert min(losses) < losses[0] and child.card.architecture == quick_tagger().card.architecture
    assert set(child.training_jets) > set(quick_tagger().training_jets)
    assert "also an input" in command(*arguments, "-o", parent, "--overwrite").err


def test_fine_tuning_refuses_another_geometry():
    with pytest.raises(GyrotrackError, match="keeps the model's network"):
        train_tagger(demo_jets(), ["QCD", "Tbqq"], TaggerSettings.choose(start_from="top", geometry="H4"))
