"""Calls of the user's functions."""

import ast
import functools
import inspect
from typing import TYPE_CHECKING, Any

from ...contracts.plan import Plan
from ...findings.finding import Place
from ...findings.source import Function as FunctionNode
from ...findings.source import per_node
from ..declared import DeclaredCall, plan_from, written_parameters
from ..frames import Dead, Frame, Progress, Returned, Scope, Stop
from ..heap import UNCHANGED, Variables
from ..hints import hints_of
from ..values.base import MORE, Args, Kwargs, leaves
from ..values.functions import Function, is_generator
from ..values.joining import Joiner
from ..values.series import Generated
from ..values.unknown import Spread, Unknown
from . import detours
from .contexts import managed

if TYPE_CHECKING:
    from ..run import Run

YIELDED = "<yielded>"  # the variable in which a generator collects its items


def plan_of(run: "Run", function: Function) -> Plan | None:
    if function.plan is ...:
        parameters = written_parameters(function.node.args)
        sizes = None if function.name.endswith("__init__") else function.sizes
        function.plan = plan_from(function.name, parameters, hints_of(run, function), function.signature, sizes)
    plan: Plan | None = function.plan
    return plan


def enter(run: "Run", function: Function, args: Args, kwargs: Kwargs) -> Any:
    arguments = _bind(run, function, args, kwargs) if _may_enter(run, function, args) else None
    if arguments is None:
        return run.not_followed([function, *args], kwargs)
    if function.makes_context:
        return managed(run, function, arguments)
    detours.give_up_if_idle(run)
    follow = functools.partial(run_function, run, function, arguments, len(args))
    if detours.is_detour(run, function, args, kwargs):
        return detours.take(run, function, args, kwargs, follow)
    return follow()


def _may_enter(run: "Run", function: Function, args: Args) -> bool:
    """Recursion under an unknown condition, or into an unknown value, has no end that we could see."""
    is_blind = bool(args) and isinstance(args[0], Unknown)
    receiver = args[0] if args and function.owner else None
    is_endless = any(
        frame.function is function
        and (is_blind or frame.conditions < run.conditions)
        and (receiver is None or frame.receiver is receiver)
        for frame in run.frames
    )
    return not is_endless and run.may_go_deeper and not isinstance(function.node, ast.AsyncFunctionDef)


@per_node
def _signature(arguments: ast.arguments) -> inspect.Signature:
    return inspect.Signature(list(written_parameters(arguments).values()))


def _bind(run: "Run", function: Function, args: Args, kwargs: Kwargs) -> dict[str, Any] | None:
    """Each parameter's value; None if the call doesn't fit, which is mypy's to report."""
    spread = args[-1] if args and isinstance(args[-1], Spread) else None
    more = kwargs.get(MORE)
    try:
        signature = _signature(function.node.args)
        named = {key: value for key, value in kwargs.items() if key != MORE}
        passed = signature.bind_partial(*(args if spread is None else args[:-1]), **named).arguments
    except (TypeError, ValueError):
        return None
    arguments = {}
    for position, (name, parameter) in enumerate(signature.parameters.items()):
        if parameter.kind is parameter.VAR_POSITIONAL:
            arguments[name] = passed.get(name, ()) if spread is None else spread.derived(run, Unknown)
        elif parameter.kind is parameter.VAR_KEYWORD:
            arguments[name] = run.heap.born(passed.get(name, {})) if more is None else more.derived(run, Unknown)
        elif name in passed:
            arguments[name] = passed[name]
        elif spread is not None and parameter.kind is not parameter.KEYWORD_ONLY:
            arguments[name] = spread.item(run, position)
        elif more is not None:
            arguments[name] = more.item(run, name)
        elif name in function.defaults:
            arguments[name] = function.defaults[name]
        else:
            return None
    return arguments


def run_function(run: "Run", function: Function, arguments: dict[str, Any], positional: int = 0) -> Any:
    node, source = function.node, function.scope.source
    plan = plan_of(run, function)
    declared_at = None if source.is_stub else Place(source.path, node.lineno)
    contract = DeclaredCall(run, plan, arguments, declared_at) if plan else None
    if contract:
        spelled = len(run.frame.node.args) if isinstance(run.frame.node, ast.Call) else 0
        implicit = max(0, positional - spelled)  # such as `self`
        contract.enter(run.written_arguments(list(arguments)[implicit:]))
    if source.is_stub:
        unknown = run.unknown(f"the stub of `{function.name}` doesn't tell its result")
        return contract.leave(unknown) if contract else unknown

    frame = Frame(Scope(source, function.scope, Variables(arguments)), source, function, None, contract, arguments)
    frame.progress = Progress(source, node, is_sure=not run.doubt)
    run.progress.append(frame.progress)
    # After a wrong argument, what goes wrong inside is the same bug again.
    with run.within(frame, doubt=bool(contract and contract.is_broken)):
        run.heap.born(frame.scope.names)
        if run.sights:
            run.sights.entered(frame, [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs])
        try:
            result = _generate(run, frame, node) if is_generator(node) else _follow_body(run, frame, node)
        finally:
            run.heap.forget(frame.mark, frame.scope.names)
        frame.progress.is_finished = True
        if function.name.endswith(".forward") and not frame.progress.loss:
            _note_unknown_result(run, result)
    return contract.leave(result) if contract else result


def _follow_body(run: "Run", frame: Frame, node: FunctionNode | ast.Lambda) -> Any:
    result = None
    try:
        if isinstance(node, ast.Lambda):
            result = run.evaluate(node.body)
        else:
            run.execute(node.body)
    except Returned as returned:
        return returned.value
    except Stop:
        if not frame.returns:
            raise
    else:
        if not frame.returns:
            return result
        frame.returns.append((run.heap.capture(frame.mark), result))
    joiner = Joiner(run, may_guard=True)
    joiner.merge(frame.mark, [state for state, _ in frame.returns])
    return joiner.all([value for _, value in frame.returns])


def _generate(run: "Run", frame: Frame, node: FunctionNode | ast.Lambda) -> Generated:
    """A generator is followed to its end at once, so its consumer may see any of the states that it goes through."""
    with run.reading() as reads:
        items = _yielded(run, frame, node)
    Joiner(run).merge(frame.mark, [UNCHANGED, run.heap.capture(frame.mark)])
    return Generated(run, items, reads)


def _yielded(run: "Run", frame: Frame, node: FunctionNode | ast.Lambda) -> Any:
    frame.scope.names[YIELDED] = items = run.heap.born([])
    try:
        _follow_body(run, frame, node)
    except Stop as stop:
        if not frame.yields and isinstance(stop, Dead):
            raise
        return run.series(run.join_all(frame.yields))  # it has no end
    return run.iterate(items)


def _note_unknown_result(run: "Run", result: Any) -> None:
    for leaf in map(run.current, leaves(result)):
        if isinstance(leaf, Unknown) and not leaf.is_numeric and leaf.cause.kind != "input":
            run.lose_to(leaf)
