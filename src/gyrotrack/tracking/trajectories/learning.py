"""Learning the fit from labelled tracks, by the likelihood of their hits.

After a `survey`, each round fits the tracks and corrects the apparatus by their `gradients`. The first rounds use the
hits alone, which show the field's shape but not its strength. In the later ones each particle's true start is one
more measurement, which gives the strength, and the field and the material before the first hit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import ABSENT, rows_of
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.tracking.fit.fitter import MAX_TESLA, MIN_TESLA, mass_squared
from gyrotrack.tracking.following.settings import DetectorSettings
from gyrotrack.tracking.trajectories.apparatus import (
    FIELD_TERMS,
    LearnedApparatus,
    Placement,
    central_field,
)
from gyrotrack.tracking.trajectories.calibration import FoundEvent, with_probabilities, with_scaled_errors
from gyrotrack.tracking.trajectories.corrections import Momentum, corrected_field, corrected_noise
from gyrotrack.tracking.trajectories.fitter import TrajectoryFitter
from gyrotrack.tracking.trajectories.gradients import TapedTracks
from gyrotrack.tracking.trajectories.kalman import VERTEX, StepTape
from gyrotrack.tracking.trajectories.ordering import order_tracks
from gyrotrack.tracking.trajectories.passes import SOFTNESSES, follow_curves, follow_lines
from gyrotrack.tracking.trajectories.survey import ASSUMED_QOP, NOTHING_GIVEN, TRUTH, TrackSample, survey
from gyrotrack.tracking.trajectories.sweeps import OUTLIER_CHI2, OrderedTracks, Swept, sweep

if TYPE_CHECKING:
    from gyrotrack.tracking.training.samples import TrainingEvent

MIN_TRACKS = 20
MIN_HITS = 3  # of a track
# Enough to give each layer's errors to about 2%.
MAX_TRACKS = 4000
MAX_HITS = 60_000
MAX_TRACK_HITS = 120  # a looper's first
ROUNDS_OF_HITS = 12
ROUNDS = 28
SHAPE_ROUNDS = (18, 22, 26)  # these fit all the field's terms; before them it is uniform in each slab
MAX_TRUTH_CHI2 = 35.0  # beyond it the hits are not those of the true start, as after a decay
MAX_TYPICAL_RESIDUAL = 1 / 3  # of q/p; with more, the field is not one that the fit has understood
MAX_SLOWING = 0.25  # the few particles that lose more of their momentum would decide the energy loss alone
SPARE_STEPS = 4  # on the tape, for a track that takes more than when they were counted
MIN_SHARE = 0.005  # of the lines: a rarer softness is not tried


def learn_trajectories(
    events: Sequence["TrainingEvent"],
    progress: Progress = SILENT,
    found: Sequence[FoundEvent] = (),
    given: DetectorSettings = NOTHING_GIVEN,
) -> TrajectoryFitter | None:
    """A fit for the detector of these events. None if they have too few tracks.

    Its probabilities are those of the tracks that a finder has `found`, or without any, of the true ones.
    """
    sample = sample_tracks(events)
    if len(sample.charge) < MIN_TRACKS or not np.ptp(sample.xyz, axis=0).any():
        progress.say(
            f"there are under {MIN_TRACKS} tracks to learn a fit from, so the model cannot fit tracks"
        )
        return None
    try:
        with np.errstate(all="ignore"):
            learner = _Learner(sample, *survey(sample, given))
            for number in progress.track(range(ROUNDS), "fit: learning the detector"):
                if number == ROUNDS_OF_HITS and (obstacle := learner.take_truth()):
                    progress.say(f"fit: {obstacle}, so it learns from the hits alone")
                learner.improve(number)
            fitter = TrajectoryFitter.from_tensors(learner.fitter().to_tensors())  # which checks it
    except (GyrotrackError, np.linalg.LinAlgError):
        progress.say(
            "the tracks follow neither lines nor a field that the fit can learn, so the model cannot fit them"
        )
        return None
    if learner.uses_truth:
        fitter = with_scaled_errors(fitter, sample)
    true = FoundEvent(sample.xyz, sample.track, sample.track + 1)
    return with_probabilities(fitter, found or [true])


def sample_tracks(events: Sequence["TrainingEvent"]) -> TrackSample:
    """Particles drawn evenly from the events."""
    rng = np.random.default_rng(0)
    xyz, sizes, truths = [np.zeros((0, 3))], [np.zeros(0, int)], [np.zeros((0, 7))]
    tracks_left, hits_left = MAX_TRACKS, MAX_HITS
    for number, event in enumerate(events):
        ids, counts = np.unique(event.truth.particle_id, return_counts=True)
        drawn = rng.permutation(np.flatnonzero((ids > 0) & (counts >= MIN_HITS)))
        to_come = len(events) - number
        before = counts[drawn].clip(max=MAX_TRACK_HITS).cumsum() - counts[drawn].clip(max=MAX_TRACK_HITS)
        drawn = drawn[(before < hits_left / to_come) & (np.arange(len(drawn)) < tracks_left / to_come)]
        tracks_left -= len(drawn)
        hits_left -= counts[drawn].clip(max=MAX_TRACK_HITS).sum()
        track = rows_of(event.truth.particle_id, ids[drawn])
        xyz.append(event.hits.xyz[np.argsort(track, kind="stable")[np.count_nonzero(track == ABSENT) :]])
        sizes.append(counts[drawn])
        truth = np.full((len(drawn), 7), np.nan)
        if event.particles:
            rows = rows_of(ids[drawn], event.particles["particle_id"])
            columns = [event.particles[name] for name in TRUTH]
            truth[rows != ABSENT] = np.column_stack(columns)[rows[rows != ABSENT]]
        truths.append(truth)
    truth, size = np.concatenate(truths), np.concatenate(sizes)
    truth[~(np.isfinite(truth).all(1) & truth[:, 3:6].any(1))] = np.nan
    track = np.repeat(np.arange(len(size)), size)
    return TrackSample(np.concatenate(xyz).astype(float), track, truth[:, :3], truth[:, 3:6], truth[:, 6])


@dataclass
class _Learner:
    sample: TrackSample
    apparatus: LearnedApparatus
    placement: Placement
    uses_truth: bool = False
    shares: np.ndarray = field(default_factory=lambda: (SOFTNESSES == 1).astype(float))
    momentum: Momentum = field(default_factory=dict)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def __post_init__(self) -> None:
        self.points = self.placement.local(self.sample.xyz)
        self.vertex = self.placement.local(self.sample.vertex)
        p = np.linalg.norm(self.sample.momentum, axis=1)
        self.direction = self.sample.momentum @ self.placement.axes.T / p[:, None]
        self.qop = self.sample.charge / p
        self.known = np.isfinite(p)
        self.mass2 = mass_squared(None) if self.apparatus.bends else 0.0

    def improve(self, number: int) -> None:
        """One round."""
        if number == ROUNDS_OF_HITS // 2:  # by now the material suits the usual line
            self.shares = np.full(len(SOFTNESSES), 1 / len(SOFTNESSES))
        swept, taped = self._fit(self.uses_truth)
        if not len(taped.first):
            raise GyrotrackError("no track could be fitted")
        apparatus = corrected_noise(self.apparatus, taped, self.momentum)
        if apparatus.bends and (number < SHAPE_ROUNDS[0] or number in SHAPE_ROUNDS):
            terms = len(FIELD_TERMS) if number in SHAPE_ROUNDS else 1
            apparatus = corrected_field(apparatus, taped, terms, self.uses_truth)
        self.apparatus = apparatus
        if apparatus.bends and not self.uses_truth:
            self._rescale(self._strength(swept))

    def take_truth(self) -> str | None:
        """Use the particles' true starts from now on, or say why not."""
        if not self.known.any():
            return None
        swept, _ = self._fit(True)
        good = self.known & (swept.used > 0)
        miss = np.abs(self._miss(swept)[good])
        is_near = good.any() and np.median(miss[:, :2]) < 0.02 * self.apparatus.size_mm
        if not is_near or np.median(np.linalg.norm(self.direction - swept.frame[:, 1], axis=1)[good]) > 0.3:
            obstacle = "the tracks do not start at their particles' vertices and directions"
        elif not self.apparatus.bends:
            obstacle = None
        elif np.median(miss[:, 4] / (np.abs(self.qop[good]) + 1e-30)) > MAX_TYPICAL_RESIDUAL:
            obstacle = "the tracks' curvatures do not follow their particles' q/p"
        elif not MIN_TESLA <= (tesla := abs(central_field(self.apparatus, self.placement)[0])) <= MAX_TESLA:
            obstacle = f"the tracks would need {tesla:.3g} T (are lengths in mm, and momenta in GeV?)"
        else:
            obstacle = None
        self.uses_truth = obstacle is None
        if obstacle:
            self.known[:] = False
        return obstacle

    def fitter(self) -> TrajectoryFitter:
        apparatus = self.apparatus
        if not self.uses_truth:  # no hit shows what lies before the first layer
            apparatus = apparatus._replace(density=np.append(0, apparatus.density[1:]))
        if not self.uses_truth and central_field(apparatus, self.placement)[0] < 0:
            apparatus = apparatus.in_field_times(-1)
        shares = np.where(self.shares < MIN_SHARE, 0, self.shares)
        knows_field = self.uses_truth and apparatus.bends
        return TrajectoryFitter(apparatus.typed(), self.placement, shares / shares.sum(), knows_field)

    def _follow(self) -> tuple[OrderedTracks, np.ndarray]:
        count = len(self.known)
        tracks, loopers = order_tracks(self.apparatus, self.placement, self.points, self.sample.track, count)
        if self.apparatus.bends:
            tracks = tracks.take(np.arange(count + len(loopers)), MAX_TRACK_HITS)
            return follow_curves(self.apparatus, tracks, loopers, self.mass2)
        tracks, chances = follow_lines(self.apparatus, tracks, self.shares)
        likelihoods = chances / np.maximum(self.shares, 1e-300)
        tried = self.shares > 0
        for _ in range(10):  # expectation maximisation
            chances = likelihoods * self.shares
            chances /= chances.sum(1, keepdims=True)
            self.shares = np.maximum(chances.mean(0), 1e-4 * tried)
        drawn = (chances.cumsum(1)[:, :-1] < self.rng.random((count, 1))).sum(1)
        return tracks, SOFTNESSES[drawn]

    def _fit(self, with_truth: bool) -> tuple[Swept, TapedTracks]:
        """Back to each true vertex, or else to the first hit: once to count the steps, and once to tape them."""
        tracks, inverse_p = self._follow()
        known = self.known & with_truth
        targets = np.where(known[:, None], self.vertex, tracks.points[tracks.starts[:-1]])
        # Scattering and energy loss by the fitted momentum would be correlated with its error, and be learned wrong.
        is_true = known & (self.qop != 0) & self.apparatus.bends
        inverse_p = np.where(is_true, np.abs(self.qop), inverse_p)
        ends = self.mass2, targets, VERTEX, is_true
        for _ in range(
            1 + is_true.any()
        ):  # these also find the 1 / p at the last hit that ends as the true one
            copy = tracks._replace(guesses=tracks.guesses.copy(), outlier=tracks.outlier.copy())
            trial = sweep(self.apparatus, copy, inverse_p, *ends)
            inverse_p[is_true] *= np.abs(self.qop[is_true]) / trial.inverse_p[is_true]
        room = trial.steps + SPARE_STEPS * is_true
        starts = np.append(0, room.cumsum())
        tape = StepTape.blank(starts[-1])
        swept = sweep(self.apparatus, tracks, inverse_p, *ends, tape, starts)

        measured = 4 + self.apparatus.bends
        covariance = swept.covariance[:, :measured, :measured]
        sound = (swept.used >= MIN_HITS) & np.isfinite(covariance).all((1, 2))
        sound &= swept.chi2 < OUTLIER_CHI2 * (swept.used - 1) / 2  # a short track keeps its outliers
        sound &= (swept.inverse_p > (1 - MAX_SLOWING) * inverse_p) | ~is_true
        sound[sound] = np.linalg.eigvalsh(covariance[sound])[:, 0] > 0
        sound &= swept.steps <= np.minimum(room, 4 * np.quantile(swept.steps, 0.9))
        precision, miss = np.zeros_like(swept.covariance), np.nan_to_num(self._miss(swept))
        known &= sound & (np.vecdot(self.direction, swept.frame[:, 1]) > 0)
        precision[known, :measured, :measured] = np.linalg.inv(covariance[known])
        chi2 = np.einsum("ta,tab,tb->t", miss, precision, miss)
        if known.any():  # at first all may be far off, for material that only the truth shows
            precision[chi2 > max(MAX_TRUTH_CHI2, 8 * np.median(chi2[known]))] = 0
        rows = np.flatnonzero(sound)
        rows = rows[np.argsort(-swept.steps[rows], kind="stable")]
        for column in (tape.noise, tape.path, tape.projection):
            column[np.repeat(~sound, room)] = 0
        qop = np.where(is_true, self.qop, swept.qop)
        return swept, TapedTracks(tape, *(each[rows] for each in (starts, swept.steps, qop, miss, precision)))

    def _miss(self, swept: Swept) -> np.ndarray:
        """(t, 5) the true states less the fitted ones."""
        across = swept.frame[:, 2:]
        offsets = np.vecdot(across, (self.vertex - swept.frame[:, 0])[:, None])
        return np.column_stack([offsets, np.vecdot(across, self.direction[:, None]), self.qop - swept.qop])

    def _strength(self, swept: Swept) -> float:
        """The factor on the field that gives the tracks their true momenta, or else the assumed ones."""
        good = (swept.used >= MIN_HITS) & np.isfinite(swept.qop) & (swept.qop != 0)
        known = good & self.known & (self.qop != 0)
        if known.sum() < MIN_TRACKS // 2:
            return float(np.median(np.abs(swept.qop[good])) / ASSUMED_QOP[self.apparatus.barrel])
        ratio = swept.qop[known] / self.qop[known]
        return float(np.copysign(np.median(np.abs(ratio)), np.median(ratio)))

    def _rescale(self, factor: float) -> None:
        """The same curvatures and the same scattering, at higher momenta."""
        old = self.apparatus
        qop = np.abs(self.qop[self.known & (self.qop != 0)])
        self.apparatus = old._replace(
            field=old.field * factor,
            thickness=old.thickness * factor**2,
            density=old.density * factor**2,
            energy_loss=old.energy_loss / abs(factor),
            usual_qop=float(np.median(qop)) if len(qop) >= MIN_TRACKS // 2 else ASSUMED_QOP[old.barrel],
        )
