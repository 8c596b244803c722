"""Where a tagger puts particles and jets."""

import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from msgspec.structs import replace
from torch import Tensor

from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.geometry import Product
from gyrotrack.io.jets import JetSource
from gyrotrack.jets.analysis.labelled import first_jets
from gyrotrack.jets.analysis.truth import ALL_JETS, JetTruth
from gyrotrack.jets.features import PARTICLE_ID, FeatureScaling, PaddedJets
from gyrotrack.jets.networks.fused.blocks import JetBlocks, pack
from gyrotrack.jets.networks.fused.featurise import FeaturisedJets
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.ranges import RangeCheck
from gyrotrack.jets.tagger import Tagger
from gyrotrack.kernels.threads import use_threads

if TYPE_CHECKING:
    import awkward as ak

PARTICLE_TYPES = [name for name in PARTICLE_ID if name != "charge"]


@plain_torch()
def embed_jets(tagger: Tagger, jets: Any, tangent: bool = False, *, force: bool = False) -> "ak.Array":
    """The points at which a tagger puts each jet and each of its particles.

    Parameters
    ----------
    tagger
        Its geometry is the one that the points lie in.
    jets
        As for `Tagger.predict`.
    tangent
        Give the vectors at the origin that lead to the points, and not their stereographic coordinates.
    force
        Give points for the jets outside the tagger's range too, which otherwise get NaN.

    Returns
    -------
    A record for each jet. `jet_x0`, … are its point. `part_x0`, … list its particles' points, hardest first, and
    `part_index` their places in the input.

    Example
    -------
    >>> points = embed_jets(Tagger.load("top"), "jets.parquet")
    >>> points.part_x0.ndim
    2
    """
    import awkward as ak

    batches = embedding_batches(tagger, tagger.open(jets), tangent, force)
    table = pa.Table.from_batches(batches, embedding_schema(tagger, tangent))
    if refused := int(np.isnan(table["jet_x0"].to_numpy()).sum()):
        warnings.warn(
            f"{refused} of {len(table)} jets are empty or outside the tagger's ranges, and get NaN; "
            "Tagger.predict says which ranges",
            stacklevel=3,
        )
    return ak.from_arrow(table)


def _jet_space(network: TaggerNetwork) -> Product:
    return network.jet_product if network.settings.jet_geometry else network.product


def embedding_schema(tagger: Tagger, tangent: bool) -> pa.Schema:
    """The columns of an embedding, with each level's geometry and curvatures as metadata."""
    fields = [("file_index", pa.int32()), ("entry", pa.int64())]
    metadata = {"coordinates": "tangent" if tangent else "stereographic"}
    for level, product, kind in (
        ("jet", _jet_space(tagger.network), pa.float32()),
        ("part", tagger.network.product, pa.list_(pa.float32())),
    ):
        fields += [(f"{level}_x{axis}", kind) for axis in range(sum(product.signature.dimensions))]
        metadata[f"{level}_geometry"] = str(product.signature)
        metadata[f"{level}_curvatures"] = json.dumps([space.curvature.item() for space in product])
    return pa.schema([*fields, ("part_index", pa.list_(pa.int32()))], metadata)


def embedding_batches(
    tagger: Tagger, sources: Sequence[JetSource], tangent: bool, force: bool = False
) -> Iterator[pa.RecordBatch]:
    """A row for each jet of `sources`, in their order and with the columns of `embedding_schema`."""
    schema = embedding_schema(tagger, tangent)
    embedder = _Embedder(tagger)
    for file_index, source in enumerate(sources):
        entry = 0
        for found, _ in tagger.describe(source, force):
            jets = len(found.pt_gev)
            place = [np.full(jets, file_index, np.int32), np.arange(entry, entry + jets)]
            yield pa.record_batch(place + embedder.columns(found, tangent), schema=schema)
            entry += jets


class _Embedder:
    """Applies a network up to its head."""

    def __init__(self, tagger: Tagger) -> None:
        self.runner = tagger.on_cpu().runner
        self.network = self.runner.network
        self.threads = tagger.threads

    @plain_torch()
    def vectors(self, blocks: JetBlocks) -> tuple[np.ndarray, Tensor, Tensor]:
        """In the order in which the jets came: their counts, their vectors (jets, d) and their particles' (n, d)."""
        counts = blocks.unsort(blocks.counts.flatten()).long()
        starts = counts.cumsum(0) - counts
        width = sum(self.network.product.signature.dimensions)
        particles = torch.empty(width, int(counts.sum()))  # each coordinate in one run, as it is written
        with use_threads(self.threads, self.runner.torch_threads):
            pooled = blocks.unsort(self.runner.embed(blocks, starts[blocks.order], particles)[0])[None]
            return counts.numpy(), self.network.place(pooled)[0], particles.T

    @plain_torch()
    def columns(self, found: FeaturisedJets, tangent: bool) -> list[Any]:
        """The jets' coordinates, their particles' coordinates and the particles' places. Refused jets get NaN."""
        counts, jets, particles = self.vectors(found.blocks)
        if not tangent:
            jets = _jet_space(self.network).exp0(jets[None, None])[0, 0]
            for space, own in zip(self.network.product, self.network.product.split(particles), strict=True):
                if not space.flat:
                    own.copy_(space.exp0(own[None, None])[0, 0])
        jets[np.flatnonzero(found.refused)] = torch.nan
        particles[np.flatnonzero(found.refused.repeat(counts))] = torch.nan

        offsets = np.r_[0, counts.cumsum()].astype(np.int32)
        slots = np.arange(offsets[-1]) - offsets[:-1].repeat(counts)
        starts = found.starts.repeat(counts)
        places = (found.chosen[starts + slots] - starts).astype(np.int32)
        lists = [pa.ListArray.from_arrays(offsets, values) for values in (*particles.numpy().T, places)]
        return [*jets.numpy().T, *lists]


@dataclass(frozen=True)
class ParticleEmbedding:
    """Vectors at the origin of `geometry`, with what plots colour them by."""

    geometry: str
    coordinates: np.ndarray  # (particles, d)
    log_pt: np.ndarray  # (particles,)
    types: dict[str, np.ndarray]  # a mask (particles,) for each type that the tagger knows


def embed_particles(
    tagger: Tagger, sources: Sequence[JetSource], truth: JetTruth, jets: int, force: bool = False
) -> ParticleEmbedding:
    """The particles of the first `jets` jets of each of the tagger's classes, but for those outside its ranges."""
    own = tagger.card.inputs
    with_pt = replace(own, features=own.features | {"log_pt": own.features.get("log_pt", FeatureScaling())})
    embedder = _Embedder(tagger)
    features = []
    vectors = []
    outside = RangeCheck({} if force else tagger.guard.enforced)
    truth = truth.with_labels_of(tagger.card.training, sources)
    for batch in first_jets(sources, tagger.classes or [ALL_JETS], with_pt, truth, jets):
        padded = batch.jets[torch.from_numpy(~outside(batch.facts.figures).any(0))]
        features.append(padded.features[torch.arange(padded.features.shape[1]) < padded.counts[:, None]])
        seen = PaddedJets(padded.features[..., : len(own.features)].contiguous(), padded.counts)
        _, _, particles = embedder.vectors(pack(seen, torch.arange(len(seen))))
        vectors.append(particles)
    centre, factor = with_pt.scaling.T
    unscaled = dict(zip(with_pt.features, (torch.cat(features).numpy() / factor + centre).T, strict=True))
    types = {name: unscaled[name] > 0.5 for name in PARTICLE_TYPES if name in unscaled}
    return ParticleEmbedding(
        tagger.card.architecture.name, torch.cat(vectors).numpy(), unscaled["log_pt"], types
    )
