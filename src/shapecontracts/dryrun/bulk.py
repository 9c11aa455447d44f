"""Spares a run the copying of large data that it can reach and doesn't use, such as a trainer's dataset."""

import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_LARGEST_COPIED = 2**23  # bytes
_LARGEST_WRITTEN_TO = 2**30


class Bulk:
    def __init__(self, lends_arrays: bool) -> None:
        self._largest_array = _LARGEST_COPIED if lends_arrays else _LARGEST_WRITTEN_TO
        self.unfilled: dict[int, tuple[Tensor, Tensor]] = {}
        self._lent: list[Any] = []

    def tensor(self, original: Tensor) -> Tensor:
        """Memory that is never written to takes no room, so a large copy waits for `fill`."""
        is_plain = type(original) is Tensor and original.layout is torch.strided and original.is_cpu
        if not is_plain or original.is_nested or original.is_quantized or original.nbytes <= _LARGEST_COPIED:
            return original.detach().clone()
        twin = torch.empty_like(original)
        self.unfilled[id(twin)] = twin, original
        return twin

    def fill(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if pair := self.unfilled.pop(id(tensor), None):
                tensor.data.copy_(pair[1].detach())

    def array(self, original: Any) -> Any:
        """A large one is lent read-only."""
        if original.nbytes <= self._largest_array:
            return original.copy(order="K")
        view = original.view()
        view.flags.writeable = False
        self._lent.append(view)
        return view

    def has_refused_a_write(self, error: Exception | None) -> bool:
        """numpy has no class of error for this."""
        return bool(self._lent) and isinstance(error, ValueError) and "read-only" in str(error)

    def is_lent(self, tensor: Tensor) -> bool:
        """torch takes no notice that an array is read-only."""
        if not self._lent or not tensor.is_cpu:
            return False
        numpy = sys.modules["numpy"]
        bounds = getattr(numpy.lib, "array_utils", numpy).byte_bounds  # moved in numpy 2
        return any(low <= tensor.data_ptr() < high for low, high in map(bounds, self._lent))
