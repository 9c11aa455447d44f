"""Random whole numbers. As a size, such as a sequence's length, one really takes several values, so none fits all."""

from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from ..sizes.size import is_whole
from .base import Value, leaves
from .unknown import Integer

if TYPE_CHECKING:
    from ..run import Run

Draws = tuple[int, ...]


def between(low: Any, high: Any = None) -> Draws:
    """A value for each probe, the largest first. The bounds are those of `range`. Empty if they allow too few."""
    if high is None:
        low, high = 0, low
    if not (is_whole(low) and is_whole(high)):
        return ()
    low = max(low, 2)  # 0 and 1 are unlike other sizes
    if high - low < 3:
        return ()
    return int(high - 1), int((low + high - 1) // 2), int(low)


def drawn(run: "Run", draws: Draws) -> Integer:
    run.draws.add(draws)
    return one_of(run, draws)


def one_of(run: "Run", draws: Draws) -> Integer:
    """A number that has been drawn, now or earlier."""
    number: Integer = run.unknown("it is random", Integer)
    number.draws = draws
    return number


def fill_with_draws(run: "Run", tensor: Tensor, draws: Draws) -> None:
    run.draws.add(draws)
    hold_draws(tensor, draws)


def hold_draws(tensor: Any, draws: Draws) -> None:
    if isinstance(tensor, Tensor) and draws:
        vars(tensor)["_sc_draws"] = draws


def forget_draws(tensor: Tensor) -> None:
    """Its values are changed in place."""
    vars(tensor).pop("_sc_draws", None)


def draws_of(tensor: Tensor) -> Draws:
    draws: Draws = vars(tensor).get("_sc_draws", ())
    return draws


class _Draw(NamedTuple):
    values: Draws
    index: Any  # at which it is picked from those drawn earlier; None if it is drawn only now


class DrawLog:
    """The draws of a run in their order, to tell whether each sample has a size of its own or all share one."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self._draws: list[_Draw] = []
        self._picks: set[tuple[Draws, int]] = set()
        self._first_items: dict[int, tuple[Any, int]] = {}  # by a list's id: its first item, and the mark after it
        self._ragged: dict[int, tuple[Tensor, Draws]] = {}  # by id: items of a list that each had their own draw

    def mark(self) -> int:
        return len(self._draws)

    def add(self, values: Draws) -> None:
        if values:
            self._draws.append(_Draw(values, None))

    def picked(self, values: Draws, index: Any) -> None:
        """One of many random numbers is like a new draw, unless it has been picked before."""
        if is_whole(index):
            if (values, index) in self._picks:
                return
            self._picks.add((values, index))
        self._draws.append(_Draw(values, index))

    def appending(self, items: list[Any], item: Any) -> None:
        """A list is ragged if the size of its second item was drawn after its first was added."""
        if not self._run.probe.drawn or len(items) > 1:
            return
        if not items:
            self._first_items[id(items)] = item, self.mark()
            return
        first, mark = self._first_items.get(id(items), (None, 0))
        sizes = self._sizes(self._draws[mark:]) if first is items[0] else {}
        for tensor in _tensors_in([first, item]):
            if size := next((size for size in tensor.shape if size in sizes), None):
                self._ragged[id(tensor)] = tensor, sizes[size]

    def picked_from_list(self, item: Any, index: Any) -> None:
        if not self._ragged:
            return
        for tensor in _tensors_in(item):
            if id(tensor) in self._ragged:
                self.picked(self._ragged[id(tensor)][1], index)

    def own_axis(self, sample: Any, mark: int, index: Any) -> int | None:
        """An axis of the sample whose size has been drawn since the mark, or picked at this very index."""
        sizes = self._sizes([draw for draw in self._draws[mark:] if draw.index is None or draw.index is index])
        shapes = [tensor.shape for tensor in _tensors_in(sample)] if sizes else []
        return next((axis for shape in shapes for axis, size in enumerate(shape) if size in sizes), None)

    def _sizes(self, draws: list[_Draw]) -> dict[int, Draws]:
        """The probes that stand for these."""
        probe, wanted = self._run.probe, {draw.values for draw in draws}
        return {probe.sizes[name]: values for name, values in probe.drawn.items() if values in wanted}


def _tensors_in(value: Any) -> list[Tensor]:
    parts = (leaf.for_torch() if isinstance(leaf, Value) else leaf for leaf in leaves(value))
    return [part for part in parts if isinstance(part, Tensor)]
