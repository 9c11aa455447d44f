"""Failures that Python code raises over shapes: a script's `assert`, and a library's model that refuses an input."""

import ast
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from ..dims.display import as_tuple
from ..findings.finding import Finding, finding_at
from ..findings.source import text_of
from ..rules.operation import first_difference
from . import needs
from .marks import blank, marks_of
from .needs import Layout
from .sizes.failures import Failure
from .sizes.size import is_of_a_tensor, is_whole
from .values.base import leaves
from .values.unknown import Unknown

if TYPE_CHECKING:
    from .run import Run

_ANY_SIZES = {"batch": 2, "seq": 8}
_ANY_SIDE = 224


def failed_assert(run: "Run", test: ast.Compare, left: Any, right: Any) -> None:
    """`assert left == right` is false. In a call that we have made up, that only shows a bad guess."""
    numbers = leaves([left, right])
    are_sizes = any(map(is_of_a_tensor, numbers)) and all(map(is_whole, numbers))
    run.outcome.is_blocked |= are_sizes and not run.doubt  # even if a handler of other errors goes on
    if run.is_made_up or not are_sizes or run.outcome.failures:
        return
    site, texts = run.site(), [text_of(test.left), text_of(test.comparators[0])]

    def render(sides: list[Any]) -> Finding:
        one, other = (side if isinstance(side, int) else as_tuple(side) for side in sides)
        message = f"this assert fails: {texts[0]} is {one}, but {texts[1]} is {other}"
        return finding_at(site.span(), "assert-shape", message)

    sides = [tuple(side) if isinstance(side, list | tuple) else side for side in (left, right)]
    clash = first_difference(tuple(leaves(left)), tuple(leaves(right)))
    run.fail(Failure("assert-shape", clash, sides, render), (AssertionError,))


def usual_input(model: nn.Module, given: Tensor) -> Layout | None:
    """What the model takes, if it refuses the given input and runs on one of that layout."""
    need = needs.of_library_model(model)
    if need is None:
        return None
    layout = need.usual[0]
    if len(layout) == given.dim():
        shape = [size if isinstance(size, int) else own for size, own in zip(layout, given.shape, strict=True)]
    else:
        shape = [size if isinstance(size, int) else _ANY_SIZES.get(size, _ANY_SIDE) for size in layout]
    is_refused = isinstance(_error_of(model, blank(given.shape, need.dtype)), ValueError | AssertionError)
    return layout if is_refused and _error_of(model, blank(shape, need.dtype)) is None else None


def refused_input(run: "Run", model: nn.Module, given: Tensor, layout: Layout) -> Unknown:
    site, name = run.site(), type(model).__name__

    def render(actual: tuple[int, ...]) -> Finding:
        message = f"{name} takes an input of {as_tuple(layout)}, but receives {as_tuple(actual)}"
        return finding_at(site.span(), "model-input", message)

    pairs = zip(given.shape, layout, strict=True) if len(layout) == given.dim() else ()
    clash = next(((own, size) for own, size in pairs if isinstance(size, int) and own != size), None)
    failure = Failure("model-input", clash, tuple(given.shape), render, marks=marks_of(given))
    return run.fail(failure, (ValueError, AssertionError))


def _error_of(model: nn.Module, tensor: Tensor) -> Exception | None:
    try:
        model(tensor)
    except Exception as error:
        return error
    return None
