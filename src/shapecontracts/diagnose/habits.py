"""Tells a call that only repeats earlier ones from one that is worth watching."""

import itertools
import weakref
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from torch import Size, Tensor

from .modes import no_modes
from .records import Record

_WATCHED_FIRST = 3  # a state that steps hand on may take a step or two to get its shape
_FIRST_SPOT_CHECK, _LONGEST_UNWATCHED = 32, 256  # for what gives no sign of being new, such as a branch in `forward`
_SIZES_OF_AN_AXIS = 3  # after this many, the axis is known to vary
_MOST_FLEETING, _FEW_CALLS = 3, 16
_MOST_ITEMS, _MOST_OUTLINES, _MOST_HABITS = 16, 64, 1024
_HOLDERS = (tuple, list, dict)

Form = list[Any]  # of a call's values: each tensor's dtype and shape, each flag, and the class of anything else


def _form_of(values: Iterable[Any], opens_holders: bool = True) -> Form:
    form: Form = []
    for value in values:
        kind = type(value)
        if kind is Tensor:  # no subclass, as to compare the sizes of a tracer's tensors would specialise its graph
            form += value.dtype, value.shape
        elif opens_holders and issubclass(kind, _HOLDERS):
            form += _form_of(itertools.islice(_items_of(value), _MOST_ITEMS), opens_holders=False)
        else:
            form.append(value if kind is bool else id(kind))
    return form


def _items_of(holder: Any) -> Iterable[Any]:
    """Without running any code of a subclass."""
    if isinstance(holder, dict):
        return dict.values(holder)
    return list.__iter__(holder) if isinstance(holder, list) else tuple.__iter__(holder)


class Habit:
    """The calls of one model, dataset or optimizer from one place."""

    def __init__(self, owner: object) -> None:
        self.owner = weakref.ref(owner)
        self.calls = 0
        self.next_spot_check = _FIRST_SPOT_CHECK
        self.news = -1  # how much had been new at its last call
        self.form: Form = []  # of its last call
        self.backwards: int | None = None  # how many backward passes had been watched at its last call, if that was
        self.is_trained = False  # one follows each call
        self.arguments: tuple[Record | None, ...] = ()  # these two as last watched
        self.result: Record | None = None
        self.result_id = 0  # of its last call, if that was unwatched and trained on
        self._sizes: dict[Hashable, list[set[int]]] = {}

    def is_new(self, values: Iterable[Any]) -> bool:
        """Whether they have another structure, dtype or size than all before."""
        try:
            with no_modes():
                form = _form_of(values)
        except RuntimeError:  # a nested tensor has no sizes
            return False
        if form == self.form:
            return False
        self.form = form
        outline = tuple([(len(part),) if type(part) is Size else part for part in form])
        sizes = [size for part in form if type(part) is Size for size in part]
        seen = self._sizes.get(outline)
        if seen is None:
            has_room = len(self._sizes) < _MOST_OUTLINES  # else the structure varies, as with a list of boxes
            if has_room:
                self._sizes[outline] = [{size} for size in sizes]
            return has_room
        is_new = False
        for size, earlier in zip(sizes, seen, strict=True):
            if size not in earlier and (len(earlier) < _SIZES_OF_AN_AXIS or size <= 1):  # 1 broadcasts and is squeezed
                earlier.add(size)
                is_new = True
        return is_new


class Habits:
    def __init__(self) -> None:
        self.news = 0  # counts all that has been new: places, shapes and layers
        self._habits: dict[Hashable, Habit] = {}
        self._latest: dict[Hashable, deque[Habit]] = {}  # for each class and place

    def __iter__(self) -> Iterator[Habit]:
        return iter(self._habits.values())

    def same_again(self, owner: object, circumstances: Hashable, values: Iterable[Any]) -> Habit | None:
        """A shortcut through the methods below, which only accepts a settled habit's last call. Under no mode."""
        habit = self._habits.get((id(owner), circumstances))
        if habit is None or habit.news != self.news or habit.owner() is not owner:
            return None
        try:
            if not _WATCHED_FIRST <= habit.calls < habit.next_spot_check - 1 or _form_of(values) != habit.form:
                return None
        except RuntimeError:
            return None
        habit.calls += 1
        return habit

    def of(self, owner: object, circumstances: Hashable = None) -> Habit:
        habit = self._habits.get((id(owner), circumstances))
        return habit if habit is not None and habit.owner() is owner else self._new(owner, circumstances)

    def _new(self, owner: object, circumstances: Hashable) -> Habit:
        """Owners that come and go, such as a loss that is made at each step, share the habit of their class."""
        if len(self._habits) > _MOST_HABITS:
            self._habits.clear()
            self._latest.clear()
        latest = self._latest.setdefault((id(type(owner)), circumstances), deque(maxlen=_MOST_FLEETING))
        are_fleeting = len(latest) == _MOST_FLEETING and all(habit.calls < _FEW_CALLS for habit in latest)
        if are_fleeting and not isinstance(owner, type):
            return self.of(type(owner), circumstances)
        self.news += 1
        habit = self._habits[id(owner), circumstances] = Habit(owner)
        latest.append(habit)
        return habit

    def only_repeats(self, habit: Habit) -> bool:
        """Count a call. True if it has been watched, and nothing has been new since the one before."""
        habit.calls += 1
        if habit.calls == habit.next_spot_check:
            habit.next_spot_check += min(habit.calls, _LONGEST_UNWATCHED)
            self.news += 1
        is_quiet, habit.news = habit.news == self.news, self.news
        return is_quiet and habit.calls > _WATCHED_FIRST
