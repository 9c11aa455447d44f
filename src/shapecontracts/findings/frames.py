"""Tells the user's code from libraries' code, and finds it on the stack."""

import enum
import functools
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import FrameType, TracebackType
from typing import NamedTuple

from .finding import NOWHERE, Place

GENERATED_PREFIX = "<shapecontracts"

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_PYTHON = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib"))
_LAUNCHERS = sysconfig.get_path("scripts")
INSTALL_FOLDERS = ("site-packages", "dist-packages")
_MACHINERY = ("torch", "jaxtyping", "beartype", "einops")
_SYNTHETIC = (GENERATED_PREFIX, "<frozen ", "<@beartype", "<eval_with_key>")


class Owner(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()  # installed, and worth pointing at only when no code of the user's is running
    MACHINERY = enum.auto()  # never the line to edit


@functools.lru_cache(maxsize=4096)
def owner_of(path: str) -> Owner:
    if path.startswith((_OURS, *_SYNTHETIC, *_machinery_folders())):
        return Owner.MACHINERY
    parts = path.split(os.sep)
    for index, part in enumerate(parts[:-1]):
        if part in INSTALL_FOLDERS:
            return Owner.MACHINERY if parts[index + 1] in _MACHINERY else Owner.LIBRARY
    if path.startswith(_PYTHON) or os.path.dirname(path) == _LAUNCHERS:
        return Owner.MACHINERY
    return Owner.USER


def _machinery_folders() -> tuple[str, ...]:
    """Covers a torch that was built from source, outside any install folder."""
    files = (getattr(sys.modules.get(name), "__file__", None) for name in _MACHINERY)
    return tuple(os.path.dirname(file) + os.sep for file in files if file)


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


class Call(NamedTuple):
    """A frame, and the instruction that it was at."""

    frame: FrameType
    offset: int


Stack = list[Call]  # outermost first


def running_stack(innermost: FrameType | None = None) -> Stack:
    return [Call(frame, frame.f_lasti) for frame in outward(innermost or sys._getframe(1))][::-1]


def traceback_of(error: BaseException) -> Stack:
    calls, entry = [], error.__traceback__
    while entry is not None:
        calls.append(Call(entry.tb_frame, entry.tb_lasti))
        entry = entry.tb_next
    return calls


def stack_of(error: BaseException) -> Stack:
    """Its traceback, after the calls that it has yet to pass through."""
    calls = traceback_of(error)
    caller = calls[0].frame.f_back if calls else None
    return [*(running_stack(caller) if caller else ()), *calls]


def chain_of(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that it came from."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or link.__context__


def drop_our_frames(error: BaseException) -> None:
    """Takes our wrappers and hooks out of the traceback of the error, and of those that it came from."""
    for link in chain_of(error):
        entries, entry = [], link.__traceback__
        while entry is not None:
            entries.append(entry)
            entry = entry.tb_next
        kept = None
        for entry in reversed(entries):
            if not entry.tb_frame.f_code.co_filename.startswith((_OURS, GENERATED_PREFIX)):
                kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        link.__traceback__ = kept


def user_frame(frames: Iterable[FrameType] | None = None) -> FrameType | None:
    """The first frame of the user's own code, else of a library. By default, looks up the running stack."""
    library = None
    for frame in outward(sys._getframe(1)) if frames is None else frames:
        owner = owner_of(frame.f_code.co_filename)
        if owner is Owner.USER:
            return frame
        if owner is Owner.LIBRARY:
            library = library or frame
    return library


def place_of(frame: FrameType | None) -> Place:
    return NOWHERE if frame is None else Place(frame.f_code.co_filename, frame.f_lineno or 0)


def user_place() -> Place:
    return place_of(user_frame())
