"""Balanced random batches from a sample of any size, through a buffer of fixed size."""

import numpy as np
import torch

from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.training.sample import TRAINING
from gyrotrack.jets.training.training_set import TrainingSet, scaled_targets

BUFFER_BYTES = 512 << 20  # holds 300,000 jets of each of two classes, at the paper's sizes
PIECES = 256  # stretches of a class's jets that make up its share of the buffer, when not all of them fit
PASSES = 2  # how often the buffer's jets are drawn, on average, before others take their place


class ShuffleBuffer:
    """`draw` fills `labels` (batch,), and `rows` (batch,) with indices into `jets`, `mass_gev` and `targets`.

    A jet is drawn in proportion to the size of its weight, which gives steadier gradients than weighting the loss
    would. Only if some weights are negative are there `loss_weights` (batch,), to carry their signs.

    All of these tensors stay in place, since a CUDA graph holds on to their addresses.
    """

    def __init__(self, jets: TrainingSet, batch: int, seed: int, device: torch.device) -> None:
        self._sample = sample = jets.sample
        self._classes = classes = jets.classes
        self._seed = seed
        self._scalings = jets.targets
        shape = (sample.inputs.particles, len(sample.inputs.features))
        jet_bytes = np.float32().itemsize * shape[0] * shape[1]
        self._piece_jets = max(1, BUFFER_BYTES // (jet_bytes * len(classes) * PIECES))
        capacity = self._piece_jets * PIECES  # for each class
        self._stored = jets.sizes(TRAINING)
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
        self.targets = torch.empty(total, len(jets.targets), device=device)
        self.rows = torch.empty_like(self._places)
        self.labels = torch.empty_like(self._places)
        self.loss_weights = None
        self._weights = None
        if sample.truth.is_weighted:
            self._weights = np.split(jets.weights(TRAINING), np.cumsum(self._stored)[:-1])
            self._cumulative = torch.empty(total, dtype=torch.float64, device=device)
            self._signs = torch.empty(total, device=device)
            if (jets.weights(TRAINING) < 0).any():
                self.loss_weights = torch.empty(batch, device=device)

    def draw(self, step: int, generator: torch.Generator) -> None:
        """The classes take turns, within a batch and from one to the next."""
        filling = step // self._steps_per_filling if self._held != self._stored else 0
        if filling != self._filling:
            self._fill(filling)
        torch.remainder(self._places + step * len(self._places), len(self._classes), out=self.labels)
        if self._weights is None:
            self.rows.random_(generator=generator)
            self.rows.remainder_(self._sizes[self.labels])
            self.rows.add_(self._starts[self.labels])
            return
        uniform = torch.empty_like(self.rows, dtype=torch.float64).uniform_(generator=generator)
        torch.searchsorted(self._cumulative, self.labels + 1 - uniform, out=self.rows)
        if self.loss_weights is not None:
            self.loss_weights.copy_(self._signs[self.rows])

    def _fill(self, filling: int) -> None:
        """Which jets come in depends on the seed and `filling` alone, so a resumed run draws the same batches."""
        rng = np.random.default_rng([self._seed, filling])
        filled = 0
        for label, (name, stored) in enumerate(zip(self._classes, self._stored, strict=True)):
            starts = np.arange(0, stored, self._piece_jets)
            if self._held[label] < stored:
                starts = np.sort(rng.choice(starts, PIECES, replace=False))
                starts = starts.clip(max=stored - self._piece_jets)
            pieces = [slice(start, min(start + self._piece_jets, stored)) for start in starts.tolist()]
            room = slice(filled, filled + self._held[label])
            rows = np.r_[*pieces]
            facts = self._sample.facts(name, TRAINING)
            self.mass_gev[room] = torch.from_numpy(facts.mass_gev[rows])
            self.targets[room] = torch.from_numpy(scaled_targets(facts.targets[rows], self._scalings))
            if self._weights is not None:
                self._weigh(label, room, self._weights[label], rows)
            for piece in pieces:
                jets = self._sample.read(name, TRAINING, piece.start, piece.stop)
                self.jets.features[filled : filled + len(jets)] = jets.features
                self.jets.counts[filled : filled + len(jets)] = jets.counts
                filled += len(jets)
        self._filling = filling

    def _weigh(self, label: int, room: slice, weights: np.ndarray, rows: np.ndarray) -> None:
        """Class c shares out the interval from c to c + 1. Its signs are scaled so that their mean in a batch is 1."""
        cumulative = (np.abs(weights[rows]) + np.finfo(float).tiny).cumsum()
        self._cumulative[room] = torch.from_numpy(label + cumulative / cumulative[-1])
        self._signs[room] = torch.from_numpy(np.sign(weights[rows]) * np.abs(weights).sum() / weights.sum())
