"""Starts a run: on a module's own code, or on one function with made-up arguments."""

import ast
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any, NamedTuple

from torch import nn

from ..contracts.nodes import ANYTHING, Either, Every, Node, has_shape
from ..findings.finding import Place
from ..findings.source import Function as FunctionNode
from ..rules.constructors import parameters_of
from .declared import Maker, given_sizes, written_parameters
from .frames import STEPS, Dead, OverBudget, Progress, Scope, Stop
from .heap import Variables
from .hints import NONE, OfClass, hints_of, read_hint, sole_arm
from .marks import TooLarge
from .report import Loss
from .run import Run
from .sizes.size import is_whole
from .source import changed_paths, stored_names
from .syntax.calls import plan_of, run_function
from .syntax.definitions import bare_function
from .syntax.names import lookup
from .values.classes import Class
from .values.functions import Bound, Function
from .values.unknown import Number, Unknown

_DEEPEST_CONFIG = 3


class Entry(NamedTuple):
    """`path` holds the classes and functions around `node`, outermost first. With no node, the module's own code."""

    node: FunctionNode | None = None
    path: tuple[ast.ClassDef | FunctionNode, ...] = ()
    with_options: bool = False  # pass the optional tensors too, and be in eval mode

    @property
    def name(self) -> str:
        return ".".join(part.name for part in (*self.path, self.node) if part)

    @property
    def is_method(self) -> bool:
        return bool(self.path) and isinstance(self.path[-1], ast.ClassDef)

    @property
    def is_forward(self) -> bool:
        return self.is_method and self.node is not None and self.node.name == "forward"


def functions_in(scope: ast.AST, path: tuple[Any, ...] = ()) -> Iterator[Entry]:
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, FunctionNode):
            yield Entry(child, path)
        if not isinstance(child, ast.expr):
            yield from functions_in(child, (*path, child) if isinstance(child, FunctionNode | ast.ClassDef) else path)


def start(run: Run, entry: Entry, call: Callable[[Run], object] | None = None) -> None:
    """`call` stands in for the entry's own way to start."""
    whole = Progress(run.source, entry.node or run.source.tree, is_sure=True)
    with run.prepared():
        try:
            if call is not None:
                call(run)
            elif entry.node is None:
                run.frame.progress = whole
                run.frame.scope.is_script = True
                run.frame.born = -1  # before any unknown
                run.progress.append(whole)
                run.execute(run.source.tree.body)
            else:
                _call_function(run, entry)
            whole.is_finished = True
        except Dead:
            run.outcome.is_blocked = True
            _stopped(run, whole, "it ends in a raise or a failed assert for the sizes tried")
        except Stop:  # it exits, or loops for ever
            whole.is_finished = True
        except OverBudget:
            if run.most_steps == STEPS:
                _stopped(run, whole, f"it takes more than {STEPS:,} steps", is_cut_short=True)
            else:
                _stopped(run, whole, "an operation fails for the sizes tried")
        except TooLarge:
            _stopped(run, whole, "a tensor is too large for the sizes tried")
        except RecursionError:
            _stopped(run, whole, "its code is nested too deeply", is_cut_short=True)
    whole.last_unfollowed = run.last_unfollowed
    whole.operations, whole.has_called_layers = run.operations, bool(run.operations and run.layers_met)


def _stopped(run: Run, whole: Progress, reason: str, is_cut_short: bool = False) -> None:
    if not any(progress.node is whole.node for progress in run.progress):
        run.progress.append(whole)
    for progress in run.progress:
        is_whole = progress.node is whole.node
        if not progress.is_finished and (not progress.loss or (is_cut_short and is_whole)):
            line = getattr(run.frames[0].node if progress.node is run.source.tree else progress.node, "lineno", 1)
            progress.loss = Loss(Place(progress.source.path, line), reason, is_cut_short=is_cut_short and is_whole)


def function_at(run: Run, entry: Entry) -> Function:
    """The locals of the functions around it are unknown."""
    assert entry.node is not None
    scope, owner = run.scope_of(run.source), None
    for outer in entry.path:
        if isinstance(outer, ast.ClassDef):
            known = lookup(run, outer.name, scope) if scope.parent or run.source.definition(outer.name) else None
            owner = known if isinstance(known, Class) and known.node is outer else run.define(outer, scope)
        else:
            inner = [node for node in ast.walk(outer) if node is not outer]
            defined = {getattr(node, "arg", None) or getattr(node, "name", None) for node in inner}
            names = sorted({*filter(None, defined), *stored_names(outer)})
            unknowns = Variables({name: run.made_up(name, "other") for name in names})
            scope, owner = Scope(run.source, scope, unknowns), None
    return bare_function(run, entry.node, scope, owner)[0]


def _call_function(run: Run, entry: Entry) -> None:
    run.is_made_up = True
    run.training = not entry.with_options
    run.frame.node = entry.node
    function = function_at(run, entry)
    given: dict[str, Any] = {}
    parameters = list(written_parameters(function.node.args))
    if function.owner and function.binding != "staticmethod" and parameters:
        if function.name.endswith(".__init__"):
            _instance(run, function.owner)
            return
        if function.binding == "classmethod":
            given[parameters[0]] = function.owner
        elif not has_shape(hints_of(run, function)[parameters[0]]):
            given[parameters[0]] = receiver = _instance(run, function.owner)
            if isinstance(receiver, nn.Module):  # so that messages give its layers' paths
                run.watcher.calls.push(receiver, (), {})
    kind = "input" if entry.is_forward else "other"
    run_function(run, function, _arguments(run, function, given, kind, entry.with_options))


def _arguments(run: Run, function: Function, given: dict[str, Any], kind: str, with_options: bool) -> dict[str, Any]:
    plan, hints = plan_of(run, function), hints_of(run, function)
    declared = {argument.name: argument.node for argument in plan.arguments} if plan else {}
    dims = " ".join(array.dims.text for array in plan.arrays()) if plan else ""
    arguments, parameters = dict(given), written_parameters(function.node.args)
    for name, parameter in parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            empty: Any = () if parameter.kind is parameter.VAR_POSITIONAL else run.heap.born({})
            arguments[name] = empty if kind == "setting" else run.made_up(name, "other")
        elif name in arguments or name in declared:
            continue
        elif name in function.defaults:
            arguments[name] = _default(run, name, function.defaults[name], kind, with_options)
        elif f"{{{name}}}" in dims or (name in dims.split() and sole_arm(hints[name]).classes == (int,)):
            arguments[name] = run.as_size(run.made_up(name, "setting"))
        else:
            arguments[name] = _unknown(run, name, hints[name], kind)
    if kind != "setting" and any(is_whole(value) and value == 0 for value in function.defaults.values()):
        run.probe.names_may_be_related = True
    if plan:
        known = {name: size for name, (size, _) in given_sizes(run, plan, arguments).items()}
        # A constructor's names may well equal a method's.
        maker = Maker(run, arguments, known, "setting" if kind == "setting" else "name")
        arguments = _declared(run, function, declared, maker, with_options) | arguments
    return {name: arguments[name] for name in parameters}


def _default(run: Run, name: str, value: Any, kind: str, with_options: bool) -> Any:
    if value is not None or kind != "input":
        return run.default(value, name)
    run.has_options = True
    if not with_options:
        return None
    optional = run.made_up(name, kind)
    optional.may_be_none = False
    return optional


def _declared(
    run: Run, function: Function, declared: dict[str, Node], maker: Maker, with_options: bool
) -> dict[str, Any]:
    unions = [name for name, node in declared.items() if isinstance(node, Either) and sole_arm(node) is ANYTHING]
    if len(unions) == 1:  # with more, we couldn't tell which arms go together
        arms = [arm for arm in declared[unions[0]].children() if has_shape(arm)]
        declared[unions[0]] = arms[-1] if with_options else arms[0]
        run.has_options = True
    arguments = {}
    for name, node in declared.items():
        is_optional = name in function.defaults or (isinstance(node, Either) and NONE in node.arms)
        run.has_options |= is_optional
        is_left_out = is_optional and not with_options
        first = node.parts[0] if isinstance(node, Every) else node
        arguments[name] = function.defaults.get(name) if is_left_out else maker.make(first)
    return arguments


def _unknown(run: Run, name: str, hint: Node, kind: str, depth: int = 0) -> Any:
    arm = sole_arm(hint)
    if isinstance(arm, OfClass) and arm.cls and arm.cls.fields and depth < _DEEPEST_CONFIG:
        return _instance(run, arm.cls, depth + 1)
    is_number = arm.classes in ((int,), (float,)) and not isinstance(hint, Either)
    if is_number:
        return run.made_up(name, "setting" if kind == "setting" else "other", Number)
    is_no_tensor = kind == "input" and (arm.classes == (bool,) or isinstance(arm, OfClass))
    return run.made_up(name, "other" if is_no_tensor else kind)


def _instance(run: Run, cls: Class, depth: int = 0) -> Any:
    """Built with the defaults, and with unknowns for the rest."""
    instance, fields = run.blank_instance(cls), cls.fields
    initializer, first = cls.member(run, "__init__", instance), len(run.progress)
    try:
        if isinstance(initializer, Bound) and isinstance(function := initializer.function, Function):
            receiver = dict.fromkeys(list(written_parameters(function.node.args))[:1], instance)
            run_function(run, function, _arguments(run, function, receiver, "setting", False))
        elif fields:
            required = {name: (owner, line) for name, (owner, line) in fields.items() if line.value is None}
            hints = {name: read_hint(run, line.annotation, owner.scope) for name, (owner, line) in required.items()}
            settings = {name: _unknown(run, name, hint, "setting", depth) for name, hint in hints.items()}
            cls.initialize(run, instance, [], settings)
        else:
            _initialize_base(run, instance)
    except Stop:
        if run.outcome.blocking_defaults:
            raise
        if isinstance(initializer, Bound):  # else only __post_init__ has failed
            if run.probe.sizes and not depth:
                raise
            return run.blank_instance(cls)
    ran = {progress.node for progress in run.progress[first:] if progress.is_finished}
    others = [method for method in cls.methods() if method not in ran and method.name != "__init__"]
    if run.probe.world.forgets_defaults:  # any other method may have been called before the one that we check
        cls.forget_changes(run, instance, "another method changes it", *others)
    else:
        run.outcome.used_defaults |= any("self" in path for method in others for path in changed_paths(method))
    return run.current(instance)


def _initialize_base(run: Run, instance: Any) -> None:
    """A subclass of one of torch's layers takes that layer's arguments."""
    torch_class = getattr(run.answering(instance), "torch_class", nn.Module)
    parameters = {} if torch_class is nn.Module else parameters_of(torch_class)
    if required := [name for name, default in parameters.items() if default is Parameter.empty]:
        settings: dict[str, Unknown] = {name: run.made_up(name, "setting") for name in required}
        run.call(run.attribute(instance, "__init__"), [], settings)
