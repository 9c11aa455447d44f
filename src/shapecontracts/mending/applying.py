"""Makes the sure fixes of findings in memory. No torch here."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from ..edits.content import edited
from ..edits.notebook import edited_notebook
from ..edits.saving import obstacle
from ..findings.cells import file_of, is_notebook
from ..findings.finding import Edit, Finding, Fix, short_path
from ..findings.ignores import is_ignored
from ..static.report import Report
from ..static.workspace import Workspace, combined

_MOST_ROUNDS = 200


def sure_fix(finding: Finding) -> Fix | None:
    return next((fix for fix in finding.fixes if fix.is_sure and not is_ignored(finding)), None)


def with_edits(edits: Sequence[Edit], content: Callable[[str], bytes | None]) -> dict[str, bytes]:
    changed = {}
    for file in dict.fromkeys(file_of(edit.path) for edit in edits):
        own = [edit for edit in edits if file_of(edit.path) == file]
        before = content(file) or b""
        changed[file] = edited_notebook(before, own) if is_notebook(file) else edited(before, own)
    return changed


def compatible(findings: Iterable[Finding]) -> list[tuple[Finding, Fix]]:
    """Each was tried without the others, and one mistake may have caused them all.

    So after the first, only a warning's fix is taken, and only if it and all before it stay on their own lines.
    """
    chosen: list[tuple[Finding, Fix]] = []
    for finding in findings:
        if fix := sure_fix(finding):
            together = [*chosen, (finding, fix)]
            lines = {(own.path, own.line) for own, _ in together}
            if not chosen or (len(lines) == len(together) and all(_is_local(*pair) for pair in together)):
                chosen = together
    return chosen


def _is_local(finding: Finding, fix: Fix) -> bool:
    places = {(edit.path, line) for edit in fix.edits for line in (edit.line, edit.end_line)}
    return finding.severity == "warning" and places == {(finding.path, finding.line)}


def _files_with_findings(report: Report) -> set[str]:
    return {file_of(finding.path) for finding in report.findings if finding.severity != "note"}


class Rounds:
    """One sure fix at a time, each followed by a new check of all the files."""

    def __init__(self, workspace: Workspace, paths: Sequence[str]) -> None:
        self._workspace, self._paths = workspace, paths
        self.as_read: dict[str, bytes | None] = {}
        self.contents: dict[str, bytes] = {}
        self.mended: list[tuple[Finding, Fix]] = []
        self.obstacles: dict[str, None] = {}
        self._refused: set[tuple[str, str]] = set()

    def until_none_is_left(self, report: Report) -> Report:
        for _ in range(_MOST_ROUNDS):
            fixable = (own for own in report.findings if (own.path, own.message) not in self._refused)
            if not (chosen := compatible(fixable)):
                break
            report = self._after(report, *chosen[0])
        return report

    def _after(self, report: Report, finding: Finding, fix: Fix) -> Report:
        changed = with_edits(fix.edits, self._workspace.content)
        for path in changed:
            self.as_read.setdefault(path, self._workspace.content(path))
        reason = next(filter(None, (obstacle(path, self.as_read[path]) for path in changed)), None)
        if reason is None:
            after = self._checked(changed)
            # The trial has only followed the file that the finding is in.
            harmed = _files_with_findings(after) - _files_with_findings(report)
            if not harmed:
                self.contents |= changed
                self.mended.append((finding, fix))
                return after
            reason = f"{fix.title} would break {short_path(min(harmed))}"
        self.obstacles[reason] = None
        self._refused.add((finding.path, finding.message))
        return self._checked({path: self.contents.get(path) for path in changed})

    def _checked(self, contents: Mapping[str, bytes | None]) -> Report:
        for path, content in contents.items():
            self._workspace.set_text(path, content)
        return combined(map(self._workspace.check, self._paths))
