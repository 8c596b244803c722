"""A tagger as one ONNX graph, from raw particles to scores."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gyrotrack.core.atomic import atomic, refuse_existing
from gyrotrack.core.errors import GyrotrackError, require_extra
from gyrotrack.jets.features import (
    MAX_VALUE,
    MIN_MOMENTUM,
    MOMENTA,
    Clouds,
    displacement,
    kinematics,
    log_angle,
    whole_jet,
)
from gyrotrack.jets.tagger import Tagger

OPSET = 18  # onnxruntime has read it since 1.14, and experiments' frameworks lag
TOLERANCE = 1e-3  # on scores; float32 rounding gives about 1e-6
CHECKED_SHAPES = ((1, 1), (3, 7), (64, 150))  # jets and particles


class Standalone(nn.Module):
    """Particles (jets, n, branches), in any order and padded with zeros → scores (jets, classes)."""

    def __init__(self, tagger: Tagger) -> None:
        super().__init__()
        inputs, self.network = tagger.card.inputs, tagger.network
        self.limit, self.picks = inputs.particles, inputs.picks
        self.centre, self.factor = (nn.Buffer(torch.tensor(column)) for column in inputs.scaling.T)

    def forward(self, particles: Tensor) -> Tensor:
        particles = nn.functional.pad(particles, (0, 0, 0, 1))  # so that a batch of empty jets has a slot
        hardness = particles[..., :2].square().sum(-1)
        usable = (
            (particles.abs() < MAX_VALUE).all(-1)
            & (hardness > MIN_MOMENTUM**2)
            & (particles[..., 3] > MIN_MOMENTUM)
        )
        axis = particles[..., :3].where(usable[..., None], 0).sum(1, keepdim=True)
        slots = torch.sym_min(self.limit, particles.shape[1])
        order = hardness.where(usable, -1).topk(slots).indices
        filled = usable.gather(1, order) & (axis[..., :2].square().sum(-1) > MIN_MOMENTUM**2)

        branches = particles.gather(1, order[..., None].expand(-1, -1, particles.shape[2])).unbind(-1)
        found = kinematics(*branches[: len(MOMENTA)], *axis.unbind(-1))
        eta, phi = found[2:4]
        total = particles[..., :4].where(usable[..., None], 0).double().sum(1, keepdim=True).square()
        mass = (total[..., 3] - total[..., :3].sum(-1)).clamp_min(0).sqrt().float()
        whole = [each.expand_as(eta) for each in whole_jet(mass, usable.sum(1, keepdim=True).float())]
        tracks = displacement(*branches[-4:], phi)
        available = [
            *found,
            *whole,
            log_angle(eta, phi, eta[:, :1], phi[:, :1]),
            *tracks,
            *branches[len(MOMENTA) :],
        ]
        features = (torch.stack([available[pick] for pick in self.picks], -1) - self.centre) * self.factor
        counts = filled.sum(1)
        scores = self.network(Clouds(features.where(filled[..., None], 0), counts))[0].softmax(-1)
        return scores.where(counts[:, None] > 0, torch.nan)


def export_onnx(tagger: Tagger, output: str | Path, overwrite: bool = False) -> float:
    """Write the graph, if onnxruntime gives torch's scores with it, and return the largest difference."""
    output = Path(output)
    if output.suffix != ".onnx":
        raise GyrotrackError(f"{output}: end the name with .onnx")
    require_extra("export", "onnx", "onnxscript", "onnxruntime")
    if not overwrite:
        refuse_existing(output)
    import onnxruntime

    model, branches = Standalone(tagger).eval(), tagger.card.inputs.branches
    free = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists optional packages that it did not find
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            model,
            (_probe(5, 9, len(branches)),),
            input_names=["particles"],
            output_names=["scores"],
            dynamic_shapes=(free,),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this installation
    for key, value in (("classes", tagger.classes), ("branches", branches)):
        proto.metadata_props.add(key=key, value=json.dumps(value))
    graph = proto.SerializeToString()

    session, differences = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"]), []
    for shape in CHECKED_SHAPES:
        probe = _probe(*shape, len(branches))
        differences.append(
            np.abs(session.run(None, {"particles": probe.numpy()})[0] - model(probe).numpy()).max()
        )
    if not np.max(differences) < TOLERANCE:
        raise GyrotrackError(
            f"{output}: not written, since onnxruntime differs from torch by {np.max(differences):.2g}"
        )
    with atomic(output) as draft:
        draft.write_bytes(graph)
    return float(np.max(differences))


def _probe(jets: int, particles: int, branches: int) -> Tensor:
    """Sprays with about the momenta of real jets. Jet i has i particles fewer than the first."""
    rng = np.random.default_rng(0)
    direction = rng.normal(size=(jets, 1, 3)) + 0.2 * rng.normal(size=(jets, particles, 3))
    momentum = direction * rng.exponential(10, (jets, particles, 1))
    flags = rng.integers(2, size=(jets, particles, branches - len(MOMENTA)))
    values = np.concatenate([momentum, np.linalg.norm(momentum, axis=-1, keepdims=True), flags], -1)
    real = np.arange(particles) < (particles - np.arange(jets)[:, None]).clip(min=1)
    return torch.tensor(values * real[..., None], dtype=torch.float32)
