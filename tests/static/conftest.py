import textwrap

import pytest
from cases import HEADER
from helpers import write

from shapecontracts.static.workspace import Workspace

IMPORTS = HEADER + "from torch import Tensor\nfrom jaxtyping import *\nimport shapecontracts as sc\n"


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Checks a program, which by default gets the usual imports."""
    monkeypatch.chdir(tmp_path)

    def run(source, imports=IMPORTS, name="program.py", arguments=None, with_shapes=False):
        path = write(tmp_path / name, imports + textwrap.dedent(source))
        return Workspace(str(tmp_path), arguments=arguments).check(str(path), with_shapes)

    return run
