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
    lines = [*io.StringIO(text, newline=""), ""]
    starts = [0, *itertools.accumulate(map(len, lines))]
    pieces, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.line, edit.column, edit.end_line, edit.end_column)):
        start, end = starts[edit.line - 1] + edit.column, starts[edit.end_line - 1] + edit.end_column
        if start < done:
            raise NotApplicable("two edits overlap")
        pieces += [text[done:start], edit.text.replace("\n", _line_end(lines[edit.line - 1], lines[0]))]
        done = end
    try:
        return "".join([*pieces, text[done:]]).encode(encoding)
    except UnicodeEncodeError:
        raise NotApplicable(f"{encoding} lacks a letter of the edit") from None


def _line_end(line: str, first_line: str) -> str:
    ends = (own[len(own.rstrip("\r\n")) :] for own in (line, first_line))
    return next(filter(None, ends), "\n")
