"""Everything that contracts need to know of torch's compiler and tracers, private APIs included.

Nothing here imports torch._dynamo or sympy until torch itself has.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Annotated, Any, TypeVar, get_args, get_origin

import torch
from torch.compiler import is_dynamo_compiling

F = TypeVar("F", bound=Callable[..., Any])

is_jit_tracing: Callable[[], bool] = torch._C._is_tracing


def is_captured() -> bool:
    """Whether torch is recording a graph, so that ints and flags may be stand-ins."""
    return is_dynamo_compiling() or torch.compiler.is_compiling()


def may_hold(comparison: Any) -> bool:
    """A comparison of sizes. One that depends on data that a tracer can't see gets the benefit of the doubt."""
    if not is_dynamo_compiling() and not isinstance(comparison, torch.SymBool):
        return bool(comparison)
    from torch.fx.experimental.symbolic_shapes import guard_or_true

    return guard_or_true(comparison)


def example_size(size: Any) -> Any:
    """The int behind a symbolic size, for a message. Unlike `int(size)`, it doesn't specialise the graph."""
    if not isinstance(size, (int, torch.SymInt)):
        return size
    if not is_dynamo_compiling() and (isinstance(size, int) or size.node.is_nested_int()):
        return size
    from torch.fx.experimental.symbolic_shapes import optimization_hint

    return optimization_hint(size, 0)


def run_while_tracing(function: F) -> F:
    """Have torch.compile call the function as it traces, and keep only its result.

    This is `torch.compiler.assume_constant_result`, which would import the compiler.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def skip_frame(code: CodeType, *, callees_too: bool) -> None:
    """Keep torch.compile from compiling this code by itself. Code that it compiles can still inline it.

    A check on its own has no graph to gain. Run by Python, it raises a plain ShapeError and
    doesn't count towards the limit on recompiles.
    """
    frames: Any = torch._C._dynamo.eval_frame
    if not hasattr(frames, "_FrameAction"):  # torch 2.6 can only skip the one frame
        frames.skip_code(code)
        return
    action = frames._FrameAction
    callees = action.SKIP if callees_too else action.DEFAULT
    frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, callees))


def never_compiled_alone(function: F) -> F:
    skip_frame(function.__code__, callees_too=True)
    return function


def hide_annotated_from_fx(wrapper: Any) -> None:
    """fx copies the hints of `__wrapped__` into its code, and writes `Annotated` wrongly. Show it a twin without."""
    function = wrapper.__wrapped__
    kept = {name: hint for name, hint in function.__annotations__.items() if not _holds_annotated(hint)}
    if len(kept) < len(function.__annotations__):
        twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
        twin.__kwdefaults__, twin.__annotations__, twin.__doc__ = function.__kwdefaults__, kept, function.__doc__
        wrapper.__signature__, wrapper.__wrapped__ = inspect.signature(function), twin


def _holds_annotated(hint: object) -> bool:
    return get_origin(hint) is Annotated or any(map(_holds_annotated, get_args(hint)))


@contextlib.contextmanager
def jit_trace_paused() -> Iterator[None]:
    """Under jit.trace sizes are tensors, and comparing them warns. Paused, they are ints."""
    native: Any = torch._C
    recording = native._get_tracing_state()
    native._set_tracing_state(None)
    try:
        yield
    finally:
        native._set_tracing_state(recording)
