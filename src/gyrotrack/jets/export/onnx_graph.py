"""A tagger as one ONNX graph, from raw particles to scores."""

import json
import logging
import warnings
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.atomic import atomic, refuse_existing
from gyrotrack.core.errors import GyrotrackError, require_extra
from gyrotrack.jets.export.standalone import Standalone
from gyrotrack.jets.features import MOMENTA
from gyrotrack.jets.tagger import Tagger

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 18  # onnxruntime has read it since 1.14, and experiments' frameworks lag
TOLERANCE = 1e-3  # on scores; float32 rounding gives about 1e-6
CHECKED_SHAPES = ((1, 1), (3, 7), (150, 150))  # jets and particles
GROUP_JETS = {"mlp": 128, "transformer": 32}  # whose activations stay in the processor's cache
# Jets are sorted by their last slot with energy, and scored in equal groups, each cut to the slots that it uses.
# The torch module's nodes go into the group's graph, between `group` and `group_scores`.
_GROUPS = Template("""
tagger (float[jets, slots, $branches] particles) => (float[jets, $classes] scores)
<int64[1] c0 = {0}, int64[1] c1 = {1}, int64[1] most = {$most},
 int64 energy_branch = {3}, int64 first = {0}, int64 next = {1}, int64[2] score_rows = {-1, $classes},
 int64[6] one_slot = {0, 0, 0, 0, 1, 0}, int64[2] no_rows = {0, $classes}, float nothing = {0}>
{
    jet_count = Shape<end = 1>(particles)
    no_jets = Equal(jet_count, c0)
    scores = If<then_branch = none () => (float[jets, $classes] no_scores) {
        no_scores = ConstantOfShape(no_rows)
    }, else_branch = some () => (float[jets, $classes] some_scores) {
        slot_count = Shape<start = 1, end = 2>(particles)
        slot_end = Squeeze(slot_count)
        places = Range(first, slot_end, next)
        numbers = Cast<to = 1>(places)
        energies = Gather<axis = 2>(particles, energy_branch)
        has_energy = Greater(energies, nothing)
        marks = Cast<to = 1>(has_energy)
        marked = Mul(marks, numbers)
        last_slots = ReduceMax<keepdims = 0>(marked, c1)
        sorted_slots, by_size = TopK(last_slots, jet_count)

        full_groups = Div(jet_count, most)
        groups = Add(full_groups, c1)
        short_size = Div(jet_count, groups)
        group_size = Add(short_size, c1)
        lanes = Mul(groups, group_size)
        spare = Sub(lanes, jet_count)
        padding = Concat<axis = 0>(c0, spare)
        padded = Pad<mode = "edge">(by_size, padding)
        grid = Concat<axis = 0>(groups, group_size)
        grouped = Reshape(padded, grid)
        by_group = Scan<num_scan_inputs = 1, body = each (int64[size] members) => (float[size, $classes] group_scores) {
            largest = Slice(members, c0, c1)
            last_slot = Gather(last_slots, largest)
            last_place = Cast<to = 7>(last_slot)
            used = Add(last_place, c1)
            whole = Gather(particles, members)
            cut = Slice(whole, c0, used, c1)
            group = Pad(cut, one_slot)
        }>(grouped)

        by_lane = Reshape(by_group, score_rows)
        jet_numbers, lane_of_jet = TopK<largest = 0>(by_size, jet_count)
        some_scores = Gather(by_lane, lane_of_jet)
    }>(no_jets)
}
""")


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
            input_names=["group"],
            output_names=["group_scores"],
            dynamic_shapes=(free,),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    proto = _in_groups(program.model_proto, tagger)
    for key, value in (("classes", tagger.classes), ("branches", branches)):
        proto.metadata_props.add(key=key, value=json.dumps(value))
    graph = proto.SerializeToString()

    session, differences = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"]), []
    for shape in CHECKED_SHAPES:
        probe = _probe(*shape, len(branches))
        found = session.run(None, {"particles": probe.numpy()})[0]
        differences.append(np.abs(found - model(probe).numpy()).max())
    if not np.max(differences) < TOLERANCE:
        raise GyrotrackError(
            f"{output}: not written, since onnxruntime differs from torch by {np.max(differences):.2g}"
        )
    with atomic(output) as draft:
        draft.write_bytes(graph)
    return float(np.max(differences))


def _in_groups(proto: "ModelProto", tagger: Tagger) -> "ModelProto":
    import onnx

    sizes = {"branches": len(tagger.card.inputs.branches), "classes": len(tagger.classes)}
    outer = onnx.parser.parse_graph(
        _GROUPS.substitute(sizes, most=GROUP_JETS[tagger.card.architecture.network])
    )
    inner = onnx.compose.add_prefix_graph(proto.graph, "net/", rename_inputs=False, rename_outputs=False)
    for node in inner.node:
        del node.metadata_props[:]  # stack traces, with the paths of this installation
    body = outer
    for name in ("else_branch", "body"):
        (body,) = (each.g for node in body.node for each in node.attribute if each.name == name)
    body.node.extend(inner.node)
    body.initializer.extend(inner.initializer)
    proto.graph.CopyFrom(outer)
    return proto


def _probe(jets: int, particles: int, branches: int) -> Tensor:
    """Sprays with about the momenta of real jets. Jet i has i particles fewer than the first."""
    rng = np.random.default_rng(0)
    direction = rng.normal(size=(jets, 1, 3)) + 0.2 * rng.normal(size=(jets, particles, 3))
    momentum = direction * rng.exponential(10, (jets, particles, 1))
    flags = rng.integers(2, size=(jets, particles, branches - len(MOMENTA)))
    values = np.concatenate([momentum, np.linalg.norm(momentum, axis=-1, keepdims=True), flags], -1)
    real = np.arange(particles) < (particles - np.arange(jets)[:, None]).clip(min=1)
    return torch.tensor(values * real[..., None], dtype=torch.float32)
