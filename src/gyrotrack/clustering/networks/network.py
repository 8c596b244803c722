"""HyperTrack's two networks together."""

from functools import partial

import torch
from torch import Tensor, nn

from gyrotrack.clustering.graph.frames import feature_counts
from gyrotrack.clustering.graph.graphs import Graph
from gyrotrack.clustering.networks.gnn import EdgeGNN, Encoded
from gyrotrack.clustering.networks.pivoted import PivotedTransformer
from gyrotrack.clustering.search.trials import SearchSettings, search
from gyrotrack.clustering.search.walks import Micrographs
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.kernels.segments import owners


class HyperTrack(nn.Module):
    def __init__(self, settings: ClustererSettings) -> None:
        super().__init__()
        self.gnn = EdgeGNN(settings.inputs, settings.gnn)
        self.seen = nn.Linear(feature_counts(settings.inputs)[1], settings.transformer.width // 2)
        features = 2 * self.gnn.latent + settings.search.pivots * (self.seen.out_features + 1)
        self.transformer = PivotedTransformer(features, settings.transformer)

    @property
    def device(self) -> torch.device:
        return self.seen.weight.device

    def judge(self, encoded: Encoded, sets: Micrographs) -> tuple[Tensor, Tensor]:
        """Logits of members (n,) and sets (sets,). A member is its latent vector, that vector's offset from the
        pivots', and its place and edge as each pivot sees them.
        """
        sets, encoder = sets.to(self.device), self.gnn.edges
        owner, each = owners(sets.starts).long(), sets.pivots.shape[1]
        pivots = sets.point[sets.pivots]
        pairs = encoded.frames.pairs(
            pivots.index_select(0, owner).flatten(), sets.point.repeat_interleave(each)
        )
        seen = self.seen((pairs - encoder.shift[:-1]) * encoder.scale[:-1]).relu().reshape(len(owner), -1)
        own = encoded.latent.index_select(0, sets.point)
        centre = own.index_select(0, sets.pivots.flatten()).unflatten(0, pivots.shape).mean(1)
        members = torch.cat([own, own - centre.index_select(0, owner), seen, 4 * sets.chance - 2], 1)
        return self.transformer(members, sets.starts, sets.pivots)

    @torch.no_grad()
    def encode(self, graph: Graph) -> Encoded:
        return self.gnn(graph.to(self.device))

    @torch.no_grad()
    def cluster(self, graph: Graph, encoded: Encoded, settings: SearchSettings) -> tuple[Tensor, Tensor]:
        """Each point's label and chance, on the CPU."""
        edges = graph.edges.to(self.device)
        return search(len(graph.scaled), edges, encoded.logits, partial(self.judge, encoded), settings)
