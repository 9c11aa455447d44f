"""The program runs as it would, and calling its functions again leaves no mark."""

import pytest
import torch
from helpers import write

from shapecontracts.annotating.observing.history import History
from shapecontracts.annotating.rows import RESULT, Array, FunctionId, Number, Row

TRAINING = """
def score(x):
    return model(x).sum()
model = nn.Linear(3, 1)
optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for _ in range({optimizers})]
try:
    for step in range(10**9):
        print(step, file=open("steps.txt", "w"))
        score(torch.randn(2, 3)).backward()
        [optimizer.step() for optimizer in optimizers]
        {then}
except (KeyboardInterrupt, Exception):
    {handler}
"""
SCORE = {"score": "x: Float[batch features] -> Float[]"}
ACTS = {
    "torch.save(x, 'out/x.pt')": "it calls torch's save",
    "torch.jit.trace(torch.nn.Linear(len(x), 9000), x.T).save('out/model.pt')": "it calls torch.jit._trace",
    "os.write(descriptor, b'.')": "it calls write",
    "numpy.ones(3).tofile(log)": "it calls ndarray.tofile",
    "atexit.register(print, x.shape)": "it calls register",
    "print(x.shape, file=sys.__stdout__, flush=True)": None,
    "time.sleep(0.01)": "it calls sleep",
    "print(x.shape, file=open('out/log.txt', 'a'))": "it writes a file",
    "os.makedirs(f'out/{len(os.listdir(\"out\"))}')": "it calls os.mkdir",
    "os.system('echo again >> out/log.txt')": "it calls os.system",
    "x.numpy().tofile('out/x.bin')": "it hands a tensor to numpy",
    "tracker.log(len(x))": "it calls tracker",
    "log.write(str(x.shape)), log.flush(), logging.warning(x.shape), print(x.shape)": None,
}


@pytest.mark.parametrize("optimizers", [0, 1, 2])
def test_steps_end_a_run_unseen_by_its_handlers(optimizers, annotate, tmp_path):
    source = TRAINING.format(optimizers=optimizers, then="", handler="torch.save(model, 'last.pt')")
    annotated = annotate(source, "--steps", 3)
    assert (annotated.status, annotated.signatures) == (0, SCORE)
    assert annotated.said.startswith("Stopped after 3 steps. Code that runs later gets no hints.\nWrote")
    assert (tmp_path / "steps.txt").read_text() == "3\n"
    assert not (tmp_path / "last.pt").exists()


@pytest.mark.parametrize(
    ("then", "status", "said"),
    [
        ("__import__('signal').raise_signal(2)", 130, "Interrupted. The hints are those of the calls that finished."),
        ("score(torch.randn(2, 3, 4, 5))", 1, "The program failed. The hints are those of the calls that finished."),
        ("raise SystemExit(7)", 7, "Wrote 2 hints"),
    ],
)
def test_calls_that_finished_count_however_the_run_ends(then, status, said, annotate):
    annotated = annotate(TRAINING.format(optimizers=1, then=then, handler="raise"))
    assert (annotated.status, annotated.signatures) == (status, SCORE)
    assert said in annotated.said


def test_steps_end_a_run_that_swallows_all_and_saves_at_last(annotate, tmp_path):
    source = """
        model = nn.Linear(3, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        try:
            while True:
                try:
                    optimizer.step()
                except:
                    continue
        finally:
            torch.save(model, "trained.pt")
    """
    assert annotate(source, "--steps", 2).said.startswith("Stopped after 2 steps, and `torch.save` was skipped")
    assert not (tmp_path / "trained.pt").exists()


def test_a_copy_cleans_up_nothing_and_the_original_does_so_in_time(annotate, tmp_path):
    source = """
        import os
        class Folder:
            def __init__(self, keep):
                self.keep = keep
            def __del__(self):
                self.keep or os.rmdir("results")
        class Net(nn.Module):
            def __init__(self, keep):
                super().__init__()
                self.folder = Folder(keep)
            def forward(self, x):
                return x.T
        def show(folder, x):
            return x
        os.makedirs("results", exist_ok=True)
        show(Folder(keep=False), torch.ones(2))
        os.mkdir("results")
        Net(keep=True)(torch.ones(2, 3))
    """
    assert "Net.forward" in annotate(source, "--steps", 1).signatures
    assert (tmp_path / "results").is_dir()


def test_the_program_may_leave_its_streams_and_its_folder_gone(annotate):
    source = """
        import os, sys, tempfile
        def flip(x):
            return x.T
        with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as sys.stdout:
            os.chdir(folder)
            flip(torch.ones(2, 3))
    """
    assert annotate(source, "--steps", 1).said == "Wrote 2 hints on 1 function in train.py.\n"


def test_the_program_gets_its_arguments_and_computes_the_same(tmp_path, command):
    source = """
        import random, sys, torch
        def noisy(x):
            return torch.nn.functional.dropout(x) + random.random()
        random.seed(0)
        print(__name__, sys.argv, noisy(noisy(torch.ones(2, 3))), torch.rand(1))
    """
    write(tmp_path / "train.py", source)
    plain = command("run", "train.py", "--steps", "--diff").out
    assert command("annotate", "train.py", "--steps", "--diff").out == plain
    assert "['train.py', '--steps', '--diff']" in plain


@pytest.mark.parametrize("act", ACTS)
def test_a_replay_acts_on_nothing_outside(act, tmp_path, command):
    write(
        tmp_path / "site-packages/tracker.py",
        "import os\nfile = os.open('out/sent', 65)\nlog = lambda n: os.write(file, b'.' * n)",
    )
    source = f"""
        import atexit, logging, numpy, os, sys, time, torch
        sys.path.append("site-packages")
        import tracker
        log = open("out/open.txt", "w")
        descriptor = os.open("out/raw.txt", os.O_WRONLY | os.O_CREAT)
        logging.basicConfig(filename="out/logging.txt")
        def step(x):
            try:
                {act}
            except Exception:
                pass
            return x
        step(torch.ones(2, 3))
    """
    write(tmp_path / "train.py", source)

    def after(*words):
        (folder := tmp_path / "out").mkdir()
        done = command(*words, "train.py")
        files = {path.name: path.stat().st_size for path in folder.iterdir()}
        files["model.pt"] = files.get("model.pt", 0) // 36_000  # its weights; it also has the stack that traced it
        folder.rename(tmp_path / words[0])
        return files, done

    (files, plain), (our_files, ours) = after("run"), after("annotate")
    assert (our_files, ours.out) == (files, plain.out)
    assert f"not tried at other sizes, as {ACTS[act]};" in ours.err if ACTS[act] else "note" not in ours.err


def test_a_test_suite(tmp_path, command, signatures):
    model = write(tmp_path / "model.py", "def pool(x):\n    return x.mean(1)\n")
    source = """
        import pytest, torch
        from model import pool
        def test_pool():
            assert pool(torch.ones(2, 3, 4)).shape == (2, 4)
            with pytest.raises(IndexError):
                pool(torch.ones(2))
    """
    write(tmp_path / "test_model.py", source)
    done = command("annotate", "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:xdist")
    assert (done.status, "1 passed" in done.out) == (0, True)
    assert signatures(model.read_text()) == {"pool": "x: Float[batch seq features] -> Float[batch features]"}


def test_workers_threads_and_compiled_code(annotate):
    annotated = annotate("""
        import threading
        class Pictures(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                return torch.randn(3, 6, 6), index
        def flip(x):
            return x.T
        @torch.compile(backend="eager")
        def total(x):
            return x.sum(1)
        list(torch.utils.data.DataLoader(Pictures(), batch_size=2, num_workers=1))
        thread = threading.Thread(target=flip, args=(torch.randn(2, 3),))
        thread.start(), total(torch.randn(2, 3))
        torch.jit.trace(flip, torch.randn(2, 3))
        torch.fx.experimental.proxy_tensor.make_fx(lambda x: flip(x), tracing_mode="symbolic")(torch.randn(2, 3))
    """)
    assert annotated.signatures == {
        "Pictures.__getitem__": "-> tuple[Float[channels height width], int]",
        "flip": "x: Float[batch features] -> Float[features batch]",
        "total": "x: Float[batch features] -> Float[batch]",
    }


def test_a_profiler_of_the_programs_own_is_reported(annotate):
    said = annotate("import sys\nsys.setprofile(lambda *_: None)").said
    assert said.startswith("The program set a profile function of its own")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ((), "name a script"),
        (("missing.py",), "No such file"),
        (("--steps", "0", "train.py"), "--steps must be at least 1, not 0"),
    ],
)
def test_a_wrong_call(words, said, command):
    done = command("annotate", *words)
    assert (done.status, said in done.err) == (2, True)


def test_the_record_of_a_long_run_has_a_bound_and_keeps_the_odd_call():
    def row(step, length, other_length):
        arrays = [Array((8, size), torch.float32) for size in (length, other_length)]
        return Row((("x", arrays[0]), ("step", Number(step)), (RESULT, arrays[1])), 1)

    history, counts = History(FunctionId("train.py", 1, "f"), {}), []
    for step in range(10, 3000):
        history.add(row(step, step, step - (step == 1000)))
        counts.append(len(history.rows()))
    assert counts[-1] == counts[1000] < 30
    assert row(1000, 1000, 999) in history.rows()
