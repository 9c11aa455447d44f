"""Checks a call against its declared shapes, and makes tensors from declarations."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from ..contracts.nodes import ANYTHING, Array, Each, Either, Items, Node, Plain, has_shape
from ..contracts.plan import Options, Plan, make_plan
from ..contracts.report import RESULT, describe_misfit
from ..contracts.walk import Claims, Misfit, Walker
from ..diagnose.declared import with_history
from ..dims.expressions import evaluate
from ..dims.matching import Bindings, Claim, Given, likeliest, solve
from ..dims.notation import Axis
from ..dims.signature import parse_signature
from ..findings.candidates import Candidate
from ..findings.drafts import proposing
from ..findings.errors import ContractError, ShapeError
from ..findings.finding import Finding, Place, finding_at
from ..findings.sites import Site
from ..findings.source import as_receiver, per_node
from ..rules.declared import Breach, describe_breach
from ..rules.operation import Operand
from . import kernels
from .hints import sole_arm
from .marks import ANY_DTYPE, ANY_FLOAT, all_marks, marked, may_be, set_terms
from .sizes.failures import Failure
from .sizes.probes import Kind
from .sizes.size import is_whole
from .values.unknown import Number, Undecided, Unknown

if TYPE_CHECKING:
    from .run import Run

Parameter = inspect.Parameter
_USUAL_DTYPES = (torch.float32, torch.int64, torch.bool, torch.uint8, torch.complex64)


@per_node
def written_parameters(arguments: ast.arguments) -> Mapping[str, Parameter]:
    """Without their defaults and annotations."""
    groups = (
        (arguments.posonlyargs, Parameter.POSITIONAL_ONLY),
        (arguments.args, Parameter.POSITIONAL_OR_KEYWORD),
        ([arguments.vararg] if arguments.vararg else [], Parameter.VAR_POSITIONAL),
        (arguments.kwonlyargs, Parameter.KEYWORD_ONLY),
        ([arguments.kwarg] if arguments.kwarg else [], Parameter.VAR_KEYWORD),
    )
    return {arg.arg: Parameter(arg.arg, kind) for args, kind in groups for arg in args}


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
        if not isinstance(value, torch.Tensor | tuple | list | dict) or isinstance(node, Plain):
            return None
        try:
            misfit = super().walk(node, value, label, claims)
        except (ContractError, Undecided):  # a `{value}` that we don't know
            if not isinstance(node, Array) or not isinstance(value, torch.Tensor):
                return None
            claims.append(Claim(label, node.dims.without_values(), tuple(value.shape), {}, value))
            return None
        if misfit is None or misfit.rule != "contract-dtype":
            return None
        if not any(may_be(misfit.value, getattr(torch, name, torch.qint8)) for name in misfit.wanted_dtypes):
            return misfit
        if not isinstance(node, Array):
            return None
        return self.walk(Array(node.text, node.classes, node.dims, None), value, label, claims)


class _Readable:
    """Lets `{self.cfg.width}` read through the interpreter's objects."""

    def __init__(self, run: "Run", value: Any) -> None:
        vars(self).update(_sc_run=run, _sc_value=value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _readable(self._sc_run, self._sc_run.attribute(self._sc_value, name))

    def __getitem__(self, index: Any) -> Any:
        return _readable(self._sc_run, self._sc_run.item(self._sc_value, index))


def _readable(run: "Run", value: Any) -> Any:
    value = run.current(value)
    return value if isinstance(value, int | float | torch.Tensor) else _Readable(run, value)


class _Arguments(dict[str, Any]):
    def __init__(self, run: "Run", arguments: Mapping[str, Any]) -> None:
        super().__init__(arguments)
        self._run = run

    def __getitem__(self, name: str) -> Any:
        return _readable(self._run, super().__getitem__(name))


class DeclaredCall:
    """One call of something with declared shapes."""

    def __init__(self, run: "Run", plan: Plan, arguments: Mapping[str, Any], declared_at: Place | None) -> None:
        self.run, self.plan, self.arguments, self.declared_at = run, plan, arguments, declared_at
        self.claims: Claims = []
        self.given: Given = given_sizes(run, plan, arguments)
        self.is_broken = False

    @property
    def has_several_forms(self) -> bool:
        """An argument may have either of two shapes, so a hint in the body is likely to be meant for one of them."""
        unions = (argument.node for argument in self.plan.arguments if isinstance(argument.node, Either))
        return any(sum(map(has_shape, union.arms)) > 1 for union in unions)

    def enter(self, written: Mapping[str, Site]) -> None:
        """Check the arguments. `written` has the caller's expression for each."""
        passed = [(argument.node, self.arguments.get(argument.name), argument.name) for argument in self.plan.arguments]
        self.claims = self._check(passed, written)
        self.run.watcher.names.entered(self, self.picked(self.claims))

    def check_result(self, result: Any, written: Site | None = None) -> None:
        self.check([(self.plan.result, result, RESULT)], {RESULT: written} if written else {})

    def leave(self, result: Any) -> Any:
        """Name the result's axes. If it is unknown or wrong, the declaration may tell what it should be."""
        claims, _ = self._claims([(self.plan.result, result, RESULT)])
        if self.is_broken or not solve([*self.claims, *claims], [Bindings(self.given)]):
            result, claims = self.run.unknown(f"{self.plan.title} breaks its contract"), []
        elif isinstance(result, Unknown) and not isinstance(self.plan.result, Either):
            made = self.made(self.plan.result, names_sizes=False)
            result = result if isinstance(made, Unknown) else made
        self.run.watcher.names.left(self, self.picked(claims))
        return result

    def made(self, node: Node, names_sizes: bool) -> Any:
        """A value that fits a hint, with the sizes that this call has given to names."""
        states = solve(self.claims, [Bindings(self.given)])
        if len(states) != 1:
            return self.run.unknown("its declared sizes are open")
        return Maker(self.run, self.arguments, dict(states[0].sizes), "data", names_sizes).make(node)

    def picked(self, claims: Claims) -> list[Claim]:
        return likeliest(claims, Bindings(self.given))

    def _claims(self, values: list[tuple[Node, Any, str]]) -> tuple[Claims, Misfit | None]:
        claims: Claims = []
        walker = _KnownParts(_Arguments(self.run, self.arguments), shapes_only=True)
        misfits = [walker.walk(node, _as_walked(self.run, value), label, claims) for node, value, label in values]
        return claims, next(filter(None, misfits), None)

    def check(self, values: list[tuple[Node, Any, str]], written: Mapping[str, Site]) -> None:
        """For what the running function itself declares."""
        claims = self._check(values, written)
        if self.run.sights:
            self.run.sights.declare(self.picked(claims))

    def declare(self, node: Node, made: Any) -> None:
        """For a value that has been made to fit."""
        if self.run.sights:
            self.run.sights.declare(self.picked(self._claims([(node, made, RESULT)])[0]))

    def _check(self, values: list[tuple[Node, Any, str]], written: Mapping[str, Site]) -> Claims:
        claims, misfit = self._claims(values)
        if misfit and not (self.run.watcher.floats_are_open and misfit.value.is_floating_point()):
            self._wrong_dtype(misfit, _spelled(misfit.label, (), written))
        if self.is_broken or solve([*self.claims, *claims], [Bindings(self.given)]):
            return claims
        self.is_broken = True
        self._wrong_shape(claims, written)
        return []

    def _finding(self, site: Any, rule: str, message: str, details: Any, fixes: list[Candidate]) -> Finding:
        notes = [(self.declared_at, "the contract is declared here")]
        finding = finding_at(site.span(), rule, f"{self.plan.title}: {message}", details=details, notes=notes)
        return proposing(finding, fixes)

    def _wrong_dtype(self, misfit: Misfit, value: Operand) -> None:
        finding = self._finding(self.run.site(), misfit.rule, *describe_misfit(misfit, value))
        self.run.fail(Failure(misfit.rule, None, None, lambda _: finding), (ShapeError,))

    def _wrong_shape(self, new: Claims, written: Mapping[str, Site]) -> None:
        site, watcher = self.run.site(), self.run.watcher
        labels, claims = {claim.label for claim in self.picked(new)}, self.picked([*self.claims, *new])

        def described(claims: Any, given: Given) -> Breach:
            return describe_breach(
                claims, given, lambda c: _spelled(c.label, c.shape, written), lambda c: c.label in labels
            )

        first = described(claims, self.given)
        conflict = first.conflict
        stored = self.run.attribute_holding(conflict.claim.array)

        def render(facts: Any) -> Finding:
            claims, given, operand = facts
            breach = described(claims, given)
            finding = self._finding(site, "contract-shape", breach.message, breach.details, breach.fixes)
            return with_history(finding, breach, operand, stored, site)

        facts = claims, self.given, watcher.records.describe(conflict.claim.array, {})
        marks = all_marks(claim.array for claim in claims)
        self.run.fail(Failure("contract-shape", first.clash, facts, render, marks=marks), (ShapeError,))


def _as_walked(run: "Run", value: Any, depth: int = 4) -> Any:
    value = run.current(value)
    if type(value) in (list, tuple) and depth:
        return type(value)(_as_walked(run, item, depth - 1) for item in value)
    return value


def _spelled(label: str, shape: Any, written: Mapping[str, Site]) -> Operand:
    node = written[label].node() if label in written else None
    if not isinstance(node, ast.expr):
        return Operand(tuple(shape), text=label)
    return Operand(tuple(shape), text=as_receiver(node), site=written[label])


def given_sizes(run: "Run", plan: Plan, arguments: Mapping[str, Any]) -> Given:
    if not plan.sizes:
        return {}
    owner = functools.reduce(run.attribute, plan.sizes[1:], arguments.get(plan.sizes[0]))
    found = {name: run.attribute(owner, name) for name in plan.names}
    return {name: (int(size), f"{'.'.join(plan.sizes)}.{name}") for name, size in found.items() if is_whole(size)}


def inner_call(run: "Run", title: str, sizes: Mapping[str, int]) -> DeclaredCall:
    """For a shape that is declared inside a function, with the names of the running call."""
    call = DeclaredCall(run, Plan(title, ()), {**run.frame.scope.names, **sizes}, None)
    enclosing = run.frame.contract
    call.claims = enclosing.claims if enclosing else []
    call.given = {
        **(enclosing.given if enclosing else {}),
        **{name: (size, "this call") for name, size in sizes.items()},
    }
    call.is_broken = not solve(call.claims, [Bindings(call.given)])
    return call


def declared_value(run: "Run", hint: Node, value: Any, target: str, written: Site) -> Any:
    """The value of `target: hint = written`. It is checked if it is known, and else taken to be as declared."""
    call = inner_call(run, run.frame.function.name if run.frame.function else "the assignment", {})
    if not isinstance(value, Unknown):
        call.check([(hint, value, target)], {target: written})
        return run.unknown(f"`{target}` breaks its hint") if call.is_broken else value
    made = value if isinstance(hint, Either) else call.made(hint, names_sizes=True)
    if isinstance(made, Unknown):
        return value
    call.declare(hint, made)
    return made


class Maker:
    """Makes fake values that fit hints. Names missing from `sizes` get probe sizes of the given kind."""

    def __init__(
        self, run: "Run", arguments: Mapping[str, Any], sizes: dict[str, Any], kind: Kind, names_sizes: bool = True
    ) -> None:
        self.run, self.arguments, self.sizes, self.kind = run, arguments, sizes, kind
        self._names_sizes = names_sizes
        self._made = 0

    def make(self, node: Node) -> Any:
        node = sole_arm(node)
        self._made += 1
        if isinstance(node, Items) and not node.leading_only:
            return tuple(map(self.make, node.items))
        if isinstance(node, Array) and (node.classes or node.text.startswith("a tensor")):
            # A size may be unknown, negative or too large.
            with contextlib.suppress(ArithmeticError, LookupError, TypeError, ValueError, RuntimeError):
                return self._tensor(node)
        kind = Number if node.classes in ((int,), (float,)) and not isinstance(node, Each) else Unknown
        return self.run.unknown(f"no tensor can be made from the hint {node.text}", kind, f"#{self._made}")

    def _tensor(self, node: Array) -> torch.Tensor:
        shape = [size for position, axis in enumerate(node.dims.axes) for size in self._sizes(axis, node, position)]
        self.run.probe.side_by_side.append({axis.name for axis in node.dims.axes if axis.name})
        allowed = node.dtypes.of_torch if node.dtypes else frozenset()
        dtype = next((dtype for dtype in (*_USUAL_DTYPES, *sorted(allowed, key=str)) if dtype in allowed), None)
        tensor = torch.empty(kernels.concrete(self.run, shape), dtype=dtype)
        set_terms(tensor, [getattr(size, "term", None) for size in shape])
        if dtype is None or {torch.float32, torch.int64} <= allowed:
            return marked(tensor, [ANY_DTYPE])
        return marked(tensor, [ANY_FLOAT] if {torch.float32, torch.float64} <= allowed else [])

    def _name(self, name: str) -> int:
        if name not in self.sizes and self.kind == "data":
            self.sizes[name] = self.run.assumptions.free_size(name, label=name if self._names_sizes else "")
        elif name not in self.sizes:
            self.sizes[name] = self.run.probe.size(name, self.kind, self.run.site())
        size: int = self.sizes[name]
        return size

    def _sizes(self, axis: Axis, node: Array, position: int) -> tuple[int, ...]:
        if axis.variadic and self.kind == "data":
            return tuple(self.sizes[axis.name or ""].shape)
        if axis.variadic:
            return self.run.probe.variadic(axis.name or "...", self.run.site())
        if axis.expr is not None:
            arguments = _Arguments(self.run, self.arguments)
            values = {part.leaf: evaluate(part.operands[0], arguments, {}) for part in node.dims.values}
            return (int(evaluate(axis.expr, {name: self._name(name) for name in axis.needs}, values)),)
        if axis.name is not None:
            return (self._name(axis.name),)
        return (self.run.assumptions.free_size(f"#{self._made}.{position}") if axis.size is None else axis.size,)
