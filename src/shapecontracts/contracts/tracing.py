"""Everything that contracts need to know of torch's compiler and tracers, private APIs included.

Nothing here imports torch._dynamo or sympy until torch itself has.
"""

import contextlib
import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

import torch
from torch.compiler import is_dynamo_compiling

from ..findings.errors import ShapeWarning
from ..findings.frames import GENERATED_PREFIX, user_place

F = TypeVar("F", bound=Callable[..., Any])

is_jit_tracing: Callable[[], bool] = torch._C._is_tracing
SCRIPTS_A_FUNCTION = torch.jit.frontend.get_jit_def  # TorchScript calls it with each `fn` that it compiles

_VERSION = tuple(int(number) for number in torch.__version__.split(".")[:2])
CAN_COMPILE_CHECKS = _VERSION >= (2, 10)
_HAS_GUARD_OR_TRUE = _VERSION >= (2, 8)
_HAS_OPTIMIZATION_HINT = _VERSION >= (2, 12)
_SHOWS_RAISED_TEXT = _VERSION >= (2, 13)
_frames: Any = torch._C._dynamo.eval_frame
_CAN_SKIP_CALLEES = hasattr(_frames, "_FrameAction")

_noted = threading.local()
_has_stepped_aside = threading.Event()


class _ByReference(functools.partial[bool]):
    def __reduce__(self) -> str:
        return "picklable_is_jit_tracing"


# For wrappers that cloudpickle copies. Older versions' own function doesn't pickle.
picklable_is_jit_tracing = is_jit_tracing if _VERSION >= (2, 10) else _ByReference(is_jit_tracing)


def is_captured() -> bool:
    """Whether torch is recording a graph, so that ints and flags may be stand-ins."""
    return is_dynamo_compiling() or torch.compiler.is_compiling()


def may_hold(comparison: Any) -> bool:
    """A comparison of sizes. One that depends on data that a tracer can't see gets the benefit of the doubt."""
    if not is_dynamo_compiling() and not isinstance(comparison, torch.SymBool):
        return bool(comparison)
    if not _HAS_GUARD_OR_TRUE:
        return comparison.node.hint is None or bool(comparison)
    from torch.fx.experimental.symbolic_shapes import guard_or_true

    return guard_or_true(comparison)


def example_size(size: Any) -> Any:
    """The int behind a symbolic size, for a message. Unlike `int(size)`, it doesn't specialise the graph."""
    if not isinstance(size, (int, torch.SymInt)):
        return size
    if not is_dynamo_compiling() and (isinstance(size, int) or size.node.is_nested_int()):
        return size
    if not _HAS_OPTIMIZATION_HINT:
        return _example_of(size) or 0
    from torch.fx.experimental.symbolic_shapes import optimization_hint

    return optimization_hint(size, 0)


def run_while_tracing(function: F) -> F:
    """Have torch.compile call the function as it traces, and keep only its result.

    This is `torch.compiler.assume_constant_result`, which would import the compiler.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def _example_of(symbol: Any) -> Any:
    """The value that a symbol has in the call being traced, for versions of torch that have no function for it."""
    if not is_dynamo_compiling():
        return symbol.node.hint
    from torch._dynamo.comptime import comptime

    comptime(_note_example)  # it sees the symbol, but can't return anything
    return _noted_example()


def _note_example(compiler: Any) -> None:
    symbol = compiler.get_local("symbol")
    value = symbol.as_python_constant() if symbol.is_python_constant() else symbol.as_fake()
    _noted.example = value.node.hint if hasattr(value, "node") else value


@run_while_tracing
def _noted_example() -> Any:
    return _noted.example


def give_up_trace(reason: str) -> None:
    """Call before raising in a trace. With `fullgraph=True`, older versions would hide the error's text."""
    if not _SHOWS_RAISED_TEXT:
        torch._dynamo.graph_break(msg=reason)


def steps_aside() -> bool:
    """Whether a check is being traced by a torch.compile too old for it. The first time, that is a warning."""
    if CAN_COMPILE_CHECKS or not is_dynamo_compiling():
        return False
    _warn_of_old_compiler()
    return True


@run_while_tracing
def _warn_of_old_compiler() -> None:
    if not _has_stepped_aside.is_set():
        _has_stepped_aside.set()
        text = f"contracts are not checked in compiled code, which needs torch 2.10 or later, not {torch.__version__}"
        # With no finding, as the program is not at fault.
        warnings.warn_explicit(ShapeWarning(text), ShapeWarning, *user_place())


def skip_frame(code: CodeType, *, callees_too: bool) -> None:
    """Keep torch.compile from compiling this code by itself. Code that it compiles can still inline it.

    A check on its own has no graph to gain. Run by Python, it raises a plain ShapeError and
    doesn't count towards the limit on recompiles.
    """
    if not _CAN_SKIP_CALLEES:
        _frames.skip_code(code)
        return
    action = _frames._FrameAction
    callees = action.SKIP if callees_too else action.DEFAULT
    _frames.set_code_exec_strategy(code, _frames._FrameExecStrategy(action.SKIP, callees))


def never_compiled_alone(function: F) -> F:
    skip_frame(function.__code__, callees_too=True)
    return function


def with_callees_uncompiled(function: F) -> F:
    """`never_compiled_alone` spares the callees too, except in torch 2.6. This does there, at the cost of a frame."""
    if _CAN_SKIP_CALLEES:
        return never_compiled_alone(function)

    @functools.wraps(function)
    @never_compiled_alone
    def uncompiled(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return function(*args, **kwargs)
        compiler = _frames.set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            _frames.set_eval_frame(compiler)

    return cast(F, uncompiled)


@functools.cache
def let_torchscript_see_through() -> None:
    """TorchScript reads a wrapped function's source, but looks its names up in the wrapper, and offers no hook."""
    internals: Any = torch._jit_internal
    names_in = internals.get_closure

    def get_closure(function: Any) -> Any:
        while function.__code__.co_filename.startswith(GENERATED_PREFIX) and hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        return names_in(function)

    internals.get_closure = get_closure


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
