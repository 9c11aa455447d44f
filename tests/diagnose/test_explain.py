"""`explain` changes nothing, keeps nothing, and never gets in the way."""

import asyncio
import bdb
import contextlib
import gc
import io
import sys
import tracemalloc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from helpers import DEVICES, load, z
from jaxtyping import Float
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import shapecontracts as sc
from shapecontracts.contracts.modes import state
from shapecontracts.diagnose import refusals, watcher

AS_IMPORTED = {
    cls: {name: vars(cls)[name] for name in ("_call_impl", "zero_grad", "__exit__") if name in vars(cls)}
    for cls in (nn.Module, torch.optim.Optimizer, torch.autograd.profiler.record_function)
}
SOURCE = """
import torch
from jaxtyping import Float
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.MaxPool2d(2)
        self.head = nn.Sequential(
            nn.Linear(1152, 120),
            nn.Linear(120, 10),
        )

    def forward(self, x: Float[torch.Tensor, "batch c h w"]):
        x = self.pool(x).flatten(1)
        return self.head(x)
"""


@pytest.mark.parametrize("device", DEVICES)
def test_the_same_exception_goes_on_with_a_note(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = load(tmp_path, SOURCE)
    model, x = module.Net().to(device), z(8, 32, 10, 10, device=device)
    with pytest.raises(RuntimeError) as plain:
        model(x)
    with pytest.raises(RuntimeError) as explained, sc.explain():
        model(x=x)
    assert (explained.type, explained.value.args) == (plain.type, plain.value.args)
    (note,) = explained.value.__notes__
    assert note.replace(module.__name__, "model").splitlines() == [
        "model.py:16: error: head.0 (Linear) expects 1152 features but receives 800  [linear-size]",
        "    return self.head(x)",
        "    input    batch=8 c=32 h=10 w=10",
        "    pool     batch=8 c=32 5 5",
        "    flatten  batch=8 800  (32*5*5)",
        "model.py:10: note: head.0 is built here",
        "    fix: nn.Linear(800, 120)",
        "      - nn.Linear(1152, 120),",
        "      + nn.Linear(800, 120),",
    ]


def training_step():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.TransformerEncoderLayer(8, 2, 8, batch_first=True))
    optimizer = torch.optim.Adam(model.parameters())
    checkpoint(model, torch.randn(2, 3, 8), use_reentrant=False).square().mean().backward()
    optimizer.step()
    return [p.grad for p in model.parameters()], model.state_dict(), torch.rand(3)


def fused_inference():
    torch.manual_seed(0)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 2).eval()
    with torch.no_grad():
        return encoder(torch.randn(2, 3, 8), src_key_padding_mask=torch.tensor([[False, True, True], [False] * 3]))


def transformed():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(3, 2), nn.Flatten(0)), torch.randn(4, 3)
    exported = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("n")},)).module()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    return torch.func.vmap(model)(x), compiled(x), exported(x[:3]), torch.fx.symbolic_trace(model)(x)


@pytest.mark.parametrize("program", [training_step, fused_inference, transformed])
@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_results_gradients_and_random_numbers_stay_the_same(program):
    torch.testing.assert_close(sc.explain()(program)(), program(), rtol=0, atol=0)


def fail(error):
    raise error


@pytest.mark.parametrize(
    "program",
    [
        lambda: fail(RuntimeError("mat1 and mat2 shapes cannot be multiplied")),
        lambda: fail(KeyboardInterrupt()),
        lambda: z(2).sum().backward(),
        lambda: z(2, requires_grad=True).add_(1),
        lambda: z(2, requires_grad=True).numpy(),
        lambda: torch.linalg.cholesky(z(2, 2)),
        lambda: z(2) + "one",
    ],
)
def test_other_exceptions_pass_untouched(program):
    with pytest.raises((Exception, KeyboardInterrupt)) as caught, sc.explain():
        program()
    assert not hasattr(caught.value, "__notes__")


def test_a_fault_of_ours_never_hides_the_users_error(monkeypatch):
    monkeypatch.setattr(refusals, "diagnose", lambda operation: 1 / 0)
    monkeypatch.setattr(watcher, "record_after", lambda *args: 1 / 0)
    with pytest.raises(RuntimeError, match="cannot be multiplied") as caught, sc.explain():
        nn.Linear(3, 1)(z(2, 2).T)
    assert caught.value.__context__ is None


def test_a_silent_bug_warns_once_for_each_line():
    @sc.explain()
    def step():
        return (z(4, 1) - z(4)).mean()

    with pytest.warns(sc.ShapeWarning) as caught:
        for _ in range(3):
            step()
    assert [warning.filename for warning in caught] == [__file__]


def assert_nothing_is_left():
    assert not torch.overrides.has_torch_function((z(1),))
    assert not state.observers
    for cls, members in AS_IMPORTED.items():
        assert {name: vars(cls)[name] for name in members} == members


def test_blocks_nest_and_leave_nothing_behind():
    with pytest.raises(RuntimeError) as caught, sc.explain(), sc.explain():
        assert sc.infer_in_features(nn.Linear(3, 1), (1, 4)) == 4
        z(2) + z(3)
    assert len(caught.value.__notes__) == 1
    assert_nothing_is_left()


def test_a_layer_of_ours_gains_the_steps():
    with pytest.raises(sc.ShapeError, match=r"flatten +2 12"), sc.explain():
        sc.nn.Linear(3, 1)(z(2, 3, 4).flatten(1))


def test_threads_and_coroutines():
    @sc.explain()
    def refuse(size):
        try:
            nn.Linear(1, 1)(z(2, size))
        except RuntimeError as error:
            return f"receives {size}" in error.__notes__[0]

    @sc.explain()
    async def later():
        z(2) + z(3)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(refuse, range(2, 20)))
    with pytest.raises(RuntimeError, match="broadcast-size"):
        asyncio.run(later())


def test_the_blocks_of_tasks_end_in_any_order():
    async def refuse(turns):
        with sc.explain():
            for _ in range(turns):
                await asyncio.sleep(0)
            with pytest.raises(RuntimeError) as caught:
                nn.Linear(3, 3)(z(2, 4))
        return len(caught.value.__notes__)

    async def both():
        return await asyncio.gather(refuse(1), refuse(5))

    assert asyncio.run(both()) == [1, 1]
    assert_nothing_is_left()


def test_a_generators_block_may_end_on_another_thread():
    def stream():
        with sc.explain():
            yield from (1, 2)

    started = stream()
    next(started)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(list, started).result() == [2]
    (z(4, 1) - z(4)).mean()  # no longer watched, or it would warn
    nn.ReLU()(z(1))
    assert_nothing_is_left()


def test_a_mode_of_the_programs_may_outlive_a_block():
    with contextlib.ExitStack() as stack:
        with sc.explain():
            stack.enter_context(torch.device("meta"))
        assert z(1).is_meta
    assert_nothing_is_left()


def test_a_traceback_repeats_none_of_the_programs_lines():
    with pytest.raises(RuntimeError) as caught, sc.explain():
        F.mse_loss(z(2), z(2)) + z(2) + z(3)
    assert [entry.name for entry in caught.traceback if str(entry.path) == __file__] == [sys._getframe().f_code.co_name]


def test_a_warning_in_a_decorated_function_still_points_at_its_caller():
    with pytest.warns(UserWarning) as caught:
        sc.explain()(lambda: warnings.warn("old", stacklevel=2))()
    assert (caught[0].filename, caught[0].lineno) == (__file__, sys._getframe().f_lineno - 1)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_the_history_goes_on_after_a_torchscript_module():
    scripted = torch.jit.trace(nn.Linear(2, 3), z(1, 2))
    with pytest.raises(RuntimeError, match=r"input +4 3\n +T +3 4"), sc.explain():
        nn.Linear(3, 1)(scripted(z(4, 2)).T)


def test_a_patch_that_spans_blocks_is_undone(monkeypatch):
    layer = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(layer.parameters(), lr=1)
    with sc.explain():
        monkeypatch.setattr(torch.optim.Optimizer, "zero_grad", lambda self: None)
    with sc.explain():
        layer(z(1)).backward()
        optimizer.zero_grad()
    assert layer.bias.grad is not None
    monkeypatch.undo()
    with sc.explain():
        optimizer.zero_grad()
    assert layer.bias.grad is None
    assert_nothing_is_left()


def test_an_optimizer_can_be_mocked():
    with sc.explain():
        optimizer = mock.create_autospec(torch.optim.SGD, instance=True)
        optimizer.zero_grad()
    assert optimizer.zero_grad.call_count == 1


def test_a_debugger_stops_once_on_a_line():
    stops = []

    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            stops.extend([frame.f_code.co_name] if frame.f_code.co_filename == __file__ else [])

    tracer = sys.gettrace()
    with sc.explain():
        Debugger().runcall(lambda: F.relu(torch.ones(1)))
    sys.settrace(tracer)
    assert stops == ["<lambda>"]


def test_no_tensor_is_kept_alive_or_marked():
    with sc.explain():
        x = nn.Conv2d(1, 1, 1)(z(4, 1, 1, 1)).flatten(1).detach()
        square = x * z(4)
        torch.save(x, saved := io.BytesIO())
        references = [weakref.ref(x), weakref.ref(square)]
        del x, square
        assert [reference() for reference in references] == [None, None]
    assert b"shapecontracts" not in saved.getvalue()


@pytest.mark.parametrize("full", [False, True])
def test_memory_is_flat_in_a_long_loop(full):
    cell = sc.attach(nn.GRUCell(3, 3), "b 3, b 3 -> b 3")
    hidden, sizes = z(2, 3), []
    with sc.explain(full=full), torch.no_grad(), contextlib.ExitStack() as stack:
        stack.callback(tracemalloc.stop)
        tracemalloc.start()
        for _ in range(2):
            for _ in range(200):
                hidden = F.relu(cell(hidden, hidden)).T.T
            gc.collect()
            sys._clear_type_cache()  # it keeps up to 4096 attribute names that torch's C++ makes
            sizes.append(tracemalloc.get_traced_memory()[0])
    assert sizes[1] - sizes[0] < 5000


class Hinted(nn.Module):
    def forward(self, x: Float[Tensor, "rows columns"]) -> Float[Tensor, "columns rows"]:
        return x.T


@pytest.mark.parametrize("has_contract", [False, True])
@pytest.mark.parametrize(
    "traced",
    [torch.jit.trace, lambda model, x: make_fx(lambda own: model(own), tracing_mode="symbolic")(x)],
    ids=["jit", "symbolic"],
)
def test_a_tracers_sizes_get_no_names(traced, has_contract, recwarn):
    model = sc.attach(Hinted(), "a b -> b a") if has_contract else Hinted()
    with sc.explain():
        graph = traced(model, z(2, 3))
    assert graph(z(4, 5)).shape == (5, 4)
    assert not [warning for warning in recwarn if warning.category is torch.jit.TracerWarning]
