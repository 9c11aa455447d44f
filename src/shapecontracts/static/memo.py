"""A layer that is called again with the same shapes is not run again."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from .heap import LAYERS, Slot, State
from .marks import marks_of
from .values.base import Args, Kwargs, leaves
from .values.foreign import Output
from .values.unknown import Form, Unknown

if TYPE_CHECKING:
    from .run import Run

_PLAIN = (int, float, str, type(None))


class _Entry(NamedTuple):
    result: Any
    reads: set[Slot]  # what the call looked at besides its arguments
    clock: int
    operations: int


class Memo:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._entries: dict[Hashable, _Entry] = {}

    def call(self, layer: nn.Module, args: Args, kwargs: Kwargs, compute: Callable[[], Any]) -> Any:
        run = self._run
        given = [run.current(leaf) for leaf in leaves([args, kwargs])]
        if not all(isinstance(leaf, (Tensor, *_PLAIN)) for leaf in given):
            return compute()
        mode = id(run.mode_of(layer))
        key = id(layer), mode, run.frame.node, bool(run.doubt), len(args), *kwargs, *map(self._signature, given)
        entry = self._entries.get(key)
        if entry and self._still_holds(entry):
            run.reads |= entry.reads
            run.operations += entry.operations
            return self._copied(entry.result)

        mark, operations, troubles = run.heap.mark(), run.operations, (run.mishaps, run.losses)
        with run.reading() as reads:
            reads.add(LAYERS)
            result = compute()
        is_clean = troubles == (run.mishaps, run.losses) and self._changed_nothing(run.heap.capture(mark))
        if is_clean and all(isinstance(leaf, (Tensor, Output, *_PLAIN)) for leaf in leaves(result)):
            self._entries[key] = _Entry(self._copied(result), reads, run.heap.clock, run.operations - operations)
        return result

    def _signature(self, value: Any) -> Hashable:
        if not isinstance(value, Tensor):
            return type(value).__name__, value
        record = self._run.watcher.records.of(value)
        terms = self._run.sights and self._run.sights.follower.terms_of(value)
        step = record.trail[-1]  # so that a message shows the steps that this very input has taken
        origin = step.site and step.site.node(), step.layer, record.names, record.kind, record.suspicion is None
        return value.shape, value.stride(), value.dtype, marks_of(value), origin, terms

    def _still_holds(self, entry: _Entry) -> bool:
        heap = self._run.heap
        is_untouched = all(id(leaf) not in heap.replaced for leaf in leaves(entry.result))
        return is_untouched and heap.is_unchanged(entry.reads, entry.clock)

    def _changed_nothing(self, state: State) -> bool:
        heap = self._run.heap
        for holder, key, _ in state.slots.values():
            changed = heap.objects[key] if holder is heap.replaced else holder  # type: ignore[index]
            if id(changed) not in state.born and not isinstance(changed, Unknown | Form):
                return False
        return True

    def _copied(self, value: Any) -> Any:
        value = self._run.current(value)
        if type(value) is list:
            return self._run.heap.born(list(map(self._copied, value)))
        if type(value) is dict:
            return self._run.heap.born({key: self._copied(item) for key, item in value.items()})
        return tuple(map(self._copied, value)) if type(value) is tuple else value
