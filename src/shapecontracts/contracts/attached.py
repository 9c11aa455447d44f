"""`attach`: a contract on one existing module, kept in two forward hooks.

Pickles of such modules record this file's path, the two hooks' names and the dict that they are built from.
"""

import inspect
import threading
from typing import Any, TypeVar

import torch
from torch import SymInt, Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.hooks import RemovableHandle

from ..dims.signature import parse_signature
from ..findings.errors import ContractError
from ..findings.finding import Place
from ..findings.frames import user_place
from .codegen import Parameter
from .halves import Arguments, Halves, Keywords, Seen
from .modes import state
from .nodes import Array, is_checked
from .plan import ABSENT, Options, make_plan
from .tracing import CAN_COMPILE_CHECKS, example_size, never_compiled_alone, with_callees_uncompiled

M = TypeVar("M", bound=nn.Module)

_FORMAT = 1
_NO_CALL = (None, 0)


def attach(module: M, signature: str, *, sizes: str | None = None, same_device: bool = False) -> M:
    """Put a contract on an existing module, in place, and return the module.

    A second call replaces the first. The options are those of `contract`.
    """
    if not isinstance(module, nn.Module):
        raise ContractError(f"attach needs an instance of torch.nn.Module, not {_kind_of(module)}")
    check = contract_for(module, signature, sizes, same_device)
    detach(module)
    handles = [module.register_forward_pre_hook(check, with_kwargs=True)]
    if check.has_result:
        handles.append(module.register_forward_hook(AttachedResult(check), with_kwargs=True))
    check.description["last_hook_id"] = handles[-1].id
    return module


def contract_for(module: nn.Module, signature: str, sizes: str | None, same_device: bool) -> "AttachedContract":
    parameters = inspect.signature(module.forward).parameters.values()
    return AttachedContract(
        {
            "format": _FORMAT,
            "title": type(module).__name__,
            "signature": signature,
            "sizes": sizes,
            "same_device": same_device,
            "parameters": [(p.name, p.kind.name, _storable(p.default)) for p in parameters],
            "attached_at": tuple(user_place()),
        }
    )


def _kind_of(value: object) -> str:
    return f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__


def _storable(default: object) -> tuple[object, ...]:
    """A default that `{name}` could read, in a tuple; other defaults need not be picklable."""
    return (default,) if default is None or type(default) in (int, float) else ()


def attached_to(module: nn.Module) -> "AttachedContract | None":
    return next((hook for hook in module._forward_pre_hooks.values() if isinstance(hook, AttachedContract)), None)


def detach(module: nn.Module) -> None:
    for hooks, flags in (
        (module._forward_pre_hooks, module._forward_pre_hooks_with_kwargs),
        (module._forward_hooks, module._forward_hooks_with_kwargs),
    ):
        for key, hook in list(hooks.items()):
            if isinstance(hook, AttachedContract | AttachedResult):
                del hooks[key]
                flags.pop(key, None)


class _Hook:
    @property
    def __name__(self) -> str:
        """What `torch.jit.script` first asks of a hook."""
        raise AttributeError(
            "an attached contract has no __name__ and cannot be scripted; "
            "call shapecontracts.strip(model) before torch.jit.script"
        )


class AttachedContract(_Hook, Halves):
    """The hook that checks the arguments. It holds no reference to its module, so copies check their own."""

    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description
        parameters = {"self": Parameter("self", Parameter.POSITIONAL_ONLY)}
        for name, kind, default in description["parameters"]:
            # Every parameter gets a default, as some of torch's tools call hooks without the keywords.
            stored = default[0] if default else ABSENT
            value = Parameter.empty if kind.startswith("VAR_") else stored
            parameters[name] = Parameter(name, getattr(Parameter, kind), default=value)
        options = Options(parse_signature(description["signature"]), description["sizes"], description["same_device"])
        try:
            plan = make_plan(description["title"], parameters, {}, options)
        except ContractError as error:
            raise ContractError(f"{description['title']}.forward: {error}") from None
        plan.attached_at = Place(*description["attached_at"])
        super().__init__(plan, parameters)
        self.has_one_result = isinstance(plan.result, Array)
        self.has_result = is_checked(plan.result)
        self.running = threading.local()  # the sizes as they came in, in case `forward` changes its arguments
        # In a new process torch counts hooks from 0, and the next one would overwrite ours.
        RemovableHandle.next_id = max(RemovableHandle.next_id, description.get("last_hook_id", 0) + 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.description,)

    @never_compiled_alone
    def __call__(self, module: nn.Module, args: Arguments, kwargs: Keywords = None) -> None:
        __tracebackhide__ = True
        if state.off:
            return
        if is_dynamo_compiling():
            self.check_arguments(module, args, kwargs)
            return
        seen: Seen = self.accept_arguments(module, args, kwargs)
        if seen is None:
            seen = self.check_arguments(module, args, kwargs)
        if self.has_result:
            self.running.call = seen, id(kwargs)  # torch makes one dict for each call, and hands it to both hooks


class AttachedResult(_Hook):
    """The hook that checks the result."""

    def __init__(self, contract: AttachedContract) -> None:
        self.contract = contract

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.contract,)

    @never_compiled_alone
    def __call__(self, module: nn.Module, args: Arguments, kwargs: Any, result: Any = ABSENT) -> None:
        __tracebackhide__ = True
        if state.off:
            return
        if result is ABSENT:  # called without the keywords
            kwargs, result = None, kwargs
        contract = self.contract
        if is_dynamo_compiling():
            contract.check_result(contract.accepted(module, args, kwargs), result, module, args, kwargs)
            return
        if not CAN_COMPILE_CHECKS and type(result) is not Tensor:
            result = _as_real_as(result, (args, kwargs))
        seen, call_id = contract.running.__dict__.pop("call", _NO_CALL)
        if call_id != id(kwargs):  # the module has called itself meanwhile
            seen = contract.accepted(module, args, kwargs)
        if type(seen) is not tuple or not contract.accepts_result(seen, result, module, args, kwargs):
            contract.check_result(seen, result, module, args, kwargs)


@with_callees_uncompiled
def _as_real_as(result: Any, arguments: object) -> Any:
    """An old strict export calls the root's hooks with the real arguments, and a result whose sizes are symbols.

    To compare the two would fix each dynamic dim at the sample's size.
    """
    if any(map(_has_symbols, tree_leaves(result))) and not any(map(_has_symbols, tree_leaves(arguments))):
        return tree_map(_with_example_sizes, result)
    return result


def _has_symbols(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_nested and any(isinstance(size, SymInt) for size in value.shape)


def _with_example_sizes(value: Any) -> Any:
    if not _has_symbols(value):
        return value
    sizes = [example_size(size) for size in value.shape]
    depends_on_data = 0 in sizes
    return value if depends_on_data else torch.empty((), device=value.device).expand(sizes)
