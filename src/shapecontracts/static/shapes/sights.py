"""What a run sees: the tensors and layers at each node, and the names that each call has for its sizes."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ...dims.matching import Claim
from ...findings.source import word_of
from ..frames import Frame, Scope
from ..marks import has_sure_dtype, set_terms
from ..sizes.size import Size, term_of
from ..sizes.terms import Term, value_of
from ..source import Source
from ..values.base import Args, Kwargs, Value, leaves
from ..values.unknown import Number, Text, Unknown
from .following import Follower
from .patterns import bound_by, made_by

if TYPE_CHECKING:
    from ..run import Run

_CONSTRUCTORS = ("__init__", "__post_init__")
_NAMEABLE = (ast.Name, ast.Attribute, ast.Subscript)
_WORTH_NOTING = (Size, Tensor, nn.Module, Unknown)
_MOST_TENSORS = 8  # of a layer's inputs, or of its outputs


class Seen(NamedTuple):
    terms: tuple[Term, ...]
    dtype: torch.dtype | None


class Use(NamedTuple):
    """A call of a layer. Each input and output is a Seen or an Unknown."""

    layer: nn.Module
    node: ast.AST | None
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]


@dataclass(eq=False)
class Sight:
    """One call of a function, or the module's own code."""

    source: Source
    scope: Scope
    function: ast.AST | None = None
    caller: "Sight | None" = None
    receiver: Any = None
    words: dict[str, dict[int, Any]] = field(default_factory=dict)  # the numbers that each word has stood for, by id
    declared: dict[str, Term] = field(default_factory=dict)
    tensors: dict[tuple[ast.AST, Seen], None] = field(default_factory=dict)
    unknowns: dict[tuple[ast.AST, int], Unknown] = field(default_factory=dict)
    uses: list[Use] = field(default_factory=list)


class Sights:
    """A run has one of these when shapes are asked for."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self.follower = Follower(run)
        self.all = [Sight(run.source, run.frame.scope)]
        run.frame.sight = self.all[0]
        self.constructors: dict[int, list[Sight]] = {}  # by the id of their object
        self.blind_guesses: set[str] = set()  # the choices of a number of axes where no layer has a say
        self.assigned: set[ast.AST] = set()
        self.others: dict[ast.AST, set[str]] = {}
        self.layers: dict[tuple[Source, ast.AST], dict[int, nn.Module]] = {}

    def entered(self, frame: Frame, parameters: Iterable[ast.arg]) -> None:
        function = frame.function
        assert function is not None
        callers = (outer.sight for outer in reversed(self._run.frames[:-1]) if outer.sight)
        receiver = frame.receiver if function.owner else None
        sight = frame.sight = Sight(frame.source, frame.scope, function.node, next(callers), receiver)
        self.all.append(sight)
        if function.name.endswith(_CONSTRUCTORS):
            self.constructors.setdefault(id(receiver), []).append(sight)
        for parameter in parameters:
            value = frame.arguments[parameter.arg]
            self._bind(sight, parameter.arg, value)
            self.passed(parameter, value)
        self.declare(frame.contract.picked(frame.contract.claims) if frame.contract else ())

    def passed(self, node: ast.AST, value: Any) -> None:
        """A parameter's value, or a result."""
        value = self._run.current(value)
        if isinstance(value, Tensor | Unknown):
            self.evaluated(node, value)
        if not isinstance(value, Tensor) and not may_be_a_tensor(value):
            self.others.setdefault(node, set()).add("None" if value is None else "other")

    def returned(self, node: ast.expr, value: Any) -> None:
        self.passed(node, value)
        if isinstance(node, ast.Tuple) and isinstance(value, tuple) and len(value) == len(node.elts):
            for part, item in zip(node.elts, value, strict=True):
                self.returned(part, item)

    def stored(self, target: ast.expr, value: Any) -> None:
        frame = self._run.frame
        if frame.sight and frame.scope is frame.sight.scope and word_of(target) != "_":  # not in a comprehension
            self.assigned.add(target)
        self.evaluated(target, value)

    def evaluated(self, node: ast.AST, value: Any) -> None:
        sight = self._run.frames[-1].sight
        if sight is None or not isinstance(value, _WORTH_NOTING):
            return
        if isinstance(value, Size):
            if isinstance(node, _NAMEABLE):
                self._bind(sight, word_of(node), value)
        elif isinstance(value, Tensor):
            if not is_lazy(value):
                sight.tensors[node, self.seen(value, isinstance(node, ast.arg))] = None
        elif isinstance(value, nn.Module):
            self.layers.setdefault((sight.source, node), {})[id(value)] = value
        elif isinstance(value, Unknown):
            self._bind(sight, word_of(node), value)
            if not isinstance(value, Number | Text):
                sight.unknowns[node, id(value)] = value

    def _bind(self, sight: Sight, word: str, value: Any) -> None:
        if isinstance(value, Size | Unknown) and word.isidentifier() and word != "_":
            sight.words.setdefault(word, {})[id(value)] = value

    def rearranged(self, tensor: Any, pattern: Any, lengths: Kwargs, result: Any) -> None:
        """By einops, whose own steps pass plain numbers. Its words are the user's names."""
        sight = self._run.frame.sight
        if not (sight and isinstance(tensor, Tensor) and isinstance(pattern, str) and isinstance(result, Tensor)):
            return
        left, _, right = pattern.partition("->")
        given = {word: term_of(size) for word, size in lengths.items()}
        bound = bound_by(left, self.follower.terms_of(tensor), given)
        terms = made_by(right, bound)
        if result is not tensor and tuple(map(value_of, terms)) == result.shape:
            set_terms(result, terms)
        for word in filter(str.isidentifier, bound):
            self._bind(sight, word, Size.of(bound[word][0]))

    def declare(self, claims: Sequence[Claim]) -> None:
        sight = self._run.frame.sight
        for claim in claims if sight else ():
            if sight and isinstance(claim.array, Tensor):
                named = zip(claim.dims.titles(claim.array.dim()), self.follower.terms_of(claim.array), strict=True)
                for title, term in named:
                    if title and not isinstance(term, int):
                        sight.declared.setdefault(title, term)

    def called(self, layer: nn.Module, args: Args, kwargs: Kwargs, result: Any) -> None:
        frame = self._run.frame
        if frame.sight:
            frame.sight.uses.append(Use(layer, frame.node, self._tensors([args, kwargs]), self._tensors(result)))

    def _tensors(self, value: Any) -> tuple[Any, ...]:
        run = self._run
        entries = value.entries(run) if isinstance(value, Value) else None
        parts = [run.current(leaf) for leaf in leaves(value if entries is None else entries)]
        tensors = [part for part in parts if isinstance(part, Tensor) or may_be_a_tensor(part)][:_MOST_TENSORS]
        return tuple(self.seen(part) if isinstance(part, Tensor) else part for part in tensors)

    def seen(self, tensor: Tensor, is_an_argument: bool = False) -> Seen:
        terms = self.follower.set_apart(tensor, is_an_argument)
        return Seen(terms, tensor.dtype if has_sure_dtype(tensor) else None)


def may_be_a_tensor(value: Any) -> bool:
    if not isinstance(value, Unknown) or isinstance(value, Number | Text):
        return False
    return value.is_tensor or not (value.is_harmless or value.is_numeric)
