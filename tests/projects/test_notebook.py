"""In a real IPython kernel, which the tests share."""

import html
import json
import re
from dataclasses import dataclass, field

import pytest
from helpers import ROOT, python, write
from jupyter_client.manager import start_new_kernel

CELLS = [
    """
import torch, shapecontracts as sc
from jaxtyping import Float
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(3, 1)
    @sc.contract
    def forward(self, x: Float[torch.Tensor, "batch d"]):
        return self.fc(x)
""",
    "Net()(torch.ones(3))",
    "model = Net()\nwith sc.explain():\n    model(torch.ones(2, 4))",
    "sc.trace(Net(), (2, 3))",
]

LOAD, UNLOAD = "%load_ext shapecontracts", "%unload_ext shapecontracts"
NET = """class Net(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.rnn = nn.GRU(4, hidden, batch_first=True, bidirectional=True)
        self.head = nn.Linear(hidden, 3)

    def forward(self, x):
        return self.head(self.rnn(x)[0])"""
CALL = "model(torch.randn(2, 5, 4))"
HEAD_FIX = (
    "fix: nn.Linear(hidden * 2, 3)\n      - self.head = nn.Linear(hidden, 3)\n      + self.head = nn.Linear(hidden * 2"
)
SILENT = "loss = (torch.ones(8, 1) - torch.ones(8)).mean()"


@dataclass
class Outputs:
    number: int = 0
    findings: list = field(default_factory=list)
    pages: list = field(default_factory=list)  # the HTML
    error: dict = field(default_factory=dict)
    rest: str = ""  # all other text

    @property
    def finding(self):
        assert len(self.findings) == 1, self
        return self.findings[0]

    def keep(self, message):
        kind, content = message["msg_type"], message["content"]
        if kind == "display_data":
            self.findings.append(content["data"]["text/plain"])
        elif kind == "error":
            self.error = content
            self.rest += re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
        elif kind == "stream":
            self.rest += content["text"]
        if "text/html" in content.get("data", ()):
            self.pages.append(content["data"]["text/html"])


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    manager, client = start_new_kernel(cwd=tmp_path_factory.mktemp("kernel"))
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def plain(kernel):
    """Runs cells without the extension, and gives the last one's outputs."""
    manager, client = kernel

    def run(*cells):
        for cell in cells:
            outputs = Outputs()

            def keep(message, outputs=outputs):
                outputs.keep(message)
                if message["content"].get("text", "").startswith("interrupt me"):
                    manager.interrupt_kernel()

            reply = client.execute_interactive(cell, output_hook=keep, timeout=120, stop_on_error=False)
            outputs.number = reply["content"]["execution_count"]
        return outputs

    run(UNLOAD, "import sys; sys.last_value = None", "%reset -f")
    run("import torch, shapecontracts as sc\nfrom torch import nn")
    return run


@pytest.fixture
def run(plain):
    assert plain(LOAD).findings == []
    return plain


def test_contracts_explain_and_trace_in_a_real_kernel(plain):
    defined, broken, explained, table = (plain(cell.strip()) for cell in CELLS)
    assert broken.error["evalue"].startswith(f"In[{broken.number}]:1: error: Net.forward: x has 1 axis")
    assert "\n    Net()(torch.ones(3))\n" in broken.error["evalue"]
    message = "error: fc (Linear) expects 3 features but receives 4  [linear-size]\n    return self.fc(x)"
    assert f"In[{defined.number}]:9: {message}" in explained.rest
    assert f"In[{defined.number}]:6: note: fc is built here" in explained.rest
    assert "batch=2 d=3</td>" in table.pages[0]


def test_the_example(plain):
    cells = json.loads((ROOT / "examples/notebook.ipynb").read_bytes())["cells"]
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    outputs = [plain("".join(cell["source"])) for cell in code]
    assert [bool(own.error) for own in outputs] == ["tags" in cell["metadata"] for cell in code]
    error, warning = (finding for own in outputs for finding in own.findings)
    assert "+ self.head = nn.Linear(width * 16 * 16, 1)" in error
    assert error.replace(f"In[{outputs[2].number}]", "In[3]") in (ROOT / "docs/notebooks.md").read_text("utf-8")
    assert warning.startswith(f"Cell In[{outputs[-1].number}], line 3: warning")
    assert "+ loss = ((baseline(x).squeeze(1) - y) ** 2).mean()" in warning


@pytest.mark.parametrize(
    "cell",
    [
        CALL,
        f"%%time\n{CALL}",
        f"%%capture\n{CALL}",
        f"out = %time {CALL}",
        f"%timeit -n1 -r1 {CALL}",
        f"import asyncio\nawait asyncio.sleep(0)\n{CALL}",
        f"with sc.explain():\n    {CALL}",
        f"try:\n    {CALL}\nexcept RuntimeError as error:\n    raise ValueError from error",
    ],
)
def test_an_error_is_shown_once_with_a_fix_in_an_earlier_cell(cell, run):
    defined, failed = run(NET), run("model = Net(16)", cell)
    assert failed.finding.startswith(f"Cell In[{defined.number}], line 8: error: head (Linear) expects 16 features")
    assert f"Cell In[{defined.number}], line 5: note: head is built here" in failed.finding
    assert HEAD_FIX in failed.finding
    assert failed.finding.endswith("run that cell again, and those that build on it.")
    assert "mat1 and mat2" in failed.rest
    assert "linear-size" not in failed.rest


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        (SILENT, 1),
        (f"\n\n{SILENT}", 3),
        (f"!echo a \\\n  b\n{SILENT}", 3),
        (f"best = %timeit -o -n1 -r1 {SILENT}", 1),
        (f"%prun -q {SILENT}", 1),
        (f"%%prun -q\n{SILENT}", 2),
        (f"%%time\n\n%pwd\n{SILENT}", 4),
        (f"%%time\n%%capture\n{SILENT}", 3),
        (f"%%timeit -n1 -r1 a = 1\n{SILENT}", 2),
        (f"for _ in range(2):\n    %time {SILENT}", 2),
        (f"with sc.explain():\n    {SILENT}", 2),
        (f"import warnings\nwith warnings.catch_warnings(action='ignore'):\n    {SILENT}", 3),
    ],
)
def test_a_warning_comes_each_time_that_its_cell_is_run(cell, line, run):
    for outputs in (run(cell), run(cell)):
        assert outputs.finding.startswith(f"Cell In[{outputs.number}], line {line}: warning")
        typed = cell.split("\n")[line - 1].strip()
        assert f"- {typed}\n      + {typed.replace('(8, 1)', '(8, 1).squeeze(1)')}" in outputs.finding
        assert ("broadcast" in outputs.rest, outputs.error) == (False, {})


@pytest.mark.parametrize("category", ["sc.ShapeWarning", "type('Complaint', (Warning,), {})"])
def test_a_contract_that_only_warns_does_so_in_each_cell(category, run):
    run(f"import beartype\nconf = beartype.BeartypeConf(violation_type={category})")
    run("@sc.contract('n, n', conf=conf)\ndef pair(x, y): ...\ndef train(): pair(torch.ones(2), torch.ones(3))")
    assert [len(run("train()").findings) for _ in range(3)] == [1, 1, 1]


def test_a_loop_that_has_settled_is_watched_anew(run):
    run(f"def train(layer):\n    for _ in range(20):\n        layer(torch.ones(2))\n        {SILENT}")
    run("layer = nn.Linear(2, 2)")
    assert [len(run("train(layer)").findings) for _ in range(2)] == [1, 1]


def test_a_warning_can_be_silenced_or_made_an_error(run):
    assert run(f"{SILENT}  # shapecontracts: ignore").findings == []
    cell = "import warnings\nwith warnings.catch_warnings(action='{}', category=sc.ShapeWarning):\n    " + SILENT
    assert run(cell.format("ignore")).findings == []
    assert run(cell.format("error")).error["ename"] == "ShapeWarning"


def test_an_edited_cell_takes_the_place_of_its_old_version(run):
    run(NET.replace("(hidden, 3)", "(7, 3)"), "model = Net(16)", CALL)
    edited, failed = run(NET), run("model = Net(16)", CALL)
    assert failed.finding.startswith(f"Cell In[{edited.number}], line 8")
    assert HEAD_FIX in failed.finding
    mended = run(NET.replace("(hidden, 3)", "(hidden * 2, 3)"), "model = Net(16)", CALL)
    assert (mended.findings, mended.error) == ([], {})


def test_an_object_of_an_edited_class_is_to_be_built_again(run):
    assert HEAD_FIX in run(NET, "model = Net(16)", f"{NET}  # as it was", CALL).finding
    edited, finding = run(NET.replace("(hidden, 3)", "(hidden * 2, 3)")), run(CALL).finding
    assert f"Cell In[{edited.number}], line 1: note: Net has been edited" in finding
    assert ("fix: build the object again" in finding, "hidden * 2" in finding) == (True, False)


def test_a_size_is_mended_in_the_cell_that_sets_it(run):
    setting = run("features = 20")
    failed = run("model = nn.Sequential(nn.Linear(features, 2))", "x = torch.ones(8, 30)", "model(x)")
    assert f"Cell In[{setting.number}], line 1: note: this is the line to edit" in failed.finding
    assert "- features = 20\n      + features = 30" in failed.finding


def test_a_fix_must_suit_the_other_cells(run):
    run("model = nn.Linear(20, 2)", "twin = lambda x: x @ model.weight.T", "twin(torch.ones(8, 20))")
    assert "+ model = nn.Linear(30" not in run("model(torch.ones(8, 30))").finding


def test_a_fix_uses_the_imports_of_earlier_cells(run):
    run("import torch.nn as layers\ndel nn", "model = layers.Sequential(layers.Conv2d(3, 4, 3), layers.Linear(144, 2))")
    finding = run("model(torch.ones(2, 3, 8, 8))").finding
    assert ("layers.Flatten(), layers.Linear" in finding, "import" in finding) == (True, False)


def test_a_layer_without_weights_is_found_in_its_cell(run):
    run("policy = nn.Sequential(nn.Linear(4, 3), nn.Softmax(dim=0))")
    assert "nn.Softmax(dim=-1))" in run("policy(torch.ones(8, 4)).argmax(1)").finding


def test_a_loss_is_found_in_a_cell_after_its_use(run):
    run("def step(criterion):\n    criterion(torch.ones(8, 5), torch.ones(8).long())")
    assert "+ step(nn.CrossEntropyLoss())" in run("step(nn.MSELoss())").finding


def test_a_broken_contract_is_shown_once_and_keeps_its_text(run):
    failed = run(CELLS[0].strip(), CELLS[1])
    assert ("[contract-shape]" in failed.finding, "[contract-shape]" in failed.rest) == (True, False)
    assert "[contract-shape]" in run("import sys; print(sys.last_value)").rest


def test_a_script_that_is_run_and_edited(run, tmp_path):
    for size in (5, 60):
        script = write(tmp_path / "a.py", f"import torch\ntorch.nn.Linear(3, 4)(torch.ones(2, {size}))")
        assert f"+ torch.nn.Linear({size}, 4)(torch.ones(2, {size}))" in run(f"%run {script}").finding


def test_after_an_interrupt(run):
    cell = "def wait(*_):\n    print('interrupt me', flush=True)\n    time.sleep(60)\nlayer(torch.ones(2))"
    run("import time\nlayer = nn.Linear(2, 2)\nlayer.register_forward_hook(lambda *_: wait());")
    stopped = run(cell)
    assert (stopped.error["ename"], stopped.findings) == ("KeyboardInterrupt", [])
    assert "[broadcast]" in run(SILENT).finding


@pytest.mark.parametrize("cell", ["1 / 0", "def f(:", "%no_such_magic", "raise SystemExit(3)", "%%time\n[][0]"])
def test_other_errors_are_left_alone(cell, plain):
    before = plain(cell)
    assert plain(LOAD).findings == []
    after = plain(cell)
    assert (after.findings, after.error.get("ename")) == ([], before.error.get("ename"))


def test_magics_that_are_called_by_hand_still_work(run):
    calls = ["run_line_magic('time', f'a = {1}')", "run_cell_magic('capture', '', 'b = 2\\nc = 3')"]
    outputs = run("\n".join([*(f"get_ipython().{call}" for call in calls), "print(a, b, c)", SILENT]))
    assert outputs.rest.endswith("1 2 3\n")
    assert ("line 4: warning" in outputs.finding, SILENT in outputs.finding) == (True, True)


def test_the_users_text_stays_text(run):
    page = run(f"{SILENT}  # <img src=x> & $a$").pages[0]
    assert html.escape("# <img src=x> & $a$") in page
    assert "<img" not in page


def test_reloading_and_unloading(plain):
    state = "import warnings; shell = get_ipython(); print(shell.showtraceback, shell.compile, warnings.showwarning)"
    before = plain(state).rest
    assert "[broadcast]" in plain(f"{LOAD}\n{SILENT}").finding
    assert "[broadcast]" in plain("%reload_ext shapecontracts", SILENT).finding
    assert plain(UNLOAD, SILENT).findings == []
    assert plain("torch.ones(2, 3) @ torch.ones(4)").findings == []
    assert plain("print(torch.overrides.has_torch_function((torch.ones(1),)))").rest == "False\n"
    assert plain(state).rest == before


def test_no_model_is_kept_alive(run):
    run("import weakref\nlayer = nn.Linear(2, 2)\nwith torch.no_grad():\n    out = layer(torch.ones(2))")
    assert run("weight = weakref.ref(layer.weight)\ndel layer\nprint(weight())").rest == "None\n"


def test_loading_explains_the_last_error(plain):
    finding = plain(NET, "model = Net(16)", CALL, LOAD).finding
    assert finding.startswith("The last error")
    assert HEAD_FIX in finding
    assert plain("%reload_ext shapecontracts").findings == []


def test_loading_explains_an_operation_that_has_left_no_frame(plain):
    assert "[matmul-size]" in plain("a = torch.ones(2, 3)", "a @ a", "b = a.shape", LOAD).finding


@pytest.mark.parametrize("since", [["a = torch.ones(3, 2)"], ["a.t_()"], ["%time a = a.T"], ["a = a[:, :2]", "a @ a"]])
def test_loading_asks_for_a_rerun_if_a_variable_has_changed_since(since, plain):
    finding = plain("a = torch.ones(2, 3)", "a @ a", *since, LOAD).finding
    assert ("run the cell that failed again" in finding, "matmul-size" in finding) == (True, False)


def test_loading_says_what_to_do_where_it_cannot_explain(plain):
    cell = "%%time\ntorch.ones(2, 3) @ torch.ones(4)"
    failed, finding = plain(cell), plain(LOAD).finding
    assert f"Cell In[{failed.number}], line 1: note" in finding
    assert "run the cell that failed again" in finding
    assert "[matmul-size]" in plain(cell).finding


def test_a_bare_explain_gets_a_hint(plain):
    assert LOAD in plain("sc.explain()").rest
    assert "watched already" in plain(LOAD, "sc.explain();").rest


def test_in_a_terminal(tmp_path):
    typed = "\n".join(["from torch import nn, ones", "model = nn.Linear(3, 4)", "model(ones(2, 5))", "exit", ""])
    start = f"import io, sys, IPython; sys.stdin = io.StringIO({typed!r}); IPython.start_ipython(sys.argv[1:])"
    output = python("-c", start, "--simple-prompt", "--ext=shapecontracts", IPYTHONDIR=str(tmp_path)).stdout
    assert output.count("Cell In[3], line 1: error: Linear expects 3 features") == 1, output
    assert "+ model = nn.Linear(5, 4)" in output
