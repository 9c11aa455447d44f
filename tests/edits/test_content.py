"""An edit changes its span, and no other byte."""

import ast
import codecs
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapecontracts import Edit
from shapecontracts.edits.content import NotApplicable, edited
from shapecontracts.edits.diffs import hunks, line_after, patch
from shapecontracts.edits.document import Document
from shapecontracts.edits.ledger import Ledger
from shapecontracts.edits.saving import save
from shapecontracts.edits.writing import Writer
from shapecontracts.findings.candidates import Candidate, SetArgument, Wrap
from shapecontracts.findings.sites import Site

ENCODINGS = {
    "utf-8": ("", b"", "aé߷→\U0001f600\u2028\x0c\x85 "),
    "bom": ("", codecs.BOM_UTF8, "aé→ "),
    "latin-1": ("# -*- coding: latin-1 -*-", b"", "aéßÿ\x85 "),
}


@st.composite
def files(draw):
    """A function that gives the file's bytes for any text of its one call."""
    name = draw(st.sampled_from(sorted(ENCODINGS)))
    first_line, mark, letters = ENCODINGS[name]
    ends = ["\n", "\r\n"] if first_line else ["\n", "\r\n", "\r"]  # importlib finds no coding line before a bare CR
    text, end = st.text(letters, max_size=6), draw(st.sampled_from(ends))
    indent, last_end = draw(st.sampled_from(["\t", "    "])), draw(st.sampled_from([end, ""]))
    above = [f"# {draw(text)}{draw(st.sampled_from(['', '  ']))}" for _ in range(draw(st.integers(0, 3)))]
    before, after = draw(text), draw(text)

    def content(call, imports=()):
        body = f"{indent}größe = '{before}'; y = {call}  # {after}"
        lines = [first_line, "import os", *imports, *above, "def f(x):", body, f"{indent}return y"]
        return mark + (end.join(lines) + last_end).encode("latin-1" if name == "latin-1" else "utf-8")

    return content


def written(content, change_for):
    document = Document("a.py", content)
    call = next(node for node in ast.walk(document.tree) if isinstance(node, ast.Call))
    way, *_ = Writer(lambda path: document, Ledger()).ways(Candidate("", (change_for(call),)))
    return edited(content, way.edits)


@given(files(), st.integers(1, 10**6))
def test_a_size_is_set_and_all_else_stays(content, size):
    after = written(content("g(7, é)"), lambda call: SetArgument(Site("a.py", call), "width", 0, size, 7))
    assert after == content(f"g({size}, é)")


@given(files())
def test_an_import_is_added_with_the_files_own_line_end(content):
    after = written(content("g(é, x)"), lambda call: Wrap(Site("a.py", call.args[1]), "$F.relu($x)"))
    assert after == content("g(é, F.relu(x))", ["import torch.nn.functional as F"])


@given(files())
def test_the_edits_of_a_fix_lead_from_one_version_to_the_other(content):
    before, after = content("g(é, x)"), content("h(é, x.T)", ["import torch"])
    changes = list(hunks(before, after))
    assert edited(before, [hunk.edit("a.py") for hunk in changes]) == after
    assert (line_after(changes, 2), line_after(changes, 4)) == (2, 5)


@pytest.mark.parametrize("name", ["a.py", "my modèls/a b.py"])
@pytest.mark.parametrize("before", [b"x = 1\r\ny = 2\r\n", b"\xef\xbb\xbfy = 2", b"# coding: latin-1\n'\xe9'; y = 2\n"])
def test_git_applies_the_patch(name, before, tmp_path):
    file, after = tmp_path / name, before.replace(b"2", b"3")
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(before)
    subprocess.run(["git", "apply"], input=patch(name, before, after), cwd=tmp_path, check=True)
    assert file.read_bytes() == after


def test_an_edit_that_cannot_be_made_says_why():
    with pytest.raises(NotApplicable, match="lacks a letter"):
        edited(b"# coding: latin-1\nx = 1\n", [Edit("a.py", 2, 4, 2, 5, "'→'")])
    with pytest.raises(NotApplicable, match="overlap"):
        edited(b"x = 123\n", [Edit("a.py", 1, 4, 1, 7, "1"), Edit("a.py", 1, 5, 1, 6, "2")])


@pytest.fixture
def two_files(tmp_path):
    paths = [tmp_path / "a.py", tmp_path / "b.py"]
    for path in paths:
        path.write_bytes(b"old")
    return paths


def save_all(paths):
    save(dict.fromkeys(map(str, paths), b"new"), dict.fromkeys(map(str, paths), b"old"))


def test_saving_keeps_the_mode_and_a_link(two_files, tmp_path):
    script, target = two_files
    script.chmod(0o750)
    (link := tmp_path / "link.py").symlink_to(target)
    save_all([script, link])
    assert (script.read_bytes(), script.stat().st_mode & 0o777) == (b"new", 0o750)
    assert (link.is_symlink(), target.read_bytes()) == (True, b"new")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(lambda path: path.chmod(0o444), "b.py is read-only"), (lambda path: path.write_bytes(b"own"), "has changed")],
)
def test_one_file_that_must_not_be_written_stops_them_all(two_files, tmp_path, spoil, reason):
    spoil(two_files[1])
    before = [path.read_bytes() for path in two_files]
    with pytest.raises(NotApplicable, match=reason):
        save_all(two_files)
    assert [path.read_bytes() for path in two_files] == before
    assert sorted(os.listdir(tmp_path)) == ["a.py", "b.py"]


def test_an_installed_package_is_not_written(tmp_path):
    (file := tmp_path / "site-packages/lib/a.py").parent.mkdir(parents=True)
    file.write_bytes(b"old")
    with pytest.raises(NotApplicable, match="installed package"):
        save_all([file])
