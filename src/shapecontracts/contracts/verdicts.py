"""Has beartype decide whether a tensor fits, with the validators that `shape` gives. For eager calls only.

A tensor's dtype is judged first, as it picks the arms of a union. Its sizes are judged once for each way of reading
the unions so far, with the names that this reading has bound.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from beartype import BeartypeConf
from beartype.door import is_bearable

from ..dims.matching import Bindings, Claim, Conflict, Given
from ..dims.notation import parse_dims
from .dtypes import Dtypes
from .tracing import may_hold
from .validator import asking, validator_of
from .walk import Walker

_DEFAULT = BeartypeConf()


@functools.lru_cache(maxsize=4096)
def _test(dims: str, dtypes: Dtypes | None, conf: BeartypeConf | None) -> Callable[[object], bool]:
    hint: Any = Annotated[object, validator_of(parse_dims(dims), dtypes)]
    return functools.partial(is_bearable, hint=hint, conf=conf or _DEFAULT)


class ValidatingWalker(Walker):
    def __init__(self, arguments: Mapping[str, Any], conf: BeartypeConf | None) -> None:
        super().__init__(arguments, shapes_only=False)
        self.conf = conf

    def has_dtype(self, value: Any, dtypes: Dtypes) -> bool:
        return _test("...", dtypes, self.conf)(value)

    def bindings(self, given: Given) -> Bindings:
        return _ValidatedBindings(given, self.conf)


class _ValidatedBindings(Bindings):
    def __init__(self, given: Given, conf: BeartypeConf | None) -> None:
        super().__init__(given, may_hold)
        self.conf = conf

    def copy(self) -> Bindings:
        twin = _ValidatedBindings({}, self.conf)
        vars(twin).update(vars(super().copy()))
        return twin

    def bind(self, claim: Claim) -> Conflict | None:
        """A conflict has no details. They are worked out when it is reported."""
        asking.call = self, claim
        try:
            fits = _test(claim.dims.text, None, self.conf)(claim.array)
        finally:
            asking.call = None
        return None if fits else Conflict(claim)
