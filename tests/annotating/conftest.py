import ast
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers import write

HEADER = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n\n"


class Done(NamedTuple):
    status: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()


@pytest.fixture(scope="session")
def forker():
    start = [sys.executable, "-X", "utf8", Path(__file__).with_name("forking.py")]
    # After `set_num_threads`, autograd's threads would race to rebuild its pool in a fork, and may abort.
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(start, env=one_thread, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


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
def command(forker, tmp_path):
    def done(*words):
        with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as err:
            request = {
                "words": list(map(str, words)),
                "folder": str(tmp_path),
                "environment": dict(os.environ),
                "streams": [os.devnull, out.name, err.name],
            }
            print(json.dumps(request), file=forker.stdin, flush=True)
            status = int(forker.stdout.readline())
            return Done(status, out.read(), err.read().decode())

    return done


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
