"""Writes a layer's constructor call, with some arguments changed."""

import functools
import inspect
from typing import Any

from torch import nn

from ..findings.candidates import Candidate, SetArgument
from .operation import Cause, Layer, Operation, Remedy, Sizes, proposed

_RNN_PARAMETERS = {
    "input_size": inspect.Parameter.empty,
    "hidden_size": inspect.Parameter.empty,
    "num_layers": 1,
    "bias": True,
    "batch_first": False,
    "dropout": 0.0,
    "bidirectional": False,
    "proj_size": 0,
}
_TRANSFORMER_LAYERS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
_WIDTHS = ("embed_dim", "normalized_shape", "in_features")


def torch_class(module: nn.Module) -> type:
    """The nearest of torch's own classes that the module derives from."""
    return next(cls for cls in type(module).__mro__ if cls.__module__.startswith("torch.nn.modules."))


@functools.cache
def parameters_of(cls: type) -> dict[str, Any]:
    """A torch layer's arguments in order, with their defaults."""
    if issubclass(cls, nn.RNNBase):  # their signatures are `*args, **kwargs`
        return _RNN_PARAMETERS
    parameters = inspect.signature(cls).parameters
    return {name: parameter.default for name, parameter in parameters.items() if name not in ("device", "dtype")}


def setting(module: nn.Module, name: str, default: Any = None) -> Any:
    """The value that the module was built with, in its shortest spelling."""
    value = getattr(module, name, default)
    if callable(value):  # an argument that has become a sub-layer or a function
        return default
    if name == "bias" and not isinstance(value, int):
        affine = getattr(module, "affine", getattr(module, "elementwise_affine", True))
        return value is not None or not affine
    if name in ("kdim", "vdim") and value == module.embed_dim:
        return default
    return shortest(value)


def shortest(value: Any) -> Any:
    return value[0] if isinstance(value, tuple) and len(set(value)) == 1 and len(value) in (1, 2, 3) else value


def constructor(module: nn.Module, **changes: Any) -> str:
    cls = torch_class(module)
    arguments = []
    for name, default in parameters_of(cls).items():
        value = changes[name] if name in changes else setting(module, name, default)
        value = value if name == "normalized_shape" else shortest(value)
        if default is inspect.Parameter.empty:
            arguments.append(repr(value))
        elif value != default:
            arguments.append(f"{name}={value!r}")
    package = "sc.nn" if type(module).__module__.startswith("shapecontracts") else "nn"
    return f"{package}.{cls.__name__}({', '.join(arguments)})"


def enclosing_transformer_layer(layer: Layer) -> nn.Module | None:
    if layer.root is None or not layer.path:
        return None
    parent = layer.root.get_submodule(layer.path.rpartition(".")[0])
    return parent if isinstance(parent, _TRANSFORMER_LAYERS) else None


def set_argument(layer: Layer, name: str, value: Any, factors: Sizes = ()) -> SetArgument:
    outer = enclosing_transformer_layer(layer)
    if outer is not None:
        if name in _WIDTHS:
            return SetArgument(layer, "d_model", 0, value, old=outer.get_submodule("self_attn").embed_dim)
        return SetArgument(layer, name, None, value)
    names = list(parameters_of(torch_class(layer.module)))
    is_in_order = name in names[:3] or not isinstance(layer.module, nn.RNNBase)  # an RNN has one more than an LSTM
    position = names.index(name) if name in names and is_in_order else None
    value = value if name == "normalized_shape" else shortest(value)
    return SetArgument(layer, name, position, value, setting(layer.module, name), factors=factors)


def rebuilt(layer: Layer | None, factors: Sizes = (), **changes: Any) -> Remedy:
    """The remedy of building a layer with other arguments. `factors`: the axes whose product is the new size."""
    if layer is None or layer.module is None:
        return Remedy()
    edits = tuple(set_argument(layer, name, value, factors) for name, value in changes.items())
    title = constructor(layer.module, **changes)
    if (outer := enclosing_transformer_layer(layer)) is not None:
        title = f"build the {torch_class(outer).__name__} with {edits[0].name}={edits[0].value}"
    return proposed(Candidate(title, edits), causes=[Cause(layer, next(iter(changes)))])


def resized(operation: Operation, factors: Sizes = (), **changes: Any) -> Remedy:
    """Like `rebuilt`, unless the layer has already taken other inputs: then it is this input that is wrong."""
    if operation.layer is not None and operation.layer.has_run:
        return proposed(causes=[Cause(operation.layer, remark="and has already run with the size that it expects")])
    return rebuilt(operation.layer, factors, **changes)


def built_here(operation: Operation, *fixes: Candidate | None) -> Remedy:
    return proposed(*fixes, causes=[Cause(operation.layer)] if operation.layer else [])
