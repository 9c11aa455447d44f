"""A tagger whose layers follow the width of the embedding and the LSTM's two directions."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

import shapecontracts as sc


class Tagger(nn.Module):
    def __init__(self, words: int, tags: int) -> None:
        super().__init__()
        self.embed = sc.nn.Embedding(words, 48)
        self.lstm = sc.nn.LSTM(..., 64, batch_first=True, bidirectional=True)
        self.norm = sc.nn.LayerNorm(...)
        self.head = sc.nn.Linear(..., tags)

    @sc.contract
    def forward(self, tokens: Int[Tensor, "batch seq"]) -> Float[Tensor, "batch seq tags"]:
        states, _ = self.lstm(self.embed(tokens))
        return self.head(self.norm(states))


model = sc.build(Tagger(words=1000, tags=7), "batch 20")  # the contract says that these are ints
print(model)
print(model(torch.randint(1000, (4, 12))).shape)
