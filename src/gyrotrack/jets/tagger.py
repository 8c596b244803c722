"""A trained network with all that is needed to apply it."""

import io
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from gyrotrack.core.devices import check_threads, pick_device
from gyrotrack.core.errors import error_context
from gyrotrack.core.model_folders import load_model, model_folder, model_origin, save_model
from gyrotrack.core.settings import Settings
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.io.jets import IN_MEMORY, JetSource, jet_sources
from gyrotrack.jets.analysis.training_jets import TRAINING_JETS_FILE
from gyrotrack.jets.columns import read_jets
from gyrotrack.jets.features import MOMENTA, TaggerInputs
from gyrotrack.jets.few_jets import MAX_JETS, few_plain_jets
from gyrotrack.jets.guard import CheckedJets, JetGuard
from gyrotrack.jets.networks.fused.featurise import FeaturisedJets, featurise
from gyrotrack.jets.networks.fused.model import fuse
from gyrotrack.jets.networks.fused.runner import NetworkRunner
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.networks.network import Architecture
from gyrotrack.jets.results import answer_columns
from gyrotrack.jets.targets import TargetScaling, answers_of
from gyrotrack.kernels.threads import use_threads

if TYPE_CHECKING:
    from gyrotrack.jets.settings import TaggerSettings

JOB = "jets"


class TaggerCard(Settings, frozen=True):
    """`model.json`. `training` is a record, on which no score depends. Folders of format 1 have no `ranges`."""

    classes: tuple[str, ...]
    inputs: TaggerInputs
    architecture: Architecture
    jet_pt_gev: tuple[float, float]
    training: dict[str, Any]
    ranges: dict[str, tuple[float, float]] = msgspec.field(default_factory=dict)
    targets: dict[str, TargetScaling] = msgspec.field(default_factory=dict)


class TaggedJets(NamedTuple):
    """`scores` (jets, classes), and the `counts` that `Tagger.predict_with_counts` describes."""

    scores: np.ndarray
    counts: Counter[str]


class Tagger:
    """Gives each jet a score for each of `classes`. It reads particles' branches only, never labels.

    Example
    -------
    >>> tagger = Tagger.load("top")
    >>> scores = tagger.predict("jets.parquet")
    >>> is_top = scores[:, tagger.classes.index("Tbqq")] > 0.9
    """

    @plain_torch()
    def __init__(
        self,
        card: TaggerCard,
        weights: dict[str, torch.Tensor],
        training_jets: np.ndarray | None = None,
        device: str | torch.device = "cpu",
        threads: int | None = None,
    ) -> None:
        check_threads(threads)
        self.card = card
        self.training_jets = training_jets  # their sorted fingerprints
        self.threads = threads
        self.origin: str | None = None  # the name or folder that `load` found it under
        self.network = build_network(card.architecture, card.inputs, len(self.columns))
        self.network.assign(weights)
        self.network.requires_grad_(False).eval().to(device)
        self.guard = JetGuard(card.ranges, card.jet_pt_gev, card.inputs, card.classes)

    @classmethod
    @plain_torch()
    def load(cls, model: str | Path = "top", device: str = "auto", threads: int | None = None) -> "Tagger":
        """Load a shipped tagger, or one of your own.

        Parameters
        ----------
        model
            `top`, `h4q`, `jetclass` or `qg`; one of them with `-kin`, for four-momenta alone; or a model folder.
        device
            `cpu`, `cuda`, `cuda:N` or `auto`.
        threads
            How many it may use. By default, all that the process is allowed.

        Returns
        -------
        The tagger.

        Example
        -------
        >>> tagger = Tagger.load("top-kin", threads=1)
        """
        card, weights = load_model(model, JOB, TaggerCard)
        if not card.ranges:  # format 1, whose taggers used every particle
            card = replace(card, inputs=replace(card.inputs, min_pt_gev=0.0))
        file = model_folder(model, JOB) / TRAINING_JETS_FILE
        with error_context(file, OSError, ValueError, EOFError):
            training_jets = np.load(file, mmap_mode="r") if file.exists() else None
        place = pick_device(device)
        with error_context(model):
            tagger = cls(card, weights, training_jets, place, threads)
        tagger.origin = model_origin(model, JOB)
        return tagger

    @classmethod
    def train(
        cls,
        jets: Any,
        labels: Any = None,
        classes: Sequence[str] | None = None,
        settings: "TaggerSettings | str | Path | None" = None,
        **options: Any,
    ) -> "Tagger":
        """Train a tagger on jets in memory.

        Parameters
        ----------
        jets
            Anything that `predict` takes.
        labels
            (jets,): each jet's class, by name or by its index in `classes`. By default, the columns
            `label_<class>` of `jets`.
        classes
            The classes' names, in the order of the scores. By default, all that occur. Jets of others are ignored.
        settings
            A `TaggerSettings`, or a preset's name or file.
        options
            Those of `gyrotrack.jets.train_tagger`, such as `seed`, `device`, `threads` and `output`.

        Returns
        -------
        The tagger.

        Example
        -------
        >>> is_top = np.asarray(jets["label_Tbqq"])
        >>> tagger = Tagger.train(jets, is_top, ["other", "top"], "quick")
        """
        from gyrotrack.jets.given_labels import with_labels
        from gyrotrack.jets.training.train import train_tagger

        if labels is not None:
            jets, classes = with_labels(jet_sources(jets), labels, classes)
        return train_tagger(jets, classes, settings, **options)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write a folder that `load` reads.

        Parameters
        ----------
        folder
            Where. It gets `model.json` and `weights.safetensors`.
        overwrite
            Whether to replace a tagger that is there. Other files in the folder stay.

        Example
        -------
        >>> tagger.save("my-tagger")
        """
        extras = {}
        if self.training_jets is not None:
            np.save(content := io.BytesIO(), self.training_jets)
            extras[TRAINING_JETS_FILE] = content.getvalue()
        save_model(Path(folder), JOB, self.card, self.network.weights(0), overwrite, extras)

    @property
    def classes(self) -> list[str]:
        """The classes' names, in the order of the scores."""
        return list(self.card.classes)

    @property
    def columns(self) -> list[str]:
        """What `predict` gives, as `jets tag` names it: the scores, then any target's value and error."""
        return answer_columns(self.card.classes, self.card.targets)

    def predict(self, jets: Any, force: bool = False) -> np.ndarray:
        """Score jets. A warning counts those that get no score, and says why.

        Parameters
        ----------
        jets
            Files; named columns from Awkward, Arrow, pandas, NumPy or torch, with JetClass's names; or one array
            (jets, particles, 4) of px, py, pz and energy, padded with zeros. Momenta are in GeV.
        force
            Also score jets that are unlike those the model was trained on. Such scores may be wrong.

        Returns
        -------
        (jets, classes), each row adding up to 1. A row is NaN if the jet has no usable particles, or lies
        outside the model's ranges. A tagger with targets adds each one's value and error: see `columns`.

        Example
        -------
        >>> scores = tagger.predict(jets)
        """
        scores, counts = self.predict_with_counts(jets, force)
        if counts["jets_without_scores"] or (counts["jets_outside_range"] and not force):
            warnings.warn("\n".join(self.guard.explain(counts)), stacklevel=2)
        return scores

    def predict_with_counts(self, jets: Any, force: bool = False) -> TaggedJets:
        """Like `predict`, with numbers in place of its warning.

        Parameters
        ----------
        jets, force
            As for `predict`.

        Returns
        -------
        The scores, and a Counter of `jets`, `jets_without_scores`, `jets_without_particles`, `jets_outside_range`,
        and for each range `jets_outside_<name>_range`.

        Example
        -------
        >>> scores, counts = tagger.predict_with_counts(jets)
        >>> counts["jets_outside_pt_range"]
        """
        if (few := few_plain_jets(jets, self.card.inputs)) is not None:
            ((batch, counts),) = self.guard.check(IN_MEMORY, [featurise(few, self.card.inputs)], force)
            return TaggedJets(self.score(batch), counts)
        parts = [np.empty((0, len(self.columns)), np.float32)]
        total: Counter[str] = Counter()
        for source in self.open(jets):
            for scores, counts in self.stream(source, force):
                parts.append(scores)
                total.update(counts)
        return TaggedJets(np.concatenate(parts), total)

    # What follows is for the jobs, reports and export of this package.

    def on_cpu(self) -> "Tagger":
        """This tagger, or if it is on a GPU, a copy of it."""
        if self.network.device.type == "cpu":
            return self
        return Tagger(self.card, self.network.weights(0), self.training_jets, "cpu", self.threads)

    @cached_property
    def runner(self) -> NetworkRunner:
        """What runs the network. It is chosen on first use, since that may compile."""
        with plain_torch():
            return fuse(self.network)

    def open(self, jets: Any) -> Sequence[JetSource]:
        """The sources in `jets`, once all are known to have the branches that this tagger reads."""
        inputs = self.card.inputs
        sources = jet_sources(jets, extra=inputs.own_columns, counted=False)
        for source in sources:
            source.require(MOMENTA, "every model needs each particle's four-momentum under JetClass's names")
            source.require(inputs.standard_branches, self.guard.without_particle_id)
            source.require(inputs.own_columns, "this model was trained with it as an input")
        return sources

    def stream(self, source: JetSource, force: bool = False) -> Iterator[TaggedJets]:
        """Scores and counts, a batch at a time."""
        for batch, counts in self.describe(source, force):
            yield TaggedJets(self.score(batch), counts)

    def describe(self, source: JetSource, force: bool = False) -> Iterator[CheckedJets]:
        """The features with which jets are `refused`, and the counts, a batch at a time."""
        return self.guard.check(source.name, self._featurised(source), force)

    def score(self, batch: FeaturisedJets) -> np.ndarray:
        """Scores (jets, classes) for what `describe` gave, and NaN for the refused jets."""
        targets = self.card.targets
        logits = self.runner.few_jets(batch.blocks) if len(batch.counts) <= MAX_JETS and not targets else None
        if logits is None:
            with plain_torch(), torch.no_grad(), use_threads(self.threads, self.runner.torch_threads):
                blocks = batch.blocks.to(self.network.device)
                outputs = self.runner(blocks)[0]  # jets are adjacent in memory
                answers = answers_of(outputs, targets) if targets else outputs.mT.softmax(0).mT
                scores = blocks.unsort(answers.contiguous()).cpu().numpy()
        else:
            odds = np.exp(logits - logits.max(1, keepdims=True))
            scores = np.empty_like(odds)
            scores[batch.blocks.order.numpy()] = odds / odds.sum(1, keepdims=True)
        scores[batch.refused] = np.nan
        return scores

    def _featurised(self, source: JetSource) -> Iterator[FeaturisedJets]:
        for jets in filter(len, read_jets(source, self.card.inputs)):
            with use_threads(self.threads):
                batch = featurise(jets, self.card.inputs)
            yield batch
