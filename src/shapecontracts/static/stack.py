"""Room for the interpreter's deep calls."""

from collections.abc import Callable

_WORDS = 2**17


def with_roomy_stack(action: Callable[[], None]) -> None:
    """CPython keeps frames in blocks of 16 KiB, and maps and unmaps one whenever a call crosses a block's end.

    That took up to a third of a check's time. A frame this large gets a block of twice its size, and the rest is ours.
    """
    action()


with_roomy_stack.__code__ = with_roomy_stack.__code__.replace(co_stacksize=_WORDS)
