"""`check` on notebook files."""

import json
import subprocess

import pytest
from helpers import ROOT, python, write
from hypothesis import given
from hypothesis import strategies as st

from shapecontracts import Edit
from shapecontracts.cli import main
from shapecontracts.edits.content import edited_text
from shapecontracts.edits.notebook import edited_notebook, read_cells
from shapecontracts.findings.finding import Span
from shapecontracts.static import checker
from shapecontracts.static.workspace import Workspace

IMPORTS = "import torch\nfrom torch import nn"
BUG = "torch.ones(2, 3) @ torch.ones(4, 5)"
LAYER = [IMPORTS, "# größe 😀 </b>\nmodel = nn.Linear(20, 2)", "model(torch.ones(8, 30))"]


def notebook(*cells, as_lines=True, metadata=None):
    """The first cell is Markdown, so the given ones count from 2."""
    entries = [{"cell_type": "markdown", "metadata": {}, "source": BUG}]
    for cell in cells:
        source, own = (cell, {}) if isinstance(cell, str) else cell
        outputs = [{"output_type": "stream", "name": "stdout", "text": "é 1.0", "source": "20"}]
        source = source.splitlines(keepends=True) if as_lines else source
        entries.append({"cell_type": "code", "metadata": own, "outputs": outputs, "source": source})
    return {"cells": entries, "metadata": metadata or {}, "nbformat": 4, "nbformat_minor": 5}


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(content, *words):
        content = content if isinstance(content, bytes) else json.dumps(content, indent=1).encode()
        (tmp_path / "a.ipynb").write_bytes(content)
        return main(["check", *(words or ["."])]), *capsys.readouterr()

    return run


@pytest.fixture
def places(check):
    def run(*cells):
        findings = json.loads(check(notebook(IMPORTS, *cells), "--format=json", ".")[1])["findings"]
        return [(own["cell"], own["line"], own["rule"]) for own in findings]

    return run


def test_it_reports_by_cell(check):
    status, output, _ = check(notebook(*LAYER))
    assert (status, output.splitlines()[0].partition(" Linear")[0]) == (1, "a.ipynb:cell 4:1: error:")
    assert "a.ipynb:cell 3:2: note: Linear is built here" in output
    report = json.loads(check(notebook(*LAYER), "--format=json", "a.ipynb")[1])
    (finding,) = report["findings"]
    (edit,) = finding["fixes"][0]["edits"]
    assert [finding[key] for key in ("path", "cell", "line", "end_line")] == ["a.ipynb", 4, 1, 1]
    assert finding["notes"] == [{"path": "a.ipynb", "cell": 3, "line": 2, "message": "Linear is built here"}]
    assert edit == {
        "path": "a.ipynb",
        "cell": 3,
        "line": 2,
        "column": 18,
        "end_line": 2,
        "end_column": 20,
        "text": "30",
    }
    assert [report["scripts"][0][key] for key in ("path", "lost_in_cell", "lost_at_line")] == ["a.ipynb", 4, 1]


@pytest.mark.parametrize(
    "before",
    [
        "%matplotlib inline",
        "!echo don't ( \\\n  stop",
        "files = !ls -l",
        "a, b = %sx ls",
        "torch.ones?\n?torch.ones\ntorch.*ones*??",
        "if torch:\n    !ls\nelse:\n    %pwd",
        "import asyncio\nawait asyncio.sleep(0)",
        "!ls\nrest = (7\n    % 4\n    != 3)",
        '!ls\ntext = """\n%s\n!\n"""',
        "%%time",
        "\n%%capture out\n%%time",
        "%%timeit -n 3",
        "# coding: hex",
    ],
)
def test_the_code_after_a_magic_is_checked(before, places):
    assert places(f"{before}\n{BUG}") == [(3, before.count("\n") + 2, "matmul-size")]


@pytest.mark.parametrize(
    "cell", [f"%time {BUG}", f"y = %time {BUG}", f"%timeit -n 10 -r3 -q {BUG}", f"  {BUG}\n  pass"]
)
def test_code_that_only_ipython_takes(cell, places):
    assert places(cell) == [(3, 1, "matmul-size")]


@pytest.mark.parametrize(
    "cell",
    [
        f"%%bash\n{BUG} (",
        f"%%writefile model.py\n{BUG}",
        "pip install torch",
        "",
        f"{BUG}  # shapecontracts: ignore",
        f"%time {BUG}  # shapecontracts: ignore[matmul-size]",
        (BUG, {"tags": ["raises-exception"]}),
        ("SELECT *", {"vscode": {"languageId": "sql"}}),
    ],
)
def test_what_is_no_finding(cell, places):
    assert places(cell, BUG) == [(4, 1, "matmul-size")]


@pytest.mark.parametrize(
    "cell",
    [
        "%run setup.py",
        "%store -r x",
        "x = %pwd",
        "%%R -o x\nx <- 1",
        "%%timeit\nx = torch.ones(9)",
        "%time with torch.no_grad(): x = torch.ones(2, 4)",
        "%prun for _ in range(1): x = torch.ones(2, 4)",
        "%time x = torch.ones(2, \\\n    4)",
        "time x = torch.ones(2, 4)",
        "%time %run setup.py",
        "def grow(tensor):\n    tensor.resize_(2, 4)\n%time if True: grow(x)",
        "%memit x = torch.ones(2, 4)",
        "%%memit\nx = torch.ones(2, 4)",
        "best = %timeit -o x.resize_(2, 4)",
        "def grow():\n    global x\n    x = torch.ones(2, 4)\n%time if True: grow()",
        "y = torch.ones(2, 3)\n%time if True: y = torch.ones(2, 4)\nx = y",
        "get_ipython().run_line_magic('run', 'setup.py')  # é\nx @ torch.ones(4, 5)",
        "get_ipython().run_cell_magic('time', '', 'x = torch.ones(2, 4)')",
        "get_ipython().user_ns['x'] = torch.ones(2, 4)",
        ("x.resize_(2, 4)", {"tags": ["skip-execution"]}),
    ],
)
def test_a_variable_that_a_magic_may_set_is_unknown(cell, places):
    assert places("x = torch.ones(2, 3)", cell, "x @ torch.ones(4, 5)") == []


def test_the_last_output_is_unknown(places):
    assert places("_ = torch.ones(2, 3)", "torch.ones(2, 4)", "_ @ torch.ones(4, 5)") == []


@pytest.mark.parametrize("cell", ["%run setup.py", ("def make(): ...", {"tags": ["skip-execution"]})])
def test_a_function_that_may_be_defined_anew_is_unknown(cell, places):
    assert places("def make():\n    return torch.ones(2, 3)", cell, "make() @ torch.ones(4, 5)") == []


@pytest.mark.parametrize("cell", ["%time for _ in range(2): model(x)", "get_ipython().run_line_magic('pwd', '')"])
def test_what_is_passed_over_leaves_the_rest_known(cell, places):
    assert places(LAYER[1], cell, LAYER[2]) == [(5, 1, "linear-size")]


@pytest.mark.parametrize("imports", ["from net import model", "from net import *", "import net\nmodel = net.model"])
def test_a_module_that_a_cell_writes_is_not_read_from_disk(imports, check, tmp_path):
    stale = f"{IMPORTS}\nmodel = nn.Linear(20, 2)\n"
    module = write(tmp_path / "net.py", stale)
    for target, status in (("other.py", 1), ("./net.py", 0)):
        cells = IMPORTS, f"%%writefile {target}\n{stale.replace('20', '30')}", imports, LAYER[2]
        assert check(notebook(*cells), "a.ipynb")[0] == status
    assert (check(notebook(*cells), "--fix", "a.ipynb")[0], module.read_text()) == (0, stale)


@pytest.mark.parametrize(("first", "next_"), [(">>> ", "... "), ("In [1]: ", "   ...: ")])
def test_a_cell_with_prompts_is_checked_and_mended(first, next_, check, tmp_path):
    cell = f"{first}if True:\n{next_}    model = nn.Linear(20, 2)\n{first}{LAYER[2]}"
    assert check(notebook(IMPORTS, cell), "--fix", ".")[0] == 0
    assert read_cells((tmp_path / "a.ipynb").read_bytes())[-1].source == cell.replace("20", "30")


def test_showing_a_model_leaves_it_known(places):
    assert places(LAYER[1], "display(model)\n!echo {model}", LAYER[2]) == [(5, 1, "linear-size")]


def test_a_cell_with_a_syntax_error_is_a_note_and_the_rest_is_checked(check, places):
    cells = "x = torch.ones(2, 3)", "x = x.T\ny = (", "x @ torch.ones(2, 5)"
    assert places(*cells, BUG) == [(6, 1, "matmul-size"), (4, 2, "unreadable")]
    status, output, _ = check(notebook(IMPORTS, *cells))
    assert (status, "cell 4:2: note: this cell is not checked: '(' was never closed" in output) == (0, True)


def test_another_language_is_a_note(check):
    status, output, _ = check(notebook("x <- c(1, 2", metadata={"kernelspec": {"language": "R"}}), "a.ipynb")
    assert (status, output.count("note:"), "its language is R" in output) == (0, 1, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b'{\n"cells": [{"source": "x', "2: error: this notebook cannot be checked: it is not valid JSON (Unterm"),
        (b'{\n<<<<<<< HEAD\n"cells": []', "merge conflict"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b"[]", 'no list of "cells"'),
        (b'{"nbformat": 3, "worksheets": []}', "old format 3"),
        (b'{"cells": [7]}', 'cell 1 has no "cell_type"'),
        (b'{"cells": [{"cell_type": "code", "source": [1]}]}', '"source" of cell 1 is not text'),
    ],
)
def test_a_broken_file_is_named_and_only_fails_if_asked_for(content, cause, check):
    status, output, _ = check(content, "--fix", "a.ipynb")
    assert (status, cause in output) == (1, True), output
    status, output, _ = check(content)
    assert (status, "note: this notebook cannot be checked" in output) == (0, True)


def test_checkpoints_are_skipped(check, tmp_path):
    write(tmp_path / ".ipynb_checkpoints/a-checkpoint.ipynb", json.dumps(notebook(*LAYER)))
    assert check(notebook(IMPORTS))[0] == 0


@pytest.mark.parametrize("as_lines", [True, False])
@pytest.mark.parametrize(
    "save",
    [
        lambda own: json.dumps(own, indent=1, ensure_ascii=False) + "\n",
        lambda own: "\ufeff" + json.dumps(own, indent="\t").replace("\n", "\r\n"),
        lambda own: json.dumps(own, separators=(",", ":")).replace("<", "\\u003C").replace("/", "\\/"),
        lambda own: json.dumps(own, indent=2).replace("\\n", "\\r\\n"),
    ],
    ids=["jupyter", "windows", "colab", "crlf-in-cells"],
)
def test_a_fix_changes_no_other_byte(save, as_lines, check, tmp_path):
    before = save(notebook(*LAYER, as_lines=as_lines)).encode()
    status, output, _ = check(before, "--fix", ".")
    assert (status, output.splitlines()[0]) == (0, "a.ipynb:cell 3:2: fixed: nn.Linear(30, 2)  [linear-size]")
    assert (tmp_path / "a.ipynb").read_bytes() == before.replace(b"Linear(20, 2)", b"Linear(30, 2)")


@pytest.mark.parametrize(
    ("broken", "mended"),
    [
        (
            [IMPORTS, "%time model = nn.Linear(20, 2)", LAYER[2], "%%time\nnn.Linear(5, 2)(torch.ones(8, 6))"],
            [IMPORTS, "%time model = nn.Linear(30, 2)", LAYER[2], "%%time\nnn.Linear(6, 2)(torch.ones(8, 6))"],
        ),
        (
            [IMPORTS, "x = torch.ones(1, 3, 8, 8)\nx = x.squeeze()", "nn.BatchNorm2d(3)(x)"],
            [IMPORTS, "x = torch.ones(1, 3, 8, 8)", "nn.BatchNorm2d(3)(x)"],
        ),
        (
            [
                "%pwd\nfrom torch import ones\nfrom torch.nn import Conv2d, Linear, Sequential",
                "Sequential(\n    Conv2d(3, 4, 3),\n    Linear(144, 2),\n)(ones(2, 3, 8, 8))",
            ],
            [
                "%pwd\nfrom torch import ones\nfrom torch.nn import Conv2d, Linear, Sequential\nfrom torch import nn",
                "Sequential(\n    Conv2d(3, 4, 3),\n    nn.Flatten(),\n    Linear(144, 2),\n)(ones(2, 3, 8, 8))",
            ],
        ),
    ],
    ids=["magics", "last-line-goes", "lines-come"],
)
def test_fixes_within_cells(broken, mended, check, tmp_path):
    status, output, _ = check(notebook(*broken), "--fix", ".")
    assert (tmp_path / "a.ipynb").read_text() == json.dumps(notebook(*mended), indent=1), output
    assert (status, "to 1 file." in output, "0;" in output) == (0, True, False)


def test_a_fix_in_a_module_that_the_notebook_imports(check, tmp_path):
    module = write(tmp_path / "net.py", f"{IMPORTS}\nmodel = nn.Linear(20, 2)\n")
    assert check(notebook("import torch\nfrom net import model", LAYER[2]), "--fix", "a.ipynb")[0] == 0
    assert "nn.Linear(30, 2)" in module.read_text()


def test_a_diff_applies_and_names_its_cell(check, tmp_path):
    status, patch, told = check(notebook(*LAYER), "--diff", ".")
    assert (status, told.splitlines()[0]) == (1, "a.ipynb:cell 3:2: would fix: nn.Linear(30, 2)  [linear-size]")
    subprocess.run(["git", "apply"], input=patch.encode(), check=True)
    assert main(["check", "."]) == 0


@given(st.text('a \n"\\é😀', min_size=1, max_size=12), st.text('b\n"é', max_size=4), st.booleans(), st.data())
def test_any_edit_does_to_a_cell_what_it_does_to_its_text(source, new, as_lines, data):
    lines = source.split("\n")
    positions = [(line, column) for line, text in enumerate(lines, 1) for column in range(len(text) + 1)]
    start, end = sorted(data.draw(st.tuples(*[st.sampled_from(positions)] * 2)))
    edit = Edit("a.ipynb:cell 2", *start, *end, new)
    content = json.dumps(notebook(source, source, as_lines=as_lines), ensure_ascii=data.draw(st.booleans())).encode()
    after = [cell.source for cell in read_cells(edited_notebook(content, [edit]))]
    assert after == [edited_text(source, [edit]), source]


def test_the_cache_outlasts_new_outputs(check, monkeypatch):
    first = check(notebook(*LAYER))
    with monkeypatch.context() as patched:
        patched.delattr(checker, "check_source")
        assert check(notebook(*LAYER, metadata={"saved": "again"})) == first
    assert check(notebook(*LAYER[:2]))[0] == 0


def test_an_editor_gets_the_shapes_of_unsaved_cells(tmp_path):
    workspace, path = Workspace(str(tmp_path)), str(tmp_path / "new.ipynb")
    workspace.set_text(path, json.dumps(notebook(IMPORTS, "%time x = torch.ones(2, 3)")).encode())
    assert workspace.check(path, with_shapes=True).shapes[Span(f"{path}:cell 3", 1, 6, 1, 7)].shape.words == ("2", "3")


def test_the_example_is_checked_without_ipython():
    script = "import sys; sys.modules['IPython'] = None; from shapecontracts.cli import main; main(sys.argv[1:])"
    assert "cell 9:3: warning" in python("-c", script, "check", ROOT / "examples/notebook.ipynb").stdout
