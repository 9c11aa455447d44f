"""Reads a notebook file's cells, and edits their source. Every other byte stays as it is."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..findings.cells import file_and_cell
from ..findings.finding import Edit
from .content import replacements

_FORMAT = 4
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
# How JSON may write one character: as a pair of surrogates, as another escape, or as itself.
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)


class BrokenNotebook(ValueError):
    """The message names the cause."""

    def __init__(self, cause: str, line: int = 1) -> None:
        super().__init__(cause)
        self.line = line


class Cell(NamedTuple):
    """A code cell."""

    number: int  # among all the cells, from 1
    source: str
    tags: tuple[str, ...] = ()
    language: str = "python"


def read_cells(content: bytes) -> list[Cell]:
    """The code cells. Raises BrokenNotebook."""
    notebook = _parsed(content)
    version = _within(notebook, "nbformat")
    if isinstance(version, int) and version < _FORMAT:
        raise BrokenNotebook(f"it has the old format {version}; saving it in Jupyter gives it format {_FORMAT}")
    cells = _within(notebook, "cells")
    if not isinstance(cells, list):
        raise BrokenNotebook('it is JSON, but has no list of "cells"')
    metadata = _within(notebook, "metadata")
    language = _within(metadata, "kernelspec", "language") or _within(metadata, "language_info", "name") or "python"
    found = (_code_cell(number, cell, str(language)) for number, cell in enumerate(cells, 1))
    return [cell for cell in found if cell is not None]


def _parsed(content: bytes) -> object:
    if not content.strip():
        raise BrokenNotebook("the file is empty")
    if content.startswith(b"version https://git-lfs"):
        raise BrokenNotebook("it is only a pointer of Git LFS")
    if conflict := re.search(rb"^<{7} ", content, re.MULTILINE):
        raise BrokenNotebook("it has an unresolved merge conflict", content.count(b"\n", 0, conflict.start()) + 1)
    try:
        return json.loads(content.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise BrokenNotebook(f"it is not valid JSON ({cause})", error.lineno) from None
    except UnicodeDecodeError as error:
        raise BrokenNotebook("it is not UTF-8 text", content.count(b"\n", 0, error.start) + 1) from None
    except (RecursionError, ValueError) as error:  # beyond Python's limits on depth and on digits
        raise BrokenNotebook(f"its JSON cannot be read ({error})") from None


def _within(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _code_cell(number: int, cell: object, language: str) -> Cell | None:
    kind, source, tags = _within(cell, "cell_type"), _within(cell, "source"), _within(cell, "metadata", "tags")
    if not isinstance(kind, str):
        raise BrokenNotebook(f'cell {number} has no "cell_type"')
    if kind != "code":
        return None
    pieces = source if isinstance(source, list) else [source]
    if not all(isinstance(piece, str) for piece in pieces):
        raise BrokenNotebook(f'the "source" of cell {number} is not text')
    language = str(_within(cell, "metadata", "vscode", "languageId") or language)
    return Cell(number, "".join(pieces), tuple(map(str, tags)) if isinstance(tags, list) else (), language)


def edited_notebook(content: bytes, edits: Sequence[Edit]) -> bytes:
    """Each edit has the path of a cell. The notebook is one that `read_cells` takes."""
    text = content.decode("utf-8")
    cells = _items(text, _member(text, text.index("{"), "cells")[0])
    for number, (cell_start, _) in reversed(list(enumerate(cells, 1))):
        if own := [edit for edit in edits if file_and_cell(edit.path)[1] == number]:
            start, end = _member(text, cell_start, "source")
            text = text[:start] + _edited_source(text[start:end], own, content.isascii()) + text[end:]
    return text.encode("utf-8")


def _items(text: str, opening: int) -> Iterator[tuple[int, int]]:
    """Where each value of a list starts and ends. An object gives its keys and values in turns."""
    end = opening + 1
    while text[start := _next_value(text, end)] not in "]}":
        end = json.JSONDecoder().raw_decode(text, start)[1]
        yield start, end


def _next_value(text: str, at: int) -> int:
    gap = _BETWEEN_VALUES.match(text, at)
    return gap.end() if gap else at


def _member(text: str, opening: int, name: str) -> tuple[int, int]:
    spans = list(_items(text, opening))
    keys = [json.loads(text[start:end]) for start, end in spans[::2]]
    return dict(zip(keys, spans[1::2], strict=True))[name]


def _edited_source(written: str, edits: Sequence[Edit], is_ascii: bool) -> str:
    """`written` is the JSON of a string, or of a list of lines. Each character that stays keeps its spelling."""
    is_list = written.startswith("[")
    spans = list(_items(written, 0)) if is_list else [(0, len(written))]
    spellings = [own for start, end in spans for own in _CHARACTER.findall(written, start + 1, end - 1)]
    for start, end, text in reversed(replacements(_meaning(spellings), edits)):
        spellings[start:end] = [json.dumps(character, ensure_ascii=is_ascii)[1:-1] for character in text]
    if not is_list:
        return f'"{"".join(spellings)}"'
    lines, done = [], 0
    for line in io.StringIO(_meaning(spellings), newline=""):
        lines.append(f'"{"".join(spellings[done : done + len(line)])}"')
        done += len(line)
    opening, closing = written[: spans[0][0]], written[spans[-1][1] :]
    comma = written[spans[0][1] : spans[1][0]] if spans[1:] else f",{opening[1:]}"
    return opening + comma.join(lines) + closing


def _meaning(spellings: list[str]) -> str:
    return str(json.loads(f'"{"".join(spellings)}"'))
