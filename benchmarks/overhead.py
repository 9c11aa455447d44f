"""What a contract costs on each call. Needs `pip install dltype`. Usage: overhead.py [cpu|cuda]"""

import gc
import sys
import tracemalloc
from typing import Annotated

import dltype
import torch
from beartype import beartype
from jaxtyping import Bool, Float, jaxtyped
from timing import best_seconds, print_machine, print_table
from torch import Tensor, nn

import shapecontracts as sc

DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cpu"
ROUNDS = 60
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


@dltype.dltyped()
def plain_dltype(
    x: Annotated[Tensor, dltype.FloatTensor["b t d"]], m: Annotated[Tensor, dltype.BoolTensor["b t"]]
) -> Annotated[Tensor, dltype.FloatTensor["b t d"]]:
    return x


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
    rivals = {"bare": plain, "by hand": plain_by_hand, "shapecontracts": ours}
    times = microseconds(rivals | {"jaxtyping + beartype": theirs(plain), "dltype": plain_dltype})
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

    print_table(["Distinct shapes", "Bytes kept"], [(count, bytes_kept(ours, count)) for count in (100, 100_000)])


def _as_method():
    def forward(self, x: X, m: M) -> X:
        return x

    return forward


if __name__ == "__main__":
    main()
