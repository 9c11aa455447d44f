"""Whole programs, run as `shapecontracts run` runs them."""

import sys
import types

import pytest
from cases import BUGS, CORRECT, assert_explains
from helpers import write

from shapecontracts.contracts.importing import instrumented
from shapecontracts.diagnose.explaining import Explaining
from shapecontracts.diagnose.refusals import attached_finding


@pytest.fixture
def findings_of(tmp_path, monkeypatch):
    def run(source, name):
        path = write(tmp_path / f"{name}.py", source)
        monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))
        findings = []
        try:
            with Explaining(findings.append):
                exec(instrumented(path.read_bytes(), str(path), shapes_only=True), vars(module))
        except Exception as error:
            assert attached_finding(error), repr(error)
            findings.append(attached_finding(error))
        return findings

    return run


@pytest.mark.parametrize("name", BUGS)
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_a_bug_is_explained_and_its_mended_twin_is_quiet(name, findings_of):
    assert_explains(findings_of(BUGS[name].broken, "broken")[0], BUGS[name])
    assert findings_of(BUGS[name].mended, "mended") == []


def test_correct_code_that_looks_suspicious(findings_of):
    assert findings_of(CORRECT, "correct") == []
