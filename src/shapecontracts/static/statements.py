"""Executes statements. Where a condition or a loop's length is unknown, it keeps what all ways agree on."""

import ast
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ..contracts.nodes import has_shape
from ..dims.display import as_tuple, axes
from ..findings.finding import finding_at
from ..findings.source import as_receiver, text_of
from .expressions import Expressions
from .plain import OPERATORS
from .state import LONGEST_LOOP
from .values import NUMBER, UNKNOWN, Dead, Unknown, join

Variables = dict[str, Any]
_EXPECTS_FAILURE = re.compile(r"raises|Raises|suppress|warns|Warns|mode\(")
_ROUNDS_TO_SETTLE = 3


@dataclass
class _Loop:
    """The variables at each `break` and `continue`."""

    breaks: list[Variables] = field(default_factory=list)
    continues: list[Variables] = field(default_factory=list)


def _joined(states: list[Variables]) -> Variables:
    """A name that only some ways set keeps their value: where it isn't set, using it fails anyway."""
    names = dict.fromkeys(name for state in states for name in state)
    return {name: functools.reduce(join, [state[name] for state in states if name in state]) for name in names}


def _stored_names(nodes: list[Any]) -> set[str]:
    inner = (node for top in nodes for node in ast.walk(top))
    return {node.id for node in inner if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}


class Interpreter(Expressions):
    _loops: tuple[_Loop, ...] = ()

    def execute(self, body: list[ast.stmt]) -> bool:
        for statement in body:
            self.spend()
            self.at(statement)
            handler = getattr(self, f"_{type(statement).__name__}", self._other)
            if handler(statement) is False:
                return False
        return True

    @property
    def _variables(self) -> Variables:
        return dict(self.frame.scope.names)

    def _go_on_with(self, states: list[Variables]) -> bool:
        if states:
            self.frame.scope.names = _joined(states)
        return bool(states)

    def _other(self, node: ast.stmt) -> None:
        """What we don't interpret, such as `match`, may set any of its names, change its objects, or return."""
        for inner in ast.walk(node):
            if isinstance(inner, ast.Name) and not isinstance(node, ast.Delete):
                self.escape([self.frame.scope.names.get(inner.id)])
            elif isinstance(inner, ast.Subscript | ast.Attribute) and isinstance(inner.ctx, ast.Del):
                self.escape([self.evaluate(inner.value)])
            elif isinstance(inner, ast.Return | ast.Break | ast.Continue):
                self.frame.returns.append(UNKNOWN)
                self.doubt, self.region = self.doubt + 1, object()
        if type(node).__name__ != "TypeAlias":
            captured = {getattr(inner, "name", None) for inner in ast.walk(node) if isinstance(inner, ast.pattern)}
            self.frame.scope.names |= dict.fromkeys(filter(None, _stored_names([node]) | captured), UNKNOWN)

    def _Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self.frame.scope.outer_names.update(node.names)

    _Nonlocal = _Global

    def _Import(self, node: ast.Import | ast.ImportFrom) -> None:
        if self.frame.scope.parent is not None:  # a module's own imports are followed when they are used
            self.frame.scope.names |= self.imported(node)

    _ImportFrom = _Import

    def _FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        scope = self.frame.scope
        if scope.parent is not None or len(scope.source.bindings(scope.source.tree).get(node.name, ())) > 1:
            self.store(
                node.name, self.define_class(node) if isinstance(node, ast.ClassDef) else self.define_function(node)
            )

    _AsyncFunctionDef = _ClassDef = _FunctionDef

    def _Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.evaluate(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        before, operand = self.evaluate(node.target), self.evaluate(node.value)
        self.at(node)
        is_tensor = isinstance(before, torch.Tensor)
        result = self.apply_operator(OPERATORS[type(node.op)], before, operand, in_place=True)
        self.assign(node.target, before if is_tensor else result)  # in place, a tensor keeps its shape

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.store(target.id, value)
        elif isinstance(target, ast.Attribute):
            self.set_attribute(self.evaluate(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            owner, index = self.evaluate(target.value), self.evaluate(target.slice)
            self.at(target)
            self.set_item(owner, index, value)
        elif isinstance(target, ast.Tuple | ast.List):
            for part, item in zip(target.elts, self._unpacked(target.elts, value), strict=True):
                self.assign(part.value if isinstance(part, ast.Starred) else part, item)

    def _unpacked(self, targets: list[ast.expr], value: Any) -> list[Any]:
        items, count = self.items(value), len(targets)
        star = next((index for index, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        if items is not None and star is not None and len(items) >= count - 1:
            end = len(items) - (count - star - 1)
            return [*items[:star], self.new(items[star:end]), *items[end:]]
        if items is not None and len(items) == count:
            return items
        if isinstance(value, torch.Size):
            message = f"this line unpacks {count} sizes, but the tensor {as_tuple(value)} has {axes(len(value))}"
            self.fail(finding_at(self.site().place(), "no-such-axis", message), None)
        return [UNKNOWN] * count

    def _Return(self, node: ast.Return) -> bool:
        value, frame = self.evaluate(node.value) if node.value else None, self.frame
        self.at(node)
        if frame.contract and node.value:
            frame.contract.check_result(value, as_receiver(node.value))
            if isinstance(value, Unknown) and has_shape(frame.contract.plan.result) and not frame.progress.losses:
                self.lose("the result is unknown")
        frame.returns.append(value)
        return False

    def _Raise(self, node: ast.Raise) -> None:
        raise Dead

    def _Assert(self, node: ast.Assert) -> None:
        self.last_inequality = None
        if self.truth(self.evaluate(node.test)) is False:
            raise Dead

    def _way(self, body: list[ast.stmt], start: Variables, doubt: bool) -> tuple[list[Variables], bool]:
        """Follow code that may not run. Gives its variables if it gets to its end, "
        "and whether it can leave otherwise."""
        exits = self._exits()
        self.frame.scope.names = dict(start)
        with self.unsure(doubt):
            try:
                ends = [self._variables] if self.execute(body) else []
            except Dead:
                ends = []
        return ends, self._exits() > exits

    def _exits(self) -> int:
        return len(self.frame.returns) + sum(len(loop.breaks) + len(loop.continues) for loop in self._loops)

    def _either(self, bodies: list[list[ast.stmt]], doubt: bool, ends: list[Variables]) -> bool:
        start = self._variables
        ways = [self._way(body, start, doubt) for body in bodies]
        if any(leaves for _, leaves in ways):  # so what follows may not run
            self.doubt, self.region = self.doubt + doubt, object()
        return self._go_on_with(ends + [end for found, _ in ways for end in found])

    def _If(self, node: ast.If) -> bool:
        self.last_inequality = None
        is_main = text_of(node.test) == "__name__ == '__main__'" if len(self.frames) == 1 else False
        truth = True if is_main else self.truth(self.evaluate(node.test))
        if truth is not None:
            return self.execute(node.body if truth else node.orelse)
        return self._either([node.body, node.orelse], self.may_guard(node.test), [])

    def _With(self, node: ast.With | ast.AsyncWith) -> bool:
        for item in node.items:
            self.evaluate(item.context_expr)
            if item.optional_vars:
                self.assign(item.optional_vars, UNKNOWN)
        if any(_EXPECTS_FAILURE.search(text_of(item.context_expr)) for item in node.items):
            return self._either([node.body, []], True, [])
        return self.execute(node.body)

    _AsyncWith = _With

    def _Try(self, node: ast.Try) -> bool:
        """A failure that has a handler may be meant to happen."""
        if not node.handlers:
            return self.execute(node.body) & self.execute(node.finalbody)
        start = self._variables
        ends, leaves = self._way([*node.body, *node.orelse], start, doubt=True)
        caught = dict.fromkeys(filter(None, (handler.name for handler in node.handlers)), UNKNOWN)
        self.frame.scope.names = _joined([start, self._variables]) | caught
        goes_on = self._either([handler.body for handler in node.handlers], True, ends)
        if leaves:
            self.doubt, self.region = self.doubt + 1, object()
        return self.execute(node.finalbody) and goes_on

    _TryStar = _Try

    def _Break(self, node: ast.Break | ast.Continue) -> bool:
        if self._loops:
            (self._loops[-1].breaks if isinstance(node, ast.Break) else self._loops[-1].continues).append(
                self._variables
            )
        return False

    _Continue = _Break

    def _round(self, body: list[ast.stmt], loop: _Loop) -> bool:
        """One pass through a loop's body. Whether there can be another."""
        outer, self._loops = self._loops, (*self._loops, loop)
        try:
            ends = [self._variables] if self.execute(body) else []
        finally:
            self._loops = outer
        ends, loop.continues = ends + loop.continues, []
        return self._go_on_with(ends)

    def _For(self, node: ast.For | ast.AsyncFor) -> bool:
        source = self.evaluate(node.iter)
        items, loop = self.items(source), _Loop()
        counts = isinstance(node.iter, ast.Call) and text_of(node.iter.func) == "range"
        if items is None or (len(items) > LONGEST_LOOP and isinstance(source, range)):
            self.assign(node.target, source[0] if isinstance(source, range) else NUMBER if counts else UNKNOWN)
            return self._any_number_of_rounds(
                node, loop, lambda: self.assign(node.target, NUMBER if counts else UNKNOWN)
            )
        for item in items:
            self.assign(node.target, self.current(item))
            if not self._round(node.body, loop):
                return self._go_on_with(loop.breaks)
        return self._finish(node, loop)

    _AsyncFor = _For

    def _While(self, node: ast.While) -> bool:
        loop = _Loop()
        for _ in range(LONGEST_LOOP):
            truth = self.truth(self.evaluate(node.test))
            if truth is False:
                return self._finish(node, loop)
            if truth is None or loop.breaks:
                break
            if not self._round(node.body, loop):
                return self._go_on_with(loop.breaks)
        with self.unsure(self.may_guard(node.test), may_not_run=False):
            return self._any_number_of_rounds(node, loop, lambda: None)

    def _any_number_of_rounds(self, node: Any, loop: _Loop, advance: Callable[[], None]) -> bool:
        """The first round is real if there is one. Later ones only show which variables they change."""
        for attempt in range(_ROUNDS_TO_SETTLE + 1):
            before, returns = self._variables, len(self.frame.returns)
            with self.unsure(doubt=attempt > 0 or (bool(self.probe.sizes) and not isinstance(node, ast.For))):
                try:
                    goes_on = self._round(node.body, loop)
                except Dead:
                    goes_on = False
            self.frame.scope.names = _joined([before, self._variables]) if goes_on else before
            advance()
            if len(self.frame.returns) > returns:
                self.doubt, self.region = self.doubt + 1, object()
            if attempt and all(name in before and value is before[name] for name, value in self._variables.items()):
                break
        else:
            self.frame.scope.names |= dict.fromkeys(_stored_names(node.body), UNKNOWN)
        return self._finish(node, loop)

    def _finish(self, node: Any, loop: _Loop) -> bool:
        if not loop.breaks:
            return self.execute(node.orelse)
        return self._either([node.orelse], False, loop.breaks)
