"""Which jets a tagger refuses, how many they were, and what to tell its user. `ranges` has the figures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.jet_layouts import CLASSES as JETCLASS
from gyrotrack.io.jets import IN_MEMORY
from gyrotrack.jets.batch_figures import RECENT_JETS, SMALL_CALL_JETS, RecentJets
from gyrotrack.jets.features import TaggerInputs
from gyrotrack.jets.networks.fused.featurise import FeaturisedJets
from gyrotrack.jets.ranges import FIGURES, JET_FIGURES, PT, WRONG_UNIT, RangeCheck, Ranges, ranges_of_format_1

# The shipped model that needs four-momenta alone, for each set of classes.
KINEMATIC_MODELS: dict[tuple[str, ...], str] = {
    ("QCD", "Tbqq"): "top-kin",
    ("QCD", "H4q"): "h4q-kin",
    ("gluon", "quark"): "qg-kin",
    JETCLASS: "jetclass-kin",
}


class CheckedJets(NamedTuple):
    """A `batch` whose `refused` is final, and the `counts` that `Tagger.predict_with_counts` describes."""

    batch: FeaturisedJets
    counts: Counter[str]


class JetGuard:
    """Jets outside the `enforced` ranges are refused, and those outside the `known` ones are counted.

    The two differ only for a folder of format 1. It stores nothing but its pT, and must keep scoring other jets.
    """

    def __init__(
        self, ranges: Ranges, jet_pt_gev: tuple[float, float], inputs: TaggerInputs, classes: tuple[str, ...]
    ) -> None:
        self.known, self.enforced = (ranges, ranges) if ranges else ranges_of_format_1(jet_pt_gev, inputs)
        self.jet_pt_gev = jet_pt_gev
        self.inputs = inputs
        self.recent = RecentJets(self.enforced)
        self.classes = classes
        self.causes = [*FIGURES, *(f"column_{name}" for name in inputs.own_features)]

    def check(self, source: str, batches: Iterable[FeaturisedJets], force: bool) -> Iterator[CheckedJets]:
        """The successive batches of one source. With `force`, only jets without usable particles are refused."""
        enforced = RangeCheck(self.enforced)
        for index, batch in enumerate(batches):
            outside = np.concatenate([enforced(batch.figures), batch.unknown_columns])
            if source == IN_MEMORY and index == 0 and len(batch.counts) < SMALL_CALL_JETS:
                self.recent.judge(
                    batch.pt_gev, outside[PT], batch.figures[:, JET_FIGURES:], outside[JET_FIGURES:]
                )
            if not force and np.count_nonzero(outside):
                if index == 0:
                    self._check_unit(source, batch.pt_gev[~batch.refused])
                batch.refused[outside.any(0)] = True
            if self.known is not self.enforced:
                outside[: len(FIGURES)] |= RangeCheck(self.known)(batch.figures)
            yield CheckedJets(batch, self._count(batch, outside))

    def _check_unit(self, source: str, pt: np.ndarray) -> None:
        """A whole file in another unit is an error, and not a table of NaN."""
        low, high = self.jet_pt_gev
        too_high = max(low * WRONG_UNIT, 2 * high)  # a wide range's softest jets, in MeV, lie above this too
        too_low = min(high / WRONG_UNIT, low / 2)
        if len(pt) and (pt.min() > too_high or pt.max() < too_low):
            raise GyrotrackError(
                f"{source}: the median jet pT is {np.median(pt):.3g}, and this model knows {low:.0f} to "
                f"{high:.0f} GeV; give momenta in GeV, or train a model on such jets"
            )

    def _count(self, batch: FeaturisedJets, outside: np.ndarray) -> Counter[str]:
        """`outside` is (causes, jets)."""
        counts: Counter[str] = Counter()
        counts["jets"] = len(batch.counts)
        counts["jets_without_scores"] = int(np.count_nonzero(batch.refused))
        counts["jets_without_particles"] = len(batch.counts) - int(np.count_nonzero(batch.counts))
        counts["jets_outside_range"] = 0
        if np.count_nonzero(outside):
            counts["jets_outside_range"] = int(outside.any(0).sum())
            for cause, number in zip(self.causes, outside.sum(1).tolist(), strict=True):
                if number:
                    counts[f"jets_outside_{cause}_range"] = number
        return counts

    def explain(self, counts: Mapping[str, int]) -> list[str]:
        """A line for each cause of refusal among the counted jets, the most frequent first, with its remedy."""
        outside = Counter({cause: counts.get(f"jets_outside_{cause}_range", 0) for cause in self.causes})
        lines = [
            f"{number} of {counts['jets']} jets have {self._fault(cause)}"
            for cause, number in outside.most_common()
            if number
        ]
        if lines and self.recent.faults and counts["jets"] < SMALL_CALL_JETS:
            lines.append(
                f"this call is judged with the last {RECENT_JETS} jets; load the tagger anew to forget them"
            )
        unusable = counts.get("jets_without_particles", 0)
        if refused := counts.get("jets_without_scores", 0) - unusable:
            lines.append(
                f"{refused} jets get NaN scores for that; force=True, or --force, scores them anyway"
            )
        if unusable:
            advice = self.without_particle_id if self.inputs.identity else "the order is px, py, pz, energy"
            lines.append(
                f"{unusable} of {counts['jets']} jets have no usable particles, or particles with a missing value "
                f"or no energy, and get NaN scores; {advice}"
            )
        return lines

    def _fault(self, cause: str) -> str:
        if cause in FIGURES:
            meaning = FIGURES[cause].meaning
            advice = FIGURES[cause].advice
            low, high = (self.enforced | self.known)[cause]
        else:
            column = cause.removeprefix("column_")
            scaling = self.inputs.features[column]
            assert scaling.known is not None
            meaning = f"a {column}" if scaling.may_be_missing else f"a {column} that is missing or"
            advice = "give it as it was in training"
            low, high = scaling.known
        return f"{meaning} outside the {low:.4g} to {high:.4g} that the model knows; {advice}"

    @property
    def without_particle_id(self) -> str:
        """Advice for jets that lack particle id."""
        lacking = "particle id or impact parameters" if self.inputs.displaced else "particle id"
        models = "a model trained on four-momenta alone"
        if self.classes in KINEMATIC_MODELS:
            models = f"the model {KINEMATIC_MODELS[self.classes]}, or {models}"
        return f"without {lacking}, use {models}"
