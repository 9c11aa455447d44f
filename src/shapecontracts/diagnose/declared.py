"""Puts the names that contracts declare on tensors, for as long as the declaring call runs."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from ..contracts.tracing import is_jit_tracing
from ..dims.matching import Claim
from ..findings.drafts import proposing
from ..findings.finding import Finding, Place, finding_at
from ..findings.sites import Site
from ..rules.declared import Breach, remedy_from_trail
from ..rules.operation import Cause, Names, Operand, Sizes
from .locating import located
from .modes import no_modes
from .records import Entry, Record, Records
from .reporting import batch_size, notes_for, trail_lines

_DEEPEST = 64  # a call that raises never leaves, so old entries must fall away


class _Entry(NamedTuple):
    contract: object
    scope: int
    earlier: list[tuple[Entry | None, Record]]
    callers_names: dict[str, str]
    sizes: dict[str, set[int]]  # of the names that its arguments declare; a broadcast one may also be 1


class DeclaredNames:
    """The observer that contracts talk to."""

    def __init__(
        self, records: Records, locate: Callable[[], Site | None], attribute_holding: Callable[[object], str | None]
    ) -> None:
        self._records = records
        self._locate = locate
        self._attribute_holding = attribute_holding
        self._entries: collections.deque[_Entry] = collections.deque(maxlen=_DEEPEST)
        self._scopes = itertools.count(1)

    def entered(self, contract: object, claims: Sequence[Claim]) -> None:
        with no_modes():
            self._enter(contract, claims)

    def left(self, contract: object, claims: Sequence[Claim]) -> None:
        with no_modes():
            self._leave(contract, claims)

    def _enter(self, contract: object, claims: Sequence[Claim]) -> None:
        entry = _Entry(contract, next(self._scopes), [], {}, {})
        for claim in _of_tensors(claims):
            record, names = self._records.of(claim.array), claim.dims.titles(len(claim.shape))
            for name, size in zip(names, record.shape, strict=True):
                if name:
                    entry.sizes.setdefault(name, set()).add(size)
            if record.scope:
                entry.earlier.append((self._records.entry(claim.array), record))
                entry.callers_names.update(
                    (ours, theirs) for ours, theirs in zip(names, record.names, strict=True) if ours and theirs
                )
            names = tuple(name or known for name, known in zip(names, record.names, strict=True))
            # The first step shows the names too, as the input that they were declared for.
            trail = (record.trail[0]._replace(names=names),) if len(record.trail) == 1 else record.trail
            self._records.set(claim.array, record._replace(names=names, scope=entry.scope, trail=trail))
        self._entries.append(entry)

    def _leave(self, contract: object, claims: Sequence[Claim]) -> None:
        """A helper's "batch" may be its caller's "seq", so names go back to the caller's."""
        if not any(entry.contract is contract for entry in self._entries):
            return
        while (entry := self._entries.pop()).contract is not contract:
            pass
        scope = entry.earlier[0][1].scope if entry.earlier else entry.scope
        callers_sizes = next((outer.sizes for outer in self._entries if outer.scope == scope), {})
        for claim in _of_tensors(claims):
            record, declared = self._records.of(claim.array), claim.dims.titles(len(claim.shape))
            names = [name or known for name, known in zip(declared, record.names, strict=True)]
            translated = [name and entry.callers_names.get(name, name) for name in names]
            fitting = _without_clashes(translated, record.shape, callers_sizes)
            self._records.set(claim.array, record._replace(names=fitting, scope=scope))
        for kept, record in reversed(entry.earlier):
            if kept is not None and kept.record.shape == record.shape:
                kept.record = record

    def forget_calls(self) -> None:
        self._entries.clear()

    def refined(self, finding: Finding, breach: Breach) -> Finding:
        try:
            return self._refined(finding, breach)
        except Exception:  # the plain finding is still right
            return finding

    def _refined(self, finding: Finding, breach: Breach) -> Finding:
        tensor = breach.conflict.claim.array
        if not isinstance(tensor, torch.Tensor):
            return finding
        operand, stored = self._records.describe(tensor, {}), self._attribute_holding(tensor)
        return with_history(finding, breach, operand, stored, self._locate())


def with_history(finding: Finding, breach: Breach, operand: Operand, stored: str | None, site: Site | None) -> Finding:
    """The finding, with what the steps that made the tensor at fault add. `stored` is the attribute that holds it."""
    fixes, causes = remedy_from_trail(breach, operand)
    if stored:
        causes = (Cause(variable=stored, remark=f"{stored} is made here"),)
    notes = notes_for(causes, site) + [(Place(note.path, note.line), note.message) for note in finding.notes]
    details = (*finding.details, *(trail_lines([operand]) if len(operand.trail) > 1 else ()))
    placed = finding_at(Place(finding.path, finding.line), finding.rule, finding.message, notes=notes)
    finding = dataclasses.replace(finding, details=details, notes=placed.notes)
    return proposing(finding, located(fixes, site), breach.clash, batch_size([operand]))


def _without_clashes(names: Sequence[str | None], shape: Sizes, taken: dict[str, set[int]]) -> Names:
    """A block's "height" is not that of a caller which has pooled before it."""
    axes = zip(names, shape, strict=True)
    return tuple(name if name and size in taken.get(name, {size}) else None for name, size in axes)


def _of_tensors(claims: Sequence[Claim]) -> list[Claim]:
    """Only those whose sizes are plain numbers. Comparing a tracer's would warn, or specialise its graph."""
    if is_jit_tracing():
        return []
    tensors = (claim for claim in claims if isinstance(claim.array, torch.Tensor) and not claim.array.is_nested)
    return [claim for claim in tensors if all(isinstance(size, int) for size in claim.array.shape)]
