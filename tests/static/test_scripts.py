"""Code as people write it: no hints, sizes from a config, and forward methods that nothing calls."""

import json

import pytest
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
