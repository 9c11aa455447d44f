"""Runs torch's operations on fake tensors, and turns what they refuse into failures."""

import ast
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..diagnose.builds import noted_site
from ..diagnose.operations import canonical, op_of
from ..diagnose.refusals import is_refusal
from ..diagnose.reporting import Case
from ..findings.finding import Finding
from ..rules.facts import ELEMENTWISE, RESHAPES, VIEWS, Trait, facts_of
from ..rules.losses import not_a_scalar
from ..rules.models import UNEXPLAINED
from ..rules.operation import UNTOLD, Diagnosis, Operand, Operation
from ..rules.silent import softmax_of_one
from .frames import Stop
from .marks import ANY_DTYPE, LAID_OUT, Marks, all_marks, marks_of, twin
from .sizes.failures import Failure, Premise
from .sizes.size import Size
from .source import is_main_guard
from .values.base import ITEMS_PER_STEP, LONGEST_SEQUENCE, Args, Kwargs, Value, leaves
from .values.unknown import Unknown

if TYPE_CHECKING:
    from .run import Run

Explanation = Callable[[], Unknown | None]

KNOWN = (int, float, complex, str, type(None), type(...), range, Tensor, torch.dtype, torch.memory_format)
NO_BEARING_ON_SHAPES = frozenset(
    "device requires_grad generator pin_memory non_blocking memory_format inplace training eps p dropout dropout_p "
    "momentum negative_slope label_smoothing ignore_index align_corners antialias alpha beta "
    "is_causal scale value min max padding_idx pos_weight".split()
)
# What a real run may raise besides a RuntimeError, where fake kernels differ.
_ALSO_RAISES = {
    "loss-batch": ValueError,
    "loss-target": ValueError,
    "no-such-axis": IndexError,
    "mask-size": IndexError,
}


def concrete(run: "Run", value: Any, depth: int = 6) -> Any:
    """The value as torch takes it, as far as it is known."""
    value = run.current(value)
    if isinstance(value, Size):
        return int(value)
    if isinstance(value, Value):
        return value.for_torch()
    if isinstance(value, slice):
        return slice(*(concrete(run, part) for part in (value.start, value.stop, value.step)))
    if isinstance(value, dict) and depth:
        return {key: concrete(run, item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth:
        run.spend(len(value) // ITEMS_PER_STEP)
        items = [concrete(run, item, depth - 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def is_known(value: Any) -> bool:
    return all(isinstance(leaf, KNOWN) for leaf in leaves(value))


def operate(run: "Run", name: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    """Call one of torch's functions, assuming what has to be assumed of its arguments."""
    result = _operate(run, name, function, concrete(run, args), concrete(run, kwargs))
    if run.sights and name != "getitem":  # whose index has been made concrete by now
        run.sights.follower.follow_as_written(canonical(name), args, kwargs, result)
    return result


def _operate(run: "Run", name: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    if facts_of(name).family in ("factory", "filled_factory", "view"):
        start = 1 if name in VIEWS or name.startswith("new_") else 0  # the sizes come after the tensor
        args[start:] = concrete(run, [_as_numbers(run, value) for value in args[start:]])
    has_open_dtype = not is_known(kwargs.get("dtype"))
    if isinstance(out := kwargs.pop("out", None), Tensor):
        run.spoil(out, "it is passed as `out`")
    unknown = {key for key, value in kwargs.items() if not is_known(value)}
    ignored = {"device"} | (unknown & {*NO_BEARING_ON_SHAPES, "dtype"})
    if name in ("clamp", "clip", "clamp_", "masked_fill", "masked_fill_"):  # these can't do without
        kwargs |= dict.fromkeys(ignored & {"min", "max", "value"}, 0)
        ignored -= {"min", "max", "value"}
    kwargs = {key: value for key, value in kwargs.items() if key not in ignored}
    if name in ("cross_entropy", "nll_loss"):
        args = run.assumptions.with_fitting_targets(args)
    if is_known([args, kwargs]):
        result = _operate_on_known(run, name, function, args, kwargs)
    else:
        result = run.assumptions.operation(name, function, args, kwargs)
    return with_open_dtype(run, result) if has_open_dtype else result


def _as_numbers(run: "Run", sizes: Any) -> Any:
    return [run.as_number(size) for size in sizes] if isinstance(sizes, list | tuple) else run.as_number(sizes)


def with_open_dtype(run: "Run", value: Any) -> Any:
    return also_marked(run, value, ANY_DTYPE) if isinstance(value, Tensor) else value


def also_marked(run: "Run", tensor: Tensor, mark: Hashable) -> Tensor:
    other = twin(tensor, marks_of(tensor) | {mark})
    run.watcher.records.set(other, run.watcher.records.of(tensor))
    return other


def _operate_on_known(run: "Run", name: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    tensors = [leaf for leaf in leaves([args, kwargs]) if isinstance(leaf, Tensor)]
    if not tensors and canonical(name) in ELEMENTWISE:  # fakes would compute this for real
        return run.lose(f"{name} of plain numbers is not followed")
    if _is_too_large(run, name, args, kwargs):
        return run.lose(f"{name} gives more than {LONGEST_SEQUENCE} pieces")
    result = attempt(run, name, lambda: function(*args, **kwargs), tensors)
    if name in VIEWS and isinstance(result, Unknown) and result.cause.failure and run.probe.has_guessed:
        viewed = run.assumptions.viewed(result, name, args[1:])  # other sizes may well fit, so go on
        return result if viewed is NotImplemented else viewed
    if name == "squeeze" and run.probe.sizes and isinstance(result, Tensor):
        return also_marked(run, result, Premise(_kept_by_squeeze(args, kwargs)))
    return result


def _kept_by_squeeze(args: Args, kwargs: Kwargs) -> tuple[int, ...]:
    """If one of these is a probe, the real size may be 1."""
    shape = args[0].shape if args else ()
    dim = kwargs.get("dim", args[1] if len(args) > 1 else None)
    return tuple(shape) if dim is None or not shape else tuple(shape[axis] for axis in leaves(dim))


def _is_too_large(run: "Run", name: str, args: Args, kwargs: Kwargs) -> bool:
    """Fakes hold no data, but each piece of a split is an object, and a range is read item by item."""
    if any(isinstance(leaf, range) and leaf[LONGEST_SEQUENCE:] for leaf in leaves([args, kwargs])):
        return True
    if name not in ("unbind", "split", "chunk") or not args or not isinstance(args[0], Tensor):
        return False
    settings = [*args[1:], *(value for key, value in kwargs.items() if key != "dim")]
    if name == "unbind":  # a split into pieces of 1
        settings.insert(0, 1)
    size, dim, *_ = *settings, 0, 0
    dim = kwargs.get("dim", dim)
    if type(size) is not int or type(dim) is not int or not -args[0].dim() <= dim < args[0].dim():
        return False
    length = args[0].shape[dim]
    pieces = min(size, length) if name == "chunk" else length // max(size, 1)
    run.spend(min(pieces, LONGEST_SEQUENCE))
    return bool(pieces > LONGEST_SEQUENCE)


def attempt(
    run: "Run", name: str, action: Callable[[], Any], inputs: list[Tensor], otherwise: Explanation = lambda: None
) -> Any:
    """What the action gives under the watcher. Unknown if it fails, which may be a bug or only a limit of fakes.

    `otherwise` may account for an error of Python code that no rule explains.
    """
    watcher = run.watcher
    depth, watcher.refusal = len(watcher.calls), None
    try:
        with watcher.on():
            result = action()
    except (Stop, RecursionError):
        raise
    except Exception as error:
        del watcher.calls[depth:]
        watcher.warnings.clear()
        return _refused(run, name, error, all_marks(inputs), otherwise)
    while watcher.warnings:
        case = watcher.warnings.pop(0)
        if not _may_be_for_other_models(run, case) and (diagnosis := case.diagnosis()):
            run.fail(_failure(case, diagnosis, all_marks(inputs)), (), case.site)
    if inputs:
        run.operations += 1
    if not run.has_wrong_rank:
        run.outcome.passed.add(run.frame.node)
    if run.aides and not run.doubt:
        run.log.passed_at[run.site().place()] = run.operations
    return result


def _may_be_for_other_models(run: "Run", case: Case) -> bool:
    """A branch that we may have taken by a guess can be what keeps a model of one output from a softmax."""
    is_a_guess = run.conditions > 0 or run.probe.has_guessed
    if case.rule is not softmax_of_one or not is_a_guess or run.aides:  # a trial has its finding already
        return False
    nodes = ast.walk(run.frame.source.tree)
    branches = (node for node in nodes if isinstance(node, ast.If | ast.IfExp) and not is_main_guard(node))
    return any(node is run.frame.node for branch in branches for node in ast.walk(branch))


def expect_scalar(run: "Run", loss: Tensor) -> None:
    """What `backward()` asks of a loss."""
    if loss.numel() != 1:
        site, scene = run.site(), run.watcher.scene
        operation = scene.spelled(scene.operation(op_of(Tensor.backward), (loss,), {}), site)
        case = Case(not_a_scalar, operation, site)
        if diagnosis := case.diagnosis():
            run.fail(_failure(case, diagnosis, marks_of(loss)))


def _refused(run: "Run", name: str, error: Exception, marks: Marks, otherwise: Explanation) -> Unknown:
    case = run.watcher.refusal if is_refusal(error) else None
    if case is None and (type(error).__name__ == "EinopsError" or isinstance(error, ValueError | AssertionError)):
        case = run.watcher.scene.refused_in(error, run.site())
    diagnosis = case.diagnosis() if case else None
    if case is None or diagnosis is None or not _counts(run, case, diagnosis, marks):
        if isinstance(error, ValueError | AssertionError) and (failed := otherwise()) is not None:
            return failed
        return run.lose(f"{name} cannot be run on fake tensors ({type(error).__name__})")
    failure = _failure(case, diagnosis, marks)
    return run.fail(failure, (type(error), RuntimeError, _ALSO_RAISES.get(diagnosis.rule, RuntimeError)))


def _counts(run: "Run", case: Case, diagnosis: Diagnosis, marks: Marks) -> bool:
    """Whether a real run would surely fail too."""
    if diagnosis.rule == "dtype":
        has_open_floats = run.watcher.floats_are_open and all(o.dtype.is_floating_point for o in diagnosis.shown)
        return ANY_DTYPE not in marks and not (has_open_floats and "loss" not in facts_of(case.operation.name).family)
    conditions = {
        "device": False,
        "norm-batch": not run.is_made_up,
        "view-strides": diagnosis.clash != UNTOLD and LAID_OUT not in marks,
        UNEXPLAINED: Trait.TRUSTED in facts_of(case.operation.name).traits and not run.watcher.is_in_library,
    }
    return conditions.get(diagnosis.rule, True)


def _failure(case: Case, diagnosis: Diagnosis, marks: Marks) -> Failure:
    layer = case.operation.layer
    built = noted_site(layer.module) if layer and layer.module is not None else None
    had_run = layer is not None and layer.has_run

    def render(operation: Operation) -> Finding | None:
        if operation.layer is not None:  # a real run would have got no further
            operation.layer.has_run = had_run
        return case._replace(operation=operation).finding()

    given = leaves([case.operation.args, case.operation.kwargs])
    numbers = tuple(getattr(value, "shape", value) for value in given if isinstance(value, Operand | int))
    where = built.node() if built else None
    return Failure(
        diagnosis.rule, diagnosis.clash, case.operation, render, where, numbers, _flattened(diagnosis), marks
    )


def _flattened(diagnosis: Diagnosis) -> tuple[int, ...]:
    step = diagnosis.shown[0].last_step if diagnosis.rule == "linear-size" else None
    if step is None:
        return ()
    is_flatten = step.op in RESHAPES and len(step.shape) == 2 and step.shape[:1] == step.before[:1]
    return step.before[1:] if is_flatten else ()
