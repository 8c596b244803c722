"""`features.ProngFeatures` for a block of jets, one in each lane. `export/standalone.py` does the same with tensors."""

from gyrotrack.jets import features as formulas
from gyrotrack.jets.features import FURTHER_PRONGS, MAX_VALUE
from gyrotrack.kernels.lanes import Lanes, broadcast, if_positive, lift, rows
from gyrotrack.kernels.launch import Array, kernel

# The rows that each slot has in the scratch array. The first three are given, and the features follow the last.
ETA = 0
PHI = 1
PT_SQUARED = 2
NEAREST = 3  # the squared angle to the nearest prong so far
FEATURES = 4
PRONG_ROWS = FEATURES + len(formulas.PRONGS)

_squared_angle = lift(formulas.squared_angle)
_angle_feature = lift(formulas.prong_angle_feature)
_kt_feature = lift(formulas.prong_kt_feature)
_least = lift(lambda first, second: first.clamp_max(second))
_where_higher = lift(lambda new, old, chosen, other: chosen.where(new > old, other))


@kernel
def fill_prongs(scratch: Array, count: Lanes) -> None:
    """`scratch` is (slots, PRONG_ROWS, 64). Each pass takes in one prong, and finds the next."""
    if len(scratch) == 0:
        return
    eta, phi = rows(scratch[0])[ETA], rows(scratch[0])[PHI]
    kt_feature = broadcast(0)
    for prong in range(FURTHER_PRONGS + 1):
        next_eta, next_phi = eta, phi
        highest = broadcast(0)
        for slot in range(len(scratch)):
            own = rows(scratch[slot])
            before = own[NEAREST] if prong else broadcast(MAX_VALUE)
            nearest = _least(_squared_angle(own[ETA], own[PHI], eta, phi), before)
            own[NEAREST] = nearest
            if prong:
                own[FEATURES + prong - 1] = _angle_feature(nearest)
                own[FEATURES + FURTHER_PRONGS + prong - 1] = kt_feature
            squared_kt = if_positive(count - slot, own[PT_SQUARED] * nearest)
            next_eta = _where_higher(squared_kt, highest, own[ETA], next_eta)
            next_phi = _where_higher(squared_kt, highest, own[PHI], next_phi)
            highest = _where_higher(squared_kt, highest, squared_kt, highest)
        eta, phi = next_eta, next_phi
        kt_feature = _kt_feature(highest)
