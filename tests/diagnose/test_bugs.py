"""Whole programs, run as `shapecontracts run` runs them."""

import sys
import types
from pathlib import Path

import pytest
from cases import BUGS, CORRECT, assert_explains
from helpers import write

from shapecontracts import ShapeError
from shapecontracts.contracts.importing import instrumented
from shapecontracts.diagnose.explaining import Explaining
from shapecontracts.diagnose.refusals import attached_finding
from shapecontracts.findings.drafts import tried
from shapecontracts.findings.frames import running_stack
from shapecontracts.mending.applying import with_edits

# These have a rival, or no edit. Their mended twins follow the advice.
NOT_SURE = {
    "channel_mixer",
    "density_decoder",
    "income_classifier",
    "residual_without_projection",
    "thumbnail_discriminator",
    "video_descriptor",
    "window_attention",
}


@pytest.fixture
def findings_of(tmp_path, monkeypatch):
    def run(source, name):
        path = write(tmp_path / f"{name}.py", source)
        monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))
        findings = []
        try:
            with Explaining(lambda finding: findings.append(tried(finding, running_stack()))):
                exec(instrumented(path.read_bytes(), str(path), shapes_only=True), vars(module))
        except Exception as error:
            assert attached_finding(error), repr(error)
            findings.append(error.findings[0] if isinstance(error, ShapeError) else attached_finding(error))
        return findings

    return run


@pytest.mark.parametrize("name", BUGS)
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_a_bug_is_explained_and_its_mended_twin_is_quiet(name, findings_of):
    finding = findings_of(BUGS[name].broken, "broken")[0]
    assert_explains(finding, BUGS[name])
    assert findings_of(BUGS[name].mended, "mended") == []
    assert finding.fixes[0].is_sure == (name not in NOT_SURE), str(finding)
    for index, fix in enumerate(fix for fix in finding.fixes if fix.edits):
        (edited,) = with_edits(fix.edits, lambda path: Path(path).read_bytes()).values()
        assert findings_of(edited.decode(), f"edited{index}") == []


def test_correct_code_that_looks_suspicious(findings_of):
    assert findings_of(CORRECT, "correct") == []
