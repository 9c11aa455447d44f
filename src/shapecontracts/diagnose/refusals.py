"""Explains an operation or a layer call that torch has refused."""

import ast
import contextlib
import re
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..findings.errors import ContractError, ShapeError, ShapeWarning, findings_so_far
from ..findings.finding import Finding
from ..findings.frames import Owner, outward, owner_of, traceback_of, user_frame
from ..findings.sites import RunningSite, Site
from ..rules.catalog import diagnose, layer_operation
from ..rules.fakes import NEEDS_VALUES, Fakes, fakes_paused
from ..rules.losses import not_a_scalar
from ..rules.models import UNEXPLAINED
from ..rules.norms import indivisible
from ..rules.operation import UNTOLD, Diagnosis, Operation
from ..rules.trails import blamed, squeezed_batch
from .arguments import converted, slots_of
from .calls import CallStack
from .gates import current_listener
from .models import in_users_terms
from .modes import no_modes
from .operations import Op
from .records import Records
from .reporting import Case
from .spelling import spelled

_ATTRIBUTE = "_shapecontracts_finding"
_TORCH_ERRORS = (RuntimeError, ValueError, IndexError, AssertionError)
_EINOPS_AXIS = re.compile(r"\([^)]*\)|[^\s()]+")
# These fail on fakes whatever their shapes.
_NOT_ABOUT_SHAPES = frozenset(
    "grad numpy array tolist data_ptr to cuda set deepcopy register_hook requires_grad retain_grad "
    "pin_memory share_memory dlpack".split()
)


def running_site() -> Site | None:
    frame = user_frame(outward(sys._getframe(1)))
    return None if frame is None else RunningSite(frame)


def attached_finding(error: BaseException) -> Finding | None:
    """As far as it has got: this starts no trial."""
    if isinstance(error, ShapeError):
        return next(iter(findings_so_far(error)), None)
    finding: Finding | None = getattr(error, _ATTRIBUTE, None)
    return finding


def attach_finding(error: BaseException, finding: Finding, as_note: bool = True) -> None:
    """In place of an earlier one."""
    had_a_note = take_note_back(error)
    setattr(error, _ATTRIBUTE, finding)
    if as_note or had_a_note:
        error.add_note(str(finding))


def take_note_back(error: BaseException) -> bool:
    """Whether its finding was among its notes."""
    note = str(getattr(error, _ATTRIBUTE, None))
    is_there = note in getattr(error, "__notes__", ())
    if is_there:
        error.__notes__.remove(note)
    return is_there


def is_refusal(error: BaseException) -> bool:
    """Whether torch, or one of our layers, may have raised it over shapes or dtypes."""
    is_other = isinstance(error, (torch.OutOfMemoryError, RecursionError, *NEEDS_VALUES))
    return isinstance(error, (ShapeError, *_TORCH_ERRORS)) and not is_other


def needs_explaining(error: BaseException) -> bool:
    is_ours = isinstance(error, ShapeError | ShapeWarning | ContractError) or hasattr(error, _ATTRIBUTE)
    return is_refusal(error) and not is_ours


class Scene:
    """The running layers and what is known of the tensors, from which a call is described to the rules."""

    def __init__(self, records: Records, calls: CallStack) -> None:
        self.records = records
        self.calls = calls

    def operation(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], read_indices: bool = False) -> Operation:
        entry = self.calls.entry()
        args = args[::-1] if op.is_reflected else args
        slots = slots_of(entry.args, entry.kwargs) if entry else slots_of(args, kwargs)
        keywords = {key: self.records.describe(value, slots, read_indices) for key, value in kwargs.items()}
        described = self.records.describe(args, slots, read_indices)
        return Operation(op.name, described, keywords, self.calls.torch_layer(), op.in_place)

    def layer_operation(self) -> Operation | None:
        """The innermost call, if that is of a layer which the rules know."""
        entry = self.calls.entry()
        if entry is None:
            return None
        call, slots = self.calls[-1], slots_of(entry.args, entry.kwargs)

        def describe(value: Any) -> Any:
            return self.records.describe(value, slots, read_indices=True)

        keywords = {key: describe(value) for key, value in call.kwargs.items()}
        return layer_operation(call.layer, describe(call.args), keywords, describe)

    def spelled(self, operation: Operation, site: Site | None) -> Operation:
        """Inside a library's model, the user's line has made some other call."""
        return spelled(operation, None if self.calls.library() else site)

    def refused_layer(self, site: Site | None) -> Case | None:
        operation = self.layer_operation()
        return _if_diagnosed(Case(diagnose, self.spelled(operation, site), site)) if operation else None

    def refused_operation(self, op: Op, func: Any, args: Any, kwargs: Any, site: Site | None) -> Case | None:
        if op.name == "backward":
            return _if_diagnosed(Case(not_a_scalar, self.spelled(self.operation(op, args, kwargs), site), site))
        if op.name in _NOT_ABOUT_SHAPES:
            return None
        if case := self.refused_layer(site):
            return case
        operation = self.spelled(self.operation(op, args, kwargs, read_indices=True), site)
        if diagnose(operation):
            return Case(diagnose, operation, site)
        if operation.operands() and _fails_without_data(func, args, kwargs):
            return Case(unexplained, operation, site)
        return None

    def in_users_terms(self, case: Case | None, site: Callable[[], Site | None]) -> Case | None:
        return in_users_terms(case, self.calls, self.records, site()) if self.calls.library() else case

    def refused_outside_operations(self, error: BaseException) -> Case | None:
        """What can only be read from the traceback: a layer that can't be built, or a pattern that einops refuses."""
        return self.refused_in(error, failing_site(error))

    def refused_in(self, error: BaseException, site: Site | None) -> Case | None:
        for frame, _ in reversed(traceback_of(error)):
            if owner_of(frame.f_code.co_filename) is not Owner.MACHINERY:
                break
            names, home = frame.f_locals, frame.f_globals.get("__name__", "")
            if frame.f_code.co_name == "__init__" and home.startswith("torch.nn."):
                sizes = {name: value for name, value in names.items() if isinstance(value, int)}
                if case := _if_diagnosed(Case(_unbuildable, Operation(type(names["self"]).__name__, (), sizes), site)):
                    return case
            if home == "einops.einops" and isinstance(names.get("tensor"), torch.Tensor) and "pattern" in names:
                x = self.records.describe(names["tensor"], {})
                node = site and site.node()
                x = x.called(ast.unparse(node.args[0])) if isinstance(node, ast.Call) and node.args else x
                return Case(_refused_pattern, Operation("einops", (x, names["pattern"])), site)
        return None


def _if_diagnosed(case: Case) -> Case | None:
    return case if case.diagnosis() else None


def _unbuildable(operation: Operation) -> Diagnosis | None:
    return indivisible(operation.name, operation.kwargs)


def _refused_pattern(operation: Operation) -> Diagnosis:
    x, pattern = operation.args
    groups = _EINOPS_AXIS.findall(pattern.partition("->")[0])
    has_wrong_rank = "..." not in groups and len(groups) != x.rank
    remedy = squeezed_batch(x) or blamed(x)
    return Diagnosis(
        "einops", f"einops cannot apply {pattern!r} to {x}", (x,), remedy, None if has_wrong_rank else UNTOLD
    )


def failing_site(error: BaseException) -> Site | None:
    innermost_first = traceback_of(error)[::-1]
    user = user_frame(call.frame for call in innermost_first)
    return next((RunningSite(*call) for call in innermost_first if call.frame is user), None)


def refusal_of(layer: nn.Module, args: tuple[Any, ...]) -> Finding | None:
    """Why one of our layers can't take these arguments, whether or not anything is being watched."""
    watcher = current_listener()
    calls = CallStack.from_frames(watcher and watcher.calls)
    if not calls or calls[-1].module is not layer:  # its `forward` was called directly
        calls.push(layer, args, {})
    is_watched = watcher is not None and bool(watcher.calls) and watcher.calls[-1].module is layer
    with contextlib.suppress(Exception), no_modes():  # no fault of ours may hide the user's error
        scene, site = (watcher.scene, watcher.locate()) if is_watched else (Scene(Records(), calls), running_site())
        case: Case | None = scene.refused_layer(site)
        return case.finding() if case else None
    return None


def unexplained(operation: Operation) -> Diagnosis:
    operands = [operand for operand in operation.operands() if not operand.is_parameter][:3] or operation.operands()[:1]
    message = f"{operation.title} cannot take {' and '.join(map(str, operands))}"
    squeezed = next(filter(None, map(squeezed_batch, operands)), None)
    return Diagnosis(UNEXPLAINED, message, tuple(operands), squeezed or blamed(operands[0]))


def _fails_without_data(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """If fakes fail too, the shapes or dtypes are to blame, and not the values or the autograd state."""
    fakes = Fakes()

    def faked(value: Any) -> Any:
        return fakes.like(value) if isinstance(value, torch.Tensor) else value

    with fakes_paused():
        args, kwargs = converted(faked, args, kwargs)
        try:
            with fakes.active(), torch.no_grad():
                func(*args, **kwargs)
        except NEEDS_VALUES:
            return False
        except _TORCH_ERRORS:
            return True
    return False
