"""What all annotated layers share: the checks around `forward`, and staying open until they are sized."""

import contextlib
from collections.abc import Callable
from types import EllipsisType
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy
from torch.nn.parameter import is_lazy
from torch.nn.utils.rnn import PackedSequence

from ..contracts.attached import AttachedContract, contract_for
from ..contracts.modes import state
from ..contracts.tracing import is_captured, is_jit_tracing, with_callees_uncompiled
from ..diagnose.builds import note_built
from ..diagnose.refusals import attached_finding, needs_explaining, refusal_of
from ..findings.errors import ContractError, ShapeError, warn
from ..findings.finding import Finding
from ..rules.constructors import parameters_of, torch_class
from ._open import adopt, leave_open

T = TypeVar("T")
Size = int | EllipsisType
Device = torch.device | str | int | None

_STRIP_FIRST = "call shapecontracts.strip(model) before torch.jit.script"


class Checked(nn.Module):
    """Comes before torch's class among a layer's bases. Pickles record the two instance attributes."""

    _size_name: ClassVar[str | None] = None  # the argument that `...` can stand for
    _size_in: ClassVar[tuple[str, int]] = ("weight", 0)  # the tensor and axis of a state_dict that give it
    # Only for the layers that torch lets a wrong size through: on some devices, or without weights.
    _fits: Callable[..., bool] | None = None
    _open_arguments: dict[str, Any] | None = None
    _dims_contract: AttachedContract | None = None

    def _construct(self, dims: str | None, **arguments: Any) -> None:
        left_open = [name for name, value in arguments.items() if value is ...]
        if left_open and left_open != [self._size_name]:
            allowed = f"only {self._size_name}" if self._size_name else "none of its arguments, as its input shows none"
            raise ContractError(f"{type(self).__name__} can leave {allowed} open, not {' and '.join(left_open)}")
        if left_open:
            # torch insists on a size that the groups or heads divide.
            stand_in = arguments.get("groups") or arguments.get("num_groups") or arguments.get("num_heads") or 1
            super().__init__(**self._for_torch(arguments) | {left_open[0]: stand_in, "device": "meta"})
            self._open_arguments = arguments
            setattr(self, left_open[0], 0)  # as in torch's lazy layers
            leave_open(self, arguments["device"], arguments["dtype"])
        else:
            super().__init__(**self._for_torch(arguments))
        if dims is not None:
            self._dims_contract = contract_for(self, dims, sizes=None, same_device=False)
        note_built(self)

    def _for_torch(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the installed torch takes them. In older ones, most norm layers have no `bias`."""
        cls = torch_class(self)
        if "bias" not in arguments or "bias" in parameters_of(cls):
            return arguments
        if not arguments["bias"] and arguments["affine"]:
            raise ContractError(f"bias=False needs a newer torch: in {torch.__version__}, {cls.__name__} has no bias=")
        return {name: value for name, value in arguments.items() if name != "bias"}

    def _size_shown(self, x: Tensor) -> Any:
        """The value for `_size_name` that this input calls for."""
        return x.shape[-1]

    def _sized_twin(self, size: Any, device: Device = None, dtype: torch.dtype | None = None) -> nn.Module:
        """torch's own layer, initialised as usual, with the size that was left open."""
        assert self._open_arguments is not None and self._size_name is not None
        own = next((t for t in (*self.parameters(), *self.buffers()) if t.dtype.is_floating_point), None)
        placed = {} if own is None else {"device": device or own.device, "dtype": dtype or own.dtype}
        arguments = self._for_torch(self._open_arguments) | placed | {self._size_name: size}
        twin: nn.Module = torch_class(self)(**arguments)
        return twin

    def _become(self, twin: nn.Module) -> None:
        adopt(self, twin)
        del self._open_arguments

    def _run(self, forward: Callable[..., T], args: tuple[Any, ...]) -> T:
        """torch decides what fits, so a correct call pays next to nothing. The rules only explain."""
        __tracebackhide__ = True
        x, is_compiling = args[0], is_dynamo_compiling()
        is_plain = type(x) is Tensor
        if not is_plain and isinstance(x, Proxy):
            return self._as_leaf(forward, args)
        if self._open_arguments is not None:
            raise ContractError(
                f"this {type(self).__name__}'s {self._size_name} is still open; "
                "call shapecontracts.build(model, sample) or load a state_dict first"
            )
        if state.off:
            return forward(*args)
        contract = self._dims_contract if is_plain or not isinstance(x, PackedSequence) else None
        if contract is not None:
            seen = contract.check_arguments(self, args, None)
        if is_compiling:
            result = forward(*args)
        else:
            fits, is_reported = self._fits, False
            has_real_sizes = is_plain or (isinstance(x, Tensor) and not is_captured())
            if fits is not None and has_real_sizes and not is_jit_tracing() and not fits(*args):
                is_reported = self._report_misfit(args)
            try:
                result, refusal = forward(*args), None
            except Exception as error:
                refusal = self._refusal(error, args, is_reported)
                if refusal is None:
                    raise
            if refusal is not None:
                raise ShapeError(refusal)
        if contract is not None:
            checked = result[0] if contract.has_one_result and isinstance(result, tuple) else result
            contract.check_result(seen, checked, self, args, None)
        return result

    @with_callees_uncompiled
    def _report_misfit(self, args: tuple[Any, ...]) -> bool:
        """Raise or warn, if the rules agree. Returns whether they did."""
        __tracebackhide__ = True
        finding = refusal_of(self, args)
        if finding and state.raises:
            raise ShapeError(finding)
        if finding:
            warn(finding)
        return bool(finding)

    @with_callees_uncompiled
    def _refusal(self, error: Exception, args: tuple[Any, ...], is_reported: bool = False) -> Finding | None:
        """What to raise in place of torch's error, once that has been let go of."""
        if state.off:
            return None
        finding = attached_finding(error) or (refusal_of(self, args) if needs_explaining(error) else None)
        if finding and not state.raises and not is_reported:
            warn(finding)
        return finding if state.raises else None

    def _as_leaf(self, forward: Callable[..., T], args: tuple[Any, ...]) -> T:
        """fx traces into every class outside torch.nn, and can't trace most of these."""
        tracer = args[0].tracer
        path = ""
        with contextlib.suppress(NameError):  # not a sub-module of what is being traced
            path = tracer.path_of_module(self)
        defaults = forward.__defaults__ or ()
        while len(args) > 1 and defaults and args[-1] is defaults[-1]:
            args, defaults = args[:-1], defaults[:-1]
        result: T = tracer.create_proxy("call_module", path, args, {}) if path else forward(*args)
        return result

    def __prepare_scriptable__(self) -> "Checked":
        """torch would put another layer that we returned into the user's own model, which would go unchecked."""
        if str(type(self).forward.__module__).startswith(__package__):
            name = torch_class(self).__name__
            is_subclass = type(self).__module__ != __package__
            advice = f"derive {type(self).__name__} from torch.nn.{name}" if is_subclass else _STRIP_FIRST
            raise ContractError(f"sc.nn.{name} cannot be scripted; {advice}")
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        if self._open_arguments is not None:  # an open parameter can't be detached
            kwargs["keep_vars"] = True
        return super().state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        name, axis = self._size_in
        stored = state_dict.get(prefix + name, state_dict.get(prefix + "running_mean"))
        if self._open_arguments is not None and isinstance(stored, Tensor) and not is_lazy(stored):
            with torch.random.fork_rng([]), torch.inference_mode(False):
                self._become(self._sized_twin(self._size_stored(stored, axis)))
        if self._open_arguments is None or (stored is None and not self._parameters):
            super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        elif stored is None:
            missing_keys = args[2]
            missing_keys += [prefix + name for name, _ in self.named_parameters(recurse=False)]

    def _size_stored(self, stored: Tensor, axis: int) -> Any:
        return stored.shape[axis]

    def extra_repr(self) -> str:
        if self._open_arguments is None:
            text = super().extra_repr()
        else:
            shown = {name: value for name, value in self._open_arguments.items() if value is not None}
            text = ", ".join(f"{name}={'...' if value is ... else repr(value)}" for name, value in shown.items())
        dims = f"dims={self._dims_contract.description['signature']!r}" if self._dims_contract else ""
        return ", ".join(filter(None, (text, dims)))


def is_open(module: nn.Module) -> bool:
    return isinstance(module, Checked) and module._open_arguments is not None


def given(names: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments, from its `locals()`."""
    return {name: value for name, value in names.items() if name != "self"}
