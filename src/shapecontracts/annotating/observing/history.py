"""What is kept of one function's calls. It has a bound, however long the program runs."""

from dataclasses import dataclass, field
from typing import Any

from ..rows import FunctionId, Items, Row, Step, Values, outline
from .samples import Sample

_FIRST_ROWS, _LAST_ROWS = 12, 12  # of each pattern
_MOST_PATTERNS = 64  # of each outline
_MOST_OUTLINES = 64
_SAMPLES_OF_AN_OUTLINE, _MOST_SAMPLES = 3, 6
_MOST_CALLS_WITHOUT_TENSORS, _SPOT_CHECKS_APART = 2000, 17
_CALLS_OF_ONE_MODEL = 200


@dataclass(eq=False)
class History:
    id: FunctionId
    namespace: dict[str, Any]
    samples: list[Sample] = field(default_factory=list)
    has_tensors: bool = False  # in any call, finished or not
    obstacle: str = ""  # why it must get no hints
    why_unsampled: str = "it only ran in other processes"
    has_caught_errors: bool = False  # it has raised, and the program has gone on
    _calls: int = 0
    _recent: dict[Row, None] = field(default_factory=dict)
    _rows: dict[object, dict[object, dict[Row, None]]] = field(default_factory=dict)  # by outline, then by pattern
    _sampled: dict[object, list[tuple[int, Values]]] = field(default_factory=dict)  # by outline, with the owners' ids

    def is_worth_watching(self) -> bool:
        self._calls += 1
        is_due = self._calls <= _MOST_CALLS_WITHOUT_TENSORS or self._calls % _SPOT_CHECKS_APART == 0
        return not self.obstacle and (self.has_tensors or is_due)

    def rows(self) -> list[Row]:
        return [row for patterns in list(self._rows.values()) for rows in list(patterns.values()) for row in list(rows)]

    def add(self, row: Row) -> bool:
        """Whether it is of a kind of which few have been seen."""
        if row in self._recent:
            return False
        if len(self._recent) >= _LAST_ROWS:
            self._recent.clear()
        self._recent[row] = None
        key = _outline_of(row.values), row.line
        if key not in self._rows and len(self._rows) >= _MOST_OUTLINES:
            self.obstacle = "its calls take too many forms"
            return False
        patterns, pattern = self._rows.setdefault(key, {}), _pattern(row)
        is_kept_apart = pattern in patterns or len(patterns) < _MOST_PATTERNS
        rows = patterns.setdefault(pattern if is_kept_apart else None, {})
        is_early = row not in rows and len(rows) < _FIRST_ROWS
        rows[row] = None
        if len(rows) > _FIRST_ROWS + _LAST_ROWS:
            rows.pop(list(rows)[_FIRST_ROWS], None)
        return is_early

    def wants_sample(self, values: Values, owner: object) -> bool:
        """One for each form of call, and more where another object gets other sizes, as a block at another width."""
        if len(self.samples) >= _MOST_SAMPLES or (self._calls > _FIRST_ROWS and not self.has_tensors):
            return False
        if self.samples and any(row.arguments == values for row in list(self._recent)):
            return False
        earlier = self._sampled.get(_outline_of(values), [])
        is_new = all(id(owner) != other and values != its_values for other, its_values in earlier)
        is_early = not earlier or self._calls <= _CALLS_OF_ONE_MODEL  # each later model would be kept alive too
        return is_new and is_early and len(earlier) < _SAMPLES_OF_AN_OUTLINE

    def add_sample(self, sample: Sample) -> None:
        arguments = sample.row.arguments
        self.samples.append(sample)
        self._sampled.setdefault(_outline_of(arguments), []).append((id(sample.owner), arguments))


def _outline_of(values: Values) -> object:
    return tuple(outline(seen) for _, seen in values)


def _pattern(row: Row) -> object:
    """Which sizes are equal and which are 1. Of a list, only whether it is short and where its items differ."""
    firsts = {1: -1}
    alone, listed = [], dict[object, set[int]]()
    for path, array in row.arrays():
        for axis, size in enumerate(array.shape):
            if Step.EACH in path:
                listed.setdefault((path, axis), set()).add(size)
            else:
                alone.append(firsts.setdefault(size, len(firsts)))
    lengths = frozenset(min(len(part.items), 2) for _, part in row.parts() if isinstance(part, Items))
    return tuple(alone), frozenset(key for key, sizes in listed.items() if len(sizes) > 1), lengths
