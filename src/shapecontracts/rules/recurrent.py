"""What fits an RNN, an LSTM, a GRU and their cells."""

from typing import Any

from torch import nn

from ..dims.display import as_tuple, count, role_of
from .constructors import built_here, rebuilt, resized
from .operation import Cause, Diagnosis, Operand, Operation, Remedy, Sizes, first_difference
from .trails import last_change, squeezed_batch


def recurrent(operation: Operation) -> Diagnosis | None:
    x, state = operation.get(0, "input"), operation.get(1, "hx")
    module = operation.module
    if not isinstance(module, nn.RNNBase | nn.RNNCellBase) or not isinstance(x, Operand):
        return None
    rank = 2 if isinstance(module, nn.RNNCellBase) else 3
    if x.rank not in (rank - 1, rank):
        layout = "batch" if rank == 2 else "batch seq" if module.batch_first else "seq batch"
        message = f'{operation.title} expects "{layout} {module.input_size}" but receives {as_tuple(x.shape)}'
        stray = [axis for axis in range(1, x.rank - 1) if x.shape[axis] == 1]
        fits = stray and x.rank == rank + 1 and x.shape[-1] == module.input_size
        return Diagnosis(
            "rnn-size",
            message,
            (x,),
            Remedy(f"{x.text}.squeeze({stray[0]})" if fits else None, last_change(x)),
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


def _input_remedy(operation: Operation, x: Operand, size: int, rank: int) -> Remedy:
    if size == 1 and x.rank == rank - 1:
        return built_here(operation, f"{x.text}.unsqueeze(-1)  # one feature at each step")
    remedy = resized(operation, input_size=x.shape[-1])
    if x.rank == 3 and x.shape[1] == size:
        swap = f"{x.text}.transpose(1, 2)"
        fix = f"{swap}  # the features go last" if x.kind == "map" else f"if axis 1 holds the features: {swap}"
        return remedy._replace(fix=fix if x.kind == "map" or not remedy.fix else f"{fix}; if not: {remedy.fix}")
    return remedy._replace(causes=(*remedy.causes, *last_change(x)))


def _state(operation: Operation, module: Any, x: Operand, state: Any) -> Diagnosis | None:
    is_pair = isinstance(state, tuple | list)
    if is_pair != isinstance(module, nn.LSTM | nn.LSTMCell):
        wants, fix = ("one tensor", "pass h alone") if is_pair else ("a pair (h, c)", "pass (h, c), two tensors")
        return Diagnosis(
            "rnn-state", f"{operation.title} takes its state as {wants}", (x,), built_here(operation, fix), clash=None
        )
    for index, part in enumerate(state if is_pair else [state]):
        width = (0 if index else getattr(module, "proj_size", 0)) or module.hidden_size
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
    rows = module.num_layers * (1 + module.bidirectional)
    return (rows, x.shape[0 if module.batch_first else 1]) if x.rank == 3 else (rows,)


def _state_remedy(operation: Operation, module: Any, x: Operand, state: Operand, expected: Sizes) -> Remedy:
    made = (*last_change(state), Cause(operation.layer))
    if state.rank == x.rank + 1 == 3:
        return squeezed_batch(x) or Remedy(
            f"give {x.text} its missing axis: it is taken as one sequence", last_change(x)
        )
    if state.rank != 3 or len(expected) != 3:
        return Remedy(f"make the state {as_tuple(expected)}", made)
    batch_axis = 0 if module.batch_first else 1
    only_batch_differs = state.shape[::2] == expected[::2]
    if only_batch_differs and state.shape[1] == x.shape[1 - batch_axis] and role_of(x.name_at(batch_axis)) != "batch":
        if not module.batch_first or role_of(x.name_at(1)) == "batch":
            return rebuilt(operation.layer, batch_first=not module.batch_first)
    rows = "2 * num_layers" if module.bidirectional else "num_layers"
    return Remedy(f"make the state {as_tuple(expected)}: ({rows}, {x.text}.size({batch_axis}), hidden_size)", made)
