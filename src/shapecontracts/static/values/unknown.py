"""Values that we know little of. Each remembers why, and may later be assumed to be a size or a tensor."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, TypeVar

import torch

from ...findings.sites import Site
from ...rules.facts import ELEMENTWISE
from ..marks import sizes_of
from ..sizes.probes import LARGEST_COUNT
from ..sizes.size import is_measured, is_whole
from ..source import MUTATORS
from .base import MORE, Args, Kwargs, Value, is_plain

if TYPE_CHECKING:
    from ..run import Run
    from .series import Series

U = TypeVar("U", bound="Unknown")

COMPARISONS = frozenset("eq ne lt le gt ge".split())
# Setting these on a layer or a tensor changes no shape.
INERT_ATTRIBUTES = frozenset("requires_grad grad data inplace training momentum eps p track_running_stats".split())
_LOGGING_METHODS = frozenset("debug info warning error log write format print add_text add_graph watch".split())
_KEEP_INTEGERS = frozenset("add sub mul floordiv mod neg abs min max prod".split())
_DEEPEST_FORMULA = 5
_MOST_SIZES = 16


class Undecided(Exception):
    """Python itself was asked something about an unknown value."""


class Cause(NamedTuple):
    """Why a value is unknown. All that is computed from it has the same cause."""

    reason: str
    site: Site
    # input: an argument of a call that we have made up. setting: the same of a constructor, or a config's field.
    kind: Literal["input", "setting", "other"] = "other"
    hint: str = ""
    failure: Hashable = None  # the key of the operation that failed to give it


@dataclass(eq=False)
class Form:
    """What the code has revealed of an unknown tensor's shape. Tensors of the same shape share it."""

    key: str
    rank: Any = None
    axes: dict[int, "Axis"] = field(default_factory=dict)


class Unknown(Value):
    """It refuses Python's own questions, so that operations on containers that hold it can't answer wrongly."""

    title = "an unknown value"
    takes_hidden = True
    may_be_none = True
    is_integer = False
    draws: tuple[int, ...] = ()  # values that a random number really takes, one for each probe
    may_be_absent = False  # as an attribute or an entry that only some ways have set

    def __init__(self, cause: Cause, key: str, born: int) -> None:
        self.cause = cause
        self.key = key  # the same in every run, so that it can name a probe
        self.born = born
        self.label = ""  # the user's name for it
        self.subject = ""  # for `-v`, such as "the batches of `loader`"
        self.may_guard = False  # it depends on shapes, so a condition on it may keep some shapes out of a branch
        self.is_harmless = False  # calling it changes nothing
        self.is_tensor = False  # and not, say, a numpy array
        self.aliases: tuple[Any, ...] = ()  # the known objects that it may be, or be a part of
        self.receiver: Any = None  # the object whose attribute it is
        self.name = ""  # that attribute
        self.form = Form(key)
        self._members: dict[Hashable, Any] = {}

    def _refuse(self, *_: object) -> NoReturn:
        raise Undecided

    __bool__ = __eq__ = __ne__ = __hash__ = _refuse

    def derived(self, run: "Run", kind: Callable[[Cause, str, int], U], key: str = "") -> U:
        unknown = kind(self.cause, key or run.here(), self.born)
        unknown.subject, unknown.may_guard, unknown.is_harmless = self.subject, self.may_guard, self.is_harmless
        return unknown

    def twin(self, run: "Run") -> "Unknown":
        """Another tensor of the same shape."""
        unknown = self.derived(run, Unknown)
        unknown.form, unknown.aliases, unknown.label = self.form, self.aliases, self.label
        return unknown

    def resolved(self, run: "Run") -> Any:
        """What it has turned out to be, or itself."""
        if self.name == "shape" and isinstance(tensor := run.current(self.receiver), torch.Tensor):
            return run.attribute(tensor, "shape")
        return run.heap.replaced.get(id(self.form), self)

    @property
    def is_numeric(self) -> bool:
        """Whether it can be taken for a number where a tensor could stand too."""
        return self.cause.kind == "setting"

    @property
    def members_read(self) -> Iterable[Hashable]:
        return self._members

    def as_size(self, run: "Run", use: str = "") -> Any:
        """From now on, a probe stands in for it."""
        kind: Any = "data" if self.cause.kind == "other" else "setting"
        size = run.probe.size(self.key, kind, self.cause.site, use, self.label, owner=self, draws=self.draws)
        run.heap.replace(self, size)
        return size

    def roots(self, run: "Run") -> list["Unknown"]:
        """The unknowns that it is computed from."""
        return [self]

    def sample(self, run: "Run", number: int) -> Any:
        """Its value if every unknown in it were `number`."""
        return number

    def axis(self, run: "Run", position: int) -> "Axis":
        if is_whole(self.form.rank) and self.form.rank:
            position %= self.form.rank
        if position not in self.form.axes:
            axis = self.form.axes[position] = self.derived(run, Axis, f"{self.form.key}[{position}]")
            axis.tensor_form, axis.position, axis.may_guard = self.form, position, True
        return self.form.axes[position]

    def _member(self, run: "Run", name: Hashable) -> Any:
        if name not in self._members:
            is_field = self.cause.kind == "setting" and isinstance(name, str) and name.isidentifier()
            member = self._members[name] = self.derived(run, Unknown, str(name) if is_field else f"{self.key}.{name}")
            member.aliases, member.label = self.aliases, str(name) if is_field else ""
        return self._members[name]

    def attribute(self, run: "Run", name: str) -> Any:
        if name in ("device", "data"):
            return run.device if name == "device" else self._data(run)
        member = self._member(run, name)
        if isinstance(member, Unknown) and member.receiver is None:
            member.receiver, member.name = self, name
            member.may_guard |= name in ("shape", "ndim", "dtype")
        return member

    def _data(self, run: "Run") -> Any:
        member = self._member(run, "data")
        if isinstance(member, Unknown) and self.cause.kind != "setting":
            member.form, member.is_tensor = self.form, self.is_tensor
        return member

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        if name not in INERT_ATTRIBUTES:
            run.escape(self.aliases, f"`{name}` is set on a value that may be it")
        run.heap.set(self._members, name, value)

    def item(self, run: "Run", index: Any) -> Any:
        if self.name == "shape" and is_whole(index):
            return self.receiver.axis(run, int(index))
        if isinstance(index, str) or is_whole(index):
            return self._member(run, index)
        return run.assumptions.indexed(self, index)

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        if not isinstance(index, Unknown) or self.name not in INERT_ATTRIBUTES:
            run.escape(self.aliases, "an item is set on a value that may be it")
        if isinstance(index, str):
            run.heap.set(self._members, index, value)

    def unpacked(self, run: "Run", count: int) -> list[Any]:
        if self.name == "shape":
            run.heap.set(vars(self.receiver.form), "rank", count)
        return [self.item(run, index) for index in range(count)]

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        if isinstance(self.receiver, Unknown):
            result = run.assumptions.method(self.receiver, self.name, args, kwargs)
            if result is not NotImplemented:
                return result
        if self.is_harmless or self.name in _LOGGING_METHODS:
            return self.derived(run, Unknown)
        changed = [self.receiver] if self.name in MUTATORS or not isinstance(self.receiver, Unknown) else []
        return run.not_followed([*changed, *args], kwargs, self)

    def iterate(self, run: "Run") -> "Series | list[Any]":
        is_a_list_of_sizes = self.cause.kind == "setting" and self.name != "shape" and run.is_building_a_model
        if is_a_list_of_sizes and is_whole(count := run.as_size(self.length(run), "count")) and count < _MOST_SIZES:
            items = [self._member(run, index) for index in range(count)]
            run.heap.replace(self, tuple(items))
            return items
        element = self._member(run, "[]")
        element.may_guard |= self.name == "shape"
        return run.series(element, self.length(run))

    def length(self, run: "Run") -> Any:
        return run.assumptions.rank_of(self.receiver) if self.name == "shape" else self.axis(run, 0)

    def truth(self, run: "Run") -> "Unknown":
        return self

    def operate(self, run: "Run", name: str, operands: Args) -> Any:
        unknowns = [operand for operand in operands if isinstance(operand, Unknown)]
        if not all(isinstance(operand, Unknown) or is_plain(operand) for operand in operands):
            return NotImplemented
        may_guard = any(unknown.may_guard for unknown in unknowns) or any(map(is_measured, operands))
        tensors = [unknown for unknown in unknowns if not unknown.is_numeric]
        if len(tensors) > 1 and (result := run.assumptions.between(name, operands)) is not NotImplemented:
            return result
        are_numbers = all(isinstance(operand, Unknown | int | float) for operand in operands)
        if name in COMPARISONS or not are_numbers:
            result = self.derived(run, Unknown)
        else:
            result = formula(run, name, lambda *known: run.operate(name, list(known)), operands)
        if len(tensors) == 1 and are_numbers and name in (*ELEMENTWISE, "neg", "invert"):
            result.form = tensors[0].form
        result.may_guard, result.is_tensor = may_guard, any(unknown.is_tensor for unknown in unknowns)
        return result

    def parts(self) -> Iterable[Any]:
        return self.aliases


class Spread(Unknown):
    """An unknown `*args`, in place of all the arguments from there on."""


def has_hidden(args: Args, kwargs: Kwargs) -> bool:
    """Whether a call is given an unknown `*args` or `**kwargs`."""
    return MORE in kwargs or (bool(args) and isinstance(args[-1], Spread))


class Text(Unknown):
    """Some string."""

    may_be_none = False

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        return run.answering("").is_a(run, kind)


class Number(Unknown):
    """Unknown, but surely no tensor."""

    may_be_none = False
    is_numeric = True

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        answers = {run.answering(example).is_a(run, kind) for example in (1, 1.0)}
        return answers.pop() if len(answers) == 1 else None


class Integer(Number):
    is_integer = True


class Axis(Integer):
    """A size of an unknown tensor. It is known as soon as the tensor is."""

    tensor_form: Form
    position: int

    def resolved(self, run: "Run") -> Any:
        tensor = run.heap.replaced.get(id(self.tensor_form))
        if not isinstance(tensor, torch.Tensor) or not -tensor.dim() <= self.position < tensor.dim():
            return self
        return sizes_of(tensor)[self.position]

    def as_size(self, run: "Run", use: str = "") -> Any:
        is_first_of_several = self.position == 0 and (self.cause.kind == "input" or self.tensor_form.rank is not None)
        return super().as_size(run, "batch" if is_first_of_several and not use else use)


class Formula(Unknown):
    """Arithmetic on unknowns, which is carried out once they have been given sizes."""

    may_be_none = False
    operation: str
    compute: Callable[..., Any]
    operands: Args
    depth: int

    @property
    def is_numeric(self) -> bool:
        are_numeric = all(operand.is_numeric for operand in self.operands if isinstance(operand, Unknown))
        return are_numeric or self.operation not in (*ELEMENTWISE, "neg", "invert", "matmul")

    def resolved(self, run: "Run") -> Any:
        operands = [run.current(operand) for operand in self.operands]
        return self.compute(*operands) if is_plain(operands) else super().resolved(run)

    def as_size(self, run: "Run", use: str = "") -> Any:
        uses = [use] * len(self.operands)
        if self.operation in ("floordiv", "truediv", "mod"):
            uses = ["" if use in ("count", "divisor") else use, "divisor"]
        elif self.operation in ("pow", "lshift"):
            uses = [use, "count"]
        elif use == "count" and self._is_far_smaller:  # a count's probes would leave nothing to count
            uses = ["width"] * len(self.operands)
        sizes = [run.as_size(operand, its_use) for operand, its_use in zip(self.operands, uses, strict=True)]
        result = self.compute(*sizes) if is_plain(sizes) else self
        return super().as_size(run, use) if isinstance(result, Unknown) else result

    @property
    def _is_far_smaller(self) -> bool:
        """Than its first operand."""
        last = self.operands[-1]
        is_reduced = self.operation == "sub" and is_whole(last) and last >= LARGEST_COUNT
        return is_reduced or self.operation.startswith("math.log")

    def roots(self, run: "Run") -> list[Unknown]:
        operands = map(run.current, self.operands)
        return [root for operand in operands if isinstance(operand, Unknown) for root in operand.roots(run)]

    def sample(self, run: "Run", number: int) -> Any:
        operands = [run.current(operand) for operand in self.operands]
        samples = [operand.sample(run, number) if isinstance(operand, Unknown) else operand for operand in operands]
        return self.compute(*samples) if is_plain(samples) else self


def first_unknown(values: Iterable[Any]) -> Unknown | None:
    return next((value for value in values if isinstance(value, Unknown)), None)


def is_unknown_number(value: Any) -> bool:
    return isinstance(value, Unknown) and value.is_numeric


def is_number(value: Any) -> bool:
    """Known or not."""
    return isinstance(value, int | float) or is_unknown_number(value)


def is_integer(value: Any) -> bool:
    """Known or not."""
    return value.is_integer if isinstance(value, Unknown) else is_whole(value)


def formula(run: "Run", operation: str, compute: Callable[..., Any], operands: Args) -> Unknown:
    """At least one operand is unknown."""
    unknowns = [operand for operand in operands if isinstance(operand, Unknown)]
    root = next((unknown for unknown in unknowns if not unknown.is_numeric), unknowns[0])
    depth = 1 + max(operand.depth if isinstance(operand, Formula) else 0 for operand in unknowns)
    if depth > _DEEPEST_FORMULA:
        return root.derived(run, Number if root.is_numeric else Unknown)
    result = root.derived(run, Formula)
    result.operation, result.compute, result.operands, result.depth = operation, compute, operands, depth
    result.may_guard = any(unknown.may_guard for unknown in unknowns) or any(map(is_measured, operands))
    result.is_integer = operation in _KEEP_INTEGERS and all(map(is_integer, operands))
    return result
