"""Has `check` read the new hints. It takes two names for unrelated sizes, and code may relate them in any way."""

import importlib.util
from collections.abc import Mapping, Sequence

from ..findings.finding import Finding
from ..findings.source import as_started, first_line, parse_quietly
from ..static.workspace import Workspace, combined
from .inferring.functions import Inferred
from .reading import named_definitions


class Vetting:
    def __init__(self, folder: str) -> None:
        self._workspace = Workspace(folder)

    def suspects(self, contents: Mapping[str, bytes], functions: Sequence[Inferred]) -> dict[Inferred, Finding]:
        """For each finding that the new contents bring, the nearest of these functions."""
        after = self._findings(contents)
        before = self._findings({path: as_started[path] for path in contents}) if after else []
        known = {(finding.path, finding.rule, finding.source) for finding in before}
        known |= {(finding.path, finding.rule, finding.message) for finding in before}
        suspects: dict[Inferred, Finding] = {}
        for finding in after:
            if known.isdisjoint({(finding.path, finding.rule, text) for text in (finding.source, finding.message)}):
                suspects |= dict.fromkeys(_around(finding, contents, functions), finding)
        return suspects

    def _findings(self, contents: Mapping[str, bytes]) -> list[Finding]:
        for path, content in contents.items():
            self._workspace.set_text(path, content)
        report = combined(map(self._workspace.check, contents))
        return [finding for finding in report.findings if finding.severity != "note"]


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
