"""Code as people write it: no hints, sizes from a config, and forward methods that nothing calls."""

import json

import pytest
import torch
from cases import DATA

SCRIPTS = sorted(folder.name for folder in (DATA / "scripts").iterdir())
LENET = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = nn.Sequential(nn.Conv2d(3, 6, 5), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.MaxPool2d(2))
            self.fc1, self.fc2 = nn.Linear(16 * 5 * 5, 120), nn.Linear(120, 3)
        def forward(self, x):
            x = self.features(x).view(-1, 16 * 5 * 5)
            return self.fc2(F.relu(self.fc1(x)))
"""


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_from_a_bug_report(name, check):
    folder = DATA / "scripts" / name
    finding = check((folder / "broken.py").read_text(), imports="").findings[0]
    lines = {finding.line, *(note.line for note in finding.notes)}
    assert lines & set(json.loads((folder / "case.json").read_text())["fault_lines"]), str(finding)
    assert check((folder / "fixed.py").read_text(), imports="").findings == []


@pytest.mark.parametrize(
    "config",
    [
        "@dataclasses.dataclass\nclass Config:\n    width: int = 5\nconfig = Config()",
        "class config:\n    width = 5",
        "config = types.SimpleNamespace(**{'width': 5})",
        "config = argparse.Namespace(width=2)\nconfig.width = 5",
        "WIDTH = 5\nconfig = collections.namedtuple('Config', 'width')(WIDTH)",
    ],
)
def test_a_size_from_a_config(config, finds):
    program = f"""import argparse, collections, dataclasses, types\n{config}
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
def main():
    nn.Linear(config.width, 2).to(device)(torch.ones(8, 4, device=device))  # linear-size
if __name__ == "__main__":
    main()
"""
    finds(program, "5", "4")


def test_a_size_from_a_json_file(finds, tmp_path):
    (tmp_path / "config.json").write_text('{"model": {"width": 5, "inputs": 4}}')
    program = """
        import json
        with open("config.json") as file:
            config = json.load(file)["model"]
        nn.Linear(config["width"], 2)(torch.ones(8, 4))  # linear-size
    """
    finds(program, '"width"', '"inputs"')


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("Linear(120, 3)", "Linear(84, 3)", "linear-size"),
        ("Conv2d(6, 16", "Conv2d(8, 16", "conv-channels"),
        ("Linear(16 * 5 * 5", "Linear(16 * 4 * 4", "linear-size"),
    ],
)
def test_a_forward_that_nothing_calls(old, new, rule, check):
    report = check(LENET)
    assert (report.findings, [item.extent for item in report.coverage if item.kind == "forward"]) == ([], ["fully"])
    assert [finding.rule for finding in check(LENET.replace(old, new)).findings] == [rule]


@pytest.mark.parametrize("depth", ["int(math.log2(size)) - 2", "size - 5"])
def test_a_depth_that_is_computed_from_a_size(depth, check, really_run):
    program = f"""
        import math
        class Critic(nn.Module):
            def __init__(self, size):
                super().__init__()
                self.stem, self.out = nn.Conv2d(3, 16, 1), nn.Conv2d(32, 1, 1)
                self.body = nn.Sequential(*[nn.Conv2d(32 if index else 16, 32, 1) for index in range({depth})])
            def forward(self, x):
                return self.out(self.body(self.stem(x)))
    """
    assert check(program).findings == []
    assert really_run()["Critic"](8)(torch.ones(2, 3, 8, 8)).shape == (2, 1, 8, 8)


def test_unknown_batches_are_taken_to_fit_the_first_layer(check):
    program = f"""{LENET}
    import h5py
    model = Net()
    for x in h5py.File("rows.h5")["x"]:
        model(x) @ torch.ones(4)
    """
    assert [finding.rule for finding in check(program).findings] == ["matmul-size"]


@pytest.mark.parametrize(
    "around",
    [
        "try:\n    {}\nexcept KeyboardInterrupt:\n    pass",
        "try:\n    {}\nexcept RuntimeError:\n    raise",
        "import os\nif not os.environ.get('NO_RESIZE'):\n    {}",
        "for epoch in range(50):\n    for step in range(50):\n        nn.ReLU()(torch.ones(2))\nif True:\n    {}",
    ],
)
def test_what_hides_no_bug(around, finds):
    finds(around.format("nn.Linear(3, 2)(torch.ones(8, 4))  # linear-size"), "(3, 2)", "(4, 2)")


def test_a_hint_on_an_assignment(check):
    program = """
        import h5py
        def swapped(x: Float[Tensor, "b d"]):
            h: Float[Tensor, "b d"] = x.T
        rows: Float[Tensor, "batch 12"] = h5py.File("rows.h5").read()
        nn.Linear(10, 2)(rows)
    """
    assert [finding.rule for finding in check(program).findings] == ["contract-shape", "linear-size"]


def test_windows_that_a_loop_collects(knows):
    setup = """
        import numpy as np
        series, windows, pairs = np.random.rand(500, 1), [], []
        for start in range(len(series) - 24):
            windows.append(series[start : start + 24])
            pairs.append(start), pairs.append(start)
    """
    knows(setup, ["np.array(windows)", "torch.ones(len(pairs))"])


def test_a_loop_that_collects_only_some(is_quiet):
    is_quiet("""
        rows = []
        for index in range(2000):
            if len(rows) < 30:
                rows.append(torch.ones(2))
        torch.stack(rows).view(30, 2)
    """)


def test_a_replay_buffer(finds):
    program = """
        import collections, random
        Step = collections.namedtuple("Step", "state action")
        memory = collections.deque(maxlen=100)
        for _ in range(20):
            memory.append(Step(torch.ones(4), random.randrange(2)))
        batch = Step(*zip(*random.sample(memory, 8)))
        nn.Linear(4, 2)(torch.stack(batch.state)).gather(1, torch.tensor(batch.action))  # index-rank
    """
    finds(program, "(batch.action)", "(batch.action)[:, None]")


def test_a_scripts_own_assert(finds):
    program = """
        def dice(scores, target):
            assert scores.size() == target.size()  # assert-shape
        dice(torch.ones(2, 3, 8), F.one_hot(torch.ones(2, 8).long(), 3))
    """
    message = finds(program, ", 3))", ", 3).mT)").message
    assert message == "this assert fails: scores.size() is (2, 3, 8), but target.size() is (2, 8, 3)"


def test_a_target_that_keeps_its_first_step(check):
    program = """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed = nn.Embedding(9, 9)
            def forward(self, ids):
                steps, rows = ids.shape
                return F.cross_entropy(self.embed(ids)[1:].flatten(0, 1), ids[1:].flatten())
    """
    assert check(program).findings == []
    (finding,) = check(program.replace("ids[1:]", "ids")).findings
    assert finding.message == "cross_entropy receives (steps-1)*rows predictions but steps*rows targets"


def test_a_default_that_the_model_itself_refuses(check):
    program = """
        import dataclasses
        @dataclasses.dataclass
        class Config:
            words: int = -1
            activation: str | None = None
            def __post_init__(self):
                if self.activation is None:
                    raise ValueError("pick one")
        class Net(nn.Module):
            def __init__(self, config: Config):
                super().__init__()
                assert config.words > 0
                self.embed, self.head = nn.Embedding(config.words, 8), nn.Linear(9, config.words)
            def forward(self, ids):
                return self.head(self.embed(ids))
    """
    assert [finding.rule for finding in check(program).findings] == ["linear-size"]


@pytest.mark.parametrize(
    ("layers", "forward", "right", "wrong"),
    [
        ("nn.LSTM(8, width, bidirectional=True, batch_first=True)", "self.body(x)[0][:, -1]", "2 * width", "width"),
        (
            "nn.ModuleList([nn.Conv1d(8, width, size) for size in sizes])",
            "sum(conv(x.mT).amax(2) for conv in self.body)",
            "width",
            "2 * width",
        ),
    ],
)
def test_a_model_whose_arguments_have_no_defaults(layers, forward, right, wrong, check):
    program = f"""
        class Net(nn.Module):
            def __init__(self, words, width, sizes):
                super().__init__()
                self.embed, self.body, self.head = nn.Embedding(words, 8), {layers}, nn.Linear(HEAD, 2)
            def forward(self, ids):
                x = self.embed(ids)
                return self.head({forward})
    """
    assert check(program.replace("HEAD", right)).findings == []
    assert [finding.rule for finding in check(program.replace("HEAD", wrong)).findings] == ["linear-size"]


def test_random_choices_takes_its_weights_before_its_count(knows):
    calls = ["k=3", "[1, 2]", "[1, 2], k=3", "weights=[1, 2], k=3", "cum_weights=[1, 3], k=3", "None, k=3"]
    setup = "import random\nrows = [torch.ones(4), torch.ones(4)]"
    knows(setup, [f"torch.stack(random.choices(rows, {call}))" for call in calls])
