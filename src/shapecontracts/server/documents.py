"""What the editor has open. The checker is only ever given text that parses: the latest such of each file or cell."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..findings.cells import cell_path, is_notebook
from ..findings.parsing import parse_quietly
from ..static.magics import plain_cell
from ..static.source import UNREADABLE, as_saved, decoded
from ..static.unfollowed import Names
from .texts import Text


class Part:
    """A file, or a cell."""

    def __init__(self, uri: str, text: Text, is_cell: bool, is_python: bool = True) -> None:
        self.uri, self.is_cell, self.is_python = uri, is_cell, is_python
        self.good: Text | None = None
        self.metadata: Any = None
        self.set_text(text)

    def set_text(self, text: Text) -> None:
        self.text = text
        if self.is_python and (_is_a_good_cell(text) if self.is_cell else _is_a_good_file(text)):
            self.good = text


class Version(NamedTuple):
    """A document as the checker gets it. `parts` has the URI and the text behind each path of its report."""

    content: bytes
    parts: Mapping[str, tuple[str, Text]]


@dataclass
class Document:
    path: str
    parts: list[Part] = field(default_factory=list)

    def version(self) -> Version | None:
        """None for a file that has never parsed."""
        if not is_notebook(self.path):
            (part,) = self.parts
            return Version(as_saved(part.good.code), {self.path: (part.uri, part.good)}) if part.good else None
        cells = [
            {"cell_type": "code", "source": part.good.code if part.good else "", "metadata": _metadata(part)}
            for part in self.parts
        ]
        numbered = enumerate(self.parts, 1)
        parts = {cell_path(self.path, number): (part.uri, part.good) for number, part in numbered if part.good}
        return Version(json.dumps({"nbformat": 4, "cells": cells}).encode(), parts)


def _metadata(part: Part) -> Any:
    """VS Code keeps the file's own under a key of that name."""
    own = part.metadata if isinstance(part.metadata, dict) else {}
    inner = own.get("metadata", own)
    return {"tags": inner.get("tags")} if isinstance(inner, dict) else {}


def _is_a_good_file(text: Text) -> bool:
    try:
        parse_quietly(decoded(as_saved(text.code)))
    except UNREADABLE:
        return False
    return True


def _is_a_good_cell(text: Text) -> bool:
    return plain_cell(text.code, Names()).fault is None
