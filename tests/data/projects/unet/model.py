from torch import nn

from blocks import DoubleConv, Down, Up
from config import Config


class UNet(nn.Module):
    def __init__(self, cfg: Config):
        super().__init__()
        widths = [cfg.base_channels * 2**i for i in range(cfg.depth + 1)]
        self.stem = DoubleConv(cfg.in_channels, widths[0])
        self.downs = nn.ModuleList(Down(widths[i], widths[i + 1]) for i in range(cfg.depth))
        self.ups = nn.ModuleList(Up(widths[i + 1], widths[i], widths[i]) for i in reversed(range(cfg.depth)))
        self.head = nn.Conv2d(widths[0], cfg.num_classes, 1)

    def forward(self, images):
        x = self.stem(images)
        skips = []
        for down in self.downs:
            skips.append(x)
            x = down(x)
        for up in self.ups:
            x = up(x, skips.pop())
        return self.head(x)

    def predict(self, images):
        return self(images).argmax(dim=1)
