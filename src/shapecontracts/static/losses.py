"""Records where a run loses a shape, and where an operation fails. The run offers these as its methods."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from ..findings.sites import Site
from ..findings.source import excerpt_of
from .frames import STEPS, STEPS_AFTER_FAILURE
from .report import Loss
from .sizes.failures import Failure
from .values.unknown import Cause, Unknown

if TYPE_CHECKING:
    from .run import Run

HINT = 'a shape hint that names its axes would help, where it is assigned: `{}: Float[Tensor, "batch ..."] = ...`'


def lose(run: "Run", reason: str, failure: Hashable = None) -> Unknown:
    """A tensor whose shape is lost here."""
    record(run, Loss(run.site().place(), reason))
    unknown = Unknown(Cause(reason, run.site(), failure=failure), run.here(), run.outcome.steps)
    unknown.is_tensor = True
    return unknown


def lose_to(run: "Run", unknown: Unknown, is_assumed: bool = False) -> Unknown:
    """The result of an operation on an unknown tensor. An assumption is no loss to a call that was given it."""
    cause = unknown.cause
    subject = unknown.subject or (f"`{unknown.label}` is" if unknown.label else "a tensor is")
    hint = cause.hint or HINT.format(unknown.label or "x")
    loss = Loss(cause.site.place(), f"{subject} unknown, as {cause.reason}", hint)
    record(run, loss, unknown.born if is_assumed else None)
    result = unknown.derived(run, Unknown)
    result.cause, result.is_tensor, result.is_harmless = cause._replace(kind="other"), True, False
    return result


def record(run: "Run", loss: Loss, born: int | None = None) -> None:
    """`born` is given for an assumption: it is when the unknown was made."""
    if born is None:
        run.losses += 1
    if run.aides and not run.doubt:
        places = run.log.lost_at if born is None else run.log.assumed_at
        places.setdefault(run.site().place(), run.operations)
    for frame in reversed(run.frames):
        if frame.is_aside:
            return
        if frame.progress and not frame.progress.loss and (born is None or frame.born < born):
            frame.progress.loss = loss


def fail(run: "Run", failure: Failure, raises: tuple[type, ...] = (RuntimeError,), site: Site | None = None) -> Unknown:
    """`raises`: the exceptions that a real run might give. None for a silent mistake."""
    run.mishaps += 1
    failure.site = site or run.site()
    is_caught = any(issubclass(error, run.caught) for error in raises)
    is_caught = is_caught and not any(aide.ignores_handlers(run) for aide in run.aides)
    if not run.doubt and not is_caught and not run.outcome.failure_like(failure):
        home = next((f for f in reversed(run.frames) if f.source is run.source and f.node), run.frames[0])
        failure.home = Site(run.source.path, home.node or run.source.tree)
        failure.conditions, failure.is_certain = run.conditions, not run.probe.has_guessed
        failure.choices, failure.shared = tuple(run.probe.choices), frozenset(run.probe.shared - run.probe.tied)
        failure.is_silent, failure.operations = not raises, run.operations
        run.outcome.failures.append(failure)
        run.has_wrong_rank |= failure.is_about_axes and bool(raises)
        if raises:
            run.most_steps = min(STEPS, run.outcome.steps + STEPS_AFTER_FAILURE)
        for aide in run.aides:
            aide.failed(run, failure)
    run.operations += 1
    proviso = " for the sizes tried" if run.probe.has_guessed else ""
    subject = "an operation" if run.frame.node is None else f"`{excerpt_of(run.frame.node)}`"
    return run.lose(f"{subject} {'may fail' if run.doubt else 'fails'}{proviso}", failure.key)
