"""What a profile function can read from a frame. The one file here that knows bytecode."""

import dis
import functools
import inspect
import os
from types import CodeType, FrameType
from typing import Any

from ...findings.frames import Owner, owner_of
from ..rows import FunctionId

_RESUME = dis.opmap["RESUME"]
_RETURNS = frozenset(dis.opmap[name] for name in ("RETURN_VALUE", "RETURN_CONST") if name in dis.opmap)
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS

_real_path = functools.cache(os.path.realpath)


@functools.lru_cache(maxsize=16384)
def is_users_file(path: str) -> bool:
    return owner_of(path) is Owner.USER and os.path.isfile(path)


def is_defined(code: CodeType) -> bool:
    """By a `def`: it is no module, class body, lambda or comprehension."""
    return bool(code.co_flags & inspect.CO_OPTIMIZED) and not code.co_name.startswith("<")


def id_of(code: CodeType) -> FunctionId:
    return FunctionId(_real_path(code.co_filename), code.co_firstlineno, code.co_qualname.replace(".<locals>", ""))


def is_resumable(code: CodeType) -> bool:
    return bool(code.co_flags & _RESUMABLE)


def is_generator(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_GENERATOR)


def is_starting(frame: FrameType) -> bool:
    """A generator's frame is also "called" each time that it goes on."""
    if not is_resumable(frame.f_code):
        return True
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return operation == _RESUME and argument == 0


def has_returned(frame: FrameType) -> bool:
    """A frame also "returns" when it yields, and when an exception passes through it."""
    return frame.f_code.co_code[frame.f_lasti] in _RETURNS


def hands_out(frame: FrameType, value: object) -> bool:
    """Whether the value of a return event is what a result's hint describes."""
    if is_generator(frame.f_code):
        return value is not None and not has_returned(frame)
    return has_returned(frame)


def parameter_names(code: CodeType) -> tuple[str, ...]:
    starred = (code.co_flags & _STARRED).bit_count()
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


def arguments_of(frame: FrameType) -> dict[str, Any]:
    variables = frame.f_locals
    return {name: variables[name] for name in parameter_names(frame.f_code)}
