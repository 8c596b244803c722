"""The edge GNN: SuperEdgeConv layers, their fusion into a latent vector, and a logit for each edge."""

from functools import partial
from typing import Annotated, NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from gyrotrack.clustering.graph.frames import Frames, feature_counts
from gyrotrack.clustering.graph.graphs import CloudGraph
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.networks.edge_conv import Aggregation, SuperEdgeConv, over_edges
from gyrotrack.clustering.networks.pooling import Incidence
from gyrotrack.clustering.sieve.edges import own_logit
from gyrotrack.core.settings import Count, Settings
from gyrotrack.geometry import Product, Signature
from gyrotrack.nn.mlp import MLP

SAMPLE_EDGES = 50_000  # enough to find each feature's mean and standard deviation

# A geodesic score starts as 4 - e² × distance, which passes 0 at about the distance between two new points.
FIRST_REACH = 4.0
FIRST_LOG_SLOPE = 2.0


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

    @property
    def latent_width(self) -> int:
        return sum(Signature.parse(self.geometry).dimensions) if self.geometry else self.latent


class EncodedGraph(NamedTuple):
    """Points' `latent` vectors (n, d) and edges' `logits` (m,), and in training each layer's `attention` logits."""

    frames: Frames
    latent: Tensor
    logits: Tensor
    attention: list[Tensor]


class TwoPointMLP(nn.Module):
    """The slides' equation 3, MLP(zi ⊙ zj), which also reads the edge's last state."""

    def __init__(self, latent: int, width: int) -> None:
        super().__init__()
        self.mlp = MLP(latent + width, width // 2, width // 2, 1)

    def forward(self, z: Tensor, edges: Tensor, e: Tensor) -> Tensor:
        """(m,) logits from latent vectors (n, d), `edges` (2, m) and their states (m, width)."""

        def logit(i: Tensor, j: Tensor, e: Tensor) -> Tensor:
            return self.mlp(z.index_select(0, i) * z.index_select(0, j), e)

        return over_edges(logit, edges, e, width=1)[:, 0]


class GeodesicScore(nn.Module):
    """A logit that falls linearly with the distance between exp₀ zi and exp₀ zj on a product manifold."""

    def __init__(self, geometry: str) -> None:
        super().__init__()
        self.manifold = Product(geometry)
        self.reach = nn.Parameter(torch.tensor(FIRST_REACH))
        self.log_slope = nn.Parameter(torch.tensor(FIRST_LOG_SLOPE))

    def forward(self, z: Tensor, edges: Tensor, e: Tensor) -> Tensor:
        """(m,) logits from latent vectors (n, d) and `edges` (2, m). The edges' states are not read."""
        points = self.manifold.exp0(z / z.shape[1] ** 0.5)  # so that they start well inside a ball's rim

        def logit(i: Tensor, j: Tensor) -> Tensor:
            distance = self.manifold.distance(points.index_select(0, i), points.index_select(0, j))
            return (self.reach - self.log_slope.exp() * distance)[:, None]

        return over_edges(logit, edges, width=1)[:, 0]


class EdgeGNN(nn.Module):
    """Encodes `points` and `edges`, passes messages in `layers`, fuses every layer's states, and scores edges."""

    def __init__(self, roles: ColumnRoles, settings: EdgeGNNSettings, evidence: int = 0) -> None:
        super().__init__()
        self.roles = roles
        self.settings = settings
        width = settings.width
        features = feature_counts(roles)
        self.points = MLP(features.point, width, width)
        self.edges = MLP(features.pair + 1 + evidence, 2 * width, width)  # see `_edge_features`
        self.layers = nn.ModuleList(
            [SuperEdgeConv(width, settings.aggregation) for _ in range(settings.layers)]
        )
        self.fusion = MLP(settings.layers * width, width, settings.latent_width)
        self.score: nn.Module
        if settings.geometry:
            self.score = GeodesicScore(settings.geometry)
        else:
            self.score = TwoPointMLP(settings.latent_width, width)

    def inputs(self, graph: CloudGraph, edges: int) -> tuple[Tensor, Tensor]:
        """What the input layers are told of every point, and of at most that many `edges`, evenly spread."""
        frames = Frames(self.roles, graph.scaled)
        stride = 1 + graph.edges.shape[1] // edges
        i, j = graph.edges[:, ::stride]
        return frames.points, _edge_features(frames, graph, i, j, graph.evidence[::stride]).contiguous()

    def standardise(self, graph: CloudGraph) -> None:
        """Scale the inputs to a typical graph's."""
        points, edges = self.inputs(graph, SAMPLE_EDGES)
        self.points.standardise(points)
        self.edges.standardise(edges)

    def standardised_pairs(self, pairs: Tensor) -> Tensor:
        """`Frames.pairs` (m, features), scaled as the edge encoder scales them."""
        features = pairs.shape[1]
        return (pairs - self.edges.shift[:features]) * self.edges.scale[:features]

    def forward(self, graph: CloudGraph) -> EncodedGraph:
        frames = Frames(self.roles, graph.scaled)
        incidence = Incidence(graph.edges, len(graph.scaled))
        x = self.points(frames.points).float()
        e = over_edges(
            partial(self._encode_edges, frames, graph), graph.edges, graph.evidence, width=x.shape[1]
        )

        states = []
        attention = []
        for layer in self.layers:
            x, e = layer(x, e, incidence)
            states.append(x)
            if torch.is_grad_enabled() and self.settings.aggregation == "attention":
                attention.append(e[:, 0])
        latent = self.fusion(torch.cat(states, 1)).float()
        logits = self.score(latent, graph.edges, e)
        if graph.evidence.shape[1]:  # the GNN corrects the sieve, and so is as good from its first step
            logits = logits + own_logit(graph.evidence)
        return EncodedGraph(frames, latent, logits, attention)

    def _encode_edges(
        self, frames: Frames, graph: CloudGraph, i: Tensor, j: Tensor, evidence: Tensor
    ) -> Tensor:
        return self.edges(_edge_features(frames, graph, i, j, evidence))


def _edge_features(frames: Frames, graph: CloudGraph, i: Tensor, j: Tensor, evidence: Tensor) -> Tensor:
    """(m, features): those of the pair, the difference of its points' degrees, and its `evidence`."""
    degree_difference = graph.degree.index_select(0, i) - graph.degree.index_select(0, j)
    return torch.cat([frames.pairs(i, j).T, degree_difference[None], evidence.T]).T
