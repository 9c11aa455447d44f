import runpy

import pytest
from helpers import ROOT


def test_quickstart(capsys):
    runpy.run_path(str(ROOT / "examples/quickstart.py"))
    output = capsys.readouterr().out
    assert "7200 features" in output
    assert "fix: photos.permute(0, 3, 1, 2)" in output


@pytest.mark.parametrize(
    ("name", "size", "shape"),
    [("cnn", "1152", [8, 10]), ("lstm", "in_features=128", [4, 12, 7]), ("two_inputs", "576", [4])],
)
def test_built_models(name, size, shape, capsys):
    runpy.run_path(str(ROOT / f"examples/{name}.py"))
    output = capsys.readouterr().out
    assert size in output
    assert output.endswith(f"torch.Size({shape})\n")
