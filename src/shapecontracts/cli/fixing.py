"""What `--fix` and `--diff` do with the sure fixes."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import BinaryIO, TextIO

from ..dims.display import count
from ..edits.content import NotApplicable
from ..edits.diffs import patch
from ..edits.saving import save
from ..findings.cells import file_of
from ..findings.finding import Finding, Fix, short_path
from .terminal import write

Mended = Sequence[tuple[Finding, Fix]]


def print_patch(contents: Mapping[str, bytes], as_read: Mapping[str, bytes | None], stream: BinaryIO) -> None:
    for path, content in contents.items():
        stream.write(patch(os.path.relpath(path), as_read[path] or b"", content))
    stream.flush()


def saved(contents: Mapping[str, bytes], as_read: Mapping[str, bytes | None]) -> bool:
    try:
        save(contents, as_read)
    except NotApplicable as reason:
        write(f"Nothing was edited: {reason}.", sys.stderr)
        return False
    return True


def show_fixes(mended: Mended, verb: str, stream: TextIO) -> None:
    for finding, fix in mended:
        edit = fix.edits[-1]
        lines = [f"{short_path(edit.path)}:{edit.line}: {verb}: {fix.title}  [{finding.rule}]"]
        write("\n".join([*lines, *(f"      {row}" for row in fix.diff)]), stream)


def say_what_changed(mended: Mended, stream: TextIO) -> None:
    show_fixes(mended, "fixed", stream)
    files = {file_of(edit.path) for _, fix in mended for edit in fix.edits}
    write(f"Applied {count(len(mended), 'fix', 'fixes')} to {count(len(files), 'file')}.", stream)
