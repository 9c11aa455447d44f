"""Datasets, transforms and loaders."""

import pytest

FOLDER = """
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision import transforms
for index, (mode, size) in enumerate(PICTURES):
    Image.new(mode, size).save(f"{index}.png")

class Photos(Dataset):
    def __init__(self, transform):
        self.transform = transform
    def __len__(self):
        return 2
    def __getitem__(self, index):
        image = Image.open(f"{index}.png")
        return self.transform(image), index

prepare = transforms.Compose([STEPS])
loader = DataLoader(Subset(Photos(prepare), [0, 1]), batch_size=2, num_workers=WORKERS)
for images, labels in loader:
    nn.Conv2d(3, 4, 3)(images)
"""
TO_TENSOR = "transforms.ToTensor()"
NORMALIZE = "transforms.Normalize([0.48, 0.45, 0.4], [0.2, 0.2, 0.2])"
WORKERS = pytest.mark.parametrize("workers", [0, 1])


def folder(pictures, *steps, workers=0):
    return (
        FOLDER.replace("PICTURES", repr(pictures)).replace("STEPS", ", ".join(steps)).replace("WORKERS", str(workers))
    )


@WORKERS
def test_a_resize_that_keeps_the_aspect_ratio(program, workers):
    source = folder([("RGB", (64, 48)), ("RGB", (40, 80))], "transforms.Resize(32)", TO_TENSOR, workers=workers)
    finding = program.mends(source, "transforms.Resize((32, 32))")
    assert finding.message == "the DataLoader cannot stack sample 0, (3, 32, 42), with sample 1, (3, 64, 32)"
    assert finding.notes[0].message == "Resize(32) only sets the shorter side, and keeps the aspect ratio"


@WORKERS
@pytest.mark.parametrize("mode", ["L", "RGBA"])
@pytest.mark.parametrize("steps", [[TO_TENSOR], [TO_TENSOR, NORMALIZE]], ids=["stacked", "normalized"])
def test_one_image_that_is_not_rgb(program, mode, steps, workers):
    source = folder([("RGB", (8, 8)), (mode, (8, 8))], *steps, workers=workers)
    finding = program.mends(source, """.png").convert("RGB")""")
    assert ("Normalize has 3 means" in finding.message) == (NORMALIZE in steps)


def test_images_that_nothing_resizes(program):
    source = folder([("RGB", (8, 8)), ("RGB", (9, 9))], TO_TENSOR)
    program.advises(source, "Resize((height, width))", TO_TENSOR, f"transforms.Resize((8, 8)), {TO_TENSOR}")


@WORKERS
def test_images_that_never_become_tensors(program, workers):
    source = folder([("RGB", (8, 8))] * 2, "transforms.Resize(8)", workers=workers)
    program.advises(source, "ToTensor()", "transforms.Resize(8)", TO_TENSOR)


def test_a_worker_whose_garbage_parses_code(program):
    """It inherits the main process's old loaders. Their finalizers raise there, and a traceback parses its lines."""
    source = folder([("RGB", (8, 8))] * 2, "transforms.Resize(8)", workers=1)
    at_each_collection = "lambda _: gc.callbacks.append(lambda *_: ast.parse('a + b'))"
    source = source.replace("num_workers=1", f"num_workers=1, worker_init_fn={at_each_collection}")
    long_enough_for_one = "import ast, gc\n" + "unused = [1, 2]\n" * 1000
    (finding,) = program.findings(long_enough_for_one + source)
    assert finding.message == "the DataLoader cannot stack sample[0], which is a PIL image"


def test_normalize_of_a_grey_tensor(program):
    source = """
        from torchvision import transforms
        transforms.Normalize([0.5, 0.5, 0.5], [0.2, 0.2, 0.2])(torch.rand(1, 8, 8))
    """
    finding = program.mends(source, "transforms.Normalize([0.5], [0.2])")
    assert finding.message == "Normalize has 3 means, but the image (1, 8, 8) has 1 channel"


def test_any_number_of_boxes(program):
    source = """
        samples = [(torch.rand(3, 8, 8), torch.rand(count, 4)) for count in (1, 2)]
        for images, boxes in torch.utils.data.DataLoader(samples, batch_size=2):
            print(images.shape, [len(own) for own in boxes])
    """
    finding = program.mends(source, "[sample[1] for sample in batch]))")
    assert finding.details == ("they differ in sample[1]",)


@pytest.mark.parametrize("sample", ["torch.ones(count)", "[1] * count"])
def test_sequences_of_several_lengths(program, sample):
    source = f"list(torch.utils.data.DataLoader([{sample} for count in (3, 5)], batch_size=2))"
    padding = "batch_size=2, collate_fn=lambda b: nn.utils.rnn.pad_sequence(list(map(torch.as_tensor, b)))"
    program.advises(source, "collate_fn that pads them", "batch_size=2", padding)


def test_a_worker_that_is_spawned_gets_advice(program):
    source = """
        samples = [torch.ones(3), torch.ones(5)]
        list(torch.utils.data.DataLoader(samples, 2, num_workers=1, multiprocessing_context="spawn"))
    """
    (finding,) = program.findings(source.replace("list(", "import sys; del sys.modules['__main__'].__file__; list("))
    assert (finding.rule, "num_workers=0" in finding.fix) == ("unwatched", True)


LAST_BATCH = """
data = torch.utils.data.TensorDataset(torch.randn(COUNT, 2, 3))
other = torch.utils.data.DataLoader(data, batch_size=1)
loader = torch.utils.data.DataLoader(data, shuffle=True, batch_size=8)
head, norm, noise = nn.Linear(6, 4), nn.BatchNorm1d(4), torch.randn(8, 4)
for (x,) in loader:
    STEP
"""


@pytest.mark.parametrize(
    ("count", "step", "mended"),
    [
        (20, "head(x.view(8, 6))", "head(x.view(-1, 6))"),
        (20, "head(x.flatten(1)) + noise", "batch_size=8, drop_last=True)"),
        (17, "norm(head(x.flatten(1)))", "batch_size=8, drop_last=True)"),
    ],
)
def test_the_short_last_batch(program, count, step, mended):
    finding = program.mends(LAST_BATCH.replace("COUNT", str(count)).replace("STEP", step), mended)
    assert finding.notes[0].message.startswith(f"only the last batch fails: it holds {count % 8} sample")


def test_samples_are_not_dropped_from_a_score_for_sure(program):
    source = """
        data, noise = torch.utils.data.TensorDataset(torch.randn(20, 4)), torch.randn(8, 4)
        for (x,) in torch.utils.data.DataLoader(data, batch_size=8):
            x + noise
    """
    finding = program.mends(source, "batch_size=8, drop_last=True)", is_sure=False)
    assert finding.notes[0].message == "only the last batch fails: it holds 4 samples, not 8"
