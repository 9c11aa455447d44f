"""The one guard against faults of our own. Users get a note, and our tests get the exception."""

import contextlib
import os
import traceback
from collections.abc import Callable, Iterator

from .finding import Finding, Place, finding_at

RAISE_FAULTS = "SHAPECONTRACTS_RAISE_FAULTS"


@contextlib.contextmanager
def guard(place: Place, what: str, report: Callable[[Finding], object]) -> Iterator[None]:
    """`what` goes unchecked if the code inside raises."""
    try:
        yield
    except Exception as error:
        if os.environ.get(RAISE_FAULTS):
            raise
        last = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        details = [f"{cause} ({os.path.basename(last.filename)}, line {last.lineno})"]
        message = f"{what} is not checked, through a fault of shapecontracts"
        report(finding_at(place, "internal", message, details=details, severity="note"))
