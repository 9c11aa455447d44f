"""Turns a cell into plain Python, without IPython. Its code keeps its lines and its columns. No torch here."""

import ast
import collections
import io
import re
import tokenize
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..findings.source import parse_quietly
from .source import UNREADABLE, stored_names

_UNKNOWN = "get_ipython()"  # defined out of the checker's sight
_HAVE_PYTHON_BODIES = ("time", "timeit", "capture", "prun", "debug")
_SET_ANY_VARIABLE = ("run", "store")
_WITHOUT_PERCENT = "pip conda mamba uv cd ls ll pwd cat cp mv rm mkdir env run load_ext matplotlib time timeit history"

_CELL_MAGIC = re.compile(r"\s*%%(\w*)")
_ESCAPED = re.compile(r"\s*(?:%(?P<magic>\w*)|[!?,;/]|[\w.*\[\]]+\?\??\s*$)")
_ASSIGNED = re.compile(r"([^=#]+=\s*)(?:!|%(?P<magic>\w+))")
_AUTOMAGIC = re.compile(rf"\s*(?P<magic>{'|'.join(_WITHOUT_PERCENT.split())}) .*\s*")
_TIMING = re.compile(r"%(?:time|timeit|prun)\s+(?:-[nrpsl]\s*\w+\s+|--?[a-z][\w-]*\s+)*")


class PlainCell(NamedTuple):
    lines: list[str]  # as many as the cell has, without their ends
    is_indented: bool = False  # as a whole, which IPython allows
    unsettled: frozenset[str] = frozenset()  # the names whose values can't be told after it
    fault: tuple[int, str] | None = None  # the line that is no Python, and why

    def as_block(self, variables: Iterable[str]) -> list[str]:
        """With one line before it, and one after."""
        return ["if True:" * self.is_indented, *self.lines, _forgetting(self.unsettled.intersection(variables))]

    def stored(self) -> set[str]:
        return stored_names(parse_quietly("\n".join(self.as_block(()))))


def lines_of(source: str) -> list[str]:
    return [line.removesuffix("\n") for line in io.StringIO(source, newline=None)]


def plain_cell(source: str, variables: set[str]) -> PlainCell:
    """`variables` are those that earlier cells have set."""
    lines = lines_of(source)
    unsettled: set[str] = set()
    is_timed_apart = False
    for index, line in enumerate(lines):
        if magic := _CELL_MAGIC.match(line):
            unsettled |= _words(line[magic.end() :])  # as in `%%capture out`
            if magic[1] not in _HAVE_PYTHON_BODIES:
                return PlainCell([""] * len(lines), unsettled=frozenset(unsettled))
            is_timed_apart |= magic[1] == "timeit"
            lines[index] = ""
        elif _is_code(line):
            break
    plain = lines if _statement("\n".join(lines)) else list(_masked(lines, variables))
    is_indented = next(filter(_is_code, plain), "")[:1].isspace()
    cell = PlainCell(plain, is_indented, frozenset(unsettled))
    try:
        stored = cell.stored()
    except UNREADABLE as error:
        if (magic := _AUTOMAGIC.fullmatch(source)) is not None:
            sets_any = magic["magic"] in _SET_ANY_VARIABLE
            return PlainCell([""] * len(lines), unsettled=frozenset(variables if sets_any else ()))
        line_number = (getattr(error, "lineno", None) or 2) - 1
        reason = re.sub(r" \(detected at line \d+\)| on line \d+", "", getattr(error, "msg", None) or str(error))
        fault = min(max(line_number, 1), len(lines)), reason or "it is too complex for Python's parser"
        return PlainCell([""] * len(lines), unsettled=frozenset(_words(source)), fault=fault)
    return cell._replace(unsettled=cell.unsettled | stored) if is_timed_apart else cell


def _is_code(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _forgetting(names: Iterable[str]) -> str:
    return " = ".join([*sorted(names), _UNKNOWN]) if names else ""


def _masked(lines: list[str], variables: set[str]) -> Iterator[str]:
    since_magic: list[str] = []
    goes_on = False  # a magic has ended in a backslash
    for line in lines:
        plain = "" if goes_on else line
        if not goes_on and not (_may_be_magic(line) and _is_unfinished(since_magic)):
            plain = _plain_line(line, variables)
        goes_on = (goes_on or plain != line) and line.endswith("\\")
        since_magic = [*since_magic, line] if plain == line else []
        yield plain


def _may_be_magic(line: str) -> bool:
    return bool(_ESCAPED.match(line) or _ASSIGNED.match(line))


def _is_unfinished(lines: list[str]) -> bool:
    """Inside brackets or a string, a line may well start with `%` or `!=`."""
    text = "".join(f"{line.lstrip()}\n" for line in lines)
    try:
        collections.deque(tokenize.generate_tokens(io.StringIO(text).readline), maxlen=0)
    except (tokenize.TokenError, SyntaxError):
        return True
    return False


def _plain_line(line: str, variables: set[str]) -> str:
    indent = line[: len(line) - len(line.lstrip())]
    if escaped := _ESCAPED.match(line):
        if escaped["magic"] in _SET_ANY_VARIABLE and variables:
            return indent + _forgetting(variables)
        return _timed(line, len(indent), "0;") or (indent and f"{indent}pass")
    assigned = _ASSIGNED.match(line)
    if assigned and isinstance(_statement(f"{assigned[1]}0"), ast.Assign):
        is_result = assigned["magic"] == "time"
        return (is_result and _timed(line, assigned.end(1), "")) or assigned[1] + _UNKNOWN
    return line


def _timed(line: str, start: int, filler: str) -> str | None:
    """The line with blanks in place of a `%time` at `start`, if what follows can stand there."""
    timing = _TIMING.match(line, start)
    if timing is None:
        return None
    plain = line[:start] + filler.ljust(len(timing[0])) + line[timing.end() :]
    keeps_variables = timing[0].split()[0] != "%timeit"
    is_followed = keeps_variables or isinstance(_statement(line[timing.end() :]), ast.Expr)
    return plain if is_followed and _statement(plain) else None


def _statement(code: str) -> ast.stmt | None:
    """The first, if it is all Python."""
    try:
        return next(iter(parse_quietly(code.strip()).body), None)
    except UNREADABLE:
        return None
