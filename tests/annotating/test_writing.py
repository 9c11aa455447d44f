"""What is written into the source, and what stays as it is."""

import ast
import codecs
import subprocess

import pytest
from helpers import write

FLIP = "def flip(x):\n    return x.T\n\n\nflip(__import__('torch').ones(2, 3))\n"
FLIPPED = 'def flip(x: {0}[{1}, "batch features"]) -> {0}[{1}, "features batch"]:'
# The head of a file, what it becomes, and how hints are spelled there.
IMPORTS = {
    "joins": (
        "import torch\nfrom torch import nn\n",
        "import torch\nfrom jaxtyping import Float\nfrom torch import Tensor, nn\n",
    ),
    "sorted": (
        "import os\n\nimport torch\nfrom einops import rearrange\nfrom torch.nn import Linear\n",
        "import os\n\nimport torch\nfrom einops import rearrange\nfrom jaxtyping import Float\n"
        "from torch import Tensor\nfrom torch.nn import Linear\n",
    ),
    "one a line": (
        "import torch\nfrom jaxtyping import (\n    Bool,\n    Int,\n)\nfrom torch import (\n    Size,\n)\n",
        "import torch\nfrom jaxtyping import (\n    Bool,\n    Float,\n    Int,\n)\n"
        "from torch import (\n    Size,\n    Tensor,\n)\n",
    ),
    "taken": (
        "import torch\n\nTensor = torch.FloatTensor\nFloat = float\n",
        "import jaxtyping\nimport torch\n\nTensor = torch.FloatTensor\nFloat = float\n",
        "jaxtyping.Float",
        "torch.Tensor",
    ),
    "renamed": (
        "import torch\nfrom jaxtyping import Float as Real\nfrom torch import Tensor as T\n",
        "import torch\nfrom jaxtyping import Float as Real\nfrom torch import Tensor as T\n",
        "Real",
        "T",
    ),
    "only for type checkers": (
        "import typing\n\nimport torch\n\nif typing.TYPE_CHECKING:\n    from torch import Tensor\n",
        "import typing\n\nimport torch\nfrom jaxtyping import Float\n\n"
        "if typing.TYPE_CHECKING:\n    from torch import Tensor\n",
        "Float",
        "torch.Tensor",
    ),
    "none at all": ('"""Doc."""\n', '"""Doc."""\nfrom jaxtyping import Float\nfrom torch import Tensor\n\n'),
    "after the environment is set": (
        "import os\n\nos.environ['A'] = '1'\ntry:\n    import torch\nfinally:\n    pass\n",
        "import os\n\nos.environ['A'] = '1'\ntry:\n    import torch\nfinally:\n    pass\n"
        "from jaxtyping import Float\nfrom torch import Tensor\n",
    ),
    "on one line": (
        '"""Doc.\n"""; import torch; n = (\n1)\n',
        '"""Doc.\n"""; import torch; n = (\n1)\nfrom jaxtyping import Float\nfrom torch import Tensor\n',
    ),
}
ACCENTS = "import torch\n\n\ndef flip(é):  # à l'envers\n\treturn é.T\n\n\nflip(torch.ones(2, 3))"
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "latin-1": lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
}
LEFT_OUT = {
    "def f(x):\n    if len(x) == 0:\n        return None\n    return x\nf(x)": "the result, as line 8 never ran",
    "def f(x, mask=None):\n    return x\nf(x)": "no hint for mask, as it was None in every call",
    "def f(x):\n    return x\nf(x), f(x.numpy())": "no hint for x, as it is a tensor in some calls and ndarray in",
    "def f(x):\n    return x.max(0)\nf(x)": "the result, as its tensors are fields of torch.return_types.max",
    "def f(batch):\n    return 1\nf({'x': x, 'id': 'a'})": "holds str beside tensors, which takes a TypedDict",
    "def f(x) -> torch.Tensor:\n    return x, x\nf(x)": "it is declared as torch.Tensor, but can be a tuple",
    "def f(x: object):\n    return 1\nf(x)": "no hint for x, as it is declared as object",
    "def f(x):\n    1 / 0\ntry:\n    f(x)\nexcept Exception:\n    pass": "f: no hints, as none of its calls finished",
    "class Net(nn.Module):\n    def forward(self, x):\n        return x": "Net.forward: no hints, as it did not run",
    "def f(x):\n    return x\nf(x), torch.jit.script(f)": "f: no hints, as TorchScript compiles it",
    "def f(x):\n    return x\nf(x), torch.fx.symbolic_trace(f)": "f: no hints, as torch.fx traces it",
    "class Net(nn.Module):\n    def forward(self, x):\n        return x\nNet()(x), 0 and torch.jit.script(Net())": (
        "Net.forward: no hints, as train.py:9 may hand it to TorchScript"
    ),
    "def f(x):\n    # type: (torch.Tensor) -> int\n    return 1\nf(x)": "f: no hints, as it has a type comment",
    "import functools\nf = functools.singledispatch(len)\n@f.register\ndef g(x: torch.Tensor):\n    return x\nf(x)": (
        "g: no hints, as `singledispatch` goes by its annotations"
    ),
}


@pytest.mark.parametrize("name", IMPORTS)
def test_imports(name, annotate):
    before, after, *spelling = IMPORTS[name]
    signature = FLIPPED.format(*spelling or ("Float", "Tensor"))
    assert annotate(FLIP, header=before).source == after + FLIP.replace("def flip(x):", signature)


@pytest.mark.parametrize("name", SAVED)
def test_every_other_byte_stays(name, tmp_path, command):
    script = tmp_path / "train.py"
    script.write_bytes(SAVED[name](ACCENTS))
    patch = tmp_path / "hints.patch"
    wanted = ACCENTS.replace("torch\n", "torch\nfrom jaxtyping import Float\nfrom torch import Tensor\n", 1)
    wanted = SAVED[name](wanted.replace("def flip(é):", FLIPPED.format("Float", "Tensor").replace("(x", "(é")))

    patch.write_bytes(command("annotate", "--diff", script).raw)
    assert script.read_bytes() == SAVED[name](ACCENTS)
    subprocess.run(["git", "apply", "--whitespace=nowarn", patch], cwd=tmp_path, check=True)
    assert script.read_bytes() == wanted

    script.write_bytes(SAVED[name](ACCENTS))
    assert command("annotate", script).err == "Wrote 2 hints on 1 function in train.py.\n"
    assert script.read_bytes() == wanted
    assert command("annotate", script).err == "There are no hints to add.\n"
    assert script.read_bytes() == wanted


def test_names_that_the_project_has_other_uses_for(tmp_path, annotate):
    write(tmp_path / "config.py", "import torch\nTensor = torch.DoubleTensor\n")
    tools = write(tmp_path / "tools.py", "list = [1]\ndef halves(x):\n    return [x, x / 2]\n")
    source = "from config import *\nfrom tools import *\nassert halves(Tensor([1]))[0].dtype is torch.float64"
    assert annotate(source).status == 0
    assert 'builtins.list[Float[torch.Tensor, "length"]]' in tools.read_text()


def test_a_registry_and_a_name_like_a_tests_are_no_obstacle(annotate):
    source = """
        class Losses:
            register = staticmethod(lambda function: function)
        @Losses.register
        def test_loss(x):
            return x.mean()
        test_loss(torch.ones(2, 3))
    """
    assert annotate(source).signatures == {"test_loss": "x: Float[batch features] -> Float[]"}


def test_a_plain_beartype_gets_no_arithmetic(annotate):
    source = "from beartype import beartype\n@beartype\ndef half(x):\n    return x[::2]\nhalf(torch.ones(8))"
    assert annotate(source).signatures == {"half": "x: Float[length] -> Float[out_length]"}


def test_no_contract_stands_before_an_error_that_is_caught(annotate):
    source = """
        def inverse(x):
            return torch.linalg.inv(x)
        inverse(torch.eye(2))
        try:
            inverse(torch.zeros(2, 2))
        except RuntimeError:
            pass
    """
    assert "inverse: no contract, as the program catches its errors" in annotate(source, "--contract").said


def test_odd_signatures(annotate):
    source = annotate("""
        def first(x, /, scale=(1), *, bias=None): return x * scale + bias
        def second(
            x,  # (a comment) with: marks
            note=":)",
        ) :
            return x
        first(torch.ones(2), bias=torch.ones(2)), second(torch.ones(2))
    """).source
    hint = 'Float[Tensor, "length"]'
    assert f"def first(x: {hint}, /, scale=(1), *, bias: {hint} | None = None) -> {hint}: return" in source
    assert f'    x: {hint},  # (a comment) with: marks\n    note=":)",\n) -> {hint} :\n' in source


def test_a_bare_tensor_is_refined_in_place(annotate):
    assert annotate("""
        from typing import Dict, Optional, Sequence, Tuple
        def hide(x: torch.Tensor, mask: Optional[torch.Tensor] = None) -> Tuple[torch.Tensor, int]:
            return x * (1 if mask is None else mask), 1
        def report(ids: torch.LongTensor) -> Dict[str, torch.Tensor]:
            return {"ids": ids, "mean": ids.float().mean()}
        def first(xs: Sequence[torch.Tensor]) -> "torch.Tensor":
            return sum(xs)
        x = torch.randn(2, 3)
        hide(x, x), report(x.long()), first([x, x])
    """).signatures == {
        "hide": "x: Float[batch features], mask: Optional[Float[batch features]] -> Tuple[Float[batch features], int]",
        "report": "ids: Int[batch seq] -> Dict[str, Int[batch seq] | Float[]]",
        "first": "xs: Sequence[Float[batch features]] -> Float[batch features]",
    }


def test_declared_names_are_kept_and_shared(annotate):
    assert annotate("""
        from jaxtyping import Float
        from torch import Tensor
        Images = Float[Tensor, "n c h w"]
        def product(x: Float[Tensor, "rows features"], y):
            return (x @ y).T
        def grey(x: Images):
            return x.mean(1)
        def flip(x):
            flipped: Float[Tensor, "time items"] = x.T
            return flipped
        product(torch.randn(2, 3), torch.randn(3, 5)), grey(torch.randn(2, 3, 4, 5)), flip(torch.randn(2, 3))
    """).signatures == {
        "product": "x: Float[rows features], y: Float[features y_features] -> Float[y_features rows]",
        "grey": "x: Images -> Float[n h w]",
        "flip": "x: Float[items time] -> Float[time items]",
    }


@pytest.mark.parametrize(("source", "said"), LEFT_OUT.items(), ids=LEFT_OUT.values())
def test_it_says_what_it_left_out(source, said, annotate):
    assert said in annotate(f"x = torch.randn(2, 3)\n{source}\n").said


def test_contracts_are_added_where_the_program_keeps_them(annotate, command, tmp_path):
    annotated = annotate(
        """
        class Net(nn.Module):
            @staticmethod
            def flip(x, scale: float = 1):
                return x.T * scale

            def forward(self, x, rate: int):
                return self.flip(x)
        Net()(torch.randn(2, 3), 0.5)
        """,
        "--contract",
    )
    functions = [node for node in ast.walk(ast.parse(annotated.source)) if isinstance(node, ast.FunctionDef)]
    assert [list(map(ast.unparse, node.decorator_list)) for node in functions] == [["staticmethod", "sc.contract"], []]
    assert "Net.forward: no contract, as rate is declared as int, but is float" in annotated.said
    assert command("annotate", "--contract", "train.py").err.endswith("There are no hints to add.\n")
    write(tmp_path / "train.py", annotated.source + "Net.flip(torch.randn(2, 3, 4))\n")
    assert "ShapeError" in command("annotate", "train.py").err


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        ("os.chmod(__file__, 0o444)", "is read-only"),
        ("open(__file__, 'a').write('#')", "has changed since it was read"),
    ],
)
def test_no_file_is_written_if_one_cannot_be(spoil, reason, tmp_path, command):
    tools = write(tmp_path / "tools.py", "def double(x):\n    return 2 * x\n")
    script = write(tmp_path / "train.py", f"import os, torch, tools\n{FLIP}tools.double(torch.ones(2))\n{spoil}\n")
    done = command("annotate", "train.py")
    assert (done.status, done.err.splitlines()[0]) == (1, f"Nothing was edited: train.py {reason}.")
    assert "+++ b/tools.py" in done.out
    assert "Float" not in tools.read_text() + script.read_text()


def test_files_outside_the_project_are_left_alone(tmp_path_factory, annotate):
    library = write(tmp_path_factory.mktemp("clone") / "tools.py", "def double(x):\n    return 2 * x\n")
    said = annotate(
        f"import sys\nsys.path.append({str(library.parent)!r})\nimport tools\ntools.double(torch.ones(2))"
    ).said
    assert "tools.py:1: note: no hints, as this file is outside the project" in said
    assert "Float" not in library.read_text()
