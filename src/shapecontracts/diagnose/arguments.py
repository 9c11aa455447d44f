"""Walks the arguments of a call, and the lists and tuples among them."""

from collections.abc import Callable, Mapping
from typing import Any

Slots = Mapping[int, tuple[int | str, ...]]  # id of a tensor -> where it stands among a call's arguments


def slots_of(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Slots:
    slots: dict[int, tuple[int | str, ...]] = {}
    passed: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
    for key, value in passed:
        slots.setdefault(id(value), (key,))
        for index, item in enumerate(value if type(value) in (list, tuple) else ()):
            slots.setdefault(id(item), (key, index))
    return slots


def converted(
    convert: Callable[[Any], Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """For making the call again with other tensors. `convert` gets each value that is no list or tuple."""

    def walk(value: Any) -> Any:
        return type(value)(map(walk, value)) if type(value) in (list, tuple) else convert(value)

    return walk(args), {key: walk(value) for key, value in kwargs.items()}
