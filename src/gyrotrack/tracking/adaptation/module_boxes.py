"""From hits with module ids to the modules' boxes, and from their constants to a table."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.kernels.launch import HOST, Array, empty, kernel, launch
from gyrotrack.kernels.segments import starts_of
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, POINT, HitTable, place_points
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers
from gyrotrack.tracking.detector.modules import CELLS_PER_LAYER, REACH_MM, WEDGES, Modules, grid_cell
from gyrotrack.tracking.detector.points import BatchPoints

MIN_HITS = 8  # fewer show neither a module's plane nor its six constants
MIN_LOCATED = 0.9  # of the hits must be found in the box of their own module


class NamedModules(NamedTuple):
    """`modules` that are not yet aligned, with the columns (m,) of their `ids`, and each one's layer and hits."""

    modules: Modules
    ids: dict[str, np.ndarray]
    layer: np.ndarray
    hits: np.ndarray

    @classmethod
    def of(cls, xyz: np.ndarray, ids: dict[str, np.ndarray], layers: Layers) -> "NamedModules":
        """From the (n, 3) hits of many events, and the (n,) columns that together name each one's module."""
        layers = Layers(*(field.cpu() for field in layers))
        hit_table, _ = place_points(BatchPoints.of([xyz], HOST), layers)
        point = hit_table.tags[POINT].numpy()
        module = _numbered([column[point] for column in ids.values()])
        hits = np.bincount(module)
        rows = np.flatnonzero(hits[module] >= MIN_HITS)
        if len(rows) < MIN_LOCATED * len(module) or not len(rows):
            raise GyrotrackError(
                f"{np.mean(hits < MIN_HITS):.0%} of the modules have under {MIN_HITS} hits; "
                "aligning them needs more events"
            )
        hit_table = hit_table.take(torch.from_numpy(rows[np.argsort(module[rows], kind="stable")]).int())
        hits = hits[hits >= MIN_HITS]
        first = hits.cumsum() - hits
        module = np.repeat(np.arange(len(hits)), hits)
        centre, axes, half_sizes = _boxes(hit_table.hits[:3].T.numpy(), module, first)
        unmoved = torch.zeros(len(hits), 3)
        grid = _grid(hit_table, module, len(layers.place))
        modules = Modules(centre, axes, half_sizes, unmoved, unmoved, *grid)
        located = np.mean(modules.locate(hit_table)[0].numpy() == module)
        layer = hit_table.tags[LAYER_BIN].numpy() // BINS_PER_LAYER
        if min(located, np.mean(layer == layer[first][module])) < MIN_LOCATED:
            raise GyrotrackError(
                f"hits with one {', '.join(ids)} do not lie on one module; name all the columns that together "
                "tell the modules apart, such as volume_id,layer_id,module_id"
            )
        point = hit_table.tags[POINT].numpy()[first]
        return cls(modules, {name: column[point] for name, column in ids.items()}, layer[first], hits)

    def constants(self, aligned: Detector) -> dict[str, np.ndarray]:
        """A row for each module. Its shift includes its layer's."""
        assert aligned.modules is not None
        vectors = {
            "centre": aligned.modules.centre,
            "shift": aligned.modules.shift + aligned.shifts[self.layer],
            "rotation": aligned.modules.rotation,
        }
        columns = {
            f"{name}_{axis}": values
            for name, vector in vectors.items()
            for axis, values in zip("xyz", vector.numpy(force=True).T, strict=True)
        }
        return self.ids | {"hits": self.hits} | columns


def _numbered(columns: Sequence[np.ndarray]) -> np.ndarray:
    """The rank (n,) of each row among the distinct ones."""
    rank = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        values, own = np.unique(column, return_inverse=True)
        rank = np.unique(rank * len(values) + own, return_inverse=True)[1]
    return rank


def _boxes(xyz: np.ndarray, module: np.ndarray, first: np.ndarray) -> list[torch.Tensor]:
    """The centres, axes and half sizes, from hits that are sorted by module.

    The hits vary least along a module's normal. Its first axis is as near to the azimuth as its plane allows.
    """
    mean = np.add.reduceat(xyz, first, dtype=float) / np.bincount(module)[:, None]
    x, y, z = local = (xyz - mean[module]).T
    moments = np.array([[np.add.reduceat(a * b, first) for a in local] for b in local]).T
    normal = np.linalg.eigh(moments).eigenvectors[:, :, 0]
    second = np.cross(normal, np.cross([0, 0, 1], mean))
    second /= np.linalg.norm(second, axis=1, keepdims=True) + 1e-30
    axes = np.stack([np.cross(second, normal), second, normal], 1)

    low, high = np.empty((2, *mean.shape))
    for number, (a, b, c) in enumerate(axes.transpose(1, 2, 0)):
        along = a[module] * x + b[module] * y + c[module] * z
        low[:, number] = np.minimum.reduceat(along, first)
        high[:, number] = np.maximum.reduceat(along, first)
    centre = mean + np.einsum("ma,max->mx", (low + high) / 2, axes)
    reach_mm = np.array(REACH_MM)
    fields = centre, axes / reach_mm[:, None], (high - low) / 2 / reach_mm
    return [torch.tensor(field, dtype=torch.float32).contiguous() for field in fields]


def _grid(hit_table: HitTable, module: np.ndarray, layers: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each module is listed for the cells of its hits, and for their neighbours."""
    cell = empty(hit_table.size, torch.int64)
    launch(_cell, len(cell), cell, hit_table)
    modules = module[-1] + 1
    seen, module = np.divmod(np.unique(cell.numpy() * modules + module), modules)
    ring, wedge = np.divmod(seen, WEDGES)
    cells = layers * CELLS_PER_LAYER
    near = [
        ((ring + along) * WEDGES + (wedge + around) % WEDGES) % cells * modules + module
        for along, around in product((-1, 0, 1), repeat=2)
    ]
    owner, listed = np.divmod(np.unique(near), modules)
    return starts_of(torch.tensor(np.bincount(owner, minlength=cells)).int()), torch.tensor(listed).int()


@kernel
def _cell(hit: int, cell: Array, hit_table: HitTable) -> None:
    cell[hit] = grid_cell(hit, hit_table)
