"""Checks a call against its declared shapes, and makes tensors from declarations."""

import ast
import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

import torch

from ..contracts.nodes import ANYTHING, Array, Each, Either, Fields, Items, Node, Plain, has_shape
from ..contracts.plan import Options, Plan, make_plan
from ..contracts.report import RESULT, describe_misfit
from ..contracts.walk import Claims, Misfit, Walker
from ..dims.expressions import evaluate
from ..dims.matching import Bindings, Claim, Conflict, Given, likeliest, solve
from ..dims.notation import Axis
from ..dims.signature import parse_signature
from ..findings.errors import ContractError
from ..findings.finding import Place, finding_at
from ..rules.declared import describe_breach
from ..rules.operation import Clash
from .hints import sole_arm
from .probes import Kind
from .state import State
from .values import NUMBER, UNKNOWN, Unknown

Parameter = inspect.Parameter
_USUAL_DTYPES = (torch.float32, torch.int64, torch.bool, torch.uint8, torch.complex64)


def written_parameters(arguments: ast.arguments) -> dict[str, tuple[Parameter, ast.expr | None]]:
    """Each parameter, without its default, and its annotation."""
    groups = (
        (arguments.posonlyargs, Parameter.POSITIONAL_ONLY),
        (arguments.args, Parameter.POSITIONAL_OR_KEYWORD),
        ([arguments.vararg] if arguments.vararg else [], Parameter.VAR_POSITIONAL),
        (arguments.kwonlyargs, Parameter.KEYWORD_ONLY),
        ([arguments.kwarg] if arguments.kwarg else [], Parameter.VAR_KEYWORD),
    )
    return {arg.arg: (Parameter(arg.arg, kind), arg.annotation) for args, kind in groups for arg in args}


def plan_from(
    title: str, parameters: Mapping[str, Parameter], hints: Mapping[str, Node], signature: str | None, sizes: str | None
) -> Plan | None:
    shaped = {name: node for name, node in hints.items() if has_shape(node)}
    if not shaped and not signature:
        return None
    with contextlib.suppress(ContractError):  # reported where it is written
        options = Options(parse_signature(signature) if signature else None, sizes)
        return make_plan(title, parameters, shaped, options, names_may_come_later=True)
    return None


class _KnownParts(Walker):
    """Judges tensors alone. Whether a value is of the right class is mypy's business."""

    def walk(self, node: Node, value: Any, label: str, claims: Claims) -> Misfit | None:
        if isinstance(node, Either) and any(arm is ANYTHING for arm in node.arms):
            return None
        is_known = isinstance(value, torch.Tensor | tuple | list | dict) or isinstance(node, Fields)
        if not is_known or isinstance(value, Unknown) or isinstance(node, Plain):
            return None
        try:
            misfit = super().walk(node, value, label, claims)
        except ContractError:  # a `{value}` that we don't know
            assert isinstance(node, Array)
            claims.append(Claim(label, node.dims.without_values(), tuple(value.shape), {}, value))
            return None
        return misfit if misfit and misfit.rule == "contract-dtype" else None


class DeclaredCall:
    """One call of something with declared shapes."""

    def __init__(self, state: State, plan: Plan, arguments: Mapping[str, Any], declared_at: Place | None) -> None:
        self.state, self.plan, self.arguments, self.declared_at = state, plan, arguments, declared_at
        self.claims: Claims = []
        self.given: Given = given_sizes(plan, arguments)
        self.is_broken = False

    def enter(self, texts: Mapping[str, str]) -> None:
        """Check the arguments. `texts` spells them as the caller does."""
        passed = [(argument.node, self.arguments.get(argument.name), argument.name) for argument in self.plan.arguments]
        self.claims = self.check(passed, texts)
        self.state.watcher.names.entered(self, self._picked(self.claims))

    def check_result(self, result: Any, text: str) -> None:
        self.check([(self.plan.result, result, RESULT)], {RESULT: text})

    def leave(self, result: Any) -> Any:
        """Name the result's axes. If it is unknown or wrong, the declaration may tell what it should be."""
        claims: Claims = []
        _KnownParts(self.arguments, shapes_only=True).walk(self.plan.result, result, RESULT, claims)
        is_wrong = not solve([*self.claims, *claims], [Bindings(self.given)])
        if isinstance(result, Unknown) or is_wrong or self.is_broken:
            result, claims = UNKNOWN if self.is_broken or is_wrong else self.declared_result(), []
        self.state.watcher.names.left(self, self._picked(claims))
        return result

    def declared_result(self) -> Any:
        states = solve(self.claims, [Bindings(self.given)])
        if len(states) != 1 or isinstance(self.plan.result, Either):
            return UNKNOWN
        return Maker(self.state, self.arguments, dict(states[0].sizes), "data").make(self.plan.result)

    def _picked(self, claims: Claims) -> list[Claim]:
        return likeliest(claims, Bindings(self.given))

    def check(self, values: list[tuple[Node, Any, str]], texts: Mapping[str, str]) -> Claims:
        claims: Claims = []
        walker, state = _KnownParts(self.arguments, shapes_only=True), self.state
        misfit = next(filter(None, [walker.walk(node, value, label, claims) for node, value, label in values]), None)
        place, notes = state.site().place(), [(self.declared_at, "the contract is declared here")]
        if misfit and state.watcher.on_fakes:
            message, details, fix = describe_misfit(misfit, texts.get(misfit.label, misfit.label))
            state.fail(
                finding_at(place, misfit.rule, f"{self.plan.title}: {message}", details=details, notes=notes, fix=fix),
                None,
            )
        if self.is_broken or solve([*self.claims, *claims], [Bindings(self.given)]):
            return claims
        self.is_broken = True
        labels = {claim.label for claim in self._picked(claims)}
        breach = describe_breach(
            self._picked([*self.claims, *claims]),
            self.given,
            spell=lambda claim: texts.get(claim.label, claim.label),
            editable=lambda claim: claim.label in labels,
        )
        message = f"{self.plan.title}: {breach.message}"
        finding = finding_at(place, "contract-shape", message, details=breach.details, notes=notes, fix=breach.fix)
        state.fail(state.watcher.names.refined(finding, breach), _clash(breach.conflict))
        return []


def _clash(conflict: Conflict) -> Clash:
    actual, expected = conflict.claim.shape[conflict.start : conflict.stop], conflict.expected
    expected = expected if isinstance(expected, tuple) else (int(expected or 0),)
    if conflict.axis is None or len(actual) != len(expected):
        return None
    return next(((a, b) for a, b in zip(actual, expected, strict=True) if a != b), None)


def given_sizes(plan: Plan, arguments: Mapping[str, Any]) -> Given:
    owner = arguments.get(plan.sizes[0]) if plan.sizes else None
    for attribute in plan.sizes[1:]:
        owner = getattr(owner, attribute, None)
    found = ((name, getattr(owner, name, None)) for name in plan.names)
    return {name: (size, f"{'.'.join(plan.sizes)}.{name}") for name, size in found if type(size) is int}


class Maker:
    """Makes fake values that fit hints. Names missing from `sizes` get probe sizes of the given kind."""

    def __init__(self, state: State, arguments: Mapping[str, Any], sizes: dict[str, Any], kind: Kind) -> None:
        self.state, self.arguments, self.sizes, self.kind = state, arguments, sizes, kind

    def make(self, node: Node) -> Any:
        node = sole_arm(node)
        if isinstance(node, Items) and not node.leading_only:
            return tuple(map(self.make, node.items))
        if isinstance(node, Each) or not isinstance(node, Array):
            return NUMBER if node.classes in ((int,), (float,)) else UNKNOWN
        if not node.classes and not node.text.startswith("a tensor"):
            return UNKNOWN
        try:
            shape = [size for axis in node.dims.axes for size in self._sizes(axis, node)]
            self.state.probe.side_by_side.append({axis.name for axis in node.dims.axes if axis.name})
            allowed = node.dtypes.of_torch if node.dtypes else frozenset()
            dtype = next((dtype for dtype in (*_USUAL_DTYPES, *sorted(allowed, key=str)) if dtype in allowed), None)
            if dtype is None or (torch.float32 in allowed and torch.int64 in allowed):
                self.state.relax_dtypes()
            return torch.empty(shape, dtype=dtype)
        except Exception:  # a size that is unknown, negative or too large
            return UNKNOWN

    def _name(self, name: str) -> int:
        if name not in self.sizes:
            self.sizes[name] = (
                self.state.fresh_size() if self.kind == "data" else self.state.probe.size(name, self.kind)
            )
        size: int = self.sizes[name]
        return size

    def _sizes(self, axis: Axis, node: Array) -> tuple[int, ...]:
        if axis.variadic:
            return (
                tuple(self.sizes[axis.name or ""].shape)
                if self.kind == "data"
                else self.state.probe.variadic(axis.name or "...")
            )
        if axis.expr is not None:
            values = {part.leaf: evaluate(part.operands[0], self.arguments, {}) for part in node.dims.values}
            return (int(evaluate(axis.expr, {name: self._name(name) for name in axis.needs}, values)),)
        if axis.name is not None:
            return (self._name(axis.name),)
        return (self.state.fresh_size() if axis.size is None else axis.size,)
