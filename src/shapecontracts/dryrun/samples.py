"""Reads a sample, in any of its forms, into the arguments of one call."""

import dataclasses
import inspect
import math
import numbers
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ..contracts.declarations import declared_inputs
from ..contracts.nodes import Array
from ..dims.display import as_tuple
from ..dims.notation import parse_dims
from ..findings.errors import ContractError

NAMED_BATCH_SIZE = 2  # not 1, which broadcasts, vanishes in `squeeze()` and fails in a training BatchNorm
_DEEPEST_STRUCTURE = 4
_MOST_ELEMENTS = 2**60
_WHOLE_NUMBER_INPUTS = ("_ids", "attention_mask")
_LIST_OF_ITEMS = "the list was passed as one argument; if it is a dataset, pass DataLoader(the_list, batch_size=2)"


class DimString(str):
    """Text that is surely a dim string."""


@dataclass(eq=False)
class Blank:
    """A tensor that the sample gives by its shape alone."""

    shape: tuple[int, ...]
    names: tuple[str | None, ...]
    dtype: torch.dtype
    device: torch.device
    dtype_is_guessed: bool


def with_shape(
    old: Blank | torch.Tensor, shape: tuple[int, ...], names: tuple[str | None, ...] | None = None
) -> Blank | torch.Tensor:
    if shape == old.shape:
        return old
    is_guessed = isinstance(old, Blank) and old.dtype_is_guessed
    return Blank(shape, names or (None,) * len(shape), old.dtype, old.device, is_guessed)


@dataclass
class Inputs:
    args: list[Any]
    kwargs: dict[str, Any]
    labels: list[str]  # the parameter that each of `values` goes to
    caveat: str = ""  # how the sample may have been misread, to be said if the run fails

    def values(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]

    def tensors(self) -> list[Blank | torch.Tensor]:
        found: list[Blank | torch.Tensor] = []
        _mapped(self.values(), found.append)
        return found

    def labelled_tensors(self) -> list[tuple[str, Blank | torch.Tensor]]:
        pairs = zip(self.labels, self.values(), strict=True)
        return [(label, tensor) for label, value in pairs for tensor in Inputs([value], {}, []).tensors()]

    def made(self, make: Callable[[Blank | torch.Tensor], Any], copy: Callable[[Any], Any] | None = None) -> "Inputs":
        """`copy` is for the arguments that are no tensors, such as a cache."""
        return Inputs(_mapped(self.args, make, copy), _mapped(self.kwargs, make, copy), self.labels)


def _mapped(value: Any, change: Callable[[Blank | torch.Tensor], Any], copy: Callable[[Any], Any] | None = None) -> Any:
    if isinstance(value, Blank | torch.Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(_mapped(item, change, copy) for item in value)
    if type(value) is dict:
        return {key: _mapped(item, change, copy) for key, item in value.items()}
    return copy(value) if copy else value


def tensors_within(value: object, depth: int = _DEEPEST_STRUCTURE) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        if not value.is_nested:
            yield value
    elif depth and isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_within(item, depth - 1)
    elif depth and dataclasses.is_dataclass(value):
        yield from tensors_within([getattr(value, field.name, None) for field in dataclasses.fields(value)], depth)


def check_model(model: object, function: str) -> nn.Module:
    if isinstance(model, type) and issubclass(model, nn.Module):
        raise ContractError(f"{function} needs a model, not its class; pass {model.__name__}(...)")
    if not isinstance(model, nn.Module):
        raise ContractError(f"{function} needs a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise ContractError(f"{function} cannot look inside a TorchScript module; pass the model that it was made from")
    return model


def is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_shape(value: object, kinds: tuple[type, ...]) -> bool:
    return isinstance(value, kinds) and bool(value) and all(map(is_whole, value))  # type: ignore[call-overload]


def check_dtype(dtype: object) -> None:
    if not isinstance(dtype, torch.dtype | None):
        raise ContractError(f"dtype must be a torch.dtype such as torch.long, not {dtype!r}")


def read_sample(model: nn.Module, sample: object, dtype: torch.dtype | None) -> Inputs:
    if isinstance(sample, tuple | list | Mapping) and not sample:
        raise ContractError("the sample is empty; pass a tensor or a shape such as (1, 3, 32, 32)")
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    if isinstance(sample, torch.Tensor | str) or _is_shape(sample, (tuple, list)):
        args = [tuple(sample) if isinstance(sample, list) else sample]
    elif isinstance(sample, tuple | list) and all(item is None or isinstance(item, numbers.Real) for item in sample):
        raise ContractError(f"a shape holds only ints, with a size such as 1 for the batch; got {sample!r}")
    elif isinstance(sample, Mapping):
        kwargs = dict(sample)
    elif isinstance(sample, tuple | list):
        args = list(sample) if isinstance(sample, tuple) else [sample]
    else:
        forms = "a tensor, a shape, a dim string, a tuple of arguments or a dict of keyword arguments"
        raise ContractError(f"a sample is a DataLoader, a Dataset, {forms}, not {type(sample).__name__}")

    labels = labels_of(model, args, kwargs)
    reader = _Reader(model, dtype)
    values = [reader.read(v, label, v is sample) for v, label in zip((*args, *kwargs.values()), labels, strict=True)]
    caveat = _LIST_OF_ITEMS if _is_list_of_items(sample) else ""
    return Inputs(values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True)), labels, caveat)


def _is_list_of_items(sample: object) -> bool:
    has_records = isinstance(sample, list) and all(isinstance(item, tuple | list | Mapping) for item in sample)
    return has_records and next(tensors_within(sample), None) is not None


def labels_of(model: nn.Module, args: list[Any], kwargs: dict[str, Any]) -> list[str]:
    if type(model).forward is nn.Module.forward and "forward" not in vars(model):
        raise ContractError(f"{type(model).__name__} has no forward to run")
    signature = inspect.signature(model.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise ContractError(f"the sample does not fit {type(model).__name__}.forward({takes}): {error}") from None
    named = [p.name for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [named[index] if index < len(named) else f"args[{index}]" for index in range(len(args))] + list(kwargs)


class _Reader:
    def __init__(self, model: nn.Module, dtype: torch.dtype | None) -> None:
        self.dtype = dtype
        self.declared = declared_inputs(model)
        tensors = [*model.parameters(), *model.buffers()]
        self.device = tensors[0].device if tensors else torch.get_default_device()
        inexact = (tensor.dtype for tensor in tensors if tensor.dtype.is_floating_point or tensor.dtype.is_complex)
        self.model_dtype = next(inexact, torch.get_default_dtype())

    def read(self, value: Any, label: str, is_whole_sample: bool = False) -> Any:
        names: tuple[str | None, ...] = ()
        if isinstance(value, str) and (is_whole_sample or _looks_like_dims(value)):
            value, names = _read_dim_string(value)
        if isinstance(value, torch.Tensor) and not value.is_nested:
            _check_sizes(tuple(value.shape), label, least=1 if is_whole_sample else 0)
        if _is_shape(value, (tuple,)):
            shape = tuple(map(int, value))
            _check_sizes(shape, label, least=1)
            dtype = self.dtype or self._declared_dtype(self.declared.get(label))
            guess = torch.long if label.endswith(_WHOLE_NUMBER_INPUTS) else self.model_dtype
            return Blank(shape, names or (None,) * len(shape), dtype or guess, self.device, dtype is None)
        if type(value) in (list, tuple):
            return type(value)(self.read(item, label) for item in value)
        return value

    def _declared_dtype(self, array: Array | None) -> torch.dtype | None:
        allowed = array.dtypes.of_torch if array and array.dtypes else frozenset()
        usual = (self.model_dtype, torch.float32, torch.long, torch.bool, torch.uint8, torch.complex64)
        return next((dtype for dtype in (*usual, *sorted(allowed, key=str)) if dtype in allowed), None)


def _looks_like_dims(text: str) -> bool:
    """Among several arguments, a str may also be a flag or a prompt."""
    return isinstance(text, DimString) or re.fullmatch(r"\s*\w+(=\d+)?(\s+(\w+=)?\d+)+\s*", text) is not None


def _check_sizes(shape: tuple[int, ...], label: str, least: int) -> None:
    if any(size < least for size in shape):
        raise ContractError(f"the sample's sizes must be at least 1, but {label} has the shape {as_tuple(shape)}")
    if math.prod(shape) > _MOST_ELEMENTS:
        raise ContractError(f"the shape {as_tuple(shape)} has more elements than torch can count")


def _read_dim_string(text: str) -> tuple[tuple[int, ...], tuple[str | None, ...]]:
    axes = parse_dims(text).axes
    if not axes:
        raise ContractError("the sample is empty; pass a dim string such as 'batch 3 32 32'")
    for position, axis in enumerate(axes):
        if axis.size is None and (position or axis.variadic or axis.name is None):
            advice = f"write {axis.name}=32, say" if axis.name and not axis.variadic else "write a number"
            raise ContractError(f"in the sample {text!r}, {axis.text!r} has no size, as only the batch may; {advice}")
    return tuple(NAMED_BATCH_SIZE if a.size is None else a.size for a in axes), tuple(axis.title for axis in axes)
