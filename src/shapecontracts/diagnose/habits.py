"""Tells a call that only repeats earlier ones from one that is worth watching."""

import itertools
import weakref
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from torch import Tensor

from .modes import no_modes
from .records import Record

_WATCHED_FIRST = 3  # a state that steps hand on may take a step or two to get its shape
_FIRST_SPOT_CHECK, _LONGEST_UNWATCHED = 16, 256  # for what gives no sign of being new, such as a branch in `forward`
_SIZES_OF_AN_AXIS = 3  # after this many, the axis is known to vary
_DEEPEST, _MOST_ITEMS = 3, 16
_MOST_HABITS, _MOST_OUTLINES, _MOST_FLEETING = 1024, 64, 3
_HOLDERS = (tuple, list, dict)

Form = tuple[list[Hashable], list[int]]  # of a call's values: all but the sizes, and the sizes


class Habit:
    """The calls of one model, dataset or optimizer from one place."""

    def __init__(self, owner: object, kind: Hashable) -> None:
        self.owner = weakref.ref(owner)
        self.kind = kind
        self.calls = 0
        self.backwards: int | None = None  # how many backward passes had been watched at its last watched call
        self.is_trained = False  # one follows each call
        self.news = -1  # how much had been new at its last call
        self.next_spot_check = _FIRST_SPOT_CHECK
        self.arguments: tuple[Record | None, ...] = ()  # these two as last watched
        self.result: Record | None = None
        self.latest: weakref.ref[Tensor] | None = None  # the result of its last call, if that was unwatched
        self._last: Form | None = None
        self._sizes: dict[Hashable, list[set[int]]] = {}

    def is_new(self, values: Iterable[Any]) -> bool:
        """Whether they have another structure, dtype or size than all before."""
        outline: list[Hashable] = []
        sizes: list[int] = []
        try:
            with no_modes():
                _read(values, outline, sizes, _DEEPEST)
        except RuntimeError:  # a nested or lazy tensor has no sizes
            return False
        if (outline, sizes) == self._last:
            return False
        self._last = outline, sizes
        seen = self._sizes.get(tuple(outline))
        if seen is None:
            has_room = len(self._sizes) < _MOST_OUTLINES  # else the structure varies, as with a list of boxes
            if has_room:
                self._sizes[tuple(outline)] = [{size} for size in sizes]
            return has_room
        is_new = False
        for size, earlier in zip(sizes, seen, strict=True):
            if size not in earlier and (len(earlier) < _SIZES_OF_AN_AXIS or size <= 1):  # 1 broadcasts and is squeezed
                earlier.add(size)
                is_new = True
        return is_new


def _read(values: Iterable[Any], outline: list[Hashable], sizes: list[int], depth: int) -> None:
    for value in values:
        if type(value) is Tensor:  # to compare the sizes of a tracer's tensors would specialise its graph
            shape = value.shape
            outline += value.dtype, len(shape)
            sizes += shape
        elif depth and isinstance(value, _HOLDERS):
            items = dict.values(value) if isinstance(value, dict) else value
            _read(itertools.islice(items, _MOST_ITEMS), outline, sizes, depth - 1)
        else:
            outline.append(value if type(value) is bool else id(type(value)))


class Habits:
    def __init__(self) -> None:
        self.news = 0  # counts all that has been new: places, shapes and layers
        self._fleeting: Counter[Hashable] = Counter()  # for each class and place, the owners that had few calls
        self._habits: dict[Hashable, Habit] = {}

    def of(self, owner: object, *circumstances: Hashable) -> Habit:
        habit = self._habits.get((id(owner), circumstances))
        return habit if habit is not None and habit.owner() is owner else self._new(owner, circumstances)

    def _new(self, owner: object, circumstances: tuple[Hashable, ...]) -> Habit:
        """Owners that come and go, such as a loss that is made at each step, share the habit of their class."""
        if len(self._habits) > _MOST_HABITS:
            self._habits.clear()
            self._fleeting.clear()
        kind = id(type(owner)), circumstances
        if self._fleeting[kind] >= _MOST_FLEETING and not isinstance(owner, type):
            return self.of(type(owner), *circumstances)
        self._fleeting[kind] += 1
        self.news += 1
        habit = self._habits[id(owner), circumstances] = Habit(owner, kind)
        return habit

    def __iter__(self) -> Iterator[Habit]:
        return iter(self._habits.values())

    def only_repeats(self, habit: Habit) -> bool:
        """Count a call. True if it has been watched, and nothing has been new since the one before."""
        habit.calls += 1
        if habit.calls == habit.next_spot_check:
            if habit.calls == _FIRST_SPOT_CHECK:
                self._fleeting[habit.kind] -= 1
            habit.next_spot_check += min(habit.calls, _LONGEST_UNWATCHED)
            self.news += 1
        is_quiet, habit.news = habit.news == self.news, self.news
        return is_quiet and habit.calls > _WATCHED_FIRST
