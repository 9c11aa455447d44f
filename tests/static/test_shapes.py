"""The shape at each assignment. In the table, it stands after the name."""

import json
import re
import textwrap

import pytest
from cases import BUGS, DATA
from helpers import ROOT, python, write

IMPORTS = """\
import argparse, einops, torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
"""
TABLE = {
    "the user's own names": """
        class Attention(nn.Module):
            def __init__(self, cfg):
                super().__init__()
                self.qkv, self.n_head = nn.Linear(cfg.n_embd, 3 * cfg.n_embd), cfg.n_head
            def forward(self, x):
                B, T, C = x.shape
                q«B=2 T=5 n_embd=24», k«B=2 T=5 n_embd=24», v«B=2 T=5 n_embd=24» = self.qkv(x).chunk(3, dim=2)
                q«B=2 n_head=4 T=5 C//n_head=6» = q.view(B, T, self.n_head, C // self.n_head).transpose(1, 2)
                scores«B=2 n_head=4 T=5 T=5» = q @ q.transpose(-2, -1)
                y«B*T=10 C=24» = (scores @ q).transpose(1, 2).reshape(B * T, C)
        Attention(argparse.Namespace(n_embd=24, n_head=4))(torch.ones(2, 5, 24))
    """,
    "a declared name comes first": """
        def pool(x: Float[Tensor, "clips frames 8"]):
            n, t, _ = x.shape
            y«clips=2 8» = x.mean(1)
        pool(torch.ones(2, 5, 8))
    """,
    "einops": """
        x«b=2 c=3 8 12» = torch.ones(2, 3, 8, 12)
        patches«b=2 h*w=6 c*p*q=48» = einops.rearrange(x, "b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4)
    """,
    "equal sizes share no name": """
        hidden, steps = 6, 6
        x«steps=6 6 hidden=6» = torch.ones(steps, 6, hidden)
        y«hidden=6 6 steps=6» = x.permute(2, 1, 0)
        total«scalar» = y.sum()
    """,
    "a short last batch has no number": """
        for even«batch=4 5», in DataLoader(TensorDataset(torch.ones(12, 5)), batch_size=4): pass
        for short«batch 5», in DataLoader(TensorDataset(torch.ones(13, 5)), batch_size=4): pass
        for dropped«batch=4 5», in DataLoader(TensorDataset(torch.ones(13, 5)), batch_size=4, drop_last=True): pass
    """,
    "no probe and no unused default is shown": """
        class Net(nn.Module):
            def __init__(self, width, classes=10):
                super().__init__()
                self.conv, self.head = nn.Conv2d(3, width, 3, stride=2, padding=1), nn.Linear(width, classes)
            def forward(self, x):
                maps«batch width (height+1)//2 (width2+1)//2» = self.conv(x)
                small«batch width (height+1)//4 (width2+1)//4» = F.max_pool2d(maps, 2)
                scores«batch classes» = self.head(small.mean((2, 3)))
    """,
    "an option's default is the program as written": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--hidden-size", type=int, default=7)
        args = parser.parse_args()
        lstm = nn.LSTM(4, args.hidden_size, batch_first=True, bidirectional=True)
        output«batch=2 seq=9 2*hidden_size=14», (last«2 batch=2 hidden_size=7», _) = lstm(torch.ones(2, 9, 4))
    """,
    "several calls": """
        def double(x):
            y«batch 10» = torch.cat([x, x], dim=-1)
        def scale(x):
            y«... 5» = x * 2
        double(torch.ones(2, 5)), double(torch.ones(3, 5))
        scale(torch.ones(2, 5)), scale(torch.ones(3, 4, 5))
    """,
    "a size that grows in a loop": """
        tokens«2 1» = torch.zeros(2, 1)
        for step in range(50):
            tokens«2 _» = torch.cat([tokens, tokens[:, -1:]], dim=1)
            last«2» = tokens[:, -1]
    """,
    "sizes that the data decides": """
        x«9 4» = torch.randn(9, 4)
        kept«_ 4» = x[x[:, 0] > 0]
        rows«4» = kept.sum(0)
        cut«_ 4» = x[: int(x.abs().max())]
    """,
    "each parameter is another tensor": """
        for weight in nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4)).parameters():
            change = weight * 0.1
    """,
    "changes in place": """
        x«2 3» = torch.ones(2, 3)
        x.unsqueeze_(0)
        y«1 2 3» = x + 1
        y«1 2 3» += torch.ones(3)
    """,
    "a library's backbone": """
        import torchvision
        backbone = torchvision.models.squeezenet1_1().features
        maps«batch=2 512 3 2» = backbone(torch.ones(2, 3, 64, 48))
    """,
    "flattened targets": """
        class Model(nn.Module):
            def __init__(self, vocab):
                super().__init__()
                self.embed = nn.Embedding(vocab, vocab)
            def forward(self, idx, targets=None):
                b, t = idx.shape
                logits«b t vocab» = self.embed(idx)
                if targets is not None:
                    losses«b*t» = F.cross_entropy(logits.view(b * t, -1), targets.view(-1), reduction="none")
    """,
}
PROGRAMS = {name: IMPORTS + textwrap.dedent(text).lstrip("\n") for name, text in TABLE.items()}
HINT = re.compile("«.*?»")


def real_runs(folders):
    """By the name of each folder, how the hints compare with a run."""
    return json.loads(python(ROOT / "tests/hinted_run.py", *folders, OMP_NUM_THREADS="1").stdout)


def contradictions(runs):
    return {name: run["contradicted"] for name, run in runs.items() if run["contradicted"]}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_hints(name, check):
    source = HINT.sub("", PROGRAMS[name])
    report, lines = check(source, imports="", with_shapes=True), source.split("\n")
    for span, spot in sorted(report.shapes.items(), reverse=True):
        if spot.is_assigned and spot.shape:
            line = lines[span.line - 1]
            lines[span.line - 1] = f"{line[: span.end_column]}«{spot.shape.text}»{line[span.end_column :]}"
    assert ("\n".join(lines), report.findings) == (PROGRAMS[name], [])


def test_real_runs_contradict_none_of_them(tmp_path):
    scripts = [write(tmp_path / name / "train.py", HINT.sub("", source)) for name, source in PROGRAMS.items()]
    runs = real_runs(script.parent for script in scripts)
    assert (len(runs), contradictions(runs)) == (len(PROGRAMS), {})


def test_a_real_run_does_contradict_a_wrong_hint(tmp_path):
    """The checker can't see what `exec` does."""
    write(tmp_path / "train.py", "import torch\nexec('torch.ones = lambda n: torch.zeros(n + 1)')\nx = torch.ones(2)\n")
    assert contradictions(real_runs([tmp_path])) == {tmp_path.name: {"train.py:3:0": "x: 2, but it is (3,)"}}


def test_whole_programs_without_hints_show_most_shapes_and_no_wrong_one():
    runs = real_runs([*DATA.glob("bugs/*"), *DATA.glob("scripts/*")])
    assert contradictions(runs) == {}
    assignments = sum(run["assignments"] for run in runs.values())
    assert assignments > 50
    assert sum(len(run["not_full"]) for run in runs.values()) <= 0.15 * assignments


def test_projects_with_a_cache_and_loops_over_layers_show_no_wrong_shape():
    runs = real_runs(DATA.glob("projects/*"))
    assert contradictions(runs) == {}
    assert [name for name, run in runs.items() if run["assignments"] > len(run["not_full"])] == list(runs)


@pytest.mark.parametrize("name", BUGS)
def test_the_findings_are_the_same_with_shapes(name, check):
    plain, with_shapes = (check(BUGS[name].broken, imports="", with_shapes=flag) for flag in (False, True))
    assert list(map(str, with_shapes.findings)) == list(map(str, plain.findings))


def test_flattened_targets_do_not_excuse_scores_that_are_not(check):
    source = HINT.sub("", PROGRAMS["flattened targets"]).replace("logits.view(b * t, -1)", "logits")
    (finding,) = check(source, imports="").findings
    assert "cross_entropy" in finding.source
