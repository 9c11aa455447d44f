"""Prints shapes, and reads what common axis names mean."""

from collections.abc import Sequence
from typing import Any

_ROLES = {
    "batch": {"b", "bs", "bsz", "batch", "batch_size", "batchsize", "n_batch", "batch_dim"},
    "channels": {"c", "ch", "chan", "channel", "channels", "c_in", "in_channels", "rgb"},
    "time": {"t", "l", "seq", "seq_len", "sequence", "sequence_length", "time", "len", "length", "pos", "steps"},
}


def role_of(name: str | None) -> str | None:
    """ "batch", "channels" or "time", if the name is a usual one for such an axis."""
    return next((role for role, names in _ROLES.items() if name and name.lower() in names), None)


def size_text(size: Any) -> str:
    return "?" if size is None else str(size)


def as_tuple(shape: Sequence[Any]) -> str:
    """`(8, 3, 32, 32)`"""
    sizes = ", ".join(map(size_text, shape))
    return f"({sizes},)" if len(shape) == 1 else f"({sizes})"


def with_names(shape: Sequence[Any], names: Sequence[str | None] = ()) -> str:
    """`batch=8 3 32 32`"""
    names = names or [None] * len(shape)
    return " ".join(named_size(name, size) for name, size in zip(names, shape, strict=True)) or "scalar"


def named_size(name: str | None, size: Any) -> str:
    """`batch=8`; only `batch` for a size that prints as that name."""
    text = size_text(size)
    return f"{name}={text}" if name and name != text else text


def count(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def axes(number: int) -> str:
    return count(number, "axis", "axes")
