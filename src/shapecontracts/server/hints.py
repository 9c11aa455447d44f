"""The shape after each assigned name."""

import re

from lsprotocol import types

from .view import View

_LETTER = re.compile(r"\w")


def inlay_hints(view: View, wanted: types.Range) -> list[types.InlayHint]:
    assigned = view.spots(lambda report: {span: spot for span, spot in report.shapes.items() if spot.is_assigned})
    hints = []
    for span, spot in sorted(assigned.items()):
        position = view.text.to_client((span.end_line, span.end_column))
        is_longer_now = _LETTER.match(view.text.line(span.end_line), span.end_column)
        if wanted.start <= position <= wanted.end and not is_longer_now and (shape := spot.shape):
            hints.append(types.InlayHint(position, f": {shape.text}", types.InlayHintKind.Type))
    return hints
