"""The edge GNN: SuperEdgeConv layers, their fusion into a latent vector, and a logit for each edge."""

from typing import Annotated, NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from gyrotrack.clustering.graph.frames import Frames, feature_counts
from gyrotrack.clustering.graph.graphs import Count, Graph
from gyrotrack.clustering.graph.inputs import Inputs
from gyrotrack.clustering.networks.edge_conv import Aggregation, SuperEdgeConv, over_edges
from gyrotrack.clustering.networks.pooling import Incidence
from gyrotrack.core.settings import Settings
from gyrotrack.geometry import Product, Signature
from gyrotrack.nn.mlp import MLP

SAMPLE_EDGES = 50_000  # enough to find each feature's spread


class EdgeGNNSettings(Settings, frozen=True):
    """A `geometry` such as H8xS8 replaces `latent` dimensions, and scores edges by geodesic distance."""

    layers: Count = 4
    width: Annotated[int, msgspec.Meta(ge=2)] = 32
    latent: Count = 32
    aggregation: Aggregation = "attention"
    geometry: str = ""

    def __post_init__(self) -> None:
        if self.geometry:
            Signature.parse(self.geometry)


class Encoded(NamedTuple):
    """`latent` (n, d) and `logits` (m,). In training, `attention` has each layer's (m,) logits."""

    frames: Frames
    latent: Tensor
    logits: Tensor
    attention: list[Tensor]


class TwoPointMLP(nn.Module):
    """The slides' equation 3, MLP(zi ⊙ zj), which also reads the edge's last message."""

    def __init__(self, latent: int, width: int) -> None:
        super().__init__()
        self.mlp = MLP(latent + width, width // 2, width // 2, 1)

    def forward(self, z: Tensor, edges: Tensor, e: Tensor) -> Tensor:
        def logit(i: Tensor, j: Tensor, e: Tensor) -> Tensor:
            return self.mlp(z.index_select(0, i) * z.index_select(0, j), e)

        return over_edges(logit, edges, e, width=1)[:, 0]


class GeodesicScore(nn.Module):
    """A logit that falls linearly with the distance between exp₀ zi and exp₀ zj."""

    def __init__(self, geometry: str) -> None:
        super().__init__()
        self.manifold = Product(geometry)
        self.reach, self.log_slope = nn.Parameter(torch.tensor(4.0)), nn.Parameter(torch.tensor(2.0))

    def forward(self, z: Tensor, edges: Tensor, e: Tensor) -> Tensor:
        points = self.manifold.exp0(z / z.shape[1] ** 0.5)  # so that they start well inside a ball's rim

        def logit(i: Tensor, j: Tensor) -> Tensor:
            distance = self.manifold.distance(points.index_select(0, i), points.index_select(0, j))
            return (self.reach - self.log_slope.exp() * distance)[:, None]

        return over_edges(logit, edges, width=1)[:, 0]


class EdgeGNN(nn.Module):
    def __init__(self, inputs: Inputs, settings: EdgeGNNSettings) -> None:
        super().__init__()
        self.inputs, self.settings, width = inputs, settings, settings.width
        self.latent = (
            sum(Signature.parse(settings.geometry).dimensions) if settings.geometry else settings.latent
        )
        point_features, pair_features = feature_counts(inputs)
        self.points, self.edges = MLP(point_features, width, width), MLP(pair_features + 1, 2 * width, width)
        self.layers = nn.ModuleList(
            SuperEdgeConv(width, settings.aggregation) for _ in range(settings.layers)
        )
        self.fusion = MLP(settings.layers * width, width, self.latent)
        self.score = (
            GeodesicScore(settings.geometry) if settings.geometry else TwoPointMLP(self.latent, width)
        )

    def standardise(self, graph: Graph) -> None:
        """Scale the inputs to a typical graph's."""
        frames, sample = (
            Frames(self.inputs, graph.scaled),
            graph.edges[:, :: 1 + graph.edges.shape[1] // SAMPLE_EDGES],
        )
        self.points.standardise(frames.points)
        self.edges.standardise(_edge_features(frames, graph, *sample))

    def forward(self, graph: Graph) -> Encoded:
        frames, bags = Frames(self.inputs, graph.scaled), Incidence(graph.edges, len(graph.scaled))
        x, states, attention = self.points(frames.points).float(), [], []
        e = over_edges(
            lambda i, j: self.edges(_edge_features(frames, graph, i, j)), graph.edges, width=x.shape[1]
        )
        for layer in self.layers:
            x, e = layer(x, e, bags)
            states.append(x)
            if torch.is_grad_enabled() and self.settings.aggregation == "attention":
                attention.append(e[:, 0])
        latent = self.fusion(torch.cat(states, 1)).float()
        return Encoded(frames, latent, self.score(latent, graph.edges, e), attention)


def _edge_features(frames: Frames, graph: Graph, i: Tensor, j: Tensor) -> Tensor:
    degrees = graph.degree.index_select(0, i) - graph.degree.index_select(0, j)
    return torch.cat([frames.pairs(i, j).T, degrees[None]]).T
