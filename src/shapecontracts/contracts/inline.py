"""`expect`: a check of one tensor in the middle of a function."""

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any, TypeVar

from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy

from ..dims.matching import Bindings, Claim, Given, first_conflict
from ..dims.notation import Dims, parse_dims
from ..findings.errors import ContractError, ShapeError
from .decorator import nested_codes
from .enclosing import MOST_FRAMES_BETWEEN, EnclosingCall, nearest_wrapper, plan_in
from .general import ARGUMENTS, is_size
from .modes import state
from .plan import Plan, unbound_reason
from .report import report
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
from .walk import Misfit, read_values, shape_of

T = TypeVar("T")

_PLAN = Plan("expect", ())
_LABEL = "tensor"


@never_compiled_alone
def expect(tensor: T, dims: str, **sizes: int) -> T:
    """Check one tensor's shape and return the tensor: `h = expect(self.encode(x), "batch d", d=512)`.

    Names mean what they mean in the contract of the calling function.
    """
    __tracebackhide__ = True
    if state.off or isinstance(tensor, Proxy) or steps_aside():
        return tensor
    if is_dynamo_compiling():
        refusal = _check(tensor, dims, sizes, None)
    elif is_jit_tracing():
        with jit_trace_paused():
            sizes = {name: int(size) for name, size in sizes.items()}
            refusal = _check(tensor, dims, sizes, sys._getframe(1))
    else:
        refusal = _check(tensor, dims, sizes, sys._getframe(1))
    if refusal is not None:
        raise ShapeError(refusal)
    return tensor


@run_while_tracing
def _parse_while_tracing(dims: str) -> Dims:
    return parse_dims(dims).without_values()


@with_callees_uncompiled
def _check(tensor: object, text: str, sizes: Mapping[str, Any], caller: FrameType | None) -> Any:
    dims = _parse_while_tracing(text) if is_dynamo_compiling() else parse_dims(text)
    shape = shape_of(tensor)
    if shape is None:
        misfit = Misfit(_LABEL, "contract-type", f'a tensor "{dims.text}"', type(tensor).__name__, (), tensor)
        return report(_PLAN, misfit, [], {})
    stated = _stated_sizes(dims, sizes)
    values = read_values(dims, {**caller.f_locals, **sizes}) if caller is not None and dims.values else {}
    claim = Claim(_LABEL, dims.without_values() if values is None else dims, shape, values or {}, tensor)
    contract = None if caller is None else _EnclosingCall.around(caller)
    known = {} if contract is None else contract.known()
    # A size that is both stated here and known to the contract must meet both.
    readings = [{**stated, **known}, {**known, **stated}] if stated and known else [stated or known]
    for given in readings:
        bindings = Bindings(given, may_hold)
        if first_conflict([claim], bindings) is not None:
            return report(_PLAN, None, [claim], contract.traced_to_arguments(given) if contract else given)
    if bindings.waiting and not is_captured():
        _refuse_unbound(bindings, contract)
    if contract is not None:
        contract.share({name: size for name, size in bindings.sizes.items() if name not in known})
    return None


def _stated_sizes(dims: Dims, sizes: Mapping[str, Any]) -> Given:
    for name, size in sizes.items():
        if not any(name == axis.name or name in axis.needs or ("{" in axis.text) for axis in dims.axes):
            raise ContractError(f"expect was given {name}=, but no axis in {dims.text!r} is called {name}")
        if not is_size(size):
            raise ContractError(f"expect needs an int for {name}=, not {type(size).__name__}")
    return {name: (size, "this call") for name, size in sizes.items()}


def _refuse_unbound(bindings: Bindings, contract: "_EnclosingCall | None") -> None:
    declared = contract.plan.names if contract else ()  # perhaps by an Optional that is None this time
    for _, axis, _ in bindings.waiting:
        for name in axis.needs:
            if name not in bindings.sizes and name not in declared:
                raise ContractError(f"expect cannot read {axis.text!r}: {unbound_reason(name, ())}")


class _EnclosingCall(EnclosingCall):
    """With the names that its `expect`s have bound."""

    def __init__(self, wrapper: FrameType, caller: FrameType) -> None:
        super().__init__(wrapper)
        self.shared: dict[str, tuple[Any, str]] = self.locals.get("_sc_shared", {})
        self.source = f"expect on line {caller.f_lineno}"

    @classmethod
    def around(cls, caller: FrameType) -> "_EnclosingCall | None":
        wrapper = nearest_wrapper(caller, MOST_FRAMES_BETWEEN)
        plan = wrapper and plan_in(wrapper)
        if wrapper and plan and plan.code and any(caller.f_code is part for part in nested_codes(plan.code)):
            return cls(wrapper, caller)
        return None

    def known(self) -> Given:
        # In a loop, a line's own names start afresh.
        earlier = {name: entry for name, entry in self.shared.items() if entry[1] != self.source}
        return earlier | {name: (size, ARGUMENTS) for name, size in self.argument_sizes().items()}

    def share(self, sizes: Mapping[str, Any]) -> None:
        self.shared |= {name: (size, self.source) for name, size in sizes.items()}
