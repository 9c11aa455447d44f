"""The term of a side after a convolution or a pooling."""

from collections.abc import Mapping

from ...rules.windows import Window
from ..sizes.size import term_of
from ..sizes.terms import Term, combined, is_sure, total, value_of

WINDOW_SETTINGS = ("kernel_size", "stride", "padding", "dilation", "output_padding")


def side_after(side: Term, window: Window, axis: int, written: Mapping[str, Term]) -> tuple[Term, Term]:
    """The simplest term, and the one in all the layer's own settings, which a block's other instances share."""
    numbers = dict(zip(WINDOW_SETTINGS, (*window[:4], window.output_padding), strict=True))
    settings = {name: term_of(sizes[axis]) for name, sizes in numbers.items()}
    settings |= {name: term for name, term in written.items() if value_of(term) == value_of(settings[name])}
    kernel, stride, size = settings["kernel_size"], window.stride[axis], window.output(axis, value_of(side))
    if "stride" not in written and value_of(kernel) == stride > 1:
        settings["stride"] = kernel
    in_full = _formula(side, window, settings)
    if stride == 1 and size == value_of(side):
        return side, in_full
    if kernel == side and size == 1:
        return 1, 1
    if window.reach(axis) == stride and not (window.padding[axis] or window.ceil or window.output_padding[axis]):
        by_patches = combined("mul" if window.transposed else "floordiv", side, settings["stride"])
        return by_patches, by_patches
    is_padded_to_fit = window.reach(axis) == 2 * window.padding[axis] + 1
    if not is_padded_to_fit and not all(map(is_sure, settings.values())):
        return in_full, in_full
    in_numbers = {name: term if name == "stride" else value_of(term) for name, term in settings.items()}
    return _formula(side, window, in_numbers), in_full


def _formula(side: Term, window: Window, settings: Mapping[str, Term]) -> Term:
    kernel, stride, padding, dilation, output_padding = map(settings.__getitem__, WINDOW_SETTINGS)
    reach = combined("add", combined("mul", dilation, combined("sub", kernel, 1)), 1)
    overhang = combined("sub", combined("mul", 2, padding), reach)
    if value_of(overhang) == -1:  # it is padded to fit, whatever its kernel
        overhang = -1
    if window.transposed:
        steps = combined("mul", combined("sub", side, 1), stride)
        return combined("add", steps, combined("sub", output_padding, overhang))
    rounding = combined("sub", stride, 1) if window.ceil else 0
    return combined("add", combined("floordiv", combined("add", side, total([overhang, rounding])), stride), 1)
