"""The edits that the editor offers: a finding's fixes, silencing its line, and a function's hints."""

import ast
import contextlib
import functools
from collections.abc import Iterator, Sequence

from lsprotocol import types

from ..edits.document import Document
from ..edits.signatures import signature_at
from ..edits.silencing import silencing
from ..findings.finding import Edit, Finding
from ..findings.parsing import parse_quietly
from ..static.magics import plain_cell
from ..static.source import UNREADABLE, as_saved
from ..static.unfollowed import Names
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


def is_on_a_signature(view: View, wanted: types.Range) -> bool:
    document = _document(view.path, view.text.code)
    return document is not None and signature_at(document, wanted.start.line + 1) is not None


def writing_hints(view: View, wanted: types.Range) -> Iterator[types.CodeAction]:
    callers, document = view.report.callers, _document(view.path, view.text.code)
    definition = signature_at(document, wanted.start.line + 1) if document else None
    knows_all_calls = view.drift.is_none and view.analysis.awaits is None and (callers is None or callers.are_all)
    if not (document and definition and view.report.shapes and knows_all_calls):
        return
    from ..annotating.from_callers import hints_for  # needs torch, which the shapes have loaded

    others = [script.tree for script in callers.scripts] if callers else list(_trees_of(view.other_cells()))
    if edits := hints_for(document, definition, view.report.shapes, others):
        title, kind = f"Write shape hints for {definition.name}", types.CodeActionKind.RefactorRewrite
        yield types.CodeAction(title, kind, edit=_as_edit(view, edits))


@functools.lru_cache(maxsize=1)  # an editor asks at each move of the cursor
def _document(path: str, code: str) -> Document | None:
    try:
        return Document(path, as_saved(code))
    except UNREADABLE:  # such as a cell with a magic
        return None


def _trees_of(cells: Sequence[str]) -> Iterator[ast.Module]:
    for cell in cells:
        with contextlib.suppress(*UNREADABLE):
            yield parse_quietly(plain_cell(cell, Names()).code())


def _as_edit(view: View, edits: Sequence[Edit]) -> types.WorkspaceEdit | None:
    """None if there is nothing to edit, or if a file has changed since the edits were tried."""
    changes: dict[str, list[types.TextEdit]] = {}
    for edit in edits:
        drift = view.drift_of(edit.path)
        if drift is None or not view.is_as_checked(edit.path):
            return None
        text = edit.text.replace("\n", drift.now.line_end)
        changes.setdefault(view.uri_of(edit.path), []).append(types.TextEdit(drift.now.range_of(edit.span), text))
    return types.WorkspaceEdit(changes) if changes else None
