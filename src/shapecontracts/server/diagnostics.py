"""Findings as the editor shows them."""

from collections.abc import Iterator

from lsprotocol import types

from ..findings.finding import Finding, Note, Span
from .view import View

SOURCE = "shapecontracts"
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}


def diagnostics(view: View) -> Iterator[tuple[Finding, types.Diagnostic]]:
    """Without those whose expression has been edited since."""
    for finding in (*view.report.findings, *view.report.budget_notes()):
        if finding.path == view.path and (span := view.drift.span(_span_of(finding, view))):
            yield finding, _diagnostic(finding, span, view)


def _span_of(finding: Finding, view: View) -> Span:
    if finding.column is None or finding.end_line is None or finding.end_column is None:
        return view.drift.then.whole_line(finding.line)
    return Span(finding.path, finding.line, finding.column, finding.end_line, finding.end_column)


def _diagnostic(finding: Finding, span: Span, view: View) -> types.Diagnostic:
    fixes = [f"fix: {fix.title}" for fix in finding.fixes]
    return types.Diagnostic(
        range=view.text.range_of(span),
        message="\n".join([finding.message, *finding.details, *fixes]),
        severity=_SEVERITIES[finding.severity],
        code=finding.rule,
        source=SOURCE,
        related_information=[related for note in finding.notes if (related := _related(note, view))],
    )


def _related(note: Note, view: View) -> types.DiagnosticRelatedInformation | None:
    drift = view.drift_of(note.path)
    span = drift.span(drift.then.whole_line(note.line)) if drift else None
    if drift is None or span is None:
        return None
    location = types.Location(view.uri_of(note.path), drift.now.range_of(span))
    return types.DiagnosticRelatedInformation(location, note.message)
