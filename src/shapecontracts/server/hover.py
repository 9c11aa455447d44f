"""What is known of the tensor or the layer under the cursor."""

from collections.abc import Iterable, Iterator, Sequence

from lsprotocol import types

from ..findings.finding import Span
from ..static.shapes.known import ANY_AXES, Gap, KnownAxis, KnownShape, LayerSpot, SizeSource, TensorSpot
from .markup import PlainText
from .view import View

_MOST_LISTED, _MOST_SOURCES, _LONGEST_TITLE = 8, 3, 60
_MADE_UP = "No call that we follow comes here, so this is for any input that fits the code."


def hover(view: View, position: types.Position, markup: PlainText) -> types.Hover | None:
    at = view.text.from_client(position)
    spots: dict[Span, TensorSpot | LayerSpot] = view.spots(lambda report: {**report.shapes, **report.layers})
    around = [(span, spot) for span, spot in spots.items() if span[1:3] <= at < span[3:]]
    if not around:
        return None
    span, spot = max(around, key=lambda pair: (pair[0].line, pair[0].column, -pair[0].end_line, -pair[0].end_column))
    title = view.text.excerpt(span)
    if len(title) > _LONGEST_TITLE or span.line != span.end_line:
        title = f"{title[:_LONGEST_TITLE]}..."
    paragraphs = _of_layer(title, spot, markup) if isinstance(spot, LayerSpot) else _of_tensor(title, spot, markup)
    return types.Hover(markup.content(paragraphs), view.text.range_of(span))


def _of_tensor(title: str, spot: TensorSpot, markup: PlainText) -> Iterator[str]:
    if shape := spot.shape:
        yield f"{markup.code(f'{title}: {shape.text}')}, {shape.dtype or 'of a dtype that only a run tells'}"
        yield _listed(dict.fromkeys(_of_axis(axis, markup) for axis in shape.axes if axis.word != ANY_AXES))
    elif spot.gap:
        yield from _of_gap(title, spot.gap, bool(spot.shapes), markup)
    if len(spot.shapes) > 1 or (spot.gap and spot.shapes):
        yield "It is reached with:"
        yield _listed(f"{markup.code(shape.text)} {shape.dtype or ''}".rstrip() for shape in spot.shapes)
    if spot.is_made_up and spot.shape:
        yield _MADE_UP


def _of_gap(title: str, gap: Gap, is_known_at_times: bool, markup: PlainText) -> Iterator[str]:
    when = " in some calls" if is_known_at_times else ""
    why = f"{markup.prose(gap.reason)} ({markup.place(gap.place)})"
    yield f"The shape of {markup.code(title)} is unknown{when}, as {why}."
    yield markup.prose(gap.hint[:1].upper() + gap.hint[1:])


def _of_axis(axis: KnownAxis, markup: PlainText) -> str:
    sources = [_of_source(source, axis, markup) for source in axis.sources]
    sources = list(dict.fromkeys(sources))
    more = ["and more"] if sources[_MOST_SOURCES:] else []
    return f"{markup.code(axis.word)}: {'; '.join([*sources[:_MOST_SOURCES], *more]) or 'fixed by the operation'}"


def _of_source(source: SizeSource, axis: KnownAxis, markup: PlainText) -> str:
    is_the_axis = not source.name or source.name == axis.name
    subject = "" if is_the_axis else f"{markup.code(source.name)} "
    where = f" ({markup.place(source.place)})" if source.place else ""
    return f"{subject}from {markup.prose(source.story)}{where}"


def _of_layer(title: str, spot: LayerSpot, markup: PlainText) -> Iterator[str]:
    def shapes(own: Sequence[KnownShape | None]) -> str:
        return ", ".join(markup.code(shape.text) if shape else "unknown" for shape in own) or "no tensor"

    yield f"{markup.code(title)}: {markup.code(spot.kind)}"
    yield _listed(dict.fromkeys(f"takes {shapes(call.inputs)}; gives {shapes(call.outputs)}" for call in spot.calls))


def _listed(items: Iterable[str]) -> str:
    items = list(items)
    more = [f"and {len(items) - _MOST_LISTED} more"] if items[_MOST_LISTED:] else []
    return "\n".join(f"- {item}" for item in (*items[:_MOST_LISTED], *more))
