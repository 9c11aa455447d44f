"""Finds who answers for one of Python's or torch's own objects."""

import functools
from typing import Any

from torch import Tensor, nn

from ..building import CONTAINERS
from .base import Adapter, Value
from .containers import Dict, List, Sequence, Shape, ShapeOf
from .instances import StandIn
from .layers import Container, Layer
from .plain import Constant, String
from .tensors import TensorValue

_ADAPTERS: list[tuple[Any, type[Adapter]]] = [
    (Tensor, TensorValue),
    (CONTAINERS, Container),
    (nn.Module, Layer),
    (Shape, ShapeOf),
    (list, List),
    (dict, Dict),
    (str, String),
    ((tuple, range, frozenset), Sequence),
]


def answering(value: Any) -> Value:
    if isinstance(value, Value):
        return value
    if isinstance(value, StandIn):
        return value._sc_instance
    cls: type = type(value)
    return _adapter_for(cls)(value)


@functools.lru_cache(maxsize=256)
def _adapter_for(cls: type) -> type[Adapter]:
    return next((adapter for kind, adapter in _ADAPTERS if issubclass(cls, kind)), Constant)
