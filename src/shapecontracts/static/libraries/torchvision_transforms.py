"""torchvision's transforms, as classes and as functions, of both versions. Most read pixels, so they can't be run."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ...findings.finding import Finding
from ...findings.sites import Site
from ...rules.images import wrong_means
from .. import kernels
from ..marks import ANY_DTYPE, has_sure_dtype, marked, marks_of
from ..sizes.failures import Failure
from ..sizes.size import is_whole
from ..values.arrays import Array
from ..values.base import Args, Kwargs, Value, fits, is_plain
from ..values.series import listed
from ..values.unknown import Unknown
from .pil import Image, from_array, of_unknown_size
from .registry import also_known_as, follows

if TYPE_CHECKING:
    from ..run import Run

also_known_as("torchvision.transforms", "torchvision.transforms.transforms")
Step = Callable[..., Any]  # takes the run, the image and the transform's own arguments


class Transform(Value):
    title = "a transform"

    def __init__(self, step: Step, site: Site | None = None, *args: Any, **kwargs: Any) -> None:
        self.step, self.site, self.args, self.kwargs = step, site, args, kwargs

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        if len(args) != 1 or kwargs or isinstance(args[0], tuple | list | dict):
            return run.unknown("a transform of several inputs is not followed")
        own = {"made_at": self.site} if self.step in (_normalize, _normalize_v2) else {}
        return self.step(run, args[0], *map(run.current, self.args), **self.kwargs, **own)

    def get_transforms(self, run: "Run") -> Any:
        return self.args[0] if self.step is _compose else self.other_attribute(run, "transforms")

    def call_to(self, run: "Run", *args: Any) -> Any:
        return self

    def joined(self, run: "Run", other: "Transform") -> Any:
        own = [self.args, self.kwargs]
        return self if self.step is other.step and run.join_all([own, [other.args, other.kwargs]]) is own else None


def _not_followed(run: "Run") -> Any:
    return run.unknown("a transform's input is not followed")


def _as_image(run: "Run", value: Any) -> Any:
    """What is unknown has sides at least."""
    if not isinstance(value, Unknown):
        return value
    image = of_unknown_size(run)
    image.may_be_other = True
    return image


def _sides(run: "Run", value: Any) -> tuple[Any, Any] | None:
    if isinstance(value, Image):
        return run.current(value.height), run.current(value.width)
    return (value.shape[-2], value.shape[-1]) if isinstance(value, Tensor) and value.dim() > 1 else None


def _remade(run: "Run", like: Tensor, shape: Any, dtype: torch.dtype | None = None) -> Any:
    made = kernels.operate(run, "empty", torch.empty, [tuple(shape)], {"dtype": dtype or like.dtype})
    marks = marks_of(like) - {ANY_DTYPE} if dtype else marks_of(like)
    return marked(made, marks) if isinstance(made, Tensor) else made


def _with_sides(run: "Run", value: Any, height: Any, width: Any) -> Any:
    value = _as_image(run, value)
    if isinstance(value, Image):
        return value.changed(height=height, width=width)
    if _sides(run, value) is None:
        return _not_followed(run)
    return _remade(run, value, (*value.shape[:-2], height, width))


def _pair(run: "Run", size: Any) -> tuple[Any, Any] | None:
    """An unknown size is taken for one number."""
    sizes = [size] if is_whole(size) or isinstance(size, Unknown) else listed(run, size)
    return (sizes[0], sizes[-1]) if sizes and len(sizes) <= 2 else None


def _crop(run: "Run", image: Any, size: Any = None, *args: Any, output_size: Any = None, **kwargs: Any) -> Any:
    size = output_size if size is None else size
    if isinstance(size, Unknown) and not size.is_numeric:
        return _any_sides(run, image)
    pair = _pair(run, size)
    return _any_sides(run, image) if pair is None else _with_sides(run, image, *pair)


def _any_sides(run: "Run", image: Any, *args: Any, **kwargs: Any) -> Any:
    other = of_unknown_size(run)
    return _with_sides(run, image, other.height, other.width)


def _resize(
    run: "Run", image: Any, size: Any, interpolation: Any = None, max_size: Any = None, *_: Any, **__: Any
) -> Any:
    if isinstance(size, tuple | list) and len(size) == 2:
        return _crop(run, image, size)
    pair, sides = _pair(run, size), _sides(run, image)
    if pair is None or sides is None or max_size is not None or not is_plain(sides) or not all(sides):
        return _any_sides(run, image)
    if sides[0] == sides[1]:
        return _crop(run, image, size)
    if not is_whole(pair[0]):
        return _any_sides(run, image)
    return _with_sides(run, image, *(int(pair[0] * side / min(sides)) for side in sides))  # one number keeps the ratio


def _pad(run: "Run", image: Any, padding: Any, *args: Any, **kwargs: Any) -> Any:
    sides, widths = _sides(run, image), [padding] if is_whole(padding) else listed(run, padding)
    if sides is None or not widths or not is_plain(widths) or len(widths) not in (1, 2, 4):
        return _any_sides(run, image)
    left, top, right, bottom = (widths * 4)[:4]
    height, width = run.operate("add", [sides[0], top + bottom]), run.operate("add", [sides[1], left + right])
    return _with_sides(run, image, height, width)


def _rotate(
    run: "Run", image: Any, degrees: Any = 0, interpolation: Any = None, expand: Any = False, *_: Any, **__: Any
) -> Any:
    return image if expand is False else _any_sides(run, image)


def _grayscale(run: "Run", image: Any, num_output_channels: Any = 1) -> Any:
    image = _as_image(run, image)
    if isinstance(image, Image):
        return image.changed(channels=num_output_channels)
    if not isinstance(image, Tensor) or image.dim() < 3:
        return _not_followed(run)
    return _remade(run, image, (*image.shape[:-3], num_output_channels, *image.shape[-2:]))


def _to_tensor(run: "Run", image: Any, scales: bool = True) -> Any:
    """Bytes become floats if it `scales`, and other dtypes stay."""
    image = _as_image(run, image)
    if isinstance(image, Image) and (shape := image.shape(run)):
        made = _remade(run, torch.empty(()), shape, torch.float32 if scales else torch.uint8)
        return kernels.with_open_dtype(run, made) if image.may_be_other or image.is_deep else made
    if isinstance(image, Tensor) and not scales:
        return run.item(image, None) if image.dim() == 2 else image
    if not isinstance(image, Array) or image.tensor.dim() not in (2, 3):
        return _not_followed(run)
    height, width, *channels = image.tensor.shape
    becomes_float = scales and image.tensor.dtype is torch.uint8 and has_sure_dtype(image.tensor)
    return _remade(run, image.tensor, (*(channels or [1]), height, width), torch.float32 if becomes_float else None)


def _to_pil(run: "Run", image: Any, mode: Any = None) -> Any:
    if isinstance(image, Tensor) and image.dim() in (2, 3):
        return Image(image.shape[0] if image.dim() == 3 else 1, *image.shape[-2:])
    return from_array(run, image, mode)


def _to_dtype(run: "Run", image: Any, dtype: Any = torch.float32, scale: Any = False) -> Any:
    return run.call_method(image, "to", dtype) if isinstance(image, Tensor) else image


def _normalize(run: "Run", tensor: Any, mean: Any, std: Any, inplace: Any = False, made_at: Site | None = None) -> Any:
    means = len(mean) if isinstance(mean, tuple | list) else 1
    if not isinstance(tensor, Tensor) or tensor.dim() < 3 or means in (1, tensor.shape[-3]):
        return tensor
    applied_at = run.site()
    site = made_at if made_at and made_at.path == applied_at.path else applied_at

    def render(shape: tuple[int, ...]) -> Finding:
        return wrong_means(shape, tuple(mean), site, made_at, applied_at)

    failure = Failure("broadcast-size", (tensor.shape[-3], means), tuple(tensor.shape), render, marks=marks_of(tensor))
    return run.fail(failure, site=site)


def _normalize_v2(
    run: "Run", tensor: Any, mean: Any, std: Any, inplace: Any = False, made_at: Site | None = None
) -> Any:
    """Unless it works in place, it broadcasts one channel to several."""
    if isinstance(tensor, Tensor) and tensor.shape[-3:-2] == (1,) and inplace is not True:
        return _grayscale(run, tensor, run.length(mean))
    return _normalize(run, tensor, mean, std, inplace, made_at)


def _compose(run: "Run", image: Any, transforms: Any) -> Any:
    steps = listed(run, transforms)
    if steps is None:
        return run.at_run_time([getattr(transforms, "element", transforms)])
    return functools.reduce(lambda value, step: run.call(step, [value]), steps, image)


def _perhaps(run: "Run", image: Any, transforms: Any, p: Any = 0.5) -> Any:
    return run.join_all([image, _compose(run, image, transforms)])


def _one_of(run: "Run", image: Any, transforms: Any, p: Any = None) -> Any:
    return run.join_all([run.call(step, [image]) for step in listed(run, transforms) or ()])


def _unchanged(run: "Run", image: Any, *args: Any, **kwargs: Any) -> Any:
    return image


_STEPS: dict[str, Step] = {
    **dict.fromkeys(
        "RandomHorizontalFlip RandomVerticalFlip ColorJitter RandomAffine RandomPerspective RandomErasing GaussianBlur "
        "RandomGrayscale RandomInvert RandomPosterize RandomSolarize RandomAdjustSharpness RandomAutocontrast "
        "RandomEqualize AutoAugment RandAugment TrivialAugmentWide AugMix ElasticTransform GaussianNoise Identity "
        "RandomPhotometricDistort ToPureTensor hflip vflip horizontal_flip vertical_flip affine adjust_brightness "
        "adjust_contrast adjust_saturation adjust_hue adjust_gamma gaussian_blur invert".split(),
        _unchanged,
    ),
    **dict.fromkeys(("CenterCrop", "RandomCrop", "RandomResizedCrop", "RandomSizedCrop", "center_crop"), _crop),
    **dict.fromkeys(("Resize", "Scale", "resize"), _resize),
    **dict.fromkeys(("Pad", "pad"), _pad),
    **dict.fromkeys(("RandomRotation", "rotate"), _rotate),
    **dict.fromkeys(("Grayscale", "rgb_to_grayscale", "to_grayscale"), _grayscale),
    **dict.fromkeys(("ToTensor", "to_tensor"), _to_tensor),
    **dict.fromkeys(
        ("PILToTensor", "pil_to_tensor", "ToImage", "to_image"), functools.partial(_to_tensor, scales=False)
    ),
    **dict.fromkeys(("ToPILImage", "to_pil_image"), _to_pil),
    **dict.fromkeys(("ToDtype", "ConvertImageDtype", "to_dtype", "convert_image_dtype"), _to_dtype),
    **dict.fromkeys(("Normalize", "normalize"), _normalize),
    "crop": lambda run, image, top, left, height, width: _with_sides(run, image, height, width),
    "RGB": lambda run, image: _grayscale(run, image, 3),
    "Lambda": lambda run, image, lambd: run.call(lambd, [image]),
    "Compose": _compose,
    "RandomApply": _perhaps,
    "RandomChoice": _one_of,
}


@follows("torchvision.transforms.")
def _transform(run: "Run", dotted: str, *args: Any, **kwargs: Any) -> Any:
    name = dotted.rpartition(".")[2]
    step = _normalize_v2 if name.lower() == "normalize" and ".v2." in dotted else _STEPS.get(name)
    is_a_class = name[0].isupper()
    if step is None or not fits(step, [None, *args] if is_a_class else list(args), kwargs):
        return NotImplemented
    return Transform(step, run.site(), *args, **kwargs) if is_a_class else step(run, *args, **kwargs)


def preset(crop: int) -> Transform:
    """The transforms that come with a model's weights."""

    def prepared(run: "Run", image: Any) -> Any:
        cropped = _crop(run, image, crop)
        return _to_dtype(run, cropped) if isinstance(cropped, Tensor) else _to_tensor(run, cropped)

    return Transform(prepared)
