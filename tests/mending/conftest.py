import linecache
import runpy
import sys
import warnings

import pytest
import torch
from cases import HEADER
from helpers import apply, write

import shapecontracts as sc
from shapecontracts.diagnose.refusals import attached_finding


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "argv", ["program.py"])
    return Program(tmp_path / "program.py")


class Program:
    """A script that is really run, under `explain`."""

    def __init__(self, path):
        self.path = path

    def findings(self, source=None):
        if source is not None:
            write(self.path, source)
            self.path.write_text(HEADER + self.path.read_text())
        linecache.checkcache()
        torch.manual_seed(0)
        errors = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                with sc.explain():
                    runpy.run_path(str(self.path), run_name="__main__")
            except sc.ShapeError as error:
                errors += error.findings
            except Exception as error:
                if attached_finding(error) is None:
                    raise
                errors.append(attached_finding(error))
        for file in self.path.parent.glob("*.py"):
            sys.modules.pop(file.stem, None)
        return [warning.message.findings[0] for warning in caught if warning.category is sc.ShapeWarning] + errors

    def mends(self, source, new_line, is_sure=True):
        """Its first finding has a fix that writes this line, after which the program runs with no finding."""
        finding = self.findings(source)[0]
        fixes = [fix for fix in finding.fixes if any(new_line in row for row in fix.diff if row[0] == "+")]
        assert [fix.is_sure for fix in fixes] == [is_sure], str(finding)
        apply(fixes[0])
        assert self.findings() == []
        return finding

    def advises(self, source, advice, old, new):
        """Its finding gives this advice, and following it mends the program."""
        finding = self.findings(source)[-1]
        assert advice in finding.fix, str(finding)
        assert not any(fix.is_sure for fix in finding.fixes)
        assert source.count(old) == 1
        assert self.findings(source.replace(old, new)) == []
        return finding
