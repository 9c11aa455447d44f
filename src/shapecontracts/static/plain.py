"""Python's builtins, its operators, and the methods of its containers, on values that may be unknown."""

import ast
import itertools
import math
import operator
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..diagnose.builds import share_built_sites
from ..dryrun.copies import Copier
from .layers import CONTAINERS
from .names import torch_object
from .objects import Objects
from .values import (
    LONGEST_SEQUENCE,
    NUMBER,
    UNKNOWN,
    Bound,
    Class,
    External,
    Function,
    Instance,
    Super,
    Unknown,
    class_of,
    has_tensor,
    is_number,
    leaves,
)

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_LARGEST_BITS = 256
_NUMERIC: dict[str, Callable[..., Any]] = {
    **{f"builtins.{f.__name__}": f for f in (int, float, abs, round, min, max, sum, divmod)},
    **{
        f"math.{name}": getattr(math, name)
        for name in "sqrt ceil floor log log2 log10 exp prod gcd isqrt pow sin cos".split()
    },
    "numpy.prod": math.prod,
    "numpy.sqrt": math.sqrt,
}
_PURE: dict[str, Callable[..., Any]] = {
    f"builtins.{f.__name__}": f for f in (range, slice, bool, any, all, sorted, set)
}
_TYPES = {f"builtins.{cls.__name__}": cls for cls in (int, float, bool, str, list, tuple, dict)}
_READING_METHODS = frozenset(
    "get keys values items index count copy numel startswith endswith lower upper strip split".split()
)
_CHANGING_METHODS = frozenset("append extend insert pop update setdefault reverse clear".split())
_INERT = (
    "builtins.print",
    "builtins.repr",
    "builtins.str",
    "builtins.type",
    "builtins.id",
    "logging.",
    "warnings.",
    "torch.save",
)


class PlainPython(Objects):
    def truth(self, value: Any) -> bool | None:
        if (cls := class_of(value)) is not None:
            is_custom = any(
                isinstance(self.class_member(cls, name, None), Function | Unknown) for name in ("__bool__", "__len__")
            )
            return None if is_custom else bool(value)
        if isinstance(value, Unknown | Tensor | External | Instance):
            return None
        return bool(value)

    def apply_operator(self, name: str, *operands: Any, in_place: bool = False) -> Any:
        function = getattr(operator, f"i{name.rstrip('_')}" if in_place else name)
        if any(isinstance(operand, Tensor) for operand in operands):
            if any(operand is None for operand in operands):
                return UNKNOWN
            return self.operate(name.rstrip("_"), function, list(operands), {})
        if any(isinstance(operand, Unknown) for operand in operands):
            if in_place:
                self.spoil(operands[0])
            return (
                NUMBER
                if all(map(is_number, operands)) and name not in ("eq", "ne", "lt", "le", "gt", "ge")
                else UNKNOWN
            )
        is_comparison = name in ("eq", "ne", "lt", "le", "gt", "ge")
        if not all(isinstance(leaf, int | float | str | torch.dtype | None) for leaf in leaves(list(operands))):
            if is_comparison or not any(isinstance(operand, list | tuple) for operand in operands):
                return UNKNOWN
        if _is_too_large(name, operands) or (
            in_place and isinstance(operands[0], list) and not self.surely_changes(operands[0])
        ):
            if in_place:
                self.spoil(operands[0])
            return UNKNOWN
        if name in ("eq", "ne") and all(type(operand) is int for operand in operands) and operands[0] != operands[1]:
            self.last_inequality = operands[0], operands[1]
        return self.natively(function, *operands)

    def natively(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except Exception:
            return UNKNOWN
        if type(result) is int and result.bit_length() > _LARGEST_BITS:
            return NUMBER
        return (
            self.new(result) if isinstance(result, list | dict) and not any(result is arg for arg in args) else result
        )

    def call_plain_method(self, receiver: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name == "extend" and args:
            args = [UNKNOWN if (added := self.items(args[0])) is None else added]
        if name in _CHANGING_METHODS and isinstance(receiver, list | dict) and self.surely_changes(receiver):
            try:
                if len(receiver) < LONGEST_SEQUENCE:
                    return getattr(receiver, name)(*args, **kwargs)
            except Exception:  # an unknown key or list
                self.spoil(receiver)
        if name not in _READING_METHODS or not hasattr(receiver, name):
            self.spoil(receiver)
            return UNKNOWN
        result = self.natively(getattr(receiver, name), *args, **kwargs)
        return (
            list(result)
            if name in ("keys", "values", "items") and not isinstance(result, Unknown)
            else self.current(result)
        )

    def call_builtin(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """NotImplemented if the name is nothing that we know."""
        if name in _NUMERIC:
            return self._numeric(name, args, kwargs)
        if name in _PURE:
            is_known = name == "builtins.slice" or all(
                isinstance(leaf, int | float | str | None) for leaf in leaves([args, kwargs])
            )
            return self.natively(_PURE[name], *args, **kwargs) if is_known else UNKNOWN
        if name.startswith(_INERT):
            return UNKNOWN
        handler = _HANDLERS.get(name)
        try:
            return NotImplemented if handler is None else handler(self, *args, **kwargs)
        except TypeError:  # called with other arguments than we provide for
            return UNKNOWN

    def _numeric(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name == "builtins.sum" and args and has_tensor(args[0]) and not isinstance(args[0], Tensor):
            total = args[1] if len(args) > 1 else 0
            for item in args[0]:
                total = self.apply_operator("add", total, item)
            return total
        if name == "builtins.abs" and args and isinstance(args[0], Tensor):
            return self.operate("abs", torch.abs, args, {})
        values = leaves([args, kwargs])
        if all(isinstance(value, int | float | str) for value in values):
            return (
                self.natively(_NUMERIC[name], *args, **kwargs) if name != "builtins.round" or len(args) == 1 else NUMBER
            )
        gives_number = (
            name.startswith("math.") or name in ("builtins.int", "builtins.float") or all(map(is_number, values))
        )
        return NUMBER if gives_number and name != "builtins.divmod" else UNKNOWN

    def _len(self, value: Any) -> Any:
        is_sized = isinstance(value, (list, tuple, dict, str, range, Tensor, *CONTAINERS))
        return self.natively(len, value) if is_sized else NUMBER

    def _listed(self, make: Callable[..., Any], *iterables: Any) -> Any:
        lists = [self.items(iterable) for iterable in iterables]
        return UNKNOWN if any(items is None for items in lists) else self.natively(make, *lists)

    def _dict(self, entries: Any = (), /, **more: Any) -> Any:
        return (
            self.natively(lambda: OrderedDict(entries, **more)) if isinstance(entries, list | tuple | dict) else UNKNOWN
        )

    def _isinstance(self, value: Any, kinds: Any) -> Any:
        verdicts = [self._is_a(value, kind) for kind in leaves(kinds)]
        return True if any(verdict is True for verdict in verdicts) else UNKNOWN if None in verdicts else False

    def _is_a(self, value: Any, kind: Any) -> bool | None:
        cls = class_of(value)
        if isinstance(value, Unknown | External) or (isinstance(value, Instance) and cls is None):
            return False if value is NUMBER and getattr(kind, "name", "") == "torch.Tensor" else None
        if isinstance(kind, Class):
            return cls is not None and any(base is kind for base in cls.lineage())
        real = _TYPES.get(kind.name, torch_object(kind.name)) if isinstance(kind, External) else None
        real = dict if getattr(kind, "name", "") == "typing.Dict" else real
        if not isinstance(real, type) or (isinstance(value, Instance) and cls and not cls.fields):
            return None
        return isinstance(value, real)

    def _getattr(self, value: Any, name: Any, *default: Any) -> Any:
        return self.attribute(value, name) if isinstance(name, str) else UNKNOWN

    def _hasattr(self, value: Any, name: Any) -> Any:
        return UNKNOWN if isinstance(self._getattr(value, name), Unknown) or isinstance(value, External) else True

    def _setattr(self, owner: Any, name: Any, value: Any) -> None:
        if isinstance(name, str):
            self.set_attribute(owner, name, value)
        else:
            self.spoil(owner)

    def _super(self, cls: Any = None, receiver: Any = None) -> Any:
        frame = next((frame for frame in reversed(self.frames) if frame.function and frame.function.owner), None)
        if cls is None and frame and frame.function:
            cls, receiver = frame.function.owner, frame.receiver
        return Super(receiver, cls) if isinstance(cls, Class) else UNKNOWN

    def _copy(self, value: Any) -> Any:
        copier = Copier(lambda tensor: tensor)
        copied = copier.model(value) if isinstance(value, nn.Module) else copier.value(value)
        is_whole = not any(
            self.current(inner) is UNKNOWN for inner in (value.modules() if isinstance(value, nn.Module) else ())
        )
        if isinstance(value, nn.Module):
            share_built_sites(value, copied)
        return self.new(copied) if is_whole else UNKNOWN


_HANDLERS: dict[str, Callable[..., Any]] = {
    "builtins.len": PlainPython._len,
    "builtins.list": lambda self, items=(): self._listed(lambda found: [*found], items),
    "builtins.tuple": lambda self, items=(): self._listed(tuple, items),
    "builtins.reversed": lambda self, items: self._listed(lambda found: found[::-1], items),
    "builtins.enumerate": lambda self, items, start=0: self._listed(lambda found: [*enumerate(found, start)], items),
    "builtins.zip": lambda self, *lists, strict=False: self._listed(
        lambda *found: [*zip(*found, strict=False)], *lists
    ),
    "builtins.map": lambda self, f, items: self._listed(
        lambda found: [self.call(f, [item], {}) for item in found], items
    ),
    "itertools.pairwise": lambda self, items: self._listed(lambda found: [*itertools.pairwise(found)], items),
    "builtins.dict": PlainPython._dict,
    "collections.OrderedDict": PlainPython._dict,
    "builtins.isinstance": PlainPython._isinstance,
    "torch.is_tensor": lambda self, value: self._isinstance(value, External("torch.Tensor")),
    "builtins.getattr": PlainPython._getattr,
    "builtins.hasattr": PlainPython._hasattr,
    "builtins.setattr": PlainPython._setattr,
    "builtins.super": PlainPython._super,
    "functools.partial": lambda self, function, /, *args, **kwargs: Bound(function, args, kwargs),
    "copy.deepcopy": PlainPython._copy,
    "typing.cast": lambda self, hint, value: value,
    "torch.compile": lambda self, model, **options: model,
    "torch.utils.checkpoint.checkpoint": lambda self, f, *args, use_reentrant=None, **kwargs: self.call(
        f, list(args), kwargs
    ),
    **{
        f"torch.nn.utils.{home}{norm}": lambda self, layer, *a, **k: layer
        for home in ("", "parametrizations.")
        for norm in ("weight_norm", "spectral_norm")
    },
}


def _is_too_large(name: str, operands: tuple[Any, ...]) -> bool:
    numbers = [abs(operand) for operand in operands if isinstance(operand, int)]
    lengths = [len(operand) for operand in operands if isinstance(operand, list | tuple | str)]
    if name in ("pow", "lshift"):
        return isinstance(operands[1], int) and abs(operands[1]) > _LARGEST_BITS
    if name == "mod" and isinstance(operands[0], str):
        return True
    return bool(lengths) and sum(lengths) * (math.prod(numbers) if name == "mul" else 1) > LONGEST_SEQUENCE
