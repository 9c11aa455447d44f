"""Gives torch's many spellings of an operation one name."""

import types
from typing import Any, NamedTuple

from ..rules.facts import ELEMENTWISE
from .naming import NAMING

_SYNONYMS = {
    "concat": "cat",
    "concatenate": "cat",
    "multi_head_attention_forward": "multi_head",
    "rsub": "sub",
    "linalg_matmul": "matmul",
    **{f"max_pool{n}d_with_indices": f"max_pool{n}d" for n in (1, 2, 3)},
}
# torch.NAME takes its arguments in another order than F.NAME, which the rules are written for.
_NATIVE_TWINS = ("embedding", "batch_norm", "instance_norm", "kl_div", "poisson_nll_loss")
_MOST_CACHED = 4096


class Op(NamedTuple):
    name: str
    in_place: bool
    is_reflected: bool  # as in `2 - x`
    broadcasts: bool
    is_step: bool  # worth a step of its own, even if the shape stays
    is_fresh: bool  # its result takes nothing but perhaps a dtype from its tensor


_known: dict[Any, Op] = {}


def op_of(func: Any) -> Op:
    op = _known.get(func)
    if op is None:
        if len(_known) > _MOST_CACHED:
            _known.clear()
        op = _known[func] = _read(func)
    return op


def canonical(name: str) -> str:
    return _SYNONYMS.get(name, name)


def _read(func: Any) -> Op:
    name = getattr(func, "__name__", "")
    if name == "__get__":  # a property, such as `.T`
        name = getattr(func.__self__, "__name__", "")
    in_place, is_reflected = name.endswith("_") and not name.endswith("__"), False
    if name.startswith(("__i", "__r")) and name[3:-2] in (*ELEMENTWISE, "matmul"):  # `__iadd__`, `__radd__`
        in_place, is_reflected = name.startswith("__i"), name.startswith("__r")
        name = name[3:]
    name = canonical(name.strip("_"))
    if name in _NATIVE_TWINS and isinstance(func, types.BuiltinFunctionType):
        name = f"torch.{name}"
    is_step = name in NAMING or "_pool" in name
    return Op(name, in_place, is_reflected, name in ELEMENTWISE, is_step, name.startswith("new_"))
