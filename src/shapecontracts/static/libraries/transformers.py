"""transformers' models whose config is in the source or already on disk, and its tokenizers. Nothing is downloaded."""

import json
import os
from typing import TYPE_CHECKING, Any

import torch

from .. import kernels
from ..values.base import Args, Kwargs, Value, is_plain
from ..values.containers import Dict
from ..values.foreign import Foreign
from ..values.series import Series
from ..values.unknown import Integer, Unknown
from . import models
from .registry import MODULE_BASES, follows, harmless

if TYPE_CHECKING:
    from ..run import Run

harmless("transformers")
MODULE_BASES.add("transformers.PreTrainedModel")
_SIZES = ("num_labels", "vocab_size")
_ABOUT_LOADING = frozenset(
    "cache_dir torch_dtype dtype device_map token use_auth_token revision ignore_mismatched_sizes low_cpu_mem_usage "
    "local_files_only attn_implementation use_safetensors from_tf trust_remote_code id2label label2id".split()
)


class Config(Value):
    """It keeps what it was made from, and makes the real config anew whenever that is needed."""

    title = "a model's config"
    is_mutable = True

    def __init__(self, run: "Run", cls: Any, stored: dict[str, Any], settings: dict[str, Any]) -> None:
        self.cls, self.stored, self.settings = cls, stored, run.heap.born(settings)

    def real(self, run: "Run") -> Any:
        given = run.current(self.settings)
        settings = models.known_settings(run, given, _SIZES) if isinstance(given, dict) else None
        if settings is None:
            return None
        try:
            with models.for_real():
                return self.cls.from_dict(dict(self.stored), **settings) if self.stored else self.cls(**settings)
        except Exception:  # the library refuses these settings
            return None

    def other_attribute(self, run: "Run", name: str) -> Any:
        real = self.real(run)
        found = None if real is None else Foreign(real).other_attribute(run, name)
        if real is None or isinstance(found, Unknown):  # such as a method that changes it
            return super().other_attribute(run, name)
        return found

    def call_update(self, run: "Run", config_dict: Any) -> Any:
        return run.call_method(self.settings, "update", config_dict)

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        run.heap.set(self.settings, name, value)


def _stored_config(run: "Run", library: Any, name: Any) -> dict[str, Any] | None:
    """From a folder, or from the hub's cache on this machine."""
    if not isinstance(name, str):
        return None
    path = os.path.abspath(os.path.join(name, "config.json"))
    content = run.project.content(path)
    if content is None:
        with models.for_real():
            hub = os.path.join(library.utils.hub.constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
        revision = (run.project.content(os.path.join(hub, "refs", "main")) or b"").decode(errors="replace").strip()
        content = run.project.content(os.path.join(hub, "snapshots", revision, "config.json"))
    try:
        stored = json.loads(content or b"")
    except ValueError:
        return None
    return stored if isinstance(stored, dict) and "auto_map" not in stored else None


def _config(run: "Run", library: Any, cls: Any, name: Any, kwargs: Kwargs) -> Any:
    stored = _stored_config(run, library, name)
    with models.for_real():
        is_known = stored is not None and stored.get("model_type") in library.CONFIG_MAPPING
        cls = library.CONFIG_MAPPING[stored["model_type"]] if stored and is_known and cls is None else cls
    if stored is None or cls is None:
        shown = f" of {name!r}" if isinstance(name, str) else ""
        return run.unknown(f"the config{shown} is not on disk", hint="running the script once would download it")
    settings = {key: value for key, value in kwargs.items() if key not in _ABOUT_LOADING}
    if "id2label" in kwargs:
        settings.setdefault("num_labels", run.length(kwargs["id2label"]))
    return Config(run, cls, stored, settings)


def _model(run: "Run", dotted: str, cls: Any, config: Any, **options: Any) -> Any:
    real = config.real(run) if isinstance(config, Config) else None
    if real is None or not is_plain(options):
        return run.at_run_time([config])
    make = cls.from_config if cls.__name__.startswith("Auto") else cls
    return models.built(run, dotted, (real.to_dict(), options), lambda: make(real, **options).float())


@follows("transformers.")
def _class(run: "Run", dotted: str, *args: Any, **kwargs: Any) -> Any:
    parts = dotted.split(".")
    name, method = parts[-2:] if parts[-1] in ("from_pretrained", "from_config") else (parts[-1], "")
    if name.endswith(("Tokenizer", "TokenizerFast")):
        return Tokenizer()
    if not name[:1].isupper() or not (name.endswith(("Config", "Model")) or "For" in name) or "DataCollator" in name:
        return NotImplemented
    if (library := models.library("transformers")) is None:
        return models.missing(run, "transformers")
    with models.for_real():
        cls = None if name == "AutoConfig" else _class_named(library, name)
    first = args[0] if args else kwargs.pop("pretrained_model_name_or_path", None)
    if name.endswith("Config") and method:
        return _config(run, library, cls, first, kwargs)
    if name.endswith("Config"):
        return Config(run, cls, {}, kwargs) if cls and not args and hasattr(cls, "model_type") else NotImplemented
    if cls is None or name.endswith("PreTrainedModel"):
        return NotImplemented
    if method != "from_pretrained":
        return _model(run, dotted, cls, first if args else kwargs.pop("config", None), **kwargs)
    run.watcher.floats_are_open = True  # the weights on disk decide
    config = kwargs.pop("config", None)
    if config is None:
        config = _config(run, library, getattr(cls, "config_class", None), first, kwargs)
    return run.call_method(_model(run, dotted, cls, config), "eval")


def _class_named(library: Any, name: str) -> Any:
    try:
        return getattr(library, name, None)
    except Exception:  # it needs a library that isn't installed
        return None


class Encoding(Dict):
    """What a tokenizer gives. It may have more keys than the two that all have."""

    title = "a tokenizer's output"

    @property
    def raw(self) -> "Encoding":
        return self

    def other_attribute(self, run: "Run", name: str) -> Any:
        return self.item(run, name)

    def item(self, run: "Run", index: Any) -> Any:
        is_like_the_ids = isinstance(index, str) and index == "token_type_ids" and index not in self.value
        return super().item(run, "input_ids" if is_like_the_ids else index)

    def contains(self, run: "Run", member: Any) -> Any:
        return True if super().contains(run, member) is True else run.at_run_time([member])

    def entries(self, run: "Run") -> dict[Any, Any]:
        return dict(self.value)

    def call_to(self, run: "Run", *args: Any, **kwargs: Any) -> Any:
        return self


class Tokenizer(Value):
    title = "a tokenizer"

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        text, kind = args[0] if args else kwargs.get("text"), kwargs.get("return_tensors")
        if not isinstance(kind, str) or kind != "pt" or "return_overflowing_tokens" in kwargs:
            return run.harmless("a tokenizer's lists are not followed")
        is_split = kwargs.get("is_split_into_words", False) is not False
        if isinstance(text, list | tuple | Series) and not is_split:
            rows = run.as_size(run.length(text), "batch")
        elif isinstance(text, str) or not run.probe.choose(f"texts{run.here()}", (False, True)):
            rows = 1
        else:
            rows = run.assumptions.free_size("rows", "batch", "batch")
        padding, length = kwargs.get("padding"), kwargs.get("max_length")
        is_padded = isinstance(padding, str) and padding == "max_length" and length is not None
        length = run.as_size(length, "time") if is_padded else run.assumptions.free_size("tokens", "batch", "seq")
        tensors = {
            name: kernels.operate(run, "empty", torch.empty, [rows, length], {"dtype": torch.int64})
            for name in ("input_ids", "attention_mask")
        }
        return run.heap.born(Encoding(run.heap.born(tensors)))

    def other_attribute(self, run: "Run", name: str) -> Any:
        if name in ("encode_plus", "batch_encode_plus"):
            return self
        if name == "vocab_size" or name.endswith("_token_id"):
            return run.unknown("a tokenizer's files are not read", Integer, name)
        return run.harmless(f"`{name}` of a tokenizer is not followed")

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        pass

    def joined(self, run: "Run", other: "Tokenizer") -> Any:
        return self
