"""Turns a failed check into a Finding at the user's line."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ..dims.display import as_tuple
from ..dims.matching import Claim, Given, Span
from ..dims.notation import parse_dims
from ..findings.candidates import Candidate
from ..findings.drafts import proposing, untried
from ..findings.finding import Finding, Place, finding_at
from ..findings.frames import place_of, user_frame
from ..findings.source import as_receiver, definition_place, exits_of, variable_holding
from ..rules.conversions import PADDED, can_be_padded, cast_code
from ..rules.declared import describe_breach
from ..rules.operation import Operand
from ..rules.proposals import cast, wrapped
from .modes import state
from .observer import current_observer
from .plan import Plan, plan_with
from .tracing import example_size, give_up_trace, run_while_tracing
from .violations import Violation, violation_of, warn_as
from .walk import Misfit, shape_of

RESULT = "result"
YIELDED = "yielded"
_MOST_ELEMENTS_SHOWN = 1000


def report(
    plan: Plan, misfit: Misfit | None, claims: Sequence[Claim], given: Given, is_at_result: bool = False
) -> Finding | str | None:
    """What to raise for a misfit, or else for the conflict among the claims. None if it was only a warning."""
    raises = state.raises and not (plan.warns_of_result if is_at_result else plan.warns_of_arguments)
    claims = [
        Claim(c.label, c.dims, _example(c.shape), {k: example_size(v) for k, v in c.values.items()}, c.array)
        for c in claims
    ]
    given = {name: (_example_binding(size), source) for name, (size, source) in given.items()}
    if not is_dynamo_compiling():
        return _deliver(_finding(plan, misfit, claims, given), violation_of(plan.conf, is_at_result), raises)
    # Only constants can leave the trace.
    refusal = _report_while_tracing(
        plan.key,
        None if misfit is None else tuple(misfit[:5]),
        tuple((c.label, c.dims.text, c.shape, tuple(c.values.items())) for c in claims),
        tuple((name, tuple(s) if isinstance(s, Span) else s, source) for name, (s, source) in given.items()),
        is_at_result,
        raises,
    )
    if refusal is not None:
        give_up_trace(refusal)
    return refusal


def _example(shape: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(example_size(size) for size in shape)


def _example_binding(size: Any) -> Any:
    return Span(_example(size.shape), size.may_grow) if isinstance(size, Span) else example_size(size)


@run_while_tracing
def _report_while_tracing(
    plan_key: str, misfit: Any, claims: Any, given: Any, is_at_result: bool, raises: bool
) -> str | None:
    """`raises` is passed so that the compiled code is tied to the mode."""
    rebuilt = [
        Claim(label, parse_dims(text) if values else parse_dims(text).without_values(), shape, dict(values))
        for label, text, shape, values in claims
    ]
    sizes = {name: (Span(*size) if isinstance(size, tuple) else size, source) for name, size, source in given}
    plan = plan_with(plan_key)
    finding = untried(_finding(plan, misfit and Misfit(*misfit), rebuilt, sizes))
    _deliver(finding, violation_of(plan.conf, is_at_result), raises)
    return str(finding) if raises else None


def _deliver(finding: Finding, violation: Violation, raises: bool) -> Finding | None:
    if raises:
        return finding
    warn_as(violation, finding)
    return None


def unchecked(place: Place, subject: str, problem: str) -> Finding:
    headline, *details = problem.splitlines()
    return finding_at(place, "unchecked", f"{subject} is not checked: {headline}", details=details)


def is_result(label: str, plan: Plan) -> bool:
    root = label.removeprefix("a key of ").partition("[")[0].partition(".")[0]
    return root in (RESULT, YIELDED) and root not in plan.parameters


class _Site:
    """The line at which a value can be mended, and what that line calls the value."""

    def __init__(self, plan: Plan, is_outgoing: bool) -> None:
        self.frame = user_frame()
        self.caller = place_of(self.frame)
        self.declared = plan.attached_at or (definition_place(plan.code) if plan.code else None)
        self.place = self.caller
        self.parameters = plan.parameters
        self.value_as_written = plan.value_as_written
        self.returned: ast.expr | None = None
        self.is_in_function = bool(is_outgoing and plan.code and not plan.attached_at)
        if self.is_in_function and plan.code and self.declared:
            exits = exits_of(plan.code)
            self.place = Place(self.declared.path, exits[0].lineno) if len(exits) == 1 else self.declared
            self.returned = exits[0].value if len(exits) == 1 else None

    def spell(self, label: str, value: object) -> str:
        if self.value_as_written and label in self.parameters:
            return self.value_as_written
        if not self.is_in_function:
            return variable_holding(value, self.frame) or label
        return as_receiver(self.returned) if self.returned and label in (RESULT, YIELDED) else label

    def notes(self) -> list[tuple[Place | None, str]]:
        return [(self.declared, "the contract is declared here"), (self.caller, "called from here")]


def _finding(plan: Plan, misfit: Misfit | None, claims: Sequence[Claim], given: Given) -> Finding:
    is_outgoing = any(is_result(item.label, plan) for item in ([misfit] if misfit else claims))
    site = _Site(plan, is_outgoing)
    if misfit is not None:
        message, details, fixes = describe_misfit(misfit, Operand((), text=site.spell(misfit.label, misfit.value)))
        rule, breach = misfit.rule, None
    else:
        breach = describe_breach(
            claims,
            given,
            spell=lambda claim: Operand(tuple(claim.shape), text=site.spell(claim.label, claim.array)),
            editable=lambda claim: is_result(claim.label, plan) == is_outgoing,
        )
        rule, message, details, fixes = "contract-shape", breach.message, breach.details, breach.fixes
    finding = finding_at(site.place, rule, f"{plan.title}: {message}", details=details, notes=site.notes())
    finding = proposing(finding, fixes, breach.clash if breach else None)
    observer = current_observer()
    return observer.refined(finding, breach) if observer and breach else finding


def describe_misfit(misfit: Misfit, written: Operand) -> tuple[str, list[str], list[Candidate]]:
    label, rule, expected, actual, wanted_dtypes, value = misfit
    if rule == "contract-device":
        moved = wrapped(written, f"$x.to({expected.partition(' is on ')[0]}.device)")
        return f"{label} is on {actual}, but {expected}", [], [moved]
    shape = shape_of(value)
    shown = _outline(value) if value is not None and rule == "contract-type" else actual
    sizes = "" if shape is None else f" {as_tuple(shape)}"
    details = [f"{label}  declared {expected}  actual {shown}{sizes}"]
    if rule == "contract-dtype":
        is_numpy = value is not None and not isinstance(value, torch.Tensor)
        fixes = [cast(written, cast_code(wanted_dtypes, is_numpy))] if wanted_dtypes and "complex" not in actual else []
        return f"{label} has dtype {actual}, but must be {expected}", details, fixes
    code = _conversion(value, expected)
    return f"{label} is {shown}, but must be {expected}", details, [wrapped(written, code)] if code else []


def _outline(value: object) -> str:
    """The value's type, with its elements' types. Contents are never shown."""
    kind = type(value).__name__
    if not isinstance(value, list | tuple | set | dict) or not 0 < len(value) <= _MOST_ELEMENTS_SHOWN:
        return kind
    groups = [value, value.values()] if isinstance(value, Mapping) else [value]
    inside = [" | ".join(dict.fromkeys(type(item).__name__ for item in group)) for group in groups]
    return f"{kind}[{', '.join(inside)}]"


def _conversion(value: object, expected: str) -> str | None:
    wanted = expected.partition(",")[0]
    if type(value).__name__ == "ndarray" and wanted.count("[") <= 1 and "Tensor" in wanted:
        return "$torch.from_numpy($x)"
    if isinstance(value, torch.Tensor) and "ndarray" in wanted:
        return "$x.detach().cpu().numpy()"
    if isinstance(value, list) and value and all(isinstance(item, torch.Tensor) for item in value):
        shapes = [tuple(item.shape) for item in value]
        if (wanted.count("[") == 1 and wanted.endswith("[Tensor")) or wanted.startswith("a tensor"):
            if len(set(shapes)) == 1:
                return "$torch.stack($x)"
            return PADDED if can_be_padded(shapes) else None
    return None
