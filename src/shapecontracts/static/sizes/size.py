"""A whole number that knows where it was written."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

from ...findings.sites import Site
from .terms import Symbol, Term, is_sure, value_of

# data: read from a tensor's shape. field: of a config class. option: of the command line.
Kind = Literal["literal", "default", "field", "option", "data", "probe"]
_LEAST_TELLING_FIRST = get_args(Kind)


class Origin(NamedTuple):
    kind: Kind
    site: Site | None = None
    name: str = ""
    is_whole_size: bool = True  # and not just one operand of the arithmetic that gives it


MEASURED = Origin("data")
_NOWHERE = Origin("literal")


class Size(int):
    origin: Origin
    number: Any = None  # its entry in a trial's ledger
    term: Term | None = None

    @classmethod
    def of(cls, term: Term, origin: Origin = _NOWHERE) -> "Size":
        size = cls(value_of(term))
        size.origin, size.term = origin, term
        return size


def term_of(number: int) -> Term:
    term = number.term if isinstance(number, Size) else None
    return int(number) if term is None else term


def written(value: Any, origin: Origin) -> Any:
    """The value with this origin, if it is a whole number."""
    if not is_whole(value):
        return value
    size = Size(value)
    size.origin = origin
    if type(value) is Size:
        size.number, size.term = value.number, value.term
    return size


def first_written(value: Any, origin: Origin) -> Any:
    """The same, for the place that a size's names and its hover lead back to."""
    size = written(value, origin)
    if isinstance(size, Size) and origin.site is not None and origin.kind not in ("data", "probe"):
        name = origin.name.lstrip("-").replace("-", "_")
        size.term = Symbol(int(size), is_sure(term_of(size)), origin.kind, origin.site.path, origin.site.node(), name)
    return size


def named(value: Any, name: str) -> Any:
    """A literal takes the name of the first variable that holds it."""
    is_anonymous = isinstance(value, Size) and value.origin.kind == "literal" and not value.origin.name
    return written(value, value.origin._replace(name=name)) if is_anonymous else value


def computed(result: Any, operands: Sequence[Any], term: Term | None) -> Any:
    """The result of arithmetic comes from its most telling operand."""
    origins = [operand.origin for operand in operands if isinstance(operand, Size)]
    if not is_whole(result) or (not origins and term is None):
        return result
    origin = max(origins, key=_telling, default=_NOWHERE)
    size = written(result, origin._replace(is_whole_size=False))
    size.term = term
    return size


def _telling(origin: Origin) -> tuple[int, bool]:
    return _LEAST_TELLING_FIRST.index(origin.kind), origin.name != ""


def is_whole(value: object) -> bool:
    return type(value) is int or type(value) is Size


def is_of_a_tensor(value: object) -> bool:
    return isinstance(value, Size) and value.origin.kind == "data" and value.origin.is_whole_size


def is_measured(value: object) -> bool:
    """Whether a number, or one in a tuple, is a tensor's size or stands in for one."""
    if isinstance(value, tuple | list):
        return any(isinstance(item, Size) and is_measured(item) for item in value)
    return isinstance(value, Size) and value.origin.kind in ("data", "probe")
