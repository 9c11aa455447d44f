"""Turns a running program's objects into the checker's values. Tensors become fakes, and nothing is shared or run."""

import argparse
import ast
import contextlib
import functools
import inspect
import sys
import types
from collections import OrderedDict, namedtuple
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..diagnose.builds import built_site
from ..findings.finding import Place
from ..findings.frames import Owner, owner_of
from ..findings.sites import Site
from ..findings.source import Function as FunctionNode
from ..findings.source import first_line, last_name, written_function
from ..rules.constructors import parameters_of, setting, torch_class
from ..rules.operation import Layer
from ..static import building
from ..static.frames import Scope
from ..static.heap import Variables, tables_of
from ..static.run import Run
from ..static.syntax.names import import_module
from ..static.values.arrays import DTYPES, Array
from ..static.values.classes import Class
from ..static.values.instances import Instance
from ..static.values.unknown import Unknown
from .scenarios import Version

_PLAIN = (int, float, bool, str, type(None), torch.dtype, torch.Size, range)
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
_MOST_ITEMS = 512
_DEEPEST = 4  # of what is no layer
_TORCHS_OWN = frozenset(vars(nn.Module()))


class Witness:
    """For one run. With `batch`, tensors that hold that many samples get one more."""

    def __init__(self, run: Run, version: Version, batch: int | None) -> None:
        self._run, self._version, self._batch = run, version, batch
        self._known: dict[int, tuple[Any, Any]] = {}
        self._root: nn.Module | None = None

    def value(self, live: Any, depth: int = _DEEPEST) -> Any:
        if type(live) in _PLAIN:
            return live
        if id(live) not in self._known:
            self._known[id(live)] = live, self._unknown()  # for one that holds itself
            self._known[id(live)] = live, self._converted(live, depth)
        return self._known[id(live)][1]

    def is_opaque(self, live: Any) -> bool:
        """Whether it would be unknown, or hold a model that no edit could then reach."""
        value = self.value(live)
        parts = value.attributes.values() if type(value) is Instance else ()
        return isinstance(value, Unknown) or any(isinstance(part, nn.Module) for part in parts)

    def _unknown(self) -> Any:
        return self._run.harmless("it is an object of the running program")

    def _converted(self, live: Any, depth: int) -> Any:
        run, kind = self._run, type(live)
        if issubclass(kind, nn.Module):
            return self._module(live._modules.get("_orig_mod", live))  # what `torch.compile` has wrapped
        if issubclass(kind, Tensor):
            return self._tensor(live)
        if kind is torch.device:
            return run.device
        if kind.__module__ == "numpy" and kind.__name__ == "ndarray" and live.dtype.name in DTYPES:
            return Array(run.fakes.empty(live.shape, DTYPES[live.dtype.name]))
        if kind is types.ModuleType:
            return import_module(run, live.__name__, run.source)
        if issubclass(kind, type) or kind in (types.FunctionType, types.BuiltinFunctionType):
            return self._definition(live)
        return self._container(live, depth - 1) if depth else self._unknown()

    def _container(self, live: Any, depth: int) -> Any:
        run, kind = self._run, type(live)
        if kind in (list, tuple) and len(live) <= _MOST_ITEMS:
            items = [self.value(item, depth) for item in live]
            return run.heap.born(items) if kind is list else tuple(items)
        if kind in (dict, OrderedDict) and len(live) <= _MOST_ITEMS and all(type(key) in (str, int) for key in live):
            return run.heap.born({key: self.value(item, depth) for key, item in live.items()})
        cls = self._class(kind)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            fields = {name: self.value(item, depth) for name, item in zip(kind._fields, live, strict=True)}
            return Instance(run, cls, fields) if cls and cls.is_record else _named_tuple(kind.__name__, fields)
        if (cls is None and kind not in _NAMESPACES) or (cls and cls.library_bases) or not hasattr(live, "__dict__"):
            return self._unknown()
        return Instance(run, cls, {name: self.value(item, depth) for name, item in vars(live).items()})

    def _tensor(self, live: Tensor) -> Any:
        if is_lazy(live) or live.is_nested or live.layout is not torch.strided:
            return self._unknown()
        if isinstance(live, nn.Parameter) or live.shape[:1] != (self._batch,):
            return self._run.fakes.weight_like(live)
        return self._run.fakes.empty((len(live) + 1, *live.shape[1:]), live.dtype)

    def _definition(self, live: Any) -> Any:
        if isinstance(live, type) and (cls := self._class(live)):
            return cls
        if isinstance(live, types.FunctionType) and (found := self.node_of(written_function(live).__code__)):
            node, scope = found
            return self._run.define(node, self.enclosed(scope, _closed_over(live)))
        home, name = getattr(live, "__module__", None) or "", live.__name__
        for public in (torch, nn, nn.functional):
            if vars(public).get(name) is live:
                home = public.__name__
        return self._run.external(f"{home}.{name}")

    def enclosed(self, scope: Scope, variables: dict[str, Any]) -> Scope:
        values = {name: self.value(live) for name, live in variables.items() if name != "__class__"}
        return Scope(scope.source, scope, Variables(values)) if values else scope

    def node_of(self, code: types.CodeType) -> tuple[FunctionNode, Scope] | None:
        """The user's function in this version of its file, and that file's scope."""
        path = code.co_filename
        source = self._run.project.source_if_readable(path) if owner_of(path) is Owner.USER else None
        line = self._version.moved(Place(path, code.co_firstlineno)).line
        node = _functions_by_line(source.tree).get(line) if source else None
        return (node, self._run.scope_of(source)) if source and node else None

    def _class(self, live: type) -> Class | None:
        methods = [written_function(member) for member in vars(live).values() if inspect.isfunction(member)]
        for method in methods:
            if (found := self.node_of(method.__code__)) and (node := _owners(found[1].source.tree).get(found[0])):
                return self._defined(node, found[1], _closed_over(*methods))
        path = getattr(sys.modules.get(live.__module__), "__file__", None)
        source = self._run.project.source_if_readable(path) if path and owner_of(path) is Owner.USER else None
        definition = source.definition(live.__name__) if source else None
        if source is None or not isinstance(definition, ast.ClassDef):
            return None
        return self._defined(definition, self._run.scope_of(source), {})

    def _defined(self, node: ast.ClassDef, scope: Scope, variables: dict[str, Any]) -> Class:
        if id(node) not in self._known:
            self._known[id(node)] = node, None
            self._known[id(node)] = node, self._run.define(node, self.enclosed(scope, variables))
        cls: Class = self._known[id(node)][1]
        return cls

    def _module(self, live: nn.Module) -> Any:
        if any(map(is_lazy, (*live.parameters(recurse=False), *live.buffers(recurse=False)))):
            return self._unknown()
        root = self._root
        if root is None:
            self._root = live
        try:
            cls = next(filter(None, map(self._class, type(live).__mro__[:-2])), None)
            twin = self._interpreted(live, cls) if cls else self._rebuilt(live)
            twin = self._copied(live) if twin is None else twin
        finally:
            self._root = root
        self._run.modes[id(twin)] = live.training
        self._run.layers_met.append(twin)
        return twin

    def _interpreted(self, live: nn.Module, cls: Class) -> Any:
        twin = self._run.blank_instance(cls)
        if torch_class(live) is not nn.Module:  # its base has settings and weights of its own
            vars(twin).update(vars(self._copied(live)))
        *tables, own = tables_of(live)
        parts = {name: part for table in (own, *tables) for name, part in table.items() if name not in _TORCHS_OWN}
        for name, part in parts.items():
            if name not in vars(twin) and not any(name in table for table in tables_of(twin)):
                self._run.set_attribute(twin, name, self.value(part))
        return twin

    def _copied(self, live: nn.Module) -> nn.Module:
        """torch's or a library's module, without the hooks, which are the user's code."""
        twin = self._run.heap.born(building.copy_layer(live, self.value))
        _, parameters, buffers, own = tables_of(twin)
        own.update({name: OrderedDict() for name in _TORCHS_OWN if "hook" in name and isinstance(own.get(name), dict)})
        own.pop("_compiled_call_impl", None)
        for table in (parameters, buffers, own):
            table.update({name: self._run.fakes.weight_like(t) for name, t in table.items() if isinstance(t, Tensor)})
        copied: nn.Module = twin
        return copied

    def _rebuilt(self, live: nn.Module) -> Any:
        """The layer as the edited line would build it, if that line is its own."""
        kind = type(live).__name__
        changes = [change for change in self._version.in_place if _callee(change.at) == kind]
        if not changes:
            return None
        site = built_site(Layer(live, live if self._root is None else self._root), changes[0].at)
        values = {change.name: change.value for change in changes if site and change.at.place() == site.place()}
        if not values:
            return None
        cls = torch_class(live)
        settings = {name: setting(live, name, default) for name, default in parameters_of(cls).items()}
        return building.build(self._run, cls, [], settings | values)


def _named_tuple(name: str, fields: dict[str, Any]) -> Any:
    """Of a new class, which has none of the user's methods."""
    return namedtuple(name, list(fields), rename=True)(*fields.values())


def _callee(site: Site) -> str:
    return last_name(getattr(site.node(), "func", None))


def _closed_over(*functions: types.FunctionType) -> dict[str, Any]:
    found = {}
    for function in functions:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it is still empty
                found[name] = cell.cell_contents
    return found


@functools.lru_cache(maxsize=16)
def _functions_by_line(tree: ast.Module) -> dict[int, FunctionNode]:
    return {first_line(node): node for node in ast.walk(tree) if isinstance(node, FunctionNode)}


@functools.lru_cache(maxsize=16)
def _owners(tree: ast.Module) -> dict[ast.AST, ast.ClassDef]:
    return {member: node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for member in node.body}
