"""Applies edits to a file's bytes, and leaves every other byte as it is."""

import io
import itertools
import tokenize
from collections.abc import Iterable

from ..findings.finding import Edit


class NotApplicable(Exception):
    """An edit can't be made. The message says why."""


def edited(content: bytes, edits: Iterable[Edit]) -> bytes:
    """Edits at one position are made in the order given. New lines end as the edited one does."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
    text = content.decode(encoding)
    if text.encode(encoding) != content:
        raise NotApplicable(f"saving it as {encoding} would change other bytes")
    try:
        return edited_text(text, edits).encode(encoding)
    except UnicodeEncodeError:
        raise NotApplicable(f"{encoding} lacks a letter of the edit") from None


def edited_text(text: str, edits: Iterable[Edit]) -> str:
    pieces, done = [], 0
    for start, end, new in replacements(text, edits):
        pieces += [text[done:start], new]
        done = end
    return "".join([*pieces, text[done:]])


def replacements(text: str, edits: Iterable[Edit]) -> list[tuple[int, int, str]]:
    """In order: where each edit starts and ends among the characters, and what goes there."""
    lines = [*io.StringIO(text, newline=""), ""]
    starts = [0, *itertools.accumulate(map(len, lines))]
    found: list[tuple[int, int, str]] = []
    for edit in sorted(edits, key=lambda edit: (edit.line, edit.column, edit.end_line, edit.end_column)):
        start, end = starts[edit.line - 1] + edit.column, starts[edit.end_line - 1] + edit.end_column
        if found and start < found[-1][1]:
            raise NotApplicable("two edits overlap")
        found.append((start, end, edit.text.replace("\n", _line_end(lines[edit.line - 1], lines[0]))))
    return found


def _line_end(line: str, first_line: str) -> str:
    ends = (own[len(own.rstrip("\r\n")) :] for own in (line, first_line))
    return next(filter(None, ends), "\n")
