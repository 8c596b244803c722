"""Cuts on a table's columns, such as `is_long and abs(pdg_id) != 11 and 2 < eta < 5`.

The text is parsed as Python, but never run: only the operations listed here are carried out.
"""

import ast
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.reading import Columns

MAX_CHARACTERS = 300  # which also bounds how deep the parsing goes
_OPERATIONS: dict[type, Callable[..., Any]] = {
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
    ast.USub: np.negative,
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}


class ParticleCut:
    """A condition on some `columns`. A row that has no value in one of them fails it."""

    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > MAX_CHARACTERS:
            raise GyrotrackError(f"the cut {text[:40]!r}... is over {MAX_CHARACTERS} characters long")
        try:
            self._tree = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError):
            raise self._unreadable() from None
        self.columns = {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)} - {"abs"}
        self(dict.fromkeys(self.columns, np.empty(0)), 0)

    def __call__(self, table: Columns, rows: int) -> np.ndarray:
        """(rows,) whether each passes."""
        with np.errstate(all="ignore"):
            passed = np.broadcast_to(self._value(self._tree, table) != 0, rows)
        return reduce(np.logical_and, (~np.isnan(table[name]) for name in self.columns), passed)

    def _value(self, node: ast.expr, table: Columns) -> np.ndarray:
        def value(part: ast.expr) -> np.ndarray:
            return np.asarray(self._value(part, table), float)

        match node:
            case ast.Name(name) if name in self.columns:
                return table[name]
            case ast.Constant(int() | float() as number):
                return np.asarray(float(number))
            case ast.Call(ast.Name("abs"), [argument], []):
                return np.abs(value(argument))
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATIONS:
                return _OPERATIONS[type(operator)](value(operand))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATIONS:
                return _OPERATIONS[type(operator)](value(left), value(right))
            case ast.BoolOp(operator, parts):
                return reduce(_OPERATIONS[type(operator)], map(value, parts))
            case ast.Compare(left, operators, others) if set(map(type, operators)) <= _OPERATIONS.keys():
                sides = zip(operators, pairwise(map(value, [left, *others])), strict=True)
                return reduce(np.logical_and, (_OPERATIONS[type(each)](*pair) for each, pair in sides))
        raise self._unreadable()

    def _unreadable(self) -> GyrotrackError:
        return GyrotrackError(
            f"cannot read the cut {self.text!r}; write it with columns, numbers, abs(), + - * /, < <= > >= == != "
            "and the words and, or, not, as in 'pt > 1 and abs(eta) < 2.5'"
        )
