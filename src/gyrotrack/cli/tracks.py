"""`gyrotrack tracks ...`"""

import typer

app = typer.Typer(help="Find particle tracks in detector hits.", no_args_is_help=True)
