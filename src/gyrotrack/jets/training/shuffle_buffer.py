"""Balanced random batches from a sample of any size, through a buffer of fixed size."""

from collections.abc import Sequence

import numpy as np
import torch

from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.training.sample import TRAINING, JetSample

BUFFER_BYTES = 512 << 20  # holds 300,000 jets of each of two classes, at the paper's sizes
PIECES = 256  # stretches of a class's jets that make up its share of the buffer, when not all of them fit
PASSES = 2  # how often the buffer's jets are drawn, on average, before others take their place


class ShuffleBuffer:
    """`draw` fills `labels` (batch,), and `rows` (batch,) with indices into `jets` and `mass_gev`.

    All of these stay in place, since a CUDA graph holds on to their addresses.
    """

    def __init__(
        self, sample: JetSample, classes: Sequence[str], batch: int, seed: int, device: torch.device
    ) -> None:
        self._sample = sample
        self._classes = classes
        self._seed = seed
        shape = (sample.inputs.particles, len(sample.inputs.features))
        jet_bytes = np.float32().itemsize * shape[0] * shape[1]
        self._piece_jets = max(1, BUFFER_BYTES // (jet_bytes * len(classes) * PIECES))
        capacity = self._piece_jets * PIECES  # for each class
        self._stored = [sample.sizes[name][TRAINING] for name in classes]
        self._held = [min(size, capacity) for size in self._stored]
        self._steps_per_filling = max(1, PASSES * capacity * len(classes) // batch)
        self._filling = -1
        self._sizes = torch.tensor(self._held, device=device)
        self._starts = self._sizes.cumsum(0) - self._sizes
        self._places = torch.arange(batch, device=device)

        total = sum(self._held)
        counts = torch.empty(total, dtype=torch.int32, device=device)
        self.jets = PaddedJets(torch.empty(total, *shape, device=device), counts)
        self.mass_gev = torch.empty(total, device=device)
        self.rows = torch.empty_like(self._places)
        self.labels = torch.empty_like(self._places)

    def draw(self, step: int, generator: torch.Generator) -> None:
        """The classes take turns, within a batch and from one to the next."""
        filling = step // self._steps_per_filling if self._held != self._stored else 0
        if filling != self._filling:
            self._fill(filling)
        torch.remainder(self._places + step * len(self._places), len(self._classes), out=self.labels)
        self.rows.random_(generator=generator)
        self.rows.remainder_(self._sizes[self.labels])
        self.rows.add_(self._starts[self.labels])

    def _fill(self, filling: int) -> None:
        """Which jets come in depends on the seed and `filling` alone, so a resumed run draws the same batches."""
        rng = np.random.default_rng([self._seed, filling])
        filled = 0
        for name, stored, held in zip(self._classes, self._stored, self._held, strict=True):
            facts = self._sample.facts(name, TRAINING)
            starts = np.arange(0, stored, self._piece_jets)
            if held < stored:
                starts = np.sort(rng.choice(starts, PIECES, replace=False))
                starts = starts.clip(max=stored - self._piece_jets)
            for start in starts.tolist():
                stop = min(start + self._piece_jets, stored)
                piece = self._sample.read(name, TRAINING, start, stop)
                room = slice(filled, filled + len(piece))
                self.jets.features[room] = piece.features
                self.jets.counts[room] = piece.counts
                self.mass_gev[room] = torch.from_numpy(facts.mass_gev[start:stop].copy())
                filled += len(piece)
        self._filling = filling
