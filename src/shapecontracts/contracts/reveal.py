"""`reveal_shape`."""

from typing import TypeVar

T = TypeVar("T")


def reveal_shape(tensor: T) -> T:
    """Have the mypy plugin and `shapecontracts check` show this tensor's shape. At run time it only returns it."""
    return tensor
