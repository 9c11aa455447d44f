"""Finds the expression that each change of a candidate is about."""

import ast
import dataclasses
from collections.abc import Iterable

from ..findings.candidates import HERE, Candidate, Change, SetArgument
from ..findings.sites import Site
from ..rules.constructors import enclosing_transformer_layer
from ..rules.operation import Layer, Step
from .builds import built_site, is_built_by_library, written_argument
from .operations import canonical
from .variables import calls_of


def located(candidates: Iterable[Candidate], here: Site | None) -> list[Candidate]:
    """With a Site, or None, in each change. What would rebuild a layer that isn't the user's to size is left out."""
    kept = []
    for candidate in candidates:
        if not any(_is_off_limits(change, here) for change in candidate.changes):
            changes = tuple(dataclasses.replace(change, at=_site_of(change.at, here)) for change in candidate.changes)
            kept.append(dataclasses.replace(candidate, changes=changes))
    return kept


def _is_off_limits(change: Change, here: Site | None) -> bool:
    if not isinstance(change.at, Layer) or change.at.module is None:
        return False
    site = built_site(change.at, here)
    if site is None:
        return is_built_by_library(change.at)
    written = written_argument(site, change.at.module, change.name) if isinstance(change, SetArgument) else None
    return isinstance(written, ast.Constant) and written.value is ...  # `build` has found its size


def _site_of(at: object, here: Site | None) -> Site | None:
    if isinstance(at, Layer):
        return _constructor_call(at, here)
    if isinstance(at, Step):
        is_users = at.layer is None and at.library is None
        return written_operation(at.op, at.site) if is_users else None
    site = here if at == HERE else at
    if isinstance(site, Site) and (node := site.node()):
        return Site(site.path, node)
    return None


def _constructor_call(layer: Layer, here: Site | None) -> Site | None:
    site = built_site(layer, here)
    node = site.node() if site else None
    if site is None or node is None:
        return None
    kind = type(enclosing_transformer_layer(layer) or layer.module).__name__
    return Site(site.path, node) if node in calls_of(node, kind) else None


def written_operation(op: str, site: Site | None) -> Site | None:
    """The site, if its expression is that very operation, and no call that has led to it."""
    node = site.node() if site else None
    match node:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)) | ast.Attribute(attr=name):
            is_that = canonical(name.strip("_")) == op.removeprefix("linalg_")
        case _:
            is_that = isinstance(node, ast.Subscript) and op == "getitem"
    return Site(site.path, node) if site and node and is_that else None
