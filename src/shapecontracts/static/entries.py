"""Starts the interpreter on a module's own code or on one function, making up the arguments."""

import ast
import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ..contracts.nodes import ANYTHING, Either, Every, Node, has_shape
from ..findings.finding import Place
from ..findings.source import Function as FunctionNode
from ..rules.fakes import Fakes
from .declared import Maker, given_sizes, written_parameters
from .hints import NONE, OfClass, read_hint, sole_arm
from .probes import LOOKS_LIKE_A_SIZE, Probe
from .project import Project, Source, attributes_changed_by
from .state import STEPS, Frame
from .statements import Interpreter
from .values import NUMBER, UNKNOWN, Bound, Class, Dead, Function, Instance, OverBudget, Scope, StandIn

_CONFIGS = ("cfg", "config", "conf", "args", "opt", "hparams")


class Entry(NamedTuple):
    """`path` holds the classes and functions around `node`, outermost first. With no node, the module's own code."""

    node: FunctionNode | None = None
    path: tuple[ast.ClassDef | FunctionNode, ...] = ()
    with_options: bool = False  # pass the optional tensors too, and be in eval mode


def functions_in(scope: ast.AST, path: tuple[Any, ...] = ()) -> Iterator[Entry]:
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, FunctionNode):
            yield Entry(child, path)
        if not isinstance(child, ast.expr):
            yield from functions_in(child, (*path, child) if isinstance(child, FunctionNode | ast.ClassDef) else path)


class Run(Interpreter):
    has_options = False
    stop_reason: str | None = None
    is_blocked = False  # an assert or a raise has ended the run

    def __init__(self, project: Project, source: Source, probe: Probe, fakes: Fakes) -> None:
        super().__init__(project, source, probe, fakes)
        self.source = source

    @contextlib.contextmanager
    def prepared(self) -> Iterator[None]:
        with self.fakes.active(), torch.no_grad(), warnings.catch_warnings(), self.watcher.watching():
            warnings.simplefilter("ignore")
            yield

    def start(self, entry: Entry) -> None:
        with self.prepared():
            try:
                if entry.node is None:
                    self.execute(self.source.tree.body)
                else:
                    self._run_function(entry)
            except Dead:
                self.is_blocked = True
                self._stopped("it ends in a raise or a failed assert for the sizes tried")
            except OverBudget:
                self._stopped(f"it takes more than {STEPS} steps")
            except Exception as error:  # a fault of ours, which must not become the user's
                self._stopped(f"the checker failed ({type(error).__name__}: {error})")

    def _stopped(self, reason: str) -> None:
        for node, progress in self.progress:
            if not progress.is_finished:
                progress.losses.append((Place(self.source.path, getattr(node, "lineno", 0)), reason))
        self.stop_reason = reason

    def function_at(self, entry: Entry) -> Function:
        """The locals of the functions around it are unknown."""
        assert entry.node is not None
        scope, owner = self.scope_of(self.source), None
        for outer in entry.path:
            if isinstance(outer, ast.ClassDef):
                known = self.lookup(outer.name, scope)
                with self.within(Frame(scope)):
                    owner = known if isinstance(known, Class) and known.node is outer else self.define_class(outer)
            else:
                names = [
                    getattr(n, "arg", None)
                    or getattr(n, "name", None)
                    or (isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store) and n.id)
                    for n in ast.walk(outer)
                    if n is not outer
                ]
                scope, owner = (
                    Scope(self.source, scope, {name: UNKNOWN for name in names if isinstance(name, str)}),
                    None,
                )
        with self.within(Frame(scope)):
            return self.bare_function(entry.node, owner)[0]

    def _run_function(self, entry: Entry) -> None:
        function = self.function_at(entry)
        self.training = not entry.with_options
        arguments: dict[str, Any] = {}
        parameters = list(written_parameters(function.node.args))
        if function.owner and function.binding != "staticmethod" and parameters:
            if function.title.endswith(".__init__"):
                self._made_up(function.owner, report=True)
                return
            is_shaped = has_shape(self.hints_of(function)[parameters[0]])
            receiver = (
                function.owner
                if function.binding == "classmethod"
                else UNKNOWN
                if is_shaped
                else self._made_up(function.owner)
            )
            arguments[parameters[0]] = receiver
            if isinstance(receiver, StandIn):  # so that messages give its layers' paths
                self.watcher.calls.push(receiver, (), {})
        self.frame.node = None
        self.run_function(function, self._arguments(function, arguments, entry.with_options))

    def _arguments(
        self, function: Function, given: dict[str, Any], with_options: bool, settings: bool = False
    ) -> dict[str, Any]:
        """With `settings`, as for a constructor, ints that have no default are taken as sizes."""
        plan, hints = self.plan_of(function), self.hints_of(function)
        declared = {argument.name: argument.node for argument in plan.arguments} if plan else {}
        dims = " ".join(array.dims.text for array in plan.arrays()) if plan else ""
        arguments = dict(given)
        for name, (parameter, annotation) in written_parameters(function.node.args).items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                arguments[name] = UNKNOWN if not settings else () if parameter.kind is parameter.VAR_POSITIONAL else {}
            elif name not in arguments and name not in declared:
                is_size = settings or f"{{{name}}}" in dims or name in dims.split()
                hint = hints[name] if annotation else None
                arguments[name] = (
                    function.defaults[name] if name in function.defaults else self._setting(name, hint, is_size)
                )
        if not settings and any(type(value) is int and value == 0 for value in function.defaults.values()):
            self.probe.names_may_be_related = True
        known = {name: size for name, (size, _) in given_sizes(plan, arguments).items()} if plan else {}
        maker = Maker(self, arguments, known, "name")
        unions = [name for name, node in declared.items() if isinstance(node, Either) and sole_arm(node) is ANYTHING]
        if len(unions) == 1:  # with more, we couldn't tell which arms go together
            arms = [arm for arm in declared[unions[0]].children() if has_shape(arm)]
            declared[unions[0]], self.has_options = arms[-with_options], True
        for name, node in declared.items():
            is_optional = name in function.defaults or (isinstance(node, Either) and NONE in node.arms)
            self.has_options |= is_optional
            if name not in arguments:
                is_left_out = is_optional and not with_options
                arguments[name] = function.defaults.get(name) if is_left_out else maker.make(_first_part(node))
        return {name: arguments[name] for name in written_parameters(function.node.args)}

    def _setting(self, name: str, hint: Node | None, is_size: bool, depth: int = 0) -> Any:
        arm = sole_arm(hint) if hint else ANYTHING
        if isinstance(arm, OfClass) and arm.cls and arm.cls.fields and depth < 3:
            return self._made_up(arm.cls, depth=depth + 1)
        if isinstance(hint, Either):
            return UNKNOWN
        if is_size and (arm.classes == (int,) or (hint is None and LOOKS_LIKE_A_SIZE.search(name))):
            return self.probe.size(name, "setting")
        if is_size and name in _CONFIGS and hint is None:
            return Instance()
        return NUMBER if arm.classes in ((int,), (float,)) else UNKNOWN

    def _made_up(self, cls: Class, report: bool = False, depth: int = 0) -> Any:
        """An instance, built with the defaults and with probe sizes for the rest."""
        instance = self.blank_instance(cls)
        initializer, fields = self.class_member(cls, "__init__", instance), cls.fields
        first = len(self.progress)
        try:
            with self.unsure(doubt=not report, may_not_run=False):
                if isinstance(initializer, Bound) and isinstance(function := initializer.function, Function):
                    receiver = dict.fromkeys(list(written_parameters(function.node.args))[:1], instance)
                    self.run_function(function, self._arguments(function, receiver, False, settings=True))
                elif fields:
                    hints = {
                        name: read_hint(self, line.annotation, owner.scope)
                        for name, (owner, line) in fields.items()
                        if line.value is None
                    }
                    self.instantiate(
                        cls,
                        [],
                        {name: self._setting(name, hint, True, depth) for name, hint in hints.items()},
                        instance,
                    )
        except Dead:
            if not fields or isinstance(initializer, Bound):  # else only __post_init__ has failed
                instance = self.blank_instance(cls)
                vars(instance).update(dict.fromkeys(fields, UNKNOWN))
        finished = {node for node, progress in self.progress[first:] if progress.is_finished}
        self._forget_changing_attributes(cls, instance, finished)
        return self.current(instance)

    def _forget_changing_attributes(self, cls: Class, instance: Any, ran: set[ast.AST]) -> None:
        """Any other method may have been called before the one that we check."""
        methods = [
            m
            for base in cls.lineage()
            if isinstance(base, Class)
            for m in base.node.body
            if isinstance(m, FunctionNode)
        ]
        for method in methods:
            for name in attributes_changed_by(method) if method not in ran and method.name != "__init__" else ():
                self.set_attribute(instance, name, UNKNOWN)


def _first_part(node: Node) -> Node:
    return node.parts[0] if isinstance(node, Every) else node
