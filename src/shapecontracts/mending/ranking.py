"""Tries candidates in the order of their evidence, and says which to show and whether the best is sure."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..edits.content import NotApplicable
from ..edits.diffs import Hunk, shown_rows
from ..edits.writing import Way, Writer
from ..findings.candidates import Candidate, Evidence, SetArgument, Wrap
from ..findings.drafts import MOST_FIXES, untried
from ..findings.finding import Finding, Fix, Note, Place, pointed_at, short_path, with_fixes
from ..findings.ignores import silences
from ..findings.sites import Site
from .bookkeeping import OtherBatch
from .scenarios import Bench, Result, Scenario, Trouble, Version
from .verdicts import Verdict, has_unseen_uses, judged, may_be_another_mistake, needs_its_batch_size

_LONGEST_CHAIN = 5
_OPERATIONS_OF_AN_EDIT = 8


class Tried(NamedTuple):
    """A candidate that is still standing. With no version, it couldn't be tried."""

    candidate: Candidate
    title: str
    version: Version | None = None

    @property
    def hunks(self) -> dict[str, list[Hunk]]:
        return self.version.hunks if self.version else {}


class Ranking(NamedTuple):
    best: list[Tried]
    is_sure: bool


class _Halfway(NamedTuple):
    tried: Tried
    following: Trouble


class _Trial(NamedTuple):
    verdict: Verdict
    following: Trouble | None = None  # the next failure, if the edit has only got further
    has_ended_step: bool = False
    has_paired: bool = False
    has_unseen_uses: bool = False


class Mender:
    """For one trouble of a baseline run. With none, the run hasn't shown the failure, and can only show harm."""

    def __init__(
        self,
        bench: Bench,
        scenario: Scenario,
        baseline: Result,
        trouble: Trouble | None,
        batch: int | None,
        depth: int = 1,
    ) -> None:
        self._bench, self._scenario, self._baseline, self._trouble = bench, scenario, baseline, trouble
        self._batch, self._depth = batch, depth
        self._writer = Writer(functools.partial(bench.document, baseline.version), baseline.ledger)
        self._seen: set[tuple[bytes, ...]] = set()

    def rank(self, candidates: Sequence[Candidate]) -> Ranking:
        """An edit that passes alone beats one that needs another, whatever their evidence."""
        standing: list[Tried] = []
        halfway: list[_Halfway] = []
        for evidence in Evidence:
            if not _has_winner(own for own in standing if own.candidate.evidence < evidence):
                tier = (self._heeding_weights(own) for own in candidates if own.evidence is evidence)
                standing += filter(None, (self._try(candidate, halfway) for candidate in tier))
        for evidence in Evidence:
            if self._depth < _LONGEST_CHAIN and not _has_winner(standing):
                stuck = (own for own in halfway if own.tried.candidate.evidence is evidence)
                standing += filter(None, (self._go_on(*own) for own in stuck))
        if not any(own.version for own in standing):
            standing += filter(None, (self._as_far_as_it_goes(*own) for own in halfway))
        return _ranked(standing)

    def _as_far_as_it_goes(self, first: Tried, following: Trouble) -> Tried | None:
        """A second mistake that has no fix must not cost the first its own."""
        is_doubtful = first.candidate.needs_trial or bool(first.candidate.condition)
        if is_doubtful or not self._trouble or not may_be_another_mistake(following, self._trouble):
            return None
        place = self._bench.as_written(following.place, first.version)
        elsewhere = "" if place.path == self._trouble.place.path else f" of {short_path(place.path)}"
        condition = f"the next failure, on line {place.line}{elsewhere}, has a cause of its own"
        return first._replace(candidate=_as_guess(first.candidate, condition))

    def _heeding_weights(self, candidate: Candidate) -> Candidate:
        resized = [change.at for change in candidate.changes if isinstance(change, SetArgument) and change.old]
        if not any(isinstance(site, Site) and site.place() in self._baseline.log.loaded for site in resized):
            return candidate
        return _as_guess(candidate, "no checkpoint has to fit it")

    def _try(self, candidate: Candidate, halfway: list[_Halfway]) -> Tried | None:
        ways, verdicts = self._writer.ways(candidate), set()
        first_halfway, fallback = None, None
        for way, version in self._versions(ways):
            contents = tuple(version.contents.values())
            if contents in self._seen:  # another candidate in other words
                return fallback
            self._seen.add(contents)
            trial = self._trial(candidate, version)
            if way.is_blunt and not candidate.is_guess:
                candidate = _as_guess(candidate, "the tensor is as it is meant to be")
            if trial.verdict is Verdict.PASSED:
                if candidate.needs_trial and not trial.has_ended_step:  # the loss might have refused it
                    candidate = dataclasses.replace(candidate, evidence=Evidence.WEAK)
                if not (_is_wrap(candidate) and (trial.has_paired or trial.has_unseen_uses)):
                    return Tried(candidate, way.title, version)
                # Another line may need the same edit. Then a later way is the right one.
                local = _as_guess(candidate, "no other line needs it") if trial.has_unseen_uses else candidate
                fallback = fallback or Tried(local, way.title, version)
            if trial.following is not None and first_halfway is None:
                first_halfway = _Halfway(Tried(candidate, way.title, version), trial.following)
            verdicts.add(trial.verdict)
        if fallback is not None:
            return fallback
        if first_halfway is not None:
            halfway.append(first_halfway)
        no_effect = set() if self._scenario.is_whole else {Verdict.UNCHANGED}
        is_untried = verdicts <= {Verdict.UNTOLD, *no_effect}
        is_pending = self._bench.steps_left <= 0 and bool(ways)  # so no other is sure
        return Tried(candidate, candidate.title) if is_untried and (is_pending or not candidate.needs_trial) else None

    def _versions(self, ways: list[Way]) -> Iterator[tuple[Way, Version]]:
        before = self._baseline.version
        for way in ways:
            documents = [(self._bench.document(before, edit.path), edit.line) for edit in way.edits]
            if any(document and silences(document.lines[line - 1]) for document, line in documents):
                continue
            try:
                version = before.with_edits(way.edits, way.in_place)
            except NotApplicable:
                continue
            if all(self._bench.document(version, path) for path in version.contents):  # it still parses
                yield way, version

    def _trial(self, candidate: Candidate, version: Version) -> _Trial:
        if self._bench.steps_left <= 0 or (self._trouble is None and not candidate.is_proven):
            return _Trial(Verdict.UNTOLD)
        after = self._bench.run(self._scenario, version, self._baseline)
        if self._trouble is None:
            known = {(version.moved(own.place), own.rule) for own in self._baseline.troubles}
            does_harm = any((own.place, own.rule) not in known for own in after.troubles)
            return _Trial(Verdict.FAILED if does_harm else Verdict.PASSED)
        verdict, following = judged(self._baseline, self._trouble, after)
        if candidate.needs_trial and version.moved(self._trouble.place, self._baseline.version) in after.log.paired_at:
            return _Trial(Verdict.FAILED)  # the line only runs as it sets an axis against its like
        has_seen_one_size = verdict is Verdict.PASSED and not after.log.has_short_batch
        if has_seen_one_size and self._fails_for_another_batch(self._trouble, version):
            return _Trial(Verdict.FAILED)
        return _Trial(
            verdict,
            following,
            has_ended_step=after.log.trained_after >= self._trouble.operations,
            has_paired=bool(after.log.paired_at),
            has_unseen_uses=has_unseen_uses(self._baseline, self._trouble, after),
        )

    def _fails_for_another_batch(self, trouble: Trouble, version: Version) -> bool:
        lacks_an_axis = trouble.clash is None or trouble.rule.endswith("-rank")  # so the first may be no batch
        if not self._batch or lacks_an_axis:
            return False
        other_batch = OtherBatch(self._batch, trouble.operations + _OPERATIONS_OF_AN_EDIT)
        other = self._bench.run(self._scenario, version, self._baseline, other_batch=other_batch)
        return needs_its_batch_size(trouble, self._batch, other)

    def _go_on(self, first: Tried, following: Trouble) -> Tried | None:
        """The edit together with a sure fix of the failure that comes next."""
        if first.version is None or self._bench.steps_left <= 0:
            return None
        if first.candidate.needs_trial and _is_wrap(first.candidate):  # the step is missing further back
            return None
        baseline = self._bench.run(self._scenario, first.version, keeps_books=True)
        trouble = next((own for own in baseline.troubles if own.identity == following.identity), None)
        draft = trouble.draft() if trouble else None
        if draft is None:
            return None
        rest = Mender(self._bench, self._scenario, baseline, trouble, None, self._depth + 1).rank(draft.candidates)
        version = rest.best[0].version if rest.is_sure else None
        if version is None or (self._trouble and self._fails_for_another_batch(self._trouble, version)):
            return None
        title = rest.best[0].title
        new_lines = (line for hunks in version.hunks.values() for hunk in hunks for line in hunk.new)
        is_overwritten = first.title not in "\n".join(new_lines)
        if not (is_overwritten and first.title != first.candidate.title):
            title = f"{first.title}, and {title}"
        return Tried(dataclasses.replace(first.candidate, why=""), title, version)


def _is_wrap(candidate: Candidate) -> bool:
    return any(isinstance(change, Wrap) for change in candidate.changes)


def _as_guess(candidate: Candidate, condition: str) -> Candidate:
    return dataclasses.replace(candidate, condition=condition, is_guess=True)


def _has_winner(standing: Iterable[Tried]) -> bool:
    return any(own.version and not own.candidate.is_guess for own in standing)


def _ranked(standing: list[Tried]) -> Ranking:
    ordered = sorted(standing, key=lambda own: (own.version is None, own.candidate.is_guess, own.candidate.evidence))
    shown = [own for own in ordered if own.version or not own.candidate.needs_trial]
    if not _has_winner(standing):
        return Ranking(shown[:MOST_FIXES], False)
    best = ordered[0]
    rivals = [own for own in ordered[1:] if own.candidate.evidence <= best.candidate.evidence]
    if best.candidate.needs_trial and any(own.version and own.candidate.needs_trial for own in rivals):
        return _ranked([own for own in standing if not own.candidate.needs_trial])  # mere guesses that happen to run
    return Ranking([best, *(own for own in rivals if own in shown)][:MOST_FIXES], not rivals)


def with_ranked(finding: Finding, ranking: Ranking) -> Finding:
    """The finding with these fixes, and with a note on the line to edit."""
    finding = untried(finding)
    best = ranking.best[0].hunks if ranking.best else {}
    edited = [Place(path, hunk.line) for path, hunks in best.items() for hunk in hunks if hunk.old]
    if edited and pointed_at(finding).isdisjoint(edited):
        finding = dataclasses.replace(finding, notes=(*finding.notes[:1], Note(*edited[0], "this is the line to edit")))
    return with_fixes(finding, [_fix(own, ranking.is_sure, pointed_at(finding)) for own in ranking.best])


def _fix(tried: Tried, is_sure: bool, known: set[Place]) -> Fix:
    candidate = dataclasses.replace(tried.candidate, title=tried.title)
    edits, diff = [], []
    for path, hunks in tried.hunks.items():
        edits += [hunk.edit(path) for hunk in hunks]
        diff += shown_rows(path, hunks, known)
    return Fix(candidate.full_title(is_sure), tuple(edits), is_sure, tuple(diff))
