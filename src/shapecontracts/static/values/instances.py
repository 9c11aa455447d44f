"""Objects of the user's classes, and plain namespaces."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from .. import building, calling
from ..building import CONTAINERS
from ..heap import LAYERS, MISSING, tables_of
from ..sizes.size import is_whole
from .base import Args, Handler, Kwargs, Value, dotted_of
from .classes import Class
from .functions import Bound
from .layers import Container, Layer, is_unknown_layer
from .series import Position, Series, counter
from .unknown import Undecided, Unknown

if TYPE_CHECKING:
    from ..run import Run

_NEED_ALL_CHILDREN = ("children", "named_children", "_modules")


class StandIn(nn.Module):
    """A module of one of the user's classes. torch knows its sub-layers; its methods are interpreted."""

    _sc_instance: "Instance"


class Instance(Value):
    """`base` is what a library's base class has made of it, and answers for all that the user's classes don't."""

    is_mutable = True
    takes_hidden = True

    def __init__(self, run: "Run", cls: Class | None = None, attributes: dict[str, Any] | None = None) -> None:
        self.cls = cls
        self.title = f"a {cls.node.name}" if cls else "a namespace"
        self.attributes: dict[str, Any] = run.heap.born(dict(attributes or {}))
        self.base: Any = None
        run.heap.born(vars(self))
        run.heap.born(self)

    def _own(self, run: "Run", name: str) -> Any:
        attributes = run.current(self.attributes)  # `vars()` hands the dict out
        run.reads.add((id(self.attributes), name))
        if isinstance(attributes, Unknown):
            is_method = self.cls is not None and self.cls.methods(name)
            return MISSING if is_method else attributes.attribute(run, name)
        return attributes.get(name, MISSING)

    def _defined(self, run: "Run", name: str) -> Any:
        return MISSING if self.cls is None else self.cls.member(run, name, self.raw)

    def attribute(self, run: "Run", name: str) -> Any:
        if name == "__dict__":
            return self.attributes
        if name == "__class__" and self.cls:
            return self.cls
        found = self._own(run, name)
        if found is MISSING:
            found = self._defined(run, name)
        if found is MISSING and name[:2] != "__" and (fallback := self._defined(run, "__getattr__")) is not MISSING:
            is_inside = any(frame.function is getattr(fallback, "function", None) for frame in run.frames[1:])
            return run.at_run_time([]) if is_inside else run.call(fallback, [name])
        return self.inherited(run, name) if found is MISSING else found

    def inherited(self, run: "Run", name: str) -> Any:
        bases = self.cls.library_bases if self.cls else []
        if name == "__init__":
            return _BaseInit(self, bases[0] if bases else None)
        if not bases:
            return self._of_a_record(run, name)
        base = run.current(self.base)
        found = run.attribute(run.unknown("its base class is not followed") if base is None else base, name)
        if isinstance(found, Unknown) and isinstance(base, Unknown | None) and not isinstance(self, ModuleInstance):
            found.receiver = self  # the base's methods may set anything
        return found

    def _of_a_record(self, run: "Run", name: str) -> Any:
        if name == "_replace":
            return Handler(lambda run, **changes: Instance(run, self.cls, self.attributes | changes))
        unknown = run.unknown(f"{self.title} has no `{name}` that we know of", tag=name)
        unknown.may_be_absent = True
        return unknown

    def has(self, run: "Run", name: str) -> bool | None:
        """`hasattr`; None if that is unknown."""
        found = self.attribute(run, name)
        if not getattr(found, "may_be_absent", False):
            is_vague = isinstance(found, Unknown) and name not in self.attributes
            return None if is_vague else True
        is_closed = self.base is None and not (self.cls and self.cls.defines("__getattr__"))
        return False if is_closed and name not in self.attributes and not run.is_made_up else None

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        if self.cls and (setter := self.cls.setter(name)):
            run.call(setter, [self.raw, value])
            return
        if name in ("__dict__", "__class__"):
            run.spoil(self.raw, f"setting `{name}` is not followed")
            return
        if isinstance(run.current(self.base), nn.Module):
            run.set_attribute(self.base, name, value)
        run.heap.set(self.attributes, name, value)

    def _special(self, run: "Run", name: str, *args: Any) -> Any:
        method = self._defined(run, name)
        return MISSING if method is MISSING else run.call(method, list(args))

    def _behind(self, run: "Run") -> Any:
        """What answers for the special methods that the user's classes lack."""
        if self.cls and self.cls.derives_from("typing.NamedTuple"):
            return tuple(self.attributes.values())
        return run.unknown(f"{self.title} is used in a way that is not followed") if self.base is None else self.base

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        method = self._defined(run, "__call__")
        return run.call(self._behind(run) if method is MISSING else method, args, kwargs)

    def item(self, run: "Run", index: Any) -> Any:
        found = self._special(run, "__getitem__", index)
        return run.item(self._behind(run), index) if found is MISSING else found

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        if value is MISSING or self._special(run, "__setitem__", index, value) is MISSING:
            run.spoil(self.raw, f"setting an item of {self.title} is not followed")

    def length(self, run: "Run") -> Any:
        found = self._special(run, "__len__")
        return run.length(self._behind(run)) if found is MISSING else found

    def iterate(self, run: "Run") -> Any:
        if self.cls and self.cls.defines("__next__"):
            self._special(run, "__iter__")
            return Series(lambda _: self._special(run, "__next__"), run.number("an iterator's length is unknown"))
        if (found := self._special(run, "__iter__")) is not MISSING:
            return run.at_run_time([]).iterate(run) if found is self.raw else run.iterate(found)
        if not (self.cls and self.cls.defines("__getitem__")):
            return run.iterate(self._behind(run))
        index = counter(run, 0, None)
        count = self.length(run)
        if not is_whole(count) and not isinstance(count, Unknown):
            count = run.number("its length is not followed")
        return Series(lambda position: self.item(run, index(Position.TYPICAL)), count)

    def truth(self, run: "Run") -> Any:
        if (found := self._special(run, "__bool__")) is not MISSING:
            return run.truth(found)
        if self.cls and self.cls.defines("__len__"):
            return run.truth(self.length(run))
        return True if self.base is None else run.truth(self.base)

    def entered(self, run: "Run") -> Any:
        found = self._special(run, "__enter__")
        return run.at_run_time([]) if found is MISSING else found

    def exited(self, run: "Run") -> None:
        self._special(run, "__exit__", None, None, None)

    def silenced(self, run: "Run") -> list[type]:
        methods = self.cls.methods("__exit__") if self.cls else []
        returns = [node for method in methods for node in ast.walk(method) if isinstance(node, ast.Return)]
        return [BaseException] if any(getattr(node.value, "value", node.value) for node in returns) else []

    def contains(self, run: "Run", member: Any) -> Any:
        if self.cls is None and isinstance(member, str):
            return run.contains(self.attributes, member)
        return run.at_run_time([member])

    def operate(self, run: "Run", name: str, operands: Args) -> Any:
        if operands[0] is self.raw:
            found = self._special(run, f"__{name}__", *operands[1:])
        else:
            found = self._special(run, f"__r{name}__", operands[0])
        return NotImplemented if found is MISSING else found

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        if isinstance(kind, Class):
            return self.cls is not None and any(base is kind for base in self.cls.lineage)
        dotted = dotted_of(kind)
        if self.cls and self.cls.derives_from(dotted):
            return True
        is_plain = self.cls and not self.cls.library_bases and not self.cls.derives_from("typing.NamedTuple")
        is_container = dotted.startswith("builtins.") or dotted.endswith((".Dict", ".List", ".Mapping", ".Sequence"))
        return False if dotted == "torch.Tensor" or (is_plain and is_container) else None

    def parts(self) -> Iterable[Any]:
        return self.attributes, self.base

    def copied(self, run: "Run", copy_part: Callable[[Any], Any]) -> Any:
        attributes = copy_part(self.attributes)
        if not isinstance(attributes, dict):
            return attributes
        twin = Instance(run, self.cls, attributes)
        twin.base = copy_part(self.base)
        return twin


class ModuleInstance(Instance):
    """One whose class is a module. The program holds its stand-in, so that torch's containers can too."""

    def __init__(self, run: "Run", cls: Class, torch_class: type[nn.Module], module: Any = None) -> None:
        super().__init__(run, cls)
        self.torch_class = torch_class
        if module is None:
            bases = (StandIn,) if torch_class is nn.Module else (StandIn, torch_class)
            members = {"forward": _called_by_torch} if cls.defines("forward") else {}
            module = object.__new__(type(cls.node.name, bases, members))
            nn.Module.__init__(module)
        self.module = run.heap.born(module)
        self.run = run
        vars(module)["_sc_instance"] = self
        adapter = Container if issubclass(torch_class, CONTAINERS) else Layer
        self.layer = adapter(module, torch_class)

    @property
    def raw(self) -> nn.Module:
        module: nn.Module = self.module
        return module

    def inherited(self, run: "Run", name: str) -> Any:
        assert self.cls is not None
        others = [base for base in self.cls.library_bases if not getattr(base, "layer_class", None)]
        if name in _NEED_ALL_CHILDREN and any(map(is_unknown_layer, self.attributes.values())):
            return run.unknown("some of its layers are unknown")
        if name == "__init__" and others and self.torch_class is nn.Module:
            return _BaseInit(self, others[0])
        is_torchs = hasattr(self.module, name) and not (others and name == "forward")
        return self.layer.attribute(run, name) if is_torchs or not others else super().inherited(run, name)

    def has(self, run: "Run", name: str) -> bool | None:
        return None if name in ("module", "_orig_mod") else super().has(run, name)

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        modules, parameters, *_ = tables_of(self.module)
        is_torchs = self.torch_class is not nn.Module and name not in self.attributes and hasattr(self.module, name)
        if is_torchs or name == "training" or (isinstance(self.module, CONTAINERS) and isinstance(value, nn.Module)):
            self.layer.set_attribute(run, name, value)
            return
        super().set_attribute(run, name, value)
        # torch's tables only serve to name and list the layers, so no branch undoes them.
        if isinstance(value, nn.Module):
            modules[name] = value
            run.heap.stamps[LAYERS] = run.heap.clock
        elif isinstance(value, nn.Parameter):
            parameters[name] = value
        elif value is MISSING or value is None:
            modules.pop(name, None)

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        own = self._defined(run, "__call__")
        if isinstance(own, Bound):
            return run.call(own, args, kwargs)
        return calling.call_layer(run, self.module, args, kwargs)

    def _behind(self, run: "Run") -> Any:
        return self.layer if isinstance(self.layer, Container) else super()._behind(run)

    def truth(self, run: "Run") -> Any:
        return self.layer.truth(run) if isinstance(self.layer, Container) else True

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        is_torchs = dotted_of(kind).startswith("torch.")
        return self.layer.is_a(run, kind) if is_torchs else super().is_a(run, kind)

    def parts(self) -> Iterable[Any]:
        return *super().parts(), *self.layer.parts()

    def copied(self, run: "Run", copy_part: Callable[[Any], Any]) -> Any:
        assert self.cls is not None
        twin = ModuleInstance(run, self.cls, self.torch_class, building.copy_layer(self.module, copy_part))
        twin.attributes.update({name: copy_part(value) for name, value in self.attributes.items()})
        twin.base = _as_base(copy_part(self.base), twin.module)
        run.layers_met.append(twin.module)
        self.layer.share_mode(run, twin.module)
        return twin.module


def _as_base(value: Any, owner: Any) -> Any:
    return value.as_base(owner) if isinstance(value, Value) else value


def _called_by_torch(module: StandIn, *args: Any, **kwargs: Any) -> Any:
    """A library's model has reached a layer of the user's, such as a new head."""
    instance = module._sc_instance
    assert isinstance(instance, ModuleInstance)
    run = instance.run
    was_in_library, run.watcher.is_in_library = run.watcher.is_in_library, False
    try:
        result = run.call(run.attribute(module, "forward"), list(args), kwargs)
    finally:
        run.watcher.is_in_library = was_in_library
    if not isinstance(result, Tensor | tuple | list):
        raise Undecided
    return result


def blank_instance(run: "Run", cls: Class) -> Any:
    bases = cls.library_bases
    layers = [layer for base in bases if (layer := getattr(base, "layer_class", None))]
    is_module = any(getattr(base, "makes_modules", False) for base in bases) or (bases and cls.defines("forward"))
    if not layers and not is_module:
        return Instance(run, cls)
    module = ModuleInstance(run, cls, next((layer for layer in layers if layer is not nn.Module), nn.Module)).module
    run.layers_met.append(module)
    return module


@dataclass(eq=False)
class _BaseInit(Value):
    """The `__init__` of a library's class that the user's derives from."""

    instance: Instance
    base: Any

    takes_hidden = True

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> None:
        if self.base is None:
            if args or kwargs:  # so a decorator, such as one of attrs, has written its `__init__`
                self.instance.escaped(run, "its `__init__` is not followed")
            return
        made = run.call(self.base, args, kwargs)
        run.heap.set(vars(self.instance), "base", _as_base(made, self.instance.raw))
        cls = self.instance.cls
        is_left_to_base = cls and not cls.defines("__init__") and not isinstance(self.instance, ModuleInstance)
        if isinstance(made, Unknown) and is_left_to_base:
            run.heap.replace(self.instance, made)  # as with pydantic, the base may set any attribute


@dataclass(eq=False)
class Super(Value):
    receiver: Any
    after: Class

    title = "`super()`"

    def attribute(self, run: "Run", name: str) -> Any:
        instance = run.answering(run.current(self.receiver))
        if not isinstance(instance, Instance) or instance.cls is None:
            return run.at_run_time([self.receiver])
        found = instance.cls.member(run, name, self.receiver, self.after)
        return instance.inherited(run, name) if found is MISSING else found
