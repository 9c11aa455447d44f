"""numpy's arrays, as fake tensors. The one file that touches `torch._numpy`, which gives numpy's shapes and dtypes."""

import importlib
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ...rules.conversions import dtype_name
from .. import allowed, kernels
from ..marks import ANY_DTYPE, all_marks, blank, has_sure_dtype, marked, marks_of, sizes_of, twin
from ..sizes.size import is_whole
from ..watching import STEPS_PER_OPERATION
from .base import LONGEST_SEQUENCE, Args, Handler, Kwargs, Value, dotted_of, leaves
from .containers import Shape, product
from .draws import forget_draws
from .plain import python_operator
from .series import Series
from .tensors import TensorValue, as_number, is_index, keep_number
from .unknown import Unknown, is_number, is_unknown_number

if TYPE_CHECKING:
    from ..run import Run

_SAME_IN_TORCH = "float16 float32 float64 int8 int16 int32 int64 uint8 bool complex64 complex128".split()
DTYPES: dict[str, torch.dtype] = {
    **{name: getattr(torch, name) for name in _SAME_IN_TORCH},
    **dict.fromkeys(("float", "float_", "double"), torch.float64),
    **dict.fromkeys(("int", "int_", "long", "longlong"), torch.int64),
    "single": torch.float32,
    "half": torch.float16,
    "bool_": torch.bool,
    "ubyte": torch.uint8,
}
_METHODS = frozenset(
    "astype reshape transpose swapaxes squeeze flatten ravel copy clip round sum mean std var min max argmax argmin "
    "argsort cumsum prod any all dot repeat take".split()
)
_DIFFER_FROM_TORCH = frozenset("transpose flatten min max repeat take".split())


class Array(Value):
    """`may_be_tensor`: it comes from an unknown value, which may have been either."""

    title = "an array"

    def __init__(self, tensor: Tensor, may_be_tensor: bool = False) -> None:
        self.tensor, self.may_be_tensor = tensor, may_be_tensor
        self.sizes: tuple[Any, ...] | None = None  # its items, if it was made of a shape

    def for_torch(self) -> Tensor:
        return self.tensor

    def get_shape(self, run: "Run") -> Any:
        return Shape(sizes_of(self.tensor))

    def get_ndim(self, run: "Run") -> Any:
        return TensorValue(self.tensor).get_ndim(run)

    def get_T(self, run: "Run") -> Any:
        return numpy_call(run, operator.attrgetter("T"), [self], {})

    def get_dtype(self, run: "Run") -> Any:
        if not has_sure_dtype(self.tensor):
            return run.unknown("the dtype is a guess")
        return run.external(f"numpy.{dtype_name(self.tensor.dtype)}")

    def other_attribute(self, run: "Run", name: str) -> Any:
        if name == "size" and not self.may_be_tensor:
            return TensorValue(self.tensor).call_numel(run)
        if name in ("item", "tolist"):
            return run.attribute(self.tensor, name)
        if name in _METHODS and not (self.may_be_tensor and name in _DIFFER_FROM_TORCH):
            return Handler(lambda run, *args, **kwargs: self._method(run, name, list(args), kwargs))
        is_only_torchs = name in allowed.ONLY_OF_TENSORS or name in ("to", "cuda", "cpu", "float", "long", "contiguous")
        if self.may_be_tensor and is_only_torchs:
            return run.attribute(self.tensor, name)
        return run.unknown(f"`{name}` of an array is not followed")

    def call_resize(self, run: "Run", *args: Any, **kwargs: Any) -> Any:
        run.spoil(self, "`resize` of an array is not followed")
        return run.current(self)

    def _method(self, run: "Run", name: str, args: Args, kwargs: Kwargs) -> Any:
        if name == "prod" and self.sizes is not None and not args and not kwargs:
            return product(run, self.sizes)
        if name == "astype":
            return self.cast(args[0] if args else kwargs.get("dtype"))
        if name == "reshape":
            args = [with_sizes(run, args[0] if len(args) == 1 else tuple(args))]

        def method(array: Any, *rest: Any, **options: Any) -> Any:
            return getattr(array, name)(*rest, **options)

        return numpy_call(run, method, [self, *args], kwargs)

    def cast(self, dtype: Any) -> "Array":
        marks = marks_of(self.tensor) - {ANY_DTYPE}
        if (wanted := numpy_dtype(dtype)) is None:
            return Array(twin(self.tensor, {*marks, ANY_DTYPE}))
        return Array(marked(self.tensor.to(wanted, copy=True), marks))

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        run.spoil(self, f"setting `{name}` of an array is not followed")

    def escaped(self, run: "Run", reason: str) -> Any:
        return ()

    def item(self, run: "Run", index: Any) -> Any:
        with run.doubting():  # an array's own mistakes are numpy's to report
            picked = run.item(self.tensor, _as_torch_reads_it(run, index))
        if isinstance(picked, Unknown):
            picked.is_tensor = False
        return Array(picked, self.may_be_tensor) if isinstance(picked, Tensor) else picked

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        self.sizes = None
        forget_draws(self.tensor)

    def iterate(self, run: "Run") -> Any:
        rows = run.iterate(self.tensor)
        if isinstance(rows, Series):
            return rows.mapped(lambda row: Array(row) if isinstance(row, Tensor) else row)
        return [Array(row, self.may_be_tensor) for row in rows]

    def length(self, run: "Run") -> Any:
        return run.length(self.tensor)

    def truth(self, run: "Run") -> Any:
        return run.truth(self.tensor)

    def operate(self, run: "Run", name: str, operands: Args) -> Any:
        if any(isinstance(operand, Tensor) for operand in operands):
            return TensorValue(self.tensor).operate(run, name, operands)
        has_number = any(map(is_unknown_number, operands))
        known = [1 if is_unknown_number(operand) else operand for operand in operands]
        result = numpy_call(run, python_operator(name), known, {})
        if not isinstance(result, Array):
            return result
        keep_number(run, result.tensor, name, operands)
        is_open = has_number and result.tensor.dtype is not torch.float64
        return result.cast(None) if is_open else result

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        if self.may_be_tensor or not self.tensor.dim():
            return None
        return dotted_of(kind) == "numpy.ndarray" or run.answering(None).is_a(run, kind)

    def joined(self, run: "Run", other: "Array") -> Any:
        tensor = run.join_all([self.tensor, other.tensor])
        if not isinstance(tensor, Tensor):
            return run.unknown("an array differs between the branches or the rounds of a loop")
        return self if tensor is self.tensor else Array(tensor, self.may_be_tensor)


def _as_torch_reads_it(run: "Run", index: Any) -> Any:
    """Beside a list of indices, numpy takes a number for a list too, which may move the picked axis to the front."""
    parts = kernels.concrete(run, index)
    if not isinstance(parts, tuple) or not any(map(_picks_several, parts)):
        return index
    return tuple([0] if is_number(part) or is_index(part) else part for part in parts)


def _picks_several(part: Any) -> bool:
    return isinstance(part, list | tuple | range | Series) or (isinstance(part, Tensor) and part.dim() > 0)


def numpy_dtype(value: Any) -> torch.dtype | None:
    """From `np.float32`, "float32" or `float`."""
    name = value if isinstance(value, str) else dotted_of(value)
    return DTYPES.get(name.rpartition(".")[2])


def with_sizes(run: "Run", shape: Any) -> Any:
    """A shape with a probe for each size that is unknown."""
    shape = run.current(shape)
    if isinstance(shape, tuple | list):
        return tuple(run.as_size(as_number(run, size)) for size in shape)
    shape = as_number(run, shape)
    return run.as_size(shape) if is_number(shape) else shape


def numpy_function(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(importlib.import_module("torch._numpy"), name)
    return function


def numpy_call(run: "Run", function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    """Call something of `torch._numpy`. What numpy refuses is unknown, and no finding."""
    run.spend(STEPS_PER_OPERATION)
    dtype = kwargs.get("dtype")
    options = {key: value for key, value in kwargs.items() if key not in ("dtype", "copy", "order")}
    arrays = [leaf for leaf in map(run.current, leaves(args)) if isinstance(leaf, Array)]
    args, options = kernels.concrete(run, args), kernels.concrete(run, options)
    given = leaves([args, options])
    if not kernels.is_known(given) or any(isinstance(leaf, range) and leaf[LONGEST_SEQUENCE:] for leaf in given):
        return run.at_run_time(given)
    as_array = numpy_function("asarray")
    try:
        result = function(*_converted(args, Tensor, as_array), **options)
    except Exception as error:  # numpy's refusal, or a limit of fakes
        return run.unknown(f"{run.callee_text()} cannot be run on fake arrays ({type(error).__name__})")

    has_floats = any(array.tensor.is_floating_point() for array in arrays)

    def adopted(array: Any) -> Array:
        own = Array(marked(array.tensor.detach(), all_marks(given)), any(array.may_be_tensor for array in arrays))
        if dtype is not None:
            return own.cast(dtype)
        is_torchs_default = own.tensor.dtype is torch.float32 and not has_floats and has_sure_dtype(own.tensor)
        return own.cast("float64") if is_torchs_default else own

    result = _converted(result, type(as_array(0)), adopted)
    is_known = all(isinstance(leaf, Array) or is_whole(leaf) for leaf in leaves(result))
    return result if is_known else run.unknown(f"{run.callee_text()} depends on the data")


def _converted(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        items = [_converted(item, kind, convert) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return convert(value) if isinstance(value, kind) else value


def stacked(run: "Run", value: Any, floats: torch.dtype, depth: int = 0) -> Tensor | None:
    """Nested lists of numbers, arrays or tensors as one tensor. `floats` is the dtype of Python's own."""
    value = run.current(value)
    if isinstance(value, Value) and isinstance(tensor := value.as_array(run), Tensor):
        return tensor
    if isinstance(value, Tensor):
        return value
    if isinstance(value, bool | int | float):
        return torch.empty((), dtype={bool: torch.bool, float: floats}.get(type(value), torch.int64))
    if isinstance(value, Unknown) and value.is_integer:
        return torch.empty((), dtype=torch.int64)
    if isinstance(value, Unknown):
        return marked(torch.empty(()), [ANY_DTYPE]) if value.is_numeric and value.cause.kind != "setting" else None
    if not isinstance(value, list | tuple | range | Series) or depth > 5:
        return None
    if isinstance(value, Series):
        items = [value.typical()]
    else:  # equal numbers and identical arrays need only one look
        some = value[:LONGEST_SEQUENCE]
        items = list({type(item) if isinstance(item, int | float) else id(item): item for item in some}.values())
    run.spend(len(items))
    rows = [stacked(run, item, floats, depth + 1) for item in items]
    known = [row for row in rows if row is not None]
    if len(known) < len(rows) or len({row.shape for row in known}) > 1:
        return None
    count = run.as_size(run.length(value), "batch" if depth else "length")
    if not is_whole(count):
        return None
    dtype = known[0].dtype if known else floats
    for row in known:
        dtype = torch.promote_types(dtype, row.dtype)
    return blank((count, *(sizes_of(known[0]) if known else ())), dtype, all_marks(known))
