"""How an edit has fared, from the runs before and after it."""

import pytest

from shapecontracts.edits.ledger import Ledger
from shapecontracts.findings.finding import Place
from shapecontracts.mending.scenarios import Result, Trouble, Version
from shapecontracts.mending.verdicts import Verdict, judged
from shapecontracts.static.aides import Log

PATH = "program.py"
ORIGINAL = ["x = load()", "y = first(x)", "z = second(y)", "report(z)", "third(z)"]


def version(lines):
    return Version(lambda path: "\n".join(ORIGINAL).encode(), {PATH: "\n".join(lines).encode()})


def result(lines, troubles=(), lost=None):
    log = Log(lost_at={Place(PATH, lines.index(lost) + 1): 1} if lost else {})
    return Result(version(lines), list(troubles), [], log, 9, False, False, False, Ledger(), None)


@pytest.mark.parametrize("added", [[], ["x = x.float()"]], ids=["alone", "after an edit that adds a line"])
@pytest.mark.parametrize(("lost", "verdict"), [("z = second(y).mT", Verdict.UNTOLD), ("report(z)", Verdict.PASSED)])
def test_an_edit_is_untold_if_its_own_line_loses_a_shape(added, lost, verdict):
    before = [ORIGINAL[0], *added, *ORIGINAL[1:]]
    after = [line.replace("second(y)", "second(y).mT") for line in before]
    target = Trouble(Place(PATH, len(before)), "linear-size", None, (3, 4), 5, frozenset(), None)
    assert judged(result(before, [target]), target, result(after, lost=lost)) == (verdict, None)
