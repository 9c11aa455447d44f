"""The edits that give one function its hints, and what they leave out."""

import ast
from typing import NamedTuple

from ...edits.document import Document
from ...edits.signatures import end_of_parameters
from ...findings.finding import Edit
from ...findings.source import Function, own_nodes
from ..declared import annotations_of, defaults_of, dims_in, parameters_of
from ..inferring.forms import Form
from ..inferring.functions import Inferred
from ..rows import NONE, RESULT
from .hints import Unwritable, hint_for
from .refining import Refiner, mentions_tensor


class Omission(NamedTuple):
    what: str
    why: str


class Signature:
    def __init__(self, document: Document, function: Inferred) -> None:
        self.edits: list[Edit] = []
        self.omissions: list[Omission] = []
        self.hinted: list[str] = []
        self.has_shapes = False  # once it is edited
        self._document, self._function, self._definition = document, function, function.definition
        self._refiner = Refiner(document, function.axes, function.namespace)
        for name, annotation in annotations_of(self._definition).items():
            try:
                self._add(name, annotation, function.forms[name])
            except Unwritable as reason:
                self.omissions.append(Omission("the result" if name == RESULT else name, str(reason)))

    def _add(self, name: str, annotation: ast.expr | None, form: Form) -> None:
        if dims_in(annotation, self._function.namespace):
            self.has_shapes = True
            return
        if not any(form.leaves()):
            self._explain_absence(name, annotation, form)
            return
        if name == getattr(self._definition.args.kwarg, "arg", None):
            raise Unwritable("its keywords may be of any kind")
        if annotation is not None and not mentions_tensor(annotation, self._function.namespace):
            raise Unwritable(f"it is declared as {ast.unparse(annotation)}")
        edits = self._for_result(annotation, form) if name == RESULT else self._for_parameter(name, annotation, form)
        self.edits += edits
        self.hinted += [name] if edits else []
        self.has_shapes |= bool(edits)

    def _explain_absence(self, name: str, annotation: ast.expr | None, form: Form) -> None:
        record = next((other for other in form.others if other.has_tensor_fields), None)
        if record and annotation is None and name != "self":
            raise Unwritable(f"its tensors are fields of {record.kind}")
        may_be_tensor = annotation is None or mentions_tensor(annotation, self._function.namespace)
        if name != RESULT and may_be_tensor and form.others == [NONE] and not form.containers:
            raise Unwritable("it was None in every call")

    def _for_parameter(self, name: str, annotation: ast.expr | None, form: Form) -> list[Edit]:
        document, default = self._document, defaults_of(self._definition).get(name)
        parameter = next(parameter for parameter in parameters_of(self._definition) if parameter.arg == name)
        if parameter is self._definition.args.vararg:
            form = form.containers[0].parts[0]
        defaults_to_none = default is not None and ast.unparse(default) == NONE.kind
        if annotation is not None:
            return self._refiner.edits(annotation, form, defaults_to_none)
        if isinstance(default, ast.Constant):  # a call that leaves it out has yet to be seen
            kind = NONE if defaults_to_none else NONE._replace(kind=type(default.value).__name__)
            form = Form(form.tensors, form.containers, [*form.others, kind])
        return annotating_parameter(document, parameter, default, hint_for(form, self._function.axes))

    def _for_result(self, annotation: ast.expr | None, form: Form) -> list[Edit]:
        document, axes = self._document, self._function.axes
        yields = [node for node in own_nodes(self._definition) if isinstance(node, ast.Yield | ast.YieldFrom)]
        if unreached := self._unreached(yields):
            raise Unwritable(f"line {unreached.lineno} never ran")
        if yields and not self._only_yields(yields):
            raise Unwritable("it is a generator that does more than yield")
        if annotation is None:
            hint = hint_for(form, axes)
            return [annotating_result(document, self._definition, _iterator_of(hint) if yields else hint)]
        if yields:
            if not isinstance(annotation, ast.Subscript):
                raise Unwritable(f"it is declared as {ast.unparse(annotation)}")
            annotation = getattr(annotation.slice, "elts", [annotation.slice])[0]
        return self._refiner.edits(annotation, form)

    def _unreached(self, yields: list[ast.Yield | ast.YieldFrom]) -> ast.Return | ast.Yield | ast.YieldFrom | None:
        """An exit that no call took may give anything."""
        lines = {row.line for row in self._function.rows}
        returns = [node for node in own_nodes(self._definition) if isinstance(node, ast.Return)]
        exits: list[ast.Return | ast.Yield | ast.YieldFrom] = [*(yields or returns)]
        return next((node for node in exits if lines.isdisjoint(self._lines_of(node))), None)

    def _lines_of(self, node: ast.stmt | ast.expr) -> set[int]:
        """Python leaves through the `with` and `finally` blocks around a return."""
        lines = set(range(node.lineno, self._document.end(node)[0] + 1))
        for outer in self._document.ancestors(node):
            if outer is self._definition:
                break
            if isinstance(outer, ast.With | ast.AsyncWith):
                lines.update(range(outer.lineno, outer.body[0].lineno))
            elif isinstance(outer, ast.Try) and outer.finalbody:
                lines.update(range(outer.finalbody[0].lineno, self._document.end(outer)[0] + 1))
        return lines

    def _only_yields(self, yields: list[ast.Yield | ast.YieldFrom]) -> bool:
        returns_a_value = any(isinstance(node, ast.Return) and node.value for node in own_nodes(self._definition))
        are_statements = all(isinstance(self._document.parent(node), ast.Expr) for node in yields)
        return are_statements and not returns_a_value and isinstance(self._definition, ast.FunctionDef)


def annotating_parameter(document: Document, parameter: ast.arg, default: ast.expr | None, hint: str) -> list[Edit]:
    end = document.end(parameter)
    edits = [document.inserting(end, f": {hint}")]
    if default is not None and document.between(end, document.start(default)) == "=":  # PEP 8 wants spaces now
        edits += [document.inserting(end, " "), document.inserting(document.start(default), " ")]
    return edits


def annotating_result(document: Document, definition: Function, hint: str) -> Edit:
    return document.inserting(end_of_parameters(document, definition), f" -> {hint}")


def _iterator_of(hint: str) -> str:
    return f"${{collections.abc:Iterator}}[{hint}]"
