"""A fixed-point tagger as a project for Vitis HLS, which is written only if it gives the tagger's very bits."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
import torch

from gyrotrack.core.errors import GyrotrackError, error_context, require_extra
from gyrotrack.core.outputs import FolderKind, check_folder, output_folder
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.tagger import Tagger
from gyrotrack.jets.trigger.fixed_point import INTEGER_BITS, MAX_FRACTION_BITS
from gyrotrack.jets.trigger.network import FixedPointNetwork, at_ports

PROJECT = "tagger"
INTERFACE = "interface.json"
HLS_FOLDER = FolderKind("firmware project", [INTERFACE, "metadata.json"], lambda folder: ())
RANDOM_JETS = 2000
MAX_SIMULATED_JETS = 10_000


@plain_torch()
def export_hls(
    tagger: Tagger, output: str | Path, *, simulate: Any = None, overwrite: bool = False
) -> dict[str, int]:
    """Write a tagger of the `trigger` preset as a Vitis HLS project. It needs the `hls` extra.

    The project's logic is always compared with the tagger on random inputs. It is not synthesised.

    Parameters
    ----------
    tagger
        One that was trained with a budget of bit operations.
    output
        The project's folder. `interface.json` there describes the inputs and outputs.
    simulate
        Jets, as for `Tagger.predict`. The project is then also compiled, with make and a C++ compiler, and must give
        the tagger's logits bit for bit on the first 10,000 of them.
    overwrite
        Replace the files of an earlier project in `output`.

    Returns
    -------
    `bit_operations` for each jet, da4ml's `estimated_luts`, and the number of `simulated_jets`.

    Example
    -------
    >>> settings = TaggerSettings.choose("trigger", geometry="R3", particles=4, seeds=1, steps=100)
    >>> tagger = train_tagger("jets.parquet", ["QCD", "Tbqq"], settings)
    >>> export_hls(tagger, "firmware")["bit_operations"] <= 30_000
    True
    """
    output = Path(output)
    network = tagger.on_cpu().network
    cost = network.bit_operations()
    if cost is None or not isinstance(network, FixedPointNetwork):
        raise GyrotrackError(
            f"{tagger.origin or 'this tagger'} is not in fixed point; train one with the trigger preset and a budget"
        )
    require_extra("hls", "da4ml")
    from da4ml.codegen import HLSModel

    from gyrotrack.jets.trigger.circuit import trace_circuit

    check_folder(output, HLS_FOLDER, overwrite, [tagger.origin])
    jets = None if simulate is None else _first_jets(tagger, simulate)
    logic = trace_circuit(network)
    _compare(logic, network, _random_jets(network), "logic")
    if jets is not None:
        with TemporaryDirectory() as scratch:
            project = HLSModel(logic, PROJECT, scratch)
            with error_context("the C simulation needs make and a C++ compiler", OSError, RuntimeError):
                project.compile(openmp=False)
            _compare(project, network, jets, "C simulation")

    figures = {"bit_operations": int(cost.item()), "estimated_luts": round(logic.cost)}
    with output_folder(output, HLS_FOLDER, overwrite, [tagger.origin]) as draft:
        HLSModel(logic, PROJECT, draft).write()
        (draft / INTERFACE).write_text(json.dumps(_interface(tagger) | figures, indent=2))
    return figures | {"simulated_jets": 0 if jets is None else len(jets)}


def _interface(tagger: Tagger) -> dict[str, Any]:
    inputs = tagger.card.inputs
    return {
        "particles": inputs.particles,
        "inputs_of_each_particle": [*inputs.features, "filled"],
        "scaling": msgspec.to_builtins(inputs.features),
        "min_pt_gev": inputs.min_pt_gev,
        "particle_weight": inputs.particle_weight,
        "input_step": 2.0**-MAX_FRACTION_BITS,
        "input_limit": 2.0**INTEGER_BITS,
        "outputs": [
            *(f"logit_{name}" for name in tagger.classes),
            *(
                f"{output}_{name}"
                for name in tagger.card.targets
                for output in ("scaled", "log_scaled_error")
            ),
        ],
        "targets": msgspec.to_builtins(tagger.card.targets),
        "synthesised": False,
    }


def _first_jets(tagger: Tagger, jets: Any) -> PaddedJets:
    """Those outside the tagger's ranges too: firmware answers for all."""
    features = []
    counts: list[torch.Tensor] = []
    for batch, _ in (found for source in tagger.open(jets) for found in tagger.describe(source, force=True)):
        clouds = batch.blocks.clouds()
        spare_slots = tagger.card.inputs.particles - clouds.features.shape[1]
        features.append(torch.nn.functional.pad(clouds.features, (0, 0, 0, spare_slots)))
        counts.append(clouds.counts)
        if sum(map(len, counts)) >= MAX_SIMULATED_JETS:
            break
    if not counts:
        raise GyrotrackError("there are no jets to simulate the project on")
    return PaddedJets(torch.cat(features), torch.cat(counts))[:MAX_SIMULATED_JETS]


def _random_jets(network: FixedPointNetwork) -> PaddedJets:
    """From empty to full, and from features of the usual size to ones that saturate."""
    generator = torch.Generator().manual_seed(0)
    size = torch.linspace(0.1, 2**INTEGER_BITS, RANDOM_JETS)[:, None, None]
    features = size * torch.randn(RANDOM_JETS, network.particles, network.features, generator=generator)
    return PaddedJets(features, torch.arange(RANDOM_JETS) % (network.particles + 1))


@torch.no_grad()
def _compare(firmware: Any, network: FixedPointNetwork, jets: PaddedJets, name: str) -> None:
    filled = torch.arange(network.particles) < jets.counts[:, None]
    ports = torch.cat([at_ports(jets.features.double()), filled[..., None]], -1).flatten(1).numpy()
    differs = (firmware.predict(ports, n_threads=1) != network.exact_logits(jets)[0].numpy()).any(1)
    if differs.any():
        raise RuntimeError(
            f"the project's {name} differs from the tagger on {np.sum(differs)} of {len(jets)} jets"
        )
