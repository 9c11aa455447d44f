"""Dry runs of one model at other sizes, within a budget."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ...diagnose.operations import Op
from ...findings.errors import ContractError
from ...rules.facts import CONVOLUTIONS, RECURRENT, TRANSPOSES, VIEWS
from ...rules.fakes import Fakes
from ...rules.models import UNEXPLAINED
from ...rules.operation import Sizes
from ...rules.reshapes import requested_sizes
from ..confirming import is_refused_for_real, rule_of
from ..probe import Done, Probe
from ..runner import Run, dry_run
from ..samples import Inputs, with_shape
from ..sizing import first_tensor
from .indices import Indices, Unpooling, lists_a_missing_position
from .lines import Verdict

# What a run may cost, unless runs at about the sample's size cost nearly as much.
_OPERATIONS = 2000
_OPERATIONS_PER_LAYER = 20
_REAL_ELEMENTS = 2**22


class OutOfBudget(Exception):
    pass


class Trials:
    def __init__(
        self, model: nn.Module, inputs: Inputs, training: bool, runs: int, seconds: float, may_be_real: bool
    ) -> None:
        self.model, self.inputs, self.training = model, inputs, training
        self.shapes = tuple(tuple(tensor.shape) for tensor in inputs.tensors())
        self.has_unseen_indices = False  # in a run that has worked
        self._may_be_real = may_be_real and not any(tensor.device.type == "meta" for tensor in inputs.tensors())
        self._most_runs, self._deadline = runs, time.monotonic() + seconds
        self._verdicts: dict[tuple[Sizes, ...], Verdict] = {}
        self._operations = _OPERATIONS + _OPERATIONS_PER_LAYER * len(list(model.modules()))
        self._elements = _REAL_ELEMENTS
        self._fakes_have_worked = False
        self._folds_are_meant = False

    def verdict(self, shapes: tuple[Sizes, ...]) -> Verdict:
        """With these shapes for the sample's tensors."""
        if shapes not in self._verdicts:
            if len(self._verdicts) >= self._most_runs or time.monotonic() > self._deadline:
                raise OutOfBudget
            try:
                self._verdicts[shapes] = self._judged(shapes)
            except ContractError:  # the model can't have a dry run at this size
                self._verdicts[shapes] = Verdict.UNKNOWN
        return self._verdicts[shapes]

    def _judged(self, shapes: tuple[Sizes, ...]) -> Verdict:
        is_near = _elements_of(shapes) <= 2 * _elements_of(self.shapes)
        operations, elements = (math.inf, math.inf) if is_near else (self._operations, self._elements)
        gauge = functools.partial(_Gauge, original=self.model, most_operations=operations, most_elements=elements)
        attempt = functools.partial(dry_run, self.model, self._resized(shapes), self.training, gauge)
        run = attempt(may_be_real=False)
        if self._is_in_doubt(run):
            if not self._may_be_real or _elements_of(shapes) > elements:
                return Verdict.UNKNOWN
            run = attempt(may_be_real=True)
        if is_near:
            self._operations = max(self._operations, 3 * run.probe.operations)
            self._elements = max(self._elements, run.probe.most_elements)
        verdict = run.probe.verdict_on(run.error)
        if verdict is Verdict.WORKS and run.probe.leaning and _has_changed_the_batch(run):
            self._folds_are_meant |= shapes == self.shapes
            verdict = verdict if self._folds_are_meant else run.probe.leaning
        if verdict is Verdict.WORKS:
            self._fakes_have_worked |= run.probe.on_fakes
            self.has_unseen_indices |= run.probe.has_unseen_indices
        return verdict

    def _is_in_doubt(self, run: Run["_Gauge"]) -> bool:
        """Once the model has run on fakes, an error that it raises itself is about sizes."""
        if not run.probe.on_fakes or run.probe.ended_as is not None:
            return False
        return run.probe.is_in_doubt or (self._may_be_real and not self._fakes_have_worked and not run.is_conclusive())

    def _resized(self, shapes: tuple[Sizes, ...]) -> Inputs:
        remaining = iter(shapes)
        return self.inputs.made(lambda old: with_shape(old, next(remaining)))


def _has_changed_the_batch(run: Run["_Gauge"]) -> bool:
    """`view(-1, 400)` fails for no size at which it can cut the samples into rows."""
    output = first_tensor(run.output)
    return output is not None and output.dim() > 0 and output.shape[0] != run.probe.inputs.tensors()[0].shape[0]


def _elements_of(shapes: tuple[Sizes, ...]) -> int:
    return sum(map(math.prod, shapes))


class _Gauge(Probe):
    """Refuses what only real kernels would, and notes whether the input was too large or too small."""

    def __init__(
        self,
        model: nn.Module,
        inputs: Inputs,
        fakes: Fakes | None,
        original: nn.Module,
        most_operations: float,
        most_elements: float,
    ) -> None:
        super().__init__(model, inputs, fakes)
        self.operations = 0
        self.has_unseen_indices = False
        self.ended_as: Verdict | None = None
        self.leaning: Verdict | None = None
        self._most_operations, self._most_real_elements = most_operations, most_elements
        self._indices, self._flipped = Indices(), Indices(least_size=2)
        self._unpooling = Unpooling()
        if fakes:
            self._assume_values(original)

    def _assume_values(self, original: nn.Module) -> None:
        """Ids of 0 are in any table, and a mask of ones gives the highest positions.

        But padding is not counted, so positions are also worked out with ids of 1 and a padding mask of zeros.
        """
        buffers = dict(original.named_buffers())
        for name, fake in self.model.named_buffers():
            if name in buffers:
                self._indices.assume(fake, buffers[name])
                self._flipped.assume(fake, buffers[name])
        for label, given in self.inputs.labelled_tensors():
            if isinstance(given, Tensor):
                is_mask = "mask" in label
                is_padding_mask = is_mask and "pad" in label
                self._indices.assume(given, 1 if is_mask else 0)
                self._flipped.assume(given, 0 if is_padding_mask else 1)

    def verdict_on(self, error: Exception | None) -> Verdict:
        if self.ended_as is not None:
            return self.ended_as
        if error is None and not any(warning.rule == "view" for warning in self.warnings):
            return Verdict.WORKS
        if error is not None and rule_of(error) == "input-too-small":
            return Verdict.TOO_SMALL
        return self.leaning or Verdict.FAILS

    def operate(self, op: Op, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.operations += _cost_of(op, args)
        if self.operations > self._most_operations:
            self._end(Verdict.UNKNOWN)
        if op.name == "linear" and len(args) > 1 and args[0].dim() and args[0].shape[-1] != args[1].shape[-1]:
            self._end(self.leaning or _compared(args[0].shape[-1], args[1].shape[-1]))
        if op.name in VIEWS and self._is_feature_map(args[0]):
            sizes, per_sample = requested_sizes(args, kwargs) or (), math.prod(args[0].shape[1:])
            if len(sizes) == 2 and sizes[1] > 0 and sizes[1] != per_sample:
                self.leaning = _compared(per_sample, sizes[1])
        if self.on_fakes and any(known.overruns(op, args, kwargs) for known in (self._indices, self._flipped)):
            self._end(Verdict.TOO_LARGE)
        if lists_a_missing_position(op, args):
            self._end(Verdict.TOO_SMALL)
        self.has_unseen_indices |= self.on_fakes and self._indices.may_overrun_unseen(op, args)
        result = super().operate(op, func, args, kwargs)
        if _leaves_nothing(op, args, result):
            self._end(Verdict.TOO_SMALL)
        if self._unpooling.overruns(op, args, result):
            self._end(Verdict.FAILS)
        self._unpooling.follow(op, args, result)
        if self.on_fakes:
            self._indices.follow(op, func, args, kwargs, result)
            self._flipped.follow(op, func, args, kwargs, result)
        elif isinstance(result, Tensor):
            self.most_elements = max(self.most_elements, result.numel())
            if self.most_elements > self._most_real_elements:
                self._end(Verdict.UNKNOWN)
        return result

    def explain_operation(self, error: BaseException, op: Op, func: Any, args: Any, kwargs: Any) -> None:
        """A failure needs no rule here, as it is not shown."""
        was_in_doubt = self.is_in_doubt
        super().explain_operation(error, op, func, args, kwargs)
        if self.is_in_doubt and not was_in_doubt and (op.name == "assert" or rule_of(error) == UNEXPLAINED):
            self.is_in_doubt = not is_refused_for_real(func, args, kwargs)

    def _is_feature_map(self, x: Tensor) -> bool:
        """One whose channels have been moved to the end is about to be read pixel by pixel."""
        operand = self.operand(x)
        return operand.kind == "map" and not (operand.last_step and operand.last_step.op in TRANSPOSES)

    def _end(self, verdict: Verdict) -> None:
        self.ended_as = verdict
        raise Done


def _compared(have: int, want: int) -> Verdict:
    return Verdict.TOO_LARGE if have > want else Verdict.TOO_SMALL


def _cost_of(op: Op, args: tuple[Any, ...]) -> int:
    """A recurrent layer is a few operations for each step and each weight."""
    if op.name not in RECURRENT:
        return 1
    weights = max(len(value) for value in args if isinstance(value, list | tuple))
    steps: int = max(args[0].shape[:-1])
    return 2 * weights * steps


def _leaves_nothing(op: Op, args: tuple[Any, ...], result: object) -> bool:
    """Fake kernels take and make feature maps with a side of 0, which nearly all real ones refuse."""
    if not (op.name in CONVOLUTIONS or op.name == "interpolate" or "_pool" in op.name):
        return False
    return any(isinstance(value, Tensor) and 0 in value.shape[2:] for value in (*args[:1], result))
