"""A cut on the rows of a table, such as `pt > 500 && abs(eta) < 2`. It is parsed, and never run as code.

ROOT's, NumPy's and Python's spellings of and, or and not are all turned into Python's, so that they bind more
loosely than comparisons. Python's parser then gives the tree, of which only the nodes listed here are accepted.
"""

import ast
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError

MAX_LENGTH = 1000  # characters; far beyond any real cut, and within the depth that the parser allows

_TOKEN = re.compile(
    r"""\s*(?: (?P<number> (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)? )
             | (?P<name> [^\W\d][\w.]* | `[^`]+` )
             | (?P<symbol> &&? | \|\|? | [<>=!]= | \*\* | [-+*/%()<>!~] ) )""",
    re.VERBOSE,
)
_WORDS = {"&&": "and", "&": "and", "||": "or", "|": "or", "!": "not", "~": "not"}
_WORDS |= {"and": "and", "or": "or", "not": "not", "true": "1", "True": "1", "false": "0", "False": "0"}
_FUNCTIONS = {"abs": np.abs, "sqrt": np.sqrt, "log": np.log, "exp": np.exp}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
}
_HELP = (
    "a cut has columns, numbers, + - * / % **, comparisons, and, or, not, and the functions "
    f"{', '.join(_FUNCTIONS)}, as in 'pt > 500 and abs(eta) < 2'"
)


class Cut:
    """`columns` are the names that it reads. A name with other characters stands in backticks."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise GyrotrackError(f"the cut has {len(text)} characters, and may have {MAX_LENGTH}")
        self.columns: list[str] = []
        try:
            self._tree = ast.parse(self._as_python(text.strip()), mode="eval").body
            # A trial finds what is not allowed, before anything is read.
            self({name: np.zeros(1) for name in self.columns})
        except (SyntaxError, RecursionError, MemoryError) as error:
            cause = error.msg if isinstance(error, SyntaxError) else "it is nested too deeply"
            raise GyrotrackError(f"cannot read the cut {text!r}: {cause}; {_HELP}") from error
        if not self.columns:
            raise GyrotrackError(f"the cut {text!r} names no column; {_HELP}")

    def __call__(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """(rows,): whether each passes. One that lacks a value which the cut reads does not."""
        values = {f"column{place}": columns[name] for place, name in enumerate(self.columns)}
        with np.errstate(all="ignore"):
            passes = _condition(self._tree, values)
        return reduce(np.logical_and, (~np.isnan(column) for column in values.values()), passes)

    def _as_python(self, text: str) -> str:
        """With `column0`, `column1`, … for the columns, whose own names may be no Python names."""
        words = []
        position = 0
        while position < len(text):
            token = _TOKEN.match(text, position)
            if token is None:
                raise SyntaxError(f"{text[position:].strip()[0]} is not understood")
            word = token[0].strip()
            position = token.end()
            is_call = word in _FUNCTIONS and text[position:].lstrip().startswith("(")
            if token["name"] and word not in _WORDS and not is_call:
                name = word.strip("`")
                if name not in self.columns:
                    self.columns.append(name)
                word = f"column{self.columns.index(name)}"
            words.append(_WORDS.get(word, word))
        return " ".join(words)


def _condition(node: ast.expr, columns: Mapping[str, np.ndarray]) -> Any:
    """A lone column is a flag. Other numbers are no conditions, so that `bits & 4` is not taken for `bits and 4`."""
    match node:
        case ast.BoolOp(operator, operands):
            return reduce(_OPERATORS[type(operator)], (_condition(each, columns) for each in operands))
        case ast.UnaryOp(ast.Not(), operand):
            return np.logical_not(_condition(operand, columns))
        case ast.Compare(first, operators, others):
            sides = [_number(side, columns) for side in (first, *others)]
            steps = zip(operators, sides, sides[1:], strict=False)
            return reduce(np.logical_and, (_OPERATORS[type(step)](a, b) for step, a, b in steps))
        case ast.Name():
            return _number(node, columns) != 0
    raise SyntaxError("a number stands where a comparison is expected")


def _number(node: ast.expr, columns: Mapping[str, np.ndarray]) -> Any:
    match node:
        case ast.Constant(int(value) | float(value)):
            return np.float64(str(value))
        case ast.Name(name) if name in columns:
            return columns[name]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as operator, operand):
            return _OPERATORS[type(operator)](_number(operand, columns))
        case ast.BinOp(left, operator, right):
            return _OPERATORS[type(operator)](_number(left, columns), _number(right, columns))
        case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_number(argument, columns))
        case ast.Call():
            raise SyntaxError("it calls an unknown function")
    raise SyntaxError("a number or a column is missing")
