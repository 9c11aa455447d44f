"""The record that `trace` returns, and how it prints."""

import html
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..dims.display import with_names
from ..findings.finding import Finding, columns
from ..rules.conversions import dtype_name
from .folding import folded
from .sizes.answer import ValidSizes

_HEADER = ("layer", "type", "input", "output", "dtype", "parameters")
_MOST_SHOWN = 3
_NO_MODEL = ValidSizes(note="no sizes were tried, as a saved trace has no model; read valid_sizes before saving it")


class TensorInfo(NamedTuple):
    shape: tuple[int, ...]
    names: tuple[str | None, ...]
    dtype: torch.dtype

    def __str__(self) -> str:
        return with_names(self.shape, self.names)


class Row(NamedTuple):
    """One call of a layer. The model's own call has the name ""."""

    name: str
    type: str
    depth: int
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]  # empty if the call didn't finish
    parameters: int  # including those of its sub-layers


@dataclass(frozen=True, repr=False)
class Trace:
    """A dry run's layers in the order of their calls, with what was found wrong.

    `nearest` holds the shapes closest to the sample's that work, if its size alone was at fault.
    The table folds repeats and ends at `depth`, while `rows` holds every call.
    """

    rows: tuple[Row, ...]
    findings: tuple[Finding, ...] = ()
    nearest: tuple[tuple[int, ...], ...] = ()
    depth: int | None = None

    @property
    def ok(self) -> bool:
        """Whether the run came to its end. There may still be warnings."""
        return not any(finding.severity == "error" for finding in self.findings)

    @property
    def valid_sizes(self) -> ValidSizes:
        """Which sizes of the inputs work. The first read runs the model, as it is then, at many other sizes."""
        state = vars(self)
        if search := state.get("_search"):
            state["_valid_sizes"] = search()
            state.pop("_search", None)  # and with it the model
        found: ValidSizes = state.get("_valid_sizes", _NO_MODEL)
        return found

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_search"}

    def _cells(self) -> list[tuple[str, ...]]:
        return [
            (
                "  " * row.depth + (name or "(model)"),
                " ".join([row.type, *map(str, repeats)]),
                _listed(row.inputs),
                _listed(row.outputs),
                ", ".join(dict.fromkeys(dtype_name(tensor.dtype) for tensor in row.outputs or row.inputs)),
                f"{row.parameters:,}",
            )
            for row, name, repeats in folded(self.rows, self.depth, not self.ok)
        ]

    def __str__(self) -> str:
        return "\n\n".join(["\n".join(columns([_HEADER, *self._cells()])), *map(str, self.findings)])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def line(tag: str, cells: tuple[str, ...]) -> str:
            style = 'style="text-align: left; white-space: pre"'
            return f"<tr>{''.join(f'<{tag} {style}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "".join(line("td", cells) for cells in self._cells())
        findings = "".join(f"<pre>{html.escape(str(finding))}</pre>" for finding in self.findings)
        return f"<table><thead>{line('th', _HEADER)}</thead><tbody>{body}</tbody></table>{findings}"


Trace.__module__ = "shapecontracts"  # the path that pickles record


def with_search(trace: Trace, search: Callable[[], ValidSizes]) -> Trace:
    """It is no field, so that comparing, saving or converting a trace never meets the model."""
    vars(trace)["_search"] = search
    return trace


def _listed(tensors: tuple[TensorInfo, ...]) -> str:
    more = [f"+{len(tensors) - _MOST_SHOWN} more"] if len(tensors) > _MOST_SHOWN else []
    return ", ".join([*map(str, tensors[:_MOST_SHOWN]), *more]) or "-"
