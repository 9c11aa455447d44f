"""Finds the dim strings and signatures in a file that can't be read."""

import ast
from collections.abc import Callable, Iterator

from ..contracts.plan import Options, make_plan
from ..dims.notation import parse_dims
from ..dims.signature import parse_signature
from ..findings.errors import ContractError
from ..findings.finding import Finding, Place, finding_at
from ..findings.sites import Site
from .declared import written_parameters
from .hints import category, hints_of
from .run import Run
from .values.base import dotted_of
from .values.functions import Function

Texts = dict[object, ast.Constant]

# For each of our functions: which argument is text in the notation, and how it is read.
_READERS = {
    "shapecontracts.shape": (0, parse_dims),
    "shapecontracts.expect": (1, parse_dims),
    "shapecontracts.contract": (0, parse_signature),
    "shapecontracts.attach": (1, parse_signature),
}


def _finding(run: Run, node: ast.expr | ast.stmt, error: ContractError) -> Finding:
    headline, *details = str(error).splitlines()
    place = Site(run.source.path, node).span() if isinstance(node, ast.expr) else Place(run.source.path, node.lineno)
    return finding_at(place, "malformed-dims", headline, details=[line.removeprefix("    ") for line in details])


def malformed_strings(run: Run) -> Iterator[Finding]:
    for node in ast.walk(run.source.tree):
        if not isinstance(node, ast.Subscript | ast.Call):
            continue
        head, texts = node.func if isinstance(node, ast.Call) else node.value, _texts_in(node)
        if not texts or not _is_defined_name(run, head):
            continue
        run.outcome.steps = 0
        key, read = _reader_of(run.aside(head, run.scope_of(run.source)), texts)
        try:
            if key in texts:
                read(str(texts[key].value))
        except ContractError as error:
            yield _finding(run, texts[key], error)


def _texts_in(node: ast.Subscript | ast.Call) -> Texts:
    """The literal strings among its arguments, by position or keyword."""
    parts: dict[object, ast.expr]
    if isinstance(node, ast.Call):
        parts = dict(enumerate(node.args))
        parts |= {keyword.arg: keyword.value for keyword in node.keywords if keyword.arg == "dims"}
    else:
        parts = dict(enumerate(getattr(node.slice, "elts", [])))
    return {key: part for key, part in parts.items() if isinstance(part, ast.Constant) and isinstance(part.value, str)}


def _is_defined_name(run: Run, node: ast.expr) -> bool:
    """A dotted name that starts from no variable, so that looking it up follows no code."""
    while isinstance(node, ast.Attribute):
        node = node.value
    if not isinstance(node, ast.Name):
        return False
    return node.id not in run.source.bindings() or run.source.definition(node.id) is not None


def _reader_of(head: object, texts: Texts) -> tuple[object, Callable[[str], object]]:
    name = dotted_of(head)
    if name.startswith("shapecontracts.nn."):
        return "dims", parse_signature
    # jaxtyping on its own takes JAX's "?" and any code in braces.
    if category(head) and 1 in texts and not set("?{") & set(str(texts[1].value)):
        return 1, parse_dims
    return _READERS.get(name, (None, parse_dims))


def malformed_contract(run: Run, function: Function) -> Iterator[Finding]:
    """What `@contract` would refuse although each string can be read: a label or a name that nothing matches."""
    try:
        signature = parse_signature(function.signature) if function.signature else None
    except ContractError:
        return
    parameters = written_parameters(function.node.args)
    hints = hints_of(run, function)
    sees_all = "expect" not in ast.dump(function.node) and all(
        hint.text != "Any" or name not in parameters for name, hint in hints.items() if name not in ("self", "cls")
    )
    options = Options(signature, function.sizes)
    try:
        make_plan(function.name, parameters, hints, options, names_may_come_later=not sees_all)
    except ContractError as error:
        yield _finding(run, function.node, error)
