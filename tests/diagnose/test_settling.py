"""`explain` stops watching a step that repeats, starts again for what is new, and still explains a late failure."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from helpers import apply, load, z
from torch import nn
from torch.overrides import has_torch_function
from torch.utils.data import DataLoader, TensorDataset

import shapecontracts as sc
from shapecontracts.contracts.modes import state
from shapecontracts.diagnose.refusals import attached_finding


class Telltale(nn.Linear):
    """Notes for each call whether its operations are watched."""

    def __init__(self):
        super().__init__(4, 3)
        self.watched = []

    def forward(self, x):
        self.watched.append(has_torch_function((x,)))
        return super().forward(x)


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in batches:
        optimizer.zero_grad()
        model(x).mean().backward()
        optimizer.step()


@pytest.mark.parametrize(
    "batches",
    [
        [z(2, 4)] * 600,
        [z(2, length, 4) for length in range(1, 601)],
        DataLoader(z(1200, 4), batch_size=2),
    ],
    ids=["the same", "growing", "from a loader"],
)
def test_few_steps_of_a_long_loop_are_watched(batches):
    model = Telltale()
    with sc.explain():
        train(model, batches)
        assert state.observers == 0  # so contracts take their fast path
    assert model.watched[:3] == [True] * 3
    assert sum(model.watched) < 25
    assert any(model.watched[300:])
    assert state.observers == 0


def test_full_watches_every_step_even_inside_a_block_that_has_settled():
    model = Telltale()
    with sc.explain():
        train(model, [z(2, 4)] * 30)
        assert not model.watched[-1]
        with sc.explain(full=True):
            train(model, [z(2, 4)] * 30)
    assert all(model.watched[30:])


def test_full_must_be_a_flag():
    with pytest.raises(sc.ContractError, match="True or False"):
        sc.explain(full="yes")


def test_a_decorated_step_settles_over_its_calls():
    model = Telltale()
    step = sc.explain()(lambda: model(z(2, 4)))
    for _ in range(30):
        step()
    assert not any(model.watched[-5:])


def test_a_loss_that_is_made_at_each_step_is_nothing_new():
    model = Telltale()
    with sc.explain():
        for _ in range(30):
            nn.MSELoss()(nn.ReLU()(model(z(2, 4))), z(2, 3))
    assert not any(model.watched[-5:])


@pytest.mark.parametrize(
    ("change", "x"),
    [
        (lambda model: None, z(1, 4)),
        (lambda model: None, z(2, 5, 4)),
        (lambda model: model.eval(), z(2, 4)),
        (lambda model: model.double(), z(2, 4, dtype=torch.float64)),
    ],
)
def test_another_shape_dtype_or_mode_is_watched(change, x):
    model = Telltale()
    with sc.explain():
        for step in range(30):
            if step == 29:
                change(model)
            model(x if step == 29 else z(2, 4))
    assert model.watched[-2:] == [False, True]


HEAD = """
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(20, 6)
        self.places = nn.Parameter(torch.zeros(9, 6))
        self.extra = nn.Linear(6, 1)
        self.head = nn.Linear(6, 3)
        self.uses_extra = False

    def forward(self, ids):
        x = self.words(ids) + self.places[: ids.shape[1]]
        x = x.mean(1)
        if self.uses_extra:
            x = x * self.extra(x).softmax(1)
        return self.head(x)

def main():
    torch.manual_seed(0)
    model, criterion = Net(), nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    kept = []
    for step in range(60):
        late = step >= 40
        ids, labels = torch.randint(20, (4, 5)), torch.randint(3, (4,))
        {data}
        optimizer.zero_grad()
        scores = model(ids)
        loss = {loss}
        loss.backward()
        optimizer.step()
        {logging}
    {after}
"""
USUAL = {"data": "pass", "loss": "F.cross_entropy(scores, labels)", "logging": "pass", "after": "pass"}
ACCURACY = "(scores.argmax(1, keepdim=True) == labels).float().mean()"


def program(folder, **parts):
    return load(folder, HEAD.format(**USUAL | parts))


def error_in(module, full):
    with pytest.raises((RuntimeError, IndexError, ValueError)) as caught, sc.explain(full=full):
        module.main()
    return caught.value


@pytest.mark.parametrize(
    ("rule", "parts"),
    [
        ("embedding-range", {"data": "ids[0, 0] = 20 * late"}),
        ("loss-target", {"data": "labels[0] = 7 * late"}),
        ("loss-target", {"data": "labels[0] = 255 * late", "loss": "criterion(scores, labels)"}),
        ("loss-batch", {"data": "labels = torch.randint(3, (4 + late,))"}),
        ("broadcast-size", {"data": "ids = torch.randint(20, (4, 10 if late else 2 + step % 7))"}),
        ("matmul-size", {"loss": "(scores @ torch.ones(4, 2) if late else scores).mean()"}),
        ("view-size", {"logging": "late and scores.view(5, -1)"}),
        ("loss-scalar", {"loss": "scores.sum(1) if late else scores.sum()"}),
    ],
)
def test_a_late_failure_is_explained_as_if_every_step_had_been_watched(rule, parts, tmp_path):
    module = program(tmp_path, **parts)
    settled, full = error_in(module, False), error_in(module, True)
    assert attached_finding(full).rule == rule
    assert (type(settled), settled.args, settled.__notes__) == (type(full), full.args, full.__notes__)


def test_the_fix_of_a_late_failure_works(tmp_path):
    module = program(tmp_path, data="labels[0] = 255 * late")
    apply(attached_finding(error_in(module, False)).fixes[0])
    with open(module.__file__) as file:
        assert load(tmp_path, file.read()).main() is None


def test_a_layer_that_has_run_for_many_steps_is_not_resized(tmp_path):
    source = """
        import torch
        from torch import nn
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.head, self.width = nn.Linear(6, 2), 6
            def forward(self, x):
                return self.head(x[:, : self.width])
        def main():
            model = Net()
            for step in range(30):
                model.width = 5 if step == 29 else 6
                model(torch.zeros(3, 8))
    """
    finding = attached_finding(error_in(load(tmp_path, source), False))
    assert (finding.rule, finding.fixes) == ("linear-size", ())
    assert "has already run" in finding.notes[0].message


def test_what_no_replay_explains_is_said_to_be_unwatched():
    class Opaque(nn.Module):
        def forward(self, x):
            return x @ next(weights)

    model, weights = Opaque(), iter([z(4, 2)] * 29 + [z(5, 2)])
    with pytest.raises(RuntimeError) as caught, sc.explain():
        for _ in range(30):
            model(z(2, 4))
    assert attached_finding(caught.value).rule == "unwatched"
    assert "full=True" in caught.value.__notes__[0]


@pytest.mark.parametrize("line", ["[][0]", "int('x')", "torch.linalg.cholesky(torch.zeros(2, 2))", "kept.nothing"])
def test_a_late_error_that_is_not_about_shapes_passes_untouched(line, tmp_path):
    module = program(tmp_path, loss=f"{line} if late else scores.sum()")
    with pytest.raises(Exception) as caught, sc.explain():
        module.main()
    assert not hasattr(caught.value, "__notes__")


def test_a_late_breach_of_a_contract_has_its_history(tmp_path):
    source = """
        import torch
        import shapecontracts as sc
        from torch import nn
        class Net(nn.Module):
            flips = False
            @sc.contract("batch d -> batch d")
            def forward(self, x):
                y = x.relu()
                if self.flips:
                    y = y.transpose(0, 1)
                return y
        def main():
            model = Net()
            for step in range(30):
                model.flips = step == 29
                model(torch.zeros(3, 8))
    """
    module, details = load(tmp_path, source), []
    for full in (False, True):
        with pytest.raises(sc.ShapeError) as caught, sc.explain(full=full):
            module.main()
        details.append(caught.value.findings[0].details)
    assert details[0] == details[1]
    assert any("transpose" in line for line in details[0])


@pytest.mark.parametrize(
    ("rule", "parts"),
    [
        ("broadcast", {"logging": f"step == 45 and {ACCURACY}"}),
        ("broadcast", {"after": ACCURACY}),
        ("broadcast", {"after": f"scores = model.eval()(ids); {ACCURACY}"}),
        ("broadcast", {"logging": "kept.append(scores[:, :1] * 2)", "after": "F.mse_loss(kept[-1], labels * 1.0)"}),
        ("softmax-axis", {"data": "model.uses_extra = late"}),
        ("broadcast", {"loss": f"scores.sum() + (step > 20 and {ACCURACY})"}),
    ],
)
def test_new_code_is_watched_when_it_comes(rule, parts, tmp_path):
    with warnings.catch_warnings(record=True) as caught, sc.explain():
        warnings.simplefilter("always")
        program(tmp_path, **parts).main()
    assert [each.message.findings[0].rule for each in caught if each.category is sc.ShapeWarning] == [rule]


@pytest.mark.parametrize("full", [False, True])
def test_a_column_that_was_made_on_purpose_in_an_unwatched_step_is_no_alarm(full):
    model, rows = nn.Linear(4, 4), z(8)
    with sc.explain(full=full):
        for _ in range(30):
            column = model(z(8, 4)).sum(1, keepdim=True)
        assert (column - rows).mean().shape == ()


def test_a_short_last_batch_is_watched_from_the_loader_on():
    model, loader = nn.Linear(4, 2), DataLoader(TensorDataset(z(203, 2, 2), z(203).long()), batch_size=4)
    notes = []
    with sc.explain():
        for x, y in loader:
            try:
                F.cross_entropy(model(x.transpose(1, 2).reshape(4, -1)), y)
            except RuntimeError as error:
                notes += error.__notes__
    assert len(notes) == 1
    assert "transpose" in notes[0]


@pytest.mark.parametrize(
    "call",
    [
        lambda model, x: nn.Sequential(model, nn.ReLU())[:1](x),
        lambda model, x: model(next(iter(DataLoader(TensorDataset(x), batch_size=2)))[0]),
        lambda model, x: model(nn.Linear(4, 4)(x)),
    ],
)
def test_objects_that_come_and_go_are_nothing_new(call):
    model = Telltale()
    with sc.explain():
        for _ in range(60):
            call(model, z(2, 4))
    assert not any(model.watched[-5:])


def test_each_model_of_a_sweep_is_watched_from_its_start():
    models = [Telltale() for _ in range(6)]
    with sc.explain():
        for model in models:
            train(model, [z(2, 4)] * 20)
    assert all(model.watched[0] for model in models)


def test_a_failure_is_explained_after_cleanup_code_has_woken_the_watcher(tmp_path):
    module = program(tmp_path, loss="(scores @ torch.ones(4, 2) if late else scores).mean()")
    with pytest.raises(RuntimeError, match="matmul-size"), sc.explain():
        try:
            module.main()
        finally:
            nn.Linear(2, 2)(z(2))


def test_a_replay_reports_the_true_sizes_of_a_cache(tmp_path):
    source = """
        import torch
        class Attention(torch.nn.Module):
            keys = torch.zeros(0, 8)
            def forward(self, x, mask):
                self.keys = torch.cat([self.keys, x])
                return x @ self.keys.T + mask
        def main():
            model = Attention()
            for step in range(1, 50):
                model(torch.zeros(1, 8), torch.zeros(step + (step > 40)))
    """
    assert "41 meets 42" in attached_finding(error_in(load(tmp_path, source), False)).message


def test_a_layer_that_first_runs_in_an_unwatched_step_can_be_resized(tmp_path):
    source = HEAD.format(**USUAL | {"data": "model.uses_extra = late"}).replace("nn.Linear(6, 1)", "nn.Linear(7, 6)")
    assert "nn.Linear(6, 6)" in attached_finding(error_in(load(tmp_path, source), False)).fix


@pytest.mark.parametrize("learns", [False, True])
def test_a_tensor_that_is_set_against_itself_after_the_loop_is_no_alarm(learns):
    model = nn.Linear(4, 1)
    with sc.explain(), torch.set_grad_enabled(learns):
        for _ in range(30):
            scores = model(z(8, 4))
            flat = scores.view(-1)
        assert (scores > flat).float().mean() == 0


def test_an_image_that_got_its_axes_in_an_unwatched_step_is_no_alarm():
    model = nn.Linear(4, 3 * 8 * 8)
    with sc.explain():
        for _ in range(30):
            images = model(z(2, 4)).view(2, 3, 8, 8)
        assert images.view(2, 8, 8, 3).shape == (2, 8, 8, 3)


def test_new_code_is_seen_below_another_mode(tmp_path):
    with pytest.warns(sc.ShapeWarning), sc.explain(), torch.device("cpu"):
        program(tmp_path, after=ACCURACY).main()


def test_with_nothing_worth_watching_ahead_no_operation_is_seen():
    model, seen = nn.Linear(4, 3), []
    with sc.explain():
        for _ in range(30):
            seen.append(has_torch_function((model(z(2, 4)).sum(),)))
    assert (seen[0], seen[-1]) == (True, False)


def test_new_lines_are_looked_for_in_the_functions_that_the_code_names(tmp_path):
    helper = load(tmp_path, f"def report(scores, labels):\n    return {ACCURACY}")
    module = program(tmp_path, after="metrics.report(scores, labels)")
    module.metrics = helper
    with pytest.warns(sc.ShapeWarning), sc.explain():
        module.main()


def test_a_block_that_is_used_again_looks_for_new_lines_again():
    block = sc.explain()
    with block:
        train(Telltale(), [z(2, 4)] * 30)
    with pytest.warns(sc.ShapeWarning), block:
        (z(4, 1) - z(4)).mean()


def test_a_late_assignment_to_a_slice_is_explained(tmp_path):
    source = """
        import torch
        def main():
            model, queue, places = torch.nn.Linear(4, 2), torch.zeros(89, 2), iter(range(0, 99, 3))
            while True:
                start = next(places)
                keys = model(torch.zeros(3, 4)).detach()
                queue[start : start + 3] = keys
    """
    assert "keys (3, 2) does not fit the (2, 2)" in attached_finding(error_in(load(tmp_path, source), False)).message


@pytest.mark.parametrize("learns", [False, True])
def test_an_unwatched_result_can_be_swapped(learns):
    model, other = nn.Linear(4, 3), z(7)
    with sc.explain(), torch.set_grad_enabled(learns):
        for _ in range(30):
            scores = model(z(2, 4))
            if learns:
                scores.sum().backward()
        torch.utils.swap_tensors(scores, other)
    assert other.shape == (2, 3)


def test_no_code_of_an_argument_is_run():
    class Guarded(list):
        def __iter__(self):
            pytest.fail("it was looked into")

    with sc.explain():
        assert nn.Identity()(Guarded([1])) == [1]
