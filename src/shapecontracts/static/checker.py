"""Checks one file: as a script, and then each function that the script has left unchecked."""

import ast
import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Iterator

from ..diagnose.gates import unwatched
from ..findings.drafts import Draft, untried
from ..findings.faults import guard
from ..findings.finding import Finding, Note, Place, finding_at
from ..findings.ignores import is_ignored
from ..findings.sites import Site
from ..findings.source import Function as FunctionNode
from ..rules.fakes import Fakes
from .entries import Entry, function_at, functions_in, start
from .frames import OverBudget, Progress
from .malformed import malformed_contract, malformed_strings
from .marks import TooLarge
from .project import Project
from .report import Coverage, Extent, Loss, Report
from .run import Run
from .shapes.survey import Start, Survey
from .sizes.failures import worded
from .sizes.probes import Probe, World
from .sizes.search import Bug, Outcome, Search
from .sizes.words import shape_in_words
from .source import Source
from .stack import with_roomy_stack
from .syntax.calls import plan_of

STEPS_FOR_A_FILE = 2_000_000
STEPS_FOR_HELPERS = 300_000  # such as the dozens of functions that each build a variant of one model
_PATIENCE_WITH_A_SCRIPT = 300_000
_PATIENCE_WITH_A_FUNCTION = 100_000
_PATIENCE_WITH_A_LARGE_FILE = 20_000  # for each further function, once its functions have taken their patience once
_MAKES_TENSORS = re.compile(r"\b(?:randn?|randint|zeros|ones|empty|full|arange|tensor|eye|linspace|reveal_shape)\(")
_USES_TENSORS = re.compile(r"\b(?:torch|Tensor|nn|F|forward)\b")
_POSITION = ("path", "line", "source", "column", "end_line", "end_column")
_NOT_REVEALED = 1000  # deeper than any call, so that a known shape wins

# Tries a draft's fixes, given the line that fails and what was started to get there.
Mend = Callable[[Draft, Place, Project, Source, Entry], Finding]


@functools.cache
def fakes() -> Fakes:
    """One family for the process, so that a library's model is built once."""
    return Fakes(with_constants=False)


def check_source(project: Project, source: Source, report: Report, mend: Mend | None) -> None:
    with unwatched():
        _FileCheck(project, source, report, None, mend).fill_report()


def survey_source(
    project: Project, source: Source, report: Report, mend: Mend | None, on_findings: Callable[[], None]
) -> None:
    """The same, and then the shapes, which take more runs."""
    survey = Survey(source)
    with unwatched():
        _FileCheck(project, source, report, survey, mend).fill_report()
        on_findings()
        survey.fill(report, [entry.node for entry in functions_in(source.tree) if entry.node and entry.is_forward])


def survey_calls(project: Project, source: Source, scripts: Iterable[Source], report: Report) -> None:
    """The shapes that these scripts give the file."""
    survey = Survey(source)
    with unwatched():
        for script in scripts:
            _FileCheck(project, script, Report(), survey, mend=None).check_script()
        survey.fill(report)


class _FileCheck:
    def __init__(
        self, project: Project, source: Source, report: Report, survey: Survey | None, mend: Mend | None
    ) -> None:
        self.mend = mend
        self.entries: dict[Place, Entry] = {}  # the one that has led to each failing line
        self.project, self.source, self.report = project, source, report
        self.survey = survey
        self.findings: dict[tuple[int, str], tuple[Finding, Place]] = {}
        self.reveals: dict[int, tuple[int, Finding]] = {}
        self.progress: dict[ast.AST, list[Progress]] = {}
        self.really_passed: set[ast.AST] = set()  # the expressions that worked in the script's own run
        self.annotated: set[ast.AST | None] = set()
        self.steps = 0  # of the calls that we have made up
        self.spent_budgets: set[int] = set()

    def fill_report(self) -> None:
        entries = list(functions_in(self.source.tree))
        self._read_declarations(entries)
        self.check_script()
        # A model comes after its blocks, and running it covers them. Hints come last, as numbers make plainer messages.
        last_first = entries[::-1]
        for entry in sorted(last_first, key=lambda entry: (entry.node in self.annotated, not entry.is_forward)):
            if self._is_worth_starting(entry):
                before, run = self.steps, self._check(entry)
                if run and self._is_worth_repeating(entry, run, self.steps - before):
                    self._check(entry._replace(with_options=True))
        found = [*self.findings.values(), *((finding, None) for _, finding in self.reveals.values())]
        for finding, root in sorted(found, key=lambda pair: pair[0].line):
            if not is_ignored(finding):
                self.report.add(self._mended(finding, root), root)
        self.report.coverage += filter(None, [self._script_coverage(), *map(self._coverage, entries)])
        elsewhere = (run for runs in self.progress.values() for run in runs if run.source is not self.source)
        places = {Place(run.source.path, getattr(run.node, "lineno", 0)) for run in elsewhere if _is_full(run)}
        self.report.followed_elsewhere += sorted(places)

    def check_script(self) -> None:
        self._check(Entry())

    def _mended(self, finding: Finding, root: Place | None) -> Finding:
        if self.mend and isinstance(finding, Draft) and root is not None and root in self.entries:
            with guard(root, "the fix", self.report.add):
                return self.mend(finding, root, self.project, self.source, self.entries[root])
        return untried(finding)

    def _guard(self, entry: Entry) -> contextlib.AbstractContextManager[None]:
        what = "the module's own code" if entry.node is None else f"`{entry.name}`"
        return guard(Place(self.source.path, getattr(entry.node, "lineno", 1)), what, self._keep)

    def _read_declarations(self, entries: list[Entry]) -> None:
        """Reports malformed ones, and notes the functions that have any."""
        run = Run(self.project, self.source, Probe(0, World()), fakes())
        with run.prepared():
            with self._guard(Entry()), contextlib.suppress(OverBudget, TooLarge):
                for finding in malformed_strings(run):
                    self._keep(finding)
            for entry in entries:
                run.outcome.steps = 0
                with self._guard(entry), contextlib.suppress(OverBudget, TooLarge):
                    function = function_at(run, entry)
                    for finding in malformed_contract(run, function) if function.has_contract else ():
                        self._keep(finding)
                    if plan_of(run, function):
                        self.annotated.add(entry.node)

    def _text(self, node: FunctionNode) -> str:
        return "\n".join(self.source.lines[node.lineno - 1 : node.end_lineno])

    def _is_worth_starting(self, entry: Entry) -> bool:
        node = entry.node
        assert node is not None
        calls = [run for run in self.progress.get(node, ()) if run.is_sure]
        if node in self.annotated:
            return True
        if entry.is_forward:
            return not any(map(_is_full, calls))
        if calls or not entry.is_method:
            return not calls
        text = self._text(node)
        return bool(_MAKES_TENSORS.search(text) or (node.name == "__init__" and _USES_TENSORS.search(text)))

    def _is_worth_repeating(self, entry: Entry, run: Run, cost: int) -> bool:
        """With its optional tensors, and in eval mode."""
        if entry.node in self.annotated:
            return run.has_options or run.has_read_training
        return run.has_options and cost < self._patience(entry) // 4

    def _patience(self, entry: Entry) -> int:
        if entry.node is None:
            return _PATIENCE_WITH_A_SCRIPT
        return _PATIENCE_WITH_A_FUNCTION if self.steps < _PATIENCE_WITH_A_FUNCTION else _PATIENCE_WITH_A_LARGE_FILE

    def _check(self, entry: Entry) -> Run | None:
        is_a_helper = not entry.is_forward and entry.node not in self.annotated
        budget = STEPS_FOR_HELPERS if is_a_helper else STEPS_FOR_A_FILE
        if self.steps > budget:
            reason = f"its file has taken {budget:,} steps, so other functions may go unchecked too"
            self._cut_short(entry, reason, is_news=budget not in self.spent_budgets)
            self.spent_budgets.add(budget)
            return None
        with self._guard(entry):
            return self._search(entry)
        return None

    def _cut_short(self, entry: Entry, reason: str, is_news: bool = True) -> None:
        node = entry.node or self.source.tree
        loss = Loss(Place(self.source.path, getattr(node, "lineno", 1)), reason, is_cut_short=is_news)
        self.progress.setdefault(node, []).append(Progress(self.source, node, loss=loss))

    def _search(self, entry: Entry) -> Run:
        runs: dict[int, Run] = {}

        def run_once(probe: Probe) -> Outcome:
            run = Run(self.project, self.source, probe, fakes(), with_shapes=self.survey is not None)
            with_roomy_stack(lambda: start(run, entry))
            self.steps += run.outcome.steps if entry.node else 0
            runs[id(run.outcome)] = run
            return run.outcome

        def each_probe(world: World) -> list[Run]:
            return [runs[id(outcome)] for outcome in search.each_probe(world)]

        patience = self._patience(entry)
        search = Search(run_once, World(), patience)
        search.judge()
        first = runs[id(search.run(0, World()))]
        if entry.is_forward:
            search.fit_sides()
        last = runs[id(search.run(0, search.world))]
        for progress in (*first.progress, *(last.progress if last is not first else ())):
            self.progress.setdefault(progress.node, []).append(progress)
        if search.is_cut_short:
            self._cut_short(entry, "a failure could not be confirmed within the budget")
        if entry.node is None:
            self.really_passed = last.outcome.passed - {failure.site.node() for failure in last.outcome.failures}
            for finding in first.notes:
                self._keep(finding)
        forgetful = World(forgets_defaults=True, refused_defaults=search.world.refused_defaults)
        for bug in self._real_bugs(entry, search, Search(run_once, forgetful, patience)):
            self._keep_bug(bug, entry)
        if first.reveals:
            self._keep_reveals(each_probe(World()))
            self._keep_reveals(each_probe(search.world))
        if self.survey:
            self.survey.add(lambda index, world: runs[id(search.run(index, world))], search.world, _start_of(entry))
        return last

    def _real_bugs(self, entry: Entry, search: Search, without_defaults: Search) -> Iterator[Bug]:
        """Real calls outrank made-up ones, and a default that no call uses is no bug."""
        bugs = search.bugs
        if entry.node is not None and entry.node not in self.annotated:
            bugs = {key: bug for key, bug in bugs.items() if bug.versions[0].site.node() not in self.really_passed}
        rests_on_defaults = bool(bugs) and search.run(0, search.world).used_defaults
        if rests_on_defaults:
            without_defaults.judge()
        return (bug for key, bug in bugs.items() if not rests_on_defaults or key in without_defaults.bugs)

    def _keep(self, finding: Finding, root: Place | None = None) -> None:
        self.findings.setdefault((finding.line, finding.severity), (finding, root or Place(finding.path, finding.line)))

    def _keep_bug(self, bug: Bug, entry: Entry) -> None:
        """A failure in another file is this file's finding, since it is this file's sizes that don't fit."""
        finding = worded(bug.versions, bug.probes)
        if finding is None or is_ignored(finding):
            return
        root = Place(finding.path, finding.line)
        if any(root == known and finding.severity == kept.severity for kept, known in self.findings.values()):
            return
        if finding.path != self.source.path:
            notes = (Note(*root, "it goes wrong here"), *finding.notes)[:2]
            home = vars(finding_at(bug.versions[0].home.span(), finding.rule, finding.message))
            finding = dataclasses.replace(finding, notes=notes, **{field: home[field] for field in _POSITION})
        self.entries.setdefault(root, entry)
        self._keep(finding, root)

    def _keep_reveals(self, runs: list[Run]) -> None:
        """A function's own start shows its names, so the shallowest call wins."""
        for node, (_, depth) in runs[0].reveals.items():
            shapes = [shape for run in runs if (shape := run.reveals.get(node, (None,))[0]) is not None]
            words = shape_in_words(shapes, [run.probe for run in runs]) if len(shapes) == len(runs) else None
            message = "Revealed shape is unknown" if words is None else f'Revealed shape is "{" ".join(words)}"'
            finding = finding_at(Site(self.source.path, node).span(), "reveal", message, severity="note")
            depth = _NOT_REVEALED if words is None else depth
            if finding.line not in self.reveals or depth < self.reveals[finding.line][0]:
                self.reveals[finding.line] = depth, finding

    def _best(self, node: ast.AST) -> Progress:
        attempts = self.progress.get(node, [])
        return max(attempts, key=lambda run: (_is_full(run), run.operations), default=Progress(self.source, node))

    def _script_coverage(self) -> Coverage | None:
        best, place = self._best(self.source.tree), Place(self.source.path, 1)
        has_a_loop = best.operations and any(isinstance(line, ast.For | ast.While) for line in self.source.tree.body)
        if not (self.source.has_main_guard or best.loss or best.has_called_layers or has_a_loop):
            return None
        if _is_full(best) and best.operations:
            return Coverage("the script", "script", place, "fully")
        loss = best.loss or best.last_unfollowed or Loss(place, "no tensor of known shape is reached")
        return Coverage("the script", "script", place, _extent(best), False, loss)

    def _coverage(self, entry: Entry) -> Coverage | None:
        node = entry.node
        assert node is not None
        best, is_annotated, place = self._best(node), node in self.annotated, Place(self.source.path, node.lineno)
        is_cut_short = best.loss and best.loss.is_cut_short
        if not (is_annotated or best.operations or is_cut_short or _USES_TENSORS.search(self._text(node))):
            return None
        item = Coverage(entry.name, "forward" if entry.is_forward else "function", place, "fully", is_annotated)
        if _is_full(best) and (best.operations or is_annotated or entry.is_forward):
            return item
        return item._replace(extent=_extent(best), loss=best.loss or Loss(place, "no tensor of known shape reaches it"))


def _start_of(entry: Entry) -> Start:
    if entry.node is None:
        return "script"
    return "forward" if entry.is_forward else "helper"


def _is_full(progress: Progress) -> bool:
    return progress.is_finished and progress.loss is None


def _extent(progress: Progress) -> Extent:
    return "partly" if progress.operations else "not at all"
