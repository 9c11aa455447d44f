import runpy

from helpers import ROOT


def test_quickstart(capsys):
    runpy.run_path(str(ROOT / "examples/quickstart.py"))
    output = capsys.readouterr().out
    assert "7200 features" in output
    assert "fix: photos.permute(0, 3, 1, 2)" in output
