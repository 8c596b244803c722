"""Taking each step of an adaptation only as far as it helps.

Training and loosening find more tracks, and more fakes with them. Those fakes are the least probable tracks, so a
stricter final cut removes them at almost no cost. A step is kept only with a cut that leaves no more fakes than before,
unless it gains so much that the detector must have changed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import Hits
from gyrotrack.tracking.adaptation.alignment import first_events, realigned
from gyrotrack.tracking.adaptation.calibration import with_errors_relearned
from gyrotrack.tracking.adaptation.check import CheckFigures, DecoyCheck
from gyrotrack.tracking.adaptation.module_alignment import with_modules_aligned
from gyrotrack.tracking.adaptation.self_training import relaxed, retrained, with_cuts
from gyrotrack.tracking.detector.modules import Modules
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.context import NothingToLearn, StageContext

# At most; each starts from the tracks that the last one let be found.
ALIGNMENTS = 4
TRAININGS = 2
TRAINING_HITS = 3_000_000  # about 24 events at pile-up 200
# in the share of hits explained, which the choice of decoys moves by about a quarter of this
MIN_GAIN = 0.002
# a step that gains more has met another detector; on its own, `fast` gains 0.01
CHANGED_GAIN = 0.03
STRICTER_CUTS = (0.5, 0.6, 0.7, 0.8)  # on a track's probability; up to 0.7 they cost under 0.001 of the score


class Adaptation:
    """The `best` tracker so far, its `figures` in the check, and the steps that were `kept`."""

    def __init__(
        self, tracker: Tracker, events: Sequence[Hits], check: DecoyCheck, context: StageContext
    ) -> None:
        self.best = tracker
        self.figures = check(tracker)
        self.kept: list[str] = []
        self._events = events
        self._check = check
        self._context = context
        self._aligned_figures = self.figures

    def align(self, modules: Modules | None) -> None:
        """It changes no cut, and gains only where something is off. It may find many more tracks, fakes among them."""
        sharp_fitter = self.best.fitter
        # What the layers' shifts leave is no harder for the modules, so one pass is enough before them.
        self.repeat("alignment", min(ALIGNMENTS, 1) if modules else ALIGNMENTS, realigned, is_alignment=True)
        if modules:
            # The layers' alignment has taken the modules' shifts for coarser sensors.
            start = replace(self.best, fitter=sharp_fitter)
            self.best = with_modules_aligned(start, modules, self._events, self._context.named("modules"))
            before, self.figures = self.figures, self._check(self.best)
            if self.figures.explained < before.explained - MIN_GAIN:
                raise GyrotrackError(
                    f"aligning the modules lowers the check from {before.explained:.4f} to "
                    f"{self.figures.explained:.4f}; give more events, or adapt without the modules"
                )
            self._context.progress.say(f"modules: the check is {self.figures.explained:.4f}")
            self.kept.append("modules")
        self._aligned_figures = self.figures

    def train(self, loosenings: int) -> None:
        events = first_events(self._events, TRAINING_HITS)
        self.repeat("training", TRAININGS, lambda tracker, _, context: retrained(tracker, events, context))
        if "training" in self.kept:
            self.repeat("loosening", loosenings, lambda tracker, *_: relaxed(tracker))

    def relearn_errors(self) -> None:
        """The fit's errors. They change the tracks only where the fit is what drops fakes."""
        try:
            candidate = with_errors_relearned(self.best, self._events, self._context.named("errors"))
        except NothingToLearn:
            return
        figures = self._check(candidate)
        if figures.decoy_share <= max(self.figures.decoy_share, self._aligned_figures.decoy_share):
            self.best, self.figures = candidate, figures
        elif held := self._with_fakes_held(candidate, figures):
            self.best, self.figures = held

    def repeat(
        self,
        name: str,
        most: int,
        step: Callable[[Tracker, Sequence[Hits], StageContext], Tracker],
        is_alignment: bool = False,
    ) -> None:
        """Take the step for as long as it helps.

        An alignment may add fakes. One that follows another need only do no harm: all tracks are found well before
        the shifts are right, so the check cannot see what it gains.
        """
        say = self._context.progress.say
        for number in range(1, most + 1):
            try:
                candidate = step(self.best, self._events, self._context.named(f"{name} {number}"))
            except NothingToLearn:
                say(f"{name}: there are no tracks to learn from")
                return
            figures = self._check(candidate)
            if not is_alignment and self._gains(figures):
                held = self._with_fakes_held(candidate, figures)
                if held is None and figures.explained < self.figures.explained + CHANGED_GAIN:
                    say(f"{name}: it makes more fakes, so it is dropped")
                    return
                candidate, figures = held or (candidate, figures)
            gains = self._gains(figures)
            refines = is_alignment and number > 1 and figures.explained > self.figures.explained - MIN_GAIN
            if not (gains or refines):
                say(f"{name}: the check is {figures.explained:.4f}, so it is dropped")
                return
            say(f"{name}: the check is {figures.explained:.4f}, so it is kept")
            self.best, self.figures = candidate, figures
            self.kept.append(name)
            if not gains:
                return

    def _gains(self, figures: CheckFigures) -> bool:
        return figures.explained > self.figures.explained + MIN_GAIN

    def _with_fakes_held(
        self, candidate: Tracker, figures: CheckFigures
    ) -> tuple[Tracker, CheckFigures] | None:
        """With the mildest cut that leaves no more fakes than the aligned model has, if there is one."""
        cuts = [cut for cut in STRICTER_CUTS if cut > candidate.card.settings.assignment.real]
        while not figures.has_no_more_fakes_than(self._aligned_figures):
            if not cuts:
                return None
            candidate = with_cuts(candidate, real=cuts.pop(0))
            figures = self._check(candidate)
        return candidate, figures
