"""`check --shapes`"""

import codecs
import json

import pytest
from helpers import ROOT, python, write

from shapecontracts.cli import main

PROGRAM = """\
import torch, mystery
größe, x = 3, torch.ones(2, 5)
if größe:
    y, z = x.T, torch.ones(größe).long()
    lost = mystery.pool(x).relu()
"""
LISTING = """\
model.py
1  import torch, mystery
2  größe, x = 3, torch.ones(2, 5)            # x: 2 5
3  if größe:
4      y, z = x.T, torch.ones(größe).long()  # y: 5 2, z: größe=3
5      lost = mystery.pool(x).relu()         # lost: unknown

"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main(["check", "--shapes", *words]) == status
        output = capsys.readouterr()
        return json.loads(output.out) if "json" in words else output.out + output.err

    return run


@pytest.mark.parametrize("content", [PROGRAM.encode(), codecs.BOM_UTF8 + PROGRAM.replace("\n", "\r\n").encode()])
def test_the_source_is_listed_with_its_shapes(content, check, tmp_path):
    (tmp_path / "model.py").write_bytes(content)
    write(tmp_path / "plain.py", "size = 3")
    assert check(".").startswith(f"{LISTING}0 findings in 2 files.")


def test_the_json(check, tmp_path):
    write(tmp_path / "model.py", PROGRAM)
    _, _, known, lost = check("--format", "json", "model.py")["shapes"]
    place = {"path": "model.py", "line": 4, "column": 7, "end_line": 4, "end_column": 8}
    shape = {"shape": "größe=3", "axes": [{"name": "größe", "size": 3}], "dtype": "int64"}
    assert known == {**place, "name": "z", **shape, "reached_with": ["größe=3"], "reason": None}
    assert (lost["shape"], lost["axes"], lost["reason"]) == (None, None, "`mystery.pool` is not followed")


def test_a_notebook_is_listed_by_cell(check, tmp_path):
    cells = [{"cell_type": "code", "source": text} for text in ("import torch", "%time x = torch.ones(2)")]
    write(tmp_path / "a.ipynb", json.dumps({"nbformat": 4, "cells": cells}))
    assert check("a.ipynb").startswith("a.ipynb:cell 2\n1  %time x = torch.ones(2)  # x: 2\n")
    (entry,) = check("--format", "json", "a.ipynb")["shapes"]
    assert (entry["path"], entry["cell"], entry["line"], entry["column"]) == ("a.ipynb", 2, 1, 6)


def test_a_module_has_the_sizes_of_the_script_that_imports_it(check, tmp_path):
    write(tmp_path / "model.py", "import torch\ndef double(x):\n    y = torch.cat([x, x], 1)")
    write(tmp_path / "train.py", "import torch, model\nmodel.double(torch.ones(4, 5))")
    assert "# y: 4 10\n" in check("model.py")


def test_the_options_set_the_sizes_and_the_findings_follow(check):
    output = check(str(ROOT / "examples/mistake.py"), "--args", "--filters 5", status=1)
    assert output.index("# pooled: batch=64 2*filters=10") < output.index("error: head (Linear) expects 5 features")


def test_with_fix_the_mended_file_is_listed(check, tmp_path):
    script = write(tmp_path / "train.py", (ROOT / "examples/mistake.py").read_text())
    assert "15          self.head = nn.Linear(2 * filters, classes)\n" in check("--fix", "train.py")
    assert python(script).stdout.startswith("loss: ")


def test_it_does_not_go_with_diff(check):
    assert "doesn't go with --shapes" in check("--diff", ".", status=2)
