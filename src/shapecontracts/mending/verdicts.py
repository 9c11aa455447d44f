"""Says how an edit has fared, from a run before it and a run after it."""

import enum
import functools
import math

from ..findings.finding import Place
from ..rules.models import UNEXPLAINED
from ..static.aides import Log
from .scenarios import Result, Trouble

# With a wrong batch size written into a layer, these fail for any other.
_SIZES_OF_LAYERS = ("linear-size", "linear-flatten", "conv-channels", "norm-size", "rnn-size", "attention-size")


class Verdict(enum.Enum):
    PASSED = enum.auto()
    FURTHER = enum.auto()  # the failure is gone, and another has come of it
    UNCHANGED = enum.auto()
    FAILED = enum.auto()
    UNTOLD = enum.auto()  # the checker has lost track where it matters


def judged(before: Result, target: Trouble, after: Result) -> tuple[Verdict, Trouble | None]:
    """With the next failure, if the edit has only got further."""
    now = functools.partial(after.version.moved, since=before.version)
    failing = now(target.place)

    def is_here(trouble: Trouble) -> bool:
        return (trouble.place, trouble.layer) == (failing, target.layer)

    def is_same(old: Trouble, new: Trouble) -> bool:
        return old._replace(place=now(old.place)).identity == new.identity

    if any(is_same(target, own) for own in (*after.troubles, *after.doubts)):
        return Verdict.UNCHANGED, None
    if after.is_blocked and not before.is_blocked:
        return Verdict.FAILED, None
    apart = [own for own in before.troubles if own is not target and not _are_related(own, target)]
    left = [own for own in after.troubles if not any(is_same(old, own) for old in apart)]
    if left:
        first = min(left, key=lambda own: own.operations)
        has_got_past = first.rule != target.rule if is_here(first) else first.operations >= target.operations - 1
        return (Verdict.FURTHER, first) if has_got_past else (Verdict.FAILED, None)
    is_trained = _is_known_in_training(after.log, failing, target.operations)
    if not is_trained and (failing in after.log.lost_at or any(map(is_here, after.doubts))):
        return Verdict.UNTOLD, None
    if after.is_made_up and any(not any(is_same(old, own) for old in before.doubts) for own in after.doubts):
        return Verdict.UNTOLD, None  # it only runs for some of the inputs that we have made up
    # A line may have no operation of its own, or have lost it to the edit.
    is_reached = failing in after.log.passed_at or after.operations >= target.operations - 1
    if not is_reached or _edit_loses_track(before, target, after):
        return Verdict.UNTOLD, None
    return Verdict.PASSED, None


def _edit_loses_track(before: Result, target: Trouble, after: Result) -> bool:
    """An edit that makes a value unknown would be taken to fit."""
    now = functools.partial(after.version.moved, since=before.version)
    newly_lost = after.log.lost_at.keys() - map(now, before.log.lost_at)
    edited = map(after.version.moved, after.version.edited_places())
    if not newly_lost.isdisjoint(edited):
        return True
    is_assumed = after.log.assumed_at.get(now(target.place), math.inf) <= target.operations + 1
    return is_assumed and target.place not in before.log.assumed_at


def _is_known_in_training(log: Log, place: Place, operations: int) -> bool:
    """The line has passed in every training step, and only then met data that the checker can't see."""
    unknown_from = min(log.assumed_at.get(place, 0), log.lost_at.get(place, math.inf))
    return operations <= log.trained_after <= unknown_from


def _are_related(one: Trouble, other: Trouble) -> bool:
    """One mistake may well show in several places. A fix that leaves some of those has only hidden it."""
    is_upstream = one.place in other.trail or other.place in one.trail
    has_same_size = one.clash is not None and other.clash is not None and one.clash[0] in other.clash
    return one.place == other.place or is_upstream or has_same_size


def has_unseen_uses(before: Result, target: Trouble, after: Result) -> bool:
    """Whether the lines that shape the tensor run again out of the checker's sight, and the edit doesn't."""
    log, now = after.log, functools.partial(after.version.moved, since=before.version)
    failing = now(target.place)
    shaping = {now(place) for place in target.trail} - {failing}
    edited = map(after.version.moved, after.version.edited_places())
    unseen = log.assumed_at | log.lost_at | {own.place: own.operations for own in after.doubts}
    if failing in unseen or not shaping.isdisjoint(edited):
        return False
    return any(unseen.get(place, -1) >= log.passed_at.get(failing, math.inf) for place in shaping)


def may_be_another_mistake(following: Trouble, target: Trouble) -> bool:
    """Whether nothing suggests that the failure after an edit has come of that edit."""
    is_about_samples = following.rule in ("loss-batch", "loss-target", "contract-shape", "view", "broadcast")
    shares_a_size = not set(following.clash or ()).isdisjoint(target.clash or ())
    return following.operations > target.operations + 1 and not (is_about_samples or shares_a_size)


def needs_its_batch_size(target: Trouble, batch: int, other: Result) -> bool:
    """Whether the failure is back in a run with one more sample. A constant batch size elsewhere doesn't count."""
    place = other.version.moved(target.place)
    for own in other.troubles:
        is_about_batches = set(own.clash or ()) == {batch, batch + 1} and own.rule not in _SIZES_OF_LAYERS
        is_another_operation = own.rule == UNEXPLAINED and own.rule != target.rule  # whose sizes we can't tell
        if (own.place, own.layer) == (place, target.layer) and not (is_about_batches or is_another_operation):
            return True
    return False
