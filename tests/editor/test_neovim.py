"""Real Neovim, set up with the manual's lines."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, python, write

pytestmark = pytest.mark.skipif(not shutil.which("nvim"), reason="needs nvim on the PATH")


def test_neovim_shows_a_finding_and_hints_and_applies_the_fix(tmp_path):
    (lines,) = re.findall(r"```lua\n(.*?)```", (ROOT / "docs/editor.md").read_text(encoding="utf-8"), re.DOTALL)
    source = (ROOT / "examples/mistake.py").read_text().replace("return self.head", "größe = '🙂'; return self.head")
    script = write(tmp_path / "train.py", source)
    homes = {f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("STATE", "CACHE", "DATA")}
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    driver = [Path(__file__).with_name("neovim.lua"), write(tmp_path / "init.lua", lines), script]
    done = subprocess.run(
        ["nvim", "--headless", "--clean", "-l", *driver],
        cwd=tmp_path,
        env=os.environ | homes | {"PATH": path},
        capture_output=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    shown = json.loads(done.stdout)
    assert shown["diagnostics"] == [["self.head(pooled)", "linear-size"]]
    assert "pooled: batch=64 2*filters=48" in shown["hints"]
    assert python(script).stdout.startswith("loss: ")
