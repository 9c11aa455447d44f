"""An operation on fakes depends only on shapes, strides and dtypes, so torch is asked once for each such call."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..rules.fakes import Fakes

_MOST_ANSWERS = 200_000
_PLAIN = (int, float, bool, str, type(None), type(...), torch.dtype, torch.memory_format, torch.device, torch.Size)


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class _Unusual(Exception):
    """A value that has no key."""


_answers: dict[Hashable, _Layout] = {}


def _layout(tensor: Tensor) -> _Layout:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_conj():
        raise _Unusual
    return _Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype)


def _key(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return _layout(value)
    if type(value) is slice:
        value = (slice, value.start, value.stop, value.step)
    if type(value) in (tuple, list):
        return type(value).__name__, *map(_key, value)
    if type(value) not in _PLAIN and value is not slice:
        raise _Unusual
    return type(value).__name__, value


def remembered(fakes: Fakes, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of a call that changes none of its arguments."""
    try:
        key = function, _key(args), _key(tuple(kwargs.items()))
    except _Unusual:
        return function(*args, **kwargs)
    if key in _answers:
        return fakes.strided(*_answers[key])
    result = function(*args, **kwargs)
    is_new = isinstance(result, Tensor) and not any(result is value for value in (*args, *kwargs.values()))
    if is_new and result.layout is torch.strided and not result.is_conj() and result.device.type == "cpu":
        if len(_answers) >= _MOST_ANSWERS:
            _answers.clear()
        _answers[key] = _layout(result)
    return result
