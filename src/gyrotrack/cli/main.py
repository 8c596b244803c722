"""The entry point. Commands import their work when they run, so that `--help` is instant."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from gyrotrack.cli import demo, merge
from gyrotrack.cli.display import say
from gyrotrack.core.errors import GyrotrackError

GROUPS = {
    "tracks": "Find particle tracks in detector hits.",
    "clusters": "Learn to cluster any point cloud.",
    "jets": "Tag jets, and find the geometry that suits them.",
}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gyrotrack {version('gyrotrack')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Machine learning on collider point clouds."""


def application(arguments: list[str]) -> typer.Typer:
    """Only the group that is asked for gets its commands, since each option takes time to build."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, text in GROUPS.items():
        group = import_module(f"gyrotrack.cli.{name}").app if name in arguments[:2] else typer.Typer()
        app.add_typer(group, name=name, help=text)
    app.callback()(_options)
    app.command()(demo.demo)
    app.command()(merge.merge)
    return app


def _own_the_process() -> None:
    """Settings that a library must not make for its host."""
    # Arrow's allocator would claim 1 GB of addresses at once, which batch systems count against a memory limit.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "64MiB")
    # The collector would spend over a second on the libraries' objects, as they are made and again at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input ends it with one line and exit status 1."""
    if arguments is None:
        arguments = sys.argv[1:]
        _own_the_process()
    try:
        application(arguments)(arguments, prog_name="gyrotrack")
    except (GyrotrackError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
