"""What a broken contract raises or warns of, given the violation types of a `BeartypeConf`."""

import abc
import copyreg
import dataclasses
import functools
from typing import Any

from beartype import BeartypeConf
from beartype.roar import BeartypeCallHintParamViolation, BeartypeCallHintReturnViolation, BeartypeException

from ..findings.drafts import untried
from ..findings.errors import ShapeError, ShapeWarning, warn, warn_at
from ..findings.finding import Finding, Place

Violation = type[Exception]

_BEARTYPES_DEFAULTS = (BeartypeCallHintParamViolation, BeartypeCallHintReturnViolation)


class _Blended(abc.ABCMeta):
    """Of a class that is both ours and the user's. No module holds it, so it pickles as the way to make it."""

    chosen: Violation


def violation_of(conf: BeartypeConf | None, is_result: bool) -> Violation:
    if conf is None:
        return ShapeError
    chosen: Any = conf.violation_return_type if is_result else conf.violation_param_type
    return _blended(chosen)


@functools.cache
def _blended(chosen: Violation) -> Violation:
    """A class that handlers and filters catch, whether they name the user's class or ours."""
    ours: Violation = ShapeWarning if issubclass(chosen, Warning) else ShapeError
    if chosen in _BEARTYPES_DEFAULTS or issubclass(ours, chosen):
        return ours
    if issubclass(chosen, ours):
        return chosen

    def construct(self: Exception, *reports: Finding | str) -> None:
        if not issubclass(chosen, BeartypeException):  # whose constructor rewords the message
            chosen.__init__(self, "\n".join(map(str, reports)))
        ours.__init__(self, *reports)

    members = {"__init__": construct, "__module__": chosen.__module__, "__qualname__": chosen.__qualname__}
    blend: Any = _Blended(chosen.__name__, (ours, chosen), members)
    blend.chosen = chosen
    violation: Violation = blend
    return violation


def _pickled(blend: _Blended) -> tuple[Any, ...]:
    return _blended, (blend.chosen,)


copyreg.pickle(_Blended, _pickled)


def warn_as(violation: Violation, finding: Finding) -> None:
    """An exception's class gives a plain ShapeWarning, as in "warn" mode."""
    if violation is ShapeWarning or not issubclass(violation, ShapeWarning):
        warn(finding)
        return
    warning = violation(dataclasses.replace(untried(finding), severity="warning"))
    warn_at(Place(finding.path, finding.line), warning)
