"""Writes findings for a person to read, and keeps standard output for what a program reads."""

import os
import re
import sys
from typing import BinaryIO, TextIO

_COLOURS = {"error": "1;31", "warning": "1;33", "note": "1;36", "fix": "1;32"}
_MARKED = re.compile(r"(?:(?<=\d: )(?:error|warning|note)|(?<=^    )fix)(?=:)", re.MULTILINE)


def write(text: object, stream: TextIO, in_colour: bool = True) -> None:
    shown = str(text)
    if in_colour and stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        shown = _MARKED.sub(lambda word: f"\033[{_COLOURS[word[0]]}m{word[0]}\033[0m", shown)
    encoding = getattr(stream, "encoding", None) or "utf-8"  # a console may lack the letters in the user's names
    print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def own_stdout() -> BinaryIO:
    """From now on the program prints to standard error, so that standard output has only what we write."""
    sys.stdout.flush()
    stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return stream
