"""timm's models, built without their weights."""

from typing import TYPE_CHECKING, Any

from . import models
from .registry import follows, harmless

if TYPE_CHECKING:
    from ..run import Run

harmless("timm.data", "timm.optim", "timm.scheduler", "timm.utils", "timm.loss")
_ABOUT_WEIGHTS = ("pretrained", "checkpoint_path", "cache_dir", "pretrained_cfg_overlay")


@follows("timm.create_model", "timm.models.create_model")
def _create_model(run: "Run", model_name: Any, pretrained: Any = False, **kwargs: Any) -> Any:
    options = {key: value for key, value in kwargs.items() if key not in _ABOUT_WEIGHTS}
    settings = models.known_settings(run, options, ("num_classes", "in_chans"))
    if not isinstance(model_name, str) or ":" in model_name or settings is None:  # a name with a colon is on a hub
        return NotImplemented
    if (timm := models.library("timm")) is None:
        return models.missing(run, "timm")
    return models.built(run, model_name, settings, lambda: timm.create_model(model_name, pretrained=False, **settings))


@follows("timm.layers.DropPath", "timm.models.layers.DropPath")
def _drop_path(run: "Run", *args: Any, **kwargs: Any) -> Any:
    return run.call(run.external("torch.nn.Identity"), [])


@follows("timm.layers.to_2tuple", "timm.models.layers.to_2tuple")
def _to_pair(run: "Run", value: Any) -> Any:
    return tuple(value) if isinstance(value, tuple | list) else (value, value)


@follows("timm.layers.trunc_normal_", "timm.models.layers.trunc_normal_")
def _initialize(run: "Run", tensor: Any, *args: Any, **kwargs: Any) -> Any:
    return tensor
