"""Picks the cells that make up a session's program, from all those that were run, edited and run again. No torch."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..findings.session import ExecutedCell
from ..findings.source import Function, tree_of
from ..static.source import Source, changed_paths, stored_names


class _Names(NamedTuple):
    sets: frozenset[str]
    changes: frozenset[str]  # as by `model.fc = head`
    needs: frozenset[str]  # from the cells before it


def program_of(path: str, earlier: Sequence[ExecutedCell]) -> list[ExecutedCell]:
    """The cells that this one builds on, and the others that use what those have made, as a fix must suit them too."""
    names = {own: _names_in(own) for own in (*(cell.path for cell in earlier), path)}
    needed, set_again = set(names[path].needs), {names[path].sets}
    essential, outdated = set(), set()
    for cell in reversed(earlier):
        own = names[cell.path]
        if needed & (own.sets | own.changes):
            essential.add(cell)
            needed = (needed - own.sets) | own.needs
        elif cell.has_failed or (own.sets and own.sets in set_again):  # a later cell is taken to be its new version
            outdated.add(cell)
        set_again.add(own.sets)

    kept, left_out = [], set[str]()
    for cell in earlier:
        own = names[cell.path]
        if cell in essential or (cell not in outdated and left_out.isdisjoint(own.needs)):
            kept.append(cell)
            left_out -= own.sets
        else:
            left_out |= own.sets
    return kept


def names_set_in(path: str) -> frozenset[str]:
    return _names_in(path).sets


def _names_in(path: str) -> _Names:
    tree = tree_of(path) or ast.Module([], [])
    bindings = Source(path, "", "", tree).bindings()
    set_by = {name: _line_that_sets(statements[0]) for name, statements in bindings.items()}
    needs = {name.id for name in _globals_read(tree, set()) if name.lineno <= set_by.get(name.id, name.lineno)}
    actions = (statement for statement in tree.body if not isinstance(statement, Function | ast.ClassDef))
    changes = {changed[0] for statement in actions for changed in changed_paths(statement)}
    return _Names(frozenset(bindings), frozenset(changes), frozenset(needs))


def _line_that_sets(statement: ast.stmt) -> int:
    return statement.lineno if hasattr(statement, "body") else statement.end_lineno or statement.lineno


def _globals_read(node: ast.AST, local: set[str]) -> Iterator[ast.Name]:
    if isinstance(node, Function | ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        local = local | stored_names(node) | {own.arg for own in ast.walk(node) if isinstance(own, ast.arg)}
    match node:
        case ast.Name(ctx=ast.Load()) as name if name.id not in local:
            yield name
        case ast.AugAssign(target=ast.Name() as name) if name.id not in local:
            yield name
    for child in ast.iter_child_nodes(node):
        yield from _globals_read(child, local)
