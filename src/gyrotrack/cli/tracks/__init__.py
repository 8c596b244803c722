"""`gyrotrack tracks ...`"""

from gyrotrack.cli.tracks.commands import app

__all__ = ["app"]
