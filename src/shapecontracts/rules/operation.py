"""What a rule is given, and what it answers. Nothing here holds a tensor."""

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import nn

from ..dims.display import as_tuple
from ..findings.candidates import Candidate
from ..findings.sites import Site
from .facts import facts_of
from .shapes import (
    sizes_clash,
)

Sizes = tuple[int, ...]
Names = tuple[str | None, ...]
Clash = tuple[int, int] | None  # two sizes that should agree; None if the operation fails whatever its sizes
UNTOLD: Clash = (-1, -1)  # sizes are at fault, but the rule doesn't say which
# map: a convolution's output, channels first. state, outputs: an RNN's. weights, attended: attention's two stages.
# column: an axis of size 1 was put in on purpose.
Kind = Literal["map", "state", "outputs", "weights", "attended", "column"] | None


class Layer:
    """A module that has been called, held weakly, with the model that it was called in."""

    __slots__ = ("_module", "_root", "has_run", "kind")

    def __init__(self, module: nn.Module, root: nn.Module) -> None:
        self._module, self._root = weakref.ref(module), weakref.ref(root)
        self.kind = type(module).__name__
        self.has_run = False

    @property
    def module(self) -> Any:
        return self._module()

    @property
    def root(self) -> nn.Module | None:
        return self._root()

    @property
    def path(self) -> str:
        modules = self.root.named_modules() if self.root is not None else ()
        return next((name for name, module in modules if module is self.module), "")

    @property
    def name(self) -> str:
        path = self.path
        return f"layer {path}" if path[:1].isdigit() else path or self.kind

    @property
    def title(self) -> str:
        return f"{self.name} ({self.kind})" if self.path else self.kind


class Step(NamedTuple):
    """One operation that gave a tensor its shape."""

    op: str
    shape: Sizes
    names: Names
    site: Site | None = None
    layer: Layer | None = None
    before: Sizes = ()
    before_kind: Kind = None
    settings: Any = None  # what the rules need of its arguments: a Window, the sizes of a view, a dim
    axes: tuple[int | None, ...] = ()  # for each axis, the one of `before` that it is; () if none has moved
    library: Layer | None = None  # the library's model that it ran in

    @property
    def title(self) -> str:
        layer = self.library or self.layer
        return layer.name if layer else self.op


@dataclass(frozen=True)
class Operand:
    shape: Sizes
    dtype: torch.dtype = torch.float32
    device: str = "cpu"
    names: Names = ()
    trail: tuple[Step, ...] = ()
    kind: Kind = None
    text: str = "x"  # how the user's line spells it
    site: Site | None = None  # that expression
    slot: tuple[int | str, ...] = ()  # where it stands among that line's arguments
    is_parameter: bool = False
    values: tuple[int, ...] = ()  # the distinct ones of indices, in order, where reading them is free

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def last_step(self) -> Step | None:
        return self.trail[-1] if self.trail and self.trail[-1].op != "input" else None

    def descends_from(self, other: "Operand") -> bool:
        last = other.trail[-1] if other.trail else None
        return last is not None and any(step is last or (step.site and step.site is last.site) for step in self.trail)

    def name_at(self, axis: int) -> str | None:
        return self.names[axis] if self.names else None

    def called(self, text: str, site: Site | None = None) -> "Operand":
        return dataclasses.replace(self, text=text, site=site or self.site)

    def __str__(self) -> str:
        return f"{self.text} {as_tuple(self.shape)}"


def operands_in(value: object) -> Iterator[Operand]:
    if isinstance(value, Operand):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from operands_in(item)


@dataclass
class Operation:
    """A call of a torch function, or of a layer, with each tensor replaced by an Operand."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    layer: Layer | None = None
    in_place: bool = False

    def get(self, index: int, *keywords: str, default: Any = None) -> Any:
        if index < len(self.args):
            return self.args[index]
        return next((self.kwargs[keyword] for keyword in keywords if keyword in self.kwargs), default)

    @property
    def module(self) -> Any:
        return self.layer.module if self.layer else None

    def operands(self) -> list[Operand]:
        """In the order of the parameters, however the call has ordered its keywords."""
        keywords = dict.fromkeys(facts_of(self.name).tensors) | self.kwargs
        return list(operands_in([*self.args, *keywords.values()]))

    @property
    def title(self) -> str:
        return self.layer.title if self.layer else self.name


class Cause(NamedTuple):
    """Somewhere else to point at.

    With `layer`, the line that built it, and where its `argument` got its value. With `step`, that step's line.
    With `variable`, the line that last assigned that name or attribute, as seen from `step` or the failing line;
    an int picks an argument of the call there. With `keyword`, the one call in the failing file that passes it.
    """

    layer: Layer | None = None
    argument: str | None = None
    step: Step | None = None
    variable: str | int | None = None
    remark: str = ""
    keyword: str = ""


class Remedy(NamedTuple):
    """The fixes that are worth a trial, with the lines that they concern."""

    fixes: tuple[Candidate, ...] = ()
    causes: tuple[Cause, ...] = ()

    def also(self, *fixes: Candidate | None, causes: Iterable[Cause] = ()) -> "Remedy":
        return Remedy((*self.fixes, *filter(None, fixes)), (*self.causes, *causes))

    def marked(self, **traits: Any) -> "Remedy":
        """With these fields set in each of its fixes."""
        return self._replace(fixes=tuple(dataclasses.replace(fix, **traits) for fix in self.fixes))


def proposed(*fixes: Candidate | None, causes: Iterable[Cause] = ()) -> Remedy:
    return Remedy().also(*fixes, causes=causes)


class Diagnosis(NamedTuple):
    rule: str
    message: str
    shown: tuple[Operand, ...] = ()
    remedy: Remedy | None = None
    clash: Clash = UNTOLD  # lets the static checker tell a bug from a size that it has merely picked badly


Rule = Callable[[Operation], Diagnosis | None]


def first_difference(one: Sizes, other: Sizes) -> Clash:
    pairs = zip(one, other, strict=True) if len(one) == len(other) else ()
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


def first_clash(one: Sizes, other: Sizes) -> Clash:
    """The last sizes that keep two shapes from broadcasting."""
    pairs = zip(reversed(one), reversed(other), strict=False)
    return next(((a, b) for a, b in pairs if sizes_clash(a, b)), UNTOLD)
