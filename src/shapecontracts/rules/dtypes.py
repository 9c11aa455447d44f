"""Which dtypes and devices an operation takes.

Fake kernels let most of these mistakes through, so dry runs and the static checker ask here before each operation.
A dtype diagnosis therefore means that the CPU kernel surely refuses.
"""

import torch

from ..findings.candidates import Candidate
from .conversions import cast_code, dtype_name
from .facts import BINARY_LOSSES, CLASS_LOSSES, Trait, facts_of, having, of_family
from .operation import Diagnosis, Operand, Operation, proposed
from .proposals import cast, wrapped
from .trails import at

_NORMS = of_family("channel_norm", "layer_norm", "group_norm")
_FLOATS_ONLY = having(Trait.FLOATS_ONLY)
_REDUCED = (torch.float16, torch.bfloat16)
_LOOKUPS = of_family("lookup")
CHECKS_DTYPES = having(Trait.ONE_DTYPE).union(
    _NORMS, _FLOATS_ONLY, _LOOKUPS, CLASS_LOSSES, BINARY_LOSSES, ("embedding", "masked_fill", "one_hot")
)


def _is_float(operand: Operand) -> bool:
    return operand.dtype.is_floating_point or operand.dtype.is_complex


def _cast(operation: Operation, operand: Operand, wanted: torch.dtype, reason: str) -> Diagnosis:
    message = f"{operation.title} {reason}, but {operand.text} is {dtype_name(operand.dtype)}"
    made = [at(step, "it is made here") for step in operand.trail[:1] if step.op != "input"]
    fix: Candidate | None = cast(operand, cast_code([dtype_name(wanted)]))
    if _is_float(operand) and not wanted.is_floating_point and any(step.layer for step in operand.trail):
        fix = None  # rounding a layer's output would run, and mean nothing
    return Diagnosis("dtype", message, (operand,), proposed(fix, causes=made), clash=None)


def wrong_dtype(operation: Operation) -> Diagnosis | None:
    name, operands = operation.name, operation.operands()
    if name not in CHECKS_DTYPES or not operands:
        return None
    x = operands[0]
    if name == "embedding":
        return None if x.dtype in (torch.int64, torch.int32) else _embedding(operation, x)
    if name in _FLOATS_ONLY:
        is_cast = any(isinstance(value, torch.dtype) for value in (*operation.args, *operation.kwargs.values()))
        return None if _is_float(x) or is_cast else _cast(operation, x, torch.float32, "needs floats")
    if name == "one_hot":
        return None if x.dtype is torch.int64 else _cast(operation, x, torch.int64, "needs class indices as int64")
    if len(operands) < 2:
        return None
    other = operands[1]
    if name in _LOOKUPS:
        is_refused = _is_float(other) and all(other.shape)
        return _cast(operation, other, torch.int64, "needs whole-number indices") if is_refused else None
    if name == "masked_fill":
        return None if other.dtype is torch.bool else _cast(operation, other, torch.bool, "needs a bool mask")
    if name in CLASS_LOSSES:
        if not _is_float(x):
            return _cast(operation, x, torch.float32, "needs float scores")._replace(remedy=None)
        is_indices = other.shape == (x.shape[:1] + x.shape[2:] if x.rank > 1 else ())
        if is_indices and other.dtype not in (torch.int64, torch.uint8):
            return _cast(operation, other, torch.int64, "needs class indices as int64")
        return None
    if name in BINARY_LOSSES:
        mixes = name == "binary_cross_entropy" and other.dtype != x.dtype and not _may_mix(x, other)
        is_refused = _is_float(x) and (mixes or not _is_float(other))
        return _cast(operation, other, x.dtype, "needs a target of its input's dtype") if is_refused else None
    return _mixed(operation, x, [o for o in operands if o.is_parameter] if name == "multi_head" else operands[1:3])


def _may_mix(one: Operand, other: Operand) -> bool:
    """Under autocast, torch itself brings all floats but float64 to one dtype."""
    castable = {one.dtype, other.dtype} <= {torch.float32, *_REDUCED}
    return castable and any(torch.is_autocast_enabled(kind) for kind in ("cpu", "cuda", "mps"))


def _mixed(operation: Operation, x: Operand, others: list[Operand]) -> Diagnosis | None:
    for other in others:
        keeps_precision = operation.name in _NORMS and x.dtype in _REDUCED and other.dtype is torch.float32
        if other.dtype == x.dtype or keeps_precision or _may_mix(x, other):
            continue
        has_weights = other.is_parameter or operation.name in _NORMS
        if has_weights or not _is_float(x) or (x.dtype is torch.float64 and _is_float(other)):
            whose = "weights" if has_weights else other.text
            return _cast(operation, x, other.dtype, f"needs the dtype of its {whose}, {dtype_name(other.dtype)}")
        return _cast(operation, other, x.dtype, f"needs the dtype of {x.text}, {dtype_name(x.dtype)}")
    return None


def _embedding(operation: Operation, ids: Operand) -> Diagnosis:
    diagnosis = _cast(operation, ids, torch.int64, "looks up whole-number ids")
    step = next((step for step in reversed(ids.trail) if step.layer), None)
    if step is None or step.layer is None:
        return diagnosis
    fix = Candidate("give each Embedding its own ids, instead of another one's output")
    message = (
        f"{operation.title} looks up whole-number ids, "
        f"but receives the {dtype_name(ids.dtype)} output of {step.layer.title}"
    )
    return diagnosis._replace(
        message=message, remedy=proposed(fix if step.op == "embedding" else None, causes=[at(step)])
    )


def float_index(operation: Operation) -> Diagnosis | None:
    """Fake kernels refuse this too, so it is only asked after a failure."""
    if facts_of(operation.name).family != "index":
        return None
    index = operation.args[1]
    parts = index if type(index) is tuple else (index,)
    wrong = next((part for part in parts if isinstance(part, Operand) and _is_float(part)), None)
    if wrong is None:
        return None
    diagnosis = _cast(operation, wrong, torch.int64, "needs whole-number indices or a bool mask")
    # A mask of zeros and ones would run as indices, and pick the first two rows.
    may_be_mask = wrong is not index or wrong.shape == operation.args[0].shape[: wrong.rank]
    if may_be_mask and diagnosis.remedy and diagnosis.remedy.fixes:
        as_mask = cast(wrong, cast_code(["bool"]), condition="it is a mask", is_guess=True)
        return diagnosis._replace(
            remedy=diagnosis.remedy.marked(condition="it holds indices", is_guess=True).also(as_mask)
        )
    return diagnosis


def wrong_device(operation: Operation) -> Diagnosis | None:
    operands = [operand for operand in operation.operands() if operand.shape or operand.device != "cpu"]
    if len({operand.device for operand in operands}) < 2 or operation.name in ("getitem", "setitem", "copy", "to"):
        return None
    home = max(operands, key=lambda operand: (operand.is_parameter, operand.device != "cpu"))
    stray = next(operand for operand in operands if operand.device != home.device)
    holder = "its weights are" if home.is_parameter else f"{home.text} is"
    message = f"{operation.title} needs one device, but {stray.text} is on {stray.device} and {holder} on {home.device}"
    fix = wrapped(stray, f"$x.to({home.device!r})" if home.is_parameter else f"$x.to({home.text}.device)")
    if home.is_parameter and home.device == "cpu":
        fix = Candidate(f"model.to({stray.device!r})")
    return Diagnosis("device", message, (stray,), proposed(fix))
