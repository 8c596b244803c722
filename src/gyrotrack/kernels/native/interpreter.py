"""Runs Python functions on symbolic arguments, which writes their C.

What is known at export is done then: such an `if` takes one branch, and such a `for` is unrolled. What depends on
the input becomes a branch or a loop of the C. A generator runs to its end at once and becomes a list, so that
both sides of a branch can read it.
"""

import ast
import builtins
import inspect
import textwrap
from collections import ChainMap
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any, NoReturn

from gyrotrack.kernels.native.calls import Caller, SymbolicRange
from gyrotrack.kernels.native.expressions import OPERATORS, Evaluator, apply
from gyrotrack.kernels.native.paths import Junction, Locals, repeat
from gyrotrack.kernels.native.program import NotExportable, PathEnds, program
from gyrotrack.kernels.native.scalars import Scalar, Symbolic, code_of
from gyrotrack.kernels.native.tensors import number
from gyrotrack.kernels.threads import parallel

Definition = ast.FunctionDef | ast.Lambda


class Interpreter:
    """`replacements` maps functions to others that are interpreted in their place."""

    def __init__(self, replacements: dict[Any, Callable[..., Any]]) -> None:
        self.births: dict[int, tuple[Any, int]] = {}
        self.call = Caller(self.interpreted, {parallel: self._parallel})
        for original, replacement in replacements.items():
            self.call.replacements[original] = self.interpreted(replacement)

    def _parallel(self, work: Any, items: Any, grain: Any, even: bool = False) -> None:
        if type(items) is int and type(grain) is int and 0 < items <= grain:
            self.call(work, 0, items)
            return
        with program().chunks(code_of(number(items)), code_of(grain), code_of(even)):
            self.call(work, Scalar.holding("start", int), Scalar.holding("stop", int))

    def interpreted(self, function: Any) -> "InterpretedFunction":
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        enclosing = {name: cell.cell_contents for name, cell in cells}
        scope = ChainMap(enclosing, function.__globals__, vars(builtins))
        outer = Executor(self.call, scope, self.births)
        return InterpretedFunction(_definition(function), inspect.signature(function), outer)


@cache
def _definition(function: Any) -> Any:
    lines, first = inspect.getsourcelines(function)
    return ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))).body[0], first - 1)


class InterpretedFunction(Symbolic):
    def __init__(self, node: Definition, signature: inspect.Signature, outer: "Executor") -> None:
        self.node = node
        self.signature = signature
        self.outer = outer

    def __bool__(self) -> bool:
        return True

    def __call__(self, *given: Any, **named: Any) -> Any:
        arguments = self.signature.bind(*given, **named)
        arguments.apply_defaults()
        inner = Executor(self.outer.call, self.outer.scope.new_child(arguments.arguments), self.outer.births)
        if isinstance(self.node, ast.Lambda):
            return inner.visit(self.node.body)
        inner.check_change(inner.yielded)
        with suppress(PathEnds):
            inner.run(self.node.body)
            inner.returns.arrive(None)
        result = inner.returns.land()
        return inner.yielded if _is_generator(self.node) else result


@cache
def _is_generator(node: ast.AST) -> bool:
    parts = [part for part in ast.iter_child_nodes(node) if not isinstance(part, Definition)]
    return isinstance(node, ast.Yield) or any(map(_is_generator, parts))


class Executor(Evaluator):
    """The statements of one call."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.returns = Junction()
        self.yielded: list[Any] = []
        self.loops: list[tuple[Junction, Junction]] = []  # where `break` and `continue` lead

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            try:
                self.visit(statement)
            except Exception as error:
                if hasattr(error, "__notes__"):  # the innermost statement says most
                    raise
                refusal = error if isinstance(error, NotExportable) else NotExportable(repr(error))
                refusal.add_note(f"{self.scope['__name__']}, line {statement.lineno}")
                raise refusal from error if refusal is not error else None

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.bind(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.bind(node.target, self.visit(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        value = self.visit(node.target)
        if isinstance(value, list | dict):
            self.check_change(value)
        self.bind(node.target, apply(f"i{OPERATORS[type(node.op)]}", value, self.visit(node.value)))

    def visit_Delete(self, node: ast.Delete) -> None:
        """Memory is released after its last use anyway."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        self.scope[node.name] = self.visit_Lambda(node)

    def visit_Lambda(self, node: Definition) -> InterpretedFunction:
        """Its parameters must be plain ones."""
        names = [each.arg for each in node.args.args]
        defaults = [inspect.Parameter.empty] * len(names) + [self.visit(each) for each in node.args.defaults]
        parameters = [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)
            for name, default in zip(names, defaults[len(node.args.defaults) :], strict=True)
        ]
        return InterpretedFunction(node, inspect.Signature(parameters), self)

    def visit_Yield(self, node: ast.Yield) -> None:
        self.check_change(self.yielded)
        self.yielded.append(node.value and self.visit(node.value))

    def visit_Return(self, node: ast.Return) -> NoReturn:
        self.returns.arrive(node.value and self.visit(node.value))
        raise PathEnds

    def visit_Raise(self, node: ast.Raise) -> None:
        """Making the error has ended the call: see `Caller`."""
        self.visit(node.exc or ast.Raise())
        raise NotExportable("something other than a new error is raised")

    def visit_Try(self, node: ast.Try) -> None:
        """No error is caught, since each ends the library's call."""
        self.run([*node.body, *node.orelse, *node.finalbody])

    def visit_With(self, node: ast.With) -> None:
        with ExitStack() as stack:
            for item in node.items:
                value = stack.enter_context(self.visit(item.context_expr))
                if item.optional_vars:
                    self.bind(item.optional_vars, value)
            self.run(node.body)

    def visit_If(self, node: ast.If) -> None:
        self.either(self.test(node.test), partial(self.run, node.body), partial(self.run, node.orelse))

    def _leave(self, junction: Junction) -> NoReturn:
        junction.arrive(self.names())
        raise PathEnds

    def visit_Break(self, node: ast.Break) -> NoReturn:
        self._leave(self.loops[-1][0])

    def visit_Continue(self, node: ast.Continue) -> NoReturn:
        self._leave(self.loops[-1][1])

    def _turn(self, body: Sequence[ast.stmt], end: Junction) -> None:
        following = Junction()
        self.loops.append((end, following))
        with suppress(PathEnds):
            self.run(body)
            self._leave(following)
        self.loops.pop()
        self.restore(following.land())

    def _loop(
        self, node: ast.For | ast.While, goes_on: Callable[[], Any], start_turn: Callable[[], Any]
    ) -> None:
        end = Junction()

        def finish() -> None:
            self.run(node.orelse)
            self._leave(end)

        def turn(names: dict[str, Any]) -> dict[str, Any]:
            self.restore(names)
            self.either(goes_on(), start_turn, finish)
            self._turn(node.body, end)
            return Locals({name: self.scope[name] for name in names})  # the others are new in each turn

        repeat(self.names(), turn, [end, self.returns])
        self.restore(end.land())

    def visit_While(self, node: ast.While) -> None:
        self._loop(node, partial(self.test, node.test), lambda: None)

    def visit_For(self, node: ast.For) -> None:
        values = self.visit(node.iter)
        if isinstance(values, SymbolicRange):
            counter = program().label()  # a name that no other variable has

            def start_turn() -> None:
                self.bind(node.target, values.start + self.scope[counter] * values.step)
                self.scope[counter] += 1

            self.scope[counter] = 0
            self._loop(node, lambda: self.scope[counter] < values.length, start_turn)
            return
        end = Junction()
        with suppress(PathEnds):
            for value in values:
                self.bind(node.target, value)
                self._turn(node.body, end)
            self.run(node.orelse)
            self._leave(end)
        self.restore(end.land())
