"""Builds torch's layers from arguments that may be unknown, and copies them."""

import contextlib
import copy
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from ..diagnose.builds import note_built, note_written, share_built_sites
from ..diagnose.modes import no_modes
from ..rules.constructors import parameters_of
from ..rules.fakes import fakes_paused
from . import kernels
from .heap import layers_in, tables_of
from .sizes.size import Size
from .values.base import Args, Kwargs, is_plain, leaves
from .values.containers import as_dict
from .values.series import listed
from .values.unknown import Undecided, Unknown, first_unknown, has_hidden
from .watching import STEPS_PER_OPERATION

if TYPE_CHECKING:
    from .run import Run

CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
_MOST_LAYERS = 64
_MOST_KEPT = 5000
_built: dict[object, nn.Module] = {}
# For each argument that is a size, what kind of probe suits it.
_USES = {
    **dict.fromkeys(
        "in_features out_features in_channels out_channels num_embeddings embedding_dim num_features hidden_size "
        "input_size embed_dim d_model dim_feedforward kdim vdim num_channels normalized_shape in1_features "
        "in2_features output_size size unflattened_size".split(),
        "width",
    ),
    **dict.fromkeys("num_heads nhead num_groups groups upscale_factor scale_factor".split(), "divisor"),
    **dict.fromkeys("num_layers num_encoder_layers num_decoder_layers".split(), "count"),
    "kernel_size": "kernel",
    "stride": "stride",
    "dilation": "stride",
    "padding": "padding",
}
_SIZES = {*_USES, "output_padding", "proj_size", "downscale_factor"}
_FLAGS = ("batch_first", "bidirectional")
_NO_BEARING = kernels.NO_BEARING_ON_SHAPES | frozenset(
    "bias activation affine elementwise_affine track_running_stats layer_norm_eps norm_first padding_mode mode "
    "nonlinearity weight sparse max_norm approximate init".split()
)


class Placeholder(nn.Module):
    """Holds the place, in one of torch's modules, of a value that is no layer that we know."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        vars(self)["value"] = value

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise Undecided


def as_layer(value: Any) -> Any:
    return value if isinstance(value, nn.Module | Tensor) or value is None else Placeholder(value)


def held(layer: Any) -> Any:
    return layer.value if isinstance(layer, Placeholder) else layer


def build(run: "Run", cls: type[nn.Module], args: Args, kwargs: Kwargs) -> Any:
    layer = run.heap.born(object.__new__(cls))
    initialize(run, layer, cls, args, kwargs)
    return layer


def initialize(run: "Run", layer: nn.Module, cls: type[nn.Module], args: Args, kwargs: Kwargs) -> None:
    """Run a torch class's `__init__`. The layer is unknown if that can't be done."""
    kwargs = dict(kwargs)
    dims = kwargs.pop("dims", None) if cls.__module__ == "shapecontracts.nn" else None
    given = _by_name(cls, args, kwargs)
    if has_hidden(args, kwargs):
        prepared = None
    elif issubclass(cls, CONTAINERS):
        prepared = _container_arguments(run, cls, [*args, *kwargs.values()])
    else:
        prepared = _layer_arguments(run, given)
    outcome = _construct(run, layer, cls, *prepared) if prepared else _not_built(run, cls, [args, kwargs])
    if isinstance(outcome, Unknown):
        nn.Module.__init__(layer)
        run.heap.replace(layer, outcome)
        return
    run.layers_met.append(layer)
    for inner in [layer] if issubclass(cls, CONTAINERS) else layer.modules():
        if isinstance(inner, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer) and inner is not layer:
            if not isinstance(layer, nn.Transformer):
                break  # copies of a layer that was built on a line of its own
        note_built(inner, run.site())
    if isinstance(layer, nn.TransformerEncoder | nn.TransformerDecoder):
        for copied in layer.layers:
            share_built_sites(next(iter(given.values())), copied)
    note_written(layer, {name: size.origin for name, size in given.items() if isinstance(size, Size)})
    if run.sights and not issubclass(cls, CONTAINERS):
        run.sights.follower.built(layer, {name: value for name, value in given.items() if name in _SIZES})
    if isinstance(dims, str):
        vars(layer)["_sc_dims"] = dims, None, run.site().place()


def _not_built(run: "Run", cls: type, arguments: Any) -> Any:
    unknown = first_unknown(leaves(arguments))
    if unknown is None:
        return run.unknown(f"the arguments of a {cls.__name__} are not followed")
    return run.at_run_time([unknown])


def _construct(run: "Run", layer: nn.Module, cls: Any, args: Args, kwargs: Kwargs) -> Any:
    if issubclass(cls, CONTAINERS) and not issubclass(cls, nn.ParameterList | nn.ParameterDict):
        has_tensor = any(isinstance(leaf, Tensor) for leaf in leaves(args))
        return run.at_run_time(args) if has_tensor else cls.__init__(layer, *args)

    def construct() -> None:
        with contextlib.ExitStack() as stack:
            if any(value is ... for value in leaves([args, kwargs])):  # an open layer's placeholders can't be fake
                stack.enter_context(fakes_paused())
                stack.enter_context(no_modes())
            cls.__init__(layer, *args, **kwargs)

    is_reusable = type(layer) is cls and cls.__module__.startswith("torch.") and is_plain([args, kwargs])
    key = (cls, repr([args, kwargs])) if is_reusable else None
    if key in _built:  # copying is several times faster
        run.spend(STEPS_PER_OPERATION)
        vars(layer).update(vars(copy_layer(_built[key])))
        return fake_weights(run, layer)
    outcome = kernels.attempt(run, cls.__name__, construct, [])
    if key and outcome is None and len(_built) < _MOST_KEPT:
        _built[key] = copy_layer(layer)
    return outcome


def _by_name(cls: type, args: Args, kwargs: Kwargs) -> dict[Any, Any]:
    """The arguments by parameter; by position where the class doesn't say."""
    names = [name for name in parameters_of(cls) if name not in ("args", "kwargs")]
    if cls.__name__ == "RNN":
        names = [*names[:3], "nonlinearity", *names[3:]]
    if issubclass(cls, (*CONTAINERS, nn.Identity)) or len(args) > len(names):
        return {**dict(enumerate(args)), **kwargs}
    return dict(zip(names, args, strict=False)) | kwargs


def _container_arguments(run: "Run", cls: type, args: Args) -> tuple[Args, Kwargs] | None:
    if not args or args[0] is None:
        return [], {}
    if issubclass(cls, nn.ModuleDict | nn.ParameterDict) or isinstance(args[0], dict):
        entries = as_dict(run, args[0])
        if entries is None or not all(isinstance(key, str) and key and "." not in key for key in entries):
            return None
        if any(hasattr(cls, key) for key in entries) or issubclass(cls, nn.ModuleList):
            return None
        return [OrderedDict((key, as_layer(run.current(value))) for key, value in entries.items())], {}
    if issubclass(cls, nn.Sequential):
        return None if len(args) == 1 and isinstance(args[0], Unknown) else (list(map(as_layer, args)), {})
    items = listed(run, args[0])
    return None if items is None else ([[as_layer(run.current(item)) for item in items]], {})


def _layer_arguments(run: "Run", given: dict[Any, Any]) -> tuple[Args, Kwargs] | None:
    settings = {}
    for name, value in given.items():
        value = kernels.concrete(run, _settled(run, name, value))
        is_known = all(_is_torchs(run, leaf) or kernels.is_known(leaf) for leaf in leaves(value))
        if name == "dtype" and not is_known:
            run.watcher.floats_are_open = True
        elif name != "device" and (is_known or name not in _NO_BEARING):
            too_deep = _USES.get(name) == "count" and isinstance(value, int) and value > _MOST_LAYERS
            if not is_known or too_deep:
                return None
            settings[name] = value
    positional = [value for name, value in settings.items() if isinstance(name, int)]
    return positional, {name: value for name, value in settings.items() if isinstance(name, str)}


def _settled(run: "Run", name: Any, value: Any) -> Any:
    """The argument, with a guess for it if it is unknown and decides shapes."""
    value = run.as_number(run.current(value))
    if isinstance(value, tuple | list) and name in _USES:
        return tuple(run.as_size(item, _USES[name]) for item in value)
    if isinstance(value, Unknown) and name in _FLAGS:
        run.heap.replace(value, run.probe.choose(value.key, (True, False)))
    return run.as_size(value, _USES[name]) if name in _USES else run.current(value)


def _is_torchs(run: "Run", value: Any) -> bool:
    """Whether torch can copy and run the layer on its own."""
    if not isinstance(value, nn.Module):
        return False
    inner = value.modules()
    return all(type(layer).__module__.startswith("torch.") and run.current(layer) is layer for layer in inner)


def copy_layer(layer: nn.Module, copy_part: Callable[[Any], Any] | None = None) -> nn.Module:
    """The tensors are shared, as a fake one never changes."""
    twin = object.__new__(type(layer))
    vars(twin).update(
        {name: copy.copy(v) if isinstance(v, dict | list | set) else v for name, v in vars(layer).items()}
    )
    inner = layers_in(twin)
    for name, child in inner.items():
        if child is not None:
            inner[name] = as_layer(copy_part(held(child))) if copy_part else copy_layer(child)
    share_built_sites(layer, twin, recurse=False)
    return twin


def fake_weights(run: "Run", model: nn.Module) -> None:
    """Give the model new fakes in place of its tensors."""
    fakes: dict[int, tuple[Tensor, Tensor]] = {}
    for layer in model.modules():
        _, parameters, buffers, own = tables_of(layer)
        for table in (parameters, buffers, own):
            for name, tensor in table.items():
                if isinstance(tensor, Tensor):
                    if id(tensor) not in fakes:  # tied weights stay tied
                        fakes[id(tensor)] = tensor, run.fakes.weight_like(tensor)
                    table[name] = fakes[id(tensor)][1]
