"""A tagger as one torch module, from raw particles to scores: what is exported."""

import torch
from torch import Tensor, nn

from gyrotrack.jets.features import (
    IMPACT,
    MAX_VALUE,
    MIN_MOMENTUM,
    MOMENTA,
    PaddedJets,
    displacement,
    kinematics,
    log_angle,
    whole_jet,
)
from gyrotrack.jets.tagger import Tagger


class Standalone(nn.Module):
    """Particles (jets, n, branches), in any order and padded with zeros → scores (jets, classes).

    Inside, tensors end in (slots, jets), since onnxruntime is slow along short axes.
    """

    def __init__(self, tagger: Tagger) -> None:
        super().__init__()
        inputs, self.network = tagger.card.inputs, tagger.network
        self.limit, self.picks = inputs.particles, inputs.picks
        self.centre, self.factor = (
            nn.Buffer(torch.tensor(column)[:, None, None]) for column in inputs.scaling.T
        )

    def forward(self, particles: Tensor) -> Tensor:
        jets, slots, width = particles.shape
        values = particles.reshape(-1, width).T.unflatten(1, (jets, slots))
        hardness = values[0] * values[0] + values[1] * values[1]
        sizes = values.abs().flatten(1)  # a maximum may skip NaN, which a sum does not
        sound = ((sizes.amax(0) < MAX_VALUE) & (sizes.sum(0) >= 0)).view(jets, slots)
        usable = sound & (hardness > MIN_MOMENTUM**2) & (values[3] > MIN_MOMENTUM)
        total = values[: len(MOMENTA)].where(usable, 0).double().sum(2)
        squares, found = total * total, usable.float().sum(1)
        mass = (squares[3] - squares[:3].sum(0)).clamp_min(0).sqrt().float()
        counts = found.clamp_max(self.limit) * (squares[0] + squares[1] > MIN_MOMENTUM**2)

        order = hardness.where(usable, -1).topk(torch.sym_min(self.limit, slots)).indices
        rows = (order + slots * torch.arange(jets)[:, None]).T
        filled = torch.arange(rows.shape[0])[:, None] < counts
        branches = (
            particles.reshape(-1, width).index_select(0, rows.flatten()).T.unflatten(1, filled.shape).unbind()
        )

        derived = kinematics(*branches[: len(MOMENTA)], *total[:3].float().unbind())
        (eta, phi), (d0, d0_error, dz, dz_error) = derived[2:4], branches[-len(IMPACT) :]
        available = [
            *derived,
            *(each.expand_as(eta) for each in whole_jet(mass, found)),
            log_angle(eta, phi, eta[:1], phi[:1]),
            *displacement(d0, d0_error, dz, dz_error, phi),  # the graph keeps only what is picked
            *branches[len(MOMENTA) :],
        ]
        features = (torch.stack([available[pick] for pick in self.picks]) - self.centre) * self.factor
        scores = self.network(PaddedJets(features.where(filled, 0).permute(2, 1, 0), counts))[0].softmax(-1)
        return scores.where(counts[:, None] > 0, torch.nan)
