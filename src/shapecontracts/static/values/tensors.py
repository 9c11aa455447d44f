"""Fake tensors, and the devices that they might be on."""

import operator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import allowed, kernels
from ..marks import ANY_DTYPE, DTYPE_MARKS, LAID_OUT, blank, has_sure_dtype, marked, marks_of, set_terms, sizes_of
from ..sizes.size import MEASURED, Size, is_whole, term_of
from ..sizes.terms import product
from .base import LONGEST_SEQUENCE, Args, Kwargs, Value, dotted_of
from .containers import Shape, shape_of
from .draws import draws_of, forget_draws, hold_draws, one_of
from .plain import Native, python_operator
from .series import Series
from .unknown import Integer, Number, Text, Unknown, is_number

if TYPE_CHECKING:
    from ..run import Run

_VIEWS = frozenset("T mT H mH real imag".split())
_CHANGE_SHAPE = frozenset("squeeze_ unsqueeze_ t_ transpose_ swapaxes_ swapdims_".split())
_FEW_ROWS = 4
_ANY_DEVICE = "the device is only known at run time"
_DTYPES_OF_CLASSES = {
    "torch.Tensor": torch.float32,
    "builtins.float": torch.float64,
    "builtins.int": torch.int64,
    "builtins.bool": torch.bool,
}
LEGACY_TYPES = {
    f"{prefix}Tensor": dtype
    for prefix, dtype in {
        "Float": torch.float32,
        "Double": torch.float64,
        "Half": torch.float16,
        "Long": torch.int64,
        "Int": torch.int32,
        "Short": torch.int16,
        "Byte": torch.uint8,
        "Bool": torch.bool,
    }.items()
}


class Device(Value):
    """Any device. Every fake tensor stays on the CPU, so devices aren't checked."""

    title = "a device"

    def for_torch(self) -> str:
        return "cpu"

    def other_attribute(self, run: "Run", name: str) -> Any:
        return self if name in ("type", "index") else run.harmless(_ANY_DEVICE)

    def truth(self, run: "Run") -> Any:
        return run.unknown(_ANY_DEVICE)


def is_device(value: Any) -> bool:
    is_named = isinstance(value, str) and value.partition(":")[0] in ("cpu", "cuda", "mps", "xpu")
    return is_named or isinstance(value, Device)


def dtype_named(value: Any) -> torch.dtype | None:
    """From `torch.long`, a tensor, `torch.LongTensor` or "torch.LongTensor"."""
    if isinstance(value, Tensor):
        return None if ANY_DTYPE in marks_of(value) else value.dtype
    if isinstance(value, torch.dtype):
        return value
    name = value if isinstance(value, str) else dotted_of(value)
    return _DTYPES_OF_CLASSES.get(name) or LEGACY_TYPES.get(name.rpartition(".")[2])


class TensorValue(Native):
    title = "a tensor"
    value: Tensor

    def get_shape(self, run: "Run") -> Shape:
        return Shape(sizes_of(self.value))

    def get_ndim(self, run: "Run") -> Any:
        return shape_of([self.value.dim()])[0]

    def get_dtype(self, run: "Run") -> Any:
        if has_sure_dtype(self.value):
            return self.value.dtype
        dtype = run.unknown("the dtype is a guess")
        dtype.may_guard = True
        return dtype

    def get_device(self, run: "Run") -> Device:
        return run.device

    def get_data(self, run: "Run") -> Tensor:
        return self.value

    get_grad = get_data

    def other_attribute(self, run: "Run", name: str) -> Any:
        tensor = self.value
        if name in _VIEWS:
            return kernels.attempt(run, name, lambda: getattr(tensor, name), [tensor])
        if callable(getattr(Tensor, name, None)):
            return TensorMethod(tensor, name)
        return run.unknown(f"`{name}` of a tensor is only known at run time")

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        if name == "data":
            run.watcher.floats_are_open |= isinstance(value, Tensor) and value.dtype != self.value.dtype
            self._become(run, value)

    def _become(self, run: "Run", other: Any) -> Any:
        """A change of shape in place."""
        if not isinstance(other, Tensor) or other.shape != self.value.shape:
            run.heap.replace(self.value, other if isinstance(other, Tensor | Unknown) else run.at_run_time([other]))
            if (layer := vars(self.value).get("_sc_layer")) is not None:
                run.spoil(layer(), "its weight is replaced")
        return other

    def call_size(self, run: "Run", dim: Any = None) -> Any:
        if dim is None:
            return self.get_shape(run)
        if is_whole(dim) and not -self.value.dim() <= dim < self.value.dim():
            return kernels.operate(run, "size", Tensor.size, [self.value, dim], {})
        return run.item(self.get_shape(run), dim)

    def call_dim(self, run: "Run") -> Any:
        return self.get_ndim(run)

    def call_numel(self, run: "Run") -> Any:
        return Size.of(product(map(term_of, sizes_of(self.value))), MEASURED)

    call_ndimension, call_nelement = call_dim, call_numel

    def call_item(self, run: "Run") -> Unknown:
        if draws := draws_of(self.value):
            return one_of(run, draws)
        return run.number("it depends on the data")

    def call_tolist(self, run: "Run") -> Any:
        item: Any = self.call_item(run)
        for size in reversed(sizes_of(self.value)):
            item = run.series(item, size, may_be_empty=False)
        return item

    def call_numpy(self, run: "Run", force: Any = False) -> Any:
        from .arrays import Array  # it holds a tensor itself

        return Array(self.value)

    def call_backward(self, run: "Run", *args: Any, **kwargs: Any) -> None:
        run.backward_passes += 1
        if not run.doubt and not marks_of(self.value) - DTYPE_MARKS:
            run.log.trained_after = run.operations
        if not args and kwargs.get("gradient") is None:
            kernels.expect_scalar(run, self.value)

    def call_is_floating_point(self, run: "Run") -> Any:
        return self.get_dtype(run) if ANY_DTYPE in marks_of(self.value) else self.value.is_floating_point()

    def call_to(self, run: "Run", *args: Any, **kwargs: Any) -> Tensor:
        options = [*args, *(kwargs[key] for key in ("dtype", "other") if key in kwargs)]
        dtypes = [dtype for option in options if (dtype := dtype_named(option))]
        tensor = self.value
        if dtypes and (dtypes[0] != tensor.dtype or not has_sure_dtype(tensor)):
            tensor = kernels.attempt(run, "to", lambda: self.value.to(dtypes[0], copy=True), [tensor])
        elif not dtypes and any(_may_be_a_dtype(option) for option in options):
            tensor = kernels.with_open_dtype(run, tensor)
        return kernels.also_marked(run, tensor, LAID_OUT) if "memory_format" in kwargs else tensor

    def call_type(self, run: "Run", dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if dtype is None:
            return run.unknown(_ANY_DEVICE, Text)
        return self.call_to(run, dtype) if dtype_named(dtype) else kernels.with_open_dtype(run, self.value)

    def call_type_as(self, run: "Run", other: Any) -> Any:
        return self.call_type(run, other)

    def call_cuda(self, run: "Run", *args: Any, **kwargs: Any) -> Tensor:
        return self.call_to(run, **{key: value for key, value in kwargs.items() if key == "memory_format"})

    call_cpu = call_pin_memory = call_requires_grad_ = call_share_memory_ = call_detach_ = call_cuda

    def call_new(self, run: "Run", *args: Any, **kwargs: Any) -> Any:
        made = run.call(run.external("torch.FloatTensor"), list(args))
        return run.call_method(made, "type_as", self.value)

    def call_new_tensor(self, run: "Run", data: Any, **kwargs: Any) -> Any:
        made = run.call(run.external("torch.tensor"), [data], kwargs)
        return made if "dtype" in kwargs else run.call_method(made, "type_as", self.value)

    def call_resize_(self, run: "Run", *sizes: Any) -> Any:
        return self._become(run, kernels.operate(run, "new_empty", Tensor.new_empty, [self.value, *sizes], {}))

    def call_resize_as_(self, run: "Run", other: Any) -> Any:
        return self.call_resize_(run, run.attribute(other, "shape"))

    def call_set_(self, run: "Run", *args: Any) -> Any:
        return self._become(run, args[0] if len(args) == 1 else run.lose("`set_` is not followed"))

    def item(self, run: "Run", index: Any) -> Any:
        return _indexed(run, self.value, index, [])

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        value = kernels.concrete(run, value)
        forget_draws(self.value)
        _indexed(run, self.value, index, [value if isinstance(value, Tensor) else 0])

    def iterate(self, run: "Run") -> Any:
        tensor = self.value
        if not tensor.dim():
            return run.iterate(run.unknown("it has no rows"))
        if not len(tensor):
            return []
        if tensor.dim() == 1 and len(tensor) <= _FEW_ROWS:  # each may be another number
            return [self.item(run, index) for index in range(len(tensor))]
        if tensor.dim() == 1 and draws_of(tensor):
            return Series(lambda _: self.item(run, run.unknown("it counts the rounds of a loop", Integer)), len(tensor))
        row = self.item(run, 0)
        return [row] * len(tensor) if len(tensor) <= LONGEST_SEQUENCE else run.series(row, len(tensor), False)

    def length(self, run: "Run") -> Any:
        return self.call_size(run, 0) if self.value.dim() else super().length(run)

    def truth(self, run: "Run") -> Any:
        return run.unknown("it depends on the data")

    def operate(self, run: "Run", name: str, operands: Args) -> Any:
        if any(operand is None or isinstance(operand, list | tuple | str) for operand in operands):
            return NotImplemented
        result = kernels.operate(run, name, python_operator(name), operands, {})
        keep_number(run, result, name, operands)
        return result


def _may_be_a_dtype(value: Any) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, Value) and not isinstance(value, Device | Number | Text))


def is_index(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.dim() and value.dtype in (torch.int64, torch.int32)


def as_number(run: "Run", value: Any) -> Any:
    """A tensor that holds one whole number, as that number. So `data[i : i + 8]` has a length."""
    tensor = value.for_torch() if isinstance(value, Value) else value
    if not is_index(tensor):
        return value
    if "_sc_number" not in vars(tensor):
        vars(tensor)["_sc_number"] = TensorValue(tensor).call_item(run)
    return run.current(vars(tensor)["_sc_number"])


def keep_number(run: "Run", result: Any, name: str, operands: Args) -> None:
    """Arithmetic on such tensors is also done on their numbers."""
    if is_index(result) and all(map(is_number, numbers := [as_number(run, operand) for operand in operands])):
        vars(result)["_sc_number"] = run.operate(name, numbers)


class TensorMethod(Value):
    title = "a method"
    takes_hidden = True

    def __init__(self, tensor: Tensor, name: str) -> None:
        self.tensor, self.name = tensor, name

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        tensor, name = run.current(self.tensor), self.name
        if (stub := run.external(f"torch.{name}").stub(run)) is not None:
            return run.call(stub, [tensor, *args], kwargs)
        if name.endswith("_"):
            forget_draws(self.tensor)
        if name in _CHANGE_SHAPE:
            return TensorValue(self.tensor)._become(run, run.call_method(tensor, name[:-1], *args, **kwargs))
        if allowed.is_method(name):
            result = kernels.operate(run, name, getattr(Tensor, name), [tensor, *args], kwargs)
            is_laid_out = "memory_format" in kwargs and isinstance(result, Tensor)
            return kernels.also_marked(run, result, LAID_OUT) if is_laid_out else result
        if name.startswith(("resize", "as_strided")):
            run.spoil(tensor, f"`{name}` is not followed")
        return tensor if name.endswith("_") else run.unknown(f"`{name}` of a tensor is not followed")


def _indexed(run: "Run", tensor: Tensor, index: Any, assigned: Args) -> Any:
    parts = [kernels.concrete(run, part) for part in (index if isinstance(index, tuple) else [index])]
    if any(isinstance(part, Tensor) and ANY_DTYPE in marks_of(part) for part in parts):
        return run.lose("an index has a dtype that we have only guessed")
    masks = [part for part in parts if isinstance(part, Tensor) and part.dtype in (torch.bool, torch.uint8)]
    if masks:
        return None if assigned else _masked(run, tensor, parts, masks[0])
    parts = [_known_part(run, part, position) for position, part in enumerate(parts)]
    if not kernels.is_known(parts):
        return None if assigned else run.assumptions.lost("an index", parts)
    key = tuple(parts) if isinstance(index, tuple) else parts[0]
    if assigned:
        return kernels.operate(run, "setitem", operator.setitem, [tensor, key, *assigned], {})
    result = kernels.operate(run, "getitem", operator.getitem, [tensor, key], {})
    if run.sights:
        run.sights.follower.follow_as_written("getitem", [tensor, _as_written(index, parts)], {}, result)
    if draws := draws_of(tensor):
        hold_draws(result, draws)
        run.draws.picked(draws, index)
    stops = [part.stop for part in parts if type(part) is slice and part.start is None and part.step is None]
    free = [stop for stop in stops if type(stop) is int and stop in run.probe.sizes.values()]
    if isinstance(result, Tensor) and any(stop not in result.shape for stop in free):
        return run.lose("a slice is cut short for the sizes tried")  # they may be in another order than is meant
    return result


def _as_written(index: Any, known: Args) -> tuple[Any, ...]:
    """The known parts of an index, with the slices that the code has, whose bounds know their terms."""
    written = index if isinstance(index, tuple) else (index,)
    return tuple(own if isinstance(own, slice) else part for own, part in zip(written, known, strict=True))


def _known_part(run: "Run", part: Any, position: int) -> Any:
    """An index that picks as many items as this one does."""
    if isinstance(part, Unknown):
        return 0 if part.is_numeric and part.cause.kind != "setting" else part
    if isinstance(part, range) and part[LONGEST_SEQUENCE:]:
        part = run.series(0, run.length(part))
    if isinstance(part, Series) and isinstance(part.typical(), Number | int):
        return blank([run.as_size(part.count)], torch.int64)
    if isinstance(part, list) and part and all(isinstance(item, Number | int) for item in part):
        return [0 if isinstance(item, Number) else item for item in part]
    if not isinstance(part, slice):
        return part
    start, stop, step = (as_number(run, bound) for bound in (part.start, part.stop, part.step))
    if not (isinstance(start, Unknown) or isinstance(stop, Unknown)) or not kernels.is_known(step):
        return slice(start, stop, step)
    if start is None or stop is None:
        return slice(run.as_size(start, "time"), run.as_size(stop, "time"), step)
    lengths = [_distance(run, start, stop, number) for number in (1, 5)]
    if all(map(is_whole, lengths)) and lengths[0] == lengths[1] > 0:
        return slice(0, int(lengths[0]), step)
    return slice(0, run.assumptions.free_size(f":{position}", "batch"), step)


def _distance(run: "Run", start: Any, stop: Any, number: int) -> Any:
    """How far two bounds lie apart, if one is computed from the other."""
    roots = [
        {id(root) for root in bound.roots(run)} if isinstance(bound, Unknown) else set() for bound in (start, stop)
    ]
    if roots[0] != roots[1]:
        return None
    return run.operate("sub", [stop.sample(run, number), start.sample(run, number)])


def _masked(run: "Run", tensor: Tensor, parts: Args, mask: Tensor) -> Any:
    """How many elements a mask picks depends on its values."""
    start = next(position for position, part in enumerate(parts) if part is mask)
    others = [part for part in parts if part is not mask]
    if not all(type(part) is slice and part.start is part.stop is part.step is None for part in others):
        return run.lose("a mask is mixed with other indices")
    if tensor.shape[start : start + mask.dim()] != mask.shape:
        key = mask if mask.dtype is torch.bool else mask.bool()
        index = key if len(parts) == 1 else (*others[:start], key)
        kernels.attempt(run, "getitem", lambda: tensor[index], [tensor])
        return run.lose("a mask doesn't fit for the sizes tried")
    sizes = sizes_of(tensor)
    shape = (*sizes[:start], run.assumptions.free_size(), *sizes[start + mask.dim() :])
    picked = kernels.attempt(run, "getitem", lambda: tensor.new_empty(list(map(int, shape))), [tensor])
    if not isinstance(picked, Tensor):
        return picked
    set_terms(picked, map(term_of, shape))
    return marked(picked, marks_of(tensor))
