"""A made-up call can lead into another file's plumbing, such as a framework's set-up. That is given up early."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from ..source import Source
from ..values.base import Args, Kwargs, leaves
from ..values.functions import Bound, Function

if TYPE_CHECKING:
    from ..run import Run

_IDLE_STEPS = 1000  # without a layer or an operation
_ALWAYS_FOLLOWED = ("__init__", "__post_init__", "forward", "__call__")


class Detour(NamedTuple):
    start: int
    work: tuple[int, int]
    depth: int


class _GivenUp(BaseException):
    def __init__(self, detour: Detour) -> None:
        self.detour = detour


def _work(run: "Run") -> tuple[int, int]:
    return run.operations, len(run.layers_met)


def is_detour(run: "Run", function: Function, args: Args, kwargs: Kwargs) -> bool:
    if not run.is_made_up or function.scope.source is run.source or function.name.endswith(_ALWAYS_FOLLOWED):
        return False
    return not any(isinstance(leaf, Tensor) for leaf in leaves([args, kwargs]))


def take(run: "Run", function: Function, args: Args, kwargs: Kwargs, follow: Callable[[], Any]) -> Any:
    call = run.frame.node, function.node
    if call not in run.project.dead_ends:
        detour, mark = Detour(run.outcome.steps, _work(run), len(run.frames)), run.heap.mark()
        run.detours.append(detour)
        try:
            return follow()
        except _GivenUp as given_up:
            if given_up.detour is not detour:
                raise
            run.heap.undo(mark)
            run.project.dead_ends.add(call)
        finally:
            run.detours.pop()
    is_method = function.owner is not None and function.binding != "staticmethod" and bool(args)
    return run.not_followed([Bound(function, (args[0],)), *args[1:]] if is_method else [function, *args], kwargs)


@contextlib.contextmanager
def costed(run: "Run", source: Source, name: str) -> Iterator[bool]:
    """Whether another file's global is worth working out. One that has taken long, and idly, isn't again."""
    may_skip = run.is_made_up and source is not run.source
    start, work, dead_ends = run.outcome.steps, _work(run), len(run.project.dead_ends)
    yield not may_skip or (source, name) not in run.project.dead_ends
    is_own_cost = dead_ends == len(run.project.dead_ends)
    if may_skip and is_own_cost and work == _work(run) and run.outcome.steps > start + _IDLE_STEPS:
        run.project.dead_ends.add((source, name))


def give_up_if_idle(run: "Run") -> None:
    for detour in run.detours:
        is_idle = detour.work == _work(run) and run.outcome.steps > detour.start + _IDLE_STEPS
        if is_idle and not any(frame.is_aside for frame in run.frames[detour.depth :]):  # an import happens only once
            raise _GivenUp(detour)
