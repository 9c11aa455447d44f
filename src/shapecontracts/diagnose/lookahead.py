"""Reads ahead in the running code, for lines that could hold a silent mistake and have yet to be watched."""

import ast
import functools
import inspect
from collections.abc import Container, Iterator
from types import CodeType, FrameType
from typing import NamedTuple

from ..findings.finding import Place
from ..findings.frames import Owner, outward, owner_of
from ..findings.sites import Site
from ..findings.source import Function, definition_of, last_name, tree_of, written_function
from ..rules.facts import LOSSES, REDUCTIONS, VIEWS

# Each silent mistake shows at one of these. A broadcast only counts once it is reduced.
_TELLING = frozenset({*REDUCTIONS, *VIEWS, *LOSSES, "softmax", "log_softmax", "multinomial"})
_OF_PYTHON = frozenset({"sum", "min", "max", "any", "all"})


Scope = tuple[str, ast.AST | None, dict[str, object]]  # a file, some code in it, and its globals


class Opening(NamedTuple):
    """Where a block was entered. To keep the frame itself would keep its tensors."""

    frame_id: int
    code: CodeType
    line: int


class _Calls(NamedTuple):
    telling: list[Place]
    callees: list[ast.expr]


def has_unwatched_lines(innermost: FrameType, opening: Opening, watched: Container[Place]) -> bool:
    """In the user's running functions within the block, and in the functions that those name."""
    waiting: list[Scope] = []
    for frame in outward(innermost):
        code = frame.f_code
        is_opener = id(frame) == opening.frame_id and code is opening.code
        if owner_of(code.co_filename) is Owner.USER:
            waiting.append((code.co_filename, _scope(code, opening.line if is_opener else 0), frame.f_globals))
        if is_opener:
            break
    else:  # the block was entered from elsewhere, so there is no telling what it will hold
        return True
    read: set[ast.AST] = set()
    while waiting:
        path, scope, names = waiting.pop()
        if scope is None:  # without its source, anything may come
            return True
        if scope not in read:
            read.add(scope)
            calls = _calls_in(path, scope)
            if any(place not in watched for place in calls.telling):
                return True
            waiting += (found for callee in calls.callees for found in _definitions(callee, path, names))
    return False


def _scope(code: CodeType, with_line: int) -> ast.AST | None:
    return _scope_in(code.co_filename, code, with_line)  # code objects of two files can be equal


@functools.lru_cache(maxsize=256)
def _scope_in(path: str, code: CodeType, with_line: int) -> ast.AST | None:
    whole = definition_of(code) or tree_of(path)
    if whole is None or not with_line:
        return whole
    blocks = (node for node in ast.walk(whole) if isinstance(node, ast.With))
    return next((block for block in blocks if block.lineno == with_line), whole)


@functools.lru_cache(maxsize=1024)
def _calls_in(path: str, scope: ast.AST) -> _Calls:
    calls, nodes = _Calls([], []), list(ast.iter_child_nodes(scope))
    while nodes:
        node = nodes.pop()
        if not isinstance(node, Function | ast.ClassDef):
            nodes += ast.iter_child_nodes(node)
        match node:
            case ast.Call(func=ast.Name(id=name)) if name in _OF_PYTHON:
                pass
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _TELLING:
                calls.telling.append(Site(path, node).place())
            case ast.Call(func=callee):
                calls.callees.append(callee)
    return calls


def _definitions(callee: ast.expr, path: str, names: dict[str, object]) -> Iterator[Scope]:
    """Any function of that name in the same file, and what a global or a module's attribute of that name is."""
    name = last_name(callee)
    yield from ((path, function, names) for function in _functions_by_name(tree_of(path)).get(name, ()))
    holder = names.get(getattr(callee.value, "id", "")) if isinstance(callee, ast.Attribute) else None
    value = vars(holder).get(name) if inspect.ismodule(holder) else names.get(name)
    if inspect.isfunction(value):
        written = written_function(value)
        code = written.__code__
        if owner_of(code.co_filename) is Owner.USER:
            yield code.co_filename, _scope(code, 0), written.__globals__


@functools.lru_cache(maxsize=32)
def _functions_by_name(tree: ast.Module | None) -> dict[str, list[Function]]:
    found: dict[str, list[Function]] = {}
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, Function) and node.name != "__init__":
            found.setdefault(node.name, []).append(node)
    return found
