"""beartype gives the verdicts, and its settings and conventions hold."""

import dataclasses
import importlib
import pickle
import sys
import warnings
from typing import Annotated, no_type_check

import pytest
import torch
from beartype import BeartypeConf, BeartypeStrategy, FrozenDict, beartype
from beartype.roar import BeartypeCallHintViolation
from helpers import refused, write, z
from jaxtyping import Float
from torch import Tensor

import shapecontracts as sc
from shapecontracts.contracts import verdicts
from shapecontracts.contracts.tracing import CAN_COMPILE_CHECKS
from shapecontracts.findings.errors import findings_so_far

Row = Float[Tensor, "n"]


class Complaint(Warning):
    pass


class Objection(Exception):
    def __init__(self, message):
        self.first_word = message.split()[0]


def pair_under(**settings):
    @sc.contract(conf=BeartypeConf(**settings))
    def pair(x: Row, y: Annotated[Tensor, sc.shape("n")], k: int = 1, result=None) -> Row:
        return x if result is None else result

    return pair


BROKEN = {
    "size": (z(2), z(3)),
    "dtype": (z(2).long(), z(2)),
    "plain hint": (z(2), z(2), "k"),
    "result": (z(2), z(2), 1, z(3)),
}
every_break = pytest.mark.parametrize("arguments", BROKEN.values(), ids=BROKEN)


@pytest.mark.parametrize(
    ("arguments", "validator"), [(BROKEN["size"], sc.shape("n")), (BROKEN["dtype"], sc.shape("...", Float))]
)
def test_the_verdict_is_beartypes_on_the_validator_of_shape(arguments, validator, monkeypatch, request):
    asked, is_bearable = [], verdicts.is_bearable

    def overruling(value, hint, conf):
        if not is_bearable(value, hint, conf=conf):
            asked.append(hint.__metadata__[0])
        return True

    monkeypatch.setattr(verdicts, "is_bearable", overruling)
    verdicts._test.cache_clear()
    request.addfinalizer(verdicts._test.cache_clear)
    assert pair_under()(*arguments) is arguments[0]
    assert asked[0] is validator


def test_a_nested_beartype_does_not_see_the_names():
    @beartype
    def inner(x: Annotated[Tensor, sc.shape("n")]): ...

    @sc.contract
    def outer(x: Float[Tensor, "n 2"] | Float[Tensor, "2 n"]):
        return inner(z(9))

    assert outer(z(2, 5)) is None


@every_break
def test_o0_checks_nothing(arguments):
    assert isinstance(pair_under(strategy=BeartypeStrategy.O0)(*arguments), Tensor)


@every_break
@pytest.mark.parametrize("category", [Complaint, UserWarning, DeprecationWarning])
def test_a_warning_as_the_violation_type(arguments, category):
    pair = pair_under(violation_type=category)
    with pytest.warns(category) as caught:
        assert isinstance(pair(*arguments), Tensor)
    (warning,) = caught
    assert isinstance(warning.message, sc.ShapeWarning)
    assert (warning.filename, warning.message.findings[0].severity) == (__file__, "warning")
    with sc.mode("off"):
        pair(*arguments)


@every_break
@pytest.mark.parametrize("kind", [Objection, ValueError, TypeError, BeartypeCallHintViolation])
def test_an_exception_as_the_violation_type(arguments, kind):
    pair = pair_under(violation_type=kind)
    with pytest.raises(kind) as caught:
        pair(*arguments)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, kind) and isinstance(error, sc.ShapeError)
        assert str(error) == str(error.findings[0])
        assert kind is not Objection or error.first_word
    with sc.mode("warn"), pytest.warns(sc.ShapeWarning):
        pair(*arguments)


def test_arguments_and_results_have_a_type_each():
    pair = pair_under(violation_param_type=Complaint, violation_return_type=Objection)
    with pytest.raises(Objection):
        pair(*BROKEN["result"])
    with pytest.warns(Complaint), pytest.raises(Objection):
        pair(z(2), z(3), 1, z(2, 2))
    pair = pair_under(violation_return_type=Complaint)
    refused(pair, *BROKEN["size"])
    with pytest.warns(Complaint):
        pair(*BROKEN["result"])


@pytest.mark.skipif(not CAN_COMPILE_CHECKS, reason="before 2.10, torch.compile can't trace the checks")
def test_conf_holds_in_compiled_code():
    def compiled(pair, **options):
        torch.compiler.reset()
        return torch.compile(lambda x, y: pair(x + 1, y), backend="eager", **options)

    assert compiled(pair_under(strategy=BeartypeStrategy.O0), fullgraph=True)(z(2), z(3)).shape == (2,)
    assert compiled(no_type_check(pair_under()), fullgraph=True)(z(2), z(3)).shape == (2,)
    with pytest.warns(Complaint):
        assert compiled(pair_under(violation_type=Complaint), fullgraph=True)(z(2), z(3)).shape == (2,)
    with pytest.raises(Objection):
        compiled(pair_under(violation_type=Objection))(z(2), z(3))


def test_hint_overrides_reach_shapes():
    pair = pair_under(hint_overrides=FrozenDict({Row: Row | None}))
    assert pair(None, z(2)) is None
    refused(pair, z(2), z(3))


@pytest.mark.parametrize("hint", [Row, "Float[Tensor, 'n']", "Unknown"])
@pytest.mark.parametrize("order", [(no_type_check, sc.contract), (sc.contract, no_type_check)])
def test_no_type_check(order, hint):
    def function(x: hint) -> hint:
        return x

    def generator(x: hint):
        yield x

    @dataclasses.dataclass
    class Record:
        x: hint

        @staticmethod
        def static(x: hint):
            return x

        @property
        def first(self) -> hint:
            return self.x

    inner, outer = order
    assert outer(inner(function))("text") == next(outer(inner(generator))("text")) == "text"
    assert outer(inner(Record))("text").first == Record.static("text") == "text"


def test_a_subclass_of_an_unchecked_class_is_checked():
    @no_type_check
    class Base: ...

    @sc.contract
    class Derived(Base):
        def method(self, x: Row): ...

    refused(Derived().method, "text")


def test_an_operator_may_return_not_implemented():
    @sc.contract
    class Left:
        def __add__(self, other) -> Row:
            return NotImplemented if isinstance(other, Right) else other

        def add(self) -> Row:
            return NotImplemented

    class Right:
        def __radd__(self, other):
            return 2

    assert Left() + Right() == 2
    refused(Left().__add__, z(2, 2))
    refused(Left().add)


def test_stacklevel_points_at_the_caller():
    @sc.contract
    def function(x: Row):
        warnings.warn("old", stacklevel=2)

    @sc.contract
    def generator(x: Row):
        yield warnings.warn("old", stacklevel=2)

    with pytest.warns(UserWarning) as caught:
        line = sys._getframe().f_lineno
        function(z(2)), next(generator(z(2)))
    assert [(warning.filename, warning.lineno) for warning in caught] == [(__file__, line + 1)] * 2


CLAWED = """
import dataclasses
from typing import Annotated, NamedTuple
import torch
from jaxtyping import Float
from torch import Tensor
import shapecontracts as sc

Row = Float[Tensor, "n"]

@sc.contract
def hinted(x: Row, y: Row) -> Row: return x + 1
@sc.contract
def validated(x: Annotated[Tensor, sc.shape("n")], y: Annotated[Tensor, sc.shape("n")]): return x
@sc.contract("n, n -> n")
def signed(x: Tensor, y: Tensor) -> Tensor: return sc.expect(x, "n")
@sc.contract
@torch.no_grad()
def stacked(x: Row, y: Row): return x

@sc.contract
class Model(torch.nn.Module):
    def forward(self, x: Row, y: Row): return x
    @classmethod
    def make(cls, x: Row, y: Row): return cls()
    def unshaped(self, k: int): return k

class Plain:
    @sc.contract
    def method(self, x: Row, y: Row) -> "Plain": return self

@sc.contract
@dataclasses.dataclass
class Record:
    x: Row
    y: Row

@sc.contract
class Pair(NamedTuple):
    x: Row
    y: Row

CHECKED = [hinted, validated, signed, stacked, Model(), Model.make, Plain().method, Record, Pair]
"""


CLAW = "from beartype.claw import beartype_this_package\nbeartype_this_package()"


@pytest.mark.filterwarnings("ignore:contracts are not checked in compiled code")
@pytest.mark.filterwarnings("error::beartype.roar.BeartypeWarning")
@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
def test_a_package_under_beartype_this_package(tmp_path, monkeypatch, future):
    name = f"clawed{len(future)}"
    write(tmp_path / name / "__init__.py", CLAW)
    write(tmp_path / name / "models.py", future + CLAWED)
    monkeypatch.syspath_prepend(tmp_path)
    models = importlib.import_module(f"{name}.models")
    for checked in models.CHECKED:
        checked(z(2), z(2))
        for arguments, message in (((z(2), z(3)), "set n=2"), ((z(2, 2), z(2)), "has 2 axes")):
            with pytest.raises(sc.ShapeError) as caught:
                checked(*arguments)
            assert message in findings_so_far(caught.value)[0].message
        with sc.mode("off"):
            checked(z(2, 2), z(2))
    with pytest.raises(BeartypeCallHintViolation):
        models.Model().unshaped("k")
    assert torch.compile(lambda x: models.hinted(x, x), fullgraph=True, backend="eager")(z(2)).tolist() == [1, 1]


def test_our_import_hook_beside_beartypes(tmp_path, monkeypatch):
    source = """
        from jaxtyping import Float
        from torch import Tensor
        def pair(x: Float[Tensor, "n"], y: Float[Tensor, "n"]): ...
        def assigns(x: Float[Tensor, "n"]):
            h: Float[Tensor, "n"] = x[1:]
        def unshaped(k: int): return k
    """
    for name, start in (("both_hooks", CLAW), ("our_hook", "")):
        write(tmp_path / name / "__init__.py", start)
        write(tmp_path / name / "models.py", source)
    monkeypatch.syspath_prepend(tmp_path)
    with sc.install_import_hook("both_hooks", "our_hook"):
        both, ours = importlib.import_module("both_hooks.models"), importlib.import_module("our_hook.models")
    for models in (both, ours):
        refused(models.pair, z(2), z(3))
        with pytest.warns(sc.ShapeWarning, match="of h is 1"):
            models.assigns(z(2))
    assert ours.unshaped("k") == "k"
    with pytest.raises(BeartypeCallHintViolation):
        both.unshaped("k")
