"""The classes of a sample that one tagger learns, with each jet's label and weight."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.jets import BATCH_JETS
from gyrotrack.jets.analysis.labelled import JetFacts
from gyrotrack.jets.analysis.metrics import check_class_weights
from gyrotrack.jets.analysis.reweighting import equalise_spectra, spectrum_auc
from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.targets import TargetScaling
from gyrotrack.jets.training.sample import TRAINING, JetSample

TYPICAL_JETS = 20_000  # of each class, from which spectra and ranges are measured


class TrainingSet:
    """Within each part, jets are numbered class after class. `background` is a place in `classes`."""

    def __init__(self, sample: JetSample, classes: Sequence[str], background: int = 0) -> None:
        self.sample = sample
        self.classes = list(classes)
        self.scored_classes = [] if sample.truth.ignores_labels else self.classes  # those with an output
        self.background = background
        self._weights: dict[str, np.ndarray] = {}

    def sizes(self, part: str) -> list[int]:
        return [self.sample.sizes[name][part] for name in self.classes]

    def labels(self, part: str) -> np.ndarray:
        """(jets,)."""
        return np.repeat(np.arange(len(self.classes)), self.sizes(part))

    def weights(self, part: str) -> np.ndarray:
        """(jets,). Each part is reweighted by its own spectra, as `jets score` does with the jets it is given."""
        if part not in self._weights:
            labels = self.labels(part)
            facts = [self.sample.facts(name, part) for name in self.classes]
            weights = np.concatenate([own.weight for own in facts], dtype=float)
            with error_context(f"the {part} jets"):
                check_class_weights(labels, weights, self.classes)
                if self.sample.truth.reweight:
                    weights = equalise_spectra(
                        np.concatenate([own.spectra for own in facts]), labels, weights
                    )
            self._weights[part] = weights
        return self._weights[part]

    def batches(self, part: str) -> Iterator[tuple[int, PaddedJets]]:
        """All jets of a part, in batches of one class each, with its label."""
        for label, (name, size) in enumerate(zip(self.classes, self.sizes(part), strict=True)):
            for start in range(0, size, BATCH_JETS):
                yield label, self.sample.read(name, part, start, min(start + BATCH_JETS, size))

    def spaced_rows(self, part: str, most: int) -> np.ndarray:
        """At most `most` of each class's jets that have a weight, taken evenly from all of its files."""
        labels = self.labels(part)
        rows = []
        for label in range(len(self.classes)):
            own = np.flatnonzero((labels == label) & (self.weights(part) != 0))
            rows.append(own[np.linspace(0, len(own), min(len(own), most), endpoint=False).astype(np.int64)])
        return np.concatenate(rows)

    def facts(self, part: str, rows: np.ndarray) -> JetFacts:
        """Of the jets `rows`, which are in rising order. Their `weight` is the one after reweighting."""
        starts = np.cumsum([0, *self.sizes(part)])
        by_class = np.split(rows, rows.searchsorted(starts[1:-1]))
        facts = JetFacts.concatenate(
            [
                self.sample.facts(name, part)[own - start]
                for name, own, start in zip(self.classes, by_class, starts, strict=False)
            ]
        )
        facts.weight[:] = self.weights(part)[rows]
        return facts

    @cached_property
    def typical(self) -> tuple[np.ndarray, JetFacts]:
        """The labels and facts of some training jets of each class."""
        rows = self.spaced_rows(TRAINING, TYPICAL_JETS)
        return self.labels(TRAINING)[rows], self.facts(TRAINING, rows)

    @cached_property
    def targets(self) -> dict[str, TargetScaling]:
        """By name, in the order of `JetFacts.targets`."""
        _, facts = self.typical
        scalings = {}
        for name, values in zip(self.sample.truth.targets, facts.targets.T, strict=True):
            known = values[np.isfinite(values)]
            if len(known) < 2 or known.min() == known.max():
                raise GyrotrackError(f"the target {name} is missing or the same in all training jets")
            scalings[name] = TargetScaling(mean=float(known.mean()), deviation=float(known.std()))
        return scalings

    @cached_property
    def spectrum_aucs(self) -> dict[str, float]:
        """The AUC that the jets' `pt` alone gives, and their `mass` alone."""
        if not self.scored_classes:
            return {}
        labels, facts = self.typical
        spectra = {"pt": facts.pt_gev, "mass": facts.mass_gev}
        return {
            name: round(spectrum_auc(values, labels, facts.weight), 4) for name, values in spectra.items()
        }

    def unweighted_spectrum_auc(self) -> float:
        """The highest AUC that pT, mass or a reweighted column gives alone when weights are ignored."""
        labels, facts = self.typical
        spectra = (facts.pt_gev, facts.mass_gev, *facts.spectra.T)
        return max(spectrum_auc(values, labels, np.ones(len(labels))) for values in spectra)


def scaled_targets(values: np.ndarray, targets: Mapping[str, TargetScaling]) -> np.ndarray:
    """(jets, targets), in the units that the network gives them in."""
    scalings = np.array([(each.mean, each.deviation) for each in targets.values()]).reshape(-1, 2)
    return ((values - scalings[:, 0]) / scalings[:, 1]).astype(np.float32)
