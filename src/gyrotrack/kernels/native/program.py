"""The C that is being written: functions of plain lines and jumps, and all that they call and read."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from gyrotrack.kernels.simd import CACHE_LINE_BYTES

_BUFFER = re.compile(r"\bbuffers\[(\d+)\]")
_PARAMETER = re.compile(r"[(,] ?([^(,]+?[ *])(\w+)(?=[,)])")
_JUMP = re.compile(r"\bgoto (label_\d+);")

_current: ContextVar["Program"] = ContextVar("program")


class NotExportable(Exception):
    """The Python does something that has no meaning in C."""


class PathEnds(BaseException):
    """Nothing runs after this point: the C has jumped elsewhere."""


class Program:
    """`error_code` gives the C constant that a function returns in place of raising an error."""

    def __init__(self, error_code: Callable[[Exception], str]) -> None:
        self.error_code = error_code
        self.functions: list[str] = []
        self.loops: dict[str, str] = {}  # the name of each small function over arrays, by its text
        self.kernels: dict[Any, tuple[str, str]] = {}  # the name and parameters of each of Numba's results
        self.constants = bytearray()
        self._offsets: dict[bytes, int] = {}
        # Of the function that is being written. A list among the lines is a gap that is filled later.
        self.lines: list[str | list[str]] = []
        self.open_paths = 0  # other ways through the function, which have yet to meet this one again
        self._types: dict[str, str] = {}  # of its parameters and variables
        self._labels = 0
        self._buffers = 0

    @contextmanager
    def function(self, signature: str) -> Iterator[None]:
        """Collect the lines of a C function, which returns its variable `status`."""
        self.lines = []
        self.open_paths = 0
        self._types = {name: c_type for c_type, name in _PARAMETER.findall(signature)}
        self._buffers = 0
        parameters = set(self._types)
        token = _current.set(self)
        try:
            with suppress(PathEnds):
                yield
        finally:
            _current.reset(token)
        self._finish(signature, _flat(self.lines), parameters)

    @contextmanager
    def chunks(self, items: str, grain: str, even: str) -> Iterator[None]:
        """The block's lines become a function of `start` and `stop`, which is called for each chunk of `items`.

        Several threads may run it at once, so it works on copies of the variables, and owns only its own buffers.
        """
        outer_lines, self.lines = self.lines, []
        outer_names = set(self._types)
        outer_buffers = self._buffers
        open_paths = self.open_paths
        self.open_paths += 1
        with suppress(PathEnds):
            yield
        lines, self.lines = _flat(self.lines), outer_lines
        self.open_paths = open_paths

        names = sorted(outer_names & _names_in(lines))
        buffers = [f"buffers[{number}]" for number in _buffers_in(lines) if int(number) <= outer_buffers]
        copies = [f"{name} = *({self._types[name]} *)captured[{i}];" for i, name in enumerate(names)]
        for i, buffer in enumerate(buffers, len(names)):
            copies.append(f"{buffer} = borrow(((Buffer *)captured[{i}])->data);")
        work = f"chunk_{len(self.functions)}"
        self._finish(f"{work}(void **captured, int64_t start, int64_t stop)", copies + lines, set())
        captured = ", ".join([*(f"&{name}" for name in names + buffers), "0"])
        self.emit(
            f"if ((status = share_out({work}, (void *[]){{{captured}}}, {items}, {grain}, {even}))) goto done;"
        )

    def _finish(self, signature: str, lines: list[str], parameters: set[str]) -> None:
        place = {number: i for i, number in enumerate(_buffers_in(lines))}
        lines = [_BUFFER.sub(lambda match: f"buffers[{place[match[1]]}]", line) for line in lines]
        variables = sorted(_names_in(lines) & set(self._types) - parameters)
        count = len(place) + 1
        body = [
            f"int status = 0; Texts texts; texts.used = 0; Buffer buffers[{count}] = {{0}};",
            *(f"{self._types[name]} {name} = 0;" for name in variables),
            *_with_releases(lines),
            f"done: for (int i = 0; i < {count}; i++) release(buffers + i);",
            "return status;",
        ]
        self.functions.append(f"int {signature} {{\n    " + "\n    ".join(body) + "\n}\n")

    def emit(self, line: str) -> None:
        self.lines.append(line)

    def gap(self) -> list[str]:
        """A place for lines that are not known yet."""
        lines: list[str] = []
        self.lines.append(lines)
        return lines

    def label(self) -> str:
        self._labels += 1
        return f"label_{self._labels}"

    def variable(self, c_type: str) -> str:
        name = f"v{len(self._types)}"
        self._types[name] = c_type
        return name

    def buffer(self) -> str:
        self._buffers += 1
        return f"buffers[{self._buffers}]"

    def constant(self, contents: bytes) -> str:
        """A `Buffer` of read-only memory in the library."""
        if contents not in self._offsets:
            self.constants += bytes(-len(self.constants) % CACHE_LINE_BYTES)
            self._offsets[contents] = len(self.constants)
            self.constants += contents
        return f"borrow(constants + {self._offsets[contents]})"


def program() -> Program:
    return _current.get()


def _flat(lines: list[str | list[str]]) -> list[str]:
    return [line for part in lines for line in ([part] if isinstance(part, str) else part)]


def _names_in(lines: list[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(lines)))


def _buffers_in(lines: list[str]) -> list[str]:
    return list(dict.fromkeys(_BUFFER.findall(" ".join(lines))))


def _with_releases(lines: list[str]) -> Iterator[str]:
    """Release each buffer after its last use, as Python would, so that the library needs no more memory."""
    first_use: dict[str, int] = {}
    last_use: dict[str, int] = {}
    for number, line in enumerate(lines):
        for buffer in _BUFFER.findall(line):
            first_use.setdefault(buffer, number)
            last_use[buffer] = number
    labels = {line.removesuffix(":;"): number for number, line in enumerate(lines) if line.endswith(":;")}
    jumps = [(number, labels[label]) for number, line in enumerate(lines) for label in _JUMP.findall(line)]

    releases = defaultdict(set)
    for buffer, last in last_use.items():
        for source, target in jumps:
            if first_use[buffer] < target <= last < source:  # a loop comes round to it again
                last = source
        releases[last].add(buffer)
        for source, target in jumps:
            if source <= last < target:  # a jump skips that release
                releases[target].add(buffer)
    for number, line in enumerate(lines):
        yield line
        yield from (f"release(buffers + {buffer});" for buffer in sorted(releases[number]))
