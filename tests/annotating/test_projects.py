"""Whole projects, and the tools that then read them, set up as the manual says."""

import re
import shutil

import pytest
from cases import DATA
from helpers import ROOT, python, write

pytestmark = pytest.mark.xdist_group("mypy")

MANUAL = (ROOT / "docs/annotate.md").read_text(encoding="utf-8")
PAST, TOTAL = (
    f"tuple[{half}, {half}]" for half in (f"Float[B n_head {when}_seq head_dim]" for when in ("past", "total"))
)
BLOCK = f"x: Float[B T n_embd], past_kv: {PAST} | None -> tuple[Float[B T n_embd], {TOTAL}]"
MAP = "Float[batch in_channels height width]"
FORWARDS = {
    "gpt": {
        "SelfAttention.forward": BLOCK,
        "Block.forward": BLOCK,
        "FeedForward.forward": "x: Float[B T n_embd] -> Float[B T n_embd]",
        "GPT.forward": f"idx: Int[B T], targets: Int[B T] | None, cache: list[{PAST}] | None"
        f" -> tuple[Float[B T vocab_size], Float[] | None, list[{TOTAL}]]",
    },
    "unet": {
        "DoubleConv.forward": f"x: {MAP} -> Float[batch out_channels height width]",
        "Down.forward": f"x: {MAP} -> Float[batch out_channels height//2 width//2]",
        "Up.forward": f"x: {MAP}, skip: Float[batch skip_channels skip_height skip_width]"
        " -> Float[batch out_channels skip_height skip_width]",
        "UNet.forward": f"images: {MAP} -> Float[batch num_classes height width]",
        "SegmentationLoss.forward": "logits: Float[batch num_classes height width], masks: Int[batch height width]"
        " -> Float[]",
    },
}
OTHER_SIZES = {
    "gpt": "--batch-size 3 --n-embd 30 --n-head 5 --block-size 21 --n-layer 1 --vocab-size 11",
    "unet": "--batch-size 1 --height 21 --width 35 --base-channels 4 --depth 1 --in-channels 2 --num-classes 5",
}


@pytest.fixture
def lint(tmp_path, mypy_cache):
    def linted():
        write(tmp_path / "pyproject.toml", "\n".join(re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)))
        python("-m", "ruff", "check", "--no-cache", "--extend-select", "I", cwd=tmp_path)
        assert "Success" in python("-m", "mypy", "--cache-dir", f"{mypy_cache}-plain", ".", cwd=tmp_path).stdout

    return linted


@pytest.mark.parametrize("name", FORWARDS)
def test_a_project(name, tmp_path, command, signatures, lint):
    shutil.copytree(DATA / "projects" / name, tmp_path, dirs_exist_ok=True)
    done = command("annotate", "--contract", "train.py")
    assert done.err.startswith("Wrote"), done.err
    written = {own: hint for path in tmp_path.glob("*.py") for own, hint in signatures(path.read_text()).items()}
    assert {own: hint for own, hint in written.items() if own.endswith(".forward")} == FORWARDS[name]
    assert command("run", "train.py") == (0, done.raw, "")
    assert command("run", "train.py", *OTHER_SIZES[name].split()).status == 0
    assert command("check", ".").status == 0
    lint()


def test_mypy_takes_buffers_and_reused_variables(annotate, lint):
    source = """
        class Net(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.parts = nn.ModuleDict({"steps": nn.ModuleList([nn.Linear(width, width)])})
                self.register_buffer("bias", torch.ones(1, width))

            def forward(self, x):
                outs = [F.relu(step(x + self.bias[:1])) for step in self.parts.steps]
                outs = torch.stack(outs)
                return outs.sum(0) * torch.cat([self.bias, self.bias.clone()]).mean() + torch.exp(self.bias)


        Net(4)(torch.ones(2, 4))
    """
    header = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n\n\n"
    assert annotate(source, header=header).signatures == {"Net.forward": "x: Float[batch width] -> Float[batch width]"}
    lint()


def test_the_manuals_example(tmp_path, command):
    source, shown = re.search(r"```python\n(.*?)```\n.*?```diff\n(.*?)```", MANUAL, re.DOTALL).groups()
    write(tmp_path / "train.py", source)
    patch = command("annotate", "--diff", "train.py").out.splitlines()[2:]
    assert [line for line in patch if line.startswith(("+", "-"))] == shown.splitlines()
