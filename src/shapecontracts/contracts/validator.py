"""`shape`: a dim string as a beartype validator."""

import functools
import threading
from typing import Any

from beartype.vale import Is
from torch.compiler import is_dynamo_compiling

from ..dims.matching import Bindings, Claim
from ..dims.notation import Dims, parse_dims
from .dtypes import Dtypes, from_option
from .modes import state
from .tracing import may_hold
from .walk import shape_of

# beartype's validators take no attributes. The cache below keeps each one alive, so its id stays its own.
_declared: dict[int, tuple[Dims, Dtypes | None]] = {}


class _Asking(threading.local):
    call: tuple[Bindings, Claim] | None = None  # while a contract asks: its names, and the value as it came in


asking = _Asking()


def shape(dims: str, dtype: object = None) -> Any:
    """Declare a shape in a form that linters accept: `Annotated[Tensor, shape("batch 3 h w")]`.

    `dtype` is a torch dtype, a jaxtyping category such as `Float`, or a tuple of those.
    Under `contract` names are shared across the call; plain `@beartype` checks each value alone.
    """
    return validator_of(parse_dims(dims), from_option(dtype))


@functools.cache
def validator_of(dims: Dims, dtypes: Dtypes | None) -> Any:
    alone = dims.without_values()

    def fits(value: Any) -> bool:
        if state.off:
            return True
        if not is_dynamo_compiling() and asking.call is not None:
            names, claim = asking.call
            return Bindings.bind(names, claim) is None  # its own `bind` is what is asking
        sizes = shape_of(value)
        if sizes is None or (dtypes is not None and not dtypes.accepts(value.dtype)):
            return False
        return dims.text == "..." or Bindings({}, may_hold).bind(Claim("", alone, sizes, {})) is None

    # beartype tells validators apart by their text alone.
    arguments = f"{dims.text!r}, {dtypes.title}" if dtypes else repr(dims.text)
    fits.__name__ = fits.__qualname__ = f"shape({arguments})"
    validator = Is[fits]
    _declared[id(validator)] = dims, dtypes
    return validator


def declared_by(metadata: object) -> tuple[Dims, Dtypes | None] | None:
    """What a validator from `shape` declares; None for any other object."""
    return _declared.get(id(metadata))
