"""Which models a scan trains, and which of them go on when it has a budget."""

import re
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.geometry import Signature
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.settings import TaggerSettings

# The study of Woodward et al. 2024.
FAMILIES = ("R", "H", "RxR", "HxH", "RxH", "RxS", "HxS")
DIMENSIONS = (2, 4, 8, 16, 32)

MAX_DIMENSION = 256  # the most that a budget is filled up to
FINALISTS = 4  # halving stops at this many models
MAX_HALVINGS = 3  # an eighth of the steps is the least that still ranks models


def expand(geometries: Sequence[str], dimensions: Sequence[int]) -> list[str]:
    """A family such as `RxH` at each total dimension, shared evenly; a signature such as `R2xH6` as it is."""
    if not geometries:
        raise GyrotrackError("nothing to scan; give geometries, such as R,H")
    found = []
    for geometry in geometries:
        members = _members(geometry, dimensions)
        if not members:
            raise GyrotrackError(f"{geometry} needs a dimension of at least 1 for each factor")
        found += members
    return list(dict.fromkeys(found))


def _members(geometry: str, dimensions: Sequence[int]) -> list[str]:
    if any(map(str.isdigit, geometry)):
        return [str(Signature.parse(geometry))]
    smallest = Signature.parse(re.sub("[HRShrs]", r"\g<0>1", geometry))
    kinds = [factor.kind for factor in smallest.factors]
    members = []
    for total in dimensions:
        share, extra = divmod(total, len(kinds))
        if share >= 1:
            sizes = [share + 1] * extra + [share] * (len(kinds) - extra)
            members.append("x".join(f"{kind}{size}" for kind, size in zip(kinds, sizes, strict=True)))
    return members


def count_parameters(settings: TaggerSettings) -> int:
    """Of a tagger for two classes."""
    return build_network(settings.architecture, settings.inputs, 2).size


def candidates(
    settings: TaggerSettings,
    geometries: Sequence[str],
    dimensions: Sequence[int] | None,
    jet_geometries: Sequence[str | None],
    budget: int | None,
) -> list[TaggerSettings]:
    """Each geometry with each jet geometry. A budget without `dimensions` adds each family's largest that fits.

    A fixed-point network's budget is in bit operations. Every size is then trained down to it.
    """
    if budget is not None and settings.architecture.bit_operations:
        settings = replace(settings, architecture=replace(settings.architecture, bit_operations=budget))
        budget = None
    names = expand(geometries, dimensions or DIMENSIONS)
    found = [settings.on(name, jet) for jet in jet_geometries for name in names]
    if budget is not None:
        fewest = min(map(count_parameters, found))
        if not dimensions:
            for jet in jet_geometries:
                for geometry in geometries:
                    found += _largest(settings, geometry, jet, budget)
        found = [each for each in found if count_parameters(each) <= budget]
        if not found:
            raise GyrotrackError(f"the budget is {budget}, and the smallest model has {fewest} parameters")
    return list({each.architecture: each for each in found}.values())


def _largest(settings: TaggerSettings, family: str, jet: str | None, budget: int) -> list[TaggerSettings]:
    """The family's largest member within the budget, if it has one."""
    members = [settings.on(name, jet) for name in _members(family, range(1, MAX_DIMENSION + 1))]
    fitting = members[: bisect_right(members, budget, key=count_parameters)]
    return fitting[-1:]


def flat_twin(settings: TaggerSettings) -> TaggerSettings:
    """The same layers with every factor flat. It lacks only the curvatures, one parameter for each."""

    def flattened(geometry: str) -> str:
        return str(Signature.parse(geometry).flattened) if geometry else ""

    return settings.on(
        flattened(settings.architecture.geometry), flattened(settings.architecture.jet_geometry)
    )


def halvings(models: int) -> int:
    """How many rounds come before the final."""
    rounds = 0
    while rounds < MAX_HALVINGS and models > FINALISTS * 2**rounds:
        rounds += 1
    return rounds


def on_pareto_front(costs: np.ndarray) -> np.ndarray:
    """(models,): whether no other is as low in all `costs` (models, k), and lower in one."""
    excess = costs - costs[:, None]  # [i, j]: model j's costs less model i's
    dominated = (excess.max(2) <= 0) & (excess.min(2) < 0)
    return ~dominated.any(1)


def better_half(accuracy: Sequence[float], size: Sequence[int]) -> list[int]:
    """The Pareto front of accuracy against size first, then that of the rest, and so on; each by accuracy."""
    costs = np.c_[np.negative(accuracy), size]
    ranked: list[int] = []
    left = np.argsort(costs[:, 0], kind="stable")
    while len(left):
        front = on_pareto_front(costs[left])
        ranked += left[front].tolist()
        left = left[~front]
    return sorted(ranked[: (len(ranked) + 1) // 2])
