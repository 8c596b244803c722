"""The starting graph: the pairs of points that the GNN is asked about.

Its candidates are every pair, or each point's nearest neighbours, or the pairs that voxels link, or enough levels
of a pyramid of voxels. A small two-point network, which sees one pair at a time, may then thin them. For thin
clusters the sieve does so instead, and goes much further.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.graph.cells import Cells
from gyrotrack.clustering.graph.connectivity import Connectivity
from gyrotrack.clustering.graph.frames import Frames, feature_counts
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.graph.neighbours import nearest_pairs
from gyrotrack.clustering.sieve.edges import EDGE_EVIDENCE
from gyrotrack.clustering.sieve.stages import PAIR_BUDGET, Sieve
from gyrotrack.clustering.sieve.steps import SievedPoints
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.settings import Count, Settings, Share
from gyrotrack.hypertrack.voxels import Links, pack_links, unpack_links
from gyrotrack.nn.mlp import MLP

MAX_CELLS = 131_072  # the slides' largest
MAX_EDGES = 500_000_000  # an edge's two ends are indexed in 32 bits
PAIR_BLOCK = 16_384  # pairs whose features are in memory at once
BLOCK_SOURCES = 1024  # points whose candidates are in memory at once, on their way through the sieve

CellCount = Annotated[int, msgspec.Meta(ge=1, le=MAX_CELLS)]


class GraphSettings(Settings, frozen=True):
    """Several `cells` make a pyramid, in which a pair needs the `votes` of that many levels.

    The graph is made as sparse as `efficiency` allows, and sparser if `false_positive_rate` demands it.
    Training chooses the number of `neighbours` in that way where it is 0.
    With `neural`, it begins denser, and a two-point network thins it to the same targets.
    With `sieve`, the targets are those of its candidates.
    """

    estimator: Literal["auto", "voxels", "neighbours", "full"] = "auto"
    connectivity: Connectivity = "hyper"
    cells: Annotated[tuple[CellCount, ...], msgspec.Meta(min_length=1)] = (512,)
    votes: Count = 1
    neighbours: Annotated[int, msgspec.Meta(ge=0)] = 0
    efficiency: Share = 0.96
    false_positive_rate: Share = 1.0
    neural: bool = False
    neural_width: Count = 64
    neural_steps: Count = 2000
    sieve: bool = False
    sieve_steps: Count = 3000
    max_edges: Annotated[int, msgspec.Meta(ge=1, le=MAX_EDGES)] = 20_000_000

    def __post_init__(self) -> None:
        if self.votes > len(self.cells):
            raise ValueError(f"{self.votes} votes need as many levels of cells")
        if self.sieve and self.neural:
            raise ValueError("the sieve has its own two-point network, so neural must be false")

    @property
    def evidence(self) -> int:
        """How many numbers the sieve gives each edge."""
        return EDGE_EVIDENCE if self.sieve else 0


class CloudGraph(NamedTuple):
    """One or more clouds: `scaled` (n, columns), `edges` (2, m) and each point's `degree` over its cloud's mean.

    Points are in canonical order, and an edge stands once, with its lower point first.
    `evidence` (m, k) is what the sieve says of each, and has no columns without one.
    """

    scaled: Tensor
    edges: Tensor
    degree: Tensor
    evidence: Tensor

    def to(self, device: torch.device) -> "CloudGraph":
        return CloudGraph(*(part.to(device) for part in self))


def join(graphs: Sequence[CloudGraph]) -> CloudGraph:
    """Several graphs as one, with no edge between them."""
    first_points = np.cumsum([0, *(len(graph.scaled) for graph in graphs[:-1])]).tolist()
    return CloudGraph(
        scaled=torch.cat([graph.scaled for graph in graphs]),
        edges=torch.cat([graph.edges + first for graph, first in zip(graphs, first_points, strict=True)], 1),
        degree=torch.cat([graph.degree for graph in graphs]),
        evidence=torch.cat([graph.evidence for graph in graphs]),
    )


class VoxelLevel(NamedTuple):
    """One level of the pyramid: its cells, and the C-matrix over them."""

    cells: Cells
    links: Links


def two_point_network(roles: ColumnRoles, settings: GraphSettings) -> MLP:
    """Untrained. From a pair's features to the logit that it is a true edge."""
    return MLP(feature_counts(roles).pair, settings.neural_width, settings.neural_width, 1)


@dataclass(frozen=True)
class GraphMaker:
    """Voxels have `levels`. `two_point` keeps the candidates whose logit is above its `cut`."""

    roles: ColumnRoles
    settings: GraphSettings
    levels: list[VoxelLevel] = field(default_factory=list)
    two_point: MLP | None = None
    cut: float = 0.0
    sieve: Sieve | None = None

    def __call__(self, scaled: np.ndarray) -> CloudGraph:
        """The graph of one cloud (n, columns) in canonical order, on the CPU."""
        if self.sieve is not None:
            self._refuse_past_limit(len(scaled) * PAIR_BUDGET)
            edges, evidence = self.sieve(SievedPoints.of(self.roles, scaled), self.candidate_blocks(scaled))
        else:
            edges = self.candidates(scaled)
            if self.two_point is not None:
                edges = edges[:, self.two_point_logits(scaled, edges) > self.cut]
            evidence = torch.empty(edges.shape[1], 0)
        degree = torch.bincount(edges.flatten(), minlength=len(scaled)).float()
        return CloudGraph(torch.from_numpy(scaled), edges, degree / degree.mean().clamp(min=1e-9), evidence)

    def candidate_blocks(self, scaled: np.ndarray) -> Iterator[Tensor]:
        """`candidates` in int32. Those of one level of voxels come a block at a time, and may be any number."""
        if len(self.levels) != 1:
            return iter([self.candidates(scaled).int()])
        cells, links = self.levels[0]
        return cells.linked_pairs(links, scaled, MAX_EDGES, BLOCK_SOURCES)

    def candidates(self, scaled: np.ndarray) -> Tensor:
        """The (2, m) pairs before any network. Too many are refused before they are allocated."""
        points = len(scaled)
        limit = self.settings.max_edges
        if self.settings.estimator == "neighbours":
            self._refuse_past_limit(points * self.settings.neighbours)
            return nearest_pairs(self.roles.coordinates_of(scaled), self.settings.neighbours)
        if not self.levels:
            self._refuse_past_limit(points * (points - 1) // 2)
            return torch.triu_indices(points, points, 1)

        linked = (
            next(cells.linked_pairs(links, scaled, limit // len(self.levels), points + 1)).long()
            for cells, links in self.levels
        )
        if len(self.levels) == 1:
            return next(linked)
        keys = torch.cat([lower * points + higher for lower, higher in linked])
        distinct, votes = np.unique(keys.numpy(), return_counts=True)
        return torch.from_numpy(np.stack(np.divmod(distinct[votes >= self.settings.votes], points)))

    def _refuse_past_limit(self, edges: int) -> None:
        limit = self.settings.max_edges
        if edges > limit:
            raise GyrotrackError(f"is too dense: it makes {edges:,} edges, and the limit is {limit:,}")

    @torch.no_grad()
    def two_point_logits(self, scaled: np.ndarray, edges: Tensor) -> Tensor:
        """(m,) for the (2, m) `edges`."""
        assert self.two_point is not None
        frames = Frames(self.roles, torch.from_numpy(scaled))
        return torch.cat([self.two_point(frames.pairs(*block))[:, 0] for block in edges.split(PAIR_BLOCK, 1)])

    def tensors(self) -> dict[str, Tensor]:
        """All that `restore` needs."""
        stored: dict[str, Tensor] = {}
        for number, (cells, links) in enumerate(self.levels):
            parts = {"centres": torch.from_numpy(cells.centres), **pack_links(links, with_log_odds=False)}
            stored |= {f"voxels.{number}.{name}": tensor for name, tensor in parts.items()}
        if self.two_point is not None:
            stored |= self.two_point.state_dict(prefix="two_point.")
            stored["two_point_cut"] = torch.tensor(self.cut)
        if self.sieve is not None:
            stored |= self.sieve.state_dict(prefix="sieve.")
        return stored

    @classmethod
    def restore(cls, roles: ColumnRoles, settings: GraphSettings, tensors: dict[str, Tensor]) -> "GraphMaker":
        """From a model's `tensors`, among which are those that `tensors` gave."""
        levels = []
        if settings.estimator == "voxels":
            for number in range(len(settings.cells)):
                parts = under(f"voxels.{number}.", tensors)
                cells = Cells(roles, parts["centres"].numpy())
                levels.append(VoxelLevel(cells, unpack_links(parts, cells.count)))
        if settings.sieve:
            sieve = Sieve()
            sieve.load_state_dict(under("sieve.", tensors))
            return cls(roles, settings, levels, sieve=sieve)
        if not settings.neural:
            return cls(roles, settings, levels)
        two_point = two_point_network(roles, settings)
        two_point.load_state_dict(under("two_point.", tensors))
        return cls(roles, settings, levels, two_point, float(tensors["two_point_cut"]))


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names begin with `prefix`, without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
