"""Calls: of the user's functions, which are interpreted, and of everything else."""

import ast
import functools
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from ..contracts.nodes import Array, Node
from ..contracts.plan import Plan
from ..dims.matching import Bindings, solve
from ..dims.notation import parse_dims
from ..findings.errors import ContractError
from ..findings.finding import Place
from ..findings.source import Function as FunctionNode
from ..findings.source import own_nodes, text_of
from .declared import DeclaredCall, plan_from, written_parameters
from .hints import read_hint
from .plain import PlainPython
from .state import DEEPEST_CALL, Frame
from .values import NUMBER, UNKNOWN, Bound, Class, Dead, External, Function, Instance, Method, Scope, class_of, join

Parameter = inspect.Parameter
_BINDINGS = {
    **{f"builtins.{name}": name for name in ("staticmethod", "classmethod", "property")},
    "functools.cached_property": "property",
}
# Decorators that leave a function's arguments and result as they are.
_TRANSPARENT = (
    *(
        "torch.no_grad",
        "torch.enable_grad",
        "torch.inference_mode",
        "torch.compile",
        "torch.jit.",
        "jaxtyping.jaxtyped",
    ),
    *("beartype.", "typeguard.", "typing.", "abc.", "functools.wraps", "functools.cache", "functools.lru_cache"),
    "shapecontracts.explain",
)


@functools.lru_cache(maxsize=4096)
def is_suspendable(node: ast.AST) -> bool:
    return isinstance(node, ast.AsyncFunctionDef) or any(
        isinstance(n, ast.Yield | ast.YieldFrom) for n in own_nodes(node)
    )


class Calls(PlainPython):
    def bare_function(self, node: FunctionNode | ast.Lambda, owner: Class | None) -> tuple[Function, list[ast.expr]]:
        """The function as it is written, and those of its decorators that may change it, innermost first."""
        arguments, scope = node.args, self.frame.scope
        positional = [*arguments.posonlyargs, *arguments.args]
        pairs = [
            *zip(positional[::-1], arguments.defaults[::-1], strict=False),
            *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
        ]
        function = Function(node, scope, {arg.arg: self.aside(value, scope) for arg, value in pairs if value}, owner)
        if owner and owner.contract is not None:
            function.has_contract, function.sizes = True, owner.contract.get("sizes")
            function.signature = owner.contract.get("signature") if function.title.endswith(".forward") else None
        others = []
        for decorator in reversed(getattr(node, "decorator_list", [])):
            name, options = self.read_decorator(decorator)
            if name == "shapecontracts.contract":
                function.has_contract, function.signature, function.sizes = (
                    True,
                    options.get("signature"),
                    options.get("sizes"),
                )
            elif name in _BINDINGS:
                function.binding = _BINDINGS[name]
            elif not name.startswith(_TRANSPARENT):
                others.append(decorator)
        return function, others

    def define_function(self, node: FunctionNode, owner: Class | None = None) -> Any:
        function, decorators = self.bare_function(node, owner)
        value: Any = function
        for decorator in decorators:
            value = (
                self.call(self.aside(decorator, self.frame.scope), [value], {})
                if function.binding == "instance"
                else UNKNOWN
            )
        return value

    def hints_of(self, function: Function) -> dict[str, Node]:
        if function.hints is None:
            written = {name: hint for name, (_, hint) in written_parameters(function.node.args).items()}
            written["return"] = None if is_suspendable(function.node) else getattr(function.node, "returns", None)
            function.hints = {name: read_hint(self, hint, function.scope) for name, hint in written.items()}
        hints: dict[str, Node] = function.hints
        return hints

    def plan_of(self, function: Function) -> Plan | None:
        parameters = {name: entry[0] for name, entry in written_parameters(function.node.args).items()}
        sizes = None if function.title.endswith("__init__") else function.sizes
        return plan_from(function.title, parameters, self.hints_of(function), function.signature, sizes)

    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        self.spend()
        if isinstance(function, Bound):
            return self.call(function.function, [*map(self.current, function.args), *args], function.kwargs | kwargs)
        if isinstance(function, Function) and self._may_enter(function):
            if (arguments := _bind(function, args, kwargs)) is not None:
                return self.run_function(function, arguments, len(args))
        elif isinstance(function, Class):
            return self.instantiate(function, args, kwargs)
        elif isinstance(function, nn.Module | Instance):
            cls = class_of(function)
            if cls and isinstance(own := self.class_member(cls, "__call__", function), Bound):
                return self.call(own, args, kwargs)
            if isinstance(function, nn.Module):
                return self.call_layer(function, args, kwargs)
        elif isinstance(function, Method):
            return self._call_method(function, args, kwargs)
        elif (
            isinstance(function, External)
            and (result := self._call_external(function.name, args, kwargs)) is not NotImplemented
        ):
            return result
        self.escape([*args, *kwargs.values()])
        node = self.frame.node
        return self.lose_if_tensors(
            [args, kwargs], f"{text_of(node.func) if isinstance(node, ast.Call) else 'a call'} is not followed"
        )

    def _may_enter(self, function: Function) -> bool:
        """Recursion under an unknown condition has no end that we could see."""
        is_endless = self.region is not None and any(frame.function is function for frame in self.frames)
        return not is_endless and not is_suspendable(function.node) and len(self.frames) < DEEPEST_CALL

    def _call_method(self, method: Method, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(method.receiver, Tensor):
            return self.call_tensor_method(method.receiver, method.name, args, kwargs)
        if isinstance(method.receiver, nn.Module):
            return self.call_layer_method(method.receiver, method.name, method.base, args, kwargs)
        return self.call_plain_method(method.receiver, method.name, args, kwargs)

    def _call_external(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if (result := self.call_builtin(name, args, kwargs)) is not NotImplemented:
            return result
        if (stub := self.stub_for(name)) is not None:
            return self.call(stub, args, kwargs)
        if cls := self.layer_class(name):
            layer = object.__new__(cls)
            return self.initialize_layer(layer, cls, args, dict(kwargs))
        if name.startswith("shapecontracts."):
            return self._call_ours(name.removeprefix("shapecontracts."), args, kwargs)
        if "autocast" in name or name.startswith("torch.set_default"):
            self.relax_dtypes()
        result = self.call_torch(name, args, kwargs)
        return NotImplemented if result is None else result

    def _call_ours(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        first, second = (*args, UNKNOWN, UNKNOWN)[:2]
        if name == "reveal_shape":
            shape = tuple(first.shape) if isinstance(first, Tensor) else None
            self.reveals.append((self.site().place(), shape, len(self.frames)))
        elif name == "expect" and isinstance(second, str):
            self._expect(first, second, {key: size for key, size in kwargs.items() if type(size) is int})
        elif name == "attach" and isinstance(first, nn.Module) and isinstance(second, str):
            self.attach(first, second, sizes=kwargs["sizes"] if isinstance(kwargs.get("sizes"), str) else None)
        elif name == "build" and isinstance(first, nn.Module):
            is_shape = isinstance(second, tuple | list) and all(type(size) is int for size in second)
            self.relax_dtypes()
            self.has_changed_training = True
            sample = self.operate("empty", torch.empty, [second], {}) if is_shape else second
            if not isinstance(sample, Tensor):
                self.spoil(first)  # a later call would size its open layers, perhaps differently
            self.call(first, [sample if isinstance(sample, Tensor) else UNKNOWN], {})
        elif name == "strip" and isinstance(first, nn.Module):
            for layer in first.modules():
                vars(layer).update(_sc_attached=None, _sc_dims=None)
        return (
            NUMBER
            if name == "infer_in_features"
            else first
            if name in ("reveal_shape", "expect", "attach", "build", "strip")
            else UNKNOWN
        )

    def _expect(self, tensor: Any, dims: str, sizes: dict[str, int]) -> None:
        try:
            node = Array(dims, (Tensor,), parse_dims(dims), None)
        except ContractError:  # reported where it is written
            return
        call = DeclaredCall(self, Plan("expect", ()), self.frame.scope.names | sizes, None)
        enclosing = self.frame.contract
        call.claims = enclosing.claims if enclosing else []
        call.given = {
            **(enclosing.given if enclosing else {}),
            **{name: (size, "this call") for name, size in sizes.items()},
        }
        if solve(call.claims, [Bindings(call.given)]):
            call.check([(node, tensor, "tensor")], self.argument_texts(["tensor"]))

    def run_function(self, function: Function, arguments: dict[str, Any], positional: int = 0) -> Any:
        node, source = function.node, function.scope.source
        plan = self.plan_of(function)
        contract = plan and DeclaredCall(
            self, plan, arguments, None if source.is_stub else Place(source.path, node.lineno)
        )
        if contract:
            written = len(getattr(self.frame.node, "args", ())) if isinstance(self.frame.node, ast.Call) else 0
            contract.enter(self.argument_texts(list(arguments)[max(0, positional - written) :]))
        if source.is_stub:
            return contract.leave(UNKNOWN) if contract else UNKNOWN

        frame = Frame(Scope(source, function.scope, dict(arguments)), function, contract=contract)
        frame.receiver = next(iter(arguments.values()), None)
        frame.progress.is_sure = not self.doubt
        self.progress.append((node, frame.progress))
        # After a wrong argument, what goes wrong inside is the same bug again.
        with self.within(frame), self.unsure(doubt=bool(contract and contract.is_broken), may_not_run=False):
            if isinstance(node, ast.Lambda):
                frame.returns.append(self.evaluate(node.body))
            elif self.execute(node.body):
                frame.returns.append(None)
        self.frame.progress.operations += frame.progress.operations
        if not frame.returns:
            raise Dead
        frame.progress.is_finished = True
        result = functools.reduce(join, frame.returns)
        return contract.leave(result) if contract else result


def _bind(function: Function, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """Each parameter's value; None if the call doesn't fit, which is mypy's to report."""
    parameters = [
        parameter.replace(default=None) if name in function.defaults else parameter
        for name, (parameter, _) in written_parameters(function.node.args).items()
    ]
    try:
        passed = inspect.Signature(parameters).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return None
    empty: dict[object, Any] = {Parameter.VAR_POSITIONAL: (), Parameter.VAR_KEYWORD: {}}
    return {
        p.name: passed[p.name] if p.name in passed else function.defaults.get(p.name, empty.get(p.kind))
        for p in parameters
    }
