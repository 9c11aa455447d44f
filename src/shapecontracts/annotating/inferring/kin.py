"""Which axes of different functions are one and the same, and what each is called anywhere."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping

from ..observing.handovers import Holder
from ..probing.onlooker import Label, Source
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
        for study in (study for function in functions.values() for study in function.studies):
            for thread in threads_of(study):
                axes = list(dict.fromkeys(self._axes_at(thread.spots)))
                for axis in axes:
                    self.labels[axis] += thread.labels
                self._link(axes)
                inner = [axis for axis in axes if self.owner[axis].id != study.function]
                self.of_one_origin.update(map(frozenset, itertools.combinations(inner, 2)))
        receivers: dict[Axis, list[Axis]] = collections.defaultdict(list)
        for holders in handovers:
            for position in range(holders[0].rank):
                axes = list(self._axes_at(Spot(*holder[:2], position, holder.rank) for holder in holders))
                self._link(axes)
                if len(axes) == 2 and holders[0].path != (RESULT,) and holders[0].path[0] == RESULT:
                    receivers[axes[0]].append(axes[1])
        for axes in receivers.values():  # the parts of one result
            self.of_one_origin.update(map(frozenset, itertools.combinations(axes, 2)))

    def called(self, axes: Iterable[Axis], source: Source) -> list[str]:
        """Each name once for each function that has it."""
        labels = dict.fromkeys(label[:3] for axis in axes for label in self.labels[axis])
        return [name for its_source, name, _ in labels if its_source == source]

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
