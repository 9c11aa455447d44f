import io

import pytest

import shapecontracts as sc
from shapecontracts.cli import check, main
from shapecontracts.cli.terminal import write

TEXT = "a.py:1: error: wrong\n    fix: this\n"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "no_color", "is_coloured"), [(Terminal, "", True), (Terminal, "1", False), (io.StringIO, "", False)]
)
def test_colour_only_on_a_terminal_that_wants_it(stream, no_color, is_coloured, monkeypatch):
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    write(TEXT.rstrip(), output := stream())
    assert output.getvalue().count("\033[0m") == 2 * is_coloured


@pytest.mark.parametrize(
    "words", [["--version"], ["--help"], ["run", "--help"], ["check", "--help"], ["trace", "--help"]]
)
def test_help_and_version(words, capsys):
    with pytest.raises(SystemExit) as stop:
        main(words)
    expected = (
        f"shapecontracts {sc.__version__}"
        if words == ["--version"]
        else " ".join(["usage: shapecontracts", *words[:-1]])
    )
    assert (stop.value.code, capsys.readouterr().out.startswith(expected)) == (0, True)


def test_a_long_check_shows_progress(tmp_path, monkeypatch, capsys):
    (tmp_path / "a.py").touch()
    assert main(["check", str(tmp_path)]) == 0
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(check, "_SECONDS_BETWEEN_LINES", -1)
    main(["check", str(tmp_path)])
    assert capsys.readouterr().err == "checking file 1 of 1\n"
