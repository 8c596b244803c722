"""`gyrotrack merge`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import say


def merge(output: Annotated[Path, typer.Argument(help="What the shards were given as -o.")]) -> None:
    """Join the shards of a result into one file, and remove them."""
    from gyrotrack.batch.merge import merge_shards

    say(f"{output}: {merge_shards(output)} shards joined")
