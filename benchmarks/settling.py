"""What `explain()` costs on loops of tiny operations, from the first step to the last. Needs transformers."""

import functools
import statistics
import time

import torch
import torch.nn.functional as F
import transformers
from timing import print_machine, print_table
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import shapecontracts as sc

STEPS, TOKENS, WIDTH, ROUNDS = 3000, 500, 32, 11


def mlp():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 10))


def train(make_optimizer, criterion, batches):
    model = mlp()
    optimizer = make_optimizer(model.parameters(), lr=0.001)
    for x, y in batches:
        optimizer.zero_grad()
        loss = criterion(model(x), y)
        loss.backward()
        optimizer.step()


def train_and_score(batches):
    """The last line is yet to be watched, so `explain` keeps looking out for new lines."""
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for x, y in batches:
        optimizer.zero_grad()
        scores = model(x)
        F.cross_entropy(scores, y).backward()
        optimizer.step()
    return (scores.argmax(1) == y).float().mean()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x, cache):
        batch, length, _ = x.shape
        q, k, v = (part.view(batch, length, 4, -1).transpose(1, 2) for part in self.qkv(self.first_norm(x)).chunk(3, 2))
        if cache is not None:
            k, v = torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(batch, length, WIDTH)
        x = x + self.out(attended)
        return x + self.mlp(self.second_norm(x)), (k, v)


class TinyGPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(100, WIDTH), nn.Embedding(TOKENS, WIDTH)
        self.blocks, self.head = nn.ModuleList([Block(), Block()]), nn.Linear(WIDTH, 100)

    def forward(self, token, place, caches):
        x, kept = self.words(token) + self.places(place), []
        for block, cache in zip(self.blocks, caches, strict=True):
            x, cache = block(x, cache)
            kept.append(cache)
        return self.head(x), kept


@torch.no_grad()
def generate(model):
    token, caches = torch.zeros(1, 1, dtype=torch.long), [None, None]
    for place in range(TOKENS):
        scores, caches = model(token, torch.tensor([place]), caches)
        token = torch.multinomial(scores[:, -1].softmax(-1), 1)


def loops():
    x, y = torch.randn(32, WIDTH), torch.randint(10, (32,))
    batches, sgd = [(x, y)] * STEPS, torch.optim.SGD
    loader = DataLoader(TensorDataset(x.repeat(STEPS, 1), y.repeat(STEPS)), batch_size=32, shuffle=True)
    config = transformers.GPT2Config(vocab_size=100, n_embd=WIDTH, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0)
    gpt2, prompt = transformers.GPT2LMHeadModel(config).eval(), torch.ones(1, 1, dtype=torch.long)
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    return {
        "MLP, SGD": functools.partial(train, sgd, F.cross_entropy, batches),
        "MLP, Adam, a loss module": functools.partial(train, torch.optim.Adam, nn.CrossEntropyLoss(), batches),
        "MLP, SGD, a DataLoader": functools.partial(train, sgd, F.cross_entropy, loader),
        "MLP, SGD, metrics ahead": functools.partial(train_and_score, batches),
        "Tiny GPT with a cache": functools.partial(generate, TinyGPT().eval()),
        "transformers' `generate`": functools.partial(gpt2.generate, prompt, pad_token_id=0, **lengths),
    }


def seconds(loop):
    start = time.perf_counter()
    loop()
    return time.perf_counter() - start


def row(name, loop):
    """Each round has a new block. Its time is set against the plain run just before, as the machine's speed drifts."""
    loop()
    rounds = [(seconds(loop), seconds(sc.explain()(loop))) for _ in range(ROUNDS)]
    full = seconds(sc.explain(full=True)(loop)) / seconds(loop)
    settled = statistics.median(explained / plain for plain, explained in rounds)
    return name, f"{min(plain for plain, _ in rounds):.2f} s", f"{settled:.2f}x", f"{full:.1f}x"


if __name__ == "__main__":
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    print_machine()
    print_table(["Loop", "Plain", "`explain()`", "`explain(full=True)`"], [row(*each) for each in loops().items()])
