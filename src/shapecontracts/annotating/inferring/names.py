"""Chooses each axis's name: a declared one, else the user's own, else its role."""

import collections
import keyword
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ...dims.display import role_of
from ...rules.roles import BATCH, OF_DATA
from ..probing.onlooker import Source
from .axes import Axis
from .functions import Inferred
from .guesses import Guesser
from .kin import Kin

_SAY_NOTHING = frozenset({"size", "count", "total", "shape", "num", "len", "i", "j"})
_VAGUE = _SAY_NOTHING | {"n"}  # outside of their own function


class Name(NamedTuple):
    text: str
    role: str
    is_guess: bool = False
    is_declared: bool = False
    is_borrowed: bool = False  # from another function's setting


class Namer:
    def __init__(self, kin: Kin, batch_sizes: Collection[int]) -> None:
        self._kin, self._guesser = kin, Guesser(kin, batch_sizes)
        nameable = [axis for axis in kin.owner if not axis.template and not axis.is_variadic]
        self._own = {axis: name for axis in nameable if (name := self._own_name(axis))}
        self._families = kin.families(axis for axis in nameable if axis not in self._own)
        self.names = _with_one_batch({axis: self._own.get(axis) or self._shared_name(axis) for axis in nameable})

    def _sure_role(self, axis: Axis, family: list[Axis]) -> str:
        if axis in self._guesser.batches:
            return BATCH
        return _most_common(role for role in self._kin.called(family, Source.ROLE) if role != BATCH)

    def _own_name(self, axis: Axis) -> Name | None:
        """What the function itself, or its object, calls it."""
        function, role = self._kin.owner[axis], self._sure_role(axis, [axis])
        labels = [label for label in self._kin.labels[axis] if label.function == function.id]

        def called(source: Source) -> list[str]:
            return [label.name for label in labels if label.source == source]

        if declared := function.declared_name(axis) or _most_common(called(Source.DECLARED)):
            return Name(declared, role, is_declared=True)
        settings = _as_names([axis.parameter] if axis.parameter else called(Source.SETTING))
        if role == BATCH:
            settings = [name for name in settings if name not in (BATCH, "n", "size")]
        attributes = [] if role in OF_DATA else _as_names(called(Source.ATTRIBUTE))
        name = _most_common(settings) or _most_common(attributes) or _unsettled_name(function, axis, role)
        return Name(name, role) if name else None

    def _shared_name(self, axis: Axis) -> Name:
        family = self._families[axis]
        near, far = self._named_neighbours([axis]), self._named_neighbours(family)
        role = self._sure_role(axis, family) or _most_common(name.role for name in far if name.role != BATCH)
        spelled = self._spelled_names(family, role)
        guess = role or self._guesser.role(family)
        if declared := _most_common(name.text for name in far if name.is_declared and name.role in (role, "")):
            return Name(declared, guess, is_borrowed=True)
        has_its_name = role in OF_DATA or (guess in OF_DATA and bool(spelled))  # the data's own, whatever a caller's
        if not has_its_name:
            for names in self._borrowable(axis, near, far):
                if names and not (spelled and set(names) == {"features"}):
                    return Name(_most_common(names), guess, is_borrowed=True)
        is_graph = role == BATCH and any("edge_index" in self._kin.owner[own].forms for own in family)
        name = _most_common(spelled) or ("nodes" if is_graph else role)
        return Name(name or guess, guess, is_guess=not name)

    def _spelled_names(self, family: list[Axis], role: str) -> list[str]:
        """Those of the variables that hold its size, as far as they suit its role."""
        names = _as_names(self._kin.called(family, Source.VARIABLE))
        if role == BATCH:
            return [name for name in names if name not in _VAGUE]
        return [name for name in names if name not in _SAY_NOTHING and role_of(name) != BATCH]

    def _borrowable(self, axis: Axis, near: list[Name], far: list[Name]) -> list[list[str]]:
        """The names of other functions' settings, the closest first."""
        sources = (_as_names(self._kin.called([axis], source)) for source in (Source.SETTING, Source.ATTRIBUTE))
        groups = [[name.text for name in near], *sources, [name.text for name in far]]
        groups = [[name for name in names if role_of(name) != BATCH and name not in _VAGUE] for names in groups]
        if self._has_several_uses(axis):  # only what all of its users call it
            return [names for names in groups[:1] if len(set(names)) == 1]
        return groups

    def _has_several_uses(self, axis: Axis) -> bool:
        """Whether it had several sizes in the run, or another function tells apart two axes that it stands for."""
        owners = [self._kin.owner[other].id for other in self._kin.neighbours[axis]]
        return len(set(owners)) < len(owners) or len(self._kin.owner[axis].seen_sizes(axis)) > 1

    def _named_neighbours(self, axes: Iterable[Axis]) -> list[Name]:
        others = dict.fromkeys(other for axis in axes for other in self._kin.neighbours[axis])
        return [self._own[other] for other in others if other in self._own]


def _unsettled_name(function: Inferred, axis: Axis, role: str) -> str:
    """A size that never changed, and the one setting of that value that could not be changed either."""
    settings = (own for study in function.studies for own in study.unsettled)
    names = set(_as_names(own.name for own in settings if own.value == axis.constant and own.value > 1)) - {BATCH}
    return names.pop() if len(names) == 1 and role != BATCH else ""


def _as_names(words: Iterable[str]) -> list[str]:
    """Those that can stand in a dim string. `N_EMBD` loses its capitals, and `batch_size` its size."""
    names = [word.lstrip("_") for word in words]
    names = [name.lower() if name.isupper() and len(name) > 2 else name for name in names]
    names = [BATCH if role_of(name) == BATCH and len(name) > len(BATCH) else name for name in names]
    return [name for name in names if name.isidentifier() and not keyword.iskeyword(name)]


def _most_common(names: Iterable[str]) -> str:
    return next((name for name, _ in collections.Counter(filter(None, names)).most_common(1)), "")


def _with_one_batch(names: dict[Axis, Name]) -> dict[Axis, Name]:
    """A project spells its batch in one way, also where no tensor leads from one function to the other."""
    batches = {axis: name for axis, name in names.items() if role_of(name.text) == BATCH and name.role == BATCH}
    declared = _most_common(name.text for name in batches.values() if name.is_declared)
    spelling = declared or _most_common(name.text for name in batches.values() if name.text != BATCH) or BATCH
    return names | {axis: name._replace(text=spelling) for axis, name in batches.items() if not name.is_declared}
