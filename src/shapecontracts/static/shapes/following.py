"""Follows the term of each axis through a run's operations."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ...diagnose.naming import NAMING
from ...rules.facts import ELEMENTWISE, Trait, facts_of
from ...rules.roles import BATCH, sure_roles
from ..marks import set_terms, terms_on
from ..sizes.size import Size, is_whole, term_of
from ..sizes.terms import (
    ARITHMETIC,
    Symbol,
    Term,
    combined,
    is_sure,
    is_untraced,
    opaque,
    product,
    symbols_in,
    value_of,
)
from ..values.base import Args, Kwargs, Value, leaves
from .operations import TAKE_NUMBERS, Call, terms_after

if TYPE_CHECKING:
    from ..run import Run

_SETTINGS = "_sc_settings"  # where a layer keeps its constructor's arguments, with their terms
# The weight of each kind of layer, and the arguments that give its first axes.
_WEIGHTS: dict[type | tuple[type, ...], tuple[str, ...]] = {
    nn.Linear: ("weight", "out_features", "in_features"),
    nn.Embedding: ("weight", "num_embeddings", "embedding_dim"),
    (nn.Conv1d, nn.Conv2d, nn.Conv3d): ("weight", "out_channels", "in_channels"),
    nn.RNNCellBase: ("weight_hh", "", "hidden_size"),
}
_FROM_NOTHING = ("expand", "repeat", "tile", "broadcast_to", "split", "narrow", "interpolate")
_HIGHEST_POWER = 3


class Follower:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self.loader_batches: set[Term] = set()
        self.full_batches: set[Term] = set()  # the batch sizes of loaders whose batches may be shorter
        self.first_sides: dict[Term, Term] = {}  # for the second side of a square
        self.aliases: dict[Term, dict[Term, None]] = {}  # what else a term is known to be
        self._roles: dict[Term, str] = {}
        self._guessed_roles: dict[Term, str] = {}
        self._needs: dict[Term, Term] = {}
        self._collated: Term | None = None
        self._floats: dict[int, tuple[float, Term]] = {}  # by id: those that come of a size in doubt

    def role_of(self, term: Term) -> str | None:
        """By the operations that it has met, or else as it was made up."""
        return self._roles.get(term) or self._run.probe.roles.get(term) or self._guessed_roles.get(term)

    def needed(self, term: Term) -> Term | None:
        """A flattened map has no short formula, but the next layer says what it must be."""
        needed = self._needs.get(term)
        is_settled = needed is not None and needed != term and self._needs.get(needed, needed) == needed
        return needed if is_settled else None

    # Where terms begin

    def built(self, layer: nn.Module, arguments: Kwargs) -> None:
        settings = vars(layer)[_SETTINGS] = {name: self._known(value) for name, value in arguments.items()}
        name, *sizes = next((names for cls, names in _WEIGHTS.items() if isinstance(layer, cls)), ("",))
        weight = getattr(layer, name, None)
        if isinstance(weight, Tensor) and not is_lazy(weight):
            given = [*map(settings.get, sizes), *[None] * weight.dim()]
            axes = zip(given, weight.shape, strict=False)
            set_terms(weight, [term_of(size) if is_whole(size) and size == real else None for size, real in axes])

    @contextlib.contextmanager
    def collating(self, batch: Term, full: Term) -> Iterator[None]:
        """In here, a list that is as long as the batch is taken for the batch. `full` is the loader's batch size."""
        self._roles.setdefault(batch, BATCH)
        self.loader_batches.add(batch)
        if not is_sure(batch):
            self._run.probe.short_batches.add(value_of(batch))
            self.full_batches.add(full)
        outer, self._collated = self._collated, batch
        try:
            yield
        finally:
            self._collated = outer

    def terms_of(self, tensor: Tensor) -> tuple[Term, ...]:
        terms = terms_on(tensor)
        if None not in terms:
            return cast(tuple[Term, ...], terms)
        is_a_weight = isinstance(tensor, nn.Parameter)
        axes = enumerate(zip(terms, tensor.shape, strict=True))
        filled = tuple(self._untraced(size, at, is_a_weight) if term is None else term for at, (term, size) in axes)
        if not is_a_weight:  # it may be a library's, and outlive the run
            set_terms(tensor, filled)
        return filled

    def set_apart(self, tensor: Tensor, is_an_argument: bool) -> tuple[Term, ...]:
        """Its terms, once each axis that may need a name of its own has a term of its own."""
        terms = before = self.terms_of(tensor)
        if is_an_argument:
            terms = tuple(self._fresh(own, at, True) if isinstance(own, int) else own for at, own in enumerate(terms))
        if len(terms) == 4 and terms[2] == terms[3] and isinstance(side := terms[2], Symbol):
            terms = (*terms[:3], side._replace(key=("second side", side.key)))
            self.first_sides[terms[3]] = self.first_sides.get(side, side)
        if terms is not before and not isinstance(tensor, nn.Parameter):
            set_terms(tensor, terms)
        return terms

    def _untraced(self, size: int, tag: object, is_fixed: bool = False) -> Term:
        """For a number that has come by no way that we follow. `is_fixed`: it can't depend on the batch."""
        probe, size = self._run.probe, int(size)
        if self._collated is not None and size == value_of(self._collated) and not is_fixed:
            return self._collated
        if name := probe.name_of(size):
            return probe.terms[name]
        return self._fresh(size, tag, is_sure=not probe.may_differ(size, is_fixed))

    def _fresh(self, size: int, tag: object, is_sure: bool) -> Symbol:
        """The same point of the program gives the same symbol, so that a loop's rounds agree."""
        frame = self._run.frame
        return Symbol(size, is_sure, "result", frame.source.path, frame.node, key=(frame.trace, tag))

    # Numbers

    def arithmetic(self, name: str, operands: Sequence[Any], result: Any) -> Term | None:
        """The term of what one of Python's own functions has given. A float only passes on that it is in doubt."""
        if not is_whole(result) and not isinstance(result, float):
            return None
        numbers = [term_of(operand) for operand in operands if is_whole(operand)]
        doubts = [self._floats[id(operand)][1] for operand in operands if id(operand) in self._floats]
        are_sure = not doubts and all(map(is_sure, numbers))
        if isinstance(result, float):
            if not are_sure:
                self._floats[id(result)] = result, opaque(0, [*numbers, *doubts])
            return None
        if name == "len":
            return self._untraced(result, name)
        if name in ("min", "max") and are_sure and isinstance(result, Size):
            return result.term
        term = _spelled_out(name, numbers) if len(numbers) == len(operands) else None
        is_right = term is not None and value_of(term) == result
        return term if is_right else self._fresh(int(result), name, are_sure)

    # Operations

    def follow(self, name: str, args: Sequence[Any], kwargs: Kwargs, tensors: list[Tensor], result: Any) -> None:
        """Any operation, as torch has been given it."""
        running = self._run.watcher.calls.torch_layer()
        settings = vars(running.module).get(_SETTINGS, {}) if running else {}
        inputs = list(map(self.terms_of, tensors))
        if args and isinstance(args[0], Tensor):
            self._note_roles(name, args, inputs)
        for index, output in enumerate(result if isinstance(result, tuple | list) else (result,)):
            if isinstance(output, Tensor) and not any(output is tensor for tensor in tensors):
                call = Call(name, args, kwargs, inputs, tuple(output.shape), index, settings, self.aliases)
                set_terms(output, self._terms(call))

    def follow_as_written(self, name: str, args: Args, kwargs: Kwargs, result: Any) -> None:
        """The same again, for a call in the user's code, whose numbers know their terms."""
        if name in TAKE_NUMBERS and isinstance(result, Tensor | tuple):
            args, kwargs = self._known(args), {key: self._known(value) for key, value in kwargs.items()}
            given = leaves([args, kwargs])
            self.follow(name, args, kwargs, [leaf for leaf in given if isinstance(leaf, Tensor)], result)

    def _known(self, value: Any) -> Any:
        value = self._run.current(value)
        if isinstance(value, slice):
            return slice(*map(self._known, (value.start, value.stop, value.step)))
        if isinstance(value, list | tuple):
            items = [self._known(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        return value.for_torch() if isinstance(value, Value) else value

    def _note_roles(self, name: str, args: Sequence[Any], inputs: Sequence[Sequence[Term]]) -> None:
        terms = inputs[0]
        for term, role in zip(terms, sure_roles(name, tuple(args)), strict=False):
            if role and (value_of(term) > 1 or role == BATCH):
                self._roles.setdefault(term, role)
        if name == "embedding" and len(terms) == 2:
            for term, role in zip(terms, (BATCH, "seq"), strict=True):
                self._guessed_roles.setdefault(term, role)
        if name == "linear" and terms:
            self._needs.setdefault(terms[-1], inputs[1][-1])

    def _terms(self, call: Call) -> Sequence[Term]:
        if call.inputs and tuple(map(value_of, call.source)) == call.shape:
            is_alone = call.name in ELEMENTWISE and len(call.inputs) == 1
            if is_alone or Trait.KEEPS_SHAPE in facts_of(call.name).traits:
                return call.source
        try:
            terms = terms_after(call)
        except (ArithmeticError, LookupError, TypeError, ValueError):  # a form of the call that no rule provides for
            terms = [None] * len(call.shape)
        return [self._open(call, terms, at) if term is None else term for at, term in enumerate(terms)]

    def _open(self, call: Call, terms: Sequence[Term | None], at: int) -> Term:
        """For an axis that no rule has accounted for, by the axes and the numbers that are left over."""
        size = call.shape[at]
        if size == 1 and call.name in NAMING:
            return 1
        if call.name in ("stack", "pad_sequence") and size == len(call.inputs):
            return self._untraced(size, at)
        axes = [term for own in call.inputs for term in own if term not in terms]
        equal = list(dict.fromkeys(term for term in axes if value_of(term) == size))
        is_from_nothing = not call.inputs or call.name in _FROM_NOTHING or call.name.startswith("new_")
        if len(equal) == 1 and call.name != "getitem" and not is_from_nothing:
            return equal[0]
        given = leaves([call.args, call.kwargs, call.settings])
        numbers = [term_of(leaf) for leaf in given if isinstance(leaf, int)]
        kept = {symbol for term in terms if term is not None for symbol in symbols_in(term)}
        doubtful = [term for term in (*axes, *numbers) if not is_sure(term)]
        if any(is_untraced(term) or not kept.issuperset(symbols_in(term)) for term in doubtful):
            return self._fresh(size, at, is_sure=False)
        return self._untraced(size, at, is_fixed=not is_from_nothing and not doubtful)


def _spelled_out(name: str, numbers: Sequence[Term]) -> Term | None:
    if name in ARITHMETIC:
        return combined(name, *numbers)
    if name == "_product":
        return product(numbers)
    if name == "pow" and is_sure(numbers[1]) and 1 <= value_of(numbers[1]) <= _HIGHEST_POWER:
        return product([numbers[0]] * value_of(numbers[1]))
    if name == "neg":
        return combined("sub", 0, numbers[0])
    return numbers[0] if name in ("int", "round", "pos", "abs", "ceil", "floor") else None
