"""Dry runs on real models, and what they cost. Needs torchvision, timm, transformers and torchinfo.

Usage: dry_runs.py [heads] [traces] [costs] [reach]. Weights are random, and nothing is downloaded.
"""

import os
import random
import statistics
import sys
import time
import types

import timm
import torch
import torchvision
import transformers
from timing import best_seconds, print_machine, print_table
from torch import nn

import shapecontracts as sc

IMAGE = (1, 3, 224, 224)


def unfilled(make):
    """The model on the CPU, without the minutes that initialising the large ones takes."""
    try:
        with torch.device("meta"):
            model = make()
        tensors = [value for module in model.modules() for value in vars(module).values()]
        if not any(isinstance(value, torch.Tensor) for value in tensors):
            return model.to_empty(device="cpu")
    except (NotImplementedError, RuntimeError):  # its constructor reads tensors
        pass
    return make()


def infer_with_wrong_head(model, head, shape):
    name = next(name for name, module in model.named_modules() if module is head)
    model.set_submodule(name, nn.Linear(head.in_features + 1, head.out_features))
    start = time.perf_counter()
    try:
        size = sc.infer_in_features(model, shape)
    except (sc.ShapeError, sc.ContractError) as error:
        size = error
    return size, time.perf_counter() - start


def torchvision_heads():
    for name in torchvision.models.list_models(torchvision.models):
        options = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        model = unfilled(lambda name=name, options=options: torchvision.models.get_model(name, **options))
        if linears := [module for module in model.modules() if isinstance(module, nn.Linear)]:
            head = model.classifier[-1] if name == "maxvit_t" else linears[-1]
            if name.startswith(("vgg", "alexnet")):
                head = linears[0]  # the one that follows the convolutions
            yield name, model, head, (1, 3, 299, 299) if name == "inception_v3" else IMAGE


def timm_heads():
    names, found = timm.list_models(), 0
    for name in random.Random(0).sample(names, len(names)):
        model = unfilled(lambda name=name: timm.create_model(name))
        if isinstance(head := model.get_classifier(), nn.Linear):
            yield name, model, head, (1, *model.pretrained_cfg["input_size"])
            if (found := found + 1) == 40:
                return


def heads():
    rows = []
    for family, models in (("torchvision", torchvision_heads()), ("timm", timm_heads())):
        right, seconds = 0, []
        for name, model, head, shape in models:
            size, elapsed = infer_with_wrong_head(model, head, shape)
            right += size == head.in_features
            seconds.append(elapsed)
            if size != head.in_features:
                print(f"{name}: {size}, not {head.in_features}")
        rows.append((family, f"{right} of {len(seconds)}", f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}"))
    print_table(["Classifiers", "True size found", "Median s", "Longest s"], rows)


def traces():
    text = {"input_ids": (2, 16), "attention_mask": (2, 16)}
    models = {
        "BERT": (lambda: transformers.BertModel(transformers.BertConfig()), text),
        "GPT-2": (lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config()), text),
        "T5": (lambda: transformers.T5Model(transformers.T5Config()), text | {"decoder_input_ids": (2, 8)}),
        "ViT": (lambda: transformers.ViTModel(transformers.ViTConfig()), IMAGE),
        "Faster R-CNN": (
            lambda: torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None),
            [torch.rand(3, 240, 320)],
        ),
    }
    rows = []
    for name, (make, sample) in models.items():
        model = make()
        start = time.perf_counter()
        table = sc.trace(model, sample)
        rows.append((name, len(table.rows), len(table.findings), f"{time.perf_counter() - start:.2f}"))
        print(*table.findings, sep="\n", end="")
    print_table(["Traced", "Rows", "Findings", "Seconds"], rows)


def extra_megabytes(run):
    """How far the peak of resident memory rises, in a child process of its own. Linux only."""

    def kilobytes(field):
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith(field))

    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        before = kilobytes("VmRSS")
        run()
        os.write(writer, str(max(0, kilobytes("VmHWM") - before) // 1024).encode())
        os._exit(0)
    os.waitpid(child, 0)
    return int(os.read(reader, 32))


def costs():
    import torchinfo

    model, batch = torchvision.models.resnet50().eval(), (32, 3, 224, 224)
    rivals = {
        "forward pass, no gradients": torch.no_grad()(lambda: model(torch.zeros(batch))),
        "torchinfo.summary": lambda: torchinfo.summary(model, batch, verbose=0),
        "`trace`": lambda: sc.trace(model, batch),
        "`infer_in_features`": lambda: sc.infer_in_features(model, batch),
        "`infer_in_features`, (4096, 3, 8192, 8192)": lambda: sc.infer_in_features(model, (4096, 3, 8192, 8192)),
    }
    memory = {name: extra_megabytes(run) for name, run in rivals.items()}
    rows = [(name, f"{seconds:.2f}", memory[name]) for name, seconds in best_seconds(rivals, 2).items()]
    print_table([f"ResNet-50 (98 MB of weights), {batch}", "Seconds", "Extra peak MB"], rows)

    stacks = {count: nn.Sequential(*(nn.Conv2d(4, 4, 1) for _ in range(count))) for count in (200, 2000)}
    times = best_seconds(
        {count: lambda stack=stack: sc.trace(stack, (1, 4, 8, 8)) for count, stack in stacks.items()}, 3
    )
    print_table(["Layers traced", "Seconds"], [(count, f"{seconds:.2f}") for count, seconds in times.items()])


def reach():
    """A hook that counts steps on a trainer, which holds a dataset."""

    def traced(rows, megabytes):
        model = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 2))
        samples = [{"path": f"{row}.png", "labels": [row]} for row in range(rows)]
        trainer = types.SimpleNamespace(steps=0, samples=samples, images=torch.ones(megabytes * 2**18).numpy())
        model.register_forward_hook(lambda *_: setattr(trainer, "steps", trainer.steps + 1))
        return lambda: sc.trace(model, (8, 32))

    rivals = {"nothing": traced(0, 0), "1,000,000 dicts and 1 GB of images": traced(10**6, 1024)}
    memory = {name: extra_megabytes(run) for name, run in rivals.items()}
    rows = [(name, f"{seconds:.3f}", memory[name]) for name, seconds in best_seconds(rivals, 5).items()]
    print_table(["An MLP's hook can reach", "Seconds", "Extra peak MB"], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_machine()
    sc.trace(nn.Conv2d(3, 1, 1), IMAGE)  # torch loads its fake kernels on first use
    for part in (costs, reach, traces, heads):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
