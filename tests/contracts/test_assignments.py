"""Annotated assignments, and what else the rewriting of a module must keep."""

import contextlib
import itertools
import pickle
import sys
import textwrap
import types
import warnings

import cloudpickle
import pytest
import torch
from helpers import general_path_only, python, refused, write, z

import shapecontracts as sc
from shapecontracts.contracts.importing import instrumented

HEAD = """\
import asyncio, dataclasses, typing, weakref
from typing import Annotated, no_type_check as unchecked
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn, ones
import shapecontracts as sc
Row = Float[Tensor, "n"]
"""
_serial = itertools.count()


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a program as a module. Gives the module, the lines that end in `# !`, and our findings."""

    def run(program, future=False, rewrite=True):
        name = f"assigning_{next(_serial)}"
        source = ("from __future__ import annotations\n" if future else "") + HEAD + textwrap.dedent(program)
        path = write(tmp_path / f"{name}.py", source)
        module = types.ModuleType(name)
        module.__file__ = str(path)
        monkeypatch.setitem(sys.modules, name, module)
        code = instrumented(source.encode(), str(path), shapes_only=True) if rewrite else compile(source, path, "exec")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            exec(code, vars(module))
        marked = [number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# !")]
        findings = [f for warning in caught if warning.category is sc.ShapeWarning for f in warning.message.findings]
        return module, marked, findings

    return run


PROGRAMS = {
    "the arguments' names": """
        def f(x: Float[Tensor, "b d"]):
            good: Float[Tensor, "d b"] = x.T
            h: Float[Tensor, "b d"] = x.T  # !
            return h
        f(ones(2, 2)), f(ones(2, 2)), f(ones(2, 3)), f(ones(4, 5))
    """,
    "no other hints": """
        def f(a, b):
            "Doc."
            first: Row = a
            second: Row = b  # !
        f(ones(2), ones(2)), f(ones(3), ones(3)), f(ones(3), ones(2))
        assert f.__doc__ == "Doc."
    """,
    "each call has its own names": """
        def f(n):
            first: Row = ones(n)
            if n > 1:
                f(n - 1)
            second: Row = ones(n)
        def outer(x: Row):
            def helper():
                own: Row = ones(9)
            helper()
        f(3), outer(ones(2))
    """,
    "a result is not held to an assignment's names": """
        def f(x: Row) -> Float[Tensor, "k"]:
            h: Float[Tensor, "k"] = ones(3)
            return ones(4)
        f(ones(2))
    """,
    "an attribute": """
        class Net:
            def __init__(self, width):
                self.width = width
                self.later: Row = None
                self.good: Float[Tensor, "{width} {self.width}"] = ones(width, 2)  # !
                self.h: Int[Tensor, "n"] = ones(2)  # !
        Net(2), Net(2), Net(3)
    """,
    "a contract of its own": """
        @sc.contract(sizes="self")
        class Net:
            d = 3
            @torch.no_grad()
            def forward(self, x: Float[Tensor, "*b d"]):
                good: Float[Tensor, "*b 2*d"] = x.repeat(1, 2)
                wide: Float[Tensor, "*b 2*d"] = x  # !
                tall: Annotated[Tensor, sc.shape("*b d")] = x.repeat(len(x), 1)  # !
        Net().forward(ones(1, 3)), Net().forward(ones(1, 3)), Net().forward(ones(2, 3))
    """,
    "module level": """
        train: Row = ones(5)
        test: Row = ones(2)
        quoted: "Float[Tensor, '3']" = ones(2)  # !
        for _ in range(3):
            table: Row = ones(2, 2)  # !
    """,
    "generators and coroutines": """
        def items(x: Row):
            yield x
            h: Row = yield x  # !
            yield h
        async def later(x: Row):
            h: Row = await asyncio.sleep(0, ones(3))  # !
        stream = items(ones(2))
        next(stream), next(stream), stream.send(ones(3)), asyncio.run(later(ones(2)))
    """,
    "containers and unions": """
        def f(x: Row, other):
            either: Float[Tensor, "n k"] | Float[Tensor, "k n"] = ones(7, 2)
            same: Float[Tensor, "k"] | None = ones(7)
            pair: tuple[Row, int] = x, "unchecked"
            rows: list[Row] = [x, other]  # !
        f(ones(2), ones(2)), f(ones(2), ones(3))
    """,
    "a loop warns once": """
        def f(x: Float[Tensor, "b d"]):
            w: Float[Tensor, "d k"] = ones(3, 4)
            for step in range(1, 9):
                h: Float[Tensor, "b d"] = ones(step, 9)  # !
                out: Float[Tensor, "b k"] = x  # !
                rows: Float[Tensor, "rows"] = ones(step)
                again: Float[Tensor, "rows"] = ones(min(step, 5))  # !
        f(ones(2, 3))
    """,
    "sizes that change with each pass": """
        def generate(tokens: Float[Tensor, "b seq"]):
            for _ in range(3):
                logits: Float[Tensor, "b seq 5"] = ones(*tokens.shape, 5)
                tokens = torch.cat([tokens, ones(2, 1)], 1)
            done: Float[Tensor, "b seq"] = tokens
        def grow():
            seen: Row = ones(1)
            while len(seen) < 4:
                seen: Row = torch.cat([seen, ones(1)])
        def batches():
            sample: Row = ones(4)
            for size in (4, 4, 3):
                if size == 4:
                    full: Row = ones(size)
                batch: Row = ones(size)
                loss: Row = batch * 2
            for size in (4, 2):
                batch: Row = ones(size)
        generate(ones(2, 1)), grow(), batches()
    """,
    "hints that vary": """
        def f(n, size):
            from jaxtyping import Shaped
            Own = Shaped[Tensor, str(n)]
            a: Own = ones(n)
            b: Shaped[Tensor, f"{n}"] = ones(size)  # !
        f(2, 2), f(3, 3), f(4, 3)
    """,
    "hints that can't be read": """
        def f(x):
            a: Float[Tensor, "n + 1"] = x  # !
            b: Missing[Tensor, "n"] = x  # !
            c: Float[Tensor, "{missing}"] = x  # !
            d: Missing = x
            e: "just a remark" = x
            g: Float[Tensor, "2*unknown"] = x
            h: 1 / 0 + Missing = x
            return h
        assert f(1 * ones(2)) is not f(ones(2))
    """,
    "Python's own semantics": """
        log = []
        class Net:
            default: Row = ones(2, 2)
            h = property(lambda self: log.append("read"), lambda self, value: log.append("set"))
        @dataclasses.dataclass
        class Record:
            x: Row = dataclasses.field(default_factory=lambda: ones(2))
        def f(net):
            declared: Row
            net.h: Row = log.append("value") or ones(2)
            k: log.append("hint") = 1
            plain: int = "text"
            second: Row = ones(2)
            return sorted(locals())
        assert f(Net()) == ["k", "net", "plain", "second"] and log == ["value", "set"]
        def frees(n):
            big = ones(n)
            small: Float[Tensor, "{n}"] = ones(n)
            reference = weakref.ref(big)
            del big
            return reference()
        assert frees(2) is frees(2) is None
        lazy: Row = nn.UninitializedParameter()
    """,
    "no_type_check": """
        @typing.no_type_check
        @torch.no_grad()
        def f(x: Row, y: Float[Tensor, "a + b"] = None):
            h: Row = x
        @unchecked
        class Net:
            @property
            def first(self) -> Row:
                h: Row = ones(2, 2)
                return h
        def marked_later(x: Row):
            h: Row = x
        unchecked(marked_later)
        f(ones(2, 2)), Net().first, marked_later(ones(2, 2))
    """,
    "switched off": """
        from beartype import BeartypeConf, BeartypeStrategy
        @sc.contract(conf=BeartypeConf(strategy=BeartypeStrategy.O0))
        def f(x):
            h: Row = x
        f(ones(2, 2))
        with sc.mode("off"):
            h: Row = ones(2, 2)
    """,
}


@pytest.mark.parametrize(("future", "way"), [(False, contextlib.nullcontext), (True, general_path_only)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_only_the_marked_lines_warn(run, name, future, way):
    with way():
        _, marked, findings = run(PROGRAMS[name], future)
    assert sorted(finding.line for finding in findings) == marked, findings


def test_messages(run):
    (finding,) = run(PROGRAMS["the arguments' names"])[2]
    assert finding.message == "f: axis 0 (b) of h is 3, but axis 0 of x set b=2"
    assert (finding.severity, finding.rule) == ("warning", "contract-shape")
    assert run(PROGRAMS["no other hints"])[2][0].message == "f: axis 0 (n) of second is 2, but line 12 set n=3"


def test_a_filter_may_make_the_warning_an_error(run):
    module = run("def f(x):\n    h: Row = x")[0]
    with pytest.raises(sc.ShapeWarning, match="h has 2 axes"):
        module.f(z(2, 2))


def test_a_passing_line_stays_on_the_fast_path(run, monkeypatch):
    module = run("""
        def f(x: Float[Tensor, "*b d"], k):
            h: Float[Tensor, "*b d e"] = x[..., None]
            g: Float[Tensor, "*b e+d {k} 2*unknown"] = ones(*x.shape[:-1], x.shape[-1] + 1, k, 3)
        f(ones(2, 3), 1)
    """)[0]
    monkeypatch.setattr("shapecontracts.contracts.assignments._Line._decide", None)
    assert module.f(z(4, 5, 6), 2) is None


MODEL = """
    class Net(nn.Module):
        def forward(self, x):
            h: Float[Tensor, "b d"] = x * 2
            out: Float[Tensor, "b"] = F.relu(h).sum(1)
            return out
"""
TOOLS = {
    "compile": lambda net: torch.compile(net, fullgraph=True, backend="eager"),
    "export": lambda net: torch.export.export(net, (z(2, 3),), strict=False).module(),
    "strict export": lambda net: torch.export.export(net, (z(2, 3),), strict=True).module(),
    "fx": torch.fx.symbolic_trace,
    "jit.trace": lambda net: torch.jit.trace(net, z(2, 3)),
    "cloudpickle": lambda net: types.MethodType(pickle.loads(cloudpickle.dumps(_detached(type(net).forward))), net),
}


def _detached(function):
    function.__module__ = "__main__"  # so that it is pickled by value
    return function


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("tool", TOOLS)
def test_torchs_tools_take_annotated_assignments(run, tool):
    assert TOOLS[tool](run(MODEL)[0].Net())(torch.ones(2, 3)).tolist() == [6, 6]


SCRIPTED = """
    Activations = Tensor
    SCALE = 2

    @torch.jit.script
    def doubled(x: Activations) -> Activations:
        h: Activations = F.relu(x)
        g: Activations = h + h
        return g

    def helper(x: "Later") -> "Later":
        return torch.abs(x)

    class Net(nn.Module):
        def forward(self, x: "Later"):
            return F.relu(self.outside(helper(doubled(x))))

        @torch.jit.ignore
        def outside(self, x: Activations) -> Tensor:
            return x * SCALE

        def never_scripted(self, x: Row):
            return x

    Later = Tensor
    results = [torch.jit.script(scripted)(ones(2)).tolist() for scripted in (Net(), helper)]
"""


def test_torchscript_runs_as_without_us(run):
    plain, (rewritten, _, findings) = run(SCRIPTED, rewrite=False)[0], run(SCRIPTED)
    assert (rewritten.results, findings) == (plain.results, [])
    refused(rewritten.Net().never_scripted, z(2, 2))


def test_under_run_the_program_goes_on(tmp_path):
    source = HEAD + textwrap.dedent(PROGRAMS["the arguments' names"]) + "print('done')"
    done = python("-m", "shapecontracts", "run", write(tmp_path / "t.py", source), check=False)
    assert (done.returncode, done.stdout, done.stderr.count("t.py:12: warning")) == (1, "done\n", 1)
