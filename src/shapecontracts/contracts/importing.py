"""Puts contracts on modules as they are imported. Importing this file doesn't import torch."""

import ast
import sys
from collections.abc import Callable, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, Self

from ..findings.errors import ContractError, warn
from ..findings.finding import finding_at
from ..findings.frames import user_place
from ..findings.parsing import parse_module
from ..findings.source import after_docstring
from .claw import Transform, is_beartypes, transform_of
from .rewriting import ASSIGNED, DECORATOR, Rewriter


def enforce_hints(target: Any) -> Any:
    return _enforce(target, shapes_only=False)


def enforce_shapes(target: Any) -> Any:
    return _enforce(target, shapes_only=True)


def _enforce(target: Any, shapes_only: bool) -> Any:
    import torch

    if torch.compiler.is_dynamo_compiling():  # a function that is defined inside compiled code
        return target
    from .decorator import apply_on_import

    return apply_on_import(target, shapes_only)


def instrumented(source: bytes, path: str, shapes_only: bool, then: Transform | None = None) -> CodeType:
    """A module's code, with a check on each definition and assignment that may have a shape hint."""
    tree = parse_module(source, path)
    rewriter = Rewriter()
    rewriter.visit(tree)
    enforce = enforce_shapes if shapes_only else enforce_hints
    imports = {
        DECORATOR: f"from {__name__} import {enforce.__name__} as {DECORATOR}",
        ASSIGNED: f"from {__package__}.assignments import assigned as {ASSIGNED}",
    }
    futures = [line for line in tree.body if isinstance(line, ast.ImportFrom) and line.module == "__future__"]
    position = after_docstring(tree) + len(futures)
    for helper in sorted(rewriter.needs):
        statement = parse_module(imports[helper]).body[0]
        tree.body.insert(position, ast.increment_lineno(statement, tree.body[position].lineno - 1))
    return compile(then(tree) if then else tree, path, "exec", dont_inherit=True)


class _Loader(SourceFileLoader):
    shapes_only = False
    stands_in_for_beartypes = False

    def get_code(self, fullname: str) -> CodeType:
        """Neither reads nor writes bytecode, so a normal run never picks ours up."""
        then = transform_of(self.name) if self.stands_in_for_beartypes else None
        return instrumented(self.get_data(self.path), self.path, self.shapes_only, then)


class ImportHook(MetaPathFinder):
    """Stays in force until `uninstall()`, or the end of its `with` block. What it has imported stays checked."""

    def __init__(self, covers: Callable[[str, str | None], bool], shapes_only: bool) -> None:
        """`covers` is asked with a module's name, and then again with its path."""
        self._covers = covers
        self._shapes_only = shapes_only
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not self._covers(name, None):
            return None
        others = [finder for finder in sys.meta_path if not isinstance(finder, ImportHook)]
        specs = (finder.find_spec(name, path, target) for finder in others if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or not (type(spec.loader) is SourceFileLoader or is_beartypes(spec.loader)):
            return None
        if not spec.origin or not self._covers(name, spec.origin):
            return None
        loader = _Loader(name, spec.origin)
        loader.shapes_only, loader.stands_in_for_beartypes = self._shapes_only, is_beartypes(spec.loader)
        spec.loader = loader
        return spec

    def uninstall(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.uninstall()


def hook_packages(packages: Sequence[str], shapes_only: bool) -> ImportHook:
    if not packages:
        raise ContractError("name at least one package to check")
    for package in packages:
        if not isinstance(package, str) or not all(map(str.isidentifier, package.split("."))):
            raise ContractError(f"{package!r} is not the name of a package, such as 'mypackage' or 'mypackage.models'")
        if package.partition(".")[0] in ("shapecontracts", "torch", "jaxtyping", "beartype"):
            raise ContractError(f"{package} cannot be checked, as the checks are made with it")
    for package in packages:
        module = sys.modules.get(package)
        # A package may install the hook in its own __init__, for the modules that it goes on to import.
        is_loaded = module is not None and not getattr(module.__spec__, "_initializing", False)
        if is_loaded and not isinstance(getattr(module, "__loader__", None), _Loader):
            message = f"{package} was imported before the hook, so what it has loaded is not checked"
            warn(finding_at(user_place(), "unchecked", message, advice=f"install the hook before `import {package}`"))
    prefixes = tuple(f"{package}." for package in packages)
    return ImportHook(lambda name, _: f"{name}.".startswith(prefixes), shapes_only)


def install_import_hook(*packages: str) -> ImportHook:
    """Apply `contract` to every function with a shape hint in these packages, as they are imported.

    A malformed hint there is a warning, so the import goes on. So is a mismatch in an annotated assignment.
    The result has `uninstall()`, and works in a `with`.
    """
    return hook_packages(packages, shapes_only=False)
