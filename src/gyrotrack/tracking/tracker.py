"""The helix tracker: hits in, track labels out."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gyrotrack.clustering.assignment import assign, merge
from gyrotrack.clustering.voxels import Links
from gyrotrack.core.devices import pick_device
from gyrotrack.core.errors import GyrotrackError, blame, require_extra
from gyrotrack.core.events import NOISE
from gyrotrack.core.kernels import has_cuda_kernels
from gyrotrack.core.segments import where
from gyrotrack.core.threads import use_threads
from gyrotrack.tracking.layers import SITES, Layers
from gyrotrack.tracking.pool import MAX_HITS, POINT, Pool, distinct_points, place_points
from gyrotrack.tracking.rounds import Round, Verdicts
from gyrotrack.tracking.settings import AssignmentSettings, TrackerSettings
from gyrotrack.training.folders import load_model, save_model

JOB = "tracks"
MIN_TRACK_HITS = 3


class Card(msgspec.Struct, frozen=True):
    """A tracker's `model.json`. The scaling of each network's inputs is among its weights."""

    settings: TrackerSettings
    training: dict[str, Any]
    inputs: tuple[str, ...] = ("x_mm", "y_mm", "z_mm")


class Tracker:
    """Finds particle tracks among the hits of one event.

    >>> labels = Tracker.load("fast").find(xyz)
    """

    def __init__(self, card: Card, rounds: list[Round], threads: int | None = None) -> None:
        self.card, self.rounds, self.threads = card, rounds, threads

    @classmethod
    def load(
        cls, model: str | Path = "accurate", device: str = "auto", threads: int | None = None
    ) -> "Tracker":
        """A shipped model (`fast`, `accurate`) or a folder. `threads` defaults to all cores that are allowed."""
        card, tensors = load_model(model, JOB, Card)
        place = tracking_device(device)

        def part(prefix: str) -> dict[str, Tensor]:
            return {
                name.removeprefix(prefix): t.to(place)
                for name, t in tensors.items()
                if name.startswith(prefix)
            }

        with blame(f"{model}: its weights do not fit its settings", TypeError, KeyError, RuntimeError):
            layers, rounds = Layers(**part("layers.")), []
            for i, settings in enumerate(card.settings.rounds):
                voxels = part(f"voxels.{i}.")
                with torch.random.fork_rng(
                    devices=[]
                ):  # loading must not disturb the caller's random numbers
                    rounds.append(Round(settings, layers, voxels.pop("cells"), Links(**voxels)))
                rounds[-1].load_state_dict(part(f"networks.{i}."))
                _check_indices(rounds[-1])
        return cls(card, rounds, threads)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the model as a folder that `load` reads."""
        parts = {"layers": self.rounds[0].layers._asdict()}
        for i, stage in enumerate(self.rounds):
            parts |= {
                f"voxels.{i}": {"cells": stage.cells, **stage.links._asdict()},
                f"networks.{i}": stage.state_dict(),
            }
        tensors = {
            f"{prefix}.{name}": tensor for prefix, part in parts.items() for name, tensor in part.items()
        }
        save_model(Path(folder), JOB, self.card, tensors, overwrite)

    def find(self, xyz: ArrayLike) -> np.ndarray:
        """(n,) track labels from 0, with -1 for a hit on no track, for (n, 3) positions in mm."""
        return self.find_with_probability(xyz)[0]

    def find_with_probability(self, xyz: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """`find`'s labels, and the chance that each hit's track is real and the hit is its own (0 for no track)."""
        points, point = distinct_points(_checked(xyz))
        if len(points) < MIN_TRACK_HITS:
            return np.full(len(point), NOISE), np.zeros(len(point), np.float32)
        cuts, found = self.card.settings.assignment, []
        # Torch gets one thread: its idle ones would spin on the cores that our loops need.
        with torch.no_grad(), use_threads(self.threads, torch_count=1):
            pool = place_points(points, self.rounds[0].layers)
            for stage in self.rounds:
                pool, verdicts = stage(pool)
                own = torch.cat([torch.tensor([NOISE], dtype=torch.int32), pool.tags[POINT].cpu()])
                found.append(
                    verdicts.candidates._replace(point=own.index_select(0, verdicts.candidates.point + 1))
                )
                if stage is not self.rounds[-1]:
                    pool = unsettled(pool, verdicts, cuts)
                if pool.size < MIN_TRACK_HITS:
                    break
            labels, chances = assign(len(points), merge(found), cuts.member, cuts.real, MIN_TRACK_HITS)
        return labels.numpy()[point], chances.numpy()[point]


def unsettled(pool: Pool, verdicts: Verdicts, cuts: AssignmentSettings) -> Pool:
    """What the next round searches. Only whole tracks leave: a tight round would otherwise cut tracks for good."""
    whole = verdicts.candidates._replace(
        real=verdicts.candidates.real * (verdicts.whole > cuts.settled_whole)
    )
    labels, _ = assign(pool.size, whole, cuts.settled_member, cuts.settled_real, MIN_TRACK_HITS)
    return pool.take(where(labels == NOISE).to(pool.hits.device))


def tracking_device(name: str) -> torch.device:
    """A GPU needs the `cuda` extra. Without it, `auto` means the CPU."""
    device = pick_device("cpu" if name == "auto" and not has_cuda_kernels() else name)
    if device.type == "cuda":
        require_extra("cuda", "numba_cuda")
    return device


def _checked(xyz: ArrayLike) -> np.ndarray:
    with blame("hits must be numbers", TypeError, ValueError):
        array = np.asarray(xyz, np.float64)
    if array.shape != (0,) and (array.ndim != 2 or array.shape[1] != 3):
        raise GyrotrackError(f"hits must have the shape (n, 3), not {array.shape}")
    if len(array) > MAX_HITS:
        raise GyrotrackError(f"has {len(array):,} hits, and the limit for one event is {MAX_HITS:,}")
    if not np.isfinite(array).all():
        raise GyrotrackError(f"the hit at index {np.isfinite(array).all(axis=1).argmin()} is not finite")
    return array.reshape(-1, 3)


def _check_indices(stage: Round) -> None:
    """Compiled loops do not check bounds, so a damaged model must not reach them."""
    layers, links, cells = stage.layers, stage.links, len(stage.links.starts) - 1
    sound = (
        all(field.shape == layers.place.shape and field.isfinite().all() for field in layers)
        and stage.cells.shape == (len(layers.place) * SITES,)
        and all(((ids >= 0) & (ids < cells)).all() for ids in (stage.cells, links.target))
        and links.starts[0] == 0
        and (links.starts.diff() >= 0).all()
        and all(field.shape == (int(links.starts[-1]),) for field in links[1:])
        and ((links.window_rad >= 0) & (links.window_rad < 2)).all()
    )
    if not sound:
        raise GyrotrackError("its layers or voxels are damaged")
