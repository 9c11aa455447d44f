"""Evaluates expressions."""

import abc
import ast
import re
from typing import Any

import torch

from ..findings.source import text_of
from .calls import Calls
from .hints import Alias
from .plain import OPERATORS
from .values import (
    LONGEST_SEQUENCE,
    NUMBER,
    UNKNOWN,
    Class,
    Dead,
    External,
    Scope,
    Unknown,
    join,
    leaves,
)

_ABOUT_SHAPES = re.compile(r"shape|size|dim|len\b|isinstance|numel|dtype|hasattr")


class Expressions(Calls):
    @abc.abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    def evaluate(self, node: ast.expr) -> Any:
        self.spend()
        handler = getattr(self, f"_{type(node).__name__}", None)
        if handler is not None:
            return handler(node)
        for child in ast.iter_child_nodes(node):  # a yield, an await or a set
            if isinstance(child, ast.expr):
                self.evaluate(child)
        return UNKNOWN

    def at(self, node: ast.AST) -> None:
        """The node whose operation comes next, now that its operands are evaluated."""
        self.frame.node = node

    def may_guard(self, condition: ast.expr) -> bool:
        """Whether an unknown condition may be there to keep the sizes at hand out of its branch."""
        return bool(self.probe.sizes) or bool(_ABOUT_SHAPES.search(text_of(condition)))

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        return self.lookup(node.id)

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = self.evaluate(node.value)
        self.store(node.target.id, value)
        return value

    def _Lambda(self, node: ast.Lambda) -> Any:
        return self.bare_function(node, None)[0]

    def _Attribute(self, node: ast.Attribute) -> Any:
        value = self.evaluate(node.value)
        self.at(node)
        return self.attribute(value, node.attr)

    def _Slice(self, node: ast.Slice) -> Any:
        return slice(*(None if part is None else self.evaluate(part) for part in (node.lower, node.upper, node.step)))

    def _Subscript(self, node: ast.Subscript) -> Any:
        value = self.evaluate(node.value)
        if isinstance(value, External) and value.name.startswith(
            ("typing.", "jaxtyping.", "builtins.", "collections.")
        ):
            return Alias(node, self.frame.scope)
        index = self.evaluate(node.slice)
        self.at(node)
        return value if isinstance(value, Class) else self.item(value, index)

    def spread(self, nodes: list[ast.expr]) -> list[Any] | None:
        """The values of a display or of a call's arguments; None if a `*` hides how many they are."""
        values: list[Any] = []
        is_known = True
        for node in nodes:
            items = self.items(self.evaluate(node.value)) if isinstance(node, ast.Starred) else [self.evaluate(node)]
            is_known &= items is not None and len(values) <= LONGEST_SEQUENCE
            values += items or []
        if not is_known:
            self.escape(values)
        return values if is_known else None

    def _Tuple(self, node: ast.Tuple) -> Any:
        return UNKNOWN if (values := self.spread(node.elts)) is None else tuple(values)

    def _List(self, node: ast.List) -> Any:
        return UNKNOWN if (values := self.spread(node.elts)) is None else self.new(values)

    def _Dict(self, node: ast.Dict) -> Any:
        entries: list[Any] = []
        for key, part in zip(node.keys, node.values, strict=True):
            name, value = key and self.evaluate(key), self.evaluate(part)
            entries += [(name, value)] if key else list(value.items()) if isinstance(value, dict) else [UNKNOWN]
        return self.natively(dict, entries)

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        parts = [self.evaluate(part.value if isinstance(part, ast.FormattedValue) else part) for part in node.values]
        is_plain = not any(
            getattr(part, "format_spec", None) or getattr(part, "conversion", -1) != -1 for part in node.values
        )
        text = "".join(map(str, parts)) if is_plain and all(isinstance(part, str | int) for part in parts) else None
        return UNKNOWN if text is None or len(text) > LONGEST_SEQUENCE else text

    def _Call(self, node: ast.Call) -> Any:
        function, args = self.evaluate(node.func), self.spread(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg or isinstance(value, dict):
                kwargs |= {keyword.arg: value} if keyword.arg else value
            else:
                args = None
        self.at(node)
        if args is None:  # with hidden arguments a method may still change its receiver
            self.escape([*getattr(function, "args", ()), getattr(function, "receiver", None), *kwargs.values()])
            return self.lose_if_tensors(getattr(function, "receiver", None), "a starred argument is unknown")
        return self.call(function, args, kwargs)

    def _BinOp(self, node: ast.BinOp) -> Any:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        if isinstance(node.op, ast.BitOr) and any(isinstance(side, Alias) for side in (left, right)):
            return Alias(node, self.frame.scope)
        self.at(node)
        return self.apply_operator(OPERATORS[type(node.op)], left, right)

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = self.evaluate(node.operand)
        if isinstance(node.op, ast.Not):
            return UNKNOWN if (truth := self.truth(value)) is None else not truth
        self.at(node)
        return self.apply_operator(OPERATORS[type(node.op)], value)

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        stops_at = isinstance(node.op, ast.Or)
        for index, part in enumerate(node.values[:-1]):
            value = self.evaluate(part)
            if (truth := self.truth(value)) is None:
                rest = ast.BoolOp(node.op, node.values[index + 1 :])
                last = self._perhaps(rest, part)
                return last if type(last) is bool and last is stops_at else UNKNOWN
            if truth is stops_at:
                return value
        return self.evaluate(node.values[-1])

    def _perhaps(self, node: ast.expr, condition: ast.expr) -> Any:
        with self.unsure(self.may_guard(condition)):
            try:
                return self.evaluate(node)
            except Dead:
                return UNKNOWN

    def _IfExp(self, node: ast.IfExp) -> Any:
        truth = self.truth(self.evaluate(node.test))
        if truth is not None:
            return self.evaluate(node.body if truth else node.orelse)
        return join(self._perhaps(node.body, node.test), self._perhaps(node.orelse, node.test))

    def _Compare(self, node: ast.Compare) -> Any:
        left, results = self.evaluate(node.left), []
        for op, comparator in zip(node.ops, node.comparators, strict=True):
            right = self.evaluate(comparator)
            self.at(node)
            results.append(self._compare(op, left, right))
            left = right
        if len(results) == 1 or any(result is False for result in results):
            return results[0] if len(results) == 1 else False
        return True if all(result is True for result in results) else UNKNOWN

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(op, ast.Is | ast.IsNot):
            if any(isinstance(side, Unknown | External) for side in (left, right)):
                return (
                    isinstance(op, ast.IsNot)
                    if any(a is NUMBER and b is None for a, b in ((left, right), (right, left)))
                    else UNKNOWN
                )
            is_sure = any(side is None or isinstance(side, bool) for side in (left, right)) or left is right
            return (left is right) == isinstance(op, ast.Is) if is_sure else UNKNOWN
        if isinstance(op, ast.In | ast.NotIn):
            options: Any = (
                list(right) if isinstance(right, list | tuple | dict) else right if isinstance(right, str) else UNKNOWN
            )
            if not all(isinstance(leaf, int | float | str | torch.dtype | None) for leaf in leaves([left, options])):
                return UNKNOWN
            return self.natively(lambda: (left in options) == isinstance(op, ast.In))
        return self.apply_operator(OPERATORS[type(op)], left, right)

    def _comprehension(self, generators: list[ast.comprehension], make: Any) -> list[Any] | None:
        frame, outer = self.frame, self.frame.scope
        frame.scope = Scope(outer.source, outer)
        try:
            return self._generate(generators, make)
        finally:
            frame.scope = outer

    def _generate(self, generators: list[ast.comprehension], make: Any) -> list[Any] | None:
        if not generators:
            return [make()]
        loop, values = generators[0], self.new([])
        source = self.evaluate(loop.iter)
        items = self.items(source)
        if items is None:
            self.assign(loop.target, NUMBER if isinstance(source, range) else UNKNOWN)
            with self.unsure(doubt=True):
                self._generate(generators[1:], make)
            return None
        for item in items:
            self.assign(loop.target, item)
            truth = self.truth(self.evaluate(ast.BoolOp(ast.And(), loop.ifs))) if loop.ifs else True
            inner = None if truth is None else self._generate(generators[1:], make) if truth else []
            if inner is None or len(values) > LONGEST_SEQUENCE:
                return None
            values += inner
        found: list[Any] = values
        return found

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        values = self._comprehension(node.generators, lambda: self.evaluate(node.elt))
        return UNKNOWN if values is None else values

    _GeneratorExp = _ListComp

    def _SetComp(self, node: ast.SetComp) -> Any:
        return UNKNOWN

    def _DictComp(self, node: ast.DictComp) -> Any:
        pairs = self._comprehension(node.generators, lambda: (self.evaluate(node.key), self.evaluate(node.value)))
        return UNKNOWN if pairs is None else self.natively(dict, pairs)
