"""Tensors with a shape and no data. The one file that touches torch's private fake-tensor API."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence

import torch
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

# What torch raises when an operation needs values, or has no kernel for fakes.
NEEDS_VALUES = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
    fake_tensor.UnsupportedFakeTensorException,
)
_CPU = torch.device("cpu")


def fakes_paused() -> contextlib.AbstractContextManager[object]:
    """Inside, new tensors are real again."""
    return fake_tensor.unset_fake_temporarily()


def is_fake(value: object) -> bool:
    return isinstance(value, FakeTensor)


class _Mode(FakeTensorMode):
    def __deepcopy__(self, memo: object) -> "_Mode":
        """Copying a fake tensor would copy its mode too, whose raw references to storages would be freed twice."""
        return self


class _ValuelessMode(_Mode):
    def may_turn_const(self, t: torch.Tensor) -> bool:
        """torch computes with one-element constants for real, however large the result, and even if that traps."""
        return False


class Fakes:
    """A family of fake tensors that can be computed with each other. `with_constants`: `tensor(3).item()` works."""

    def __init__(self, with_constants: bool = True) -> None:
        mode = _Mode if with_constants else _ValuelessMode
        # Without the second flag, an operation that has no fake kernel would run on real zeros of any size.
        self._mode = mode(allow_non_fake_inputs=True, allow_fallback_kernels=False)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Inside, new tensors are fake too."""
        log = logging.getLogger(fake_tensor.__name__)  # logs a traceback for every operation that it refuses
        thread = threading.get_ident()

        def is_another_threads(record: logging.LogRecord) -> bool:
            return threading.get_ident() != thread

        log.addFilter(is_another_threads)
        try:
            with self._mode:
                yield
        finally:
            log.removeFilter(is_another_threads)

    def empty(self, shape: Sequence[int], dtype: torch.dtype, device: torch.device | str = "cpu") -> torch.Tensor:
        with self._mode:
            return torch.empty(tuple(shape), dtype=dtype, device=device)

    def like(self, tensor: torch.Tensor) -> torch.Tensor:
        """A fake of the same shape, strides, dtype and device, with no history."""
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) or is_fake(tensor)
        if not is_plain or tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
            return self._mode.from_tensor(tensor.detach())
        return self.strided(tensor.shape, tensor.stride(), tensor.dtype, tensor.device)

    def strided(
        self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: torch.device = _CPU
    ) -> torch.Tensor:
        with fakes_paused():  # several times faster than going through the mode
            meta = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        return FakeTensor(self._mode, meta, device)

    def parameter_like(self, tensor: torch.Tensor) -> torch.Tensor:
        """`nn.Parameter(tensor)`, several times faster."""
        if tensor.layout is not torch.strided:
            return torch.nn.Parameter(tensor.detach(), requires_grad=False)
        fake = self.strided(tensor.shape, tensor.stride(), tensor.dtype)
        vars(fake)["_is_param"] = True
        return fake

    def weight_like(self, tensor: torch.Tensor) -> torch.Tensor:
        """A fake on the CPU, which is a Parameter if the tensor is one."""
        fake = self.strided(tensor.shape, tensor.stride(), tensor.dtype)
        vars(fake)["_is_param"] = isinstance(tensor, torch.nn.Parameter)
        return fake
