"""Works out the record of an operation's result."""

from typing import Any

from ..findings.sites import Site
from ..rules.facts import CONVOLUTIONS, RECURRENT, REDUCTIONS, TRANSPOSES, VIEWS, facts_of
from ..rules.joins import Join
from ..rules.operation import Kind, Step
from ..rules.reshapes import requested_sizes
from ..rules.windows import window_of
from .calls import CallStack
from .naming import Move, axes_after, broadcast, names_after
from .records import Record, extended

_KEEP_MAPS = ("pool", "interpolate", "upsample", "pad", "cat", "shuffle", "chunk", "split", "getitem")
_MAKE_COLUMNS = frozenset({"unsqueeze", "unflatten", "expand", *VIEWS, *TRANSPOSES, *REDUCTIONS})
_PRODUCTS = ("matmul", "bmm", "einsum")


def record_after(op: str, move: Move, site: Site | None, calls: CallStack, broadcasts: bool = False) -> Record:
    source = move.source
    names = broadcast(move) if broadcasts else names_after(op, move)
    layer, settings, axes = calls.torch_layer(), _settings(op, move), axes_after(op, move, broadcasts)
    step = Step(op, move.shape, names, site, layer, source.shape, source.kind, settings, axes, calls.library())
    scopes = {record.scope for record in (source, *move.others) if any(record.names)}
    kind = source.kind if broadcasts and source.kind == "map" else _kind(op, move)
    return Record(move.shape, names, extended(source.trail, step), kind, scopes.pop() if len(scopes) == 1 else 0)


def _settings(op: str, move: Move) -> Any:
    if op in VIEWS:
        return requested_sizes(move.args, move.kwargs)
    if op == "squeeze":
        return move.get(1, "dim")
    if op == "cat":
        return Join(move.get(1, "dim", 0), all(other.shape == move.source.shape for other in move.others))
    return window_of(op, move.args, move.kwargs) if facts_of(op).sides else None


def _kind(op: str, move: Move) -> Kind:
    source, shape = move.source, move.shape
    if op in CONVOLUTIONS:
        return "map"
    if op in RECURRENT:
        return "state" if move.output else "outputs"
    if op == "scaled_dot_product_attention" or (op in _PRODUCTS and source.kind == "weights" and _attends(op, move)):
        return "attended"
    if shape[-1:] == (1,) and op != "linear" and (source.kind == "column" or _adds_column(op, move)):
        return "column"
    if source.kind == "map" and len(shape) == len(source.shape) and any(part in op for part in _KEEP_MAPS):
        return "map"
    if source.kind == "attended" and op in VIEWS and shape[-2:] == source.shape[-2:]:
        return "attended"  # only the batch and the heads were regrouped
    return None


def _adds_column(op: str, move: Move) -> bool:
    if op == "getitem":
        return move.args[1] is None or (type(move.args[1]) is tuple and any(part is None for part in move.args[1]))
    return op in _MAKE_COLUMNS


def _attends(op: str, move: Move) -> bool:
    """An einsum may already have moved the heads, which its sizes show unless two are equal."""
    leading = move.source.shape[:-1]
    return move.shape[:-1] == leading and (op != "einsum" or len(set(leading[1:])) == len(leading) - 1)
