"""`contract`, on functions, methods and classes."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any, TypeVar, overload

import torch
from beartype import BeartypeConf

from ..dims.signature import parse_signature
from ..findings.errors import ContractError, warn
from ..findings.finding import NOWHERE, Place
from ..findings.source import definition_place
from .claw import leave_to_contract
from .hints import HintReader, field_annotations, is_named_tuple
from .plan import Hinted, Options, Parameter, Plan, describe, has_no_type_check, make_plan, read_hints, turns_checks_off
from .report import unchecked
from .scope import Scope
from .tracing import let_torchscript_see_through
from .wrapper import MARK, Wrapping, is_generator

T = TypeVar("T")

_DESCRIPTORS = (staticmethod, classmethod, property, functools.cached_property)


@overload
def contract(
    signature: str | None = None,
    /,
    *,
    sizes: str | None = None,
    same_device: bool = False,
    conf: BeartypeConf | None = None,
) -> Callable[[T], T]: ...
@overload
def contract(
    target: T, /, *, sizes: str | None = None, same_device: bool = False, conf: BeartypeConf | None = None
) -> T: ...
def contract(
    target: Any = None, /, *, sizes: str | None = None, same_device: bool = False, conf: BeartypeConf | None = None
) -> Any:
    """Check a function's, a method's or a class's declared shapes and other hints on every call.

    Shapes come from jaxtyping hints, from `shape`, or from a signature string:
    `@contract("batch channels h w -> batch classes")`.

    Args:
        sizes: An object, such as "self" or "self.cfg", whose int attributes set the dims of the same names.
        same_device: Require one device of all declared tensors, 0-d CPU tensors aside.
        conf: beartype's settings, for shapes and other hints alike.
    """
    signature = parse_signature(target) if isinstance(target, str) else None
    options = Options(signature, sizes, same_device, conf)
    if target is None or signature:
        return lambda decorated: apply(decorated, options)
    return apply(target, options)


def apply(target: Any, options: Options, owner: type | None = None) -> Any:
    if has_no_type_check(target):
        return target
    if isinstance(target, type):
        return _apply_to_class(target, options)
    if isinstance(target, staticmethod | classmethod):
        return _rebuilt(target, target.__func__, type(target), options, owner)
    if isinstance(target, functools.cached_property):
        cached = _rebuilt(target, target.func, functools.cached_property, options, owner)
        cached.attrname = target.attrname
        return cached
    if isinstance(target, property):
        if target.fset is not None:
            target = _rebuilt(target, target.fset, target.setter, dataclasses.replace(options, signature=None), owner)
        return _rebuilt(target, target.fget, target.getter, options, owner) if target.fget else target
    if isinstance(target, torch.nn.Module):
        raise ContractError(f"contract decorates a class or a function; for this {type(target).__name__}, use attach")
    if not callable(target):
        raise ContractError(f"contract takes a function, a class or a signature string, not {type(target).__name__}")
    if hasattr(target, MARK) and options.only_if_shaped and not options.signature:
        return target  # its own decorator's options win over those of its class or its package
    return _Definition(target, options, owner).wrapped()


def apply_on_import(target: Any, shapes_only: bool) -> Any:
    """Never fails, and leaves alone what has no shape hint. A class's methods have had their own turn."""
    options = Options(shapes_only=shapes_only, only_if_shaped=True, lenient=True)
    if has_no_type_check(target):
        return target
    if not isinstance(target, type):
        return apply(target, options) if inspect.isfunction(target) else target
    _set_members(target, _checked_constructor(target, options))
    return target


def unenforced_plan(function: Callable[..., Any]) -> Plan | None:
    """What a function's shape hints declare, without wrapping it."""
    if has_no_type_check(function):
        return None
    definition = _Definition(function, Options(shapes_only=True, only_if_shaped=True), None)
    definition.scope.is_defining = False
    return definition.plan()


def _rebuilt(descriptor: T, function: Any, rebuild: Callable[[Any], T], options: Options, owner: type | None) -> T:
    wrapped = apply(function, options, owner)
    return descriptor if wrapped is function else rebuild(wrapped)


def _apply_to_class(cls: type, options: Options) -> type:
    for_methods = dataclasses.replace(options, signature=None, only_if_shaped=True)
    for_constructor = dataclasses.replace(for_methods, sizes=None)  # the attributes aren't set yet
    members = dict(vars(cls))
    if options.signature:
        if not callable(getattr(cls, "forward", None)) or cls.forward is torch.nn.Module.forward:  # type: ignore[attr-defined]
            raise ContractError(f"a signature string on a class is for its forward, and {cls.__name__} has none")
        members["forward"] = inspect.getattr_static(cls, "forward")

    changed = _checked_constructor(cls, for_constructor)
    if constructor := _generated_constructor(cls):
        del members[constructor]
    elif cls.__init__ is object.__init__:  # type: ignore[misc]
        _refuse_undecorated_fields(cls)
    for name, member in members.items():
        if inspect.isfunction(member) or isinstance(member, _DESCRIPTORS):
            chosen = for_constructor if name in ("__init__", "__new__") else for_methods
            changed[name] = apply(member, options if name == "forward" and options.signature else chosen, cls)
    _set_members(cls, changed)  # last, so that an error leaves the class as it was
    return cls


def _set_members(cls: type, members: Mapping[str, Any]) -> None:
    for name, member in members.items():
        if member is not inspect.getattr_static(cls, name):
            setattr(cls, name, staticmethod(member) if name == "__new__" and inspect.isfunction(member) else member)


def _checked_constructor(cls: type, options: Options) -> dict[str, Any]:
    """The constructor that was generated from a record's fields, checked against them."""
    name = _generated_constructor(cls)
    if name is None or hasattr(getattr(cls, name), MARK):
        return {}
    return {name: _Definition(getattr(cls, name), options, cls, field_annotations(cls)).wrapped()}


def _generated_constructor(cls: type) -> str | None:
    if not (is_named_tuple(cls) or dataclasses.is_dataclass(cls)):
        return None
    name = "__new__" if is_named_tuple(cls) else "__init__"
    code = _code_of(getattr(cls, name)) if name in vars(cls) else None
    return name if code and code.co_filename == "<string>" else None


def _refuse_undecorated_fields(cls: type) -> None:
    scope = Scope.of_function(cls, cls)
    annotations = {name: functools.partial(scope.resolve, hint) for name, hint in inspect.get_annotations(cls).items()}
    if read_hints(annotations, HintReader(scope, None, shapes_only=True), is_generator=False).has_shape():
        raise ContractError(f"nothing would check the fields of {cls.__name__}; put @contract above @dataclass")


def _code_of(function: Callable[..., Any]) -> CodeType | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code if isinstance(code, CodeType) else None


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def _uses_expect(function: Callable[..., Any]) -> bool:
    inner, code = inspect.unwrap(function), _code_of(function)
    names = {name for part in (nested_codes(code) if code else ()) for name in (*part.co_names, *part.co_freevars)}
    module_names = getattr(inner, "__globals__", {})
    aliases = (module_names[name] for name in names if inspect.isfunction(module_names.get(name)))
    return "expect" in names or any(alias.__name__ == "expect" for alias in aliases)


class _Definition:
    """One function on its way to being wrapped."""

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        owner: type | None,
        fields: Mapping[str, tuple[object, type]] | None = None,
    ) -> None:
        self.function = function
        self.options = options
        self.owner = owner
        self.code = None if fields else _code_of(function)
        definition = owner if fields and owner else function  # a generated constructor goes by its class
        qualname = getattr(definition, "__qualname__", type(definition).__name__)
        self.title = qualname.rpartition("<locals>.")[2]
        try:
            signature = inspect.signature(function)
        except ValueError as error:
            raise ContractError(f"cannot read the parameters of {self.title}: {error}") from None
        self.parameters = signature.parameters
        self.uses_expect = _uses_expect(function)

        self.scope = Scope.of_function(definition, owner)
        written = {name: (p.annotation, self.scope) for name, p in self.parameters.items()}
        if fields:
            written = {name: (hint, self.scope.for_class(by)) for name, (hint, by) in fields.items() if name in written}
        elif _keeps_its_kind(function):
            written["return"] = (signature.return_annotation, self.scope)
        self.written = {name: entry for name, entry in written.items() if entry[0] is not Parameter.empty}

    def wrapped(self) -> Callable[..., Any]:
        plan = self.plan()
        if isinstance(plan, Plan) and self.options.only_if_shaped and not plan.arrays():
            return self.function
        for scope in (self.scope, *(scope for _, scope in self.written.values())):
            scope.is_defining = False
        wrapping = Wrapping(self.function, self.parameters, self.title, self.uses_expect, self.owner)
        wrapper = wrapping.wrap(plan or (lambda: self.plan() or self._empty_plan()))
        if self.options.lenient:
            let_torchscript_see_through()
        else:
            leave_to_contract(wrapper)
        return wrapper

    def _empty_plan(self) -> Plan:
        return Plan(self.title, tuple(self.parameters), code=self.code, conf=self.options.conf)

    def plan(self) -> Plan | None:
        """None while a hint names something that may yet be defined."""
        if turns_checks_off(self.options.conf):
            return self._empty_plan()
        try:
            return self._strict_plan()
        except ContractError as error:
            if not self.options.lenient:
                raise ContractError(f"{self.title}: {error}") from None
            self._warn_unchecked(self.title, str(error))
            return self._empty_plan()

    def _strict_plan(self) -> Plan | None:
        reader = HintReader(self.scope, self.options.conf, self.options.shapes_only, records_alone=self.options.lenient)
        resolvers = {name: functools.partial(scope.resolve, hint) for name, (hint, scope) in self.written.items()}
        generates = is_generator(self.function)
        hinted = read_hints(resolvers, reader, generates)
        must_wait = self.scope.is_defining and any(reason.may_appear_later for reason in hinted.unresolved.values())
        if not must_wait and self.options.only_if_shaped and not self.options.signature and not hinted.has_shape():
            return self._empty_plan()
        if not must_wait:
            self._report_unchecked(hinted, reader.unchecked)
        plan = make_plan(
            self.title,
            self.parameters,
            hinted.nodes,
            self.options,
            is_generator=generates,
            names_may_come_later=self.uses_expect or bool(hinted.unresolved),
        )
        plan.code = self.code
        return None if must_wait else plan

    def _report_unchecked(self, hinted: Hinted, reasons: list[str]) -> None:
        for name, reason in hinted.unresolved.items():
            problem = f"the hint {reason.text!r} of {describe(name)} cannot be resolved ({reason})"
            if reason.typing_only:
                problem += "; import it outside `if TYPE_CHECKING:`"
            if reason.looks_like_a_shape or not (reason.typing_only or self.options.lenient):
                raise ContractError(problem)
            if not self.options.shapes_only:
                reasons.append(problem)
        for problem in reasons:
            self._warn_unchecked(f"part of {self.title}", problem)

    def _warn_unchecked(self, subject: str, problem: str) -> None:
        place: Place = definition_place(self.code) if self.code else NOWHERE
        warn(unchecked(place, subject, problem))


def _keeps_its_kind(function: Callable[..., Any]) -> bool:
    """If not, as under `contextmanager`, it returns another thing than its hint says."""
    inner = inspect.unwrap(function)
    return all(is_kind(function) == is_kind(inner) for is_kind in (inspect.iscoroutinefunction, is_generator))
