"""Looks up what a module declares about its `forward`, whether or not that is enforced."""

import types
import weakref
from collections.abc import Callable
from typing import Any

from torch import nn

from ..findings.errors import ContractError
from .attached import attached_to
from .decorator import unenforced_plan
from .nodes import Array, Either, Every, Node
from .plan import Plan
from .wrapper import MARK

_plans: "weakref.WeakKeyDictionary[Callable[..., Any], Plan | None]" = weakref.WeakKeyDictionary()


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
    attached = attached_to(module)
    plans = [attached and attached.plan, plan_of(type(module).forward)]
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
