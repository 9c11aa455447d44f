"""A document's text at one moment, and where its lines have gone since."""

import bisect
import difflib
import functools
import io
import itertools
from collections.abc import Iterable

from lsprotocol import types
from pygls.workspace import PositionCodec

from ..findings.finding import Span

Position = tuple[int, int]  # as in a Span: lines count from 1, and columns count characters
_BOM = "\ufeff"


class Text:
    """Only CR and LF end a line, as in the protocol and in Python. pygls would also end one at a form feed."""

    def __init__(self, content: str, codec: PositionCodec) -> None:
        self.content, self._codec = content, codec
        self._mark = _BOM if content.startswith(_BOM) else ""  # which Python's columns don't count
        self.code = content.removeprefix(self._mark)

    @functools.cached_property
    def _with_ends(self) -> list[str]:
        return list(io.StringIO(self.content, newline=""))

    @functools.cached_property
    def lines(self) -> list[str]:
        return [line.rstrip("\r\n") for line in io.StringIO(self.code, newline="")]

    @property
    def line_end(self) -> str:
        first = "".join(self._with_ends[:1])
        return first[len(first.rstrip("\r\n")) :] or "\n"

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    def excerpt(self, span: Span) -> str:
        return self.line(span.line)[span.column : span.end_column if span.end_line == span.line else None]

    def changed(self, changes: Iterable[types.TextDocumentContentChangeEvent]) -> "Text":
        text = self
        for change in changes:
            content = change.text
            if isinstance(change, types.TextDocumentContentChangePartial):
                start, end = text._offset(change.range.start), text._offset(change.range.end)
                content = text.content[:start] + change.text + text.content[end:]
            text = Text(content, self._codec)
        return text

    def _offset(self, position: types.Position) -> int:
        before = sum(map(len, self._with_ends[: position.line]))
        line = "".join(self._with_ends[position.line : position.line + 1]).rstrip("\r\n")
        return before + self._characters(line, position.character)

    def _characters(self, line: str, units: int) -> int:
        ends = itertools.accumulate(map(self._codec.client_num_units, line))
        return bisect.bisect_right(list(ends), units)

    def from_client(self, position: types.Position) -> Position:
        mark = "" if position.line else self._mark
        column = self._characters(mark + self.line(position.line + 1), position.character)
        return position.line + 1, max(column - len(mark), 0)

    def to_client(self, position: Position) -> types.Position:
        line, column = position
        mark = self._mark if line == 1 else ""
        return types.Position(line - 1, self._codec.client_num_units(mark + self.line(line)[:column]))

    def range_of(self, span: Span) -> types.Range:
        return types.Range(self.to_client(span[1:3]), self.to_client(span[3:]))

    def whole_line(self, number: int) -> Span:
        """Without its indent."""
        line = self.line(number)
        return Span("", number, len(line) - len(line.lstrip()), number, len(line))


class Drift:
    """From the text that was checked to the one that the editor has now."""

    def __init__(self, then: Text, now: Text) -> None:
        self.then, self.now = then, now
        self.is_none = then.content == now.content

    @functools.cached_property
    def _new_numbers(self) -> dict[int, int]:
        """For the lines that are still there. An edited line is the new one that starts most like it."""
        old, new = self.then.lines, self.now.lines
        numbers: dict[int, int] = {}
        for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
            if kind == "equal":
                numbers |= dict(zip(range(start + 1, end + 1), range(new_start + 1, new_end + 1), strict=True))
            elif kind == "replace":
                left = list(range(new_start, new_end))
                for at in range(start, end)[: len(left)]:
                    left.remove(best := max(left, key=lambda own: _common_start(old[at], new[own])))
                    numbers[at + 1] = best + 1
        return numbers

    def span(self, span: Span) -> Span | None:
        """None if the line is gone, or has changed before the span's end."""
        if self.is_none:
            return span
        line, end_line = self._new_numbers.get(span.line), self._new_numbers.get(span.end_line)
        if line is None or end_line is None or end_line - line != span.end_line - span.line:
            return None
        if _common_start(self.then.line(span.end_line), self.now.line(end_line)) < span.end_column:
            return None
        is_same_start = line == end_line or self.then.line(span.line) == self.now.line(line)
        return span._replace(line=line, end_line=end_line) if is_same_start else None


def _common_start(one: str, other: str) -> int:
    differences = (at for at, (own, theirs) in enumerate(zip(one, other, strict=False)) if own != theirs)
    return next(differences, min(len(one), len(other)))
