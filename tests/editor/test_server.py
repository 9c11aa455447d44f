"""The language server, driven over its protocol."""

import json
import os
import subprocess
import sys
import textwrap

import pytest
from cases import DATA
from editing import CAPABILITIES, EVERYTHING, Editor
from helpers import python, write

from shapecontracts.cli import main

pytestmark = pytest.mark.xdist_group("server")

MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, hidden=32):
        super().__init__()
        self.conv = nn.Conv2d(3, hidden, 3, padding=1)
        self.head = nn.Linear(hidden, 10)

    def forward(self, x):
        maps = self.conv(x)
        pooled = maps.mean((2, 3))
        return self.head(pooled)
"""
SCRIPT = f"{MODEL}\n\nimages = torch.randn(8, 3, 16, 12)\nlogits = Net()(images)\n"
BROKEN = SCRIPT.replace("nn.Linear(hidden, 10)", "nn.Linear(64, 10)")
MAPS = "maps«: batch=8 hidden=32 height=16 width=12» = self.conv(x)"
# Each model is followed on its own, and no two are alike.
SLOW = "import torch\nfrom torch import nn\n" + "".join(
    f"""
class Net{number}(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*[nn.Linear({number} + n, {number} + n + 1) for n in range(1, 60)])
    def forward(self, x):
        y = self.layers(x)
"""
    for number in range(0, 20000, 60)
)


@pytest.fixture(scope="module")
def shared_editor(tmp_path_factory):
    with Editor(tmp_path_factory.mktemp("elsewhere")) as editor:
        yield editor


@pytest.fixture
def editor(shared_editor):
    yield shared_editor
    assert shared_editor.sent("window/showMessage") == []
    for uri in [uri for uri in shared_editor.texts if uri not in shared_editor.notebooks]:
        shared_editor.close(uri)


@pytest.fixture
def opened(editor, tmp_path):
    return lambda text, name="train.py": editor.open(write(tmp_path / name, text))


def titles(actions):
    return [action["title"] for action in actions]


def runs(editor, uri, tmp_path, *command):
    (tmp_path / "edited.py").write_bytes(editor.texts[uri].encode())
    result = python(*command, "edited.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    return result


# Diagnostics


def test_a_finding_is_on_its_expression_with_its_note(editor, opened):
    (shown,) = editor.findings(uri := opened(BROKEN))
    assert editor.text_in(uri, shown["range"]) == "self.head(pooled)"
    assert (shown["severity"], shown["code"], shown["source"]) == (1, "linear-size", "shapecontracts")
    related = shown["relatedInformation"][0]["location"]
    assert (related["uri"], editor.text_in(uri, related["range"])) == (uri, "self.head = nn.Linear(64, 10)")


def test_findings_follow_unsaved_text(editor, opened):
    uri = opened(SCRIPT)
    assert editor.findings(uri) == []
    editor.replace(uri, "(8, 3, 16, 12)", "(8, 1, 16, 12)")
    assert [shown["code"] for shown in editor.findings(uri)] == ["conv-channels"]
    whole = {"textDocument": {"uri": uri, "version": 10**6}, "contentChanges": [{"text": SCRIPT}]}
    editor.tell("textDocument/didChange", whole)
    assert editor.findings(uri) == []


def test_findings_follow_other_files(editor, opened, tmp_path):
    model = write(tmp_path / "model.py", MODEL)
    train = opened("import torch\nfrom model import Net\n\nNet()(torch.randn(8, 3, 16, 12))\n")
    assert editor.findings(train) == []
    editor.replace(editor.open(model), "Conv2d(3,", "Conv2d(1,")
    (shown,) = editor.findings(train)
    assert model.as_uri() in [related["location"]["uri"] for related in shown["relatedInformation"]]
    editor.close(model.as_uri())  # without saving
    assert editor.findings(train) == []
    write(model, MODEL.replace("Conv2d(3,", "Conv2d(1,"))
    editor.tell("workspace/didChangeWatchedFiles", {"changes": [{"uri": model.as_uri(), "type": 2}]})
    editor.wait_for(lambda: editor.diagnostics[train])


def test_closing_a_file_takes_its_findings_away(editor, opened):
    uri = opened(BROKEN)
    assert editor.findings(uri)
    editor.close(uri)
    editor.wait_for(lambda: editor.diagnostics[uri] == [])


@pytest.mark.parametrize(
    "case", sorted([*DATA.glob("scripts/*"), *DATA.glob("bugs/[a-l]*")]), ids=lambda case: case.name
)
def test_the_findings_are_those_of_check(editor, case, capsys):
    for path in (case / "broken.py", case / "fixed.py"):
        main(["check", "--format", "json", str(path)])
        findings = json.loads(capsys.readouterr().out)["findings"]
        shown = editor.findings(editor.open(path))
        assert [(own["range"]["start"]["line"] + 1, own["code"], own["message"].split("\n")[0]) for own in shown] == [
            (finding["line"], finding["rule"], finding["message"]) for finding in findings
        ]


# Hints and hovers


def test_a_hint_stands_after_each_assigned_tensor(editor, opened):
    lines = [line.strip() for line in editor.with_hints(opened(SCRIPT)).splitlines() if "«" in line]
    assert lines == [
        MAPS,
        "pooled«: batch=8 hidden=32» = maps.mean((2, 3))",
        "images«: batch=8 3 height=16 width=12» = torch.randn(8, 3, 16, 12)",
        "logits«: batch=8 10» = Net()(images)",
    ]


def test_only_the_hints_in_the_range_are_sent(editor, opened):
    where = {"textDocument": {"uri": (uri := opened(SCRIPT))}, "range": editor.range_of(uri, "pooled = maps")}
    assert [hint["label"] for hint in editor.ask("textDocument/inlayHint", where)] == [": batch=8 hidden=32"]


def test_a_file_that_was_never_saved_has_hints(editor):
    assert MAPS in editor.with_hints(editor.open("untitled:Untitled-1", SCRIPT))


def test_a_script_gives_its_sizes_to_the_model_that_it_imports(editor, opened):
    model = opened(
        MODEL.replace("maps = self.conv(x)", "maps = self.conv(x)\n        odd = maps * x.other"), "model.py"
    )
    assert "maps«: batch hidden height width»" in editor.with_hints(model)
    train = opened("import torch\nfrom model import Net\n\nNet(20)(torch.randn(8, 3, 16, 12))\n")
    editor.replace(model, "x.other", "x.another")
    assert "maps«: batch=8 hidden=20 height=16 width=12»" in editor.with_hints(model)
    editor.replace(train, "Net(20)", "Net(24)")
    assert "maps«: batch=8 hidden=24 height=16 width=12»" in editor.with_hints(model)


def test_a_hover_says_where_each_size_comes_from(editor, opened):
    uri = opened(SCRIPT)
    assert editor.hover(uri, "pooled)") == textwrap.dedent(f"""\
        `pooled: batch=8 hidden=32`, float32

        - `batch=8`: from the number 8 ([line 17](<{uri}#L17>))
        - `hidden=32`: from a parameter's default of 32 ([line 6](<{uri}#L6>))""")
    assert editor.hover(uri, "mean(").startswith("`maps.mean((2, 3)): batch=8 hidden=32`")
    assert editor.hover(uri, "x):").startswith("`x: batch=8 3 height=16 width=12`")
    assert editor.hover(uri, "super") is None


def test_a_hover_on_a_layer_gives_its_input_and_output(editor, opened):
    uri = opened(SCRIPT)
    for part in ("head(pooled)", "head = ", "Linear(hidden"):
        assert editor.hover(uri, part).endswith("`Linear`\n\n- takes `batch=8 hidden=32`; gives `batch=8 10`")


def test_a_line_with_several_shapes_shows_what_they_share(editor, opened):
    uri = opened(SCRIPT + "Net(48)(torch.randn(4, 3, 16, 12))\n")
    assert "pooled«: batch hidden»" in editor.with_hints(uri)
    assert editor.hover(uri, "pooled =").endswith("- `batch=8 hidden=32` float32\n- `batch=4 hidden=48` float32")


def test_an_unknown_shape_says_why_and_what_would_help(editor, opened):
    uri = opened("import mystery\n" + SCRIPT.replace("maps.mean((2, 3))", "mystery.pool(maps)"))
    assert "pooled = " in editor.with_hints(uri)
    why, advice = editor.hover(uri, "pooled =").split("\n\n")
    assert why == f"The shape of `pooled` is unknown, as `mystery.pool` is not followed ([line 14](<{uri}#L14>))."
    editor.replace(uri, "pooled =", advice.split("`")[1].replace("batch ...", "batch 32").removesuffix(" ..."))
    editor.replace(uri, "import mystery", "import mystery\nfrom jaxtyping import Float\nfrom torch import Tensor")
    assert "pooled«: batch 32»" in editor.with_hints(uri)


def test_the_users_text_stays_text_in_a_hover(editor, opened):
    uri = opened("import torch\nx = {'`<b>[a](b)': torch.ones(2)}['`<b>[a](b)']\n", "a (1) <b>.py")
    assert editor.hover(uri, "['`").startswith("`` {'`<b>[a](b)': torch.ones(2)}['`<b>[a](b)']: 2 ``, float32")


# Actions


def test_the_sure_fix_is_preferred_and_mends_the_program(editor, opened, tmp_path):
    fix, silence = editor.actions(uri := opened(BROKEN), "self.head(pooled)")
    assert (fix["kind"], fix["isPreferred"], silence.get("isPreferred")) == ("quickfix", True, None)
    editor.apply(fix)
    assert editor.findings(uri) == []
    runs(editor, uri, tmp_path)


def test_a_fix_may_edit_a_file_that_is_not_open(editor, opened, tmp_path):
    model = tmp_path / "model.py"
    model.write_bytes(MODEL.replace("self.conv = nn.Conv2d(3", "größe = self.conv = nn.Conv2d(1").encode())
    uri = opened("import torch\nfrom model import Net\n\nNet()(torch.randn(8, 3, 16, 12))\n")
    editor.apply(next(own for own in editor.actions(uri, "Net()(") if model.as_uri() in own["edit"]["changes"]))
    assert "größe = self.conv = nn.Conv2d(3, hidden" in editor.texts[model.as_uri()]
    assert editor.findings(uri) == []


@pytest.mark.parametrize("comment", ["", "  # the head", "  # shapecontracts: ignore[dtype]"])
def test_an_action_silences_the_line(editor, opened, comment):
    uri = opened(BROKEN.replace("self.head(pooled)", f"self.head(pooled){comment}"))
    editor.apply(editor.actions(uri, "self.head(pooled)")[-1])
    assert editor.findings(uri) == []
    assert comment.removesuffix("]") in editor.texts[uri]


def test_a_line_that_cannot_take_a_comment_is_not_silenced(editor, opened):
    uri = opened(BROKEN.replace("self.head(pooled)", "self.head(pooled) \\\n            + 1"))
    assert not any("Silence" in title for title in titles(editor.actions(uri, "self.head(pooled)")))


def test_an_action_writes_a_functions_hints(editor, opened, tmp_path):
    (action,) = editor.actions(uri := opened(SCRIPT), "def forward")
    assert action["title"] == "Write shape hints for forward"
    editor.apply(action)
    signature = 'def forward(self, x: Float[Tensor, "batch 3 height width"]) -> Float[Tensor, "batch 10"]:'
    assert signature in editor.texts[uri]
    assert (editor.findings(uri), editor.actions(uri, "def forward")) == ([], [])
    editor.replace(uri, "(8, 3, 16, 12)", "(5, 3, 9, 7)")
    runs(editor, uri, tmp_path, "-m", "shapecontracts", "run")


def test_a_helpers_hints_come_from_its_callers_in_other_files(editor, opened, tmp_path):
    write(
        tmp_path / "train.py", "import torch\nfrom edited import pair\npair(torch.ones(4, 6), torch.ones(6).long())\n"
    )
    uri = opened("import torch\n\n\ndef pair(x, mask=None):\n    y = torch.relu(x)\n    return y, y.T\n", "edited.py")
    editor.apply(*editor.actions(uri, "def pair"))
    hints = 'x: Float[Tensor, "batch 6"], mask: Int[Tensor, "6"] | None = None'
    assert f'def pair({hints}) -> tuple[Float[Tensor, "batch 6"], Float[Tensor, "6 batch"]]:' in editor.texts[uri]
    (tmp_path / "edited.py").write_text(editor.texts[uri])
    assert python("-m", "shapecontracts", "run", "train.py", cwd=tmp_path).returncode == 0


HELPER = "import torch\n\n\ndef act(x):\n    y = torch.relu(x)\n    return y\n"
CALL = "import torch\nfrom model import act\nact(torch.ones(4, 8))\n"


@pytest.mark.parametrize(
    ("model", "scripts"),
    [
        (HELPER.replace("def", "@torch.jit.script\ndef"), [CALL]),
        (HELPER, [f"{CALL}torch.jit.script(torch.nn.ReLU())"]),
        (HELPER, [f"{CALL}torch.vmap(act)(torch.ones(2, 3))"]),
        (HELPER, [CALL] * 5),
        (MODEL, []),
    ],
    ids=["scripted", "perhaps scripted", "handed over", "too many scripts", "never called"],
)
def test_no_hints_are_written_where_a_user_may_be_out_of_sight(editor, opened, tmp_path, model, scripts):
    for number, script in enumerate(scripts):
        write(tmp_path / f"train{number}.py", script)
    assert editor.actions(opened(model, "model.py"), "def act" if scripts else "def forward") == []


def test_written_hints_keep_no_axes_apart_that_the_code_needs_equal(editor, opened, tmp_path):
    uri = opened("import torch\ndef join(a, b):\n    return torch.cat([a, b])\n")
    call = "n, m, d, e = 2, 3, 5, 5\njoin(torch.ones(n, d), torch.ones(m, e))\n"
    editor.replace(uri, "b])\n", f"b])\n{call}")
    editor.apply(*editor.actions(uri, "def join"))
    assert 'join(a: Float[Tensor, "n d"], b: Float[Tensor, "m _e"])' in editor.texts[uri]
    assert editor.findings(uri) == []
    runs(editor, uri, tmp_path, "-m", "shapecontracts", "run")


def test_a_closed_file_that_has_changed_unannounced_is_not_edited(editor, opened, tmp_path):
    model = write(tmp_path / "model.py", MODEL.replace("Conv2d(3", "Conv2d(1"))
    uri = opened("import torch\nfrom model import Net\n\nNet()(torch.randn(8, 3, 16, 12))\n")

    def edited_files():
        return {file for action in editor.actions(uri, "Net()(") for file in action["edit"]["changes"]}

    assert model.as_uri() in edited_files()
    model.write_text(f"# a new line\n{model.read_text()}")
    assert edited_files() == {uri}


# Callers


def test_a_call_outranks_the_default_that_it_does_not_use(editor, opened, tmp_path):
    write(tmp_path / "train.py", "import torch\nfrom model import Net\nNet(True)(torch.ones(2, 3, 5, 8))")
    model = MODEL.replace("hidden=32):", "wide=False):\n        hidden = 16 if wide else 8")
    assert "maps«: batch=2 hidden=16 height=5 width=8»" in editor.with_hints(opened(model, "model.py"))


def test_a_helper_that_never_names_torch_has_its_callers_shapes(editor, opened, tmp_path):
    write(tmp_path / "train.py", CALL)
    assert "y«: 4 8»" in editor.with_hints(opened("def act(x):\n    y = x * 2\n", "model.py"))


def test_a_new_script_is_a_caller_too(editor, opened, tmp_path):
    write(tmp_path / "train.py", CALL)
    assert "y«: 4 8»" in editor.with_hints(uri := opened(HELPER, "model.py"))
    write(tmp_path / "evaluate.py", CALL.replace("4, 8", "8"))
    editor.open(tmp_path / "evaluate.py")
    assert "y«: ... 8»" in editor.with_hints(uri)


# Notebooks


def test_written_hints_rebind_no_name_of_another_cell(editor, tmp_path):
    cells = ["import torch\nTensor = torch.LongTensor", "def act(x):\n    return x * 2", "act(torch.ones(4, 8))"]
    _, function, _ = editor.open_notebook(path := tmp_path / "work.ipynb", cells)
    editor.apply(*editor.actions(function, "def act"))
    assert 'x: Float[torch.Tensor, "batch 8"]' in editor.texts[function]
    editor.tell("notebookDocument/didClose", {"notebookDocument": {"uri": path.as_uri()}, "cellTextDocuments": []})


def test_a_notebooks_cells(editor, tmp_path):
    path, last = tmp_path / "work.ipynb", "%time logits = Net()(images)"
    _, model, data, call = editor.open_notebook(path, ["# Title", MODEL, "images = torch.randn(8, 3, 16, 12)", last])
    assert MAPS in editor.with_hints(model)
    assert editor.with_hints(call) == "%time logits«: batch=8 10» = Net()(images)"
    assert "from the number 8 (cell 3, line 1)" in editor.hover(model, "maps =")

    editor.replace(data, "16, 12)", "16, ")
    assert editor.with_hints(data) == "images«: batch=8 3 height=16 width=12» = torch.randn(8, 3, 16, "
    assert MAPS in editor.with_hints(model)
    editor.replace(data, "16, ", "16, 12)")

    grey = editor.insert_cell(path, 3, "images = images[:, :1]")
    assert [shown["code"] for shown in editor.findings(model)] == ["conv-channels"]
    editor.delete_cell(grey, 3)
    assert editor.findings(model) == []

    editor.replace(model, "nn.Linear(hidden, 10)", "nn.Linear(64, 10)")
    editor.apply(editor.actions(model, "self.head(pooled)")[0])
    assert editor.texts[model] == MODEL
    editor.tell("notebookDocument/didClose", {"notebookDocument": {"uri": path.as_uri()}, "cellTextDocuments": []})


# Bad input


def test_half_typed_code_keeps_the_last_hints_and_findings(editor, opened):
    uri = opened(BROKEN)
    assert editor.findings(uri)
    editor.replace(uri, "        maps = self.conv(x)\n", "        y = torch.cat([x,\n\n        maps = self.conv(x, \n")
    hinted = editor.with_hints(uri)
    assert "maps«: batch=8 hidden=32 height=16 width=12» = self.conv(x, \n" in hinted
    assert "pooled«: batch=8 hidden=32» = " in hinted
    assert [editor.text_in(uri, shown["range"]) for shown in editor.findings(uri)] == ["self.head(pooled)"]
    assert editor.hover(uri, "pooled =").startswith("`pooled: batch=8 hidden=32`")
    assert editor.actions(uri, "self.head(pooled)") == []  # they were tried on other text


def test_a_half_typed_module_changes_nothing_in_its_importer(editor, opened):
    model, train = (
        opened(MODEL, "model.py"),
        opened("import torch\nimport model\ny = model.Net()(torch.ones(8, 3, 4, 4))"),
    )
    editor.replace(model, "(2, 3))", "(2, ")
    assert "y«: batch=8 10»" in editor.with_hints(train)


def test_a_line_may_be_typed_key_by_key(editor, opened):
    uri, line = opened(SCRIPT + "pass\n"), "best = logits.softmax(dim=-1)[:, :3].argmax(1) if images.ndim else 'a\\n'"
    editor.replace(uri, "pass", "")
    for count, key in enumerate(line):
        at = {"line": SCRIPT.count("\n"), "character": count}
        editor.change(uri, {"start": at, "end": at}, key)
        assert MAPS in editor.with_hints(uri)
        assert "internal" not in [shown["code"] for shown in editor.findings(uri)]
    assert "best«: batch=8»" in editor.with_hints(uri)


@pytest.mark.parametrize("text", ["", "def (", "x = '\ud800'", "\0", "# coding: nonsense\n", "(" * 5000])
def test_a_file_that_is_no_program_gets_empty_answers(editor, tmp_path, text):
    uri = editor.open(tmp_path / "odd.py", text)
    where = {"textDocument": {"uri": uri}, "range": EVERYTHING, "position": {"line": 7, "character": 7}}
    assert editor.ask("textDocument/inlayHint", where) == []
    assert editor.ask("textDocument/hover", where) is None
    assert editor.actions(uri, EVERYTHING) == editor.findings(uri) == []


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("    ", "\t"),
        lambda text: "\ufeff" + text,
        lambda text: "# coding: latin-1\n" + text.replace("🙂", ""),
        lambda text: text.replace("\n\n\nclass", "\n\f\n# \u2028 \x85\nclass"),
    ],
    ids=["CRLF", "tabs", "BOM", "coding line", "other line breaks"],
)
def test_positions_are_right_in_a_file_as_people_save_it(editor, tmp_path, saved):
    text = BROKEN.replace("maps = ", "note = 'é🙂'; maps = ").replace("return self", "note = 'é🙂'; return self")
    text = text.replace("self.head = ", "größe = '🙂'; self.head = ").replace(
        "import torch\n", "import torch; one = torch.ones(1)\n"
    )
    uri = editor.open(tmp_path / "train.py", saved(text))
    editor.replace(uri, "pooled = maps", "pooled =  maps")
    assert MAPS in editor.with_hints(uri) and "one«: 1»" in editor.with_hints(uri)
    assert editor.hover(uri, "maps = ").startswith("`maps: batch=8")
    assert [editor.text_in(uri, shown["range"]) for shown in editor.findings(uri)] == ["self.head(pooled)"]
    editor.apply(editor.actions(uri, "self.head(pooled)")[0])
    assert editor.texts[uri] == saved(text).replace("Linear(64", "Linear(hidden").replace(
        "pooled = maps", "pooled =  maps"
    )
    editor.apply(*editor.actions(uri, "def forward"))
    assert editor.findings(uri) == []
    assert ("\r\n" in editor.texts[uri]) == (editor.texts[uri].count("\r\n") == editor.texts[uri].count("\n"))


def test_a_slow_file_blocks_no_other_and_an_edit_ends_its_check(editor, opened):
    quick = opened(SCRIPT)
    assert MAPS in editor.with_hints(quick)
    editor.replace(quick, "(8, 3, 16, 12)", "(7, 3, 16, 12)")
    slow = opened(SLOW, "slow.py")
    waiting = editor.start_asking("textDocument/inlayHint", {"textDocument": {"uri": slow}, "range": EVERYTHING})
    assert "logits«: batch=7 10»" in editor.with_hints(quick)
    editor.replace(quick, "(7, 3, 16, 12)", "(6, 3, 16, 12)")
    assert "logits«: batch=6 10»" in editor.with_hints(quick)
    assert not editor.is_answered(waiting)
    editor.replace(slow, SLOW, "import torch\nx = torch.ones(5)\n")
    assert [hint["label"] for hint in editor.answer(waiting)] == [": 5"]


def test_an_installed_librarys_file_is_left_alone(editor, opened):
    uri = opened(BROKEN, "venv/site-packages/library/model.py")
    assert (editor.findings(uri), editor.with_hints(uri)) == ([], BROKEN)


# Each of these has a server of its own.


def test_no_code_of_the_project_runs_and_only_the_protocol_is_printed(tmp_path, tmp_path_factory):
    trap = "open('has-run', 'w').close()\n"
    for name in ("torch", "pygls", "lsprotocol", "numpy", "einops", "difflib", "helper", "conftest", "setup"):
        write(tmp_path / f"{name}.py", trap)
    noise = """
        import os, sys
        sys.addaudithook(lambda event, args: event == "import" and args[0] == "torch" and os.write(1, b"noise"))
    """
    environment = os.environ | {
        "PYTHONPATH": str(write(tmp_path_factory.mktemp("site") / "sitecustomize.py", noise).parent)
    }
    capabilities = CAPABILITIES | {"workspace": {"inlayHint": {"refreshSupport": True}}, "textDocument": {}}
    with Editor(tmp_path, capabilities=capabilities, env=environment, stderr=subprocess.PIPE) as editor:
        uri = editor.open(write(tmp_path / "train.py", f"import helper, einops\n{SCRIPT}{trap}"))
        assert MAPS in editor.with_hints(uri)
        assert editor.hover(uri, "pooled)").startswith("pooled: batch=8 hidden=32, float32\n\n- batch=8: from the")
        assert editor.actions(uri, "def forward")
        editor.replace(uri, "(8, 3, 16, 12)", "(7, 3, 16, 12)")
        editor.wait_for(lambda: len(editor.sent("workspace/inlayHint/refresh")) == 2)
        editor.ask("shutdown", None)
        editor.tell("exit", None)
        assert editor.process.wait(60) == 0
        assert b"noise" in editor.process.stderr.read()
    assert not (tmp_path / "has-run").exists()


def test_a_slow_script_delays_neither_a_new_hint_nor_a_hover(tmp_path):
    script = "import torch\nfrom model import Net\n\nNet(20)(torch.randn(8, 3, 16, 12))\n"
    capabilities = CAPABILITIES | {"workspace": {"inlayHint": {"refreshSupport": True}}}
    train = write(tmp_path / "train.py", script)
    with Editor(tmp_path, capabilities=capabilities) as editor:

        def hinted_once(part):
            while True:
                refreshes = len(editor.sent("workspace/inlayHint/refresh"))
                if part in (hinted := editor.with_hints(model)):
                    return hinted
                editor.wait_for(lambda seen=refreshes: len(editor.sent("workspace/inlayHint/refresh")) > seen)

        model = editor.open(write(tmp_path / "model.py", MODEL.replace("pooled = ", "odd = x.other; pooled = ")))
        hinted_once("maps«: batch=8 hidden=20")
        slow = "".join(f"torch.nn.Conv2d(3, {size}, 3)(torch.ones(1, 3, 9, {size}))\n" for size in range(3, 4000))
        write(train, script.replace("Net(20)", "Net(21)") + slow)
        editor.replace(model, "        return", "        twice = 2 * maps\n        return")
        hinted = hinted_once("twice«")
        assert "twice«: batch hidden height width»" in hinted
        assert "maps«: batch=8 hidden=20 " in hinted
        assert editor.hover(model, "twice =").startswith("`twice: batch hidden height width`")


def test_a_project_behind_a_link_and_a_script_that_replaces_a_layer(tmp_path):
    write(tmp_path / "real/models/net.py", MODEL.replace("hidden=32", "hidden").replace("return", "scores ="))
    script = "import torch\nfrom models.net import Net\nnet = Net(4)\nnet.head = torch.nn.Linear(4, 7)\n"
    write(tmp_path / "real/scripts/train.py", f"{script}net(torch.ones(2, 3, 5, 5))")
    (link := tmp_path / "link").symlink_to(tmp_path / "real")
    with Editor(link, capabilities=CAPABILITIES | {"workspace": {"inlayHint": {"refreshSupport": True}}}) as editor:
        uri = editor.open(link / "models/net.py")
        editor.wait_for(lambda: len(editor.sent("workspace/inlayHint/refresh")) == 2)
        assert "scores«: batch=2 7»" in editor.with_hints(uri)


def test_broken_settings_are_named_once_and_read_again(tmp_path):
    settings = write(tmp_path / "pyproject.toml", "[tool.shapecontracts]\nstubs = ['missing']\n")
    with Editor(tmp_path) as editor:
        uri = editor.open(write(tmp_path / "train.py", SCRIPT))
        editor.replace(uri, "hidden=32", "hidden = 32")
        assert "«" not in editor.with_hints(uri)
        (shown,) = editor.sent("window/showMessage")
        assert "the stubs folder 'missing' does not exist" in shown["message"]
        settings.unlink()
        editor.tell("workspace/didChangeWatchedFiles", {"changes": [{"uri": settings.as_uri(), "type": 3}]})
        editor.replace(uri, "hidden = 32", "hidden=32")
        assert MAPS in editor.with_hints(uri)
        editor.process.stdin.close()  # as when the editor dies
        assert editor.process.wait(60) == 0


def test_without_torch_the_server_says_so(tmp_path):
    script = "import sys; sys.modules['torch'] = None; from shapecontracts.cli import main; main(['server'])"
    with Editor(tmp_path, [sys.executable, "-c", script]) as editor:
        assert editor.findings(editor.open(write(tmp_path / "train.py", BROKEN))) == []
        assert "torch is not installed" in editor.sent("window/showMessage")[0]["message"]


def test_without_pygls_the_command_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pygls", None)
    monkeypatch.setattr(sys, "path", sys.path[:])
    assert main(["server"]) == 2
    assert "pip install pygls" in capsys.readouterr().err
