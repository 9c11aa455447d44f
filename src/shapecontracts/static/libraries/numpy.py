"""numpy's functions. `torch._numpy` works out most; those that it lacks are here."""

import math
from typing import TYPE_CHECKING, Any

import torch

from ..marks import ANY_DTYPE, blank, has_sure_dtype
from ..sizes.size import is_whole
from ..values.arrays import DTYPES, Array, numpy_call, numpy_function, stacked, with_sizes
from ..values.base import Value, is_plain, leaves
from ..values.containers import product
from ..values.draws import between, drawn, fill_with_draws
from ..values.modules import External
from ..values.series import Series, listed
from ..values.unknown import Integer, Number, Unknown, is_number
from .registry import CONSTANTS, follows, harmless, within

if TYPE_CHECKING:
    from ..run import Run

harmless("numpy")
CONSTANTS.update(
    {"numpy.newaxis": lambda run: None, "numpy.pi": lambda run: math.pi, "numpy.inf": lambda run: math.inf}
)

_ON_ARRAYS = frozenset(
    "transpose swapaxes moveaxis rollaxis expand_dims squeeze reshape ravel flip fliplr flipud rot90 roll tile repeat "
    "abs sqrt exp log log1p log2 log10 sin cos tan tanh square sign floor ceil round clip maximum minimum power add "
    "subtract multiply divide nan_to_num isnan sum mean std var min max amin amax argmin argmax argsort sort cumsum "
    "any all dot matmul outer triu tril diff zeros_like ones_like empty_like full_like copy atleast_1d "
    "atleast_2d".split()
)
_NARROW = (torch.bool, torch.uint8, torch.int8, torch.int16)  # of these, many functions make a narrow float
_ON_SEQUENCES = frozenset("stack concatenate vstack hstack dstack column_stack".split())
_ON_NUMBERS = frozenset("sqrt floor ceil log log2 log10 exp".split())
# For each random function: how many arguments come before its `size`, and its dtype.
_RANDOM = {
    **dict.fromkeys(("random", "random_sample", "standard_normal", "ranf"), (0, torch.float64)),
    **dict.fromkeys(("normal", "uniform", "beta", "gamma"), (2, torch.float64)),
    **dict.fromkeys(("randint", "integers", "binomial"), (2, torch.int64)),
    "exponential": (1, torch.float64),
    "poisson": (1, torch.int64),
}


def array_of(run: "Run", shape: Any, dtype: torch.dtype | None) -> Any:
    """An array of a shape that may hold unknown sizes. With no dtype, that is a guess."""
    shape = with_sizes(run, shape)
    sizes = shape if isinstance(shape, tuple) else (shape,)
    if not all(is_whole(size) and size >= 0 for size in sizes):
        return run.at_run_time([shape])
    return Array(blank(sizes, dtype, [] if dtype else [ANY_DTYPE]))


@follows(*within("numpy", "array asarray ascontiguousarray asanyarray"))
def as_array(run: "Run", data: Any, dtype: Any = None, **options: Any) -> Any:
    if "ndmin" in options:
        return NotImplemented
    tensor = stacked(run, data, torch.float64)
    if tensor is None:
        return data.twin(run) if isinstance(data, Unknown) else run.at_run_time([getattr(data, "element", data)])
    array = Array(tensor)
    array.sizes = data if isinstance(data, tuple) and tensor.dim() == 1 else None
    return array if dtype is None else array.cast(dtype)


@follows("numpy.")
def _function(run: "Run", dotted: str, *args: Any, **kwargs: Any) -> Any:
    name = dotted.removeprefix("numpy.")
    first = args[0] if args else None
    if name in DTYPES and len(args) == 1:
        return first if is_whole(first) and "int" in name else as_array(run, first, External(dotted))
    if name in _ON_NUMBERS and len(args) == 1 and is_number(first):
        return run.call(run.external(f"math.{name}"), [first])
    if name in ("arange", "eye"):
        return numpy_call(run, numpy_function(name), list(map(run.as_size, args)), kwargs)
    if name in _ON_SEQUENCES and args:
        return _joined(run, name, *args, **kwargs)
    if name in _ON_ARRAYS and args:
        return _on_array(run, name, as_array(run, first), *args[1:], **kwargs)
    return NotImplemented


def _on_array(run: "Run", name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    rest = [with_sizes(run, value) for value in args] if name in ("reshape", "tile") else args
    result = numpy_call(run, numpy_function(name), [array, *rest], kwargs)
    is_narrow = isinstance(array, Array) and array.tensor.dtype in _NARROW and "dtype" not in kwargs
    has_widened = is_narrow and isinstance(result, Array) and result.tensor.dtype is torch.float64
    return result.cast(None) if has_widened else result


@follows(*within("numpy", "zeros ones empty"))
def _blank(run: "Run", shape: Any, dtype: Any = "float64", order: Any = "C") -> Any:
    return _cast(array_of(run, shape, torch.float64), dtype)


@follows("numpy.full")
def _full(run: "Run", shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _blank(run, shape, dtype)


@follows("numpy.linspace")
def _linspace(run: "Run", start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = "float64") -> Any:
    return _blank(run, (num,), dtype) if is_number(start) and is_number(stop) else NotImplemented


def _cast(made: Any, dtype: Any) -> Any:
    return made.cast(dtype) if isinstance(made, Array) else made


def _joined(run: "Run", name: str, arrays: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(arrays, Series):
        piece, axis = as_array(run, arrays.typical()), kwargs.get("axis", next(iter(args), 0))
        if name not in ("stack", "concatenate") or not isinstance(piece, Array):
            return run.at_run_time([piece])
        joined = run.call(run.external(f"torch.{name}"), [run.series(piece.tensor, arrays.count), axis])
        return Array(joined) if isinstance(joined, torch.Tensor) else joined
    items = listed(run, arrays)
    if items is None:
        return NotImplemented
    if name == "stack" and not args and not kwargs:
        return as_array(run, items)
    return numpy_call(run, numpy_function(name), [[as_array(run, item) for item in items], *args], kwargs)


@follows("numpy.prod")
def _product(run: "Run", values: Any) -> Any:
    values = getattr(values, "sizes", None) or values
    return product(run, values) if isinstance(values, tuple | list) else run.at_run_time([values], Number)


@follows("numpy.where")
def _where(run: "Run", condition: Any, one: Any, other: Any) -> Any:
    return numpy_call(run, numpy_function("where"), [condition, one, other], {})


@follows("numpy.pad")
def _pad(run: "Run", array: Any, pad_width: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(array, Array) or not is_plain(pad_width):
        return NotImplemented
    is_nested = isinstance(pad_width, tuple | list) and not all(map(is_whole, pad_width))
    rows = [leaves(row) for row in (pad_width if is_nested else [pad_width])]
    rows = rows * array.tensor.dim() if len(rows) == 1 else rows
    if len(rows) != array.tensor.dim() or not all(row and all(map(is_whole, row)) for row in rows):
        return NotImplemented
    return _like(run, array, [row[0] + size + row[-1] for size, row in zip(array.tensor.shape, rows, strict=True)])


def _like(run: "Run", array: Array, shape: Any) -> Any:
    return array_of(run, shape, array.tensor.dtype if has_sure_dtype(array.tensor) else None)


@follows("numpy.memmap", "numpy.fromfile")
def _from_file(run: "Run", file: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if args[2:]:
        return NotImplemented
    shape = kwargs.get("shape")
    return _blank(run, run.assumptions.free_size(use="length") if shape is None else shape, dtype)


class Generator(Value):
    title = "a random generator"

    def other_attribute(self, run: "Run", name: str) -> Any:
        return External(f"numpy.random.{name}")

    def joined(self, run: "Run", other: "Generator") -> Any:
        return self


@follows("numpy.random.default_rng", "numpy.random.RandomState")
def _generator(run: "Run", seed: Any = None) -> Generator:
    return Generator()


@follows("numpy.random.rand", "numpy.random.randn")
def _random_of_sizes(run: "Run", *sizes: Any) -> Any:
    return array_of(run, sizes, torch.float64) if sizes else run.number("it is random")


@follows("numpy.random.")
def _random(run: "Run", dotted: str, *args: Any, **kwargs: Any) -> Any:
    if (name := dotted.removeprefix("numpy.random.")) not in _RANDOM:
        return NotImplemented
    position, dtype = _RANDOM[name]
    size = kwargs.get("size", next(iter(args[position:]), None))
    values = between(*args[:2]) if name in ("randint", "integers") and args and set(kwargs) <= {"size"} else ()
    if size is None:
        if not all(map(is_number, (*args, *kwargs.values()))):
            return NotImplemented
        return drawn(run, values) if dtype is torch.int64 else run.number("it is random")
    made = array_of(run, size, dtype)
    if isinstance(made, Array):
        fill_with_draws(run, made.tensor, values)
    given = kwargs.get("dtype", next(iter(args[position + 1 :]), None))
    return made if given is None else _cast(made, given)


@follows("numpy.random.permutation")
def _permutation(run: "Run", values: Any) -> Any:
    return array_of(run, values, torch.int64) if is_number(values) else as_array(run, values)


@follows("numpy.random.choice")
def _choice(run: "Run", a: Any, size: Any = None, *args: Any, **kwargs: Any) -> Any:
    if is_number(a):
        return run.unknown("it is random", Integer) if size is None else array_of(run, size, torch.int64)
    options = as_array(run, a)
    if not isinstance(options, Array) or options.tensor.dim() != 1:
        return NotImplemented
    return run.number("it is random") if size is None else _like(run, options, size)
