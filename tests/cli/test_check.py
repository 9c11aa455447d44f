import codecs
import json

import pytest
from helpers import python, write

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


SCRIPT = """
    import argparse, h5py, torch
    from torch.utils.data import DataLoader
    parser = argparse.ArgumentParser()
    parser.add_argument("--wide", action="store_true")
    class Net(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.fc1, self.fc2 = torch.nn.Linear(4, width), torch.nn.Linear(8, 2)
        def forward(self, x):
            return self.fc2(self.fc1(x))
    model, loader = Net(16 if parser.parse_args().wide else 8), DataLoader(h5py.File("rows.h5"), 32)
    for x in loader:
        model(x)
"""


def test_the_summary_and_the_root_cause(tmp_path, capsys):
    write(tmp_path / "train.py", SCRIPT)
    assert main(["check", "."]) == 0
    summary = "0 findings in 1 file. Followed 1 script (1 partly), 1 forward method (1 fully)."
    assert capsys.readouterr().out == f"{summary} -v says why.\n"
    main(["check", "-v", "."])
    cause, hint, last = capsys.readouterr().out.splitlines()
    assert cause == (
        "train.py:11: train.py is followed partly: the batches of `loader` are unknown, as `h5py.File` is not followed"
    )
    assert (hint.startswith("    hint: a shape hint"), last) == (True, summary)


def test_the_summary_says_when_nothing_was_checked(tmp_path, capsys):
    write(tmp_path / "a.py", "import torch\nclass Config:\n    def __init__(self):\n        self.dtype = torch.half")
    main(["check", "."])
    assert capsys.readouterr().out.startswith("0 findings in 1 file. Nothing was checked")


def test_a_main_that_is_not_followed_is_named(tmp_path, capsys):
    write(
        tmp_path / "a.py", "import hydra, torch\n@hydra.main()\ndef main(cfg): ...\nif __name__ == '__main__': main()"
    )
    main(["check", "-v", "."])
    assert "a.py:4: a.py is followed not at all: `hydra.main` is not followed" in capsys.readouterr().out


def test_a_scripts_own_arguments(tmp_path, capsys):
    write(tmp_path / "train.py", SCRIPT)
    assert (main(["check", "--args", "--wide", "train.py"]), main(["check", "train.py", "--args", "'"])) == (1, 2)
    assert "--args cannot be split into words" in capsys.readouterr().err


def test_torch_does_not_complain_of_a_missing_numpy(tmp_path):
    write(tmp_path / "model.py", PROGRAM)
    script = "import sys; sys.modules['numpy'] = None; from shapecontracts.cli import main; main(['check', '.'])"
    done = python("-c", script, cwd=tmp_path)
    assert "1 finding" in done.stdout and done.stderr == ""
