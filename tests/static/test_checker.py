"""Small programs. A line that ends in `# rule` must get that finding, and no other line may get any."""

import re
from pathlib import Path

import pytest
from cases import BUGS, CORRECT, assert_explains
from helpers import apply, write

PROGRAMS = {
    "sizes in the source, with no main": """
        class Net(nn.Module):
            def __init__(self, classes):
                super().__init__()
                self.conv, self.fc = nn.Conv2d(3, 8, 5), nn.Linear(100, classes)
            def forward(self, x: Float[Tensor, "batch channels 12 12"]):
                return self.fc(self.conv(x).flatten(1))  # linear-size
    """,
    "names that must be equal": """
        def swapped(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
            return x.transpose(1, 2)  # contract-shape
        def shrunk(x: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b 3 h w"]:
            return F.avg_pool2d(x, 3, 1)  # contract-shape
        def scores(q: Float[Tensor, "b n d"], k: Float[Tensor, "b m d"]):
            return q @ k  # matmul-size
        def variadic(x: Float[Tensor, "*b d"]) -> Float[Tensor, "*b"]:
            return x.sum(-1, keepdim=True)  # contract-shape
        def reduced(x: Float[Tensor, "*b n d"]) -> Float[Tensor, "*b d"]:
            return x.sum(-1)  # contract-shape
        def leading(x: Float[Tensor, "*b n 1"]) -> Float[Tensor, "*b 1"]:
            return x.sum(-3)  # contract-shape
        def dtype(x: Float[Tensor, "b d"]) -> Float[Tensor, "b"]:
            return x.argmax(1)  # contract-dtype
        def unpack(x: Float[Tensor, "b c h w"]):
            b, t, c = x.shape  # no-such-axis
    """,
    "a setting against twice itself": """
        class Tagger(nn.Module):
            def __init__(self, hidden: int):
                super().__init__()
                self.rnn = nn.GRU(4, hidden, batch_first=True, bidirectional=True)
                self.fc = nn.Linear(hidden, 2)
            def forward(self, x: Float[Tensor, "batch seq d"]):
                return self.fc(self.rnn(x)[0])  # linear-size
    """,
    "sizes that merely have to be chosen well": """
        def odd(x: Float[Tensor, "b 1 n"]) -> Float[Tensor, "b 1 n"]:
            return F.conv_transpose1d(F.conv1d(x, torch.ones(1, 1, 3), stride=2), torch.ones(1, 1, 3), stride=2)
        def one_output(x: Float[Tensor, "b outputs"]) -> Float[Tensor, "b"]:
            return x.squeeze(-1)
        def cached(x: Float[Tensor, "b new"], mask: Float[Tensor, "b all"], past: int = 0):
            return x * mask[:, past:]
        def rgb(x: Float[Tensor, "b c"]) -> Float[Tensor, "b 3"]:
            assert x.shape[1] == 3
            return x
        def along(x: Float[Tensor, "a b"], dim: int):
            return x.sum(dim)
        def crop(x: Float[Tensor, "b long"], keep: Bool[Tensor, "b seq"]) -> Float[Tensor, "b seq"]:
            return x[:, : keep.shape[1]] * keep
        def last(x: Float[Tensor, "b n"], y: Float[Tensor, "b m"]) -> Float[Tensor, "b m"]:
            return x[:, -y.shape[1] :]
        def volume(x: Float[Tensor, "1 h w depth"]):
            return F.avg_pool3d(F.avg_pool3d(x, 4), 4)
        def square(x: Float[Tensor, "b n c"]):
            side = int(x.shape[1] ** 0.5)
            return x.view(x.shape[0], side, side, -1)
    """,
    "every spelling": """
        from typing import Annotated, Optional
        Row = Float[Tensor, "n"]
        def aliased(x: "Row", y: Optional[Row] = None) -> Row:
            return x if y is None else torch.cat([x, y])  # contract-shape
        def validated(x: Annotated[Tensor, sc.shape("a b")]) -> Annotated[Tensor, sc.shape("b")]:
            return x.sum(1)  # contract-shape
        @sc.contract("a b -> a")
        def signed(x):
            sc.expect(x.T, "a b")  # contract-shape
        sc.attach(nn.ReLU(), "b 3")(torch.ones(2, 4))  # contract-shape
        sc.nn.Linear(3, 4, dims="b 3 -> b 5")(torch.ones(2, 3))  # contract-shape
        sc.nn.MSELoss()(torch.ones(2, 1), torch.ones(2))  # loss-target
        model = sc.build(nn.Sequential(nn.Flatten(), sc.nn.Linear(..., 2)), (1, 3, 4))
        model(torch.ones(1, 3, 5))  # linear-size
    """,
    "inheritance, configs, loops and einops": """
        import dataclasses, einops
        @dataclasses.dataclass
        class Config:
            widths: list = dataclasses.field(default_factory=lambda: [4, 8])
        class Base(nn.Module):
            def __init__(self, cfg):
                super().__init__()
                self.blocks = nn.ModuleList()
                for a, b in zip([2] + cfg.widths, cfg.widths):
                    self.blocks.append(nn.Linear(a, b))
            def forward(self, x):
                for block in self.blocks:
                    x = block(x)
                return x
        class Child(Base):
            def forward(self, x):
                return einops.rearrange(super().forward(x), "b (h d) -> b h d", h=3)  # einops
        def main(args):
            for _ in range(args.epochs):
                Child(Config()).to(args.device)(torch.randn(5, 2, device="cuda"))
    """,
    "what is unknown is never an error": """
        import library, pytest
        def main(flag, count):
            x = torch.ones(2, 3)
            if flag:
                x = x.T
            x @ torch.ones(2, 2)
            layers, y = [nn.Linear(3, 4)], torch.ones(2, 3)
            if flag:
                layers.append(nn.Linear(4, 5))
            nn.Linear(5, 1)(nn.Sequential(*layers)(y))
            for _ in range(count):
                y = torch.cat([y, y], 1)
            nn.Linear(6, 1)(y)
            model = nn.Sequential(nn.Linear(9, 1))
            library.adapt(model)
            model(torch.ones(3))
            z = torch.ones(2, 3)
            if z.shape[1] == count:
                nn.Linear(7, 1)(z)
            with pytest.raises(RuntimeError):
                z + z.T
            try:
                z + z.T
            except RuntimeError:
                pass
            z + z.T  # shapecontracts: ignore[broadcast-size]
        class Cache(nn.Module):
            def __init__(self):
                super().__init__()
                self.past = torch.zeros(0)
            def fill(self, x):
                self.past = x
            def forward(self, x: Float[Tensor, "b 4"]) -> Float[Tensor, "b 4"]:
                return self.past
    """,
    "sizes that depend on data": """
        from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
        def picked(x: Float[Tensor, "n 4"], keep: Bool[Tensor, "n"]):
            x[keep] + torch.ones(7, 4)
            x[keep] + torch.ones(5)  # broadcast-size
            keep.nonzero() @ torch.ones(2, 2)  # matmul-size
        def packed(x: Float[Tensor, "batch seq 4"], lengths):
            states, _ = nn.GRU(4, 6)(pack_padded_sequence(x, lengths, batch_first=True))
            nn.Linear(5, 1)(pad_packed_sequence(states, batch_first=True)[0])  # linear-size
    """,
    "layers that torch copies": """
        scale = torch.tensor(2.0)
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8), 3)
        encoder(torch.ones(5, 2, 8) * scale) + torch.ones(7)  # broadcast-size
    """,
    "malformed": """
        def f(x: Float[Tensor, "n + 1"]): ...  # malformed-dims
        @sc.contract("a, b")
        def g(x): ...  # malformed-dims
        sc.attach(nn.ReLU(), "a -> b -> c")  # malformed-dims
    """,
    "no end, and no limit to the size": """
        def spin(x: Float[Tensor, "n"]):
            while True:
                x = x + 1
        def deep(x: Float[Tensor, "n"]):
            return deep(deep(x))
        def huge():
            torch.zeros(10**7, 10**7).unbind(0), torch.zeros(10**30), [0] * 10**12, 10**10**10, "a" * 10**12
            nn.LSTM(2, 2, 10**9), torch.tensor(range(10**12)), nn.Linear(10**6, 10**6)
            return [[[a for a in range(4000)] for b in range(4000)] for c in range(4000)]
        def replace_activations(module):
            for child in module.children():
                replace_activations(child)
            torch.ones(2) + torch.ones(3)  # broadcast-size
        def after():
            nn.GRU(2, 3)(torch.ones(10**6, 1, 2))[0] + torch.ones(2)  # broadcast-size
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(name, check, tmp_path):
    findings = check(PROGRAMS[name]).findings
    lines = enumerate((tmp_path / "program.py").read_text().splitlines(), 1)
    expected = [(number, marked[1]) for number, line in lines if (marked := re.search(r"# ([\w-]+)$", line))]
    assert [(finding.line, finding.rule) for finding in findings] == expected, "\n".join(map(str, findings))


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_is_explained_and_its_mended_twin_is_quiet(name, check, really_run):
    bug = BUGS[name]
    finding = check(bug.broken, imports="").findings[0]
    assert_explains(finding, bug)
    if finding.fixes[0].edits:
        apply(finding.fixes[0])
        really_run()
        assert check(Path(finding.path).read_text(), imports="").findings == []
    assert check(bug.mended, imports="").findings == []


def test_correct_code_that_looks_suspicious(check):
    assert check(CORRECT, imports="").findings == []


def test_messages_speak_in_names(check):
    (finding,) = check(PROGRAMS["a setting against twice itself"]).findings
    assert finding.message.startswith("fc (Linear) expects hidden features but receives 2*hidden")
    assert finding.fix == "nn.Linear(hidden * 2, 2)"


def test_a_size_that_depends_on_data_is_not_made_up(check):
    (finding,) = check("found = torch.ones(3, 2).nonzero()\nfound @ torch.ones(5)").findings
    assert "found (?, 2)" in finding.message


def test_reveal_shape(check):
    program = """
        def f(x: Float[Tensor, "batch c h w"], y: Float[Tensor, "*rest d"], other):
            sc.reveal_shape(F.max_pool2d(x, 2)[..., 1:])
            sc.reveal_shape(x.flatten(2).sum(1, keepdim=True))
            sc.reveal_shape(torch.cat([y, y], -1))
            sc.reveal_shape(other)
    """
    shown = [finding.message.removeprefix("Revealed shape is ") for finding in check(program).findings]
    assert shown == ['"batch c h//2 w//2-1"', '"batch 1 h*w"', '"*rest 2*d"', "unknown"]


def test_calls_across_files_and_re_exports(check, tmp_path):
    write(tmp_path / "pkg/__init__.py", "from .layers import make")
    write(tmp_path / "pkg/kinds.py", "from torch import nn\nWIDTH = 4")
    write(tmp_path / "pkg/layers.py", "from .kinds import *\ndef make():\n    return lambda x: nn.Linear(WIDTH, 1)(x)")
    (finding,) = check("import pkg\npkg.make()(torch.ones(5))").findings
    assert (finding.source, finding.notes[0].line) == ("pkg.make()(torch.ones(5))", 3)


def test_nothing_is_run_read_or_written(check, tmp_path):
    write(tmp_path / "helper.py", "open('imported', 'w')\nSIZE = 3")
    program = """
        import os, helper
        open("opened", "w"), os.system("touch ran"), eval("open('evaluated', 'w')")
        torch.save(torch.ones(1), "saved"), torch.from_file("mapped", shared=True, size=1)
        torch.ones(1).numpy().tofile("t")
        torch.load("absent"), torch.hub.load("absent", "model")
        torch.manual_seed(1), torch.set_default_dtype(torch.half)
        torch.ones(helper.SIZE) + torch.ones(2)
    """
    assert len(check(program).findings) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["helper.py", "program.py"]


def test_the_users_stubs(check, tmp_path):
    write(tmp_path / "pyproject.toml", '[tool.shapecontracts]\nstubs = ["shapes"]')
    stub = """
        from jaxtyping import Float
        from torch import Tensor
        def embed(x: Float[Tensor, "b 2"], k: int) -> Float[Tensor, "b {k}"]: ...
    """
    write(tmp_path / "shapes/vendor/ops.pyi", stub)
    program = "from vendor.ops import embed\nembed(torch.ones(4, 3), 1)\nembed(torch.ones(4, 2), 8) + torch.ones(7)"
    assert [finding.rule for finding in check(program).findings] == ["contract-shape", "broadcast-size"]
