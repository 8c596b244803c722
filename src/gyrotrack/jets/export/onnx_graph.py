"""A tagger as one ONNX graph, from raw particles to scores.

Torch exports the modules of `standalone`. An outer graph, written here in ONNX's text form, feeds them:

1. It sorts the jets by their last slot with a particle, and deals them into equal groups.
2. It scores each group, cut to the slots that it uses. So padding costs little, and activations stay in the cache.
3. It puts the scores back in order, and makes those of jets outside the tagger's ranges NaN.

A comment `# NAME` there marks the subgraph that gets a module's nodes.
"""

import json
import logging
import warnings
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from gyrotrack.core.errors import GyrotrackError, require_extra
from gyrotrack.core.outputs import check_file, output_file
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.jets.batch_figures import MIN_JUDGED_JETS, SAMPLED_JETS
from gyrotrack.jets.export.standalone import StandaloneBatchCheck, StandaloneTagger
from gyrotrack.jets.features import MOMENTA, TaggerInputs
from gyrotrack.jets.tagger import Tagger

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto

# The newest that onnxruntime 1.14 reads. Experiments' frameworks lag, and CMSSW has that version.
OPSET = 18
IR_VERSION = 8
# On scores. Rounding gives about 1e-6, but a thousand times more for the odd jet with points at a ball's rim.
MEDIAN_TOLERANCE = 1e-3
MAX_TOLERANCE = 0.05
TRACED_SHAPE = (5, 9)  # jets and particles; sizes above 1, which the tracer would take for constants
CHECKED_SHAPES = ((1, 2), (3, 7), (150, 150))

_OUTER_GRAPH = Template("""
tagger ($inputs) => (float[jets, $classes] scores)
<int64[1] zero = {0}, int64[1] one = {1}, int64 scalar_zero = {0}, int64 scalar_one = {1}, float nothing = {0},
 int64[1] most_jets = {$most_jets}, int64[1] class_count = {$classes}, int64[1] column_count = {$columns},
 int64[2] no_rows = {0, $classes}, int64[2] all_rows = {-1, $columns}, int64[6] one_slot = {0, 0, 0, 0, 1, 0},
 int64 energy_branch = {3}, int64[1] sampled_jets = {$sampled_jets},
 int64[1] min_judged_jets = {$min_judged_jets}, float tolerated = {$tolerated}>
{
    jet_count = Shape<end = 1>(particles)
    no_jets = Equal(jet_count, zero)
    scores = If<then_branch = without_jets () => (float[jets, $classes] no_scores) {
        no_scores = ConstantOfShape(no_rows)
    }, else_branch = with_jets () => (float[jets, $classes] checked_scores) {
        $merge
        slot_count = Shape<start = 1, end = 2>(particles)
        slot_end = Squeeze(slot_count)
        slot_indices = Range(scalar_zero, slot_end, scalar_one)
        slot_numbers = Cast<to = 1>(slot_indices)
        energies = Gather<axis = 2>(particles, energy_branch)
        is_padding = Equal(energies, nothing)
        is_filled = Not(is_padding)
        filled = Cast<to = 1>(is_filled)
        filled_numbers = Mul(filled, slot_numbers)
        last_slots = ReduceMax<keepdims = 0>(filled_numbers, one)
        sorted_slots, by_size = TopK(last_slots, jet_count)

        full_groups = Div(jet_count, most_jets)
        groups = Add(full_groups, one)
        short_size = Div(jet_count, groups)
        group_size = Add(short_size, one)
        places = Mul(groups, group_size)
        spare_places = Sub(places, jet_count)
        padding = Concat<axis = 0>(zero, spare_places)
        padded = Pad<mode = "edge">(by_size, padding)
        grid = Concat<axis = 0>(groups, group_size)
        grouped = Reshape(padded, grid)
        by_group = Scan<num_scan_inputs = 1,
                        body = network (int64[size] members) => (float[size, $columns] network_result) {
            largest = Slice(members, zero, one)
            last_slot = Gather(last_slots, largest)
            last_index = Cast<to = 7>(last_slot)
            used_slots = Add(last_index, one)
            whole = Gather(all_columns, members)
            cut = Slice(whole, zero, used_slots, one)
            network_input = Pad(cut, one_slot)
            # network
        }>(grouped)
        by_place = Reshape(by_group, all_rows)
        jet_indices, place_of_jet = TopK<largest = 0>(by_size, jet_count)
        results = Gather(by_place, place_of_jet)
        raw_scores = Slice(results, zero, class_count, one)
        outside = Slice(results, class_count, column_count, one)

        has_enough_jets = GreaterOrEqual(jet_count, min_judged_jets)
        batch_fault = If<then_branch = batch () => (float[1] batch_result) {
            whole_steps = Div(jet_count, sampled_jets)
            step = Max(whole_steps, one)
            sampled = Slice(all_columns, zero, jet_count, zero, step)
            batch_input = Pad(sampled, one_slot)
            # batch
        }, else_branch = too_few () => (float[1] not_judged) {
            not_judged = ConstantOfShape(one)
        }>(has_enough_jets)

        faults = Add(outside, batch_fault)
        refused = Greater(faults, tolerated)
        not_a_number = Div(nothing, nothing)
        checked_scores = Where(refused, not_a_number, raw_scores)
    }>(no_jets)
}
""")
# The modules take a jet's own columns as further branches of each of its particles.
_WITH_JET_FEATURES = """
        particle_grid = Shape<end = 2>(particles)
        one_for_each = Concat<axis = 0>(particle_grid, one)
        for_one_particle = Unsqueeze(jet_features, one)
        for_each_particle = Expand(for_one_particle, one_for_each)
        all_columns = Concat<axis = 2>(particles, for_each_particle)
"""


class _NoBatchCheck(nn.Module):
    def forward(self, particles: Tensor) -> Tensor:
        return particles.new_zeros(1)


@plain_torch()
def export_onnx(
    tagger: Tagger | str | Path, output: str | Path, overwrite: bool = False, force: bool = False
) -> float:
    """Write a tagger as ONNX, once onnxruntime is seen to give torch's scores with it. Needs the `export` extra.

    The graph takes `particles` (jets, particles, branches), padded with zeros, and gives `scores` (jets, classes).
    Like `Tagger.predict`, it gives NaN for a jet outside the tagger's ranges. Its metadata names the `branches`,
    `classes` and `ranges`. A tagger with columns for each jet also takes `jet_features` (jets, columns). One
    with targets gives their values and errors after the scores, as the metadata's `columns` say.

    Parameters
    ----------
    tagger
        A tagger, a shipped one's name, or a model folder.
    output
        The file, whose name ends in `.onnx`.
    overwrite
        Whether to replace a file that is there.
    force
        Leave out the ranges, so that the graph scores any jet.

    Returns
    -------
    The largest difference between onnxruntime's scores and torch's, on random jets.

    Example
    -------
    >>> export_onnx(Tagger.load("top-kin"), "top-kin.onnx")
    """
    output = Path(output)
    if output.suffix != ".onnx":
        raise GyrotrackError(f"{output}: end the name with .onnx")
    require_extra("export", "onnx", "onnxscript", "onnxruntime")
    check_file(output, overwrite)
    tagger = tagger.on_cpu() if isinstance(tagger, Tagger) else Tagger.load(tagger)
    inputs = tagger.card.inputs
    ranges = {} if force else tagger.guard.enforced

    standalone = StandaloneTagger(tagger.network, inputs, ranges, tagger.card.targets)
    batch_check = StandaloneBatchCheck(inputs, ranges) if "radius" in ranges else _NoBatchCheck()
    modules = {"network": standalone, "batch": batch_check}
    traced = {name: _trace(module, name, inputs) for name, module in modules.items()}

    # Random jets lie outside most taggers' ranges, so the scores are compared on a graph that refuses none.
    differences = _differences(_assemble(traced, tagger, refusing=False), standalone)
    difference = float(np.concatenate(differences).max())
    if not (difference < MAX_TOLERANCE and all(np.median(each) < MEDIAN_TOLERANCE for each in differences)):
        raise GyrotrackError(
            f"{output}: not written, since onnxruntime differs from torch by {difference:.2g}"
        )
    model = _assemble(traced, tagger, refusing=True)
    about = {
        "classes": tagger.classes,
        "columns": tagger.columns,
        "branches": inputs.branches,
        "ranges": ranges,
    }
    if inputs.jet_columns:
        about["jet_features"] = inputs.jet_columns
    for key, value in about.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    with output_file(output, overwrite) as draft:
        draft.write_bytes(model.SerializeToString())
    return difference


def _trace(module: nn.Module, name: str, inputs: TaggerInputs) -> "GraphProto":
    """The module as a graph from `<name>_input` to `<name>_result`, for any number of jets and particles."""
    from onnx.compose import add_prefix_graph

    free_sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists optional packages that it did not find
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            module.eval(),
            (_random_jets(*TRACED_SHAPE, inputs),),
            input_names=[f"{name}_input"],
            output_names=[f"{name}_result"],
            dynamic_shapes=(free_sizes,),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    graph = add_prefix_graph(program.model_proto.graph, f"{name}/", rename_inputs=False, rename_outputs=False)
    for node in graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this installation
    return graph


def _assemble(traced: dict[str, "GraphProto"], tagger: Tagger, refusing: bool) -> "ModelProto":
    import onnx

    inputs = tagger.card.inputs
    declared = f"float[jets, slots, {len(inputs.branches)}] particles"
    if inputs.jet_columns:
        declared += f", float[jets, {len(inputs.jet_columns)}] jet_features"
    text = _OUTER_GRAPH.substitute(
        inputs=declared,
        merge=_WITH_JET_FEATURES if inputs.jet_columns else "all_columns = Identity(particles)",
        classes=len(tagger.columns),
        columns=len(tagger.columns) + 1,
        most_jets=tagger.network.jets_in_cache,
        sampled_jets=SAMPLED_JETS,
        min_judged_jets=MIN_JUDGED_JETS,
        tolerated=0 if refusing else len(traced),
    )
    outer = onnx.parser.parse_graph(text)
    subgraphs = _subgraphs(outer)
    for name, graph in traced.items():
        subgraphs[name].node.extend(graph.node)
        used = {value for node in graph.node for value in node.input}  # onnxruntime warns of any others
        subgraphs[name].initializer.extend(each for each in graph.initializer if each.name in used)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(
        outer, opset_imports=opsets, ir_version=IR_VERSION, producer_name="gyrotrack"
    )


def _subgraphs(graph: "GraphProto") -> dict[str, Any]:
    """All graphs within `graph`, at any depth, by name."""
    found: dict[str, Any] = {}
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                found |= {attribute.g.name: attribute.g, **_subgraphs(attribute.g)}
    return found


def _differences(model: "ModelProto", standalone: StandaloneTagger) -> list[np.ndarray]:
    """For each of the CHECKED_SHAPES, each jet's largest."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    differences = []
    for jets, particles in CHECKED_SHAPES:
        random = _random_jets(jets, particles, standalone.inputs)
        branches = len(standalone.inputs.branches)
        given = {"particles": random[..., :branches].numpy()}
        if standalone.inputs.jet_columns:
            given["jet_features"] = random[:, 0, branches:].numpy()
        (scores,) = session.run(None, given)
        expected = standalone(random)[:, :-1].numpy()
        units = np.ones_like(expected)
        if deviations := [each.deviation for each in standalone.targets.values()]:
            units[:, -2 * len(deviations) :] = np.repeat(deviations, 2)
        differences.append((np.abs(scores - expected) / np.maximum(units, np.abs(expected))).max(1))
    return differences


def _random_jets(jets: int, particles: int, inputs: TaggerInputs) -> Tensor:
    """Sprays with about the momenta of real jets. Jet i has i particles fewer than the first, but at least two.

    A lone particle lies on the jet's axis, and so leaves it to rounding which side it is on, and thus d0's sign.
    """
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(jets, 1, 3)) + 0.2 * rng.normal(size=(jets, particles, 3))
    momenta = directions * rng.exponential(10, (jets, particles, 1))
    energies = np.linalg.norm(momenta, axis=-1, keepdims=True)
    columns = dict(zip(MOMENTA, np.concatenate([momenta, energies], -1).transpose(2, 0, 1), strict=True))
    for name in [*inputs.branches[len(MOMENTA) :], *inputs.jet_columns]:
        shape = (jets, 1) if name in inputs.jet_columns else (jets, particles)
        if name == inputs.particle_weight:
            columns[name] = rng.uniform(0.5, 1, shape)
        elif own := inputs.own_features.get(name):
            columns[name] = own.centre + rng.normal(size=shape) / own.factor
        else:
            columns[name] = rng.integers(2, size=shape)
    filled = np.arange(particles) < (particles - np.arange(jets)[:, None]).clip(min=2)
    return torch.tensor(np.stack([values * filled for values in columns.values()], -1), dtype=torch.float32)
