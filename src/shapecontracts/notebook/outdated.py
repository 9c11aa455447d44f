"""Notices what the session has changed since: a variable after a failure, or a class after an object was built."""

import ast
import contextlib
import dataclasses
import inspect
from collections.abc import Iterator

from ..diagnose.tracebacks import asking_for_a_rerun
from ..diagnose.variables import nodes_in
from ..findings import session
from ..findings.drafts import UNWATCHED
from ..findings.finding import Finding, Fix, Note, pointed_at, with_fixes
from ..findings.frames import Call, Stack, traceback_of
from ..findings.parsing import parse_quietly
from ..findings.sites import RunningSite
from ..findings.source import written_function
from ..static.source import UNREADABLE
from ..static.unfollowed import Names


def changed_since(error: BaseException) -> Finding | None:
    """A note, if a later cell has set what the failing code has used. Its values are then not those that failed."""
    calls = [call for call in traceback_of(error) if session.cell_name(call.frame.f_code.co_filename)]
    if not calls:
        return None
    failed = session.number_of_failure(calls[0].frame.f_code.co_filename)
    names, changed = Names(), set[str]()
    for number, text in enumerate(session.history()):
        with contextlib.suppress(*UNREADABLE):
            tree = parse_quietly(text)
            if number > failed:
                changed |= names.set_by(tree)
            names.learn(tree)
    stale = sorted(changed.intersection(name for call in calls for name in _globals_used(call)))
    if not stale:
        return None
    message = f"{', '.join(stale)} may have changed since, so the values that failed are gone"
    return asking_for_a_rerun(RunningSite(*calls[0]).place(), UNWATCHED, message)


def _globals_used(call: Call) -> set[str]:
    """By the expression that has failed."""
    code, node = call.frame.f_code, RunningSite(*call).node()
    if node is None:
        return set(code.co_names)
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}.intersection(code.co_names)


def for_current_classes(finding: Finding, stack: Stack) -> Finding:
    """A fix for the old version of a class is of no use, and may be the very edit that has been made."""
    paths = {place.path for place in pointed_at(finding)} | {edit.path for fix in finding.fixes for edit in fix.edits}
    for cls in _classes_running(stack):
        old, new = _written(cls), _written(session.running_shell().user_ns.get(cls.__qualname__))
        if old and new and old[0] in paths and ast.dump(old[1]) != ast.dump(new[1]):
            name = cls.__name__
            note = Note(new[0], new[1].lineno, f"{name} has been edited, but this object was built from the old class")
            advice = Fix(f"build the object again: run the cell that makes it, so that it gets the new {name}")
            return with_fixes(dataclasses.replace(finding, notes=(*finding.notes, note)), [advice])
    return finding


def _classes_running(stack: Stack) -> Iterator[type]:
    """Those of the session whose objects have a method on the stack."""
    for frame, _ in stack:
        if frame.f_code.co_argcount:
            receiver = frame.f_locals.get(frame.f_code.co_varnames[0])
            yield from (cls for cls in type(receiver).__mro__ if cls.__module__ == "__main__")


def _written(cls: object) -> tuple[str, ast.ClassDef] | None:
    """Python keeps no place for a class, so its methods are asked."""
    if not isinstance(cls, type):
        return None
    for method in filter(inspect.isfunction, vars(cls).values()):
        code = written_function(method).__code__
        for node in nodes_in(code.co_filename):
            if isinstance(node, ast.ClassDef) and node.name == cls.__name__:
                if node.lineno <= code.co_firstlineno <= (node.end_lineno or node.lineno):
                    return code.co_filename, node
    return None
