"""Matches the fields of a batch with the parameters of `forward`, and so leaves out its labels."""

import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from .copies import Copier

_LABELS = frozenset({"label", "labels", "target", "targets"})
_MAYBE_LABELS = _LABELS | {"y", "tgt", "mask", "masks", "gt", "hr", "tags"}
_INPUTS = frozenset({"x", "input", "inputs", "image", "images", "img", "features", "tokens", "input_ids", "lr"})
_MOST_GUESSES = 8


class Call(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]
    guess: str = ""  # which fields it has, if others might have been meant


def all_tensors(value: object) -> list[Tensor]:
    """Also those in objects of the user's own classes."""
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor.detach()

    Copier(note).value(value)
    return found


def takes_lengths(parameter: str) -> bool:
    return parameter.endswith(("len", "lens", "length", "lengths"))


class Forward:
    """The ways to call a model with the fields of a batch, the likeliest first."""

    def __init__(self, model: nn.Module) -> None:
        parameters = _parameters_of(model)
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self.takes_any_name = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.takes_any_number = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self.names = [p.name for p in named]
        self.positional = [p.name for p in named if p.kind is not p.KEYWORD_ONLY]
        self.required = [p.name for p in named if p.default is p.empty]
        self.takes_ids = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in model.modules())

    def may_take_whole(self, batch: object) -> bool:
        return len(self.required) == 1 and not isinstance(batch, Tensor | PackedSequence) and bool(all_tensors(batch))

    def calls_with(self, batch: Any) -> Iterator[Call]:
        named = _named_fields(batch)
        is_sequence = isinstance(batch, tuple | list) and not isinstance(batch, PackedSequence)
        if named and (not is_sequence or named.keys() & set(self.names) - _LABELS):
            yield from self._by_name(named)
        elif is_sequence and batch:
            yield from self._by_position(list(batch))
        else:
            yield from self._in_order([batch])

    def _by_position(self, fields: list[Any]) -> Iterator[Call]:
        if not self._may_lead_with_label(fields):
            yield from self._from_the_first(self._lengths_second(fields))
            return
        for start in self._starts_of_inputs(fields):
            guess = f"the batch's {'second' if start else 'first'} field as {(self.names or ['the input'])[0]}"
            for call in self._from_the_first(self._lengths_second(fields[start:] + fields[:start])):
                yield call._replace(guess=guess)

    def _from_the_first(self, fields: list[Any]) -> Iterator[Call]:
        first = fields[0]
        is_nested = isinstance(first, tuple | list | Mapping) and not isinstance(first, PackedSequence)
        inner = list(self.calls_with(first)) if is_nested else []
        is_spread = is_nested and (
            len(self.required) != 1 or (isinstance(first, Mapping) and self.required[0] in first)
        )
        outer = list(self._in_order(fields))
        yield from [*inner, *outer] if is_spread else [*outer, *inner]
        if len(fields) > 2 and not all_tensors(first):  # a name or a path comes first
            yield from self._by_position(fields[1:])

    def _may_lead_with_label(self, fields: list[Any]) -> bool:
        """Labels usually come last, but one number for each sample may be followed by more."""
        if len(fields) <= max(1, len(self.required)):
            return False
        first, second = fields[:2]
        if not isinstance(first, Tensor) or not isinstance(second, Tensor) or first.dim() != 1:
            return False
        is_column_of_floats = second.dim() > 1 and second.is_floating_point() and not first.is_floating_point()
        return second.numel() > first.numel() or is_column_of_floats

    def _starts_of_inputs(self, fields: list[Any]) -> list[int]:
        """Where they may start, if the first field may be a label."""
        first, second = fields[:2]
        if len(self.required) <= 1:
            # An embedding takes labels as readily as ids, so a run with them would only hide a mistake.
            may_be_input = first.is_floating_point() or (self.takes_ids and second.is_floating_point())
            return [1, 0] if may_be_input else [1]
        ends_with_extents = takes_lengths(self.required[-1]) or self.required[-1].endswith("offsets")
        ends_with_label = all(x.dim() == 1 for x in all_tensors(fields[-1]))
        may_be_input = first.is_floating_point() or (self.takes_ids and ends_with_label)
        return [0, 1] if may_be_input and not ends_with_extents else [1, 0]

    def _lengths_second(self, fields: list[Any]) -> list[Any]:
        """There is `(x, label, lengths)` too."""
        if len(fields) <= max(1, len(self.required)):
            return fields
        first, second, *rest = fields
        if rest and any(map(takes_lengths, self.required[1:2])) and _are_lengths_of(rest[0], first):
            return fields if _are_lengths_of(second, first) else [first, rest[0], second, *rest[1:]]
        return fields

    def _in_order(self, fields: list[Any]) -> Iterator[Call]:
        """An optional parameter gets a field only if its name asks for it: `mask=None` is no place for labels."""
        needed = max(1, len(self.required))
        if len(fields) < needed:
            return
        if not self.positional and self.takes_any_number:
            yield Call(fields[:-1] or fields, {})
            return
        args, rest = fields[: min(needed, len(self.positional))], fields[needed:]
        kwargs = dict(zip(self.names[len(args) : needed], fields[len(args) :], strict=False))
        optional = self.names[needed:]
        mask = next((name for name in optional if name.endswith("mask")), None)
        if mask and len(rest) > 1 and _is_mask_of(rest[0], fields[0]):
            kwargs[mask] = rest.pop(0)
        label = next((name for name in optional if name in _LABELS or name == "y"), None)
        takes_label_next = len(rest) == 1 and label in _LABELS and label == optional[0]
        if not takes_label_next:
            yield Call(args, kwargs)
        if label and len(rest) == 1:
            yield Call(args, kwargs | {label: rest[0]})

    def _by_name(self, fields: dict[Any, Any]) -> Iterator[Call]:
        kwargs = {name: value for name, value in fields.items() if name in self.names}
        spare = [name for name, value in fields.items() if name not in kwargs and all_tensors(value)]
        missing = [name for name in self.required if name not in kwargs]
        if not self.required and kwargs.keys() <= _MAYBE_LABELS:
            missing = self.names[:1]
        if len(spare) < len(missing):
            return
        candidates = self._likeliest(fields, spare, len(missing))
        if not self.names and not self.takes_any_name:
            for name in candidates[:_MOST_GUESSES]:
                guess = f"the batch's {name!r}" if len(spare) > 1 else ""
                yield from (call._replace(guess=guess) for call in self._in_order([fields[name]]))
            return
        for chosen in itertools.islice(_choices(candidates, spare, len(missing)), _MOST_GUESSES):
            taken = dict(zip(missing, chosen, strict=True))
            pairs = [f"the batch's {name!r} as {parameter}" for parameter, name in taken.items()]
            guess = " and ".join(pairs) if len(set(spare) - _LABELS) > 1 else ""
            given = kwargs | {parameter: fields[name] for parameter, name in taken.items()}
            yield self._leading_by_position(given)._replace(guess=guess)
            others = {name: fields[name] for name in spare if name not in {*chosen, *_LABELS} and isinstance(name, str)}
            if self.takes_any_name and others:
                yield self._leading_by_position(given | others)._replace(guess=guess)

    def _likeliest(self, fields: dict[Any, Any], spare: list[Any], needed: int) -> list[Any]:
        """The fields that are worth a run. Inputs have more axes than the ids and weights that come with them."""
        tensors = {name: all_tensors(fields[name])[0] for name in spare}
        ranked = sorted(spare, key=lambda name: (_is_like_label(name), name not in _INPUTS, -tensors[name].dim()))
        unlabelled = [name for name in ranked if not _is_like_label(name)]
        wide = [name for name in unlabelled if tensors[name].dim() > 1 or name in _INPUTS]
        lacks_ids = self.takes_ids and all(tensors[name].is_floating_point() for name in wide)
        if len(wide) >= max(1, needed):
            return unlabelled if lacks_ids else wide
        return [name for at, name in enumerate(ranked) if at < max(1, needed) or name not in _LABELS]

    def _leading_by_position(self, kwargs: dict[str, Any]) -> Call:
        """As people call a model, and as its hooks expect."""
        count = 0
        while count < len(self.positional) and self.positional[count] in kwargs.keys() & self.required:
            count += 1
        leading = self.positional[:count]
        return Call([kwargs[name] for name in leading], {k: v for k, v in kwargs.items() if k not in leading})


def _is_like_label(name: object) -> bool:
    return not _MAYBE_LABELS.isdisjoint(str(name).lower().split("_"))


def _choices(candidates: list[Any], in_batch: list[Any], count: int) -> Iterator[tuple[Any, ...]]:
    """Each set of fields comes in the batch's order first, with its labels last."""
    for names in itertools.combinations(candidates, count):
        yield from itertools.permutations(sorted(names, key=lambda name: (_is_like_label(name), in_batch.index(name))))


def _parameters_of(model: nn.Module) -> list[inspect.Parameter]:
    """A wrapper such as DataParallel hands all of them on."""
    parameters = list(inspect.signature(model.forward).parameters.values())
    takes_anything = [p.kind for p in parameters] == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]
    children = list(model.children())
    is_wrapper = takes_anything and len(children) == 1 and type(children[0]).forward is not nn.Module.forward
    return _parameters_of(children[0]) if is_wrapper else parameters


def _named_fields(batch: Any) -> dict[Any, Any]:
    """Of a mapping, a namedtuple, or an object of a collate_fn's own class."""
    if isinstance(batch, Tensor | PackedSequence):
        return {}
    if isinstance(batch, Mapping):
        return dict(batch)
    names = getattr(batch, "_fields", None) or getattr(batch, "__dataclass_fields__", None)
    return {name: getattr(batch, name) for name in names or getattr(batch, "__dict__", ())}


def _is_number_per_sample(field: object) -> bool:
    return isinstance(field, Tensor) and field.dim() == 1 and not field.is_floating_point()


def _are_lengths_of(field: Any, x: object) -> bool:
    return _is_number_per_sample(field) and isinstance(x, Tensor) and max(field.tolist(), default=0) in x.shape[:2]


def _is_mask_of(field: object, x: object) -> bool:
    if not isinstance(field, Tensor) or not isinstance(x, Tensor) or field.shape != x.shape[:2]:
        return False
    return bool(((field == 0) | (field == 1)).all())
