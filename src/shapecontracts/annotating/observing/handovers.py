"""Notes which functions were handed the very same tensor, so that they can call its axes by the same names."""

import contextlib
import weakref
from typing import NamedTuple

from torch import Tensor

from ..rows import FunctionId, Path

_MOST_PAIRS = 20_000


class Holder(NamedTuple):
    function: FunctionId
    path: Path
    rank: int


class Handovers:
    def __init__(self) -> None:
        self.pairs: dict[tuple[Holder, Holder], None] = {}  # the earlier one first
        # On the storage, as torch won't swap a tensor that has a weak reference.
        self._last: weakref.WeakKeyDictionary[object, tuple[Holder, object]] = weakref.WeakKeyDictionary()

    def note(self, function: FunctionId, tensors: list[tuple[Path, Tensor]]) -> None:
        for path, tensor in tensors:
            with contextlib.suppress(RuntimeError):  # it is sparse, or under vmap
                storage, layout = tensor.untyped_storage(), (tensor.shape, tensor.stride())
                holder = Holder(function, path, tensor.dim())
                earlier, its_layout = self._last.get(storage, (holder, None))
                if its_layout == layout and earlier.function != function and len(self.pairs) < _MOST_PAIRS:
                    self.pairs[earlier, holder] = None
                self._last[storage] = holder, layout
