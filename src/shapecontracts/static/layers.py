"""Builds and calls torch's layers, ours, and the containers that hold the user's."""

import abc
import importlib
import importlib.util
import inspect
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from .. import nn as our_layers
from ..diagnose.builds import note_built, share_built_sites
from ..dryrun.sizing import size_in_copy
from ..findings.finding import Place
from ..nn._base import is_open
from ..rules.constructors import parameters_of
from ..rules.fakes import fakes_paused
from . import allowed
from .declared import DeclaredCall, plan_from, written_parameters
from .names import torch_object
from .state import STEPS_PER_OPERATION
from .tensors import NO_BEARING_ON_SHAPES, PLAIN, Tensors
from .values import UNKNOWN, External, Function, StandIn, Unknown, has_tensor, leaves

CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
_MOST_LAYERS = 64
_FREE_SIZES = frozenset(
    "in_features out_features in_channels out_channels num_embeddings embedding_dim "
    "num_features hidden_size input_size".split()
)
_KEEP_THE_MODULE = frozenset(
    "to cuda cpu requires_grad_ apply share_memory train eval float double half bfloat16".split()
)
_CHANGE_NO_SHAPE = frozenset(
    "parameters modules named_modules zero_grad state_dict load_state_dict flatten_parameters reset_parameters "
    "named_parameters buffers compile extra_repr".split()
)
_ADD_LAYERS = frozenset("append extend insert add_module register_module".split())
_LIST_LAYERS = frozenset("children named_children keys values items".split())


class UnknownLayer(nn.Module):
    """Holds the place of something in a container that we know nothing of."""


def as_layer(value: Any) -> Any:
    return value if isinstance(value, nn.Module | Tensor) or value is None else UnknownLayer()


class Layers(Tensors):
    @abc.abstractmethod
    def items(self, value: Any) -> list[Any] | None: ...

    @abc.abstractmethod
    def attribute(self, value: Any, name: str) -> Any: ...

    def layer_class(self, name: str) -> type[nn.Module] | None:
        last = name.rpartition(".")[2]
        found: Any = torch_object(name)
        if name == f"shapecontracts.nn.{last}" and last in our_layers.__all__:
            found = getattr(our_layers, last)
        elif name in ("einops.layers.torch.Rearrange", "einops.layers.torch.Reduce") and importlib.util.find_spec(
            "einops"
        ):
            found = getattr(importlib.import_module("einops.layers.torch"), last)
        elif not allowed.is_layer_class(found):
            return None
        cls: type[nn.Module] = found
        return cls

    def initialize_layer(self, layer: nn.Module, cls: type[nn.Module], args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Run a torch class's `__init__`."""
        self.spend(STEPS_PER_OPERATION)
        dims = kwargs.pop("dims", None) if cls.__module__ == our_layers.__name__ else None
        prepared = (
            self._container_arguments(cls, args)
            if issubclass(cls, CONTAINERS)
            else self._layer_arguments(cls, args, kwargs)
        )
        if prepared is None:
            nn.Module.__init__(layer)
            self.spoil(layer)
            return UNKNOWN

        def construct() -> nn.Module:
            # An open layer makes no weights, and its placeholders can't be fake.
            with fakes_paused() if any(value is ... for value in leaves(list(prepared))) else self.fakes.active():
                cls.__init__(layer, *prepared[0], **prepared[1])
            return layer

        if self.attempt(cls.__name__, construct) is UNKNOWN:
            nn.Module.__init__(layer)
            self.spoil(layer)
            return UNKNOWN
        for inner in [layer] if issubclass(cls, CONTAINERS) else layer.modules():
            if not isinstance(inner, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer) or inner is layer:
                note_built(inner, self.site())
            else:
                break  # copies of a layer that was built on a line of its own
        self._share_sites(layer, args)
        if isinstance(dims, str):
            self.attach(layer, dims, "_sc_dims")
        return self.new(layer)

    def _share_sites(self, layer: nn.Module, args: list[Any]) -> None:
        if isinstance(layer, nn.TransformerEncoder | nn.TransformerDecoder) and args:
            for copied in layer.layers:
                share_built_sites(args[0], copied)

    def _container_arguments(self, cls: type, args: list[Any]) -> tuple[list[Any], dict[str, Any]] | None:
        if len(args) == 1 and isinstance(args[0], dict):
            return [OrderedDict((key, as_layer(self.current(value))) for key, value in args[0].items())], {}
        if issubclass(cls, nn.Sequential):
            return (
                None if len(args) == 1 and isinstance(args[0], Unknown) else ([as_layer(value) for value in args], {})
            )
        items = self.items(args[0]) if args else []
        return (
            None
            if items is None or (issubclass(cls, nn.ModuleDict) and items)
            else ([list(map(as_layer, items))] if items else [], {})
        )

    def _layer_arguments(
        self, cls: type, args: list[Any], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]] | None:
        names = [name for name in parameters_of(cls) if name not in ("args", "kwargs")]
        if cls.__name__ in ("RNN", "Identity", "Rearrange", "Reduce") or len(args) > len(names):
            names = names[:3] if cls.__name__ == "RNN" else []
        given, rest = dict(zip(names, args, strict=False)) | kwargs, args[len(names) :]
        if isinstance(given.get("dtype"), Unknown | External):
            self.relax_dtypes()
        settings = {}
        for name, value in given.items():
            if isinstance(value, Unknown) and name in _FREE_SIZES:
                settings[name] = self.fresh_size()
            elif name != "device" and not (
                isinstance(value, Unknown | External) and name in (*NO_BEARING_ON_SHAPES, "dtype", "bias", "activation")
            ):
                settings[name] = value
        values = leaves([rest, settings])
        is_known = all(not isinstance(v, StandIn | UnknownLayer) and isinstance(v, (*PLAIN, nn.Module)) for v in values)
        too_deep = any(
            type(value) is int and value > _MOST_LAYERS for name, value in settings.items() if "layers" in name
        )
        if not is_known or too_deep:
            return None
        return ([settings.pop(name) for name in names] + rest, settings) if rest else ([], settings)

    def attach(self, layer: nn.Module, signature: str, slot: str = "_sc_attached", sizes: str | None = None) -> None:
        vars(layer)[slot] = (
            (signature, sizes, self.site().place()) if self.surely_changes(layer) or slot == "_sc_dims" else None
        )

    def call_layer(self, layer: nn.Module, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(layer, UnknownLayer):
            return self.lose_if_tensors(args, "a layer is unknown")
        attached = filter(None, (vars(layer).get(slot) for slot in ("_sc_attached", "_sc_dims")))
        contracts = [call for entry in attached if (call := self._enter_attached(layer, args, kwargs, *entry))]
        if isinstance(layer, (StandIn, nn.Sequential)):
            self.watcher.calls.push(layer, tuple(args), kwargs)
            try:
                result = self.call(self.attribute(layer, "forward"), args, kwargs)
            finally:
                self.watcher.calls.pop_to(layer)
        else:
            result = self.run_layer(layer, layer, args, kwargs)
        for contract in contracts:
            is_first_item = (
                type(result) is tuple
                and "_sc_dims" in vars(layer)
                and "," not in vars(layer)["_sc_dims"][0].partition("->")[2]
            )
            contract.check_result(result[0] if is_first_item else result, "result")
            named = contract.leave(result[0] if is_first_item else result)
            result = result if is_first_item else named
        return result

    def _enter_attached(
        self, layer: nn.Module, args: list[Any], kwargs: dict[str, Any], signature: str, sizes: str | None, at: Place
    ) -> DeclaredCall | None:
        forward = getattr(self.attribute(layer, "forward"), "function", None)
        if isinstance(forward, Function):
            parameters = {name: entry[0] for name, entry in written_parameters(forward.node.args).items()}
        else:
            parameters = dict(inspect.signature(type(layer).forward).parameters)
        plan = plan_from(type(layer).__name__, parameters, {}, signature, sizes)
        if plan is None:
            return None
        call = DeclaredCall(self, plan, dict(zip(parameters, [layer, *args], strict=False)) | kwargs, at)
        call.enter(self.argument_texts(list(parameters)[1:]))
        return call

    def run_layer(self, layer: nn.Module, run: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Call a layer whose `forward` is torch's."""
        if isinstance(layer, nn.Sequential):
            value = args[0] if args else UNKNOWN
            for inner in layer:
                value = self.call(self.current(inner), [value], {})
            return value
        if is_open(layer) and args and isinstance(args[0], Tensor):
            self.attempt("sizing", lambda: size_in_copy(layer, args[0], tuple(args), kwargs, self.fakes))
        if not has_tensor([args, kwargs]):
            return self.lose(f"the input of a {type(layer).__name__} is unknown")
        return self.operate(type(layer).__name__, run, args, kwargs)

    def call_layer_method(
        self, layer: nn.Module, name: str, base: type | None, args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        cls: Any = base or type(layer)
        if name == "__init__":
            return None if cls is nn.Module or self.initialize_layer(layer, cls, args, kwargs) is layer else UNKNOWN
        if name in ("forward", "__call__") and cls.forward is not nn.Module.forward:
            return self.run_layer(layer, lambda *a, **k: cls.forward(layer, *a, **k), args, kwargs)
        if name in _KEEP_THE_MODULE:
            self.has_changed_training |= name in ("train", "eval")
            if name in ("train", "eval"):
                mode = name == "train" and (args[0] if args else kwargs.get("mode", True))
                for inner in layer.modules():
                    vars(inner)["_sc_training"] = mode if self.surely_changes(layer) else UNKNOWN
            is_cast = (
                any(isinstance(value, torch.dtype | Tensor) for value in leaves([args, kwargs])) or "dtype" in kwargs
            )
            if name in ("double", "half", "bfloat16") or is_cast:
                self.relax_dtypes()
            return layer
        if name in ("register_buffer", "register_parameter") and args and isinstance(args[0], str):
            self.set_layer_attribute(
                layer, args[0], args[1] if len(args) > 1 else next(iter(kwargs.values()), UNKNOWN), name
            )
            return None
        if name in _LIST_LAYERS and hasattr(layer, name):
            return list(getattr(layer, name)())
        if name in _ADD_LAYERS and self.surely_changes(layer) and self._add_layers(layer, name, args):
            return layer
        if name not in _CHANGE_NO_SHAPE:
            self.spoil(layer)
        return UNKNOWN

    def _add_layers(self, layer: nn.Module, name: str, args: list[Any]) -> bool:
        added = self.items(args[-1]) if name == "extend" and args else None
        try:
            getattr(layer, name)(*args[:-1], as_layer(args[-1]) if name != "extend" else list(map(as_layer, added)))  # type: ignore[arg-type]
        except Exception:  # an unknown name, position or list
            return False
        return True

    def set_layer_attribute(self, layer: nn.Module, name: str, value: Any, how: str = "") -> None:
        if not isinstance(layer, StandIn):  # one of torch's own, whose `forward` reads its attributes
            same_shape = isinstance(value, Tensor) and getattr(getattr(layer, name, None), "shape", None) == value.shape
            if not same_shape and not (isinstance(layer, CONTAINERS) and self.surely_changes(layer)):
                self.spoil(layer)
            if same_shape or not isinstance(layer, CONTAINERS):
                return
            value = as_layer(value)
        for registry in (layer._modules, layer._parameters, layer._buffers, vars(layer)):
            if registry is not layer._modules or not isinstance(value, nn.Module):
                registry.pop(name, None)
        is_stored = isinstance(value, nn.Parameter) or (how == "register_buffer" and isinstance(value, Tensor))
        home: Any = layer._modules if isinstance(value, nn.Module) else layer._buffers if is_stored else vars(layer)
        home[name] = value
