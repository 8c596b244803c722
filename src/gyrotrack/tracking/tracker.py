"""The helix tracker: hits in, track labels out."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from gyrotrack.core.devices import pick_device
from gyrotrack.core.errors import GyrotrackError, error_context, require_extra
from gyrotrack.core.events import NOISE
from gyrotrack.core.model_folders import load_model, save_model
from gyrotrack.hypertrack.assignment import assign, merge
from gyrotrack.kernels.launch import has_cuda_kernels
from gyrotrack.kernels.segments import where
from gyrotrack.kernels.threads import use_threads
from gyrotrack.tracking.arguments import checked_hits, checked_labels
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.hit_table import POINT, HitTable, distinct_points, single_precision
from gyrotrack.tracking.finding.rounds import Round, ScoredCandidates
from gyrotrack.tracking.fit.fitter import Fitter
from gyrotrack.tracking.fit.ordering import OrderedHits, order_hits
from gyrotrack.tracking.guard import check_extra_inputs, check_positions
from gyrotrack.tracking.settings import AssignmentSettings, TrackerSettings
from gyrotrack.tracking.weights import from_tensors, to_tensors

JOB = "tracks"
MIN_TRACK_HITS = 3
POSITION = ("x_mm", "y_mm", "z_mm")


class TrackerCard(msgspec.Struct, frozen=True):
    """A tracker's `model.json`. The scaling of each network's inputs is among its weights."""

    settings: TrackerSettings
    training: dict[str, Any]
    inputs: tuple[str, ...] = POSITION
    reference: dict[str, float] | None = None


@dataclass(repr=False)
class Tracker:
    """Finds particle tracks among the hits of one event, and fits them.

    >>> tracker = Tracker.load("fast")
    >>> tracks = tracker.fit(xyz, tracker.find(xyz))
    """

    card: TrackerCard
    detector: Detector
    rounds: list[Round]
    fitter: Fitter | None = None
    threads: int | None = None

    @classmethod
    def load(
        cls, model: str | Path = "accurate", device: str = "auto", threads: int | None = None
    ) -> "Tracker":
        """A shipped model (`fast`, `accurate`, `thorough`) or a folder. `threads` defaults to all allowed cores."""
        card, tensors = load_model(model, JOB, TrackerCard)
        place = tracking_device(device)
        with error_context(
            f"{model}: its weights do not fit its settings", TypeError, KeyError, RuntimeError
        ):
            parts = from_tensors(tensors, card.settings, len(card.inputs) - len(POSITION), place)
        return cls(card, *parts, threads)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the model as a folder that `load` reads."""
        save_model(
            Path(folder), JOB, self.card, to_tensors(self.detector, self.rounds, self.fitter), overwrite
        )

    @property
    def extra_inputs(self) -> tuple[str, ...]:
        """The columns beside x, y and z that the model was trained on, and needs."""
        return self.card.inputs[len(POSITION) :]

    @property
    def field_tesla(self) -> float:
        """The central field along z, as the fit learned it."""
        return float(self.require_fit().tesla)

    def without_reference(self) -> "Tracker":
        """The same tracker, which refuses only what lies far from its layers."""
        return replace(self, card=msgspec.structs.replace(self.card, reference=None))

    def require_fit(self, field_tesla: float | None = None) -> Fitter:
        if self.fitter is not None and field_tesla is not None:
            fitter = copy.deepcopy(self.fitter)
            fitter.tesla.fill_(field_tesla)
            return fitter
        if self.fitter is None or self.fitter.usual_curvature.isnan():
            raise GyrotrackError(
                "this model cannot fit tracks, since it does not know the field; train it on events with "
                "particles' momenta, or if it was adapted, adapt it with --field"
            )
        return self.fitter

    def find(
        self, xyz: Any, extra: Any = None, *, field_tesla: float | None = None, force: bool = False
    ) -> np.ndarray:
        """(n,) track labels from 0, with -1 for a hit on no track, for (n, 3) positions in mm.

        A model with `extra_inputs` takes them as `extra` (n, k), or from the columns of a table `xyz`.
        """
        return self.find_with_probability(xyz, extra, field_tesla=field_tesla, force=force)[0]

    def find_with_probability(
        self, xyz: Any, extra: Any = None, *, field_tesla: float | None = None, force: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """`find`'s labels, and the chance that each hit's track is real and the hit is its own (0 for no track)."""
        xyz, extra = checked_hits(xyz, extra, self.extra_inputs)
        points, point = distinct_points(xyz)
        cuts, found = self.card.settings.assignment, []
        if len(points) < MIN_TRACK_HITS:
            return np.full(len(xyz), NOISE), np.zeros(len(xyz), np.float32)
        # Torch gets one thread: its idle ones would spin on the cores that our loops need.
        with torch.no_grad(), use_threads(self.threads, torch_count=1):
            hit_table, distance_mm = self.detector.place(points)
            if not force:
                check_positions(self.detector, points, distance_mm)
                check_extra_inputs(self.detector, extra)
            hit_table = self.detector.with_inputs(hit_table, point, extra)
            for stage in self.rounds:
                hit_table, verdicts = stage(hit_table)
                own = torch.cat([torch.tensor([NOISE], dtype=torch.int32), hit_table.tags[POINT].cpu()])
                found.append(
                    verdicts.candidates._replace(point=own.index_select(0, verdicts.candidates.point + 1))
                )
                if stage is not self.rounds[-1]:
                    hit_table = unsettled(hit_table, verdicts, cuts)
                if hit_table.size < MIN_TRACK_HITS:
                    break
            labels, chances = assign(len(points), merge(found), cuts.member, cuts.real, MIN_TRACK_HITS)
        track = labels.numpy()[point]
        if cuts.fitted_real and self.fitter:
            kept = np.append(self._fit(self.fitter, xyz, track)["probability"] > cuts.fitted_real, False)
            track = np.where(kept, kept.cumsum() - 1, NOISE)[track]
        return track, chances.numpy()[point] * (track != NOISE)

    def fit(
        self, xyz: Any, labels: Any, *, field_tesla: float | None = None, force: bool = False
    ) -> dict[str, np.ndarray]:
        """A row for each label from 0 up, in rising order: the columns of `gyrotrack.tracking.fit.fitter.COLUMNS`."""
        return self._fit(self.require_fit(field_tesla), xyz, labels)

    def _fit(self, fitter: Fitter, xyz: Any, labels: Any) -> dict[str, np.ndarray]:
        with torch.no_grad(), use_threads(self.threads, torch_count=1):
            names, hit_table, ordered_hits = self.ordered_hits(xyz, labels)
            return {"track_id": names} | fitter(hit_table, ordered_hits)

    def ordered_hits(self, xyz: Any, labels: Any) -> tuple[np.ndarray, HitTable, OrderedHits]:
        """The labels that are in use, and their hits as the fit takes them."""
        xyz = checked_hits(xyz, None, ())[0]
        names, track = checked_labels(labels, len(xyz))
        placed = self.detector.place(single_precision(xyz))[0]
        hit_table = HitTable(placed.hits.cpu(), placed.tags.cpu())
        own = torch.from_numpy(track).int().index_select(0, hit_table.tags[POINT])
        return names, hit_table, order_hits(hit_table, own, len(names))


def unsettled(hit_table: HitTable, verdicts: ScoredCandidates, cuts: AssignmentSettings) -> HitTable:
    """What the next round searches. Only whole tracks leave: a tight round would otherwise cut tracks for good."""
    whole = verdicts.candidates._replace(
        real=verdicts.candidates.real * (verdicts.whole > cuts.settled_whole)
    )
    labels, _ = assign(hit_table.size, whole, cuts.settled_member, cuts.settled_real, MIN_TRACK_HITS)
    return hit_table.take(where(labels == NOISE).to(hit_table.hits.device))


def tracking_device(name: str) -> torch.device:
    """A GPU needs the `cuda` extra. Without it, `auto` means the CPU."""
    device = pick_device("cpu" if name == "auto" and not has_cuda_kernels() else name)
    if device.type == "cuda":
        require_extra("cuda", "numba_cuda")
    return device
