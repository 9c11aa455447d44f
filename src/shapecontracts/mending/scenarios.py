"""Runs the static checker on a version of the user's files, and keeps what a trial needs to know of the run."""

import contextlib
import functools
import linecache
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..edits.content import edited
from ..edits.diffs import Hunk, hunks, line_after
from ..edits.document import Document
from ..edits.ledger import Ledger
from ..findings.candidates import SetArgument
from ..findings.drafts import Draft
from ..findings.finding import Edit, Place
from ..findings.frames import Owner, owner_of
from ..findings.ignores import silences
from ..findings.session import modules_in_scope
from ..findings.source import quote_from
from ..rules.operation import Clash, Operation
from ..static.aides import Aide, Log
from ..static.checker import fakes
from ..static.entries import Entry, functions_in, start
from ..static.project import Project
from ..static.run import Run
from ..static.sizes.failures import Failure, LastBatch, worded
from ..static.sizes.probes import Probe, World
from ..static.sizes.search import Bug, Outcome, Search
from ..static.source import UNREADABLE
from ..static.values.base import leaves
from .bookkeeping import Bookkeeper, OtherBatch

_PATIENCE = 100_000

Mark = tuple[Place, str, Clash]  # by which a failure is known again in another run


@dataclass(frozen=True, eq=False)
class Version:
    """The user's files after some edits. `contents` has those that differ from the originals."""

    original: Callable[[str], bytes | None]
    contents: Mapping[str, bytes] = field(default_factory=dict)
    in_place: tuple[SetArgument, ...] = ()  # for the layers that a run takes as they are, and doesn't build

    def content(self, path: str) -> bytes:
        return self.contents.get(path) or self.original(path) or b""

    def with_edits(self, edits: Sequence[Edit], in_place: tuple[SetArgument, ...] = ()) -> "Version":
        paths = dict.fromkeys(edit.path for edit in edits)
        changed = {path: edited(self.content(path), (edit for edit in edits if edit.path == path)) for path in paths}
        return Version(self.original, {**self.contents, **changed}, self.in_place + in_place)

    @functools.cached_property
    def hunks(self) -> dict[str, list[Hunk]]:
        return {path: list(hunks(self.original(path) or b"", content)) for path, content in self.contents.items()}

    def edited_places(self) -> set[Place]:
        """In the originals."""
        return {Place(path, hunk.line) for path, changes in self.hunks.items() for hunk in changes}

    def moved(self, place: Place, since: "Version | None" = None) -> Place:
        """Where a line of the original, or of an earlier version, is now."""
        changes = self.hunks.get(place.path, [])
        if since is not None and place.path in since.contents:
            changes = list(hunks(since.content(place.path), self.content(place.path)))
        return Place(place.path, line_after(changes, place.line))


class Trouble(NamedTuple):
    """A failure or a silent mistake in a run."""

    place: Place
    rule: str
    layer: Hashable  # tells apart the layers that one line calls
    clash: Clash
    operations: int
    trail: frozenset[Place]  # the lines that have shaped its tensors
    bug: Bug

    @property
    def identity(self) -> Hashable:
        return self.place, self.rule, self.layer, self.clash

    @property
    def is_in_last_batch(self) -> bool:
        return any(isinstance(mark, LastBatch) for mark in self.bug.versions[0].marks)

    def mark(self, version: Version, since: Version) -> Mark:
        return version.moved(self.place, since), self.rule, self.clash

    def draft(self) -> Draft | None:
        """It quotes the text of the latest run."""
        finding = worded(*self.bug)
        return finding if isinstance(finding, Draft) else None


class Result(NamedTuple):
    version: Version
    troubles: list[Trouble]
    doubts: list[Trouble]  # they only fail for some of the sizes that the source leaves open
    log: Log
    operations: int
    is_blocked: bool
    is_made_up: bool  # it starts from a call that we have made up
    needs_search: bool  # the first sizes that we pick don't get as far
    ledger: Ledger
    runs: object  # they keep the layers alive, for the findings


class Scenario:
    """A file's own code, or a made-up call of the function with this index."""

    is_whole = True  # every edit has its effect here, so one that changes nothing is wrong
    is_of_a_real_run = False  # which has shown the sizes, so there is no need to search for others

    def __init__(self, path: str, function: int | None = None, with_options: bool = False) -> None:
        self.path, self._function, self._with_options = path, function, with_options

    def start(self, run: Run, version: Version, batch: int | None) -> None:
        entry = Entry() if self._function is None else list(functions_in(run.source.tree))[self._function]
        start(run, entry._replace(with_options=self._with_options))


class Bench:
    """Where trials are run. It has a budget of the checker's steps, so that a verdict doesn't depend on the clock."""

    def __init__(self, project: Project, steps: int) -> None:
        self.steps_left = steps
        self._project, self._unsaved = project, dict(project.unsaved)
        self.original = Version(project.branch().content)
        self._documents: dict[tuple[str, bytes], Document | None] = {}

    @contextlib.contextmanager
    def in_use(self) -> Iterator["Bench"]:
        """Findings quote their lines from linecache, which gets its own entries back."""
        quoted = dict(linecache.cache)
        try:
            yield self
        finally:
            for path in self._project.read:
                linecache.cache.pop(path, None)
                if path in quoted:
                    linecache.cache[path] = quoted[path]

    def document(self, version: Version, path: str) -> Document | None:
        """None if the file isn't the user's to edit."""
        key = path, version.content(path)
        if key not in self._documents:
            self._documents[key] = None
            with contextlib.suppress(*UNREADABLE):
                is_users = owner_of(path) is Owner.USER and not path.endswith(".pyi")
                self._documents[key] = Document(*key, modules_in_scope(path)) if is_users else None
        return self._documents[key]

    def as_written(self, place: Place, version: Version | None) -> Place:
        """Where the user has a line of this version."""
        place = self.original.moved(place, since=version)
        return self._project.notebook.in_cell(place) if self._project.notebook else place

    def _show(self, version: Version) -> None:
        for path in {*self._project.unsaved, *version.contents}:
            quote_from(path, version.content(path))
        self._project.unsaved = self._unsaved | dict(version.contents)
        self._project.dead_ends.clear()

    def run(
        self,
        scenario: Scenario,
        version: Version,
        before: Result | None = None,
        keeps_books: bool = False,
        other_batch: OtherBatch | None = None,
    ) -> Result:
        """One run, up to the first failure that `before` didn't have. Other sizes are only tried where they matter."""
        self._show(version)
        source = self._project.load(scenario.path)
        runs: dict[int, tuple[Run, Ledger]] = {}
        failed = {own.mark(version, before.version) for own in before.troubles} if before else set()
        doubted = {own.mark(version, before.version) for own in before.doubts} if before else set()

        def run_once(probe: Probe) -> Outcome:
            run, keeper = Run(self._project, source, probe, fakes()), Bookkeeper()
            run.aides = [keeper if keeps_books and not probe.index else Aide(), other_batch or Aide()]
            if scenario.is_of_a_real_run or (before and not runs):
                run.aides.append(_Impatience(doubted if scenario.is_of_a_real_run else failed | doubted))
            scenario.start(run, version, other_batch.size if other_batch else None)
            self.steps_left -= run.outcome.steps
            runs[id(run.outcome)] = run, keeper.ledger
            return run.outcome

        search = Search(run_once, World(), _PATIENCE)
        first = search.run(0, World())
        plain = [own for own in first.failures if _is_beyond_doubt(own, first.probe) and _mark(own) not in doubted]
        news = [own for own in first.failures if _mark(own) not in failed | doubted]
        is_settled = before is not None and not before.needs_search and (not news or news[0] in plain)
        if scenario.is_of_a_real_run or is_settled:
            bugs = {own.key: Bug([own], [first.probe]) for own in plain}
        else:
            search.judge()
            bugs = search.bugs
        last, ledger = runs[id(search.run(0, search.world))]
        troubles = (_trouble(bug) for bug in bugs.values())
        return Result(
            version,
            troubles=[own for own in troubles if not silences(own.place.source(), own.rule)],
            doubts=[_trouble(Bug([own], [first.probe])) for own in first.failures if own.key not in bugs],
            log=last.log,
            operations=last.operations,
            is_blocked=last.outcome.is_blocked,
            is_made_up=last.is_made_up,
            needs_search=last.outcome is not first,
            ledger=ledger,
            runs=runs,
        )


def _mark(failure: Failure) -> Mark:
    return failure.site.place(), failure.rule, failure.clash


def _is_beyond_doubt(failure: Failure, probe: Probe) -> bool:
    """Whether nothing that we have guessed has had a say in it."""
    if failure.is_certain:
        return True
    if any(type(mark) is tuple for mark in failure.marks):  # its tensor was made up after an earlier failure
        return False
    if failure.clash is None:
        return not failure.choices
    return set(leaves([failure.numbers, failure.clash])).isdisjoint(probe.sizes.values())


class _Impatience(Aide):
    """Ends a run where a real one would end."""

    def __init__(self, known: set[Mark]) -> None:
        self._known = known

    def failed(self, run: Run, failure: Failure) -> None:
        is_new = _mark(failure) not in self._known and not silences(failure.site.place().source(), failure.rule)
        if is_new and not failure.is_silent and _is_beyond_doubt(failure, run.probe):
            run.most_steps = run.outcome.steps


def _trouble(bug: Bug) -> Trouble:
    failure = bug.versions[0]
    layer = getattr(failure.facts, "layer", None)
    operands = failure.facts.operands() if isinstance(failure.facts, Operation) else []
    trail = frozenset(step.site.place() for operand in operands for step in operand.trail if step.site)
    place = failure.site.place()
    return Trouble(place, failure.rule, layer and layer.name, failure.clash, failure.operations, trail, bug)
