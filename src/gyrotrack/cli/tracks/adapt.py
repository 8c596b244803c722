"""`gyrotrack tracks adapt`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say
from gyrotrack.cli.options import Device, Overwrite, Seed, Threads, TrackerModel, grouped
from gyrotrack.io.names import AS_GIVEN, Names


@grouped
def adapt(
    data: Annotated[
        list[Path], typer.Argument(help="Two or more events. Their labels, if any, are not read.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the model.")],
    model: TrackerModel = "accurate",
    field: Annotated[
        float | None, typer.Option(help="The central field along z in tesla, if it changed.")
    ] = None,
    modules: Annotated[
        str, typer.Option(help="Align each module, which these columns name, with commas.")
    ] = "",
    train: Annotated[
        bool, typer.Option(help="Train the search too. Without, only align and calibrate.")
    ] = True,
    loosenings: Annotated[
        int, typer.Option(min=0, max=3, help="How often it may trade speed for tracks.")
    ] = 2,
    names: Names = AS_GIVEN,
    seed: Seed = 0,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
    force: Annotated[
        bool, typer.Option("--force", help="Write the model even if it still does not suit.")
    ] = False,
) -> None:
    """Improve a tracker on your unlabelled events. After a kill, the same command carries on."""
    from gyrotrack.tracking.adaptation.adapt import adapt_tracker

    tracker = adapt_tracker(
        data,
        output,
        model,
        field_tesla=field,
        modules=modules,
        train=train,
        loosenings=loosenings,
        names=names,
        seed=seed,
        device=device,
        threads=threads,
        overwrite=overwrite,
        force=force,
        progress=Bars(),
    )
    kept = tracker.card.training["adaptations"][-1]["kept"]
    if kept:
        say(f"{output}: model written, after {', '.join(kept)}")
    else:
        say(f"{output}: model written, with its errors calibrated; no other step improved on {model}")
