"""torch's modules: its layers and containers, and the models of other libraries."""

import ast
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ...diagnose.builds import noted_site
from ...findings.source import own_nodes
from .. import building, calling, kernels
from ..building import CONTAINERS, as_layer, held
from ..heap import MISSING, layers_in, registered_in, tables_of
from ..sizes.size import is_whole
from ..source import attributes_used, changed_paths
from .base import Args, Handler, Kwargs, Value, dotted_of, is_plain
from .containers import as_dict
from .foreign import adopted
from .plain import Native, natively
from .series import Position, Series, listed
from .tensors import dtype_named
from .unknown import INERT_ATTRIBUTES, Unknown

if TYPE_CHECKING:
    from ..run import Run

_KEEP_THE_MODULE = frozenset("cuda cpu xpu requires_grad_ share_memory to_empty".split())
_CHANGE_NO_SHAPE = frozenset(
    "zero_grad state_dict flatten_parameters reset_parameters reset_running_stats compile extra_repr "
    "register_backward_hook register_full_backward_hook register_load_state_dict_pre_hook named_buffers buffers "
    "save_pretrained gradient_checkpointing_enable num_parameters tie_weights init_weights generate no_weight_decay "
    "set_grad_checkpointing generate_square_subsequent_mask".split()
)
_REBUILD = ("reset_classifier",)  # of a library's model; they are run for real


class Layer(Native):
    """`cls` is the class whose methods apply, where the module is of a class of the user's."""

    title = "a layer"
    is_mutable = True
    takes_hidden = True
    value: nn.Module

    def __init__(self, value: nn.Module, cls: type[nn.Module] | None = None) -> None:
        super().__init__(value)
        self.cls = cls or type(value)

    def attribute(self, run: "Run", name: str) -> Any:
        layer = self.value
        for table in registered_in(layer):
            if name in table:
                if isinstance(table[name], Tensor):
                    vars(table[name])["_sc_layer"] = weakref.ref(layer)
                return held(table[name])
        return super().attribute(run, name)

    def get_training(self, run: "Run") -> Any:
        run.has_read_training = True
        return run.mode_of(self.value)

    def get__modules(self, run: "Run") -> Any:
        """A copy, so the layer is unknown if the code goes on to change it."""
        node = run.frame.function.node if run.frame.function else run.frame.source.tree
        if any("_modules" in path for path in changed_paths(node)):
            run.spoil(self.value, "its `_modules` are changed")
            return self.value
        return {name: held(child) for name, child in layers_in(self.value).items()}

    def get___class__(self, run: "Run") -> Any:
        is_torchs = self.cls.__module__.startswith("torch.")
        return run.external(f"torch.nn.{self.cls.__name__}") if is_torchs else run.unknown("its class is a library's")

    def other_attribute(self, run: "Run", name: str) -> Any:
        layer, member = self.value, getattr(self.cls, name, None)
        if name in vars(layer) and name[0] != "_":
            return adopted(run, vars(layer)[name])
        if name in ("module", "_orig_mod"):  # we keep no wrappers, such as DataParallel
            return layer
        if name == "device":
            return run.device
        if isinstance(member, property) and name in ("base_model", "dtype"):
            return adopted(run, getattr(layer, name))
        if name in _KEEP_THE_MODULE:
            return Handler(lambda run, *args, **kwargs: layer)
        if name in _CHANGE_NO_SHAPE:
            return run.harmless(f"`{name}` is not followed")
        if callable(member) and calling.is_library_model(layer) and name.startswith(("forward", "_forward", "get_")):
            return _Method(lambda run, args, kwargs: self._run_method(run, name, args, kwargs))
        if callable(member) and name in _REBUILD:
            return _Method(lambda run, args, kwargs: self._rebuild(run, name, args, kwargs))
        unknown = super().other_attribute(run, name)
        unknown.may_be_absent = member is None
        return unknown

    def _run_method(self, run: "Run", name: str, args: Args, kwargs: Kwargs) -> Any:
        takes_the_input = name in ("forward_features", "_forward_impl")
        if not takes_the_input and not kernels.is_known(kernels.concrete(run, [args, kwargs])):
            return run.assumptions.lost(name, [args, kwargs])
        return calling.run_natively(run, self.value, getattr(self.value, name), args, kwargs)

    def _rebuild(self, run: "Run", name: str, args: Args, kwargs: Kwargs) -> None:
        args, kwargs = kernels.concrete(run, [[run.as_size(value) for value in args], kwargs])
        for inner in self.value.modules():
            run.heap.changing(inner)
        method = getattr(self.value, name)
        if not is_plain([args, kwargs]) or kernels.attempt(run, name, lambda: method(*args, **kwargs), []) is not None:
            run.spoil(self.value, f"`{name}` is not followed")

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        layer = self.value
        if name == "training":
            self._set_mode(run, value)
        modules, parameters, buffers, own = tables_of(layer)
        before = parameters.get(name, buffers.get(name))
        if name in INERT_ATTRIBUTES or (isinstance(before, Tensor) and getattr(value, "shape", None) == before.shape):
            return
        setting = kernels.concrete(run, value)
        if isinstance(value, nn.Module) or name in modules:
            run.heap.changing(layer)
            own.pop(name, None)
            modules[name] = as_layer(value)
        elif (name in parameters or name in buffers) and isinstance(value, Tensor | None):
            run.heap.changing(layer)
            table = parameters if name in parameters else buffers
            table[name] = value
        elif name in own and is_plain(setting):
            run.heap.changing(layer)
            own[name] = setting
        elif hasattr(layer, name):
            run.spoil(layer, f"its `{name}` is replaced")
        else:  # torch doesn't look at it
            run.heap.set(own, name, value)

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        return calling.call_layer(run, self.value, args, kwargs)

    def get_forward(self, run: "Run") -> Any:
        if self.cls.forward is nn.Module.forward:
            return run.unknown("the module has no `forward`")
        return _Method(lambda run, args, kwargs: calling.run_forward(run, self.value, self.cls, args, kwargs))

    def get___call__(self, run: "Run") -> Any:
        return _Method(self.call)

    def get___init__(self, run: "Run") -> Any:
        if self.cls is nn.Module:
            return _Method(lambda run, args, kwargs: None)
        return _Method(lambda run, args, kwargs: building.initialize(run, self.value, self.cls, args, kwargs))

    def call_train(self, run: "Run", mode: Any = True) -> Any:
        self._set_mode(run, mode)
        for child in self.value.children():
            if calling.is_interpreted(child):  # it may have a `train` of its own
                run.call_method(child, "train", mode)
            else:
                Layer(child).call_train(run, mode)
        return self.value

    def call_eval(self, run: "Run") -> Any:
        run.call_method(self.value, "train", False)
        return self.value

    def _set_mode(self, run: "Run", mode: Any) -> None:
        if run.mode_of(self.value) is not (mode := run.truth(mode)):
            run.heap.set(run.modes, id(self.value), mode)

    def share_mode(self, run: "Run", twin: nn.Module) -> None:
        Layer(twin)._set_mode(run, run.mode_of(self.value))

    def call_to(self, run: "Run", *args: Any, **kwargs: Any) -> Any:
        if "dtype" in kwargs or any(dtype_named(value) for value in args):
            run.watcher.floats_are_open = True
        return self.value

    def call_float(self, run: "Run") -> Any:
        owners = [run.answering(inner) for inner in self.value.modules()]
        own = [value for owner in owners for value in getattr(owner, "attributes", {}).values()]
        parts = (*own, *self.value.parameters(), *self.value.buffers())
        dtypes = {part.dtype for part in parts if isinstance(part, Tensor) and part.is_floating_point()}
        run.watcher.floats_are_open |= bool(dtypes - {torch.float32})
        return self.value

    def call_half(self, run: "Run", *args: Any) -> Any:
        return self.call_to(run, dtype=None)

    call_double = call_bfloat16 = call_type = call_half

    def call_load_state_dict(self, run: "Run", *args: Any, **kwargs: Any) -> Any:
        call = run.frame.node
        is_a_copy = isinstance(call, ast.Call) and "state_dict" in attributes_used(ast.Tuple(call.args))
        if run.aides and not is_a_copy:
            sites = map(noted_site, self.value.modules())
            run.log.loaded.update(site.place() for site in sites if site)
        return run.harmless("`load_state_dict` is not followed")

    def call_apply(self, run: "Run", function: Any) -> Any:
        """Most such functions only set weights, and following them for every layer would be slow."""
        node = _node_of(function)
        paths = changed_paths(node) if node else ()
        if any(len(path) < 2 or INERT_ATTRIBUTES.isdisjoint(path) for path in paths):
            for inner in list(self.value.modules()):
                run.call(function, [held(inner)])
        elif node is None and not getattr(function, "is_harmless", False):
            run.escape([self.value], "`apply` is given a function that is not followed")
        return self.value

    def call_register_forward_hook(self, run: "Run", hook: Any, **options: Any) -> Any:
        node = _node_of(hook)
        returns = [part for part in own_nodes(node) if isinstance(part, ast.Return) and part.value] if node else []
        if node is None or returns or (isinstance(node, ast.Lambda) and not _only_stores(node.body)):
            run.spoil(self.value, "a hook may change what it takes or gives")
        run.escape([hook], "a hook changes it")
        return run.harmless("it is a hook's handle")

    call_register_forward_pre_hook = call_register_forward_hook

    def call_register_buffer(
        self, run: "Run", name: Any, tensor: Any = None, persistent: Any = True, **named: Any
    ) -> Any:
        if not isinstance(name, str):
            return NotImplemented
        return run.set_attribute(self.value, name, next(iter(named.values()), tensor))

    call_register_parameter = call_register_buffer

    def call_add_module(self, run: "Run", name: Any, module: Any) -> Any:
        if not isinstance(name, str):
            return NotImplemented
        if calling.is_interpreted(self.value) and not isinstance(self.value, CONTAINERS):
            return run.set_attribute(self.value, name, module)
        run.heap.changing(self.value)
        layers_in(self.value)[name] = as_layer(module)
        return None

    call_register_module = call_add_module

    def call_named_children(self, run: "Run") -> Any:
        return [(name, held(child)) for name, child in self.value.named_children()]

    def call_children(self, run: "Run") -> Any:
        return [held(child) for child in self.value.children()]

    def call_named_modules(self, run: "Run") -> Any:
        return [(name, held(inner)) for name, inner in self.value.named_modules()]

    def call_modules(self, run: "Run") -> Any:
        return [held(inner) for inner in self.value.modules()]

    def call_get_submodule(self, run: "Run", path: Any) -> Any:
        return held(natively(run, self.value.get_submodule, path)) if isinstance(path, str) else NotImplemented

    def call_parameters(self, run: "Run", recurse: Any = True) -> Series:
        any_one = run.harmless("it is any of the parameters")
        first = next(self.value.parameters(), any_one)
        count = run.number("the parameters aren't counted")
        return Series(lambda position: first if position is Position.FIRST else any_one, count)

    def call_named_parameters(self, run: "Run", **options: Any) -> Series:
        any_one = run.harmless("it is any of the parameters")
        return run.series((run.harmless("it is any parameter's name"), any_one))

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        dotted = dotted_of(kind)
        return None if "Parallel" in dotted else super().is_a(run, kind)

    def parts(self) -> Iterable[Any]:
        return [held(child) for child in self.value.children()]

    def copied(self, run: "Run", copy_part: Callable[[Any], Any]) -> Any:
        twin = run.heap.born(building.copy_layer(self.value, copy_part))
        run.layers_met.append(twin)
        self.share_mode(run, twin)
        return twin


def _only_stores(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("append", "update", "__setitem__")


def _node_of(function: Any) -> Any:
    """The definition behind a function of the user's, bound or not."""
    return getattr(getattr(function, "function", function), "node", None)


class _Method(Value):
    title = "a method"
    takes_hidden = True

    def __init__(self, function: Callable[["Run", Args, Kwargs], Any]) -> None:
        self._function = function

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        return self._function(run, args, kwargs)


class Container(Layer):
    value: Any

    def _has_keys(self) -> bool:
        return isinstance(self.value, nn.ModuleDict | nn.ParameterDict)

    def _held(self) -> list[Any]:
        return [held(inner) for inner in (self.value.values() if self._has_keys() else self.value)]

    def iterate(self, run: "Run") -> Any:
        return list(self.value) if self._has_keys() else list(map(run.current, self._held()))

    def length(self, run: "Run") -> int:
        return len(self.value)

    def truth(self, run: "Run") -> bool:
        return len(self.value) > 0

    def contains(self, run: "Run", member: Any) -> Any:
        return member in self.value if self._has_keys() and isinstance(member, str) else run.at_run_time([member])

    def item(self, run: "Run", index: Any) -> Any:
        if isinstance(index, slice) and is_plain(index) and not self._has_keys():
            is_sequential = isinstance(self.value, nn.Sequential)
            picked = self._held()[index]
            return building.build(run, nn.Sequential, picked, {}) if is_sequential else run.heap.born(picked)
        if is_whole(index) or isinstance(index, str):
            return held(natively(run, lambda: self.value[int(index) if is_whole(index) else index]))
        return run.item(self._held(), index)

    def _change(self, run: "Run", method: str, *args: Any) -> Any:
        run.heap.changing(self.value)
        try:
            getattr(self.cls, method)(self.value, *args)
        except (LookupError, TypeError, ValueError, AttributeError, AssertionError):
            run.spoil(self.value, f"`{method}` of a container is not followed")
        return self.value

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        if not (is_whole(index) or isinstance(index, str)):
            run.escape([self.value], "a layer is replaced at an unknown place")
        elif value is MISSING:
            self._change(run, "__delitem__", index)
        else:
            self._change(run, "__setitem__", index, as_layer(value))

    def operate(self, run: "Run", name: str, operands: Args) -> Any:
        if name != "add" or not all(isinstance(operand, list | nn.ModuleList | nn.Sequential) for operand in operands):
            return NotImplemented
        layers = [layer for operand in operands for layer in listed(run, operand) or ()]
        if isinstance(self.value, nn.Sequential):
            return building.build(run, nn.Sequential, layers, {})
        return building.build(run, nn.ModuleList, [layers], {})

    def call_append(self, run: "Run", layer: Any) -> Any:
        return self._change(run, "append", as_layer(layer))

    def call_insert(self, run: "Run", index: Any, layer: Any) -> Any:
        return self._change(run, "insert", int(index), as_layer(layer)) if is_whole(index) else NotImplemented

    def call_extend(self, run: "Run", more: Any) -> Any:
        layers = listed(run, more)
        return NotImplemented if layers is None else self._change(run, "extend", list(map(as_layer, layers)))

    def call_update(self, run: "Run", more: Any) -> Any:
        entries = as_dict(run, more)
        if entries is None:
            return NotImplemented
        return self._change(run, "update", {key: as_layer(value) for key, value in entries.items()})

    def call_keys(self, run: "Run") -> Any:
        return self.iterate(run)

    def call_values(self, run: "Run") -> Any:
        return self._held()

    def call_items(self, run: "Run") -> Any:
        return list(zip(self.value, self._held(), strict=True))


def is_unknown_layer(value: Any) -> bool:
    return isinstance(value, Unknown) and value.cause.kind == "other" and not value.is_numeric
