"""Checks one file: its own code, then each function. Both front ends start here."""

import ast
import contextlib
import dataclasses
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..diagnose.calls import unwatched
from ..findings.finding import Finding, Note, Place
from ..findings.ignores import is_ignored
from ..findings.source import Function as FunctionNode
from ..rules.fakes import Fakes
from .entries import Entry, Run, functions_in
from .malformed import malformed_contract, malformed_strings
from .probes import Pins, Probe
from .project import Project, Source
from .state import Failure, Progress
from .values import OverBudget
from .verdicts import Verdict, judge

_MAKES_TENSORS = re.compile(r"\b(?:randn?|randint|zeros|ones|empty|full|arange|tensor|eye|linspace|reveal_shape)\(")
_USES_TENSORS = re.compile(r"\b(?:torch|Tensor|nn|F|forward)\b")


class Coverage(NamedTuple):
    """How far a function that deals in tensors was followed, and where and why its shapes were first lost."""

    name: str
    place: Place
    extent: Literal["fully", "partly", "not at all"]
    is_annotated: bool
    loss: tuple[Place, str] | None


@dataclass
class Report:
    findings: list[Finding]
    coverage: list[Coverage]


def check_source(project: Project, source: Source) -> Report:
    with unwatched():
        return _FileCheck(project, source).report()


class _FileCheck:
    def __init__(self, project: Project, source: Source) -> None:
        self.project, self.source = project, source
        self.fakes = Fakes()
        self.findings: dict[tuple[int, str], Finding] = {}
        self.reveals: dict[int, tuple[int, Finding]] = {}
        self.progress: dict[ast.AST, list[Progress]] = {}
        self.stops: dict[ast.AST | None, str | None] = {}
        self.lines = source.text.split("\n")

    def report(self) -> Report:
        annotated = self._read_declarations()
        entries = list(functions_in(self.source.tree))
        # Concrete sizes make the best messages, so the code that has them goes first.
        self._check(Entry())
        for entry in sorted(entries, key=lambda entry: entry.node in annotated):
            if entry.node in annotated or self._is_worth_starting(entry):
                run = self._check(entry).run
                if entry.node in annotated and (run.has_options or run.has_read_training):
                    self._check(entry._replace(with_options=True))
        found = [*self.findings.values(), *(finding for _, finding in self.reveals.values())]
        findings = sorted((finding for finding in found if not is_ignored(finding)), key=lambda finding: finding.line)
        coverage = [self._coverage(entry, entry.node in annotated) for entry in entries]
        return Report(findings, [item for item in coverage if item is not None])

    def _read_declarations(self) -> set[ast.AST | None]:
        """Reports malformed ones, and gives the functions that have any."""
        run = Run(self.project, self.source, Probe(0, {}), self.fakes)
        annotated: set[ast.AST | None] = set()
        with run.prepared():
            with contextlib.suppress(Exception, OverBudget):
                self._keep(*malformed_strings(run))
            for entry in functions_in(self.source.tree):
                run.steps = 0
                with contextlib.suppress(Exception, OverBudget):  # no fault of ours may stop the check
                    function = run.function_at(entry)
                    self._keep(*(malformed_contract(run, function) if function.has_contract else ()))
                    annotated |= {entry.node} if run.plan_of(function) else set()
        return annotated

    def _text(self, node: FunctionNode) -> str:
        return "\n".join(self.lines[node.lineno - 1 : node.end_lineno])

    def _is_worth_starting(self, entry: Entry) -> bool:
        node = entry.node
        assert node is not None
        is_method = bool(entry.path) and isinstance(entry.path[-1], ast.ClassDef)
        if is_method:
            text = self._text(node)
            return bool(_MAKES_TENSORS.search(text) or (node.name == "__init__" and _USES_TENSORS.search(text)))
        takes_arguments = any(isinstance(part, ast.arg) for part in ast.walk(node.args))
        return takes_arguments or not any(run.is_finished and run.is_sure for run in self.progress.get(node, ()))

    def _check(self, entry: Entry) -> Verdict:
        def start(index: int, pins: Pins) -> Run:
            run = Run(self.project, self.source, Probe(index, dict(pins)), self.fakes)
            run.start(entry)
            return run

        verdict = judge(start)
        self._keep(*map(self._brought_home, verdict.failures))
        self.stops[entry.node] = verdict.run.stop_reason
        for node, progress in verdict.run.progress:
            self.progress.setdefault(node, []).append(progress)
        for finding, depth in verdict.reveals:  # a function's own start shows its names, so the shallowest wins
            if finding.path == self.source.path and depth < self.reveals.get(finding.line, (2000,))[0]:
                self.reveals[finding.line] = depth, finding
        return verdict

    def _keep(self, *findings: Finding) -> None:
        for finding in findings:
            self.findings.setdefault((finding.line, finding.severity), finding)

    def _brought_home(self, failure: Failure) -> Finding:
        """A failure in another file is this file's finding, since it is this file's sizes that don't fit."""
        finding, place = failure.finding, failure.in_entry_file
        if finding.path == self.source.path or is_ignored(finding):
            return finding
        notes = (Note(finding.path, finding.line, "it goes wrong here"), *finding.notes)[:2]
        return dataclasses.replace(finding, path=place.path, line=place.line, source=place.source(), notes=notes)

    def _coverage(self, entry: Entry, is_annotated: bool) -> Coverage | None:
        node = entry.node
        assert node is not None
        attempts = self.progress.get(node, [])
        best = max(
            attempts,
            key=lambda run: (run.is_finished and not run.losses and bool(run.operations), run.operations),
            default=Progress(),
        )
        if not (is_annotated or best.operations or _USES_TENSORS.search(self._text(node))):
            return None
        name, place = ".".join(part.name for part in (*entry.path, node)), Place(self.source.path, node.lineno)
        if best.is_finished and not best.losses and (best.operations or is_annotated):
            return Coverage(name, place, "fully", is_annotated, None)
        reason = self.stops.get(node) or "no tensor of known shape reaches it"
        extent: Literal["partly", "not at all"] = "partly" if best.operations else "not at all"
        return Coverage(name, place, extent, is_annotated, best.losses[0] if best.losses else (place, reason))
