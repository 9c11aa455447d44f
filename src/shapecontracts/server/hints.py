"""The shape after each assigned name."""

from lsprotocol import types

from .view import View


def inlay_hints(view: View, wanted: types.Range) -> list[types.InlayHint]:
    assigned = {span: spot for span, spot in view.report.shapes.items() if spot.is_assigned}
    hints = []
    for span, spot in sorted(view.still_there(assigned), key=lambda pair: pair[0]):
        position = view.text.to_client((span.end_line, span.end_column))
        is_longer_now = view.text.line(span.end_line)[span.end_column :][:1].replace("_", "a").isalnum()
        if wanted.start <= position <= wanted.end and not is_longer_now and (shape := spot.shape):
            hints.append(types.InlayHint(position, f": {shape.text}", types.InlayHintKind.Type))
    return hints
