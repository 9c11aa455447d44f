"""Explains an error that nothing has caught from its frames, which show more than the one operation that failed."""

import ast
import dataclasses
import dis
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..findings.candidates import Candidate
from ..findings.drafts import UNWATCHED, Draft, proposing, tried
from ..findings.errors import ContractError, ShapeError, mark_as_late
from ..findings.faults import guard
from ..findings.finding import Finding, Place, Severity, finding_at
from ..findings.frames import Owner, Stack, owner_of, stack_of
from ..findings.sites import RunningSite, Site
from ..findings.source import measured_variable
from ..rules import checkpoints
from ..rules.operation import Operation
from ..rules.reshapes import unpacked
from . import pipeline
from .builds import is_librarys
from .hindsight import unseen
from .models import settings_of
from .modes import no_modes
from .records import Records
from .refusals import attach_finding, attached_finding, is_refusal
from .reporting import Case, finding_of
from .searching import users_calls, users_site
from .settling import SettlingWatcher
from .variables import argument_of, nodes_in

_CLASS_COUNTS = ("num_classes", "num_labels", "vocab_size")


def explain_uncaught(error: BaseException, watcher: SettlingWatcher) -> None:
    """Gives it its final finding, with the fixes tried. Our own errors try theirs when they are read."""
    if isinstance(error, ShapeError) and watcher.has_slept:
        mark_as_late(error)
    if not isinstance(error, Exception) or isinstance(error, ShapeError | ContractError):
        return
    watcher.explain(error, lambda: watcher.scene.refused_outside_operations(error))
    watcher.explain_in_hindsight(error)
    finding, stack = attached_finding(error), stack_of(error)
    if finding is not None and not isinstance(finding, Draft):  # an inner block or a worker has been here
        return
    with guard(Place(__file__, 0), "this error", lambda _: None), no_modes():  # no fault may hide the user's error
        finding = _from_frames(error, stack, watcher.records) or finding
        if finding is None and is_refusal(error):
            finding = unseen(error, stack, watcher.has_slept)
        finding = finding and pipeline.with_last_batch(finding, stack)
    if finding is not None:
        attach_finding(error, tried(finding, stack), watcher.adds_notes)


def explain_earlier(error: BaseException) -> Finding | None:
    """For an error from before anything was watched. Its frames may show enough; else it has to be made again."""
    watcher = SettlingWatcher(lambda _: None, set())
    watcher.has_slept, watcher.adds_notes = True, False
    explain_uncaught(error, watcher)
    finding = attached_finding(error)
    if finding is None or (finding.rule != UNWATCHED and finding.source):
        return finding
    # The code of `%%time` has left no source, so its cell stands for it.
    places = (RunningSite(*call).place() for call in reversed(users_calls(stack_of(error))))
    place = next((own for own in places if own.source()), Place(finding.path, finding.line))
    if finding.rule == UNWATCHED:
        return asking_for_a_rerun(place, UNWATCHED, "nothing was watching, and too little is left to explain it")
    return asking_for_a_rerun(place, finding.rule, finding.message, finding.details)


def asking_for_a_rerun(place: Place, rule: str, message: str, details: Sequence[str] = ()) -> Finding:
    """For a cell that failed before anything was watched. What IPython has made of a magic is not quoted."""
    advice = "run the cell that failed again, now that it is watched"
    severity: Severity = "note" if rule == UNWATCHED else "error"
    finding = finding_at(place, rule, message, details=details, advice=advice, severity=severity)
    return dataclasses.replace(finding, source="") if "get_ipython()" in finding.source else finding


def _from_frames(error: Exception, stack: Stack, records: Records) -> Finding | None:
    if not is_refusal(error) and not isinstance(error, TypeError):
        return None
    readers = (pipeline.collation, pipeline.normalization, _checkpoint)
    found = next(filter(None, (read(stack) for read in readers)), None)
    return found or _unpacking(error, stack, records) or _compiled(error, stack) or _spawned_worker(error, stack)


def _checkpoint(stack: Stack) -> Finding | None:
    frame, site = stack[-1].frame, users_site(stack)
    if frame.f_code is not nn.Module.load_state_dict.__code__ or site is None or "error_msgs" not in frame.f_locals:
        return None
    model, stored, call = frame.f_locals["self"], frame.f_locals["state_dict"], site.node()
    written = None
    if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "load_state_dict":
        written = argument_of(call, 0, "state_dict")
    settings = _settings(model) if is_librarys(model) else {}
    loading = checkpoints.Loading(
        model,
        _shapes(model.state_dict(keep_vars=True)),
        _shapes(stored),
        {name: _shapes(part) for name, part in stored.items() if isinstance(part, Mapping)},
        frame.f_locals["strict"],
        Site(site.path, written) if written else None,
        settings,
    )
    diagnosis = checkpoints.misfit(loading)
    return diagnosis and finding_of(diagnosis, site)


def _settings(model: nn.Module) -> dict[str, Any]:
    """torchvision's models keep none, but their last layer shows the number of classes."""
    last = list(model.modules())[-1]
    settings = settings_of(model)
    named = {name: settings[name] for name in (*_CLASS_COUNTS, *settings) if name in settings}
    return named if hasattr(model, "config") else {"num_classes": getattr(last, "out_features", None)} | named


def _shapes(tensors: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {key: tuple(own.shape) for key, own in tensors.items() if isinstance(own, Tensor) and not is_lazy(own)}


def _unpacking(error: Exception, stack: Stack, records: Records) -> Finding | None:
    frame, offset = stack[-1]
    if not isinstance(error, ValueError) or frame.f_code.co_code[offset] != dis.opmap["UNPACK_SEQUENCE"]:
        return None
    path, line = RunningSite(frame, offset).place()
    if owner_of(path) is not Owner.USER:
        return None
    for node in nodes_in(path):
        if isinstance(node, ast.Assign) and node.lineno == line and (name := measured_variable(node.value)):
            tensor, targets = frame.f_locals.get(name.id, frame.f_globals.get(name.id)), node.targets[0]
            if isinstance(tensor, Tensor) and isinstance(targets, ast.Tuple | ast.List):
                x = records.describe(tensor, {}).called(name.id, Site(path, name))
                return Case(unpacked, Operation("unpack", (x, len(targets.elts))), Site(path, node.value)).finding()
    return None


def _compiled(error: Exception, stack: Stack) -> Finding | None:
    """The compiler has failed to run the code on its own fakes. No mode sees into that."""
    if type(error).__name__ != "TorchRuntimeError" or not type(error).__module__.startswith("torch._dynamo"):
        return None
    traced = [Place(entry.filename, entry.lineno) for entry in getattr(error, "real_stack", None) or ()]
    running = [RunningSite(*call).place() for call in stack]
    places = [place for place in (*running, *traced) if owner_of(place.path) is Owner.USER]
    if not places:
        return None
    finding = finding_at(
        places[-1], UNWATCHED, "torch.compile cannot run this line, and shapes aren't watched in compiled code"
    )
    return proposing(finding, [Candidate("run it once with TORCH_COMPILE_DISABLE=1, to get the finding")])


def _spawned_worker(error: Exception, stack: Stack) -> Finding | None:
    functions, site = [call.frame.f_code.co_name for call in stack], users_site(stack)
    is_from_afar = functions[-2:] == ["_process_data", "reraise"]  # a forked one's has passed through us
    if not is_from_afar or not isinstance(error, RuntimeError) or site is None:
        return None
    message = "this error comes from a DataLoader worker, which isn't watched unless it is forked"
    advice = "if it is about shapes, run it once with num_workers=0, to get the finding"
    return finding_at(site.span(), UNWATCHED, message, advice=advice, severity="note")
