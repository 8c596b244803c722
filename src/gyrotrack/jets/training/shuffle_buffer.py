"""Balanced random batches from a sample of any size, through a window of fixed size."""

from collections.abc import Sequence

import numpy as np
import torch

from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.training.sample import TRAINING, Sample

WINDOW_BYTES = 512 << 20  # holds 300,000 jets of each of two classes, at the paper's sizes
PIECES = 256  # stretches of a class's jets that make up its share of a window, when it does not fit
PASSES = 2  # how often a window's jets are drawn, on average, before it moves


class Window:
    """`draw` fills `labels` (batch,), and `rows` with indices into `clouds` and `mass_gev`. All stay in place."""

    def __init__(
        self, sample: Sample, classes: Sequence[str], batch: int, seed: int, device: torch.device
    ) -> None:
        self.sample, self.classes, self.seed, self.loaded = sample, classes, seed, -1
        shape = sample.inputs.particles, len(sample.inputs.features)
        self.piece = max(1, WINDOW_BYTES // (4 * shape[0] * shape[1] * len(classes) * PIECES))
        self.stored = [sample.sizes[name][TRAINING] for name in classes]
        self.held = [min(size, self.piece * PIECES) for size in self.stored]
        self.steps = max(1, PASSES * self.piece * PIECES * len(classes) // batch)
        self.sizes = torch.tensor(self.held, device=device)
        self.starts = self.sizes.cumsum(0) - self.sizes
        counts = torch.empty(sum(self.held), dtype=torch.int32, device=device)
        self.clouds = PaddedJets(torch.empty(len(counts), *shape, device=device), counts)
        self.mass_gev = torch.empty(len(counts), device=device)
        self.places = torch.arange(batch, device=device)
        self.rows, self.labels = torch.empty_like(self.places), torch.empty_like(self.places)

    def draw(self, step: int, generator: torch.Generator) -> None:
        """The classes take turns, within a batch and from one to the next."""
        position = step // self.steps if self.held != self.stored else 0
        if position != self.loaded:
            self._load(position)
        torch.remainder(self.places + step * len(self.places), len(self.classes), out=self.labels)
        self.rows.random_(generator=generator).remainder_(self.sizes[self.labels]).add_(
            self.starts[self.labels]
        )

    def _load(self, position: int) -> None:
        rng, at = np.random.default_rng([self.seed, position]), 0
        for name, stored, held in zip(self.classes, self.stored, self.held, strict=True):
            starts = np.arange(0, stored, self.piece)
            if held < stored:
                starts = np.sort(rng.choice(starts, PIECES, replace=False)).clip(max=stored - self.piece)
            for start in starts.tolist():
                piece = self.sample.records(name, TRAINING, start, min(start + self.piece, stored))
                held_as = {
                    "features": self.clouds.features,
                    "count": self.clouds.counts,
                    "mass_gev": self.mass_gev,
                }
                for field, tensor in held_as.items():
                    tensor[at : at + len(piece)] = torch.from_numpy(piece[field])
                at += len(piece)
        self.loaded = position
