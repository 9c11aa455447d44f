"""A finding whose candidates have yet to be tried. Until they are, it shows the best of them as advice."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

from .candidates import Candidate
from .finding import Finding, Fix, with_fixes
from .frames import Stack

MOST_FIXES = 2
UNWATCHED = "unwatched"  # the rule for an error that has come from where no operation is seen


@dataclass(frozen=True, kw_only=True)
class Draft(Finding):
    patience: ClassVar[int] = 1  # multiplies the budget of its trials, for a user who has asked for the edits

    candidates: tuple[Candidate, ...] = ()
    clash: tuple[int, int] | None = None  # the sizes that disagree, by which a trial knows the same failure
    batch: int | None = None  # the batch size that it has failed with
    is_late: bool = False  # steps have gone unwatched before it, so a replay may know more of its history
    is_first_call: bool = False  # of the layer that has failed
    numbers: frozenset[int] = frozenset()  # in torch's own message, by which a replay knows an unwatched failure

    def __reduce__(self) -> tuple[Any, ...]:
        """Candidates point into code, so the plain record is what gets pickled."""
        return object.__new__, (Finding,), vars(untried(self))


def as_advice(candidates: Iterable[Candidate]) -> list[Fix]:
    worth_showing = sorted((c for c in candidates if not c.needs_trial), key=lambda c: c.evidence)
    titles = dict.fromkeys(candidate.full_title(is_sure=False) for candidate in worth_showing)
    return [Fix(title) for title in titles][:MOST_FIXES]


def proposing(
    finding: Finding, candidates: Sequence[Candidate], clash: tuple[int, int] | None = None, batch: int | None = None
) -> Draft:
    draft = Draft(**vars(untried(finding)), candidates=tuple(candidates), clash=clash, batch=batch)
    return with_fixes(draft, as_advice(candidates))


def as_late(finding: Finding) -> Finding:
    return dataclasses.replace(finding, is_late=True) if isinstance(finding, Draft) else finding


def untried(finding: Finding) -> Finding:
    if not isinstance(finding, Draft):
        return finding
    return Finding(**{field.name: getattr(finding, field.name) for field in dataclasses.fields(Finding)})


def tried(finding: Finding, stack: Stack) -> Finding:
    """The finding of a running program, with the fixes that pass."""
    if not isinstance(finding, Draft):
        return finding
    # Trials need the static checker, which builds on the packages that call this. So it is loaded by name, and late.
    mended: Finding = import_module("shapecontracts.mending.live").mended(finding, stack)
    return mended
