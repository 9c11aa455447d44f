"""Turns postponed and quoted annotations into the objects that they name."""

import ast
import contextlib
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from ..findings.frames import outward
from ..findings.source import tree_of

_LOOKS_LIKE_A_SHAPE = re.compile(r"""\w\[[^\[\]]+,\s*\\?["']|\bshape\(""")
_OTHER_QUOTED_HINTS = re.compile(r"\bLiteral\[[^\]]*\]|\b(?:dict|Dict|tuple|Tuple|Union|Mapping|Annotated)\[")


def looks_like_a_shape(text: str) -> bool:
    return bool(_LOOKS_LIKE_A_SHAPE.search(_OTHER_QUOTED_HINTS.sub("", text)))


class Unresolved(Exception):
    """An annotation that can't be evaluated, at least not yet."""

    def __init__(self, annotation: object, cause: Exception, typing_only: bool) -> None:
        super().__init__(f"{type(cause).__name__}: {cause}")
        self.text = str(getattr(annotation, "__forward_arg__", annotation))
        self.may_appear_later = isinstance(cause, NameError | AttributeError) and not typing_only
        self.typing_only = typing_only  # it names something imported under `if TYPE_CHECKING:`
        self.looks_like_a_shape = looks_like_a_shape(self.text)


class Scope:
    """The names that a definition's annotations can see."""

    def __init__(self, module_names: dict[str, Any], qualname: str, extra: dict[str, Any]) -> None:
        self._module_names = module_names
        self._extra = extra
        self.enclosing = qualname.split(".")[:-1]
        # Frames, not copies of their locals, so that later definitions show up. Dropped with the scope.
        self._frames = [
            frame
            for frame in outward(sys._getframe(1))
            if frame.f_globals is module_names
            and (frame.f_code.co_name == "<module>" or qualname.startswith(frame.f_code.co_qualname + "."))
        ]
        self.is_defining = True
        self._class_bodies = {
            frame.f_code.co_name for frame in self._frames if not frame.f_code.co_flags & inspect.CO_NEWLOCALS
        }

    @classmethod
    def of_function(cls, function: Callable[..., Any], owner: type | None = None) -> "Scope":
        inner = inspect.unwrap(function)
        extra = {parameter.__name__: parameter for parameter in getattr(inner, "__type_params__", ())}
        if isinstance(inner, types.FunctionType):
            extra |= _filled_cells(inner)
        names = getattr(inner, "__globals__", None) or _module_names(inner)
        return cls(names, getattr(inner, "__qualname__", ""), extra | (_class_names(owner) if owner else {}))

    def for_class(self, owner: type) -> "Scope":
        """The scope of a class's fields. A class of the same module may be local to the same function."""
        scope = Scope(_module_names(owner), owner.__qualname__, _class_names(owner))
        if scope._module_names is self._module_names or owner.__module__ == self._module_names.get("__name__"):
            scope._module_names = self._module_names
            scope._frames = scope._frames or self._frames
        scope.is_defining = self.is_defining
        return scope

    def resolve(self, annotation: object) -> Any:
        if isinstance(annotation, type) and not isinstance(annotation, types.GenericAlias):
            return annotation
        names = self._names()
        try:
            hint = getattr(annotation, "__forward_arg__", annotation)
            if isinstance(hint, str):
                hint = eval(hint, names)  # an annotation is Python by definition; the dim strings in it stay text
            holder = types.SimpleNamespace(__annotations__={"hint": hint})
            return typing.get_type_hints(holder, names, {}, include_extras=True)["hint"]
        except Exception as cause:
            tree = tree_of(str(self._module_names.get("__file__"))) if isinstance(cause, NameError) else None
            typing_only = tree is not None and getattr(cause, "name", None) in _typing_only_names(tree)
            raise Unresolved(annotation, cause, typing_only) from cause

    def _names(self) -> dict[str, Any]:
        names = dict(self._module_names)
        for frame in reversed(self._frames):
            code = frame.f_code
            if code.co_flags & inspect.CO_NEWLOCALS:
                for local in (*code.co_varnames, *code.co_cellvars):  # a local hides a global even before it is set
                    names.pop(local, None)
                names |= frame.f_locals
            else:
                names |= frame.f_locals if code.co_name == "<module>" else _hints_among(frame.f_locals)
        if self.is_defining:
            for name in self._class_bodies:  # until the class exists, its name may still mean an older one
                names.pop(name, None)
        return names | self._extra


def _module_names(definition: object) -> dict[str, Any]:
    module = sys.modules.get(getattr(definition, "__module__", ""))
    return vars(module) if module else {}


def _filled_cells(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    names = {}
    for name, cell in cells:
        with contextlib.suppress(ValueError):  # not assigned yet
            names[name] = cell.cell_contents
    return names


def _class_names(owner: type) -> dict[str, Any]:
    parameters = {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
    return {**parameters, **_hints_among(vars(owner)), owner.__name__: owner}


def _hints_among(class_body: typing.Mapping[str, Any]) -> dict[str, Any]:
    """A method called `float` or a field called `date` must not hide the type of that name."""
    return {name: value for name, value in class_body.items() if isinstance(value, type) or typing.get_origin(value)}


@functools.lru_cache(maxsize=32)
def _typing_only_names(tree: ast.Module) -> frozenset[str]:
    guarded = [node for node in tree.body if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)]
    nodes = [node for block in guarded for statement in block.body for node in ast.walk(statement)]
    imported = {(node.asname or node.name).partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return frozenset(imported | assigned)
