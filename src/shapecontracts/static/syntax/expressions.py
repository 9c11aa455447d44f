"""Evaluates expressions."""

import ast
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...findings.sites import Site
from ..frames import Scope
from ..sizes.size import Origin, first_written, is_whole
from ..values.base import LONGEST_SEQUENCE, MORE
from ..values.containers import as_dict, is_key
from ..values.modules import Alias, External
from ..values.series import Cursor, Series, all_items, listed
from ..values.unknown import Spread, Text, Unknown
from . import names
from .branches import decide
from .calls import YIELDED
from .definitions import bare_function
from .loops import repeat

if TYPE_CHECKING:
    from ..run import Run

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def evaluate(run: "Run", node: ast.expr) -> Any:
    evaluator: Callable[[Run, Any], Any] = _EXPRESSIONS.get(type(node), _other)
    return evaluator(run, node)


def _other(run: "Run", node: ast.expr) -> Any:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            run.evaluate(child)
    return run.unknown(f"{type(node).__name__} expressions are not followed")


def _constant(run: "Run", node: ast.Constant) -> Any:
    if type(node.value) is not int:
        return node.value
    if "_size" not in vars(node):
        vars(node)["_size"] = first_written(node.value, Origin("literal", Site(run.frame.source.path, node)))
    return vars(node)["_size"]


def _named(run: "Run", node: ast.NamedExpr) -> Any:
    value = run.evaluate(node.value)
    run.assign(node.target, value)
    return value


def _attribute(run: "Run", node: ast.Attribute) -> Any:
    value = run.evaluate(node.value)
    run.frame.node = node
    return run.attribute(value, node.attr)


def _slice(run: "Run", node: ast.Slice) -> slice:
    return slice(*(None if part is None else run.evaluate(part) for part in (node.lower, node.upper, node.step)))


def _subscript(run: "Run", node: ast.Subscript) -> Any:
    value = run.evaluate(node.value)
    if isinstance(value, External) and value.makes_hints:
        return Alias(node, run.frame.scope)
    index = run.evaluate(node.slice)
    run.frame.node = node
    return run.item(value, index)


def _spread(run: "Run", nodes: list[ast.expr]) -> tuple[list[Any], list[Any]]:
    """The values of a display or of a call's arguments: those up to the first `*` of unknown length, and the rest."""
    known: list[Any] = []
    rest: list[Any] = []
    for node in nodes:
        items: Sequence[Any] | None
        if isinstance(node, ast.Starred):
            group = run.evaluate(node.value)
            items = listed(run, group)
        else:
            group = items = (run.evaluate(node),)
        if items is None or rest or len(known) > LONGEST_SEQUENCE:
            rest.append(group)
        else:
            known += items
    return known, rest


def _sequence(run: "Run", node: ast.Tuple | ast.List | ast.Set) -> Any:
    known, rest = _spread(run, node.elts)
    if rest:
        elements = [*known, *(item for part in rest for item in all_items(run, part))]
        return run.series(run.join_all(elements))
    if isinstance(node, ast.Set):
        return frozenset(known) if all(map(is_key, known)) else run.at_run_time(known)
    return run.heap.born(known) if isinstance(node, ast.List) else tuple(known)


def _dict(run: "Run", node: ast.Dict) -> Any:
    entries: dict[Any, Any] = {}
    for key, part in zip(node.keys, node.values, strict=True):
        name = run.evaluate(key) if key else None  # `**part` has no key
        value = run.evaluate(part)
        added = as_dict(run, [(name, value)] if key else value)
        if added is None:
            return run.at_run_time([name, value])
        entries |= added
    return run.heap.born(entries)


def _formatted(run: "Run", node: ast.JoinedStr) -> Any:
    parts = [run.evaluate(part.value if isinstance(part, ast.FormattedValue) else part) for part in node.values]
    fields = [part for part in node.values if isinstance(part, ast.FormattedValue)]
    is_bare = all(field.format_spec is None and field.conversion == -1 for field in fields)
    if is_bare and all(isinstance(part, str | int) for part in parts):
        text = "".join(map(str, parts))
        return text if len(text) <= LONGEST_SEQUENCE else run.unknown("it is too long", Text)
    is_device = isinstance(parts[0], str) and parts[0].startswith("cuda")
    return run.device if is_device else run.at_run_time(parts, Text)


def _call(run: "Run", node: ast.Call) -> Any:
    function = run.evaluate(node.func)
    if (generator := _extension(node)) and isinstance(items := getattr(function, "receiver", None), list | Series):
        _append_each(run, items, generator)
        return None
    args, rest = _spread(run, node.args)
    if rest:
        spread = run.at_run_time(rest, Spread)
        spread.aliases = tuple(rest)
        args.append(spread)
    kwargs: dict[str, Any] = {}
    for keyword in node.keywords:
        value = run.evaluate(keyword.value)
        entries = {keyword.arg: value} if keyword.arg else as_dict(run, value)
        if entries is None or not all(isinstance(key, str) for key in entries):
            entries = {MORE: value if isinstance(value, Unknown) else run.at_run_time([])}
        kwargs |= entries
    run.frame.node = node
    return run.call(function, args, kwargs)


def _extension(node: ast.Call) -> ast.GeneratorExp | None:
    """In `maps.extend(layer(maps[-1]) for layer in layers)`, each item sees those before it."""
    is_extend = isinstance(node.func, ast.Attribute) and node.func.attr == "extend" and len(node.args) == 1
    return node.args[0] if is_extend and isinstance(node.args[0], ast.GeneratorExp) else None


def _binary(run: "Run", node: ast.BinOp) -> Any:
    left, right = run.evaluate(node.left), run.evaluate(node.right)
    if isinstance(node.op, ast.BitOr) and any(isinstance(side, Alias) for side in (left, right)):
        return Alias(node, run.frame.scope)
    run.frame.node = node
    return run.operate(OPERATORS[type(node.op)], [left, right])


def _negated(run: "Run", value: Any) -> Any:
    truth = run.truth(value)
    return truth.derived(run, Unknown) if isinstance(truth, Unknown) else not truth


def _unary(run: "Run", node: ast.UnaryOp) -> Any:
    value = run.evaluate(node.operand)
    run.frame.node = node
    return _negated(run, value) if isinstance(node.op, ast.Not) else run.operate(OPERATORS[type(node.op)], [value])


def _boolean(run: "Run", node: ast.BoolOp, start: int = 0) -> Any:
    value = run.evaluate(node.values[start])
    if start == len(node.values) - 1:
        return value
    truth, stops_at = run.truth(value), isinstance(node.op, ast.Or)
    if not isinstance(truth, Unknown):
        return value if truth is stops_at else _boolean(run, node, start + 1)
    rest: list[Any] = []
    run.frame.node = node
    decide(run, truth, lambda: rest.append(_boolean(run, node, start + 1)), lambda: None)
    if rest and (rest[0] is stops_at or (rest[0] is None and not stops_at)):  # either way, its truth is the same
        return rest[0]
    result = run.at_run_time([truth, *rest])
    result.aliases = (value, *rest)
    return result


def _conditional(run: "Run", node: ast.IfExp) -> Any:
    condition = run.evaluate(node.test)
    run.frame.node = node
    return decide(run, condition, lambda: run.evaluate(node.body), lambda: run.evaluate(node.orelse))


def _compare(run: "Run", node: ast.Compare) -> Any:
    left, results = run.evaluate(node.left), []
    for op, comparator in zip(node.ops, node.comparators, strict=True):
        right = run.evaluate(comparator)
        run.frame.node = node
        results.append(_compared(run, op, run.current(left), right))
        left = right
    if len(results) == 1:
        return results[0]
    if any(result is False for result in results):
        return False
    return True if all(result is True for result in results) else run.at_run_time(results)


def _compared(run: "Run", op: ast.cmpop, left: Any, right: Any) -> Any:
    is_none_test = isinstance(op, ast.Eq | ast.NotEq) and (left is None or right is None)
    if isinstance(op, ast.Is | ast.IsNot) or is_none_test:
        result = _is_same(run, left, right)
    elif isinstance(op, ast.In | ast.NotIn):
        result = run.contains(right, left)
    else:
        return run.operate(OPERATORS[type(op)], [left, right])
    return _negated(run, result) if isinstance(op, ast.IsNot | ast.NotIn | ast.NotEq) else result


def _is_same(run: "Run", left: Any, right: Any) -> Any:
    if left is right:
        return True
    for one, other in ((left, right), (right, left)):
        if one is None or isinstance(one, bool):
            may_be_it = isinstance(other, Unknown) and (other.may_be_none or one is not None)
            return run.at_run_time([other]) if may_be_it or isinstance(other, External) else False
    if isinstance(left, External) and isinstance(right, External):
        return left.dotted == right.dotted or run.operate("eq", [left, right])
    return run.at_run_time([left, right])


def _comprehension(run: "Run", generators: list[ast.comprehension], add: Callable[[], None]) -> Any:
    """Calls `add` for each item. Gives how many there are, if the loops alone decide that."""
    frame, outer = run.frame, run.frame.scope
    counts = []

    def from_loop(index: int) -> None:
        if index == len(generators):
            add()
            return
        loop = generators[index]
        items = run.iterate(run.evaluate(loop.iter))
        counts.append(run.length(items))

        def body(item: Any) -> None:
            run.frame.node = loop.target
            run.assign(loop.target, item)
            is_kept = run.evaluate(ast.BoolOp(ast.And(), loop.ifs)) if loop.ifs else True
            decide(run, is_kept, lambda: from_loop(index + 1), lambda: None)

        repeat(run, items, body)

    frame.scope = Scope(outer.source, outer)
    run.heap.born(frame.scope.names)
    try:
        from_loop(0)
    finally:
        frame.scope = outer
    return counts[0] if len(generators) == 1 and not generators[0].ifs else None


def _append_each(run: "Run", items: Any, node: ast.ListComp | ast.GeneratorExp | ast.SetComp) -> Any:
    return _comprehension(run, node.generators, lambda: run.call_method(items, "append", run.evaluate(node.elt)))


def _list_comprehension(run: "Run", node: ast.ListComp | ast.GeneratorExp | ast.SetComp) -> Any:
    made = run.heap.born([])
    count = _append_each(run, made, node)
    items = run.current(made)
    if isinstance(items, Series) and count is not None:
        is_short = is_whole(count) and count <= LONGEST_SEQUENCE
        items = run.heap.born([items.typical()] * count) if is_short else run.series(items.typical(), count)
    if isinstance(node, ast.SetComp):
        return frozenset(items) if isinstance(items, list) and all(map(is_key, items)) else run.at_run_time([])
    return Cursor(run, run.iterate(items)) if isinstance(node, ast.GeneratorExp) else items


def _dict_comprehension(run: "Run", node: ast.DictComp) -> Any:
    made = run.heap.born({})
    _comprehension(run, node.generators, lambda: run.set_item(made, run.evaluate(node.key), run.evaluate(node.value)))
    return run.current(made)


def _yield(run: "Run", node: ast.Yield | ast.YieldFrom) -> Any:
    value = run.evaluate(node.value) if node.value else None
    items = run.iterate(value) if isinstance(node, ast.YieldFrom) else (value,)
    run.frame.yields += all_items(run, items)
    run.call_method(names.lookup(run, YIELDED, run.frame.scope), "extend", items)
    return run.unknown("it is sent to a generator")


_EXPRESSIONS: dict[type, Callable[["Run", Any], Any]] = {
    ast.Constant: _constant,
    ast.Name: lambda run, node: names.lookup(run, node.id, run.frame.scope),
    ast.NamedExpr: _named,
    ast.Lambda: lambda run, node: bare_function(run, node, run.frame.scope)[0],
    ast.Attribute: _attribute,
    ast.Slice: _slice,
    ast.Subscript: _subscript,
    ast.Dict: _dict,
    ast.JoinedStr: _formatted,
    ast.Call: _call,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.Compare: _compare,
    ast.DictComp: _dict_comprehension,
    **dict.fromkeys((ast.Tuple, ast.List, ast.Set), _sequence),
    **dict.fromkeys((ast.ListComp, ast.GeneratorExp, ast.SetComp), _list_comprehension),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), _yield),
}
