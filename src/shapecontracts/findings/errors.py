"""The exceptions and the warning."""

import dataclasses
import functools
import warnings
from typing import Any

from beartype.roar import BeartypeCallHintViolation
from jaxtyping import TypeCheckError

from .drafts import Draft, as_late, tried, untried
from .finding import Finding, Place
from .frames import running_stack, stack_of
from .silence import NeverSilenced


class _CarriesFindings(Exception):
    # Text is accepted because DataLoader rebuilds a worker's exception from its message.
    def __init__(self, *reports: Finding | str) -> None:
        # No call up: beartype's constructor capitalises the message and renames the class's module.
        self.args = ("\n".join(map(str, reports)),)
        self._reports = reports

    @functools.cached_property
    def findings(self) -> tuple[Finding, ...]:
        """Fixes are tried when the error is first read, so one that is only caught costs no trial."""
        reports = vars(self).pop("_reports", ())
        if any(isinstance(report, Draft) for report in reports):
            reports = [tried(report, stack_of(self)) if isinstance(report, Draft) else report for report in reports]
            self.args = ("\n".join(map(str, reports)),)
        return tuple(report for report in reports if isinstance(report, Finding))

    def __str__(self) -> str:
        _ = self.findings
        return super().__str__()

    def __reduce__(self) -> tuple[Any, ...]:
        findings = self.findings
        return type(self), self.args, self.__dict__ | {"findings": findings}


def findings_so_far(error: _CarriesFindings) -> tuple[Finding, ...]:
    reports = vars(error).get("findings") or vars(error).get("_reports", ())
    return tuple(report for report in reports if isinstance(report, Finding))


def mark_as_late(error: _CarriesFindings) -> None:
    """Of no effect once it has been read."""
    if reports := vars(error).get("_reports"):
        error._reports = tuple(as_late(report) if isinstance(report, Finding) else report for report in reports)


class ShapeError(_CarriesFindings, TypeCheckError, BeartypeCallHintViolation):
    """A value broke a contract. `findings` says where and how."""

    @property
    def culprits(self) -> tuple[Finding, ...]:
        """For handlers written against beartype. The tensors themselves are not kept."""
        return self.findings


class ShapeWarning(_CarriesFindings, UserWarning, NeverSilenced):
    """Code that runs but is almost surely wrong, or a broken contract in "warn" mode."""


class ContractError(ValueError):
    """A contract or a request is malformed."""


for _public in (ShapeError, ShapeWarning, ContractError):
    _public.__module__ = "shapecontracts"  # the path that pickles and tracebacks record

_MOST_REMEMBERED = 1000
_already_shown: dict[Any, Any] = {}
_first_at: dict[tuple[Place, str], tuple[str, Finding]] = {}


def forget_warnings() -> None:
    """For a cell that is run again, perhaps after others have changed."""
    _already_shown.clear()
    _first_at.clear()


def _tried_once(finding: Finding) -> Finding:
    """A line may warn at every step of a long run, and only its first warning is worth a trial."""
    if not isinstance(finding, Draft):
        return finding
    line = Place(finding.path, finding.line), finding.source
    if line not in _first_at:
        _first_at[line] = str(finding), tried(finding, running_stack())
    text, first = _first_at[line]
    return first if text == str(finding) else untried(finding)


def as_warning(finding: Finding) -> ShapeWarning:
    return ShapeWarning(dataclasses.replace(_tried_once(finding), severity="warning"))


def is_named_in_a_filter() -> bool:
    """Whether the program has said what it wants of our warnings, as opposed to warnings in general."""
    return any(category is ShapeWarning for _, _, category, _, _ in warnings.filters)


def warn(finding: Finding) -> None:
    """Issue a finding as a ShapeWarning at its own line."""
    warn_at(Place(finding.path, finding.line), as_warning(finding))


def warn_at(place: Place, warning: ShapeWarning) -> None:
    if len(_already_shown) > _MOST_REMEMBERED:  # Python remembers each distinct text, and ours hold sizes
        _already_shown.clear()
    warnings.warn_explicit(warning, type(warning), *place, registry=_already_shown)
