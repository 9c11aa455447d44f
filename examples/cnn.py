"""A CNN in which no layer's input size is written down."""

import torch
from torch import nn

import shapecontracts as sc


def block(channels: int) -> nn.Sequential:
    return nn.Sequential(sc.nn.Conv2d(..., channels, 3), sc.nn.BatchNorm2d(...), nn.ReLU(), nn.MaxPool2d(2))


model = nn.Sequential(block(16), block(32), nn.Flatten(), sc.nn.Linear(..., 10, dims="batch features -> batch classes"))
sc.build(model, "batch 3 32 32")
print(sc.trace(model, "batch 3 32 32"))
print(model(torch.randn(8, 3, 32, 32)).shape)
