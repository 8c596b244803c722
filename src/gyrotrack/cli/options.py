"""Options that several commands share."""

from typing import Annotated

import typer

Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:N, or auto for a GPU where there is one.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Cores to use.", show_default="all that the process is allowed")
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
