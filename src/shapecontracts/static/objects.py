"""The user's classes and their instances: attributes, items and construction."""

import ast
from typing import Any

import torch
from torch import Tensor, nn

from ..dims.display import as_tuple
from ..findings.finding import finding_at
from ..findings.source import Function as FunctionNode
from ..findings.source import text_of
from . import allowed
from .layers import CONTAINERS, Layers, UnknownLayer, as_layer
from .probes import LOOKS_LIKE_A_SIZE
from .project import Source
from .values import (
    LONGEST_SEQUENCE,
    UNKNOWN,
    Bound,
    Class,
    External,
    Function,
    Instance,
    Method,
    Scope,
    StandIn,
    Super,
    Unknown,
    class_of,
    has_unknown,
    join,
)

_MISSING = object()
_TORCH_INTERNALS = frozenset(vars(nn.Module()))
_HARMLESS_BASES = ("builtins.object", "abc.ABC", "typing.NamedTuple", "typing.Generic")


def _interpreted_forward(*_: object) -> None:
    """Marks a stand-in's `forward` as the user's. It is never called."""


class Objects(Layers):
    def define_class(self, node: ast.ClassDef) -> Any:
        scope = self.frame.scope
        bases = [self.aside(base.value if isinstance(base, ast.Subscript) else base, scope) for base in node.bases]
        cls = Class(
            node, scope, bases, is_record=any(getattr(base, "name", "") == "typing.NamedTuple" for base in bases)
        )
        for decorator in node.decorator_list:  # any other is taken to register the class and hand it back
            name, options = self.read_decorator(decorator)
            cls.is_record |= name.endswith("dataclasses.dataclass")
            cls.contract = options if name == "shapecontracts.contract" else cls.contract
        return cls

    def read_decorator(self, node: ast.expr) -> tuple[str, dict[str, Any]]:
        """A library decorator's name, and the options that `contract` takes."""
        scope = self.frame.scope
        value = self.aside(node.func if isinstance(node, ast.Call) else node, scope)
        name = value.name if isinstance(value, External) else ""
        if name != "shapecontracts.contract" or not isinstance(node, ast.Call):
            return name, {}
        written = {"signature": node.args[0]} if node.args else {}
        written |= {keyword.arg: keyword.value for keyword in node.keywords if keyword.arg == "sizes"}
        return name, {key: text for key, part in written.items() if isinstance(text := self.aside(part, scope), str)}

    def own_member(self, cls: Class, name: str) -> Any:
        bindings = cls.scope.source.bindings(cls.node)
        if name in bindings and name not in cls.members:
            cls.members[name] = UNKNOWN
            scope = cls.scope
            if not isinstance(bindings[name][0], FunctionNode):  # only a class's own body sees its other names
                used = {node.id for node in ast.walk(bindings[name][0]) if isinstance(node, ast.Name)} - {name}
                scope = Scope(scope.source, scope, {n: self.own_member(cls, n) for n in sorted(used) if n in bindings})
            value = self.bound_value(name, bindings[name], scope, cls)
            cls.members[name] = UNKNOWN if isinstance(value, list | dict) and name not in cls.fields else value
        return cls.members.get(name, _MISSING)

    def class_member(self, cls: Class, name: str, receiver: Any, after: Class | None = None) -> Any:
        """Look a name up along the bases, and bind it to `receiver`, an instance or None."""
        lineage = cls.lineage()
        start = next((index + 1 for index, base in enumerate(lineage) if base is after), 0)
        for base in lineage[start:]:
            if isinstance(base, Class):
                if (value := self.own_member(base, name)) is not _MISSING:
                    return self._bound(value, cls, receiver)
                continue
            layer = self.layer_class(base.name) if isinstance(base, External) else None
            if layer is not None and callable(getattr(layer, name, None)) and receiver is not None:
                return Method(receiver, name, layer)
            if layer is None and getattr(base, "name", "") not in _HARMLESS_BASES:
                is_module_method = (
                    isinstance(receiver, StandIn) and name not in ("forward", "__call__") and hasattr(nn.Module, name)
                )
                return Method(receiver, name, nn.Module) if is_module_method else UNKNOWN
        return _MISSING

    def _bound(self, value: Any, cls: Class, receiver: Any) -> Any:
        if not isinstance(value, Function) or value.binding == "staticmethod":
            return value
        if value.binding == "classmethod":
            return Bound(value, (cls,))
        if receiver is None:
            return value if value.binding == "instance" else UNKNOWN
        return self.call(value, [receiver], {}) if value.binding == "property" else Bound(value, (receiver,))

    def attribute(self, value: Any, name: str) -> Any:
        found = self._attribute(value, name)
        return UNKNOWN if found is _MISSING or isinstance(found, UnknownLayer) else self.current(found)

    def _attribute(self, value: Any, name: str) -> Any:
        if isinstance(value, Source | External):
            return self.member(value, name)
        if isinstance(value, Tensor):
            if name in allowed.TENSOR_PROPERTIES:
                return self.attempt(name, lambda: getattr(value, name))
            return Method(value, name) if callable(getattr(Tensor, name, None)) else UNKNOWN
        if isinstance(value, Class):
            return self.class_member(value, name, None)
        if isinstance(value, Super):
            cls = class_of(value.receiver)
            found = self.class_member(cls, name, value.receiver, value.after) if cls else UNKNOWN
            return found
        if isinstance(value, nn.Module | Instance):
            return self._instance_attribute(value, name)
        if isinstance(value, torch.finfo | torch.iinfo) or (
            isinstance(value, tuple) and name in getattr(value, "__match_args__", ())
        ):
            return getattr(value, name) if name[:1] != "_" and hasattr(value, name) else UNKNOWN
        return Method(value, name) if isinstance(value, list | tuple | dict | str | set) else UNKNOWN

    def _instance_attribute(self, value: Any, name: str) -> Any:
        own, cls = vars(value), class_of(value)
        if isinstance(value, nn.Module):
            if name == "training":
                self.has_read_training = True
                return own.get("_sc_training", True if self.training is None else self.training)
            for registry in (value._modules, value._parameters, value._buffers):
                if name in registry:
                    return registry[name]
        if name in own and name not in _TORCH_INTERNALS:
            return (
                own[name]
                if cls or isinstance(value, Instance) or isinstance(own[name], int | float | tuple | None)
                else UNKNOWN
            )
        if cls is not None:
            return cls if name == "__class__" else self.class_member(cls, name, value)
        if isinstance(value, Instance):  # a config that we have made up
            return self.probe.size(name, "setting") if LOOKS_LIKE_A_SIZE.search(name) else UNKNOWN
        return Method(value, name) if callable(getattr(type(value), name, None)) else UNKNOWN

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, Tensor) and name == "data" and getattr(value, "shape", None) != owner.shape:
            self.spoil(owner)
            for frame in self.frames:
                self._spoil_holders(list(frame.scope.names.values()), owner)
        if isinstance(owner, Class | Source):
            (owner.members if isinstance(owner, Class) else self.scope_of(owner).names)[name] = UNKNOWN
        if not isinstance(owner, nn.Module | Instance):
            return
        if not self.surely_changes(owner) and (before := self._attribute(owner, name)) is not _MISSING:
            value = join(before, value)
        if isinstance(owner, nn.Module):
            self.set_layer_attribute(owner, name, value)
        else:
            vars(owner)[name] = value

    def _spoil_holders(self, values: list[Any], weight: Tensor) -> None:
        """A layer whose weight has been swapped for one that we don't know."""
        for layer in (inner for value in values if isinstance(value, nn.Module) for inner in value.modules()):
            if not isinstance(layer, StandIn) and any(
                parameter is weight for parameter in layer.parameters(recurse=False)
            ):
                self.spoil(layer)

    def blank_instance(self, cls: Class) -> Instance | StandIn:
        externals = [base for base in cls.lineage() if not isinstance(base, Class)]
        layers = [layer for base in externals if isinstance(base, External) and (layer := self.layer_class(base.name))]
        has_forward = any(
            isinstance(base, Class) and "forward" in base.scope.source.bindings(base.node) for base in cls.lineage()
        )
        has_unknown_base = any(getattr(base, "name", "") not in _HARMLESS_BASES for base in externals)
        instance: Any = Instance()
        if layers or (has_forward and has_unknown_base):  # such as a LightningModule
            bases: Any = (StandIn, *[layer for layer in layers if layer is not nn.Module][:1])
            instance = object.__new__(
                type(cls.node.name, bases, {"forward": _interpreted_forward} if has_forward else {})
            )
            nn.Module.__init__(instance)
        vars(instance)["_sc_class"] = cls
        made: Instance | StandIn = self.new(instance)
        return made

    def instantiate(self, cls: Class, args: list[Any], kwargs: dict[str, Any], instance: Any = None) -> Any:
        if cls.node.keywords or isinstance(self.class_member(cls, "__new__", None), Function):
            return UNKNOWN
        instance = self.blank_instance(cls) if instance is None else instance
        fields = cls.fields
        initializer = self.class_member(cls, "__init__", instance)
        if fields and not isinstance(initializer, Bound):
            given = dict(zip(fields, args, strict=False)) | kwargs
            vars(instance).update(
                {name: given[name] if name in given else self.field_default(cls, name) for name in fields}
            )
            initializer, args, kwargs = self.class_member(cls, "__post_init__", instance), [], {}
            if not isinstance(initializer, Bound):
                return instance
        if isinstance(initializer, Unknown):  # a base that we don't know may set anything
            return UNKNOWN
        if initializer is not _MISSING:
            self.call(initializer, args, kwargs)
        return self.current(instance)

    def field_default(self, cls: Class, name: str) -> Any:
        owner, line = cls.fields[name]
        if line.value is None:
            return UNKNOWN
        if not (isinstance(line.value, ast.Call) and text_of(line.value.func).endswith("field")):
            return self.own_member(owner, name)
        options = {keyword.arg: self.aside(keyword.value, owner.scope) for keyword in line.value.keywords}
        return (
            self.call(options["default_factory"], [], {})
            if "default_factory" in options
            else options.get("default", UNKNOWN)
        )

    def items(self, value: Any) -> list[Any] | None:
        """What iterating over the value gives; None if that is unknown or too long."""
        if isinstance(value, Tensor):
            rows = self.operate("unbind", Tensor.unbind, [value], {}) if value.dim() and len(value) <= 64 else None
            return list(rows) if type(rows) is tuple else None
        cls = class_of(value)
        if cls and any(getattr(base, "name", "") == "typing.NamedTuple" for base in cls.bases):
            return [self.attribute(value, name) for name in cls.fields]
        if not isinstance(value, (list, tuple, dict, str, range, *CONTAINERS)) or (
            isinstance(value, range) and value[LONGEST_SEQUENCE:]
        ):
            return None
        return [UNKNOWN if isinstance(item, UnknownLayer) else self.current(item) for item in value]

    def item(self, value: Any, index: Any) -> Any:
        if isinstance(value, Tensor):
            return self.index_tensor(value, index, [])
        cls = class_of(value)
        if cls and isinstance(getter := self.class_member(cls, "__getitem__", value), Bound):
            return self.call(getter, [index], {})
        value = self.items(value) if isinstance(value, Instance) else value
        if (
            not isinstance(value, (list, tuple, dict, str, range, *CONTAINERS))
            or has_unknown(index)
            or isinstance(index, Tensor)
        ):
            return UNKNOWN
        try:
            found = value[index]
        except Exception:
            if isinstance(value, torch.Size) and type(index) is int:
                self.missing_axis(value, index)
            return UNKNOWN
        return UNKNOWN if isinstance(found, UnknownLayer) else self.current(found)

    def missing_axis(self, shape: torch.Size, asked: int) -> None:
        message = f"this line reads axis {asked} of a shape, but the tensor is {as_tuple(shape)}"
        self.fail(finding_at(self.site().place(), "no-such-axis", message), (asked, len(shape) - 1))

    def set_item(self, owner: Any, index: Any, value: Any) -> None:
        if isinstance(owner, Tensor):
            if not has_unknown([index, value]):
                self.index_tensor(owner, index, [value])
        elif (
            isinstance(owner, (list, dict, *CONTAINERS)) and self.surely_changes(owner) and not isinstance(index, slice)
        ):
            try:
                owner[index] = as_layer(value) if isinstance(owner, nn.Module) else value
            except Exception:  # an unknown index
                self.spoil(owner)
        else:
            self.spoil(owner)
