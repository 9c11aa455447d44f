"""The usual forms of a candidate fix, each with its title."""

import ast
import dataclasses
from string import Template
from typing import Any

from ..findings.candidates import Candidate, Cast, ReplaceStep, SetArgument, Wrap
from ..findings.sites import Site
from ..findings.source import as_receiver
from .facts import TRANSPOSES
from .operation import Operand, Sizes, Step
from .shapes import (
    with_axis_moved,
    with_new_axis,
)


def in_words(code: str, text: str = "x") -> str:
    return Template(code).safe_substitute(x=text, torch="torch", nn="nn", F="F")


def first_argument(site: Site | None, shape: Sizes) -> Operand:
    """The tensor that a call of a layer or a transform is given."""
    call = site.node() if site else None
    if site is None or not isinstance(call, ast.Call) or not call.args:
        return Operand(shape)
    return Operand(shape, text=as_receiver(call.args[0]), site=Site(site.path, call.args[0]))


def wrapped(operand: Operand, code: str, why: str = "", **traits: Any) -> Candidate:
    step = operand.last_step
    change = Wrap(operand.site, code, made_at=step.site if step and step.before else None)
    return Candidate(in_words(code, operand.text), (change,), why=why, **traits)


def together(first: Candidate, then: Candidate) -> Candidate:
    """One fix that takes two edits."""
    return dataclasses.replace(first, title=f"{first.title}, and {then.title}", changes=first.changes + then.changes)


def cast(operand: Operand, code: str, **traits: Any) -> Candidate:
    return Candidate(in_words(code, operand.text), (Cast(operand.site, code),), **traits)


def replaced(step: Step, code: str, title: str, **traits: Any) -> Candidate:
    return Candidate(title, (ReplaceStep(step, code),), **traits)


def dropped(step: Step, **traits: Any) -> Candidate:
    return replaced(step, "$x", f"remove the {step.op}", **traits)


def with_dim(step: Step, dim: Any, title: str = "", **traits: Any) -> Candidate:
    """For a step whose `dim` comes right after its tensor, after its list of them, or after a count."""
    takes_a_list = step.op in ("cat", "stack")
    position = 1 if takes_a_list or step.op in ("topk", "chunk") else 0
    change = SetArgument(step, "dim", position, dim, follows_tensor=not takes_a_list)
    return Candidate(title or f"{step.op}(..., dim={dim})", (change,), **traits)


def squeezed(operand: Operand, axis: int, **traits: Any) -> Candidate:
    """Without its axis of size 1. If the user's own step put it there, that step goes."""
    step = operand.last_step
    if step and step.op == "unsqueeze" and step.axes[axis] is None:
        return dropped(step, **traits)
    return wrapped(operand, f"$x.squeeze({axis})", **traits)


def unsqueezed(operand: Operand, axis: int, why: str = "", **traits: Any) -> Candidate:
    """With a new axis of size 1. If the user's own step took it out, that step goes."""
    step, at = operand.last_step, axis % (operand.rank + 1)
    if step and step.op == "squeeze" and step.before == with_new_axis(operand.shape, at):
        return dropped(step, **traits)
    return wrapped(operand, f"$x.unsqueeze({axis})", why, **traits)


def move_code(rank: int, source: int, destination: int) -> str:
    """Moves one axis and keeps the order of the others, which a transpose over a longer distance would not."""
    if abs(source - destination) == 1:
        return f"$x.transpose({min(source, destination)}, {max(source, destination)})"
    order = with_axis_moved(tuple(range(rank)), source, destination)
    return f"$x.permute{order}"


def moved(operand: Operand, source: int, destination: int, why: str = "", **traits: Any) -> Candidate:
    """With one axis in another place. If the user's own step took it from there, that step goes."""
    step = operand.last_step
    if step and step.op in TRANSPOSES and None not in step.axes:
        if with_axis_moved(step.axes, source, destination) == tuple(range(operand.rank)):
            return dropped(step, **traits)
    return wrapped(operand, move_code(operand.rank, source, destination), why, **traits)
