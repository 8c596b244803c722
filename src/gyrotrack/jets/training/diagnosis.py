"""What a training has to say of its jets and of its result."""

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import Progress
from gyrotrack.jets.analysis.metrics import Figures
from gyrotrack.jets.settings import TaggerSchedule
from gyrotrack.jets.tagger import TaggerCard
from gyrotrack.jets.training.sample import TEST, TRAINING
from gyrotrack.jets.training.seeds import least_useful_auc
from gyrotrack.jets.training.training_set import TrainingSet

SEPARATING_AUC = 0.6  # of a spectrum alone; our simulated classes, all cut to one range of pT, stay below it
MIN_EXPLAINED = (
    0.05  # of a target's variance; below this the resolution is within 3% of always answering the mean
)
FEW_STEPS = 100  # with the default preset, a signal as clear as H→4q has not been learned much before this
FEW_JETS = 200  # of a class: below this, the test cannot tell a weak tagger from chance


def warn_of_spectra(jets: TrainingSet, progress: Progress) -> None:
    """A difference in pT usually comes from how the samples were made. One in mass is usually the signal."""
    aucs = jets.spectrum_aucs
    if not aucs:
        return
    if aucs["pt"] >= _separating_auc(jets):
        progress.say(
            f"warning: the pT spectra of {', '.join(jets.classes)} alone separate them, with an AUC of "
            f"{aucs['pt']:.3f}, and the tagger will learn that; --reweight pt (reweight='pt') makes them alike"
        )
    if aucs["mass"] >= _separating_auc(jets) and not jets.sample.truth.reweight:
        progress.say(
            f"the jet mass alone tells {', '.join(jets.classes)} apart with an AUC of {aucs['mass']:.3f}"
        )


def _separating_auc(jets: TrainingSet) -> float:
    labels, facts = jets.typical
    return max(SEPARATING_AUC, least_useful_auc(labels[1::2], facts.weight[1::2]))


def refuse_useless(auc: float, jets: TrainingSet, schedule: TaggerSchedule, progress: Progress) -> None:
    """For a tagger that is no better than chance.

    That is no failure where the weights have removed all that the classes differed in, as in a closure test.
    """
    least = least_useful_auc(jets.labels(TEST), jets.weights(TEST))
    found = (
        f"the tagger is no better than chance: its AUC on {sum(jets.sizes(TEST)):,} test jets is {auc:.3f}, "
        f"below {least:.3f}"
    )
    if max(jets.spectrum_aucs.values()) < _separating_auc(jets) <= jets.unweighted_spectrum_auc():
        progress.say(f"warning: {found}; it finds no difference but the spectra that the weights made alike")
        return

    causes = ["check that the labels belong to these jets, and that the classes differ in their particles"]
    if schedule.steps < FEW_STEPS:
        causes.insert(0, f"{schedule.steps} steps are too few")
    if (fewest := min(jets.sizes(TRAINING))) < FEW_JETS:
        causes.append(f"a class has only {fewest} training jets")
    if schedule.learning_rate > TaggerSchedule().learning_rate:
        causes.append(f"the learning rate of {schedule.learning_rate:g} may be too high")
    if schedule.decorrelate:
        causes.append("the classes may differ in nothing but their mass")
    raise GyrotrackError(f"{found}; {'; '.join(causes)}. --force (force=True) keeps it anyway")


def refuse_over_budget(card: TaggerCard) -> None:
    cost = card.training.get("bit_operations", 0)
    if cost > card.architecture.bit_operations:
        raise GyrotrackError(
            f"the tagger still takes {cost:,} bit operations, and its budget is {card.architecture.bit_operations:,}; "
            "train for more steps, or with a smaller geometry or fewer particles"
        )


def refuse_useless_targets(figures: Figures, jets: TrainingSet) -> None:
    for name in jets.targets:
        explained = figures[f"{name}_explained"] or 0
        if explained < MIN_EXPLAINED:
            raise GyrotrackError(
                f"the estimate of {name} is no better than its mean: it explains {explained:.0%} of its variance on "
                "the test jets; check that the particles show it, that a missing value is not written as a number, "
                "and that there were enough steps. --force (force=True) keeps it anyway"
            )
