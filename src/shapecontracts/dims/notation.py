"""Parses a dim string in jaxtyping's notation."""

import functools
import re
import unicodedata
from typing import NamedTuple

from ..findings.errors import ContractError
from .expressions import Expr, Malformed, leaves, parse_expression

MAX_LENGTH = 4096
_CONTEXT_SHOWN = 40


class Axis(NamedTuple):
    """One token. At most one of `name`, `size` and `expr` is set; with none, anything fits."""

    text: str
    name: str | None = None  # a variadic's name keeps its star, as `*b` and `b` are unrelated
    size: int | None = None
    expr: Expr | None = None
    needs: tuple[str, ...] = ()  # the dim names that `expr` uses
    label: str | None = None  # `rgb` in `rgb=3`
    variadic: bool = False
    broadcast: bool = False

    @property
    def title(self) -> str | None:
        """What a message calls this axis."""
        return self.label or self.name


class Dims(NamedTuple):
    text: str
    axes: tuple[Axis, ...]
    variadic_at: int | None
    values: tuple[Expr, ...]  # the `{...}` parts

    def fits_rank(self, rank: int) -> bool:
        return rank == len(self.axes) if self.variadic_at is None else rank >= len(self.axes) - 1

    def spans(self, rank: int) -> list[tuple[Axis, int, int]]:
        """Each axis with the range of positions that it covers in a shape of a fitting rank."""
        spans, start = [], 0
        for axis in self.axes:
            stop = start + (rank - len(self.axes) + 1 if axis.variadic else 1)
            spans.append((axis, start, stop))
            start = stop
        return spans

    def titles(self, rank: int) -> tuple[str | None, ...]:
        """The name of each position in a shape of this rank, where it has one."""
        titles: list[str | None] = [None] * rank
        for axis, start, stop in self.spans(rank) if self.fits_rank(rank) else ():
            if stop - start == 1 and axis.title:
                titles[start] = axis.title.lstrip("*")
        return tuple(titles)

    def without_values(self) -> "Dims":
        """These dims with any size allowed where `{...}` is used, for checks that can't see the call."""
        if not self.values:
            return self
        axes = [Axis(axis.text) if "{" in axis.text else axis for axis in self.axes]
        return Dims(self.text, tuple(axes), self.variadic_at, ())


def check_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise ContractError(f"a {what} must be a str such as 'batch 3 h w', not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise ContractError(f"a {what} may have at most {MAX_LENGTH} characters, and this one has {len(text)}")
    return text


def malformed(text: str, start: int, stop: int, reason: str) -> ContractError:
    """An error that underlines `text[start:stop]`."""
    stop = min(stop, start + _CONTEXT_SHOWN)
    left = max(0, start - _CONTEXT_SHOWN)
    shown = re.sub(r"\s", " ", text[left : stop + _CONTEXT_SHOWN])
    marker = " " * (start - left) + "^" * max(1, stop - start)
    return ContractError(f"cannot read {text[start:stop]!r}: {reason}\n    {shown}\n    {marker}")


def parse_dims(text: str) -> Dims:
    return parse_part(check_text(text, "dim string"), 0, len(text))


@functools.lru_cache(maxsize=4096)
def parse_part(text: str, start: int, stop: int) -> Dims:
    """Parse `text[start:stop]`; an error shows the token within the whole text."""
    axes: list[Axis] = []
    variadic_at = None
    for token in re.compile(r"\S+").finditer(text, start, stop):
        try:
            axis = _parse_axis(token[0])
            if axis.variadic and variadic_at is not None:
                raise Malformed("a shape can have only one '*name' or '...'")
        except Malformed as reason:
            raise malformed(text, token.start(), token.end(), str(reason)) from None
        if axis.variadic:
            variadic_at = len(axes)
        axes.append(axis)
    values = tuple(value for axis in axes if axis.expr for value in leaves(axis.expr, "value"))
    return Dims(" ".join(axis.text for axis in axes), tuple(axes), variadic_at, values)


def _parse_axis(token: str) -> Axis:
    if token == "...":
        return Axis(token, variadic=True)
    if "..." in token:
        raise Malformed("'...' stands alone")
    marks, label, body = _split_prefixes(token)
    variadic, broadcast = "*" in marks, "#" in marks
    axis = Axis(token, label=label, variadic=variadic, broadcast=broadcast)
    if "_" in marks:
        if broadcast or (body and not body.isidentifier()):
            raise Malformed("an axis that starts with '_' takes any size, so it cannot have '#', a size or arithmetic")
        return axis
    if not body:
        raise Malformed("a name is missing; arithmetic takes no spaces ('a*b'), and '...' stands for any axes")
    if body.isidentifier():
        # Python normalises the names inside arithmetic, so plain names must match that form.
        name = unicodedata.normalize("NFKC", body)
        return axis._replace(name=f"*{name}" if variadic else name)
    if variadic:
        raise Malformed("'*' goes before a name, not a size or arithmetic")
    if re.fullmatch(r"-[0-9]+", body):
        raise Malformed("a size cannot be negative; write '_' for any size")
    if re.fullmatch(r"[0-9]+", body):
        return axis._replace(size=int(body))
    expr = parse_expression(body)
    return axis._replace(expr=expr, needs=tuple(dict.fromkeys(name.leaf for name in leaves(expr, "name"))))


def _split_prefixes(token: str) -> tuple[str, str | None, str]:
    """The leading marks, the `label=` and the rest."""
    marks, label = "", None
    while token:
        if token[0] == "?":
            raise Malformed("'?' belongs to JAX's PyTree annotations, which are not supported")
        if token[0] in "#*_":
            if token[0] in marks:
                raise Malformed(f"{token[0]!r} is given twice")
            marks, token = marks + token[0], token[1:]
        elif token.count("=") == 1:
            label, token = token.split("=")
        else:
            break
    return marks, label or None, token
