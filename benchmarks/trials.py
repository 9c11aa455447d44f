"""What the trials of a fix add to a failure under `explain`. Each failure is the first of a new process."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 3
STEP = """
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for x, y in DataLoader(TensorDataset(inputs, targets), batch_size=4):
    F.cross_entropy(model(x), y).backward()
    optimizer.step()
"""
HEADER = """
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
"""
RESNET = """
import torchvision
model = torchvision.models.resnet50()
model.fc = nn.Linear(512, 10)
inputs, targets = torch.randn(10, 3, 224, 224), torch.randint(0, 10, (10,))
"""
GPT = """
class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(MLP_INPUT, width))

    def forward(self, x):
        batch, seq, width = x.shape
        q, k, v = self.qkv(self.norm1(x)).view(batch, seq, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).reshape(batch, seq, width))
        return x + self.mlp(self.norm2(x))

class GPT(nn.Module):
    def __init__(self, vocab=5000, width=768, heads=12, layers=12):
        super().__init__()
        self.words, self.places = nn.Embedding(vocab, width), nn.Embedding(128, width)
        self.blocks = nn.Sequential(*[Block(width, heads) for _ in range(layers)])
        self.head = nn.Linear(width, vocab)

    def forward(self, ids):
        return self.head(self.blocks(self.words(ids) + self.places(torch.arange(ids.size(1)))))LAYOUT

model = GPT()
inputs = targets = torch.randint(0, 5000, (10, 32))
"""
FAILURES = {
    "ResNet-50, a new head of the wrong size": RESNET,
    "12-layer GPT, a wrong size in the block": GPT.replace("MLP_INPUT", "width").replace("LAYOUT", ".transpose(1, 2)"),
    "12-layer GPT, logits in the wrong order": GPT.replace("MLP_INPUT", "4 * width").replace("LAYOUT", ""),
}
TIMED = """
import runpy, sys, time
import shapecontracts as sc

try:
    with sc.explain():
        try:
            runpy.run_path(sys.argv[1], run_name="__main__")
        finally:
            failed = time.perf_counter()
except RuntimeError as error:
    seconds = time.perf_counter() - failed
    print(seconds, next(line.strip() for line in error.__notes__[0].splitlines() if line.startswith("      + ")))
"""


def main() -> None:
    print("| Failure | Seconds added | The edit |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        for name, model in FAILURES.items():
            script.write_text(HEADER + model + STEP)
            command = [sys.executable, "-c", TIMED, str(script)]
            rounds = [subprocess.check_output(command, text=True).split(maxsplit=1) for _ in range(ROUNDS)]
            seconds = sorted(float(own[0]) for own in rounds)
            print(f"| {name} | {seconds[0]:.2f} to {seconds[-1]:.2f} | `{rounds[0][1].strip()}` |")


if __name__ == "__main__":
    main()
