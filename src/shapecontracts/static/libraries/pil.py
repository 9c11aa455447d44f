"""PIL's images. One from a file has three axes of unknown size, and may be RGB, grey or RGBA."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from ..marks import ANY_DTYPE, blank
from ..sizes.size import is_whole
from ..values.arrays import Array
from ..values.base import Handler, Value, dotted_of
from ..values.unknown import Cause, Integer, Unknown
from .registry import follows, harmless

if TYPE_CHECKING:
    from ..run import Run

harmless("PIL")
_CHANNELS = {"RGB": 3, "YCbCr": 3, "HSV": 3, "LAB": 3, "RGBA": 4, "CMYK": 4, "LA": 2, **dict.fromkeys("LP1IF", 1)}
_KEEP_THE_SIZE = ("copy", "filter", "point")


@dataclass(eq=False)
class Image(Value):
    """`may_be_other`: it has come from an unknown value, so it may be an array or a tensor with any channels."""

    channels: Any
    height: Any
    width: Any
    may_be_other: bool = False
    is_deep: bool = False  # its pixels may be wider than a byte

    title = "an image"

    def changed(self, **sizes: Any) -> "Image":
        return dataclasses.replace(self, **sizes)

    def shape(self, run: "Run") -> tuple[int, ...] | None:
        """Channels first."""
        channels = run.current(self.channels)
        if isinstance(channels, Unknown) and not self.may_be_other:
            run.heap.replace(channels, run.probe.choose(channels.key, (3, 1, 4), is_rank=True))
        sizes = run.as_size(self.channels), *(run.as_size(side, "picture") for side in (self.height, self.width))
        return tuple(map(int, sizes)) if all(is_whole(size) and 0 <= size < 2**26 for size in sizes) else None

    def as_array(self, run: "Run") -> Any:
        shape = None if self.may_be_other else self.shape(run)
        if shape is None:
            return None
        if shape[0] == 1:  # of any depth
            return blank(shape[1:], torch.uint8, [ANY_DTYPE])
        return blank((*shape[1:], shape[0]), torch.uint8)

    def get_size(self, run: "Run") -> Any:
        return run.at_run_time([]) if self.may_be_other else (self.width, self.height)

    def get_width(self, run: "Run") -> Any:
        return self.width

    def get_height(self, run: "Run") -> Any:
        return self.height

    def other_attribute(self, run: "Run", name: str) -> Any:
        if name in _KEEP_THE_SIZE:
            return Handler(lambda run, *args, **kwargs: self.changed())
        unknown = run.harmless(f"`{name}` of an image is not followed")
        unknown.may_guard = True
        return unknown

    def call_thumbnail(self, run: "Run", *args: Any, **kwargs: Any) -> None:
        other = of_unknown_size(run)
        run.heap.replace(self, self.changed(height=other.height, width=other.width))

    def call_putalpha(self, run: "Run", alpha: Any) -> None:
        run.heap.replace(self, self.changed(channels=_unknown_channels(run)))

    def call_convert(self, run: "Run", mode: Any = None, *args: Any, **kwargs: Any) -> Any:
        known = _CHANNELS.get(mode) if isinstance(mode, str) else None
        is_deep = isinstance(mode, str) and mode.startswith(("I", "F"))
        return self.changed(channels=known or _unknown_channels(run), may_be_other=False, is_deep=is_deep)

    def call_resize(self, run: "Run", size: Any, *args: Any, **kwargs: Any) -> Any:
        return self.changed(width=run.item(size, 0), height=run.item(size, 1))

    def call_crop(self, run: "Run", box: Any) -> Any:
        left, top, right, bottom = (run.item(box, index) for index in range(4))
        return self.changed(width=run.operate("sub", [right, left]), height=run.operate("sub", [bottom, top]))

    def call_rotate(self, run: "Run", angle: Any, resample: Any = None, expand: Any = False, **kwargs: Any) -> Any:
        return self.changed() if expand is False else of_unknown_size(run, self.channels)

    def call_transpose(self, run: "Run", method: Any) -> Any:
        is_a_flip = "FLIP" in dotted_of(method)
        return self.changed() if is_a_flip else of_unknown_size(run, self.channels)

    def escaped(self, run: "Run", reason: str) -> Any:
        return ()

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        if self.may_be_other:
            return None
        return dotted_of(kind) == "PIL.Image.Image" or run.answering(None).is_a(run, kind)

    def joined(self, run: "Run", other: "Image") -> Any:
        own = self.channels, self.height, self.width
        pairs = zip(own, (other.channels, other.height, other.width), strict=True)
        sizes = run.join_all([own, tuple(mine if _share_a_probe(mine, theirs) else theirs for mine, theirs in pairs)])
        channels, height, width = sizes
        doubts = self.may_be_other or other.may_be_other, self.is_deep or other.is_deep
        if sizes is own and doubts == (self.may_be_other, self.is_deep):
            return self
        return Image(channels, height, width, *doubts)


def _share_a_probe(one: Any, other: Any) -> bool:
    return isinstance(one, Unknown) and isinstance(other, Unknown) and one.key == other.key


def _unknown_channels(run: "Run") -> Any:
    channels = run.unknown("an image's mode is only known at run time", Integer, "channels")
    channels.label = "channels"
    return channels


def of_unknown_size(run: "Run", channels: Any = None) -> Image:
    """All such images get the same probes, as a picture and its mask have the same size."""
    channels = _unknown_channels(run) if channels is None else channels
    return Image(channels, _unknown_side(run, "height"), _unknown_side(run, "width"))


def _unknown_side(run: "Run", name: str) -> Integer:
    cause = Cause("an image's size is only known at run time", run.site())
    side = Integer(cause, f"<image {name}>", run.outcome.steps)
    side.label, side.may_guard = name, True
    return side


@follows("PIL.Image.open")
def _open(run: "Run", fp: Any, *args: Any) -> Image:
    return of_unknown_size(run)


@follows("PIL.Image.new")
def _new(run: "Run", mode: Any, size: Any, color: Any = 0) -> Any:
    return of_unknown_size(run).call_convert(run, mode).call_resize(run, size)


@follows("PIL.Image.fromarray")
def from_array(run: "Run", obj: Any, mode: Any = None) -> Any:
    if isinstance(obj, Array) and obj.tensor.dim() in (2, 3):
        height, width, *channels = obj.tensor.shape
        return Image(channels[0] if channels else 1, height, width, is_deep=obj.tensor.element_size() > 1)
    return of_unknown_size(run).call_convert(run, mode)
