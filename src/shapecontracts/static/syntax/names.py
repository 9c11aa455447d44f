"""Looks names up: in scopes, and across the user's modules, whose names are worked out when first asked for."""

import ast
import builtins
import contextlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..frames import Frame, Scope, Stop
from ..heap import MISSING
from ..libraries import registry
from ..sizes.size import named
from ..source import DEFINITIONS, IMPORTS, Source, attributes_used, bound_name, stored_names
from ..values.modules import External, Module
from ..values.unknown import Unknown
from . import detours

if TYPE_CHECKING:
    from ..run import Run

_STARRED_LIBRARIES = ("jaxtyping", "typing", "math", "torch")
_MOST_STARS = 40  # with more, looking for one name would mean reading a whole library


def lookup(run: "Run", name: str, scope: Scope) -> Any:
    own = scope
    while scope.parent is not None and name not in scope.names:
        scope = scope.parent
    if scope is not own or scope.parent is None:
        run.reads.add((id(scope.names), name))
    value = scope.names.get(name, MISSING)
    if value is MISSING:
        value = _global(run, scope, name)
    if value is MISSING:
        value = _starred(run, scope, name)
    if scope.parent is None:
        for aide in run.aides:
            value = aide.looked_up(run, scope, name, value)
    if value is not MISSING:
        return run.current(value)
    if name == "__name__":
        return "__main__" if scope.is_script else scope.source.name
    if name in vars(builtins) and name[:2] != "__":
        return External(f"builtins.{name}").value(run)
    return run.unknown(f"`{name}` is defined out of our sight")


def store(run: "Run", name: str, value: Any) -> None:
    scope = run.frame.scope
    if name in scope.outer_names:
        while scope.parent is not None and (name in scope.outer_names or name not in scope.names):
            scope = scope.parent
    for aide in run.aides:
        value = aide.stored(run, name, value)
    if isinstance(value, Unknown) and not value.label:
        value.label = name
    run.heap.set(scope.names, name, named(value, name))


def at_import(run: "Run", scope: Scope, action: Callable[[], Any]) -> Any:
    """Work out now what has really happened when the module was imported. Its failures are that module's concern."""
    if not run.may_go_deeper:
        return run.unknown("definitions are nested too deeply")
    with run.heap.for_good(), run.within(Frame(scope, scope.source, is_aside=True), doubt=True):
        reads, run.reads = run.reads, set()
        try:
            return action()
        except Stop:
            return run.unknown("its definition raises")
        finally:
            run.reads = reads


def _global(run: "Run", scope: Scope, name: str) -> Any:
    source = scope.source
    if name in scope.started or name not in source.bindings():  # the first ends a cycle of imports
        return MISSING
    definition = source.definition(name)
    if scope.is_cell or (definition is None and scope.is_script):
        return MISSING
    scope.started.add(name)
    if isinstance(definition, IMPORTS):
        scope.names[name] = at_import(run, scope, lambda: imported(run, definition, name)[name])
    elif isinstance(definition, DEFINITIONS):
        scope.names[name] = run.define(definition, scope)
    elif source.may_change(name):
        scope.names[name] = _changed(run, name)
    else:
        with detours.costed(run, source, name) as is_worth_it:
            if is_worth_it:
                at_import(run, scope, lambda: _follow_statements_behind(run, scope, name))
            else:
                scope.names[name] = run.unknown(f"`{name}` takes too long to work out", tag=name)
    return scope.names.get(name, MISSING)


def _follow_statements_behind(run: "Run", scope: Scope, name: str) -> None:
    source = scope.source
    for statement in source.statements_behind(name):
        if statement in scope.started:
            continue
        scope.started.add(statement)
        if not isinstance(statement, DEFINITIONS) and "backward" in attributes_used(statement):  # too costly for that
            scope.names |= {stored: run.unknown("it is set while training") for stored in stored_names(statement)}
            continue
        with contextlib.suppress(Stop):
            run.execute([statement])
    for changed in list(scope.names):
        if source.definition(changed) is None and source.may_change(changed):
            scope.names[changed] = _changed(run, changed)


def _changed(run: "Run", name: str) -> Any:
    return run.unknown(f"`{name}` is changed by a function or by the main block", tag=name)


def _starred(run: "Run", scope: Scope, name: str) -> Any:
    """What a `from module import *` brings."""
    stars = scope.source.bindings().get("*", [])
    if not 0 < len(stars) <= _MOST_STARS or name.startswith("__") or ("*", name) in scope.started:
        return MISSING
    scope.started.add(("*", name))
    for star in reversed(stars):
        assert isinstance(star, ast.ImportFrom)
        module = _module_of(run, star, scope.source, mentioning=name)
        found = MISSING
        if isinstance(module, Module):
            found = module_member(run, module, name, or_submodule=False)
        elif module is not None and _exports(module.dotted, name):
            found = module.attribute(run, name)
        if found is not MISSING:
            scope.names[name] = found
            return found
    return MISSING


def _exports(library: str, name: str) -> bool:
    if library.partition(".")[0] in _STARRED_LIBRARIES:
        return hasattr(sys.modules.get(library), name)
    return registry.is_followed(f"{library}.{name}")


def module_member(run: "Run", module: Module, name: str, or_submodule: bool = True) -> Any:
    """A sub-module comes before the star imports, each of which may mean reading many files."""
    scope = run.scope_of(module.source) if module.source else None
    if scope is not None:
        run.reads.add((id(scope.names), name))
        found = scope.names[name] if name in scope.names else _global(run, scope, name)
        if found is not MISSING:
            return found
    inner = run.project.within(module.folder, name) if module.folder and or_submodule else None
    if inner is not None:
        starred = _starred_twin(run, scope, name) if scope else MISSING
        return Module(inner.source, inner.folder, f"{module.name}.{name}") if starred is MISSING else starred
    return MISSING if scope is None else _starred(run, scope, name)


def _starred_twin(run: "Run", scope: Scope, name: str) -> Any:
    """`from .resnet import *` hides the sub-module behind a function of its own name."""
    for star in scope.source.bindings().get("*", []):
        if isinstance(star, ast.ImportFrom) and star.level == 1 and star.module == name:
            module = _module_of(run, star, scope.source)
            return module_member(run, module, name, or_submodule=False) if isinstance(module, Module) else MISSING
    return MISSING


def imported(run: "Run", node: ast.Import | ast.ImportFrom, only: str | None = None) -> dict[str, Any]:
    source, values = run.frame.source, {}
    for alias in node.names:
        name = bound_name(alias)
        if name == "*" or only not in (None, name):
            continue
        if isinstance(node, ast.Import):
            values[name] = import_module(run, alias.name if alias.asname else name, source)
        else:
            values[name] = run.attribute(_module_of(run, node, source), alias.name)
    return values


def may_be_missing(run: "Run", node: ast.AST) -> bool:
    """Whether it imports a package that is neither the user's, nor Python's, nor a library that we know."""
    if isinstance(node, ast.Import):
        modules = [import_module(run, alias.name, run.frame.source) for alias in node.names]
    elif isinstance(node, ast.ImportFrom) and not node.level:
        modules = [import_module(run, node.module or "", run.frame.source)]
    else:
        return False
    packages = {module.dotted.partition(".")[0] for module in modules if isinstance(module, External)}
    return not all(map(registry.is_known, packages - sys.stdlib_module_names))


def import_module(run: "Run", name: str, importer: Source) -> Module | External:
    found = run.project.absolute(name, importer, run.source)
    return External(name) if found is None else Module(found.source, found.folder, name)


def _module_of(run: "Run", node: ast.ImportFrom, importer: Source, mentioning: str = "") -> Module | External | None:
    """None if the module can't be the home of the name `mentioning`."""
    name = node.module or ""
    found = run.project.imported_from(node, importer, run.source)
    if found is None:
        return External(name or "<package>")
    return Module(found.source, found.folder, name) if not mentioning or found.may_export(mentioning) else None
