"""What has been released. A failure here means that users' programs or saved models would break."""

import dataclasses
import inspect
import json
import operator
import re

import pytest
import torch
from helpers import ROOT, refused

import shapecontracts as sc
from shapecontracts.cli import main

RECORDS = (sc.Finding, sc.Fix, sc.Edit, sc.Trace)
SIGNATURES = {
    "attach": "(module, signature, *, sizes=None, same_device=False)",
    "build": "(model, sample, *, dtype=None, training=False)",
    "contract": "(target=None, /, *, sizes=None, same_device=False, conf=None)",
    "expect": "(tensor, dims, **sizes)",
    "explain": "(*, full=False)",
    "infer_in_features": "(model, sample, layer=None, *, dtype=None, training=False)",
    "install_import_hook": "(*packages)",
    "mode": "(name)",
    "reveal_shape": "(tensor)",
    "set_mode": "(name)",
    "shape": "(dims, dtype=None)",
    "strip": "(model)",
    "trace": "(model, sample, *, dtype=None, training=False, depth=None)",
    "nn.RNN": "(input_size, hidden_size, num_layers=1, nonlinearity='tanh', bias=True, "
    "batch_first=False, dropout=0.0, bidirectional=False, device=None, dtype=None, *, dims=None)",
    "nn.LSTM": "(input_size, hidden_size, num_layers=1, bias=True, "
    "batch_first=False, dropout=0.0, bidirectional=False, proj_size=0, device=None, dtype=None, *, dims=None)",
    "nn.GRU": "(input_size, hidden_size, num_layers=1, bias=True, "
    "batch_first=False, dropout=0.0, bidirectional=False, device=None, dtype=None, *, dims=None)",
}
LAYERS = """
    BatchNorm1d BatchNorm2d BatchNorm3d Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d
    Embedding Flatten GRU GroupNorm HuberLoss InstanceNorm1d InstanceNorm2d InstanceNorm3d L1Loss LSTM LayerNorm
    Linear MSELoss MultiheadAttention RNN SmoothL1Loss
""".split()
RULES = """
    assert-shape attention-mask attention-size broadcast broadcast-size budget cat-dim cat-rank cat-size checkpoint
    contract-device contract-dtype contract-shape contract-type conv-channels conv-rank dataset-size device dtype
    einops einsum embedding-range idle-explain index-rank input-too-small internal layer-arguments linear-flatten
    linear-size loss-batch loss-scalar loss-target malformed-dims mask-size matmul-rank matmul-size merged-heads
    model-input no-such-axis norm-batch norm-rank norm-size reshape-image reveal rnn-axis rnn-size rnn-state sample
    sample-batch setup shape softmax-axis stack-rank stack-size unchecked unpack unreadable unwatched view view-size
    view-strides
""".split()
FLAGS = {
    "run": "-h --help -m --full --fix --diff",
    "annotate": "-h --help -m --diff --steps --contract",
    "check": "-h --help --format --args --shapes --fix --diff --no-cache -v --verbose",
    "trace": "-h --help --dtype --training --depth --valid-sizes",
    "server": "-h --help --stdio",
}
FINDING = "rule message path line severity source details notes fix column end_line end_column fixes"
EDIT = "path line column end_line end_column text"
FOLLOWED = "name path line followed has_shape_hints lost_at_line lost_in_path reason hint"
RELEASED = ROOT / "tests/data/released"


def test_the_public_names():
    functions = [name for name in SIGNATURES if "." not in name]
    assert sorted(sc.__all__) == sorted(
        [*functions, "nn", "Finding", "Fix", "Edit", "Trace", "ShapeError", "ContractError", "ShapeWarning"]
    )
    assert dir(sc) == sorted([*sc.__all__, "__version__"])
    assert sorted(sc.nn.__all__) == LAYERS
    assert callable(sc.load_ipython_extension) and callable(sc.unload_ipython_extension)


@pytest.mark.parametrize("command", FLAGS)
def test_a_commands_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    options = re.findall(r"^  (-.*?)(?:  |$)", capsys.readouterr().out, re.MULTILINE)
    assert re.findall(r"--?[\w-]+", " ".join(options)) == FLAGS[command].split()


def test_the_keys_of_the_json(capsys):
    main(["check", "--shapes", "--format", "json", str(ROOT / "examples/mistake.py")])
    answer = json.loads(capsys.readouterr().out)
    (finding,), shape = answer["findings"], answer["shapes"][0]
    keys = {
        "findings followed functions scripts checked shapes": answer,
        FINDING: finding,
        "path line message": finding["notes"][0],
        "title edits is_sure diff": finding["fixes"][0],
        EDIT: finding["fixes"][0]["edits"][0],
        FOLLOWED: answer["functions"][0] | answer["scripts"][0],
        "scripts forwards": answer["checked"],
        "path line column end_line end_column name shape axes dtype reached_with reason": shape,
        "name size": shape["axes"][0],
    }
    assert [" ".join(entry) for entry in keys.values()] == list(keys)
    assert list(answer["followed"]) == ["fully", "partly", "not at all"]


def test_the_names_of_the_rules():
    """They stand in users' ignore comments. The manual's examples, which run as tests, pin those with a heading."""
    manual = (ROOT / "docs/rules.md").read_text(encoding="utf-8")
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    assert [rule for rule in RULES if f'"{rule}"' not in source and f"### `{rule}`" not in manual] == []


def test_this_release_has_saved_objects_and_an_extension_of_its_version():
    assert (RELEASED / f"{sc.__version__}.pt").exists()
    assert json.loads((ROOT / "editors/vscode/package.json").read_text())["version"] == sc.__version__


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature(name):
    parameters = inspect.signature(operator.attrgetter(name)(sc)).parameters.values()
    assert str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters])) == SIGNATURES[name]


def test_the_records_and_the_exceptions():
    fields = [" ".join(field.name for field in dataclasses.fields(record)) for record in RECORDS]
    assert fields == [FINDING, "title edits is_sure diff", EDIT, "rows findings nearest depth"]
    assert issubclass(sc.ContractError, ValueError)
    assert issubclass(sc.ShapeWarning, UserWarning)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.pt")), ids=lambda path: path.stem)
def test_what_a_release_saved_still_opens(path):
    saved = torch.load(path, weights_only=False)
    saved["open"].eval().load_state_dict(saved["state_dict"])
    for model in (saved["built"], saved["open"]):
        torch.testing.assert_close(model(saved["input"]), saved["output"])
        assert refused(model, saved["input"][0]).rule == "contract-shape"
    assert saved["error"].findings[0].notes[0].message == "the contract is declared here"
    assert str(saved["error"].findings[0]) == str(saved["error"])
    assert saved["trace"].rows[-1].outputs[0].names == ("batch", None)


def test_the_fields_that_0_1_0_lacked_have_their_defaults():
    (finding,) = torch.load(RELEASED / "0.1.0.pt", weights_only=False)["error"].findings
    assert dataclasses.asdict(finding)["column"] is None
    assert finding.fixes == ()


def test_what_0_2_0_added_still_opens():
    saved = torch.load(RELEASED / "0.2.0.pt", weights_only=False)
    (finding,) = saved["warning"].findings
    (fix,) = finding.fixes
    assert (finding.rule, finding.column, fix.is_sure) == ("broadcast", 5, True)
    assert [(edit.line, edit.text) for edit in fix.edits] == [(25, ".squeeze(1)")]
    assert str(finding) == saved["texts"]["warning"]
    assert (saved["trace"].depth, str(saved["trace"].valid_sizes)) == (1, saved["texts"]["valid_sizes"])
    assert (saved["failed_trace"].ok, saved["failed_trace"].nearest) == (False, ((1, 3, 8, 8),))
    assert saved["lstm"](torch.ones(2, 3, 4))[0].shape == (2, 3, 5)
    assert refused(saved["lstm"], torch.ones(3, 4)).rule == "contract-shape"
