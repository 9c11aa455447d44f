"""Says where a size comes from."""

import ast
from collections.abc import Mapping

from ...findings.finding import Place
from ...findings.sites import Site
from ...findings.source import excerpt_of
from ..sizes.terms import Kind, Symbol
from .known import SizeSource

_WRITTEN: dict[Kind, str] = {
    "literal": "the number {}",
    "default": "a parameter's default of {}",
    "field": "a config's value of {}",
    "option": "the command line's default of {}",
}
_OTHERS: dict[Kind, str] = {
    "setting": "a setting that no call in sight gives",
    "declared": "any size that fits the hint",
    "data": "the data",
    "batch": "a DataLoader's batch",
}


def sources_of(names: Mapping[Symbol, str]) -> tuple[SizeSource, ...]:
    """`names` has each symbol of one size. A formula's plain numbers, such as the 4 of `4*d`, speak for themselves."""
    telling = {symbol: name for symbol, name in names.items() if name or symbol.kind != "literal"}
    return tuple(SizeSource(name, _story(symbol), _place(symbol)) for symbol, name in (telling or names).items())


def _story(symbol: Symbol) -> str:
    if symbol.kind in _WRITTEN:
        return _WRITTEN[symbol.kind].format(symbol.value) + ("" if symbol.is_sure else ", unless a caller sets it")
    if symbol.kind == "batch" and not symbol.is_sure:
        return "a DataLoader's batch, of which the last may be short"
    if symbol.kind in _OTHERS:
        return _OTHERS[symbol.kind]
    return f"`{excerpt_of(symbol.node)}`" if isinstance(symbol.node, ast.expr) else "other sizes"


def _place(symbol: Symbol) -> Place | None:
    node = symbol.node
    return Site(symbol.path, node).place() if node is not None and hasattr(node, "lineno") else None
