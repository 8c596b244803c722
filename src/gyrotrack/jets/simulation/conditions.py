"""Which jets a simulation makes."""

from dataclasses import dataclass

from gyrotrack.core.errors import GyrotrackError

MIN_PT_GEV = 20.0  # softer jets need the multi-parton interactions that the simulation leaves out
MAX_PT_GEV = 4000.0  # at 13 TeV there are hardly any harder ones
MIN_PT_RATIO = 1.05  # of the range's ends; few jets would fall into a narrower one
MIN_RADIUS = 0.2
MAX_RADIUS = 0.8  # particles are simulated only as far in η as such a jet reaches
MAX_PILEUP = 200.0


@dataclass(frozen=True)
class JetConditions:
    """The defaults are JetClass's (Qu, Li and Qian 2022, section 2). `pileup` is a mean number of collisions."""

    min_pt_gev: float = 500.0
    max_pt_gev: float = 1000.0
    radius: float = 0.8
    pileup: float = 0.0

    def __post_init__(self) -> None:
        if not MIN_PT_GEV <= self.min_pt_gev <= self.max_pt_gev / MIN_PT_RATIO <= MAX_PT_GEV / MIN_PT_RATIO:
            raise GyrotrackError(
                f"cannot simulate a pT from {self.min_pt_gev:g} to {self.max_pt_gev:g} GeV; give a range within "
                f"{MIN_PT_GEV:g} to {MAX_PT_GEV:g} GeV that is at least {MIN_PT_RATIO - 1:.0%} wide"
            )
        if not MIN_RADIUS <= self.radius <= MAX_RADIUS:
            raise GyrotrackError(f"the radius must be {MIN_RADIUS} to {MAX_RADIUS}, not {self.radius:g}")
        if not 0 <= self.pileup <= MAX_PILEUP:
            raise GyrotrackError(f"the pile-up must be 0 to {MAX_PILEUP:g}, not {self.pileup:g}")
