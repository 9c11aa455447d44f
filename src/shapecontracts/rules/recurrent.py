"""What fits an RNN, an LSTM, a GRU and their cells."""

import ast
from typing import Any

from torch import nn

from ..dims.display import as_tuple, count, role_of
from ..findings.candidates import Candidate, Code, Evidence, SetArgument
from ..findings.source import text_of
from .constructors import built_here, rebuilt, resized
from .facts import CONVOLUTIONS, facts_of
from .linear import misplaced_features
from .operation import Cause, Diagnosis, Operand, Operation, Remedy, Sizes, first_difference, proposed
from .origins import counts_positions, flattened_axes, history, produced_instead
from .proposals import moved, squeezed, together, unsqueezed, wrapped
from .trails import STRONG, blamed, last_change, squeezed_batch


def recurrent(operation: Operation) -> Diagnosis | None:
    x, state = operation.get(0, "input"), operation.get(1, "hx")
    module = operation.module
    if not isinstance(module, nn.RNNBase | nn.RNNCellBase) or not isinstance(x, Operand):
        return None
    rank = 2 if isinstance(module, nn.RNNCellBase) else 3
    if x.rank not in (rank - 1, rank):
        message = (
            f'{operation.title} expects "{_leading_names(module)} {module.input_size}" but receives {as_tuple(x.shape)}'
        )
        stray = [axis for axis in range(1, x.rank - 1) if x.shape[axis] == 1]
        fits = stray and x.rank == rank + 1 and x.shape[-1] == module.input_size
        return Diagnosis(
            "rnn-size",
            message,
            (x,),
            blamed(x, squeezed(x, stray[0]) if fits else None),
            clash=None,
        )
    if x.shape[-1] != module.input_size:
        message = (
            f"{operation.title} expects {count(module.input_size, 'feature')} in the last axis but "
            f"receives {x.shape[-1]}"
        )
        return Diagnosis(
            "rnn-size",
            message,
            (x,),
            _input_remedy(operation, x, module.input_size, rank),
            clash=(x.shape[-1], module.input_size),
        )
    return None if state is None else _state(operation, module, x, state)


def _leading_names(module: nn.RNNBase | nn.RNNCellBase) -> str:
    if isinstance(module, nn.RNNCellBase):
        return "batch"
    return "batch seq" if module.batch_first else "seq batch"


def _input_remedy(operation: Operation, x: Operand, size: int, rank: int) -> Remedy:
    if size == 1 and x.rank == rank - 1:
        return built_here(operation, unsqueezed(x, -1, "one feature at each step"))
    if x.rank == rank == 3 and x.shape[1] == size and not operation.module.batch_first and _has_samples_first(x):
        return _time_first(operation, x)
    if misplaced := misplaced_features(x, size, x.rank - 1):
        return misplaced.also(causes=built_here(operation).causes)
    remedy = resized(operation, flattened_axes(x, -1), input_size=x.shape[-1]).marked(is_guess=counts_positions(x, -1))
    if x.rank == 3 and x.shape[1] == size:
        swap = moved(x, 1, 2, condition="axis 1 holds the features", evidence=STRONG)
        return proposed(swap, *remedy.fixes, causes=remedy.causes)
    return remedy.also(*produced_instead(x, -1, size).fixes, causes=last_change(x))


def _has_samples_first(x: Operand) -> bool:
    return any(step.op in CONVOLUTIONS and place == 0 for step, place in history(x, 0))


def _time_first(operation: Operation, x: Operand) -> Remedy:
    """A convolution gives (batch, features, time). A mere transpose would run, with the samples as steps."""
    permuted = wrapped(x, "$x.permute(2, 0, 1)", "it takes (time, batch, features)", evidence=STRONG)
    by_sample = [together(moved(x, 1, 2), fix) for fix in rebuilt(operation.layer, batch_first=True).fixes]
    return blamed(x, permuted, *by_sample).also(causes=built_here(operation).causes)


def _state(operation: Operation, module: Any, x: Operand, state: Any) -> Diagnosis | None:
    is_pair = isinstance(state, tuple | list)
    if is_pair != isinstance(module, nn.LSTM | nn.LSTMCell):
        wants, fix = ("one tensor", "pass h alone") if is_pair else ("a pair (h, c)", "pass (h, c), two tensors")
        message = f"{operation.title} takes its state as {wants}"
        return Diagnosis("rnn-state", message, (x,), built_here(operation, Candidate(fix)), clash=None)
    for index, part in enumerate(state if is_pair else [state]):
        is_projected = index == 0 and getattr(module, "proj_size", 0) > 0  # an LSTM projects h, but not c
        width = module.proj_size if is_projected else module.hidden_size
        expected = (*_leading_sizes(module, x), width)
        if part.shape != expected:
            message = f"{operation.title} expects a state of {as_tuple(expected)} but receives {as_tuple(part.shape)}"
            if len(expected) == 3:
                message += "; its axes are layers * directions, batch and hidden size"
            return Diagnosis(
                "rnn-state",
                message,
                (x, part),
                _state_remedy(operation, module, x, part, expected),
                clash=first_difference(part.shape, expected),
            )
    return None


def _leading_sizes(module: Any, x: Operand) -> Sizes:
    if isinstance(module, nn.RNNCellBase):
        return x.shape[:-1]
    directions = 2 if module.bidirectional else 1
    rows = module.num_layers * directions
    batch_axis = 0 if module.batch_first else 1
    return (rows, x.shape[batch_axis]) if x.rank == 3 else (rows,)


def _state_remedy(operation: Operation, module: Any, x: Operand, state: Operand, expected: Sizes) -> Remedy:
    made = (*last_change(state), Cause(operation.layer))
    if state.shape == (1, *expected) and isinstance(module, nn.RNNCellBase):
        return proposed(squeezed(state, 0), causes=made)
    if state.rank == x.rank + 1 == 3 and isinstance(module, nn.RNNBase):
        missing = Candidate(f"give {x.text} its missing axis: it is taken as one sequence")
        return squeezed_batch(x) or blamed(x, missing)
    if (1, *state.shape) == expected:
        return proposed(unsqueezed(state, 0, "one row for the layer"), causes=made)
    if state.rank != 3 or len(expected) != 3:
        return proposed(Candidate(f"make the state {as_tuple(expected)}"), causes=made)
    batch_axis = 0 if module.batch_first else 1
    only_batch_differs = state.shape[::2] == expected[::2]
    if only_batch_differs and state.shape[1] == x.shape[1 - batch_axis] and role_of(x.name_at(batch_axis)) != "batch":
        if not module.batch_first or role_of(x.name_at(1)) == "batch":
            return rebuilt(operation.layer, batch_first=not module.batch_first).marked(evidence=STRONG)
    rows = "2 * num_layers" if module.bidirectional else "num_layers"
    title = f"make the state {as_tuple(expected)}: ({rows}, {x.text}.size({batch_axis}), hidden_size)"
    changes = _resized_state(state, expected, f"{x.text}.size({batch_axis})")
    return proposed(Candidate(title, changes, STRONG if only_batch_differs else Evidence.USUAL), causes=made)


def _resized_state(state: Operand, expected: Sizes, batch: str) -> tuple[SetArgument, ...]:
    """For a state that comes straight from `zeros(rows, batch, width)`."""
    step = state.last_step
    if step is None or facts_of(step.op).family != "factory":
        return ()
    call = step.site.node() if step.site else None
    if state.shape == (expected[1], expected[0], expected[2]) and isinstance(call, ast.Call) and len(call.args) == 3:
        return tuple(SetArgument(step, "", axis, Code(text_of(call.args[1 - axis]))) for axis in (0, 1))
    changes = []
    for axis, (size, wanted) in enumerate(zip(state.shape, expected, strict=True)):
        if size != wanted:
            changes.append(SetArgument(step, "", axis, Code(batch) if axis == 1 else wanted, size))
    return tuple(changes)
