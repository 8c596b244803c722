"""A tagger as torch modules that start from raw particles: what is exported.

They choose particles by the rules of `networks/fused/selection.py`. Inside, tensors end in (slots, jets) wherever
they can, since onnxruntime is slow along short axes.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gyrotrack.jets.batch_figures import BATCH_RULES, LEADING_PARTICLES, PROMPT_SIGMAS, refuses_batch
from gyrotrack.jets.columns import encode_columns
from gyrotrack.jets.features import (
    DISPLACEMENT,
    FURTHER_PRONGS,
    IMPACT,
    MAX_LOST_PT_SHARE,
    MAX_VALUE,
    MIN_MOMENTUM,
    MOMENTA,
    FourMomentum,
    ImpactParameters,
    PaddedJets,
    ProngFeatures,
    TaggerInputs,
    WholeJet,
    direction,
    displacement_features,
    kinematic_features,
    prong_angle_feature,
    prong_kt_feature,
    squared_angle,
    transverse_momentum,
)
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.ranges import (
    KeptParticles,
    Ranges,
    is_copy,
    jet_figures,
    limits,
    momentum_size,
)
from gyrotrack.jets.targets import TargetScaling, answers_of


class UsableParticles(NamedTuple):
    momenta: FourMomentum  # (jets, slots), and 0 where a particle is not usable
    pt_squared: Tensor  # likewise
    jet: WholeJet
    has_score: Tensor  # (jets,)


def _encoded(particles: Tensor, inputs: TaggerInputs) -> tuple[Tensor, Tensor | None]:
    """`encode_columns`, for (jets, slots, branches)."""
    if not inputs.own_columns:
        return particles, None
    encoded, unknown = encode_columns(particles.permute(2, 0, 1), inputs)
    return encoded.permute(1, 2, 0), unknown if inputs.own_features else None


def usable_particles(particles: Tensor, inputs: TaggerInputs) -> UsableParticles:
    jets, slots, branches = particles.shape
    required = branches - len(IMPACT) if inputs.displaced else branches
    values = particles.reshape(-1, branches).T[:required].unflatten(1, (jets, slots))
    pt_squared = values[0] * values[0] + values[1] * values[1]
    pt_squared = pt_squared.where(pt_squared >= inputs.min_pt_gev**2, 0)
    sizes = values.abs().flatten(1)
    complete = (sizes.amax(0) < MAX_VALUE) & (sizes.sum(0) >= 0)  # a maximum may skip NaN, and a sum does not
    usable = complete.view(jets, slots) & (pt_squared > MIN_MOMENTUM**2) & (values[3] > MIN_MOMENTUM)
    lost_pt = pt_squared.where(~usable & (pt_squared < MAX_VALUE**2), 0).sqrt().sum(1)

    momenta = values[: len(MOMENTA)].where(usable, 0)
    total = momenta.double().sum(2)  # a mass is a small difference of these
    squares = total * total
    mass = (squares[3] - squares[:3].sum(0)).clamp_min(0).sqrt().float()
    px, py, pz, _ = total.float().unbind()
    jet = WholeJet(px, py, pz, mass, usable.float().sum(1))
    jet_pt = transverse_momentum(jet)
    has_score = (jet_pt > MIN_MOMENTUM) & (lost_pt <= MAX_LOST_PT_SHARE * jet_pt)
    return UsableParticles(FourMomentum(*momenta.unbind()), pt_squared.where(usable, 0), jet, has_score)


class StandaloneTagger(nn.Module):
    """Particles (jets, n, branches), in any order and padded with zeros → (jets, classes + 1).

    The branches end with any jet columns. The last column of the result is 1 for a jet outside `ranges`, and
    the others are its scores all the same.
    """

    def __init__(
        self, network: TaggerNetwork, inputs: TaggerInputs, ranges: Ranges, targets: dict[str, TargetScaling]
    ) -> None:
        super().__init__()
        self.targets = targets
        self.network = network
        self.inputs = inputs
        self.has_ranges = bool(ranges)
        centre, factor = torch.tensor(inputs.scaling).T[..., None, None]
        self.centre = nn.Buffer(centre.clone())
        self.factor = nn.Buffer(factor.clone())
        low, high = torch.tensor(limits(ranges))
        self.low = nn.Buffer(low.clone())
        self.high = nn.Buffer(high.clone())

    def forward(self, particles: Tensor) -> Tensor:
        jets, slots, _ = particles.shape
        particles, unknown = _encoded(particles, self.inputs)
        usable = usable_particles(particles, self.inputs)
        counts = usable.jet.particles.clamp_max(self.inputs.particles).where(usable.has_score, 0)
        hardest_first = usable.pt_squared.topk(torch.sym_min(self.inputs.particles, slots)).indices
        rows = (hardest_first + slots * torch.arange(jets)[:, None]).T
        filled = torch.arange(rows.shape[0])[:, None] < counts
        branches = particles.flatten(0, 1).index_select(0, rows.flatten()).T.unflatten(1, filled.shape)

        particle = FourMomentum(*branches[: len(MOMENTA)].unbind())
        names = [*self.inputs.identity, *self.inputs.own_features]
        given = dict(zip(names, branches[len(MOMENTA) :].unbind(), strict=False))
        identity = {name: given[name] for name in self.inputs.identity}
        track = _measured(branches[-len(IMPACT) :]) if self.inputs.displaced else None
        features = self._features(particle, given, track, usable.jet, filled).where(filled, 0)
        logits = self.network(PaddedJets(features.permute(2, 1, 0), counts))[0]
        scores = answers_of(logits, self.targets).where(usable.has_score[:, None], math.nan)

        outside = torch.zeros_like(counts)
        if self.has_ranges:
            kept = _totals(particle, identity, track, filled, counts)
            figures = torch.stack(jet_figures(usable.jet, kept))
            outside = ((figures < self.low) | (figures > self.high)).float().amax(0)
            if unknown is not None:
                outside = outside.maximum(unknown.float().amax((0, 2)))
        return torch.cat([scores, outside[:, None]], 1)

    def _features(
        self,
        particle: FourMomentum,
        given: dict[str, Tensor],
        track: ImpactParameters | None,
        jet: WholeJet,
        filled: Tensor,
    ) -> Tensor:
        """(features, slots, jets), scaled. The graph keeps only what leads to those that the tagger uses."""
        hardest = direction(FourMomentum(*(values[:1] for values in particle)), jet)
        kinematic = kinematic_features(particle, jet, hardest)
        available = kinematic._asdict()
        if track is not None:
            available |= dict(
                zip(DISPLACEMENT, displacement_features(track, kinematic.delta_phi), strict=True)
            )
        if self.inputs.has_prongs:
            available |= _prong_features(particle, kinematic.delta_eta, kinematic.delta_phi, filled)._asdict()
        available |= given
        chosen = [available[name] for name in self.inputs.features]
        features = torch.stack([each if each.dim() == 2 else each.expand_as(particle.px) for each in chosen])
        return (features - self.centre) * self.factor


def _prong_features(particle: FourMomentum, eta: Tensor, phi: Tensor, filled: Tensor) -> ProngFeatures:
    pt_squared = particle.px * particle.px + particle.py * particle.py
    nearest = squared_angle(eta, phi, eta[:1], phi[:1])
    angles = []
    kts = []
    for _ in range(FURTHER_PRONGS):
        squared_kt, prong = (pt_squared * nearest).where(filled, 0).max(0, keepdim=True)
        nearest = nearest.minimum(squared_angle(eta, phi, eta.gather(0, prong), phi.gather(0, prong)))
        angles.append(prong_angle_feature(nearest))
        kts.append(prong_kt_feature(squared_kt).expand_as(eta))
    return ProngFeatures(*angles, *kts)


def _measured(branches: Tensor) -> ImpactParameters:
    """The IMPACT branches, with 0 for what was not measured."""
    pairs = []
    for value, error in (branches[:2].unbind(), branches[2:].unbind()):
        measured = (value.abs() < MAX_VALUE) & (error > 0) & (error < MAX_VALUE)
        pairs += [value.where(measured, 0), error.where(measured, 0)]
    return ImpactParameters(*pairs)


def _totals(
    particle: FourMomentum,
    identity: dict[str, Tensor],
    track: ImpactParameters | None,
    filled: Tensor,
    counts: Tensor,
) -> KeptParticles:
    def total(values: Tensor) -> Tensor:
        return values.where(filled, 0).sum(0)

    charged = counts
    least_d0_error = least_dz = torch.full_like(counts, MAX_VALUE)
    if track is not None:
        least_d0_error = track.d0_error.where(filled & (track.d0_error > 0), MAX_VALUE).amin(0)
        least_dz = track.dz.abs().where(filled & (track.dz_error > 0), MAX_VALUE).amin(0)
        if "charge" in identity:
            charged = total(identity["charge"].abs())
    sizes = [values.abs() for values in identity.values()]
    before = FourMomentum(*(torch.cat([torch.zeros_like(each[:1]), each])[:-1] for each in particle))
    return KeptParticles(
        number=counts,
        copies=total(is_copy(particle, before)),
        energy=total(particle.energy),
        momentum=total(momentum_size(particle)),
        identity=total(sum(sizes[1:], sizes[0])) if sizes else torch.zeros_like(counts),
        charged=charged,
        least_d0_error=least_d0_error,
        least_dz=least_dz,
    )


class StandaloneBatchCheck(nn.Module):
    """Particles (jets, n, branches) → (1,): 1 if these jets, as a whole, are outside `ranges`."""

    def __init__(self, inputs: TaggerInputs, ranges: Ranges) -> None:
        super().__init__()
        self.inputs = inputs
        self.ranges = ranges

    def forward(self, particles: Tensor) -> Tensor:
        faults = [
            refuses_batch(name, values, self.ranges[name], torch.sum).float()
            for name, values in zip(BATCH_RULES, self.figures(particles).unbind(), strict=True)
            if name in self.ranges
        ]
        return torch.stack(faults).amax(0, keepdim=True)

    def figures(self, particles: Tensor) -> Tensor:
        """(BATCH_RULES, jets)."""
        particles, _ = _encoded(particles, self.inputs)
        particle, pt_squared, jet, has_score = usable_particles(particles, self.inputs)
        axis = FourMomentum(jet.px[:, None], jet.py[:, None], jet.pz[:, None], jet.mass[:, None])
        along = particle.px * axis.px + particle.py * axis.py + particle.pz * axis.pz
        apart = (momentum_size(particle) * momentum_size(axis) - along) / pt_squared.sqrt()
        radii = (2 * apart.where(pt_squared > 0, 0).amax(1) / transverse_momentum(jet)).clamp_min(0).sqrt()
        softest = pt_squared.where(pt_squared > 0, MAX_VALUE**2).amin(1).sqrt()
        low, high = self.ranges["pt"]
        jet_pt = transverse_momentum(jet)
        softest = softest.where((jet_pt >= low) & (jet_pt <= high), math.nan)
        prompt = torch.full_like(radii, math.nan)
        if self.inputs.displaced:
            most = min(self.inputs.particles, LEADING_PARTICLES)
            hardest, places = pt_squared.topk(torch.sym_min(most, particles.shape[1]))
            leading = particles.gather(1, places[..., None].expand(-1, -1, particles.shape[2]))
            prompt = _prompt_share(leading.permute(2, 1, 0).where(hardest.T > 0, 0))
        return torch.stack([radii, softest, prompt]).where(has_score, math.nan)


def _prompt_share(branches: Tensor) -> Tensor:
    """(jets,), from (branches, slots, jets) that are 0 in empty slots."""
    d0, d0_error, dz, dz_error = _measured(branches[-len(IMPACT) :])
    is_track = d0_error > 0
    is_prompt = is_track & (d0.abs() <= PROMPT_SIGMAS * d0_error) & (dz.abs() <= PROMPT_SIGMAS * dz_error)
    return is_prompt.float().sum(0) / is_track.float().sum(0)
