"""`attach`: a contract on one existing module, kept in two forward hooks.

Pickles of such modules record this file's path, the two hooks' names and the dict that they are built from.
"""

import inspect
import threading
from typing import Any, TypeVar

from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.utils.hooks import RemovableHandle

from ..dims.signature import parse_signature
from ..findings.errors import ContractError
from ..findings.finding import Place
from ..findings.frames import user_place
from .codegen import Parameter, define, indented, parameter_lists, set_defaults
from .fastpath import HELPERS, CheckWriter
from .general import Call, enter, resume
from .modes import state
from .nodes import Array, is_checked
from .plan import ABSENT, Options, Plan, make_plan
from .tracing import is_jit_tracing, never_compiled_alone

M = TypeVar("M", bound=nn.Module)

_FORMAT = 1
_BIND = "def bind({declared}): return {values}"
_ARGUMENTS = """\
def arguments(_sc_values):
    {values} = _sc_values
    try:
        {arguments}
    except _sc_Exception:
        return None
    return {sizes}
"""
_RESULT = """\
def result(_sc_values, _sc_sizes, _sc_result):
    {values} = _sc_values
    [{variables}] = _sc_sizes
    try:
        {result}
    except _sc_Exception:
        return False
    return True
"""


def attach(module: M, signature: str, *, sizes: str | None = None, same_device: bool = False) -> M:
    """Put a contract on an existing module, in place, and return the module.

    A second call replaces the first. The options are those of `contract`.
    """
    if not isinstance(module, nn.Module):
        raise ContractError(f"attach needs an instance of torch.nn.Module, not {_kind_of(module)}")
    check = contract_for(module, signature, sizes, same_device)
    detach(module)
    handles = [module.register_forward_pre_hook(check, with_kwargs=True)]
    if is_checked(check.plan.result):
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


class _Generated:
    """The straight-line checks, as two functions."""

    def __init__(self, plan: Plan, values: str, traced: bool) -> None:
        namespace = dict(HELPERS)
        writer = CheckWriter(plan, namespace, traced)
        variables = ", ".join(writer.variables.values())
        arguments, sizes = indented(writer.arguments(), 2), writer.sizes()
        # Devices aren't among the sizes, so only the general path can compare the result's.
        result = "return False" if plan.same_device else indented(writer.result(), 2)
        self.arguments = define(_ARGUMENTS.format(values=values, arguments=arguments, sizes=sizes), namespace, "check")
        self.result = define(_RESULT.format(values=values, variables=variables, result=result), namespace, "check")


class AttachedContract:
    """The hook that checks the arguments. It holds no reference to its module, so copies check their own."""

    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description
        parameters = {"self": Parameter("self", Parameter.POSITIONAL_ONLY)}
        for name, kind, default in description["parameters"]:
            # Every parameter gets a default, as some of torch's tools call hooks without the keywords.
            is_gathering = kind.startswith("VAR_")
            value = Parameter.empty if is_gathering else default[0] if default else ABSENT
            parameters[name] = Parameter(name, getattr(Parameter, kind), default=value)
        options = Options(parse_signature(description["signature"]), description["sizes"], description["same_device"])
        try:
            self.plan = make_plan(description["title"], parameters, {}, options)
        except ContractError as error:
            raise ContractError(f"{description['title']}.forward: {error}") from None
        self.plan.attached_at = Place(*description["attached_at"])
        self.has_one_result = isinstance(self.plan.result, Array)
        lists = parameter_lists(parameters)
        self.bind = define(_BIND.format(**lists._asdict()), {}, "bind")
        set_defaults(self.bind, parameters)
        self.eager = _Generated(self.plan, lists.values, traced=False)
        self.traced = _Generated(self.plan, lists.values, traced=True)
        self.running = threading.local()  # the sizes as they came in, in case `forward` changes its arguments
        # In a new process torch counts hooks from 0, and the next one would overwrite ours.
        RemovableHandle.next_id = max(RemovableHandle.next_id, description.get("last_hook_id", 0) + 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.description,)

    @never_compiled_alone
    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> None:
        __tracebackhide__ = True
        if state.off:
            return
        try:
            values = self.bind(module, *args, **kwargs) if kwargs else self.bind(module, *args)
        except TypeError:  # `forward` will say so in its own words
            return
        if is_dynamo_compiling():
            sizes = self.traced.arguments(values)
        else:
            sizes = self.running.sizes = None if state.observers or is_jit_tracing() else self.eager.arguments(values)
        if sizes is None:
            call = enter(self.plan, values)
            if call.refusal is not None:
                raise call.error()


class AttachedResult:
    """The hook that checks the result."""

    def __init__(self, contract: AttachedContract) -> None:
        self.contract = contract

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.contract,)

    @never_compiled_alone
    def __call__(self, module: nn.Module, args: tuple[Any, ...], *kwargs_and_result: Any) -> None:
        __tracebackhide__ = True
        if state.off:
            return
        contract, result = self.contract, kwargs_and_result[-1]
        kwargs = kwargs_and_result[0] if len(kwargs_and_result) == 2 else None
        try:
            values = contract.bind(module, *args, **kwargs) if kwargs else contract.bind(module, *args)
        except TypeError:
            return
        if is_dynamo_compiling():
            checks, sizes = contract.traced, contract.traced.arguments(values)
        else:
            # Taken, so that after a call of the module to itself the outer call doesn't see the inner's sizes.
            checks, sizes = contract.eager, contract.running.__dict__.pop("sizes", None)
        if sizes is not None and checks.result(values, sizes, result):
            return
        call: Call = resume(contract.plan, values, sizes)
        if call.refuses(result):
            raise call.error()
