import struct

import pytest
from PIL import Image

SETUP = """
    import numpy as np, torchvision
    from PIL import Image
    from torch.utils.data import DataLoader
    from torchvision import datasets, models, transforms as T
    from torchvision.transforms import functional as TF, v2
    photo, x = Image.new("RGB", (40, 30)), torch.rand(3, 30, 40)
"""


def test_transforms_of_images(knows):
    steps = """T.Resize(15); T.Resize((8, 9)); T.CenterCrop(12); T.RandomCrop(20, padding=4); T.RandomResizedCrop(16)
        T.Pad(2); T.Pad((1, 3)); T.Grayscale(); T.Grayscale(3); T.ColorJitter(0.2); T.RandomRotation(10)
        T.RandomHorizontalFlip(); T.Lambda(lambda image: image.convert("L")); T.RandomApply([T.GaussianBlur(3)])"""
    pipelines = [f"T.Compose([{step}, T.ToTensor()])(photo)" for step in steps.replace("\n        ", "; ").split("; ")]
    knows(SETUP, pipelines)


def test_transforms_of_tensors_and_of_the_second_version(knows):
    results = [
        "T.Normalize([0.5] * 3, [0.5] * 3)(x.half())",
        "T.PILToTensor()(T.ToPILImage()(x))",
        "T.ToTensor()(np.zeros((5, 6), np.uint8))",
        "T.ToTensor()(np.zeros((5, 6, 2)))",
        "TF.resize(x, [4, 5])",
        "TF.crop(x, 0, 0, 7, 8)",
        "TF.rgb_to_grayscale(x[None])",
        "v2.Compose([v2.ToImage(), v2.Resize((6, 6)), v2.ToDtype(torch.float32, scale=True)])(photo)",
        "v2.Normalize([0.5] * 3, [0.5] * 3)(x[:1])",
        "v2.ToImage()(x[0])",
        "models.ResNet18_Weights.DEFAULT.transforms()(photo)",
        "np.array(photo.resize((5, 4)).convert('RGBA'))",
        "np.array(photo.crop((2, 2, 9, 6)))",
    ]
    knows(SETUP, results)


def test_images_whose_pixels_are_no_bytes(knows):
    whole, real = "photo.convert('I')", "Image.fromarray(np.zeros((4, 5), np.float32))"
    knows(SETUP, partly=[f"T.ToTensor()({whole})", f"T.PILToTensor()({real})"])


def test_three_means_for_a_grey_image(finds):
    program = f"""{SETUP}
    prepare = T.Compose([T.ToTensor(), T.Normalize((0.5, 0.5, 0.5), (0.5,))])  # broadcast-size
    datasets.FakeData(4, (1, 8, 8), transform=prepare)[0]
    """
    finds(program, "(0.5, 0.5, 0.5)", "(0.5,)")


def write_digits(folder):
    """Files that torchvision reads as MNIST's test set."""
    raw = folder / "MNIST/raw"
    raw.mkdir(parents=True)
    for part, count in (("train", 1), ("t10k", 10_000)):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, count, 28, 28) + bytes(count * 784))
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + bytes(count))


def test_datasets(knows, tmp_path):
    write_digits(tmp_path)
    (tmp_path / "photos/cats").mkdir(parents=True)
    for name in "ab":
        Image.new("L", (11, 13)).save(tmp_path / f"photos/cats/{name}.png")
    setup = f"""{SETUP}
    digits = datasets.MNIST(".", train=False, transform=T.ToTensor())
    images, labels = next(iter(DataLoader(digits, 32)))
    fake = datasets.FakeData(10, (3, 12, 14), 5, T.ToTensor())
    def folder(*steps):
        return next(iter(DataLoader(datasets.ImageFolder("photos", T.Compose([*steps, T.ToTensor()])), 2)))[0]
    """
    exact = ["images", "labels", "digits.data", "torch.ones(len(digits.classes))", "fake[0][0]"]
    knows(setup, [*exact, "folder(T.Resize((8, 8)))"], partly=["folder()", "folder(T.Resize(8))"])


@pytest.mark.parametrize(
    ("model", "side"),
    [("resnet18()", 32), ("mobilenet_v3_small(num_classes=7)", 32), ("get_model('convnext_tiny')", 32)],
)
def test_a_model(model, side, knows):
    setup = f"{SETUP}\n    model, batch = models.{model}.eval(), torch.rand(2, 3, {side}, {side})"
    knows(setup, ["model(batch)", "nn.Sequential(*list(model.children())[:-2])(batch)"])


def test_a_replaced_head(finds):
    program = f"""{SETUP}
    model = models.resnet18(weights=None)
    model.fc = nn.Sequential(nn.Linear(2048, 9), nn.ReLU())
    model(torch.rand(2, 3, 32, 32))  # linear-size
    """
    assert finds(program, "2048", "model.fc.in_features").fix == "nn.Linear(512, 9)"


def test_grey_images_reach_a_backbone(finds):
    program = f"""{SETUP}
    model = models.resnet18()
    for images, _ in DataLoader(datasets.FakeData(4, (1, 32, 32), transform=T.ToTensor()), 2):
        model(images)  # conv-channels
    """
    finds(program, "model = models.resnet18()", "model = models.resnet18(); model.conv1 = nn.Conv2d(1, 64, 7)")


def test_a_model_that_takes_one_size(finds):
    program = f"""{SETUP}
    model = models.vit_b_32(image_size=64)
    model(torch.rand(1, 3, 32, 32))  # model-input
    """
    message = finds(program, "32, 32", "64, 64").message
    assert message == "VisionTransformer receives images of 32 x 32 in x, but image_size=64"


@pytest.mark.parametrize("weights", ["models.ViT_B_16_Weights.IMAGENET1K_SWAG_E2E_V1", "'IMAGENET1K_SWAG_E2E_V1'"])
def test_weights_that_set_that_size(weights, check):
    program = f"{SETUP}\n    models.vit_b_16(weights={weights})(torch.rand(1, 3, 384, 384))"
    assert check(program).findings == []
    assert [finding.rule for finding in check(program.replace("384", "224")).findings] == ["model-input"]


def test_a_picture_with_its_channels_last(finds, tmp_path):
    Image.new("RGB", (11, 13)).save(tmp_path / "cat.png")
    program = f"""{SETUP}
    pixels = torch.tensor(np.array(Image.open("cat.png").convert("RGB"))).float()
    nn.Conv2d(3, 8, 1)(pixels[None])  # conv-channels
    """
    finds(program, "pixels[None]", "pixels.permute(2, 0, 1)[None]")


def test_a_picture_and_its_mask(finds, tmp_path):
    Image.new("RGB", (11, 13)).save(tmp_path / "cat.png")
    program = f"""{SETUP}
    picture, mask = Image.open("cat.png").convert("RGB"), Image.open("cat.png").convert("L")
    assert picture.size == mask.size
    scores = nn.Conv2d(3, 2, 3, padding=0)(TF.to_tensor(picture)[None])
    F.cross_entropy(scores, TF.pil_to_tensor(mask).long())  # loss-target
    """
    finds(program, "padding=0", "padding=1")


def test_a_patch_at_a_random_place(knows):
    setup = f"""{SETUP}
    top, left = np.random.randint(0, 20, 2)
    bottom = top + 6
    """
    knows(setup, ["x[:, top:bottom, left : left + 8]"])


def test_pretrained_weights_are_not_fetched(check):
    program = f"""{SETUP}
    models.vgg11(pretrained=True).features(x) @ torch.ones(9)
    """.replace("(x)", "(torch.rand(3, 64, 64))")
    (finding,) = check(program).findings
    assert "(512, 2, 2)" in finding.message
