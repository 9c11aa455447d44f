"""Puts shapes into an annotation that has none, such as `Optional[Tensor]`, and leaves the rest of it as it is."""

import ast
import builtins
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ...edits.document import Document
from ...findings.finding import Edit
from ...findings.source import word_of
from ..inferring.axes import Axes
from ..inferring.forms import Container, Form
from ..rows import NONE
from .hints import TENSOR, Unwritable, hint_for, leaf_hint, values_hint

_SEQUENCES = {"Sequence", "Iterable", "Collection"}
_KINDS = {
    **dict.fromkeys(("tuple", "Tuple"), ("tuple",)),
    **dict.fromkeys(("list", "List", "MutableSequence"), ("list",)),
    **dict.fromkeys(("dict", "Dict", "Mapping", "MutableMapping", "OrderedDict"), ("dict",)),
    **dict.fromkeys(_SEQUENCES, ("tuple", "list")),
}
_TYPED_TENSORS = {f"{kind}Tensor" for kind in ("Float", "Double", "Half", "Long", "Int", "Bool", "Byte")}


def mentions_tensor(annotation: ast.expr, namespace: Mapping[str, Any]) -> bool:
    return "Tensor" in ast.unparse(annotation) or any(_is_tensor(node, namespace) for node in ast.walk(annotation))


class Refiner:
    def __init__(self, document: Document, axes: Axes, namespace: Mapping[str, Any]) -> None:
        self._document, self._axes, self._namespace = document, axes, namespace

    def edits(self, annotation: ast.expr, form: Form, defaults_to_none: bool = False) -> list[Edit]:
        """Raises if the annotation doesn't cover what the run showed, as it is enforced once it has a shape."""
        if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
            return self._quoted(annotation, form)
        others = (node for node in ast.walk(annotation) if isinstance(node, ast.Name) and "Tensor" not in node.id)
        if unknown := next((node.id for node in others if not self._is_defined(node) and node.id != "torch"), None):
            raise Unwritable(f"{unknown} is not defined when the program runs")
        arms = list(_arms_of(annotation))
        tensors = [arm for arm in arms if _is_tensor(arm, self._namespace)]
        edits = []
        if form.tensors:
            if len(tensors) != 1:
                raise self._misfit(annotation, "a tensor")
            edits += self._tensor(tensors[0], form)
        for container in form.containers:
            edits += self._container(annotation, arms, container)
        takes_none = defaults_to_none or any(ast.unparse(arm) == NONE.kind for arm in arms)
        takes_others = any(not mentions_tensor(arm, self._namespace) and ast.unparse(arm) != NONE.kind for arm in arms)
        uncovered = [other for other in form.others if not (takes_none if other == NONE else takes_others)]
        if edits and uncovered:
            raise self._misfit(annotation, uncovered[0].kind)
        return edits

    def _tensor(self, node: ast.expr, form: Form) -> list[Edit]:
        arms = (leaf_hint(leaf, self._axes, self._spelling(node)) for leaf in form.tensors)
        return [self._document.replacing(node, " | ".join(arms))]

    def _spelling(self, tensor: ast.expr) -> str:
        """As it is, unless that is only imported for type checkers, or a class that takes the CPU's tensors alone."""
        if not self._is_defined(tensor):
            return TENSOR
        if word_of(tensor) not in _TYPED_TENSORS:
            return self._document.text(tensor)
        return f"{self._document.text(tensor.value)}.Tensor" if isinstance(tensor, ast.Attribute) else TENSOR

    def _is_defined(self, node: ast.expr) -> bool:
        name = ast.unparse(node).partition(".")[0]
        return name in self._namespace or hasattr(builtins, name)

    def _container(self, annotation: ast.expr, arms: list[ast.expr], container: Container) -> list[Edit]:
        if not any(leaf for part in container.parts for leaf in part.leaves()):
            return []
        for arm in (arm for arm in arms if isinstance(arm, ast.Subscript)):
            if container.kind not in _KINDS.get(word_of(arm.value), ()):
                continue
            items = arm.slice.elts if isinstance(arm.slice, ast.Tuple) else [arm.slice]
            is_open = word_of(arm.value) not in ("tuple", "Tuple") or ast.unparse(items[-1]) == "..."
            if is_open:
                return self._all_items(items[container.kind == "dict"], container)
            if container.is_fixed and len(items) == len(container.parts):
                pairs = zip(items, container.parts, strict=True)
                return [
                    edit
                    for item, part in pairs
                    if mentions_tensor(item, self._namespace)
                    for edit in self.edits(item, part)
                ]
        raise self._misfit(annotation, f"a {container.kind}")

    def _all_items(self, item: ast.expr, container: Container) -> list[Edit]:
        if len(container.parts) == 1:
            return self.edits(item, container.parts[0])
        if not _is_tensor(item, self._namespace) or any(part.others or part.containers for part in container.parts):
            raise Unwritable(f"the items of its {container.kind} differ in more than their shapes")
        hint = values_hint(container, self._axes).replace(TENSOR, self._spelling(item))
        return [self._document.replacing(item, hint)]

    def _quoted(self, annotation: ast.Constant, form: Form) -> list[Edit]:
        if annotation.value not in ("Tensor", "torch.Tensor") or form.containers:
            raise Unwritable("its annotation is in quotes")
        return [self._document.replacing(annotation, hint_for(form, self._axes))]

    def _misfit(self, annotation: ast.expr, seen: str) -> Unwritable:
        return Unwritable(f"it is declared as {ast.unparse(annotation)}, but can be {seen}")


def _is_tensor(node: ast.AST, namespace: Mapping[str, Any]) -> bool:
    if isinstance(node, ast.Name) and namespace.get(node.id) is torch.Tensor:
        return True
    return isinstance(node, ast.Name | ast.Attribute) and word_of(node) in ("Tensor", *_TYPED_TENSORS)


def _arms_of(node: ast.expr) -> Iterator[ast.expr]:
    match node:
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            yield from (*_arms_of(left), *_arms_of(right))
        case ast.Subscript(value=value, slice=inner) if word_of(value) == "Optional":
            yield from (*_arms_of(inner), ast.Constant(None))
        case ast.Subscript(value=value, slice=inner) if word_of(value) == "Union":
            yield from (arm for part in getattr(inner, "elts", [inner]) for arm in _arms_of(part))
        case _:
            yield node
