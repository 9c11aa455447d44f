"""The generated check against the general path, and both against jaxtyping."""

import contextlib
import gc
import json
import random
import tracemalloc

import jaxtyping
import pytest
import torch
from beartype import beartype
from helpers import ROOT, general_path_only
from hypothesis import given, settings
from hypothesis import strategies as st
from jaxtyping import Float, Int, Shaped, jaxtyped
from torch import Tensor

import shapecontracts as sc
from shapecontracts.contracts.tracing import CAN_COMPILE_CHECKS
from shapecontracts.dims.expressions import evaluate
from shapecontracts.dims.notation import parse_dims

DIM_STRINGS = [
    text for text in json.loads((ROOT / "tests/data/dim-strings.json").read_text()) if "torch.long" not in text
]


def with_hints(x, y, result):
    def function(x, y, k, result):
        return result

    function.__annotations__ = {"x": x, "y": y, "return": result}
    return function


def passes(function, *args):
    try:
        function(*args)
    except jaxtyping.TypeCheckError:
        return False
    return True


def near(text, sizes, rng):
    """A shape that fits the dims, or misses them narrowly."""
    shape = []
    for axis in parse_dims(text).axes:
        if axis.variadic:
            span = sizes.setdefault(axis.name or "...", [rng.randint(1, 3) for _ in range(rng.randint(0, 2))])
            shape += [1 if axis.broadcast and rng.random() < 0.3 else size for size in span]
        elif axis.expr:
            names = {name: sizes.setdefault(name, rng.randint(1, 4)) for name in axis.needs}
            shape.append(max(0, evaluate(axis.expr, names, {"{k}": 2})))
        else:
            size = sizes.setdefault(axis.name, rng.randint(1, 4)) if axis.size is None else axis.size
            shape.append(1 if axis.broadcast and rng.random() < 0.3 else size)
    chance = rng.random()
    if chance < 0.1 and shape:
        shape[rng.randrange(len(shape))] += 1
    elif chance < 0.15:
        shape = shape[1:]
    elif chance < 0.2:
        shape = [rng.randint(1, 2), *shape]
    return shape


def meta(shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def test_we_agree_with_jaxtyping_on_real_dim_strings():
    rng, verdicts = random.Random(0), []
    for index, text in enumerate(DIM_STRINGS):
        other = DIM_STRINGS[index - rng.choice([0, 1, 2])]  # sorted, so neighbours share names
        # jaxtyping needs the names in arithmetic bound by an earlier axis; we don't.
        needed = [name for dims in (text, other) for axis in parse_dims(dims).axes for name in axis.needs]
        texts = (" ".join(needed), text, other)
        function = with_hints(*(Float[Tensor, dims] for dims in texts))
        ours, theirs = sc.contract(function), jaxtyped(typechecker=beartype)(function)
        for _ in range(12):
            sizes = {}
            x, y, result = (meta(near(dims, sizes, rng)) for dims in texts)
            verdicts.append(passes(theirs, x, y, 2, result))
            assert passes(ours, x, y, 2, result) == verdicts[-1], (texts, x.shape, y.shape, result.shape)
    assert 0.3 < sum(verdicts) / len(verdicts) < 0.8


TOKENS = st.sampled_from(["a", "b", "c", "#a", "#b", "2", "#2", "_", "a+1", "#a*b", "min(a,b)", "{k}"])
SPANS = st.sampled_from(["", "", "*s", "*#s", "*t", "..."])
DIMS = st.builds(
    lambda x, span, y: " ".join([*x, span, *y]), st.lists(TOKENS, max_size=2), SPANS, st.lists(TOKENS, max_size=1)
)
LEAVES = st.tuples(st.just("array"), DIMS, st.sampled_from([Float, Shaped, Int])) | st.sampled_from(
    [("none",), ("int",), ("tensor",)]
)
TREES = st.recursive(
    LEAVES, lambda inner: st.tuples(st.sampled_from(["list", "dict", "tuple", "union"]), inner, inner), max_leaves=5
)


def hint_of(tree):
    kind, *parts = tree
    if kind == "array":
        return parts[1][Tensor, parts[0]]
    if not parts:
        return {"none": type(None), "int": int, "tensor": Tensor}[kind]
    one, other = map(hint_of, parts)
    return {"list": list[one], "dict": dict[str, one], "tuple": tuple[one, other], "union": one | other}[kind]


def value_of(tree, sizes, rng):
    kind, *parts = tree
    if kind == "array":
        return meta(
            near(parts[0], sizes, rng), torch.long if (parts[1] is Int) != (rng.random() < 0.03) else torch.float
        )
    if not parts:
        return {"none": None, "int": 1, "tensor": meta([2])}[kind]
    if kind == "union":
        return value_of(rng.choice(parts), sizes, rng)
    if kind == "tuple":
        return tuple(value_of(part, sizes, rng) for part in parts)
    items = [value_of(parts[0], sizes, rng) for _ in range(rng.randint(0, 2))]
    return items if kind == "list" else {str(index): item for index, item in enumerate(items)}


@settings(max_examples=400)
@given(st.tuples(TREES, TREES, TREES))
def test_the_generated_checks_never_change_the_verdict(trees):
    try:
        function = sc.contract(with_hints(*map(hint_of, trees)))
    except sc.ContractError as error:
        assert "no axis is called" in str(error)
        return
    as_compiled = function.__globals__["_sc_traced"]
    rng = random.Random(0)
    for _ in range(15):
        sizes = {}
        x, y, result = (value_of(tree, sizes, rng) for tree in trees)
        with general_path_only():
            verdict = passes(function, x, y, 2, result)
        assert passes(function, x, y, 2, result) == verdict
        # An older torch.compile can't trace the checks, so there the compiled variant lets everything through.
        assert passes(as_compiled, x, y, 2, result) == (verdict or not CAN_COMPILE_CHECKS)


FAST_FORMS = {
    "plain": (Float[Tensor, "b t"], meta([2, 3])),
    "variadic": (Float[Tensor, "*b t"], meta([2, 3])),
    "broadcast": (Float[Tensor, "*#b #t"], meta([2, 3])),
    "arithmetic": (Float[Tensor, "t+{k} t"], meta([5, 3])),
    "optional": (Float[Tensor, "b t"] | None, meta([2, 3])),
    "none": (Float[Tensor, "b t"] | None, None),
    "second arm": (Float[Tensor, "b"] | Float[Tensor, "b t"], meta([2, 3])),
    "tuple": (tuple[Float[Tensor, "b"], int], (meta([2]), 1)),
    "list": (list[Float[Tensor, "b"]], [meta([2])] * 2),
    "no shape": (list[int] | None, [1]),
}


@pytest.mark.parametrize("form", FAST_FORMS)
def test_usual_forms_stay_on_the_fast_path(form, monkeypatch):
    hint, value = FAST_FORMS[form]
    function = sc.contract(with_hints(hint, hint, hint))
    for general in ("_sc_enter", "_sc_resume"):
        monkeypatch.setitem(function.__globals__, general, None)
    assert function(value, value, 2, value) is value


@pytest.mark.parametrize("way", [contextlib.nullcontext, general_path_only])
def test_memory_does_not_grow_with_the_number_of_shapes(way):
    function = sc.attach(torch.nn.Identity(), "n -> n")
    checked = sc.contract("n -> n")(lambda x: sc.expect(function(x), "n"))
    with way():
        checked(meta([1]))
        tracemalloc.start()
        for size in range(2000):
            checked(meta([size]))
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert kept < 20_000
