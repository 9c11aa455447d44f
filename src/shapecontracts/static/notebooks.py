"""A notebook's cells as one script for the checker, and the way back from its lines to theirs. No torch here."""

import bisect
import dataclasses
from collections.abc import Callable, Sequence

from ..edits.content import edited_text
from ..edits.diffs import shown_rows, text_hunks
from ..edits.notebook import Cell
from ..findings.cells import cell_path
from ..findings.finding import Edit, Finding, Fix, Note, Place, Span, pointed_at
from .magics import PlainCell, has_prompts, lines_of, plain_cell
from .report import Coverage, Report
from .source import decoded
from .unfollowed import Names

_NOT_MEANT_TO_RUN = frozenset({"raises-exception", "skip-execution"})  # the tags that Jupyter's own tools heed
_BUILT_IN = "from IPython.display import display"  # last, where the checker finds it and no new import follows it

Content = Callable[[str], bytes | None]


class NotebookScript:
    """The checker takes `content` as the file at `path`. `by_cell` gives its report in the cells' paths and lines."""

    def __init__(self, path: str, cells: Sequence[Cell]) -> None:
        self.path = path
        self._starts: list[int] = []  # for each cell, the script's line before its first
        self._lines: dict[str, list[str]] = {}  # as they are written, by each cell's path
        self._open_ended: set[str] = set()  # the cells whose last line has no end
        self._notes: list[Finding] = []
        self.written_files: set[str] = set()  # the names that `%%writefile` is given
        lines, names = [""], Names()  # Python heeds a comment about the encoding in the first two lines
        for cell in cells:
            own = cell_path(path, cell.number)
            self._starts.append(len(lines) + 1)
            self._lines[own] = lines_of(cell.source)
            if not cell.source.endswith(("\n", "\r")):
                self._open_ended.add(own)
            plain = _as_it_runs(cell, names)
            lines += plain.as_block()
            if plain.written_file:
                self.written_files.add(plain.written_file)
            if plain.fault:
                self._note(Place(own, plain.fault[0]), f"this cell is not checked: {plain.fault[1]}")
        if cells and not any(map(_is_python, cells)):
            self._note(Place(path, 1), f"this notebook is not checked: its language is {cells[0].language}")
        for_the_cache = f"# {sorted(self.written_files)!a}"
        self.content = "\n".join([*lines, _BUILT_IN, for_the_cache, ""]).encode()

    def _note(self, place: Place, message: str) -> None:
        where = place._asdict()
        self._notes.append(
            Finding(rule="unreadable", message=message, severity="note", source=self._at(place), **where)
        )

    def _at(self, place: Place) -> str:
        return "".join(self._lines.get(place.path, [])[place.line - 1 : place.line]).strip()

    def lines_of(self, cell: str) -> list[str]:
        return self._lines[cell]

    def in_cell(self, place: Place) -> Place:
        """For a line of the script. What stands for the whole script, and what is in another file, stays as it is."""
        index = bisect.bisect_right(self._starts, place.line) - 1
        if place.path != self.path or index < 0:
            return place
        return Place(list(self._lines)[index], max(place.line - self._starts[index], 1))

    def _span(self, span: Span) -> Span:
        start = self.in_cell(span.place())
        return Span(*start, span.column, start.line + span.end_line - span.line, span.end_column)

    def by_cell(self, report: Report, content: Content) -> Report:
        """`content` gives the other files that a fix may edit."""
        moved = Report(
            [self._finding(finding, content) for finding in report.findings],
            list(map(self.in_cell, report.roots)),
            list(map(self._coverage, report.coverage)),
            report.followed_elsewhere,
            {self._span(span): spot.moved(self.in_cell) for span, spot in report.shapes.items()},
            {self._span(span): layer for span, layer in report.layers.items()},
        )
        for note in self._notes:
            moved.add(note)
        return moved

    def _coverage(self, item: Coverage) -> Coverage:
        loss = item.loss and item.loss._replace(place=self.in_cell(item.loss.place))
        return item._replace(place=self.in_cell(item.place), loss=loss)

    def _finding(self, finding: Finding, content: Content) -> Finding:
        place = self.in_cell(Place(finding.path, finding.line))
        moved = dataclasses.replace(
            finding,
            path=place.path,
            line=place.line,
            end_line=finding.end_line and finding.end_line + place.line - finding.line,
            source=self._at(place) or finding.source,
            notes=tuple(Note(*self.in_cell(Place(note.path, note.line)), note.message) for note in finding.notes),
        )
        fixes = (self._fix(fix, pointed_at(moved), content) for fix in finding.fixes)
        return dataclasses.replace(moved, fixes=tuple(fixes))

    def _fix(self, fix: Fix, known: set[Place], content: Content) -> Fix:
        """Its lines are shown anew, with the magics that they have."""
        edits = [Edit(*self._span(edit.span), edit.text) for edit in fix.edits]
        if any(map(self._would_lack_prompts, edits)):
            return Fix(fix.title)
        rows = []
        for path in dict.fromkeys(edit.path for edit in edits):
            before = self._text_of(path) if path in self._lines else decoded(content(path) or b"")
            after = edited_text(before, [edit for edit in edits if edit.path == path])
            rows += shown_rows(path, text_hunks(before, after), known)
        return dataclasses.replace(fix, edits=tuple(map(self._within_its_cell, edits)), diff=tuple(rows))

    def _would_lack_prompts(self, edit: Edit) -> bool:
        changes_lines = "\n" in edit.text or edit.line != edit.end_line
        return changes_lines and has_prompts(self._lines.get(edit.path, []))

    def _text_of(self, path: str) -> str:
        return "".join(f"{line}\n" for line in self._lines[path])

    def _within_its_cell(self, edit: Edit) -> Edit:
        """In the script, a cell's last line has an end. An edit that goes past it takes the line end before instead."""
        lines = self._lines.get(edit.path, [])
        if edit.path not in self._open_ended or edit.end_line <= len(lines):
            return edit
        start, text = (edit.line, edit.column), edit.text
        if edit.column == 0 and edit.line > 1:
            start, text = (edit.line - 1, len(lines[edit.line - 2])), f"\n{text}"
        return Edit(edit.path, *start, len(lines), len(lines[-1]), text.removesuffix("\n"))


def _is_python(cell: Cell) -> bool:
    return "python" in cell.language.lower()


def _as_it_runs(cell: Cell, names: Names) -> PlainCell:
    blank = PlainCell([""] * len(lines_of(cell.source)))
    if not _is_python(cell):
        return blank
    plain = plain_cell(cell.source, names)
    if _NOT_MEANT_TO_RUN.isdisjoint(cell.tags):
        return plain
    return blank._replace(unsettled=plain.unsettled | names.at_risk_from(plain.code()), written_file=plain.written_file)
