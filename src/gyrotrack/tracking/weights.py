"""A tracker's parts as the named tensors of its `weights.safetensors`, and back."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.hypertrack.voxels import Links, pack_links, unpack_links
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, MAX_LAYERS, Layers
from gyrotrack.tracking.detector.modules import Modules
from gyrotrack.tracking.detector.strips import Strips
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.fit.fitter import Fitter
from gyrotrack.tracking.settings import RoundSettings, TrackerSettings

Tensors = Mapping[str, Tensor]


def to_tensors(detector: Detector, rounds: Sequence[Round], fitter: Fitter | None) -> dict[str, Tensor]:
    parts = {
        "layers": detector.layers._asdict(),
        "detector": {"shifts": detector.shifts, "centre": detector.centre, "spread": detector.std},
        "strips": {"sensors": detector.strips.sensors} if detector.strips else {},
        "modules": detector.modules._asdict() if detector.modules else {},
        "fit": fitter.state_dict() if fitter else {},
    }
    for i, round_ in enumerate(rounds):
        parts[f"voxels.{i}"] = {"cells": round_.cells, **pack_links(round_.links)}
        parts[f"networks.{i}"] = round_.state_dict()
    return with_prefixes(parts)


def with_prefixes(parts: Mapping[str, Tensors]) -> dict[str, Tensor]:
    """The reverse of `part_of`."""
    return {f"{prefix}.{name}": tensor for prefix, part in parts.items() for name, tensor in part.items()}


def from_tensors(
    tensors: Tensors, settings: TrackerSettings, extra_inputs: int, device: torch.device
) -> tuple[Detector, list[Round], Fitter | None]:
    """Raises `TypeError`, `KeyError` or `RuntimeError` if they do not fit the settings.

    Kernels check no bounds, so whatever they index by is checked here.
    """
    detector = _detector(tensors, extra_inputs, len(settings.rounds[:1]), device)
    # New networks draw their first weights, which must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        rounds = [_round(tensors, i, each, detector) for i, each in enumerate(settings.rounds)]
        fitter = None
        if stored := part_of(tensors, "fit"):
            fitter = Fitter(detector.layers)
            fitter.load_state_dict(stored)
    return detector, rounds, fitter


def part_of(tensors: Tensors, name: str) -> dict[str, Tensor]:
    prefix = f"{name}."
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def _detector(tensors: Tensors, extra_inputs: int, fewest_layers: int, device: torch.device) -> Detector:
    barrel, *sizes = Layers(**part_of(tensors, "layers"))
    layers = Layers(barrel.to(device, torch.int32), *(size.to(device, torch.float32) for size in sizes))
    shifts, centre, std = (tensors[f"detector.{name}"].to(device) for name in ("shifts", "centre", "spread"))
    count = len(layers.place)
    is_sound = (
        fewest_layers <= count <= MAX_LAYERS
        and all(field.shape == (count,) for field in layers)
        and shifts.shape == (count, 3)
        and centre.shape == std.shape == (extra_inputs,)
        and all(field.isfinite().all() for field in (*layers, shifts, centre, 1 / std))
    )
    if not is_sound:
        raise GyrotrackError("its layers or inputs are damaged")
    modules = None
    if stored := part_of(tensors, "modules"):
        modules = Modules(**{name: field.to(device) for name, field in stored.items()})
        if not modules.is_sound(count):
            raise GyrotrackError("its modules are damaged")
    if (sensors := tensors.get("strips.sensors")) is None:
        return Detector(layers, shifts, centre, std, modules=modules)
    if sensors.shape[1:] != (3, 3) or not sensors.isfinite().all():
        raise GyrotrackError("its strips are damaged")
    return Detector(layers, shifts, centre, std, Strips.on(layers, sensors), modules)


def _round(tensors: Tensors, i: int, settings: RoundSettings, detector: Detector) -> Round:
    device = detector.layers.place.device
    voxels = part_of(tensors, f"voxels.{i}")
    links = unpack_links(voxels, len(voxels["starts"]) - 1)
    cells = voxels["cells"].int()
    layer_bins = len(detector.layers.place) * BINS_PER_LAYER
    if cells.shape != (layer_bins,) or cells.min() < 0 or cells.max() >= links.cells:
        raise GyrotrackError("its voxels are damaged")
    round_ = Round(settings, detector, cells.to(device), Links(*(field.to(device) for field in links)))
    networks = part_of(tensors, f"networks.{i}")
    if not all(weight.isfinite().all() for weight in networks.values()):
        raise GyrotrackError("its networks are damaged")
    # Format 1 has another name for the scorers.
    round_.load_state_dict({name.replace("judges.", "scorers."): weight for name, weight in networks.items()})
    return round_
