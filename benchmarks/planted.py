"""Plants one-line mistakes in public repositories, and counts those that `check` finds. No file is changed or run.

Usage: planted.py FOLDER, which holds each repository of planted.json under its short name, at the commit given there.
"""

import contextlib
import json
import sys
from pathlib import Path

from timing import print_table

from shapecontracts.static.workspace import Workspace, combined


def problems(workspace, target):
    files = sorted(Path(target).rglob("*.py")) or [Path(target)]
    report = combined(workspace.check(str(file)) for file in files)
    return [finding for finding in report.findings if finding.severity != "note"]


def is_found(workspace, mistake):
    before = problems(workspace, mistake["target"])
    lines, (start, end) = Path(mistake["file"]).read_text().split("\n"), mistake["columns"]
    line = lines[mistake["line"] - 1]
    lines[mistake["line"] - 1] = line[:start] + mistake["new"] + line[end:]
    workspace.set_text(mistake["file"], "\n".join(lines).encode())
    after = problems(workspace, mistake["target"])
    workspace.set_text(mistake["file"], None)
    return len(after) > len(before)


def main():
    rows = []
    for repository in json.loads(Path(__file__).with_name("planted.json").read_text()):
        with contextlib.chdir(Path(sys.argv[1], repository["name"].partition("/")[2])):
            workspace, mistakes = Workspace(), repository["mistakes"]
            missed = [
                f"{mistake['file']}:{mistake['line']}" for mistake in mistakes if not is_found(workspace, mistake)
            ]
        rows.append((repository["name"], f"{len(mistakes) - len(missed)} of {len(mistakes)}", ", ".join(missed)))
    print_table(["Repository", "Found", "Missed"], rows)


if __name__ == "__main__":
    main()
