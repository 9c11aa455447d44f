from dataclasses import dataclass


@dataclass
class Config:
    height: int = 32
    width: int = 32
    in_channels: int = 3
    num_classes: int = 3
    base_channels: int = 8
    depth: int = 2
    batch_size: int = 4
    steps: int = 5
    lr: float = 3e-3
    dice_weight: float = 0.5
    seed: int = 0
