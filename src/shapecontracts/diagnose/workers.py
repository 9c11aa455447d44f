"""Carries a finding from a forked DataLoader worker to the main process, where torch only rebuilds the message."""

import functools
import os
import sys
from typing import Any

from torch._utils import ExceptionWrapper
from torch.utils.data._utils import worker

from ..findings.finding import Finding
from .gates import current_listener
from .refusals import attach_finding, attached_finding, take_note_back
from .settling import SettlingWatcher
from .tracebacks import explain_uncaught


class ExplainedWrapper(ExceptionWrapper):
    finding: Finding | None = None
    _has_explained = False  # a worker goes on to other batches, but the main process stops at the first error

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        error, watcher = sys.exception(), current_listener()
        if error is not None and isinstance(watcher, SettlingWatcher) and not ExplainedWrapper._has_explained:
            ExplainedWrapper._has_explained = True
            explain_uncaught(error, watcher)
            self.finding = attached_finding(error)
            take_note_back(error)
        super().__init__(*args, **kwargs)  # type: ignore[no-untyped-call]

    def reraise(self) -> None:
        try:
            super().reraise()  # type: ignore[no-untyped-call]
        except Exception as error:
            if self.finding is not None:
                attach_finding(error, self.finding, getattr(current_listener(), "adds_notes", True))
            raise


def _in_child() -> None:
    if current_listener() is not None:
        worker.ExceptionWrapper = ExplainedWrapper  # type: ignore[attr-defined]


@functools.cache
def follow_forks() -> None:
    """Only a child's copy of torch is changed."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_in_child)
