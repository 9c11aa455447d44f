"""Executes statements."""

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from ...contracts.nodes import has_shape
from ...diagnose.reporting import Case
from ...dims.display import as_tuple, count
from ...findings.finding import Finding, finding_at
from ...findings.sites import Site
from ...findings.source import measured_variable, text_of
from ...rules.operation import Operand, Operation
from ...rules.reshapes import unpacked
from .. import kernels, refusing
from ..declared import declared_value
from ..frames import Dead, Returned, Stop
from ..heap import MISSING
from ..hints import read_hint
from ..marks import all_marks
from ..sizes.failures import Failure
from ..source import bound_name
from ..values.arrays import Array
from ..values.base import LONGEST_SEQUENCE, leaves
from ..values.containers import Shape
from ..values.draws import forget_draws
from ..values.series import Series
from ..values.unknown import Unknown
from . import branches, contexts, loops, names
from .expressions import OPERATORS

if TYPE_CHECKING:
    from ..run import Run


def execute(run: "Run", node: ast.stmt) -> None:
    _STATEMENTS.get(type(node), _other)(run, node)


def _other(run: "Run", node: ast.stmt) -> None:
    if type(node).__name__ == "TypeAlias":
        names.store(run, getattr(node, "name").id, run.evaluate(getattr(node, "value")))  # noqa: B009 (3.12 and later)
    else:
        branches.forget_names(run, node)


def _global(run: "Run", node: ast.Global | ast.Nonlocal) -> None:
    if run.frame.scope.parent is not None:
        run.frame.scope.outer_names.update(node.names)


def _is_followed_lazily(run: "Run", name: str) -> bool:
    scope = run.frame.scope
    is_module = scope.parent is None and not scope.is_cell
    return is_module and run.frame.source is scope.source and scope.source.definition(name) is not None


def _import(run: "Run", node: ast.Import | ast.ImportFrom) -> None:
    for name in map(bound_name, node.names):
        if name != "*" and not _is_followed_lazily(run, name):
            names.store(run, name, names.imported(run, node, name)[name])


def _define(run: "Run", node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
    if _is_followed_lazily(run, node.name):
        names.lookup(run, node.name, run.frame.scope)
    else:
        names.store(run, node.name, run.define(node, run.frame.scope))


def _assign(run: "Run", node: ast.Assign) -> None:
    value = run.evaluate(node.value)
    for target in node.targets:
        run.frame.node = node
        assign(run, target, value)


def _annotated(run: "Run", node: ast.AnnAssign) -> None:
    if node.value is None:
        return
    value, hint = run.evaluate(node.value), read_hint(run, node.annotation, run.frame.scope)
    run.frame.node = node
    if has_shape(hint) and not (run.frame.contract and run.frame.contract.has_several_forms):
        value = declared_value(run, hint, value, text_of(node.target), Site(run.frame.source.path, node.value))
    assign(run, node.target, value)


def _augmented(run: "Run", node: ast.AugAssign) -> None:
    before, operand = run.evaluate(node.target), run.evaluate(node.value)
    run.frame.node = node
    name, before = OPERATORS[type(node.op)], run.current(before)
    if isinstance(before, Tensor) and name != "matmul":  # in place, it keeps its shape
        forget_draws(before)
        if isinstance(operand := kernels.concrete(run, operand), Tensor):
            kernels.operate(run, name, getattr(Tensor, f"__i{name}__"), [before, operand], {})
        if not isinstance(node.target, ast.Subscript):
            _note_stored(run, node.target, before)
    elif isinstance(before, Array) and before.tensor.dim():  # it keeps its dtype too
        before.set_item(run, ..., operand)
    elif isinstance(before, list | Series | nn.ModuleList | nn.Sequential) and name == "add":
        run.call_method(before, "extend", operand)
    elif isinstance(before, dict) and name == "or":
        run.call_method(before, "update", operand)
    else:
        assign(run, node.target, run.operate(name, [before, operand]))


def _delete(run: "Run", node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Attribute | ast.Subscript):
            owner = run.evaluate(target.value)
            if isinstance(owner, list | Series) and isinstance(target, ast.Subscript):
                run.call_method(owner, "__delitem__", run.evaluate(target.slice))
            elif isinstance(owner, dict | nn.ModuleList | nn.Sequential):
                assign(run, target, MISSING)
            elif isinstance(target, ast.Attribute):
                run.set_attribute(owner, target.attr, None)
            else:
                run.spoil(owner, "an item is deleted from it")


def assign(run: "Run", target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Name):
        names.store(run, target.id, value)
        _note_stored(run, target, value)
    elif isinstance(target, ast.Attribute):
        run.set_attribute(run.evaluate(target.value), target.attr, value)
        _note_stored(run, target, value)
    elif isinstance(target, ast.Subscript):
        owner, index = run.evaluate(target.value), run.evaluate(target.slice)
        run.frame.node = target
        run.set_item(owner, index, value)
    elif isinstance(target, ast.Tuple | ast.List):
        for part, item in zip(target.elts, _unpacked(run, target.elts, run.current(value)), strict=True):
            assign(run, part.value if isinstance(part, ast.Starred) else part, item)


def _note_stored(run: "Run", target: ast.expr, value: Any) -> None:
    if run.sights:
        run.sights.stored(target, run.current(value))


def _unpacked(run: "Run", targets: list[ast.expr], value: Any) -> list[Any]:
    wanted = len(targets)
    star = next((index for index, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    if isinstance(value, Unknown):
        if star is None:
            return value.unpacked(run, wanted)
        before, after = range(star), range(star + 1 - wanted, 0)
        return [
            *(run.item(value, i) for i in before),
            value.derived(run, Unknown),
            *(run.item(value, i) for i in after),
        ]
    items = run.iterate(value)
    if isinstance(items, Series):
        return [items if index == star else items.typical() for index in range(wanted)]
    # Slices, as a range may be too long for `len`.
    if star is not None and items[wanted - 2 :] and not items[LONGEST_SEQUENCE:]:
        end = len(items) - (wanted - star - 1)
        return [*items[:star], run.heap.born(list(items[star:end])), *items[end:]]
    if star is None and len(items[: wanted + 1]) == wanted:
        return list(items)
    lost = _wrong_count(run, value, wanted) if star is None else run.at_run_time([])
    return lost.unpacked(run, wanted)


def _measured(run: "Run", shape: Shape) -> Operand:
    """The tensor that has this shape, with its history if the line names it."""
    name = measured_variable(run.frame.node)
    tensor = names.lookup(run, name.id, run.frame.scope) if name else None
    if name is None or not isinstance(tensor, Tensor):
        return Operand(tuple(map(int, shape)))
    described: Operand = run.watcher.records.describe(tensor, {})
    return described.called(name.id, Site(run.frame.source.path, name))


def _wrong_count(run: "Run", value: Any, wanted: int) -> Unknown:
    site = run.site()
    tensors = [leaf for leaf in map(run.current, leaves(value)) if isinstance(leaf, Tensor)]

    def of_sizes(x: Operand) -> Finding | None:
        return Case(unpacked, Operation("unpack", (x, wanted)), site).finding()

    def of_rows(shape: tuple[int, ...]) -> Finding:
        message = f"this line unpacks {wanted} values, but receives one tensor, {as_tuple(shape)}"
        return finding_at(site.span(), "unpack", f"{message}, which comes apart into {count(shape[0], 'row')}")

    def of_tensors(shapes: list[tuple[int, ...]]) -> Finding:
        message = f"this line unpacks {wanted} values, but receives {len(value)}"
        shown = ", ".join(map(as_tuple, shapes[:4])) + (", ..." if len(shapes) > 4 else "")
        return finding_at(site.span(), "unpack", message, details=[f"the tensors among them: {shown}"])

    if isinstance(value, Shape):
        failure = Failure("no-such-axis", None, _measured(run, value), of_sizes)
    elif isinstance(value, Tensor):
        failure = Failure("unpack", (len(value), wanted), tuple(value.shape), of_rows, marks=all_marks(tensors))
    elif tensors and isinstance(value, tuple | list):
        shapes = [tuple(tensor.shape) for tensor in tensors]
        failure = Failure("unpack", (len(value), wanted), shapes, of_tensors, marks=all_marks(tensors))
    else:
        return run.at_run_time([])
    return run.fail(failure, (ValueError,))


def _return(run: "Run", node: ast.Return) -> None:
    value = run.evaluate(node.value) if node.value else None
    frame = run.frame
    frame.node = node
    if run.sights and node.value:
        run.sights.returned(node.value, value)
    if frame.contract and node.value:
        frame.contract.check_result(value, Site(frame.source.path, node.value))
        if isinstance(value, Unknown) and has_shape(frame.contract.plan.result):
            run.lose_to(value)
    branches.clean_up(run, 0)
    if not frame.forks and not frame.returns:
        raise Returned(value)
    frame.returns.append((run.heap.capture(frame.mark), value))
    raise Stop


def _raise(run: "Run", node: ast.Raise) -> None:
    is_exit = node.exc is not None and text_of(getattr(node.exc, "func", node.exc)) in ("SystemExit", "StopIteration")
    if is_exit and isinstance(node.exc, ast.Call):  # as in `raise SystemExit(main())`
        run.evaluate(node.exc)
    raise Stop if is_exit else Dead


def _assert(run: "Run", node: ast.Assert) -> None:
    test = node.test
    run.outcome.last_inequality, run.outcome.last_test = None, test
    if not (isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], ast.Eq)):
        if run.truth(run.evaluate(test)) is False:
            raise Dead
        return
    left, right = run.evaluate(test.left), run.evaluate(test.comparators[0])
    run.frame.node = test
    truth = run.truth(run.operate("eq", [left, right]))
    if truth is False:
        refusing.failed_assert(run, test, run.current(left), run.current(right))
        raise Dead
    if truth is True and not run.doubt:
        run.outcome.passed.add(test)
    for one, other in zip(leaves(left), leaves(right), strict=False):
        if isinstance(one, Unknown) and isinstance(other, Unknown) and one.key == other.key:
            run.probe.tied.add(one.key)


_STATEMENTS: dict[type, Callable[["Run", Any], Any]] = {
    ast.Expr: lambda run, node: run.evaluate(node.value),
    ast.Pass: lambda run, node: None,
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
    ast.Return: _return,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.If: branches.follow_if,
    ast.Match: branches.follow_match,
    ast.While: loops.follow_while,
    ast.Break: lambda run, node: loops.leave(run, is_break=True),
    ast.Continue: lambda run, node: loops.leave(run, is_break=False),
    **dict.fromkeys((ast.For, ast.AsyncFor), loops.follow_for),
    **dict.fromkeys((ast.Try, ast.TryStar), branches.follow_try),
    **dict.fromkeys((ast.With, ast.AsyncWith), contexts.follow_with),
    **dict.fromkeys((ast.Global, ast.Nonlocal), _global),
    **dict.fromkeys((ast.Import, ast.ImportFrom), _import),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef), _define),
}
