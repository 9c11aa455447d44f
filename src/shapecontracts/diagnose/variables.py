"""Follows a name in the user's source back to the line that gave it its value."""

import ast
from collections.abc import Iterable, Iterator

from ..findings.finding import Place
from ..findings.sites import Site
from ..findings.source import Function, last_name, own_nodes, tree_of

_COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)
_MOST_HOPS = 4


def origin_of(expression: ast.expr, site: Site) -> tuple[Place, str] | None:
    """Where the first traceable variable in an expression at `site` is set, and its name."""
    tree = tree_of(site.path)
    found = _Tracer(tree).first(expression, site.place().line, _MOST_HOPS) if tree else None
    return found and (Place(site.path, found[0]), found[1])


def assignments(scope: ast.AST) -> Iterator[tuple[ast.expr, ast.expr, int]]:
    """Each target in a scope, with the value that it takes its own from, and the line."""
    for node in own_nodes(scope):
        if isinstance(node, ast.Assign):
            for target in node.targets:
                yield from ((part, value, node.lineno) for part, value in _paired(target, node.value))
        elif isinstance(node, ast.AnnAssign | ast.AugAssign) and node.value is not None:
            yield node.target, node.value, node.lineno


def _paired(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    values: list[ast.expr] = []
    if isinstance(value, ast.Tuple):
        values = value.elts
    elif isinstance(value, ast.Call) and last_name(value.func) == "zip":
        values = value.args
    for index, part in enumerate(target.elts):
        yield from _paired(part, values[index] if len(values) == len(target.elts) else value)


def nodes_in(path: str) -> Iterable[ast.AST]:
    """There are none if the file's text is gone or does not parse."""
    tree = tree_of(path)
    return ast.walk(tree) if tree else ()


def calls_of(scope: ast.AST, name: str) -> list[ast.Call]:
    return [node for node in ast.walk(scope) if isinstance(node, ast.Call) and last_name(node.func) == name]


def argument_of(call: ast.Call, position: int | None, name: str) -> ast.expr | None:
    if position is not None and position < len(call.args):
        return None if any(isinstance(a, ast.Starred) for a in call.args[: position + 1]) else call.args[position]
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _variables(node: ast.AST) -> Iterator[ast.Name | ast.Attribute]:
    if isinstance(node, ast.Name | ast.Attribute):
        yield node
        return
    for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
        yield from _variables(child)


def _has_parameter(function: Function, name: str) -> bool:
    return any(isinstance(node, ast.arg) and node.arg == name for node in ast.walk(function.args))


class _Tracer:
    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree

    def first(self, expression: ast.expr, line: int, hops: int) -> tuple[int, str] | None:
        for variable in _variables(expression) if hops else ():
            follow = self._name if isinstance(variable, ast.Name) else self._attribute
            if found := follow(last_name(variable), variable, line, hops - 1):
                return found
        return None

    def _around(self, line: int) -> list[ast.AST]:
        """The nodes that span a line, innermost first."""
        spans = [
            n for n in ast.walk(self.tree) if getattr(n, "lineno", line + 1) <= line <= getattr(n, "end_lineno", 0)
        ]
        return spans[::-1]

    def _name(self, name: str, _: ast.expr, line: int, hops: int) -> tuple[int, str] | None:
        around = self._around(line)
        for node in around:
            for loop in node.generators if isinstance(node, _COMPREHENSIONS) else [node]:
                if isinstance(loop, ast.For | ast.comprehension):
                    for target, values in _paired(loop.target, loop.iter):
                        if getattr(target, "id", None) == name:
                            return self.first(values, values.lineno, hops) or (values.lineno, name)
        function = next((node for node in around if isinstance(node, Function)), None)
        for scope in filter(None, (function, self.tree)):
            lines = [at for target, _, at in assignments(scope) if getattr(target, "id", None) == name]
            if lines := [at for at in lines if at < line or (function and scope is self.tree)]:
                return lines[-1], name
            if scope is function and _has_parameter(function, name):
                return self._parameter(name, function, around, hops)
        return None

    def _parameter(self, name: str, function: Function, around: list[ast.AST], hops: int) -> tuple[int, str] | None:
        owner = next((node for node in around if isinstance(node, ast.ClassDef) and function in node.body), None)
        calls = calls_of(self.tree, owner.name if owner and function.name == "__init__" else function.name)
        if len(calls) != 1:
            return None
        parameters = function.args.args[1:] if owner else function.args.args  # without `self`
        names = [parameter.arg for parameter in parameters]
        passed = argument_of(calls[0], names.index(name) if name in names else None, name)
        if passed is None:
            return function.lineno, name
        is_alias = isinstance(passed, ast.Name | ast.Attribute)
        return (is_alias and self.first(passed, passed.lineno, hops)) or (passed.lineno, name)

    def _attribute(self, name: str, node: ast.expr, line: int, hops: int) -> tuple[int, str] | None:
        classes = [cls for cls in ast.walk(self.tree) if isinstance(cls, ast.ClassDef)]
        own = [cls for cls in self._around(line) if isinstance(cls, ast.ClassDef)][:1]
        is_own = ast.unparse(node) == f"self.{name}"
        found = [
            (value, at)
            for cls in (own if is_own else [cls for cls in classes if cls not in own])
            for scope in (cls, *(member for member in cls.body if isinstance(member, Function)))
            for target, value, at in assignments(scope)
            if ast.unparse(target) == (name if scope is cls else f"self.{name}")
        ]
        if len(found) != 1:
            return None
        value, at = found[0]
        return (isinstance(value, ast.Attribute) and self.first(value, at, hops)) or (at, name)
