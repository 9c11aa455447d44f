import json
import os
import shutil
import subprocess
import sys

from helpers import ROOT, python, write


def test_the_hook_runs_in_the_projects_own_environment(tmp_path):
    """The hook's repository holds no package here, so an environment of the hook's own could not be built."""
    hooks, project = tmp_path / "hooks", tmp_path / "project"
    write(project / "train.py", "import torch\ntorch.ones(2, 3) @ torch.ones(4)")
    cell = {"cell_type": "code", "source": "import torch\ntorch.ones(2, 3) @ torch.ones(4)"}
    write(project / "try.ipynb", json.dumps({"cells": [cell]}))
    hooks.mkdir()
    shutil.copy(ROOT / ".pre-commit-hooks.yaml", hooks)
    for folder in (hooks, project):
        for words in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m start"):
            subprocess.run(["git", *words.split()], cwd=folder, check=True, capture_output=True)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = python("-m", "pre_commit", "try-repo", hooks, "--all-files", cwd=project, check=False, PATH=path)
    assert (done.returncode, "train.py:2: error" in done.stdout) == (1, True), done.stdout + done.stderr
    assert "try.ipynb:cell 1:2: error" in done.stdout
