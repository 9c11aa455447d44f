"""Reads the range of ids and class targets ahead of their operation. On a GPU the error comes later, and tells less."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from ..contracts.tracing import is_captured, is_jit_tracing
from ..rules.facts import CLASS_LOSSES
from .modes import no_dispatch_modes, no_modes
from .operations import Op
from .reporting import Case
from .watcher import Watcher

_TAKE_INDICES = frozenset({"embedding", *CLASS_LOSSES})


class RangeWatcher(Watcher):
    def operate(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        case = self._out_of_range(op, func, args, kwargs) if op.name in _TAKE_INDICES else None
        if case is None:
            return func(*args, **kwargs)
        try:
            _wait_for(result := func(*args, **kwargs))
        except (RuntimeError, IndexError) as error:
            with contextlib.suppress(Exception), no_modes():  # no fault of ours may hide the user's error
                self.give_error(error, case)
            raise
        self.suspicions.warn_once(case)  # some devices go on with garbage
        return result

    def _out_of_range(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Case | None:
        with contextlib.suppress(Exception), no_modes():  # wrong arguments are torch's to refuse
            if _is_out_of_range(op.name, args, kwargs):
                case = self.scene.refused_operation(op, func, args, kwargs, self.locate())
                return self.scene.in_users_terms(case, self.locate)
        return None


def _is_out_of_range(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if name == "embedding":
        indices, indexed, axis = args[0], args[1], 0
    else:
        indexed, indices = args[:2]
        axis = 1 if indexed.dim() > 1 else 0  # of the classes
    if not _can_be_read(indices):
        return False
    count = indexed.shape[axis]
    with no_dispatch_modes():
        if "ignore_index" in kwargs:
            indices = indices.masked_fill(indices == kwargs["ignore_index"], 0)
        lowest, highest = torch.stack(indices.aminmax()).tolist()
    return bool(lowest < 0 or highest >= count)


def _can_be_read(indices: Tensor) -> bool:
    if type(indices) is not Tensor or is_captured() or is_jit_tracing():
        return False
    if indices.is_floating_point() or indices.is_meta or not indices.numel():
        return False
    forbids_waiting = indices.is_cuda and (torch.cuda.is_current_stream_capturing() or torch.cuda.get_sync_debug_mode())
    return not forbids_waiting


def _wait_for(result: Tensor) -> None:
    """So that the device's error is raised at the line that has caused it."""
    if not result.is_cpu:
        torch.accelerator.synchronize(result.device)
