"""A model that joins an image's features with a row of a table."""

import torch
from torch import Tensor, nn

import shapecontracts as sc


class Appraiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.look = nn.Sequential(sc.nn.Conv2d(..., 8, 5, stride=2), nn.ReLU(), nn.MaxPool2d(3), nn.Flatten())
        self.read = sc.nn.Linear(..., 16)
        self.head = sc.nn.Linear(..., 1)

    @sc.contract("batch 3 h w, batch columns -> batch")
    def forward(self, photo: Tensor, facts: Tensor) -> Tensor:
        return self.head(torch.cat([self.look(photo), self.read(facts).relu()], dim=1)).squeeze(1)


model = sc.build(Appraiser(), {"photo": (1, 3, 64, 48), "facts": (1, 11)})
print(model.head)
print(model(torch.randn(4, 3, 64, 48), torch.randn(4, 11)).shape)
