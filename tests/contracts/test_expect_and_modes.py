import pytest
import torch
from helpers import python, refused, z
from jaxtyping import Float
from torch import Tensor

import shapecontracts as sc


def test_expect_alone():
    x = z(2, 3)
    assert sc.expect(x, "b d", d=3) is sc.expect(x, "b {k}", k=3) is x
    assert "d=4" in refused(sc.expect, x, "b d", d=4).message
    assert refused(sc.expect, x, "3 2").fix == "tensor.transpose(0, 1)  # axes 0 and 1 are swapped"
    assert "is list" in refused(sc.expect, [1], "n").message


@pytest.mark.parametrize(("dims", "sizes"), [("a", {"b": 2}), ("a", {"a": "2"}), ("a+1", {}), ("a +", {})])
def test_expect_refuses_bad_requests(dims, sizes):
    with pytest.raises(sc.ContractError):
        sc.expect(z(2), dims, **sizes)


@pytest.mark.parametrize("decorate", [lambda f: f, torch.no_grad()])
def test_expect_shares_names_with_the_contract(decorate):
    @sc.contract
    @decorate
    def f(x: Float[Tensor, "*b d"], hidden, second, result) -> Float[Tensor, "*b classes"]:
        sc.expect(hidden, "*b k")
        [sc.expect(second, "k classes") for _ in range(1)]
        return result

    assert f(z(2, 3), z(2, 5), z(5, 7), z(2, 7)).shape == (2, 7)
    assert "set by x" in refused(f, z(2, 3), z(4, 5), z(5, 7), z(2, 7)).message
    assert "expect on line" in refused(f, z(2, 3), z(2, 5), z(6, 7), z(2, 7)).message
    assert "of result" in refused(f, z(2, 3), z(2, 5), z(5, 7), z(2, 8)).message


def test_expect_in_a_loop_rebinds_its_own_names_only():
    @sc.contract("n d")
    def f(x, parts):
        return [len(sc.expect(part, "rows d")) for part in parts]

    assert f(z(5, 3), [z(2, 3), z(1, 3)]) == [2, 1]
    assert "axis 1 of x set d=3" in refused(f, z(5, 3), [z(2, 3), z(1, 4)]).message


def test_a_helper_does_not_see_its_callers_names():
    def helper(y):
        return sc.expect(y, "n")

    assert sc.contract("n")(lambda x: helper(z(9)))(z(2)).shape == (9,)


def test_modes_apply_whenever_the_function_was_decorated():
    with sc.mode("off"):
        f = sc.contract("2 -> 2")(lambda x: sc.expect(x, "_") * 1)
        layer = sc.attach(torch.nn.ReLU(), "2")
        assert f(z(3, 3)).shape == layer(z(3, 3)).shape == (3, 3)
    for checked in (f, layer):
        refused(checked, z(3))
        with sc.mode("warn"), pytest.warns(sc.ShapeWarning) as caught:
            assert checked(z(3)).shape == (3,)
        (warning,) = caught
        assert (warning.filename, warning.message.findings[0].severity) == (__file__, "warning")


def test_mode_is_restored_after_an_error_and_refuses_unknown_names():
    with pytest.raises(KeyError), sc.mode("off"):
        raise KeyError
    with pytest.raises(sc.ContractError, match="'loud'"):
        sc.set_mode("loud")
    refused(sc.expect, z(1), "2")


PROGRAM = """
import sys, shapecontracts as sc
assert "torch" not in sys.modules and "beartype" not in sys.modules
import torch
@sc.contract("2")
def f(x, k: int = 0): ...
for args in [(torch.ones(3),), (torch.ones(2), "k"), (torch.ones(2),)]:
    try:
        print(f(*args))
    except sc.ShapeError:
        print("refused")
print("sympy" in sys.modules, "torch._dynamo" in sys.modules)
"""


def test_checks_stay_on_under_python_O_and_import_no_compiler():
    assert python("-O", "-c", PROGRAM).stdout.split() == ["refused", "refused", "None", "False", "False"]


def test_the_environment_sets_the_first_mode():
    assert python("-c", PROGRAM, SHAPECONTRACTS_MODE="off").stdout.split()[:3] == ["None"] * 3
    assert "SHAPECONTRACTS_MODE must be" in python("-c", PROGRAM, check=False, SHAPECONTRACTS_MODE="of").stderr
