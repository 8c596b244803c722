"""The one error that users are meant to see."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class GyrotrackError(ValueError):
    """Bad input or settings. The message says what was found, where, and what would work."""


@contextmanager
def error_context(source: object, *kinds: type[BaseException], ours: bool = True) -> Iterator[None]:
    """Re-raise errors of `kinds`, and by default `ours` too, as one line that starts with `source`."""
    caught: tuple[type[BaseException], ...] = (GyrotrackError, *kinds) if ours else kinds
    try:
        yield
    except caught as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise GyrotrackError(f"{source}: {' '.join(cause.split())}") from error


def require_extra(extra: str, *modules: str) -> None:
    """Refuse, with the install command, unless all of an optional extra's `modules` are there."""
    for module in modules:
        if find_spec(module) is None:
            from importlib.metadata import distribution

            command = install_command(extra, distribution("gyrotrack").read_text("direct_url.json"))
            raise GyrotrackError(f"this needs {module}, which is not installed; run {command}")


def install_command(extra: str, record: str | None) -> str:
    """The package is on no index, so this names the place that pip's `record` says it came from."""
    from urllib.parse import unquote

    pip, origin = f"{shlex.quote(sys.executable)} -m pip install", json.loads(record or "{}")
    if not (url := origin.get("url")):
        return f"{pip} '.[{extra}]' in the gyrotrack folder"
    if origin.get("dir_info", {}).get("editable"):
        return f"{pip} --editable " + shlex.quote(f"{unquote(url.removeprefix('file://'))}[{extra}]")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"{pip} " + shlex.quote(f"gyrotrack[{extra}] @ {url}")
