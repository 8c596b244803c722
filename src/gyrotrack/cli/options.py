"""Options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from gyrotrack.batch.execution import Execution
from gyrotrack.io.names import Names

Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N. auto means the CPU.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Cores to use.", show_default="all that the process is allowed")
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Processes = Annotated[int, typer.Option(min=1, help="Train on this many processes, or as many GPUs.")]
Force = Annotated[bool, typer.Option("--force", help="Also answer for events that the model does not suit.")]
Unchecked = Annotated[
    bool, typer.Option("--force", help="Take the result even if it says that it came from other inputs.")
]
Field = Annotated[
    float | None,
    typer.Option(help="The central field along z in tesla, with its sign.", show_default="the model's"),
]
TrackerModel = Annotated[str, typer.Option(help="fast, accurate, thorough, odd, or a model folder.")]
Table = Annotated[Path, typer.Option("-o", "--output", help="A .csv, .csv.gz, .parquet or .root file.")]


def listed(text: str | None) -> list[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]


def _names(
    column: Annotated[
        list[str] | None, typer.Option(metavar="OURS=THEIRS", help="The file's names, as in x=hit_x,y=hit_y.")
    ] = None,
    unit: Annotated[
        list[str] | None,
        typer.Option(help="The file's units, as in cm, MeV or depth=cm.", show_default="mm,GeV"),
    ] = None,
    tree: Annotated[str | None, typer.Option(help="Which table of a ROOT or HDF5 file.")] = None,
    number_by_file: Annotated[
        bool, typer.Option("--number-by-file", help="For files whose event numbers repeat.")
    ] = False,
) -> Names:
    return Names.parse(column or (), unit or (), tree, number_by_file)


def _execution(
    workers: Annotated[int | None, typer.Option(min=1, help="Processes on this machine.")] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Do one share, as in an array job.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
) -> Execution:
    return Execution.of(workers, shard, scheduler)


_GROUPS: dict[type, Callable[..., Any]] = {Names: _names, Execution: _execution}


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's parameters of the types `Names` and `Execution` into the options that make them.

    Typer reads a function's signature, so the wrapper is given one in which those of `_names` and `_execution`
    stand in for these parameters.
    """
    own = inspect.signature(command).parameters.values()
    makers = {p.name: _GROUPS[kind] for p in own for kind in _GROUPS if p.annotation is kind}
    options = {name: inspect.signature(make).parameters for name, make in makers.items()}

    @wraps(command)
    def run(**given: Any) -> None:
        made = {name: make(*map(given.pop, options[name])) for name, make in makers.items()}
        command(**given, **made)

    shown = [new for p in own for new in (options[p.name].values() if p.name in options else [p])]
    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in shown])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in shown}
    return run
