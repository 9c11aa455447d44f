"""The rest of Python's standard library."""

import collections
import contextlib
import itertools
import math
from typing import TYPE_CHECKING, Any

from ..frames import Stop
from ..sizes.size import is_whole
from ..syntax.branches import exception_classes
from ..values.base import LONGEST_SEQUENCE, MORE, Args, Bystander, Kwargs, Value, is_plain
from ..values.containers import Capped, product
from ..values.draws import between, drawn
from ..values.functions import Bound
from ..values.instances import Instance
from ..values.plain import natively
from ..values.series import Cursor, Series, all_items, as_series, counter, listed
from ..values.unknown import Number, Unknown, formula
from .registry import also_known_as, follows, harmless

if TYPE_CHECKING:
    from ..run import Run

harmless(
    *"logging warnings os sys time datetime json pickle pathlib glob re math random pprint shutil csv tempfile string "
    "io gc subprocess textwrap inspect typing itertools collections dataclasses contextlib statistics hashlib uuid "
    "platform socket copy gzip zipfile tarfile urllib traceback unicodedata codecs bisect operator".split(),
    except_for=("operator.setitem", "bisect.insort"),
)
also_known_as("typing", "typing_extensions")
_MATH = frozenset("sqrt ceil floor log log2 log10 exp gcd isqrt pow sin cos".split())


@follows("math.")
def _math(run: "Run", dotted: str, *args: Any) -> Any:
    name = dotted.removeprefix("math.")
    if name == "prod" and len(args) == 1 and (factors := listed(run, args[0])) is not None:
        return product(run, factors)
    if name not in _MATH or not args or not all(isinstance(value, int | float | Unknown) for value in args):
        return run.at_run_time(list(args), Number)

    def compute(*known: Any) -> Any:
        return natively(run, getattr(math, name), *known)

    return compute(*args) if is_plain(args) else formula(run, f"math.{name}", compute, list(args))


@follows("copy.deepcopy")
def _deepcopy(run: "Run", value: Any) -> Any:
    copies: dict[int, Any] = {}

    def copy_part(part: Any) -> Any:
        part = run.current(part)
        if id(part) not in copies:
            run.spend()
            copies[id(part)] = part  # a cycle leads back to the original, which has the same shapes
            copies[id(part)] = run.answering(part).copied(run, copy_part)
        return copies[id(part)]

    return copy_part(value)


@follows("copy.copy")
def _copy(run: "Run", value: Any) -> Any:
    return run.answering(value).copied(run, run.current)


@follows("functools.partial")
def _partial(run: "Run", function: Any, /, *args: Any, **kwargs: Any) -> Bound:
    return Bound(function, args, kwargs)


@follows("functools.reduce")
def _reduce(run: "Run", function: Any, values: Any, *start: Any) -> Any:
    known = listed(run, values)
    if known is None or not (items := [*start, *known]):
        return NotImplemented
    total = items[0]
    for item in items[1:]:
        total = run.call(function, [total, item])
    return total


@follows("operator.")
def _operator(run: "Run", dotted: str, left: Any, right: Any) -> Any:
    name = dotted.removeprefix("operator.")
    return run.operate(name, [left, right]) if name in ("add", "sub", "mul", "floordiv") else NotImplemented


@follows("typing.cast")
def _cast(run: "Run", hint: Any, value: Any) -> Any:
    return value


@follows("types.SimpleNamespace", "argparse.Namespace")
def _namespace(run: "Run", **attributes: Any) -> Instance:
    return Instance(run, None, attributes)


@follows("dataclasses.replace")
def _replace(run: "Run", record: Any, /, **changes: Any) -> Any:
    attributes = run.current(record.attributes) if isinstance(record, Instance) else None
    if not isinstance(attributes, dict) or record.cls is None:
        return NotImplemented
    fields = {name: attributes[name] for name in record.cls.fields if name in attributes}
    return run.call(record.cls, [], fields | changes)


@follows("dataclasses.asdict")
def _asdict(run: "Run", record: Any) -> Any:
    attributes = run.current(record.attributes) if isinstance(record, Instance) else None
    if not isinstance(attributes, dict):
        return NotImplemented
    return run.heap.born({k: _asdict(run, v) if isinstance(v, Instance) else v for k, v in attributes.items()})


class NamedTuple(Value):
    title = "a named tuple's class"
    takes_hidden = True

    def __init__(self, cls: Any) -> None:
        self.cls = cls

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        pass

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        if MORE in kwargs or len(args) + len(kwargs) != len(self.cls._fields):
            return run.at_run_time([args, kwargs])
        return natively(run, lambda: self.cls(*args, **kwargs))


@follows("collections.namedtuple")
def _namedtuple(run: "Run", typename: Any, field_names: Any) -> Any:
    cls = natively(run, collections.namedtuple, typename, field_names) if is_plain([typename, field_names]) else None
    return NamedTuple(cls) if isinstance(cls, type) else NotImplemented


class Suppressing(Value):
    def __init__(self, kinds: list[type]) -> None:
        self._kinds = kinds

    def silenced(self, run: "Run") -> list[type]:
        return self._kinds


@follows("contextlib.suppress")
def _suppress(run: "Run", *kinds: Any) -> Suppressing:
    return Suppressing(exception_classes(kinds))


@follows("collections.deque")
def _deque(run: "Run", iterable: Any = (), maxlen: Any = None) -> Any:
    """As a list. One that drops its oldest items may have any length."""
    items = run.call(run.external("builtins.list"), [iterable])
    if maxlen is None:
        return items
    return run.series(run.join_all(all_items(run, items))) if run.truth(items) is not False else run.heap.born(Capped())


class Process(Bystander):
    title = "a process"

    def __init__(self, work: Bound) -> None:
        self._work = work

    def call_start(self, run: "Run") -> None:
        mark = run.heap.mark()
        with contextlib.suppress(Stop):
            run.call(self._work, [])
        run.heap.undo(mark)  # it works on copies


@follows("multiprocessing.Process", "torch.multiprocessing.Process")
def _process(run: "Run", *, target: Any, args: Any = (), name: Any = None, daemon: Any = None) -> Any:
    known = listed(run, args)
    return NotImplemented if known is None else Process(Bound(target, tuple(known)))


@follows("itertools.chain")
def _chain(run: "Run", *values: Any) -> Any:
    parts = [listed(run, value) for value in values]
    if any(part is None for part in parts):
        return run.series(run.join_all([item for value in values for item in all_items(run, value)]))
    return Cursor(run, [item for part in parts for item in part or ()])


@follows("itertools.cycle")
def _cycle(run: "Run", value: Any) -> Cursor:
    items = as_series(run, run.iterate(value))
    return Cursor(run, Series(items.make, run.number("it has no end"), is_batches=items.is_batches))


@follows("itertools.count")
def _count(run: "Run", start: Any = 0, step: Any = 1) -> Series:
    return Series(counter(run, start, None), run.number("it has no end"))


@follows("itertools.repeat")
def _repeat(run: "Run", item: Any, times: Any = None) -> Any:
    return run.series(item) if times is None else run.operate("mul", [(item,), times])


@follows("itertools.islice")
def _islice(run: "Run", value: Any, stop: Any) -> Any:
    items = run.iterate(value)
    if isinstance(items, Series):
        return Series(items.make, run.number("it is cut short"), is_batches=items.is_batches)
    return Cursor(run, items[:stop]) if is_whole(stop) else NotImplemented


@follows("itertools.pairwise")
def _pairwise(run: "Run", value: Any) -> Any:
    items = listed(run, value)
    return NotImplemented if items is None else list(itertools.pairwise(items))


@follows("itertools.product")
def _product(run: "Run", *values: Any) -> Any:
    factors = [listed(run, value) for value in values]
    known = [factor for factor in factors if factor is not None]
    is_short = len(known) == len(factors) and math.prod(map(len, known)) <= LONGEST_SEQUENCE
    return list(itertools.product(*known)) if is_short else NotImplemented


@follows("random.randint")
def _random_integer(run: "Run", a: Any, b: Any) -> Any:
    return drawn(run, between(a, run.operate("add", [b, 1])))


@follows("random.randrange")
def _random_of_range(run: "Run", *bounds: Any) -> Any:
    return drawn(run, between(*bounds) if 0 < len(bounds) < 3 else ())


@follows("random.random", "random.uniform", "random.gauss", "time.time", "time.perf_counter")
def _random_number(run: "Run", *args: Any) -> Any:
    return run.number("it is only known at run time")


@follows("random.choice")
def _choice(run: "Run", values: Any) -> Any:
    return run.join_all(all_items(run, values))


@follows("random.sample")
def _sample(run: "Run", values: Any, k: Any = 1) -> Any:
    return run.operate("mul", [[_choice(run, values)], k])


@follows("random.choices")
def _choices(run: "Run", values: Any, weights: Any = None, *, cum_weights: Any = None, k: Any = 1) -> Any:
    return _sample(run, values, k)


@follows("random.shuffle", "numpy.random.shuffle")
def _shuffle(run: "Run", values: Any) -> None:
    if isinstance(values, list):
        run.heap.restore(values, [run.join_all(values)] * len(values))
