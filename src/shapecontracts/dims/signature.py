"""Parses a signature string: `"batch seq d, mask: batch seq -> batch seq d"`."""

import functools
import re
from typing import NamedTuple

from .expressions import DEPTH_CHANGE
from .notation import Dims, check_text, malformed, parse_part

_LABEL = re.compile(r"\s*([^\W\d]\w*)\s*:")


class Part(NamedTuple):
    """One value between commas, and where it stands in the text."""

    label: str | None
    dims: Dims
    start: int
    stop: int


class Signature(NamedTuple):
    text: str
    inputs: tuple[Part, ...]
    outputs: tuple[Part, ...]  # empty if there is no arrow
    is_tuple: bool  # whether unlabelled outputs are a tuple's leading items


def parse_signature(text: str) -> Signature:
    return _parse(check_text(text, "signature"))


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> Signature:
    arrow = text.find("->")
    left_end = len(text) if arrow < 0 else arrow
    inputs = _parts(text, 0, left_end)[0] if text[:left_end].strip() else ()
    if arrow < 0:
        if not inputs:
            raise malformed(text, 0, len(text), "the signature is empty; write 'x:' for a scalar argument")
        return Signature(text, inputs, (), False)
    if (second := text.find("->", arrow + 2)) >= 0:
        raise malformed(text, second, second + 2, "a signature has one arrow")
    return Signature(text, inputs, *_parts(text, arrow + 2, len(text)))


def _parts(text: str, start: int, stop: int) -> tuple[tuple[Part, ...], bool]:
    """The values on one side of the arrow, and whether there was a comma."""
    ranges, depth = [], 0
    for index in range(start, stop):
        depth += DEPTH_CHANGE.get(text[index], 0)
        if text[index] == "," and depth == 0:
            ranges.append((start, index))
            start = index + 1
    has_comma = bool(ranges)
    if not has_comma or text[start:stop].strip():
        ranges.append((start, stop))

    parts: list[Part] = []
    for begin, end in ranges:
        begin = end - len(text[begin:end].lstrip())
        labelled = _LABEL.match(text, begin, end)
        label = labelled[1] if labelled else None
        if label and any(part.label == label for part in parts):
            raise malformed(text, begin, begin + len(label), "this label is given twice")
        dims = parse_part(text, labelled.end() if labelled else begin, end)
        parts.append(Part(label, dims, begin, begin + len(label or text[begin:end].rstrip())))
    return tuple(parts), has_comma
