import argparse

import torch
from torch.utils.data import DataLoader

from config import Config
from data import Rectangles
from losses import SegmentationLoss
from metrics import confusion_matrix, mean_iou
from model import UNet


def parse_args() -> Config:
    parser = argparse.ArgumentParser(description="Train a U-Net on synthetic rectangles.")
    for name in ["batch_size", "height", "width", "base_channels", "depth", "in_channels", "num_classes", "steps"]:
        parser.add_argument("--" + name.replace("_", "-"), type=int, default=getattr(Config, name))
    return Config(**vars(parser.parse_args()))


@torch.no_grad()
def evaluate(model, loader, num_classes):
    model.eval()
    return mean_iou(sum(confusion_matrix(model.predict(images), masks, num_classes) for images, masks in loader))


def main() -> None:
    cfg = parse_args()
    torch.manual_seed(cfg.seed)
    train_loader = DataLoader(Rectangles(cfg, cfg.steps * cfg.batch_size, train=True), batch_size=cfg.batch_size)
    val_loader = DataLoader(Rectangles(cfg, 2 * cfg.batch_size, train=False), batch_size=cfg.batch_size)
    model = UNet(cfg)
    criterion = SegmentationLoss(cfg.dice_weight)
    optimizer = torch.optim.Adam(model.parameters(), lr=cfg.lr)

    for step, (images, masks) in enumerate(train_loader):
        loss = criterion(model(images), masks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.4f}")

    print(f"mean IoU {evaluate(model, val_loader, cfg.num_classes):.4f}")


if __name__ == "__main__":
    main()
