"""What a function's own source says of sizes."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator
from types import CodeType

from ..findings.source import Function, definition_of, own_nodes, word_of

_MEASURES = frozenset({"shape", "size", "len", "numel"})


@functools.cache
def _definition(code: CodeType, path: str) -> Function | None:
    """Equal code may stand in two files."""
    return definition_of(code)


def _nodes(code: CodeType) -> Iterator[ast.AST]:
    definition = _definition(code, code.co_filename)
    return (node for statement in (definition.body if definition else ()) for node in ast.walk(statement))


def named_definitions(scope: ast.AST, prefix: str = "") -> Iterator[tuple[str, Function]]:
    """Each function with its qualified name, the outer ones first."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, Function):
            yield prefix + node.name, node
        if isinstance(node, Function | ast.ClassDef):
            yield from named_definitions(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from named_definitions(node, prefix)


@functools.cache
def words_in(code: CodeType) -> set[str]:
    return set(map(word_of, _nodes(code))) | {word for word in code.co_consts if isinstance(word, str)}


@functools.cache
def globals_in(code: CodeType) -> list[str]:
    names = dict.fromkeys(node.id for node in _nodes(code) if isinstance(node, ast.Name))
    return [name for name in names if name not in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)]


def numbers_in(code: CodeType) -> set[int]:
    """Those that are written there, and what Python has folded them to."""
    return _numbers(_nodes(code)) | {number for number in code.co_consts if type(number) is int}


def chosen_numbers_in(code: CodeType) -> set[int]:
    """As in `3 if colour else 1`, in a table of sizes, and as the default of a look-up."""
    options: list[ast.AST] = []
    for node in _nodes(code):
        match node:
            case ast.IfExp(body=one, orelse=other):
                options += [one, other]
            case ast.Dict(values=values):
                options += values
            case ast.If() | ast.match_case():
                options += [
                    statement.value
                    for statement in (*node.body, *getattr(node, "orelse", ()))
                    if isinstance(statement, ast.Assign)
                ]
            case ast.Call(func=func, args=args) if word_of(func) in ("get", "getattr", "getenv"):
                options += args
    return _numbers(part for option in options for part in getattr(option, "elts", [option]))


def _numbers(nodes: Iterable[ast.AST]) -> set[int]:
    return {node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is int}


def cuts_off(code: CodeType) -> bool:
    return any(isinstance(node, ast.Slice) or word_of(node) in ("min", "split", "chunk") for node in _nodes(code))


@functools.cache
def opens_a_size(code: CodeType) -> bool:
    """With the -1 of a `view`."""
    views = (node for node in _nodes(code) if isinstance(node, ast.Call) and word_of(node.func) in ("view", "reshape"))
    return any(ast.unparse(size) == "-1" for view in views for size in view.args)


def squeezes_all(code: CodeType) -> bool:
    calls = (node for node in _nodes(code) if isinstance(node, ast.Call) and word_of(node.func) == "squeeze")
    for call in calls:
        dims = call.args[1:] if ast.unparse(call.func) == "torch.squeeze" else call.args
        if not dims and not call.keywords:
            return True
    return False


def has_break(code: CodeType) -> bool:
    return any(isinstance(node, ast.Break | ast.While) for node in _nodes(code))


def loop_counts_in(code: CodeType) -> set[str]:
    ranges = (node for node in _nodes(code) if isinstance(node, ast.Call) and word_of(node.func).endswith("range"))
    return {word_of(part) for node in ranges for argument in node.args for part in ast.walk(argument)}


def choices_in(code: CodeType, word: str) -> list[str]:
    """The strings that a variable is compared with."""
    compared: list[ast.AST] = []
    for node in _nodes(code):
        if isinstance(node, ast.Compare) and word_of(node.left) == word:
            compared += node.comparators
        elif isinstance(node, ast.Match) and word_of(node.subject) == word:
            compared += [case.pattern for case in node.cases]
    parts = (part for node in compared for part in ast.walk(node))
    return [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]


@functools.cache
def size_variables(code: CodeType) -> tuple[str, ...]:
    """The variables that are set to sizes, as in `B, T, C = x.shape` and `head_dim = C // heads`."""
    definition = _definition(code, code.co_filename)
    names: list[str] = []
    for node in own_nodes(definition) if definition else ():
        if isinstance(node, ast.Assign):
            is_measured = not _MEASURES.isdisjoint(map(word_of, ast.walk(node.value)))
            if is_measured or isinstance(node.value, ast.BinOp):
                names += [part.id for part in ast.walk(node.targets[0]) if isinstance(part, ast.Name)]
    return tuple(name for name in dict.fromkeys(names) if not name.startswith("_"))


def pattern_names(side: str) -> list[str | None]:
    """The name of each axis on one side of an einops pattern. None for a group or a number."""
    axes = re.findall(r"\([^)]*\)|\S+", side)
    return [] if "..." in axes else [axis if axis.isidentifier() and axis[0] != "_" else None for axis in axes]


def decorator_names(definition: Function | ast.ClassDef) -> list[str]:
    return [word_of(getattr(decorator, "func", decorator)) for decorator in definition.decorator_list]
