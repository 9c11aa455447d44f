"""What `annotate` costs beside the plain run of a program, from start to exit, and its memory as the steps grow."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import print_machine, print_table

ROUNDS = 2
RESNET = """
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

steps, batch_size = int(sys.argv[1]), 32


class Pictures(Dataset):
    def __len__(self):
        return steps * batch_size

    def __getitem__(self, index):
        return torch.randn(3, 32, 32), index % 10


class Block(nn.Module):
    def __init__(self, in_planes, planes, stride):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(in_planes, planes, 3, stride, 1, bias=False), nn.BatchNorm2d(planes))
        self.second = nn.Sequential(nn.Conv2d(planes, planes, 3, 1, 1, bias=False), nn.BatchNorm2d(planes))
        self.shortcut = nn.Identity()
        if stride != 1 or in_planes != planes:
            self.shortcut = nn.Sequential(nn.Conv2d(in_planes, planes, 1, stride, bias=False), nn.BatchNorm2d(planes))

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


class ResNet18(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        layers, in_planes = [nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.BatchNorm2d(64), nn.ReLU()], 64
        for planes, stride in (64, 1), (128, 2), (256, 2), (512, 2):
            layers += [Block(in_planes, planes, stride), Block(planes, planes, 1)]
            in_planes = planes
        self.body, self.head = nn.Sequential(*layers), nn.Linear(512, num_classes)

    def forward(self, images):
        return self.head(self.body(images).mean((2, 3)))


def train_step(model, optimizer, images, labels):
    loss = F.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


model = ResNet18(10)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
for images, labels in DataLoader(Pictures(), batch_size):
    train_step(model, optimizer, images, labels)
"""
TORCHVISION = RESNET.replace("ResNet18(10)\n", "__import__('torchvision').models.resnet18(num_classes=10)\n")
# Tiny operations, and shapes that differ from call to call: the worst case for both time and memory.
TINY = """
import random
import sys

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, x, step):
        return self.layers(x).mean()


model = Net(16)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(int(sys.argv[1])):
    optimizer.zero_grad()
    model(torch.randn(random.randint(1, 40), random.randint(1, 40), 16), step).backward()
    optimizer.step()
"""


def measured(*words):
    """Seconds, and the peak of its memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    said = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0 and ("annotate" not in words or "Would write" in said), said
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def row(name, source, steps, rounds):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(source)
        commands = [script, steps], ["-m", "shapecontracts", "annotate", "--diff", script, steps]
        runs = [[measured(*words) for words in commands] for _ in range(rounds)]
    (plain, plain_peak), (ours, our_peak) = map(min, zip(*runs, strict=True))
    times = f"{plain:.1f} s", f"{ours:.1f} s", f"{ours / plain:.2f}x"
    return name, f"{steps:,}", *times, f"{plain_peak:.0f} MB", f"{our_peak:.0f} MB"


if __name__ == "__main__":
    print_machine()
    rows = [
        row("ResNet-18, written out", RESNET, 10, 1),
        row("ResNet-18, written out", RESNET, 100, ROUNDS),
        row("ResNet-18, torchvision's", TORCHVISION, 100, ROUNDS),
        row("A tiny MLP", TINY, 1000, 1),
        row("A tiny MLP", TINY, 30_000, 1),
    ]
    print_table(("Program", "Steps", "Plain", "`annotate`", "Ratio", "Peak, plain", "Peak, `annotate`"), rows)
