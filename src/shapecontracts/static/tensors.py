"""Runs torch's and einops' operations on fake tensors, and notes what they refuse."""

import ast
import importlib
import importlib.util
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..diagnose.refusals import UNEXPLAINED, attached_finding
from ..diagnose.reporting import finding_of
from ..findings.source import text_of
from ..rules.facts import ELEMENTWISE
from ..rules.operation import UNTOLD, Diagnosis
from . import allowed
from .names import Names, torch_object
from .state import STEPS_PER_OPERATION
from .values import LONGEST_SEQUENCE, NUMBER, UNKNOWN, External, Unknown, leaves

PLAIN = (int, float, complex, str, type(None), type(...), range, Tensor, torch.dtype, torch.device, torch.memory_format)
NO_BEARING_ON_SHAPES = frozenset(
    "device requires_grad generator pin_memory non_blocking memory_format inplace training eps p dropout dropout_p "
    "momentum negative_slope label_smoothing ignore_index align_corners "
    "is_causal scale value min max padding_idx".split()
)
_TAKE_ANY_NUMBER = ELEMENTWISE | frozenset("clamp clip dropout leaky_relu full_like fill softplus nan_to_num".split())
# Failures without a rule count only where fake kernels are known to refuse just what real ones do.
_TRUSTED = frozenset(
    "expand expand_as repeat view_as reshape_as unflatten split narrow getitem setitem gather select pixel_shuffle "
    "index_select topk outer t".split()
)
_LEGACY_TYPES = {
    "Tensor": torch.float32,
    "FloatTensor": torch.float32,
    "LongTensor": torch.int64,
    "BoolTensor": torch.bool,
}
_MOVES = ("to", "type", "cuda", "cpu", "pin_memory", "requires_grad_")
_EINOPS = ("rearrange", "reduce", "repeat", "einsum")


class Tensors(Names):
    def operate(self, name: str, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Call an allowed function, if its arguments are known well enough."""
        self.spend(STEPS_PER_OPERATION)
        if isinstance(kwargs.get("dtype"), Unknown | External):
            self.relax_dtypes()
        kwargs = {
            k: v
            for k, v in kwargs.items()
            if k != "device" and not (isinstance(v, Unknown | External) and k in (*NO_BEARING_ON_SHAPES, "dtype"))
        }
        if name.removesuffix("_") in _TAKE_ANY_NUMBER and any(value is NUMBER for value in args):
            if not all(value.is_floating_point() for value in args if isinstance(value, Tensor)):
                self.relax_dtypes()
            args = [1 if value is NUMBER else value for value in args]
        if name.removeprefix("new_") in allowed.FACTORIES or (name == "arange" and len(args) == 1):
            args = self._with_unknown_sizes(name, args)
        if not all(isinstance(leaf, PLAIN) for leaf in leaves([args, kwargs])) or self._is_too_large(
            name, args, kwargs
        ):
            if name.endswith("_") and name.startswith(("squeeze", "unsqueeze", "resize", "t_", "transpose")):
                self.spoil(args[0])
            return self.lose(f"an argument of {name} is unknown")
        if name.startswith("squeeze") and self.probe.sizes and not _squeezes_alike(args, kwargs):
            return self.lose("what squeeze drops depends on a free size")
        before = args[0].shape if args and isinstance(args[0], Tensor) else None
        result = self.attempt(name, lambda: function(*args, **kwargs))
        if before is not None and args[0].shape != before and self.region is not None:
            self.spoil(args[0])
        return result

    def attempt(self, name: str, run: Callable[[], Any]) -> Any:
        scene, depth = self.watcher.scene, len(self.watcher.calls)
        self.watcher.diagnosis = None
        try:
            result = run()
        except Exception as error:
            del self.watcher.calls[depth:]
            finding, diagnosis = attached_finding(error), self.watcher.diagnosis
            diagnosis = diagnosis or (finding and Diagnosis(finding.rule, finding.message))
            is_einops = type(error).__name__ == "EinopsError"
            if finding is None and (is_einops or isinstance(error, ValueError | AssertionError)):
                case = scene.refused_in(error, self.site())
                diagnosis = case.diagnosis() if case else None
                finding = diagnosis and finding_of(diagnosis, self.site())
            if finding is None or diagnosis is None or not self._counts(diagnosis, name):
                return self.lose(f"{name} cannot be run on fake tensors ({type(error).__name__})")
            self.fail(finding, diagnosis.clash)
            return UNKNOWN
        self.frame.progress.operations += 1
        return result

    def _counts(self, diagnosis: Diagnosis, name: str) -> bool:
        """Whether a real run would surely fail too."""
        conditions = {
            "norm-batch": not self.has_changed_training and self.training is None,
            "dtype": self.watcher.on_fakes,
            "view-strides": diagnosis.clash != UNTOLD,
            UNEXPLAINED: name in _TRUSTED,
        }
        return conditions.get(diagnosis.rule, True)

    def _with_unknown_sizes(self, name: str, args: list[Any]) -> list[Any]:
        """`torch.randn(batch, 3, 32, 32)` still has three known sizes. A lone argument may be a whole shape."""
        are_sizes = name.removeprefix("new_") not in ("full", "randint") and len(args) > 1 + name.startswith("new_")

        def size(value: Any) -> Any:
            return self.fresh_size() if isinstance(value, Unknown) else value

        if name.endswith(("full", "randint")):  # their other arguments are values
            has_shape = any(type(value) in (tuple, list, torch.Size) for value in args)
            args = [
                1 + index if has_shape and isinstance(value, Unknown) else value for index, value in enumerate(args)
            ]
        return [
            tuple(map(size, v)) if type(v) in (tuple, list) else size(v) if are_sizes or v is NUMBER else v
            for v in args
        ]

    def _is_too_large(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> bool:
        """Fakes hold no data, but each piece of a split is an object, and a range is read item by item."""
        if any(isinstance(leaf, range) and leaf[LONGEST_SEQUENCE:] for leaf in leaves([args, kwargs])):
            return True
        if name not in ("unbind", "split", "chunk") or not args or not isinstance(args[0], Tensor):
            return False
        sizes = args[1] if len(args) > 1 else next((v for k, v in kwargs.items() if k != "dim"), None)
        dim = kwargs.get("dim", args[1 if name == "unbind" else 2] if len(args) > (1 if name == "unbind" else 2) else 0)
        length = args[0].shape[dim] if type(dim) is int and -args[0].dim() <= dim < args[0].dim() else 0
        pieces = (
            length
            if name == "unbind"
            else 0
            if type(sizes) is not int
            else min(sizes, length)
            if name == "chunk"
            else length // max(sizes, 1)
        )
        self.spend(min(pieces, LONGEST_SEQUENCE))
        return bool(pieces > LONGEST_SEQUENCE)

    def call_torch(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """None if the name is nothing that we run."""
        function, last = torch_object(name), name.rpartition(".")[2]
        if function is torch.device:
            return torch.device("cpu")
        if function is nn.Parameter:
            return (
                nn.Parameter(args[0].detach(), args[0].is_floating_point())
                if args and isinstance(args[0], Tensor)
                else UNKNOWN
            )
        if name == f"torch.{last}" and last in _LEGACY_TYPES:
            function = torch.empty if args and all(type(value) is int for value in args) else torch.tensor
            return self.operate(function.__name__, function, args, {"dtype": _LEGACY_TYPES[last]})
        if name.startswith("torch.nn.init."):
            return args[0] if args else UNKNOWN
        if allowed.is_function(function):
            return self.operate(last, function, args, kwargs)
        if name == f"einops.{last}" and last in _EINOPS and importlib.util.find_spec("einops"):
            return self.operate(last, getattr(importlib.import_module("einops"), last), args, kwargs)
        return None

    def call_tensor_method(self, tensor: Tensor, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name in _MOVES:
            return self._moved(tensor, name, [*args, *(value for key, value in kwargs.items() if key != "device")])
        if name == "item":
            return NUMBER
        if (stub := self.stub_for(f"torch.{name}")) is not None:
            return self.call(stub, [tensor, *args], kwargs)
        if not allowed.is_method(name) or not hasattr(Tensor, name):
            return UNKNOWN
        return self.operate(name, getattr(Tensor, name), [tensor, *args], kwargs)

    def _moved(self, tensor: Tensor, name: str, options: list[Any]) -> Any:
        """Every tensor stays on the CPU, so devices aren't checked."""
        if name == "type" and not options:
            return UNKNOWN
        dtypes = [o.dtype if isinstance(o, Tensor) else o for o in options if isinstance(o, Tensor | torch.dtype)]
        node = self.frame.node
        is_device = isinstance(node, ast.Call) and all("dev" in text_of(argument) for argument in node.args)
        if (name == "type" and not dtypes) or (
            any(isinstance(o, Unknown | External) for o in options) and not is_device
        ):
            self.relax_dtypes()
        return tensor.to(dtypes[0]) if dtypes else tensor

    def index_tensor(self, tensor: Tensor, index: Any, assigned: list[Any]) -> Any:
        parts = [0 if part is NUMBER else part for part in (index if type(index) is tuple else [index])]
        masks = [part for part in parts if isinstance(part, Tensor) and part.dtype is torch.bool]
        if masks:
            return UNKNOWN if assigned else self._masked(tensor, parts, masks[0])
        if any(isinstance(part, Tensor) and part.is_floating_point() for part in parts):
            return self.lose("an index has a dtype that we have only guessed")
        index = tuple(parts) if type(index) is tuple else parts[0]
        if assigned:
            return self.operate(
                "setitem", operator.setitem, [tensor, index, 0 if assigned[0] is NUMBER else assigned[0]], {}
            )
        result = self.operate("getitem", operator.getitem, [tensor, index], {})
        from_start = [part.stop for part in parts if type(part) is slice and part.start is None and part.step is None]
        free = [stop for stop in from_start if type(stop) is int and stop in self.probe.sizes.values()]
        if isinstance(result, Tensor) and any(stop not in result.shape for stop in free):
            return self.lose("a slice is cut short for the sizes tried")  # they may be in another order than is meant
        return result

    def _masked(self, tensor: Tensor, parts: list[Any], mask: Tensor) -> Any:
        """How many elements a mask picks depends on its values."""
        start = next(position for position, part in enumerate(parts) if part is mask)
        if not all(
            part is mask or (type(part) is slice and part.start is part.stop is part.step is None) for part in parts
        ):
            return self.lose("a mask is mixed with other indices")
        if tensor.shape[start : start + mask.dim()] != mask.shape:
            self.attempt("getitem", lambda: tensor[mask] if len(parts) == 1 else tensor[tuple(parts)])
            return UNKNOWN
        shape = (*tensor.shape[:start], self.fresh_size(), *tensor.shape[start + mask.dim() :])
        return self.attempt("getitem", lambda: tensor.new_empty(shape))


def _squeezes_alike(args: list[Any], kwargs: dict[str, Any]) -> bool:
    """Whether `squeeze` drops the same axes for all sizes, and not just for those of this probe."""
    tensor, dim = args[0], kwargs.get("dim", args[1] if len(args) > 1 else None)
    if dim is None:
        return all(size == 1 for size in tensor.shape[1:])
    return all(not -tensor.dim() <= axis < tensor.dim() or tensor.shape[axis] == 1 for axis in leaves(dim))
