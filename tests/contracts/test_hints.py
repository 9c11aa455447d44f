"""Which values each kind of hint lets through."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Optional, Self, TypedDict, TypeVar

import numpy as np
import pytest
import torch
from beartype import BeartypeConf, beartype
from beartype.roar import BeartypeCallHintViolation
from beartype.vale import Is
from helpers import DEVICES, refused, z
from jaxtyping import Bool, Float, Float32, Int, Shaped, jaxtyped
from torch import Tensor, nn
from typing_extensions import TypeAliasType

import shapecontracts as sc

Row = Float[Tensor, "n"]
Aliased = TypeAliasType("Aliased", Row)
Bound = TypeVar("Bound", bound=Row)
Tree = Row | list["Tree"]


@dataclass
class Batch:
    x: Row
    name: str = ""
    extra: Row = None


class Pair(NamedTuple):
    x: Row
    y: Row


class Entry(TypedDict):
    x: Row
    y: NotRequired[Row]


@dataclass
class Chain:
    x: Row
    rest: "Chain | None" = None


def beside_a_row(hint):
    def function(first: Row, value):
        return value

    function.__annotations__["value"] = hint
    return sc.contract(function)


ok, off = z(3), z(4)
HINTS = {
    "jaxtyping": (Row, [ok, nn.Parameter(ok), ok.half(), ok.to_sparse()], [off, ok.long(), ok.numpy(), None, 3]),
    "one dtype": (Float32[Tensor, "n"], [ok], [ok.double()]),
    "any dtype": (Shaped[Tensor, "n"], [ok.bool()], [off]),
    "nested hint": (Float[Row, "2"], [z(2, 3)], [z(3, 2)]),
    "any array": (Float[Any, "n"], [ok, ok.numpy()], [off.numpy(), [1, 2, 3]]),
    "numpy": (Float[np.ndarray, "n"], [np.zeros(3)], [np.zeros(4), np.zeros(3, int), ok]),
    "validator": (Annotated[Tensor, sc.shape("n")], [ok, ok.long()], [off, ok.numpy()]),
    "validator dtype": (Annotated[Tensor, sc.shape("n", torch.long)], [ok.long()], [ok]),
    "validator category": (Annotated[Tensor, sc.shape("n", (Int, bool))], [ok.int(), ok.bool()], [ok]),
    "validator optional": (Annotated[Tensor | None, sc.shape("n")], [None, ok], [off]),
    "two validators": (Annotated[Tensor, sc.shape("n"), Is[lambda t: t.requires_grad]], [nn.Parameter(ok)], [ok]),
    "optional": (Optional[Row], [None, ok], [off, 3]),  # noqa: UP045
    "union": (Row | Float[Tensor, "n n"] | int, [ok, z(3, 3), 7], [z(3, 4), "7"]),
    "union with any tensor": (Row | Tensor, [ok, off], [None]),
    "tuple": (tuple[Row, int], [(ok, 1)], [(off, 1), (ok, "1"), (ok,), [ok, 1]]),
    "open tuple": (tuple[Row, ...], [(), (ok, ok)], [(ok, off)]),
    "list": (list[Row], [[], [ok] * 3], [[ok, off], (ok,)]),
    "sequence": (Sequence[Row], [[ok], (ok,)], [(off,)]),
    "iterable": (Iterable[Row], [[ok], iter([off])], [[off], 3]),
    "dict": (dict[str, Row], [{"a": ok}], [{"a": ok, "b": off}, {1: ok}]),
    "mapping of lists": (Mapping[str, list[Row]], [{"a": [ok]}], [{"a": [ok, off]}]),
    "dataclass": (Batch, [Batch(ok), Batch(ok, "", ok)], [Batch(off), Batch(ok, 1), Batch(ok, "", off), ok]),
    "named tuple": (Pair, [Pair(ok, ok)], [Pair(ok, off), (ok, ok)]),
    "typed dict": (Entry, [{"x": ok}, {"x": ok, "y": ok}], [{"x": ok, "y": off}, {"y": ok}]),
    "alias": (Aliased, [ok], [off]),
    "type variable": (Bound, [ok], [off]),
    "recursive alias": (Tree, [[ok, [ok, []]]], [[ok, [ok, [off]]]]),
    "recursive class": (Chain, [Chain(ok, Chain(ok))], [Chain(ok, Chain(ok, Chain(off)))]),
    "int": (int, [1, np.int64(1)], [1.5, "1"]),
    "float": (float, [1.5, 1], ["1"]),
    "list of int": (list[int], [[np.int32(1)]], [["1"]]),
    "literal": (Literal["mean"] | None, ["mean", None], ["sum"]),
    "callable": (Callable[[Row], Row], [len], [3]),
}


@pytest.mark.parametrize("name", HINTS)
def test_hint(name):
    hint, accepted, rejected = HINTS[name]
    function = beside_a_row(hint)
    for value in accepted:
        assert function(ok, value) is value
    for value in rejected:
        assert "value" in refused(function, ok, value).message


@pytest.mark.parametrize("device", DEVICES)
def test_names_are_shared_by_arguments_and_result(device):
    @sc.contract
    def pool(x: Float[Tensor, "b t d"], m: Bool[Tensor, "b t"], axis: int = 1) -> Float[Tensor, "b d"]:
        return x.sum(axis)

    x, m = z(2, 3, 4, device=device), z(2, 3, dtype=torch.bool, device=device)
    assert pool(x, m=m).shape == (2, 4)
    assert "of m" in refused(pool, x, m[:, :2]).message
    assert "of result" in refused(pool, x, m, 2).message


def test_every_element_is_checked_on_every_call():
    function = beside_a_row(list[Row])
    for position in range(10):
        values = [off if index == position else ok for index in range(10)]
        assert f"value[{position}]" in refused(function, ok, values).message


def test_a_failed_union_arm_leaves_no_bindings():
    @sc.contract
    def f(
        x: tuple[Float[Tensor, "a"], Float[Tensor, "a"]] | tuple[Float[Tensor, "b"], Float[Tensor, "a"]],
    ) -> Float[Tensor, "a"]:
        return x[1]

    assert f((z(2), z(5))).shape == (5,)


def test_unions_backtrack_as_far_as_the_result():
    @sc.contract
    def f(x: Float[Tensor, "a b"] | Float[Tensor, "b a"], size: int) -> Float[Tensor, "a"]:
        return z(size)

    assert [len(f(z(2, 3), size)) for size in (2, 3)] == [2, 3]
    refused(f, z(2, 3), 4)


def test_a_long_list_of_unions_stays_tractable():
    function = beside_a_row(list[Float[Tensor, "a"] | Float[Tensor, "b"]])
    values = [z(1), z(2)] * 100
    assert function(ok, values) is values
    refused(function, ok, [*values, z(5)])


@pytest.mark.parametrize("observed", [False, True])
def test_arguments_changed_in_place_count_as_they_came_in(observed):
    @sc.contract
    def f(x: Float[Tensor, "a b"], flag: Literal[0, 1], rows: int) -> Float[Tensor, "1 a b"] | Float[Tensor, "a"]:
        x.unsqueeze_(0) if flag else x.t_()
        return x if flag else z(rows)

    rows = np.int64(2) if observed else 2
    assert f(z(2, 3), 1, rows).shape == (1, 2, 3)
    assert f(z(2, 3), 0, rows).shape == (2,)
    refused(f, z(2, 3), 0, rows + 1)


def test_argument_order_does_not_matter_to_arithmetic():
    @sc.contract
    def f(edges: Float[Tensor, "n+1"], cells: Row | None) -> Float[Tensor, "2*n"]:
        return z(6)

    f(z(4), z(3))
    f(z(9), None)
    assert "n+1 is 4" in refused(f, z(5), z(3)).message


class Sized(nn.Module):
    def __init__(self):
        super().__init__()
        self.width, self.sizes, self.scale = 4, {"out": [7, 2]}, 0.5

    @sc.contract
    def forward(self, x: Float[Tensor, "{self.width} {k}+1"], k=2) -> Float[Tensor, "{self.sizes['out'][-1]} {len(x)}"]:
        return z(2, 4)

    @sc.contract(sizes="self")
    def by_attribute(self, x: Float[Tensor, "batch width"]) -> Float[Tensor, "batch width*{self.scale}"]:
        return x[:, :2]


def test_values_of_the_call():
    assert Sized()(z(4, 3)).shape == Sized()(z(4, 6), np.int64(5)).shape == (2, 4)
    assert "{self.width} is 4" in refused(Sized(), z(5, 3)).message
    assert "{k}+1 is 6" in refused(Sized(), z(4, 3), 5).message


def test_a_string_argument_is_never_run(tmp_path):
    target = tmp_path / "ran"
    with pytest.raises(sc.ContractError, match=r"\{k\}.*must be a number, not str"):
        Sized()(z(4, 3), f"open({str(target)!r}, 'w') and 2")
    assert not target.exists()


def test_sizes_from_attributes():
    assert Sized().by_attribute(z(9, 4)).shape == (9, 2)
    assert "self.width set width=4" in refused(Sized().by_attribute, z(9, 5)).message

    @sc.contract(sizes="model.cfg")
    def f(model, x: Row): ...

    with pytest.raises(sc.ContractError, match="no attribute 'cfg'"):
        f(Sized(), ok)


def test_same_device():
    @sc.contract(same_device=True)
    def f(x: Row, y: Shaped[Tensor, "..."]) -> Row:
        return x

    meta = z(3, device="meta")
    assert f(meta, meta) is f(meta, torch.tensor(1.0)) is meta
    finding = refused(f, meta, ok)
    assert (finding.message, finding.fix) == ("f: y is on cpu, but x is on meta", "y.to(x.device)")


def test_conf_replaces_the_lenient_default():
    @sc.contract(conf=BeartypeConf())
    def f(rate: float): ...

    f(1.0)
    assert refused(f, 1).rule == "contract-type"


def test_every_kind_of_parameter():
    @sc.contract
    def f(len: Row, /, isinstance: Row = None, *rest: Row, type: Row = off, **named: Row):
        return len, isinstance, rest, type, named

    assert f(ok) == (ok, None, (), off, {})
    assert f(ok, ok, ok, type=ok, len=ok)[2:] == ((ok,), ok, {"len": ok})
    assert "rest[1]" in refused(f, ok, ok, ok, z(5)).message
    assert "named['other']" in refused(f, ok, other=z(5)).message
    with pytest.raises(TypeError, match=r"f\(\) missing 1 required positional argument: 'len'"):
        f()


def test_the_function_keeps_its_face():
    def f(x: Row, /, k: int = 3, *, flag=False) -> Row:
        """Doc."""

    checked = sc.contract(f)
    assert inspect.signature(checked) == inspect.signature(f)
    assert (checked.__name__, checked.__qualname__, checked.__doc__) == (f.__name__, f.__qualname__, "Doc.")
    assert inspect.getsource(checked) == inspect.getsource(f)


def test_other_decorators_see_the_call_as_it_was_made():
    seen = []

    def spy(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            seen.append((len(args), list(kwargs)))
            return function(*args, **kwargs)

        return wrapper

    @sc.contract
    @spy
    @torch.no_grad()
    def f(x: Row, y: Row, k=1) -> Row:
        return x

    f(ok, y=ok)
    assert seen == [(1, ["y"])]
    refused(f, ok, y=off)


def test_a_decorator_that_supplies_arguments_is_reported():
    def f(x: Row, y: Row):
        return y

    supplied = sc.contract(functools.wraps(f)(lambda x: f(x, off)))
    with pytest.warns(sc.ShapeWarning, match="changes its parameters"):
        assert supplied(ok) is off


def test_stacking_with_jaxtyped_is_harmless():
    def f(x: Row, y: Row) -> Row:
        return x

    theirs = jaxtyped(typechecker=beartype)
    for stacked in (sc.contract(theirs(f)), theirs(sc.contract(f)), sc.contract(sc.contract(f))):
        assert stacked(ok, ok) is ok
        with pytest.raises(TypeError):
            stacked(ok, off)


def test_a_class_covers_each_method_with_a_shape_hint():
    @sc.contract
    class Kit:
        def __init__(self, x: Row):
            self._x = x

        def plain(self, k: int):
            return k

        def method(self, x: Float[Tensor, "3"]) -> Self:
            return self

        @staticmethod
        def static(x: Float[Tensor, "3"]): ...

        @classmethod
        def make(cls, x: Float[Tensor, "3"]) -> "Kit":
            return cls(x)

        @property
        def x(self) -> Float[Tensor, "3"]:
            return self._x

        @x.setter
        def x(self, value: Float[Tensor, "3"]):
            self._x = value

        @functools.cached_property
        def cached(self) -> Float[Tensor, "3"]:
            return self._x

    kit = Kit.make(ok).method(ok)
    assert kit.plain("unchecked") == "unchecked"
    assert kit.x is kit.cached is ok
    for wrong in (kit.method, kit.static, Kit.make, lambda x: setattr(kit, "x", x), lambda x: Kit(x).x):
        refused(wrong, off)
    refused(lambda: Kit(off).cached)
    refused(Kit, z(1, 1))


def test_descriptors_can_be_decorated_from_outside():
    class Kit:
        @sc.contract
        @staticmethod
        def static(x: Float[Tensor, "3"]):
            return x

    assert Kit().static(ok) is ok
    refused(Kit.static, off)


def test_records_are_checked_at_construction():
    @sc.contract
    @dataclass(frozen=True, slots=True)
    class Sample:
        x: Row
        y: Row = field(default_factory=lambda: z(3))

    @sc.contract
    class Point(NamedTuple):
        x: Row
        y: Row

    assert Sample(ok).y.shape == Point(ok, ok).y.shape == (3,)
    assert refused(Sample, ok, off).message.startswith("Sample: axis 0 (n) of y")
    refused(Point, ok, y=off)


def test_contract_below_dataclass_is_not_silently_useless():
    with pytest.raises(sc.ContractError, match="above @dataclass"):

        @dataclass
        @sc.contract
        class Sample:
            x: Row


def test_coroutines():
    @sc.contract
    async def f(x: Row, result) -> Row:
        await asyncio.sleep(0)
        return result

    assert inspect.iscoroutinefunction(f)
    assert asyncio.run(f(ok, ok)) is ok
    refused(asyncio.run, f(ok, off))


def test_generators():
    closed = []

    @sc.contract
    def f(x: Row) -> Generator[Float[Tensor, "rows n"], Tensor, Row]:
        try:
            sent = yield z(1, 3)
            yield sent
        except KeyError:
            yield z(9, 3)
        finally:
            closed.append(True)
        return x

    assert inspect.isgeneratorfunction(f)
    stream = f(ok)
    next(stream)
    assert stream.send(z(2, 3)).shape == (2, 3)
    with pytest.raises(StopIteration) as stop:
        next(stream)
    assert stop.value.value is ok
    stream = f(ok)
    next(stream)
    assert stream.throw(KeyError()).shape == (9, 3)
    stream.close()
    assert closed == [True, True]
    assert "of yielded" in refused(next, f(off)).message


def test_async_generators():
    @sc.contract
    async def f(x: Row, items) -> AsyncIterator[Row]:
        for item in items:
            yield item

    async def collect(items):
        return [item async for item in f(ok, items)]

    assert inspect.isasyncgenfunction(f)
    assert len(asyncio.run(collect([ok, ok]))) == 2
    refused(asyncio.run, collect([ok, off]))


def test_context_managers_work_in_either_order():
    def f(x: Row) -> Iterator[Row]:
        yield x

    for manager in (sc.contract(contextlib.contextmanager(f)), contextlib.contextmanager(sc.contract(f))):
        with manager(ok) as value:
            assert value is ok


def test_plain_beartype_enforces_shape_one_value_at_a_time():
    @beartype
    def f(x: Annotated[Tensor, sc.shape("n n")], y: Annotated[Tensor, sc.shape("n 3", Float)]):
        return y

    assert f(z(2, 2), z(5, 3)).shape == (5, 3)
    for wrong in [(z(2, 3), z(5, 3)), (z(2, 2), z(2, 2)), (z(2, 2), z(5, 3).long())]:
        with pytest.raises(BeartypeCallHintViolation):
            f(*wrong)


@pytest.mark.parametrize(
    ("hint", "reason"),
    [
        (Float[Tensor, "n + 1"], "without any"),
        (Float[Tensor, "in-features"], "not a name"),
        (Float[Tensor, "n 3 torch.long"], "dtype"),
        (list[Float[Tensor, "seq-len"]], "no axis is called seq"),
        (Float[Tensor, "first+1"], r"write \{first\}"),
        (Float[Tensor, "{k}"], "no parameter is called k"),
        (Float, "needs an array type"),
        ("batch d", "cannot be resolved"),
    ],
)
def test_malformed_hints_fail_at_decoration(hint, reason):
    with pytest.raises(sc.ContractError, match=reason):
        beside_a_row(hint)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: sc.contract(3), "not int"),
        (lambda: sc.contract(nn.ReLU()), "use attach"),
        (lambda: sc.contract(sizes=3), "sizes must"),
        (lambda: sc.contract(sizes="cfg")(lambda x: x), "start with one"),
        (lambda: sc.contract(conf={}), "BeartypeConf"),
        (lambda: sc.shape(("a", "b")), "must be a str"),
        (lambda: sc.shape("a", "float"), "dtype must"),
    ],
)
def test_bad_requests(make, reason):
    with pytest.raises(sc.ContractError, match=reason):
        make()
