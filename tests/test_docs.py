"""The manual's examples, and the output that it shows for them."""

import linecache
import re
import runpy
import warnings

import pytest
from cases import HEADER
from helpers import ROOT, write

import shapecontracts as sc
from shapecontracts.cli import main
from shapecontracts.diagnose.refusals import attached_finding

PAGES = {page.name: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
EXAMPLES = {
    f"{name}-{index}": found
    for name, text in PAGES.items()
    for index, found in enumerate(
        re.findall(r"```python\n(.*?)```\n(?:\n```(text|console)\n(.*?)```)?", text, re.DOTALL)
    )
}
RULES = dict(re.findall(r"### `([\w-]+)`\n(.*?```diff\n.*?)```", PAGES["rules.md"], re.DOTALL))


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(source):
        path = str(write(tmp_path / "example.py", source))
        linecache.cache.pop(path, None)
        return path

    return save


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example(name, example, capsys):
    source, kind, shown = EXAMPLES[name]
    try:
        runpy.run_path(example(source))
    except (sc.ShapeError, RuntimeError) as error:
        print(error if isinstance(error, sc.ShapeError) else attached_finding(error))
    if kind == "console":
        capsys.readouterr()  # the page shows the command's output, and not the program's
        command, _, shown = shown.partition("\n")
        main(command.split()[2:])
        assert capsys.readouterr().out.startswith(shown)
    else:
        assert capsys.readouterr().out == shown


@pytest.mark.parametrize("rule", RULES)
def test_a_rules_broken_and_mended_example(rule, example):
    text, _, diff = RULES[rule].partition("```diff\n")

    def run(mark):
        lines = [line[2:] for line in diff.splitlines() if line[0] in (" ", mark)]
        with warnings.catch_warnings(), sc.explain():
            warnings.simplefilter("error", sc.ShapeWarning)
            runpy.run_path(example("\n".join([HEADER, "import einops, shapecontracts as sc", *lines])))

    with pytest.raises(Exception, match=rf"\[{rule}\]") as caught:
        run("-")
    assert all(words in str(caught.value) for words in re.findall(r"The error says: `(.*)`", text))
    run("+")


def test_the_example_of_a_library(example, capsys):
    (source,) = re.findall(r"```py\n(.*?)```", PAGES["architecture.md"], re.DOTALL)
    exec(source, {"__package__": "shapecontracts.static.libraries"})
    example("import recorder, torch\ntorch.from_numpy(recorder.open('a').read(100)) @ torch.ones(3)")
    assert main(["check", "example.py"]) == 1
    assert "(100, 2)" in capsys.readouterr().out


def test_every_rule_is_in_the_manual():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    rules = set(
        re.findall(r'(?:Diagnosis\(|finding_at\([^,]+,|Misfit\([^,]+,|wrong_\w+\(operation,)\s*"([\w-]+)"', source)
    )
    assert len(rules) > 35
    assert {rule for rule in rules if f"`{rule}`" not in PAGES["rules.md"]} == set()


def test_links_lead_somewhere():
    links = [(name, link) for name, text in PAGES.items() for link in re.findall(r"\]\(([\w./-]+)[#)]", text)]
    assert [link for name, link in links if not (ROOT / ("" if name == "README.md" else "docs") / link).exists()] == []
