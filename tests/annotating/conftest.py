import ast
import importlib
import os
import sys
import tempfile
from typing import NamedTuple

import pytest
import torch
from helpers import write

from shapecontracts.cli import main

HEADER = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n\n"


class Done(NamedTuple):
    status: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()


@pytest.fixture(scope="session", autouse=True)
def imported_once():
    """And not in each forked command."""
    for name in ("torch._dynamo", "shapecontracts.cli.annotate", "shapecontracts.static.checker"):
        importlib.import_module(name)


def forked(folder, *words):
    """The command in a process of its own, as it takes over `__main__` and installs an audit hook."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        if (child := os.fork()) == 0:
            status = 70
            try:
                os.dup2(out.fileno(), 1)
                os.dup2(err.fileno(), 2)
                sys.stdout, sys.stderr = (open(number, "w", encoding="utf-8") for number in (1, 2))  # noqa: SIM115
                os.chdir(folder)
                torch.manual_seed(0)
                status = main(list(map(str, words)))
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        out.seek(0)
        err.seek(0)
        return Done(status, out.read(), err.read().decode())


def signatures_in(source):
    """The annotations of each function that has any, as in `x: Float[batch d] -> Float[batch]`."""

    def short(annotation):
        return ast.unparse(annotation).replace("torch.Tensor", "Tensor").replace("[Tensor, '", "[").replace("']", "]")

    def walk(scope, prefix):
        for node in ast.iter_child_nodes(scope):
            is_named = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            if is_named and not isinstance(node, ast.ClassDef):
                parameters = [own for own in ast.walk(node.args) if isinstance(own, ast.arg) and own.annotation]
                text = ", ".join(f"{own.arg}: {short(own.annotation)}" for own in parameters)
                if text := f"{text} -> {short(node.returns)}".lstrip() if node.returns else text:
                    yield prefix + node.name, text
            yield from walk(node, f"{prefix}{node.name}." if is_named else prefix)

    return dict(walk(ast.parse(source), ""))


class Annotated(NamedTuple):
    source: str
    signatures: dict[str, str]
    said: str
    status: int


@pytest.fixture
def command(tmp_path):
    return lambda *words: forked(tmp_path, *words)


@pytest.fixture
def signatures():
    return signatures_in


@pytest.fixture
def annotate(tmp_path, command):
    """Annotates a program. If that ran to its end, it must then pass `run`."""

    def annotated(source, *options, header=HEADER):
        script = write(tmp_path / "train.py", source)
        script.write_text(header + script.read_text(encoding="utf-8"), encoding="utf-8")
        done = command("annotate", *options, "train.py")
        assert done.status != 70, done.err
        if done.status == 0 and "--steps" not in options:
            again = command("run", "train.py")
            assert again.status == 0, again.err + script.read_text(encoding="utf-8")
        text = script.read_text(encoding="utf-8")
        return Annotated(text, signatures_in(text), done.err, done.status)

    return annotated
