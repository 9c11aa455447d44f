"""The hint for an `explain()` that is never entered."""

import warnings

import pytest
from helpers import load

HEADER = "import contextlib\nimport shapecontracts as sc\n"


@pytest.mark.parametrize("code", ["sc.explain()", "for _ in range(3): sc.explain(full=True)", "(f := sc.explain)()"])
def test_a_bare_call_gets_one_hint_and_the_program_goes_on(code, tmp_path, capsys):
    with warnings.catch_warnings(action="error"):
        assert load(tmp_path, f"{HEADER}{code}\nhas_ended = True").has_ended
    hint = capsys.readouterr().err
    assert hint.count(".py:3: note: explain() watches nothing") == 1
    assert "with sc.explain():" in hint


@pytest.mark.parametrize(
    "code",
    [
        "with sc.explain(): pass",
        "with contextlib.nullcontext(), sc.explain(): pass",
        "kept = sc.explain()",
        "@sc.explain()\ndef step(): pass",
        "sc.explain()(print)",
        "def block(): return sc.explain()\nblock()",
        "with contextlib.ExitStack() as stack: stack.enter_context(sc.explain())",
        "with sc.explain() if sc else contextlib.nullcontext(): pass",
        "sc.explain()  # shapecontracts: ignore[idle-explain]",
    ],
)
def test_other_uses_get_none(code, tmp_path, capsys):
    load(tmp_path, HEADER + code)
    assert capsys.readouterr().err == ""
