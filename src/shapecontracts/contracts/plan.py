"""A function's whole contract, gathered from its hints, its signature string and its options."""

import collections.abc
import difflib
import inspect
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, get_args, get_origin

from beartype import BeartypeConf, BeartypeStrategy

from ..dims.expressions import names_in_braces
from ..dims.notation import malformed
from ..dims.signature import Part, Signature
from ..findings.errors import ContractError
from ..findings.finding import Place
from .hints import HintReader
from .nodes import ANYTHING, Array, Each, Entries, Every, Field, Fields, Items, Node, arrays_in, has_shape, is_checked
from .scope import Unresolved

Parameter = inspect.Parameter
_STREAMS = (collections.abc.Iterable, collections.abc.AsyncIterable)


class _Absent:
    def __reduce__(self) -> str:
        return "ABSENT"


ABSENT = _Absent()  # the default of a parameter that has none


@dataclass(frozen=True)
class Options:
    signature: Signature | None = None
    sizes: str | None = None
    same_device: bool = False
    conf: BeartypeConf | None = None
    shapes_only: bool = False  # leave hints with no shape alone
    only_if_shaped: bool = False  # leave the function alone unless it has a shape hint
    # For code that wasn't written with us in mind: a malformed hint only warns, and two records may differ in a name.
    lenient: bool = False

    def __post_init__(self) -> None:
        sizes: object = self.sizes
        if sizes is not None and not (isinstance(sizes, str) and all(map(str.isidentifier, sizes.split(".")))):
            raise ContractError(f"sizes must name a parameter or its attribute, like 'self.cfg', not {sizes!r}")
        if not isinstance(self.conf, BeartypeConf | None):
            raise ContractError(f"conf must be a BeartypeConf, not {type(self.conf).__name__}")


class Argument(NamedTuple):
    name: str
    node: Node
    default: object  # a parameter left at its default isn't checked


@dataclass(eq=False)
class Plan:
    title: str
    parameters: tuple[str, ...]
    arguments: tuple[Argument, ...] = ()
    result: Node = field(default_factory=lambda: ANYTHING)
    yielded: Node = field(default_factory=lambda: ANYTHING)
    sizes: tuple[str, ...] = ()
    same_device: bool = False
    code: CodeType | None = None  # the user's function, for the lines that messages point at
    attached_at: Place | None = None
    names: tuple[str, ...] = ()  # every dim name, in a fixed order
    unbound: tuple[str, ...] = ()  # names in arithmetic that only `sizes` can supply
    conf: BeartypeConf | None = None
    warns_of_arguments: bool = False  # as `conf` says, whatever the mode
    warns_of_result: bool = False
    may_decline: bool = False  # it may return NotImplemented
    value_as_written: str | None = None  # of an assignment, for its fixes
    markable: tuple[object, ...] = ()  # the wrapper and its class, which `no_type_check` may mark after us

    def __post_init__(self) -> None:
        # An older torch.compile lets only literals out of a trace, so a plan leaves as its key.
        self.key = f"plan {id(self)}"
        _plans[self.key] = self

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self.__post_init__()

    def is_waived(self) -> bool:
        return turns_checks_off(self.conf) or any(map(has_no_type_check, self.markable))

    def arrays(self) -> list[Array]:
        nodes = (*(argument.node for argument in self.arguments), self.result, self.yielded)
        return [array for node in nodes for array in arrays_in(node)]


def turns_checks_off(conf: BeartypeConf | None) -> bool:
    return conf is not None and conf.strategy is BeartypeStrategy.O0


def has_no_type_check(definition: object) -> bool:
    """A class doesn't inherit the mark."""
    return bool(getattr(definition, "__dict__", {}).get("__no_type_check__"))


_plans: "weakref.WeakValueDictionary[str, Plan]" = weakref.WeakValueDictionary()


def plan_with(key: str) -> Plan:
    return _plans[key]


class Hinted(NamedTuple):
    """The nodes read from annotations, by parameter name, "return" and "yield"."""

    nodes: dict[str, Node]
    unresolved: dict[str, Unresolved]

    def has_shape(self) -> bool:
        return any(map(has_shape, self.nodes.values())) or any(
            reason.looks_like_a_shape for reason in self.unresolved.values()
        )


def read_hints(annotations: Mapping[str, Callable[[], Any]], reader: HintReader, is_generator: bool) -> Hinted:
    """`annotations` resolves each annotation on demand."""
    hinted = Hinted({}, {})
    for name, resolve in annotations.items():
        try:
            hint = resolve()
            origin, arguments = get_origin(hint), get_args(hint)
            if name == "return" and is_generator:
                if isinstance(origin, type) and issubclass(origin, _STREAMS) and arguments:
                    hinted.nodes["yield"] = reader.read(arguments[0])
                    hinted.nodes["return"] = reader.read(arguments[2]) if len(arguments) == 3 else ANYTHING
            else:
                hinted.nodes[name] = reader.read(hint)
        except Unresolved as reason:
            hinted.unresolved[name] = reason
        except ContractError as error:
            raise ContractError(f"in the hint of {describe(name)}, {error}") from None
    return hinted


def describe(name: str) -> str:
    return "the result" if name == "return" else name


def make_plan(
    title: str,
    parameters: Mapping[str, Parameter],
    hints: Mapping[str, Node],
    options: Options,
    *,
    is_generator: bool = False,
    names_may_come_later: bool = False,
) -> Plan:
    declared: dict[str, list[Node]] = {name: [] for name in (*parameters, "return", "yield")}
    for name, node in hints.items():
        if is_checked(node):
            declared[name].append(_gathered(parameters[name], node) if name in parameters else node)
    if options.signature:
        for name, node in _assign_inputs(options.signature, parameters):
            declared[name].append(node)
        declared["yield" if is_generator else "return"] += _output_nodes(options.signature)

    nodes = {name: _all_of(parts) for name, parts in declared.items()}
    arguments = tuple(
        Argument(name, nodes[name], ABSENT if parameter.default is Parameter.empty else parameter.default)
        for name, parameter in parameters.items()
        if declared[name]
    )
    sizes = tuple(options.sizes.split(".")) if options.sizes else ()
    plan = Plan(title, tuple(parameters), arguments, nodes["return"], nodes["yield"], sizes, options.same_device)
    if conf := options.conf:
        plan.conf = conf
        plan.warns_of_arguments = issubclass(conf.violation_param_type, Warning)
        plan.warns_of_result = issubclass(conf.violation_return_type, Warning)
    plan.may_decline = options.lenient or title.endswith("__")
    _check_names(plan, names_may_come_later)
    return plan


def _all_of(parts: list[Node]) -> Node:
    if len(parts) > 1:
        return Every(parts[0].text, (), tuple(parts))
    return parts[0] if parts else ANYTHING


def _gathered(parameter: Parameter, node: Node) -> Node:
    """The hint of `*args` or `**kwargs` is for each of their values."""
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return Each(node.text, (tuple,), node)
    return Entries(node.text, (dict,), ANYTHING, node) if parameter.kind is Parameter.VAR_KEYWORD else node


def _array(part: Part) -> Array:
    return Array(f'a tensor "{part.dims.text}"', (), part.dims, None)


def _assign_inputs(signature: Signature, parameters: Mapping[str, Parameter]) -> list[tuple[str, Node]]:
    labels = {part.label for part in signature.inputs}
    visible = [p for index, p in enumerate(parameters.values()) if index or p.name not in ("self", "cls")]
    in_order = [p for p in visible if p.name not in labels and p.kind is not Parameter.VAR_KEYWORD]
    keywords = next((p for p in visible if p.kind is Parameter.VAR_KEYWORD), None)
    choices = ", ".join(p.name for p in visible) or "none"

    assigned: list[tuple[str, Node]] = []
    starred: list[Node] = []
    for part in signature.inputs:
        if part.label and part.label in parameters:
            assigned.append((part.label, _gathered(parameters[part.label], _array(part))))
        elif part.label and keywords and not _is_near_miss(part.label, parameters):
            entry = Field(part.label, _array(part), may_be_absent=True, may_be_none=True)
            assigned.append((keywords.name, Fields(keywords.name, (dict,), (entry,), by_key=True)))
        elif part.label:
            raise malformed(signature.text, part.start, part.stop, f"no parameter has this name; there are: {choices}")
        elif not in_order:
            raise malformed(signature.text, part.start, part.stop, f"no parameter is left for it; there are: {choices}")
        elif in_order[0].kind is Parameter.VAR_POSITIONAL:
            starred.append(_array(part))
        else:
            assigned.append((in_order.pop(0).name, _array(part)))
    if starred:
        assigned.append((in_order[0].name, Items("a tuple", (tuple,), tuple(starred), leading_only=True)))
    return assigned


def _is_near_miss(label: str, parameters: Mapping[str, Parameter]) -> bool:
    """`**kwargs` would swallow a mistyped label, and its check with it."""
    return not label[-1].isdigit() and bool(difflib.get_close_matches(label, list(parameters), n=1, cutoff=0.88))


def _output_nodes(signature: Signature) -> list[Node]:
    fields = tuple(Field(part.label, _array(part)) for part in signature.outputs if part.label)
    items = tuple(_array(part) for part in signature.outputs if not part.label)
    nodes: list[Node] = [Fields("an object with named parts", (), fields, by_key=None)] if fields else []
    if items:
        nodes.append(Items("a tuple", (tuple, list), items, leading_only=True) if signature.is_tuple else items[0])
    return nodes


def _check_names(plan: Plan, names_may_come_later: bool) -> None:
    all_dims = [array.dims for array in plan.arrays()]
    bound = dict.fromkeys(axis.name for dims in all_dims for axis in dims.axes if axis.name)
    needed = dict.fromkeys(name for dims in all_dims for axis in dims.axes for name in axis.needs)
    plan.names = tuple(bound | needed)
    plan.unbound = () if names_may_come_later else tuple(name for name in needed if name not in bound)
    if plan.sizes and plan.sizes[0] not in plan.parameters:
        raise ContractError(f"sizes={'.'.join(plan.sizes)!r} must start with one of the function's parameters")
    for dims in all_dims:
        for axis in dims.axes:
            start = f" {dims.text} ".index(f" {axis.text} ")
            unbound = [name for name in axis.needs if name in plan.unbound]
            read = names_in_braces(axis.expr) if axis.expr else []
            if unknown := [name for name in read if name not in plan.parameters]:
                raise malformed(dims.text, start, start + len(axis.text), f"no parameter is called {unknown[0]}")
            if unbound and not plan.sizes:
                raise malformed(dims.text, start, start + len(axis.text), unbound_reason(unbound[0], plan.parameters))


def unbound_reason(name: str, parameters: tuple[str, ...]) -> str:
    advice = f"write {{{name}}} for the argument's value" if name in parameters else "a name can hold '_' but not '-'"
    return f"it is arithmetic on {name}, but no axis is called {name}; {advice}"
