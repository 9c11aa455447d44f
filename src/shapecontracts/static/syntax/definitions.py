"""`def`, `lambda` and `class`."""

import ast
from typing import TYPE_CHECKING, Any

from ...findings.sites import Site
from ...findings.source import Function as FunctionNode
from ..frames import Scope
from ..sizes.size import Origin, Size, first_written
from ..source import changed_paths
from ..values.base import dotted_of
from ..values.classes import Class
from ..values.functions import Function
from .names import at_import

if TYPE_CHECKING:
    from ..run import Run

_BINDINGS = {
    **{f"builtins.{name}": name for name in ("staticmethod", "classmethod", "property")},
    "functools.cached_property": "property",
}
_CACHES = ("functools.cache", "functools.lru_cache", "functools.cached_property")
_SUBCLASS_HOOK = "__init_subclass__"
# Decorators that leave a function's arguments and result as they are.
_TRANSPARENT = tuple(
    "torch.no_grad torch.enable_grad torch.inference_mode torch.compile torch.jit. torch.fx.wrap torch.autocast "
    "torch.amp. torch.cuda.amp. torch.distributed.elastic. jaxtyping.jaxtyped beartype. typeguard. typing. abc. "
    "functools.wraps functools.cache functools.lru_cache shapecontracts.explain".split()
)


def define(run: "Run", node: FunctionNode | ast.ClassDef, scope: Scope, owner: Class | None = None) -> Any:
    if isinstance(node, ast.ClassDef):
        return _class(run, node, scope)
    function, decorators = bare_function(run, node, scope, owner)
    if decorators and function.binding != "instance":
        return run.unknown(f"the decorators of `{node.name}` are not followed")
    value: Any = function
    for decorator in decorators:
        value = _decorated(run, decorator, value, scope)
    return value


def _decorated(run: "Run", decorator: ast.expr, value: Any, scope: Scope) -> Any:
    def apply() -> Any:
        function = run.evaluate(decorator)
        run.frame.node = ast.copy_location(ast.Call(decorator, [], []), decorator)
        return run.call(function, [value])

    return at_import(run, scope, apply)


def bare_function(
    run: "Run", node: FunctionNode | ast.Lambda, scope: Scope, owner: Class | None = None
) -> tuple[Function, list[ast.expr]]:
    """The function as it is written, and those of its decorators that may change it, innermost first."""
    function = Function(node, scope, _defaults(run, node.args, scope), owner)
    if owner and owner.contract is not None:
        function.has_contract, function.sizes = True, owner.contract.get("sizes")
        function.signature = owner.contract.get("signature") if function.name.endswith(".forward") else None
    others = []
    for decorator in reversed(getattr(node, "decorator_list", [])):
        name, options = _read_decorator(run, decorator, scope)
        if name in _CACHES:
            function.results = {}
        if name == "shapecontracts.contract":
            function.has_contract = True
            function.signature, function.sizes = options.get("signature"), options.get("sizes")
        elif name == "contextlib.contextmanager":
            function.makes_context = True
        elif name in _BINDINGS:
            function.binding = _BINDINGS[name]
        elif not name.startswith(_TRANSPARENT):
            others.append(decorator)
    return function, others


def _defaults(run: "Run", arguments: ast.arguments, scope: Scope) -> dict[str, Any]:
    positional = [*arguments.posonlyargs, *arguments.args]
    pairs = [
        *zip(positional[::-1], arguments.defaults[::-1], strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    defaults = {}
    for parameter, node in pairs:
        if node is not None:
            value = node.value if isinstance(node, ast.Constant) else run.aside(node, scope)
            is_set_elsewhere = isinstance(value, Size) and value.origin.name
            origin = Origin("default", Site(scope.source.path, node), parameter.arg)
            defaults[parameter.arg] = value if is_set_elsewhere else first_written(value, origin)
    return defaults


def _class(run: "Run", node: ast.ClassDef, scope: Scope) -> Class:
    bases = [run.aside(base.value if isinstance(base, ast.Subscript) else base, scope) for base in node.bases]
    cls = Class(node, scope, bases)
    cls.is_record = any(dotted_of(base) == "typing.NamedTuple" for base in bases)
    hooks: list[ast.AST] = [hook for base in bases if isinstance(base, Class) for hook in base.methods(_SUBCLASS_HOOK)]
    for decorator in node.decorator_list:  # a library's other ones are taken to register the class and hand it back
        name, options = _read_decorator(run, decorator, scope)
        cls.is_record |= name.endswith("dataclasses.dataclass")
        if name == "shapecontracts.contract":
            cls.contract = options
        if isinstance(own := _callee(run, decorator, scope), Function):
            hooks.append(own.node)
    for hook in hooks:
        _forget_what_it_sets(run, cls, hook)
    return cls


def _forget_what_it_sets(run: "Run", cls: Class, hook: ast.AST) -> None:
    """For a decorator or an `__init_subclass__`, which is given the class."""
    parameters = {node.arg for node in ast.walk(hook) if isinstance(node, ast.arg)} - {"self"}
    reason = f"`{cls.node.name}` is changed after its definition"
    for root, *path in changed_paths(hook):
        if root in parameters and path:
            cls.members[path[0]] = run.unknown(reason, tag=path[0])
        elif root in parameters:
            with run.heap.for_good():
                cls.escaped(run, reason)


def _callee(run: "Run", decorator: ast.expr, scope: Scope) -> Any:
    return run.aside(decorator.func if isinstance(decorator, ast.Call) else decorator, scope)


def _read_decorator(run: "Run", node: ast.expr, scope: Scope) -> tuple[str, dict[str, Any]]:
    """A library decorator's name, and the options that `contract` takes."""
    name = dotted_of(_callee(run, node, scope))
    if name != "shapecontracts.contract" or not isinstance(node, ast.Call):
        return name, {}
    given = {"signature": node.args[0]} if node.args else {}
    given |= {keyword.arg: keyword.value for keyword in node.keywords if keyword.arg == "sizes"}
    return name, {key: text for key, part in given.items() if isinstance(text := run.aside(part, scope), str)}
