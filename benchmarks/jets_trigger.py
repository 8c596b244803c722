"""The trigger network against a Deep Sets and a JEDI-linear, at the same numbers of bit operations.

The peers are written here in the same trainable fixed point, so all three share the features, the learned bits, the
pruning, the count of operations and the schedule. Each has two sizes to choose from, on validation jets.
"""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from gyrotrack.jets import TaggerSettings, export_hls, train_tagger
from gyrotrack.jets.networks.models import NETWORKS
from gyrotrack.jets.trigger.fixed_point import FixedLinear, NumberFormat, Wires
from gyrotrack.jets.trigger.network import FixedMLP, FixedPointNetwork


class DeepSets(FixedPointNetwork):
    """`layers` on each particle, their mean, and the same head as ours (Zaheer et al. 2017)."""

    def __init__(self, settings, inputs, classes, copies=1):
        super().__init__(settings, inputs, copies)
        self.width = sum(self.product.signature.dimensions)
        self.encoder = FixedMLP(copies, [self.features, *[self.width] * settings.layers])
        self.pooled_format = NumberFormat(copies, self.width)
        self.head = FixedMLP(copies, [self.width, settings.head_width, settings.head_width])
        self.output = FixedLinear(copies, settings.head_width, classes, gain=1)

    def particle_layers(self, arithmetic, features, filled):
        return self.encoder(arithmetic, features)

    def circuit(self, arithmetic, features, filled):
        vectors = self.particle_layers(arithmetic, features, filled)
        pooled = arithmetic.narrow(self.pooled_format, arithmetic.mean(arithmetic.mask(vectors, filled)))
        return arithmetic.linear(self.output, self.head(arithmetic, pooled))


class JediLinear(DeepSets):
    """Each particle's own term plus one from the mean of all, and then another layer (arXiv:2508.15468)."""

    def __init__(self, settings, inputs, classes, copies=1):
        super().__init__(settings, inputs, classes, copies)
        self.context_format = NumberFormat(copies, self.width)
        self.own, self.shared, self.after = (FixedMLP(copies, [self.width] * 2) for _ in range(3))
        self.sum_format = NumberFormat(copies, self.width)

    def particle_layers(self, arithmetic, features, filled):
        vectors = self.encoder(arithmetic, features)
        context = arithmetic.narrow(self.context_format, arithmetic.mean(arithmetic.mask(vectors, filled)))
        total = Wires(self.own(arithmetic, vectors).values + self.shared(arithmetic, context).values)
        return self.after(arithmetic, arithmetic.narrow(self.sum_format, total))


NETWORKS.update({"deep-sets": DeepSets, "jedi-linear": JediLinear})


CLASSES = ["QCD", "H4q", "Tbqq"]
SIZES = {  # the geometry, which for the peers is only a width, and the layers
    "trigger": [("R6xR6", 1), ("R10", 2)],
    "deep-sets": [("R8", 2), ("R16", 2)],
    "jedi-linear": [("R8", 1), ("R16", 1)],
}
RATES = (0.02,)
BUDGET = 20_000  # the peers'; ours gets half
TUNING_STEPS = 1000
STEPS = 2000
SEEDS = 1
HEADER = ["Network", "Size", "Rate", "Bit operations", "Validation loss", "AUC", "Accuracy"]


def trained(file, network, size, rate, budget, steps=STEPS, seeds=SEEDS):
    geometry, layers = size
    settings = TaggerSettings.choose("trigger", geometry=geometry, budget=budget, steps=steps, seeds=seeds)
    settings = replace(
        settings,
        architecture=replace(settings.architecture, network=network, layers=layers),
        schedule=replace(settings.schedule, learning_rate=rate),
    )
    return train_tagger(file, CLASSES, settings, force=True, threads=1)


def _loss(tagger):
    return min(tagger.card.training["validation_loss_by_seed"])


def row(tagger):
    architecture, record = tagger.card.architecture, tagger.card.training
    return (
        architecture.network,
        f"{architecture.geometry}, {architecture.layers}",
        f"{record['schedule']['learning_rate']:g}",
        f"{record['bit_operations']:,}" if architecture.bit_operations else "Floats",
        f"{_loss(tagger):.4f}",
        f"{record['test']['auc']:.4f}",
        f"{record['test']['balanced_accuracy']:.4f}",
    )


def rows(file):
    for network, sizes in SIZES.items():
        budget = BUDGET // 2 if network == "trigger" else BUDGET
        choices = list(product(sizes, RATES))
        losses = [_loss(trained(file, network, *choice, budget, TUNING_STEPS, seeds=1)) for choice in choices]
        best = choices[losses.index(min(losses))]
        for each in (budget, BUDGET, 0) if network == "trigger" else (budget,):
            yield row(trained(file, network, *best, each))


def firmware(file):
    """A network with a flat and a hyperbolic factor, and its project's C simulation."""
    tagger = trained(file, "trigger", ("R4xH4", 1), RATES[0], BUDGET, TUNING_STEPS)
    with TemporaryDirectory() as scratch:
        figures = export_hls(tagger, Path(scratch, "project"), simulate=file)
    yield *map("{:,}".format, figures.values()), f"{tagger.card.training['test']['auc']:.4f}"
