"""The watcher of a running program. It follows a step while that is new, and sleeps while steps only repeat.

Asleep, it sees each call of a model and each batch, by its gates. While the code ahead has lines worth watching, its
mode is a tripwire between those, which only asks whether an operation's place is new. Within them, and from a training
pass to its optimizer's end, the mode is off.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from ..contracts.observer import count_observers, set_observer
from ..contracts.tracing import is_jit_tracing, run_while_tracing
from ..findings.drafts import as_late
from ..findings.finding import Finding, Place
from .fused import FUSED_FORWARDS, hide_from
from .gates import (
    STEP_GATES,
    TRIPWIRE_GATES,
    Gate,
    current_listener,
    dataset_of,
    listen_at,
    start_listening,
    stop_listening,
)
from .habits import Habit, Habits
from .hindsight import refused_in_frames
from .lookahead import Opening, has_unwatched_lines
from .modes import backward_pass, count_modes, insert, is_in_compiled_call, no_modes, uncompiled, withdraw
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


class SettlingWatcher(RangeWatcher):
    gates: tuple[Gate, ...] = TRIPWIRE_GATES

    def __init__(self, warn: Callable[[Finding], None], seen: set[Place]) -> None:
        super().__init__(warn, seen=seen)
        self.is_full = False  # it never sleeps
        self.adds_notes = True
        self.is_asleep = False
        self.has_slept = False
        self.is_abandoned = False  # its block has ended on another thread, which can't reach this one's modes
        self.keeps_its_mode = False  # code has been compiled under it, and would be compiled again without
        self._has_tripwire = True
        self._is_on = False
        self._habits = Habits()
        self._relays = Relays()
        self._known_layers: set[int] = set()
        self._expects_new_layers = False  # the running model is one of many that come and go
        self._losses: set[int] = set()
        self._backwards = 0  # as far as they were watched
        self._depth = 0  # of calls, fetches and operations

    def start(self, opening: Opening) -> None:
        self._opening, self._has_tripwire, self.gates = opening, True, TRIPWIRE_GATES
        start_listening(self)
        set_observer(self.names)
        count_observers(0 if self.is_asleep else 1)
        self._is_on = True
        self.arm()

    def start_afresh(self) -> None:
        """No step counts as a repeat, and each line may warn again. The tensors keep their histories."""
        self._habits, self._relays, self.has_slept = Habits(), Relays(), False
        self._known_layers.clear()
        self._losses.clear()
        self.suspicions.forget_lines()
        self.wake()
        self.arm()

    def stop(self) -> None:
        self.abandon()
        self._is_on = False
        withdraw(self)
        set_observer(None)
        stop_listening(self)
        self.calls.clear()
        self._relays.ready.clear()  # they hold the program's globals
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
        has_only_its_mode = self.keeps_its_mode or not self._known_layers
        self._has_tripwire = has_only_its_mode or self._expects_new_lines()
        listen_at(self, TRIPWIRE_GATES if self._has_tripwire else STEP_GATES)
        if not self.keeps_its_mode:
            withdraw(self)

    def _expects_new_lines(self) -> bool:
        with contextlib.suppress(Exception):  # no fault of ours may stop the program
            return has_unwatched_lines(sys._getframe(1), self._opening, self._relays.lines)
        return True

    def _pace(self, habit: Habit | None) -> None:
        may_sleep = habit is not None and self._habits.only_repeats(habit) and not self.is_full
        if may_sleep and not self.is_asleep:
            self._sleep()
        elif self.is_asleep and not may_sleep:
            self.wake()
            self.arm()

    def arm(self) -> None:
        self.passing = ()
        if self._is_on and (self._has_tripwire or not self.is_asleep):  # its block may end in the middle of a call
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
        relay = self._relays.ready.get((id(caller.f_code), caller.f_lasti)) if self.is_asleep else None
        relayed: Any = self._meet_operation(func, caller) if relay is None else None
        self._depth += 1
        try:
            if relay is not None:
                return relay(func, *args, **kwargs)
            return relayed(*args, **kwargs) if self.is_asleep else self.watch(op_of(func), relayed, args, kwargs)
        except BaseException as error:
            drop_relays(error)
            if self.is_asleep and self._depth == 1:
                self._recall()
                self.explain_operation(error, op_of(func), func, args, kwargs)
            raise
        finally:
            self._depth -= 1

    def _meet_operation(self, func: Any, caller: FrameType) -> Any:
        relayed, is_new = self._relays.around(func, caller)
        if is_new:
            self._habits.news += 1
            if not self._depth:
                self.wake()
        return relayed

    def operate(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if op.name == "backward":
            self._backwards += 1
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
        was_armed = self.is_asleep and not self.keeps_its_mode and withdraw(self)
        habit = None if self._depth or backward_pass() != -1 else self._begin_call(module, args, kwargs)
        if id(module) not in self._known_layers:
            self._meet(module)
        passing = self.passing
        if self.is_asleep and not self.keeps_its_mode:
            self.passing = self._known_layers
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
            self._expects_new_layers = False
            self._end_call(habit, module, args, result)
        elif was_armed:
            self.arm()
        return result

    def _begin_call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Habit | None:
        """For a call that no other surrounds."""
        if is_jit_tracing():  # sizes are tensors there
            self._pace(None)
            return None
        torchs = sys._getframe(2)  # the frame of `Module.__call__`
        caller = torchs.f_back or torchs
        values = (*args, *kwargs.values()) if kwargs else args
        circumstances = id(caller.f_code), caller.f_lasti, module.__dict__.get("training"), torch.is_grad_enabled()
        if self.is_asleep and not count_modes() and (habit := self._habits.same_again(module, circumstances, values)):
            return habit
        habit = self._habits.of(module, circumstances)
        self._expects_new_layers = habit.owner() is not module
        if habit.is_new(values):
            self._habits.news += 1
        if not self.is_asleep and habit.backwards is not None:
            habit.is_trained = habit.backwards < self._backwards
        self._pace(habit)
        habit.backwards = None if self.is_asleep else self._backwards
        return habit

    def _end_call(self, habit: Habit, module: nn.Module, args: tuple[Any, ...], result: object) -> None:
        if not self.is_asleep:
            habit.result_id, self.records.unwatched_results = 0, {}
            with no_modes():
                habit.arguments, habit.result = tuple(map(self.records.get, args)), self.records.get(result)
            return
        # The result gets a history in case new code uses it, or its loss fails.
        if habit.is_trained:
            habit.result_id = id(result)
        elif habit.result is not None:
            self._carry_over(habit.result, result)
        if self.keeps_its_mode or not habit.is_trained:
            self.arm()
        elif id(module) not in self._losses:
            self.passing = self._losses  # they go unseen, like the functions that they stand for

    def _recall(self) -> None:
        self.records.unwatched_results = {habit.result_id: habit.result for habit in self._habits if habit.result}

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
    def load_batch(self, load: Callable[..., Any], source: object, /, *args: Any) -> Any:
        __tracebackhide__ = True
        if self._depth or self.is_abandoned:
            return load(source, *args)
        dataset = dataset_of(source)
        habit = self._habits.of(dataset if type(dataset).__weakrefoffset__ else type(dataset))  # a list has no weakref
        self._pace(habit)
        if self.is_asleep and not self.keeps_its_mode:
            withdraw(self)
        self._depth += 1
        try:
            batch = load(source, *args)
            if habit.is_new((batch,)):
                self._habits.news += 1
                self.wake()
            return batch
        finally:
            self._depth -= 1
            self.arm()

    @passed_over
    def zero_grad(self, zero_grad: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        was_armed = self.is_asleep and not self.keeps_its_mode and withdraw(self)
        try:
            return zero_grad(*args, **kwargs)
        finally:
            if was_armed:
                insert(self)

    def end_step(self, end_region: Callable[..., Any], /, *args: Any) -> Any:
        result = end_region(*args)
        if not self._depth and not self.is_abandoned and backward_pass() == -1:
            if not self.is_asleep:  # a program with no module has only this to settle by
                self._pace(self._habits.of(self))
            self.arm()
        return result
