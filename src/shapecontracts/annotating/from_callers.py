"""One function's hints, from what the static checker knows of its calls. Nothing is run."""

import ast
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

import torch

from ..edits.document import Document
from ..findings.cells import file_and_cell
from ..findings.finding import Edit, Span
from ..findings.source import Function, last_name, own_nodes, text_of, word_of
from ..rules.roles import BATCH
from ..static.shapes.known import ANY_AXES, UNKNOWN_AXIS, KnownAxis, TensorSpot
from .choosing import annotation_reader
from .declared import defaults_of, parameters_of
from .writing.hints import TENSOR, array_hint, spelled
from .writing.imports import Imports
from .writing.signatures import annotating_parameter, annotating_result

_COMPILERS = re.compile(r"(\bjit\.script|\bto_torchscript|\bsymbolic_trace)$")
_NAME = re.compile(r"[^\W\d]\w*")


def hints_for(
    document: Document, definition: Function, spots: Mapping[Span, TensorSpot], others: Sequence[ast.Module]
) -> list[Edit]:
    """`others` are the scripts that call into the file, or a notebook's other cells."""
    if _may_have_other_users(definition, [document.tree, *others]):
        return []
    is_a_cell = file_and_cell(document.path)[1] is not None
    taken = dict.fromkeys(name for tree in others for name in _own_names(tree)) if is_a_cell else {}
    imports = Imports(document, [{}, taken], definition.lineno)
    edits = _Writer(document, definition, spots).edits()
    edits = [dataclasses.replace(edit, text=spelled(edit.text, imports.member)) for edit in edits]
    return [*imports.edits(), *edits] if edits else []


def _may_have_other_users(definition: Function, trees: Sequence[ast.Module]) -> bool:
    """Code that refuses shape hints, or that is handed the function and calls it out of our sight."""
    if annotation_reader(definition):
        return True
    nodes = [node for tree in trees for node in ast.walk(tree)]
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    is_compiled = any(_COMPILERS.search(text_of(callee)) for callee in callees if last_name(callee))
    is_handed_over = any(last_name(node) == definition.name and node not in callees for node in nodes)
    return is_compiled or is_handed_over


def _own_names(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.ImportFrom(module=module, names=aliases) if module not in ("torch", "jaxtyping"):
                yield from (alias.asname or alias.name for alias in aliases)


class _Writer:
    def __init__(self, document: Document, definition: Function, spots: Mapping[Span, TensorSpot]) -> None:
        self._document, self._definition, self._spots = document, definition, spots
        self._bound: set[str] = set()  # jaxtyping works out a formula from the names before it
        self._earlier: list[KnownAxis] = []  # the axes of the parameters so far

    def edits(self) -> list[Edit]:
        document, definition = self._document, self._definition
        edits, defaults = [], defaults_of(definition)
        for parameter in parameters_of(definition):
            default, annotation = defaults.get(parameter.arg), parameter.annotation
            is_open = annotation is None or word_of(annotation) == "Tensor"
            spot = self._spot(parameter)
            hint = self._hint([spot], default, self._earlier) if is_open else None
            self._earlier += spot.shape.axes if spot and spot.shape else ()
            if hint and annotation:
                edits.append(document.replacing(annotation, hint.replace(TENSOR, document.text(annotation))))
            elif hint:
                edits += annotating_parameter(document, parameter, default, hint)
        hint = self._result() if definition.returns is None or word_of(definition.returns) == "Tensor" else None
        if hint and definition.returns:
            edits.append(document.replacing(definition.returns, hint))
        elif hint:
            edits.append(annotating_result(document, definition, hint))
        return edits

    def _spot(self, node: ast.arg | ast.expr) -> TensorSpot | None:
        line, column = self._document.start(node)
        end = (line, column + len(node.arg)) if isinstance(node, ast.arg) else self._document.end(node)
        return self._spots.get(Span(self._document.path, line, column, *end))

    def _result(self) -> str | None:
        """Only if every way out is known: one tensor, or a tuple of the same length."""
        nodes = list(own_nodes(self._definition))
        values = [node.value for node in nodes if isinstance(node, ast.Return)]
        is_a_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)
        if is_a_generator or not _always_returns(self._definition.body):
            return None
        tuples = [value.elts for value in values if isinstance(value, ast.Tuple)]
        if not tuples:
            return self._hint([self._spot(value) if value else None for value in values])
        if len(tuples) < len(values) or len(set(map(len, tuples))) > 1:
            return None
        hints = [self._hint(list(map(self._spot, column))) for column in zip(*tuples, strict=True)]
        return f"${{builtins:tuple}}[{', '.join(filter(None, hints))}]" if hints and all(hints) else None

    def _hint(
        self, spots: Sequence[TensorSpot | None], default: ast.expr | None = None, rivals: Sequence[KnownAxis] = ()
    ) -> str | None:
        known = [spot for spot in spots if spot and spot.shape and not spot.is_made_up and "other" not in spot.others]
        defaults_to_none = isinstance(default, ast.Constant) and default.value is None
        if not known or len(known) < len(spots) or (default is not None and not defaults_to_none):
            return None
        every = TensorSpot(tuple(shape for spot in known for shape in spot.shapes))
        assert every.shape is not None
        names = [shape.dtype for shape in every.shapes]
        dtypes = {getattr(torch, name) for name in names if name} if all(names) else set()
        is_optional = defaults_to_none or any(spot.others for spot in known)
        bound = set(self._bound)
        hint = array_hint(dtypes, [self._word(axis, rivals) for axis in every.shape.axes])
        if is_optional:  # its names may stay unbound
            self._bound = bound
        return f"{hint} | None" if is_optional else hint

    def _word(self, axis: KnownAxis, rivals: Sequence[KnownAxis]) -> str:
        """A name before a number, as the hint should outlast a change of the options."""
        if axis.word == ANY_AXES:
            return ANY_AXES
        roles = [name for name in axis.spare if name.isidentifier() and (name == BATCH or axis.size is None)]
        for name in (*axis.names, *roles):
            if name.isidentifier() and not name.startswith("_"):
                if name not in self._bound and any(rival.size == axis.size for rival in rivals):
                    return f"_{name}"  # the code may need the two to be equal, and two names would say otherwise
                self._bound.add(name)
                return name
        formulas = [text for text in (*axis.names, *axis.spare) if not text.isidentifier()]
        formula = next((text for text in formulas if self._bound.issuperset(_NAME.findall(text))), None)
        is_a_plain_number = axis.size is not None and not formulas
        return formula or (str(axis.size) if is_a_plain_number else UNKNOWN_AXIS)


def _always_returns(body: Sequence[ast.stmt]) -> bool:
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return _always_returns(last.body) and _always_returns(last.orelse)
    if isinstance(last, ast.With):
        return _always_returns(last.body)
    return isinstance(last, ast.Return | ast.Raise)
