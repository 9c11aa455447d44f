"""Finds the line that built a layer: as noted at the time, or else by reading the model's source."""

import ast
import inspect
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from ..contracts.declarations import forward_of
from ..dims.expressions import Malformed, evaluate, parse_expression
from ..findings.frames import Owner, outward, owner_of
from ..findings.sites import RunningSite, Site
from ..findings.source import Function, definition_of, last_name, tree_of, trees_in_sight, written_function
from ..rules.constructors import enclosing_transformer_layer, parameters_of, setting, shortest, torch_class
from ..rules.operation import Layer
from .variables import argument_of, assignments, calls_of

_built_at: Any = WeakIdKeyDictionary()
_written_at: Any = WeakIdKeyDictionary()


def is_torchs(module: nn.Module) -> bool:
    """Whether its `forward` is torch's or ours, and so not the user's to edit."""
    return _home_of_forward(module).startswith(("torch.nn.", "shapecontracts.nn"))


def is_librarys(module: nn.Module) -> bool:
    """Whether its `forward` is that of an installed package other than torch."""
    path = getattr(sys.modules.get(_home_of_forward(module)), "__file__", None)
    return path is not None and owner_of(path) is Owner.LIBRARY


def _home_of_forward(module: nn.Module) -> str:
    return str(getattr(forward_of(module), "__module__", ""))


def is_built_by_library(layer: Layer) -> bool:
    """For a layer whose line isn't found in the user's code."""
    if layer.module in _built_at:
        return True
    root, parts = layer.root or layer.module, layer.path.split(".")
    return any(is_librarys(root.get_submodule(".".join(parts[:depth]))) for depth in range(len(parts)))


def note_built(module: nn.Module, site: Site | None = None) -> None:
    """By default, at the line that is running."""
    if site is None:
        frames = (
            frame for frame in outward(sys._getframe(1)) if owner_of(frame.f_code.co_filename) is not Owner.MACHINERY
        )
        frame = next(frames, None)
        # Parameters are also registered later on, as by weight tying or weight_norm.
        if frame is None or module in _built_at or not _is_being_built(module):
            return
        site = RunningSite(frame)
    _built_at[module] = site


def _is_being_built(module: nn.Module) -> bool:
    for frame in outward(sys._getframe(2)):
        if frame.f_code.co_name == "__init__":
            return frame.f_locals.get("self") is module
    return False


def note_written(module: nn.Module, origins: Mapping[str, Any]) -> None:
    """Where each of its sizes was written, which only the static checker knows for sure."""
    _written_at[module] = origins


def written_at(module: nn.Module, argument: str) -> Any:
    return _written_at.get(module, {}).get(argument)


def share_built_sites(model: nn.Module, twin: nn.Module, recurse: bool = True) -> None:
    pairs = zip(model.modules(), twin.modules(), strict=True) if recurse else [(model, twin)]
    for module, copied in pairs if _built_at else ():
        if module in _built_at:
            _built_at[copied] = _built_at[module]


def noted_site(module: nn.Module) -> Site | None:
    site: Site | None = _built_at.get(module)
    return site


def built_site(layer: Layer, near: Site | None) -> Site | None:
    module = layer.module
    if module is None:
        return None
    site: Site | None = _built_at.get(module) or _search(layer, near)
    return site if site and owner_of(site.path) is Owner.USER else None


def written_argument(site: Site, module: nn.Module, name: str) -> ast.expr | None:
    """The expression that the user wrote for one of the constructor's arguments."""
    call, names = site.node(), list(parameters_of(torch_class(module)))
    if not isinstance(call, ast.Call) or call not in calls_of(call, type(module).__name__) or name not in names:
        return None
    return argument_of(call, names.index(name), name)


def _search(layer: Layer, near: Site | None) -> Site | None:
    root, parts = layer.root or layer.module, layer.path.split(".") if layer.path else []
    module = enclosing_transformer_layer(layer) or layer.module
    parts = parts if module is layer.module else parts[:-1]
    for depth in reversed(range(len(parts))):
        owner = root.get_submodule(".".join(parts[:depth]))
        if not type(owner).__module__.startswith("torch.") and not parts[depth].isdigit():
            return _new_head(parts[-1], module, near) if is_librarys(owner) else _in_class(owner, parts[depth:], module)
    for path, tree in trees_in_sight(near.path) if near else ():
        if not (found := _matching_calls([tree], module)):
            continue
        if len(found) != 1:
            containers = [call for call in calls_of(tree, type(root).__name__) if parts]
            found = [call for call in (_descend(container, root, parts) for container in containers) if call in found]
        return Site(path, found[0]) if len(found) == 1 else None
    return None


def _new_head(name: str, module: nn.Module, near: Site | None) -> Site | None:
    """As in `backbone.fc = nn.Linear(512, 2)`."""
    for path, tree in trees_in_sight(near.path) if near else ():
        assigned = [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]
        values = [node.value for node in assigned if ast.unparse(node.targets[0]).endswith((f".{name}", f"[{name}]"))]
        if found := _matching_calls(values, module):
            return Site(path, found[0]) if len(found) == 1 else None
    return None


def _in_class(owner: nn.Module, parts: list[str], module: nn.Module) -> Site | None:
    for path, function in _methods(type(owner)):
        values = [value for target, value, _ in assignments(function) if ast.unparse(target) == f"self.{parts[0]}"]
        if not values:
            continue
        exact = [_descend(value, getattr(owner, parts[0]), parts[1:]) for value in values]
        tree = tree_of(path)
        called = {last_name(node.func) for node in ast.walk(function) if isinstance(node, ast.Call)}
        helpers = [
            n for n in (ast.walk(tree) if tree else ()) if isinstance(n, Function) and n.name in called - {"__init__"}
        ]
        for scopes in ([node for node in exact if node], values, [function, *helpers]):
            if len(found := _matching_calls(scopes, module)) == 1:
                return Site(path, found[0])
        return Site(path, exact[-1] or values[-1])
    return None


def _methods(cls: type) -> Iterator[tuple[str, Function]]:
    for base in cls.__mro__:
        for member in sorted(filter(inspect.isfunction, vars(base).values()), key=lambda f: f.__name__ != "__init__"):
            code = written_function(member).__code__
            if owner_of(code.co_filename) is Owner.USER and (function := definition_of(code)):
                yield code.co_filename, function


def _descend(node: ast.expr, container: nn.Module, parts: list[str]) -> ast.expr | None:
    """The expression for the layer at an index of a `Sequential(...)` or a `ModuleList([...])`."""
    if not parts:
        return node
    if (
        not isinstance(node, ast.Call)
        or not parts[0].isdigit()
        or not isinstance(container, nn.Sequential | nn.ModuleList)
    ):
        return None
    items = node.args[0].elts if len(node.args) == 1 and isinstance(node.args[0], ast.List) else node.args
    index, starred = int(parts[0]), [at for at, item in enumerate(items) if isinstance(item, ast.Starred)]
    from_end = index - len(container)
    if node not in calls_of(node, type(container).__name__) or (not starred and len(items) != len(container)):
        return None
    if not starred or index < starred[0]:
        return _descend(items[index], container[index], parts[1:])
    return _descend(items[from_end], container[index], parts[1:]) if len(items) + from_end > starred[-1] else None


def _matching_calls(scopes: list[Any], module: nn.Module) -> list[ast.Call]:
    """The calls of the module's class whose constant arguments are those that it has."""
    calls = dict.fromkeys(call for scope in scopes for call in calls_of(scope, type(module).__name__))
    names = list(parameters_of(torch_class(module)))

    def agrees(call: ast.Call, position: int, name: str) -> bool:
        written = _constant(argument_of(call, position, name))
        return written is None or shortest(written) == setting(module, name, written)

    return [call for call in calls if all(agrees(call, position, name) for position, name in enumerate(names))]


def _constant(node: ast.expr | None) -> Any:
    try:
        return evaluate(parse_expression(ast.unparse(node)), {}, {}) if node else None
    except (Malformed, KeyError, ArithmeticError):
        return None
