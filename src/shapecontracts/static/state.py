"""What one run of the interpreter knows: where it is, how sure it is, and what it has found."""

import abc
import ast
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

from ..diagnose.operations import Op
from ..diagnose.reporting import Case
from ..diagnose.watcher import Watcher
from ..findings.finding import Finding, Place
from ..findings.sites import Site
from ..findings.source import as_receiver
from ..rules.facts import RECURRENT
from ..rules.fakes import Fakes
from ..rules.operation import Clash, Diagnosis
from .probes import Probe
from .project import Project, Source
from .values import UNKNOWN, Function, Instance, OverBudget, Scope, Unknown, has_tensor

STEPS = 50_000  # for each run; a node of the syntax tree takes one
STEPS_PER_OPERATION = 10
DEEPEST_CALL = 24
LONGEST_LOOP = 64  # a longer one is followed for one round, and then with its variable unknown

_FILLS = frozenset("kaiming_uniform kaiming_normal uniform normal constant fill zero trunc_normal".split())


class Failure(NamedTuple):
    finding: Finding
    clash: Clash  # the two sizes that disagree; None if no choice of sizes matters
    in_entry_file: Place  # the line of the checked file that led there


@dataclass
class Progress:
    """How far one execution of a function got."""

    operations: int = 0
    is_finished: bool = False
    is_sure: bool = False  # its failures counted
    losses: list[tuple[Place, str]] = field(default_factory=list)


@dataclass(eq=False)
class Frame:
    scope: Scope
    function: Function | None = None
    node: ast.AST | None = None
    returns: list[Any] = field(default_factory=list)
    progress: Progress = field(default_factory=Progress)
    contract: Any = None
    receiver: Any = None


class StaticWatcher(Watcher):
    """The same watcher as `explain` has, told where the interpreter is."""

    def __init__(self, state: "State") -> None:
        super().__init__(lambda finding: None, on_fakes=True)
        self.state = state
        self.diagnosis: Diagnosis | None = None

    def locate(self) -> Site | None:
        return self.state.site()

    locate_editable = locate

    def give_error(self, error: BaseException, case: Case) -> None:
        self.diagnosis = case.diagnosis()
        super().give_error(error, case)

    def give_warning(self, case: Case) -> None:
        if (finding := case.finding()) and (diagnosis := case.diagnosis()):
            self.state.fail(finding, diagnosis.clash)

    def operate(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op.in_place and op.name in _FILLS:  # initialisation changes no shape, and is slow on fakes
            return args[0] if args else kwargs["tensor"]
        if op.name == "embedding" and not self.on_fakes:
            args = (args[0].long(), *args[1:])
        if op.name in RECURRENT and len(args) == 9 and isinstance(args[-1], bool):  # fakes would take every step
            axis = int(args[-1])
            output, *state = func(args[0].narrow(axis, 0, 1), *args[1:], **kwargs)
            return output.new_empty((*args[0].shape[:2], output.shape[2])), *state
        return func(*args, **kwargs)


class State(abc.ABC):
    def __init__(self, project: Project, source: Source, probe: Probe, fakes: Fakes) -> None:
        self.project = project
        self.probe = probe
        self.fakes = fakes
        self.watcher = StaticWatcher(self)
        self.modules: dict[Source, Scope] = {source: Scope(source)}
        self.frames = [Frame(self.modules[source])]
        self.steps = 0
        self.failures: list[Failure] = []
        self.reveals: list[tuple[Place, tuple[int, ...] | None, int]] = []
        self.last_inequality: tuple[int, int] | None = None  # perhaps why an assert has ended the run
        self.progress: list[tuple[ast.AST, Progress]] = []
        self.doubt = 0  # above 0, this code may never run with these sizes, so its failures don't count
        self.region: object = None  # not None while it is unsure whether the code runs at all
        self.training: bool | None = None  # what `self.training` is, in a model that we have made up
        self.has_read_training = False
        self.has_changed_training = False
        self._born: dict[int, tuple[object, object]] = {}
        self._spoiled: dict[int, object] = {}
        self._fresh_sizes = 0

    @abc.abstractmethod
    def evaluate(self, node: ast.expr) -> Any: ...

    @abc.abstractmethod
    def execute(self, body: list[ast.stmt]) -> bool:
        """Whether execution goes on after the statements."""

    @abc.abstractmethod
    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any: ...

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def site(self) -> Site:
        frame = next(
            frame for frame in reversed(self.frames) if not frame.scope.source.is_stub or frame is self.frames[0]
        )
        return Site(frame.scope.source.path, frame.node or frame.scope.source.tree)

    def argument_texts(self, parameters: list[str]) -> dict[str, str]:
        """How the running call spells each parameter's value."""
        node = self.frame.node
        if not isinstance(node, ast.Call) or self.watcher.calls.entry():
            return {}
        named = {keyword.arg: keyword.value for keyword in node.keywords if keyword.arg}
        is_plain = not any(isinstance(argument, ast.Starred) for argument in node.args)
        passed = dict(zip(parameters, node.args, strict=False)) if is_plain else {}
        return {name: as_receiver(value) for name, value in (passed | named).items()}

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > STEPS:
            raise OverBudget

    def fail(self, finding: Finding, clash: Clash) -> None:
        if not self.doubt:
            home = self.frames[0].scope.source
            frame = next(f for f in reversed(self.frames) if f.scope.source is home and (f.node or f is self.frames[0]))
            self.failures.append(Failure(finding, clash, Site(home.path, frame.node or home.tree).place()))
        self.lose("an operation fails for the sizes tried")

    def lose(self, reason: str) -> Unknown:
        """Note that a shape is lost here."""
        self.frame.progress.losses.append((self.site().place(), reason))
        return UNKNOWN

    def lose_if_tensors(self, involved: object, reason: str) -> Unknown:
        return self.lose(reason) if has_tensor(involved) else UNKNOWN

    def fresh_size(self) -> int:
        """A size that is only known at run time."""
        self._fresh_sizes += 1
        return self.probe.size(f"@{self._fresh_sizes}", "data")

    def relax_dtypes(self) -> None:
        """Some tensor's dtype is now a guess, so no dtype is blamed for the rest of the run."""
        self.watcher.on_fakes = False

    @contextlib.contextmanager
    def unsure(self, doubt: bool, may_not_run: bool = True) -> Iterator[None]:
        before = self.doubt, self.region
        self.doubt, self.region = self.doubt + doubt, object() if may_not_run else self.region
        try:
            yield
        finally:
            self.doubt, self.region = before

    @contextlib.contextmanager
    def within(self, frame: Frame) -> Iterator[None]:
        self.frames.append(frame)
        try:
            with self.unsure(doubt=False, may_not_run=False):  # an early return leaves the rest of the body unsure
                yield
        finally:
            self.frames.pop()

    def aside(self, node: ast.expr, scope: Scope) -> Any:
        """Evaluate a definition that stands elsewhere. What is wrong with it is that place's concern."""
        with self.within(Frame(scope)), self.unsure(doubt=True, may_not_run=False):
            return self.evaluate(node) if len(self.frames) < 2 * DEEPEST_CALL else UNKNOWN

    def new(self, value: Any) -> Any:
        """Note a mutable object's birth, so that changes in the same region count as sure."""
        if self.region is not None:
            self._born[id(value)] = value, self.region
        return value

    def surely_changes(self, value: object) -> bool:
        return self.region is None or self._born.get(id(value), (None, None))[1] is self.region

    def spoil(self, value: object) -> None:
        """The object may have been changed in ways that we haven't followed."""
        if isinstance(value, list | dict | set | nn.Module | Instance | torch.Tensor):
            self._spoiled[id(value)] = value

    def escape(self, values: list[Any]) -> None:
        """Code that we don't follow has got hold of these. It may change them, but hardly a tensor's shape."""
        for value in values:
            if not isinstance(value, torch.Tensor):
                self.spoil(value)

    def current(self, value: Any) -> Any:
        return UNKNOWN if id(value) in self._spoiled else value
