import textwrap

import pytest
from cases import HEADER
from helpers import write

from shapecontracts.static.checker import check_source
from shapecontracts.static.project import Project, stub_folders

IMPORTS = HEADER + "from torch import Tensor\nfrom jaxtyping import *\nimport shapecontracts as sc\n"


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Checks a program, which by default gets the usual imports. The checker itself must never fail."""
    monkeypatch.chdir(tmp_path)

    def run(source, imports=IMPORTS, name="program.py"):
        path = write(tmp_path / name, imports + textwrap.dedent(source))
        project = Project(stub_folders(str(tmp_path)))
        report = check_source(project, project.load(str(path)))
        assert not [item for item in report.coverage if item.loss and "checker failed" in item.loss[1]]
        return report

    return run
