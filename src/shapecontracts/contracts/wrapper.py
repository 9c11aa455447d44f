"""Builds the function that stands in for a decorated one."""

import functools
import inspect
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any, cast

from torch.compiler import is_dynamo_compiling

from ..findings.errors import warn
from ..findings.finding import finding_at
from ..findings.frames import user_place
from .codegen import Parameter, define, indented, parameter_lists, set_defaults
from .fastpath import HELPERS, CheckWriter
from .general import enter, resume
from .modes import state
from .nodes import arrays_in
from .plan import Plan, has_no_type_check
from .tracing import (
    hide_annotated_from_fx,
    is_captured,
    picklable_is_jit_tracing,
    run_while_tracing,
    skip_frame,
    with_callees_uncompiled,
)

MARK = "__shapecontract__"
_ANY_ARGUMENTS = "*_sc_args, **_sc_kwargs"

# The general path is called from here, and the error raised here, so that a traceback shows one frame of ours.
_CHECKED = """\
{async_}def checked({declared}):
    {preamble}
    try:
        {arguments}
        _sc_call = None
    except _sc_Exception:
        _sc_call = False
    if _sc_call is not None:
        _sc_call = _sc_enter(_sc_plan, {values})
        if _sc_call.refusal is not None: raise _sc_call.error()
    _sc_result = {call}
    if _sc_call is None:
        try:
            {result}
            return _sc_result
        except _sc_Exception:
            pass
        _sc_call = _sc_resume(_sc_plan, {values}, {sizes})
    if _sc_call.refuses(_sc_result, {shared}): raise _sc_call.error()
    return _sc_result
"""
_PREPARE_FIRST = """\
{async_}def checked({declared}):
    _sc_prepare()
    return {await_}_sc_checked({passed})
"""
_START_STREAM = """\
{async_}def checked({declared}):
    _sc_prepare()
    {preamble}
    _sc_shared = {{}}
    _sc_call = _sc_enter(_sc_plan, {values})
    if _sc_call.refusal is not None: raise _sc_call.error()
    _sc_stream = {call}
"""
_GENERATOR = """\
    _sc_step, _sc_sent = _sc_stream.send, None
    try:
        while True:
            try:
                _sc_result = _sc_step(_sc_sent)
            except _sc_StopIteration as _sc_stop:
                _sc_result = _sc_stop.value
                break
            if _sc_call.refuses(_sc_result, yielded=True): raise _sc_call.error()
            try:
                _sc_step, _sc_sent = _sc_stream.send, (yield _sc_result)
            except _sc_GeneratorExit:
                raise
            except _sc_BaseException as _sc_thrown:
                _sc_step, _sc_sent = _sc_stream.throw, _sc_thrown
    finally:
        _sc_stream.close()
    if _sc_call.refuses(_sc_result): raise _sc_call.error()
    return _sc_result
"""
_ASYNC_GENERATOR = """\
    _sc_step = _sc_stream.asend(None)
    try:
        while True:
            try:
                _sc_result = await _sc_step
            except _sc_StopAsyncIteration:
                return
            if _sc_call.refuses(_sc_result, yielded=True): raise _sc_call.error()
            try:
                _sc_step = _sc_stream.asend((yield _sc_result))
            except _sc_GeneratorExit:
                raise
            except _sc_BaseException as _sc_thrown:
                _sc_step = _sc_stream.athrow(_sc_thrown)
    finally:
        await _sc_stream.aclose()
"""

_NAMESPACE: dict[str, Any] = HELPERS | {
    "__tracebackhide__": True,
    "_sc_state": state,
    "_sc_compiling": is_dynamo_compiling,
    "_sc_jit_tracing": picklable_is_jit_tracing,
    "_sc_enter": enter,
    "_sc_resume": resume,
    "_sc_TypeError": TypeError,
    "_sc_BaseException": BaseException,
    "_sc_GeneratorExit": GeneratorExit,
    "_sc_StopIteration": StopIteration,
    "_sc_StopAsyncIteration": StopAsyncIteration,
}
_installing = threading.RLock()


def is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


class Wrapping:
    """A decorated function's wrapper, and the plan behind it. The plan may have to wait for the first call."""

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Mapping[str, Parameter],
        title: str,
        uses_expect: bool,
        owner: type | None,
    ) -> None:
        self.function = function
        self.parameters = parameters
        self.title = title
        self.owner = owner
        self.uses_expect = uses_expect
        self.plan: Plan | None = None
        self.size_variables: tuple[str, ...] = ()  # the wrapper's locals that hold the plan's names
        self._wrapper: Any = None
        self._make_plan: Callable[[], Plan] | None = None
        self._namespace: dict[str, Any] = _NAMESPACE | {"_sc_function": function, "_sc_wrapping": self}

        # Another decorator must see the call exactly as it was made: no defaults filled in, no keywords moved.
        self._is_opaque = not isinstance(function, types.FunctionType) or hasattr(function, "__wrapped__")
        lists = parameter_lists(parameters)
        declared = _ANY_ARGUMENTS if self._is_opaque else lists.declared
        passed = _ANY_ARGUMENTS if self._is_opaque else lists.passed
        is_coroutine = inspect.iscoroutinefunction(function)
        await_ = "await " if is_coroutine else ""
        self._parts = {
            "async_": "async " if is_coroutine or inspect.isasyncgenfunction(function) else "",
            "await_": await_,
            "declared": declared,
            "passed": passed,
            "values": lists.values,
            "call": f"{await_}_sc_function({passed})",
        }
        if self._is_opaque:
            bind = self._namespace["_sc_bind"] = define(f"def bind({lists.declared}): return {lists.values}", {}, title)
            set_defaults(bind, parameters)
            skip_frame(bind.__code__, callees_too=True)

    def wrap(self, plan: Plan | Callable[[], Plan]) -> Callable[..., Any]:
        if isinstance(plan, Plan):
            self._install(plan)
        else:
            self._make_plan = plan
        wrapper: Any
        if is_generator(self.function):
            wrapper = self._stream()
        else:
            wrapper = self._define(_PREPARE_FIRST) if self.plan is None else self._namespace["_sc_checked"]
        self._wrapper = functools.update_wrapper(wrapper, self.function)
        setattr(wrapper, MARK, self)
        if self.plan is not None:
            self.plan.markable = wrapper, self.owner
        if not self._is_opaque:
            hide_annotated_from_fx(wrapper)
        if self.plan is None or is_generator(self.function):
            self._namespace["_sc_prepare"] = run_while_tracing(with_callees_uncompiled(lambda: self.prepare()))
        return cast(Callable[..., Any], wrapper)

    def prepare(self) -> None:
        """Make the plan, now that the names in the hints should exist."""
        markable = self._wrapper, self.owner
        if self._make_plan is not None and not state.off and not any(map(has_no_type_check, markable)):
            with _installing:
                if self._make_plan is not None:
                    plan = self._make_plan()
                    plan.markable = markable
                    self._install(plan)
                    self._make_plan = None
        elif self.plan is None:
            self._namespace |= {"_sc_checked": self.function, "_sc_plan": Plan(self.title, tuple(self.parameters))}
        # From now on, skip the detour. Not while torch traces it, though: the change would force a recompile.
        if self.plan is not None and not is_generator(self.function) and not is_captured():
            self._wrapper.__code__ = self._namespace["_sc_checked"].__code__

    def _install(self, plan: Plan) -> None:
        self._namespace["_sc_plan"] = plan
        if not is_generator(self.function):
            self._namespace["_sc_traced"] = self._checked(plan, traced=True)
            self._namespace["_sc_checked"] = self._checked(plan, traced=False)
        self.plan = plan

    def _define(self, template: str, **parts: str) -> types.FunctionType:
        function = define(template.format(**self._parts, **parts), self._namespace, self.title)
        if not self._is_opaque:
            set_defaults(function, self.parameters)
        skip_frame(function.__code__, callees_too=False)
        return function

    def _unpacking(self, otherwise: str) -> list[str]:
        if not self._is_opaque:
            return []
        return [
            f"try: {self._parts['values']} = _sc_bind(*_sc_args, **_sc_kwargs)",
            "except _sc_TypeError: _sc_call = False",
            "else: _sc_call = None",
            f"if _sc_call is not None: {otherwise}",
        ]

    def _stream(self) -> types.FunctionType:
        ending = _ASYNC_GENERATOR if inspect.isasyncgenfunction(self.function) else _GENERATOR
        preamble = self._unpacking(otherwise="_sc_bind(*_sc_args, **_sc_kwargs)") or ["pass"]
        return self._define(_START_STREAM + ending, preamble=indented(preamble, 1))

    def _checked(self, plan: Plan, traced: bool) -> types.FunctionType:
        call = self._parts["call"]
        writer = CheckWriter(plan, self._namespace, traced)
        preamble, arguments = [], writer.arguments()
        self.size_variables = tuple(writer.variables.values())
        if not traced:
            preamble.append(f"if _sc_state.off: return {call}")
            preamble.append("if _sc_compiling(): return {await_}_sc_traced({passed})".format(**self._parts))
            arguments.insert(0, "if _sc_state.observers or _sc_jit_tracing(): raise _sc_Miss")
        preamble += self._unpacking(otherwise=f"return _sc_wrapping.passed_unchecked({call})")
        is_shared = self.uses_expect and not traced
        if is_shared:
            preamble.append("_sc_shared = {}")

        sizes, result = writer.sizes(), writer.result()
        if is_shared:
            names = {axis.name for array in arrays_in(plan.result) for axis in array.dims.axes}
            self._namespace["_sc_result_names"] = frozenset(names)
            result.insert(0, "if not _sc_result_names.isdisjoint(_sc_shared): raise _sc_Miss")
        return self._define(
            _CHECKED,
            preamble=indented(preamble or ["pass"], 1),
            arguments=indented(arguments, 2),
            result=indented(result, 3),
            sizes=sizes,
            shared="_sc_shared" if is_shared else "None",
        )

    def passed_unchecked(self, result: object) -> object:
        """A call that didn't match the parameters has worked, so a decorator below ours supplies arguments."""
        message = f"{self.title} was not checked, as another decorator changes its parameters"
        warn(finding_at(user_place(), "unchecked", message, advice="put @contract directly above the def"))
        return result
