"""The general path, which decides every call that the generated check doesn't accept.

torch.compile traces this file.
"""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy

from ..dims.matching import Bindings, Choice, Claim, Given, Span, likeliest, solve
from ..findings.errors import ContractError, ShapeError
from ..findings.finding import Finding
from .modes import state
from .nodes import Node
from .observer import current_observer
from .plan import Argument, Plan, plan_with, unbound_reason
from .report import RESULT, YIELDED, report
from .tracing import (
    is_captured,
    is_jit_tracing,
    jit_trace_paused,
    may_hold,
    never_compiled_alone,
    run_while_tracing,
    steps_aside,
    with_callees_uncompiled,
)
from .verdicts import ValidatingWalker
from .violations import violation_of
from .walk import Claims, Misfit, Walker

ARGUMENTS = "the arguments"  # where a size came from, if it isn't known which one set it
_NO_ATTRIBUTE = object()


class Call:
    """One call under a contract. After a failed check, `refusal` is what to raise; in "warn" mode it stays None."""

    def __init__(self, plan: Plan, values: Sequence[Any]) -> None:
        self.plan = plan
        self.arguments = dict(zip(plan.parameters, values, strict=True))
        self.given: dict[str, tuple[Any, str]] = {}
        self.claims: Claims = []
        self.refusal: Finding | str | None = None
        self.has_failed = False
        self.is_at_result = False
        self._agreed: dict[str, Any] | None = None

    @never_compiled_alone
    def error(self) -> Exception:
        if is_dynamo_compiling():
            return ShapeError(self.refusal or "")
        return violation_of(self.plan.conf, self.is_at_result)(self.refusal or "")

    def states(self, more: Sequence[Claim | Choice] = ()) -> list[Bindings]:
        return solve([*self.claims, *more], [self._walker().bindings(self.given)])

    def agreed_sizes(self) -> Mapping[str, Any]:
        """What the arguments have bound. Where a union could be read two ways, only what both say."""
        if self._agreed is None:
            first, *others = [state.sizes for state in self.states()] or [{}]
            self._agreed = {name: size for name, size in first.items() if all(o.get(name) == size for o in others)}
        return self._agreed

    @with_callees_uncompiled
    def refuses(self, result: object, shared: Given | None = None, yielded: bool = False) -> bool:
        """Check a result. `shared` holds the names that `expect` has bound meanwhile."""
        if _is_skipped(self.plan) or (self.has_failed and not self._owes_an_error()):
            return False
        self.is_at_result = True
        if shared:
            self.given = {**shared, **self.given}
        node, label = (self.plan.yielded, YIELDED) if yielded else (self.plan.result, RESULT)
        declines = self.plan.may_decline and result is NotImplemented
        claims = [] if declines else self.settle([(node, result, label)])
        if not yielded and (observer := current_observer()) is not None:
            observer.left(self.plan, likeliest(claims, Bindings(self.given)))
        return self.refusal is not None

    def _owes_an_error(self) -> bool:
        """Whether a wrong result raises, though wrong arguments only warned."""
        return state.raises and self.plan.warns_of_arguments and not self.plan.warns_of_result

    def _declared_arguments(self) -> list[tuple[Node, Any, str]]:
        passed = [(argument, self.arguments[argument.name]) for argument in self.plan.arguments]
        return [(argument.node, value, argument.name) for argument, value in passed if not _is_default(value, argument)]

    def settle(self, values: list[tuple[Node, Any, str]]) -> Claims:
        """Check values against what is known so far, and report the first thing that is wrong."""
        claims, misfit = self._walk(values)
        states = [] if misfit is not None else self.states(claims)
        if states and self.plan.same_device:
            misfit = _stray_device(likeliest([*self.claims, *claims], Bindings(self.given, may_hold)))
        if misfit is None and states:
            return claims
        self.has_failed = True
        picked = likeliest([*self.claims, *claims], Bindings(self.given, may_hold))
        self.refusal = report(self.plan, misfit, picked, self.given, self.is_at_result)
        return []

    def _walker(self) -> Walker:
        """torch's tracers can't follow beartype, so they match directly."""
        if is_captured() or is_jit_tracing():
            return Walker(self.arguments, shapes_only=True)
        return ValidatingWalker(self.arguments, self.plan.conf)

    def _walk(self, values: list[tuple[Node, Any, str]]) -> tuple[Claims, Misfit | None]:
        walker = self._walker()
        if not is_dynamo_compiling() and is_jit_tracing():
            with jit_trace_paused():
                return self._walk_with(walker, values)
        return self._walk_with(walker, values)

    def _walk_with(self, walker: Walker, values: list[tuple[Node, Any, str]]) -> tuple[Claims, Misfit | None]:
        claims: Claims = []
        for node, value, label in values:
            try:
                misfit = walker.walk(node, value, label, claims)
            except ContractError as error:
                raise ContractError(f"{self.plan.title}: {error}") from None
            if misfit is not None:
                return claims, misfit
        return claims, None


def _is_skipped(plan: Plan) -> bool:
    if state.off or steps_aside():
        return True
    return _is_waived_while_tracing(plan.key) if is_dynamo_compiling() else plan.is_waived()


@run_while_tracing
def _is_waived_while_tracing(plan_key: str) -> bool:
    return plan_with(plan_key).is_waived()


def _is_default(value: object, argument: Argument) -> bool:
    # The types first, as an older torch.compile can't trace `is` between unlike things.
    return type(value) is type(argument.default) and value is argument.default


@with_callees_uncompiled
def enter(plan: Plan, values: Sequence[Any]) -> Call:
    """Check a call's arguments."""
    call = Call(plan, values)
    if not _is_skipped(plan):
        call.given = _given_sizes(plan, call.arguments)
        call.claims = call.settle(call._declared_arguments())
        if (observer := current_observer()) is not None:
            observer.entered(plan, likeliest(call.claims, Bindings(call.given)))
    return call


@with_callees_uncompiled
def resume(plan: Plan, values: Sequence[Any], sizes: Sequence[Any] | None) -> Call:
    """Take over a call whose arguments have been checked, with the sizes seen then if they are known."""
    call = Call(plan, values)
    if _is_skipped(plan):
        return call
    seen = None if sizes is None else sizes_by_name(plan, sizes)
    call.given = _given_sizes(plan, call.arguments)
    call.claims, misfit = call._walk(call._declared_arguments())
    if misfit is not None or not any(seen is None or found.sizes == seen for found in call.states()):
        # The function has changed its arguments in place. What counts is how they came in.
        call.claims, call.given = [], {name: (size, ARGUMENTS) for name, size in (seen or {}).items()}
    return call


def sizes_by_name(plan: Plan, sizes: Sequence[Any]) -> dict[str, Any]:
    """The generated check's variables in the form that `Bindings` keeps."""
    found = {}
    for name, size in zip(plan.names, sizes, strict=True):
        if size is not None:
            is_bare_span = name.startswith("*") and not isinstance(size, Span)
            found[name] = Span(tuple(size), False) if is_bare_span else size
    return found


def is_size(value: object) -> bool:
    return isinstance(value, (numbers.Integral, torch.SymInt)) and not isinstance(value, bool)


def _given_sizes(plan: Plan, arguments: Mapping[str, Any]) -> dict[str, tuple[Any, str]]:
    if not plan.sizes:
        return {}
    path = ".".join(plan.sizes)
    owner = arguments[plan.sizes[0]]
    for attribute in plan.sizes[1:]:
        owner = getattr(owner, attribute, _NO_ATTRIBUTE)
        if owner is _NO_ATTRIBUTE:
            raise ContractError(f"{plan.title}: sizes={path!r} cannot be read, as there is no attribute {attribute!r}")
    if isinstance(owner, Proxy):
        return {}
    found = [(name, getattr(owner, name, None)) for name in plan.names]
    given = {name: (size, f"{path}.{name}") for name, size in found if is_size(size)}
    for name in plan.unbound:
        if name not in given:
            raise ContractError(f"{plan.title}: {unbound_reason(name, plan.parameters)} ({path} has no int {name})")
    return given


def _stray_device(claims: Sequence[Claim]) -> Misfit | None:
    first = None
    for claim in claims:
        tensor = claim.array
        if not isinstance(tensor, torch.Tensor) or (tensor.device.type == "cpu" and not claim.shape):
            continue
        if first is None:
            first = claim
        elif tensor.device != first.array.device:
            expected = f"{first.label} is on {first.array.device}"
            return Misfit(claim.label, "contract-device", expected, f"{tensor.device}", (), tensor)
    return None
