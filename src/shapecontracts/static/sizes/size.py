"""A whole number that knows where it was written."""

from typing import Any, Literal, NamedTuple

from ...findings.sites import Site

# data: read from a tensor's shape. field: of a config class. option: of the command line.
Kind = Literal["literal", "default", "field", "option", "data", "probe"]
_LEAST_TELLING_FIRST = ("literal", "default", "field", "option", "data", "probe")


class Origin(NamedTuple):
    kind: Kind
    site: Site | None = None
    name: str = ""
    is_whole_size: bool = True  # and not just one operand of the arithmetic that gives it


class Size(int):
    origin: Origin
    number: Any = None  # its entry in a trial's ledger


def written(value: Any, origin: Origin) -> Any:
    """The value with this origin, if it is a whole number."""
    if not is_whole(value):
        return value
    size = Size(value)
    size.origin = origin
    if type(value) is Size and value.number is not None:
        size.number = value.number
    return size


def named(value: Any, name: str) -> Any:
    """A literal takes the name of the first variable that holds it."""
    is_anonymous = isinstance(value, Size) and value.origin.kind == "literal" and not value.origin.name
    return written(value, value.origin._replace(name=name)) if is_anonymous else value


def computed(result: Any, operands: tuple[Any, ...] | list[Any]) -> Any:
    """The result of arithmetic comes from its most telling operand."""
    origins = [operand.origin for operand in operands if isinstance(operand, Size)]
    if not origins:
        return result
    origin = max(origins, key=lambda origin: (_LEAST_TELLING_FIRST.index(origin.kind), origin.name != ""))
    return written(result, origin._replace(is_whole_size=False))


def is_whole(value: object) -> bool:
    return type(value) is int or type(value) is Size


def is_of_a_tensor(value: object) -> bool:
    return isinstance(value, Size) and value.origin.kind == "data" and value.origin.is_whole_size


def is_measured(value: object) -> bool:
    """Whether a number, or one in a tuple, is a tensor's size or stands in for one."""
    if isinstance(value, tuple | list):
        return any(isinstance(item, Size) and is_measured(item) for item in value)
    return isinstance(value, Size) and value.origin.kind in ("data", "probe")
