"""`--fix` and `--diff`."""

import json
import subprocess
from pathlib import Path

import pytest
from cases import DATA, HEADER
from helpers import python, write

from shapecontracts.cli import main

ONE_BUG = HEADER + "print('started')\nhead = nn.Linear(8, 2)\nhead(torch.randn(5, 6))\n"
TWO_BUGS = ONE_BUG + "F.cross_entropy(torch.randn(4, 3), torch.ones(4))\n"
MENDED = TWO_BUGS.replace("(8, 2)", "(6, 2)").replace("ones(4)", "ones(4).long()")


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write(tmp_path / "train.py", TWO_BUGS)


def run(*words):
    return python("-m", "shapecontracts", "run", *words, check=False)


def test_check_goes_on_until_no_sure_fix_is_left(script, capsys):
    assert main(["check", "--fix", "train.py"]) == 0
    assert script.read_text() == MENDED
    assert capsys.readouterr().out.splitlines()[:3] == [
        "train.py:5: fixed: nn.Linear(6, 2)  [linear-size]",
        "      - head = nn.Linear(8, 2)",
        "      + head = nn.Linear(6, 2)",
    ]
    python(script)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"# coding: latin-1\n{text}".replace("head =", "größe = head =").encode("latin-1"),
    ],
    ids=["crlf and bom", "latin-1"],
)
def test_the_patch_and_the_edit_are_the_same_bytes(script, saved, capfdbinary):
    script.write_bytes(saved(TWO_BUGS))
    assert main(["check", "--diff", "train.py"]) == 1
    assert script.read_bytes() == saved(TWO_BUGS)
    subprocess.run(["git", "apply"], input=capfdbinary.readouterr().out, check=True)
    assert script.read_bytes() == saved(MENDED)
    script.write_bytes(saved(TWO_BUGS))
    script.chmod(0o751)
    assert main(["check", "--fix", "train.py"]) == 0
    assert (script.read_bytes(), script.stat().st_mode & 0o777) == (saved(MENDED), 0o751)


def test_the_json_has_the_edits(script, capsys):
    for _ in ("fresh", "cached"):
        main(["check", "--format", "json", "train.py"])
        (fix,) = json.loads(capsys.readouterr().out)["findings"][0]["fixes"]
        edit = {"path": "train.py", "line": 5, "column": 17, "end_line": 5, "end_column": 18, "text": "6"}
        assert (fix["title"], fix["is_sure"], fix["edits"]) == ("nn.Linear(6, 2)", True, [edit])
    assert main(["check", "--format", "json", "--fix", "train.py"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert ([finding["rule"] for finding in report["fixed"]], report["findings"]) == (["linear-size", "dtype"], [])


def test_a_read_only_file_is_left(script, capsys):
    script.chmod(0o444)
    assert main(["check", "--fix", "train.py"]) == 1
    assert (script.read_text(), capsys.readouterr().err) == (
        TWO_BUGS,
        "A fix was not applied: train.py is read-only.\n",
    )


def test_an_ignored_finding_is_not_fixed(script):
    write(script, source := ONE_BUG.replace("6))", "6))  # shapecontracts: ignore[linear-size]"))
    assert main(["check", "--fix", "train.py"]) == 0
    assert run("--fix", "train.py").returncode == 1
    assert script.read_text() == source


def test_a_fix_that_would_break_another_script_is_not_applied(tmp_path, capsys):
    model = write(tmp_path / "model.py", source := HEADER + "def make():\n    return nn.Linear(8, 2)\n")
    for name, width in (("train", 6), ("serve", 8)):
        write(tmp_path / f"{name}.py", f"import torch, model\nmodel.make()(torch.randn(5, {width}))\n")
    assert main(["check", "--fix", "."]) == 1
    assert model.read_text() == source
    assert "nn.Linear(6, 2) would break serve.py" in capsys.readouterr().err


def test_run_edits_and_does_not_start_again(script):
    done = run("--fix", "train.py")
    assert (done.returncode, done.stdout, script.read_text()) == (1, "started\n", MENDED)
    assert done.stderr.endswith("Applied 1 fix to 1 file.\nRun the program again to go on.\n")


def test_run_mends_several_warnings_and_each_cause_once(script):
    source = HEADER + (
        "import os; os.chdir('..')\n"
        "guess, y = nn.Linear(3, 1)(torch.randn(8, 3)), torch.randn(8)\n"
        "(guess - y).mean()\n"
        "torch.rand(8, 9, 3).view(3, 8, 9)\n"
    )
    write(script, source)
    subprocess.run(["git", "apply"], input=run("--diff", "train.py").stdout.encode(), check=True)
    assert script.read_text() == source.replace("(guess -", "(guess.squeeze(1) -").replace(
        "view(3, 8, 9)", "permute(2, 0, 1)"
    )
    assert run("train.py").returncode == 0


def test_runs_patch_is_alone_on_standard_output(script):
    done = run("--diff", "train.py")
    assert script.read_text() == TWO_BUGS
    subprocess.run(["git", "apply"], input=done.stdout.encode(), check=True)
    assert script.read_text() == MENDED


def test_a_file_that_changes_during_the_run_is_left(script):
    source = ONE_BUG.replace("print('started')", "open(__file__, 'a').write('# later')")
    write(script, source)
    done = run("--fix", "train.py")
    assert script.read_text() == source + "# later"
    assert done.stderr.endswith("Nothing was edited: train.py has changed since it was read.\n")


def test_the_traceback_has_none_of_our_frames(script):
    hinted = "from jaxtyping import Float\ndef step(x: Float[torch.Tensor, 'n 6']):\n    return nn.Linear(8, 2)(x)\n"
    write(script, HEADER + hinted + "step(torch.randn(5, 6))\n")
    said = run("train.py").stderr
    assert ("in step" in said, "_sc_" in said, "shapecontracts" in said) == (True, False, False)


@pytest.mark.parametrize(
    "name", ["activity_encoder", "feature_pyramid", "hyper_layer", "ppo_policy_loss", "small_unet"]
)
def test_check_mends_a_reported_bug(name, script):
    script.write_text(Path(DATA, "bugs", name, "broken.py").read_text())
    assert main(["check", "--fix", "train.py"]) == 0
    python(script)
