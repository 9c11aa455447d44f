"""Notices an `explain()` that stands as a statement of its own, and so watches nothing."""

import dis
import sys
from types import CodeType, FrameType

from ..findings.finding import finding_at
from ..findings.frames import place_of
from ..findings.ignores import is_ignored
from ..findings.session import running_shell
from .gates import current_listener

# What follows a call whose result is dropped, or is only shown at a prompt (before Python 3.12, and since).
_DISCARDING = {dis.opmap.get(name) for name in ("POP_TOP", "PRINT_EXPR", "CALL_INTRINSIC_1")}
_last_hinted: list[tuple[CodeType, int]] = []


def hint_if_idle(caller: FrameType) -> None:
    """It is printed, as a warning would stop a program that has turned warnings into errors."""
    code, offset = caller.f_code, caller.f_lasti
    following = next((own for own in code.co_code[offset + 2 :: 2] if own != dis.opmap["CACHE"]), -1)
    if following not in _DISCARDING or any(own is code and at == offset for own, at in _last_hinted):
        return
    _last_hinted[:] = [(code, offset)]
    message = "explain() watches nothing when it is called on its own"
    finding = finding_at(place_of(caller), "idle-explain", message, advice=_advice(), severity="note")
    if not is_ignored(finding):
        print(finding, file=sys.stderr)


def _advice() -> str:
    if current_listener() is not None:
        return "take it out, as this code is watched already"
    if running_shell() is not None:
        return "watch every cell with `%load_ext shapecontracts`, or some code in a `with sc.explain():` block"
    return "put the code in a `with sc.explain():` block, or start the program with `shapecontracts run`"
