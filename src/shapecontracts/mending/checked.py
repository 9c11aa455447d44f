"""Trials for a finding of the static checker: what it had started is started again, on the edited text."""

from ..findings.drafts import Draft, untried
from ..findings.finding import Finding, Place
from ..static.entries import Entry, functions_in
from ..static.project import Project
from ..static.source import Source
from .ranking import Mender, with_ranked
from .scenarios import Bench, Scenario

STEPS = 600_000


def mended(draft: Draft, failing: Place, project: Project, source: Source, entry: Entry) -> Finding:
    if not any(candidate.changes for candidate in draft.candidates):
        return untried(draft)
    functions = [other.node for other in functions_in(source.tree)]
    scenario = Scenario(source.path, functions.index(entry.node) if entry.node else None, entry.with_options)
    with Bench(project.branch(), STEPS).in_use() as bench:
        baseline = bench.run(scenario, bench.original, keeps_books=True)
        trouble = next((own for own in baseline.troubles if (own.place, own.rule) == (failing, draft.rule)), None)
        again = trouble.draft() if trouble else None
        if trouble is None or again is None:
            return untried(draft)
        return with_ranked(draft, Mender(bench, scenario, baseline, trouble, again.batch).rank(again.candidates))
