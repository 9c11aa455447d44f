"""Reads a type hint into the tree of `nodes`."""

import collections.abc
import dataclasses
import functools
import inspect
import numbers
import re
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any, get_args, get_origin

import jaxtyping
import torch
from beartype import BeartypeConf, FrozenDict
from beartype.door import is_bearable
from beartype.roar import BeartypeException

from ..dims.notation import parse_dims
from ..findings.errors import ContractError
from ..findings.silence import warnings_silenced
from .dtypes import category_name, from_jaxtyping, is_category
from .nodes import (
    ANYTHING,
    Array,
    Each,
    Either,
    Entries,
    Every,
    Field,
    Fields,
    Items,
    Node,
    Plain,
    Recursion,
    has_shape,
    is_checked,
)
from .scope import Scope, Unresolved
from .tracing import with_callees_uncompiled
from .validator import declared_by

_WHOLE = int | numbers.Integral | torch.SymInt
_LENIENT = BeartypeConf(
    hint_overrides=FrozenDict({int: _WHOLE, float: float | torch.SymFloat | _WHOLE, complex: complex | float | int})
)
_QUALIFIERS = {"Final", "ClassVar", "Required", "NotRequired", "ReadOnly"}
_STANDARD_CONTAINERS = ("builtins", "collections", "collections.abc")


@with_callees_uncompiled
def _bearable(hint: Any, conf: BeartypeConf | None, value: object) -> bool:
    return is_bearable(value, hint, conf=conf or _LENIENT)


def fits_plain_hint(value: object, text: str, names: dict[str, Any]) -> bool:
    """As a contract would judge it. A hint that can't be read is not checked."""
    try:
        hints = typing.get_type_hints(types.SimpleNamespace(__annotations__={"value": text}), names)
        return _bearable(hints["value"], None, value)
    except Exception:
        return True


def hint_text(hint: object) -> str:
    if hint is type(None):
        return "None"
    text = hint.__name__ if isinstance(hint, type) else repr(hint)
    return re.sub(r"\b(?:typing|jaxtyping|collections\.abc|torch)\.", "", text)


class HintReader:
    """Reads the hints of one function. `unchecked` collects the reasons why any of them can't be enforced."""

    def __init__(self, scope: Scope, conf: BeartypeConf | None, shapes_only: bool, records_alone: bool = False) -> None:
        self.scope = scope
        self.conf = conf
        self.shapes_only = shapes_only
        self.records_alone = records_alone
        self.unchecked: list[str] = []
        self._being_read: dict[object, Recursion] = {}
        self._records: dict[type, Node] = {}
        self._is_overriding = False

    def read(self, hint: Any) -> Node:
        origin, arguments = get_origin(hint), get_args(hint)
        if (replacement := self._override_of(hint)) is not None:
            return replacement
        if hint is Any or hint is object:
            return ANYTHING
        if isinstance(hint, str | typing.ForwardRef):
            return self._once(getattr(hint, "__forward_arg__", hint), lambda: self.read(self.scope.resolve(hint)))
        if origin is Annotated:
            return self._annotated(hint)
        if origin in (typing.Union, types.UnionType):
            return self._union(hint)
        if (meant := self._stood_for(hint)) is not hint:
            node = self._once(id(hint), lambda: self.read(meant))
            # beartype knows better what a TypeVar or an alias of plain types means.
            return node if has_shape(node) or not isinstance(hint, typing.TypeVar) else self._plain(hint)
        if isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray) and hasattr(hint, "dim_str"):
            return self._array(hint)
        if is_category(hint):
            raise ContractError(f"{hint.__name__} needs an array type and dims, as in {hint.__name__}[Tensor, '...']")
        if _is_record(origin or hint):
            return self._record(origin or hint)
        if isinstance(origin, type) and origin.__module__ in _STANDARD_CONTAINERS and arguments:
            return self._container(hint, origin, arguments)
        return self._plain(hint)

    def _override_of(self, hint: Any) -> Node | None:
        """What `conf.hint_overrides` puts for a hint, if either has a shape. beartype applies the others itself."""
        overrides = self.conf.hint_overrides.items() if self.conf and not self._is_overriding else ()
        for old, new in overrides:
            if old == hint:
                self._is_overriding = True  # the new hint may mention the old
                try:
                    written, replacement = self.read(old), self.read(new)
                finally:
                    self._is_overriding = False
                return replacement if has_shape(written) or has_shape(replacement) else None
        return None

    def _once(self, key: object, read: Callable[[], Node]) -> Node:
        """Read something that may mention itself."""
        if key in self._being_read:
            return self._being_read[key]
        recursion = self._being_read[key] = Recursion("...", (), ANYTHING)
        try:
            recursion.target = read()
        finally:
            del self._being_read[key]
        return recursion.target

    def _stood_for(self, hint: Any) -> Any:
        """What an alias, a qualifier or the like stands for; otherwise the hint itself."""
        origin = get_origin(hint)
        if getattr(origin, "_name", None) in _QUALIFIERS:
            return get_args(hint)[0]
        if type(origin or hint).__name__ == "TypeAliasType":
            value = (origin or hint).__value__
            return value[get_args(hint)] if origin and getattr(value, "__parameters__", ()) else value
        if isinstance(hint, dataclasses.InitVar):
            return hint.type
        if isinstance(hint, typing.NewType):
            return hint.__supertype__
        if isinstance(hint, typing.TypeVar):
            return hint.__bound__ or Any
        if hint is typing.Self:
            enclosing = self.scope.enclosing
            is_in_a_class = bool(enclosing) and enclosing[-1] != "<locals>"
            return enclosing[-1] if is_in_a_class else Any
        if isinstance(hint, typing.ParamSpecArgs | typing.ParamSpecKwargs) or origin is typing.Unpack:
            return Any
        return type(None) if hint is None else hint

    def _array(self, hint: Any) -> Array:
        classes = () if hint.array_type is Any else (hint.array_type,)
        dtypes = from_jaxtyping(category_name(hint), hint.dtypes)
        return Array(hint_text(hint), classes, parse_dims(hint.dim_str), dtypes)

    def _annotated(self, hint: Any) -> Node:
        base, *metadata = get_args(hint)
        shapes = [declared for declared in map(declared_by, metadata) if declared]
        others = [item for item in metadata if not declared_by(item)]
        node = self.read(base)
        if not shapes and not has_shape(node):
            return self._plain(hint, node.classes)
        for dims, dtypes in shapes:
            node = _with_shape(node, Array(f"{node.text} {dims.text!r}", (), dims, dtypes))
        validators = [item for item in others if type(item).__module__.startswith("beartype.")]
        if validators and not self.shapes_only:
            node = Every(node.text, node.classes, (node, self._plain(Annotated[(object, *validators)])))
        return node

    def _union(self, hint: Any) -> Node:
        arms = tuple(self.read(arm) for arm in get_args(hint))
        classes = tuple(cls for arm in arms for cls in arm.classes) if all(arm.classes for arm in arms) else ()
        text = " | ".join(arm.text for arm in arms)
        if not any(map(_is_structured, arms)) and not all(map(is_checked, arms)):
            return Plain(text, classes)
        return Either(text, classes, arms)

    def _container(self, hint: Any, origin: type, arguments: tuple[Any, ...]) -> Node:
        text, classes = hint_text(hint), (origin,)
        node: Node
        if origin is tuple and arguments[-1] is not ... and not any(map(_is_unpacked, arguments)):
            node = Items(text, classes, tuple(map(self.read, arguments)))
        elif issubclass(origin, collections.abc.Mapping) and len(arguments) == 2:
            node = Entries(text, classes, self.read(arguments[0]), self.read(arguments[1]))
        elif issubclass(origin, collections.abc.Iterable) and (len(arguments) == 1 or arguments[-1] is ...):
            node = Each(text, classes, self.read(arguments[0]))
        else:
            return self._plain(hint)
        return node if _is_structured(node) else self._plain(hint)

    def _record(self, record: type) -> Node:
        if record not in self._records or record in self._being_read:
            self._records[record] = self._once(record, lambda: self._read_record(record))
        return self._records[record]

    def _read_record(self, record: type) -> Node:
        outer, unchecked = self.scope, list(self.unchecked)
        try:
            fields = tuple(self._fields(record, outer))
        finally:
            self.scope = outer
        by_key = _is_typed_dict(record)
        node = Fields(
            record.__name__, (collections.abc.Mapping if by_key else record,), fields, by_key, self.records_alone
        )
        if has_shape(node):
            return node
        self.unchecked = unchecked  # its fields were never going to be checked
        return self._plain(record)

    def _fields(self, record: Any, outer: Scope) -> Iterator[Field]:
        defaults = getattr(record, "_field_defaults", {})
        annotations = field_annotations(record)
        if dataclasses.is_dataclass(record):
            defaults = {field.name: field.default for field in dataclasses.fields(record)}
            annotations = {name: annotations[name] for name in defaults}
        for name, (annotation, owner) in annotations.items():
            self.scope = outer.for_class(owner)
            try:
                hint = self.scope.resolve(annotation)
                node = self.read(hint)
            except Unresolved as reason:
                if reason.looks_like_a_shape or (reason.may_appear_later and outer.is_defining):
                    raise
                self.unchecked.append(f"the hint {reason.text!r} of {record.__name__}.{name} gives {reason}")
                continue
            # With postponed annotations, TypedDict itself doesn't see these two qualifiers.
            qualifier = getattr(get_origin(hint), "_name", None)
            optional = name in getattr(record, "__optional_keys__", ()) and qualifier != "Required"
            may_be_absent = optional or qualifier == "NotRequired" or dataclasses.is_dataclass(record)
            if is_checked(node):
                yield Field(name, node, may_be_absent, may_be_none=defaults.get(name, ...) is None)

    def _plain(self, hint: Any, classes: tuple[type, ...] = ()) -> Plain:
        origin = get_origin(hint)
        bare = origin or hint
        is_class = isinstance(bare, type) and origin is not Annotated and not getattr(bare, "_is_protocol", False)
        if is_class and not _is_typed_dict(bare):
            classes = (bare,)
        text = hint_text(hint)
        if self.shapes_only:
            return Plain(text, classes)
        for candidate in (hint, *classes[:1]):  # a class alone is better than nothing
            test = functools.partial(_bearable, candidate, self.conf)
            if (problem := _problem_with(test)) is None:
                overridden = self.conf is not None and bool(self.conf.hint_overrides)
                return Plain(text, classes, test, class_suffices=classes == (candidate,) and not overridden)
        self.unchecked.append(f"beartype cannot check {text} ({problem})")
        return Plain(text, classes)


def _problem_with(test: Callable[[object], bool]) -> str | None:
    try:
        with warnings_silenced():  # beartype's advice on `typing.List` is not our message
            test(None)
    except BeartypeException as error:
        return type(error).__name__
    except Exception:  # the user's own validator, which was not written for None
        return None
    return None


def _with_shape(node: Node, array: Array) -> Node:
    """Add what `shape` declares to the type that it annotates. In `Tensor | None`, None has no shape."""
    if isinstance(node, Either):
        arms = tuple(arm if arm.classes == (type(None),) else _with_shape(arm, array) for arm in node.arms)
        return Either(array.text, node.classes, arms)
    if isinstance(node, Plain) and type(None) in node.classes:
        classes = tuple(cls for cls in node.classes if cls is not type(None))
        arms = (dataclasses.replace(array, classes=classes), Plain("None", (type(None),)))
        return Either(array.text, node.classes, arms)
    if isinstance(node, Each):
        return Each(array.text, node.classes, _with_shape(node.item, array))
    if isinstance(node, Plain):
        return dataclasses.replace(array, classes=node.classes)
    return Every(array.text, node.classes, (node, array))


def _is_structured(node: Node) -> bool:
    return isinstance(node, Array | Recursion) or any(map(_is_structured, node.children()))


def _is_unpacked(hint: object) -> bool:
    return get_origin(hint) is typing.Unpack or getattr(hint, "__unpacked__", False)


def _is_typed_dict(hint: object) -> bool:
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__optional_keys__")


def is_named_tuple(hint: object) -> bool:
    return isinstance(hint, type) and issubclass(hint, tuple) and hasattr(hint, "_fields")


def _is_record(hint: object) -> bool:
    return isinstance(hint, type) and (dataclasses.is_dataclass(hint) or is_named_tuple(hint) or _is_typed_dict(hint))


def field_annotations(record: type) -> dict[str, tuple[object, type]]:
    """Each field's annotation, with the class that wrote it."""
    return {
        name: (annotation, owner)
        for owner in reversed(record.__mro__)
        for name, annotation in inspect.get_annotations(owner).items()
    }
