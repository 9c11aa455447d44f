import torch
import torch.nn.functional as F
from torch import nn


def dice_loss(logits: torch.Tensor, masks: torch.Tensor, eps: float = 1.0) -> torch.Tensor:
    probs = logits.softmax(dim=1)
    one_hot = F.one_hot(masks, logits.size(1)).permute(0, 3, 1, 2).to(probs.dtype)
    overlap = (probs * one_hot).sum(dim=(0, 2, 3))
    total = (probs + one_hot).sum(dim=(0, 2, 3))
    return 1 - ((2 * overlap + eps) / (total + eps)).mean()


class SegmentationLoss(nn.Module):
    def __init__(self, dice_weight: float):
        super().__init__()
        self.dice_weight = dice_weight

    def forward(self, logits, masks):
        return F.cross_entropy(logits, masks) + self.dice_weight * dice_loss(logits, masks)
