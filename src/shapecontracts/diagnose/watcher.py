"""Sees every torch operation and layer call of one thread, and changes none of them."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Container, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from ..contracts.declarations import declared_inputs, hinted_claims
from ..contracts.observer import observing
from ..contracts.tracing import is_jit_tracing, never_compiled_alone
from ..dims.matching import Claim
from ..findings.finding import Finding, Place
from ..findings.frames import Owner, outward, owner_of
from ..findings.ignores import is_ignored
from ..findings.sites import RunningSite, Site
from ..rules.dtypes import CHECKS_DTYPES, wrong_dtype
from ..rules.facts import REDUCTIONS, RESHAPES
from ..rules.operation import Step
from .calls import CallStack, LayerCall
from .declared import DeclaredNames
from .fused import may_be_fused
from .gates import LAYER_GATES, Gate, listening
from .modes import insert, no_modes, withdraw
from .naming import Move
from .operations import Op, op_of
from .records import Record, Records, as_input
from .refusals import Scene, attach_finding, needs_explaining, running_site
from .relays import passed_over
from .reporting import Case
from .steps import record_after
from .suspicions import RUN_ALONG_AN_AXIS, SOFTMAXES, WATCHED, Suspicions

_FRAMES_TO_CALLER = 4


class Watcher(TorchFunctionMode):
    """Adds a Finding to the errors that torch raises, and hands silent mistakes to `warn`.

    `on_fakes` also refuses what fake kernels let through and real ones don't.
    """

    gates: tuple[Gate, ...] = LAYER_GATES
    passing: Container[int] = ()

    def __init__(self, warn: Callable[[Finding], None], on_fakes: bool = False, seen: set[Place] | None = None) -> None:
        super().__init__()
        self.warn = warn
        self.on_fakes = on_fakes
        self.records = Records()
        self.calls = CallStack()
        self.scene = Scene(self.records, self.calls)
        self.names = DeclaredNames(self.records, self.locate, self.calls.attribute_holding)
        self.suspicions = Suspicions(self.scene, self.locate_editable, set() if seen is None else seen)
        self._paused_for: nn.Module | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with observing(self.names), listening(self), self:
            try:
                yield
            finally:
                self.calls.clear()

    def locate(self) -> Site | None:
        return running_site()

    def locate_editable(self) -> Site | None:
        """The running line, unless a library made the operation: what it does on purpose is no concern of ours."""
        for frame in outward(sys._getframe(1)):
            if (owner := owner_of(frame.f_code.co_filename)) is not Owner.MACHINERY:
                return RunningSite(frame) if owner is Owner.USER else None
        return None

    def operate(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the operation. Dry runs step in here."""
        return func(*args, **kwargs)

    @never_compiled_alone
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        if is_dynamo_compiling():
            return func(*args, **kwargs)
        return self.watch(op_of(func), func, args, kwargs)

    def watch(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        try:
            result = self.operate(op, func, args, kwargs)
            if self.on_fakes and op.name in CHECKS_DTYPES and op.name != "multi_head":
                if diagnosis := wrong_dtype(self.scene.operation(op, args, kwargs)):
                    raise RuntimeError(diagnosis.message)
        except Exception as error:
            self.explain_operation(error, op, func, args, kwargs)
            raise
        if isinstance(result, Tensor) or (isinstance(result, tuple) and result and isinstance(result[0], Tensor)):
            try:
                with no_modes():  # a subclass of Tensor needn't see what we ask
                    self._follow(op, args, kwargs, result)
            except Exception:  # such as the shape of a nested tensor: we lose track, and the program goes on
                pass
            if self.suspicions.pending:
                self._give_warnings()
        return result

    def explain_operation(self, error: BaseException, op: Op, func: Any, args: Any, kwargs: Any) -> None:
        self.explain(error, lambda: self.scene.refused_operation(op, func, args, kwargs, self.locate()))

    def explain(self, error: BaseException, find: Callable[[], Case | None]) -> None:
        """No fault of ours may hide the user's error."""
        if needs_explaining(error):
            with contextlib.suppress(Exception), no_modes():
                if case := self.scene.in_users_terms(find(), self.locate):
                    self.give_error(error, case)

    def give_error(self, error: BaseException, case: Case) -> None:
        if finding := case.finding():
            attach_finding(error, finding)

    def _give_warnings(self) -> None:
        while self.suspicions.pending:
            self.give_warning(self.suspicions.pending.pop(0))

    def give_warning(self, case: Case) -> None:
        finding = None
        with contextlib.suppress(Exception), no_modes():  # no fault of ours may stop the program
            finding = case.finding()
        if finding and not is_ignored(finding):
            self.warn(finding)

    def _follow(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        records = self.records
        if torch.compiler.is_compiling() or is_jit_tracing():  # comparing their sizes would specialise the graph
            return
        is_single = isinstance(result, Tensor)
        source = args[0] if args else None
        if is_single and isinstance(source, Tensor) and not (op.broadcasts or op.is_step or op.name in WATCHED):
            record = records.get(source)
            if result.shape == (source.shape if record is None else record.shape):
                if op.name in SOFTMAXES:
                    record = records.of(source)
                    over_batch = self.suspicions.at_softmax(op, args, kwargs, record)
                    kind = "weights" if op.name == "softmax" else record.kind
                    record = record._replace(kind=kind, over_batch=over_batch)
                records.set(result, record)
                return

        tensors = tensors_in(args, kwargs)
        if op.name == "stack" and _is_collating():  # a batch starts here, whatever its first sample has been through
            records.set(result, as_input(tuple(result.shape)))
        elif not tensors or op.is_fresh:
            if is_single:
                shape = tuple(result.shape)
                names = (None,) * len(shape)
                step = Step(op.name, shape, names, self.locate(), library=self.calls.library())
                records.set(result, Record(shape, names, (step,)))
        elif op.broadcasts and is_single and (len(tensors) > 1 or not op.is_step):
            self._follow_broadcast(op, args, kwargs, tensors, result)
        else:
            self._follow_step(op, args, kwargs, tensors, (result,) if is_single else result)

    def _follow_broadcast(self, op: Op, args: Any, kwargs: Any, tensors: list[Tensor], result: Tensor) -> None:
        if not any(map(self.records.get, tensors)) and all(tensor.shape == result.shape for tensor in tensors):
            self.records.set(result, None)
            return
        records, shape = [self.records.of(tensor) for tensor in tensors], tuple(result.shape)
        suspicion = None
        if len(records) > 1 and len(records[0].shape) != len(records[1].shape):
            suspicion = self.suspicions.at_broadcast(op, args, kwargs, records, tensors)
        whole = [record for record in records if record.shape == shape]
        if not whole:
            source = max(records, key=lambda record: len(record.shape))
            move = Move(source, shape, args, kwargs, [record for record in records if record is not source])
            whole = [record_after(op.name, move, self.locate(), self.calls, broadcasts=True)]
        record = whole[0] if len(whole) == 1 else max(whole, key=_informativeness)
        suspicion = suspicion or next((other.suspicion for other in whole if other.suspicion), None)
        self.records.set(result, record if suspicion is record.suspicion else record._replace(suspicion=suspicion))

    def _follow_step(self, op: Op, args: Any, kwargs: Any, tensors: list[Tensor], results: tuple[Any, ...]) -> None:
        # An operation in place has already changed its tensor's shape.
        source = (op.in_place and self.records.get(tensors[0])) or self.records.of(tensors[0])
        if source.over_batch:
            self.suspicions.at_use_of_scores(op, args, kwargs, source)
        if op.name in WATCHED:
            self.suspicions.at_operation(op, args, kwargs, source, results[0])
        elif source.suspicion and op.name in REDUCTIONS and not results[0].dim():
            self.suspicions.confirm(source.suspicion)
        uses_others = op.name in ("cat", "matmul", "mm", "bmm", "mv", "einsum")
        others = [self.records.of(tensor) for tensor in tensors[1:]] if uses_others else ()
        site = self.locate()
        for index, result in enumerate(results):
            if isinstance(result, Tensor):
                move = Move(source, tuple(result.shape), args, kwargs, others, index)
                is_no_change = move.shape == source.shape and op.name in (*RESHAPES, "squeeze")
                self.records.set(result, source if is_no_change else record_after(op.name, move, site, self.calls))

    @passed_over
    def call_layer(self, call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            self.enter_layer(module, args, kwargs)
            if not self.on_fakes and runs_differently_under_a_mode(module) and withdraw(self):
                self._paused_for = module
            result = call(module, *args, **kwargs)
        except Exception as error:
            self.leave_layer(module, None, error)
            raise
        except BaseException:
            self._resume()
            self.calls.pop_to(module)
            raise
        self.leave_layer(module, result, None)
        return result

    def enter_layer(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        call = self.calls.push(module, args, kwargs)
        if call.is_torchs and not isinstance(module, RUN_ALONG_AN_AXIS):
            return
        with contextlib.suppress(Exception), no_modes():
            if not call.is_torchs and (claims := hinted_claims(module, args, kwargs)):
                self.names.entered(module, claims)
            elif call.is_torchs and isinstance(module, RUN_ALONG_AN_AXIS):
                x = args[0] if args else next(iter(kwargs.values()))
                for array in list(declared_inputs(module).values())[:1]:  # its own contract has yet to run
                    self.names.entered(module, [Claim("", array.dims, tuple(x.shape), {}, x)])
                self.suspicions.at_sequence_layer(x)
                self.names.left(module, [])
        self._give_warnings()

    def leave_layer(self, module: nn.Module, result: Any, error: BaseException | None) -> None:
        was_paused = self._paused_for is not None
        if error is not None and self.calls and self.calls[-1].module is module:
            self.explain(error, lambda: self.scene.refused_layer(self.locate()) or self._fused_refusal(was_paused))
        if self._paused_for is module:
            self._resume()
        call = self.calls.pop_to(module)
        if call is None or error is not None:
            return
        call.layer.has_run = True
        if was_paused or not call.is_torchs:
            with contextlib.suppress(Exception), no_modes():
                self._name_result(call, result)

    def _name_result(self, call: LayerCall, result: Any) -> None:
        if not call.is_torchs:
            self.names.left(call.module, hinted_claims(call.module, result=result))
            return
        output, record = result[0] if isinstance(result, tuple) else result, self.records.get(call.args[0])
        if record is not None and record.shape == output.shape:
            self.records.set(output, record)

    def _fused_refusal(self, was_paused: bool) -> Case | None:
        """A transformer layer's fused kernel takes what its attention would."""
        call = self.calls[-1]
        if not was_paused or not isinstance(call.module, nn.TransformerEncoderLayer) or not call.args:
            return None
        self.calls.push(call.module.self_attn, call.args[:1] * 3, {})
        return self.scene.refused_layer(self.locate())

    def _resume(self) -> None:
        if self._paused_for is not None:
            self._paused_for = None
            insert(self)


def runs_differently_under_a_mode(module: nn.Module) -> bool:
    """A compiled module would be compiled again, and a fused one would leave its fast path."""
    return type(module).__name__ == "OptimizedModule" or may_be_fused(module)


def _is_collating() -> bool:
    callers = itertools.islice(outward(sys._getframe(1)), _FRAMES_TO_CALLER)
    return any(frame.f_code.co_name == "collate_tensor_fn" for frame in callers)


def _informativeness(record: Record) -> tuple[bool, bool, int]:
    return record.kind == "column", any(record.names), len(record.trail)


def tensors_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    tensors = []
    for value in (*args, *kwargs.values()) if kwargs else args:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif type(value) in (list, tuple) and value and isinstance(value[0], Tensor):
            tensors += [item for item in value if isinstance(item, Tensor)]
    return tensors
