"""One run of the interpreter: where it is, how sure it is, and what it has found."""

import ast
import contextlib
import functools
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..findings.finding import Finding
from ..findings.sites import Site
from ..findings.source import as_receiver, excerpt_of
from ..rules.fakes import Fakes
from .assumptions import Assumptions
from .frames import Frame, OverBudget, Progress, Scope
from .heap import MISSING, WHOLE, Heap, Slot
from .marks import DTYPE_MARKS, marks_of
from .memo import Memo
from .project import Project
from .report import Loss
from .sizes.failures import Failure
from .sizes.probes import Probe
from .sizes.search import Outcome
from .sizes.size import is_measured
from .source import Source
from .syntax import branches, calls, definitions, detours, expressions, names, statements
from .values.answering import answering
from .values.base import MORE, Args, Kwargs, Value, leaves
from .values.instances import blank_instance
from .values.joining import Joiner
from .values.modules import External
from .values.series import Series
from .values.tensors import Device, as_number, is_device
from .values.unknown import Cause, Number, Spread, Unknown
from .watching import StaticWatcher

U = TypeVar("U", bound=Unknown)

STEPS = 200_000  # for each run; a node of the syntax tree takes one
STEPS_AFTER_FAILURE = 25_000  # a real run would end there, and most of what follows is unknown
DEEPEST_CALL = 24
_HINT = 'a shape hint that names its axes would help, where it is assigned: `{}: Float[Tensor, "batch ..."] = ...`'


class Run:
    """Values answer for themselves. The run hands each question to the right one, and keeps the books."""

    answering = staticmethod(answering)
    is_device = staticmethod(is_device)
    device = Device()
    external = External

    def __init__(self, project: Project, source: Source, probe: Probe, fakes: Fakes) -> None:
        self.project, self.source, self.probe, self.fakes = project, source, probe, fakes
        self.outcome = Outcome(probe)
        self.heap = Heap()
        self.watcher = StaticWatcher(self)
        self.assumptions = Assumptions(self)
        self.memo = Memo(self)
        self.modules = {source: Scope(source)}
        self.frames = [Frame(self.modules[source], source)]

        self.doubt = 0  # above 0, this code may never run with these sizes, so its failures don't count
        self.conditions = 0  # how many unknown conditions lead here
        self.caught: tuple[type, ...] = ()  # what the enclosing `except`s catch
        self.is_made_up = False  # it starts from a call that we have made up
        self.training = True  # the mode of a model until the code sets it
        self.has_read_training = False
        self.has_written_files = False  # so what is on disk now may not be what it reads
        self.has_options = False  # the made-up call has left out an optional tensor
        self.modes: dict[int, Any] = {}  # by a layer's id
        self.detours: list[detours.Detour] = []
        self.changed_tables: set[str] = set()  # a library's own, such as torch's rules of collation
        self.patches: dict[str, Any] = {}  # what the code has put in place of a library's own, by dotted name

        self.most_steps = STEPS
        self.operations = 0
        self.mishaps = 0  # failures, whether they count or not
        self.losses = 0
        self.backward_passes = 0
        self.has_wrong_rank = False
        self.layers_met: list[nn.Module] = []  # built or called; this also keeps them alive for the messages
        self.reads: set[Slot] = set()
        self.last_unfollowed: Loss | None = None  # of the script's own calls; perhaps its `main`
        self.notes: list[Finding] = []
        self.progress: list[Progress] = []
        self.shapes: dict[ast.expr, dict[tuple[tuple[int, ...], torch.dtype | None], None]] = {}
        self.reveals: dict[ast.AST, tuple[tuple[int, ...] | None, int]] = {}  # with the depth of the call

    @contextlib.contextmanager
    def prepared(self) -> Iterator[None]:
        with self.fakes.active(), torch.no_grad(), warnings.catch_warnings(), self.watcher.listening():
            warnings.simplefilter("ignore")
            yield

    def spend(self, steps: int = 1) -> None:
        self.outcome.steps += steps
        if self.outcome.steps > self.most_steps:
            raise OverBudget

    # Where it is

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def site(self) -> Site:
        frame = next((frame for frame in reversed(self.frames) if not frame.source.is_stub), self.frames[0])
        return Site(frame.source.path, frame.node or frame.source.tree)

    def here(self) -> str:
        """A name for this point of the program that is the same in every run."""
        return f"@{self.frame.trace:x}.{id(self.frame.node):x}"

    def callee_text(self) -> str:
        node = self.frame.node
        return f"`{excerpt_of(node.func)}`" if isinstance(node, ast.Call) else "a call"

    def argument_texts(self, parameters: list[str]) -> dict[str, str]:
        """How the running call spells each parameter's value."""
        node = self.frame.node
        if not isinstance(node, ast.Call) or self.watcher.calls.entry():
            return {}
        named = {keyword.arg: keyword.value for keyword in node.keywords if keyword.arg}
        is_plain = not any(isinstance(argument, ast.Starred) for argument in node.args)
        passed = dict(zip(parameters, node.args, strict=False)) if is_plain else {}
        return {name: as_receiver(value) for name, value in (passed | named).items()}

    def attribute_holding(self, tensor: Tensor) -> str | None:
        attributes = getattr(answering(self.frame.receiver), "attributes", {})
        return next((f"self.{name}" for name, value in attributes.items() if value is tensor), None)

    @contextlib.contextmanager
    def within(self, frame: Frame, doubt: bool = False) -> Iterator[None]:
        frame.trace = hash((self.frame.trace, id(self.frame.node))) & 0xFFFF_FFFF_FFFF
        frame.born, frame.conditions, frame.mark = self.outcome.steps, self.conditions, self.heap.mark()
        before, operations = (self.doubt, self.conditions), self.operations
        self.doubt += doubt
        self.frames.append(frame)
        try:
            yield
        finally:
            self.frames.pop()
            self.doubt, self.conditions = before
            if frame.progress:
                frame.progress.operations = self.operations - operations

    @contextlib.contextmanager
    def doubting(self) -> Iterator[None]:
        self.doubt += 1
        try:
            yield
        finally:
            self.doubt -= 1

    @property
    def is_in_entry(self) -> bool:
        """Whether this is the body of the plain function that the run starts from, whose calls are real ones."""
        function = self.frame.function
        return len(self.frames) == 2 and function is not None and function.owner is None

    @property
    def is_building_a_model(self) -> bool:
        constructors = (frame for frame in self.frames if frame.function and frame.function.name.endswith("__init__"))
        return any(isinstance(frame.receiver, nn.Module) for frame in constructors)

    @property
    def may_go_deeper(self) -> bool:
        return sum(not frame.is_aside for frame in self.frames) < DEEPEST_CALL and len(self.frames) < 3 * DEEPEST_CALL

    # Syntax

    def evaluate(self, node: ast.expr) -> Any:
        self.spend()
        value = expressions.evaluate(self, node)
        self.note_shape(node, value)
        return value

    def note_shape(self, node: ast.expr, value: Any) -> None:
        if isinstance(value, Tensor) and self.frame.source is self.source:
            dtype = value.dtype if DTYPE_MARKS.isdisjoint(marks_of(value)) else None
            self.shapes.setdefault(node, {})[tuple(value.shape), dtype] = None

    def execute(self, body: Iterable[ast.stmt]) -> None:
        """Raises Stop if no path gets to the end."""
        for statement in body:
            self.spend()
            self.frame.node = statement
            statements.execute(self, statement)

    # Values and syntax call each other through these.
    assign = statements.assign
    define = definitions.define
    enter = calls.enter
    module_member = names.module_member
    blank_instance = blank_instance
    as_number = as_number

    def aside(self, node: ast.expr, scope: Scope) -> Any:
        """Evaluate a definition that stands elsewhere. What is wrong with it is that place's concern."""
        return names.at_import(self, scope, lambda: self.evaluate(node))

    def scope_of(self, source: Source) -> Scope:
        return self.modules.setdefault(source, Scope(source))

    def for_each(self, options: Sequence[Any], action: Callable[[Any], Any]) -> Any:
        """Do something to whichever of the options is the real one."""
        ways = [functools.partial(action, self.current(option)) for option in options]
        return branches.either(self, ways, may_guard=True)

    # Questions for values

    def current(self, value: Any) -> Any:
        """What a value has become since it was stored."""
        replaced = self.heap.replaced
        while True:
            now = replaced.get(id(value), MISSING)
            if now is MISSING:
                now = value.resolved(self) if isinstance(value, Unknown) else value
            if now is value:
                return value
            value = now

    def _asked(self, value: Any) -> Value:
        value = self.current(value)
        if isinstance(value, list | dict | Value):
            self.reads.add((id(value), WHOLE))
        return answering(value)

    def attribute(self, value: Any, name: str) -> Any:
        return self.current(self._asked(value).attribute(self, name))

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        self._asked(owner).set_attribute(self, name, value)

    def item(self, value: Any, index: Any) -> Any:
        return self.current(self._asked(value).item(self, self.current(index)))

    def set_item(self, owner: Any, index: Any, value: Any) -> None:
        self._asked(owner).set_item(self, self.current(index), value)

    def iterate(self, value: Any) -> Sequence[Any] | Series:
        return self._asked(value).iterate(self)

    def length(self, value: Any) -> Any:
        return self.current(self._asked(value).length(self))

    def truth(self, value: Any) -> bool | Unknown:
        return value if isinstance(value, bool) else self._asked(value).truth(self)

    def contains(self, container: Any, member: Any) -> Any:
        return self._asked(container).contains(self, self.current(member))

    def call(self, function: Any, args: Args, kwargs: Kwargs | None = None) -> Any:
        self.spend()
        callee = self._asked(function)
        args, kwargs = list(map(self.current, args)), {key: self.current(v) for key, v in (kwargs or {}).items()}
        is_hidden = MORE in kwargs or (bool(args) and isinstance(args[-1], Spread))
        if is_hidden and not callee.takes_hidden:
            return self.not_followed([*callee.parts(), *args], kwargs)
        return self.current(callee.call(self, args, kwargs))

    def call_method(self, receiver: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        return self.call(self.attribute(receiver, name), list(args), kwargs)

    def operate(self, name: str, operands: Args) -> Any:
        """An operator by its name in `operator`, without a trailing underscore."""
        operands = list(map(self.current, operands))
        for operand in operands:
            if (result := self._asked(operand).operate(self, name, operands)) is not NotImplemented:
                return result
        return self.at_run_time(operands)

    def as_size(self, value: Any, use: str = "") -> Any:
        """The value, with a probe standing in for it if it is unknown."""
        value = self.current(value)
        return value.as_size(self, use) if isinstance(value, Unknown) else value

    def join_all(self, values: Sequence[Any]) -> Any:
        return Joiner(self, of_items=True).all(values)

    def series(self, element: Any, count: Any = None, may_be_empty: bool = True) -> Series:
        if count is None:
            count = self.unknown("the length of a list depends on the data", Number, "[]")
        return Series(lambda _: element, count, may_be_empty=may_be_empty, element=element)

    # What is unknown

    def unknown(self, reason: str, kind: type[U] | Any = Unknown, tag: str = "", hint: str = "") -> U | Any:
        return kind(Cause(reason, self.site(), hint=hint), self.here() + tag, self.outcome.steps)

    def number(self, reason: str, tag: str = "") -> Unknown:
        number: Unknown = self.unknown(reason, Number, tag)
        return number

    def harmless(self, reason: str, involved: Args | None = None) -> Unknown:
        """Something unknown that changes nothing when it is called, such as a logger."""
        unknown: Unknown = self.unknown(reason)
        parts = leaves(involved)
        unknown.is_harmless = True
        unknown.may_guard = is_measured(parts) or any(getattr(part, "may_guard", False) for part in parts)
        return unknown

    def made_up(self, name: str, kind: Any, cls: type[Unknown] = Unknown) -> Unknown:
        """An argument of a call that we have made up."""
        key = name if kind == "setting" else f"<{name}>"
        unknown = cls(Cause(f"no call that we could follow gives `{name}`", self.site(), kind), key, 0)
        unknown.label = name
        return unknown

    def default(self, value: Any, name: str) -> Any:
        """A default, unless the call is made up and a failure is being tried without its defaults."""
        if not self.is_made_up:
            return value
        if name in self.probe.world.refused_defaults:
            required = self.made_up(name, "setting")
            required.may_be_none = False
            return required
        self.outcome.defaults.add(name)
        if not all(isinstance(leaf, int) for leaf in leaves(value)):
            return value
        self.outcome.used_defaults = True
        if not self.probe.world.forgets_defaults:
            return value
        if isinstance(value, list | tuple):
            return type(value)(self.default(item, f"{name}[{index}]") for index, item in enumerate(value))
        return self.made_up(name, "setting", Number)

    def at_run_time(self, involved: Args, kind: type[Unknown] = Unknown) -> Unknown:
        """Something computed from these values, which only a real run can tell."""
        parts = [self.current(leaf) for leaf in leaves(involved)]
        unknowns = [part for part in parts if isinstance(part, Unknown)]
        result: Unknown = unknowns[0].derived(self, kind) if unknowns else self.unknown("it depends on the data", kind)
        result.may_guard = any(unknown.may_guard for unknown in unknowns) or is_measured(parts)
        return result

    def not_followed(self, args: Args, kwargs: Kwargs, callee: Unknown | None = None) -> Unknown:
        """The result of a call that we can't follow. It may have changed all that it can reach."""
        reason, parts = f"{self.callee_text()} is not followed", leaves([args, kwargs])
        result = self.unknown(reason) if callee is None else callee.derived(self, Unknown)
        if result.cause.kind != "other":  # what a made-up argument returns is nothing that we could make up
            result.cause = Cause(reason, self.site())
        result.born = self.outcome.steps
        result.may_guard |= is_measured(parts) or any(isinstance(part, Tensor) for part in parts)
        self.escape([*args, *kwargs.values()], f"it is passed to {self.callee_text()}, which is not followed")
        if any(isinstance(part, Tensor) for part in parts):
            self._record(Loss(self.site().place(), result.cause.reason, result.cause.hint or _HINT.format("y")))
        if len(self.frames) == 1:
            self.last_unfollowed = Loss(self.site().place(), result.cause.reason, result.cause.hint)
        unknown: Unknown = result
        return unknown

    def spoil(self, value: Any, reason: str) -> None:
        """The object may have been changed in ways that we haven't followed."""
        if not isinstance(self.current(value), Unknown):
            unknown = self.unknown(reason)
            unknown.may_guard = True
            self.heap.replace(self.current(value), unknown)

    def escape(self, values: Iterable[Any], reason: str) -> None:
        """Code that we don't follow has got hold of these. It may change all they hold, but hardly a tensor's shape."""
        waiting, seen = list(values), set()
        while waiting:
            value = self.current(waiting.pop())
            if id(value) not in seen and not isinstance(value, int | float | str | Tensor | None):
                seen.add(id(value))
                waiting += answering(value).escaped(self, reason)

    def lose(self, reason: str, failure: Hashable = None) -> Unknown:
        """A tensor whose shape is lost here."""
        self._record(Loss(self.site().place(), reason))
        unknown = Unknown(Cause(reason, self.site(), failure=failure), self.here(), self.outcome.steps)
        unknown.is_tensor = True
        return unknown

    def lose_to(self, unknown: Unknown, is_assumed: bool = False) -> Unknown:
        """The result of an operation on an unknown tensor. An assumption is no loss to a call that was given it."""
        cause = unknown.cause
        subject = unknown.subject or (f"`{unknown.label}` is" if unknown.label else "a tensor is")
        self._record(
            Loss(
                cause.site.place(),
                f"{subject} unknown, as {cause.reason}",
                cause.hint or _HINT.format(unknown.label or "x"),
            ),
            unknown.born if is_assumed else None,
        )
        result = unknown.derived(self, Unknown)
        result.cause, result.is_tensor, result.is_harmless = cause._replace(kind="other"), True, False
        return result

    def _record(self, loss: Loss, born: int | None = None) -> None:
        self.losses += born is None
        for frame in reversed(self.frames):
            if frame.is_aside:
                return
            if frame.progress and not frame.progress.loss and (born is None or frame.born < born):
                frame.progress.loss = loss

    def fail(self, failure: Failure, raises: tuple[type, ...] = (RuntimeError,), site: Site | None = None) -> Unknown:
        """`raises`: the exceptions that a real run might give. None for a silent mistake."""
        self.mishaps += 1
        failure.site = site or self.site()
        is_caught = any(issubclass(error, self.caught) for error in raises)
        if not self.doubt and not is_caught and not self.outcome.failure_like(failure):
            home = next((f for f in reversed(self.frames) if f.source is self.source and f.node), self.frames[0])
            failure.home = Site(self.source.path, home.node or self.source.tree)
            failure.conditions, failure.is_certain = self.conditions, not self.probe.has_guessed
            failure.choices, failure.shared = tuple(self.probe.choices), frozenset(self.probe.shared - self.probe.tied)
            failure.is_silent = not raises
            self.outcome.failures.append(failure)
            self.has_wrong_rank |= failure.is_about_axes and bool(raises)
            if raises:
                self.most_steps = min(STEPS, self.outcome.steps + STEPS_AFTER_FAILURE)
        self.operations += 1
        proviso = " for the sizes tried" if self.probe.has_guessed else ""
        subject = "an operation" if self.frame.node is None else f"`{excerpt_of(self.frame.node)}`"
        return self.lose(f"{subject} {'may fail' if self.doubt else 'fails'}{proviso}", failure.key)
