"""What a rule proposes, as data. `edits/` writes it into the source, and `mending/` tries it.

A change's `at` is the Site of an expression, or None if that is unknown. A rule may instead give a step, a layer (for
the call that built it) or HERE (for the operation that has failed). In code that a change holds, `$x` is the tensor
concerned, and `$torch`, `$nn` and `$F` are those modules as the user's file spells them.
"""

import enum
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

HERE: Final = "here"


class Code(NamedTuple):
    """An argument's value as source text."""

    text: str


@dataclass(frozen=True)
class SetArgument:
    """Give a call's argument another value. With `old`, a size is edited where it was written."""

    at: Any
    name: str
    position: int | None  # among the written arguments; None for a keyword
    value: Any
    old: Any = None
    follows_tensor: bool = False  # `position` is that of `x.f(...)`, and so one more in `torch.f(x, ...)`
    replaces: str = ""  # a keyword that it takes the place of
    factors: tuple[int, ...] = ()  # the axes whose product the value is
    is_at_source: bool = False  # only the literal that the size comes from will do


@dataclass(frozen=True)
class Wrap:
    """Put code around an expression, which is its `$x`."""

    at: Any
    code: str
    is_for_good: bool = False  # a variable must change for the lines after this one too
    made_at: Any = None  # the step that gave the tensor its shape, where the code may go instead


@dataclass(frozen=True)
class Cast:
    """Correct the cast that gave an expression its dtype, or else add one."""

    at: Any
    code: str


@dataclass(frozen=True)
class ReplaceStep:
    """Put code in place of a call or an index, whose tensor is its `$x`. The code `$x` drops the step."""

    at: Any
    code: str


@dataclass(frozen=True)
class Rename:
    """Call another function or class of the same module, with the same arguments."""

    at: Any
    name: str


@dataclass(frozen=True)
class InsertLayer:
    """Put a layer before one that is listed in a Sequential."""

    at: Any
    code: str


Change = SetArgument | Wrap | Cast | ReplaceStep | Rename | InsertLayer


class Evidence(enum.IntEnum):
    """Of the candidates that pass, those with the best evidence are rivals, and the others are left out."""

    STRONG = 0  # the history of the tensor points at it
    USUAL = 1
    WEAK = 2


@dataclass(frozen=True)
class Candidate:
    """A possible fix. With no changes, it is advice."""

    title: str
    changes: tuple[Change, ...] = ()
    evidence: Evidence = Evidence.USUAL
    condition: str = ""  # when it is the right one, as in "they are batches"; shown unless it is sure
    why: str = ""  # shown after the title, as a comment
    needs_trial: bool = False  # it is only worth showing if it passes
    is_guess: bool = False  # a trial can't settle its condition, so it is never sure
    is_proven: bool = False  # the rule has itself run it on the real shapes, where the interpreter can't follow

    def full_title(self, is_sure: bool) -> str:
        title = f"{self.title}  # {self.why}" if self.why else self.title
        return f"if {self.condition}: {title}" if self.condition and not is_sure else title
