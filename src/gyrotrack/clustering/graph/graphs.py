"""The starting graph: voxels, a pyramid of them or every pair, then optionally a neural two-point estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from gyrotrack.clustering.graph.cells import Cells
from gyrotrack.clustering.graph.connectivity import Connectivity
from gyrotrack.clustering.graph.frames import Frames, feature_counts
from gyrotrack.clustering.graph.inputs import Inputs
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.settings import Settings
from gyrotrack.hypertrack.voxels import Links
from gyrotrack.nn.mlp import MLP

MAX_CELLS = 131_072  # the slides' largest
PAIR_BLOCK = 16_384
Count = Annotated[int, msgspec.Meta(ge=1)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class GraphSettings(Settings, frozen=True):
    """Several `cells` make a pyramid, in which a pair needs the `votes` of that many levels.

    The graph is made as sparse as `efficiency` allows, and sparser if `false_positive_rate` demands it.
    With `neural`, it begins denser, and a two-point network thins it to the same targets.
    """

    estimator: Literal["auto", "voxels", "full"] = "auto"
    connectivity: Connectivity = "hyper"
    cells: Annotated[
        tuple[Annotated[int, msgspec.Meta(ge=1, le=MAX_CELLS)], ...], msgspec.Meta(min_length=1)
    ] = (512,)
    votes: Count = 1
    efficiency: Share = 0.96
    false_positive_rate: Share = 1.0
    neural: bool = False
    neural_width: Count = 64
    neural_steps: Count = 2000
    max_edges: Annotated[int, msgspec.Meta(ge=1, le=500_000_000)] = 20_000_000

    def __post_init__(self) -> None:
        if self.votes > len(self.cells):
            raise ValueError(f"{self.votes} votes need as many levels of cells")


class Graph(NamedTuple):
    """One or more clouds: `scaled` (n, columns), `edges` (2, m) and each point's `degree` over its cloud's mean.

    Points are in canonical order, and an edge stands once, with its lower point first.
    """

    scaled: Tensor
    edges: Tensor
    degree: Tensor

    def to(self, device: torch.device) -> "Graph":
        return Graph(*(part.to(device) for part in self))


def join(graphs: Sequence[Graph]) -> Graph:
    """Several graphs as one, with no edge between them."""
    first = np.cumsum([0, *(len(graph.scaled) for graph in graphs)]).tolist()
    edges = torch.cat([graph.edges + shift for graph, shift in zip(graphs, first, strict=False)], 1)
    return Graph(torch.cat([g.scaled for g in graphs]), edges, torch.cat([g.degree for g in graphs]))


def two_point_network(inputs: Inputs, settings: GraphSettings) -> MLP:
    return MLP(feature_counts(inputs)[1], settings.neural_width, settings.neural_width, 1)


@dataclass(frozen=True)
class GraphMaker:
    """With no `levels`, every pair is a candidate. `two_point` keeps those whose logit is above its `cut`."""

    inputs: Inputs
    settings: GraphSettings
    levels: list[tuple[Cells, Links]] = field(default_factory=list)
    two_point: MLP | None = None
    cut: float = 0.0

    def __call__(self, scaled: np.ndarray) -> Graph:
        """The graph of one cloud, on the CPU."""
        edges = self.candidates(scaled)
        if self.two_point is not None:
            edges = edges[:, self.logits(scaled, edges) > self.cut]
        degree = torch.bincount(edges.flatten(), minlength=len(scaled)).float()
        return Graph(torch.from_numpy(scaled), edges, degree / degree.mean().clamp(min=1e-9))

    def candidates(self, scaled: np.ndarray) -> Tensor:
        n, limit = len(scaled), self.settings.max_edges
        if not self.levels:
            if (total := n * (n - 1) // 2) > limit:
                raise GyrotrackError(f"is too dense: it makes {total:,} edges, and the limit is {limit:,}")
            return torch.triu_indices(n, n, 1)
        if len(self.levels) == 1:
            return self.levels[0][0].linked_pairs(self.levels[0][1], scaled, limit)
        found = (cells.linked_pairs(links, scaled, limit // len(self.levels)) for cells, links in self.levels)
        keys, votes = np.unique(torch.cat([a * n + b for a, b in found]).numpy(), return_counts=True)
        return torch.from_numpy(np.stack(np.divmod(keys[votes >= self.settings.votes], n)))

    @torch.no_grad()
    def logits(self, scaled: np.ndarray, edges: Tensor) -> Tensor:
        """(m,) from the two-point estimator."""
        assert self.two_point is not None
        frames = Frames(self.inputs, torch.from_numpy(scaled))
        return torch.cat([self.two_point(frames.pairs(*block))[:, 0] for block in edges.split(PAIR_BLOCK, 1)])

    def tensors(self) -> dict[str, Tensor]:
        """All that `restore` needs."""
        found: dict[str, Tensor] = {}
        for level, (cells, links) in enumerate(self.levels):
            parts = {"centres": torch.from_numpy(cells.centres), **_packed(links)}
            found |= {f"voxels.{level}.{name}": tensor for name, tensor in parts.items()}
        if self.two_point is not None:
            found |= self.two_point.state_dict(prefix="two_point.") | {
                "two_point_cut": torch.tensor(self.cut)
            }
        return found

    @classmethod
    def restore(cls, inputs: Inputs, settings: GraphSettings, tensors: dict[str, Tensor]) -> "GraphMaker":
        levels = []
        for level in range(len(settings.cells) if settings.estimator == "voxels" else 0):
            parts = under(f"voxels.{level}.", tensors)
            levels.append((Cells(inputs, parts["centres"].numpy()), _unpacked(parts)))
            levels[-1][0].check(levels[-1][1])
        if not settings.neural:
            return cls(inputs, settings, levels)
        two_point = two_point_network(inputs, settings)
        two_point.load_state_dict(under("two_point.", tensors))
        return cls(inputs, settings, levels, two_point, float(tensors["two_point_cut"]))


def _packed(links: Links) -> dict[str, Tensor]:
    """Three bytes a link, as a rule. There are at most 63 distinct windows, and the graph reads no log-odds."""
    windows, window = links.window_rad.unique(return_inverse=True)
    narrow = torch.uint16 if len(links.starts) <= 1 << 16 else torch.int32
    return {
        "starts": links.starts,
        "target": links.target.to(narrow),
        "window_rad": windows,
        "window": window.to(torch.uint8),
    }


def _unpacked(parts: dict[str, Tensor]) -> Links:
    """Without `window`, each link has its own `window_rad`."""
    windows = parts["window_rad"]
    if "window" in parts:
        windows = torch.gather(windows, 0, parts["window"].long())
    return Links(parts["starts"], parts["target"].int(), windows, torch.zeros_like(windows))


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names begin with `prefix`, without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
