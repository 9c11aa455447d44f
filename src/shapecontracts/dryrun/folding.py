"""Chooses the lines of a trace's table: the calls down to some depth, with repeats folded into one."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .table import Row

_NUMBER = re.compile(r"([0-9]+)")
_LONGEST_CYCLE = 64
_MOST_LISTED = 3


class Repeat(NamedTuple):
    times: int
    takes_turns: bool  # with its neighbours, as in `a b a b`

    def __str__(self) -> str:
        return f"x{self.times} in turn" if self.takes_turns else f"x{self.times}"


class Line(NamedTuple):
    row: "Row"  # the first of the calls that it stands for
    name: str
    repeats: tuple[Repeat, ...]  # innermost first


@dataclass
class _Call:
    row: "Row"
    inner: list["_Call"] = field(default_factory=list)
    has_failed: bool = False
    kind: int = 0  # equal for calls that would print alike, but for the numbers in their names
    is_block: bool = False


def folded(rows: Sequence["Row"], depth: int | None, has_failed: bool) -> list[Line]:
    """The calls that were running at a failure are shown at any depth."""
    calls = _tree(rows)
    running = calls
    while has_failed and running and not running[-1].row.outputs:
        running[-1].has_failed = True
        running = running[-1].inner
    _classify(calls, math.inf if depth is None else depth, {})
    return list(_lines([[call] for call in calls], ()))


def _tree(rows: Sequence["Row"]) -> list[_Call]:
    levels: list[list[_Call]] = [[]]
    for row in rows:
        call = _Call(row)
        del levels[row.depth + 1 :]
        levels[-1].append(call)
        levels.append(call.inner)
    return levels[0]


def _classify(calls: list[_Call], depth: float, kinds: dict[object, int]) -> None:
    for call in calls:
        row, call.is_block = call.row, bool(call.inner)
        if row.depth >= depth:
            call.inner = [inner for inner in call.inner if inner.has_failed]
        _classify(call.inner, depth, kinds)
        tensors = [tuple((tensor.shape, tensor.dtype) for tensor in side) for side in (row.inputs, row.outputs)]
        inner_kinds = tuple(inner.kind for inner in call.inner)
        looks = (_NUMBER.sub("0", row.name), row.type, row.parameters, call.has_failed, *tensors, inner_kinds)
        call.kind = kinds.setdefault(looks, len(kinds))


def _lines(places: list[list[_Call]], repeats: tuple[Repeat, ...]) -> Iterator[Line]:
    """Each place holds the calls that stand there in all repeats of what encloses it."""
    firsts = [calls[0] for calls in places]
    at = 0
    while at < len(places):
        length, times = _cycle_at(firsts, at)
        end = at + length * times
        if times > 1:
            cycle = [list(itertools.chain(*places[start:end:length])) for start in range(at, at + length)]
            yield from _lines(cycle, (Repeat(times, length > 1), *repeats))
        else:
            yield Line(firsts[at].row, _joint_name([call.row.name for call in places[at]]), repeats)
            inner = zip(*(call.inner for call in places[at]), strict=True)
            yield from _lines(list(map(list, inner)), ())
        at = end


def _cycle_at(calls: list[_Call], start: int) -> tuple[int, int]:
    """The length and the count of the cycle that covers the most calls from here on."""
    best = (1, 1)
    for length in range(1, min(_LONGEST_CYCLE, (len(calls) - start) // 2) + 1):
        end = start + length
        while end < len(calls) and calls[end].kind == calls[end - length].kind:
            end += 1
        times = (end - start) // length
        is_plain_pair = length * times == 2 and not calls[start].is_block  # reads better as it is
        if times > 1 and length * times > math.prod(best) and not is_plain_pair:
            best = (length, times)
    return best


def _joint_name(names: list[str]) -> str:
    """`layers.0-11.mlp`, for names that differ only in their numbers."""
    names = list(dict.fromkeys(names))
    parts = [list(dict.fromkeys(texts)) for texts in zip(*map(_NUMBER.split, names), strict=True)]
    if math.prod(map(len, parts)) != len(names):  # ranges would name layers that are not among them
        return f"{names[0]} .. {names[-1]}"
    return "".join(texts[0] if len(texts) == 1 else _joint_numbers(texts) for texts in parts)


def _joint_numbers(texts: list[str]) -> str:
    steps = {int(later) - int(earlier) for earlier, later in itertools.pairwise(texts)}
    if steps in ({1}, {-1}):
        return f"{texts[0]}-{texts[-1]}"
    if len(steps) == 1 and len(texts) > _MOST_LISTED:
        return f"{texts[0]},{texts[1]},..,{texts[-1]}"
    return ",".join(texts)
