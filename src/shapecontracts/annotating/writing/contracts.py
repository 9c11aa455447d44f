"""Adds `@contract`, where it would let the program's own calls pass."""

import ast

from ...contracts.hints import fits_plain_hint
from ...edits.document import Document
from ...findings.finding import Edit
from ...findings.source import Function
from ..declared import annotations_of, dims_in
from ..inferring.functions import Inferred
from ..reading import decorator_names
from ..rows import RESULT
from .hints import Unwritable
from .refining import mentions_tensor


def has_contract(document: Document, definition: Function) -> bool:
    around = (node for node in (definition, *document.ancestors(definition)) if isinstance(node, ast.ClassDef))
    return any("contract" in decorator_names(node) for node in (definition, *around))


def contract_edit(document: Document, function: Inferred) -> Edit:
    """Innermost, so that it also goes with `staticmethod` and `property`."""
    definition = function.definition
    if function.history.has_caught_errors:
        raise Unwritable("the program catches its errors, and a contract would raise others")
    for name, annotation in annotations_of(definition).items():
        if (
            annotation
            and not mentions_tensor(annotation, function.namespace)
            and not dims_in(annotation, function.namespace)
        ):
            _check_plain_hint(name, annotation, function)
    line, indent = definition.lineno, document.indent(definition)
    return document.inserting((line, 0), f"{indent}@${{shapecontracts:contract}}\n")


def _check_plain_hint(name: str, annotation: ast.expr, function: Inferred) -> None:
    """A contract enforces the hints that have no shape too, and nothing has held the code to them so far."""
    starred = (function.definition.args.vararg, function.definition.args.kwarg)
    if name in (parameter.arg for parameter in starred if parameter):
        return
    text = ast.unparse(annotation)
    for sample in function.history.samples:
        value = sample.example_of(name)
        is_default_none = value is None and name != RESULT
        if not is_default_none and not fits_plain_hint(
            value, text, {**function.namespace, **sample.call.free_variables}
        ):
            raise Unwritable(f"{name} is declared as {text}, but is {type(value).__name__}")
