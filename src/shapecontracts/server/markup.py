"""Writes a hover as Markdown or as plain text. Whatever comes from the user's files stays text."""

import os
import re
from collections.abc import Callable, Iterable

from lsprotocol import types

from ..findings.cells import file_and_cell
from ..findings.finding import Place

_MARKUP = re.compile(r"[\\`*_\[\]<>&~|#$!]")


class PlainText:
    kind = types.MarkupKind.PlainText

    def __init__(self, uri_of: Callable[[str], str], own_path: str) -> None:
        self._uri_of, self._own_path = uri_of, own_path

    def code(self, text: str) -> str:
        return text

    def prose(self, text: str) -> str:
        """One of our sentences, with code in backticks."""
        return text

    def place(self, place: Place) -> str:
        file, cell = file_and_cell(place.path)
        if place.path == self._own_path:
            return f"line {place.line}"
        return f"{os.path.basename(file) if cell is None else f'cell {cell}'}, line {place.line}"

    def content(self, paragraphs: Iterable[str]) -> types.MarkupContent:
        return types.MarkupContent(self.kind, "\n\n".join(filter(None, paragraphs)))


class Markdown(PlainText):
    kind = types.MarkupKind.Markdown

    def code(self, text: str) -> str:
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"

    def prose(self, text: str) -> str:
        pieces = " ".join(text.split()).split("`")
        if len(pieces) % 2 == 0 or "" in pieces[1:-1]:  # the user's own backticks are among them
            return _escaped("`".join(pieces))
        return "".join(self.code(piece) if at % 2 else _escaped(piece) for at, piece in enumerate(pieces))

    def place(self, place: Place) -> str:
        text = _escaped(super().place(place))
        if file_and_cell(place.path)[1] is not None:
            return text
        target = re.sub(r"[\s<>\\]", lambda found: f"%{ord(found[0]):02X}", self._uri_of(place.path))
        return f"[{text}](<{target}#L{place.line}>)"


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)
