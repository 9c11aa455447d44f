"""Trials for a finding of a running program. They interpret its source on fakes, and never run or change it."""

import contextlib
import dataclasses
import linecache
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

from ..diagnose.searching import users_calls
from ..findings.candidates import Candidate
from ..findings.drafts import UNWATCHED, Draft, untried
from ..findings.faults import guard
from ..findings.finding import Finding, Place
from ..findings.frames import Owner, Stack, owner_of
from ..findings.source import as_started
from ..rules.operation import UNTOLD, Clash
from ..static import installed
from ..static.project import Project
from ..static.settings import SettingsError, stub_folders
from ..static.source import UNREADABLE
from .ranking import Mender, with_ranked
from .replaying import FromLine, scenarios_for
from .scenarios import Bench, Result, Scenario, Trouble

STEPS = 100_000  # a few seconds at most
_one_at_a_time = threading.Lock()


def mended(draft: Draft, stack: Stack) -> Finding:
    """A fault of ours leaves the finding as it was, with a line that says so."""
    if not _is_worth_a_trial(draft) or not _one_at_a_time.acquire(blocking=False):
        return untried(draft)
    faults: list[Finding] = []
    try:
        with guard(Place(draft.path, draft.line), "the fix", faults.append):
            return _in_a_thread(draft, stack)
    finally:
        _one_at_a_time.release()
    return dataclasses.replace(untried(draft), details=(*draft.details, faults[0].message, *faults[0].details))


def _in_a_thread(draft: Draft, stack: Stack) -> Finding:
    """Free of the program's modes, autocast and depth of stack. A pool would refuse once the main thread has ended."""
    outcome: Future[Finding] = Future()

    def work() -> None:
        try:
            outcome.set_result(_mended(draft, stack))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    return outcome.result()


def _is_worth_a_trial(draft: Draft) -> bool:
    """It has an edit, or the checker may see one that the running program couldn't."""
    may_be_last_batch = draft.rule == "norm-batch" or draft.batch in (draft.clash or ())
    has_changes = any(candidate.changes for candidate in draft.candidates)
    return draft.is_late or has_changes or may_be_last_batch or draft.rule in ("contract-shape", UNWATCHED)


def _mended(draft: Draft, stack: Stack) -> Finding:
    with installed.apart_from([os.getcwd()]), Bench(_project(stack), STEPS * Draft.patience).in_use() as bench:
        # The line comes first, as a wider replay may not have the program's state, such as a cache.
        if draft.rule == UNWATCHED and draft.is_late:
            draft = _at_its_line(draft, stack, bench)
        widest: tuple[Scenario, Result] | None = None
        for scenario in scenarios_for(stack):
            scenario.has_run_long = draft.is_late and not draft.is_first_call
            try:
                baseline = bench.run(scenario, bench.original, keeps_books=True)
            except UNREADABLE:  # the code has no source
                continue
            widest = widest or (scenario, baseline)
            suspects = baseline.troubles + baseline.doubts if _has_sizes(draft.clash) else baseline.troubles
            if trouble := next((own for own in suspects if _is_same_failure(own, draft)), None):
                draft = _fuller(draft, trouble)
                mender = Mender(bench, scenario, baseline, trouble, draft.batch)
                return with_ranked(draft, mender.rank(_candidates(draft, trouble)))
            if bench.steps_left <= 0 or _is_beyond_the_checker(draft):
                break
        if widest is None or not any(own.is_proven for own in draft.candidates):
            return untried(draft)
        return with_ranked(draft, Mender(bench, *widest, trouble=None, batch=None).rank(draft.candidates))


def _fuller(draft: Draft, trouble: Trouble) -> Draft:
    """The checker's finding, where it has seen more than the watcher."""
    if draft.rule == UNWATCHED or trouble.is_in_last_batch:
        return trouble.draft() or draft
    replayed = trouble.draft() if draft.is_late else None
    return replayed if replayed and len(replayed.details) > len(draft.details) else draft


def _at_its_line(draft: Draft, stack: Stack, bench: Bench) -> Draft:
    for call in users_calls(stack)[-1:]:
        with contextlib.suppress(*UNREADABLE):
            for trouble in bench.run(FromLine(call), bench.original).troubles:
                if trouble.place == (draft.path, draft.line) and (found := trouble.draft()):
                    return dataclasses.replace(found, is_late=True)
    return draft


def _project(stack: Stack) -> Project:
    try:
        stubs = stub_folders(os.getcwd())
    except SettingsError:  # `check` reports it
        stubs = []
    project = Project(stubs, sys.argv[1:], _file_of)
    paths = [*linecache.cache, *(call.frame.f_code.co_filename for call in stack)]
    cells = (path for path in paths if owner_of(path) is Owner.USER and not Path(path).exists())
    texts = {path: "".join(linecache.getlines(path)) for path in cells}
    project.unsaved = {path: text.encode() for path, text in texts.items() if text} | as_started
    return project


def _file_of(name: str) -> str | None:
    path = getattr(sys.modules.get(name), "__file__", None)
    return path if path and owner_of(path) is Owner.USER and path.endswith(".py") else None


def _is_beyond_the_checker(draft: Draft) -> bool:
    """It is about values, files or weights, so its rule has tried the edits itself."""
    return {own.is_proven for own in draft.candidates if own.changes} == {True}


def _has_sizes(clash: Clash) -> bool:
    return clash not in (None, UNTOLD)


def _is_same_failure(trouble: Trouble, draft: Draft) -> bool:
    if draft.numbers and _has_sizes(trouble.clash) and not draft.numbers.issuperset(trouble.clash or ()):
        return False
    if draft.rule == UNWATCHED or draft.severity == "warning":  # the checker may already see an error there
        return trouble.place == (draft.path, draft.line)
    if trouble.rule != draft.rule or (_has_sizes(draft.clash) and trouble.clash != draft.clash):
        return False
    if trouble.place == (draft.path, draft.line):
        return True
    again = trouble.draft()  # a function with several exits, or a model that is called from outside the scenario
    return again is not None and again.message == draft.message


def _candidates(draft: Draft, trouble: Trouble) -> Sequence[Candidate]:
    """A contract sees only shapes, where the checker has the steps to them. Else the real run knows more."""
    again = trouble.draft() if draft.rule.startswith("contract-") else None
    has_places = again is not None and all(change.at for own in again.candidates[:1] for change in own.changes)
    return again.candidates if again and has_places else draft.candidates
