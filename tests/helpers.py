"""Shared by the tests."""

import contextlib
import importlib.util
import itertools
import linecache
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import shapecontracts as sc
from shapecontracts.contracts.modes import state
from shapecontracts.mending.applying import with_edits

ROOT = Path(__file__).parent.parent
DEVICES = ["cpu", "meta", *["cuda"] * torch.cuda.is_available(), *["mps"] * torch.backends.mps.is_available()]
_serial = itertools.count()


def z(*shape, **options):
    return torch.zeros(shape, **options)


def refused(function, *args, **kwargs):
    """The finding with which a call is refused."""
    with pytest.raises(sc.ShapeError) as caught:
        function(*args, **kwargs)
    (finding,) = caught.value.findings
    return finding


@contextlib.contextmanager
def general_path_only():
    state.observers += 1
    try:
        yield
    finally:
        state.observers -= 1


def write(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
    return path


def apply(fix):
    """Make a fix's edits in its files."""
    assert fix.edits, fix
    for path, content in with_edits(fix.edits, lambda path: Path(path).read_bytes()).items():
        Path(path).write_bytes(content)
        linecache.cache.pop(path, None)
        # Python takes its bytecode for fresh if the file has kept its size and was last written in the same second.
        Path(importlib.util.cache_from_source(path)).unlink(missing_ok=True)


def load(folder, source):
    """Import source as a real module, so that it has a file and lines."""
    name = f"sample_{next(_serial)}"
    spec = importlib.util.spec_from_file_location(name, write(folder / f"{name}.py", source))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def python(*args, cwd=None, check=True, **env):
    done = subprocess.run(
        [sys.executable, *map(str, args)], cwd=cwd, env=os.environ | env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done
