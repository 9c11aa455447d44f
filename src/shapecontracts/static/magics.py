"""Turns a cell into plain Python, without IPython. Its code keeps its lines and its columns. No torch here."""

import ast
import collections
import io
import re
import tokenize
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..findings.parsing import parse_quietly
from .source import UNREADABLE, stored_names
from .unfollowed import SET_ANY_NAME, Names, words

_UNKNOWN = "get_ipython()"  # defined out of the checker's sight
_HAVE_PYTHON_BODIES = ("time", "timeit", "capture", "prun", "debug")
_WRITE_FILES = ("writefile", "file")
_RUN_NO_CODE_HERE = (*_WRITE_FILES, *"bash sh script html HTML javascript js latex markdown svg python python3".split())
_LAST_OUTPUTS = frozenset({"_", "__", "___"})
_WITHOUT_PERCENT = "pip conda mamba uv cd ls ll pwd cat cp mv rm mkdir env run load_ext matplotlib time timeit history"

_CELL_MAGIC = re.compile(r"\s*%%(\w*)")
_ESCAPED = re.compile(r"\s*(?:%(?P<magic>\w*)|[!?,;/]|[\w.*\[\]]+\?\??\s*$)")
_ASSIGNED = re.compile(r"([^=#]+=\s*)(?:!|%(?P<magic>\w+))")
_AUTOMAGIC = re.compile(rf"\s*(?:{'|'.join(_WITHOUT_PERCENT.split())}) .*\s*")
_PROMPT = re.compile(r"\s*(?:>>>|In \[\d+\]:)(?: |$)")
_NEXT_PROMPT = re.compile(r"\s*\.\.\.:?(?: |$)")
_TIMING = re.compile(r"%(?:time|timeit|prun)\s+(?:-[nrpsl]\s*\w+\s+|--?[a-z][\w-]*\s+)*")


class PlainCell(NamedTuple):
    lines: list[str]  # as many as the cell has, without their ends
    is_indented: bool = False  # as a whole, which IPython allows
    unsettled: frozenset[str] = frozenset()  # the names whose values can't be told after it
    fault: tuple[int, str] | None = None  # the line that is no Python, and why
    written_file: str = ""  # its name, without the folder

    def as_block(self) -> list[str]:
        """With one line before it, and one after."""
        return ["if True:" if self.is_indented else "", *self.lines, _forgetting(self.unsettled)]

    def code(self) -> str:
        return "\n".join(self.as_block()[:-1])


def lines_of(source: str) -> list[str]:
    return [line.removesuffix("\n") for line in io.StringIO(source, newline=None)]


def has_prompts(lines: list[str]) -> bool:
    """As in what is pasted from a terminal."""
    return bool(_PROMPT.match(next(filter(_is_code, lines), "")))


def plain_cell(source: str, names: Names) -> PlainCell:
    """`names` are those that earlier cells have set. It learns this one's."""
    lines = lines_of(source)
    blank = PlainCell([""] * len(lines))
    lines = list(map(_without_prompt, lines)) if has_prompts(lines) else lines
    in_headers: set[str] = set()  # as in `%%capture out`
    is_timed_apart = False
    for index, line in enumerate(lines):
        if magic := _CELL_MAGIC.match(line):
            header, body = line[magic.end() :], "\n".join(lines[index + 1 :])
            in_headers |= words(header)
            if magic[1] in _WRITE_FILES:
                return blank._replace(written_file=re.split(r"[/\\\s]", header.strip(" \t'\""))[-1])
            if magic[1] not in _HAVE_PYTHON_BODIES:
                at_risk = set() if magic[1] in _RUN_NO_CODE_HERE else names.at_risk_from(body)
                return blank._replace(unsettled=frozenset(at_risk | (in_headers & names.variables)))
            is_timed_apart |= magic[1] == "timeit"
            lines[index] = ""
        elif _is_code(line):
            break
    try:
        names.learn(parse_quietly(_as_python(lines, names).code()))  # a magic may set what this very cell has made
        cell = _as_python(lines, names)
        tree = parse_quietly(cell.code())
    except UNREADABLE as error:
        if _AUTOMAGIC.fullmatch(source):
            return blank._replace(unsettled=frozenset(_at_risk_from_magic(f"%{source.strip()}", names)))
        line_number = (getattr(error, "lineno", None) or 2) - 1
        reason = re.sub(r" \(detected at line \d+\)| on line \d+", "", getattr(error, "msg", None) or str(error))
        fault = min(max(line_number, 1), len(lines)), reason or "it is too complex for Python's parser"
        return blank._replace(unsettled=frozenset(words(source) & names.variables), fault=fault)
    unsettled = in_headers | _LAST_OUTPUTS | (stored_names(tree) if is_timed_apart else set())
    unsettled = (unsettled & names.variables) | names.set_through_shell(tree)
    return cell._replace(lines=_forgetting_after_shell_calls(cell.lines, tree, names), unsettled=frozenset(unsettled))


def _as_python(lines: list[str], names: Names) -> PlainCell:
    plain = lines if _statement("\n".join(lines)) else list(_masked(lines, names))
    return PlainCell(plain, is_indented=next(filter(_is_code, plain), "")[:1].isspace())


def _without_prompt(line: str) -> str:
    prompt = _PROMPT.match(line) or _NEXT_PROMPT.match(line)
    return " " * prompt.end() + line[prompt.end() :] if prompt else line


def _forgetting_after_shell_calls(lines: list[str], tree: ast.Module, names: Names) -> list[str]:
    """For the rest of the cell. The line has room for it if the call is its last statement."""
    lines = list(lines)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr | ast.Assign) and (at_risk := names.set_through_shell(node)):
            index = (node.end_lineno or node.lineno) - 2
            code = lines[index].encode()[: node.end_col_offset].decode()
            rest = lines[index][len(code) :]
            if not _is_code(rest.removeprefix(";")):
                lines[index] = f"{code}; {_forgetting(at_risk)}{rest}"
    return lines


def _is_code(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")


def _forgetting(names: Iterable[str]) -> str:
    return " = ".join([*sorted(names), _UNKNOWN]) if names else ""


def _masked(lines: list[str], names: Names) -> Iterator[str]:
    since_magic: list[str] = []
    waiting = collections.deque(lines)
    while waiting:
        line = waiting.popleft()
        if not _is_magic(line) or _is_unfinished(since_magic):
            since_magic.append(line)
            yield line
            continue
        since_magic = []
        parts = [line]
        while parts[-1].endswith("\\") and waiting:
            parts.append(waiting.popleft())
        plain = _plain_line(" ".join(part.removesuffix("\\") for part in parts), names, is_joined=len(parts) > 1)
        yield from (plain, *[""] * (len(parts) - 1))


def _is_magic(line: str) -> bool:
    assigned = _ASSIGNED.match(line)
    return bool(_ESCAPED.match(line) or (assigned and isinstance(_statement(f"{assigned[1]}0"), ast.Assign)))


def _is_unfinished(lines: list[str]) -> bool:
    """Inside brackets or a string, a line may well start with `%` or `!=`."""
    text = "".join(f"{line.lstrip()}\n" for line in lines)
    try:
        collections.deque(tokenize.generate_tokens(io.StringIO(text).readline), maxlen=0)
    except (tokenize.TokenError, SyntaxError):
        return True
    return False


def _plain_line(line: str, names: Names, is_joined: bool) -> str:
    """For a magic or a shell line. Code from joined lines has lost its columns, so it isn't followed."""
    indent = line[: len(line) - len(line.lstrip())]
    assigned = None if _ESCAPED.match(line) else _ASSIGNED.match(line)
    start = assigned.end(1) if assigned else len(indent)
    may_be_followed = not is_joined and (assigned is None or assigned["magic"] == "time")
    if may_be_followed and (timed := _timed(line, start, "" if assigned else "0;")):
        return timed
    forgetting = _forgetting(_at_risk_from_magic(line[start:], names))
    if assigned:
        return assigned[1] + (forgetting or _UNKNOWN)
    if forgetting:
        return indent + forgetting
    return f"{indent}pass" if indent else ""


def _at_risk_from_magic(text: str, names: Names) -> set[str]:
    magic = re.match(r"%(\w+)", text)
    if magic is None:
        return set()
    if magic[1] in SET_ANY_NAME:
        return names.every()
    return names.at_risk_from(text[(_TIMING.match(text) or magic).end() :])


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
