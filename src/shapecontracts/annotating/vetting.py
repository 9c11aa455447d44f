"""Has `check` read the new hints. It takes two names for unrelated sizes, and code may relate them in any way."""

import importlib.util
from collections.abc import Callable, Collection, Mapping, Sequence

from ..findings.finding import Finding
from ..findings.parsing import parse_quietly
from ..findings.source import as_started, first_line
from ..static.workspace import Workspace, combined
from .inferring.functions import Inferred
from .outcome import Outcome, Remark
from .reading import named_definitions

_MOST_ROUNDS = 6


class Vetting:
    def __init__(self, folder: str, paths: Sequence[str], failed_at: Collection[str]) -> None:
        """A finding on one of the lines that the program `failed_at` is a true one."""
        self._workspace, self._paths, self._failed_at = Workspace(folder), paths, failed_at

    def vetted(self, functions: list[Inferred], written: Callable[[Sequence[Inferred]], Outcome]) -> Outcome:
        """A function whose hints bring a finding loses its names, and then its hints."""
        outcome, first_findings = written(functions), dict[Inferred, Finding]()
        for _ in range(_MOST_ROUNDS):
            new = self._new_findings(outcome.contents)
            suspects = {own: finding for finding in new for own in _around(finding, outcome.contents, functions)}
            if not suspects:
                break
            first_findings = suspects | first_findings
            functions = [own for own in functions if not (own in suspects and own.axes.is_unbound)]
            for function in suspects:
                function.axes.unbind()
            outcome = written(functions)
        for function, finding in first_findings.items():
            loss = "its names bind nothing" if function in functions else "no hints"
            message = f"{function.id.name}: {loss}, as `check` would report: {finding.message}"
            outcome.remarks.append(Remark(function.place, message))
        return outcome

    def _new_findings(self, contents: Mapping[str, bytes]) -> list[Finding]:
        if not contents:
            return []
        after = [finding for finding in self._findings(contents) if finding.source not in self._failed_at]
        before = self._findings({}) if after else []
        known = {mark for finding in before for mark in _marks(finding)}
        return [finding for finding in after if known.isdisjoint(_marks(finding))]

    def _findings(self, contents: Mapping[str, bytes]) -> list[Finding]:
        for path in self._paths:
            self._workspace.set_text(path, contents.get(path, as_started[path]))
        report = combined(map(self._workspace.check, self._paths))
        return [finding for finding in report.findings if finding.severity != "note"]


def _marks(finding: Finding) -> list[tuple[str, str, str]]:
    """By either it is known again. Hints move its line, and may change the line's text or the message."""
    return [(finding.path, finding.rule, text) for text in (finding.source, finding.message)]


def _around(finding: Finding, contents: Mapping[str, bytes], functions: Sequence[Inferred]) -> list[Inferred]:
    """The one that it is in; else those that its notes are in; else all of its file."""
    for places in ([finding], finding.notes):
        names = {(place.path, name) for place in places for name in _functions_at(contents.get(place.path), place.line)}
        # The tensors that a constructor is given meet those of its methods, which can't declare how.
        made = [own for own in functions if (own.id.path, own.id.name.removesuffix(".__init__")) in names]
        constructors = [own for own in made if own.definition.name == "__init__" and not own.axes.is_unbound]
        if found := constructors or [own for own in functions if (own.id.path, own.id.name) in names]:
            return found
    return [own for own in functions if own.id.path == finding.path]


def _functions_at(content: bytes | None, line: int) -> list[str]:
    """Their qualified names, and those of their classes."""
    named = named_definitions(parse_quietly(importlib.util.decode_source(content or b"")))
    names = [name for name, node in named if first_line(node) <= line <= (node.end_lineno or 0)]
    return [*names, *(name.rpartition(".")[0] for name in names)]
