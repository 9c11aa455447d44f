"""Explains an error that no watcher has seen being made, from what its frames still hold."""

import dataclasses
import dis
import inspect
import re
from typing import Any

from ..findings.candidates import Candidate
from ..findings.drafts import UNWATCHED, proposing
from ..findings.finding import Finding, finding_at
from ..findings.frames import Call, Owner, Stack, owner_of, stack_of
from .calls import CallStack, module_call
from .operations import op_of
from .refusals import Scene, failing_site
from .reporting import Case
from .searching import users_site

_HAVE_OPERATIONS = ("torch.nn.functional", "torch.functional", "torch._tensor")
_ABOUT_SHAPES = re.compile(r"size|shape|dim|type|tensor|channel|batch|device", re.IGNORECASE)


def refused_in_frames(error: BaseException, watched: Scene) -> Case | None:
    """For a layer, and for an operation that torch has written in Python. The operands of others are gone."""
    stack = stack_of(error)
    site = users_site(stack) or failing_site(error)
    calls = CallStack(watched.calls.has_run)
    for call in filter(None, (module_call(call.frame) for call in stack)):
        calls.push(*call)
    scene = Scene(watched.records, calls)
    if operation := _operation_in(stack):
        func, args, kwargs = operation
        case = scene.refused_operation(op_of(func), func, args, kwargs, site)
    else:
        case = scene.refused_layer(site)
    return scene.in_users_terms(case, lambda: site)


def _operation_in(stack: Stack) -> tuple[Any, tuple[Any, ...], dict[str, Any]] | None:
    found = None
    for frame, _ in reversed(stack):
        if owner_of(frame.f_code.co_filename) is not Owner.MACHINERY:
            break
        if frame.f_globals.get("__name__") in _HAVE_OPERATIONS and "<locals>" not in frame.f_code.co_qualname:
            found = frame
    if found is None:
        return None
    owner, _, name = found.f_code.co_qualname.rpartition(".")
    function = getattr(found.f_globals[owner], name) if owner else found.f_globals[name]
    args: list[Any] = []
    kwargs = {}
    for parameter in inspect.signature(function).parameters.values():
        value: Any = found.f_locals.get(parameter.name)
        if parameter.kind is parameter.VAR_POSITIONAL:
            args += value
        elif parameter.default is not parameter.empty:
            kwargs[parameter.name] = value
        elif parameter.kind is not parameter.VAR_KEYWORD:
            args.append(value)
    return function, tuple(args), kwargs


def unseen(error: Exception, stack: Stack, has_slept: bool) -> Finding | None:
    """For an operation that may have failed over shapes while nobody looked. It stands if a replay finds no more."""
    site, homes = failing_site(error), [call.frame.f_globals.get("__name__") for call in stack]
    if site is None or not _is_torchs_refusal(error, stack[-1]):
        return None
    if "torch._dynamo.eval_frame" in homes:
        cause, remedy = "it is part of compiled code", "run it once with TORCH_COMPILE_DISABLE=1"
    elif has_slept and not any(call.frame.f_code.co_name == "__torch_function__" for call in stack):
        cause, remedy = "its step only repeated earlier ones", "use `run --full` or `explain(full=True)`"
    else:
        return None
    finding = finding_at(site.span(), UNWATCHED, f"this operation wasn't watched, as {cause}", severity="note")
    draft = proposing(finding, [Candidate(f"if it is about shapes, {remedy}, to get the finding")])
    return dataclasses.replace(draft, is_late=True, numbers=frozenset(map(int, re.findall(r"\d+", str(error)))))


def _is_torchs_refusal(error: Exception, innermost: Call) -> bool:
    code = innermost.frame.f_code
    if innermost.frame.f_globals.get("__name__", "").startswith(("torch._dynamo", "torch._inductor")):
        return False
    if code.co_code[innermost.offset] == dis.opmap["RAISE_VARARGS"]:
        return owner_of(code.co_filename) is Owner.MACHINERY and bool(_ABOUT_SHAPES.search(str(error)))
    return isinstance(error, RuntimeError | IndexError) and bool(_ABOUT_SHAPES.search(str(error)))
