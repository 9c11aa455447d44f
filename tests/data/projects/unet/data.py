import torch
from torch.utils.data import Dataset

from config import Config


def random_flip(image, mask):
    if torch.rand(()) < 0.5:
        return image.flip(-1), mask.flip(-1)
    return image, mask


class Rectangles(Dataset):
    """One coloured rectangle per foreground class, plus noise."""

    def __init__(self, cfg: Config, size: int, train: bool):
        self.cfg = cfg
        self.size = size
        self.train = train
        self.palette = torch.randn(cfg.num_classes, cfg.in_channels, generator=torch.Generator().manual_seed(cfg.seed))

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        h, w = self.cfg.height, self.cfg.width
        mask = torch.zeros(h, w, dtype=torch.long)
        for label in range(1, self.cfg.num_classes):
            top, left = int(torch.randint(h // 2, ())), int(torch.randint(w // 2, ()))
            mask[top : top + h // 2, left : left + w // 2] = label
        image = self.palette[mask].permute(2, 0, 1) + 0.3 * torch.randn(self.cfg.in_channels, h, w)
        if self.train:
            image, mask = random_flip(image, mask)
        return image, mask
