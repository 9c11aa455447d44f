"""The exceptions and the warning."""

import dataclasses
import warnings
from typing import Any

from beartype.roar import BeartypeCallHintViolation
from jaxtyping import TypeCheckError

from .finding import Finding


class _CarriesFindings(Exception):
    findings: tuple[Finding, ...]

    # Text is accepted because DataLoader rebuilds a worker's exception from its message.
    def __init__(self, *reports: Finding | str) -> None:
        # No call up: beartype's constructor capitalises the message and renames the class's module.
        self.args = ("\n".join(map(str, reports)),)
        self.findings = tuple(report for report in reports if isinstance(report, Finding))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, self.__dict__


class ShapeError(_CarriesFindings, TypeCheckError, BeartypeCallHintViolation):
    """A value broke a contract. `findings` says where and how."""

    @property
    def culprits(self) -> tuple[Finding, ...]:
        """For handlers written against beartype. The tensors themselves are not kept."""
        return self.findings


class ShapeWarning(_CarriesFindings, UserWarning):
    """Code that runs but is almost surely wrong, or a broken contract in "warn" mode."""


class ContractError(ValueError):
    """A contract or a request is malformed."""


for _public in (ShapeError, ShapeWarning, ContractError):
    _public.__module__ = "shapecontracts"  # the path that pickles and tracebacks record

_MOST_REMEMBERED = 1000
_already_shown: dict[Any, Any] = {}


def warn(finding: Finding) -> None:
    """Issue a finding as a ShapeWarning at its own line."""
    if len(_already_shown) > _MOST_REMEMBERED:  # Python remembers each distinct text, and ours hold sizes
        _already_shown.clear()
    warning = ShapeWarning(dataclasses.replace(finding, severity="warning"))
    warnings.warn_explicit(warning, ShapeWarning, finding.path, finding.line, registry=_already_shown)
