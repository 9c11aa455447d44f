"""Works out the positions that a run on fakes looks up, as fake kernels let an index out of range pass."""

import contextlib
import math
from typing import Any

import torch
from torch import Tensor

from ...diagnose.arguments import converted
from ...diagnose.modes import no_modes
from ...diagnose.operations import Op
from ...rules.fakes import fakes_paused
from ..kernels import RealKernels

_MOST_ELEMENTS = 2**20
_SURE_FACTORIES = frozenset({"arange", "ones", "zeros", "full", "tensor"})
_UNPOOLED_SIDES = {"max_unpool1d": 1, "max_unpool2d": 2, "max_unpool3d": 3}
_LOOKUPS = {"embedding": (1, 0), "getitem": (0, 1)}  # where the table and the index are among the arguments


class Indices:
    """The values of those whole-number tensors that follow from sizes alone, such as `arange(x.size(1))`."""

    def __init__(self, least_size: int = 0) -> None:
        self._least_size = least_size  # a smaller table counts as one of this size
        self._known: dict[int, tuple[Tensor, Tensor]] = {}  # the fake is kept, so that its id stays its own

    def assume(self, fake: Tensor, value: Tensor | int) -> None:
        if _is_followed(fake):
            with fakes_paused(), no_modes():
                if isinstance(value, int):
                    self._known[id(fake)] = fake, torch.full(fake.shape, value, dtype=fake.dtype, device="cpu")
                elif not value.is_meta:
                    self._known[id(fake)] = fake, value.to("cpu", copy=True)

    def may_overrun_unseen(self, op: Op, args: tuple[Any, ...]) -> bool:
        """Indices that are not known, and more of them in a row than an embedding has positions."""
        if op.name != "embedding" or len(args) < 2 or id(args[0]) in self._known or not _is_followed(args[0]):
            return False
        return bool(max(args[0].shape, default=0) > len(args[1]))

    def overruns(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if op.name in ("index_select", "gather"):
            named = dict(zip(("input", "dim", "index"), args, strict=False)) | kwargs
            lookups = [(named["input"].size(named["dim"]), named["index"])] if named["input"].dim() else []
        elif op.name in _LOOKUPS and len(args) > 1:
            table, index = (args[at] for at in _LOOKUPS[op.name])
            keys = index if isinstance(index, tuple) else (index,)
            has_key_for_each_axis = all(isinstance(key, int | slice) or self._is_index(key) for key in keys)
            lookups = list(zip(table.shape, keys, strict=False)) if has_key_for_each_axis else []
        else:
            return False
        with fakes_paused(), no_modes():
            known = [(max(size, self._least_size), self._real(key)) for size, key in lookups if self._is_index(key)]
            return any(bool((key >= size).any()) for size, key in known)

    def follow(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        writes = op.in_place or op.name == "setitem"
        target = args[0] if writes and args else result
        if not isinstance(target, Tensor) or not _is_followed(target) or (writes and id(target) not in self._known):
            return
        has_no_source = not any(isinstance(value, Tensor) for value in (*args, *kwargs.values()))
        if has_no_source and op.name not in _SURE_FACTORIES:
            return
        with fakes_paused(), no_modes(), RealKernels().active():
            with contextlib.suppress(Exception):  # an operand is not known, or the stand-ins for the inputs don't fit
                value = self._replayed(op, func, args, kwargs)
                if not writes:
                    self._known[id(result)] = result, value
                return
            if writes:
                self._known.clear()  # any of them may be a view of it

    def _replayed(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op.name.endswith("_as"):  # the other's values don't matter
            other = torch.empty((), dtype=args[1].dtype, device="cpu").expand(args[1].shape)
            return func(self._real(args[0]), other)
        args, kwargs = converted(self._real, args, kwargs)
        return func(*args, **kwargs)

    def _is_index(self, key: object) -> bool:
        return id(key) in self._known and self._known[id(key)][1].dtype in (torch.int32, torch.int64)

    def _real(self, value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return self._known[id(value)][1] if isinstance(value, Tensor) else value


def lists_a_missing_position(op: Op, args: tuple[Any, ...]) -> bool:
    """As `x[:, [0, 9]]` does, of a shorter axis."""
    if op.name not in ("getitem", "setitem") or len(args) < 2:
        return False
    keys = args[1] if isinstance(args[1], tuple) else (args[1],)
    widths = list(map(_axes_taken_by, keys))
    dim = 0
    for key, width in zip(keys, widths, strict=True):
        if isinstance(key, list | tuple | range) and dim < args[0].dim():
            size = args[0].shape[dim]
            if any(type(position) is int and not -size <= position < size for position in key):
                return True
        dim += max(0, args[0].dim() - sum(widths)) if key is Ellipsis else width
    return False


def _axes_taken_by(key: object) -> int:
    if key is None or key is Ellipsis or isinstance(key, bool):
        return 0
    return key.dim() if isinstance(key, Tensor) and key.dtype is torch.bool else 1


class Unpooling:
    """A pool's indices count through its input, and so may lie beyond a smaller map that they are put back into."""

    def __init__(self) -> None:
        self._sources: dict[int, tuple[Tensor, torch.Size]] = {}

    def follow(self, op: Op, args: tuple[Any, ...], result: Any) -> None:
        if "max_pool" in op.name and args and isinstance(result, tuple):
            self._sources[id(result[1])] = result[1], args[0].shape

    def overruns(self, op: Op, args: tuple[Any, ...], result: Any) -> bool:
        if op.name not in _UNPOOLED_SIDES or len(args) < 2 or id(args[1]) not in self._sources:
            return False
        _, source = self._sources[id(args[1])]
        count = _UNPOOLED_SIDES[op.name]
        highest = 0
        for before, after in zip(source[-count:], result.shape[-count:], strict=True):
            highest = highest * before + min(before, after) - 1
        return highest >= math.prod(result.shape[-count:])


def _is_followed(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex()) and tensor.numel() <= _MOST_ELEMENTS
