"""Makes functions from generated source, in a way that tracebacks and torch.compile can live with."""

import builtins
import functools
import hashlib
import inspect
import linecache
import types
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..findings.frames import GENERATED_PREFIX

Parameter = inspect.Parameter
_STARS: dict[object, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
# The `stacklevel` of `warnings` and `logging` doesn't count the frames of a file with these words in its name.
_UNCOUNTED = "skipped like importlib._bootstrap"


class ParameterLists(NamedTuple):
    declared: str  # after `def name`, without defaults
    passed: str  # to hand the same call on
    values: str  # a tuple with one item for each parameter


def parameter_lists(parameters: Mapping[str, Parameter]) -> ParameterLists:
    bare = [Parameter(parameter.name, parameter.kind) for parameter in parameters.values()]
    passed = [f"{p.name}={p.name}" if p.kind is p.KEYWORD_ONLY else _STARS.get(p.kind, "") + p.name for p in bare]
    values = "".join(f"{name}, " for name in parameters)
    return ParameterLists(str(inspect.Signature(bare))[1:-1], ", ".join(passed), f"({values})")


def set_defaults(function: types.FunctionType, parameters: Mapping[str, Parameter]) -> None:
    optional = [parameter for parameter in parameters.values() if parameter.default is not Parameter.empty]
    function.__defaults__ = tuple(p.default for p in optional if p.kind is not p.KEYWORD_ONLY) or None
    function.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY} or None


def indented(lines: Sequence[str], levels: int) -> str:
    return ("\n" + "    " * levels).join(lines)


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> types.CodeType:
    # Named after its text, so that decorating the same function again and again doesn't fill linecache.
    filename = f"{GENERATED_PREFIX} {hashlib.sha256(source.encode()).hexdigest()[:8]}, {_UNCOUNTED}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    return next(item for item in compile(source, filename, "exec").co_consts if isinstance(item, types.CodeType))


def define(source: str, namespace: dict[str, Any], name: str) -> types.FunctionType:
    """The one function that `source` defines. Its code object is its own, since torch.compile caches by it."""
    code = _compiled(source).replace(co_name=name.rpartition(".")[2], co_qualname=name)
    # The module, which pickles by name. No `__name__`, or torch would look our globals up in that module.
    namespace["__builtins__"] = builtins
    return types.FunctionType(code, namespace)
