"""Where a tagger puts particles and jets."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.geometry import Product
from gyrotrack.io.discovery import check_output
from gyrotrack.io.jets import BATCH_JETS, JetSource
from gyrotrack.io.table.reading import PARQUET_SUFFIXES
from gyrotrack.io.table.writers import table_writer
from gyrotrack.jets.features import PARTICLE_ID, FeatureScaling, PaddedJets, TaggerInputs
from gyrotrack.jets.networks.fused.blocks import JetBlocks, pack
from gyrotrack.jets.networks.fused.model import fuse
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.tagger import Tagger
from gyrotrack.jets.training.labelled import first_jets
from gyrotrack.kernels.threads import use_threads

if TYPE_CHECKING:
    import awkward as ak

PARTICLE_TYPES = [name for name in PARTICLE_ID if name != "charge"]


def embed_jets(tagger: Tagger, jets: Any, tangent: bool = False) -> "ak.Array":
    """A record for each jet, with the fields that `embed_files` writes."""
    import awkward as ak

    schema = _schema(tagger, tangent)
    return ak.from_arrow(pa.Table.from_batches(_batches(tagger, tagger.open(jets), tangent, schema), schema))


def embed_files(
    tagger: Tagger,
    inputs: Any,
    output: str | Path,
    *,
    tangent: bool = False,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> int:
    """Write a row per jet, in input order, and return their number.

    `jet_x0`, … are the jet's point. `part_x0`, … list its particles' points, hardest first, and `part_index` their
    places in the input. With `tangent`, they are the vectors at the origin that lead to these points.
    """
    output, sources, schema = Path(output), tagger.open(inputs), _schema(tagger, tangent)
    if not output.name.lower().endswith(PARQUET_SUFFIXES):
        raise GyrotrackError(f"{output}: end the name with .parquet, which can hold a list for each jet")
    check_output(output, [file for source in sources if (file := Path(source.name)).is_file()], overwrite)
    total, jets = sum(-(-source.jets // BATCH_JETS) for source in sources), 0
    with table_writer(output, schema) as append:
        for batch in progress.track(_batches(tagger, sources, tangent, schema), "embedding", total):
            append(pa.table(batch))
            jets += len(batch)
    return jets


def _levels(network: TaggerNetwork) -> dict[str, Product]:
    return {
        "jet": network.jet_product if network.settings.jet_geometry else network.product,
        "part": network.product,
    }


def _schema(tagger: Tagger, tangent: bool) -> pa.Schema:
    levels, about = _levels(tagger.network), {"coordinates": "tangent" if tangent else "stereographic"}
    fields = [("file_index", pa.int32()), ("entry", pa.int64())]
    for (level, product), kind in zip(levels.items(), (pa.float32(), pa.list_(pa.float32())), strict=True):
        fields += [(f"{level}_x{i}", kind) for i in range(sum(product.signature.dimensions))]
        about[f"{level}_geometry"] = str(product.signature)
        about[f"{level}_curvatures"] = json.dumps([space.curvature.item() for space in product])
    return pa.schema([*fields, ("part_index", pa.list_(pa.int32()))], about)


def _batches(
    tagger: Tagger, sources: Sequence[JetSource], tangent: bool, schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    for index, source in enumerate(sources):
        entry = 0
        for found in tagger.describe(source):
            counts, jets, particles = _vectors(tagger.network, found.blocks)
            if not tangent:
                levels = zip(_levels(tagger.network).values(), (jets, particles), strict=True)
                jets, particles = (product.exp0(v[None, None])[0, 0] for product, v in levels)
            starts, offsets = found.starts.repeat(counts), np.r_[0, counts.cumsum()].astype(np.int32)
            slots = np.arange(offsets[-1]) - offsets[:-1].repeat(counts)
            lists = [*particles.numpy().T, (found.chosen[starts + slots] - starts).astype(np.int32)]
            columns = [np.full(len(counts), index, np.int32), np.arange(entry, entry + len(counts))]
            columns += [*np.where(counts > 0, jets.numpy().T, np.float32("nan"))]
            yield pa.record_batch(
                columns + [pa.ListArray.from_arrays(offsets, each) for each in lists], schema=schema
            )
            entry += len(counts)


def _vectors(network: TaggerNetwork, blocks: JetBlocks) -> tuple[np.ndarray, Tensor, Tensor]:
    """In the order in which the jets came: their counts, their vectors (jets, d) and their particles' (n, d)."""
    fused, counts = fuse(network), blocks.unsort(blocks.counts.flatten()).long()
    width = sum(network.product.signature.dimensions)
    pooled, particles = torch.zeros(1, len(counts), width), torch.empty(int(counts.sum()), width)
    starts, done = counts.cumsum(0) - counts, 0
    with use_threads(None, torch_count=1):
        for clouds in blocks.pieces():
            factors, jets = fused.factors(clouds), blocks.order[done : done + len(clouds)]
            pooled[:, jets] = network.pool(factors, clouds.counts)[:, : len(jets)]
            slot, lane = (torch.arange(factors[0].shape[1])[:, None] < clouds.counts).nonzero().T
            particles[starts[jets[lane]] + slot] = torch.cat([v[0, slot, lane] for v in factors], -1)
            done += len(clouds)
        return counts.numpy(), network.place(pooled)[0], particles


@dataclass(frozen=True)
class Embedding:
    """Vectors `coordinates` (particles, d), `log_pt` (particles,), and a mask (particles,) for each known type."""

    coordinates: np.ndarray
    log_pt: np.ndarray
    types: dict[str, np.ndarray]


def embed_particles(tagger: Tagger, sources: Sequence[JetSource], jets: int) -> Embedding:
    """The particles of the first `jets` jets of each of the tagger's classes, for plots."""
    own = tagger.card.inputs
    inputs = TaggerInputs(
        particles=own.particles,
        features=own.features | {"log_pt": own.features.get("log_pt", FeatureScaling())},
    )
    features, vectors = [], []
    for _, clouds in first_jets(sources, tagger.classes, inputs, jets):
        features.append(clouds.features[torch.arange(clouds.features.shape[1]) < clouds.counts[:, None]])
        seen = PaddedJets(clouds.features[..., : len(own.features)].contiguous(), clouds.counts)
        vectors.append(_vectors(tagger.network, pack(seen, torch.arange(len(seen))))[2])
    centre, factor = inputs.scaling.T
    raw = dict(zip(inputs.features, (torch.cat(features).numpy() / factor + centre).T, strict=True))
    types = {name: raw[name] > 0.5 for name in PARTICLE_TYPES if name in raw}
    return Embedding(torch.cat(vectors).numpy(), raw["log_pt"], types)
