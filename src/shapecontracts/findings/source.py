"""Reads the user's source, to point at the right line and to speak of values by their names."""

import ast
import contextlib
import functools
import importlib.util
import inspect
import io
import linecache
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeVar

from .finding import Place
from .frames import place_of
from .parsing import parse_quietly
from .session import other_cells

Function = ast.FunctionDef | ast.AsyncFunctionDef
N = TypeVar("N", bound=ast.AST)
T = TypeVar("T")

as_started: dict[str, bytes] = {}  # the files that `run` has loaded


def remember(path: str) -> None:
    """The user may well change a file during a long run. Findings and their edits are about the text that runs."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # Python itself reports these
        content = as_started[path] = Path(path).read_bytes()
        quote_from(path, content)


def quote_from(path: str, content: bytes) -> None:
    """Messages quote their lines from linecache. With no time stamp, it keeps them as given."""
    linecache.cache[path] = (len(content), None, list(io.StringIO(importlib.util.decode_source(content))), path)


def tree_of(path: str) -> ast.Module | None:
    """The parsed file or notebook cell; None if its text is gone or does not parse."""
    return _parse("".join(linecache.getlines(path)))


def trees_in_sight(path: str) -> Iterator[tuple[str, ast.Module]]:
    """The file's own. After a cell's come those of the other cells, latest first."""
    for own in (path, *(cell.path for cell in reversed(other_cells(path)))):
        if tree := tree_of(own):
            yield own, tree


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> ast.Module | None:
    try:
        return parse_quietly(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def written_function(function: Any) -> Any:
    """The innermost Python function behind a decorated one. What that wraps may be no function at all."""
    return inspect.unwrap(function, stop=lambda outer: not inspect.isfunction(getattr(outer, "__wrapped__", None)))


def definition_of(code: CodeType) -> Function | None:
    tree = tree_of(code.co_filename)
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, Function) and first_line(node) == code.co_firstlineno:
            return node
    return None


def first_line(node: Function | ast.ClassDef) -> int:
    return min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])


def after_docstring(scope: Function | ast.Module) -> int:
    """The index of its first statement that isn't its docstring."""
    return 0 if ast.get_docstring(scope) is None else 1


def own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of one scope in source order, without the insides of functions and classes defined in it."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, Function | ast.ClassDef | ast.Lambda):
            yield from own_nodes(child)


def definition_place(code: CodeType) -> Place:
    node = definition_of(code)
    return Place(code.co_filename, node.lineno if node else code.co_firstlineno)


def exits_of(code: CodeType) -> list[ast.Return | ast.Yield]:
    """The statements by which a function hands out a value: its yields if it has any, else its returns."""
    node = definition_of(code)
    nodes = list(own_nodes(node)) if node else []
    yields: list[ast.Return | ast.Yield] = [child for child in nodes if isinstance(child, ast.Yield)]
    return yields or [child for child in nodes if isinstance(child, ast.Return)]


def variable_holding(value: object, frame: FrameType | None) -> str | None:
    """The name that the frame's current line uses for this very object."""
    if frame is None or value is None:
        return None
    for name in re.findall(r"(?<![\w.])[^\W\d]\w*", place_of(frame).source()):
        if frame.f_locals.get(name, frame.f_globals.get(name)) is value:
            return str(name)
    return None


def measured_variable(node: ast.AST | None) -> ast.Name | None:
    """The `x` of `x.shape` or `x.size()`."""
    match node:
        case ast.Attribute(value=ast.Name() as name, attr="shape"):
            return name
        case ast.Call(func=ast.Attribute(value=ast.Name() as name, attr="size"), args=[], keywords=[]):
            return name
    return None


def assigned_to(target: ast.Subscript, path: str) -> ast.expr | None:
    """The `value` of `x[i] = value`, also as one of several."""
    tree = tree_of(path)
    for statement in (node for node in (ast.walk(tree) if tree else ()) if isinstance(node, ast.Assign)):
        match statement.targets, statement.value:
            case [ast.Tuple(elts=targets)], ast.Tuple(elts=values) if len(targets) == len(values):
                pairs = list(zip(targets, values, strict=True))
            case _:
                pairs = [(own, statement.value) for own in statement.targets]
        for own, value in pairs:
            if (own.lineno, own.col_offset) == (target.lineno, target.col_offset) and text_of(own) == text_of(target):
                return value
    return None


def last_name(node: ast.AST | None) -> str:
    """The `Linear` of both `Linear` and `nn.Linear`. Empty for any other expression."""
    return getattr(node, "attr", getattr(node, "id", ""))


def word_of(node: ast.AST) -> str:
    """The `b` of `b`, `a.b` and `a["b"]`."""
    match node:
        case ast.Name(id=word) | ast.Attribute(attr=word) | ast.Subscript(slice=ast.Constant(value=str(word))):
            return word
    return ""


def excerpt_of(node: ast.AST, most: int = 60) -> str:
    text = text_of(node).partition("\n")[0]
    return text if len(text) <= most else f"{text[: most - 3]}..."


def per_node(function: Callable[[N], T]) -> Callable[[N], T]:
    """Remembers the answer on the node. A cache would keep the trees of an editor's earlier versions alive."""
    key = f"_{function.__name__}"

    @functools.wraps(function)
    def remembered(node: N) -> T:
        known: dict[str, T] = vars(node)
        if key not in known:
            known[key] = function(node)
        return known[key]

    return remembered


@per_node
def text_of(node: ast.AST) -> str:
    return ast.unparse(node)


def as_receiver(node: ast.expr) -> str:
    """The expression's text, ready for `.method()` to be appended."""
    text = text_of(node)
    return text if isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript) else f"({text})"
