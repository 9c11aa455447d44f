"""What a contract costs on each call. dltype is timed too, if it is installed. Usage: overhead.py [cpu|cuda]"""

import gc
import importlib.util
import sys
import tracemalloc
from typing import Annotated

import torch
from beartype import beartype
from jaxtyping import Bool, Float, jaxtyped
from timing import best_seconds, print_machine, print_table
from torch import Tensor, nn

import shapecontracts as sc

DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cpu"
ROUNDS = 60
STEPS, STEPS_A_TURN, BATCH, WIDTH = 3000, 10, 16, 32
X, M = Float[Tensor, "b t d"], Bool[Tensor, "b t"]
CALLS = [
    (torch.zeros(2, t, 4, device=DEVICE), torch.ones(2, t, dtype=torch.bool, device=DEVICE)) for t in range(1, 501)
]
theirs = jaxtyped(typechecker=beartype)


def plain(x: X, m: M) -> X:
    return x


def plain_by_hand(x, m):
    assert isinstance(x, Tensor) and x.is_floating_point()
    assert isinstance(m, Tensor) and m.dtype is torch.bool
    b, t, d = x.shape
    assert m.shape == (b, t)
    result = x
    assert isinstance(result, Tensor) and result.is_floating_point() and result.shape == (b, t, d)
    return result


def with_dltype():
    import dltype

    @dltype.dltyped()
    def plain(
        x: Annotated[Tensor, dltype.FloatTensor["b t d"]], m: Annotated[Tensor, dltype.BoolTensor["b t"]]
    ) -> Annotated[Tensor, dltype.FloatTensor["b t d"]]:
        return x

    return plain


def variadic(x: Float[Tensor, "*b d"], m: Bool[Tensor, "*b"]) -> Float[Tensor, "*b d"]:
    return x


def optional(x: X, m: M | None = None) -> X:
    return x


def tuple_result(x: X, m: M) -> tuple[X, M]:
    return x, m


def other_hint(x: X, m: M, scale: float = 1.0) -> X:
    return x


class Passes(nn.Module):
    def forward(self, x, m):
        return x


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(64, 4, batch_first=True)
        self.mlp = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))

    def forward(self, x: X, m: M) -> X:
        x = x + self.attention(x, x, x, key_padding_mask=m, need_weights=False)[0]
        return x + self.mlp(x)


def microseconds(functions, *extra):
    def all_calls(function):
        def run():
            for arguments in calls:
                function(*arguments)

        return run

    calls = [(*pair, *extra) for pair in CALLS]
    seconds = best_seconds({name: all_calls(function) for name, function in functions.items()}, ROUNDS)
    return {name: total / len(CALLS) * 1e6 for name, total in seconds.items()}


def training_step(decorate):
    block = type("Block", (Block,), {"forward": decorate(Block.forward)})
    torch.manual_seed(0)
    blocks = nn.ModuleList(block() for _ in range(4)).to(DEVICE)
    optimizer = torch.optim.SGD(blocks.parameters(), lr=0)
    tokens, padding = torch.randn(4, 16, 64, device=DEVICE), torch.zeros(4, 16, dtype=torch.bool, device=DEVICE)

    def step():
        x = tokens
        for block in blocks:
            x = block(x, padding)
        optimizer.zero_grad()
        (loss := x.square().mean()).backward()
        optimizer.step()
        loss.item()

    return step


def added_to_a_module():
    """`attach` can't cost less than torch's own way of calling two hooks."""
    signature, hooked = "b t d, b t -> b t d", Passes()
    hooked.register_forward_pre_hook(lambda module, args, kwargs: None, with_kwargs=True)
    hooked.register_forward_hook(lambda module, args, kwargs, result: None, with_kwargs=True)
    modules = {
        "bare": Passes(),
        "`@contract` on `forward`": sc.contract(signature)(type("Decorated", (Passes,), {}))(),
        "two hooks that do nothing": hooked,
        "`attach`": sc.attach(Passes(), signature),
    }
    times = microseconds(modules)
    return [(name, f"{time:.2f}", f"{time - times['bare']:.2f}") for name, time in times.items()]


def mlp_steps(linear, loss, is_training):
    """A function that takes some steps of a three-layer MLP."""
    torch.manual_seed(0)
    model = nn.Sequential(linear(), nn.ReLU(), linear(), nn.ReLU(), linear()).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    x, y = torch.randn(2, BATCH, WIDTH, device=DEVICE)

    def train():
        for _ in range(STEPS_A_TURN):
            optimizer.zero_grad()
            (error := loss(model(x), y)).backward()
            optimizer.step()
        error.item()

    @torch.no_grad()
    def infer():
        for _ in range(STEPS_A_TURN):
            output = model(x)
        output[0, 0].item()

    return train if is_training else infer


def layers_in_an_mlp():
    dims = f"batch {WIDTH} -> batch {WIDTH}"
    decorated = sc.contract(dims)(type("Decorated", (nn.Linear,), {}))
    kinds = {
        "torch's": (lambda: nn.Linear(WIDTH, WIDTH), nn.MSELoss()),
        "`sc.nn`": (lambda: sc.nn.Linear(WIDTH, WIDTH), sc.nn.MSELoss()),
        "`sc.nn` with `dims=`": (lambda: sc.nn.Linear(WIDTH, WIDTH, dims=dims), sc.nn.MSELoss()),
        "torch's under `@contract`": (lambda: decorated(WIDTH, WIDTH), nn.MSELoss()),
        "torch's with `attach`": (lambda: sc.attach(nn.Linear(WIDTH, WIDTH), dims), nn.MSELoss()),
    }
    rows = {name: [name] for name in kinds}
    for is_training in (True, False):
        rivals = {name: mlp_steps(*kind, is_training) for name, kind in kinds.items()}
        seconds = best_seconds(rivals, STEPS // STEPS_A_TURN)
        for name, time in seconds.items():
            ratio = time / seconds["torch's"]
            rows[name].append(f"{time / STEPS_A_TURN * 1e6:.1f} ({ratio:.2f}x)")
    return rows.values()


def bytes_kept(function, shapes):
    tracemalloc.start()
    for t in range(shapes):
        function(torch.empty(2, t, 4, device="meta"), torch.empty(2, t, dtype=torch.bool, device="meta"))
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return kept


def main():
    torch.set_num_threads(1)
    print_machine(DEVICE)
    ours = sc.contract(plain)
    rivals = {"bare": plain, "by hand": plain_by_hand, "shapecontracts": ours, "jaxtyping + beartype": theirs(plain)}
    if importlib.util.find_spec("dltype"):
        rivals["dltype"] = with_dltype()
    times = microseconds(rivals)
    rows = [(name, f"{time:.2f}", f"{time / times['by hand']:.2f}x") for name, time in times.items()]
    print_table(["Checked by", "µs a call", "Against by hand"], rows)

    rows = []
    forms = [
        ("variadic", variadic),
        ("Optional", optional),
        ("tuple result", tuple_result),
        ("a `float` hint", other_hint, 0.5),
    ]
    for name, function, *extra in forms:
        times = microseconds({"bare": function, "ours": sc.contract(function), "theirs": theirs(function)}, *extra)
        rows.append((name, *(f"{time:.2f}" for time in times.values())))
    hinted = type("Hinted", (Passes,), {"forward": theirs(_as_method())})
    times = microseconds({"bare": Passes(), "ours": sc.attach(Passes(), "b t d, b t -> b t d"), "theirs": hinted()})
    rows.append(("`attach` (a module call)", *(f"{time:.2f}" for time in times.values())))
    with sc.mode("off"):
        rows.append(
            ('"off" mode', *(f"{time:.2f}" for time in microseconds({"bare": plain, "ours": ours}).values()), "")
        )
    steps = {"bare": training_step(lambda f: f), "ours": training_step(sc.contract), "theirs": training_step(theirs)}
    rows.append(("transformer training step", *(f"{time * 1e6:.0f}" for time in best_seconds(steps, 300).values())))
    print_table(["Form, in µs a call", "Bare", "shapecontracts", "jaxtyping + beartype"], rows)

    print_table(["A module's call", "µs", "µs added"], added_to_a_module())
    print_table([f"Layers of an MLP, in µs a step of {STEPS}", "Training", "Inference"], layers_in_an_mlp())

    print_table(["Distinct shapes", "Bytes kept"], [(count, bytes_kept(ours, count)) for count in (100, 100_000)])


def _as_method():
    def forward(self, x: X, m: M) -> X:
        return x

    return forward


if __name__ == "__main__":
    main()
