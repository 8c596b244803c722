"""Prints `commands.md` from the commands' own help. `make docs` runs it, and a test holds the page to it."""

from collections.abc import Iterator

import typer

from gyrotrack.cli.main import GROUPS, application

HEAD = """# Commands

`gyrotrack COMMAND --help` says the same. Results go to files or standard output, and progress to standard error.
Bad input ends a command with one line and exit status 1."""
SHARED_BY = 6  # an option that so many commands have is listed once


def commands() -> Iterator[tuple[str, typer.core.TyperCommand]]:
    for name in typer.main.get_command(application([])).commands:
        found = typer.main.get_command(application([name])).commands[name]
        for part, command in found.commands.items() if name in GROUPS else [("", found)]:
            yield f"gyrotrack {name} {part}".strip(), command


def is_option(parameter) -> bool:
    return parameter.param_type_name == "option"


def row(parameter) -> str:
    name = ", ".join(f"`{word}`" for word in sorted(parameter.opts + parameter.secondary_opts, key=len))
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    default = (
        "required" if parameter.required else "" if default in (None, "") or default is False else default
    )
    meaning = (parameter.help or "").replace("<", "&lt;")
    return f"| {name if is_option(parameter) else f'`{parameter.name.upper()}`'} | {default} | {meaning} |"


def page() -> str:
    every = [row(p) for _, command in commands() for p in command.params if is_option(p) and not p.required]
    shared = [line for line in dict.fromkeys(every) if every.count(line) >= SHARED_BY]
    header = "| | Default | Meaning |\n| --- | --- | --- |"
    parts = [HEAD, "## Shared options", "\n".join([header, *shared])]
    for name, command in commands():
        own = [row(p) for p in command.params if row(p) not in shared]
        also = ", ".join(f"`{p.opts[0]}`" for p in command.params if row(p) in shared)
        parts += [f"## {name}", command.help + f" Also takes {also}." * bool(also), "\n".join([header, *own])]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())
