"""A training script with no hints and one mistake. Try `shapecontracts check` on it, or open it in your editor."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self, filters, classes):
        super().__init__()
        self.conv1 = nn.Conv2d(3, filters, 3, padding=1)
        self.conv2 = nn.Conv2d(filters, 2 * filters, 3, padding=1)
        self.head = nn.Linear(filters, classes)

    def forward(self, images):
        edges = self.conv1(images).relu()
        small = nn.functional.max_pool2d(edges, 2)
        parts = self.conv2(small).relu()
        pooled = parts.mean((2, 3))
        return self.head(pooled)


parser = argparse.ArgumentParser()
parser.add_argument("--filters", type=int, default=24)
args = parser.parse_args()

photos = TensorDataset(torch.rand(256, 3, 32, 32), torch.randint(10, (256,)))
model = Net(args.filters, classes=10)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for images, labels in DataLoader(photos, batch_size=64):
    loss = nn.functional.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss: {loss.item():.1f}")
