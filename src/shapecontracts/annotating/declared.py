"""The dim names that a function already declares. New hints share them where they fit, and else avoid them."""

import ast
import functools
import re
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

from ..dims.notation import Dims, parse_dims
from ..findings.errors import ContractError
from ..findings.source import Function, definition_of, own_nodes, word_of
from .rows import RESULT

_QUOTED = re.compile(r"""\w\[[\w.]+, (['"])(.*?)\1\]|\bshape\((['"])(.*?)\3""")


def parameters_of(definition: Function) -> list[ast.arg]:
    arguments = definition.args
    listed = (*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg)
    return [parameter for parameter in listed if parameter]


def annotations_of(definition: Function) -> dict[str, ast.expr | None]:
    return {parameter.arg: parameter.annotation for parameter in parameters_of(definition)} | {
        RESULT: definition.returns
    }


def defaults_of(definition: Function) -> dict[str, ast.expr]:
    arguments = definition.args
    positional = zip(reversed([*arguments.posonlyargs, *arguments.args]), reversed(arguments.defaults), strict=False)
    pairs = [*reversed(list(positional)), *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)]
    return {parameter.arg: default for parameter, default in pairs if default}


def dims_in(annotation: ast.expr | None, namespace: Mapping[str, Any]) -> list[Dims]:
    """Also those behind an alias, and in the fields of a class."""
    if annotation is None:
        return []
    is_quoted = isinstance(annotation, ast.Constant) and isinstance(annotation.value, str)
    texts = [getattr(annotation, "value", "") if is_quoted else ast.unparse(annotation)]
    for word in re.findall(r"(?<![\w.'\"])[^\W\d][\w.]*", _QUOTED.sub("", texts[0])):
        first, *others = word.split(".")
        value = functools.reduce(lambda owner, name: getattr(owner, name, None), others, namespace.get(first))
        texts += [repr(getattr(value, "__value__", value)), repr(getattr(value, "__annotations__", ""))]
    return [dims for text in texts for match in _QUOTED.finditer(text) for dims in _parsed(match[2] or match[4] or "")]


def _parsed(text: str) -> list[Dims]:
    try:
        return [parse_dims(text)]
    except ContractError:
        return []


def _in_body(definition: Function) -> Iterator[tuple[str, Dims]]:
    for node in own_nodes(definition):
        match node:
            case ast.AnnAssign(target=target, annotation=annotation):
                yield from ((word_of(target), dims) for dims in dims_in(annotation, {}))
            case ast.Call(func=func, args=[tensor, ast.Constant(value=str(text)), *_]) if word_of(func) == "expect":
                yield from ((word_of(tensor), dims) for dims in _parsed(text))


@functools.cache
def declared_variables(code: CodeType) -> dict[str, Dims]:
    definition = definition_of(code)
    return dict(_in_body(definition)) if definition else {}


def declared_names(definition: Function, namespace: Mapping[str, Any]) -> set[str]:
    in_signature = [dims for hint in annotations_of(definition).values() for dims in dims_in(hint, namespace)]
    all_dims = [*in_signature, *(dims for _, dims in _in_body(definition))]
    return {name.lstrip("*") for dims in all_dims for axis in dims.axes for name in (axis.name, *axis.needs) if name}
