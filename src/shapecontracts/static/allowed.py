"""The only things of torch's that the interpreter calls. All of them compute on tensors and do nothing else."""

import inspect
import types
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# They read files or memory, change torch's state, take callbacks, or give values where we have none.
_REFUSED = frozenset(
    "from_file frombuffer from_numpy asarray fork wait sym_constrain_range equal allclose is_nonzero "
    "handle_torch_function has_torch_function assert_int_or_pair triplet_margin_with_distance_loss "
    "cartesian_prod combinations matrix_power tensor_split hsplit vsplit dsplit split_copy unbind_copy "
    "unsafe_chunk unsafe_split rnn_tanh rnn_relu lstm gru".split()
)
_NATIVE: Any = torch._C._VariableFunctions
_OPERATORS = (
    frozenset(
        name
        for name in (*dir(_NATIVE), *torch.functional.__all__)
        if not name.startswith(("_", "cudnn", "mkldnn", "fbgemm"))
    )
    - _REFUSED
)


def _functions() -> dict[int, Any]:
    found = [getattr(torch, name, None) for name in _OPERATORS]
    for module in (F, torch.linalg, torch.fft, torch.special):
        public = (value for name, value in vars(module).items() if not name.startswith("_") and name not in _REFUSED)
        found += [value for value in public if inspect.isroutine(value)]
    found += [nn.utils.rnn.pad_sequence, torch.finfo, torch.iinfo]
    homes = ("torch._jit_internal", "torch.functional", "torch.nn.functional", "torch.nn.utils.rnn")
    return {id(f): f for f in found if callable(f) and (not inspect.isfunction(f) or f.__module__ in homes)}


_FUNCTIONS = _functions()
_METHODS = _OPERATORS | frozenset(
    "view view_as reshape_as expand expand_as repeat contiguous nelement unfold "
    "new_zeros new_ones new_empty new_full float double half bfloat16 long int short bool byte char "
    "masked_scatter index_put scatter fill zero copy uniform normal random exponential sum_to_size".split()
)
# An unknown value with one of these methods is a tensor, and not an array or a string.
ONLY_OF_TENSORS = frozenset("permute unsqueeze narrow view_as expand_as new_zeros new_ones new_empty new_full".split())


def torch_object(dotted: str) -> Any:
    """What a dotted name means in torch. It reads modules' dicts, so nothing further is imported."""
    first, *rest = dotted.split(".")
    found: Any = torch if first == "torch" else None
    for part in rest:
        found = vars(found).get(part) if isinstance(found, types.ModuleType) else None
    return found


def is_function(value: object) -> bool:
    return id(value) in _FUNCTIONS


def is_method(name: str) -> bool:
    return name.removesuffix("_") in _METHODS and callable(getattr(Tensor, name, None))


def is_layer_class(value: object) -> bool:
    if not isinstance(value, type) or not issubclass(value, nn.Module):
        return False
    return value.__module__.startswith("torch.nn.modules.") and not value.__name__.startswith("Lazy")
