"""A trained network with all that is needed to apply it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.model_folders import load_model, save_model
from gyrotrack.core.settings import Settings
from gyrotrack.io.jets import JetSource, jet_sources, particles_of
from gyrotrack.jets.features import MOMENTA, TaggerInputs
from gyrotrack.jets.networks.fused.blocks import JetBlocks
from gyrotrack.jets.networks.fused.featurise import FeaturisedJets, featurise
from gyrotrack.jets.networks.fused.model import fuse
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.networks.network import Architecture
from gyrotrack.kernels.threads import use_threads

WRONG_UNIT = 30  # jets this many times harder or softer than any in training are in MeV or TeV
JETCLASS = ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl")
KINEMATIC_TWINS: dict[tuple[str, ...], str] = {
    ("QCD", "Tbqq"): "top-kin",
    ("QCD", "H4q"): "h4q-kin",
    JETCLASS: "jetclass-kin",
}


class TaggerCard(Settings, frozen=True):
    """`model.json`. `training` is a record for people; nothing reads it."""

    classes: tuple[str, ...]
    inputs: TaggerInputs
    architecture: Architecture
    jet_pt_gev: tuple[float, float]
    training: dict[str, Any]


class Tagger:
    """Gives each jet a score for each of `classes`. It reads particles' branches only, never labels."""

    def __init__(self, card: TaggerCard, weights: dict[str, torch.Tensor]) -> None:
        self.card = card
        self.network = build_network(card.architecture, card.inputs, len(card.classes))
        self.network.assign(weights)
        self.network.requires_grad_(False)
        self._fused = fuse(self.network)

    @classmethod
    def load(cls, model: str | Path = "top", device: str = "auto", threads: int | None = None) -> "Tagger":
        """A shipped tagger by name, or a model folder."""
        card, weights = load_model(model, "jets", TaggerCard)
        with error_context(model):
            return cls(card, weights)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        save_model(Path(folder), "jets", self.card, self.network.weights(0), overwrite)

    @property
    def classes(self) -> list[str]:
        return list(self.card.classes)

    @property
    def without_particle_id(self) -> str:
        """Advice for jets that lack particle id."""
        twin = KINEMATIC_TWINS.get(self.card.classes)
        own = "a model trained with --no-particle-id"
        lacking = "particle id or impact parameters" if self.card.inputs.displaced else "particle id"
        return f"without {lacking}, use {f'the model {twin}, or ' if twin else ''}{own}"

    def predict(self, jets: Any) -> np.ndarray:
        """Scores (jets, classes) for files, or for arrays or tables in memory, with JetClass's branches in GeV.

        A jet with no usable particle gets NaN.
        """
        parts = [scores for source in self.open(jets) for scores, _ in self.stream(source)]
        return np.concatenate([np.empty((0, len(self.classes)), np.float32), *parts])

    def open(self, jets: Any) -> Sequence[JetSource]:
        """The sources in `jets`, once all are known to have the branches that this tagger reads."""
        sources = jet_sources(jets)
        for source in sources:
            source.require(MOMENTA, "every model needs each particle's four-momentum under JetClass's names")
            source.require(self.card.inputs.branches, self.without_particle_id)
        return sources

    def stream(self, source: JetSource) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Scores (jets, classes) and jet pT (jets,), a batch at a time."""
        for found in self.describe(source):
            yield self.score(found.blocks), found.pt_gev

    def describe(self, source: JetSource) -> Iterator[FeaturisedJets]:
        """The features, a batch at a time."""
        inputs, checked = self.card.inputs, False
        for jets in source.batches(inputs.branches, lambda batch: particles_of(batch, inputs.branches)):
            found = featurise(jets, inputs)
            if not checked and found.pt_gev.any():
                self._check_unit(source, float(np.median(found.pt_gev[found.pt_gev > 0])))
                checked = True
            yield found

    def score(self, blocks: JetBlocks) -> np.ndarray:
        """Scores (jets, classes) for what `describe` gave."""
        with use_threads(None, torch_count=1):
            scores = self._fused(blocks)[0].mT.softmax(0)
            filled = blocks.counts.flatten()[: len(blocks.order)] > 0
            return blocks.unsort(scores.where(filled, torch.nan).mT.contiguous()).numpy()

    def _check_unit(self, source: JetSource, median_pt: float) -> None:
        low, high = self.card.jet_pt_gev
        if not low / WRONG_UNIT < median_pt < high * WRONG_UNIT:
            raise GyrotrackError(
                f"{source.name}: the median jet pT is {median_pt:.3g}, and this model knows {low:.0f} to "
                f"{high:.0f} GeV; give momenta in GeV, or train a model on such jets"
            )
