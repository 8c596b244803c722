"""The track fit. `COLUMNS` names the columns of its table, and gives their types."""

from gyrotrack.tracking.fit.fitter import COLUMNS

__all__ = ["COLUMNS"]
