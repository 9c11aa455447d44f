"""Says why shapes don't meet their declarations, and how to mend the value."""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..dims.display import as_tuple, axes, named_size, role_of
from ..dims.expressions import evaluate
from ..dims.matching import Bindings, Claim, Conflict, Given, Shape, first_conflict
from ..findings.candidates import Candidate
from ..findings.finding import columns
from .conversions import PADDED, can_be_padded
from .layout import layout_fixes
from .operation import Clash, Operand, Remedy
from .proposals import in_words
from .suspects import earlier_steps
from .trails import blamed, wrong_rank, wrong_sides, wrong_size

Spell = Callable[[Claim], Operand]  # a claim's value, as the user's code refers to it


class Breach(NamedTuple):
    conflict: Conflict
    message: str
    details: list[str]
    fixes: list[Candidate]
    wanted: Shape  # the sizes that are known to be right for the value at fault, with None for the others

    @property
    def clash(self) -> Clash:
        conflict = self.conflict
        actual, expected = conflict.claim.shape[conflict.start : conflict.stop], conflict.expected
        expected = expected if isinstance(expected, tuple) else (int(expected or 0),)
        if conflict.axis is None or len(actual) != len(expected):
            return None
        return next(((a, b) for a, b in zip(actual, expected, strict=True) if a != b), None)


def describe_breach(claims: Sequence[Claim], given: Given, spell: Spell, editable: Callable[[Claim], bool]) -> Breach:
    """Explain the first conflict among claims that have one. Only `editable` values are offered a fix."""
    state = Bindings(given)
    conflict = first_conflict(claims, state)
    assert conflict is not None
    claim, axis = conflict.claim, conflict.axis
    names = [name for name in ((axis.name, *axis.needs) if axis else ()) if name in state.origins]
    setters = [other for other in claims if other.label in {state.origins[name].label for name in names}]
    involved = [claim, *(other for other in setters if other is not claim)]
    details = columns([(c.label, f'declared "{c.dims.text}"', f"actual {as_tuple(c.shape)}") for c in involved])

    fixes = _padding(conflict, claims)
    for suspect in filter(editable, involved):
        fixes = fixes or layout_fixes(spell(suspect), suspect.dims, _trial(claims, given, suspect))
    return Breach(conflict, _message(conflict, state), details, fixes, _wanted(claim, state))


def _wanted(claim: Claim, state: Bindings) -> Shape:
    sizes: list[int | None] = [None] * len(claim.shape)
    for axis, start, _ in claim.dims.spans(len(sizes)) if claim.dims.fits_rank(len(sizes)) else ():
        if axis.expr is not None and all(name in state.sizes for name in axis.needs):
            with contextlib.suppress(ArithmeticError, ValueError):
                sizes[start] = evaluate(axis.expr, state.sizes, claim.values)
        elif not axis.variadic:
            sizes[start] = state.sizes.get(axis.name or "", axis.size)
    return tuple(sizes)


def remedy_from_trail(breach: Breach, operand: Operand) -> Remedy:
    """A better answer than the shapes alone give, from the steps that made the value."""
    claim, axis, start, _, expected = breach.conflict
    remedy = None
    if axis is None and claim.dims.variadic_at is None:
        remedy = wrong_rank(operand, len(claim.dims.axes))
    elif axis is not None and not axis.variadic and isinstance(expected, int):
        if all(fix.condition for fix in breach.fixes):
            sides = tuple(want or size for want, size in zip(breach.wanted, operand.shape, strict=True))[2:]
            remedy = wrong_sides(operand, sides) if start > 1 and operand.kind == "map" else None
            remedy = remedy or wrong_size(operand, start, expected)
    if remedy is None:
        remedy = blamed(operand, *breach.fixes)
    elif not remedy.fixes:
        remedy = remedy.also(*breach.fixes)
    return remedy.also(*earlier_steps(operand, breach.clash))


def _trial(claims: Sequence[Claim], given: Given, suspect: Claim) -> Callable[[Shape], bool]:
    """Whether the whole call would pass if one value had another shape."""

    def fits(shape: Shape) -> bool:
        changed = [claim._replace(shape=shape) if claim.label == suspect.label else claim for claim in claims]
        return first_conflict(changed, Bindings(given)) is None

    return fits


def _padding(conflict: Conflict, claims: Sequence[Claim]) -> list[Candidate]:
    element = re.fullmatch(r"(.+)\[\d+\]", conflict.claim.label)
    if (
        element is None
        or conflict.axis is None
        or conflict.start
        or role_of(conflict.axis.title) in ("batch", "channels")
    ):
        return []
    siblings = [c for c in claims if c.dims is conflict.claim.dims and c.label.startswith(element[1] + "[")]
    if not can_be_padded([claim.shape for claim in siblings]):
        return []
    return [Candidate(f"pad the sequences to one length: list({in_words(PADDED, element[1])})")]


def _message(conflict: Conflict, state: Bindings) -> str:
    claim, axis, start, stop, expected = conflict
    if axis is None:
        declared = len(claim.dims.axes)
        needs = declared if claim.dims.variadic_at is None else f"at least {declared - 1}"
        return f'{claim.label} has {axes(len(claim.shape))}, but "{claim.dims.text}" needs {needs}'
    if axis.variadic and axis.name:
        verb = "does not broadcast with" if axis.broadcast else "differs from"
        setter = state.origins[axis.name].label
        actual = as_tuple(claim.shape[start:stop])
        return f"{axis.name} of {claim.label} is {actual}, which {verb} {as_tuple(expected)}, set by {setter}"

    title = f" ({axis.title})" if axis.title else ""
    subject = f"axis {start}{title} of {claim.label} is {claim.shape[start]}"
    or_one = " (or 1)" if axis.broadcast else ""
    if axis.name:
        return f"{subject}, but {_setting(axis.name, state)}{or_one}"
    if axis.expr is None:
        return f"{subject}, but must be {expected}{or_one}"
    worked_out = "cannot be worked out" if expected is None else f"is {expected}{or_one}"
    settings = " and ".join(_setting(name, state) for name in axis.needs)
    reason = f", as {settings}" if settings else ""
    return f"{subject}, but {axis.text.lstrip('#')} {worked_out}{reason}"


def _setting(name: str, state: Bindings) -> str:
    return f"{state.origins[name].text} set {named_size(name, state.sizes[name])}"
