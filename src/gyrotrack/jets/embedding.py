"""Where a tagger puts particles, in the tangent space at the origin."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from gyrotrack.io.jetclass import JetSource
from gyrotrack.jets.features import PARTICLE_ID, Inputs, Scaling
from gyrotrack.jets.labelled import first_jets
from gyrotrack.jets.tagger import Tagger

PARTICLE_TYPES = [name for name in PARTICLE_ID if name != "charge"]


@dataclass(frozen=True)
class Embedding:
    """`coordinates` (particles, d), `log_pt` (particles,), and a mask (particles,) for each known type."""

    coordinates: np.ndarray
    log_pt: np.ndarray
    types: dict[str, np.ndarray]


def embed_particles(tagger: Tagger, sources: Sequence[JetSource], jets: int) -> Embedding:
    """The particles of the first `jets` jets of each of the tagger's classes."""
    own = tagger.card.inputs
    inputs = Inputs(
        particles=own.particles, features=own.features | {"log_pt": own.features.get("log_pt", Scaling())}
    )
    batches = [
        clouds.features[torch.arange(clouds.features.shape[1]) < clouds.counts[:, None]]
        for _, clouds in first_jets(sources, tagger.classes, inputs, jets)
    ]
    features = torch.cat([torch.empty(0, len(inputs.features)), *batches])
    centre, factor = inputs.scaling.T
    raw = dict(zip(inputs.features, (features.numpy() / factor + centre).T, strict=True))
    coordinates = tagger.network.embed(features[None, :, : len(own.features)])[0, 0].numpy()
    return Embedding(
        coordinates, raw["log_pt"], {name: raw[name] > 0.5 for name in PARTICLE_TYPES if name in raw}
    )
