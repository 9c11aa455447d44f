"""Finds the dim strings and signatures in a file that can't be read."""

import ast
from collections.abc import Iterator

from ..contracts.plan import Options, make_plan
from ..dims.notation import parse_dims
from ..dims.signature import parse_signature
from ..findings.errors import ContractError
from ..findings.finding import Finding, Place, finding_at
from .declared import written_parameters
from .entries import Run
from .hints import category
from .values import Function

# For each of our functions: which argument is text in the notation, and how it is read.
_READERS = {
    "shapecontracts.shape": (0, parse_dims),
    "shapecontracts.expect": (1, parse_dims),
    "shapecontracts.contract": (0, parse_signature),
    "shapecontracts.attach": (1, parse_signature),
}


def _finding(run: Run, node: ast.AST, error: ContractError) -> Finding:
    headline, *details = str(error).splitlines()
    place = Place(run.source.path, getattr(node, "lineno", 0))
    return finding_at(place, "malformed-dims", headline, details=[line.removeprefix("    ") for line in details])


def malformed_strings(run: Run) -> Iterator[Finding]:
    scope = run.scope_of(run.source)
    for node in ast.walk(run.source.tree):
        head = node.value if isinstance(node, ast.Subscript) else node.func if isinstance(node, ast.Call) else None
        parts = (
            getattr(getattr(node, "slice", None), "elts", [])
            if isinstance(node, ast.Subscript)
            else getattr(node, "args", [])
        )
        if head is None or not all(isinstance(inner, ast.Name | ast.Attribute | ast.Load) for inner in ast.walk(head)):
            continue
        written = dict(enumerate(parts)) | {k.arg: k.value for k in getattr(node, "keywords", ()) if k.arg == "dims"}
        texts = {
            key: part for key, part in written.items() if isinstance(part, ast.Constant) and isinstance(part.value, str)
        }
        if not texts:
            continue
        run.steps = 0
        value = run.aside(ast.Name(head.id) if isinstance(head, ast.Name) else head, scope)
        name = getattr(value, "name", "")
        key, read = (
            ("dims", parse_signature)
            if name.startswith("shapecontracts.nn.")
            else _READERS.get(name, (None, parse_dims))
        )
        # jaxtyping on its own takes JAX's "?" and any code in braces.
        if category(value) and 1 in texts and not set("?{") & set(str(texts[1].value)):
            key = 1
        try:
            if key in texts:
                read(str(texts[key].value))
        except ContractError as error:
            yield _finding(run, texts[key], error)


def malformed_contract(run: Run, function: Function) -> Iterator[Finding]:
    """What `@contract` would refuse although each string can be read: a label or a name that nothing matches."""
    try:
        signature = parse_signature(function.signature) if function.signature else None
    except ContractError:
        return
    parameters = {name: entry[0] for name, entry in written_parameters(function.node.args).items()}
    hints = run.hints_of(function)
    sees_all = "expect" not in ast.dump(function.node) and all(
        hint.text != "Any" or name not in parameters for name, hint in hints.items() if name not in ("self", "cls")
    )
    try:
        make_plan(
            function.title, parameters, hints, Options(signature, function.sizes), names_may_come_later=not sees_all
        )
    except ContractError as error:
        yield _finding(run, function.node, error)
