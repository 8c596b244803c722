"""The entry point. Commands import their work when they run, so that `--help` is instant."""

import sys

import typer

from gyrotrack.cli import clusters, demo, jets, merge, tracks
from gyrotrack.cli.display import say
from gyrotrack.core.errors import GyrotrackError

app = typer.Typer(
    help="Machine learning on collider point clouds.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(tracks.app, name="tracks")
app.add_typer(clusters.app, name="clusters")
app.add_typer(jets.app, name="jets")
app.command()(demo.demo)
app.command()(merge.merge)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input ends it with one line and exit status 1."""
    try:
        app(arguments, prog_name="gyrotrack")
    except (GyrotrackError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
