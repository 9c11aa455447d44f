"""Runs the same code with other sizes and guesses, until each failure is either confirmed or excused."""

import ast
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...findings.source import last_name
from ...rules.operation import Clash
from .failures import Failure
from .probes import BARE_PROBE, ODD_PROBE, PROBES, ROUND_PROBE, Pin, Pins, Probe, World
from .verdicts import (
    clashing_names,
    evident_pins,
    is_an_equation,
    is_beyond_judging,
    is_unavoidable,
    offset_of,
    pin_for,
)

_MOST_WORLDS = 7
_STEPS_TO_CONFIRM = 900_000  # past this, a failure that isn't confirmed yet is dropped
_CHOICES_VARIED_ALONE = 4
_MOST_COMBINATIONS = 9
_TRIES_FOR_SIDES = 8
_LONGEST_SIDE = 8192
_VIEWS = ("view-size", "view")
_FLATTENED = ("linear-size", *_VIEWS)


@dataclass
class Outcome:
    """What a run leaves behind."""

    probe: Probe
    steps: int = 0
    failures: list[Failure] = field(default_factory=list)
    passed: set[Any] = field(default_factory=set)  # the expressions that worked, up to a wrong number of axes
    is_blocked: bool = False  # an assert or a raise has ended the run
    last_inequality: Clash = None  # perhaps why
    last_test: ast.expr | None = None
    defaults: set[str] = field(default_factory=set)  # the names of those that a made-up call has used
    used_defaults: bool = False  # some of them may decide shapes

    @property
    def blocking_defaults(self) -> list[str]:
        nodes = ast.walk(self.last_test) if self.last_test else ()
        return sorted(self.defaults.intersection(map(last_name, nodes)))

    def failure_like(self, failure: Failure) -> Failure | None:
        return next((own for own in self.failures if own.key == failure.key), None)


class Bug(NamedTuple):
    """A confirmed failure, as each probe has met it."""

    versions: Sequence[Failure]
    probes: Sequence[Probe]


class Search:
    """`start` makes one run. `world` ends up as the one in which the code got furthest.

    After `patience` steps, no better sizes are looked for, unless they are evident.
    """

    def __init__(self, start: Callable[[Probe], Outcome], world: World, patience: int) -> None:
        self.world = world
        self._patience = patience
        self.bugs: dict[Hashable, Bug] = {}
        self.is_cut_short = False
        self._start = start
        self._runs: dict[str, Outcome] = {}
        self._excused: set[Hashable] = set()

    def run(self, index: int, world: World) -> Outcome:
        key = repr((index, world._replace(choices=dict(world.choices))))
        if key not in self._runs:
            self._runs[key] = self._start(Probe(index, world))
        return self._runs[key]

    def each_probe(self, world: World) -> list[Outcome]:
        first = self.run(0, world)
        return [self.run(index, world) for index in range(PROBES)] if first.probe.sizes else [first]

    @property
    def _steps(self) -> int:
        return sum(run.steps for run in self._runs.values())

    def judge(self) -> None:
        """A failure counts if it happens for all sizes. One that some size avoids settles it, and we go again."""
        for worlds_left in reversed(range(_MOST_WORLDS)):
            first = self.run(0, self.world)
            if worlds_left and (pins := evident_pins(first.failures, first.probe)):
                self.world = self.world.pinning(pins)
                continue
            better = self._judge_world(is_last=not worlds_left or self._steps > self._patience)
            if better is None:
                return
            self.world = better

    def _judge_world(self, is_last: bool) -> World | None:
        first = self.run(0, self.world)
        avoidable: set[Hashable] = set()  # what follows from these may be avoidable too
        for failure in first.failures:
            if failure.key in self.bugs or not failure.marks.isdisjoint([*self.bugs, *avoidable]):
                continue
            if failure.is_certain:
                self.bugs[failure.key] = Bug([failure], [first.probe])
            elif better := self._judge_failure(failure):
                if not is_last:
                    return better
                avoidable.add(failure.key)
        return self._unblocked() if first.is_blocked and not self.bugs and not is_last else None

    def _pinning(self, pins: Pins) -> World:
        orders = [tuple(run.probe.order) for run in self.each_probe(self.world)]
        return self.world.pinning(pins)._replace(orders=orders)

    def _judge_failure(self, failure: Failure) -> World | None:
        """Confirms it, or gives a world that avoids it if one is found."""
        if not self.world.forgets_defaults and is_beyond_judging(failure, self.run(0, self.world).probe):
            return None
        bug = self._in_every_probe(failure, self.world)
        if bug is None:
            return None
        if not is_unavoidable(*bug, heeds_conditions=not self.world.forgets_defaults):
            may_pin = not failure.conditions and is_an_equation(failure)
            clashes = [version.clash for version in bug.versions]
            pins = pin_for(clashes, bug.probes, failure.shared) if may_pin else None
            return self._pinning(pins) if pins else self._rounder(failure)
        if failure.key in self._excused:
            return None
        self._excused.add(failure.key)
        for other in self._other_choices(failure):
            if self._steps > _STEPS_TO_CONFIRM:
                self.is_cut_short = True
                return None
            if not self._stands(failure, other):
                return other
        if rounder := self._rounder(failure):
            return rounder
        if not self._has_untried_ranks(failure) and self._holds_for_other_sizes(bug):
            self.bugs[failure.key] = bug
        return None

    def _has_untried_ranks(self, failure: Failure) -> bool:
        if not failure.is_about_axes or failure.rule.endswith("dtype"):
            return False
        return math.prod(self._telling_ranks(failure).values()) > _MOST_COMBINATIONS

    def _in_every_probe(self, failure: Failure, world: World) -> Bug | None:
        runs = self.each_probe(world)
        versions = [version for run in runs if (version := run.failure_like(failure))]
        return Bug(versions, [run.probe for run in runs]) if len(versions) == len(runs) else None

    def _other_choices(self, failure: Failure) -> Iterator[World]:
        """Each of the latest guesses changed alone, and then together."""
        known = self.run(0, self.world).probe.choices
        is_about_axes = failure.is_about_axes
        counts = {name: known[name].options if is_about_axes else known[name].usual for name in failure.choices}
        for name in reversed(failure.choices[-_CHOICES_VARIED_ALONE:]):
            others = set(range(counts[name])) - {self.world.choices.get(name, 0)}
            yield from (self.world.choosing({name: option}) for option in sorted(others))
        if len(counts) > 1:
            for option in range(1, max(counts.values())):
                yield self.world.choosing({name: option % count for name, count in counts.items()})
        ranks = self._telling_ranks(failure) if is_about_axes else {}
        if math.prod(ranks.values()) <= _MOST_COMBINATIONS:
            for options in itertools.product(*map(range, ranks.values())):
                yield self.world.choosing(dict(zip(ranks, options, strict=True)))

    def _telling_ranks(self, failure: Failure) -> dict[str, int]:
        """The guesses of a number of axes that may have a say in the failure, and how many options each has."""
        known, telling = self.run(0, self.world).probe.choices, {}
        for name in (name for name in failure.choices if known[name].is_rank):
            worlds = (self.world.choosing({name: option}) for option in range(known[name].options))
            versions = (self.run(0, world).failure_like(failure) for world in worlds)
            is_tried = name in failure.choices[-_CHOICES_VARIED_ALONE:] and bool(failure.numbers)
            if not is_tried or any(again is None or again.numbers != failure.numbers for again in versions):
                telling[name] = known[name].options
        return telling

    def _is_avoided(self, failure: Failure, other: Outcome) -> bool:
        """A run that has gone wrong earlier, in a way that no size mends, proves nothing."""
        if other.failure_like(failure):
            return False
        return failure.site.node() in other.passed or not self._is_hopeless(other)

    def _is_hopeless(self, other: Outcome, but_for: Failure | None = None) -> bool:
        usual = {(failure.key, failure.rule) for failure in self.run(0, self.world).failures}
        earlier = other.failures[: other.failures.index(but_for)] if but_for else other.failures
        errors = [failure for failure in earlier if (failure.key, failure.rule) not in usual and not failure.is_silent]
        if any(failure.clash is None for failure in errors) or (other.is_blocked and but_for is None):
            return True
        is_a_choice = other.probe.index == 0 and bool(errors)
        bug = self._in_every_probe(errors[0], other.probe.world) if is_a_choice else None
        return bug is not None and is_unavoidable(*bug)

    def _stands(self, failure: Failure, world: World) -> bool:
        other = self.run(0, world)
        again = other.failure_like(failure)
        if again is None:
            return not self._is_avoided(failure, other)
        if again.clash in (None, failure.clash) or self._is_hopeless(other, but_for=again):
            return True
        names = clashing_names(again, other.probe)
        # A contract's size is the call's own, so an axis that we have made up may simply be that one.
        may_be_one = again.rule == "contract-shape" and any(other.probe.kinds[name] == "data" for name in names)
        if again.rule == failure.rule and not may_be_one and any(other.probe.uses[name] == "batch" for name in names):
            return True  # it would only work for one batch size
        bug = self._in_every_probe(again, world)
        return bug is not None and is_unavoidable(*bug)

    def _rounder(self, failure: Failure) -> World | None:
        if self.world.is_round or not self.run(0, self.world).probe.sizes:
            return None
        is_avoided = self._is_avoided(failure, self.run(ROUND_PROBE, self.world))
        return self.world._replace(is_round=True) if is_avoided else None

    def _holds_for_other_sizes(self, bug: Bug) -> bool:
        """Tries odd sizes, other numbers of leading axes, and for a pinned name the size that the failure asks for."""
        failure, probe = bug.versions[0], bug.probes[0]
        if not probe.sizes:
            return True
        odd = self.run(ODD_PROBE, self.world)
        if not odd.failures and not odd.is_blocked:
            return False
        again = odd.failure_like(failure)
        if again and offset_of(bug.versions) not in (None, offset_of([*bug.versions, again])):
            return False
        if probe.variadic_name and not self.run(BARE_PROBE, self.world).failures:
            return False
        for name in self.world.pins:
            if failure.clash and probe.sizes.get(name) in failure.clash:
                wanted = sum(failure.clash) - probe.sizes[name]
                failures = self.run(0, self.world.pinning({name: Pin([wanted] * PROBES)})).failures
                if all(other.conditions and other.key != failure.key for other in failures):
                    return False
        return True

    def _unblocked(self) -> World | None:
        """A world that gets past the assert or the raise that has ended this one."""
        first = self.run(0, self.world)
        runs = self.each_probe(self.world) if first.last_inequality else []
        if len(runs) > 1 and (pins := pin_for([run.last_inequality for run in runs], [run.probe for run in runs])):
            return self._pinning(pins)
        if first.blocking_defaults:
            return self.world._replace(refused_defaults=(*self.world.refused_defaults, *first.blocking_defaults))
        if not first.probe.choices:
            return None
        name, latest = next(reversed(first.probe.choices.items()))
        worlds = (self.world.choosing({name: option}) for option in range(latest.usual))
        return next((world for world in worlds if not self.run(0, world).is_blocked), None)

    def fit_sides(self) -> None:
        """Look for a square input whose flattened map has the size that the code wants.

        Other inputs may fit too, so the world that this finds is good for going on, but not for verdicts.
        """
        first = self.run(0, self.world)
        sides = [name for name, use in first.probe.uses.items() if use == "side" and name not in self.world.pins]
        failure = next(iter(first.failures), None)
        if self.bugs or not sides or not failure or not failure.clash or failure.rule not in _FLATTENED:
            return
        actual, wanted = failure.clash
        root = 1 / len(sides)
        low, high = 0, _LONGEST_SIDE
        # A map's side grows in step with the input's, so the last two tries point to the next.
        tries = [(0.0, 0.0), (math.prod(first.probe.sizes[name] for name in sides) ** root, actual**root)]
        for _ in range(_TRIES_FOR_SIDES):
            (side_before, map_before), (last_side, last_map) = tries[-2:]
            slope = (last_side - side_before) / (last_map - map_before) if last_map != map_before else 0
            side = round(last_side + (wanted**root - last_map) * slope)
            side = side if low < side < high else (low + high) // 2
            world = self.world.pinning(dict.fromkeys(sides, Pin([side] * PROBES)))
            failures = self.run(0, world).failures
            is_too_small = bool(failures) and failures[0].rule == "input-too-small"
            views = (own for own in failures if own.rule in _VIEWS and own.site.node() is failure.site.node())
            again = self.run(0, world).failure_like(failure) or next(views, None)
            if again is None and not is_too_small:
                self.world = world
                return
            actual = again.clash[0] if again and again.clash and not is_too_small else 0
            low, high = (side, high) if actual < wanted else (low, side)
            tries.append((side, actual**root))
            if high - low < 2 or self._steps > self._patience:
                return
