"""What a watched step costs, and that real models give nothing to warn of. Needs torchvision and transformers."""

import gc
import sys
import tracemalloc
import warnings

import torch
import torch.nn.functional as F
import torchvision
import transformers
from timing import best_seconds, print_machine, print_table
from torch import nn

import shapecontracts as sc
from shapecontracts.diagnose.watcher import Watcher


def training_step(model, loss_of):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step():
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()

    return step


def resnet_step():
    images, labels = torch.randn(8, 3, 64, 64), torch.randint(1000, (8,))
    step = training_step(torchvision.models.resnet18(), lambda model: F.cross_entropy(model(images), labels))
    times = best_seconds({"plain": step, "explained": sc.explain(full=True)(step)}, 30)
    row = ("ResNet-18 training step, (8, 3, 64, 64)", *(f"{s * 1e3:.0f} ms" for s in times.values()))
    return (*row, f"{times['explained'] / times['plain']:.2f}x")


def small_operations():
    x, layer = torch.randn(4, 4), nn.Linear(4, 4)
    operations = {
        "x.relu()": lambda: x.relu(),
        "x + x": lambda: x + x,
        "x.view(-1)": lambda: x.view(-1),
        "a Linear": lambda: layer(x),
    }
    for name, operation in operations.items():

        def repeat(operation=operation):
            for _ in range(2000):
                operation()

        times = best_seconds({"plain": repeat, "explained": sc.explain(full=True)(repeat)}, 15)
        plain, explained = (seconds / 2000 * 1e6 for seconds in times.values())
        yield (
            f"`{name}`" if "x" in name else name,
            f"{plain:.1f} µs",
            f"{explained:.1f} µs",
            f"+{explained - plain:.1f} µs",
        )


def memory():
    x, y = torch.randn(4, 8), torch.randn(4, 1)
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1))
    step = training_step(model, lambda model: F.mse_loss(model(x), y))
    with sc.explain(full=True):
        step()
        tracemalloc.start()
        for count in range(1, 10_001):
            step()
            if count in (1000, 10_000):
                gc.collect()
                sys._clear_type_cache()  # it keeps up to 4096 attribute names that torch's C++ makes
                yield count, tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()


def warnings_on_real_models():
    # Warnings are usually kept to the user's own lines. Here the library's count too, as if it were the user's.
    Watcher.locate_editable = Watcher.locate
    ids, images, labels = torch.randint(999, (4, 16)), torch.randn(4, 3, 224, 224), torch.randint(2, (4,))
    text = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    picture = {"pixel_values": images, "labels": labels}
    for name, kind, inputs in (
        ("GPT2", "LMHeadModel", text | {"labels": ids}),
        ("Bert", "ForSequenceClassification", text | {"labels": labels}),
        ("ViT", "ForImageClassification", picture),
        ("ResNet", "ForImageClassification", picture),
    ):
        model = getattr(transformers, name + kind)(getattr(transformers, f"{name}Config")()).train()
        with warnings.catch_warnings(record=True) as caught, sc.explain():
            warnings.simplefilter("always")
            training_step(model, lambda model, inputs=inputs: model(**inputs).loss)()
        yield name + kind, sum(warning.category is sc.ShapeWarning for warning in caught)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_machine()
    print_table(["", "Plain", "Watched", "Cost"], [resnet_step(), *small_operations()])
    print_table(["Steps of a small model", "Bytes kept"], list(memory()))
    print_table(["A training step of", "Warnings"], list(warnings_on_real_models()))
