"""Keeps torch's warnings on the lines where they would be without us.

A warning names the frame that is `stacklevel` calls up. Our frames can be passed over, but a function mode also makes
torch enter its function twice. So an operation is called through relays: frames with the places of its real callers.
"""

import functools
import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeVar

from torch.overrides import handle_torch_function

from ..findings.finding import Place
from ..findings.frames import GENERATED_PREFIX, outward, user_frame
from .modes import uncompiled

F = TypeVar("F", bound=Callable[..., Any])

# Python's warnings pass over the frames of any file with these two words in its name.
_PASSED_OVER = f"{GENERATED_PREFIX}, which warnings skip like importlib._bootstrap>"
_RELAY = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__.replace(co_name="<relay>")
_HANDS_TO_MODES = handle_torch_function.__code__
_FARTHEST = 3  # nn.Softmax warns of the frame that is this far above its operation
_MOST_PLACES = 50_000


def passed_over(function: F) -> F:
    """For a function that stands between the program's frames."""
    function.__code__ = function.__code__.replace(co_filename=_PASSED_OVER)
    return uncompiled(function)


class Relays:
    def __init__(self) -> None:
        self._codes: dict[tuple[int, int], tuple[CodeType, CodeType]] = {}
        self.lines: set[Place] = set()  # on which an operation has been seen
        self.ready: dict[tuple[int, int], Any] = {}  # by the id of a code and its offset, where one relay is enough

    def around(self, func: Any, frame: Any) -> tuple[Any, bool]:
        """The function as its callers would call it, and whether the nearest is new. `frame` has called the mode."""
        if sys.gettrace() is not None and _is_debugging():  # a breakpoint would stop in the relays too
            return func, self._relay_all(func, frame)[1]
        relayed, is_new = self._relay_all(func, frame)
        if frame.f_code is not _HANDS_TO_MODES and frame.f_code.co_name != "__torch_function__":
            self.ready[id(frame.f_code), frame.f_lasti] = relayed.func
        return relayed, is_new

    def _relay_all(self, func: Any, frame: Any) -> tuple[Any, bool]:
        if frame.f_code is not _HANDS_TO_MODES:  # C++ always warns of the nearest frame
            return self._relayed(func, frame)
        frame = frame.f_back.f_back
        func, is_new = self._relayed(func, frame)
        for _ in range(_FARTHEST - 1):
            frame = frame.f_back
            while frame is not None and frame.f_code.co_filename == _PASSED_OVER:
                frame = frame.f_back
            if frame is None:
                break
            func, _ = self._relayed(func, frame)
        return func, is_new

    def _relayed(self, func: Any, frame: FrameType) -> tuple[Any, bool]:
        code = frame.f_code
        known = self._codes.get(key := (id(code), frame.f_lasti))
        is_new = known is None
        if known is None:
            if len(self._codes) > _MOST_PLACES:
                self._codes.clear()
                self.ready.clear()
                self.lines.clear()
            relay = _RELAY.replace(co_filename=code.co_filename, co_firstlineno=frame.f_lineno or code.co_firstlineno)
            known = self._codes[key] = relay, code  # the code is kept, so that its id stays its own
            self.lines.add(Place(relay.co_filename, relay.co_firstlineno))
        if code.co_name == "__torch_function__" and (line := user_frame(outward(frame.f_back))) is not None:
            is_new = self._relayed(func, line)[1]  # another mode hands every line's operations on from one place
        return functools.partial(FunctionType(known[0], frame.f_globals), func), is_new


def _is_debugging() -> bool:
    tracer = sys.gettrace()
    return not type(getattr(tracer, "__self__", tracer)).__module__.startswith("coverage")


def drop_relays(error: BaseException) -> None:
    """In a traceback they would repeat the program's lines."""
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        if entry.tb_next.tb_frame.f_code.co_name == _RELAY.co_name:
            entry.tb_next = entry.tb_next.tb_next
        else:
            entry = entry.tb_next
