"""Saves one of each thing that users may pickle, as VERSION.pt in the current folder.

Run it once for a release, from outside its own folder, so that the texts have whole paths.
"""

import warnings

import torch
from torch import nn

import shapecontracts as sc


def make():
    conv = sc.nn.Conv1d(..., 2, 2, dims="batch c t -> batch 2 t-1")
    model = nn.Sequential(conv, sc.nn.BatchNorm1d(...), sc.nn.Flatten(), sc.nn.Linear(..., 2))
    return sc.attach(model, "batch 3 4 -> batch 2")


torch.manual_seed(0)
built, x = sc.build(make(), "batch 3 4").eval(), torch.randn(2, 3, 4)
saved = {"built": built, "open": make(), "state_dict": built.state_dict(), "input": x, "output": built(x).detach()}
saved["trace"] = sc.trace(built, "batch 3 4", depth=1)
saved["valid_sizes"] = saved["trace"].valid_sizes
saved["failed_trace"] = sc.trace(nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(72, 2)), (1, 3, 9, 9))
saved["lstm"] = sc.build(sc.nn.LSTM(..., 5, batch_first=True, dims="batch t c -> batch t 5,"), "batch 3 4")
with warnings.catch_warnings(record=True) as caught, sc.explain():
    (built(x)[:, :1] - x[:, 0, 0]).mean()
saved["warning"] = caught[0].message
try:
    built(x[0])
except sc.ShapeError as error:
    saved["error"] = error
saved["texts"] = {key: str(saved[key]) for key in ("error", "warning", "valid_sizes", "failed_trace")}
torch.save(saved, f"{sc.__version__}.pt")
