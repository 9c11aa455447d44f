"""Python's builtins."""

import builtins
import contextlib
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ...findings.parsing import expression_in
from .. import kernels
from ..frames import Dead, Stop
from ..heap import MISSING
from ..sizes.size import is_whole
from ..values.arrays import Array
from ..values.base import LONGEST_SEQUENCE, MORE, Value, is_plain, leaves
from ..values.classes import Class
from ..values.containers import as_dict, in_order, is_key, resolved
from ..values.functions import Bound, Function
from ..values.instances import Instance, Super
from ..values.modules import External, Globals, Module
from ..values.plain import natively
from ..values.series import Cursor, Position, Series, all_items, as_series, counter, listed
from ..values.tensors import as_number
from ..values.unknown import Integer, Number, Spread, Text, Unknown, formula
from .registry import also_known_as, follows, harmless, within

if TYPE_CHECKING:
    from ..run import Run

harmless(
    "builtins",
    except_for=tuple(within("builtins", "exec eval setattr delattr map filter __import__ object dict list set")),
)
also_known_as("builtins.range", "builtins.xrange", "six.moves.range")


@follows("builtins.")
def _arithmetic(run: "Run", dotted: str, *args: Any, **kwargs: Any) -> Any:
    name = dotted.removeprefix("builtins.")
    if name not in ("int", "float", "round", "abs", "min", "max", "divmod", "pow") or not args:
        return NotImplemented
    if name == "abs" and isinstance(args[0], Tensor):
        return kernels.operate(run, name, torch.abs, list(args), {})
    if name == "pow" and len(args) == 2:
        return run.operate(name, list(args))
    if name in ("min", "max") and len(args) == 1:
        args = tuple(all_items(run, args[0]))
        if len(args) == 1:
            return args[0].derived(run, Unknown) if isinstance(args[0], Unknown) else args[0]
    if name in ("min", "max") and ("key" in kwargs or not args):
        return run.join_all(args)
    operands = [as_number(run, value) for value in args]
    if name == "pow" or (name == "round" and len(args) > 1):
        return run.at_run_time(operands, Number)
    if is_plain(operands):
        return natively(run, getattr(builtins, name), *operands)
    if name == "divmod":
        return run.operate("floordiv", operands), run.operate("mod", operands)
    if all(isinstance(operand, Unknown | int | float) for operand in operands):
        result = formula(run, name, lambda *known: natively(run, getattr(builtins, name), *known), operands)
    else:
        result = run.at_run_time(operands, Unknown if name in ("min", "max", "abs") else Number)
    result.is_integer |= name == "int"
    return result


@follows("builtins.sum")
def _sum(run: "Run", items: Any, start: Any = 0) -> Any:
    known = listed(run, items)
    if known is None:
        typical = run.operate("add", [start, run.join_all(all_items(run, items))])
        return typical if isinstance(typical, Tensor | Array) else run.at_run_time([typical])
    return functools.reduce(lambda total, item: run.operate("add", [total, item]), known, start)


@follows("builtins.str")
def _str(run: "Run", value: Any = "") -> Any:
    return str(value) if isinstance(value, str | int | float | None) else run.at_run_time([value], Text)


@follows("builtins.bool")
def _bool(run: "Run", value: Any = False) -> Any:
    return run.truth(value)


@follows("builtins.len")
def _len(run: "Run", value: Any) -> Any:
    return run.length(value)


@follows("builtins.slice")
def _slice(run: "Run", first: Any, *rest: Any) -> Any:
    return slice(first, *rest[:2])


@follows("builtins.range")
def _range(run: "Run", first: Any, second: Any = MISSING, step: Any = 1) -> Any:
    start, stop = (0, first) if second is MISSING else (first, second)
    if isinstance(stop, Unknown) and stop.cause.kind != "input" and run.is_building_a_model:
        start, stop = run.as_size(start, "count"), run.as_size(stop, "count")
    start, stop = as_number(run, start), as_number(run, stop)
    if is_plain([start, stop, step]):
        return natively(run, range, start, stop, step)
    is_from_zero = is_whole(start) and start == 0 and is_whole(step) and step == 1 and isinstance(stop, Unknown)
    count = stop if is_from_zero else run.at_run_time([start, stop, step], Integer)
    return Series(counter(run, start, None), count, may_be_empty=True)


def _lazily(run: "Run", value: Any) -> Sequence[Any] | Series:
    """The items, as a list if they are few enough."""
    items = run.iterate(value)
    return as_series(run, items) if isinstance(items, Series) or items[LONGEST_SEQUENCE:] else items


@follows("builtins.")
def _collected(run: "Run", dotted: str, value: Any = ()) -> Any:
    kind = dotted.removeprefix("builtins.")
    return _as(run, kind, value) if kind in ("list", "tuple", "set", "frozenset") else NotImplemented


def _as(run: "Run", kind: str, value: Any) -> Any:
    items = _lazily(run, value)
    if kind.endswith("set"):
        if isinstance(items, Series) or not all(map(is_key, items)):
            return run.at_run_time([value])
        return frozenset(items)
    if isinstance(value, Unknown) and value.name == "shape":
        return value
    if isinstance(items, Series):
        return run.series(run.join_all(all_items(run, items)), items.count)
    return tuple(items) if kind == "tuple" else run.heap.born(list(items))


@follows("builtins.dict", "collections.OrderedDict", takes_hidden=True)
def _dict(run: "Run", entries: Any = (), /, **more: Any) -> Any:
    known = None if MORE in more else as_dict(run, entries)
    return run.at_run_time([entries, more]) if known is None else run.heap.born(known | more)


@follows("builtins.reversed")
def _reversed(run: "Run", value: Any) -> Any:
    items = run.iterate(value)
    return run.series(run.join_all(all_items(run, items)), items.count) if isinstance(items, Series) else items[::-1]


@follows("builtins.sorted")
def _sorted(run: "Run", value: Any, **options: Any) -> Any:
    items = listed(run, value)
    return _as(run, "list", value) if items is None else run.heap.born(in_order(run, items, **options))


@follows("builtins.enumerate")
def _enumerate(run: "Run", iterable: Any, start: Any = 0) -> Any:
    items = _lazily(run, iterable)
    if not isinstance(items, Series):
        return [(run.operate("add", [start, index]), item) for index, item in enumerate(items)]
    index, pairs = counter(run, start, items.count), items.mapped(lambda item: item)
    pairs.make = lambda position: (index(position), items.make(position))
    return pairs


@follows("builtins.zip", takes_hidden=True)
def _zip(run: "Run", *values: Any, strict: Any = False) -> Any:
    if values and isinstance(values[-1], Spread):
        return _transposed(run, values[-1]) if len(values) == 1 else NotImplemented
    iterators = [id(value) for value in values if isinstance(value, Cursor)]
    if len(set(iterators)) < len(iterators):  # `zip(it, it)` takes its items in turns
        return NotImplemented
    columns = [_lazily(run, value) for value in values]
    known = [column for column in columns if not isinstance(column, Series)]
    counts = [run.length(column) for column in columns]
    lazy = [column for column in columns if isinstance(column, Series)]
    are_as_long = not any(is_whole(run.length(column)) or column.is_batches for column in lazy)  # so it is assumed
    if are_as_long and (known or not columns):
        rows = range(min(map(len, known), default=0))
        return [tuple(c.typical() if isinstance(c, Series) else c[index] for c in columns) for index in rows]
    series = [as_series(run, column) for column in columns]
    count = min(counts) if all(map(is_whole, counts)) else run.number("the shortest of several is unknown")
    ends = [is_whole(count) and one.has_odd_last and own == count for one, own in zip(series, counts, strict=True)]

    def make(position: Position) -> Any:
        is_last, pairs = position is Position.LAST, zip(series, ends, strict=True)
        return tuple(one.typical() if is_last and not end else one.make(position) for one, end in pairs)

    may_be_empty, is_batches = any(one.may_be_empty for one in series), any(one.is_batches for one in series)
    return Series(make, count, any(ends), may_be_empty, is_batches=is_batches)


def _transposed(run: "Run", spread: Spread) -> Any:
    """`zip(*rows)` of any number of rows."""
    rows = run.current(spread.aliases[0])
    row = rows.typical() if isinstance(rows, Series) and len(spread.aliases) == 1 else None
    if not isinstance(row, tuple | list) or not isinstance(rows, Series):
        return spread.derived(run, Unknown)
    return [run.series(item, rows.count) for item in row]


@follows("builtins.map")
def _map(run: "Run", function: Any, *values: Any) -> Any:
    rows = _zip(run, *values)
    if rows is NotImplemented:
        return NotImplemented
    if isinstance(rows, Series):
        return run.series(run.call(function, list(rows.typical())), rows.count)
    return Cursor(run, [run.call(function, list(row)) for row in rows])


@follows("builtins.filter")
def _filter(run: "Run", function: Any, value: Any) -> Any:
    items = listed(run, value)
    truths = [run.truth(item if function is None else run.call(function, [item])) for item in items or ()]
    if items is None or not all(isinstance(truth, bool) for truth in truths):
        return run.series(run.join_all(all_items(run, value)))
    return Cursor(run, [item for item, truth in zip(items, truths, strict=True) if truth])


@follows("builtins.iter")
def _iter(run: "Run", value: Any) -> Any:
    return value if isinstance(value, Cursor) else Cursor(run, run.iterate(value))


@follows("builtins.next")
def _next(run: "Run", iterator: Any, default: Any = MISSING) -> Any:
    if isinstance(iterator, Instance):
        return run.call_method(iterator, "__next__")
    if isinstance(iterator, Series):
        return iterator.make(Position.FIRST)
    if not isinstance(iterator, Cursor):  # we hold `enumerate(...)` and its kin as lists, and can't tell how far on
        return as_series(run, run.iterate(iterator)).typical()
    item = iterator.call___next__(run)
    if item is MISSING and default is MISSING:
        raise Dead
    return default if item is MISSING else item


@follows("builtins.any")
def _any(run: "Run", value: Any, stops_at: bool = True) -> Any:
    items = listed(run, value)
    truths = [run.truth(item) for item in (all_items(run, value) if items is None else items)]
    if items is not None and any(truth is stops_at for truth in truths):
        return stops_at
    is_known = items is not None and all(isinstance(truth, bool) for truth in truths)
    return not stops_at if is_known else run.at_run_time(truths)


@follows("builtins.all")
def _all(run: "Run", value: Any) -> Any:
    return _any(run, value, stops_at=False)


def _about_classes(run: "Run", *involved: Any) -> Unknown:
    unknown = run.at_run_time(list(involved))
    unknown.may_guard = True
    return unknown


@follows("builtins.isinstance")
def _isinstance(run: "Run", value: Any, kinds: Any) -> Any:
    answers = [run.answering(value).is_a(run, kind) for kind in resolved(run, leaves(kinds))]
    if True in answers:
        return True
    return _about_classes(run, value) if None in answers else False


@follows("builtins.type")
def _type(run: "Run", value: Any) -> Any:
    if isinstance(value, nn.Module | Instance):
        return run.attribute(value, "__class__")
    if isinstance(value, Tensor):
        return External("torch.Tensor")
    cls = next((cls for cls in (bool, int, float, str, list, tuple, dict) if isinstance(value, cls)), None)
    return _about_classes(run, value) if cls is None else External(f"builtins.{cls.__name__}")


@follows("builtins.callable")
def _callable(run: "Run", value: Any) -> Any:
    if isinstance(value, Function | Bound | Class | nn.Module):
        return True
    return _about_classes(run, value) if isinstance(value, Value) else False


@follows("builtins.getattr")
def _getattr(run: "Run", owner: Any, name: Any, default: Any = MISSING) -> Any:
    if not isinstance(name, str):
        unknown = run.at_run_time([name])
        unknown.aliases = (owner,)
        return unknown
    return default if default is not MISSING and _hasattr(run, owner, name) is False else run.attribute(owner, name)


@follows("builtins.hasattr")
def _hasattr(run: "Run", owner: Any, name: Any) -> Any:
    answering, answer = run.answering(owner), None
    if isinstance(name, str) and isinstance(answering, Instance):
        answer = answering.has(run, name)
    elif isinstance(name, str) and isinstance(owner, External):
        answer = owner.has(name)
        run.has_asked_for_features |= answer is True
        answer = False if answer and run.probe.world.lacks_features else answer
    elif isinstance(name, str) and not isinstance(owner, Value):
        answer = hasattr(owner, name) if name != "module" else None
    return _about_classes(run, owner) if answer is None else answer


@follows("builtins.setattr", "builtins.object.__setattr__")
def _setattr(run: "Run", owner: Any, name: Any, value: Any) -> Any:
    return run.set_attribute(owner, name, value) if isinstance(name, str) else NotImplemented


@follows("builtins.super")
def _super(run: "Run", cls: Any = None, receiver: Any = None) -> Any:
    frame = next((frame for frame in reversed(run.frames) if frame.function and frame.function.owner), None)
    if frame and frame.function and (cls is None or not isinstance(cls, Class)):
        cls, receiver = frame.function.owner, frame.receiver
    return Super(receiver, cls) if isinstance(cls, Class) else NotImplemented


@follows("builtins.vars")
def _vars(run: "Run", value: Any) -> Any:
    return run.attribute(value, "__dict__")


@follows("builtins.globals")
def _globals(run: "Run") -> Any:
    source = run.frame.scope.source
    return Globals(Module(source, None, source.name))


@follows("builtins.locals")
def _locals(run: "Run") -> Any:
    scope = run.frame.scope
    if scope.parent is None:
        return _globals(run)
    return run.heap.born({name: value for name, value in scope.names.items() if name.isidentifier()})


@follows("builtins.eval")
def _eval(run: "Run", text: Any) -> Any:
    """As in `eval(args.model)`."""
    if isinstance(text, str) and all(map(str.isidentifier, text.split("."))):
        with contextlib.suppress(SyntaxError):
            return run.evaluate(expression_in(text))
    return NotImplemented


@follows("builtins.exit", "builtins.quit", "sys.exit", "os._exit")
def _exit(run: "Run", status: Any = None) -> Any:
    raise Dead if isinstance(status, str | int) and status else Stop
