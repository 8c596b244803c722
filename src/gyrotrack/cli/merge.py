"""`gyrotrack merge`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import say


def merge(
    output: Annotated[Path, typer.Argument(help="What the shards were given as -o.")],
    force: Annotated[bool, typer.Option("--force", help="Also join shards that cannot be checked.")] = False,
) -> None:
    """Join the shards of a result into one file, and remove them."""
    from gyrotrack.batch.merge import merge_shards

    say(f"{output}: {merge_shards(output, force=force)} shards joined")
