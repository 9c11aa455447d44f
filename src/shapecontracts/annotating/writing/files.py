"""The new content of one file."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ...edits.content import NotApplicable, edited
from ...edits.document import Document
from ...findings.faults import guard
from ...findings.finding import Edit, Place
from ...findings.source import as_started
from ..inferring.functions import Inferred
from ..outcome import Outcome, Remark
from .contracts import contract_edit, has_contract
from .hints import Unwritable, spelled
from .imports import Imports
from .signatures import Signature


def written(
    document: Document, functions: Sequence[Inferred], importers: Sequence[Mapping[str, Any]], adds_contracts: bool
) -> Outcome:
    """`importers` are the globals of the files that may get its names."""
    outcome, edits = Outcome(), list[Edit]()
    for function in functions:
        with guard(function.place, function.id.name, outcome.faults.append):
            edits += _edits_for(document, function, adds_contracts, outcome)
    if not edits:
        return outcome
    imports = Imports(document, [functions[0].namespace, *importers], min(edit.line for edit in edits))
    edits = [dataclasses.replace(edit, text=spelled(edit.text, imports.member)) for edit in edits]
    try:
        outcome.contents[document.path] = edited(as_started[document.path], [*imports.edits(), *edits])
    except NotApplicable as reason:
        return Outcome(remarks=[Remark(Place(document.path, 1), f"no hints, as {reason}")])
    return outcome


def _edits_for(document: Document, function: Inferred, adds_contracts: bool, outcome: Outcome) -> list[Edit]:
    def remark(message: str) -> None:
        outcome.remarks.append(Remark(function.place, f"{function.id.name}: {message}"))

    signature = Signature(document, function)
    edits = list(signature.edits)
    for what, why in signature.omissions:
        remark(f"no hint for {what}, as {why}")
    if edits:
        outcome.hints += len(signature.hinted)
        outcome.functions += 1
    if edits and function.why_untried:
        remark(f"not tried at other sizes, as {function.why_untried}; its hints go by its calls alone")
    if adds_contracts and signature.has_shapes and not has_contract(document, function.definition):
        try:
            edits.append(contract_edit(document, function))
            outcome.contracts += 1
        except Unwritable as reason:
            remark(f"no contract, as {reason}")
    return edits
