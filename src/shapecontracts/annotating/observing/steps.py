"""Ends a training run after a number of steps."""

import contextlib
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ...findings.frames import outward
from .frames import is_users_file
from .recorder import Recorder


class Enough(BaseException):
    """No KeyboardInterrupt, on which many programs would save a checkpoint over a trained one."""


class StepLimit:
    """Counts each optimizer's steps, or the backward passes of a program that has none."""

    def __init__(self, most: int) -> None:
        self.is_reached = False
        self.has_skipped_a_save = False
        self._most = most
        self._steps: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()
        self._backward_passes = 0
        self._has_optimizer = False

    @contextlib.contextmanager
    def applied(self, recorder: Recorder) -> Iterator[None]:
        """The run ends as one step too many begins, so that the calls around the last one have finished."""
        recorder.listen(Optimizer.__init__, self._note_optimizer)
        recorder.listen(torch.autograd.backward, self._before_backward)
        with contextlib.ExitStack() as undo, register_optimizer_step_pre_hook(self._before_step):
            undo.callback(setattr, torch, "save", torch.save)
            undo.callback(sys.settrace, sys.gettrace())
            yield

    def _note_optimizer(self, _: FrameType) -> None:
        self._has_optimizer = True

    def _before_step(self, optimizer: Optimizer, *_: object) -> None:
        self._steps[optimizer] = self._steps.get(optimizer, 0) + 1
        if self._steps[optimizer] > self._most:
            self._end()

    def _before_backward(self, _: FrameType) -> None:
        self._backward_passes += 1
        if self._backward_passes > self._most and not self._has_optimizer:
            self._end()

    def _end(self) -> NoReturn:
        if self.is_reached:  # a bare `except` has swallowed it, so it is raised in that handler too
            sys.settrace(lambda *_: None)
            for frame in outward(sys._getframe()):
                frame.f_trace = _end_at_next_line if is_users_file(frame.f_code.co_filename) else None
        self.is_reached = True
        vars(torch)["save"] = self._skip_save  # a `finally` would save a model that has hardly been trained
        raise Enough

    def _skip_save(self, *args: object, **kwargs: object) -> None:
        self.has_skipped_a_save = True


def _end_at_next_line(frame: FrameType, event: str, _: object) -> Any:
    if event == "line":
        raise Enough
    return _end_at_next_line
