"""Settles each axis of each function as a number or as a name that no other axis there has."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping

from ...rules.roles import BATCH, OF_DATA
from ..observing.handovers import Holder
from ..rows import FunctionId
from .axes import Axis
from .functions import Inferred
from .kin import Kin
from .names import Name, Namer

_LARGEST_LEADING = 4  # such as an image's colours, or the two ends of each edge
_SHORT_SIDES = {"height": "h", "width": "w"}
_EARLIER_STEPS = re.compile(r"cache|past|kv", re.IGNORECASE)


def settle(
    functions: Mapping[FunctionId, Inferred], handovers: Iterable[tuple[Holder, Holder]], batch_sizes: Collection[int]
) -> None:
    kin = Kin(functions, handovers)
    names = Namer(kin, batch_sizes).names
    for axis, function in kin.owner.items():
        if _is_fixed(function, axis) and not _may_be_batch(function, axis, names[axis], batch_sizes):
            axis.number = axis.constant
    for function in functions.values():
        _name_apart(function, names, kin)


def _is_fixed(function: Inferred, axis: Axis) -> bool:
    is_tried = function.is_probed and (len(axis.sizes) > 1 or len(function.rows) == 1)
    return is_tried and all(axis.constant in study.numbers for study in function.studies)


def _may_be_batch(function: Inferred, axis: Axis, name: Name, batch_sizes: Collection[int]) -> bool:
    (slot,), size = axis.slots, axis.constant or 0
    siblings = function.siblings(slot)
    if slot.start == 0 and size > 1 and (size > _LARGEST_LEADING or name.role == BATCH):
        return True
    has_batch = any(other.constant is None and size in other.sizes.values() for other in siblings)
    return size in batch_sizes and not has_batch


def _name_apart(function: Inferred, names: Mapping[Axis, Name], kin: Kin) -> None:
    taken: dict[str, Axis | None] = dict.fromkeys(function.reserved)
    open_axes = [axis for axis in function.axes.all if axis.number is None and not axis.template]
    declared = [axis for axis in open_axes if axis in names and names[axis].is_declared]
    for axis in dict.fromkeys([*declared, *open_axes]):
        name = _unshared(axis, open_axes, names) if axis in names else _variadic_name(function, axis)
        holder = taken.get(name.text)
        axis.is_anonymous = _is_anonymous(function, axis)
        is_free = name.text not in taken or (name.is_declared and holder is None)
        if axis.is_anonymous or is_free or (holder and _may_share(axis, holder, name, kin)):
            axis.name = name.text
        else:
            axis.name = next(text for text in _qualified(function, axis, name) if text not in taken)
        if not axis.is_anonymous:
            taken[axis.name] = taken.get(axis.name) or axis


def _unshared(axis: Axis, others: list[Axis], names: Mapping[Axis, Name]) -> Name:
    """A caller's `image_size` is no name for two sides that may differ here, nor is "width" if a setting has it."""
    name = names[axis]
    rivals = [names[other] for other in others if other in names and not other.agrees_with(axis)]
    is_ambiguous = any(rival.text == name.text and rival.role != name.role for rival in rivals)
    if is_ambiguous and name.role and (name.is_borrowed or name.role in OF_DATA) and not name.is_declared:
        return Name(name.role, name.role, is_guess=True)
    is_taken = any(rival.text in _SHORT_SIDES and rival.role not in _SHORT_SIDES for rival in rivals)
    if is_taken and name.text == name.role and name.text in _SHORT_SIDES:
        return name._replace(text=_SHORT_SIDES[name.text])
    return name


def _variadic_name(function: Inferred, axis: Axis) -> Name:
    if declared := function.declared_name(axis):
        return Name(declared, "", is_declared=True)
    slot = axis.slots[0]
    if len(function.axes.slots[slot.leaf]) == 1:
        return Name("shape", "", is_guess=True)
    return Name({0: BATCH, 1: "rest"}.get(slot.start, "spatial"), "", is_guess=True)


def _is_anonymous(function: Inferred, axis: Axis) -> bool:
    """A name in a list's hint says that all of its items agree."""
    if axis.is_variadic and len(axis.slots) == 1:
        return True
    is_shown = any(not slot.leaf.is_listed or function.has_seen_several(slot.leaf) for slot in axis.slots)
    return axis.is_ragged or not is_shown


def _may_share(axis: Axis, holder: Axis, name: Name, kin: Kin) -> bool:
    """No replay has tied them, but they were equal in the run, and each came to this name by itself."""
    if axis.is_variadic or holder.is_variadic:
        return False
    if not axis.agrees_with(holder):
        return name.role == BATCH and _is_one_batch(axis, holder, kin)
    meeting_places = kin.neighbours[axis].keys() & kin.neighbours[holder].keys()
    if any(len(other.slots) > 1 for other in meeting_places):  # they are one axis where they go next
        return True
    is_same_side = axis.is_in_arguments == holder.is_in_arguments
    return not name.is_guess or name.role == BATCH or (name.role in OF_DATA and is_same_side)


def _is_one_batch(axis: Axis, other: Axis, kin: Kin) -> bool:
    """The code would take two, but its callers make both from one, or one is the other's labels."""
    seen = kin.owner[axis].seen
    mine, its = ({row: size for row, size in own.sizes.items() if row < seen} for own in (axis, other))
    if not mine or not mine.items() <= its.items():
        return False
    if not axis.is_in_arguments:  # as long as the batches that are now one are equal, it follows them
        united = [own.sizes for own in kin.owner[axis].axes.all if own.name == other.name and own.is_in_arguments]
        sizes = {row: {own[row] for own in united if row in own} for row in axis.sizes}
        return all(len(sizes[row]) > 1 or sizes[row] == {size} for row, size in axis.sizes.items())
    leaf = axis.slots[0].leaf
    are_labels = leaf.ranks == {1} and not leaf.dtypes[0].is_floating_point and min(other.slots[0].leaf.ranks) > 1
    return are_labels or frozenset((axis, other)) in kin.of_one_origin


def _qualified(function: Inferred, axis: Axis, name: Name) -> Iterable[str]:
    word = function.word_for(axis.slots[0].leaf).strip("_")
    base = name.role if name.role in OF_DATA else name.text
    if not axis.is_in_arguments:
        prefixes = ["total" if _is_a_sum(function, axis) else "out", word]
    else:
        prefixes = ["past"] if _EARLIER_STEPS.search(word) else [word.partition("_")[0], word]
    stems = [f"{prefix}_{base}" for prefix in prefixes if prefix.isidentifier() and prefix != base]
    stem = stems[0] if stems else base
    return itertools.chain(stems, (f"{stem}{number}" for number in itertools.count(2)))


def _is_a_sum(function: Inferred, axis: Axis) -> bool:
    """Of two arguments' axes, of which one may be missing."""
    columns = [other.sizes for other in function.axes.all if other.is_in_arguments and not other.is_variadic]
    return any(
        all(size == _whole(one.get(row)) + _whole(other.get(row)) for row, size in axis.sizes.items())
        for one, other in itertools.combinations(columns, 2)
    )


def _whole(size: object) -> int:
    return size if isinstance(size, int) else 0
