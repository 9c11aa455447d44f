"""Finds the arithmetic by which one size follows from others, of the kinds that people write."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

CONSTANTS = range(1, 1025)
_STRIDES = (2, 4, 8, 16, 32, 64)
_BINARY: dict[str, Callable[[int, int], int]] = {
    "{0}+{1}": lambda a, b: a + b,
    "{0}*{1}": lambda a, b: a * b,
    "{0}-{1}": lambda a, b: a - b,
    "{1}-{0}": lambda a, b: b - a,
    "{0}//{1}": lambda a, b: a // b,
    "{1}//{0}": lambda a, b: b // a,
}


class Formula(NamedTuple):
    template: str
    operands: tuple[int, ...]  # indexes of columns


def formula_for(sizes: Sequence[int], columns: Sequence[Sequence[int]], doubts: Collection[int]) -> Formula | None:
    """Each column has a size for each of `sizes`. A constant among the `doubts` may be a setting's value."""
    usable = [at for at, column in enumerate(columns) if len(set(column)) > 1 and min(column) > 0]
    for at in usable:
        pairs = set(zip(columns[at], sizes, strict=True))
        for template, constant, work_out in _with_a_constant(*max(pairs)):
            is_written = constant in CONSTANTS and (constant == 1 or constant not in doubts)
            if is_written and all(work_out(operand) == size for operand, size in pairs):
                return Formula(template, (at,))
    for first, second in itertools.combinations(usable, 2):
        triples = set(zip(columns[first], columns[second], sizes, strict=True))
        for template, combine in _BINARY.items():
            if len(triples) > 2 and all(combine(one, other) == size for one, other, size in triples):
                return Formula(template, (first, second))
    for three in itertools.combinations(usable, 3):
        if all(a * b * c == size for a, b, c, size in zip(*(columns[at] for at in three), sizes, strict=True)):
            return Formula("{0}*{1}*{2}", three)
    return None


def _with_a_constant(operand: int, size: int) -> Iterator[tuple[str, int, Callable[[int], int]]]:
    """Those that one pair of sizes suggests."""
    factor, step = size // operand, size - operand
    if factor > 1:
        yield f"{factor}*{{0}}", factor, lambda x: factor * x
    if step:
        yield f"{{0}}{step:+}", abs(step), lambda x: x + step
    near = round(operand / size) if size else 0
    for k in range(max(2, near - 1), near + 2):
        yield from _divisions(k)
    for k in _STRIDES:
        yield from _roundings(k)


def _roundings(k: int) -> Iterator[tuple[str, int, Callable[[int], int]]]:
    """Down and up again, as in an autoencoder."""
    yield f"{{0}}//{k}*{k}", k, lambda x: x // k * k
    yield f"({{0}}+{k - 1})//{k}*{k}", k, lambda x: (x + k - 1) // k * k


def _divisions(k: int) -> Iterator[tuple[str, int, Callable[[int], int]]]:
    yield f"{{0}}//{k}", k, lambda x: x // k
    yield f"({{0}}+{k - 1})//{k}", k, lambda x: (x + k - 1) // k
    yield f"{{0}}//{k}+1", k, lambda x: x // k + 1
