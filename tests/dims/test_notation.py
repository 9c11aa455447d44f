import pytest

import shapecontracts as sc
from shapecontracts.dims.matching import Bindings, Claim, first_conflict
from shapecontracts.dims.notation import parse_dims
from shapecontracts.dims.signature import parse_signature


def agree(*pairs):
    claims = [Claim("x", parse_dims(dims), shape, {}) for dims, shape in pairs]
    return first_conflict(claims, Bindings({})) is None


@pytest.mark.parametrize(
    ("dims", "good", "bad"),
    [
        ("", (), (1,)),
        ("a a", (2, 2), (2, 3)),
        ("rgb=3 _", (3, 9), (4, 9)),
        ("_skipped _skipped", (1, 2), (1,)),
        ("... 3", (3,), (3, 2)),
        ("a *b a", (2, 5, 6, 2), (2, 5, 3)),
        ("n #n", (4, 1), (4, 2)),
        ("#3", (1,), (2,)),
        ("h//2 h", (3, 7), (4, 7)),
        ("a b min(a,b) max(a,b)+1", (2, 5, 2, 6), (2, 5, 5, 6)),
        ("a a**2 a%2 a/2", (4, 16, 0, 2), (4, 16, 0, 3)),
        ("a b a//b", (4, 2, 2), (4, 0, 2)),
        ("größe größe", (2, 2), (2, 1)),
        ("in out in", (1, 2, 1), (1, 2, 2)),
    ],
)
def test_one_shape(dims, good, bad):
    assert agree((dims, good))
    assert not agree((dims, bad))


def test_broadcasting_spans():
    assert agree(("*#b", (3, 1)), ("*#b", (4,)), ("*b", (2, 3, 4)))
    assert not agree(("*#b", (3, 1)), ("*#b", (4,)), ("*b", (3, 1)))
    assert not agree(("*b", (3,)), ("*#b", (1, 3)))
    assert agree(("*b", (3,)), ("b", (4,)))


@pytest.mark.parametrize(
    ("dims", "token", "reason"),
    [
        ("n + 1", "+", "without any"),
        ("batch in-features", "in-features", "not a name"),
        ("n 3 torch.long", "torch.long", "dtype"),
        ("a,b", "a,b", "commas"),
        ("*a *b", "*b", "only one"),
        ("a * b", "*", "name is missing"),
        ("-1 d", "-1", "negative"),
        ("*3", "*3", "before a name"),
        ("a# b", "a#", "start"),
        ("##a", "##a", "twice"),
        ("a...", "a...", "alone"),
        ("?a", "?a", "PyTree"),
        ("b self.width", "self.width", "braces"),
        ("exit()", "exit()", "can be called"),
        ("{self.__class__}", "{self.__class__}", "only numbers"),
        ("{self.reset()}", "{self.reset()}", "can be called"),
        ("a\0b", "a\0b", "not a name"),
    ],
)
def test_malformed_dims_point_at_the_token(dims, token, reason):
    with pytest.raises(sc.ContractError, match=reason) as caught:
        sc.shape(dims)
    _, shown, marker = str(caught.value).split("\n")
    assert shown[marker.index("^") : len(marker)] == token


@pytest.mark.parametrize("dims", ["a " * 2049, "(" * 33 + "a" + ")" * 33, "a" + "+a" * 2000, "-" * 4000 + "a"])
def test_oversized_dims(dims):
    with pytest.raises(sc.ContractError, match=r"at most 4096|32 deep") as caught:
        sc.shape(dims)
    assert len(str(caught.value)) < 400


def test_dims_at_the_limits_pass():
    assert agree(("a " + "(" * 32 + "a" + ")" * 32, (2, 2)))
    assert len(parse_dims("a " * 2048).axes) == 2048


def test_a_huge_power_is_a_mismatch_and_is_not_computed():
    assert not agree(("9**9**9**9", (3,)))


def test_signature_parts():
    signature = parse_signature("a min(a,b), mask: b -> logits: a, b,")
    assert [(p.label, p.dims.text) for p in signature.inputs] == [(None, "a min(a,b)"), ("mask", "b")]
    assert [(p.label, p.dims.text) for p in signature.outputs] == [("logits", "a"), (None, "b")]
    assert signature.is_tuple
    assert parse_signature("a ->").outputs[0].dims.axes == ()
    assert parse_signature("a").outputs == ()


@pytest.mark.parametrize("text", ["", "a -> b -> c", "x: a, x: b", "a, b + c", "x: y: a"])
def test_malformed_signatures(text):
    with pytest.raises(sc.ContractError, match=r"\^"):
        parse_signature(text)
