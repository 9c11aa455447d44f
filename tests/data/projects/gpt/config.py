from dataclasses import dataclass


@dataclass
class Config:
    vocab_size: int = 64
    block_size: int = 16
    n_embd: int = 64
    n_head: int = 4
    n_layer: int = 2
    dropout: float = 0.1
    batch_size: int = 4
    steps: int = 6
    lr: float = 3e-3
    seed: int = 1

    def __post_init__(self) -> None:
        if self.n_embd % self.n_head:
            raise ValueError("n_embd must be a multiple of n_head")
