"""The bugs in tests/data, in one form, for both the run-time and the static checks."""

import json
import tomllib
from typing import NamedTuple

from helpers import ROOT

DATA = ROOT / "tests/data"
HEADER = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


class Bug(NamedTuple):
    broken: str
    mended: str
    line_to_edit: int
    fix: str


def _plain(case):
    source, (old, new) = HEADER + case["source"], case["mend"]
    assert source.count(old) == 1, old
    return Bug(source, source.replace(old, new), source[: source.index(old)].count("\n") + 1, case["fix"])


def _annotated(folder):
    case = json.loads((folder / "case.json").read_text())
    return Bug((folder / "broken.py").read_text(), (folder / "fixed.py").read_text(), case["cause_line"], "")


PLAIN = {name: _plain(case) for name, case in tomllib.loads((DATA / "plain_bugs.toml").read_text()).items()}
# token_embedder's broadcast is legal, and nothing in its shapes is wrong.
ANNOTATED = {f.name: _annotated(f) for f in sorted((DATA / "bugs").iterdir()) if f.name != "token_embedder"}
BUGS = PLAIN | ANNOTATED
CORRECT = (DATA / "correct.py").read_text()


def assert_explains(finding, bug):
    assert bug.line_to_edit in [finding.line, *(note.line for note in finding.notes)], str(finding)
    assert finding.fix and bug.fix in finding.fix, str(finding)
