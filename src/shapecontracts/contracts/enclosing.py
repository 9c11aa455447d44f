"""The running call of a decorated function, read from its wrapper's frame so that the wrapper pays nothing."""

from collections.abc import Mapping
from types import FrameType
from typing import Any

from ..dims.matching import Given
from .general import ARGUMENTS, resume, sizes_by_name
from .plan import Plan

MOST_FRAMES_BETWEEN = 12  # comprehensions and other decorators may lie between a function and its wrapper


def nearest_wrapper(frame: FrameType, reach: int) -> FrameType | None:
    outer = frame.f_back
    while outer is not None and reach:
        if "_sc_wrapping" in outer.f_globals:
            return outer
        outer, reach = outer.f_back, reach - 1
    return None


def plan_in(wrapper: FrameType) -> Plan | None:
    plan: Plan | None = wrapper.f_globals["_sc_wrapping"].plan
    return plan


class EnclosingCall:
    def __init__(self, wrapper: FrameType) -> None:
        self.wrapping = wrapper.f_globals["_sc_wrapping"]
        self.plan: Plan = self.wrapping.plan
        self.locals = wrapper.f_locals

    def argument_sizes(self) -> Mapping[str, Any]:
        if call := self.locals.get("_sc_call"):
            sizes: Mapping[str, Any] = call.agreed_sizes()
            return sizes
        return sizes_by_name(self.plan, [self.locals.get(name) for name in self.wrapping.size_variables])

    def traced_to_arguments(self, given: Given) -> Given:
        """The same sizes, each credited to the argument that set it."""
        values = [self.locals[name] for name in self.plan.parameters]
        call = self.locals.get("_sc_call") or resume(self.plan, values, None)
        states = call.states()
        credited = dict(given)
        for name, origin in states[0].origins.items() if states else ():
            if name in given and given[name] == (states[0].sizes[name], ARGUMENTS):
                credited[name] = (given[name][0], origin.text)
        return credited
