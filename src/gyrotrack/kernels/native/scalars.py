"""Numbers and texts that are known only when the library runs, as C expressions."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from gyrotrack.kernels.native.program import NotExportable, PathEnds, program

C_TYPES = {bool: "bool", int: "int64_t", float: "double", str: "const char *"}
_PROMOTION = (bool, int, float)

# Python's operators in C, by their methods' names. Tensors use them too.
ARITHMETIC = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "truediv": "{} / {}",
    "floordiv": "floor_divide({}, {})",
    "mod": "floor_remainder({}, {})",
    "pow": "pow({}, {})",
    "lshift": "{} << {}",
    "rshift": "{} >> {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
}
COMPARISONS = {
    "lt": "{} < {}",
    "le": "{} <= {}",
    "gt": "{} > {}",
    "ge": "{} >= {}",
    "eq": "{} == {}",
    "ne": "{} != {}",
}


class Symbolic:
    """A value that depends on the library's input."""

    __array_ufunc__ = None  # NumPy's numbers then leave arithmetic to us
    # Operators are added to each subclass from tables. A type checker must be told of those that we use ourselves.
    __add__: Any
    __mul__: Any
    __ge__: Any
    __getitem__: Any

    def __bool__(self) -> bool:
        raise NotExportable("a function outside gyrotrack branches on the event")


class Scalar(Symbolic):
    """A Python `kind`, bool, int, float or str, whose value is that of the C `code`. It is None unless `present`."""

    def __init__(self, code: str, kind: type, present: "Scalar | bool" = True) -> None:
        self.code = code
        self.kind = kind
        self.present = present

    @classmethod
    def variable(cls, kind: type) -> "Scalar":
        return cls(program().variable(C_TYPES[kind]), kind)

    @classmethod
    def holding(cls, code: str, kind: type) -> "Scalar":
        """The value that `code` has now."""
        variable = cls.variable(kind)
        program().emit(f"{variable.code} = {code};")
        return variable

    def __neg__(self) -> "Scalar":
        return Scalar(f"(-{self.code})", widest(self, 0))

    def __abs__(self) -> Any:
        return greatest(self, -self)


def kind_of(value: Any) -> type | None:
    """bool, int, float or str, for Python's, NumPy's and ours; None for anything else."""
    if isinstance(value, Scalar):
        return value.kind
    kind = type(value.item() if isinstance(value, np.generic) else value)
    return kind if kind in C_TYPES else None


def widest(*numbers: Any) -> type:
    return _PROMOTION[max(_PROMOTION.index(kind_of(number)) for number in numbers)]


def code_of(value: Any) -> str:
    if isinstance(value, Scalar):
        return value.code
    kind = kind_of(value)
    if kind is str:
        plain = (
            chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}"
            for byte in value.encode()
        )
        return f'"{"".join(plain)}"'
    if kind is float:
        return f"({float(value)!r})".replace("inf", "INFINITY").replace("nan", "NAN")
    if kind is None:
        raise NotExportable(f"a {type(value).__name__} is used as a number")
    return "INT64_MIN" if value == -(1 << 63) else f"({int(value)}L)"


def same(a: Any, b: Any) -> bool:
    """Whether two scalars are equal whatever the input."""
    return code_of(a) == code_of(b)


def _operator(name: str, template: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
    def apply(own: Scalar, other: Any) -> Any:
        if kind_of(other) not in _PROMOTION:
            return NotImplemented
        left, right = (other, own) if is_reflected else (own, other)
        # Strides and offsets must stay recognisable, so the operations that change nothing leave no trace.
        if type(other) is int and own.kind is int:
            if (name, other) in (("add", 0), ("mul", 1)) or (name, other, is_reflected) == ("sub", 0, False):
                return own
            if (name, other) == ("mul", 0):
                return 0
        kind = widest(left, right)
        if name == "truediv":
            kind = float
        elif kind is bool and name not in ("and", "or", "xor"):
            kind = int
        first = f"(double){code_of(left)}" if kind is float else code_of(left)
        code = f"({template.format(first, code_of(right))})"
        if name == "pow" and kind is int:
            code = f"((int64_t){code})"
        return Scalar(code, bool if name in COMPARISONS else kind)

    return apply


for _name, _template in (ARITHMETIC | COMPARISONS).items():
    setattr(Scalar, f"__{_name}__", _operator(_name, _template, False))
    if _name in ARITHMETIC:
        setattr(Scalar, f"__r{_name}__", _operator(_name, _template, True))


def c_function(name: str, kind: type, *numbers: Any) -> Scalar:
    return Scalar(f"{name}({', '.join(map(code_of, numbers))})", kind)


def _extreme(of_known: Callable[[Any, Any], Any], name: str, a: Any, b: Any) -> Any:
    if not isinstance(a, Scalar) and not isinstance(b, Scalar):
        return of_known(a, b)
    return c_function(f"{name}_double", float, a, b) if widest(a, b) is float else c_function(name, int, a, b)


least = partial(_extreme, min, "least")
greatest = partial(_extreme, max, "greatest")


def negation(condition: Any) -> Any:
    return Scalar(f"(!{condition.code})", bool) if isinstance(condition, Scalar) else not condition


def formatted(pieces: Sequence[tuple[Any, str]]) -> Any:
    """An f-string, from its values and their formats. C separates no thousands."""
    if not any(isinstance(value, Scalar) for value, _ in pieces):
        return "".join(format(value, spec) for value, spec in pieces)
    pattern = ""
    arguments = ["&texts"]
    for value, spec in pieces:
        if not isinstance(value, Scalar):
            pattern += format(value, spec).replace("%", "%%")
            continue
        precision, style = re.findall(r"(\.\d+|)([efg%]?)$", spec)[0]
        if value.kind is str:
            pattern += "%s"
            arguments.append(value.code)
        elif value.kind is float or style:
            pattern += f"%{precision}{'f%%' if style == '%' else style or 'g'}"
            arguments.append((value * (100.0 if style == "%" else 1.0)).code)
        else:
            pattern += "%lld"
            arguments.append(f"(long long){value.code}")
    arguments.insert(1, code_of(pattern))
    return Scalar.holding(f"print({', '.join(arguments)})", str)


def fail(error: Exception) -> NoReturn:
    """End the library's call with the error's code and message."""
    program().emit(f"FAIL({program().error_code(error)}, {code_of(error.args[0])});")
    raise PathEnds


def require(condition: Any) -> None:
    """Where torch would raise an error of its own, such as for an index, the library must not carry on either."""
    if condition is not True:
        program().emit(f"REQUIRE({code_of(condition)});")


def product(numbers: Sequence[Any]) -> Any:
    return math.prod(reversed(numbers))  # from the last on, so that a row's size has one spelling
