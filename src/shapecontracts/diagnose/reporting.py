"""Turns a rule's diagnosis into a Finding: the steps to each shape, and the lines to look at."""

import ast
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..dims.display import with_names
from ..findings.drafts import Draft, proposing
from ..findings.finding import NOWHERE, Finding, Place, Severity, columns, finding_at
from ..findings.parsing import expression_in
from ..findings.sites import Site
from ..rules.facts import RESHAPES
from ..rules.operation import Cause, Diagnosis, Operand, Operation, Remedy, Rule, Step
from ..rules.suspects import with_suspects
from .builds import built_site, written_argument, written_at
from .locating import located
from .variables import nodes_in, origin_of

_STEPS_OF_ONE, _STEPS_OF_EACH = 4, 2

Notes = list[tuple[Place | None, str]]


class Case(NamedTuple):
    """An operation that a rule objects to. It holds no tensor, and has no text until `finding` is asked for."""

    rule: Rule
    operation: Operation
    site: Site | None
    severity: Severity = "error"

    def diagnosis(self) -> Diagnosis | None:
        return self.rule(self.operation)

    def finding(self) -> Finding | None:
        diagnosis = self.diagnosis()
        if diagnosis is None:
            return None
        if self.severity == "error":  # where nothing fails, a trial can't vouch for an edit
            remedy = diagnosis.remedy or Remedy()
            fixes = with_suspects(self.rule, self.operation, diagnosis)
            diagnosis = diagnosis._replace(remedy=remedy._replace(fixes=tuple(fixes)))
        layer, draft = self.operation.layer, finding_of(diagnosis, self.site, self.severity)
        return dataclasses.replace(draft, is_first_call=layer is not None and not layer.has_run)


def finding_of(diagnosis: Diagnosis, site: Site | None, severity: Severity = "error") -> Draft:
    remedy = diagnosis.remedy or Remedy()
    finding = finding_at(
        site.span() if site else NOWHERE,
        diagnosis.rule,
        diagnosis.message,
        details=trail_lines(diagnosis.shown),
        notes=notes_for(remedy.causes, site),
        severity=severity,
    )
    return proposing(finding, located(remedy.fixes, site), diagnosis.clash, batch_size(diagnosis.shown))


def batch_size(operands: Sequence[Operand]) -> int | None:
    """The first axis of what the first layer was given, or else of the tensor itself."""
    inputs = (step.before for operand in operands for step in operand.trail if step.layer and step.before)
    shapes = [*inputs, *(operand.shape for operand in operands)]
    return int(shapes[0][0]) if shapes and shapes[0] else None


def trail_lines(operands: Sequence[Operand]) -> list[str]:
    if len(operands) == 1:
        steps = _steps_shown(operands[0])
        start = [_row(steps[0])] if len(steps) > _STEPS_OF_ONE and not steps[0].before else []
        gap = [("...", "")] if len(steps) > _STEPS_OF_ONE + len(start) else []
        return columns([*start, *gap, *map(_row, steps[-_STEPS_OF_ONE:])])
    rows = []
    for operand in operands:
        steps = _steps_shown(operand)[-_STEPS_OF_EACH:]
        rows += [("" if index else f"{operand.text}:", *_row(step)) for index, step in enumerate(steps)]
    return columns(rows)


def _steps_shown(operand: Operand) -> list[Step]:
    trail = operand.trail or (Step("input", operand.shape, operand.names),)
    # One row for a layer or a library's model, however many operations it makes.
    makers = [step.library or step.layer for step in trail]
    steps = [
        step for step, own, then in zip(trail, makers, (*makers[1:], None), strict=True) if not own or own is not then
    ]
    steps[-1] = steps[-1]._replace(names=operand.names, op="parameter" if operand.is_parameter else steps[-1].op)
    return steps


def _row(step: Step) -> tuple[str, str]:
    text = with_names(step.shape, step.names)
    is_flatten = step.op in RESHAPES and len(step.shape) == 2 < len(step.before) and step.shape[0] == step.before[0]
    if is_flatten and not step.library:
        text += f"  ({'*'.join(map(str, step.before[1:]))})"
    has_title = step.before or step.library or step.op == "parameter"
    title = step.title if has_title else "input"
    return title, text


def notes_for(causes: Sequence[Cause], site: Site | None) -> Notes:
    return [note for cause in causes for note in _notes(cause, site)]


def _notes(cause: Cause, site: Site | None) -> Iterator[tuple[Place | None, str]]:
    if cause.layer is not None:
        yield from _layer_notes(cause, site)
        return
    if cause.keyword:
        nodes = nodes_in(site.path) if site else ()
        lines = [node.lineno for node in nodes if isinstance(node, ast.keyword) and node.arg == cause.keyword]
        if site and len(lines) == 1:
            yield Place(site.path, lines[0]), cause.remark
        return
    seen_from = cause.step.site if cause.step else site
    expression = _expression(cause.variable, seen_from) if cause.variable is not None and seen_from else None
    if expression and seen_from and (origin := origin_of(expression, seen_from)):
        yield origin[0], cause.remark
    elif cause.step and cause.step.site:
        yield cause.step.site.place(), cause.remark


def _expression(variable: str | int, site: Site) -> ast.expr | None:
    node = site.node()
    if isinstance(variable, int):
        args = node.args if isinstance(node, ast.Call) else []
        return args[variable] if -len(args) <= variable < len(args) else None
    return expression_in(variable) if all(map(str.isidentifier, variable.split("."))) else None


def _layer_notes(cause: Cause, site: Site | None) -> Iterator[tuple[Place | None, str]]:
    assert cause.layer is not None
    built = built_site(cause.layer, site)
    if built is None:
        return
    written = written_argument(built, cause.layer.module, cause.argument) if cause.argument else None
    origin = origin_of(written, built) if written else None
    known = written_at(cause.layer.module, cause.argument or "")
    is_setting = known is not None and known.is_whole_size and known.kind in ("option", "field")
    if known and known.name and known.site and known.kind != "probe" and (is_setting or not origin):
        origin = known.site.place(), known.name
    if cause.argument and cause.remark:
        place = origin[0] if origin else built.place()
        yield place, cause.remark
        return
    remark = f", {cause.remark}" if cause.remark else ""
    yield built.place(), f"{cause.layer.name} is built here{remark}"
    if origin:
        place, variable = origin
        yield place, f"{variable}, which sets its {cause.argument}, comes from here"
