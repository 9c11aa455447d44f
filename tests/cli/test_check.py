import codecs
import json

import pytest
from helpers import write

from shapecontracts.cli import main

PROGRAM = """import torch
from jaxtyping import Float
def größe(x: Float[torch.Tensor, "n länge"]) -> Float[torch.Tensor, "n"]:
    return x.sum(0)
def partly(x: Float[torch.Tensor, "n"], f):
    return f(x + 1)
def not_at_all(x):
    return torch.relu(x)
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        PROGRAM.encode(),
        codecs.BOM_UTF8 + PROGRAM.replace("\n", "\r\n").encode(),
        PROGRAM.replace("import torch", "# coding: latin-1\nimport torch; ", 1).replace("; \n", "; ").encode("latin-1"),
    ],
)
def test_text_output_in_any_encoding(content, tmp_path, capsys):
    (tmp_path / "model.py").write_bytes(content)
    write(tmp_path / ".venv/other.py", PROGRAM)
    assert main(["check", "-v", "."]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("model.py:4: error: größe: axis 0 (n) of result is länge")
    assert lines[1] == "    return x.sum(0)"
    assert "model.py:6: partly is followed partly: no call that we could follow gives `f`" in lines
    assert lines[-1] == "1 finding in 1 file. Followed 2 functions with shape hints (2 partly)."


def test_json_and_a_file_that_does_not_parse(tmp_path, capsys):
    write(tmp_path / "a.py", PROGRAM)
    write(tmp_path / "b.py", "def f(:")
    assert main(["check", "--format", "json", "a.py", "b.py"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert [(f["path"], f["line"], f["rule"]) for f in report["findings"]] == [
        ("a.py", 4, "contract-shape"),
        ("b.py", 1, "unreadable"),
    ]
    assert report["followed"] == {"fully": 0, "partly": 2, "not at all": 1}


def test_exit_statuses(tmp_path, capsys):
    write(tmp_path / "fine.py", PROGRAM.replace("sum(0)", "sum(1)"))
    assert (main(["check", "fine.py"]), main(["check", "absent.py"])) == (0, 2)
    write(tmp_path / "pyproject.toml", '[tool.shapecontracts]\nstubs = ["absent"]')
    assert main(["check", "fine.py"]) == 2
    assert "stubs folder 'absent' does not exist" in capsys.readouterr().err
