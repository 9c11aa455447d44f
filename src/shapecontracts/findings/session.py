"""The cells that a running IPython has executed. It is never imported from here."""

import linecache
import sys
from types import ModuleType
from typing import Any, NamedTuple

_RESET = "get_ipython().run_line_magic('reset', '-f')"

as_entered: dict[str, str] = {}  # the text of the cells whose lines in linecache have since been replaced
failed: set[int] = set()  # cells, by their numbers. IPython itself only keeps these from version 9 on
_names: dict[str, str] = {}  # kept for the time of a trial, which puts edited lines into linecache


class ExecutedCell(NamedTuple):
    path: str
    has_failed: bool


def running_shell() -> Any:
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython and get_ipython()


def cell_name(path: str) -> str | None:
    """As in `In[3]`; None for a file."""
    shell = running_shell()
    if shell is None:
        return None
    if hasattr(shell.compile, "format_code_name"):  # from IPython 8 on
        named = shell.compile.format_code_name(path)
        return str(named[1]) if named else None
    if number := cell_number(path):
        _names[path] = f"In[{number}]"
    return _names.get(path)


def cell_number(path: str) -> int | None:
    """That of the last time that it was run."""
    return _numbers().get(_text_of(path)) if running_shell() else None


def number_of_failure(path: str) -> int:
    """That of the last time that it has failed, where IPython keeps this. It may have been run again since."""
    texts, failures = history(), getattr(running_shell().history_manager, "exceptions", ())
    own = (number for number in failures if number < len(texts) and texts[number].strip() == _text_of(path))
    return max(own, default=cell_number(path) or len(texts))


def history() -> list[str]:
    """Each cell as Python, by its number."""
    return list(getattr(running_shell().history_manager, "input_hist_parsed", ()))


def as_typed(path: str) -> str:
    """With its magics. Empty for a file."""
    number = cell_number(path)
    return str(running_shell().history_manager.input_hist_raw[number]) if number else ""


def is_earlier_cell(path: str) -> bool:
    number = cell_number(path)
    return number is not None and number < max(_numbers().values())


def cells_before(path: str) -> list[ExecutedCell]:
    number = cell_number(path)
    return _cells_below(number) if number else []


def other_cells(path: str) -> list[ExecutedCell]:
    return [cell for cell in _cells_below(sys.maxsize) if cell.path != path] if cell_number(path) else []


def _cells_below(last: int) -> list[ExecutedCell]:
    """In the order of their last runs. What an editor runs behind the user's back is in no history."""
    shell = running_shell()
    numbers = _numbers()
    paths = {numbers.get(_text_of(own), 0): own for own in list(linecache.cache)}
    failures = {*failed, *getattr(shell.history_manager, "exceptions", ())}
    resets = (number for text, number in numbers.items() if number < last and _RESET in text)
    first = max(resets, default=1)
    return [ExecutedCell(paths[number], number in failures) for number in sorted(paths) if first <= number < last]


def modules_in_scope(path: str) -> dict[str, str]:
    """The variable that holds each module, if the path is a cell's."""
    variables = dict(running_shell().user_ns) if cell_name(path) else {}
    return {own.__name__: name for name, own in variables.items() if type(own) is ModuleType and name[0] != "_"}


def _numbers() -> dict[str, int]:
    return {text.strip(): number for number, text in enumerate(history()) if text.strip()}


def _text_of(path: str) -> str:
    match linecache.cache.get(path):
        # A file has a time stamp. So has a cell in IPython 7, which lists them.
        case (_, time_stamp, lines, _) if time_stamp is None or path in getattr(linecache, "_ipython_cache", ()):
            return as_entered.get(path, "".join(lines)).strip()
    return ""
