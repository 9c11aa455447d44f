import torch


def confusion_matrix(preds, masks, num_classes):
    cells = masks.flatten() * num_classes + preds.flatten()
    return torch.bincount(cells, minlength=num_classes**2).view(num_classes, num_classes)


def mean_iou(confusion):
    hits = confusion.diag()
    union = confusion.sum(0) + confusion.sum(1) - hits
    present = union > 0
    return (hits[present] / union[present]).mean().item()
