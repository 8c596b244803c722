import numpy as np
import pytest
import torch
from msgspec.structs import replace
from release import questions
from toy_clouds import CLOUDS, LABELS, SETTINGS, UNSEEN

from gyrotrack import Clusterer, GyrotrackError
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.training import trainer
from gyrotrack.clustering.training.validation import ValidationFigures

PARENT = questions.model("own-clusterer")  # trained on rays
BRIEF = replace(SETTINGS, training=replace(SETTINGS.training, steps=40, records=2, tune_cuts=False))


def bent(points):
    """The rays become spirals."""
    place = points @ [1, 1j]
    place *= np.exp(0.06j * np.abs(place))
    return np.c_[place.real, place.imag]


def score(model):
    found = (model.find(bent(points), force=True) for points, _ in UNSEEN)
    return np.mean(
        [LabelledCloud.of(*cloud).tally(labels).score for cloud, labels in zip(UNSEEN, found, strict=True)]
    )


def test_a_model_learns_other_clouds_in_a_few_steps_with_a_graph_that_holds_them():
    tuned = Clusterer.fit(list(map(bent, CLOUDS)), LABELS, preset=BRIEF, start_from=PARENT, device="cpu")
    assert tuned.card.training["graph_clouds"] > 0
    assert tuned.card.history["step"] == [0, 20, 40]
    assert tuned.card.guard is not None
    assert score(tuned) > 0.85 > score(Clusterer.load(PARENT, "cpu")) + 0.1


def test_the_old_graph_and_weights_stay_where_nothing_beats_them(monkeypatch):
    scores = iter([0.9, 0.8, 0.7])
    monkeypatch.setattr(trainer, "validate", lambda *_: ValidationFigures(1.0, next(scores)))
    tuned = Clusterer.fit(CLOUDS[:8], LABELS[:8], preset=BRIEF, steps=2, start_from=PARENT, device="cpu")
    parent = Clusterer.load(PARENT, "cpu")
    assert (tuned.card.training["best_step"], tuned.card.training["graph_clouds"]) == (0, 0)
    torch.testing.assert_close(tuned.network.state_dict(), parent.network.state_dict(), atol=0, rtol=0)


def test_other_features_with_no_coordinates_are_refused():
    with pytest.raises(GyrotrackError, match="has nothing as its features, not time; leave that out"):
        Clusterer.fit(CLOUDS, LABELS, start_from=PARENT, features="time")
