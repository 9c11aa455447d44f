"""Puts contracts on modules as they are imported. Importing this file doesn't import torch."""

import ast
import builtins
import sys
from collections.abc import Callable, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, Self

from ..findings.errors import ContractError, warn
from ..findings.finding import finding_at
from ..findings.frames import user_place

_DECORATOR = "__shapecontracts__"
_NEVER_SHAPES = frozenset(
    {*dir(builtins), *"Any Optional Union List Dict Tuple Sequence Callable Tensor torch nn Module".split()}
)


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


def _may_hold_a_shape(annotation: ast.expr | None) -> bool:
    """A cheap first sieve. Any unknown name may be an alias of a shape, or a class with shaped fields."""
    for node in ast.walk(annotation) if annotation else ():
        word = node.value if isinstance(node, ast.Constant) else getattr(node, "id", getattr(node, "attr", None))
        if isinstance(word, str) and word not in _NEVER_SHAPES:
            return True
    return False


def _has_own_contract(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> bool:
    called = (getattr(decorator, "func", decorator) for decorator in node.decorator_list)
    return any(getattr(name, "attr", getattr(name, "id", None)) == "contract" for name in called)


class _Decorating(ast.NodeVisitor):
    def __init__(self) -> None:
        self.has_decorated = False

    def _decorator(self, line: int) -> ast.expr:
        self.has_decorated = True
        return ast.Name(_DECORATOR, ast.Load(), lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        hints = [node.returns, *(arg.annotation for arg in ast.walk(node.args) if isinstance(arg, ast.arg))]
        if any(map(_may_hold_a_shape, hints)) and not _has_own_contract(node):
            node.decorator_list.append(self._decorator(node.lineno))
        self.generic_visit(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        if _has_own_contract(node):
            return
        if any(isinstance(line, ast.AnnAssign) and _may_hold_a_shape(line.annotation) for line in node.body):
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            node.decorator_list.insert(0, self._decorator(first))  # outermost, to see what @dataclass makes
        self.generic_visit(node)


def instrumented(source: bytes, path: str, shapes_only: bool) -> CodeType:
    """A module's code, with a decorator on each definition that may have a shape hint. Its lines stay in place."""
    tree = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, ast.Module)
    (visitor := _Decorating()).visit(tree)
    if visitor.has_decorated:
        enforce = enforce_shapes if shapes_only else enforce_hints
        futures = [line for line in tree.body if isinstance(line, ast.ImportFrom) and line.module == "__future__"]
        position = len(futures) + (ast.get_docstring(tree) is not None)
        tree.body[position:position] = ast.parse(f"from {__name__} import {enforce.__name__} as {_DECORATOR}").body
        ast.increment_lineno(tree.body[position], tree.body[position + 1].lineno - 1)
    return compile(tree, path, "exec", dont_inherit=True)


class _Loader(SourceFileLoader):
    shapes_only = False

    def get_code(self, fullname: str) -> CodeType:
        """Neither reads nor writes bytecode, so a normal run never picks ours up."""
        return instrumented(self.get_data(self.path), self.path, self.shapes_only)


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
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and self._covers(name, spec.origin):
            spec.loader = loader = _Loader(name, spec.origin)
            loader.shapes_only = self._shapes_only
            return spec
        return None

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

    A malformed hint there is a warning, so the import goes on. The result has `uninstall()`, and works in a `with`.
    """
    return hook_packages(packages, shapes_only=False)
