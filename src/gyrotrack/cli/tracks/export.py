"""`gyrotrack tracks export`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say
from gyrotrack.cli.options import Overwrite


def export(
    model: Annotated[str, typer.Argument(help="A shipped tracker's name, or a model folder.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="A folder.")],
    cpu: Annotated[
        str,
        typer.Option(
            help="What it is to run on: native, x86-64-v2, x86-64-v3 (AVX2) or x86-64-v4 (AVX-512)."
        ),
    ] = "native",
    overwrite: Overwrite = False,
) -> None:
    """Write a tracker as a shared library and a C header, which find and fit without Python."""
    from gyrotrack.tracking.export.jobs import HEADER, LIBRARY, export_tracker

    export_tracker(model, output, cpu=cpu, overwrite=overwrite, progress=Bars())
    say(f"wrote {output / HEADER} and {output / LIBRARY}")
