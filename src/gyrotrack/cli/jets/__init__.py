"""`gyrotrack jets ...`"""

from gyrotrack.cli.jets.commands import app

__all__ = ["app"]
