"""Checks the annotated assignments that `rewriting` has marked. It only ever warns, and once for each line.

As in a contract, a generated check can only accept, and the general path decides the rest.
"""

import inspect
import json
import re
import sys
import warnings
from collections.abc import Collection, Mapping
from types import FrameType
from typing import Any, TypeVar

from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn.parameter import is_lazy

from ..dims.expressions import names_in_braces
from ..dims.matching import Given, Span
from ..dims.notation import Axis
from ..findings.errors import ContractError, ShapeWarning, is_named_in_a_filter, warn
from ..findings.faults import guard
from ..findings.finding import Finding
from ..findings.frames import place_of
from .codegen import Parameter, define, indented
from .enclosing import MOST_FRAMES_BETWEEN, EnclosingCall, nearest_wrapper, plan_in
from .fastpath import HELPERS, CheckWriter
from .general import ARGUMENTS, Call, sizes_by_name
from .hints import HintReader
from .modes import state
from .nodes import Node, arrays_in, has_shape
from .plan import Options, Plan, make_plan
from .report import unchecked
from .rewriting import Assignment
from .scope import Scope, Unresolved
from .tracing import is_jit_tracing, never_compiled_alone, with_callees_uncompiled

T = TypeVar("T")
Sizes = dict[str, Any]  # by name, as the generated check holds them: a list for a `*name`, and None if unbound
Bound = dict[int, Sizes]  # what the assignment on each line has bound in one call

_VALUE = "_sc_value"
_ACCEPT = """\
def accept(_sc_known, {parameters}):
    try:
        {lines}
    except _sc_Exception:
        return None
    return {{{sizes}}}
"""
_FORMATS = re.compile(r"""\bf["']""")
_UNSET = object()
_SEE_LOCALS = frozenset({"locals", "vars", "exec", "eval"})
_lines: dict[str, "_Line"] = {}


@never_compiled_alone
def assigned(value: T, description: str, bound: Bound | None) -> T:
    """Stands around an assignment's value."""
    if is_dynamo_compiling():
        return value
    line = _lines.get(description)
    if line is None:
        line = _lines[description] = _Line(description)
    if not (line.is_done or state.off):
        line.check(value, sys._getframe(1), bound)
    return value


class _Writer(CheckWriter):
    """Any name may be known already. Arithmetic on one that isn't is let through."""

    def arguments(self) -> list[str]:
        self.maybe_bound = set(self.variables)
        for name, variable in self.variables.items():
            self._write(f"{variable} = _sc_known.get({self._constant(name)})")
        self._check(self.plan.arguments[0].node, _VALUE)
        self._settle_postponed()
        return self._take_lines()

    def sizes(self) -> str:
        return ", ".join(f"{self._constant(name)}: {variable}" for name, variable in self.variables.items())

    def _compare(self, axis: Axis, size: str) -> None:
        if not axis.needs:
            super()._compare(axis, size)
            return
        are_known = " and ".join(f"{self.variables[name]} is not None" for name in axis.needs)
        with self._block(f"if {are_known}:"):
            super()._compare(axis, size)


class _Check:
    """One hint's plan and generated check."""

    def __init__(self, hint: object, node: Node, title: str, assignment: Assignment) -> None:
        self.hint = hint
        self.variables = _variables_read(node)
        parameters = {name: Parameter(name, Parameter.POSITIONAL_ONLY) for name in (_VALUE, *self.variables)}
        generated = make_plan(title, parameters, {_VALUE: node}, Options(), names_may_come_later=True)
        namespace = dict(HELPERS)
        writer = _Writer(generated, namespace, traced=False)
        lines = indented(writer.arguments(), 2)
        source = _ACCEPT.format(parameters=", ".join(parameters), lines=lines, sizes=writer.sizes())
        self.accept = define(source, namespace, "accept")
        # Messages call the value by its target.
        argument = generated.arguments[0]._replace(name=assignment.target)
        self.plan = Plan(title, (*self.variables, assignment.target), (argument,), names=generated.names)
        self.plan.warns_of_arguments, self.plan.value_as_written = True, assignment.value


class _Line:
    def __init__(self, description: str) -> None:
        self.assignment = Assignment(*json.loads(description))
        self.is_done = False  # it has no shape, or has had its warning
        self._reach = MOST_FRAMES_BETWEEN if self.assignment.is_decorated else 1
        self._check: _Check | None = None
        self._hint_may_vary = False
        self._shared: tuple[Plan | None, list[tuple[str, str]]] = None, []

    @with_callees_uncompiled
    def check(self, value: object, frame: FrameType, bound: Bound | None) -> None:
        if is_jit_tracing() or is_compiling():
            return
        check, sizes = self._check, None
        if check is not None and not self._hint_may_vary:
            known = self._from_arguments(frame) if check.plan.names else {}
            if bound:
                for line in self._visible(bound):
                    known = bound[line] | known
            if not check.variables:
                sizes = check.accept(known, value)
            elif len(variables := _variables_in(frame, check.variables)) == len(check.variables):
                sizes = check.accept(known, value, *variables.values())
        if sizes is None:
            sizes = self._decide_and_go_on(value, frame, bound or {})
        if bound is not None:
            bound[self.assignment.line] = sizes

    def _visible(self, bound: Bound) -> list[int]:
        """From its second pass on, a line in a loop may differ from those before the loop."""
        own = self.assignment
        return [line for line in (own.of_this_pass if own.line in bound else own.earlier) if line in bound]

    def _wrapper(self, frame: FrameType) -> tuple[FrameType, Plan] | None:
        wrapper = nearest_wrapper(frame, self._reach)
        plan = wrapper and plan_in(wrapper)
        return (wrapper, plan) if wrapper and plan and plan.code is frame.f_code else None

    def _from_arguments(self, frame: FrameType) -> Sizes:
        found = self._wrapper(frame)
        if found is None:
            return {}
        wrapper, plan = found
        shared_with, names = self._shared
        if shared_with is not plan:
            names = self._names_shared_with(plan, wrapper)
            self._shared = plan, names
        if not names:
            return {}
        held = wrapper.f_locals
        if held.get("_sc_call") is None:
            return {name: held.get(variable) for name, variable in names}
        sizes = EnclosingCall(wrapper).argument_sizes()
        return {name: _as_generated(sizes.get(name)) for name, _ in names}

    def _names_shared_with(self, plan: Plan, wrapper: FrameType) -> list[tuple[str, str]]:
        """Each with its variable in the wrapper. An argument that a loop assigns to no longer vouches for its names."""
        assert self._check is not None
        steady = [argument for argument in plan.arguments if argument.name not in self.assignment.unsettled]
        vouched = {axis.name for argument in steady for array in arrays_in(argument.node) for axis in array.dims.axes}
        wanted = [name for name in self._check.plan.names if name in plan.names and (name in vouched or plan.sizes)]
        variables = dict(zip(plan.names, EnclosingCall(wrapper).wrapping.size_variables, strict=False))
        return [(name, variables.get(name, "")) for name in wanted]

    def _decide_and_go_on(self, value: Any, frame: FrameType, bound: Bound) -> Sizes:
        """A program that makes all warnings errors ran before we came, and must still run."""
        try:
            return self._decide(value, frame, bound)
        except ShapeWarning as warning:
            if is_named_in_a_filter():
                raise
            warnings.showwarning(warning, ShapeWarning, *place_of(frame))
            return {}

    def _decide(self, value: Any, frame: FrameType, bound: Bound) -> Sizes:
        """Reads the hint afresh, so that a name in it that has changed gives no false alarm."""
        subject = f"the assignment to {self.assignment.target}"
        found = self._wrapper(frame)
        if found and found[1].is_waived():
            self.is_done = True
            return {}
        problem, raised = "", None
        with guard(place_of(frame), subject, self._warn):
            try:
                self._read_hint(frame)
                if self._check is not None and not self.is_done and not is_lazy(value):
                    return self._settle(self._check, value, frame, bound)
            except Unresolved as reason:
                self.is_done = True
                # cloudpickle sends a function without its module, and without the names that only hints use.
                if reason.looks_like_a_shape and "__spec__" in frame.f_globals:
                    problem = f"the hint {reason.text!r} cannot be resolved ({reason})"
            except ContractError as error:
                problem = str(error)
            except ShapeWarning as warning:  # the user's filter has made it an error, which is no fault of ours
                self.is_done, raised = True, warning
        if raised is not None:
            raise raised
        if problem:
            self._warn(unchecked(place_of(frame), subject, problem))
        return {}

    def _warn(self, finding: Finding) -> None:
        self.is_done = True
        warn(finding)

    def _read_hint(self, frame: FrameType) -> None:
        code, text = frame.f_code, self.assignment.hint
        words = re.findall(r"[^\W\d]\w*", text)
        own = [name for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars) if name in words]
        scope = Scope(frame.f_globals, code.co_qualname, _variables_in(frame, own))
        scope.is_defining = False
        hint = scope.resolve(text)
        if self._check is not None and self._check.hint == hint:
            return
        self._hint_may_vary = self._check is not None or bool(_FORMATS.search(text))
        node = HintReader(scope, None, shapes_only=True, records_alone=True).read(hint)
        if not has_shape(node):
            self.is_done = True
            return
        is_module = not code.co_flags & inspect.CO_NEWLOCALS
        title = frame.f_globals.get("__name__", "") if is_module else code.co_qualname.rpartition("<locals>.")[2]
        self._check, self._shared = _Check(hint, node, title, self.assignment), (None, [])

    def _settle(self, check: _Check, value: object, frame: FrameType, bound: Bound) -> Sizes:
        variables = _variables_in(frame, check.variables)
        if missing := [name for name in check.variables if name not in variables]:
            raise ContractError(f"no variable is called {missing[0]}")
        given = self._given(check.plan, frame, bound)
        known = {name: _as_generated(size) for name, (size, _) in given.items()}
        sizes: Sizes | None = check.accept(known, value, *variables.values())
        if sizes is not None:
            return sizes
        call = Call(check.plan, [*variables.values(), value])
        call.arguments, found = variables, self._wrapper(frame)
        call.given = dict(EnclosingCall(found[0]).traced_to_arguments(given) if found else given)
        call.claims = call.settle([(check.plan.arguments[0].node, value, self.assignment.target)])
        self.is_done = call.has_failed
        return {} if call.has_failed else {name: _as_generated(size) for name, size in call.agreed_sizes().items()}

    def _given(self, plan: Plan, frame: FrameType, bound: Bound) -> Given:
        sources = [(bound[line], f"line {line}") for line in reversed(self._visible(bound))]
        given: dict[str, tuple[Any, str]] = {}
        for sizes, source in [*sources, (self._from_arguments(frame), ARGUMENTS)]:
            named = sizes_by_name(plan, [sizes.get(name) for name in plan.names])
            given |= {name: (size, source) for name, size in named.items()}
        return given


def _as_generated(size: Any) -> Any:
    return list(size.shape) if isinstance(size, Span) and not size.may_grow else size


def _variables_read(node: Node) -> tuple[str, ...]:
    """The `k` of each `{k}`."""
    values = [value for array in arrays_in(node) for value in array.dims.values]
    return tuple(dict.fromkeys(name for value in values for name in names_in_braces(value)))


def _variables_in(frame: FrameType, names: Collection[str]) -> dict[str, Any]:
    if not names:
        return {}
    own: Mapping[str, Any] = frame.f_locals
    visible = {name: own[name] if name in own else frame.f_globals.get(name, _UNSET) for name in names}
    # Before Python 3.13 that was a copy, which would keep the function's tensors alive. `locals()` gives the same one.
    code = frame.f_code
    if type(own) is dict and code.co_flags & inspect.CO_NEWLOCALS and _SEE_LOCALS.isdisjoint(code.co_names):
        own.clear()
    return {name: value for name, value in visible.items() if value is not _UNSET}
