"""Python's expressions, on values of which some are symbolic."""

import ast
import operator
from collections import ChainMap
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from gyrotrack.kernels.native.calls import Caller, is_symbolic, truth
from gyrotrack.kernels.native.paths import UNMERGEABLE, Locals, fork, presence
from gyrotrack.kernels.native.program import NotExportable, program
from gyrotrack.kernels.native.scalars import Scalar, formatted, negation
from gyrotrack.kernels.native.tensors import SymbolicTensor, lift

OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}
_CHANGING = {"append", "extend", "insert", "pop", "remove", "clear", "update", "setdefault"}


def apply(name: str, *operands: Any) -> Any:
    """Python's operator of this name."""
    if is_symbolic(operands):
        operands = tuple(map(lift, operands))
    return getattr(operator, f"__{name}__")(*operands)


class Evaluator(ast.NodeVisitor):
    """`scope` finds names, and its first map holds the local ones. `births` is shared by all of one interpretation."""

    def __init__(self, call: Caller, scope: ChainMap[str, Any], births: dict[int, tuple[Any, int]]) -> None:
        self.call = call
        self.scope = scope
        self.births = births

    def generic_visit(self, node: ast.AST) -> Any:
        raise NotExportable(f"Python's {type(node).__name__} has no meaning in C")

    def names(self) -> Locals:
        return Locals(self.scope.maps[0])

    def restore(self, names: dict[str, Any]) -> None:
        self.scope.maps[0].clear()
        self.scope.maps[0].update(names)

    def either(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        """`fork`, where each branch may bind names too."""
        if not isinstance(condition, Scalar):
            return if_true() if condition else if_false()
        before = self.names()

        def taking(branch: Any) -> tuple[Any, dict[str, Any]]:
            self.restore(before)
            return branch(), self.names()

        value, names = fork(condition, lambda: taking(if_true), lambda: taking(if_false))
        self.restore(names)
        return value

    def check_change(self, container: Any) -> None:
        """A list or dict exists only at export, so it must change alike on every way through the library."""
        if (
            self.births.setdefault(id(container), (container, program().open_paths))[1]
            != program().open_paths
        ):
            raise NotExportable(f"whether a {type(container).__name__} changes depends on the event")

    def bind(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.scope[target.id] = value
            if isinstance(value, list | dict):
                self.births.setdefault(id(value), (value, program().open_paths))
        elif isinstance(target, ast.Subscript):
            container = self.visit(target.value)
            if not isinstance(container, SymbolicTensor):
                self.check_change(container)
            container[self.visit(target.slice)] = value
        elif isinstance(target, ast.Tuple | ast.List):
            values = list(value)
            for place, part in enumerate(target.elts):
                if isinstance(part, ast.Starred):
                    stop = len(values) - len(target.elts) + place + 1
                    values[place:stop] = [values[place:stop]]
            for part, each in zip(target.elts, values, strict=True):
                self.bind(part.value if isinstance(part, ast.Starred) else part, each)
        else:
            self.generic_visit(target)

    def test(self, node: ast.expr) -> Any:
        """The truth of an expression, which unlike its value is of one type on every way."""
        if not isinstance(node, ast.BoolOp):
            return truth(self.visit(node))
        first, rest = _split(node)
        if isinstance(node.op, ast.And):
            return self.either(self.test(first), lambda: self.test(rest), lambda: False)
        return self.either(self.test(first), lambda: True, lambda: self.test(rest))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        first, rest = _split(node)
        value = self.visit(first)
        is_decided = truth(value) if isinstance(node.op, ast.Or) else negation(truth(value))
        return self.either(is_decided, lambda: value, lambda: self.visit(rest))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self.either(
            self.test(node.test), lambda: self.visit(node.body), lambda: self.visit(node.orelse)
        )

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def visit_Name(self, node: ast.Name) -> Any:
        if self.scope[node.id] is UNMERGEABLE:
            raise NotExportable(f"what kind of thing `{node.id}` is depends on the event")
        return self.scope[node.id]

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.bind(node.target, value := self.visit(node.value))
        return value

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        if isinstance(owner, list | dict) and node.attr in _CHANGING:
            self.check_change(owner)
        if isinstance(described := getattr(type(owner), node.attr, None), property):
            return self.call(described.fget, owner)
        return getattr(owner, node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        container, index = self.visit(node.value), self.visit(node.slice)
        return (lift(container) if is_symbolic(index) else container)[index]

    def visit_Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return apply(OPERATORS[type(node.op)], self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return negation(self.test(node.operand))
        return apply(OPERATORS[type(node.op)], self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> Any:
        values = [self.visit(part) for part in (node.left, *node.comparators)]
        results = list(map(_compare, node.ops, values, values[1:]))
        return reduce(operator.and_, map(truth, results)) if len(results) > 1 else results[0]

    def visit_Call(self, node: ast.Call) -> Any:
        function = self.visit(node.func)
        given = self._spread(node.args)
        named: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            named |= {keyword.arg: value} if keyword.arg else value
        return self.call(function, *given, **named)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        pieces = []
        for part in node.values:
            is_field = isinstance(part, ast.FormattedValue)
            value = self.visit(part.value if is_field else part)  # type: ignore[attr-defined]
            spec = getattr(part, "format_spec", None)
            value = value.item() if isinstance(value, SymbolicTensor) else value
            pieces.append((value, self.visit(spec) if spec else ""))
        return formatted(pieces)

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            values.extend(self.visit(node.value) if isinstance(node, ast.Starred) else [self.visit(node)])
        return values

    def visit_List(self, node: ast.List) -> list[Any]:
        return self._spread(node.elts)

    def visit_Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._spread(node.elts))

    def visit_Dict(self, node: ast.Dict) -> dict[Any, Any]:
        items: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            items |= {self.visit(key): self.visit(value)} if key else self.visit(value)
        return items

    def _rounds(self, clauses: Sequence[ast.comprehension]) -> Iterator["Evaluator"]:
        """An evaluator with a comprehension's names bound, for each of its elements."""
        if not clauses:
            yield self
            return
        for value in self.visit(clauses[0].iter):
            inner = type(self)(self.call, self.scope.new_child(), self.births)
            inner.bind(clauses[0].target, value)
            if all(inner.test(condition) for condition in clauses[0].ifs):
                yield from inner._rounds(clauses[1:])

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> list[Any]:
        return [inner.visit(node.elt) for inner in self._rounds(node.generators)]

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> list[Any]:
        return self.visit_ListComp(node)

    def visit_DictComp(self, node: ast.DictComp) -> dict[Any, Any]:
        return {inner.visit(node.key): inner.visit(node.value) for inner in self._rounds(node.generators)}


def _split(node: ast.BoolOp) -> tuple[ast.expr, ast.expr]:
    first, *rest = node.values
    return first, ast.BoolOp(node.op, rest) if len(rest) > 1 else rest[0]


def _compare(how: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(how, ast.Is | ast.IsNot):
        differs = presence(left) if right is None else left is not right
        return negation(differs) if isinstance(how, ast.Is) else differs
    if isinstance(how, ast.In | ast.NotIn):
        return (left in right) == isinstance(how, ast.In)
    if (
        isinstance(how, ast.Eq | ast.NotEq) and isinstance(left, tuple) and is_symbolic((left, right))
    ):  # shapes
        equal = len(left) == len(right) and reduce(operator.and_, map(operator.eq, left, right))
        return equal if isinstance(how, ast.Eq) else negation(equal)
    return apply(OPERATORS[type(how)], left, right)
