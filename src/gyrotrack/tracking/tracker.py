"""The tracker: hits in, track labels out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from gyrotrack.core.devices import check_threads, pick_device
from gyrotrack.core.errors import GyrotrackError, error_context, require_extra
from gyrotrack.core.events import FoundTracks
from gyrotrack.core.model_folders import load_model, model_folder, model_origin, save_model
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.kernels.launch import HOST
from gyrotrack.kernels.threads import use_threads
from gyrotrack.tracking.arguments import checked_events
from gyrotrack.tracking.batches import CheckedEvent, SearchedEvent, find_in_batches
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.hit_table import HitTable
from gyrotrack.tracking.export.finder import JOB
from gyrotrack.tracking.export.shortcut import Shortcut
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.fit.fitter import COLUMNS, Fitter, check_field
from gyrotrack.tracking.fit.ordering import OrderedHits
from gyrotrack.tracking.fitting import fit_event, hits_along_tracks
from gyrotrack.tracking.following.general import GeneralPass
from gyrotrack.tracking.following.storage import follower_from, follower_tensors
from gyrotrack.tracking.guard.figures import EventFigures
from gyrotrack.tracking.guard.reference import measure_reference
from gyrotrack.tracking.settings import TrackerSettings
from gyrotrack.tracking.trajectories.fitter import TrajectoryFitter
from gyrotrack.tracking.weights import from_tensors, part_of, to_tensors, with_prefixes

POSITION = ("x_mm", "y_mm", "z_mm")


class TrackerCard(msgspec.Struct, frozen=True):
    """A tracker's `model.json`. The scaling of each network's inputs is among its weights."""

    settings: TrackerSettings
    training: dict[str, Any]
    inputs: tuple[str, ...] = POSITION
    reference: EventFigures | None = None


@dataclass(repr=False)
class Tracker:
    """Finds particle tracks among the hits of one event, and fits them. Get one from `load` or `train`.

    Parameters
    ----------
    card
        Its settings, its inputs, how it was trained, and what the events that it suits look like.
    detector
        The layers, their alignment, and the scaling of any extra inputs.
    rounds
        The voxels and networks of each layered round. There are none unless the detector is made of cylinders and
        discs around a beam.
    fitter
        The fit of a layered detector. None if it was trained without particles' momenta.
    threads
        How many threads a call uses; None for all the cores that the process may use.
    follower
        The general pass, which serves any detector. After layered rounds, it takes the hits that they leave.
    trajectories
        The fit of a detector that has no layered rounds.

    Example
    -------
    >>> tracker = Tracker.load("fast")
    >>> tracks = tracker.fit(xyz, tracker.find(xyz))
    """

    card: TrackerCard
    detector: Detector
    rounds: list[Round]
    fitter: Fitter | None = None
    threads: int | None = None
    follower: GeneralPass | None = None
    trajectories: TrajectoryFitter | None = None
    origin: str | None = field(default=None, init=False)  # where `load` found it, which results record
    _shortcut: Shortcut | None = field(default=None, init=False, compare=False)

    @classmethod
    @plain_torch()
    def load(
        cls, model: str | Path = "accurate", device: str = "auto", threads: int | None = None
    ) -> "Tracker":
        """Load a shipped or a trained model.

        Parameters
        ----------
        model
            `fast`, `accurate`, `thorough`, `odd`, or a folder.
        device
            `cpu`, `cuda`, `cuda:N` or `auto`.
        threads
            How many threads each call uses; by default, all the cores that the process may use.

        Returns
        -------
        The tracker.

        Example
        -------
        >>> tracker = Tracker.load("fast", device="cpu", threads=1)
        """
        check_threads(threads)
        card, tensors = load_model(model, JOB, TrackerCard)
        torch_device = tracking_device(device)
        if not card.settings.rounds:
            torch_device = HOST  # where the general pass runs
        extra_inputs = len(card.inputs) - len(POSITION)
        with error_context(
            f"{model}: its weights do not fit its settings", TypeError, KeyError, RuntimeError
        ):
            tracker = cls(card, *from_tensors(tensors, card.settings, extra_inputs, torch_device), threads)
            if card.settings.general:
                tracker.follower = follower_from(
                    part_of(tensors, "general"), card.settings.general, extra_inputs
                )
            elif not tracker.rounds:
                raise GyrotrackError("it has neither rounds nor a general pass")
            if stored := part_of(tensors, "trajectories"):
                tracker.trajectories = TrajectoryFitter.from_tensors(stored)
        tracker.origin = model_origin(model, JOB)
        if torch_device == HOST:
            tracker._shortcut = Shortcut(tracker, model_folder(model, JOB))
        return tracker

    @classmethod
    def train(
        cls,
        events: Sequence[Any],
        particle_ids: Sequence[Any],
        weights: Sequence[Any] | None = None,
        *,
        particles: Sequence[Any] | None = None,
        preset: str | Path = "accurate",
        inputs: str | Sequence[str] = (),
        seed: int = 0,
        device: str = "auto",
        threads: int | None = None,
        force: bool = False,
        progress: Progress = SILENT,
    ) -> "Tracker":
        """Train on events in memory. `train_tracker` does the same from files.

        Parameters
        ----------
        events
            Three or more, each a table with x, y, z in mm and the `inputs`, or an array of those columns.
        particle_ids
            For each event, the (n,) integer id of each hit's particle. As in TrackML, 0 or less is noise.
        weights
            For each event, each hit's (n,) weight in the score. By default 1, in particles of 4 hits or more,
            or of 3 where those are common.
        particles
            For each event, a table with particle_id, vx, vy, vz in mm, px, py, pz in GeV, and q. Without them the
            model finds tracks, but knows no field. A column `hit_ids`, with the rows of each particle's hits, gives
            shared hits to all their particles.
        preset
            `fast`, `accurate`, `thorough`, or a TOML file.
        inputs
            The names of further columns for the networks to see, such as a time.
        seed
            Decides the splits, the first weights and the batches.
        device, threads
            As for `load`.
        force
            Train on a detector that is beyond the tracker's reach, and keep a model that validates badly.
        progress
            Is told of each stage, and of each validation.

        Returns
        -------
        The tracker.

        Example
        -------
        >>> Tracker.train(events, particle_ids, preset="fast").save("my-model")
        """
        # Imported here, so that loading a model imports nothing of training.
        from gyrotrack.tracking.training.train import train_on_arrays

        given = events, particle_ids, weights, particles
        return train_on_arrays(*given, preset, inputs, seed, device, threads, force, progress)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the model as a folder that `load` reads.

        Parameters
        ----------
        folder
            It is made if need be.
        overwrite
            Replace a tracker that is there. Other files in the folder stay.

        Example
        -------
        >>> tracker.save("copy")
        """
        tensors = to_tensors(self.detector, self.rounds, self.fitter)
        if self.follower:
            tensors |= with_prefixes({"general": follower_tensors(self.follower)})
        if self.trajectories:
            tensors |= with_prefixes({"trajectories": self.trajectories.to_tensors()})
        save_model(Path(folder), JOB, self.card, tensors, overwrite)

    @property
    def device(self) -> torch.device:
        """Where it finds and fits."""
        return self.detector.device

    @property
    def extra_inputs(self) -> tuple[str, ...]:
        """The columns beside x, y and z that the model was trained on, and needs."""
        return self.card.inputs[len(POSITION) :]

    @property
    def field_tesla(self) -> float | None:
        """The central field in training, as the fit learned it: 0 for none, and None if only its shape is known."""
        return (self.trajectories or self.require_fit()).field_tesla

    def find(
        self, xyz: Any, extra: Any = None, *, field_tesla: float | None = None, force: bool = False
    ) -> np.ndarray:
        """Find the tracks of one event. An event that the model does not suit raises `GyrotrackError`.

        Parameters
        ----------
        xyz
            (n, 3) positions in mm, or a table with the columns x, y, z and any `extra_inputs`.
        extra
            (n, k) values of the `extra_inputs`, unless `xyz` has them.
        field_tesla
            The central field along z, if it is not that of training. The search itself sees only curvatures. But a
            model that drops fakes by fitting them needs the field to know how much a track should scatter.
        force
            Answer even if the model does not suit the event.

        Returns
        -------
        (n,) track labels from 0, with -1 for a hit on no track.

        Example
        -------
        >>> labels = tracker.find(xyz)
        """
        return self.find_with_probability(xyz, extra, field_tesla=field_tesla, force=force)[0]

    def find_with_probability(
        self, xyz: Any, extra: Any = None, *, field_tesla: float | None = None, force: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the tracks of one event, and say how sure each hit's label is.

        Parameters
        ----------
        xyz, extra, field_tesla, force
            As for `find`.

        Returns
        -------
        `find`'s labels, and (n,) the probability that each hit's track is real and the hit is its own, or 0.

        Example
        -------
        >>> labels, probability = tracker.find_with_probability(xyz)
        """
        (found,) = self.find_each([xyz], [extra], field_tesla=field_tesla, force=force)
        if isinstance(found, GyrotrackError):
            raise found
        return found.labels, found.probability

    def find_many(
        self,
        events: Iterable[Any],
        extras: Iterable[Any] | None = None,
        *,
        field_tesla: float | None = None,
        force: bool = False,
    ) -> list[np.ndarray]:
        """Find the tracks of many events, as `find` would one by one, but sooner.

        Small events share a pass, threads take whole events, and a GPU is kept full.

        Parameters
        ----------
        events, extras
            For each event, `find`'s `xyz` and `extra`.
        field_tesla, force
            As for `find`. The `GyrotrackError` for a refused event gives its place in the list, from 0.

        Returns
        -------
        For each event, its (n,) track labels from 0, with -1 for a hit on no track.

        Example
        -------
        >>> labels = tracker.find_many([xyz, xyz * [1, 1, -1]])
        """
        labels = []
        for number, found in enumerate(self.find_each(events, extras, field_tesla=field_tesla, force=force)):
            if isinstance(found, GyrotrackError):
                raise GyrotrackError(f"event {number}: {found}")
            labels.append(found.labels)
        return labels

    def find_each(
        self,
        events: Iterable[Any],
        extras: Iterable[Any] | None = None,
        *,
        field_tesla: float | None = None,
        force: bool = False,
    ) -> list[FoundTracks | GyrotrackError]:
        """`find_many` with probabilities, where a refused event does not stop the others.

        Parameters
        ----------
        events, extras, field_tesla, force
            As for `find_many`.

        Returns
        -------
        For each event, its `labels` and `probability` as from `find_with_probability`, or the error that refuses it.
        `shared` lists the further tracks of hits that lie on several, as (m,) `rows`, `labels` and `probability`.

        Example
        -------
        >>> in_mm, in_metres = tracker.find_each([xyz, xyz / 1000])
        >>> in_mm.probability.mean(), str(in_metres)
        """
        with use_threads(self.threads):
            found: list[Any] = self._checked(events, extras, field_tesla)
            if self._shortcut:
                found = _answered(found, self._shortcut.find_each, self, field_tesla, force)
        found = _answered(found, Tracker._search, self, field_tesla, force)
        return [event.tracks if isinstance(event, SearchedEvent) else event for event in found]

    def search_each(
        self,
        events: Iterable[Any],
        extras: Iterable[Any] | None = None,
        *,
        field_tesla: float | None = None,
        force: bool = False,
    ) -> list[SearchedEvent | GyrotrackError]:
        """`find_each` by the pass in Python, with what the guard saw of each event."""
        return _answered(
            self._checked(events, extras, field_tesla), Tracker._search, self, field_tesla, force
        )

    def _search(self, events: Sequence[CheckedEvent], field_tesla: float | None, force: bool) -> list[Any]:
        with self._inference():
            return find_in_batches(self, events, field_tesla, force)

    def _checked(
        self, events: Iterable[Any], extras: Iterable[Any] | None, field_tesla: float | None
    ) -> list[CheckedEvent | GyrotrackError]:
        if self.fitter is not None:
            check_field(field_tesla)
        return checked_events(events, extras, self.extra_inputs)

    def fit(
        self,
        xyz: Any,
        labels: Any,
        *,
        field_tesla: float | None = None,
        mass_gev: float | None = None,
        force: bool = False,
    ) -> dict[str, np.ndarray]:
        """Fit the tracks of one event. An event that the model does not suit raises `GyrotrackError`.

        Parameters
        ----------
        xyz
            (n, 3) positions in mm, or a table with the columns x, y and z.
        labels
            (n,) each hit's track, from `find` or from any other finder. A negative one means no track.
        field_tesla
            The central field, if it is not that of training: along z, or the direction that training told of. Hits
            cannot show it: momenta go as its strength, and charges as its sign.
        mass_gev
            The mass that every track is taken to have, which sets how slow ones scatter and lose energy. By
            default it is the pion's.
        force
            Answer even if the model does not suit the event.

        Returns
        -------
        Columns with a row for each label from 0 up, in rising order: `track_id`, `hits`, `charge`, `pt`, `eta`,
        `phi`, `d0`, `z0`, `qop`, `chi2`, `ndf`, `probability`, and the covariances `cov_d0_d0` and so on. Behind
        a target or in a telescope, `x`, `y`, `z`, `tx`, `ty` and `p` take the place of the perigee's. Without a
        field there are no momenta. `fit_columns` names them all.

        Example
        -------
        >>> pt_gev = tracker.fit(xyz, tracker.find(xyz), field_tesla=-2.0)["pt"]
        """
        with self._inference():
            return fit_event(self, xyz, labels, field_tesla, mass_gev, force)

    def fit_columns(self, field_tesla: float | None = None) -> dict[str, type]:
        """Say what `fit` would give, or raise `GyrotrackError` if the model cannot fit.

        Parameters
        ----------
        field_tesla
            As for `fit`.

        Returns
        -------
        The name and the type of each column.

        Example
        -------
        >>> "pt" in tracker.fit_columns()
        """
        if self.trajectories is None:
            self.require_fit(field_tesla)
            return dict(COLUMNS)
        self.trajectories.check_field(field_tesla)
        return {"track_id": np.int64, **self.trajectories.columns}

    def with_reference(self, events: Iterable[Any]) -> "Tracker":
        """The same weights, told what the events that they suit look like. Training and adapting do this.

        Parameters
        ----------
        events
            Events that the model is known to track well, each as `find` takes it. They need no labels.

        Returns
        -------
        A tracker that refuses events which are unlike these in a way that costs it tracks.

        Example
        -------
        >>> guarded = tracker.with_reference([xyz])
        """
        reference = measure_reference(self, events)
        return replace(self, card=msgspec.structs.replace(self.card, reference=reference))

    def without_reference(self) -> "Tracker":
        """The same tracker, which refuses only what lies far from its layers."""
        return replace(self, card=msgspec.structs.replace(self.card, reference=None))

    def require_layers(self, purpose: str) -> None:
        """Refuse what only a tracker with layered rounds can do."""
        if not self.rounds:
            raise GyrotrackError(
                f"{purpose} needs a model of cylinders and discs around a beam, and this has none"
            )

    def require_fit(self, field_tesla: float | None = None) -> Fitter:
        """The layered fitter, or a refusal if it could measure no momentum."""
        if self.trajectories:
            self.require_layers("following a track from layer to layer")
        if self.fitter is None:
            raise GyrotrackError(
                "this model cannot fit tracks; train it on events in a solenoid that have their particles' momenta"
            )
        check_field(field_tesla)
        if not self.fitter.measures_momenta:
            raise GyrotrackError(
                "this model cannot fit tracks, since it does not know the field that it was trained or adapted "
                "in; train it on events in a solenoid, or adapt it again and give the field"
            )
        return self.fitter

    def ordered_hits(self, xyz: Any, labels: Any) -> tuple[np.ndarray, HitTable, OrderedHits]:
        """The labels that are in use, and their hits as the fit takes them, on the CPU where it is trained."""
        return hits_along_tracks(self.detector, xyz, labels, True, HOST)

    @contextmanager
    def _inference(self) -> Iterator[None]:
        # Torch gets one thread: its idle ones would spin on the cores that our loops need.
        with plain_torch(), torch.no_grad(), use_threads(self.threads, torch_count=1):
            yield


def _answered(
    events: list[Any], find: Callable[..., Sequence[Any]], tracker: Tracker, *options: Any
) -> list[Any]:
    """`events`, with what `find` makes of those that still wait for an answer."""
    waiting = [event for event in events if isinstance(event, CheckedEvent)]
    found = iter(find(tracker, waiting, *options) if waiting else ())
    return [next(found) if isinstance(event, CheckedEvent) else event for event in events]


def tracking_device(name: str) -> torch.device:
    """A GPU needs the `cuda` extra."""
    device = pick_device(name)
    if device.type == "cuda":
        require_extra("cuda", "numba_cuda")
    return device
