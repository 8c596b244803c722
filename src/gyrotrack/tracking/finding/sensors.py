"""A particle leaves one hit on a sensor.

Where modules overlap it leaves two on a layer, but those differ in depth. Two hits at the same depth are two
particles', as in the core of a jet. The Set Transformer judges each hit on its own, and may find both likely. The
candidate would then swallow its neighbour, and both would be lost.
"""

from torch import Tensor

from gyrotrack.kernels.launch import Array, kernel, launch
from gyrotrack.tracking.detector.layers import Layers
from gyrotrack.tracking.finding.extrapolation import LAYER
from gyrotrack.tracking.finding.micrographs import CROSSING, HIT, PATHS_PER_THREAD, Micrographs
from gyrotrack.tracking.helix import R, Z


def keep_one_hit_per_sensor(
    member: Tensor, hits: Tensor, graphs: Micrographs, layers: Layers, gap_mm: float
) -> None:
    """Set `member` (n,) to 0 for the less likely of any two hits of a crossing that are within `gap_mm` in depth."""
    arguments = member, hits, graphs, layers, gap_mm
    launch(_drop_rivals, len(graphs.summary), *arguments, grain=PATHS_PER_THREAD)


@kernel
def _drop_rivals(
    c: int, member: Array, hits: Array, graphs: Micrographs, layers: Layers, gap_mm: float
) -> None:
    tokens = graphs.tokens
    for token in range(graphs.starts[c] + 1, graphs.starts[c + 1]):
        p = tokens[CROSSING, token]
        rival = token - 1
        while rival >= graphs.starts[c] and tokens[CROSSING, rival] == p:
            depth = R if layers.barrel[graphs.crossings.ids[LAYER, p]] else Z
            if abs(hits[depth, tokens[HIT, token]] - hits[depth, tokens[HIT, rival]]) < gap_mm:
                member[rival if member[rival] < member[token] else token] = 0.0
            rival -= 1
