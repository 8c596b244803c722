"""The report on jets."""

from gyrotrack.reports.jets.report import report_jets

__all__ = ["report_jets"]
