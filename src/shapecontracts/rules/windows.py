"""The sliding window of a convolution or a pooling, to search for settings that give a wanted size."""

from typing import Any, NamedTuple

from .facts import CONVOLUTIONS, Trait, facts_of
from .operation import Sizes


class Window(NamedTuple):
    kernel: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    transposed: bool = False
    output_padding: Sizes = (0, 0, 0)
    ceil: bool = False

    def reach(self, axis: int) -> int:
        return self.dilation[axis] * (self.kernel[axis] - 1) + 1

    def overhang(self, axis: int) -> int:
        """How far the last window may reach beyond the padded input."""
        return self.stride[axis] - 1 if self.ceil else 0

    def output(self, axis: int, size: int) -> int:
        stride, padding = self.stride[axis], self.padding[axis]
        if self.transposed:
            return (size - 1) * stride - 2 * padding + self.reach(axis) + self.output_padding[axis]
        return (size + 2 * padding - self.reach(axis) + self.overhang(axis)) // stride + 1

    def least_input(self, axis: int, output: int) -> int:
        stride = self.stride[axis]
        return max(1, (output - 1) * stride + self.reach(axis) - 2 * self.padding[axis] - self.overhang(axis))


def window_of(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Window:
    """Reads a call's settings. A convolution's weight only needs a `shape`."""
    count, transposed = facts_of(name).sides, Trait.TRANSPOSED in facts_of(name).traits
    if transposed:
        order = ["weight", "bias", "stride", "padding", "output_padding", "groups", "dilation"]
    elif name in CONVOLUTIONS:
        order = ["weight", "bias", "stride", "padding", "dilation"]
    elif name.startswith("max"):
        order = ["kernel_size", "stride", "padding", "dilation", "ceil_mode"]
    else:
        order = ["kernel_size", "stride", "padding", "ceil_mode"]
    given = dict(zip(order, args[1:], strict=False)) | kwargs

    def each(value: Any) -> Sizes:
        values = tuple(value) if isinstance(value, tuple | list) else (value,)
        return values * count if len(values) == 1 else values

    kernel = each(given["weight"].shape[2:] if "weight" in given else given["kernel_size"])
    stride = each(given.get("stride") or (1 if "weight" in given else kernel))
    dilation, padding = each(given.get("dilation", 1)), given.get("padding", 0)
    if padding == "same":  # sizes stay as they are, like those of a kernel of 1
        kernel = each(1)
    padding = each(0 if isinstance(padding, str) else padding)
    output_padding = each(given.get("output_padding", 0))
    return Window(kernel, stride, padding, dilation, transposed, output_padding, bool(given.get("ceil_mode")))
