"""Finds the batch, and guesses the role of an axis that no operation and no name gives away."""

import collections
from collections.abc import Collection, Iterable

from ...dims.display import role_of
from ...rules.roles import BATCH
from ..probing.onlooker import Source
from ..roles import is_one_sample, spelled_roles, usual_roles
from .axes import Axis, Slot
from .kin import Kin

_SPELLED, _USUAL = 10, 1  # votes
_COUNTERPARTS = {"channels": "length", "length": "channels"}


class Guesser:
    def __init__(self, kin: Kin, batch_sizes: Collection[int]) -> None:
        """`batch_sizes` are those of the program's loaders."""
        self._kin, self._batch_sizes = kin, batch_sizes
        self.batches: set[Axis] = set()
        items = [axis for axis, function in kin.owner.items() if function.definition.name == "__getitem__"]
        self._of_items = {other for axis in items for other in (axis, *kin.neighbours[axis])}
        for is_batch in (self._is_called_batch, self._leads_with_a_batch_size, self._leads_an_input, self._leads):
            for axis in kin.owner:
                if is_batch(axis) and self._may_join(axis):
                    self._spread(axis)

    def role(self, family: Iterable[Axis]) -> str:
        """Each tensor has a vote, and those with more axes tell more."""
        votes: collections.Counter[str] = collections.Counter()
        for axis in family:
            for slot in axis.slots:
                role, weight = self._role_in(axis, slot)
                votes[role] += weight
        return votes.most_common(1)[0][0]

    def _role_in(self, axis: Axis, slot: Slot) -> tuple[str, int]:
        function = self._kin.owner[axis]
        shape, axes = function.first_shape(slot.leaf), function.siblings(slot)
        position = slot.position(len(shape))
        others_names = [name for source in Source for name in self._kin.called(set(axes) - {axis}, source)]
        words = " ".join([function.word_for(slot.leaf), *others_names])
        spelled = spelled_roles(len(shape), words)[position]
        if spelled == "heads" and any(name.endswith(("head", "heads")) for name in others_names):
            return "seq", _SPELLED  # they have yet to change places
        if spelled and spelled != BATCH:
            return spelled, _SPELLED
        pairs = zip(function.axes.slots[slot.leaf], axes, strict=True)
        batch_at = [own.position(len(shape)) for own, its in pairs if its in self.batches or own.is_variadic]
        others = [at for at in range(len(shape)) if at == position or at not in batch_at[:1]]
        roles = usual_roles([shape[at] for at in others], slot.leaf.dtypes[0], words, len(others) < len(shape))
        role = roles[others.index(position)]
        if len(others) == 2 and role in ("rows", "seq", "features"):
            partners = [own for own in axes if own is not axis and own not in self.batches]
            partners_role = next(iter(self._kin.called(partners, Source.ROLE)), "")
            role = _COUNTERPARTS.get(partners_role, role)
        is_square = len(shape) == 2 and len(set(axes)) == 1
        return "n" if is_square else role, _USUAL * len(shape) ** 2

    def _spread(self, axis: Axis) -> None:
        self.batches.add(axis)
        for other in self._kin.neighbours[axis]:
            if other not in self.batches and self._may_join(other):
                self._spread(other)

    def _may_join(self, axis: Axis) -> bool:
        """A tensor has one batch, and that is no width of a layer's, nor an axis of a dataset's item."""
        function = self._kin.owner[axis]
        slots = [slot for slot in axis.slots if not slot.leaf.is_result] or axis.slots  # a result may pair two
        siblings = {other for slot in slots for other in function.siblings(slot)} - {axis}
        own = (label for label in self._kin.labels[axis] if label.source is Source.SETTING)
        is_width = any(label.function == function.id and label.name in function.setting_names for label in own)
        is_spelled = any(self._spelled_role(axis, slot) for slot in axis.slots)
        is_other = is_width or is_spelled or axis in self._of_items
        return siblings.isdisjoint(self.batches) and (not is_other or self._is_called_batch(axis))

    def _spelled_role(self, axis: Axis, slot: Slot) -> str | None:
        function = self._kin.owner[axis]
        rank = max(slot.leaf.ranks)
        role = spelled_roles(rank, function.word_for(slot.leaf))[slot.position(rank)] if not slot.is_variadic else None
        return None if role == BATCH else role

    def _is_called_batch(self, axis: Axis) -> bool:
        names = [label.name for label in self._kin.labels[axis]]
        return any(role_of(name) == BATCH for name in (*names, self._kin.owner[axis].declared_name(axis)))

    def _leading_slots(self, axis: Axis) -> list[Slot]:
        """Those that may be a batch. A list's items have none."""
        function = self._kin.owner[axis]
        slots = [slot for slot in axis.slots if slot.start == 0 and not slot.is_variadic and not slot.is_ragged]
        slots = [slot for slot in slots if not slot.leaf.is_listed or min(slot.leaf.ranks) > 3]
        rank_and_word = ((min(slot.leaf.ranks), function.word_for(slot.leaf)) for slot in slots)
        is_spelled = any(is_one_sample(*pair) for pair in rank_and_word)
        is_square = len({slot.leaf for slot in axis.slots}) < len(axis.slots)
        return [] if is_spelled or is_square else slots

    def _leads_with_a_batch_size(self, axis: Axis) -> bool:
        is_as_large = not self._kin.owner[axis].seen_sizes(axis).isdisjoint(self._batch_sizes)
        return is_as_large and bool(self._leading_slots(axis))

    def _leads_an_input(self, axis: Axis) -> bool:
        is_forward = self._kin.owner[axis].definition.name in ("forward", "__call__")
        slots = self._leading_slots(axis)
        return is_forward and any(not slot.leaf.is_result and min(slot.leaf.ranks) > 1 for slot in slots)

    def _leads(self, axis: Axis) -> bool:
        """With no loader to go by, or beside a batch of just its size."""
        function = self._kin.owner[axis]
        batches = [own for own in function.axes.all if own in self.batches]
        is_alike = function.seen_sizes(axis) in map(function.seen_sizes, batches)
        ranks = [min(slot.leaf.ranks) for slot in self._leading_slots(axis)]
        return bool(ranks) and axis.slots[0].start == 0 and (is_alike or (not self._batch_sizes and max(ranks) > 1))
