"""A contract's check in two halves, for a `forward` that we can't wrap: one runs before it, and one after."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn
from torch.compiler import is_dynamo_compiling

from .codegen import Parameter, define, indented, parameter_lists, set_defaults
from .fastpath import HELPERS, CheckWriter
from .general import enter, resume
from .modes import state
from .nodes import arrays_in
from .plan import Plan
from .tracing import is_jit_tracing, never_compiled_alone, with_callees_uncompiled

Arguments = tuple[Any, ...]
Keywords = dict[str, Any] | None
Accepted = tuple[Any, ...]  # the size of each of the plan's names, then the device if there is to be only one
AcceptArguments = Callable[[nn.Module, Arguments, Keywords], Accepted | None]
AcceptsResult = Callable[[Accepted, object, nn.Module, Arguments, Keywords], bool]

_BIND = "def bind({declared}): return {values}"
_ARGUMENTS = """\
def arguments(self, _sc_args, _sc_kwargs):
    {preamble}
    try:
        {arguments}
    except _sc_Exception:
        return None
    return ({accepted})
"""
_RESULT = """\
def result(_sc_accepted, _sc_result, self, _sc_args, _sc_kwargs):
    [{variables}] = _sc_accepted
    try:
        {result}
    except _sc_Exception:
        return False
    return True
"""
_LEAVE_TO_GENERAL_PATH = "if _sc_state.off or _sc_state.observers or _sc_jit_tracing(): return None"


class Decided(NamedTuple):
    """The general path has checked the arguments. `sizes` is None if they can be read in no way, or in several."""

    sizes: Sequence[Any] | None


# What the first half hands to the second. It holds no tensor, so it does no harm if `forward` fails and leaves it.
Seen = Accepted | Decided | None


class Halves:
    """`check_arguments` and `check_result` serve any call.

    Outside torch.compile, a caller can save a frame by first asking their generated checks, `accept_arguments` and
    `accepts_result`, which can only say yes.
    """

    def __init__(self, plan: Plan, parameters: Mapping[str, Parameter]) -> None:
        self.plan = plan
        self._bind = never_compiled_alone(define(_BIND.format(**parameter_lists(parameters)._asdict()), {}, "bind"))
        set_defaults(self._bind, parameters)
        self.accept_arguments, self.accepts_result = self._generate(parameters, traced=False)
        self._accept_traced_arguments, self._accepts_traced_result = self._generate(parameters, traced=True)

    def _generate(self, parameters: Mapping[str, Parameter], traced: bool) -> tuple[AcceptArguments, AcceptsResult]:
        namespace = HELPERS | {"_sc_state": state, "_sc_jit_tracing": is_jit_tracing, "_sc_bind": self._bind}
        writer, binding = CheckWriter(self.plan, namespace, traced), _binding(parameters)
        device = [writer.device] if self.plan.same_device else []
        variables = ", ".join([*writer.variables.values(), *device])
        before = _ARGUMENTS.format(
            preamble="pass" if traced else _LEAVE_TO_GENERAL_PATH,
            arguments=indented(binding + writer.arguments(), 2),
            accepted=writer.sizes().strip("()") + "".join(f"{name}, " for name in device),
        )
        result = writer.result()
        if any(array.dims.values for array in arrays_in(self.plan.result)):
            result = binding + result
        after = _RESULT.format(variables=variables, result=indented(result, 2))
        arguments_check, result_check = define(before, namespace, "check"), define(after, namespace, "check")
        return never_compiled_alone(arguments_check), never_compiled_alone(result_check)

    @never_compiled_alone
    def accepted(self, module: nn.Module, args: Arguments, kwargs: Keywords) -> Accepted | None:
        accept = self._accept_traced_arguments if is_dynamo_compiling() else self.accept_arguments
        return accept(module, args, kwargs)

    @never_compiled_alone
    def check_arguments(self, module: nn.Module, args: Arguments, kwargs: Keywords) -> Seen:
        __tracebackhide__ = True
        accepted = self.accepted(module, args, kwargs)
        return self._decide_arguments(module, args, kwargs) if accepted is None else accepted

    @with_callees_uncompiled
    def _decide_arguments(self, module: nn.Module, args: Arguments, kwargs: Keywords) -> Decided | None:
        __tracebackhide__ = True
        values = self._values(module, args, kwargs)
        if values is None:
            return None
        call = enter(self.plan, values)
        if call.refusal is not None:
            raise call.error()
        if is_dynamo_compiling():
            return None
        readings = [] if call.has_failed else call.states()
        return Decided([readings[0].sizes.get(name) for name in self.plan.names] if len(readings) == 1 else None)

    @never_compiled_alone
    def check_result(self, seen: Seen, result: object, module: nn.Module, args: Arguments, kwargs: Keywords) -> None:
        __tracebackhide__ = True
        accepts = self._accepts_traced_result if is_dynamo_compiling() else self.accepts_result
        if seen is None:
            self._decide_result(None, result, module, args, kwargs)
        elif isinstance(seen, Decided):
            self._decide_result(seen.sizes, result, module, args, kwargs)
        elif not accepts(seen, result, module, args, kwargs):
            self._decide_result(seen[: len(self.plan.names)], result, module, args, kwargs)

    @with_callees_uncompiled
    def _decide_result(
        self, sizes: Sequence[Any] | None, result: object, module: nn.Module, args: Arguments, kwargs: Keywords
    ) -> None:
        __tracebackhide__ = True
        values = self._values(module, args, kwargs)
        if values is not None:
            call = resume(self.plan, values, sizes)
            if call.refuses(result):
                raise call.error()

    def _values(self, module: nn.Module, args: Arguments, kwargs: Keywords) -> Arguments | None:
        try:
            values: Arguments = self._bind(module, *args, **(kwargs or {}))
        except TypeError:  # `forward` will say so in its own words
            return None
        return values


def _binding(parameters: Mapping[str, Parameter]) -> list[str]:
    """Lines that give each parameter its value."""
    values = parameter_lists(parameters).values
    lines = [
        f"if _sc_kwargs: {values} = _sc_bind(self, *_sc_args, **_sc_kwargs)",
        f"else: {values} = _sc_bind(self, *_sc_args)",
    ]
    if all(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters.values()):
        names = list(parameters)[1:]
        lines.insert(1, f"elif _sc_len(_sc_args) == {len(names)}: [{', '.join(names)}] = _sc_args")
    return lines
