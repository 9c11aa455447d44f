"""The record that every part of the library reports with."""

import dataclasses
import linecache
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from .session import cell_name

Severity = Literal["error", "warning", "note"]  # a note is no problem of the user's, and fails no check


class Place(NamedTuple):
    """A line of source."""

    path: str
    line: int

    def source(self) -> str:
        return linecache.getline(self.path, self.line).strip()


NOWHERE = Place("<unknown>", 0)


class Span(NamedTuple):
    """An expression in the source. Lines count from 1; columns count characters from 0, and the end is excluded."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int

    def place(self) -> Place:
        return Place(self.path, self.line)


class Note(NamedTuple):
    """A second place that matters to a finding."""

    path: str
    line: int
    message: str


@dataclass(frozen=True)
class Edit:
    """New text for a stretch of a file, which is counted as in a Span."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    text: str

    @property
    def span(self) -> Span:
        return Span(self.path, self.line, self.column, self.end_line, self.end_column)


@dataclass(frozen=True)
class Fix:
    """Edits that have passed a trial; or, with none, advice. It is sure if the evidence leaves no rival."""

    title: str
    edits: tuple[Edit, ...] = ()
    is_sure: bool = False
    diff: tuple[str, ...] = ()  # the edits as they are shown, in `-` and `+` lines


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One shape problem. `str(finding)` is the message that users read."""

    rule: str
    message: str
    path: str
    line: int
    severity: Severity = "error"
    source: str = ""
    details: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
    fix: str | None = None
    # The expression at fault, as in a Span, where it is known.
    column: int | None = None
    end_line: int | None = None
    end_column: int | None = None
    fixes: tuple[Fix, ...] = ()  # best first; `fix` is their text

    def __str__(self) -> str:
        return as_text(self, lambda place: f"{short_path(place.path)}:{place.line}")


for _public in (Edit, Fix, Finding):
    _public.__module__ = "shapecontracts"  # the path that pickles record

F = TypeVar("F", bound=Finding)


def as_text(finding: Finding, where: Callable[[Place], str]) -> str:
    lines = [f"{where(Place(finding.path, finding.line))}: {finding.severity}: {finding.message}  [{finding.rule}]"]
    lines += [f"    {text}" for text in (finding.source, *finding.details) if text]
    lines += [f"{where(Place(note.path, note.line))}: note: {note.message}" for note in finding.notes]
    return "\n".join([*lines, *(f"    {line}" for line in fix_lines(finding))])


def fix_lines(finding: Finding) -> list[str]:
    if not finding.fixes:  # as in a finding that 0.1.0 has pickled
        return [f"fix: {finding.fix}"] if finding.fix else []
    return [line for fix in finding.fixes for line in (f"fix: {fix.title}", *(f"  {row}" for row in fix.diff))]


def pointed_at(finding: Finding) -> set[Place]:
    return {Place(finding.path, finding.line), *(Place(note.path, note.line) for note in finding.notes)}


def with_fixes(finding: F, fixes: Sequence[Fix]) -> F:
    return dataclasses.replace(finding, fixes=tuple(fixes), fix="; ".join(fix.title for fix in fixes) or None)


def finding_at(
    where: Place | Span,
    rule: str,
    message: str,
    *,
    details: Iterable[str] = (),
    notes: Iterable[tuple[Place | None, str]] = (),
    advice: str | None = None,
    severity: Severity = "error",
) -> Finding:
    """Build a finding, keeping the first two notes that point at a line of their own."""
    place = Place(where.path, where.line)
    column, end_line, end_column = where[2:] if isinstance(where, Span) else (None, None, None)
    kept: dict[Place, Note] = {}
    for at, text in notes:
        if at is not None and at != place and at.line:
            kept.setdefault(at, Note(*at, text))
    return Finding(
        rule=rule,
        message=message,
        path=place.path,
        line=place.line,
        severity=severity,
        source=place.source(),
        details=tuple(details),
        notes=tuple(kept.values())[:2],
        fix=advice,
        fixes=(Fix(advice),) if advice else (),
        column=column,
        end_line=end_line,
        end_column=end_column,
    )


def short_path(path: str) -> str:
    """The path relative to the working directory, if it lies below it. A notebook's cell goes by its number."""
    if cell := cell_name(path):
        return cell
    try:
        return path.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:  # the working directory was deleted
        return path


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows of equally many cells, lined up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
