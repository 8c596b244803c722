"""A tracker's parts as named tensors, and back."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.hypertrack.voxels import Links
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.fit.fitter import Fitter
from gyrotrack.tracking.settings import TrackerSettings


def to_tensors(detector: Detector, rounds: Sequence[Round], fitter: Fitter | None) -> dict[str, Tensor]:
    parts = {
        "layers": detector.layers._asdict(),
        "detector": {"shifts": detector.shifts, "centre": detector.centre, "spread": detector.std},
        "fit": fitter.state_dict() if fitter else {},
    }
    for i, stage in enumerate(rounds):
        voxels = {"cells": stage.cells, **stage.links._asdict()}
        if len(stage.links.starts) <= torch.iinfo(torch.int16).max:
            voxels |= {name: voxels[name].short() for name in ("cells", "target")}
        parts |= {f"voxels.{i}": voxels, f"networks.{i}": stage.state_dict()}
    return {f"{prefix}.{name}": tensor for prefix, part in parts.items() for name, tensor in part.items()}


def from_tensors(
    tensors: Mapping[str, Tensor], settings: TrackerSettings, extra_inputs: int, device: torch.device
) -> tuple[Detector, list[Round], Fitter | None]:
    """Raises `TypeError`, `KeyError` or `RuntimeError` if they do not fit the settings."""

    def part(prefix: str) -> dict[str, Tensor]:
        return {
            name.removeprefix(prefix).replace("judges.", "scorers."): (
                t if t.is_floating_point() else t.int()
            ).to(device)
            for name, t in tensors.items()
            if name.startswith(prefix)
        }

    layers, rest, rounds = Layers(**part("layers.")), part("detector."), []
    detector = (
        Detector(layers, rest["shifts"], rest["centre"], rest["spread"]) if rest else Detector.aligned(layers)
    )
    _check_detector(detector, extra_inputs)
    with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
        for i, round_settings in enumerate(settings.rounds):
            voxels = part(f"voxels.{i}.")
            rounds.append(Round(round_settings, detector, voxels.pop("cells"), Links(**voxels)))
            rounds[-1].load_state_dict(part(f"networks.{i}."))
            _check_voxels(rounds[-1])
        fitter = Fitter(detector.layers) if part("fit.") else None
    if fitter:
        fitter.load_state_dict(part("fit."))
    return detector, rounds, fitter


def _check_detector(detector: Detector, extra_inputs: int) -> None:
    layers, shifts, centre, spread = detector
    sound = (
        all(field.shape == layers.place.shape for field in layers)
        and shifts.shape == (len(layers.place), 3)
        and centre.shape == spread.shape == (extra_inputs,)
        and all(field.isfinite().all() for field in (*layers, shifts, centre, 1 / spread))
    )
    if not sound:
        raise GyrotrackError("its layers or inputs are damaged")


def _check_voxels(stage: Round) -> None:
    """Compiled loops do not check bounds, so a damaged model must not reach them."""
    links, cells = stage.links, len(stage.links.starts) - 1
    sound = (
        stage.cells.shape == (len(stage.layers.place) * BINS_PER_LAYER,)
        and all(((ids >= 0) & (ids < cells)).all() for ids in (stage.cells, links.target))
        and links.starts[0] == 0
        and (links.starts.diff() >= 0).all()
        and all(field.shape == (int(links.starts[-1]),) for field in links[1:])
        and ((links.window_rad >= 0) & (links.window_rad < 2)).all()
    )
    if not sound:
        raise GyrotrackError("its layers or voxels are damaged")
