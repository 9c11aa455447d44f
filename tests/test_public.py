"""What has been released. A failure here means that users' programs or saved models would break."""

import dataclasses
import inspect
import operator

import pytest
import torch
from helpers import ROOT, refused

import shapecontracts as sc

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


def test_the_public_names():
    functions = [name for name in SIGNATURES if "." not in name]
    assert sorted(sc.__all__) == sorted(
        [*functions, "nn", "Finding", "Fix", "Edit", "Trace", "ShapeError", "ContractError", "ShapeWarning"]
    )
    assert dir(sc) == sorted([*sc.__all__, "__version__"])


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature(name):
    parameters = inspect.signature(operator.attrgetter(name)(sc)).parameters.values()
    assert str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters])) == SIGNATURES[name]


def test_the_records_and_the_exceptions():
    fields = [" ".join(field.name for field in dataclasses.fields(record)) for record in RECORDS]
    finding = "rule message path line severity source details notes fix column end_line end_column fixes"
    edit = "path line column end_line end_column text"
    assert fields == [finding, "title edits is_sure diff", edit, "rows findings nearest depth"]
    assert issubclass(sc.ContractError, ValueError)
    assert issubclass(sc.ShapeWarning, UserWarning)


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/data/released/*.pt")), ids=lambda path: path.stem)
def test_what_a_release_saved_still_opens(path):
    saved = torch.load(path, weights_only=False)
    saved["open"].eval().load_state_dict(saved["state_dict"])
    for model in (saved["built"], saved["open"]):
        torch.testing.assert_close(model(saved["input"]), saved["output"])
        assert refused(model, saved["input"][0]).rule == "contract-shape"
    assert saved["error"].findings[0].notes[0].message == "the contract is declared here"
    assert dataclasses.asdict(saved["error"].findings[0])["column"] is None
    assert saved["error"].findings[0].fixes == ()
    assert str(saved["error"].findings[0]) == str(saved["error"])
    assert saved["trace"].rows[-1].outputs[0].names == ("batch", None)
