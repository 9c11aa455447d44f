"""What is known of the tensor or the layer at a span, for front ends to show. No torch here."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ...findings.finding import Place

UNKNOWN_AXIS, ANY_AXES, NO_AXES = "_", "...", "scalar"


class SizeSource(NamedTuple):
    name: str
    story: str
    place: Place | None


class KnownAxis(NamedTuple):
    """Each of its names is true of it, and the first is shown. `spare` ones are only shown for want of a number."""

    names: tuple[str, ...] = ()
    size: int | None = None
    spare: tuple[str, ...] = ()
    sources: tuple[SizeSource, ...] = ()
    is_traced: bool = True  # its number is known to rest on no probe, even without a second run

    @property
    def name(self) -> str | None:
        return next(iter(self.names if self.size is not None else (*self.names, *self.spare)), None)

    @property
    def word(self) -> str:
        if self.size is None:
            return self.name or UNKNOWN_AXIS
        return f"{self.name}={self.size}" if self.name else str(self.size)


class KnownShape(NamedTuple):
    axes: tuple[KnownAxis, ...]
    dtype: str | None  # None if it is only a guess

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(axis.word for axis in self.axes)

    @property
    def text(self) -> str:
        return " ".join(self.words) or NO_AXES

    @property
    def is_full(self) -> bool:
        return UNKNOWN_AXIS not in self.words and ANY_AXES not in self.words


class Gap(NamedTuple):
    """Why a shape is unknown, where that began, and what would make it known."""

    reason: str
    place: Place
    hint: str


class TensorSpot(NamedTuple):
    """An expression, an assigned name or a parameter."""

    shapes: tuple[KnownShape, ...] = ()  # that it is reached with
    gap: Gap | None = None  # it is unknown, in some calls at least
    is_assigned: bool = False
    is_made_up: bool = False  # no call that we follow comes here, so its function was given inputs that fit
    others: frozenset[str] = frozenset()  # what else a parameter or a result is in some calls: "None", or "other"

    @property
    def shape(self) -> KnownShape | None:
        """What holds in every call."""
        return shared(self.shapes) if self.shapes and not self.gap else None

    def moved(self, move: Callable[[Place], Place]) -> "TensorSpot":
        """With other places, such as those in a notebook's cells."""

        def moved_axis(axis: KnownAxis) -> KnownAxis:
            sources = (source._replace(place=source.place and move(source.place)) for source in axis.sources)
            return axis._replace(sources=tuple(sources))

        shapes = tuple(shape._replace(axes=tuple(map(moved_axis, shape.axes))) for shape in self.shapes)
        return self._replace(shapes=shapes, gap=self.gap and self.gap._replace(place=move(self.gap.place)))


class LayerCall(NamedTuple):
    """None stands for an unknown tensor."""

    inputs: tuple[KnownShape | None, ...]
    outputs: tuple[KnownShape | None, ...]


class LayerSpot(NamedTuple):
    kind: str
    calls: tuple[LayerCall, ...]


def shared(shapes: Sequence[KnownShape]) -> KnownShape:
    """What the shapes agree on. With different numbers of axes, `...` stands for those before the common last ones."""
    if len(shapes) == 1:
        return shapes[0]
    dtype = shapes[0].dtype if len({shape.dtype for shape in shapes}) == 1 else None
    if len({(len(shape.axes), ANY_AXES in shape.words) for shape in shapes}) == 1:
        columns = zip(*(shape.axes for shape in shapes), strict=True)
        return KnownShape(tuple(functools.reduce(_shared_axis, column) for column in columns), dtype)
    last: list[KnownAxis] = []
    for column in zip(*(shape.axes[::-1] for shape in shapes), strict=False):
        axis = functools.reduce(_shared_axis, column)
        if axis.word in (UNKNOWN_AXIS, ANY_AXES):
            break
        last.insert(0, axis)
    return KnownShape((KnownAxis((ANY_AXES,)), *last), dtype)


def distinct(shapes: Iterable[KnownShape]) -> tuple[KnownShape, ...]:
    """One of those that read the same, with the names that all of them have."""
    alike: dict[object, list[KnownShape]] = {}
    for shape in shapes:
        alike.setdefault((shape.words, shape.dtype), []).append(shape)
    return tuple(map(shared, alike.values()))


def _shared_axis(one: KnownAxis, other: KnownAxis) -> KnownAxis:
    theirs = {*other.names, *other.spare}
    names = tuple(name for name in one.names if name in other.names)
    spare = tuple(name for name in (*one.names, *one.spare) if name in theirs and name not in names)
    size = one.size if one.size == other.size else None
    sources = tuple(dict.fromkeys((*one.sources, *other.sources)))
    return KnownAxis(names, size, spare, sources, one.is_traced and other.is_traced)
