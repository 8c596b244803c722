"""A network with no fused twin trains and tags through torch. This is all that adding one takes."""

import numpy as np
from msgspec.structs import replace
from toy_jets import demo_jets

from gyrotrack import Tagger
from gyrotrack.jets import TaggerSettings, embed_jets
from gyrotrack.jets.networks.models import NETWORKS
from gyrotrack.jets.networks.network import TaggerNetwork


class DeepSets(TaggerNetwork):
    def __init__(self, settings, inputs, classes, copies):
        super().__init__(settings, inputs, copies)
        self.first = self.dense(self.features, 32)
        self.second = self.dense(32, sum(self.product.signature.dimensions))
        self.add_head(classes)

    def factors(self, jets):
        features = jets.features.transpose(0, 1)  # (slots, jets, features)
        return self.product.split(self.second(self.first(features).relu()))


def test_a_third_network_trains_tags_and_embeds(monkeypatch, tmp_path):
    monkeypatch.setitem(NETWORKS, "deep-sets", DeepSets)
    settings = TaggerSettings.choose("quick", geometry="R4", seeds=2, steps=60)
    settings = replace(settings, architecture=replace(settings.architecture, network="deep-sets"))
    jets = demo_jets()[demo_jets().label_H4q == 0]
    is_top = np.asarray(jets.label_Tbqq) == 1

    Tagger.train(jets, is_top, ["other", "top"], settings).save(tmp_path / "model")
    tagger = Tagger.load(tmp_path / "model")
    assert isinstance(tagger.network, DeepSets)
    assert np.mean(tagger.predict(jets).argmax(1) == is_top) > 0.85
    assert len(embed_jets(tagger, jets)) == len(jets)
