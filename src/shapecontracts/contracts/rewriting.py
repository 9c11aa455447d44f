"""Edits a module's syntax tree so that its shape hints are checked. Lines stay in place. No torch."""

import ast
import builtins
import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from ..findings.source import Function, after_docstring, as_receiver, first_line, last_name, own_nodes
from .scope import looks_like_a_shape

DECORATOR = "__shapecontracts__"
ASSIGNED = "__shapecontracts_assigned__"
_BOUND = "__shapecontracts_bound__"

_NEVER_SHAPES = frozenset(
    {*dir(builtins), *"Any Optional Union List Dict Tuple Sequence Callable Tensor torch nn Module np ndarray".split()}
)
_LISTS_LOCALS = frozenset({"locals", "vars", "dir"})
_ACTIONS = (ast.Call, ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr)

Definition = Function | ast.ClassDef
Loop = ast.For | ast.AsyncFor | ast.While


class Assignment(NamedTuple):
    """An annotated assignment. It is a string in the compiled code, so that the code can still be pickled."""

    hint: str
    target: str
    value: str
    line: int
    earlier: list[int]  # the lines of the assignments whose names hold here
    of_this_pass: list[int]  # those of them that are in the same loop
    unsettled: list[str]  # the variables that a loop may have changed by now
    is_decorated: bool  # so other frames may lie between its function and a contract
    loading: str  # sets it apart from the same line of a reloaded module


class _Position(NamedTuple):
    blocks: tuple[int, ...] = ()
    loops: tuple[Loop, ...] = ()


def _words(node: ast.AST) -> Iterator[str]:
    for part in ast.walk(node):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value
        elif name := last_name(part):
            yield name


def _may_hold_a_shape(annotation: ast.expr | None) -> bool:
    """A cheap first sieve. Any unknown name may be an alias of a shape, or a class with shaped fields."""
    return annotation is not None and not _NEVER_SHAPES.issuperset(_words(annotation))


def _is_worth_checking(statement: ast.AnnAssign) -> bool:
    match statement.value:
        case None | ast.Constant(value=None):  # a placeholder, like a parameter's default
            return False
    # Python never evaluates a local's annotation, so we leave alone one that could do something.
    acts = any(isinstance(part, _ACTIONS) for part in ast.walk(statement.annotation))
    text = ast.unparse(statement.annotation)
    return _may_hold_a_shape(statement.annotation) and (not acts or looks_like_a_shape(text) or "Tensor" in text)


def _decorator_names(node: Definition) -> set[str]:
    called = (getattr(decorator, "func", decorator) for decorator in node.decorator_list)
    return set(map(last_name, called))


def _annotated_assignments(block: list[ast.stmt], outer: _Position) -> Iterator[tuple[ast.AnnAssign, _Position]]:
    """Those of one scope, in source order."""
    for statement in block:
        if isinstance(statement, ast.AnnAssign):
            yield statement, outer
        elif isinstance(statement, ast.With | ast.AsyncWith):
            yield from _annotated_assignments(statement.body, outer)
        elif not isinstance(statement, Definition):
            loops = (*outer.loops, statement) if isinstance(statement, Loop) else outer.loops
            clauses = (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
            for inner in (getattr(clause, part, []) for clause in clauses for part in ("body", "orelse", "finalbody")):
                yield from _annotated_assignments(inner, _Position((*outer.blocks, id(inner)), loops))


def _has_surely_run(earlier: _Position, later: _Position) -> bool:
    """Whether, if it has run at all, it has run in the current pass of every loop."""
    return not earlier.loops or later.blocks[: len(earlier.blocks)] == earlier.blocks


class _Loops:
    """What each loop of a scope assigns to."""

    def __init__(self, scope: ast.AST) -> None:
        loops = [node for node in own_nodes(scope) if isinstance(node, Loop)]
        self._targets = [(loop.lineno, self._assigned_in(loop)) for loop in loops]

    @staticmethod
    def _assigned_in(loop: Loop) -> set[str]:
        return {ast.unparse(node) for node in own_nodes(loop) if isinstance(getattr(node, "ctx", None), ast.Store)}

    def changed_between(self, first_line: int, last_line: int) -> set[str]:
        return {name for line, names in self._targets if first_line < line <= last_line for name in names}


class Rewriter(ast.NodeVisitor):
    """`needs` lists the helpers that the edited module must import."""

    def __init__(self) -> None:
        self.needs: set[str] = set()
        self._loading = os.urandom(8).hex()
        self._waivers = {"no_type_check"}
        self._bytecode_readers: set[str] = set()
        self._is_under_contract = False

    def visit_Module(self, node: ast.Module) -> None:
        self._check_assignments(node)
        self.generic_visit(node)

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        self._waivers |= {alias.asname for alias in node.names if alias.name == "no_type_check" and alias.asname}
        modules = [getattr(node, "module", None) or alias.name for alias in node.names]
        if any(module.partition(".")[0] == "numba" for module in modules):  # it would refuse a call of ours
            self._bytecode_readers = {"jit", "njit", "vectorize", "guvectorize", "cfunc", "stencil", "jitclass"}

    visit_ImportFrom = visit_Import

    def visit_FunctionDef(self, node: Function) -> None:
        if self._is_left_alone(node):
            return
        hints = [node.returns, *(arg.annotation for arg in ast.walk(node.args) if isinstance(arg, ast.arg))]
        has_contract = self._is_under_contract or "contract" in _decorator_names(node)
        self._check_assignments(node)
        if any(map(_may_hold_a_shape, hints)) and not has_contract:
            node.decorator_list.append(self._name(DECORATOR, node.lineno))
        self.generic_visit(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        if self._is_left_alone(node):
            return
        outer = self._is_under_contract
        self._is_under_contract = outer or "contract" in _decorator_names(node)
        has_fields = any(isinstance(line, ast.AnnAssign) and _may_hold_a_shape(line.annotation) for line in node.body)
        if has_fields and not self._is_under_contract:
            # Outermost, to see what @dataclass makes.
            node.decorator_list.insert(0, self._name(DECORATOR, first_line(node)))
        self.generic_visit(node)
        self._is_under_contract = outer

    def _is_left_alone(self, node: Definition) -> bool:
        return not _decorator_names(node).isdisjoint(self._waivers | self._bytecode_readers)

    def _name(self, helper: str, line: int) -> ast.expr:
        self.needs.add(helper)
        return ast.Name(helper, ast.Load(), lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)

    def _check_assignments(self, scope: Function | ast.Module) -> None:
        found = [pair for pair in _annotated_assignments(scope.body, _Position()) if _is_worth_checking(pair[0])]
        if not found:
            return
        # The names that a call's assignments bind are kept in a local of ours, unless the function would see it.
        shares = isinstance(scope, Function) and len(found) > 1 and _LISTS_LOCALS.isdisjoint(_called_names(scope))
        loops = _Loops(scope)
        for number, (statement, position) in enumerate(found):
            assert statement.value is not None
            earlier = [
                (other.lineno, its_position)
                for other, its_position in found[:number]
                if shares
                and _has_surely_run(its_position, position)
                and ast.unparse(other.target) not in loops.changed_between(other.lineno, statement.lineno)
            ]
            assignment = Assignment(
                hint=ast.unparse(statement.annotation),
                target=ast.unparse(statement.target),
                value=as_receiver(statement.value),
                line=statement.lineno,
                earlier=[line for line, _ in earlier],
                of_this_pass=[line for line, its_position in earlier if its_position.loops == position.loops],
                unsettled=sorted(loops.changed_between(0, statement.lineno)),
                is_decorated=bool(getattr(scope, "decorator_list", None)),
                loading=self._loading,
            )
            bound = ast.Name(_BOUND, ast.Load()) if shares else ast.Constant(None)
            arguments = [statement.value, ast.Constant(json.dumps(assignment)), bound]
            call = ast.Call(self._name(ASSIGNED, statement.value.lineno), arguments, [])
            statement.value = ast.fix_missing_locations(ast.copy_location(call, statement.value))
        if shares:
            start = after_docstring(scope)
            opening = ast.Assign([ast.Name(_BOUND, ast.Store())], ast.Dict([], []))
            scope.body.insert(start, ast.fix_missing_locations(ast.copy_location(opening, scope.body[start])))


def _called_names(scope: ast.AST) -> Iterator[str]:
    """The functions that are called by name with no argument."""
    for node in own_nodes(scope):
        match node:
            case ast.Call(func=ast.Name(id=name), args=[]):
                yield name
