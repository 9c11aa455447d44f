"""All that is known of one function's tensors."""

import ast
from collections.abc import Sequence

from ...dims.notation import Dims
from ...findings.finding import Place
from ...findings.source import Function
from ..declared import annotations_of, declared_names, dims_in
from ..observing.history import History
from ..probing.study import Study
from ..reading import decorator_names
from ..rows import Number, Row
from .arithmetic import CONSTANTS
from .axes import Axis, Evidence, Size, Slot, axes_of
from .forms import Leaf, forms_of


class Inferred:
    def __init__(
        self, history: History, definition: Function, replayed: Sequence[Row], studies: Sequence[Study]
    ) -> None:
        self.history, self.id, self.namespace = history, history.id, history.namespace
        self.definition, self.studies = definition, studies
        self.place = Place(self.id.path, definition.lineno)
        seen = history.rows()
        self.seen = len(seen)  # the first rows are those of the run
        self.rows = list(dict.fromkeys([*seen, *replayed]))
        self.forms = forms_of(self.rows, self.seen, definition.args.vararg.arg if definition.args.vararg else None)
        self.leaves = [leaf for form in self.forms.values() for leaf in form.leaves()]
        self.is_probed = bool(studies) and all(study.trials for study in studies)
        doubts = set[int]().union(*(study.doubts for study in studies))
        if any(study.is_generic for study in studies):
            doubts |= set(CONSTANTS)
        settings = {own.value for study in studies for own in study.settings if type(own.value) is int}
        parameters = self._whole_parameters()
        evidence = Evidence(self.seen, self.is_probed, doubts, settings, parameters, self._takes_arithmetic())
        self.axes = axes_of(self.leaves, evidence)
        self.setting_names = {own.name for study in studies for own in study.settings}
        self.reserved = declared_names(definition, self.namespace)

    @property
    def why_untried(self) -> str:
        failures = (study.failure for study in self.studies if study.failure)
        return next(failures, "") if self.studies else self.history.why_unsampled

    def _takes_arithmetic(self) -> bool:
        """Without `jaxtyped`, a type checker sees each value alone."""
        decorators = set(decorator_names(self.definition))
        is_checked_alone = bool(decorators & {"beartype", "typechecked"}) and not decorators & {"jaxtyped", "contract"}
        return not is_checked_alone and not any(study.may_end_early for study in self.studies)

    def _whole_parameters(self) -> dict[str, list[int]]:
        values: dict[str, list[int]] = {}
        for row in self.rows:
            for name, seen in row.arguments:
                if isinstance(seen, Number):
                    values.setdefault(name, []).append(seen.value)
        return {name: own for name, own in values.items() if len(own) == len(self.rows)}

    def siblings(self, slot: Slot) -> list[Axis]:
        """The axes of its tensor."""
        return [self.axes.of_slot(other) for other in self.axes.slots[slot.leaf]]

    def seen_sizes(self, axis: Axis) -> set[Size]:
        return axis.seen(self.seen)

    def declared_name(self, axis: Axis) -> str | None:
        """What a hint that the function already has calls it."""
        annotations = annotations_of(self.definition)
        for slot in (slot for slot in axis.slots if not slot.broadcasts):
            siblings = list(self.forms[slot.leaf.parameter].leaves())
            all_dims = dims_in(annotations[slot.leaf.parameter], self.namespace)
            if len(all_dims) != len(siblings):
                continue
            dims = all_dims[siblings.index(slot.leaf)]
            names = {_name_over(slot, dims, rank) for rank in slot.leaf.ranks}
            if len(names) == 1 and (name := names.pop()):
                return name.lstrip("*")
        return None

    def first_shape(self, leaf: Leaf) -> tuple[int, ...]:
        """Of its highest rank."""
        return max((shapes[0] for shapes in leaf.shapes.values()), key=len)

    def has_seen_several(self, leaf: Leaf) -> bool:
        """Whether the run showed that the items of its list agree."""
        return any(len(shapes) > 1 for row, shapes in leaf.shapes.items() if row < self.seen)

    def word_for(self, leaf: Leaf) -> str:
        """What the source calls it: a parameter, a key, or the variable that is returned."""
        if not leaf.is_result:
            return [step for step in leaf.paths[0] if isinstance(step, str)][-1]
        returns = (node.value for node in ast.walk(self.definition) if isinstance(node, ast.Return) and node.value)
        for value in returns:
            for step in leaf.paths[0][1:]:
                if isinstance(step, str):
                    return step
                if isinstance(value, ast.Tuple) and isinstance(step, int) and step < len(value.elts):
                    value = value.elts[step]
            if isinstance(value, ast.Name):
                return value.id
        return ""


def _name_over(slot: Slot, dims: Dims, rank: int) -> str | None:
    """That of the word which covers just the slot's axes, in a tensor of this rank."""
    if not dims.fits_rank(rank):
        return None
    for dim, start, end in dims.spans(rank):
        is_over_it = (start, end) == (slot.position(rank), slot.end(rank))
        if is_over_it and dim.variadic == slot.is_variadic and not dim.broadcast:
            return dim.name
    return None
