"""The way back from the Python that IPython has made of a cell to the lines that were typed."""

import dataclasses
import linecache

from ..findings import session
from ..findings.finding import Finding, Fix, Place


def typed_line(place: Place) -> tuple[int, str]:
    """Its number and its text. IPython drops a cell's first blank lines, and joins those of a magic."""
    typed = session.as_typed(place.path).split("\n")
    at = next((index for index, line in enumerate(typed) if line.strip()), len(typed))
    for plain in linecache.getlines(place.path)[: place.line - 1]:
        is_magic = "get_ipython()" in plain and at < len(typed) and "get_ipython()" not in typed[at]
        while is_magic and at < len(typed) and typed[at].endswith("\\"):
            at += 1
        at += 1
    return (at + 1, typed[at].strip()) if at < len(typed) else (place.line, place.source())


def with_magics(finding: Finding) -> Finding:
    """Its source and its diffs get back the `%time` and the like that stand in their lines."""
    place = Place(finding.path, finding.line)
    source = _restored(finding.source, place) if finding.source == place.source() else finding.source
    return dataclasses.replace(finding, source=source, fixes=tuple(map(_fix_with_magics, finding.fixes)))


def _fix_with_magics(fix: Fix) -> Fix:
    rows = list(fix.diff)
    for place in dict.fromkeys(edit.span.place() for edit in fix.edits):
        for at, row in enumerate(fix.diff[:-1]):
            if row == f"- {place.source()}" and fix.diff[at + 1].startswith("+ "):
                rows[at : at + 2] = [own[:2] + _restored(own[2:], place) for own in fix.diff[at : at + 2]]
    return dataclasses.replace(fix, diff=tuple(rows))


def _restored(text: str, place: Place) -> str:
    """`text` is the line at that place, or an edited version of it."""
    plain, typed = place.source(), typed_line(place)[1]
    shared = next(size for size in range(len(plain), -1, -1) if typed.endswith(plain[len(plain) - size :]))
    plain_start, typed_start = plain[: len(plain) - shared], typed[: len(typed) - shared]
    has_magic = typed_start.startswith(plain_start) and typed_start[len(plain_start) :].lstrip().startswith("%")
    return typed_start + text[len(plain_start) :] if has_magic and text.startswith(plain_start) else text
