"""Which axes of different functions are one and the same, and what each is called anywhere."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping

from ..observing.handovers import Holder
from ..probing.onlooker import Label, Source
from ..probing.study import Study
from ..rows import RESULT, FunctionId
from .axes import Axis
from .functions import Inferred
from .threads import Spot, threads_of


class Kin:
    def __init__(self, functions: Mapping[FunctionId, Inferred], handovers: Iterable[tuple[Holder, Holder]]) -> None:
        self.owner = {axis: function for function in functions.values() for axis in function.axes.all}
        self.labels: dict[Axis, list[Label]] = collections.defaultdict(list)
        self.neighbours: dict[Axis, dict[Axis, None]] = collections.defaultdict(dict)
        self.of_one_origin: set[frozenset[Axis]] = set()  # two of one function, which a caller makes from one
        self._functions = functions
        for function in functions.values():
            for study in function.studies:
                self._follow_threads(study)
        self._follow_handovers(handovers)

    def called(self, axes: Iterable[Axis], source: Source) -> list[str]:
        """Each name once for each function that has it."""
        labels = (label for axis in axes for label in self.labels[axis] if label.source == source)
        return [name for name, _ in dict.fromkeys((label.name, label.function) for label in labels)]

    def families(self, axes: Iterable[Axis]) -> dict[Axis, list[Axis]]:
        """Those of these axes that each is linked with, however far. No family has two axes of one function."""
        family = {axis: [axis] for axis in axes}
        for axis in family:
            for other in (other for other in self.neighbours[axis] if other in family):
                mine, its = family[axis], family[other]
                if {self.owner[own].id for own in mine}.isdisjoint(self.owner[own].id for own in its):
                    mine += its
                    family.update(dict.fromkeys(its, mine))
        return family

    def _follow_threads(self, study: Study) -> None:
        for thread in threads_of(study):
            axes = list(dict.fromkeys(self._axes_at(thread.spots)))
            for axis in axes:
                self.labels[axis] += thread.labels
            self._link(axes)
            self._note_one_origin(axis for axis in axes if self.owner[axis].id != study.function)

    def _follow_handovers(self, handovers: Iterable[tuple[Holder, Holder]]) -> None:
        receivers: dict[Axis, list[Axis]] = collections.defaultdict(list)
        for giver, taker in handovers:
            is_part_of_a_result = giver.path[0] == RESULT and len(giver.path) > 1
            for position in range(giver.rank):
                spots = (Spot(holder.function, holder.path, position, holder.rank) for holder in (giver, taker))
                axes = list(self._axes_at(spots))
                self._link(axes)
                if len(axes) == 2 and is_part_of_a_result:
                    receivers[axes[0]].append(axes[1])
        for axes in receivers.values():
            self._note_one_origin(axes)

    def _note_one_origin(self, axes: Iterable[Axis]) -> None:
        self.of_one_origin.update(map(frozenset, itertools.combinations(axes, 2)))

    def _axes_at(self, spots: Iterable[Spot]) -> Iterator[Axis]:
        for spot in spots:
            function = self._functions.get(spot.function)
            axis = function.axes.at(spot.path, spot.position, spot.rank) if function else None
            if axis and not axis.template:
                yield axis

    def _link(self, axes: list[Axis]) -> None:
        for one, other in itertools.permutations(axes, 2):
            if self.owner[one] is not self.owner[other]:
                self.neighbours[one][other] = None
