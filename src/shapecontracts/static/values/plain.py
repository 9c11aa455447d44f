"""Numbers, strings and other constants, which Python itself computes with."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ..allowed import torch_object
from ..sizes.size import computed, is_whole
from .base import LONGEST_SEQUENCE, Adapter, Args, Handler, is_plain
from .unknown import Text, Unknown

if TYPE_CHECKING:
    from ..run import Run

_LARGEST_BITS = 256
_BUILTIN_CLASSES = (int, float, bool, str, bytes, list, tuple, dict, slice, object)
_CLASSES: dict[str, Any] = {
    **{f"builtins.{cls.__name__}": cls for cls in _BUILTIN_CLASSES},
    **dict.fromkeys(("builtins.set", "builtins.frozenset"), frozenset),  # we hold both alike
    "typing.Dict": dict,
    "typing.List": list,
    "typing.Tuple": tuple,
    "collections.OrderedDict": dict,
    **{f"{home}.Mapping": dict for home in ("typing", "collections.abc")},
    **{f"{home}.Sequence": (list, tuple, str, range) for home in ("typing", "collections.abc")},
    "numbers.Number": (int, float),
    "numbers.Integral": int,
    "numpy.ndarray": (),
}
_STRING_METHODS = frozenset(
    "startswith endswith lower upper strip lstrip rstrip split rsplit partition rpartition find index count isdigit "
    "isalpha title capitalize removeprefix removesuffix join format replace".split()
)
_LONG_NUMBER = re.compile(r"\d{4}|\*|\{[^}]*\{")  # as a width in a format, it would make a huge string


def python_operator(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(operator, name, None) or getattr(operator, f"{name}_")
    return function


def natively(run: "Run", function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """What one of Python's own functions gives; unknown if it raises."""
    try:
        result = function(*args, **kwargs)
    except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError):
        return run.unknown(f"{run.callee_text()} fails on the values that are known")
    if is_whole(result) and result.bit_length() > _LARGEST_BITS:
        return run.number("it is too large")
    if isinstance(result, str) and len(result) > LONGEST_SEQUENCE:
        return run.unknown("it is too long", Text)
    return run.heap.born(result) if isinstance(result, list | dict) else _counted(run, function, args, result)


def _counted(run: "Run", function: Callable[..., Any], args: Sequence[Any], result: Any) -> Any:
    term = run.sights.follower.arithmetic(function.__name__, args, result) if run.sights and args else None
    return computed(result, args, term)


def is_too_large(name: str, operands: Args) -> bool:
    numbers = [abs(operand) for operand in operands if isinstance(operand, int)]
    lengths = [len(operand) for operand in operands if isinstance(operand, list | tuple | str | bytes)]
    if name in ("pow", "lshift"):
        return isinstance(operands[1], int) and abs(operands[1]) > _LARGEST_BITS
    if name == "mod" and isinstance(operands[0], str):
        return bool(_LONG_NUMBER.search(operands[0]))
    return bool(lengths) and sum(lengths) * (math.prod(numbers) if name == "mul" else 1) > LONGEST_SEQUENCE


class Native(Adapter):
    """What all of Python's and torch's own objects answer alike."""

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        dotted = getattr(kind, "dotted", None)
        if dotted is None:  # one of the user's classes, or unknown
            return None if isinstance(kind, Unknown) else False
        real = _CLASSES.get(dotted, torch_object(dotted))
        is_a_class = isinstance(real, tuple) or type(real).__name__ in ("type", "_TensorMeta", "_ParameterMeta")
        return isinstance(self.value, real) if is_a_class else None

    def operate(self, run: "Run", name: str, operands: Args) -> Any:
        if not all(is_plain(operand) or isinstance(operand, torch.dtype) for operand in operands):
            return NotImplemented
        if is_too_large(name, operands):
            return run.unknown("it is too large")
        if name in ("eq", "ne") and all(map(is_whole, operands)) and operands[0] != operands[1]:
            run.outcome.last_inequality = int(operands[0]), int(operands[1])
        return natively(run, python_operator(name), *operands)


class Constant(Native):
    title = "a constant"

    def truth(self, run: "Run") -> bool:
        return bool(self.value)

    def other_attribute(self, run: "Run", name: str) -> Any:
        is_a_record = isinstance(self.value, torch.finfo | torch.iinfo | torch.dtype | slice)
        found = getattr(self.value, name, None) if is_a_record and name[0] != "_" else None
        if found is None or callable(found):
            return run.unknown(f"`{name}` of {self.value!r:.20} is not followed")
        return found

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        pass

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        pass


class String(Constant):
    title = "a string"

    def other_attribute(self, run: "Run", name: str) -> Any:
        def method(run: "Run", *args: Any, **kwargs: Any) -> Any:
            may_be_huge = name == "format" and _LONG_NUMBER.search(self.value)
            if name in _STRING_METHODS and is_plain([args, kwargs]) and not may_be_huge:
                return natively(run, getattr(self.value, name), *args, **kwargs)
            if name == "format" and self.value.startswith("cuda"):
                return run.device
            return run.at_run_time(list(args), Text if name in ("format", "join") else Unknown)

        return Handler(method)

    def item(self, run: "Run", index: Any) -> Any:
        return natively(run, operator.getitem, self.value, index) if is_plain(index) else run.at_run_time([index], Text)

    def iterate(self, run: "Run") -> Any:
        return self.value

    def length(self, run: "Run") -> int:
        return len(self.value)

    def contains(self, run: "Run", member: Any) -> Any:
        return member in self.value if isinstance(member, str) else run.at_run_time([member])

    def operate(self, run: "Run", name: str, operands: Args) -> Any:
        if name in ("add", "mod") and not is_plain(operands):
            is_device = operands[0] is self.value and self.value.startswith("cuda")
            return run.device if is_device else run.at_run_time(operands, Text)
        return super().operate(run, name, operands)
