"""A dry run beside other threads, with what can't be copied, and with more data in reach than it needs."""

import collections
import gc
import logging
import queue
import random
import sqlite3
import threading
import time
import tracemalloc
import types
import warnings
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import load, python, write
from torch import nn

import shapecontracts as sc

fake_and_real = pytest.mark.parametrize("needs_values", [False, True], ids=["fake", "real"])


class Calls(nn.Linear):
    def __init__(self, function, needs_values=False):
        super().__init__(4, 4)
        self.function, self.needs_values = function, needs_values

    def forward(self, x):
        if self.needs_values:
            x.numpy()
        self.function(x)
        return super().forward(x)


class Meanwhile(logging.Handler):
    """Has another thread do some work in the middle of a dry run, which shares loggers and their handlers."""

    def __init__(self, work):
        super().__init__()
        self.work, self.results, self.requests = work, [], queue.Queue()
        self.thread = threading.Thread(target=self.serve, daemon=True)

    def serve(self):
        while self.requests.get():
            try:
                self.results.append(self.work())
            finally:
                self.requests.task_done()

    def wait(self, *ignored):
        if threading.current_thread() is not self.thread:
            self.requests.put(True)
            self.requests.join()

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *error):
        self.requests.put(False)
        self.thread.join()


def seed_all():
    torch.manual_seed(0), random.seed(0), np.random.seed(0)


def draw():
    return torch.rand(1).item(), random.random(), np.random.rand()


@fake_and_real
def test_another_thread_draws_the_numbers_that_it_would_have(needs_values):
    def use(x):
        F.dropout(x), torch.randn_like(x), random.random(), np.random.rand()
        other.wait()
        seed_all()
        other.wait()

    model = Calls(use, needs_values)
    seed_all()
    with Meanwhile(draw) as other:
        assert sc.trace(model, (3, 4), training=True).ok
    drawn = [*other.results, draw()]
    seed_all()
    assert drawn == [draw() for _ in range(3)]


SHARED = """
import torch
outputs = []
class Net(torch.nn.Linear):
    inputs = []
    def forward(self, x):
        self.inputs.append(x), outputs.append(x)
        self.meanwhile.wait()
        return super().forward(x)
model = Net(4, 4)
def step():
    return model(torch.ones(1, 4))
"""


def test_another_thread_goes_on_with_the_same_model_and_globals(tmp_path):
    program = load(tmp_path, SHARED)
    with Meanwhile(program.step) as program.model.meanwhile:
        assert sc.trace(program.model, (3, 4)).ok
    for tensors in (program.model.meanwhile.results, program.outputs, program.Net.inputs):
        assert [(type(tensor), tensor.shape) for tensor in tensors] == [(torch.Tensor, (1, 4))]


def test_another_thread_keeps_its_warnings_filters_and_logs(caplog):
    def work():
        warnings.warn_explicit("from another thread", UserWarning, "file.py", 1, module="torch.nn")
        warnings.filterwarnings("ignore", "added meanwhile")
        logging.getLogger("torch._subclasses.fake_tensor").error("logged meanwhile")

    def use(x):
        warnings.warn("a real run will give this", stacklevel=1)
        other.wait()

    log = logging.getLogger("torch._subclasses.fake_tensor")
    log.addHandler(caplog.handler)
    with pytest.warns(UserWarning) as given, Meanwhile(work) as other:
        assert sc.trace(Calls(use), (3, 4)).ok
        assert warnings.filters[0][1].pattern == "added meanwhile"
    log.removeHandler(caplog.handler)
    assert [str(warning.message) for warning in given] == ["from another thread"]
    assert "logged meanwhile" in caplog.text


def test_dry_runs_in_several_threads_and_inside_each_other():
    seen, inner = [], Calls(lambda x: seen.append(time.sleep(0.01)))
    model, tables, forward = Calls(lambda x: sc.trace(inner, (1, 4))), [], Calls.forward
    threads = [threading.Thread(target=lambda: tables.append(sc.trace(model, (3, 4)))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert ([table.ok for table in tables], seen) == ([True] * 3, [])
    assert vars(Calls)["forward"] is forward


@fake_and_real
@pytest.mark.parametrize("run", [sc.trace, sc.build, sc.infer_in_features])
def test_what_cannot_be_copied_is_refused_when_it_is_used(run, needs_values):
    numbers, database, batches = (n for n in range(3)), sqlite3.connect(":memory:"), queue.Queue()

    def swallows(x):
        try:
            next(numbers)
        except Exception:
            return

    for use, cause in [
        (swallows, "generator object"),
        (lambda x: database.execute("create table calls (n)"), "sqlite3.Connection"),
        (lambda x: batches.get(), "waits for another thread"),
    ]:
        with pytest.raises(sc.ContractError, match=rf"test_isolation.py:\d+: .*{cause}.*can't be copied"):
            run(Calls(use, needs_values), (3, 4))
    assert (next(numbers), database.execute("select * from sqlite_master").fetchall()) == (0, [])
    database.close()


@fake_and_real
def test_a_dataset_in_reach_of_a_hook_is_not_copied(needs_values):
    rows = [{"labels": [n]} for n in range(100_000)]
    trainer = types.SimpleNamespace(steps=collections.Counter(), rows=rows, images=np.ones(2**23))
    model = Calls(lambda x: trainer.steps.update([trainer.rows[5]["labels"][0], trainer.images[0]]), needs_values)
    sc.trace(model, (3, 4))
    tracemalloc.start()
    assert sc.trace(model, (3, 4)).ok
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < trainer.images.nbytes / 4
    assert not trainer.steps


def test_a_model_is_freed_as_soon_as_it_is_dropped():
    sc.trace(nn.ReLU(), (3, 4))  # the imports of a first run keep its frames
    model = nn.Sequential(nn.Linear(4, 4))
    gc.disable()
    try:
        assert sc.trace(model, (3, 4)).ok
        layer = weakref.ref(model[0])
        del model
        assert layer() is None
    finally:
        gc.enable()


def test_a_large_tensor_has_its_values_in_a_real_run():
    table = torch.arange(2**21, dtype=torch.float64)

    class Slices(nn.Module):
        def forward(self, x):
            return x[:, : int(table[3])]

    assert sc.infer_in_features(Slices(), (2, 9)) == 3


def test_a_module_first_imported_in_a_dry_run_has_real_tensors(tmp_path, monkeypatch):
    write(tmp_path / "imported_late.py", "import torch\nONES = torch.ones(4)")
    monkeypatch.syspath_prepend(tmp_path)

    def use(x):
        from imported_late import ONES

        ONES.add_(x[0])

    assert sc.trace(Calls(use), (3, 4)).ok
    assert __import__("imported_late").ONES.tolist() == [1] * 4


LIBRARY = """
import functools, random, torch
seen, TABLES = [], {}
ones = functools.cache(torch.ones)
class Net(torch.nn.Linear):
    def forward(self, x):
        seen.append(x)
        Net.is_filled = True
        Net.last = TABLES[random.random()] = ones(4)
        return x.numpy() if self.needs_values else x
"""


@fake_and_real
def test_an_installed_librarys_caches_keep_no_tensor_of_the_run(tmp_path, needs_values):
    write(tmp_path / "site-packages/layers.py", LIBRARY)
    script = f"""if True:
        import layers, shapecontracts as sc
        model = layers.Net(4, 4)
        model.needs_values = {needs_values}
        assert sc.trace(model, (3, 4)).ok
        attributes = {{"last", "is_filled"}} & set(vars(layers.Net))
        print(layers.seen, layers.TABLES, attributes, layers.ones.cache_info().currsize)
    """
    assert python("-c", script, cwd=tmp_path / "site-packages").stdout == "[] {} set() 0\n"


def test_a_distributed_model_runs_without_its_peers(tmp_path):
    torch.distributed.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5)))
        assert sc.trace(model, (3, 4), training=True).rows[-1].outputs[0].shape == (3, 5)
        model(torch.randn(3, 4)).sum().backward()
        assert model.module[1].num_batches_tracked == 1
    finally:
        torch.distributed.destroy_process_group()


DRAWS = (
    "F.dropout(x) F.dropout1d(x) F.alpha_dropout(x,training=True) torch.dropout(x,.5,True) F.rrelu(x,training=True) "
    "torch.feature_dropout(x,.5,True) torch.native_dropout(x,.5,True) F.gumbel_softmax(x) x.clone().uniform_() "
    "F.fractional_max_pool2d(x[None],2,1) F.scaled_dot_product_attention(x,x,x,dropout_p=.5) x.clone().cauchy_() "
    "nn.GRU(4,4,2,dropout=.5)(x) nn.MultiheadAttention(4,2,.5)(x,x,x) x.bernoulli() x.multinomial(1) x.normal_() "
    "torch.normal(x) torch.poisson(x) torch.randint_like(x,3) torch.distributions.Beta(x+1,x+1).sample() "
    "x.clone().exponential_() x.clone().geometric_(.5) x.clone().log_normal_() x.clone().random_(3) "
    "nn.init.orthogonal_(x.clone()) torch.svd_lowrank(x,1) torch.rand(1,generator=torch.default_generator)"
).split()


@pytest.mark.parametrize("code", DRAWS)
def test_no_kernel_of_a_real_run_draws_from_torchs_generator(code):
    model = Calls(lambda x: eval(code), needs_values=True)
    before = torch.get_rng_state()
    with Meanwhile(draw):
        assert sc.trace(model, (3, 4), training=True).ok
    assert torch.equal(torch.get_rng_state(), before)


def test_numpy_does_not_write_to_a_models_file_by_its_descriptor(tmp_path):
    class Logging(nn.Module):
        def forward(self, x):
            np.save(self.file, np.ones(3))
            return x

    model = Logging()
    with open(tmp_path / "log.npy", "wb") as model.file:
        sc.trace(model, (1, 2))
    assert (tmp_path / "log.npy").read_bytes() == b""
