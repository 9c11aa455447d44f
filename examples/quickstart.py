"""Declare a CNN's shapes, let a dry run size its head, train it, and see a mistake caught."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

import shapecontracts as sc


class Net(nn.Module):
    def __init__(self, channels: int = 3) -> None:
        super().__init__()
        self.channels = channels
        self.features = nn.Sequential(nn.Conv2d(channels, 32, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Linear(sc.infer_in_features(self.features, (1, channels, 32, 32)), 10)

    @sc.contract(sizes="self")  # so "channels" means self.channels
    def forward(self, x: Float[Tensor, "batch channels h w"]) -> Float[Tensor, "batch 10"]:
        return self.head(self.features(x).flatten(1))


torch.manual_seed(0)
model = Net()
print(f"The head takes {model.head.in_features} features.")

images, labels = torch.randn(16, 3, 32, 32), torch.randint(10, (16,))
optimizer = torch.optim.SGD(model.parameters(), lr=0.005)
for step in range(5):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.2f}")

photos = torch.rand(16, 32, 32, 3)  # channels last, as image libraries give them
try:
    model(photos)
except sc.ShapeError as error:
    print(f"\nA mistake, caught:\n{error}")
