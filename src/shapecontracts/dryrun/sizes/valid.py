"""The search behind `Trace.valid_sizes`."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from torch import nn

from ...rules.operation import Sizes
from ..samples import Inputs
from .answer import AxisSizes, ValidSizes
from .axes import Axis, Family, families_of
from .distinct import RowsOf, with_distinct_sizes
from .lines import Line, Rule, Verdict
from .trials import OutOfBudget, Trials

if TYPE_CHECKING:
    from ..table import Row

_MOST_RUNS = 400
_MOST_SECONDS = 60
_LONGEST_SIDE = 1024
_LONGEST_SEQUENCE = 16384
_BEYOND_THE_SAMPLE = 4  # times its size, where that is more
_NOT_ABOUT_SIZES = ("dtype", "device", "conv-channels", "conv-rank", "norm-rank", "sample-batch")


def valid_sizes(
    model: nn.Module, inputs: Inputs, training: bool, rows: Sequence["Row"], rule: str | None, rows_of: RowsOf
) -> ValidSizes:
    """`rows` are the sample's, and `rule` is the one that it has broken, if any."""
    if rule in _NOT_ABOUT_SIZES:
        return ValidSizes(note=f"no sizes were tried, as the sample fails for another reason [{rule}]")
    families = families_of(model, *with_distinct_sizes(inputs, rows, rows_of))
    for axis in (axis for family in families for axis in family.axes):
        index, dim = axis.places[0]
        axis.size = inputs.tensors()[index].shape[dim]
    if not families:
        return ValidSizes(note="no sizes were tried, as the sample has no tensor with an axis beside its batch")
    trials = Trials(model, inputs, training, _MOST_RUNS, _MOST_SECONDS, may_be_real=True)
    search, notes = _Search(trials, families), []
    try:
        search.run()
    except OutOfBudget:
        notes.append(f"the search has stopped early, at its budget of {_MOST_RUNS} runs or {_MOST_SECONDS} seconds")
    if trials.has_unseen_indices:
        notes.append("an embedding's indices depend on values, so they were not checked against its size")
    return ValidSizes(search.answers(), "\n".join(notes))


@dataclasses.dataclass(eq=False)
class _Inquiry:
    """Some axes of a family, set to one size at a time, while all others keep theirs."""

    family: Family
    axes: list[Axis]
    line: Line
    condition: str
    has_several_inputs: bool
    rule: Rule | None = None

    def answer(self) -> AxisSizes:
        tried = AxisSizes(
            names=tuple(axis.name for axis in self.axes),
            dims=tuple(axis.places[0][1] for axis in self.axes),
            inputs=tuple(self.family.inputs) if self.has_several_inputs else (),
            works=tuple(self.line.works),
            fails=tuple(self.line.fails),
            condition=self.condition,
        )
        if self.rule is None:
            return tried
        start, _, step, remainders = self.rule
        return dataclasses.replace(tried, start=start, step=step, remainders=tuple(sorted(remainders)))


class _Search:
    def __init__(self, trials: Trials, families: list[Family]) -> None:
        self._trials, self._families = trials, families
        self._sizes = {axis: axis.size for family in families for axis in family.axes}  # ones that work, once found
        self._inquiries: list[_Inquiry] = []

    def answers(self) -> tuple[AxisSizes, ...]:
        return tuple(inquiry.answer() for inquiry in self._inquiries)

    def run(self) -> None:
        if self._verdict(self._sizes) is Verdict.WORKS or self._find_sizes_that_work():
            self._inquiries.clear()
            for family in self._families:
                self._describe(family)

    def _verdict(self, sizes: dict[Axis, int]) -> Verdict:
        shapes = list(map(list, self._trials.shapes))
        for axis, size in sizes.items():
            for index, dim in axis.places:
                shapes[index][dim] = size
        return self._trials.verdict(tuple(map(tuple, shapes)))

    def _inquire(self, family: Family, axes: list[Axis]) -> _Inquiry:
        held, origin = dict(self._sizes), self._sizes[axes[-1]]
        limit = max(_LONGEST_SIDE if len(family.axes) > 1 else _LONGEST_SEQUENCE, _BEYOND_THE_SAMPLE * axes[-1].size)
        line = Line(lambda size: self._verdict(held | dict.fromkeys(axes, size)), origin, limit)
        others = ", ".join(f"{axis.name}={held[axis]}" for axis in family.axes if axis not in axes)
        at_others = f"at {others}" if others else ""
        condition = "if equal" if len(axes) > 1 else at_others
        self._inquiries.append(_Inquiry(family, axes, line, condition, len(self._trials.shapes) > 1))
        return self._inquiries[-1]

    def _find_sizes_that_work(self) -> bool:
        together = [(family, family.axes) for family in self._families]
        alone = [(family, [axis]) for family in self._families if len(family.axes) > 1 for axis in family.axes]
        for family, axes in together + alone:
            if size := self._inquire(family, axes).line.any_working():
                self._sizes |= dict.fromkeys(axes, size)
                return True
        return False

    def _settled(self, family: Family, axes: list[Axis]) -> _Inquiry:
        inquiry = self._inquire(family, axes)
        inquiry.rule = inquiry.line.settled_rule()
        return inquiry

    def _describe(self, family: Family) -> None:
        """One line for all sides if they follow one rule, each regardless of the others."""
        given = tuple(self._sizes[axis] for axis in family.axes)
        if len(given) == 1 or not self._make_square(family):
            for axis in family.axes:
                self._settled(family, [axis])
            return
        together = self._settled(family, family.axes)
        if all(self._follows_alone(axis, together, given) for axis in family.axes):
            together.condition = ""
            return
        self._sizes |= dict(zip(family.axes, given, strict=True))
        alone = [self._settled(family, [axis]) for axis in family.axes]
        answers, joint = [inquiry.answer() for inquiry in alone], together.answer()
        if all(len(answer.works) == 1 for answer in answers) and len(joint.works) > 1:
            redundant = alone
        elif all((size in joint) == all(size in answer for answer in answers) for size in joint.tried):
            redundant = [together]
        else:
            redundant = []
        self._inquiries = [inquiry for inquiry in self._inquiries if inquiry not in redundant]

    def _make_square(self, family: Family) -> bool:
        for size in sorted({self._sizes[axis] for axis in family.axes}):
            square = self._sizes | dict.fromkeys(family.axes, size)
            if self._verdict(square) is Verdict.WORKS:
                self._sizes = square
                return True
        return False

    def _follows_alone(self, axis: Axis, together: _Inquiry, given: Sizes) -> bool:
        for size in (*given, *_telling_sizes(together.answer(), together.line.origin)):
            verdicts = (together.line.verdict(size), self._verdict(self._sizes | {axis: size}))
            if Verdict.UNKNOWN not in verdicts and verdicts.count(Verdict.WORKS) == 1:
                return False
        return True


def _telling_sizes(answer: AxisSizes, origin: int) -> Iterator[int]:
    """Where an axis that has a rule of its own would show it."""
    step = answer.step or 1
    sizes = {origin + 1, origin - 1, origin + step, origin + step // 2, origin + step // 3, origin * 2}
    sizes |= {answer.works[0], answer.works[0] - step, answer.works[-1], answer.works[-1] + step}
    return (size for size in sorted(sizes) if answer.tried[0] <= size <= answer.tried[-1])
