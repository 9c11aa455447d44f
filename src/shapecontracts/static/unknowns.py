"""Makes unknown values, and makes known ones unknown. The run offers these as its methods."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from torch import Tensor

from .losses import HINT, record
from .report import Loss
from .sizes.size import Origin, Size, is_measured, is_whole, term_of, written
from .sizes.terms import Symbol
from .values.base import Args, Kwargs, leaves
from .values.unknown import Cause, Number, Unknown

if TYPE_CHECKING:
    from .run import Run

U = TypeVar("U", bound=Unknown)


def unknown(run: "Run", reason: str, kind: type[U] | Any = Unknown, tag: str = "", hint: str = "") -> U | Any:
    return kind(Cause(reason, run.site(), hint=hint), run.here() + tag, run.outcome.steps)


def number(run: "Run", reason: str, tag: str = "") -> Unknown:
    number: Unknown = run.unknown(reason, Number, tag)
    return number


def harmless(run: "Run", reason: str, involved: Args | None = None) -> Unknown:
    """Something unknown that changes nothing when it is called, such as a logger."""
    unknown: Unknown = run.unknown(reason)
    parts = leaves(involved)
    unknown.is_harmless = True
    unknown.may_guard = is_measured(parts) or any(getattr(part, "may_guard", False) for part in parts)
    return unknown


def made_up(run: "Run", name: str, kind: Any, cls: type[Unknown] = Unknown) -> Unknown:
    """An argument of a call that we have made up."""
    key = name if kind == "setting" else f"<{name}>"
    unknown = cls(Cause(f"no call that we could follow gives `{name}`", run.site(), kind), key, 0)
    unknown.label = name
    return unknown


def default(run: "Run", value: Any, name: str) -> Any:
    """A default, unless the call is made up and a failure is being tried without its defaults."""
    if not run.is_made_up:
        return _as_default(run, value, name, is_sure=True) if type(value) is int else value
    if name in run.probe.world.refused_defaults:
        required = run.made_up(name, "setting")
        required.may_be_none = False
        return required
    run.outcome.defaults.add(name)
    if not all(isinstance(leaf, int) for leaf in leaves(value)):
        return value
    run.outcome.used_defaults = True
    if not run.probe.world.forgets_defaults:
        return _as_default(run, value, name, is_sure=False)
    if isinstance(value, list | tuple):
        return type(value)(run.default(item, f"{name}[{index}]") for index, item in enumerate(value))
    return run.made_up(name, "setting", Number)


def _as_default(run: "Run", value: Any, name: str, is_sure: bool) -> Any:
    """With a term of its own, if shapes are asked for. A real call may pass another number than a made-up one."""
    if not run.sights:
        return value
    if type(value) in (list, tuple):
        items = [_as_default(run, item, "", is_sure) for item in value]
        return run.heap.born(items) if isinstance(value, list) else tuple(items)
    if not is_whole(value):
        return value
    site, term = run.site(), term_of(value)
    if not isinstance(term, Symbol):
        term = Symbol(int(value), True, "field", site.path, site.node(), name if name.isidentifier() else "", name)
    if not is_sure:
        run.probe.defaults.add(int(value))
    size = written(value, value.origin if isinstance(value, Size) else Origin("literal"))
    size.term = term._replace(is_sure=is_sure)
    return size


def at_run_time(run: "Run", involved: Args, kind: type[Unknown] = Unknown) -> Unknown:
    """Something computed from these values, which only a real run can tell."""
    parts = [run.current(leaf) for leaf in leaves(involved)]
    unknowns = [part for part in parts if isinstance(part, Unknown)]
    result: Unknown = unknowns[0].derived(run, kind) if unknowns else run.unknown("it depends on the data", kind)
    result.may_guard = any(unknown.may_guard for unknown in unknowns) or is_measured(parts)
    return result


def not_followed(run: "Run", args: Args, kwargs: Kwargs, callee: Unknown | None = None) -> Unknown:
    """The result of a call that we can't follow. It may have changed all that it can reach."""
    reason, parts = f"{run.callee_text()} is not followed", leaves([args, kwargs])
    result = run.unknown(reason) if callee is None else callee.derived(run, Unknown)
    if result.cause.kind != "other":  # what a made-up argument returns is nothing that we could make up
        result.cause = Cause(reason, run.site())
    result.born = run.outcome.steps
    has_tensor = any(isinstance(part, Tensor) for part in parts)
    result.may_guard |= has_tensor or is_measured(parts)
    run.escape([*args, *kwargs.values()], f"it is passed to {run.callee_text()}, which is not followed")
    if has_tensor:
        record(run, Loss(run.site().place(), result.cause.reason, result.cause.hint or HINT.format("y")))
    if len(run.frames) == 1:
        run.last_unfollowed = Loss(run.site().place(), result.cause.reason, result.cause.hint)
    unknown: Unknown = result
    return unknown


def spoil(run: "Run", value: Any, reason: str) -> None:
    """The object may have been changed in ways that we haven't followed."""
    if not isinstance(run.current(value), Unknown):
        unknown = run.unknown(reason)
        unknown.may_guard = True
        run.heap.replace(run.current(value), unknown)


def escape(run: "Run", values: Iterable[Any], reason: str) -> None:
    """Code that we don't follow has got hold of these. It may change all they hold, but hardly a tensor's shape."""
    waiting, seen = list(values), set()
    while waiting:
        value = run.current(waiting.pop())
        if id(value) not in seen and not isinstance(value, int | float | str | Tensor | None):
            seen.add(id(value))
            waiting += run.answering(value).escaped(run, reason)
