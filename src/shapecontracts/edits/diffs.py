"""What differs between two versions of a file: as edits, as lines to show, and as a patch."""

import difflib
import importlib.util
import io
import os
import re
import textwrap
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from ..findings.finding import Edit, Place, short_path

_WORD = re.compile(r"\w+|\W")


class Hunk(NamedTuple):
    line: int  # of the old version
    old: list[str]
    new: list[str]

    def rows(self) -> list[str]:
        text = textwrap.dedent("".join(line.rstrip("\n") + "\n" for line in (*self.old, *self.new)))
        marks = "-" * len(self.old) + "+" * len(self.new)
        return [f"{mark} {line}".rstrip() for mark, line in zip(marks, text.split("\n"), strict=False)]

    def edit(self, path: str) -> Edit:
        """The shortest one that keeps words whole."""
        old, new = (_WORD.findall("".join(lines)) for lines in (self.old, self.new))
        head = _shared_start(old, new)
        tail = _shared_start(old[head:][::-1], new[head:][::-1])
        start, end = (self._position("".join(old[:words])) for words in (head, len(old) - tail))
        return Edit(path, *start, *end, "".join(new[head : len(new) - tail]))

    def _position(self, text_before: str) -> tuple[int, int]:
        return self.line + text_before.count("\n"), len(text_before.rpartition("\n")[2])


def _shared_start(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def hunks(before: bytes, after: bytes) -> Iterator[Hunk]:
    return text_hunks(importlib.util.decode_source(before), importlib.util.decode_source(after))


def text_hunks(before: str, after: str) -> Iterator[Hunk]:
    old, new = list(io.StringIO(before)), list(io.StringIO(after))
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind == "replace" and end - start == new_end - new_start:
            pairs = enumerate(zip(old[start:end], new[new_start:new_end], strict=True), start + 1)
            yield from (Hunk(line, [one], [other]) for line, (one, other) in pairs if one != other)
        elif kind != "equal":
            yield Hunk(start + 1, old[start:end], new[new_start:new_end])


def shown_rows(path: str, changes: Iterable[Hunk], known: Container[Place]) -> list[str]:
    """Each hunk's `-` and `+` lines, under a heading unless the reader knows its place."""
    rows = []
    for hunk in changes:
        if Place(path, hunk.line) not in known:
            rows.append(f"at {short_path(path)}, line {hunk.line}")
        rows += hunk.rows()
    return rows


def line_after(changes: list[Hunk], line: int) -> int:
    """Where a line of the old version has gone. One that has become several is taken to be the last of them."""
    return line + sum(len(hunk.new) - len(hunk.old) for hunk in changes if hunk.line <= line)


def patch(name: str, before: bytes, after: bytes) -> bytes:
    """A unified diff of the very bytes, which `git apply` takes."""
    end = "\t" if " " in name else ""
    old, new = (os.fsencode(f"{side}/{name.replace(os.sep, '/')}{end}") for side in "ab")
    lines = difflib.diff_bytes(difflib.unified_diff, list(io.BytesIO(before)), list(io.BytesIO(after)), old, new)
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)
