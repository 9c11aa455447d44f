"""What `check --shapes` prints: the source with the shape of each assigned tensor beside it."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..findings.finding import Span, short_path
from ..static.shapes.known import KnownShape, TensorSpot

LinesOf = Callable[[str], Sequence[str]]

_LAST_COLUMN = 72  # the shapes of a longer line follow it at once


def _assigned(shapes: Mapping[Span, TensorSpot]) -> list[tuple[Span, TensorSpot]]:
    spots = [(span, spot) for span, spot in shapes.items() if spot.is_assigned and span.line == span.end_line]
    paths = list(dict.fromkeys(span.path for span, _ in spots))
    return sorted(spots, key=lambda pair: (paths.index(pair[0].path), pair[0]))


def _name_at(span: Span, lines_of: LinesOf) -> str:
    return lines_of(span.path)[span.line - 1][span.column : span.end_column]


def listing(shapes: Mapping[Span, TensorSpot], lines_of: LinesOf) -> Iterator[str]:
    """Each file or cell that assigns a tensor, in full."""
    for path, spots in itertools.groupby(_assigned(shapes), lambda pair: pair[0].path):
        hints: dict[int, list[str]] = {}
        for span, spot in spots:
            shape = spot.shape.text if spot.shape else "unknown"
            hints.setdefault(span.line, []).append(f"{_name_at(span, lines_of)}: {shape}")
        lines = [line.expandtabs().rstrip() for line in lines_of(path)]
        width = max((len(lines[number - 1]) for number in hints if len(lines[number - 1]) <= _LAST_COLUMN), default=0)
        yield short_path(path)
        for number, line in enumerate(lines, 1):
            shown = f"{line:{width}}  # {', '.join(hints[number])}" if number in hints else line
            yield f"{number:{len(str(len(lines)))}}  {shown}".rstrip()
        yield ""


def entries(shapes: Mapping[Span, TensorSpot], lines_of: LinesOf) -> Iterator[dict[str, Any]]:
    for span, spot in _assigned(shapes):
        yield {
            **span._asdict(),
            "name": _name_at(span, lines_of),
            **_shape_entry(spot.shape),
            "reached_with": [shape.text for shape in spot.shapes],
            "reason": spot.gap and spot.gap.reason,
        }


def _shape_entry(shape: KnownShape | None) -> dict[str, Any]:
    if shape is None:
        return dict.fromkeys(("shape", "axes", "dtype"))
    axes = [{"name": axis.name, "size": axis.size} for axis in shape.axes]
    return {"shape": shape.text, "axes": axes, "dtype": shape.dtype}
