"""Each fixture holds the checker against a real run of the same program."""

import linecache
import re
import runpy
import sys
import textwrap
import traceback
import warnings

import pytest
import torch
from cases import HEADER
from helpers import apply, write

from shapecontracts.mending import mend
from shapecontracts.static.workspace import Workspace

IMPORTS = HEADER + "from torch import Tensor\nfrom jaxtyping import *\nimport shapecontracts as sc\n"


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Checks a program, which by default gets the usual imports."""
    monkeypatch.chdir(tmp_path)

    def run(source, imports=IMPORTS, name="program.py", arguments=None, with_shapes=False):
        path = write(tmp_path / name, imports + textwrap.dedent(source))
        return Workspace(str(tmp_path), arguments=arguments, mend=mend).check(str(path), with_shapes)

    return run


@pytest.fixture
def really_run(tmp_path, monkeypatch):
    """Runs the program that was last checked, and gives its globals."""

    def run(arguments=None):
        monkeypatch.setattr(sys, "argv", ["program.py", *(arguments or ())])
        monkeypatch.syspath_prepend(tmp_path)
        torch.manual_seed(0)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return runpy.run_path(str(tmp_path / "program.py"), run_name="__main__")
        finally:
            for file in tmp_path.glob("*.py"):
                sys.modules.pop(file.stem, None)

    return run


@pytest.fixture
def is_quiet(check, really_run):
    """The program runs, and has no finding."""

    def run(source, arguments=None):
        report = check(source, arguments=arguments)
        really_run(arguments)
        assert report.findings == [], "\n".join(map(str, report.findings))
        return report

    return run


@pytest.fixture
def finds(check, really_run, is_quiet, tmp_path):
    """With `old`, the program fails and the line that ends in `# rule` gets that finding. With `new`, all is well."""

    def run(source, old, new, arguments=None):
        assert source.count(old) == 1
        errors = [finding for finding in check(source, arguments=arguments).findings if finding.severity == "error"]
        lines = enumerate(linecache.getlines(str(tmp_path / "program.py")), 1)
        (marked,) = [(number, rule[1]) for number, line in lines if (rule := re.search(r"# ([\w-]+)$", line))]
        assert [(finding.line, finding.rule) for finding in errors] == [marked], "\n".join(map(str, errors))
        with pytest.raises((RuntimeError, ValueError, IndexError, AssertionError)) as caught:
            really_run(arguments)
        frames = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == errors[0].path]
        assert {frame.lineno for frame in frames} & {marked[0], *(note.line for note in errors[0].notes)}
        for fix in (fix for fix in errors[0].fixes if fix.is_sure):
            apply(fix)
            really_run(arguments)
        is_quiet(source.replace(old, new), arguments)
        return errors[0]

    return run


@pytest.fixture
def knows(check, really_run):
    """After the set-up, the checker knows the shape and dtype of each expression. In `partly`, it is never wrong."""

    def run(setup, exactly=(), partly=()):
        expressions = [*exactly, *partly]
        lines = [f"value{index} = reveal_shape(torch.as_tensor({text}))" for index, text in enumerate(expressions)]
        source = "\n".join([textwrap.dedent(setup).strip(), "from shapecontracts import reveal_shape", *lines])
        report, real = check(source, with_shapes=True), really_run()
        assert {finding.rule for finding in report.findings} <= {"reveal"}, "\n".join(map(str, report.findings))
        first = (IMPORTS + source).count("\n") + 2 - len(lines)
        spots = {span.line - first: spot for span, spot in report.shapes.items() if span.column == 0}
        revealed = {finding.line - first: finding.message.split('"')[1:2] for finding in report.findings}
        known = {
            index: (tuple(text[0].split()), spots[index].shapes[0].dtype) for index, text in revealed.items() if text
        }
        for index in known:  # nor is its hint
            sizes = zip(spots[index].shapes[0].axes[::-1], real[f"value{index}"].shape[::-1], strict=False)
            assert all(axis.size in (None, size) for axis, size in sizes), expressions[index]
        said, truth = {}, {}
        for index, text in enumerate(expressions):
            value = real[f"value{index}"]
            truth[text] = tuple(map(str, value.shape)), str(value.dtype).removeprefix("torch.")
            said[text] = known.get(index, "unknown")
            if text in partly and index in known and len(said[text][0]) == value.dim():
                axes = zip(said[text][0], truth[text][0], strict=True)
                said[text] = (
                    tuple(word if word.isdigit() else size for word, size in axes),
                    said[text][1] or truth[text][1],
                )
        assert said == truth

    return run
