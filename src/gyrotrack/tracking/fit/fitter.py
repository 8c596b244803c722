"""The track fit: a Kalman filter whose field, material and resolutions are learned, and two networks after it.

One rescales each error, for what the filter leaves out. The other says whether the track is real.
The fit is brief and needs float64, so it runs on the CPU for either device.
"""

import math
from collections.abc import Mapping
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gyrotrack.kernels.launch import Array, kernel, launch
from gyrotrack.nn.mlp import MLP
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, HitTable, layer_of
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers
from gyrotrack.tracking.fit.kalman import CURVATURE_PER_TESLA, measure, perigee, propagate, scatter, start
from gyrotrack.tracking.fit.ordering import TRACKS_PER_THREAD, OrderedHits
from gyrotrack.tracking.helix import X, Y, Z, position, rough_log, sign, squash

PARAMETERS = ("d0", "z0", "phi", "theta", "qop")
_PAIRS = list(combinations_with_replacement(range(5), 2))
COLUMNS = {  # without theta, which `vector` refuses beside eta
    **dict.fromkeys(("track_id", "hits"), np.int64),
    **dict.fromkeys(("charge", "pt", "eta", "phi", "d0", "z0", "qop", "chi2"), np.float64),
    "ndf": np.int64,
    "probability": np.float64,
    **{f"cov_{PARAMETERS[a]}_{PARAMETERS[b]}": np.float64 for a, b in _PAIRS},
}
FEATURES, HIDDEN = 20, (48, 32)
# The errors must not see the last three, d0 and z0: most tracks start on the beam line, so those betray the miss.
ERROR_FEATURES = 17
# Where learning starts: coarse silicon sensors in a uniform field. In the order of `kalman.SIGMA_U` onwards.
USUAL_PLACE = (0.2, 3.0, 2e-3, 3e-4)
LOST = 1e5  # a filter that ends with a larger value was thrown off by hits that are no track
FIELD_STEP = (
    0.03  # of the field for a unit of its parameters, so that one learning rate suits it and the logarithms
)


class Filtered(NamedTuple):
    """For each track, `kalman.perigee`'s `values` (c, 5) and `spread` (c, 5, 5), χ², and the networks' inputs."""

    values: Array
    spread: Array
    chi2: Array
    features: Array


@kernel
def _place(places: Array, hit_table: HitTable, hit: int) -> tuple:
    at = np.uint32(hit_table.tags[LAYER_BIN, hit])
    return (
        places[at, 0],
        places[at, 1],
        places[at, 2],
        places[at, 3],
        places[at, 4],
        places[at, 5],
        places[at, 6],
    )


@kernel
def _point(hits: Array, hit: int) -> tuple:
    return np.float64(hits[X, hit]), np.float64(hits[Y, hit]), np.float64(hits[Z, hit])


@kernel
def _filter(
    c: int, out: Filtered, ordered_hits: OrderedHits, hit_table: HitTable, places: Array, per_gev: float
) -> None:
    size, first, helix = ordered_hits.sizes[c], ordered_hits.starts[c], ordered_hits.helix
    if size == 0:
        return
    inner, outer = ordered_hits.rows[first], ordered_hits.rows[first + size - 1]
    seed = np.float64(helix[c, 0]), np.float64(helix[c, 1]), np.float64(helix[c, 2]), np.float64(helix[c, 3])
    state, spread = start(
        _point(hit_table.hits, outer), seed, _place(places, hit_table, ordered_hits.middle[c])
    )
    softness, here = abs(state[6]) / per_gev, _place(places, hit_table, outer)
    chi2 = total = worst = longest = np.float64(0)
    layer, layers = -1, 0
    for i in range(first + size - 1, first - 1, -1):
        hit, there = (
            _point(hit_table.hits, ordered_hits.rows[i]),
            _place(places, hit_table, ordered_hits.rows[i]),
        )
        longest = max(longest, abs(hit[0] - state[0]) + abs(hit[1] - state[1]) + abs(hit[2] - state[2]))
        state, spread = propagate(state, spread, hit[0], hit[1], here, there)
        state, spread, chi2, _ = measure(state, spread, hit, there, 1.0)
        state, spread = scatter(state, spread, there, softness, np.float64(layers > 0))
        total, worst, here = total + chi2, max(worst, chi2), there
        layer, layers = (
            layer_of(hit_table.tags, ordered_hits.rows[i]),
            layers + (layer != layer_of(hit_table.tags, ordered_hits.rows[i])),
        )
    values, spread = perigee(state, spread, here)
    for a in range(5):
        out.values[c, a] = values[a]
        for b in range(5):
            out.spread[c, a, b] = spread[a][b]
    out.chi2[c] = total
    (d0, z0, _, slope, bend), side = values, sign(values[3])
    (_, _, z_in, r_in), (_, _, z_out, r_out) = (
        position(hit_table.hits, inner),
        position(hit_table.hits, outer),
    )
    features = (
        rough_log(abs(bend) / per_gev + 0.01),
        rough_log(softness + 0.01),
        rough_log(1.0 + abs(slope)),
        rough_log(size - 2.5),
        rough_log(layers),
        rough_log(total / (2 * size - 5) + 0.3),
        rough_log(worst + 1.0),
        rough_log(chi2 + 1.0),
        rough_log(total - worst + 1.0),
        rough_log(r_in + 1.0),
        np.float32(squash(z_in * side, 100.0)),
        r_out * 1e-3,
        z_out * side * 1e-3,
        rough_log(longest + 1.0),
        rough_log(abs(spread[0][0])),
        rough_log(abs(spread[3][3])),
        rough_log(abs(spread[2][2]) / (bend * bend + 1e-12) + 1e-6),
        rough_log(abs(d0) + 0.1),
        rough_log(d0 * d0 / abs(spread[0][0]) + 1.0),
        np.float32(squash(z0 * side, 20.0)),
    )
    for a in range(FEATURES):
        out.features[c, a] = features[a]


class Fitter(nn.Module):
    """`tesla` is the central field along z, and `usual_curvature` the tracks' median in it, in 1 / mm.

    That is NaN if the field is in doubt. The fit then still tells real tracks, but its momenta are withheld.
    """

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.barrel = layers.barrel.cpu()
        self.tesla, self.usual_curvature = nn.Buffer(torch.ones(())), nn.Buffer(torch.ones(()))
        self.profiles = nn.Parameter(torch.zeros(len(layers.place), 3, 5))  # parabolas along each layer
        self.energy_loss = nn.Parameter(torch.zeros(1))  # one for all layers, or it would mimic the field
        self.errors = MLP(ERROR_FEATURES, *HIDDEN, len(PARAMETERS))
        self.verdict = MLP(FEATURES, *HIDDEN, 1)

    @property
    def per_gev(self) -> float:
        """The size of a bend at 1 GeV."""
        return CURVATURE_PER_TESLA * abs(float(self.tesla))

    def places(self) -> Tensor:
        """(sites, 7): what `kalman` needs to know of each site."""
        along = torch.linspace(-1, 1, BINS_PER_LAYER)
        shapes = torch.stack([torch.ones_like(along), 0.5 * along, 0.5 * along**2 - 1 / 6], 1)
        field, logarithms = (shapes @ self.profiles).split([2, 3], 2)
        barrel = self.barrel[:, None, None].expand(-1, BINS_PER_LAYER, 1)
        field = FIELD_STEP * field + along.new_tensor([1, 0])
        sizes = torch.cat([logarithms, self.energy_loss.expand_as(barrel)], 2).exp() * along.new_tensor(
            USUAL_PLACE
        )
        return torch.cat([barrel, field, sizes], 2).flatten(0, 1)

    def filter(self, hit_table: HitTable, ordered_hits: OrderedHits) -> Filtered:
        """NaN for a track that cannot be fitted."""
        count = len(ordered_hits.sizes)
        values, spread, chi2 = (
            torch.full((count, *s), math.nan, dtype=torch.float64) for s in ((5,), (5, 5), ())
        )
        out = Filtered(values, spread, chi2, torch.empty(count, FEATURES))
        launch(
            _filter, count, out, ordered_hits, hit_table, self.places(), self.per_gev, grain=TRACKS_PER_THREAD
        )
        lost = ~(out.values.abs().amax(1) < LOST) | ~(out.spread.diagonal(dim1=1, dim2=2).amin(1) > 0)
        for table, blank in zip(out, (math.nan, math.nan, math.nan, 0), strict=True):
            table[lost] = blank
        return out

    def judge(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm (c, 5) of the factor on each error, and the logit (c,) that each track is real."""
        return self.errors(features[:, :ERROR_FEATURES].contiguous()), self.verdict(features)[:, 0]

    def in_perigee_terms(self, values: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        """The filter's (c, 5) values and (c, 5, 5) spread as the `PARAMETERS` and their covariance."""
        d0, z0, phi, slope, bend = values.unbind(1)
        per_bend, one = -1 / (CURVATURE_PER_TESLA * float(self.tesla)), torch.ones_like(slope)
        rates, order = torch.stack([one, one, one, -1 / (1 + slope**2), per_bend * one], 1), [0, 3, 1, 4, 2]
        covariance = spread[:, order][:, :, order] * rates[:, :, None] * rates[:, None]
        return torch.stack([d0, z0, phi, torch.atan2(one, slope), per_bend * bend], 1), covariance

    def forward(self, hit_table: HitTable, ordered_hits: OrderedHits) -> dict[str, np.ndarray]:
        """All the `COLUMNS` but `track_id`."""
        filtered = self.filter(hit_table, ordered_hits)
        values, covariance = self.in_perigee_terms(filtered.values, filtered.spread)
        log_scale, logit = (part.double() for part in self.judge(filtered.features))
        covariance = covariance * (log_scale[:, :, None] + log_scale[:, None]).exp()
        columns = dict(zip(PARAMETERS, values.T, strict=True))
        columns |= {f"cov_{PARAMETERS[a]}_{PARAMETERS[b]}": covariance[:, a, b] for a, b in _PAIRS}
        theta, qop = columns["theta"], columns["qop"]
        columns |= {
            "hits": ordered_hits.starts.diff(),
            "charge": torch.where(qop.isnan(), qop, qop.sign()),
            "pt": theta.sin() / qop.abs(),
            "eta": -(theta / 2).tan().log(),
            "chi2": filtered.chi2,
            "ndf": (2 * ordered_hits.sizes - 5).clamp(min=0),
            "probability": logit.sigmoid() + 0 * qop,
        }
        return {name: columns[name].numpy().astype(COLUMNS[name]) for name in list(COLUMNS)[1:]}


def true_perigee(particles: Mapping[str, np.ndarray], tesla: float) -> dict[str, np.ndarray]:
    """The `PARAMETERS` of particles with `vx`..`vz` in mm, `px`..`pz` in GeV and `q`, in a uniform field."""
    x, y, z, px, py, pz, q = (
        np.asarray(particles[n], float) for n in ("vx", "vy", "vz", "px", "py", "pz", "q")
    )
    pt = np.hypot(px, py) + 1e-12
    k = -CURVATURE_PER_TESLA * tesla * q / pt + 1e-15
    forward, left = -(x * px + y * py) / pt, (x * py - y * px) / pt  # the axis, as the particle sees it
    turn, reach = np.arctan2(k * forward, 1 - k * left), np.hypot(k * forward, 1 - k * left)
    return {
        "d0": (k * (x * x + y * y) - 2 * left) / (1 + reach),
        "z0": z + pz / pt * turn / k,
        "phi": (np.arctan2(py, px) + turn + np.pi) % (2 * np.pi) - np.pi,
        "theta": np.arctan2(pt, pz),
        "qop": q / np.hypot(pt, pz),
    }
