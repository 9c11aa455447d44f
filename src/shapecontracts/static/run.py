"""One run of the interpreter: where it is, how sure it is, and what it has found."""

import ast
import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..findings.finding import Finding
from ..findings.sites import Site
from ..findings.source import excerpt_of
from ..rules.fakes import Fakes
from . import losses, unknowns
from .aides import Aide, Log
from .assumptions import Assumptions
from .frames import STEPS, Frame, OverBudget, Progress, Scope
from .heap import MISSING, WHOLE, Heap, Slot
from .memo import Memo
from .project import Project
from .report import Loss
from .shapes.sights import Sights
from .sizes.probes import Probe
from .sizes.search import Outcome
from .source import Source
from .syntax import branches, calls, definitions, detours, expressions, names, statements
from .values.answering import answering
from .values.base import Args, Kwargs, Value
from .values.draws import DrawLog
from .values.instances import blank_instance
from .values.joining import Joiner
from .values.modules import External
from .values.series import Series
from .values.tensors import Device, as_number, is_device
from .values.unknown import Number, Unknown, has_hidden
from .watching import StaticWatcher

DEEPEST_CALL = 24


class Run:
    """Values answer for themselves. The run hands each question to the right one, and keeps the books."""

    answering = staticmethod(answering)
    is_device = staticmethod(is_device)
    device = Device()
    external = External

    def __init__(self, project: Project, source: Source, probe: Probe, fakes: Fakes, with_shapes: bool = False) -> None:
        self.project, self.source, self.probe, self.fakes = project, source, probe, fakes
        self.outcome = Outcome(probe)
        self.heap = Heap()
        self.watcher = StaticWatcher(self)
        self.assumptions = Assumptions(self)
        self.memo = Memo(self)
        self.draws = DrawLog(self)
        self.aides: list[Aide] = []
        self.log = Log()
        self.modules = {source: Scope(source)}
        self.frames = [Frame(self.modules[source], source)]

        self.doubt = 0  # above 0, this code may never run with these sizes, so its failures don't count
        self.conditions = 0  # how many unknown conditions lead here
        self.caught: tuple[type, ...] = ()  # what the enclosing `except`s catch
        self.is_made_up = False  # it starts from a call that we have made up
        self.training = True  # the mode of a model until the code sets it
        self.has_read_training = False
        self.has_asked_for_features = False  # of torch, with `hasattr`
        self.has_written_files = False  # so what is on disk now may not be what it reads
        self.has_one_batch_size = False  # a trial has put in a real batch, which a short last one wouldn't match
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
        self.sights = Sights(self) if with_shapes else None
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
        if self.project.check_in:
            self.project.check_in()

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

    def written_arguments(self, parameters: list[str]) -> dict[str, Site]:
        """The expression that the running call passes for each parameter."""
        node = self.frame.node
        if not isinstance(node, ast.Call) or self.watcher.calls.entry():
            return {}
        named = {keyword.arg: keyword.value for keyword in node.keywords if keyword.arg}
        is_plain = not any(isinstance(argument, ast.Starred) for argument in node.args)
        passed = dict(zip(parameters, node.args, strict=False)) if is_plain else {}
        return {name: Site(self.frame.source.path, value) for name, value in (passed | named).items()}

    def attribute_holding(self, tensor: Tensor) -> str | None:
        attributes = getattr(answering(self.frame.receiver), "attributes", {})
        return next((f"self.{name}" for name, value in attributes.items() if value is tensor), None)

    @contextlib.contextmanager
    def within(self, frame: Frame, doubt: bool = False) -> Iterator[None]:
        frame.trace = hash((self.frame.trace, id(self.frame.node))) & 0xFFFF_FFFF_FFFF
        frame.born, frame.conditions, frame.mark = self.outcome.steps, self.conditions, self.heap.mark()
        before, operations = (self.doubt, self.conditions), self.operations
        if doubt:
            self.doubt += 1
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

    @contextlib.contextmanager
    def reading(self) -> Iterator[set[Slot]]:
        """Collects what the code inside looks at."""
        outer, self.reads = self.reads, set()
        try:
            yield self.reads
        finally:
            outer |= self.reads
            self.reads = outer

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
        for aide in self.aides:
            value = aide.evaluated(self, node, value)
        if self.sights:
            self.sights.evaluated(node, value)
        return value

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
        if id(value) not in replaced and not isinstance(value, Unknown):
            return value
        while True:
            now = replaced.get(id(value), MISSING)
            if now is MISSING:
                now = value.resolved(self) if isinstance(value, Unknown) else value
            if now is value:
                return value
            value = now

    def mode_of(self, layer: nn.Module) -> Any:
        """Whether it is training, which may be unknown."""
        return self.modes.get(id(layer), self.training)

    def _asked(self, value: Any) -> Value:
        value = self.current(value)
        if isinstance(value, (list, dict, Value)):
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
        if has_hidden(args, kwargs) and not callee.takes_hidden:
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

    unknown = unknowns.unknown
    number = unknowns.number
    harmless = unknowns.harmless
    made_up = unknowns.made_up
    default = unknowns.default
    at_run_time = unknowns.at_run_time
    not_followed = unknowns.not_followed
    spoil = unknowns.spoil
    escape = unknowns.escape
    lose = losses.lose
    lose_to = losses.lose_to
    fail = losses.fail
