"""The track fit: a Kalman filter whose field, material and resolutions are learned, and two networks after it.

One network rescales each error, for what the filter leaves out. The other says whether the track is real.
Its parameters stay on the CPU, where they are trained; tracks are fitted on the device where their hits are.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.nn.mlp import MLP, sigmoid
from gyrotrack.tracking.detector.hit_table import HitTable
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, Layers
from gyrotrack.tracking.fit import kalman
from gyrotrack.tracking.fit.field_change import FIELD_STEP, TERMS, FieldChange
from gyrotrack.tracking.fit.filtering import ERROR_FEATURES, FEATURES, FilteredTracks, filter_tracks
from gyrotrack.tracking.fit.kalman import CURVATURE_PER_TESLA
from gyrotrack.tracking.fit.ordering import OrderedHits
from gyrotrack.tracking.fit.perigee import COVARIANCES, PARAMETERS
from gyrotrack.tracking.fit.radiation import radiation

COLUMNS = {  # without theta, which `vector` refuses beside eta
    **dict.fromkeys(("track_id", "hits"), np.int64),
    **dict.fromkeys(("charge", "pt", "eta", "phi", "d0", "z0", "qop", "chi2"), np.float64),
    "ndf": np.int64,
    "probability": np.float64,
    **dict.fromkeys(COVARIANCES, np.float64),
}

MIN_TESLA = 0.01  # a weaker field measures no momentum
MAX_TESLA = 15.0  # far above any experiment's solenoid: such a value is in another unit
MAX_MASS_GEV = 10.0  # above the light nuclei: such a value is in MeV
HIDDEN = (48, 32)
# Where training starts: coarse silicon sensors in a uniform field.
START_SIGMA_U_MM = 0.2
START_SIGMA_V_MM = 3.0
START_SCATTERING_RAD = 2e-3
START_ENERGY_LOSS_GEV = 3e-4
START_EASING = 1.5  # that of a loss that goes as 1 / β²
SEED_ERROR = 0.2  # one helix through a slow track is this far from its momentum at either end


def check_field(field_tesla: float | None) -> None:
    """Refuse a field in which no momentum can be measured. None stands for the model's own."""
    if field_tesla is not None and not MIN_TESLA <= abs(field_tesla) <= MAX_TESLA:
        raise GyrotrackError(
            f"a field of {field_tesla} T measures no momentum; give --field, or field_tesla=, in tesla along z, "
            f"from {MIN_TESLA:g} to {MAX_TESLA:g} with either sign, or leave it out"
        )


def mass_squared(mass_gev: float | None) -> float:
    """Of a mass hypothesis, with None for the pion."""
    if mass_gev is None:
        return kalman.PION_MASS_SQUARED
    if not 0 <= mass_gev <= MAX_MASS_GEV:
        raise GyrotrackError(
            f"the mass must be from 0 to {MAX_MASS_GEV:g} GeV, as a proton's 0.938, not {mass_gev:g}"
        )
    return float(mass_gev) ** 2


class Fitter(nn.Module):
    """What is learned of a detector for fitting its tracks.

    Hits show only curvatures. The central field turns them into momenta and charges, and through the momenta it
    sets how much each track scatters. So the calls that depend on it take `field_tesla`, with None for the field
    of training.

    `usual_curvature` is the tracks' median in that field, in 1 / mm. It is NaN if the field is not known. The fit
    then still gives χ² and probabilities, but its momenta mean nothing.
    """

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.barrel = layers.barrel.cpu()
        self.tesla = nn.Buffer(torch.ones(()))
        self.usual_curvature = nn.Buffer(torch.ones(()))
        # (layer, a parabola's coefficient, quantity), where those are Bz, Br, log σu, log σv and log scattering.
        self.profiles = nn.Parameter(torch.zeros(len(layers.place), 3, 5))
        self.energy_loss = nn.Parameter(torch.zeros(1))  # one for all layers, or it would mimic the field
        self.flat_share = nn.Parameter(torch.ones(1))
        self.easing = nn.Parameter(torch.tensor([START_EASING]))
        self.seed_error = nn.Buffer(torch.tensor(SEED_ERROR))
        self.field_change = FieldChange(layers)
        self.errors = MLP(ERROR_FEATURES, *HIDDEN, len(PARAMETERS))
        self.scorer = MLP(FEATURES, *HIDDEN, 1)
        self._tabulated: dict[torch.device, tuple[Tensor, Tensor]] = {}
        self.register_load_state_dict_pre_hook(_from_format_1)

    @property
    def field_tesla(self) -> float:
        """The central field along z in training."""
        return float(self.tesla)

    @property
    def measures_momenta(self) -> bool:
        return not self.usual_curvature.isnan()

    def detector_parameters(self) -> list[nn.Parameter]:
        """Those of the filter, without the networks'."""
        return [self.profiles, self.energy_loss, self.flat_share, self.easing, self.field_change.terms]

    @torch.no_grad()
    def rescale_field(self, factor: float) -> None:
        """The same field, with `factor` times as much of it counted as the central one."""
        self.tesla.mul_(factor)
        self.profiles[:, :, :2] /= factor
        self.profiles[:, 0, 0] += (1 / factor - 1) / FIELD_STEP
        self.field_change.terms.div_(factor)

    def forget_field(self) -> None:
        """From now on, the fit's momenta are not to be written."""
        self.usual_curvature.fill_(math.nan)

    def curvature_at_1_gev(self, field_tesla: float | None = None) -> float:
        """In 1 / mm, with the field's sign."""
        check_field(field_tesla)
        return CURVATURE_PER_TESLA * (self.field_tesla if field_tesla is None else field_tesla)

    def surfaces(self, hold_field: bool = False) -> Tensor:
        """A `kalman.Surface` in the row of each layer bin. `hold_field` stops the gradient of the layers' fields."""
        along = torch.linspace(-1, 1, BINS_PER_LAYER)
        basis = torch.stack([torch.ones_like(along), 0.5 * along, 0.5 * along**2 - 1 / 6], 1)  # orthogonal
        field_z, field_r, sigma_u, sigma_v, scattering = (basis @ self.profiles).unbind(2)
        if hold_field:
            field_z, field_r = field_z.detach(), field_r.detach()
        more_z, more_r, *off_axis = self.field_change()
        columns = (
            self.barrel[:, None].float(),
            1 + FIELD_STEP * field_z + more_z,
            FIELD_STEP * field_r + more_r,
            *off_axis,
            START_SIGMA_U_MM * sigma_u.exp(),
            START_SIGMA_V_MM * sigma_v.exp(),
            START_SCATTERING_RAD * scattering.exp(),
            START_ENERGY_LOSS_GEV * self.energy_loss.exp(),
            self.flat_share.abs(),
            self.easing.abs(),
            self.seed_error,
        )
        return torch.stack(torch.broadcast_tensors(*columns), 2).flatten(0, 1)

    def filter(
        self,
        hit_table: HitTable,
        ordered_hits: OrderedHits,
        field_tesla: float | None = None,
        mass_gev: float | None = None,
    ) -> FilteredTracks:
        """The Kalman filter alone, without the networks."""
        surfaces = self._cached_surfaces(hit_table.hits.device)
        bend_at_1_gev = abs(self.curvature_at_1_gev(field_tesla))
        tracks = hit_table, ordered_hits, surfaces, bend_at_1_gev, mass_squared(mass_gev)
        return filter_tracks(*tracks, radiation(*tracks))

    @torch.no_grad()
    def _cached_surfaces(self, device: torch.device) -> Tensor:
        """Making the table takes longer than fitting a small event, so it is kept until the parameters change."""
        parameters = torch.cat([each.flatten() for each in self.detector_parameters()])
        if device not in self._tabulated or not torch.equal(self._tabulated[device][0], parameters):
            self._tabulated[device] = parameters, self.surfaces().to(device)
        return self._tabulated[device][1]

    def probability(
        self, hit_table: HitTable, ordered_hits: OrderedHits, field_tesla: float | None
    ) -> Tensor:
        """(t,) that each track is real, or 0 if it cannot be fitted."""
        filtered = self.filter(hit_table, ordered_hits, field_tesla)
        return sigmoid(self.scorer(filtered.features)[:, 0]).masked_fill(filtered.chi2.isnan(), 0)

    def networks(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm (t, 5) of the factor on each error, and the logit (t,) that each track is real."""
        return self.errors(features[:, :ERROR_FEATURES].contiguous()), self.scorer(features)[:, 0]

    def in_perigee_terms(
        self, parameters: Tensor, covariance: Tensor, field_tesla: float | None = None
    ) -> tuple[Tensor, Tensor]:
        """The filter's parameters (t, 5) and covariance (t, 5, 5), as the `PARAMETERS` and their covariance."""
        d0, z0, phi, slope, bend = parameters.unbind(1)
        one = torch.ones_like(slope)
        qop_per_bend = -1 / self.curvature_at_1_gev(field_tesla)
        theta_per_slope = -1 / (1 + slope**2)
        jacobian = torch.stack([one, one, one, theta_per_slope, qop_per_bend * one], 1)  # its diagonal
        order = [kalman.OFFSET, kalman.Z, kalman.AZIMUTH, kalman.SLOPE, kalman.BEND]
        covariance = covariance[:, order][:, :, order] * jacobian[:, :, None] * jacobian[:, None]
        return torch.stack([d0, z0, phi, torch.atan2(one, slope), qop_per_bend * bend], 1), covariance

    def forward(
        self,
        hit_table: HitTable,
        ordered_hits: OrderedHits,
        field_tesla: float | None = None,
        mass_gev: float | None = None,
    ) -> dict[str, np.ndarray]:
        """All the `COLUMNS` but `track_id`, each (t,)."""
        filtered = self.filter(hit_table, ordered_hits, field_tesla, mass_gev)
        parameters, covariance = self.in_perigee_terms(filtered.parameters, filtered.covariance, field_tesla)
        log_scale, logit = (output.double() for output in self.networks(filtered.features))
        covariance = covariance * (log_scale[:, :, None] + log_scale[:, None]).exp()
        d0, z0, phi, theta, qop = parameters.T
        fitted = ~qop.isnan()
        columns = {
            "hits": ordered_hits.starts.diff(),
            "charge": qop.sign().where(fitted, math.nan),
            "pt": theta.sin() / qop.abs(),
            "eta": -(theta / 2).tan().log(),
            "phi": phi,
            "d0": d0,
            "z0": z0,
            "qop": qop,
            "chi2": filtered.chi2,
            "ndf": ordered_hits.ndf,
            "probability": logit.sigmoid().where(fitted, math.nan),
            **{name: covariance[:, a, b] for name, (a, b) in COVARIANCES.items()},
        }
        table = torch.stack(list(columns.values())).numpy(force=True)  # one copy from a GPU
        return {name: row.astype(COLUMNS[name], copy=False) for name, row in zip(columns, table, strict=True)}


def _from_format_1(_: nn.Module, tensors: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    """Model folders of format 1 have a simpler filter, and a scorer with another name and fewer inputs."""
    for name, value in (
        ("field_change.terms", torch.zeros(3, TERMS)),
        ("flat_share", torch.ones(1)),
        ("easing", torch.zeros(1)),
        ("seed_error", torch.zeros(())),
    ):
        tensors.setdefault(prefix + name, value)
    old = f"{prefix}verdict."
    for name in [name for name in tensors if name.startswith(old)]:
        tensor = tensors.pop(name)
        if name.removeprefix(old) in ("shift", "scale", "layers.0.weight"):
            tensor = nn.functional.pad(tensor, (0, FEATURES - tensor.shape[-1]))
        tensors[f"{prefix}scorer.{name.removeprefix(old)}"] = tensor
