"""What a trial refuses, what it can reach, and what it leaves alone."""

import pickle
import random

import pytest
import torch
from helpers import apply, load, refused
from torch import nn

import shapecontracts as sc
from shapecontracts.diagnose.refusals import attached_finding
from shapecontracts.mending import live, scenarios

MODEL = """
    import torch
    from torch import nn
    import shapecontracts as sc

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 4, 3)
            self.head = LINEAR(100, 2)

        def forward(self, x):
            return self.head(self.conv(x).flatten(1))
"""
IMAGES = torch.zeros(5, 3, 8, 8)


def test_an_edit_that_fails_later_in_the_step_is_dropped(program):
    source = """
        conv, head = nn.Conv2d(3, 4, 3), nn.Linear(24, 2)
        rows = conv(torch.randn(5, 3, 8, 8)).view(-1, 6)
        F.cross_entropy(head(rows), torch.zeros(5).long())
    """
    finding = program.findings(source)[-1]
    assert "nn.Linear(6, 2)" not in (finding.fix or ""), str(finding)


def test_an_edit_that_breaks_another_use_of_its_line_is_dropped(program):
    source = """
        head = nn.Linear(8, 2)
        head(torch.randn(5, 6))
        head(torch.randn(5, 8))
    """
    (finding,) = program.findings(source)
    assert finding.fixes == ()


def test_the_batch_size_is_never_written_into_a_layer(program):
    (finding,) = program.findings("head = nn.Linear(8, 2)\nhead(torch.randn(5, 3).sum(1))")
    assert "nn.Linear(5, 2)" not in (finding.fix or ""), str(finding)


def test_two_mistakes_in_one_step_make_one_fix(program):
    source = """
        net = nn.Sequential(nn.Linear(9, 8), nn.Linear(8, 3))
        F.cross_entropy(net(torch.randn(5, 6)), torch.ones(5))
    """
    finding = program.mends(source, "torch.ones(5).long()")
    assert len(finding.fixes[0].edits) == 2


def test_a_second_mistake_with_no_fix_leaves_the_first_one_unsure(program):
    source = """
        net = nn.Sequential(nn.Linear(9, 8), nn.Linear(8, 3), nn.ReLU())
        net(torch.randn(5, 6)) + torch.randn(2, 4) @ torch.randn(7, 11)
    """
    (finding,) = program.findings(source)
    assert finding.fix == "if the next failure, on line 5, has a cause of its own: nn.Linear(6, 8)"
    apply(finding.fixes[0])
    assert [finding.rule for finding in program.findings()] == ["matmul-size"]


def test_sizes_that_only_the_running_program_knows(program):
    source = """
        import pickle
        with open("table", "wb") as file:
            pickle.dump(({"hidden": 12}, [(torch.randn(4, 7), torch.ones(4).long())]), file)

        def main():
            with open("table", "rb") as file:
                config, batches = pickle.load(file)
            net = nn.Sequential(nn.Linear(9, config["hidden"]), nn.Linear(config["hidden"], 3))
            for x, y in batches:
                F.cross_entropy(net(x), y).backward()
        main()
    """
    program.mends(source, 'nn.Linear(7, config["hidden"])')


def test_a_trial_touches_nothing(program, tmp_path, capsys):
    source = """
        import builtins, random
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.norm, self.head, self.calls = nn.BatchNorm1d(6), nn.Linear(8, 2), []
            def forward(self, x):
                print("forward")
                self.calls.append(random.random())
                with open("log", "a") as file:
                    file.write("once")
                x = self.norm(x)
                builtins.seen = self, torch.get_rng_state(), random.getstate()
                return self.head(x)
        Net()(torch.randn(5, 6))
    """
    (finding,) = program.findings(source)
    net, torch_state, python_state = __builtins__.pop("seen")
    assert finding.fixes[0].is_sure
    assert (capsys.readouterr().out, (tmp_path / "log").read_text()) == ("forward\n", "once")
    assert (len(net.calls), int(net.norm.num_batches_tracked), net.head.in_features) == (1, 1, 8)
    assert (torch.equal(torch.get_rng_state(), torch_state), random.getstate()) == (True, python_state)


def explained(model):
    with pytest.raises(RuntimeError, match="mat1 and mat2") as caught, sc.explain():
        model(IMAGES)
    return attached_finding(caught.value)


FRONT_ENDS = {
    "explain": ("nn.Linear", explained),
    "a layer": ("sc.nn.Linear", lambda model: refused(model, IMAGES)),
    "trace": ("nn.Linear", lambda model: sc.trace(model, IMAGES).findings[0]),
    "build": ("nn.Linear", lambda model: refused(sc.build, model, IMAGES)),
}


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_a_model_that_was_built_earlier(name, tmp_path):
    linear, finding_of = FRONT_ENDS[name]
    module = load(tmp_path, MODEL.replace("LINEAR", linear))
    finding = finding_of(module.Net())
    assert (type(finding), finding.fix, finding.fixes[0].is_sure) == (sc.Finding, f"{linear}(144, 2)", True)
    assert pickle.loads(pickle.dumps(finding)) == finding
    apply(finding.fixes[0])
    module.__spec__.loader.exec_module(module)
    assert module.Net()(IMAGES).shape == (5, 2)


def test_a_contract(tmp_path):
    source = """
        import torch
        import shapecontracts as sc

        @sc.contract("batch 3 h w -> batch 3")
        def colour(images):
            return images.mean((2, 3))

        def main(photos):
            return colour(photos)
    """
    module, photos = load(tmp_path, source), torch.zeros(2, 8, 8, 3)
    (fix,) = refused(module.main, photos).fixes
    assert fix.diff == ("- return colour(photos)", "+ return colour(photos.permute(0, 3, 1, 2))")
    apply(fix)
    module.__spec__.loader.exec_module(module)
    assert module.main(photos).shape == (2, 3)


def test_an_error_that_is_only_caught_costs_no_trial(monkeypatch):
    monkeypatch.setattr(live, "mended", lambda *_: pytest.fail("a trial has started"))
    with sc.explain(), pytest.raises(RuntimeError, match=r"fix: nn.Linear\(4, 1\)"):
        nn.Linear(3, 1)(torch.zeros(2, 4))
    with pytest.raises(sc.ShapeError):
        sc.nn.Linear(3, 1)(torch.zeros(2, 4))


def test_a_fault_in_a_trial_does_not_hide_the_error(program, monkeypatch):
    monkeypatch.delenv("SHAPECONTRACTS_RAISE_FAULTS")
    monkeypatch.setattr(scenarios.Bench, "run", lambda *_, **__: 1 / 0)
    (finding,) = program.findings("head = nn.Linear(8, 2)\nhead(torch.randn(5, 6))")
    assert (finding.rule, finding.fixes) == ("linear-size", (sc.Fix("nn.Linear(6, 2)"),))
    assert "the fix is not checked, through a fault of shapecontracts" in finding.details


def test_what_the_budget_leaves_untried_is_advice(program, monkeypatch):
    monkeypatch.setattr(live, "STEPS", 1)
    (finding,) = program.findings("head = nn.Linear(8, 2)\nhead(torch.randn(5, 6))")
    assert finding.fixes == (sc.Fix("nn.Linear(6, 2)"),)


UNSEEN = "torch.from_numpy(__import__('numpy').fft.irfft(torch.randn({}).numpy())).float()"


def test_unseen_data_after_training_does_not_cost_the_fix(program):
    source = f"""
        layer = nn.Linear(4, 3)

        def model(x):
            return layer(torch.cat([x, x], dim=-1))

        model(torch.randn(6, 20, 1)).sum().backward()
        model({UNSEEN.format("6, 11")}.unsqueeze(-1))
    """
    program.mends(source, "nn.Linear(2, 3)")


def test_an_edit_at_one_use_is_unsure_if_another_use_is_out_of_sight(program):
    source = f"""
        layer = nn.Linear(8, 2)

        def spans(x):
            start, end = layer(x).split(1, dim=-1)
            return start, end

        first, _ = spans(torch.randn(6, 20, 8))
        F.cross_entropy(first, torch.randint(20, (6,))).backward()
        spans({UNSEEN.format("6, 20, 5")})
    """
    finding = program.mends(source, "first.flatten(1)", is_sure=False)
    assert finding.fix.startswith("if no other line needs it")


@pytest.mark.parametrize(
    "definition", ["Batch = namedtuple('Batch', 'x y')", "class Batch(NamedTuple): x: object; y: object"]
)
def test_a_named_tuple_of_the_program_stands_in(program, definition):
    source = f"""
        from collections import namedtuple
        from typing import NamedTuple
        {definition}

        layer = nn.Linear(16, 3)
        batch = Batch({UNSEEN.format("6, 5")}, None)
        layer(batch.x).sum().backward()
    """
    program.mends(source, "nn.Linear(8, 3)")
