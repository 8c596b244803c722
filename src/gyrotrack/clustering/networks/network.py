"""HyperTrack's two networks together: the GNN scores edges, and the Set Transformer scores micro-graphs."""

from functools import partial

import torch
from torch import Tensor, nn

from gyrotrack.clustering.graph.frames import feature_counts
from gyrotrack.clustering.graph.graphs import CloudGraph
from gyrotrack.clustering.networks.gnn import EdgeGNN, EncodedGraph
from gyrotrack.clustering.networks.pivoted import PivotedTransformer
from gyrotrack.clustering.search.merging import ScoredGraph, merge_network, merge_pieces
from gyrotrack.clustering.search.micrographs import PivotedMicrographs
from gyrotrack.clustering.search.trials import SearchSettings, search
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.kernels.segments import owners

# All but the input layers. Their shapes do not depend on a cloud's columns, so several tasks can use the same.
SHARED_LAYERS = ("gnn.layers", "gnn.fusion", "gnn.score", "transformer")


class HyperTrack(nn.Module):
    """`seen` is the layer that encodes a micro-graph's member as it is seen from one pivot."""

    def __init__(self, settings: ClustererSettings) -> None:
        super().__init__()
        self.gnn = EdgeGNN(settings.inputs, settings.gnn, settings.graph.evidence)
        self.seen = nn.Linear(feature_counts(settings.inputs).pair, settings.transformer.width // 2)
        for_each_pivot = self.seen.out_features + 1
        member_features = 2 * settings.gnn.latent_width + settings.search.pivots * for_each_pivot
        self.transformer = PivotedTransformer(member_features, settings.transformer)
        self.merger = merge_network() if settings.search.merges else None

    @property
    def device(self) -> torch.device:
        return self.seen.weight.device

    def share_layers_of(self, other: "HyperTrack") -> None:
        """From now on both have one and the same `SHARED_LAYERS`."""
        for name in SHARED_LAYERS:
            self.set_submodule(name, other.get_submodule(name))

    def score_micrographs(self, encoded: EncodedGraph, sets: PivotedMicrographs) -> tuple[Tensor, Tensor]:
        """The logits that each member belongs with its pivots (members,), and that each set is real (sets,)."""
        sets = sets.to(self.device)
        return self.transformer(self._member_features(encoded, sets), sets.starts, sets.pivots)

    def _member_features(self, encoded: EncodedGraph, sets: PivotedMicrographs) -> Tensor:
        """(members, features)."""
        owner = owners(sets.starts).long()
        pivot_points = sets.point[sets.pivots]

        each_members_pivots = pivot_points.index_select(0, owner).flatten()
        pairs = encoded.frames.pairs(each_members_pivots, sets.point.repeat_interleave(sets.pivots.shape[1]))
        seen_from_pivots = self.seen(self.gnn.standardised_pairs(pairs)).relu().reshape(len(owner), -1)

        latent = encoded.latent.index_select(0, sets.point)
        pivots_mean = latent.index_select(0, sets.pivots.flatten()).unflatten(0, sets.pivots.shape).mean(1)
        offset_from_pivots = latent - pivots_mean.index_select(0, owner)
        edges_to_pivots = 4 * sets.probability - 2  # from -2 to 2, like the other features
        return torch.cat([latent, offset_from_pivots, seen_from_pivots, edges_to_pivots], 1)

    @torch.no_grad()
    def encode(self, graph: CloudGraph) -> EncodedGraph:
        """The GNN's result, on the network's device."""
        return self.gnn(graph.to(self.device))

    @torch.no_grad()
    def cluster(
        self, graph: CloudGraph, encoded: EncodedGraph, settings: SearchSettings
    ) -> tuple[Tensor, Tensor]:
        """Each point's label (n,) and its probability (n,), on the CPU."""
        if settings.merges and self.merger:
            scored = ScoredGraph.of(self.gnn.roles, graph, encoded.logits)
            labels, probability = merge_pieces(self.merger, scored, settings.join_cut, settings.smallest)
            return torch.from_numpy(labels), torch.from_numpy(probability)
        scorer = partial(self.score_micrographs, encoded)
        return search(len(graph.scaled), graph.edges.to(self.device), encoded.logits, scorer, settings)
