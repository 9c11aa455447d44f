"""What a fake tensor carries besides its shape: its axes' terms, and marks such as that its dtype is a guess."""

import math
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

from ..rules.facts import CLASS_LOSSES, Trait, facts_of
from .sizes.size import MEASURED, Size
from .sizes.terms import Term

Marks = frozenset[Hashable]

ANY_DTYPE = "any dtype"
ANY_FLOAT = "any float"  # as a `Float` hint allows
LAID_OUT = "laid out"  # its strides may be others
DTYPE_MARKS = frozenset({ANY_DTYPE, ANY_FLOAT})
_NONE: Marks = frozenset()
_MOST_ELEMENTS = 2**58


class TooLarge(BaseException):
    """torch can't count the bytes of such a tensor, fake or not. It ends the run."""


def marks_of(value: object) -> Marks:
    return getattr(value, "_sc_marks", _NONE)


def all_marks(values: Iterable[object]) -> Marks:
    return _NONE.union(*map(marks_of, values))


def marked(tensor: Tensor, marks: Iterable[Hashable]) -> Tensor:
    vars(tensor)["_sc_marks"] = frozenset(marks)
    return tensor


def blank(shape: Iterable[int], dtype: torch.dtype | None, marks: Iterable[Hashable] = ()) -> Tensor:
    sizes = list(shape)
    if math.prod(max(size, 1) for size in sizes) >= _MOST_ELEMENTS:
        raise TooLarge
    tensor = torch.empty(list(map(int, sizes)), dtype=dtype)
    set_terms(tensor, [getattr(size, "term", None) for size in sizes])
    return marked(tensor, marks)


def twin(tensor: Tensor, marks: Iterable[Hashable]) -> Tensor:
    """Another tensor with the same axes."""
    other = tensor.detach()
    set_terms(other, terms_on(tensor))
    return marked(other, marks)


def terms_on(tensor: Tensor) -> tuple[Term | None, ...]:
    """None for an axis that nobody has followed."""
    shape, terms = vars(tensor).get("_sc_terms", (None, ()))
    return terms if shape == tensor.shape else (None,) * tensor.dim()


def set_terms(tensor: Tensor, terms: Iterable[Term | None]) -> None:
    vars(tensor)["_sc_terms"] = tensor.shape, tuple(terms)


def sizes_of(tensor: Tensor) -> list[Size]:
    """Its shape, as the checked program reads it."""
    axes = zip(terms_on(tensor), tensor.shape, strict=True)
    return [Size.of(size if term is None else term, MEASURED) for term, size in axes]


def has_sure_dtype(tensor: Tensor) -> bool:
    return marks_of(tensor).isdisjoint(DTYPE_MARKS)


def may_be(tensor: Tensor, dtype: torch.dtype) -> bool:
    """Whether the real tensor may have this dtype."""
    marks = marks_of(tensor)
    are_floats = dtype.is_floating_point and tensor.dtype.is_floating_point
    return dtype == tensor.dtype or ANY_DTYPE in marks or (ANY_FLOAT in marks and are_floats)


def marks_after(name: str, tensors: list[Tensor], has_dtype: bool) -> Marks:
    """The marks of an operation's result. `has_dtype`: one was passed to it."""
    marks, traits = all_marks(tensors), facts_of(name).traits
    is_pinned = Trait.ONE_DTYPE in traits and any(map(has_sure_dtype, tensors))
    if name.startswith("new_") and not has_dtype:
        return marks
    if name == "embedding":
        return (marks - DTYPE_MARKS) | all_marks(tensors[1:])
    return marks - DTYPE_MARKS if has_dtype or is_pinned or Trait.SETS_DTYPE in traits else marks


def wanted_dtypes(name: str, tensors: list[Tensor]) -> list[Any]:
    """The dtype that suits each of an operation's tensors, for those whose own is a guess. None for any."""
    sure = [tensor.dtype for tensor in tensors if has_sure_dtype(tensor)]
    floating = next((dtype for dtype in sure if dtype.is_floating_point), torch.float32)
    if name in ("embedding", "embedding_bag", "one_hot"):
        return [torch.int64]
    if facts_of(name).family == "lookup":
        return [None, torch.int64, tensors[0].dtype]
    if name in ("masked_fill", "masked_select"):
        return [None, torch.bool]
    if name == "where":
        return [torch.bool]
    if name in ("invert", "and", "or"):
        return [next(iter(sure), torch.bool)] * 2
    if name in CLASS_LOSSES and len(tensors) > 1:
        are_probabilities = tensors[0].shape == tensors[1].shape and name == "cross_entropy"
        return [floating, floating if are_probabilities else torch.int64]
    facts = facts_of(name)
    needs_floats = facts.traits & (Trait.ONE_DTYPE | Trait.FLOATS_ONLY) or facts.family.endswith(("norm", "loss"))
    return [floating] * min(len(tensors), 3) if needs_floats else []
