"""The watcher of a running program. It follows a step while that is new, and sleeps while steps only repeat.

Asleep, it sees each call of a model and each batch, by its gates. Between those, its mode is a tripwire, which only
asks whether an operation's place is new. Within them, and from a training pass to its optimizer's end, it is off.
"""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from ..contracts.observer import count_observers, set_observer
from ..contracts.tracing import is_jit_tracing, run_while_tracing
from ..findings.drafts import as_late
from ..findings.finding import Finding, Place
from .fused import FUSED_FORWARDS, hide_from
from .gates import STEP_GATES, Gate, current_listener, start_listening, stop_listening
from .habits import Habit, Habits
from .hindsight import refused_in_frames
from .modes import backward_pass, insert, is_in_compiled_call, no_modes, uncompiled, withdraw
from .operations import Op, op_of
from .ranges import RangeWatcher
from .records import Record
from .refusals import attach_finding
from .relays import Relays, drop_relays, passed_over
from .reporting import Case
from .watcher import runs_differently_under_a_mode

_MOST_LAYERS = 100_000


@run_while_tracing
def _note_compiled() -> None:
    if isinstance(watcher := current_listener(), SettlingWatcher):
        watcher.keeps_its_mode = True


def _owner_of_batches(fetcher: Any) -> object:
    """A list can be a dataset too, but has no weak reference."""
    return fetcher.dataset if type(fetcher.dataset).__weakrefoffset__ else type(fetcher.dataset)


class SettlingWatcher(RangeWatcher):
    gates: tuple[Gate, ...] = STEP_GATES

    def __init__(self, warn: Callable[[Finding], None], seen: set[Place]) -> None:
        super().__init__(warn, seen=seen)
        self.is_full = False  # it never sleeps
        self.adds_notes = True
        self.is_asleep = False
        self.has_slept = False
        self.is_abandoned = False  # its block has ended on another thread, which can't reach this one's modes
        self.keeps_its_mode = False  # code has been compiled under it, and would be compiled again without
        self._is_on = False
        self._habits = Habits()
        self._relays = Relays()
        self._known_layers: set[int] = set()
        self._expects_new_layers = False  # the running model is one of many that come and go
        self._losses: set[int] = set()
        self._backwards = 0  # as far as they were watched
        self._depth = 0  # of calls, fetches and operations

    def start(self) -> None:
        start_listening(self)
        set_observer(self.names)
        count_observers(0 if self.is_asleep else 1)
        self._is_on = True
        self.arm()

    def stop(self) -> None:
        self.abandon()
        self._is_on = False
        withdraw(self)
        set_observer(None)
        stop_listening(self)
        self.calls.clear()
        self.is_abandoned = False

    def abandon(self) -> None:
        if not self.is_abandoned:
            self.is_abandoned = True
            count_observers(0 if self.is_asleep else -1)

    def wake(self) -> None:
        """Leaves the mode to the caller, as torch holds it aside during an operation."""
        if self.is_asleep:
            self.is_asleep, self.passing = False, ()
            self._recall()
            count_observers(1)

    def _sleep(self) -> None:
        self.is_asleep = self.has_slept = self.records.has_gaps = True
        self.names.forget_calls()
        count_observers(-1)

    def _pace(self, habit: Habit | None) -> None:
        may_sleep = habit is not None and self._habits.only_repeats(habit) and not self.is_full
        if may_sleep and not self.is_asleep:
            self._sleep()
        elif self.is_asleep and not may_sleep:
            self.wake()
            self.arm()

    def arm(self) -> None:
        self.passing = ()
        if self._is_on:  # else its block has ended in the middle of a call
            insert(self)

    @uncompiled
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        if is_dynamo_compiling():
            _note_compiled()
            return func(*args, **kwargs)
        if is_in_compiled_call() or self.is_abandoned:
            return func(*args, **kwargs)
        caller = sys._getframe(1)
        if id(caller.f_code) in FUSED_FORWARDS:
            hide_from(caller, self)
        relayed, is_new = self._relays.around(func, caller)
        if is_new:
            self._habits.news += 1
            if not self._depth:
                self.wake()
        self._depth += 1
        try:
            return relayed(*args, **kwargs) if self.is_asleep else self.watch(op_of(func), relayed, args, kwargs)
        except BaseException as error:
            drop_relays(error)
            if self.is_asleep and self._depth == 1:
                self._recall()
                self.explain_operation(error, op_of(func), func, args, kwargs)
            raise
        finally:
            self._depth -= 1

    def operate(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        self._backwards += op.name == "backward"
        return super().operate(op, func, args, kwargs)

    def give_error(self, error: BaseException, case: Case) -> None:
        if finding := case.finding():
            attach_finding(error, as_late(finding) if self.has_slept else finding, self.adds_notes)

    def explain_in_hindsight(self, error: BaseException) -> None:
        self._recall()
        self.explain(error, lambda: refused_in_frames(error, self.scene))

    @passed_over
    def call_layer(self, call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if self.is_abandoned:
            self.stop()
            return call(module, *args, **kwargs)
        habit = None if self._depth or backward_pass() != -1 else self._begin_call(module, args, kwargs)
        if id(module) not in self._known_layers:
            self._meet(module)
        passing, was_armed = self.passing, False
        if self.is_asleep and not self.keeps_its_mode:
            self.passing, was_armed = self._known_layers, withdraw(self)
        elif self.is_asleep and runs_differently_under_a_mode(module):
            was_armed = withdraw(self)
        self._depth += 1
        run = call if self.is_asleep else functools.partial(super().call_layer, call)
        try:
            result = run(module, *args, **kwargs)
        except Exception as error:
            if self.is_asleep:
                self._explain_unwatched_call(error, habit, args)
            if was_armed or (habit and self.is_asleep):
                self.arm()
            raise
        finally:
            self._depth -= 1
            self.passing = passing
        if habit is not None:
            self._end_call(habit, module, args, result)
        elif was_armed:
            self.arm()
        return result

    def _begin_call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Habit | None:
        """For a call that no other surrounds."""
        if is_jit_tracing():  # sizes are tensors there
            self._pace(None)
            return None
        torchs = sys._getframe(2)
        caller = torchs.f_back or torchs
        outer = caller.f_back or caller
        place = id(caller.f_code), caller.f_lasti, id(outer.f_code), outer.f_lasti
        habit = self._habits.of(module, place, module.__dict__.get("training"), torch.is_grad_enabled())
        self._expects_new_layers = habit.owner() is not module
        if habit.is_new((args, kwargs) if kwargs else args):
            self._habits.news += 1
        if not self.is_asleep and habit.backwards is not None:
            habit.is_trained = habit.backwards < self._backwards
        self._pace(habit)
        habit.backwards = None if self.is_asleep else self._backwards
        return habit

    def _end_call(self, habit: Habit, module: nn.Module, args: tuple[Any, ...], result: object) -> None:
        if not self.is_asleep:
            with no_modes():
                habit.arguments, habit.result = tuple(map(self.records.get, args)), self.records.get(result)
            return
        # The result is noted in case new code uses it, or its loss fails. One that isn't trained on may yet be swapped.
        if habit.is_trained and type(result) is Tensor:
            habit.latest = weakref.ref(result)
        else:
            self._carry_over(habit.result, result)
        if self.keeps_its_mode or not habit.is_trained:
            self.arm()
        elif id(module) not in self._losses:
            self.passing = self._losses  # they go unseen, like the functions that they stand for

    def _recall(self) -> None:
        for habit in self._habits:
            self._carry_over(habit.result, habit.latest and habit.latest())
            habit.latest = None

    def _explain_unwatched_call(self, error: Exception, habit: Habit | None, args: tuple[Any, ...]) -> None:
        for record, argument in zip(habit.arguments if habit else (), args, strict=False):
            self._carry_over(record, argument)
        self.explain_in_hindsight(error)

    def _carry_over(self, record: Record | None, value: object) -> None:
        """A tensor that was made unwatched gets the history of its like in the last watched step."""
        if record is not None and type(value) is Tensor:
            with no_modes():
                if not value.is_nested and record.shape == value.shape:
                    self.records.set(value, record)

    def _meet(self, module: nn.Module) -> None:
        """A layer that first runs in the middle of an unwatched call has the next step watched."""
        if len(self._known_layers) > _MOST_LAYERS:
            self._known_layers.clear()
            self._losses.clear()
        self._known_layers.add(id(module))
        if type(module).__module__ == "torch.nn.modules.loss":
            self._losses.add(id(module))
        if self.is_asleep and not self._expects_new_layers and module.__dict__.get("_parameters"):
            self._habits.news += 1

    @passed_over
    def fetch(self, fetch: Callable[..., Any], fetcher: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if self._depth or self.is_abandoned:
            return fetch(fetcher, *args, **kwargs)
        habit = self._habits.of(_owner_of_batches(fetcher))
        self._pace(habit)
        if self.is_asleep and not self.keeps_its_mode:
            withdraw(self)
        self._depth += 1
        try:
            batch = fetch(fetcher, *args, **kwargs)
        finally:
            self._depth -= 1
            self.arm()
        if habit.is_new((batch,)):
            self._habits.news += 1
            self.wake()
        return batch

    @passed_over
    def zero_grad(self, zero_grad: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        was_armed = self.is_asleep and not self.keeps_its_mode and withdraw(self)
        try:
            return zero_grad(*args, **kwargs)
        finally:
            if was_armed:
                self.arm()

    def end_step(self, end_region: Callable[..., Any], /, *args: Any) -> Any:
        result = end_region(*args)
        if not self._depth and not self.is_abandoned and backward_pass() == -1:
            if not self.is_asleep:  # a program with no module has only this to settle by
                self._pace(self._habits.of(self))
            self.arm()
        return result
