"""The edits that the editor offers: a finding's fixes, silencing its line, and a function's hints."""

from collections.abc import Iterator, Sequence

from lsprotocol import types

from ..edits.silencing import silencing
from ..findings.finding import Edit, Finding
from .diagnostics import diagnostics
from .view import View

KINDS = [types.CodeActionKind.QuickFix, types.CodeActionKind.RefactorRewrite]


def quick_fixes(view: View, wanted: types.Range) -> list[types.CodeAction]:
    lines = range(wanted.start.line, wanted.end.line + 1)
    here = [(own, shown) for own, shown in diagnostics(view) if _overlaps(shown.range, lines)]
    actions = [action for finding, shown in here for action in _for_finding(view, finding, shown)]
    return [action for action in actions if action.edit]


def _overlaps(own: types.Range, lines: range) -> bool:
    return own.start.line < lines.stop and lines.start <= own.end.line


def _for_finding(view: View, finding: Finding, shown: types.Diagnostic) -> Iterator[types.CodeAction]:
    kind = types.CodeActionKind.QuickFix
    for fix in finding.fixes:
        yield types.CodeAction(fix.title, kind, [shown], is_preferred=fix.is_sure, edit=_as_edit(view, fix.edits))
    if finding.severity != "note":
        edits = silencing(view.path, view.drift.then.lines, finding.line, finding.rule)
        yield types.CodeAction(f"Silence {finding.rule} on this line", kind, [shown], edit=_as_edit(view, edits))


def writing_hints(view: View, wanted: types.Range) -> Iterator[types.CodeAction]:
    if not view.report.shapes or not view.drift.is_none:
        return
    from ..annotating.from_callers import hints_at  # needs torch, which the shapes have loaded

    spots = {span: spot for span, spot in view.report.shapes.items() if span.path == view.path}
    if written := hints_at(view.path, view.text.code, wanted.start.line + 1, spots):
        title, kind = f"Write shape hints for {written.function}", types.CodeActionKind.RefactorRewrite
        yield types.CodeAction(title, kind, edit=_as_edit(view, written.edits))


def _as_edit(view: View, edits: Sequence[Edit]) -> types.WorkspaceEdit | None:
    """None if there is nothing to edit, or if a file has changed since the edits were tried."""
    changes: dict[str, list[types.TextEdit]] = {}
    for edit in edits:
        drift = view.drift_of(edit.path)
        if drift is None or not drift.is_none:
            return None
        text = edit.text.replace("\n", drift.now.line_end)
        changes.setdefault(view.uri_of(edit.path), []).append(types.TextEdit(drift.now.range_of(edit.span), text))
    return types.WorkspaceEdit(changes) if changes else None
