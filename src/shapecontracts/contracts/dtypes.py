"""Sets of dtypes, as jaxtyping's categories and `shape(dtype=...)` give them."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jaxtyping
import torch

from ..findings.errors import ContractError
from ..rules.conversions import dtype_name

_TORCH_DTYPES = {dtype_name(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}
_CATEGORIES: dict[type, str] = {float: "Float", int: "Int", bool: "Bool", complex: "Complex"}


class Dtypes(NamedTuple):
    title: str
    names: tuple[str, ...]
    patterns: tuple[re.Pattern[str], ...]
    of_torch: frozenset[torch.dtype]

    def accepts(self, dtype: Any) -> bool:
        if isinstance(dtype, torch.dtype):
            return dtype in self.of_torch
        name = _foreign_name(dtype)
        return name in self.names or any(pattern.match(name) for pattern in self.patterns)


def _foreign_name(dtype: Any) -> str:
    """The name by which jaxtyping knows the dtype of an array that isn't torch's."""
    if hasattr(dtype, "type") and getattr(dtype, "names", None) is None:
        return str(dtype.type.__name__)
    return str(dtype) if hasattr(dtype, "type") else str(dtype).rpartition(".")[2]


@functools.lru_cache(maxsize=256)
def _dtypes(title: str, members: tuple[str | re.Pattern[str], ...]) -> Dtypes:
    names = tuple(member for member in members if isinstance(member, str))
    patterns = tuple(member for member in members if not isinstance(member, str))
    of_torch = frozenset(
        dtype for name, dtype in _TORCH_DTYPES.items() if name in names or any(p.match(name) for p in patterns)
    )
    return Dtypes(title, names, patterns, of_torch)


def from_jaxtyping(title: str, members: object) -> Dtypes | None:
    """None stands for any dtype, which jaxtyping marks with an object that is no sequence."""
    return _dtypes(title, tuple(members)) if isinstance(members, Sequence) else None


def category_name(hint: Any) -> str:
    """The `Float` of `Float[Tensor, "n"]`. In jaxtyping 0.2, only the hint's own name has it."""
    name: str = hint.dtype.__name__ if is_category(getattr(hint, "dtype", None)) else hint.__name__
    return name.partition("[")[0]


def is_category(hint: object) -> bool:
    return isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractDtype)


def from_option(dtype: Any) -> Dtypes | None:
    if dtype is None:
        return None
    if isinstance(dtype, torch.dtype):
        return _dtypes(dtype_name(dtype), (dtype_name(dtype),))
    if isinstance(dtype, type) and dtype in _CATEGORIES:
        return from_option(getattr(jaxtyping, _CATEGORIES[dtype]))
    if is_category(dtype):
        return from_jaxtyping(dtype.__name__, dtype.dtypes)
    if isinstance(dtype, tuple | list) and dtype:
        parts = [part for part in map(from_option, dtype) if part is not None]
        members = tuple(member for part in parts for member in (*part.names, *part.patterns))
        return _dtypes(" or ".join(part.title for part in parts), members) if len(parts) == len(dtype) else None
    raise ContractError(
        f"dtype must be a torch.dtype, a jaxtyping category such as Float, or a tuple of those, not {dtype!r}"
    )
