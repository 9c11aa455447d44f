"""torch's functions, layers and old idioms."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import allowed, building, kernels
from ..marks import ANY_DTYPE, DTYPE_MARKS, marked, marks_of, set_terms, sizes_of, terms_on
from ..sizes.size import is_whole
from ..values.arrays import stacked
from ..values.base import Bystander, Handler, Value
from ..values.containers import Shape
from ..values.draws import between, fill_with_draws
from ..values.series import listed
from ..values.tensors import LEGACY_TYPES, dtype_named
from ..values.unknown import Integer, Unknown, is_number
from .registry import CONSTANTS, also_known_as, finds_layers, follows, harmless, within

if TYPE_CHECKING:
    from ..run import Run

# The exceptions may rebuild or split up the model that they are given.
harmless(
    "torch",
    except_for=tuple(
        within(
            "torch",
            "ao quantization fx nn.utils.parametrize nn.utils.prune distributed.tensor distributed._tensor "
            "distributed.pipelining distributed.broadcast_object_list distributed.all_gather_object multiprocessing",
        )
    ),
)
also_known_as("torch.nn.Module", "torch.nn.modules.Module", "torch.nn.modules.module.Module", "torch.jit.ScriptModule")
also_known_as("torch.nn.Parameter", "torch.nn.parameter.Parameter")
for _name in LEGACY_TYPES:
    also_known_as(f"torch.{_name}", f"torch.cuda.{_name}")
_LAZY_LAYERS = within(
    "torch.nn", "LazyLinear LazyConv1d LazyConv2d LazyConv3d LazyConvTranspose2d LazyBatchNorm1d LazyBatchNorm2d"
)
CONSTANTS["torch.newaxis"] = lambda run: None


@finds_layers
def _layer_class(dotted: str) -> Any:
    found = allowed.torch_object(dotted)
    return found if allowed.is_layer_class(found) else None


@follows("torch.", takes_hidden=True)
def _function_or_layer(run: "Run", dotted: str, *args: Any, **kwargs: Any) -> Any:
    found, name = allowed.torch_object(dotted), dotted.rpartition(".")[2]
    if allowed.is_layer_class(found):
        return building.build(run, found, list(args), kwargs)
    if dotted in _LAZY_LAYERS:  # as one of ours whose input size is left open
        return run.call(run.external(f"shapecontracts.nn.{name.removeprefix('Lazy')}"), [..., *args], kwargs)
    if "autocast" in dotted or (dotted.startswith("torch.set_default_") and not dotted.endswith("device")):
        run.watcher.floats_are_open = True
    if dotted.startswith("torch.nn.init.") and args:
        return args[0] if isinstance(args[0], Tensor) else NotImplemented
    if dotted == f"torch.{name}" and (name == "Tensor" or name in LEGACY_TYPES):
        return _legacy_tensor(run, LEGACY_TYPES.get(name, torch.float32), *args)
    if not allowed.is_function(found):
        return NotImplemented
    result = kernels.operate(run, name, found, list(args), kwargs)
    if name == "randint" and isinstance(result, Tensor) and args and "high" not in kwargs:
        bounds = [bound for bound in args[:2] if not isinstance(bound, tuple | list)]
        fill_with_draws(run, result, between(*bounds) if bounds else ())
    return run.call_method(args[0], "numel") if name == "numel" and is_whole(result) and args else result


def _legacy_tensor(run: "Run", dtype: torch.dtype, *args: Any) -> Any:
    """Whole numbers and a `torch.Size` are sizes, and anything else is data."""
    if len(args) == 1 and not (is_number(args[0]) or isinstance(args[0], Shape)):
        return _tensor(run, args[0], dtype)
    return kernels.operate(run, "empty", torch.empty, list(args) or [0], {"dtype": dtype})


@follows("torch.tensor", "torch.as_tensor", "torch.from_numpy", "torch.asarray")
def _tensor(run: "Run", data: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    like = stacked(run, data, torch.float32)
    if like is None:
        unknown = data.twin(run) if isinstance(data, Unknown) else run.at_run_time([getattr(data, "element", data)])
        unknown.is_tensor, unknown.is_harmless = True, False
        return unknown
    wanted = dtype_named(dtype)
    marks = marks_of(like) - DTYPE_MARKS if wanted else marks_of(like)
    made = kernels.attempt(run, "tensor", lambda: torch.empty(like.shape, dtype=wanted or like.dtype), [])
    if isinstance(made, Tensor):
        set_terms(made, terms_on(like))
    return marked(made, marks if wanted or dtype is None else {*marks, ANY_DTYPE})


@follows("torch.nn.Parameter")
def _parameter(run: "Run", data: Any, requires_grad: Any = True) -> Any:
    if not isinstance(data, Tensor):
        return data
    parameter = run.fakes.parameter_like(data)
    set_terms(parameter, terms_on(data))
    return marked(parameter, marks_of(data))


@follows(
    "torch.autograd.Variable",
    "torch.compile",
    *within("torch.nn", "DataParallel Buffer SyncBatchNorm.convert_sync_batchnorm"),
    *within("torch.nn.parallel", "DataParallel DistributedDataParallel distributed.DistributedDataParallel"),
    *within("torch.nn.utils", "weight_norm spectral_norm parametrizations.weight_norm parametrizations.spectral_norm"),
    *within("torch.jit", "script trace"),
    *within("torch.distributed.fsdp", "fully_shard FullyShardedDataParallel"),
    takes_hidden=True,
)
def _unchanged(run: "Run", value: Any, *args: Any, **kwargs: Any) -> Any:
    """These wrap a tensor or a model, and leave its shapes as they are."""
    return value


@follows("torch.nn.parallel.data_parallel")
def _data_parallel(run: "Run", module: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    return run.call(module, list(inputs) if type(inputs) is tuple else [inputs])


@follows("torch.utils.checkpoint.checkpoint")
def _checkpoint(run: "Run", function: Any, *args: Any, use_reentrant: Any = None, **kwargs: Any) -> Any:
    return run.call(function, list(args), kwargs)


@follows("torch.autograd.Function.apply")
def _apply(run: "Run", cls: Any, *args: Any) -> Any:
    context = [] if cls.defines("setup_context") else [run.harmless("it is autograd's context")]
    return run.call_method(cls, "forward", *context, *args)


@follows("torch.autograd.grad")
def _gradients(run: "Run", outputs: Any, inputs: Any, *args: Any, **options: Any) -> Any:
    if {"is_grads_batched", "allow_unused"} & set(options):
        return NotImplemented
    known = [inputs] if isinstance(inputs, Tensor) else listed(run, inputs)
    return NotImplemented if known is None else tuple(known)


@follows("torch.multiprocessing.spawn")
def _spawn(run: "Run", fn: Any, args: Any = (), *rest: Any, **options: Any) -> Any:
    known = listed(run, args)
    return NotImplemented if known is None else run.call(fn, [run.unknown("it is a process's rank", Integer), *known])


@follows(
    "torch.device", "torch.accelerator.current_accelerator", "torch.cuda.current_device", "torch.get_default_device"
)
def _device(run: "Run", *args: Any, **kwargs: Any) -> Any:
    return run.device


@follows("torch.Size")
def _size(run: "Run", sizes: Any) -> Any:
    known = listed(run, sizes)
    return NotImplemented if known is None else Shape(known)


@follows("torch.is_tensor")
def _is_tensor(run: "Run", value: Any) -> Any:
    return run.call(run.external("builtins.isinstance"), [value, run.external("torch.Tensor")])


@follows("torch.spmm", "torch.sparse.mm")
def _sparse_product(run: "Run", left: Any, right: Any) -> Any:
    if isinstance(left, Unknown) and isinstance(right, Tensor) and right.dim() == 2:
        return run.assumptions.made(left, [run.assumptions.free_size(use="batch"), sizes_of(right)[1]])
    return kernels.operate(run, "mm", torch.mm, [left, right], {})


@follows("torch.nn.Transformer.generate_square_subsequent_mask")
def _causal_mask(run: "Run", sz: Any, *args: Any, **kwargs: Any) -> Any:
    return kernels.with_open_dtype(run, kernels.operate(run, "empty", torch.empty, [sz, sz], {}))


class GradScaler(Bystander):
    title = "a GradScaler"

    def call_scale(self, run: "Run", outputs: Any) -> Any:
        return outputs


@follows("torch.GradScaler", "torch.amp.GradScaler", "torch.cuda.amp.GradScaler", takes_hidden=True)
def _grad_scaler(run: "Run", *args: Any, **kwargs: Any) -> GradScaler:
    return GradScaler()


class Distribution(Value):
    """One of `torch.distributions`, run as it is."""

    title = "a distribution"

    def __init__(self, real: Any) -> None:
        self.real = real

    def other_attribute(self, run: "Run", name: str) -> Any:
        def method(run: "Run", *args: Any) -> Any:
            return kernels.operate(run, name, getattr(self.real, name), list(args), {})

        if name in ("sample", "rsample", "log_prob", "entropy"):
            return Handler(method)
        if name in ("mean", "stddev", "loc", "scale", "probs", "logits"):
            return kernels.attempt(run, name, lambda: getattr(self.real, name), [])
        return super().other_attribute(run, name)


@follows("torch.distributions.")
def _distribution(run: "Run", dotted: str, *args: Any, **kwargs: Any) -> Any:
    name = dotted.rpartition(".")[2]
    if name not in ("Normal", "Categorical", "Bernoulli", "Uniform"):
        return NotImplemented
    options = kwargs | {"validate_args": False}
    real = kernels.operate(run, name, getattr(torch.distributions, name), list(args), options)
    return real if isinstance(real, Unknown) else Distribution(real)
