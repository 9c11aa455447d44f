"""Looks up what a module declares about its `forward`, whether or not that is enforced."""

import types
import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.jit import ScriptModule

from ..dims.matching import Claim
from ..findings.errors import ContractError
from .attached import attached_to
from .decorator import unenforced_plan
from .nodes import Array, Either, Every, Node
from .plan import Plan
from .wrapper import MARK

_plans: "weakref.WeakKeyDictionary[Callable[..., Any], Plan | None]" = weakref.WeakKeyDictionary()


def forward_of(module: nn.Module) -> Any:
    """Its class's `forward`. That of a TorchScript module is no Python, and can't be read from the class."""
    return None if isinstance(module, ScriptModule) else type(module).forward


def plan_of(function: Callable[..., Any]) -> Plan | None:
    """A function's contract, or the one that its shape hints would give."""
    if wrapping := getattr(function, MARK, None):
        wrapping.prepare()
        plan: Plan | None = wrapping.plan
        return plan
    if not isinstance(function, types.FunctionType) or not function.__annotations__:
        return None
    if function not in _plans:
        try:
            _plans[function] = unenforced_plan(function)
        except ContractError:
            _plans[function] = None
    return _plans[function]


def declared_inputs(module: nn.Module) -> dict[str, Array]:
    """The parameters of `forward` that are declared as one tensor, or as an optional one."""
    attached = attached_to(module) or getattr(module, "_dims_contract", None)  # the latter from a layer's `dims=`
    plans = [attached and attached.plan, plan_of(forward_of(module))]
    arrays = [(argument.name, _single_array(argument.node)) for plan in plans if plan for argument in plan.arguments]
    declared = {name: array for name, array in arrays if array}
    if isinstance(module, nn.Sequential) and len(module) and not declared:
        return dict(zip(["input"], declared_inputs(module[0]).values(), strict=False))
    return declared


def _single_array(node: Node) -> Array | None:
    if isinstance(node, Either | Every):
        arrays = [child for child in node.children() if isinstance(child, Array)]
        return arrays[0] if len(arrays) == 1 or (arrays and isinstance(node, Every)) else None
    return node if isinstance(node, Array) else None


def hinted_claims(
    module: nn.Module, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None, result: object = None
) -> list[Claim]:
    """What the hints on a `forward` with no contract say of a call's tensors, or of its result."""
    forward = forward_of(module)
    plan = None if hasattr(forward, MARK) else plan_of(forward)
    if plan is None:
        return []
    passed = dict(zip(plan.parameters[1:], args, strict=False)) | (kwargs or {})
    pairs = [(argument.node, passed.get(argument.name)) for argument in plan.arguments] + [(plan.result, result)]
    arrays = [(_single_array(node), value) for node, value in pairs if isinstance(value, Tensor)]
    return [Claim("", array.dims, tuple(value.shape), {}, value) for array, value in arrays if array]
