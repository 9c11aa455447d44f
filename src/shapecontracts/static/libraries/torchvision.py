"""torchvision's datasets and models."""

import inspect
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from ..values.base import dotted_of
from ..values.unknown import Integer, Text
from . import models
from .numpy import array_of
from .pil import Image, of_unknown_size
from .registry import follows, harmless
from .torch_data import Dataset
from .torchvision_transforms import preset

if TYPE_CHECKING:
    from ..run import Run

harmless("torchvision")
_ABOUT_WEIGHTS = ("pretrained", "weights", "progress", "weights_backbone", "pretrained_backbone")


class Collection(NamedTuple):
    """What is fixed about a dataset. None is what varies."""

    parameters: str  # the positional ones
    channels: int = 3
    sides: tuple[int, int] | None = None
    classes: int | None = None
    counts: Mapping[Any, int] = MappingProxyType({})  # by `train` or `split`


_BY_TRAIN, _BY_SPLIT = "root train transform target_transform", "root split transform target_transform"
_DIGITS = Collection(_BY_TRAIN, 1, (28, 28), 10, {True: 60_000, False: 10_000})
_DATASETS = {
    **dict.fromkeys(("MNIST", "FashionMNIST", "KMNIST"), _DIGITS),
    "EMNIST": Collection("root split", 1, (28, 28)),
    "QMNIST": Collection("root what compat train", 1, (28, 28), 10),
    "USPS": Collection(_BY_TRAIN, 1, (16, 16), 10, {True: 7291, False: 2007}),
    "CIFAR10": Collection(_BY_TRAIN, 3, (32, 32), 10, {True: 50_000, False: 10_000}),
    "CIFAR100": Collection(_BY_TRAIN, 3, (32, 32), 100, {True: 50_000, False: 10_000}),
    "SVHN": Collection(_BY_SPLIT, 3, (32, 32), 10, {"train": 73_257, "test": 26_032, "extra": 531_131}),
    "STL10": Collection("root split folds transform target_transform", 3, (96, 96), 10),
    "ImageFolder": Collection("root transform target_transform loader"),
    "ImageNet": Collection("root split", classes=1000),
    "LSUN": Collection("root classes transform target_transform"),
    **dict.fromkeys(("Flowers102", "Food101", "GTSRB", "StanfordCars"), Collection(_BY_SPLIT)),
}


def _labelled_image(run: "Run", dataset: Dataset, index: Any) -> Any:
    channels, *sides = dataset.attributes["<image>"]
    image = Image(channels, *sides) if sides else of_unknown_size(run, channels)
    label = run.unknown("it depends on the data", Integer, "label")
    pairs = zip((image, label), ("transform", "target_transform"), strict=True)
    transforms = [(value, run.current(dataset.attributes[name])) for value, name in pairs]
    return tuple(value if transform is None else run.call(transform, [value]) for value, transform in transforms)


def _dataset(run: "Run", count: Any, image: tuple[Any, ...], classes: Any, given: dict[str, Any]) -> Dataset:
    count = run.number("the size of the dataset is only known at run time") if count is None else count
    classes = run.number("the classes are only known at run time", "classes") if classes is None else classes
    attributes = {name: given.get(name) for name in ("transform", "target_transform")}
    names = run.series(run.unknown("it is a class's name", Text), classes, may_be_empty=False)
    attributes |= {"<image>": image, "classes": names}
    return Dataset(count, _labelled_image, run.heap.born(attributes))


@follows("torchvision.datasets.")
def _collection(run: "Run", dotted: str, *args: Any, **kwargs: Any) -> Any:
    name = dotted.rpartition(".")[2]
    if name not in _DATASETS:
        return NotImplemented
    known = _DATASETS[name]
    given = dict(zip(known.parameters.split(), args, strict=False)) | kwargs
    if "loader" in given:
        return NotImplemented
    part = given.get("split", "train") if "split" in known.parameters else given.get("train", True)
    count = known.counts.get(part) if isinstance(part, bool | str) else None
    dataset = _dataset(run, count, (known.channels, *(known.sides or ())), known.classes, given)
    if known is _DIGITS and count:
        images, labels = torch.empty((count, 28, 28), dtype=torch.uint8), torch.empty(count, dtype=torch.int64)
        dataset.attributes |= dict.fromkeys(("data", "train_data", "test_data"), images)
        dataset.attributes |= dict.fromkeys(("targets", "train_labels", "test_labels"), labels)
    elif name.startswith("CIFAR") and count:
        dataset.attributes["data"] = array_of(run, (count, 32, 32, 3), torch.uint8)
    return dataset


@follows("torchvision.datasets.FakeData", "torchvision.datasets.fakedata.FakeData")
def _fake_data(
    run: "Run",
    size: Any = 1000,
    image_size: Any = (3, 224, 224),
    num_classes: Any = 10,
    transform: Any = None,
    target_transform: Any = None,
    random_offset: Any = 0,
) -> Any:
    image = tuple(run.item(image_size, index) for index in range(3))
    return _dataset(run, size, image, num_classes, {"transform": transform, "target_transform": target_transform})


@follows("torchvision.models.")
def _model(run: "Run", dotted: str, *args: Any, **kwargs: Any) -> Any:
    zoo, path = models.library("torchvision.models"), dotted.split(".")[2:]
    if zoo is None:
        return models.missing(run, "torchvision")
    if path[-1] == "transforms" and len(path) > 2:
        return _transforms_of(run, zoo, path[-3], path[-2])
    name = path[-1]
    if name == "get_model" and args and isinstance(args[0], str):
        name, args = args[0], args[1:]
    if name not in zoo.list_models() or {"quantization", "detection"} & set(path):
        return NotImplemented
    builder = zoo.get_model_builder(name)
    given = [*args[:1], kwargs.get("pretrained"), kwargs.get("weights")]
    weights = next((value for value in given if value is not None and value is not False), None)
    is_pretrained = weights is not None
    options = {key: value for key, value in kwargs.items() if key not in _ABOUT_WEIGHTS}
    settings = models.known_settings(run, options, ("num_classes",))
    if settings is None:
        return NotImplemented
    settings |= {key: None for key in ("weights", "weights_backbone") if key in inspect.signature(builder).parameters}
    if is_pretrained and name == "googlenet":  # loading the weights drops its other heads
        settings.setdefault("aux_logits", False)
    if is_pretrained and "segmentation" in builder.__module__ and "lraspp" not in name:
        settings.setdefault("aux_loss", True)
    if is_pretrained and name.startswith("vit_") and weights is not True:  # the weights set its input's size
        member = weights if isinstance(weights, str) else dotted_of(weights)
        chosen = getattr(zoo.get_model_weights(name), member.rpartition(".")[2], None)
        if chosen is None:
            return run.unknown(f"the weights of `{name}` are only known at run time")
        settings["image_size"] = chosen.meta["min_size"][0]
    if name in ("googlenet", "inception_v3"):
        settings["init_weights"] = False
    return models.built(run, dotted, settings, lambda: builder(**settings))


def _transforms_of(run: "Run", zoo: Any, family: str, member: str) -> Any:
    weights = getattr(getattr(zoo, family, None), member, None)
    crop = getattr(getattr(weights, "transforms", None), "keywords", {}).get("crop_size")
    return preset(crop) if isinstance(crop, int) else NotImplemented
