"""What a library's own layers hold and return."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from .base import Handler, Value, dotted_of, is_plain
from .containers import Dict, shape_of

if TYPE_CHECKING:
    from ..run import Run

_READING_METHODS = ("channels", "reduction", "to_dict")


def adopted(run: "Run", value: Any, depth: int = 4) -> Any:
    """A library's object as the interpreter holds it."""
    if isinstance(value, Tensor | nn.Module | Value | torch.dtype | torch.finfo | torch.iinfo):
        return value
    if isinstance(value, torch.Size):
        return shape_of(value)
    if isinstance(value, torch.device):
        return run.device
    if isinstance(value, Mapping) and depth:
        entries = {key: adopted(run, item, depth - 1) for key, item in value.items()}
        return Output(entries) if hasattr(value, "to_tuple") else run.heap.born(entries)
    if type(value) in (list, tuple) and depth:
        items = [adopted(run, item, depth - 1) for item in value]
        return run.heap.born(items) if type(value) is list else tuple(items)
    is_named_tuple = isinstance(value, tuple) and all(isinstance(item, Tensor | None) for item in value)
    return value if is_named_tuple or is_plain(value) else Foreign(value)


class Foreign(Value):
    """Such as a model's config. It can be read, and is unknown once it is changed."""

    title = "a library's object"
    is_mutable = True

    def __init__(self, value: Any) -> None:
        self.value = value

    def other_attribute(self, run: "Run", name: str) -> Any:
        if name[0] == "_" or not hasattr(self.value, name):
            return super().other_attribute(run, name)
        found = getattr(self.value, name)
        if name in _READING_METHODS and callable(found):
            return Handler(lambda run: adopted(run, found()))
        return super().other_attribute(run, name) if callable(found) else adopted(run, found)

    def truth(self, run: "Run") -> Any:
        return run.at_run_time([])


class Output(Dict):
    """What transformers' models return: fields by name, by key or by position."""

    title = "a model's output"
    is_mutable = False

    @property
    def raw(self) -> "Output":
        return self

    def other_attribute(self, run: "Run", name: str) -> Any:
        return self.value[name] if name in self.value else run.unknown(f"the model's output has no `{name}`")

    def item(self, run: "Run", index: Any) -> Any:
        return super().item(run, index) if isinstance(index, str) else run.item(tuple(self.value.values()), index)

    def call_to_tuple(self, run: "Run") -> Any:
        return self.call_values(run)

    def entries(self, run: "Run") -> dict[Any, Any]:
        return dict(self.value)

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        return super().is_a(run, kind) if dotted_of(kind).startswith(("torch.", "builtins.")) else None

    def parts(self) -> Iterable[Any]:
        return ()
